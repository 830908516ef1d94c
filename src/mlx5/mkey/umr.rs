//! User-mode memory registration: the work request that changes an mkey. It registers and
//! deregisters regions, binds windows, and does fast registration and local invalidation.

use zerocopy::FromBytes;

use super::Mkey;
use crate::dma::DmaSpace;
use crate::ib::{Key, Syndrome};
use crate::layout::Layout;
use crate::mlx5::Mlx5;
use crate::mlx5::ifc::{Bsf, Mkc, UmrSegment, mkey_mask};
use crate::rdma::{Accessor, Core, DataSegment, Denied, Keys, Range, Right, Segments, Violation};

use UmrSegment as U;

const OCTWORD: usize = 16;
/// The words of a list that make one unit of work: 4 KiB.
const WORDS_IN_UNIT: usize = 512;

pub struct Umr<'a> {
    /// Only its index counts. A fast registration already has the new low byte.
    key: Key,
    pub segment: UmrSegment,
    pub context: Mkc,
    list: List<'a>,
    bsf: Option<&'a [u8]>,
}

enum List<'a> {
    Inline(&'a [u8]),
    Behind(Range),
}

impl<'a> Umr<'a> {
    pub fn decode(key: Key, mut segments: Segments<'a>) -> Result<Self, Syndrome> {
        let (segment, context): (UmrSegment, Mkc) = (segments.take()?, segments.take()?);
        let len = OCTWORD * usize::from(segment.get(U::XLT_OCTOWORDS));
        let list = if segment.get(U::INLINE) || len == 0 {
            List::Inline(segments.take_padded(len)?)
        } else {
            let data: DataSegment = segments.take()?;
            List::Behind(Range {
                key: Key(data.get(DataSegment::LKEY)),
                address: data.get(DataSegment::ADDRESS),
                len: (len as u64).min(data.get(DataSegment::BYTE_COUNT).into()),
            })
        };
        let has_bsf = segment.get(U::MKEY_MASK) & mkey_mask::BSF_EN != 0
            && !segment.get(U::HAS_OFFSET)
            && segment.get(U::BSF_OCTOWORDS) > 0;
        Ok(Self {
            key,
            segment,
            context,
            list,
            bsf: (has_bsf.then(|| segments.take_padded(size_of::<Bsf>()))).transpose()?,
        })
    }

    /// The driver's own UMR QP `has_every_pd`.
    pub fn run(
        &self,
        core: &mut Core<Mlx5>,
        who: &Accessor,
        has_every_pd: bool,
    ) -> Result<(), Syndrome> {
        let fetched;
        let list = match self.list {
            List::Inline(list) => list,
            List::Behind(range) => {
                fetched = fetch(core, who, &range)?;
                &fetched
            }
        };
        let (index, violations) = (self.key.0 >> 8, &mut core.board.violations);
        let moves_to_no_pd = self.takes(mkey_mask::PD)
            && !core.adapter.vhcas[who.owner]
                .objects
                .pds
                .has(self.context.get(Mkc::PD));
        let mkey = core.memory.keys.table.get_mut(index);
        let mkey = match mkey.filter(|mkey| mkey.owner() == who.owner) {
            None => Err("names an mkey that does not exist"),
            Some(mkey) if !mkey.context().get(Mkc::UMR_EN) => Err("names an mkey without umr_en"),
            Some(mkey) if mkey.is_device_memory() => Err("names an mkey of device memory"),
            Some(_) if moves_to_no_pd => Err("names a PD that does not exist"),
            Some(mkey) if self.segment.get(U::MUST_BE_FREE) && !mkey.context().get(Mkc::FREE) => {
                Err("registers an mkey that is in use")
            }
            Some(mkey) => Ok(mkey),
        };
        let mkey = mkey.map_err(|fault| {
            // On any other QP, these are the mistakes of a program or a protocol.
            if has_every_pd {
                violations.report(Violation::BadUmr { index, fault });
            }
            Syndrome::MemoryManagement
        })?;
        if !(has_every_pd || self.is_allowed(who, mkey, !list.is_empty()))
            || !self.passes_checks(who, mkey)
        {
            return Err(Syndrome::MemoryManagement);
        }
        let end = self.first_word() + list.len() / size_of::<u64>();
        if (has_every_pd || who.reserved_lkey)
            && !list.is_empty()
            && mkey.translations.is_beyond(end)
        {
            let fault = "has more translations than the mkey was created for";
            violations.report(Violation::BadUmr { index, fault });
        }
        let format = self.bsf.map(|bytes| {
            let (bsf, _) = Bsf::read_from_prefix(bytes).ok()?;
            mkey.signature()?.with_format(&bsf).ok()
        });
        let format = format
            .map(|own| own.ok_or(Syndrome::MemoryManagement))
            .transpose()?;
        let (words, _) = list.as_chunks();
        let words = Vec::from_iter(words.iter().map(|&word| u64::from_be_bytes(word)));
        let work = mkey.translations.write(self.first_word(), &words);
        let work = work.or(Err(Syndrome::MemoryManagement))?;
        mkey.change(|context, signature| {
            self.merge(context);
            if let Some(signature) = signature {
                *signature = format.unwrap_or(*signature);
                signature.is_armed |= self.takes(mkey_mask::EN_SIGERR);
            }
        });
        let units = u32::try_from(work / WORDS_IN_UNIT).unwrap_or(u32::MAX);
        core.schedule.meter.charge(units);
        Ok(())
    }

