//! The card's copy of one WQE, and the segments in it. Each WQE is read
//! from the guest once per use, and only the copy is checked.

use zerocopy::FromBytes;

use super::segments::{AtomicSegment, DataSegment, INVALID_LKEY, RemoteAddressSegment};
use crate::dma::{Reader, ScatterList};
use crate::hook::Subject;
use crate::ib::{AtomicOp, Key, Reth, Syndrome};
use crate::layout::Layout;
use crate::packet::Payload;
use crate::rdma::{
    Accessor, Adapter, Core, Endpoint, Hitch, Keys, Memory, OwnWqe, Range, Right, Ring, Side,
    Transfer, Violation,
};

/// The largest stride of an SRQ, and more than the largest send WQE.
const CAPACITY: usize = 1024;
const CONTROL_SIZE: usize = 16;
/// What a byte count of 0 stands for in a segment that is not inline. It has only 31 bits.
const LONGEST_SEGMENT: u64 = 1 << 31;

/// What a control segment says, which is enough to flush a WQE, or to fail one that does not decode.
#[derive(Clone, Copy)]
pub struct SendHead {
    /// Of the whole WQE, in bytes: a multiple of 16.
    pub size: u32,
    /// The card's own, which the transport only hands back.
    pub opcode: u8,
    pub signalled: bool,
    pub solicited: bool,
    /// It waits for earlier reads and atomics.
    pub fence: bool,
}

/// A send WQE, in a [`WqeBuffer`].
#[derive(Clone, Copy)]
pub struct Wqe<'a> {
    pub head: SendHead,
    pub control: &'a [u8; CONTROL_SIZE],
    pub segments: Segments<'a>,
}

/// Room for one WQE, reused so that no request allocates.
pub struct WqeBuffer(Box<[u8; CAPACITY]>);

impl Default for WqeBuffer {
    fn default() -> Self {
        Self(Box::new([0; _]))
    }
}

impl WqeBuffer {
    /// Copies in send WQE `index`, if the driver has posted it.
    #[inline(always)]
    pub fn load_send<A: Adapter>(
        &mut self,
        memory: &Memory<A::Keys>,
        qp: &mut A::Qp,
        sq: &mut Ring<A::Keys>,
        index: u32,
    ) -> Result<Option<Wqe<'_>>, Violation> {
        let (space, address) = (memory.spaces.of(sq.owner()), sq.address(memory, index)?);
        if !A::is_posted(qp, sq, index, space, address)? {
            return Ok(None);
        }
        // Most WQEs fit in the least stride that drivers use, and a fixed size copies fastest.
        let copied = match sq.stride() {
            64.. => space.read(address, &mut self.0[..64]).map(|()| 64),
            _ => space.read(address, &mut self.0[..16]).map(|()| 16),
        }?;
        let control = *self.0.first_chunk().unwrap_or(&[0; _]);
        let head = A::head(&control);
        let size = (head.size as usize).clamp(CONTROL_SIZE, CAPACITY);
        if size > copied {
            sq.read(memory, index, &mut self.0[..size])?;
            // The guest may have changed it since, and `head` must stay true of it.
            self.0[..CONTROL_SIZE].copy_from_slice(&control);
        }
        Ok(Some(Wqe {
            head,
            control: self.0.first_chunk().unwrap_or(&[0; _]),
            segments: Segments(&self.0[CONTROL_SIZE..size]),
        }))
    }

    /// Copies in a send WQE that the card has made itself.
    pub fn load_own<A: Adapter>(&mut self, wqe: &OwnWqe) -> Wqe<'_> {
        self.0[..wqe.len()].copy_from_slice(wqe);
        let control = self.0.first_chunk().unwrap_or(&[0; _]);
        let head = A::head(control);
        Wqe {
            head,
            control,
            segments: Segments(&self.0[CONTROL_SIZE..head.size as usize]),
        }
    }

    /// Copies in a receive WQE, whose scatter list starts `header` bytes in.
    #[inline]
    pub(super) fn load_receive<K: Keys>(
        &mut self,
        memory: &Memory<K>,
        rq: &mut Ring<K>,
        index: u32,
        header: usize,
    ) -> Result<DataList<'_>, Violation> {
        let bytes = &mut self.0[..CAPACITY.min(rq.stride() as usize)];
        rq.read(memory, index, bytes)?;
        Ok(DataList {
            bytes: bytes.get(header..).unwrap_or_default(),
            is_receive: true,
        })
    }
}

/// The segments of a send WQE that have not been taken yet.
#[derive(Clone, Copy, Default)]
pub struct Segments<'a>(&'a [u8]);

impl<'a> Segments<'a> {
    #[inline(always)]
    pub fn take<T: FromBytes>(&mut self) -> Result<T, Syndrome> {
        let (segment, rest) = T::read_from_prefix(self.0).or(Err(Syndrome::LocalQpOperation))?;
        self.0 = rest;
        Ok(segment)
    }

