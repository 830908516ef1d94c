//! On-demand paging: work that waits while the driver maps a page.
//!
//! Nothing is kept of the work itself. A requester stalls and a responder answers RNR NAK, so it
//! comes again, in its order. If the page is gone once more by then, that is a new fault.

use super::Side;
use crate::ib::{Reth, Srqn};
use crate::rdma::{Adapter, Core, Endpoint, Hitch, Keys, Service};

/// The work that has met an absent page. An `index` is that of its WQE.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PageFault {
    /// A send or a write.
    Gather {
        index: u32,
    },
    /// The response to a read or an atomic.
    Scatter {
        index: u32,
    },
    Receive {
        srq: Option<Srqn>,
        index: u32,
    },
    /// What is left of a peer's read, write or atomic.
    Remote {
        reth: Reth,
        is_write: bool,
    },
}

impl PageFault {
    fn side(&self) -> Side {
        match self {
            Self::Gather { .. } | Self::Scatter { .. } => Side::Requester,
            Self::Receive { .. } | Self::Remote { .. } => Side::Responder,
        }
    }
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Quiet,
    /// The driver has been asked.
    Open(PageFault),
    /// It has no page to give.
    Failed(PageFault),
}

/// By side: each has at most one fault open. Most QPs never have any.
#[derive(Default)]
pub struct Paging(Option<Box<[State; 2]>>);

impl Paging {
    /// Takes the driver's answer. Returns whether it had been asked.
    pub fn close(&mut self, side: Side, has_failed: bool) -> bool {
        let Some(state) = self.0.as_mut().map(|states| &mut states[side as usize]) else {
            return false;
        };
        let State::Open(fault) = *state else {
            return false;
        };
        *state = match has_failed {
            true => State::Failed(fault),
            false => State::Quiet,
        };
        true
    }
}

impl<A: Adapter> Endpoint<A> {
    /// Asks for the page if `hitch` is an absent one. Returns whether the work is to wait, and not fail.
    #[cold]
    pub(super) fn awaits_page(
        &mut self,
        core: &mut Core<A>,
        hitch: Hitch,
        fault: PageFault,
    ) -> bool {
        let is_datagram_send = self.attrs.service == Service::Ud && fault.side() == Side::Requester;
        if hitch != Hitch::Absent || !(self.is_reliable() || is_datagram_send) {
            return false;
        }
        let state = &mut self.paging.0.get_or_insert_default()[fault.side() as usize];
        match *state {
            State::Open(_) => {}
            State::Failed(failed) if failed == fault => {
                // A WQE fails only in its turn, and comes here again until then.
                if fault.side() == Side::Responder {
                    *state = State::Quiet;
                }
                return false;
            }
            _ => {
                *state = State::Open(fault);
                core.memory.keys.force_fault(self.qpn, false);
                A::raise_page_fault(core, self, &fault);
            }
        }
        true
    }
}
