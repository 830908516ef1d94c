//! The doorbell pages in BAR2.

use super::abi::QpContext;
use super::cq::Arm;
use super::eq::INDEX_MASK;
use super::icm::PAGE_SIZE;
use super::pci::BAR2_SIZE;
use super::qp::Qp;
use super::registers::LOG_BLUEFLAME_SIZE;
use super::violation::Task;
use super::{Function, Hca, Violation};
use crate::ib::Layout;

/// BAR2 holds the UAR pages, and then a BlueFlame page for each.
pub(super) const UARS: u64 = BAR2_SIZE / 2 / PAGE_SIZE;
const SEND_DOORBELL: u64 = 0x14;
const CQ_DOORBELL: u64 = 0x20;
const CQ_DOORBELL_INDEX: u64 = 0x24;
const EQ_DOORBELLS: u64 = 0x800;
/// A WQE is copied to either half of a BlueFlame register.
const BLUEFLAME_BUFFER: u64 = 1 << (LOG_BLUEFLAME_SIZE - 1);

/// A doorbell page. Each function numbers its own.
pub(super) type Uar = (Function, u32);

/// A doorbell counts only from the page of the object's owner.
pub(super) fn check_uar(
    kind: &'static str,
    number: u32,
    owner: Uar,
    uar: Uar,
) -> Result<(), Violation> {
    match (owner, uar) {
        ((Function(owner), _), (Function(function), _)) if owner != function => {
            Err(Violation::DoorbellWrongFunction {
                kind,
                number,
                owner,
                function,
            })
        }
        ((_, owner), (_, uar)) if owner != uar => Err(Violation::DoorbellWrongUar {
            kind,
            number,
            owner,
            uar,
        }),
        _ => Ok(()),
    }
}

impl Qp {
    pub(super) fn uar(&self) -> Uar {
        (self.owner, self.context.get(QpContext::UAR))
    }
}

impl Hca {
    /// A write to `bar` does nothing if its offset has a bit of each mask. That is all of a
    /// BlueFlame write but its first eight bytes.
    #[allow(clippy::cast_possible_truncation, reason = "BAR2 is small")]
    pub(crate) fn ignored_writes(bar: u8) -> [u32; 2] {
        match bar {
            2 => [UARS * PAGE_SIZE, BLUEFLAME_BUFFER - 8].map(|mask| mask as u32),
            _ => [0; 2],
        }
    }

    pub(super) fn write_doorbell(
        &mut self,
        function: Function,
        offset: u64,
        word: u32,
    ) -> Result<(), Violation> {
        let page = offset / PAGE_SIZE;
        let uar = (function, (page & 0x3ff) as u32);
        self.res.signals.task = Task::Doorbell { page };
        match self.ring(uar, offset, word) {
            Err(violation) if self.late_doorbells.excuses(uar, violation) => Ok(()),
            outcome => outcome,
        }
    }

    fn ring(&mut self, uar: Uar, offset: u64, word: u32) -> Result<(), Violation> {
        let (page, register) = (offset / PAGE_SIZE, offset % PAGE_SIZE);
        match register {
            // The WQE is in memory too, so its second word, which holds the QPN, serves as a doorbell.
            _ if page >= UARS && register % BLUEFLAME_BUFFER == 4 => self.ring_send(uar, word >> 8),
            _ if page >= UARS => Ok(()),
            SEND_DOORBELL => self.ring_send(uar, word >> 8),
            // A 32-bit guest writes the two halves apart, under a lock for each UAR.
            CQ_DOORBELL => {
                self.cq_doorbells.insert(uar, word);
                Ok(())
            }
            CQ_DOORBELL_INDEX => {
                let command = self.cq_doorbells.remove(&uar).unwrap_or(0);
                let arm = match command >> 24 & 3 {
                    1 => Arm::Solicited,
                    2 => Arm::Any,
                    _ => return Ok(()),
                };
                self.res
                    .arm_cq(uar, command & INDEX_MASK, arm, word & INDEX_MASK)
            }
            EQ_DOORBELLS..0x820 if register.is_multiple_of(8) => {
                match u8::try_from(4 * page + register / 8 % 4) {
                    Ok(eqn) => {
                        self.res
                            .eq_doorbell((uar.0, eqn), word & INDEX_MASK, word >> 31 != 0)
                    }
                    Err(_) => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    fn ring_send(&mut self, uar: Uar, qpn: u32) -> Result<(), Violation> {
        let (kind, number) = ("QP", qpn);
        let qp = self
            .qps
            .get_mut(qpn)
            .ok_or(Violation::DoorbellUnknownObject { kind, number })?;
        check_uar(kind, number, qp.uar(), uar)?;
        qp.ring_doorbell(&mut self.res);
        Ok(())
    }
}
