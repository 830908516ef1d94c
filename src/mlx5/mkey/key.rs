//! One memory key: whom it serves, what it covers, and what lies behind it.

use super::signature::Signature;
use super::translations::{Entries, Translations};
use super::{LOG_MAX_PIECES, MIN_PAGE_SHIFT};
use crate::ib::Key;
use crate::layout::Layout;
use crate::mlx5::ifc::{AccessMode, Mkc, Status};
use crate::mlx5::memic;
use crate::mlx5::objects::{Quota, UserPages};
use crate::pci::Function;
use crate::rdma::{Accessor, DENIED, Denied, Range, Reach, Right};

/// How an access gets to its bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    /// By a list of pages, or by physical address.
    Plain,
    Device,
    Indirect,
    /// Through the protection fields, and then as an indirect key.
    Signed,
}

pub struct Mkey {
    owner: Function,
    context: Mkc,
    /// These three follow from the context and the signature. The range is as an access sees it.
    shape: Shape,
    start: u64,
    len: u64,
    pub(super) translations: Translations,
    signature: Option<Box<Signature>>,
    /// Only so that the umem under a program's own mkey stays.
    _umem: Option<Box<UserPages>>,
}

impl Mkey {
    /// `list` is its first translations.
    pub fn new(
        owner: Function,
        context: Mkc,
        list: &[u64],
        umem: Option<UserPages>,
        quota: &Quota,
    ) -> Result<Self, Status> {
        let words = 2 * context.get(Mkc::TRANSLATIONS_OCTWORD_SIZE) as usize;
        let mode = (
            context.get(Mkc::ACCESS_MODE_4_2),
            context.get(Mkc::ACCESS_MODE_1_0),
        );
        let (entries, room) = match mode {
            (0, AccessMode::Physical) | (1, AccessMode::Pages) => (Entries::Pages, 0),
            (0, AccessMode::Pages) => (Entries::Pages, words),
            (0, AccessMode::Indirect) if words <= 2 << LOG_MAX_PIECES => (Entries::Pieces, words),
            (0, AccessMode::Even) => (Entries::EvenPieces, words),
            _ => return Err(Status::BadParam),
        };
        let may_sign = context.get(Mkc::BSF_OCTWORD_SIZE) > 0;
        if (may_sign || context.get(Mkc::BSF_EN)) && entries != Entries::Pieces {
            return Err(Status::BadParam);
        }
        let bytes = size_of::<Self>()
            + size_of::<Signature>() * usize::from(may_sign)
            + size_of::<UserPages>() * usize::from(umem.is_some());
        let mut mkey = Self {
            owner,
            context,
            shape: Shape::Plain,
            start: 0,
            len: 0,
            translations: Translations::new(entries, room, quota.take(bytes)?),
            signature: may_sign.then(Box::default),
            _umem: umem.map(Box::new),
        };
        mkey.translations.write(0, list)?;
        mkey.change(|_, _| {});
        Ok(mkey)
    }

    #[inline(always)]
    pub fn context(&self) -> &Mkc {
        &self.context
    }

    pub fn owner(&self) -> Function {
        self.owner
    }

    pub fn pieces(&self) -> &[u64] {
        self.translations.pieces()
    }

    /// Edits the context, and the signature if it was created with room for one.
    pub(super) fn change(&mut self, edit: impl FnOnce(&mut Mkc, Option<&mut Signature>)) {
        edit(&mut self.context, self.signature.as_deref_mut());
        let (start, len) = (
            self.context.get(Mkc::START_ADDR),
            self.context.get(Mkc::LEN),
        );
        let format = (self.signature.as_ref())
            .filter(|own| own.has_fields() && self.context.get(Mkc::BSF_EN));
        let (shape, start, len) = match format {
            Some(signature) => (Shape::Signed, start, signature.wire_len(len)),
            // Work requests address device memory from zero.
            None if self.is_device_memory() => (Shape::Device, 0, len),
            None => (
                if self.is_indirect() {
                    Shape::Indirect
                } else {
                    Shape::Plain
                },
                start,
                if self.context.get(Mkc::LENGTH64) {
                    u64::MAX
                } else {
                    len
                },
            ),
        };
        (self.shape, self.start, self.len) = (shape, start, len.min(u64::MAX - start));
    }

    pub(super) fn signature(&self) -> Option<&Signature> {
        self.signature.as_deref()
    }

    #[inline(always)]
    pub(super) fn shape(&self) -> Shape {
        self.shape
    }

    #[inline(always)]
    pub(super) fn mode(&self) -> AccessMode {
        self.context.get(Mkc::ACCESS_MODE_1_0)
    }

