//! Accesses to the two BARs, and the registers in them.

use super::abi::Hcr;
use super::icm::PAGE_SIZE;
use super::inject::Fault;
use super::pci::BAR2_SIZE;
use super::{Function, Hca};
use crate::ib::Layout;

// Fixed in the driver.
const HCR: u64 = 0x8_0680;
const HCR_CONTROL: u64 = HCR + 0x18;
const RESET: u64 = 0xf_0010;
// Told to the driver by QUERY_FW. These are a real card's.
pub(super) const ERROR_BUFFER: u64 = 0x1_f020;
pub(super) const ERROR_BUFFER_WORDS: u32 = 0x10;
pub(super) const CLOCK: u64 = 0x7_8f50;
pub(super) const CLEAR_INTERRUPT: u64 = 0xf_0058;

pub(super) const COMM_CHANNEL: u64 = 0x7_e000;
const COMM_CHANNEL_END: u64 = COMM_CHANNEL + PAGE_SIZE;
/// A VF has its own at the start of BAR2.
const VF_CHANNEL_SIZE: u64 = 16;

pub(super) const LOG_BLUEFLAME_SIZE: u8 = 9;

impl Hca {
    fn answers(&self, function: Function, bar: u8) -> bool {
        self.fault != Some(Fault::OffBus)
            && match function {
                Function::PF => matches!(bar, 0 | 2),
                _ => bar == 2 && self.is_enabled_vf(function) && self.config.vf_memory_enabled(),
            }
    }

    /// Reads from a BAR. A VF that the PF has not turned on reads as all ones.
    pub fn bar_read(&mut self, function: Function, bar: u8, offset: u64, data: &mut [u8]) {
        if !self.answers(function, bar) {
            return data.fill(0xff);
        }
        for (step, byte) in (0..).zip(data) {
            let at = offset.wrapping_add(step);
            let within = |start: u64, bytes: &[u8]| {
                bytes
                    .get(usize::try_from(at.checked_sub(start)?).ok()?)
                    .copied()
            };
            let of_word = |word: u32| word.to_be_bytes()[(at % 4) as usize];
            let error = match self.fault {
                Some(Fault::Catastrophic(word)) => word,
                _ => 0,
            };
            *byte = match (bar, at) {
                (0, COMM_CHANNEL..COMM_CHANNEL_END) => {
                    of_word(self.read_master_channel(at - COMM_CHANNEL))
                }
                // Zero also means that ownership and the semaphore are free.
                (0, _) => within(HCR, &self.hcr.0)
                    .or(within(ERROR_BUFFER, &error.to_be_bytes()))
                    .or(within(CLOCK, &self.res.clock().to_be_bytes()))
                    .unwrap_or(0),
                _ => of_word(self.read_vf_channel(function, at)),
            };
        }
    }

    /// Writes to a BAR. A command runs at once; a doorbell only marks work for the fabric's next turn.
    pub fn bar_write(&mut self, function: Function, bar: u8, offset: u64, data: &[u8]) {
        if !self.answers(function, bar) || !offset.is_multiple_of(4) || offset >= BAR2_SIZE {
            return;
        }
        for (at, &word) in (offset..).step_by(4).zip(data.as_chunks().0) {
            let value = u32::from_be_bytes(word);
            if bar == 0 {
                self.write_register(at, word);
            } else if function != Function::PF && at < VF_CHANNEL_SIZE {
                self.write_vf_channel(function, at, value);
            } else if self.is_open()
                && !self.is_stranded(function)
                && let Err(violation) = self.write_doorbell(function, at, value)
            {
                self.res.signals.report(violation);
            }
        }
    }

    fn write_register(&mut self, offset: u64, word: [u8; 4]) {
        match offset {
            HCR..=HCR_CONTROL => {
                self.hcr.put(((offset - HCR) & 0x1c) as usize, &word);
                if offset == HCR_CONTROL && self.hcr.get(Hcr::GO) && self.fault.is_none() {
                    self.take_command();
                }
            }
            COMM_CHANNEL..COMM_CHANNEL_END => {
                self.write_master_channel(offset - COMM_CHANNEL, u32::from_be_bytes(word))
            }
            RESET if word == 1u32.to_be_bytes() => self.restart_firmware(),
            _ if offset & !4 == CLEAR_INTERRUPT && word != [0; 4] => self.res.signals.intx = false,
            _ => {}
        }
    }
}
