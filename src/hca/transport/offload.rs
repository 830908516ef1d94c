//! Checksum and segmentation offload, for Ethernet frames and IPoIB datagrams.
//! What is not IP is left as it is. Only the headers are copied to be edited.

use super::wqe::{Lso, SendWqe};
use crate::hca::abi::{ControlSegment, Cqe, Syndrome};
use crate::hca::ip::{Ip, TCP, UDP, be16, length};
use crate::hca::qp::Qp;
use crate::hca::resources::Resources;
use crate::ib::Layout;
use crate::packet::Payload;

const TCP_FIN_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;

/// What the card has yet to do to a packet.
pub(super) struct Offload {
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

impl Qp {
    /// Gathers a WQE, or segment `number` of a large send, if that makes at most `limit` bytes.
    #[inline]
    pub(super) fn gather_packet(
        &self,
        res: &mut Resources,
        (wqe, lso): (&SendWqe, Option<&Lso>),
        (number, limit): (u32, u32),
        payload: &mut Payload,
    ) -> Result<Offload, Syndrome> {
        let (offset, len) = lso.map_or((0, wqe.len), |lso| {
            (number * lso.mss, lso.mss.min(wqe.len - number * lso.mss))
        });
        if let Some(lso) = lso {
            payload.append(res.wqe.bytes(lso.header.clone()));
        }
        if payload.len() + len > limit {
            return Err(Syndrome::LocalLength);
        }
        res.gather(&self.accessor(), offset, len, payload)?;
        Ok(Offload {
            segment: lso.map(|_| Segment {
                number,
                offset,
                is_last: offset + len == wqe.len,
            }),
            ip_checksum: lso.is_some() || wqe.control.get(ControlSegment::IP_CHECKSUM),
            l4_checksum: lso.is_some() || wqe.control.get(ControlSegment::L4_CHECKSUM),
        })
    }
}

fn put(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..][..value.len()].copy_from_slice(value);
}

impl Offload {
    #[inline]
    pub fn apply(&self, payload: &mut Payload, find: impl Fn(&Payload) -> Option<Ip>) {
        if !self.ip_checksum && !self.l4_checksum {
            return;
        }
        // From here on the guest cannot change the headers.
        payload.own_first(Ip::HEAD);
        if let Some(segment) = &self.segment
            && let Some(ip) = find(payload).filter(|ip| ip.protocol == Some(TCP))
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
            put(payload.own_first(Ip::HEAD), at, &[0; 2]);
            let sum = match (protocol, ip.l4_sum(payload, protocol)) {
                // To UDP, zero means that there is no checksum.
                (UDP, [0, 0]) => [0xff; 2],
                (_, sum) => sum,
            };
            put(payload.own_first(Ip::HEAD), at, &sum);
        }
    }
}

impl Segment {
    /// Turns a large send's headers into this segment's.
    fn edit(
        &self,
        payload: &mut Payload,
        &Ip {
            start, l4, is_v4, ..
        }: &Ip,
    ) {
        let len = payload.len() as usize;
        let bytes = payload.own_first(Ip::HEAD);
        if is_v4 {
            let id = u32::from(be16(bytes, start + 4)) + self.number;
            put(bytes, start + 2, &length(len - start));
            put(bytes, start + 4, &id.to_be_bytes()[2..]);
        } else {
            put(bytes, start + 4, &length(len - l4));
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

/// Tells the driver which checksums it need not check (`mlx4_ib_ipoib_csum_ok`, `mlx4_en_process_rx_cq`).
pub(super) fn verify_checksums(payload: &Payload, ip: &Ip, cqe: &mut Cqe) {
    let ip_ok = !ip.is_v4 || ip.header_sum() == [0; 2];
    cqe.set(if ip.is_v4 { Cqe::IPV4 } else { Cqe::IPV6 }, true);
    cqe.set(Cqe::IP_OK, ip_ok);
    if let Some(protocol) = ip.protocol {
        let sum = ip.l4_sum(payload, protocol);
        cqe.set(if protocol == TCP { Cqe::TCP } else { Cqe::UDP }, true);
        cqe.set(Cqe::L4_OK, ip_ok && sum == [0; 2]);
        cqe.set(Cqe::CHECKSUM, !u16::from_be_bytes(sum));
    }
}
