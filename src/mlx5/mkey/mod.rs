//! Memory keys: from a key and an address to checked guest RAM.

mod key;
mod signature;
pub mod signed;
mod translations;
pub mod umr;

use serde_json::{Value, json};

use super::buffer::PageList;
use super::ifc::{AccessMode, Mkc};
use crate::ib::{Key, Qpn};
use crate::layout::Layout;
use crate::pci::{Function, Spaces};
use crate::rdma::{Accessor, DENIED, Denied, Keys, Numbers, Range, Reach, Right, Table, Violation};
pub use key::Mkey;
use key::Shape;
pub use translations::{READABLE, WRITABLE};

/// How many mkeys may lie between an access and its pages.
pub const MAX_INDIRECTION: u8 = 4;
/// The longest list of uneven pieces, and so also the most that one access may go through.
pub const LOG_MAX_PIECES: u8 = 16;
const MIN_PAGE_SHIFT: u8 = 12;

pub struct Mkeys {
    table: Table<u32, Mkey>,
    /// A bit for each function whose driver has an EQ for page faults.
    paging: u64,
    /// The QPs whose next use of a region is to be a page fault.
    forced: Vec<Qpn>,
    /// A bit is to flip in the next data that passes a signature key.
    must_spoil: bool,
}

impl Default for Mkeys {
    fn default() -> Self {
        Self {
            table: Table::new(24),
            paging: 0,
            forced: Vec::new(),
            must_spoil: false,
        }
    }
}

impl Mkeys {
    pub fn get(&self, index: u32) -> Option<&Mkey> {
        self.table.get(index)
    }

    pub fn insert(&mut self, index: u32, mkey: Mkey) {
        self.table.insert(index, mkey);
    }

    pub fn remove(&mut self, index: u32) -> Option<Mkey> {
        self.table.remove(index).ok()
    }

    pub fn numbers(&self) -> &dyn Numbers {
        &self.table
    }

    pub fn of(&self, owner: Function) -> impl Iterator<Item = (u32, &Mkey)> {
        self.table
            .iter()
            .filter(move |(_, mkey)| mkey.owner() == owner)
    }

    pub fn remove_all(&mut self, owner: Function) {
        for index in Vec::from_iter(self.of(owner).map(|(index, _)| index)) {
            self.remove(index);
        }
        self.set_paging(owner, false);
    }

    /// The index of an mkey in that PD.
    pub fn user_of(&self, owner: Function, pd: u32) -> Option<u32> {
        let mut users = (self.of(owner)).filter(|(_, mkey)| mkey.context().get(Mkc::PD) == pd);
        users.next().map(|(index, _)| index)
    }

    /// How many are not free. The driver's cache makes and destroys free ones at its own pace.
    pub fn in_use(&self) -> usize {
        let keys = self.table.iter();
        keys.filter(|(_, mkey)| !mkey.context().get(Mkc::FREE))
            .count()
    }

    pub fn dump(&self) -> Vec<Value> {
        let row = |(index, mkey): (u32, &Mkey)| {
            let context = mkey.context();
            let rights = [Mkc::LR, Mkc::LW, Mkc::RR, Mkc::RW, Mkc::A].into_iter();
            let rights = rights.zip(["lr", "lw", "rr", "rw", "atomic"]);
            let rights = rights.filter_map(|(right, name)| context.get(right).then_some(name));
            json!({
                "key": format!("{:#010x}", index << 8 | u32::from(context.get(Mkc::MKEY_7_0))),
                "type": if mkey.is_indirect() { "window" } else { "region" },
                "valid": !context.get(Mkc::FREE),
                "pd": context.get(Mkc::PD),
                "start": format!("{:#x}", context.get(Mkc::START_ADDR)),
                "length": context.get(Mkc::LEN),
                "access": Vec::from_iter(rights).join(","),
                "function": mkey.owner().0,
            })
        };
        self.table.iter().map(row).collect()
    }

    pub fn set_paging(&mut self, Function(function): Function, is_paging: bool) {
        self.paging = self.paging & !(1 << function) | u64::from(is_paging) << function;
    }

    #[inline(always)]
    fn is_paging(&self, who: &Accessor) -> bool {
        self.paging.wrapping_shr(who.owner.0.into()) & 1 != 0
    }

    pub fn spoil_next_block(&mut self) {
        self.must_spoil = true;
    }

    /// Checks key, PD, rights and range.
    #[inline(always)]
    fn resolve(&self, who: &Accessor, right: Right, range: &Range) -> Result<&Mkey, Denied> {
        let mkey = self.table.get(range.key.0 >> 8).ok_or(DENIED)?;
        let is_inside = (mkey.room_at(range.address)).is_some_and(|room| range.len <= room);
        let is_allowed = is_inside && mkey.serves(who, range.key) && mkey.allows(right);
        is_allowed.then_some(mkey).ok_or(DENIED)
    }

    /// Whether nothing more than its pages stands between a key and an access.
    #[inline(always)]
    fn is_direct(&self, mkey: &Mkey) -> bool {
        (mkey.shape() == Shape::Plain) & self.forced.is_empty()
    }

