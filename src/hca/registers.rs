//! The two BARs: the card's registers, and the doorbell pages.

use super::abi::{Hcr, QpContext};
use super::cq::Arm;
use super::eq::INDEX_MASK;
use super::inject::Fault;
use super::pci::BAR2_SIZE;
use super::violation::{Task, Uar, check_uar};
use super::{Function, Hca, Violation};
use crate::ib::Layout;

// Fixed in the driver.
const HCR: u64 = 0x8_0680;
const HCR_CONTROL: u64 = HCR + 0x18;
const RESET: u64 = 0xf_0010;
// Told to the driver by QUERY_FW. These are a real card's.
pub(super) const ERROR_BUFFER: u64 = 0x1_f020;
pub(super) const ERROR_BUFFER_WORDS: u32 = 0x10;
pub(super) const CLOCK: u64 = 0x7_8f50;
pub(super) const CLEAR_INTERRUPT: u64 = 0xf_0058;

pub(super) const COMM_CHANNEL: u64 = 0x7_e000;
const COMM_CHANNEL_END: u64 = COMM_CHANNEL + PAGE_SIZE;
/// A VF has its own at the start of BAR2.
const VF_CHANNEL_SIZE: u64 = 16;

const PAGE_SIZE: u64 = 4096;
/// BAR2 holds the UAR pages, and then a BlueFlame page for each.
const UARS: u64 = BAR2_SIZE / 2 / PAGE_SIZE;
const SEND_DOORBELL: u64 = 0x14;
const CQ_DOORBELL: u64 = 0x20;
const CQ_DOORBELL_INDEX: u64 = 0x24;
const EQ_DOORBELLS: u64 = 0x800;
pub(super) const LOG_BLUEFLAME_SIZE: u8 = 9;
/// A WQE is copied to either half of a BlueFlame register.
const BLUEFLAME_BUFFER: u64 = 1 << (LOG_BLUEFLAME_SIZE - 1);

impl Hca {
    fn answers(&self, function: Function, bar: u8) -> bool {
        self.fault != Some(Fault::OffBus)
            && match function {
                Function::PF => matches!(bar, 0 | 2),
                _ => bar == 2 && self.is_enabled_vf(function) && self.config.vf_memory_enabled(),
            }
    }

    /// Reads from a BAR. A VF that the PF has not turned on reads as all ones.
    pub fn bar_read(&mut self, function: Function, bar: u8, offset: u64, data: &mut [u8]) {
        if !self.answers(function, bar) {
            return data.fill(0xff);
        }
        for (step, byte) in (0..).zip(data) {
            let at = offset.wrapping_add(step);
            let within = |start: u64, bytes: &[u8]| {
                bytes
                    .get(usize::try_from(at.checked_sub(start)?).ok()?)
                    .copied()
            };
            let of_word = |word: u32| word.to_be_bytes()[(at % 4) as usize];
            let error = match self.fault {
                Some(Fault::Catastrophic(word)) => word,
                _ => 0,
            };
            *byte = match (bar, at) {
                (0, COMM_CHANNEL..COMM_CHANNEL_END) => {
                    of_word(self.read_master_channel(at - COMM_CHANNEL))
                }
                // Zero also means that ownership and the semaphore are free.
                (0, _) => within(HCR, &self.hcr.0)
                    .or(within(ERROR_BUFFER, &error.to_be_bytes()))
                    .or(within(CLOCK, &self.res.clock().to_be_bytes()))
                    .unwrap_or(0),
                _ => of_word(self.read_vf_channel(function, at)),
            };
        }
    }

    /// Writes to a BAR. A command runs at once; a doorbell only marks work for the fabric's next turn.
    pub fn bar_write(&mut self, function: Function, bar: u8, offset: u64, data: &[u8]) {
        if !self.answers(function, bar) || !offset.is_multiple_of(4) || offset >= BAR2_SIZE {
            return;
        }
        for (at, &word) in (offset..).step_by(4).zip(data.as_chunks().0) {
            let value = u32::from_be_bytes(word);
            if bar == 0 {
                self.write_register(at, word);
            } else if function != Function::PF && at < VF_CHANNEL_SIZE {
                self.write_vf_channel(function, at, value);
            } else if self.is_open()
                && !self.is_stranded(function)
                && let Err(violation) = self.write_doorbell(function, at, value)
            {
                self.res.signals.report(violation);
            }
        }
    }

    fn write_register(&mut self, offset: u64, word: [u8; 4]) {
        match offset {
            HCR..=HCR_CONTROL => {
                self.hcr.put(((offset - HCR) & 0x1c) as usize, &word);
                if offset == HCR_CONTROL && self.hcr.get(Hcr::GO) && self.fault.is_none() {
                    self.take_command();
                }
            }
            COMM_CHANNEL..COMM_CHANNEL_END => {
                self.write_master_channel(offset - COMM_CHANNEL, u32::from_be_bytes(word))
            }
            RESET if word == 1u32.to_be_bytes() => self.restart_firmware(),
            _ if offset & !4 == CLEAR_INTERRUPT && word != [0; 4] => self.res.signals.intx = false,
            _ => {}
        }
    }

    fn write_doorbell(
        &mut self,
        function: Function,
        offset: u64,
        word: u32,
    ) -> Result<(), Violation> {
        let (page, register) = (offset / PAGE_SIZE, offset % PAGE_SIZE);
        let uar = (function, (page & 0x3ff) as u32);
        self.res.signals.task = Task::Doorbell { page };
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
                            .eq_doorbell((function, eqn), word & INDEX_MASK, word >> 31 != 0)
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
        check_uar(
            kind,
            number,
            (qp.owner, qp.context.get(QpContext::UAR)),
            uar,
        )?;
        qp.ring_doorbell(&mut self.res);
        Ok(())
    }
}
