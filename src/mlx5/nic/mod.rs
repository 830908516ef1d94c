//! What lies between a function's Ethernet queues and its vport.
//!
//! An SQ sends through a TIS. Flow tables pick a TIR, which picks an RQ: directly, or by a hash in
//! an RQT. A transport domain has the TISs and TIRs of one user, who does not hear itself.

mod tir;
mod work_queue;

pub use tir::{Rqt, Tir};
pub use work_queue::WorkQueue;

use super::capabilities::ethernet::LOG_OBJECTS;
use super::flow::Flows;
use super::groups::Groups;
use super::ifc::Tisc;
use super::objects::{Numbers, Pool};
use super::vhca::PerFunction;
use crate::pci::Function;

/// All that chooses QPs for a packet.
#[derive(Default)]
pub struct Steering {
    pub groups: Groups,
    /// There are none until the PF's firmware has started.
    pub nics: PerFunction<Nic>,
}

impl Steering {
    pub fn new(vfs: u8) -> Self {
        Self {
            groups: Groups::default(),
            nics: PerFunction::new(vfs, |_| Nic::default()),
        }
    }

    pub fn reset(&mut self, function: Function) {
        if self.nics.get(function).is_some() {
            self.nics[function] = Nic::default();
        }
    }
}

pub struct Nic {
    pub domains: Pool,
    pub tises: Pool<Tisc>,
    pub tirs: Pool<Tir>,
    pub rqts: Pool<Rqt>,
    pub flows: Flows,
}

pub fn pool<T>() -> Pool<T> {
    Pool::new(Numbers::new(1, LOG_OBJECTS))
}

impl Default for Nic {
    fn default() -> Self {
        Self {
            domains: pool(),
            tises: pool(),
            tirs: pool(),
            rqts: pool(),
            flows: Flows::default(),
        }
    }
}