    /// Takes `len` bytes, and the padding up to the next segment.
    pub fn take_padded(&mut self, len: usize) -> Result<&'a [u8], Syndrome> {
        let (taken, rest) = (self.0.split_at_checked(len)).ok_or(Syndrome::LocalQpOperation)?;
        self.0 = &rest[rest.len() % 16..];
        Ok(taken)
    }

    /// Takes a remote address segment. The length is left at 0.
    #[inline(always)]
    pub fn take_reth(&mut self) -> Result<Reth, Syndrome> {
        let segment: RemoteAddressSegment = self.take()?;
        Ok(Reth {
            address: segment.get(RemoteAddressSegment::ADDRESS),
            rkey: segment.get(RemoteAddressSegment::RKEY),
            len: 0,
        })
    }

    /// Takes the operands of a fetch and add.
    #[inline(always)]
    pub fn take_fetch_add(&mut self, is_masked: bool) -> Result<AtomicOp, Syndrome> {
        let [add, boundaries] = self.take_operands()?;
        Ok(match is_masked {
            true => AtomicOp::MaskedFetchAdd { add, boundaries },
            false => AtomicOp::FetchAdd { add },
        })
    }

    /// Takes the operands of a compare and swap.
    #[inline(always)]
    pub fn take_compare_swap(&mut self, is_masked: bool) -> Result<AtomicOp, Syndrome> {
        let [swap, compare] = self.take_operands()?;
        if !is_masked {
            return Ok(AtomicOp::CompareSwap { compare, swap });
        }
        let [swap_mask, compare_mask] = self.take_operands()?;
        Ok(AtomicOp::MaskedCompareSwap {
            compare,
            swap,
            compare_mask,
            swap_mask,
        })
    }

    #[inline(always)]
    fn take_operands(&mut self) -> Result<[u64; 2], Syndrome> {
        let segment: AtomicSegment = self.take()?;
        Ok([AtomicSegment::SWAP_ADD, AtomicSegment::COMPARE].map(|field| segment.get(field)))
    }

    /// All that is left, as data segments.
    #[inline(always)]
    pub fn into_data(self) -> DataList<'a> {
        DataList {
            bytes: self.0,
            is_receive: false,
        }
    }
}

enum Piece<'a> {
    Inline(&'a [u8]),
    Pointer(Range),
}

impl Piece<'_> {
    #[inline(always)]
    fn len(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Pointer(range) => range.len,
        }
    }

    /// A piece to write to cannot be inline.
    #[inline(always)]
    fn into_range(self) -> Result<Range, Syndrome> {
        match self {
            Self::Inline(_) => Err(Syndrome::LocalQpOperation),
            Self::Pointer(range) => Ok(range),
        }
    }
}

/// The gather list of a send, or the scatter list of a read or a receive.
#[derive(Clone, Copy)]
pub struct DataList<'a> {
    bytes: &'a [u8],
    /// A receive has no inline data, and its list may end before its slot does.
    is_receive: bool,
}

