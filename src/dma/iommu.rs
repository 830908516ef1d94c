//! What a guest's IOMMU lets a function reach.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, PoisonError, RwLock};

use super::Access;

/// 8 GiB in small pages. A guest can map one page any number of times, so there must be a limit.
const MAX_ENTRIES: usize = 1 << 21;

#[derive(Clone, Copy, Debug)]
struct Entry {
    last: u64,
    /// What is added to a bus address.
    shift: u64,
    /// A bit for each [`Access`].
    rights: u8,
}

/// The mappings by their first bus address. Clones share them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Iommu(Arc<RwLock<BTreeMap<u64, Entry>>>);

impl Iommu {
    /// Leads `range` to guest memory from `target` on. With no `rights`, that is an unmap.
    pub fn map(&self, range: RangeInclusive<u64>, target: u64, rights: u8) {
        let (first, last) = range.into_inner();
        let mut entries = self.0.write().unwrap_or_else(PoisonError::into_inner);
        while let Some((&start, &old)) = entries.range(..=last).next_back()
            && old.last >= first
        {
            entries.remove(&start);
            if old.last > last && entries.len() < MAX_ENTRIES {
                entries.insert(last + 1, old);
            }
            if start < first {
                let last = first - 1;
                entries.insert(start, Entry { last, ..old });
            }
        }
        if rights != 0 && entries.len() < MAX_ENTRIES {
            let shift = target.wrapping_sub(first);
            entries.insert(
                first,
                Entry {
                    last,
                    shift,
                    rights,
                },
            );
        }
    }

    /// The guest's address for a bus address, and how many bytes of the mapping start there.
    pub(super) fn translate(&self, address: u64, access: Access) -> Option<(u64, usize)> {
        let entries = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let (_, entry) = entries.range(..=address).next_back()?;
        let room = usize::try_from(entry.last.checked_sub(address)?).unwrap_or(usize::MAX);
        (entry.rights & access as u8 != 0)
            .then(|| (address.wrapping_add(entry.shift), room.saturating_add(1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dma::DmaSpace;

    const BOTH: u8 = Access::Read as u8 | Access::Write as u8;

    #[test]
    fn an_access_follows_each_page_and_needs_its_right() {
        let (ram, iommu) = (DmaSpace::anonymous(0x4000).unwrap(), Iommu::default());
        let space = ram.behind(&iommu);
        iommu.map(0xa000..=0xafff, 0x3000, BOTH);
        iommu.map(0xb000..=0xbfff, 0x1000, Access::Write as u8);
        iommu.map(0xc000..=0xcfff, 0x4000, BOTH);
        space.write(0xafff, &[1, 2]).unwrap();
        assert_eq!(
            [0x3fff, 0x1000].map(|at| ram.read_obj(at)),
            [Ok(1u8), Ok(2)]
        );
        let faults = [0xafff, 0x1000, 0xc000].map(|at| space.read_obj::<u16>(at).unwrap_err());
        let denials = faults.map(|fault| fault.denied);
        assert_eq!(denials, [Some(Access::Read), Some(Access::Read), None]);
    }

    #[test]
    fn maps_and_unmaps_agree_with_a_flat_table() {
        let (iommu, mut random) = (Iommu::default(), fastrand::Rng::with_seed(1));
        let mut flat = [None; 64];
        for _ in 0..500 {
            let first = random.u8(..64);
            let (range, target, rights) =
                (first..=random.u8(first..64), random.u32(..), random.u8(..2));
            iommu.map(first.into()..=(*range.end()).into(), target.into(), rights);
            for (at, target) in range.zip(u64::from(target)..) {
                flat[usize::from(at)] = (rights != 0).then_some(target);
            }
            let found = (0..64).map(|at| Some(iommu.translate(at, Access::Read)?.0));
            assert!(found.eq(flat));
        }
        iommu.map(0..=u64::MAX, 0, 0);
        assert!(iommu.0.read().unwrap().is_empty());
    }
}
