//! Decoding a send WQE into the work that it asks for.

use std::ops::Range;

use super::WqeBuffer;
use crate::hca::abi::{
    AtomicSegment, BindSegment, ControlSegment, DatagramSegment, FastRegisterSegment,
    LocalInvalidateSegment, LsoSegment, RemoteAddressSegment, ServiceType, Syndrome, WqeOpcode,
};
use crate::ib::{AtomicOp, Layout, Operation, Reth, Trailer};

/// The most that a profile can advertise. mlx4_en does not ask.
const LOG_MAX_LSO: u8 = 17;

/// Large send offload: one TCP segment that the card cuts into many.
pub(super) struct Lso {
    pub mss: u32,
    /// Where the headers are, in the WQE.
    pub header: Range<usize>,
}

/// Work that stays inside the card.
pub(super) enum LocalWork {
    Nop,
    Bind(BindSegment),
    FastRegister(FastRegisterSegment),
    Invalidate(u32),
}

pub(super) enum Work {
    Connected(Operation, Reth),
    Datagram(DatagramSegment, Option<Lso>),
    /// The data is a whole packet.
    Mlx,
    /// The data is a whole Ethernet frame.
    Frame(Option<Lso>),
    Local(LocalWork),
}

pub(super) struct SendWqe {
    pub control: ControlSegment,
    pub work: Work,
    pub trailer: Trailer,
    /// Of the data segments.
    pub len: u32,
}

impl SendWqe {
    /// Takes the leading segments from `buffer`, and leaves the data segments there.
    #[inline(always)]
    pub fn decode(
        control: ControlSegment,
        buffer: &mut WqeBuffer,
        service: ServiceType,
        log_max_len: u8,
    ) -> Result<Self, Syndrome> {
        use {ServiceType as S, WqeOpcode as O};
        let opcode = control.get(ControlSegment::OPCODE);
        let reliable = matches!(service, S::Rc | S::Xrc);
        let work = match (opcode, service) {
            _ if control.get(ControlSegment::SIZE) == 0 => return Err(Syndrome::LocalQpOperation),
            (O::Nop, _) => Work::Local(LocalWork::Nop),
            (O::Send | O::SendWithImmediate, S::Mlx) => Work::Mlx,
            (O::Send | O::SendWithImmediate, S::Ud) => Work::Datagram(buffer.take()?, None),
            (O::Lso, S::Ud) => Work::Datagram(buffer.take()?, Some(lso(buffer)?)),
            (O::Send, S::Raw) => Work::Frame(None),
            (O::Lso, S::Raw) => Work::Frame(Some(lso(buffer)?)),
            (_, S::Ud | S::Mlx | S::Raw) => return Err(Syndrome::LocalQpOperation),
            (O::Send | O::SendWithImmediate, _) => {
                Work::Connected(Operation::Send, Reth::default())
            }
            (O::SendWithInvalidate, _) if reliable => {
                Work::Connected(Operation::Send, Reth::default())
            }
            (O::Write | O::WriteWithImmediate, _) => {
                Work::Connected(Operation::Write, reth(buffer)?)
            }
            (O::Read, _) if reliable => Work::Connected(Operation::ReadRequest, reth(buffer)?),
            (O::CompareSwap | O::FetchAdd | O::MaskedCompareSwap | O::MaskedFetchAdd, _)
                if reliable =>
            {
                let reth = reth(buffer)?;
                Work::Connected(Operation::Atomic(atomic(opcode, buffer)?), reth)
            }
            (O::BindWindow, _) => Work::Local(LocalWork::Bind(buffer.take()?)),
            (O::FastRegister, _) => Work::Local(LocalWork::FastRegister(buffer.take()?)),
            (O::LocalInvalidate, _) => {
                let segment: LocalInvalidateSegment = buffer.take()?;
                Work::Local(LocalWork::Invalidate(
                    segment.get(LocalInvalidateSegment::KEY),
                ))
            }
            _ => return Err(Syndrome::LocalQpOperation),
        };
        let trailer = match opcode {
            O::SendWithImmediate | O::WriteWithImmediate => {
                Trailer::Immediate(control.get(ControlSegment::IMMEDIATE))
            }
            O::SendWithInvalidate => Trailer::Invalidate(control.get(ControlSegment::IMMEDIATE)),
            _ => Trailer::None,
        };
        let len = u32::try_from(buffer.data_len()?)
            .ok()
            .filter(|&len| match work {
                Work::Connected(Operation::Atomic(_), _) => len == 8,
                Work::Datagram(_, Some(_)) | Work::Frame(Some(_)) => {
                    len <= 1 << log_max_len.min(LOG_MAX_LSO)
                }
                _ => len <= 1 << log_max_len,
            });
        Ok(Self {
            control,
            work,
            trailer,
            len: len.ok_or(Syndrome::LocalLength)?,
        })
    }

    /// Reads and atomics: only their own response completes them.
    #[inline(always)]
    pub fn awaits_data(&self) -> bool {
        matches!(
            self.work,
            Work::Connected(Operation::ReadRequest | Operation::Atomic(_), _)
        )
    }
}

#[inline(always)]
pub(super) fn reth(buffer: &mut WqeBuffer) -> Result<Reth, Syndrome> {
    let segment: RemoteAddressSegment = buffer.take()?;
    Ok(Reth {
        address: segment.get(RemoteAddressSegment::ADDRESS),
        rkey: segment.get(RemoteAddressSegment::RKEY),
        len: 0,
    })
}

fn atomic(opcode: WqeOpcode, buffer: &mut WqeBuffer) -> Result<AtomicOp, Syndrome> {
    let mut operands = || {
        buffer.take().map(|segment: AtomicSegment| {
            (
                segment.get(AtomicSegment::SWAP_ADD),
                segment.get(AtomicSegment::COMPARE),
            )
        })
    };
    let (swap, compare) = operands()?;
    Ok(match opcode {
        WqeOpcode::CompareSwap => AtomicOp::CompareSwap { compare, swap },
        WqeOpcode::FetchAdd => AtomicOp::FetchAdd { add: swap },
        WqeOpcode::MaskedFetchAdd => AtomicOp::MaskedFetchAdd {
            add: swap,
            boundaries: compare,
        },
        _ => {
            let (swap_mask, compare_mask) = operands()?;
            AtomicOp::MaskedCompareSwap {
                compare,
                swap,
                compare_mask,
                swap_mask,
            }
        }
    })
}

fn lso(buffer: &mut WqeBuffer) -> Result<Lso, Syndrome> {
    let segment: LsoSegment = buffer.take()?;
    let header = buffer.take_padded(segment.get(LsoSegment::HEADER_SIZE).into())?;
    match segment.get(LsoSegment::MSS) {
        0 => Err(Syndrome::LocalQpOperation),
        mss => Ok(Lso {
            mss: mss.into(),
            header,
        }),
    }
}
