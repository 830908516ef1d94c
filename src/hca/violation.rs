//! Ways in which a driver breaks the card's contract.

use std::fmt;

use super::abi::Opcode;
use crate::dma::{Access, DmaFault};

/// A driver's mistake that a real card would swallow or die of. The card
/// reports it and carries on. The text starts with a stable name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    #[error("dma-outside-ram: the card {0}")]
    DmaOutsideRam(#[source] DmaFault),
    #[error("unmapped-icm: ICM address {address:#x} is used but not mapped")]
    #[non_exhaustive]
    UnmappedIcm { address: u64 },
    #[error("mtt-not-present: the MTT entry at offset {offset:#x} is used but not written")]
    #[non_exhaustive]
    MttNotPresent { offset: u64 },
    #[error("doorbell-unknown-object: {kind} {number:#x} was rung but does not exist")]
    #[non_exhaustive]
    DoorbellUnknownObject { kind: &'static str, number: u32 },
    #[error(
        "doorbell-wrong-uar: {kind} {number:#x} belongs to UAR {owner} but was rung from UAR {uar}"
    )]
    #[non_exhaustive]
    DoorbellWrongUar {
        kind: &'static str,
        number: u32,
        owner: u32,
        uar: u32,
    },
    #[error(
        "receive-queue-overrun: {kind} {number:#x} has {posted} receives posted in {size} slots"
    )]
    #[non_exhaustive]
    ReceiveQueueOverrun {
        kind: &'static str,
        number: u32,
        posted: u16,
        size: u32,
    },
    #[error("eq-overrun: EQ {eqn} is not being read, and an event was lost")]
    #[non_exhaustive]
    EqOverrun { eqn: u8 },
    #[error("send-queue-overrun: QP {qpn:#x} has WQE {index} posted over one that is not complete")]
    #[non_exhaustive]
    SendQueueOverrun { qpn: u32, index: u32 },
    #[error("illegal-qp-transition: QP {qpn:#x} is in {state}, where {command} is not allowed")]
    #[non_exhaustive]
    IllegalQpTransition {
        qpn: u32,
        state: &'static str,
        command: &'static str,
    },
    #[error("freed-while-in-use: {kind} {number:#x} is freed while {user_kind} {user:#x} uses it")]
    #[non_exhaustive]
    FreedWhileInUse {
        kind: &'static str,
        number: u32,
        user_kind: &'static str,
        user: u32,
    },
    #[error("icm-in-use: ICM is unmapped under the context of {kind} {number:#x}")]
    #[non_exhaustive]
    IcmInUse { kind: &'static str, number: u32 },
    #[error("alive-at-close: {kind} {first:#x} was never freed ({count} of its kind)")]
    #[non_exhaustive]
    AliveAtClose {
        kind: &'static str,
        first: u32,
        count: usize,
    },
    #[error("icm-leak: the firmware is stopped with ICM still mapped, from address {address:#x}")]
    #[non_exhaustive]
    IcmLeak { address: u64 },
    #[error("too-many-commands: more than {limit} commands are open")]
    #[non_exhaustive]
    TooManyCommands { limit: usize },
    #[error(
        "doorbell-wrong-function: {kind} {number:#x} belongs to function {owner} but was rung by function {function}"
    )]
    #[non_exhaustive]
    DoorbellWrongFunction {
        kind: &'static str,
        number: u32,
        owner: u8,
        function: u8,
    },
    #[error("dma-unmapped: the IOMMU does not let the card {verb} {len} bytes at {address:#x}")]
    #[non_exhaustive]
    DmaUnmapped {
        verb: &'static str,
        address: u64,
        len: usize,
    },
}

impl From<DmaFault> for Violation {
    fn from(fault: DmaFault) -> Self {
        let verb = match fault.denied {
            None => return Self::DmaOutsideRam(fault),
            Some(Access::Read) => "read",
            Some(Access::Write) => "write",
        };
        Self::DmaUnmapped {
            verb,
            address: fault.address,
            len: fault.len,
        }
    }
}

impl Violation {
    /// The stable name that the text starts with.
    pub fn name(&self) -> String {
        self.to_string()
            .split(':')
            .next()
            .unwrap_or_default()
            .to_owned()
    }
}

/// What the card is busy with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Task {
    #[default]
    Timer,
    Command {
        opcode: Opcode,
        modifier: u32,
    },
    Doorbell {
        page: u64,
    },
    Qp(u32),
}

/// A violation, and the command, doorbell or QP that showed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report {
    /// The rule that was broken, and on which object.
    pub violation: Violation,
    pub(super) task: Task,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.violation)?;
        match self.task {
            Task::Timer => Ok(()),
            Task::Command { opcode, modifier } => {
                write!(f, ", in {opcode} with modifier {modifier:#x}")
            }
            Task::Doorbell { page } => write!(f, ", at a doorbell in page {page}"),
            Task::Qp(qpn) => write!(f, ", in the work of QP {qpn:#x}"),
        }
    }
}
