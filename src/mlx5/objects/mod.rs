//! The firmware's books: which numbers are taken, and how much memory the objects hold.

mod numbers;
mod quota;
mod umem;
mod users;

pub use numbers::{Numbers, Pool};
pub use quota::{Quota, Share};
pub use umem::{UserMemory, UserPages};
pub use users::Users;

use std::sync::Arc;

use super::bar;
use super::capabilities::Limits;
use crate::ib::Qpn;
use crate::pci::Function;

/// One function's.
pub struct Objects {
    pub quota: Quota,
    pub uars: Pool,
    pub pds: Pool,
    pub xrcds: Pool,
    pub psvs: Pool,
    /// What uses one holds a clone.
    pub umems: Pool<Arc<UserMemory>>,
    pub users: Users,
    pub eqs: Numbers,
    /// The QPs that stand for QP0 and QP1. They have ordinary numbers.
    pub special_qps: [Option<Qpn>; 2],
}

impl Objects {
    /// Number 0 means "none" in a context.
    pub fn new(limits: &Limits, function: Function) -> Self {
        Self {
            quota: Quota::of(function),
            uars: Pool::new(Numbers::within(bar::uars(function))),
            pds: Pool::new(Numbers::new(1, limits.log_max_pd)),
            xrcds: Pool::new(Numbers::new(1, limits.log_max_xrcd)),
            psvs: Pool::new(Numbers::new(1, limits.log_max_mkey)),
            umems: Pool::new(Numbers::new(1, limits.log_max_umem)),
            users: Users::new(limits.log_max_uctx),
            eqs: Numbers::new(1, limits.log_max_eq),
            special_qps: [None; 2],
        }
    }
}

/// Those that no two functions may share, since a packet or the transport finds the object by them.
pub struct SharedNumbers {
    pub cqs: Numbers,
    pub qps: Numbers,
    /// SRQs of all kinds share one table in the driver.
    pub srqs: Numbers,
    pub mkeys: Numbers,
}

impl SharedNumbers {
    /// Keys of the first mkeys have meanings of their own in lists.
    pub fn new(limits: &Limits) -> Self {
        Self {
            cqs: Numbers::new(1, limits.log_max_cq),
            qps: Numbers::of_qps(limits.log_max_qp),
            srqs: Numbers::new(1, limits.log_max_srq),
            mkeys: Numbers::new(5, limits.log_max_mkey),
        }
    }
}
