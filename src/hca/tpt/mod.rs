//! The translation and protection table: from a key and an address to checked guest RAM.

mod commands;
mod work_requests;

use std::collections::BTreeSet;
use std::num::NonZeroU64;

use super::abi::{MptEntry, MptStatus};
use super::icm::PAGE_SIZE;
use super::memory::Memory;
use super::signals::Signals;
use super::table::{Numbers, Table};
use super::{Function, Violation};
use crate::dma::{Access, ScatterList};
use crate::ib::{Layout, Reth};

/// Stands for physical addresses in any PD, on the QPs that are allowed it. Each VF has the next index.
pub(super) const RESERVED_LKEY: u32 = 0x8000;

/// A bit of `MptEntry::RIGHTS`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Right {
    LocalRead = 1,
    LocalWrite = 2,
    RemoteRead = 4,
    RemoteWrite = 8,
    Atomic = 16,
}

impl Right {
    #[inline(always)]
    fn is_local(self) -> bool {
        matches!(self, Self::LocalRead | Self::LocalWrite)
    }
}

/// On whose behalf memory is used.
#[derive(Clone, Copy)]
pub(super) struct Accessor {
    pub owner: Function,
    pub pd: u32,
    pub qpn: u32,
    pub reserved_lkey: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Range {
    pub key: u32,
    pub address: u64,
    pub len: u64,
}

impl From<&Reth> for Range {
    #[inline(always)]
    fn from(reth: &Reth) -> Self {
        Self {
            key: reth.rkey,
            address: reth.address,
            len: reth.len.into(),
        }
    }
}

/// An allowed range that lies in one page.
#[derive(Default)]
pub(super) struct Reach {
    key: u32,
    address: u64,
    len: u64,
    dma: u64,
}

impl Reach {
    #[inline(always)]
    fn locate(&self, range: &Range) -> Option<u64> {
        let offset = range.address.checked_sub(self.address)?;
        let is_inside = offset < self.len && range.len <= self.len - offset;
        (is_inside && range.key == self.key).then(|| self.dma.wrapping_add(offset))
    }
}

/// A region's MTT offset and page shift, and how far `address` is from the start of its first page.
#[inline(always)]
fn place_in(region: &MptEntry, address: u64) -> (u64, u8, u64) {
    let shift = region.get(MptEntry::PAGE_SHIFT);
    let first_page = region.get(MptEntry::START) >> shift << shift;
    (
        region.get(MptEntry::MTT),
        shift,
        address.wrapping_sub(first_page),
    )
}

/// An access that did not happen. With a violation, the key allowed it but the pages were bad.
pub(super) struct Denied(Option<Violation>);

impl Denied {
    /// Reports the violation, if there is one, and gives the guest's `outcome`.
    #[cold]
    pub fn report<T>(self, signals: &mut Signals, outcome: T) -> T {
        if let Some(violation) = self.0 {
            signals.report(violation);
        }
        outcome
    }
}

impl<T: Into<Violation>> From<T> for Denied {
    fn from(violation: T) -> Self {
        Self(Some(violation.into()))
    }
}

const DENIED: Denied = Denied(None);

#[derive(Clone, Copy)]
struct Binding {
    region: u32,
    /// Where the window starts, in the region's addresses.
    address: u64,
    qpn: u32,
}

/// A region or a window.
struct Mpt {
    owner: Function,
    entry: MptEntry,
    binding: Option<Binding>,
    /// How many windows are bound to this region.
    windows: u32,
}

impl Mpt {
    #[inline(always)]
    fn belongs_to(&self, who: &Accessor) -> bool {
        self.owner == who.owner && self.entry.get(MptEntry::PD) == who.pd
    }

    #[inline(always)]
    fn key(&self) -> u32 {
        self.entry.get(MptEntry::KEY).rotate_left(8)
    }

    #[inline(always)]
    fn is_valid(&self) -> bool {
        self.entry.get(MptEntry::STATUS) == MptStatus::Valid
    }

    /// The range's offset from the start, if all of it is inside.
    #[inline(always)]
    fn offset_of(&self, range: &Range) -> Option<u64> {
        let offset = range.address.checked_sub(self.entry.get(MptEntry::START))?;
        (range.len <= self.entry.get(MptEntry::LENGTH).checked_sub(offset)?).then_some(offset)
    }
}

#[derive(Default)]
pub(super) struct Tpt {
    mpts: Table<Mpt>,
    /// Where the entries are in ICM.
    base: u64,
    /// Entries left in ICM by HW2SW_MPT, which the driver may edit and hand back.
    released: BTreeSet<u32>,
}

impl Tpt {
    pub fn new(log_size: u8, base: u64) -> Self {
        Self {
            mpts: Table::new(log_size),
            base,
            released: BTreeSet::new(),
        }
    }

    #[inline(always)]
    fn index(&self, key: u32) -> u32 {
        self.mpts.index(key >> 8)
    }

