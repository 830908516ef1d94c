//! The card's copy of one WQE, and the data segments in it. Each WQE is read
//! from the guest once per use, and only the copy is checked.

use std::ops::Range;

use zerocopy::FromBytes;

use crate::hca::Violation;
use crate::hca::abi::{ControlSegment, DataSegment, INVALID_LKEY, Syndrome};
use crate::hca::memory::Memory;
use crate::hca::resources::Resources;
use crate::hca::ring::Ring;
use crate::hca::tpt::{self, Accessor, Right};
use crate::ib::Layout;
use crate::packet::Payload;

/// The largest stride of an SRQ, and more than the largest send WQE.
const CAPACITY: usize = 1024;

pub(super) enum Segment<'a> {
    Inline(&'a [u8]),
    Pointer(tpt::Range),
}

impl Segment<'_> {
    #[inline(always)]
    pub fn len(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Pointer(range) => range.len,
        }
    }
}

pub(in crate::hca) struct WqeBuffer {
    bytes: Box<[u8; CAPACITY]>,
    /// What has not been taken yet. After the leading segments, that is the data segments.
    rest: Range<usize>,
    is_receive: bool,
}

impl Default for WqeBuffer {
    fn default() -> Self {
        Self {
            bytes: Box::new([0; _]),
            rest: 0..0,
            is_receive: false,
        }
    }
}

impl WqeBuffer {
    /// Copies in send WQE `index`, if the driver has posted it.
    #[inline(always)]
    pub(super) fn load_send(
        &mut self,
        memory: &Memory,
        sq: &mut Ring,
        index: u32,
    ) -> Result<Option<ControlSegment>, Violation> {
        let (space, address) = (memory.space(sq.owner()), sq.address(memory, index)?);
        if (space.acquire_be32(address)? >> 31 != 0) != sq.lap(index) {
            return Ok(None);
        }
        // Most WQEs fit in the least stride that drivers use, and a fixed size copies fastest.
        let copied = match sq.stride() {
            64.. => space.read(address, &mut self.bytes[..64]).map(|()| 64),
            _ => space.read(address, &mut self.bytes[..16]).map(|()| 16),
        }?;
        let control = ControlSegment(*self.bytes.first_chunk().unwrap_or(&[0; _]));
        let size = 16 * usize::from(control.get(ControlSegment::SIZE));
        if size > copied {
            sq.read(memory, index, &mut self.bytes[..size])?;
        }
        self.rest = size_of::<ControlSegment>().min(size)..size;
        self.is_receive = false;
        Ok(Some(control))
    }

    /// Copies in a receive WQE, whose scatter list starts `skip` bytes in.
    #[inline]
    pub(super) fn load_receive(
        &mut self,
        memory: &Memory,
        rq: &mut Ring,
        index: u32,
        skip: usize,
    ) -> Result<(), Violation> {
        let size = CAPACITY.min(rq.stride() as usize);
        self.rest = skip..size;
        self.is_receive = true;
        rq.read(memory, index, &mut self.bytes[..size])
    }

    /// Takes the next leading segment.
    #[inline(always)]
    pub(super) fn take<T: FromBytes>(&mut self) -> Result<T, Syndrome> {
        let (segment, _) = T::read_from_prefix(&self.bytes[self.rest.clone()])
            .or(Err(Syndrome::LocalQpOperation))?;
        self.rest.start += size_of::<T>();
        Ok(segment)
    }

    /// Takes `len` bytes, and the padding up to the next segment.
    pub(super) fn take_padded(&mut self, len: usize) -> Result<Range<usize>, Syndrome> {
        let taken = self.rest.start..self.rest.start + len;
        if taken.end > self.rest.end {
            return Err(Syndrome::LocalQpOperation);
        }
        self.rest.start = taken.end.next_multiple_of(16);
        Ok(taken)
    }

    #[inline(always)]
    pub(super) fn bytes(&self, range: Range<usize>) -> &[u8] {
        &self.bytes[range]
    }

