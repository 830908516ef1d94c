//! Checksum and segmentation offload for IPoIB datagrams (RFC 4391).
//! A datagram that is not IP is left as it is.

use internet_checksum::Checksum;

use crate::hca::abi::Cqe;
use crate::ib::{Layout, Mtu};
use crate::packet::Payload;

/// The IP header follows an EtherType and two reserved bytes.
const IP: usize = 4;
const IPV4: [u8; 2] = [0x08, 0x00];
const IPV6: [u8; 2] = [0x86, 0xdd];
const TCP: u8 = 6;
const UDP: u8 = 17;
const TCP_FIN_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;

/// Where the headers are. The frame is long enough for all that this names.
struct Frame {
    is_v4: bool,
    l4: usize,
    /// TCP or UDP, unless the packet is something else or a fragment.
    protocol: Option<u8>,
}

fn be16(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

fn put(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..][..value.len()].copy_from_slice(value);
}

fn len16(bytes: &[u8]) -> [u8; 2] {
    u16::try_from(bytes.len()).unwrap_or(u16::MAX).to_be_bytes()
}

impl Frame {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let ip: &[u8; 20] = bytes.get(IP..)?.first_chunk()?;
        let (is_v4, header, protocol) = match (*bytes.first_chunk()?, ip[0] >> 4) {
            (IPV4, 4) => (
                true,
                4 * usize::from(ip[0] & 0xf),
                Some(ip[9]).filter(|_| be16(ip, 6) & 0x3fff == 0),
            ),
            (IPV6, 6) => (false, 40, Some(ip[6])),
            _ => return None,
        };
        let l4_len = bytes
            .len()
            .checked_sub(IP + header)
            .filter(|_| header >= 20)?;
        let protocol =
            protocol.filter(|&protocol| matches!((protocol, l4_len), (TCP, 20..) | (UDP, 8..)));
        Some(Self {
            is_v4,
            l4: IP + header,
            protocol,
        })
    }

    /// Zero if the checksum field is right.
    fn ip_sum(&self, bytes: &[u8]) -> [u8; 2] {
        internet_checksum::checksum(&bytes[IP..self.l4])
    }

    fn l4_sum(&self, bytes: &[u8], protocol: u8) -> [u8; 2] {
        let addresses = if self.is_v4 {
            &bytes[IP + 12..IP + 20]
        } else {
            &bytes[IP + 8..IP + 40]
        };
        let mut sum = Checksum::new();
        for part in [
            addresses,
            &[0, protocol],
            &len16(&bytes[self.l4..]),
            &bytes[self.l4..],
        ] {
            sum.add_bytes(part);
        }
        sum.checksum()
    }
}

/// Turns a large send's headers into those of segment `number`, which starts `offset` bytes in.
pub(super) fn make_segment(bytes: &mut [u8], number: u32, offset: u32, is_last: bool) {
    let Some(Frame {
        is_v4,
        l4,
        protocol: Some(TCP),
    }) = Frame::parse(bytes)
    else {
        return;
    };
    if is_v4 {
        put(bytes, IP + 2, &len16(&bytes[IP..]));
        put(
            bytes,
            IP + 4,
            &(u32::from(be16(bytes, IP + 4)) + number).to_be_bytes()[2..],
        );
    } else {
        put(bytes, IP + 4, &len16(&bytes[l4..]));
    }
    let sequence = u32::from(be16(bytes, l4 + 4)) << 16 | u32::from(be16(bytes, l4 + 6));
    put(bytes, l4 + 4, &sequence.wrapping_add(offset).to_be_bytes());
    bytes[l4 + 13] &=
        !(if is_last { 0 } else { TCP_FIN_PSH } | if number == 0 { 0 } else { TCP_CWR });
}

pub(super) fn insert_checksums(bytes: &mut [u8], ip: bool, l4: bool) {
    let Some(frame) = Frame::parse(bytes) else {
        return;
    };
    if ip && frame.is_v4 {
        put(bytes, IP + 10, &[0; 2]);
        put(bytes, IP + 10, &frame.ip_sum(bytes));
    }
    if let Some(protocol) = frame.protocol.filter(|_| l4) {
        let at = frame.l4 + if protocol == TCP { 16 } else { 6 };
        put(bytes, at, &[0; 2]);
        let sum = frame.l4_sum(bytes, protocol);
        // To UDP, zero means that there is no checksum.
        put(
            bytes,
            at,
            &if protocol == UDP && sum == [0; 2] {
                [0xff; 2]
            } else {
                sum
            },
        );
    }
}

/// Tells the driver which checksums it need not check (`mlx4_ib_ipoib_csum_ok`).
pub(super) fn verify_checksums(payload: &Payload, cqe: &mut Cqe) {
    let mut ether_type = [0; 2];
    payload.read(0, &mut ether_type);
    if !matches!(ether_type, IPV4 | IPV6) {
        return;
    }
    let mut bytes = [0; Mtu::MAX.bytes() as usize];
    let Some(bytes) = bytes.get_mut(..payload.len() as usize) else {
        return;
    };
    payload.read(0, bytes);
    let Some(frame) = Frame::parse(bytes) else {
        return;
    };
    let ip_ok = !frame.is_v4 || frame.ip_sum(bytes) == [0; 2];
    cqe.set(if frame.is_v4 { Cqe::IPV4 } else { Cqe::IPV6 }, true);
    cqe.set(Cqe::IP_OK, ip_ok);
    if let Some(protocol) = frame.protocol {
        let sum = frame.l4_sum(bytes, protocol);
        cqe.set(if protocol == TCP { Cqe::TCP } else { Cqe::UDP }, true);
        cqe.set(Cqe::L4_OK, ip_ok && sum == [0; 2]);
        cqe.set(Cqe::CHECKSUM, !u16::from_be_bytes(sum));
    }
}