    fn takes(&self, bits: u64) -> bool {
        self.segment.get(U::MKEY_MASK) & bits != 0
    }

    fn first_word(&self) -> usize {
        let high = self.segment.get(U::XLT_OFFSET_47_16) as usize;
        let octwords = high << 16 | usize::from(self.segment.get(U::XLT_OFFSET));
        2 * octwords * usize::from(self.segment.get(U::HAS_OFFSET))
    }

    /// Pages are physical addresses, so a program may only invalidate an mkey that has them.
    fn is_allowed(&self, who: &Accessor, mkey: &Mkey, has_list: bool) -> bool {
        let only_invalidates = !has_list
            && !self.takes(!(mkey_mask::FREE | mkey_mask::KEY | mkey_mask::QPN))
            && self.takes(mkey_mask::FREE)
            && self.context.get(Mkc::FREE);
        mkey.context().get(Mkc::PD) == who.pd.0
            && !self.takes(mkey_mask::PD)
            && (who.reserved_lkey || mkey.is_indirect() || only_invalidates)
    }

    /// A program can invalidate its own region, so the driver is not to blame for these.
    fn passes_checks(&self, who: &Accessor, mkey: &Mkey) -> bool {
        !(self.segment.get(U::MUST_BE_IN_USE) && mkey.context().get(Mkc::FREE))
            && (!self.segment.get(U::CHECK_QPN) || mkey.is_open_to(who))
    }

    /// Takes the fields that the mask names. The others are zero or junk.
    fn merge(&self, context: &mut Mkc) {
        macro_rules! take {
            ($($bit:ident: $($field:ident),+;)*) => {$(
                if self.takes(mkey_mask::$bit) {
                    $(context.take(&self.context, Mkc::$field);)+
                }
            )*};
        }
        take! {
            LEN: LEN, LENGTH64;
            PAGE_SIZE: LOG_PAGE_SIZE;
            START_ADDR: START_ADDR;
            PD: PD;
            EN_RINVAL: EN_RINVAL;
            BSF_EN: BSF_EN;
            KEY: MKEY_7_0;
            QPN: QPN;
            LR: LR;
            LW: LW;
            RR: RR;
            RW: RW;
            A: A;
            FREE: FREE;
        }
    }
}

/// Copies a list of at most 1 MiB out of the guest.
fn fetch(core: &mut Core<Mlx5>, who: &Accessor, range: &Range) -> Result<Vec<u8>, Syndrome> {
    let (memory, mut list) = (&core.memory, Vec::new());
    let ram: &DmaSpace = memory.spaces.of(who.owner);
    let append = |dma, len| -> Result<(), Denied> {
        let start = list.len();
        list.resize(start + usize::try_from(len).unwrap_or(0), 0);
        Ok(ram.read(dma, &mut list[start..])?)
    };
    let result = (memory.keys).pages(&memory.spaces, who, Right::LocalRead, range, append);
    let units = u32::try_from(list.len() / (8 * WORDS_IN_UNIT)).unwrap_or(u32::MAX);
    core.schedule.meter.charge(units);
    result
        .map_err(|denied| denied.report(&mut core.board.violations, Syndrome::LocalProtection))?;
    Ok(list)
}
