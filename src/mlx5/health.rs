//! What the driver reads every few seconds to learn how the firmware is: `health.c`.

use std::time::Duration;

use super::ifc::HealthBuffer;
use super::{Card, cmd};
use crate::layout::Layout;
use crate::pci::Function;
use crate::rdma::Fault;

/// `MLX5_INITIAL_SEG_HEALTH_SYNDROME_FW_INTERNAL_ERR`.
const FIRMWARE_ERROR: u8 = 1;
/// What a ConnectX-5 gives as its hardware id.
const HW_ID: u32 = 0x20d;

/// Complaints of firmware that goes on working.
#[derive(Default)]
pub struct Health {
    syndrome: u8,
    stalled_at: Option<Duration>,
}

impl Health {
    pub fn complain(&mut self, syndrome: Option<u8>) {
        self.syndrome = syndrome.unwrap_or(FIRMWARE_ERROR);
    }

    pub fn stall(&mut self, now: Duration) {
        self.stalled_at.get_or_insert(now);
    }

    /// It has 24 bits, and the driver takes 0 and all ones for no count at all.
    pub fn counter(&self, now: Duration) -> u32 {
        (self.stalled_at.unwrap_or(now).as_millis() % 0xff_fffe) as u32 + 1
    }
}

pub fn buffer(card: &Card, function: Function) -> HealthBuffer {
    use HealthBuffer as H;
    let (syndrome, word) = match (
        card.fault(),
        card.core.adapter.vhcas[function].health.syndrome,
    ) {
        (Some(Fault::Catastrophic(word)), _) => (FIRMWARE_ERROR, word),
        (_, 0) => return H::default(),
        (_, syndrome) => (syndrome, 0),
    };
    H::default()
        .with(H::ASSERT_VAR, word)
        .with(H::FW_VER, cmd::packed_version(&card.core))
        .with(H::HW_ID, HW_ID)
        .with(H::SYND, syndrome)
        .with(H::EXT_SYND, (word & 0xffff) as u16)
}
