//! What crosses a cable.

mod payload;

pub use payload::Payload;

use crate::ib::mad::Mad;
use crate::ib::{Bth, Deth, Grh, Headers, Layout, Lrh, Mtu, PKey, QP1_QKEY, VL15};

/// One packet, or a run of consecutive packets of one message.
///
/// In a run, the PSN and `first` describe the first packet, and `last`,
/// `solicited` and the trailer describe the last.
#[derive(Clone, Debug, Default)]
pub struct Packet {
    pub headers: Headers,
    /// Where a run divides.
    pub mtu: Mtu,
    pub payload: Payload,
}

impl Packet {
    /// A MAD from QP0 to QP0 if it is an SMP, and otherwise from QP1 to `dest_qp`.
    pub fn management(mut lrh: Lrh, dest_qp: u32, pkey: PKey, mad: &Mad) -> Self {
        let (vl, deth) = match mad.is_smp() {
            true => (VL15, Deth::default()),
            false => (
                0,
                Deth {
                    qkey: QP1_QKEY,
                    src_qp: 1,
                },
            ),
        };
        lrh.vl = vl;
        let bth = Bth {
            first: true,
            last: true,
            pkey,
            dest_qp,
            ..Bth::default()
        };
        let mut packet = Self {
            headers: Headers {
                lrh,
                bth,
                deth,
                ..Headers::default()
            },
            ..Self::default()
        };
        packet.payload.append(&mad.0);
        packet
    }

    /// A copy that may outlive the turn: it borrows nothing from the sender.
    pub fn detached(&self) -> Self {
        let mut copy = Self {
            headers: self.headers,
            mtu: self.mtu,
            payload: Payload::default(),
        };
        let bytes = copy.payload.make_owned();
        bytes.resize(self.payload.len() as usize, 0);
        self.payload.read(0, bytes);
        copy
    }

    /// The payload, if it has the size of a MAD.
    pub fn mad(&self) -> Option<Mad> {
        let mut mad = Mad::default();
        self.payload.read(0, &mut mad.0);
        (self.payload.len() as usize == size_of::<Mad>()).then_some(mad)
    }

    /// How many packets this stands for.
    #[inline]
    pub fn count(&self) -> u32 {
        self.mtu.packets(self.payload.len())
    }

    /// The payload of the largest of those packets.
    #[inline]
    pub fn largest_payload(&self) -> u32 {
        self.payload.len().min(self.mtu.bytes())
    }

    /// Whether every packet is as long as `mtu` demands: full, unless it ends a message.
    #[inline]
    pub fn is_cut_for(&self, mtu: Mtu) -> bool {
        let len = self.payload.len();
        match self.headers.bth.last {
            true if self.count() == 1 => len <= mtu.bytes(),
            true => self.mtu == mtu,
            false => self.mtu == mtu && len == self.count() * mtu.bytes(),
        }
    }

    /// The bytes from LRH to ICRC, over the whole run.
    #[inline]
    pub fn wire_bytes(&self) -> u32 {
        let route = if self.headers.grh.is_some() {
            8 + 40
        } else {
            8
        };
        self.count() * route + self.transport_bytes()
    }

    #[inline]
    fn transport_bytes(&self) -> u32 {
        self.headers.transport_bytes(self.count()) + self.payload.len().next_multiple_of(4)
    }

    /// The GRH of a single packet, with its length filled in.
    pub fn grh(&self) -> Option<Grh> {
        self.headers
            .grh
            .map(|grh| grh.with(Grh::PAYLOAD_LENGTH, self.transport_bytes()))
    }
}
