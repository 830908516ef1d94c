//! What crosses a cable.

mod payload;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use crate::ib::mad::Mad;
pub use crate::ib::{Eth, Grh, Headers, Lrh, Mac, Mtu, PKey, Protocol};
pub use payload::Payload;

use crate::ib::{Bth, Deth, QP1_QKEY, Reth, Trailer, VL15};

/// One packet, or a run of consecutive packets of one message.
///
/// In a run, the PSN and `first` describe the first packet, and `last`,
/// `solicited` and the trailer describe the last.
///
/// Within a fabric there are also batches: runs in which each packet is a whole RDMA write, and
/// all are of one length.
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
    /// If the range is empty or goes past [`Self::count`].
    pub fn part(&self, packets: Range<u32>) -> Self {
        assert!(packets.start < packets.end && packets.end <= self.count());
        let mut part = Self {
            headers: self.headers,
            mtu: self.mtu,
            payload: Payload::default(),
        };
        let (headers, each) = (&mut part.headers, self.largest_payload());
        let (start, end) = (
            packets.start * each,
            self.payload.len().min(packets.end * each),
        );
        headers.bth.psn = headers.bth.psn + packets.start;
        if self.is_batch() {
            let writes = &self.payload.writes[packets.start as usize..packets.end as usize];
            headers.reth = writes[0];
            if writes.len() > 1 {
                part.payload.writes = writes.to_vec();
            }
        } else {
            if packets.end < self.count() {
                (headers.bth.last, headers.bth.solicited) = (false, false);
                headers.trailer = Trailer::None;
            }
            headers.bth.first &= packets.start == 0;
            // Only a message's first packet has a RETH.
            if !headers.bth.first {
                headers.reth = Reth::default();
            }
        }
        let bytes = part.payload.make_owned();
        bytes.resize((end - start) as usize, 0);
        self.payload.read(start, bytes);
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

    /// How many packets this stands for. A plain frame is one, however long.
    #[inline(always)]
    pub fn count(&self) -> u32 {
        match self.headers.is_plain_frame() {
            true => 1,
            false if self.is_batch() => {
                u32::try_from(self.payload.writes.len()).unwrap_or(u32::MAX)
            }
            false => self.mtu.packets(self.payload.len()),
        }
    }

    /// The payload of the largest of those packets.
    #[inline(always)]
    pub fn largest_payload(&self) -> u32 {
        match self.headers.is_plain_frame() {
            true => self.payload.len(),
            false if self.is_batch() => self.headers.reth.len,
            false => self.payload.len().min(self.mtu.bytes()),
        }
    }

    /// Whether every packet is as long as `mtu` demands: full, unless it ends a message.
    #[inline(always)]
    pub fn is_cut_for(&self, mtu: Mtu) -> bool {
        match self.headers.bth.last {
            true if self.is_batch() || self.count() == 1 => self.largest_payload() <= mtu.bytes(),
            true => self.mtu == mtu,
            false => self.mtu == mtu && self.payload.len() == self.count() * mtu.bytes(),
        }
    }

    /// The bytes from the LRH or the Ethernet header to the ICRC or the end of a plain frame,
    /// over the whole run. It leaves out the VCRC and the FCS.
    #[inline(never)]
    pub fn wire_bytes(&self) -> u32 {
        let route = self.headers.route_bytes();
        match self.headers.is_plain_frame() {
            true => route + self.payload.len(),
            false => self.count() * route + self.transport_bytes(),
        }
    }

    #[inline(always)]
    fn transport_bytes(&self) -> u32 {
        let (messages, packets, len) = match self.is_batch() {
            true => (self.count(), 1, self.largest_payload()),
            false => (1, self.count(), self.payload.len()),
        };
        messages * (self.headers.transport_bytes(packets) + len.next_multiple_of(4))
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

    /// Decodes an Ethernet frame without its FCS. What is not well-formed RoCE is
    /// [`Protocol::Other`]. Returns `None` for a runt, and for RoCE with a bad ICRC.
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