    /// Takes the first data segment off `rest`.
    #[inline(always)]
    fn next_segment<'a>(&self, rest: &mut &'a [u8]) -> Result<Option<Segment<'a>>, Syndrome> {
        let Ok((segment, after)) = DataSegment::read_from_prefix(rest) else {
            return Ok(None);
        };
        let (len, key) = (
            segment.get(DataSegment::BYTE_COUNT),
            segment.get(DataSegment::LKEY),
        );
        if self.is_receive && key == INVALID_LKEY {
            return Ok(None);
        }
        if segment.get(DataSegment::INLINE) && !self.is_receive {
            let end = 4 + len as usize;
            let data = rest.get(4..end).ok_or(Syndrome::LocalQpOperation);
            *rest = rest.get(end.next_multiple_of(16)..).unwrap_or_default();
            return Ok(Some(Segment::Inline(data?)));
        }
        *rest = after;
        Ok(Some(Segment::Pointer(tpt::Range {
            key,
            address: segment.get(DataSegment::ADDRESS),
            len: len.into(),
        })))
    }

    pub(super) fn segments(&self) -> impl Iterator<Item = Result<Segment<'_>, Syndrome>> {
        let mut rest = self.bytes(self.rest.clone());
        std::iter::from_fn(move || self.next_segment(&mut rest).transpose())
    }

    #[inline(always)]
    pub(super) fn data_len(&self) -> Result<u64, Syndrome> {
        let (mut rest, mut len) = (self.bytes(self.rest.clone()), 0);
        while let Some(segment) = self.next_segment(&mut rest)? {
            len += segment.len();
        }
        Ok(len)
    }

    /// Visits what lies between `offset` and `offset + len` in the data segments.
    #[inline(always)]
    #[allow(
        clippy::cast_possible_truncation,
        reason = "an inline segment is under 1 KiB"
    )]
    fn visit(
        &self,
        offset: u32,
        len: u32,
        mut visit: impl FnMut(Segment) -> Result<(), Syndrome>,
    ) -> Result<(), Syndrome> {
        let (mut skip, mut left) = (u64::from(offset), u64::from(len));
        let mut rest = self.bytes(self.rest.clone());
        while skip + left > 0 {
            let segment = self.next_segment(&mut rest)?.ok_or(Syndrome::LocalLength)?;
            let start = skip.min(segment.len());
            let len = left.min(segment.len() - start);
            skip -= start;
            left -= len;
            visit(match segment {
                _ if len == 0 => continue,
                Segment::Inline(bytes) => Segment::Inline(&bytes[start as usize..][..len as usize]),
                Segment::Pointer(range) => Segment::Pointer(tpt::Range {
                    address: (range.address.checked_add(start)).ok_or(Syndrome::LocalProtection)?,
                    len,
                    ..range
                }),
            })?;
        }
        Ok(())
    }
}

impl Resources {
    /// Appends part of the WQE's data to `payload`.
    #[inline(always)]
    pub(super) fn gather(
        &mut self,
        who: &Accessor,
        offset: u32,
        len: u32,
        payload: &mut Payload,
    ) -> Result<(), Syndrome> {
        self.wqe.visit(offset, len, |segment| match segment {
            Segment::Inline(bytes) => {
                payload.append(bytes);
                Ok(())
            }
            Segment::Pointer(range) => {
                let result = self.tpt.translate(
                    &self.memory,
                    (who, Right::LocalRead),
                    &range,
                    payload.borrowed(),
                );
                result.map_err(|denied| denied.report(&mut self.signals, Syndrome::LocalProtection))
            }
        })
    }

    /// Points `self.target` at part of the WQE's buffers.
    #[inline]
    pub(super) fn scatter(
        &mut self,
        who: &Accessor,
        offset: u32,
        len: u32,
    ) -> Result<(), Syndrome> {
        self.target.reset(self.memory.space(who.owner));
        self.wqe.visit(offset, len, |segment| match segment {
            Segment::Inline(_) => Err(Syndrome::LocalQpOperation),
            Segment::Pointer(range) => {
                let result = self.tpt.translate(
                    &self.memory,
                    (who, Right::LocalWrite),
                    &range,
                    &mut self.target,
                );
                result.map_err(|denied| denied.report(&mut self.signals, Syndrome::LocalProtection))
            }
        })
    }
}
