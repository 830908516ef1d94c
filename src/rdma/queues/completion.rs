//! A work completion (11.4.2), before a card encodes it.

use crate::ib::{Srqn, Syndrome, Trailer};
use crate::layout::Field;
use crate::packet::Packet;
use crate::rdma::{Entry, RawFrame};

pub struct Completion<'a> {
    /// The running number of the WQE's first slot. For a receive from an SRQ, the slot itself.
    pub index: u32,
    /// The SRQ that a receive came from.
    pub srq: Option<Srqn>,
    pub outcome: Outcome<'a>,
}

/// A send's `opcode` is the card's own, from [`SendHead`](crate::rdma::SendHead).
pub enum Outcome<'a> {
    Sent {
        opcode: u8,
        len: u32,
    },
    SendFailed {
        #[allow(dead_code, reason = "not every card's error CQE repeats it")]
        opcode: u8,
        syndrome: Syndrome,
    },
    Received(Received<'a>),
    ReceiveFailed(Syndrome),
}

pub struct Received<'a> {
    /// The one that ended the message, which says where it came from.
    pub packet: &'a Packet,
    /// Of the whole message. A datagram's includes the room for a GRH.
    pub len: u32,
    pub arrival: Arrival<'a>,
}

pub enum Arrival<'a> {
    /// From a connected QP's peer. A write always has immediate data.
    Message { is_write: bool, trailer: Trailer },
    Datagram {
        immediate: Option<u32>,
        pkey_index: u8,
        /// Of the LID that it came to.
        path_bits: u8,
    },
    /// An Ethernet frame, for a raw QP.
    Frame(&'a RawFrame<'a>, Option<Strides>),
}

/// The part of a [striding](crate::rdma::Striding) queue's WQE that a completion accounts for.
#[derive(Clone, Copy)]
pub struct Strides {
    pub first: u32,
    pub count: u32,
    /// They are passed over, since the frame needs more.
    pub is_filler: bool,
}

/// A card's CQE, as far as the transport must understand one that a hook has edited.
pub trait CqEntry: Entry {
    fn is_send(&self) -> bool;

    /// Where an error CQE has its [`vendor_syndrome`].
    const VENDOR_SYNDROME_FIELD: Field<Self, u8>;

    /// `None` for success.
    fn syndrome(&self) -> Option<Syndrome>;

    /// The same completion, as a flush.
    fn flushed(self) -> Self;
}

/// What real cards are seen to give. For the other errors none is published.
pub fn vendor_syndrome(syndrome: Syndrome) -> u8 {
    match syndrome {
        Syndrome::LocalProtection => 0x51,
        Syndrome::Flush => 0xf9,
        Syndrome::RemoteInvalidRequest => 0x8a,
        Syndrome::RemoteAccess => 0x88,
        Syndrome::RemoteOperation => 0x89,
        Syndrome::RetryExceeded => 0x81,
        Syndrome::RnrRetryExceeded => 0x87,
        // UCX takes this for a message that a DC initiator has given up.
        Syndrome::RemoteAborted => 0x99,
        _ => 0,
    }
}
