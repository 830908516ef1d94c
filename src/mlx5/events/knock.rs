//! How the [`Announcer`] speaks to mlx5_ib, which drops port events until its probe ends.
//!
//! The knock says that the port's GUIDs have changed. A listening driver then reads them
//! (`ib_cache_update`), and tells no client, since they are as they were. Once QP0 is up, only
//! events make the driver read them.

use super::{eq_id, port_event};
use crate::layout::Layout;
use crate::mlx5::Core;
use crate::mlx5::ifc::{Eqe, EventType, PortChange};
use crate::pci::Function;
use crate::rdma::announcer::{Announcer, News};
use crate::rdma::{EqId, Sleeper, Timer, eq};

impl PortChange {
    fn is_state(self) -> bool {
        matches!(self, Self::Down | Self::Active)
    }
}

impl News for PortChange {
    fn absorb(&mut self, later: &Self) -> bool {
        let is_same = self == later || self.is_state() && later.is_state();
        if is_same {
            *self = *later;
        }
        is_same
    }

    fn draws_answer(&self) -> bool {
        matches!(*self, Self::Guid | Self::ClientReregister)
    }
}

/// The driver, as a hearer of port events.
#[derive(Default)]
pub struct Listener {
    announcer: Announcer<PortChange>,
    /// Where its latest port event went.
    eqn: u8,
    timer: Timer,
}

/// QP0 has come up or gone, so the driver is being loaded or removed.
pub fn expect_listener(core: &mut Core, function: Function, is_open: bool) {
    let announcer = &mut core.adapter.vhcas[function].listener.announcer;
    if !is_open {
        *announcer = Announcer::default();
    } else if announcer.open() {
        knock(core, function);
    }
}

/// Sees each event on its way into an EQ, and knocks ahead of it if need be.
pub fn before_event(core: &mut Core, EqId { function, eqn }: EqId, eqe: &Eqe) {
    if eqe.get(Eqe::TYPE) != EventType::PortChange {
        return;
    }
    let (change, listener) = (
        eqe.get(Eqe::SUB_TYPE),
        &mut core.adapter.vhcas[function].listener,
    );
    // A port that is down is news only if that corrects some.
    if change != PortChange::Down || !listener.announcer.news().is_empty() {
        listener.eqn = eqn;
        if listener.announcer.note(change) {
            knock(core, function);
        }
    }
}

pub fn on_eq_emptied(core: &mut Core, EqId { function, eqn }: EqId) {
    let listener = &mut core.adapter.vhcas[function].listener;
    if listener.eqn == eqn
        && let Some(pause) = listener.announcer.on_read()
    {
        core.schedule
            .start(&mut listener.timer, Sleeper::Adapter(function.0), pause);
    }
}

pub fn wake(core: &mut Core, function: Function) {
    let listener = &mut core.adapter.vhcas[function].listener;
    if core
        .schedule
        .has_expired(&mut listener.timer, Sleeper::Adapter(function.0))
        && listener.announcer.repeat()
    {
        knock(core, function);
    }
}

fn knock(core: &mut Core, function: Function) {
    log::debug!("asking whether the driver hears events");
    let id = eq_id(function, core.adapter.vhcas[function].listener.eqn);
    eq::push(core, id, port_event(PortChange::Guid));
}

/// The driver has read the GUID table for itself, which is its answer.
pub fn on_guids_read(core: &mut Core, function: Function) {
    let listener = &mut core.adapter.vhcas[function].listener;
    core.schedule
        .forget(&mut listener.timer, Sleeper::Adapter(function.0));
    let id = eq_id(function, listener.eqn);
    for change in listener.announcer.on_answer() {
        log::debug!("the driver gets a port event again");
        eq::push(core, id, port_event(change));
    }
}
