//! The names that one family of cards gives to its commands, its records and their fields.

use std::fmt;
use std::hash::{Hash, Hasher};

use super::heads::{InterruptHead, PACKET, RetryHead};
use super::{Event, Kind, Part, Subject, mads};
use crate::layout::{Code, Names};

/// Rules and filters are read before the cards are known, so they are read in every vocabulary.
pub(crate) struct Vocabulary {
    /// That of the family's driver. It tells vocabularies apart.
    pub family: &'static str,
    pub commands: &'static Names,
    pub statuses: &'static Names,
    /// Every part that a command, a reply, a WQE, a completion, an event or a flow can have, the head first.
    /// For the first two, the opcodes narrow it, unless there are none.
    pub card_parts: fn(Kind, &[u64]) -> Vec<Part>,
    /// The fields that make a good receive's CQE an error, apart from its `syndrome`. Then a send's.
    pub error_fields: [&'static [(&'static str, u64)]; 2],
    /// The field of a command that picks one of the opcode's jobs.
    pub op_modifier: &'static str,
    /// The fields of a command, a reply or an event that may have a QP's number, in the order to try them.
    pub qp_fields: &'static [&'static str],
    /// The events whose `number` is a QP's.
    pub qp_events: &'static [&'static str],
    /// The events that can be injected into this family alone.
    pub own_events: &'static [Event],
    /// The number of the QP, CQ, SRQ, EQ or key that a command, a reply or an event names.
    pub object_of: fn(&Subject) -> Option<u32>,
    /// The port that a command or a reply is about.
    pub port_of: fn(&Subject) -> Option<u8>,
    /// The kind of object that a command frees.
    pub frees: fn(u64) -> Option<ObjectKind>,
    /// Whether the card refuses to free an object that another uses.
    pub keeps_what_is_used: bool,
    /// Fields of a command's input that tell its jobs apart, beside `op_modifier`.
    pub job_fields: &'static [&'static str],
    /// The field of a QP's context that lets it use the reserved L_Key.
    pub reserved_lkey_field: &'static str,
    /// Whether the driver goes on when it has given a command up, and does not reset the card.
    pub outlives_a_timeout: bool,
}

impl Vocabulary {
    /// Every part that a subject of this kind can have, the head first.
    pub fn parts(&self, kind: Kind, opcodes: &[u64]) -> Vec<Part> {
        match kind {
            Kind::Interrupt => vec![Part::head::<InterruptHead>()],
            Kind::Retry => vec![Part::head::<RetryHead>()],
            Kind::Packet => PACKET.to_vec(),
            Kind::Mad => PACKET.iter().copied().chain(mads::possible()).collect(),
            _ => (self.card_parts)(kind, opcodes),
        }
    }

    pub fn command(&self, value: u64) -> Code {
        Code {
            names: self.commands,
            value,
        }
    }

    pub fn status(&self, value: u64) -> Code {
        Code {
            names: self.statuses,
            value,
        }
    }
}

impl PartialEq for Vocabulary {
    fn eq(&self, other: &Self) -> bool {
        self.family == other.family
    }
}

impl Eq for Vocabulary {}

impl Hash for Vocabulary {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.family.hash(state);
    }
}

impl fmt::Debug for Vocabulary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.family)
    }
}

/// Something that a driver makes in a card, or lends to it, and must take back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ObjectKind {
    Qp,
    Srq,
    Cq,
    Eq,
    /// A memory region or window.
    Mpt,
    /// Memory for the contexts of the other objects.
    Icm,
    FirmwareArea,
    /// A memory key of a card that keeps the translations itself.
    Mkey,
    Pd,
    Xrcd,
    Uar,
    FirmwarePage,
    DeviceMemory,
    CounterSet,
    /// A protection signature value.
    Psv,
    /// A program's right to send commands of its own.
    UserContext,
    /// Pages that such commands may name.
    Umem,
    /// TISs and TIRs that do not hear each other's frames.
    TransportDomain,
    /// A transport interface for sending.
    Tis,
    /// A transport interface for receiving, which picks a frame's receive queue.
    Tir,
    /// A table of receive queues, for RSS.
    Rqt,
    FlowTable,
    FlowGroup,
    FlowEntry,
    FlowCounter,
    /// What a flow table's entry changes in a frame or its metadata.
    ModifyHeader,
}

impl ObjectKind {
    /// As in messages and in `dump objects`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Qp => "QP",
            Self::Srq => "SRQ",
            Self::Cq => "CQ",
            Self::Eq => "EQ",
            Self::Mpt => "MPT",
            Self::Icm => "ICM",
            Self::FirmwareArea => "firmware area",
            Self::Mkey => "mkey",
            Self::Pd => "PD",
            Self::Xrcd => "XRCD",
            Self::Uar => "UAR",
            Self::FirmwarePage => "firmware page",
            Self::DeviceMemory => "device memory",
            Self::CounterSet => "counter set",
            Self::Psv => "PSV",
            Self::UserContext => "user context",
            Self::Umem => "umem",
            Self::TransportDomain => "transport domain",
            Self::Tis => "TIS",
            Self::Tir => "TIR",
            Self::Rqt => "RQT",
            Self::FlowTable => "flow table",
            Self::FlowGroup => "flow group",
            Self::FlowEntry => "flow entry",
            Self::FlowCounter => "flow counter",
            Self::ModifyHeader => "modify header",
        }
    }
}

impl fmt::Display for ObjectKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
