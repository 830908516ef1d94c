//! What every card has in common, in the words of the InfiniBand specification: queue pairs, the
//! transport, queues, multicast replication and ports. It names no card.
//!
//! A family of cards is an [`Adapter`], which decodes work requests and encodes completions, and a
//! [`Firmware`], which has the registers and commands. A [`Card`] of that family is compiled for it,
//! so the seam costs nothing at run time.
//!
//! `#[inline(always)]` marks the path of a small message, where a call costs as much as the work.
//! `#[inline(never)]` keeps what is rarer out of that path. `benches/engine` judges both.

mod adapter;
pub mod announcer;
mod card;
mod memory;
mod multicast;
mod qp;
mod queues;
mod schedule;
mod table;
mod transport;
mod violation;

pub use crate::hook::ObjectKind;
pub(crate) use adapter::{Adapter, Counter, Firmware, Hardware, Route};
pub(crate) use card::{
    Board, Card, Core, Datasheet, Departure, Fault, Held, MAX_PORTS, Plug, PolledPage, Ports,
    Sender, dump, inject, ports,
};
pub use card::{Doorbells, Dump, Link};
pub(crate) use memory::{Accessor, DENIED, Denied, Hitch, Keys, Memory, Range, Reach, Right};
pub use multicast::BlockLoopback;
pub(crate) use multicast::Member;
pub(crate) use qp::{
    Address, Endpoint, Modification, Path, Qp, QpAttrs, QpTable, Service, TagMatching, Used,
};
pub(crate) use queues::INDEX_MASK;
pub(crate) use queues::completion::{
    Arrival, Completion, CqEntry, Outcome, Received, Strides, vendor_syndrome,
};
pub(crate) use queues::cq::{self, Arm, Cq, CqAttrs, CqFailure, Moderation};
pub(crate) use queues::doorbell::{LateDoorbells, Uar};
pub use queues::eq::QpEvent;
pub(crate) use queues::eq::{self, AsyncEvent, EqEntry, EqId, EventQueues};
pub(crate) use queues::ring::{Buffer, Entry, Ring};
pub(crate) use queues::rq::{ReceiveQueue, Striding};
pub use queues::segments::{DataSegment, RemoteAddressSegment};
#[cfg(any(test, feature = "test-driver"))]
pub use queues::segments::{INVALID_LKEY, SrqNextSegment};
pub(crate) use queues::srq::{Srq, SrqAttrs};
pub(crate) use queues::tags::{ListOp, TagList};
pub(crate) use queues::wqe::{DataList, Segments, SendHead, Wqe};
pub(crate) use schedule::{Schedule, Sleeper, Timer};
pub(crate) use table::{Numbers, Table, TableError};
pub(crate) use transport::offload::{Lso, Offloads};
pub(crate) use transport::{
    DcPeer, Destination, Loopback, Marks, Op, OwnWqe, PageFault, RawFrame, Rendezvous, Scratch,
    SendCursor, SendWork, Side, TagCompletion, TagEvent, Transfer, cost,
};
pub(crate) use violation::Task;
pub use violation::{Report, Violation, ViolationKind};
