//! The doorbells in a UAR page.

use rustc_hash::FxHashMap;

use super::{LOG_UARS, uars};
use crate::ib::{Cqn, Qpn};
use crate::mlx5::events::eq_id;
use crate::mlx5::ifc::uar;
use crate::mlx5::{Card, Core};
use crate::pci::Function;
use crate::rdma::{Arm, INDEX_MASK, LateDoorbells, ObjectKind, Task, Uar, Violation, cq, eq};

/// The CQ's number, and the second word of each BlueFlame buffer. No CQ and no QP has the number 0.
pub const WORDS: &[u16] = &[0x24, 0x804, 0x904, 0xa04, 0xb04, 0xc04, 0xd04, 0xe04, 0xf04];

pub struct Doorbells {
    /// The first word of a CQ doorbell, by page. A 32-bit guest writes the two apart, under a lock.
    first_words: FxHashMap<Uar, u32>,
    late: LateDoorbells,
}

impl Default for Doorbells {
    fn default() -> Self {
        Self {
            first_words: FxHashMap::default(),
            late: LateDoorbells::new(1 << LOG_UARS),
        }
    }
}

impl Doorbells {
    pub fn note_made(&mut self, uar: Uar, is_kernels: Option<bool>) {
        self.late.note_made(uar, is_kernels);
    }

    pub fn note_freed(&mut self, uar: Uar, kind: ObjectKind, number: u32) {
        self.late.note_freed(uar, kind, number);
    }
}

pub fn arm_of(request: u32) -> Arm {
    match request & uar::CQ_SOLICITED_ONLY {
        0 => Arm::Any,
        _ => Arm::Solicited,
    }
}

pub fn pollable_uar(core: &Core, function: Function, offset: u64) -> Option<Uar> {
    let page = u32::try_from(offset / uar::SIZE).ok()?;
    let has_eq = core.adapter.vhcas[function].routes.has_eq_on(page);
    (uars(function).contains(&page) && !has_eq).then_some(Uar { function, page })
}

pub fn write(card: &mut Card, function: Function, offset: u64, word: u32) {
    let page = offset / uar::SIZE;
    let uar = Uar {
        function,
        page: u32::try_from(page).unwrap_or(u32::MAX),
    };
    let outer = card.core.board.violations.begin(Task::Doorbell { page });
    if let Err(violation) = ring(card, uar, offset % uar::SIZE, word)
        && !card.core.adapter.doorbells.late.excuses(uar, violation)
    {
        card.core.report(violation);
    }
    card.core.board.violations.end(outer);
}

fn ring(card: &mut Card, uar: Uar, register: u64, word: u32) -> Result<(), Violation> {
    let core = &mut card.core;
    let unknown = |kind, number| Violation::DoorbellUnknownObject { kind, number };
    match register {
        // The second word of a WQE has its QPN. The WQE is in the ring too, so no more is needed.
        uar::BLUEFLAME.. if register % uar::BLUEFLAME_BUFFER == 4 => {
            let qpn = word >> 8;
            let qp = card
                .qps
                .get_mut(Qpn(qpn))
                .ok_or(unknown(ObjectKind::Qp, qpn))?;
            uar.may_ring(ObjectKind::Qp, qpn, qp.endpoint.uar())?;
            qp.ring_doorbell(core);
        }
        uar::CQ_ARM => drop(core.adapter.doorbells.first_words.insert(uar, word)),
        uar::CQ_NUMBER => {
            if let Some(first) = core.adapter.doorbells.first_words.remove(&uar) {
                cq::arm(core, uar, Cqn(word & INDEX_MASK), first)?;
            }
        }
        uar::EQ_ARM | uar::EQ_UPDATE => {
            let [eqn, ..] = word.to_be_bytes();
            let page = core.adapter.vhcas[uar.function]
                .routes
                .uar_of(eqn)
                .ok_or(unknown(ObjectKind::Eq, eqn.into()))?;
            uar.may_ring(ObjectKind::Eq, eqn.into(), Uar { page, ..uar })?;
            eq::doorbell(
                core,
                eq_id(uar.function, eqn),
                word & INDEX_MASK,
                register == uar::EQ_ARM,
            )?;
        }
        _ => {}
    }
    Ok(())
}