    /// Visits the pieces of a range that `mkey` covers, whatever its shape.
    #[inline(never)]
    fn pages_of_any(
        &self,
        mkey: &Mkey,
        (who, right): (&Accessor, Right),
        range: &Range,
        mut visit: impl FnMut(u64, u64) -> Result<(), Denied>,
    ) -> Result<(), Denied> {
        if self.is_paging(who)
            && self.forced.contains(&who.qpn)
            && mkey.mode() != AccessMode::Physical
        {
            return Err(Denied::Absent);
        }
        if mkey.shape() == Shape::Signed {
            return Err(Denied::Signed);
        }
        // An atomic is carried out on the one piece that it is shown, so it must not be split.
        let mut whole = |dma, len| match right {
            Right::Atomic if len != range.len => Err(DENIED),
            _ => visit(dma, len),
        };
        let budget = (MAX_INDIRECTION, &mut (1 << LOG_MAX_PIECES));
        self.descend(mkey, (who, right), range, budget, &mut whole)
    }

    /// `budget` is the depth and the number of pieces that are left.
    fn descend(
        &self,
        mkey: &Mkey,
        access @ (who, right): (&Accessor, Right),
        range: &Range,
        budget: (u8, &mut u32),
        visit: &mut impl FnMut(u64, u64) -> Result<(), Denied>,
    ) -> Result<(), Denied> {
        match mkey.shape() {
            Shape::Plain => mkey.pages((right, self.is_paging(who)), range, visit),
            Shape::Device => visit(mkey.device_address(range.address), range.len),
            Shape::Indirect => {
                let start = mkey.offset_of(range.address);
                self.follow(mkey, access, start..start + range.len, budget, visit)
            }
            Shape::Signed => Err(DENIED),
        }
    }

    /// Goes through some `offsets` of an indirect mkey. Remote rights are those of the outer key, and
    /// an inner one needs only the matching local right.
    fn follow(
        &self,
        outer: &Mkey,
        (who, right): (&Accessor, Right),
        mut offsets: std::ops::Range<u64>,
        (depth, pieces): (u8, &mut u32),
        visit: &mut impl FnMut(u64, u64) -> Result<(), Denied>,
    ) -> Result<(), Denied> {
        let right = match right {
            Right::LocalRead | Right::RemoteRead => Right::LocalRead,
            _ => Right::LocalWrite,
        };
        let depth = depth.checked_sub(1).ok_or(DENIED)?;
        while !offsets.is_empty() {
            *pieces = pieces.checked_sub(1).ok_or(DENIED)?;
            let mut piece = outer.piece(offsets.start, self.is_paging(who))?;
            piece.len = piece.len.min(offsets.end - offsets.start);
            let inner = self.resolve(who, right, &piece)?;
            self.descend(inner, (who, right), &piece, (depth, pieces), visit)?;
            offsets.start += piece.len;
        }
        Ok(())
    }
}

impl Keys for Mkeys {
    type Pages = PageList;

    fn ring_page(&self, _: &Spaces, pages: &PageList, index: u64) -> Result<u64, Violation> {
        pages.get(index).ok_or(Violation::MttNotPresent {
            offset: index.wrapping_mul(8),
        })
    }

    #[inline]
    fn check(&self, who: &Accessor, right: Right, range: &Range) -> Result<(), Denied> {
        self.resolve(who, right, range).map(drop)
    }

    #[inline(always)]
    fn pages(
        &self,
        _: &Spaces,
        who: &Accessor,
        right: Right,
        range: &Range,
        mut visit: impl FnMut(u64, u64) -> Result<(), Denied>,
    ) -> Result<(), Denied> {
        let mkey = self.resolve(who, right, range)?;
        match self.is_direct(mkey) {
            true => mkey.pages((right, self.is_paging(who)), range, &mut visit),
            false => self.pages_of_any(mkey, (who, right), range, visit),
        }
    }

    #[inline(never)]
    fn reach(&self, _: &Spaces, who: &Accessor, right: Right, range: &Range) -> Option<Reach> {
        let mkey = self.resolve(who, right, range).ok();
        mkey.filter(|mkey| self.is_direct(mkey) && mkey.mode() == AccessMode::Pages)?
            .reach(right, range)
    }

    /// Only a send with invalidate comes here. A local invalidate is a UMR.
    fn invalidate(&mut self, who: &Accessor, key: Key, _is_remote: bool) -> Result<(), Denied> {
        let mkey = self.table.get_mut(key.0 >> 8);
        let mkey = mkey.filter(|mkey| mkey.serves(who, key) && mkey.context().get(Mkc::EN_RINVAL));
        mkey.ok_or(DENIED)?.change(|context, _| {
            context.set(Mkc::FREE, true);
            context.set(Mkc::QPN, Mkc::ANY_QP);
        });
        Ok(())
    }

    fn force_fault(&mut self, qpn: Qpn, is_on: bool) {
        self.forced.retain(|&own| own != qpn);
        self.forced
            .extend((is_on && self.paging != 0).then_some(qpn));
    }
}
