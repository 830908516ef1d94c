//! The command queue: 32 slots in one page of guest RAM.

use crate::mlx5::ifc::CommandEntry;

/// The logarithms of the number of slots and of their size, as the register has them.
const LOG_SLOTS: u32 = 5;
const LOG_STRIDE: u32 = size_of::<CommandEntry>().ilog2();
pub const SLOTS: u8 = 1 << LOG_SLOTS;
const ADDRESS_BITS: u32 = !0xfff;

#[derive(Clone, Copy, Default)]
pub struct CommandQueue {
    high: u32,
    /// `None` until the driver has given the whole address.
    low: Option<u32>,
    /// A bit for each slot whose command has yet to be answered.
    open: u32,
}

impl CommandQueue {
    pub fn high_word(&self) -> u32 {
        self.high
    }

    pub fn low_word(&self) -> u32 {
        self.low.unwrap_or(0) | LOG_SLOTS << 4 | LOG_STRIDE
    }

    pub fn set_high_word(&mut self, word: u32) {
        self.high = word;
    }

    pub fn start(&mut self, low_word: u32) {
        self.low = Some(low_word & ADDRESS_BITS);
    }

    pub fn is_started(&self) -> bool {
        self.low.is_some()
    }

    /// For firmware that has dropped whatever it was doing.
    pub(super) fn with_none_open(self) -> Self {
        Self { open: 0, ..self }
    }

    pub(super) fn address_of(&self, slot: u8) -> Option<u64> {
        Some(u64::from(self.high) << 32 | u64::from(self.low?) | u64::from(slot) << LOG_STRIDE)
    }

    /// Returns false if the slot's last command is still open.
    pub(super) fn open(&mut self, slot: u8) -> bool {
        let was_free = self.open >> slot & 1 == 0;
        self.open |= 1 << slot;
        was_free
    }

    pub(super) fn close(&mut self, slot: u8) {
        self.open &= !(1 << slot);
    }
}
