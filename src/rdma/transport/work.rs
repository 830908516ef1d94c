//! A send work request (11.4.1), once a card has decoded it.

use super::Loopback;
use super::offload::Offloads;
use crate::ib::{Mtu, Operation, Qpn, Reth, Srqn, Syndrome, Trailer};
use crate::rdma::{Adapter, Address, DataList, QpAttrs};

pub enum Op<'a, A: Adapter> {
    /// The RETH's length is left at 0.
    Connected(Operation, Reth),
    Datagram(Destination, Offloads<'a>),
    /// The data has the packet's headers too, and [`Adapter::build_packet`] makes the packet.
    Prebuilt(Offloads<'a>),
    /// The same for each data segment by itself.
    EachPrebuilt(Offloads<'a>),
    Local(A::Local<'a>),
}

impl<'a, A: Adapter> Op<'a, A> {
    #[inline(always)]
    pub fn offloads(&self) -> Offloads<'a> {
        match *self {
            Self::Datagram(_, offloads) | Self::Prebuilt(offloads) => offloads,
            Self::Connected(..) | Self::EachPrebuilt(_) | Self::Local(_) => Offloads::default(),
        }
    }
}

/// Where a datagram goes.
#[derive(Clone, Copy)]
pub struct Destination {
    pub address: Address,
    pub qpn: Qpn,
    pub qkey: u32,
    /// The port that the address is for, if the card holds that to be the QP's.
    pub port: Option<u8>,
    pub loopback: Loopback,
    /// On Ethernet: the whole VLAN tag.
    pub vlan: Option<u16>,
}

pub struct SendWork<'a, A: Adapter> {
    pub op: Op<'a, A>,
    pub trailer: Trailer,
    /// On an XRC QP, the peer's SRQ.
    pub xrc_srq: Srqn,
    pub data: DataList<'a>,
    /// Of the data.
    pub len: u32,
}

impl<'a, A: Adapter> SendWork<'a, A> {
    /// Fails if `data` is malformed, or too long for the QP or the operation.
    #[inline(always)]
    pub fn new(
        attrs: &QpAttrs,
        op: Op<'a, A>,
        trailer: Trailer,
        xrc_srq: Srqn,
        data: DataList<'a>,
    ) -> Result<Self, Syndrome> {
        let fits = |&len: &u32| match &op {
            Op::Connected(Operation::Atomic(_), _) => len == 8,
            op if op.offloads().lso.is_some() => {
                len <= 1 << attrs.log_max_message.min(A::LOG_MAX_LSO)
            }
            _ => len <= 1 << attrs.log_max_message,
        };
        let len = u32::try_from(data.total()?).ok().filter(fits);
        Ok(Self {
            op,
            trailer,
            xrc_srq,
            data,
            len: len.ok_or(Syndrome::LocalLength)?,
        })
    }

    /// Work that has a packet in each of its segments. Their lengths are checked as they are sent.
    pub fn of_segments(offloads: Offloads<'a>, data: DataList<'a>) -> Result<Self, Syndrome> {
        let work = Self {
            op: Op::EachPrebuilt(offloads),
            trailer: Trailer::None,
            xrc_srq: Srqn(0),
            data,
            len: 0,
        };
        (data.units() > 0)
            .then_some(work)
            .ok_or(Syndrome::LocalQpOperation)
    }

    /// How many PSNs it takes.
    #[inline(always)]
    pub(super) fn packets(&self, mtu: Mtu) -> u32 {
        match &self.op {
            Op::Connected(..) => mtu.packets(self.len),
            Op::Local(_) => 0,
            // Raw packets have no PSNs, so these can say where the next segment starts.
            Op::EachPrebuilt(_) => self.data.units(),
            op => (op.offloads().lso).map_or(1, |lso| self.len.div_ceil(lso.mss).max(1)),
        }
    }

    #[inline(always)]
    pub(super) fn awaits(&self) -> Awaits {
        match self.op {
            Op::Connected(Operation::ReadRequest, _) => Awaits::ReadResponse,
            Op::Connected(Operation::Atomic(_), _) => Awaits::AtomicResponse,
            _ => Awaits::Ack,
        }
    }
}

/// What completes a request on a reliable QP.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Awaits {
    /// Or any later response.
    Ack,
    ReadResponse,
    AtomicResponse,
}

impl Awaits {
    #[inline(always)]
    pub fn is_data(self) -> bool {
        self != Self::Ack
    }
}
