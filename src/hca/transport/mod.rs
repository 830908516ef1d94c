//! The transport protocol (chapter 9): one state machine, whether a packet
//! object stands for one packet or for a run of them.

mod acknowledge;
mod batch;
mod datagram;
mod deliver;
mod error;
mod execute;
mod offload;
mod path;
mod raw;
mod receive;
mod requester;
mod responder;
mod show;
mod transmit;
mod wqe;
mod wqe_buffer;

pub(super) use requester::Requester;
pub(super) use responder::Responder;
pub(super) use wqe_buffer::WqeBuffer;

/// Work is counted in units of copying 4 KiB. Placing a packet takes about two more, or one for
/// each write of a batch.
#[inline(always)]
pub(super) fn cost(packet: &crate::packet::Packet) -> u32 {
    let placing = if packet.is_batch() {
        packet.messages()
    } else {
        2
    };
    placing + packet.payload.len() / 4096
}

/// What a QP did with its turn.
#[derive(Clone, Copy)]
enum Step {
    /// Nothing, and it needs no other turn until something wakes it.
    Idle,
    /// Work that sends nothing.
    Local,
    /// It filled in the packet.
    Sent { force_loopback: bool },
    /// It filled in the packet with a whole Ethernet frame.
    Framed(super::eth::Loopback),
}

const SENT: Step = Step::Sent {
    force_loopback: false,
};