    /// Checks key, PD, rights and range. Returns the region, or `None` for physical addresses,
    /// the range's address in it, and how many bytes the key allows from there on.
    #[inline(always)]
    fn resolve(
        &self,
        who: &Accessor,
        right: Right,
        range: &Range,
    ) -> Result<(Option<&MptEntry>, u64, u64), Denied> {
        if range.key == RESERVED_LKEY + (u32::from(who.owner.0) << 8)
            && who.reserved_lkey
            && right.is_local()
        {
            return Ok((None, range.address, range.len));
        }
        let mut mpt = self.mpts.get(self.index(range.key)).ok_or(DENIED)?;
        let allowed = mpt.entry.get(MptEntry::RIGHTS) & right as u8 != 0;
        if !(allowed && mpt.is_valid() && mpt.key() == range.key && mpt.belongs_to(who)) {
            return Err(DENIED);
        }
        let offset = mpt.offset_of(range).ok_or(DENIED)?;
        let (mut address, room) = (range.address, mpt.entry.get(MptEntry::LENGTH) - offset);
        if !mpt.entry.get(MptEntry::REGION) {
            let binding = mpt.binding.ok_or(DENIED)?;
            if right.is_local() || mpt.entry.get(MptEntry::BOUND_TO_QP) && binding.qpn != who.qpn {
                return Err(DENIED);
            }
            mpt = self.mpts.get(binding.region).ok_or(DENIED)?;
            address = binding.address.wrapping_add(offset);
        }
        Ok((
            (!mpt.entry.get(MptEntry::PHYSICAL)).then_some(&mpt.entry),
            address,
            room,
        ))
    }

    #[inline]
    pub fn check(&self, who: &Accessor, right: Right, range: &Range) -> Result<(), Denied> {
        self.resolve(who, right, range).map(drop)
    }

    /// Visits the DMA address and length of each piece of an allowed range.
    #[inline(always)]
    pub fn pages(
        &self,
        memory: &Memory,
        (who, right): (&Accessor, Right),
        range: &Range,
        mut visit: impl FnMut(u64, u64) -> Result<(), Denied>,
    ) -> Result<(), Denied> {
        let (region, address, _) = self.resolve(who, right, range)?;
        let dma = match (region, NonZeroU64::new(range.len)) {
            (None, _) => address,
            (_, None) => return Ok(()),
            (Some(region), Some(len)) => {
                let (mtt, shift, at) = place_in(region, address);
                let mask = (1 << shift) - 1;
                let last = at.checked_add(len.get() - 1).ok_or(DENIED)?;
                if (at ^ last) > mask {
                    return memory.pieces((mtt, shift), (at, len), visit);
                }
                memory.page(mtt, at >> shift)?.wrapping_add(at & mask)
            }
        };
        visit(dma, range.len)
    }

    /// From the start of an allowed range to the end of its page, or of what its key allows.
    #[inline(never)]
    fn reach(
        &self,
        memory: &Memory,
        (who, right): (&Accessor, Right),
        range: &Range,
    ) -> Option<Reach> {
        let (region, address, room) = self.resolve(who, right, range).ok()?;
        let (mtt, shift, at) = place_in(region?, address);
        let skip = at % (1 << shift);
        Some(Reach {
            key: range.key,
            address: range.address,
            len: room.min((1 << shift) - skip),
            dma: memory.page(mtt, at >> shift).ok()?.wrapping_add(skip),
        })
    }

    /// The DMA address of a range, if it is allowed, small and in one page. `last` saves the
    /// look-up for the next range. It holds only for this `access`, and until the step ends.
    #[inline(always)]
    pub fn locate(
        &self,
        memory: &Memory,
        access: (&Accessor, Right),
        range: &Range,
        last: &mut Reach,
    ) -> Option<u64> {
        if last.locate(range).is_none() && range.len <= PAGE_SIZE {
            *last = self.reach(memory, access, range)?;
        }
        last.locate(range)
    }

    /// Appends an allowed range to `list`.
    #[inline(always)]
    pub fn translate(
        &self,
        memory: &Memory,
        access: (&Accessor, Right),
        range: &Range,
        list: &mut ScatterList,
    ) -> Result<(), Denied> {
        let way = match access.1 {
            Right::LocalRead | Right::RemoteRead => Access::Read,
            _ => Access::Write,
        };
        self.pages(
            memory,
            access,
            range,
            #[inline(always)]
            move |dma, len| Ok(list.push(dma, usize::try_from(len).or(Err(DENIED))?, way)?),
        )
    }

    pub fn owner(&self, index: u32) -> Option<Function> {
        Some(self.mpts.get(index)?.owner)
    }

    pub fn numbers(&self) -> &dyn Numbers {
        &self.mpts
    }

    pub fn dump(&self) -> Vec<serde_json::Value> {
        let row = |(_, mpt): (u32, &Mpt)| {
            let entry = &mpt.entry;
            let rights = (0..).zip(["lr", "lw", "rr", "rw", "atomic"]);
            let rights = rights
                .filter(|(bit, _)| entry.get(MptEntry::RIGHTS) >> bit & 1 != 0)
                .map(|(_, name)| name);
            serde_json::json!({
                "key": format!("{:#010x}", mpt.key()),
                "type": if entry.get(MptEntry::REGION) { "region" } else { "window" },
                "valid": mpt.is_valid(),
                "pd": entry.get(MptEntry::PD),
                "start": format!("{:#x}", entry.get(MptEntry::START)),
                "length": entry.get(MptEntry::LENGTH),
                "access": Vec::from_iter(rights).join(","),
                "function": mpt.owner.0,
            })
        };
        self.mpts.iter().map(row).collect()
    }

    fn unbind(&mut self, binding: Option<Binding>) {
        if let Some(region) = binding.and_then(|binding| self.mpts.get_mut(binding.region)) {
            region.windows -= 1;
        }
    }
}
