//! The transport protocol (chapter 9): one state machine, whether a packet
//! object stands for one packet or for a run of them.
//!
//! A [`Requester`] and a [`Responder`] each keep their own half of a QP. Neither fails the QP: they
//! return what has gone wrong, since an error flushes both halves.

mod acknowledge;
mod batch;
mod datagram;
mod dc;
mod execute;
mod frames;
pub mod offload;
mod paging;
mod path;
mod receive;
mod requester;
mod responder;
mod tagged;
mod transfer;
mod work;

pub use dc::{Connections, DcPeer, Target};
pub use frames::{Marks, RawFrame};
pub use paging::{PageFault, Paging};
pub use receive::Receiver;
pub use requester::{Requester, SendCursor};
pub use responder::{Failure, Responder};
pub use tagged::{OwnRequests, OwnWqe, Rendezvous, TagCompletion, TagEvent};
pub use transfer::Transfer;
pub use work::{Destination, Op, SendWork};

use super::queues::wqe::WqeBuffer;
use crate::dma::ScatterList;
use crate::packet::Packet;

/// Buffers that are reused, so that no request allocates. They carry nothing from one use to the
/// next: whoever fills one returns a borrow of it.
#[derive(Default)]
pub struct Scratch {
    wqe: WqeBuffer,
    target: ScatterList,
}

/// Work is counted in units of copying 4 KiB. Placing a packet takes about two more, or one for
/// each write of a batch.
#[inline(always)]
pub fn cost(packet: &Packet) -> u32 {
    let placing = if packet.is_batch() {
        packet.messages()
    } else {
        2
    };
    placing + packet.payload.len() / 4096
}

/// One half of a QP.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Requester,
    Responder,
}

/// What a QP did with its turn.
#[derive(Clone, Copy)]
pub enum Step {
    /// Nothing, and it needs no other turn until something wakes it.
    Idle,
    /// Work that sends nothing.
    Local,
    /// It filled in the packet.
    Sent(Loopback),
}

const SENT: Step = Step::Sent(Loopback::ByAddress);

/// Whether the card's own QPs may get what it sends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loopback {
    /// Only for Ethernet frames.
    Never,
    /// If it is multicast, or for an address of the port.
    ByAddress,
    /// And nobody else does.
    Forced,
}

impl Loopback {
    #[inline(always)]
    pub fn forced_if(is_forced: bool) -> Self {
        if is_forced {
            Self::Forced
        } else {
            Self::ByAddress
        }
    }
}
