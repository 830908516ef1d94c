//! What crosses a cable.

mod frame;
pub mod ip;
mod payload;
pub mod rss;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use frame::{FCS_BYTES, Frame};
pub use payload::Payload;

use crate::ib::mad::Mad;
use crate::ib::{Bth, Deth, Eth, Grh, Headers, Lrh, Mtu, PKey, QP1_QKEY, Reth, Trailer, VL15};

/// One packet, or a run of consecutive packets of one message.
///
/// In a run, the PSN and `first` describe the first packet, and `last`,
/// `solicited` and the trailer describe the last.
///
/// Within a fabric there are also batches: runs of several whole RDMA writes of one length.
/// There the headers are those of the first write.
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
    #[cfg(any(test, feature = "test-driver"))]
    pub fn detached(&self) -> Self {
        let mut copy = Self {
            headers: self.headers,
            mtu: self.mtu,
            payload: Payload::default(),
        };
        let bytes = copy.payload.make_owned();
        bytes.resize(self.payload.len() as usize, 0);
        self.payload.read(0, bytes);
        copy.payload.writes.clone_from(&self.payload.writes);
        copy
    }

    /// The single packets of a run, in order, each detached.
    pub fn split(&self) -> impl Iterator<Item = Self> {
        (0..self.count()).map(|at| self.part(at..at + 1))
    }

    /// Some of a run's packets, counted from 0, as a detached run.
    ///
    /// # Panics
    /// If the range is empty, goes past [`Self::count`], or spans two writes of a batch.
    pub fn part(&self, packets: Range<u32>) -> Self {
        assert!(packets.start < packets.end && packets.end <= self.count());
        let mut part = Self {
            headers: self.headers,
            mtu: self.mtu,
            payload: Payload::default(),
        };
        // In a batch, the packets must be those of one write.
        let (each, len) = (self.packets_each(), self.len_each());
        let (number, first) = (packets.start / each, packets.start % each);
        let end = packets.end - number * each;
        assert!(end <= each);
        let headers = &mut part.headers;
        if let Some(&reth) = self.payload.writes.get(number as usize) {
            headers.reth = reth;
        }
        let (start, mut stop) = (first * self.mtu.bytes(), len);
        if end < each {
            stop = end * self.mtu.bytes();
            (headers.bth.last, headers.bth.solicited) = (false, false);
            headers.trailer = Trailer::None;
        }
        headers.bth.psn = headers.bth.psn + packets.start;
        headers.bth.first &= first == 0;
        // Only a message's first packet has a RETH.
        if !headers.bth.first {
            headers.reth = Reth::default();
        }
        let bytes = part.payload.make_owned();
        bytes.resize((stop - start) as usize, 0);
        self.payload.read(number * len + start, bytes);
        part
    }

    /// The payload, if it has the size of a MAD.
    pub fn mad(&self) -> Option<Mad> {
        let mut mad = Mad::default();
        self.payload.read(0, &mut mad.0);
        (self.payload.len() as usize == size_of::<Mad>()).then_some(mad)
    }

    #[inline(always)]
    pub(crate) fn is_batch(&self) -> bool {
        !self.payload.writes.is_empty()
    }

    /// How many messages this has packets of.
    #[inline(always)]
    pub(crate) fn messages(&self) -> u32 {
        u32::try_from(self.payload.writes.len().max(1)).unwrap_or(u32::MAX)
    }

    /// How many bytes it has of each message.
    #[inline(always)]
    fn len_each(&self) -> u32 {
        match self.is_batch() {
            true => self.headers.reth.len,
            false => self.payload.len(),
        }
    }

    #[inline(always)]
    pub(crate) fn packets_each(&self) -> u32 {
        match self.headers.is_plain_frame() {
            true => 1,
            false => self.mtu.packets(self.len_each()),
        }
    }

    /// How many packets this stands for. A plain frame is one, however long.
    #[inline(always)]
    pub fn count(&self) -> u32 {
        self.messages() * self.packets_each()
    }

    /// The payload of the largest of those packets.
    #[inline(always)]
    pub fn largest_payload(&self) -> u32 {
        match self.headers.is_plain_frame() {
            true => self.payload.len(),
            false => self.len_each().min(self.mtu.bytes()),
        }
    }

    /// Whether every packet is as long as `mtu` demands: full, unless it ends a message.
    #[inline(always)]
    pub fn is_cut_for(&self, mtu: Mtu) -> bool {
        let (packets, len) = (self.packets_each(), self.len_each());
        match self.headers.bth.last {
            true if packets == 1 => len <= mtu.bytes(),
            true => self.mtu == mtu,
            false => self.mtu == mtu && len == packets * mtu.bytes(),
        }
    }

    /// The bytes from the LRH or the Ethernet header to the ICRC or the end of a plain frame,
    /// over the whole run. It leaves out the VCRC and the FCS.
    #[inline(always)]
    pub fn wire_bytes(&self) -> u32 {
        // One small packet is counted at each port on its way.
        let (headers, len) = (&self.headers, self.payload.len());
        match headers.eth.is_none() && !self.is_batch() && len <= self.mtu.bytes() {
            true => headers.route_bytes() + headers.transport_bytes(1) + len.next_multiple_of(4),
            false => self.wire_bytes_of_run(),
        }
    }

    #[inline(never)]
    fn wire_bytes_of_run(&self) -> u32 {
        let route = self.headers.route_bytes();
        match self.headers.is_plain_frame() {
            true => route + self.payload.len(),
            false => self.count() * route + self.transport_bytes(),
        }
    }

    #[inline(always)]
    fn transport_bytes(&self) -> u32 {
        let headers = self.headers.transport_bytes(self.packets_each());
        self.messages() * (headers + self.len_each().next_multiple_of(4))
    }

    /// What a UD receiver sees of a single packet's GRH. In RoCE v2 that is the IPv6 header,
    /// or the IPv4 header in the last 20 bytes.
    pub fn grh(&self) -> Option<Grh> {
        self.headers.network_header(self.transport_bytes())
    }

    /// Appends a single packet as it is on the wire: from the LRH to the VCRC,
    /// or an Ethernet frame without its FCS. A run must be [`Self::split`] first.
    pub fn encode(&self, out: &mut Vec<u8>) {
        debug_assert_eq!(self.count(), 1);
        let fill = |bytes: &mut [u8]| self.payload.read(0, bytes);
        self.headers.encode(self.payload.len(), fill, out);
    }

    /// A single packet on Ethernet as a plain frame, even if it is RoCE.
    pub(crate) fn to_plain_frame(&self) -> Option<Self> {
        let (mut bytes, mut plain) = (Vec::new(), Self::default());
        self.encode(&mut bytes);
        let (eth, rest) = Eth::parse(&bytes)?;
        plain.headers.eth = Some(eth);
        plain.payload.append(rest);
        Some(plain)
    }

    /// The longest of its packets, as an Ethernet frame with its FCS. RoCE's own headers are left out.
    #[inline]
    pub(crate) fn longest_frame(&self) -> u32 {
        self.headers.route_bytes() + self.largest_payload() + FCS_BYTES
    }

    /// Decodes an Ethernet frame without its FCS. What is not well-formed RoCE is
    /// a plain frame. Returns `None` for a runt, and for RoCE with a bad ICRC.
    pub fn from_frame(frame: &[u8]) -> Option<Self> {
        let (headers, bytes) = Headers::parse_frame(frame)?;
        // The wire does not say what the MTU is, but only a message's last packet may be shorter.
        let mtu = (Mtu::MIN.code()..=Mtu::MAX.code())
            .filter_map(Mtu::from_code)
            .find(|mtu| !headers.bth.last && mtu.bytes() as usize == bytes.len());
        let mut packet = Self {
            headers,
            mtu: mtu.unwrap_or(Mtu::MAX),
            payload: Payload::default(),
        };
        packet.payload.append(bytes);
        Some(packet)
    }
}
