//! Ways in which a driver breaks the card's contract.

use crate::dma::DmaFault;

/// A driver's mistake that a real card would swallow or die of. The card
/// reports it and carries on. The text starts with a stable name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    #[error("dma-outside-ram: the card {0}")]
    DmaOutsideRam(#[from] DmaFault),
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
}

/// A doorbell counts only from the page of the object's owner.
pub(super) fn check_uar(
    kind: &'static str,
    number: u32,
    owner: u32,
    uar: u32,
) -> Result<(), Violation> {
    if uar == owner {
        Ok(())
    } else {
        Err(Violation::DoorbellWrongUar {
            kind,
            number,
            owner,
            uar,
        })
    }
}
