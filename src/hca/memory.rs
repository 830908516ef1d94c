//! The card's view of its host: each function's RAM, and the MTT table in ICM.

use super::icm::Icm;
use super::{Function, Violation};
use crate::dma::DmaSpace;

pub(super) const MTT_ENTRY_SIZE: u16 = 8;
const MTT_PRESENT: u64 = 1;

#[derive(Default)]
pub(super) struct Memory {
    /// Empty while the function is not a bus master.
    pub pf: DmaSpace,
    nothing: DmaSpace,
    pub icm: Icm,
    pub mtt_base: u64,
}

impl Memory {
    #[inline]
    pub fn space(&self, function: Function) -> &DmaSpace {
        if function == Function::PF {
            &self.pf
        } else {
            &self.nothing
        }
    }

    #[inline]
    fn mtt_entry(&self, mtt: u64, page: u64) -> (u64, Result<u64, Violation>) {
        let offset = mtt.wrapping_add(page.wrapping_mul(MTT_ENTRY_SIZE.into()));
        (
            offset,
            self.icm.translate(self.mtt_base.wrapping_add(offset) & !7),
        )
    }

    /// The DMA address of page `page` of the buffer whose entries start at `mtt`.
    #[inline]
    pub fn page(&self, mtt: u64, page: u64) -> Result<u64, Violation> {
        let (offset, address) = self.mtt_entry(mtt, page);
        let entry = u64::from_be_bytes(self.pf.read_obj(address?)?);
        match entry & MTT_PRESENT {
            0 => Err(Violation::MttNotPresent { offset }),
            _ => Ok(entry & !7),
        }
    }

    pub fn write_mtt(&self, mtt: u64, page: u64, entry: [u8; 8]) -> Result<(), Violation> {
        Ok(self.pf.write(self.mtt_entry(mtt, page).1?, &entry)?)
    }
}
