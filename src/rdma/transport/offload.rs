//! Checksum and segmentation offload, for Ethernet frames and IPoIB datagrams.
//! What is not IP is left as it is. Only the headers are copied to be edited.

use super::SendWork;
use crate::ib::{Eth, Headers, Protocol, Syndrome};
use crate::packet::ip::{Ip, TCP, UDP, be16, length};
use crate::packet::{Packet, Payload};
use crate::rdma::{Accessor, Adapter, Core, Hitch};

const TCP_FIN_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;
/// Without the FCS.
const SHORTEST_FRAME: u32 = 60;

/// Large send offload: one TCP segment or UDP datagram that the card cuts into many.
#[derive(Clone, Copy)]
pub struct Lso<'a> {
    /// Never 0.
    pub mss: u32,
    /// Starts each packet.
    pub header: &'a [u8],
}

/// What a WQE asks the card to do to its data. A large send always gets its checksums.
#[derive(Clone, Copy, Default)]
pub struct Offloads<'a> {
    pub lso: Option<Lso<'a>>,
    pub ip_checksum: bool,
    pub l4_checksum: bool,
}

/// What the card has yet to do to a packet that it has gathered.
#[must_use]
pub struct Edits {
    segment: Option<Segment>,
    ip_checksum: bool,
    l4_checksum: bool,
}

/// One packet of a large send.
struct Segment {
    number: u32,
    offset: u32,
    is_last: bool,
}

impl<A: Adapter> SendWork<'_, A> {
    /// Gathers the data, or packet `number` of a large send, if that makes at most `limit` bytes.
    #[inline]
    pub fn gather_packet(
        &self,
        core: &mut Core<A>,
        who: &Accessor,
        number: u32,
        limit: u32,
        payload: &mut Payload,
    ) -> Result<Edits, Hitch> {
        let Offloads {
            lso,
            ip_checksum,
            l4_checksum,
        } = self.op.offloads();
        let (offset, len) = lso.map_or((0, self.len), |lso| {
            (number * lso.mss, lso.mss.min(self.len - number * lso.mss))
        });
        if let Some(lso) = lso {
            payload.append(lso.header);
        }
        if payload.len() + len > limit {
            return Err(Syndrome::LocalLength.into());
        }
        self.data.gather(core, who, offset, len, payload)?;
        Ok(Edits {
            segment: lso.map(|_| Segment {
                number,
                offset,
                is_last: offset + len == self.len,
            }),
            ip_checksum: lso.is_some() || ip_checksum,
            l4_checksum: lso.is_some() || l4_checksum,
        })
    }
}

fn put(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..][..value.len()].copy_from_slice(value);
}

impl Edits {
    /// Turns a payload that starts with an Ethernet header into a frame, with one more `tag` if there is one.
    #[inline]
    pub fn make_frame(&self, tag: Option<u16>, packet: &mut Packet) -> Result<(), Syndrome> {
        let payload = &mut packet.payload;
        // Frames are steered by their IP headers, so the guest must not change those on the way.
        let head = payload.own_first(18 + Ip::HEAD);
        let (mut eth, _) = Eth::parse(head).ok_or(Syndrome::LocalLength)?;
        let mut header_bytes = eth.header_bytes() as usize;
        if tag.is_some() {
            // A tag that is in the frame already becomes the inner one.
            (eth.vlan, eth.protocol) = (tag, Protocol::Other(be16(head, 12)));
            header_bytes = 14;
        }
        let ether_type = be16(head, header_bytes - 2);
        head.drain(..header_bytes);
        self.apply(payload, |payload| Ip::parse(payload, ether_type, 0));
        let shortest = SHORTEST_FRAME - eth.header_bytes();
        if payload.len() < shortest {
            payload.make_owned().resize(shortest as usize, 0);
        }
        packet.headers = Headers {
            eth: Some(eth),
            ..Headers::default()
        };
        Ok(())
    }

    #[inline]
    pub fn apply(&self, payload: &mut Payload, find: impl Fn(&Payload) -> Option<Ip>) {
        if !self.ip_checksum && !self.l4_checksum {
            return;
        }
        // From here on the guest cannot change the headers.
        payload.own_first(Ip::HEAD);
        if let Some(segment) = &self.segment
            && let Some(ip) = find(payload).filter(|ip| ip.protocol.is_some())
        {
            segment.edit(payload, &ip);
        }
        if let Some(ip) = find(payload) {
            self.insert_checksums(payload, &ip);
        }
    }

    fn insert_checksums(&self, payload: &mut Payload, ip: &Ip) {
        if self.ip_checksum && ip.is_v4 {
            let bytes = payload.own_first(Ip::HEAD);
            put(bytes, ip.start + 10, &[0; 2]);
            let sum = internet_checksum::checksum(&bytes[ip.start..ip.l4]);
            put(bytes, ip.start + 10, &sum);
        }
        if let Some(protocol) = ip.protocol.filter(|_| self.l4_checksum) {
            let at = ip.l4 + if protocol == TCP { 16 } else { 6 };
            put(payload.own_first(at + 2), at, &[0; 2]);
            let sum = match (protocol, ip.l4_sum(payload, protocol)) {
                // To UDP, zero means that there is no checksum.
                (UDP, [0, 0]) => [0xff; 2],
                (_, sum) => sum,
            };
            put(payload.own_first(at + 2), at, &sum);
        }
    }
}

impl Segment {
    /// Turns a large send's headers into this segment's.
    fn edit(
        &self,
        payload: &mut Payload,
        &Ip {
            start,
            l4,
            is_v4,
            protocol,
            ..
        }: &Ip,
    ) {
        let len = payload.len() as usize;
        let bytes = payload.own_first(l4 + 20);
        if is_v4 {
            let id = u32::from(be16(bytes, start + 4)) + self.number;
            put(bytes, start + 2, &length(len - start));
            put(bytes, start + 4, &id.to_be_bytes()[2..]);
        } else {
            put(bytes, start + 4, &length(len - start - 40));
        }
        if protocol == Some(UDP) {
            return put(bytes, l4 + 4, &length(len - l4));
        }
        let sequence = u32::from(be16(bytes, l4 + 4)) << 16 | u32::from(be16(bytes, l4 + 6));
        put(
            bytes,
            l4 + 4,
            &sequence.wrapping_add(self.offset).to_be_bytes(),
        );
        bytes[l4 + 13] &= !(if self.is_last { 0 } else { TCP_FIN_PSH }
            | if self.number == 0 { 0 } else { TCP_CWR });
    }
}
