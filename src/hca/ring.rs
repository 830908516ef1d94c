//! A queue's buffer in guest RAM, found through the MTT table.

use super::abi::Status;
use super::memory::Memory;
use super::{Function, Violation};

/// EQEs and CQEs are 32 bytes. A 64-byte slot holds one in its second half.
const ENTRY_SIZE: u64 = 32;
const OWNER: u8 = 0x80;

/// The pages under one or two rings.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    owner: Function,
    mtt: u64,
    page_shift: u8,
}

impl Buffer {
    pub fn new(owner: Function, mtt: u64, log_page_size: u8) -> Result<Self, Status> {
        let page_shift = log_page_size + 12;
        (page_shift < 64)
            .then_some(Self {
                owner,
                mtt,
                page_shift,
            })
            .ok_or(Status::BadParam)
    }

    /// A ring of WQEs. A stride is at most 2 KiB and aligned, so it never straddles pages.
    pub fn wqes(self, offset: u64, log_size: u8, log_stride: u8) -> Ring {
        Ring {
            buffer: self,
            offset,
            size: 1 << log_size,
            stride_shift: log_stride + 4,
            window: Window::default(),
        }
    }

    /// A ring of EQEs or CQEs.
    pub fn entries(self, log_size: u8, large: bool) -> Ring {
        self.wqes(0, log_size, 1 + u8::from(large))
    }
}

/// Indices run freely, and wrap into the ring.
pub(super) struct Ring {
    buffer: Buffer,
    offset: u64,
    size: u32,
    stride_shift: u8,
    window: Window,
}

/// The slots in the page last used. A live queue's pages never move.
#[derive(Default)]
struct Window {
    first: u32,
    slots: u32,
    address: u64,
}

impl Ring {
    #[inline(always)]
    pub fn owner(&self) -> Function {
        self.buffer.owner
    }

    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.size
    }

    #[inline(always)]
    pub fn stride(&self) -> u32 {
        1 << self.stride_shift
    }

    /// How many slots a WQE of `len` bytes takes.
    #[inline(always)]
    pub fn slots(&self, len: u32) -> u32 {
        (len.saturating_sub(1) >> self.stride_shift) + 1
    }

    /// The owner bit that marks entry `index` as written.
    #[inline(always)]
    pub fn lap(&self, index: u32) -> bool {
        index & self.size() != 0
    }

    #[inline(always)]
    pub fn address(&mut self, memory: &Memory, index: u32) -> Result<u64, Violation> {
        let slot = index & (self.size - 1);
        if slot.wrapping_sub(self.window.first) >= self.window.slots {
            self.move_window(memory, slot)?;
        }
        let offset = u64::from(slot - self.window.first) << self.stride_shift;
        Ok(self.window.address.wrapping_add(offset))
    }

    #[inline(never)]
    fn move_window(&mut self, memory: &Memory, slot: u32) -> Result<(), Violation> {
        let Buffer {
            mtt, page_shift, ..
        } = self.buffer;
        let offset = self.offset + (u64::from(slot) << self.stride_shift);
        let (page, within) = (offset >> page_shift, offset % (1 << page_shift));
        let slots = |bytes: u64| u32::try_from(bytes >> self.stride_shift).unwrap_or(u32::MAX);
        let before = slots(within).min(slot);
        let start = within - (u64::from(before) << self.stride_shift);
        self.window = Window {
            first: slot - before,
            slots: slots((1 << page_shift) - start).min(self.size - (slot - before)),
            address: memory.page(mtt, page)?.wrapping_add(start),
        };
        Ok(())
    }

    /// Fills `bytes` from slot `index` and, if they are longer, from the slots after it.
    #[inline(never)]
    pub fn read(
        &mut self,
        memory: &Memory,
        mut index: u32,
        bytes: &mut [u8],
    ) -> Result<(), Violation> {
        for slot in bytes.chunks_mut(self.stride() as usize) {
            memory
                .space(self.owner())
                .read(self.address(memory, index)?, slot)?;
            index = index.wrapping_add(1);
        }
        Ok(())
    }

    /// Hands entry `index` to the guest.
    #[inline(always)]
    pub fn post(&mut self, memory: &Memory, index: u32, entry: &[u8; 32]) -> Result<(), Violation> {
        let end = self
            .address(memory, index)?
            .wrapping_add(self.stride().into());
        let space = memory.space(self.owner());
        space.write(end.wrapping_sub(ENTRY_SIZE), &entry[..31])?;
        // The guest polls from another CPU, and trusts the whole entry once this flips.
        Ok(space.release_u8(
            end.wrapping_sub(1),
            entry[31] | if self.lap(index) { OWNER } else { 0 },
        )?)
    }

    /// Marks a whole lap, from entry `first` on, as not yet written.
    /// The driver hands over zeroed rings, in which the first lap looks written.
    pub fn disown(&mut self, memory: &Memory, first: u32) -> Result<(), Violation> {
        for index in (0..self.size()).map(|step| first.wrapping_add(step)) {
            let last_byte = self
                .address(memory, index)?
                .wrapping_add((self.stride() - 1).into());
            memory
                .space(self.owner())
                .release_u8(last_byte, if self.lap(index) { 0 } else { OWNER })?;
        }
        Ok(())
    }
}
