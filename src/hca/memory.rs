//! The card's view of its host: each function's RAM, and the MTT table in ICM.

use std::num::NonZeroU64;

use super::icm::{Icm, PAGE_SIZE};
use super::{Function, Violation};
use crate::dma::DmaSpace;

pub(super) const MTT_ENTRY_SIZE: u16 = 8;
const MTT_PRESENT: u64 = 1;

#[derive(Default)]
pub(super) struct Memory {
    /// Empty while the function is not a bus master.
    pub pf: DmaSpace,
    pub vfs: Vec<DmaSpace>,
    nothing: DmaSpace,
    pub icm: Icm,
    pub mtt_base: u64,
}

impl Memory {
    #[inline(always)]
    pub fn space(&self, function: Function) -> &DmaSpace {
        match usize::from(function.0).checked_sub(1) {
            None => &self.pf,
            Some(index) => self.vfs.get(index).unwrap_or(&self.nothing),
        }
    }

    #[inline(always)]
    fn mtt_entry(&self, mtt: u64, page: u64) -> (u64, Result<u64, Violation>) {
        let offset = mtt.wrapping_add(page.wrapping_mul(MTT_ENTRY_SIZE.into()));
        (
            offset,
            self.icm.translate(self.mtt_base.wrapping_add(offset) & !7),
        )
    }

    /// The DMA address of page `page` of the buffer whose entries start at `mtt`.
    #[inline(always)]
    pub fn page(&self, mtt: u64, page: u64) -> Result<u64, Violation> {
        let (offset, address) = self.mtt_entry(mtt, page);
        page_address(offset, u64::from_be_bytes(self.pf.read_obj(address?)?))
    }

    /// Visits the DMA address and length of each piece of `len` bytes, from byte `at` of the
    /// buffer whose entries start at `mtt`. Pages that touch make one piece.
    #[inline(never)]
    pub fn pieces<E: From<Violation>>(
        &self,
        (mtt, page_shift): (u64, u8),
        (at, len): (u64, NonZeroU64),
        mut visit: impl FnMut(u64, u64) -> Result<(), E>,
    ) -> Result<(), E> {
        let size = 1 << page_shift;
        let (mut page, skip) = (at >> page_shift, at % size);
        let last = at.wrapping_add(len.get() - 1) >> page_shift;
        let first = self.page(mtt, page)?;
        // The piece in hand, and the page that would continue it.
        let (mut start, mut next) = (first.wrapping_add(skip), first.wrapping_add(size));
        let mut left = len.get();
        while page < last {
            let (offset, address) = self.mtt_entry(mtt, page + 1);
            let address = address?;
            // The next page of ICM may lie anywhere.
            let room = (PAGE_SIZE - address % PAGE_SIZE).div_ceil(8);
            let count = u16::try_from(room.min(last - page)).unwrap_or(1);
            let entries = self
                .pf
                .read_be64s(address, count)
                .map_err(Violation::from)?;
            for (step, entry) in (0..).zip(entries) {
                if entry != next | MTT_PRESENT {
                    let whole = next.wrapping_sub(start);
                    visit(start, whole)?;
                    left -= whole;
                    start = page_address(offset.wrapping_add(8 * step), entry)?;
                    next = start;
                }
                next = next.wrapping_add(size);
            }
            page += u64::from(count);
        }
        visit(start, left)
    }

    pub fn write_mtt(&self, mtt: u64, page: u64, entry: [u8; 8]) -> Result<(), Violation> {
        Ok(self.pf.write(self.mtt_entry(mtt, page).1?, &entry)?)
    }
}

#[inline(always)]
fn page_address(offset: u64, entry: u64) -> Result<u64, Violation> {
    match entry {
        entry if entry & MTT_PRESENT == 0 => Err(Violation::MttNotPresent { offset }),
        entry => Ok(entry & !7),
    }
}