    pub(super) fn is_indirect(&self) -> bool {
        matches!(self.mode(), AccessMode::Indirect | AccessMode::Even)
    }

    pub(super) fn is_device_memory(&self) -> bool {
        self.context.get(Mkc::ACCESS_MODE_4_2) != 0
    }

    /// Whether it is in use under this very key, and `who` may use it.
    #[inline(always)]
    pub(super) fn serves(&self, who: &Accessor, key: Key) -> bool {
        let context = &self.context;
        !context.get(Mkc::FREE)
            && self.owner == who.owner
            && u32::from(context.get(Mkc::MKEY_7_0)) == key.0 & 0xff
            && context.get(Mkc::PD) == who.pd.0
            && self.is_open_to(who)
    }

    /// A window of type 2 is bound to one QP.
    #[inline(always)]
    pub(super) fn is_open_to(&self, who: &Accessor) -> bool {
        [Mkc::ANY_QP, who.qpn.0].contains(&self.context.get(Mkc::QPN))
    }

    #[inline(always)]
    pub(super) fn allows(&self, right: Right) -> bool {
        self.context.get(match right {
            Right::LocalRead => Mkc::LR,
            Right::LocalWrite => Mkc::LW,
            Right::RemoteRead => Mkc::RR,
            Right::RemoteWrite => Mkc::RW,
            Right::Atomic => Mkc::A,
        })
    }

    /// How many bytes it covers from `address` on.
    #[inline(always)]
    pub(super) fn room_at(&self, address: u64) -> Option<u64> {
        self.len.checked_sub(address.checked_sub(self.start)?)
    }

    /// Of an address that it covers.
    pub(super) fn offset_of(&self, address: u64) -> u64 {
        address - self.start
    }

    /// The page shift, and how far an address that it covers is from the start of its first page.
    #[inline(always)]
    fn place_of(&self, address: u64) -> Option<(u8, u64)> {
        let shift = self.context.get(Mkc::LOG_PAGE_SIZE);
        (shift >= MIN_PAGE_SHIFT).then_some((shift, address - (self.start >> shift << shift)))
    }

    /// Visits the pieces of a range that it covers, if it is plain. Pages that touch make one piece.
    #[inline(always)]
    pub(super) fn pages(
        &self,
        (right, is_paging): (Right, bool),
        range: &Range,
        visit: &mut impl FnMut(u64, u64) -> Result<(), Denied>,
    ) -> Result<(), Denied> {
        if self.mode() == AccessMode::Physical {
            return visit(range.address, range.len);
        }
        if range.len == 0 {
            return Ok(());
        }
        let (shift, at) = self.place_of(range.address).ok_or(DENIED)?;
        let (size, mut index) = (1 << shift, at >> shift);
        let mut start = (self.translations.page(index, right, is_paging)?).wrapping_add(at % size);
        // The piece in hand reaches to the end of page `index`.
        let (mut len, mut left) = (size - at % size, range.len);
        while len < left {
            index += 1;
            let page = self.translations.page(index, right, is_paging)?;
            if page != start.wrapping_add(len) {
                visit(start, len)?;
                (start, left, len) = (page, left - len, 0);
            }
            len = len.saturating_add(size);
        }
        visit(start, left)
    }

    /// From the start of a range that it covers to the end of that page, if it is plain.
    pub(super) fn reach(&self, right: Right, range: &Range) -> Option<Reach> {
        let (shift, at) = self.place_of(range.address)?;
        let skip = at % (1 << shift);
        Some(Reach {
            key: range.key,
            address: range.address,
            len: self.room_at(range.address)?.min((1 << shift) - skip),
            dma: (self.translations.page(at >> shift, right, false).ok()?).wrapping_add(skip),
        })
    }

    /// The DMA address of a byte of device memory that it covers.
    pub(super) fn device_address(&self, address: u64) -> u64 {
        memic::dma_address(self.context.get(Mkc::START_ADDR) + address)
    }

    /// What lies from `offset` to the end of its piece, if it is indirect. It is never empty.
    pub(super) fn piece(&self, offset: u64, is_paging: bool) -> Result<Range, Denied> {
        match (self.mode(), self.context.get(Mkc::LOG_PAGE_SIZE)) {
            (AccessMode::Even, shift @ MIN_PAGE_SHIFT..) => {
                self.translations.even_piece(offset, shift, is_paging)
            }
            (AccessMode::Even, _) => Err(DENIED),
            _ => self.translations.piece(offset).ok_or(DENIED),
        }
    }
}
