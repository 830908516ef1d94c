//! Handing MPTs over, and taking them back.

use super::Mpt;
use crate::hca::abi::{MptEntry, MptStatus, Status};
use crate::hca::resources::Resources;
use crate::hca::{Function, Violation};
use crate::ib::Layout;

const ENTRY_SIZE: u64 = size_of::<MptEntry>() as u64;

impl Resources {
    pub(in crate::hca) fn sw2hw_mpt(
        &mut self,
        owner: Function,
        index: u32,
        mut entry: MptEntry,
    ) -> Result<(), Status> {
        self.tpt.mpts.check_vacant(index)?;
        if entry.get(MptEntry::STATUS) != MptStatus::Free {
            entry.set(MptEntry::STATUS, MptStatus::Valid);
        }
        let mpt = Mpt {
            owner,
            entry,
            binding: None,
            windows: 0,
        };
        let paged = mpt.is_valid() && entry.get(MptEntry::REGION) && !entry.get(MptEntry::PHYSICAL);
        if self.tpt.index(mpt.key()) != index
            || paged && entry.get(MptEntry::PAGE_SHIFT) < self.limits.log_min_page
        {
            return Err(Status::BadParam);
        }
        self.tpt.released.remove(&index);
        self.tpt.mpts.insert(index, mpt);
        Ok(())
    }

    /// Leaves the entry in ICM, where re-registration edits it (`mlx4_mr_hw_get_mpt`).
    pub(in crate::hca) fn hw2sw_mpt(&mut self, index: u32) -> Result<(Function, MptEntry), Status> {
        let mpt = self.tpt.mpts.named(index)?;
        if mpt.windows > 0 {
            return Err(Status::RegBound);
        }
        let entry = mpt.entry.with(MptEntry::STATUS, MptStatus::Software);
        let stored = self
            .mpt_address(index)
            .and_then(|address| Ok(self.memory.pf.write(address, &entry.0)?));
        stored.map_err(|violation| self.refuse(violation))?;
        let Mpt { owner, binding, .. } = self.tpt.mpts.remove(index)?;
        self.tpt.unbind(binding);
        // With VFs, an entry comes back through SW2HW_MPT, which names its owner.
        if owner == Function::PF {
            self.tpt.released.insert(index);
        }
        Ok((owner, entry))
    }

    /// Takes back the released entries that the driver has marked as the card's.
    /// Re-registration ends with this, and with no SW2HW_MPT.
    pub(in crate::hca) fn sync_tpt(&mut self) -> Result<(), Status> {
        let read = |&index: &u32| {
            let entry: MptEntry = self
                .memory
                .pf
                .read_obj(self.mpt_address(index).ok()?)
                .ok()?;
            (entry.get(MptEntry::STATUS) == MptStatus::Valid).then_some((index, entry))
        };
        let returned: Vec<_> = self.tpt.released.iter().filter_map(read).collect();
        for (index, entry) in returned {
            self.tpt.released.remove(&index);
            self.sw2hw_mpt(Function::PF, index, entry)?;
        }
        Ok(())
    }

    /// A chunk that is mapped again comes zeroed, and a zeroed entry looks valid.
    pub(in crate::hca) fn forget_released_mpts(&mut self, icm_address: u64, len: u64) {
        let index = |address: u64| {
            u32::try_from(address.saturating_sub(self.tpt.base) / ENTRY_SIZE).unwrap_or(u32::MAX)
        };
        let range = index(icm_address)..index(icm_address.saturating_add(len));
        while let Some(&index) = self.tpt.released.range(range.clone()).next() {
            self.tpt.released.remove(&index);
        }
    }

    fn mpt_address(&self, index: u32) -> Result<u64, Violation> {
        self.memory
            .icm
            .translate(self.tpt.base.wrapping_add(u64::from(index) * ENTRY_SIZE))
    }
}