impl<'a> DataList<'a> {
    #[inline(always)]
    fn next_piece(&mut self) -> Result<Option<Piece<'a>>, Syndrome> {
        let Ok((segment, after)) = DataSegment::read_from_prefix(self.bytes) else {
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
            let data = self.bytes.get(4..end).ok_or(Syndrome::LocalQpOperation);
            self.bytes = (self.bytes.get(end.next_multiple_of(16)..)).unwrap_or_default();
            return Ok(Some(Piece::Inline(data?)));
        }
        self.bytes = after;
        Ok(Some(Piece::Pointer(Range {
            key: Key(key),
            address: segment.get(DataSegment::ADDRESS),
            len: if len == 0 {
                LONGEST_SEGMENT
            } else {
                len.into()
            },
        })))
    }

    /// How many bytes the segments name.
    #[inline(always)]
    pub fn total(mut self) -> Result<u64, Syndrome> {
        let mut len = 0;
        while let Some(piece) = self.next_piece()? {
            len += piece.len();
        }
        Ok(len)
    }

    /// How long the list itself is, in units of 16 bytes.
    pub fn units(self) -> u32 {
        u32::try_from(self.bytes.len() / size_of::<DataSegment>()).unwrap_or(0)
    }

    /// The one segment that starts so many units in.
    #[inline]
    pub fn segment_at(self, unit: u32) -> Result<Self, Syndrome> {
        let bytes =
            (self.bytes.get(size_of::<DataSegment>() * unit as usize..)).unwrap_or_default();
        let mut rest = Self { bytes, ..self };
        rest.next_piece()?.ok_or(Syndrome::LocalQpOperation)?;
        let bytes = &bytes[..bytes.len() - rest.bytes.len()];
        Ok(Self { bytes, ..self })
    }

    /// Each inline segment of a WQE of `size` bytes: where its data starts there, and its length.
    pub fn inline_spans(mut self, size: usize) -> impl Iterator<Item = (usize, usize)> {
        std::iter::from_fn(move || {
            loop {
                let offset = size.saturating_sub(self.bytes.len());
                if let Piece::Inline(bytes) = self.next_piece().ok()?? {
                    return Some((offset + 4, bytes.len()));
                }
            }
        })
    }

    /// Visits what lies between `offset` and `offset + len`.
    #[inline(always)]
    #[allow(
        clippy::cast_possible_truncation,
        reason = "an inline segment is under 1 KiB"
    )]
    fn visit(
        mut self,
        offset: u32,
        len: u32,
        mut visit: impl FnMut(Piece) -> Result<(), Hitch>,
    ) -> Result<(), Hitch> {
        let (mut skip, mut left) = (u64::from(offset), u64::from(len));
        while skip + left > 0 {
            let piece = self.next_piece()?.ok_or(Syndrome::LocalLength)?;
            let start = skip.min(piece.len());
            let len = left.min(piece.len() - start);
            skip -= start;
            left -= len;
            visit(match piece {
                _ if len == 0 => continue,
                Piece::Inline(bytes) => Piece::Inline(&bytes[start as usize..][..len as usize]),
                Piece::Pointer(range) => Piece::Pointer(Range {
                    address: (range.address.checked_add(start)).ok_or(Syndrome::LocalProtection)?,
                    len,
                    ..range
                }),
            })?;
        }
        Ok(())
    }

    /// Appends part of the data to `payload`.
    #[inline(always)]
    pub fn gather<A: Adapter>(
        self,
        core: &mut Core<A>,
        who: &Accessor,
        offset: u32,
        len: u32,
        payload: &mut Payload,
    ) -> Result<(), Hitch> {
        self.visit(
            offset,
            len,
            #[inline(always)]
            |piece| match piece {
                Piece::Inline(bytes) => {
                    payload.append(bytes);
                    Ok(())
                }
                Piece::Pointer(range) => {
                    let result =
                        (core.memory).translate(who, Right::LocalRead, &range, payload.borrowed());
                    result.map_err(|denied| denied.into_hitch(&mut core.board.violations))
                }
            },
        )
    }

    /// Starts a payload again, once [`Self::gather`] has met a signature key.
    #[cold]
    pub fn gather_signed<A: Adapter>(
        self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        (offset, len): (u32, u32),
        payload: &mut Payload,
    ) -> Result<(), Hitch> {
        payload.clear();
        self.visit(offset, len, |piece| match piece {
            Piece::Inline(bytes) => {
                payload.append(bytes);
                Ok(())
            }
            Piece::Pointer(range) => {
                let transfer = Transfer {
                    who: qp.accessor(),
                    right: Right::LocalRead,
                    range,
                    side: Side::Requester,
                };
                transfer.read(qp, core, payload)
            }
        })
    }

    /// Makes `target` the `len` bytes of the buffers from `offset` on.
    #[inline(always)]
    pub fn aim<A: Adapter>(
        self,
        core: &mut Core<A>,
        who: &Accessor,
        (offset, len): (u32, u32),
        target: &mut ScatterList,
    ) -> Result<(), Hitch> {
        target.reset(core.memory.spaces.of(who.owner));
        self.visit(offset, len, |piece| {
            let range = piece.into_range()?;
            let result = (core.memory).translate(who, Right::LocalWrite, &range, target);
            result.map_err(|denied| denied.into_hitch(&mut core.board.violations))
        })
    }

    /// Copies `len` bytes of `source` to the buffers, from `offset` on. `target` is only scratch.
    #[inline]
    pub fn scatter<A: Adapter>(
        self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        (who, side): (&Accessor, Side),
        (offset, len): (u32, u32),
        source: &mut Reader,
        target: &mut ScatterList,
    ) -> Result<(), Hitch> {
        let aimed = self.aim(core, who, (offset, len), target);
        if aimed != Err(Hitch::Signed) {
            return aimed.map(|()| target.fill(source));
        }
        self.visit(offset, len, |piece| {
            let transfer = Transfer {
                who: *who,
                right: Right::LocalWrite,
                range: piece.into_range()?,
                side,
            };
            transfer.write(qp, core, source, target)
        })
    }

    /// Adds an `sge` record for each segment to what hooks see.
    pub fn show(mut self, subject: &mut Subject) {
        while let Ok(Some(piece)) = self.next_piece() {
            let len = u32::try_from(piece.len() % LONGEST_SEGMENT).unwrap_or_default();
            let sge = DataSegment::default().with(DataSegment::BYTE_COUNT, len);
            let sge = match piece {
                Piece::Inline(_) => sge.with(DataSegment::INLINE, true),
                Piece::Pointer(range) => sge
                    .with(DataSegment::LKEY, range.key.0)
                    .with(DataSegment::ADDRESS, range.address),
            };
            subject.push("sge", &sge);
        }
    }
}
