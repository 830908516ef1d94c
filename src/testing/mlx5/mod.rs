//! Works a ConnectX-5 as mlx5_core and mlx5_ib do.

mod ethernet;
mod flows;
mod functions;
mod host;
mod memory;
mod qp;
mod queues;
mod verbs;

pub use super::common::*;
pub use crate::mlx5::ifc::*;
pub use ethernet::{Raw, Station};
pub use flows::{FlowEntry, FlowTable, Match};
pub use host::{Host, Input, profile};
pub use memory::{Umr, klm};
pub use qp::{Qp, Wqe};
pub use queues::{Cq, Entries, Srq, outcome};
pub use verbs::FAMILY;
