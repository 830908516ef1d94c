//! Finding the IP, TCP and UDP headers of a frame or an IPoIB datagram, and summing them.

use std::ops::Range;

use internet_checksum::Checksum;

use super::Payload;

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const IPV4: u16 = 0x0800;
pub const IPV6: u16 = 0x86dd;
pub const C_TAG: u16 = 0x8100;
pub const S_TAG: u16 = 0x88a8;
/// IPv6's hop-by-hop options, routing header and destination options.
const EXTENSIONS: [u8; 3] = [0, 43, 60];
const FRAGMENT: u8 = 44;
const MOST_EXTENSIONS: usize = 8;

/// The payload is long enough for all that this names.
pub struct Ip {
    head: [u8; Self::HEAD],
    /// Where the IP header starts, where the last of its extensions ends, and where the padding of a
    /// short frame starts.
    pub start: usize,
    pub l4: usize,
    end: usize,
    pub is_v4: bool,
    /// Whatever follows the IP header.
    pub next_header: u8,
    pub is_fragment: bool,
    /// TCP or UDP, unless the packet is something else or a fragment.
    pub protocol: Option<u8>,
    /// A TCP header up to its flags.
    l4_head: [u8; 14],
}

pub fn be16(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

pub fn length(len: usize) -> [u8; 2] {
    u16::try_from(len).unwrap_or(u16::MAX).to_be_bytes()
}

impl Ip {
    /// Holds two VLAN tags, the longest IP header, and TCP's up to its options.
    pub const HEAD: usize = 8 + 60 + 20;

    /// The IP header follows an EtherType and two reserved bytes (RFC 4391).
    pub fn in_datagram(payload: &Payload) -> Option<Self> {
        let mut ether_type = [0; 2];
        payload.read(0, &mut ether_type);
        let ether_type =
            Some(u16::from_be_bytes(ether_type)).filter(|own| [IPV4, IPV6].contains(own))?;
        Self::parse(payload, ether_type, 4)
    }

    /// `ether_type` tells what is at `start`.
    pub fn parse(payload: &Payload, mut ether_type: u16, mut start: usize) -> Option<Self> {
        let (mut head, len) = ([0; Self::HEAD], payload.len() as usize);
        payload.read(0, &mut head);
        while [C_TAG, S_TAG].contains(&ether_type) && start < 8 {
            (ether_type, start) = (be16(&head, start + 2), start + 4);
        }
        let ip = &head[start..];
        let (is_v4, mut header, total, mut next_header) = match (ether_type, ip[0] >> 4) {
            (IPV4, 4) => (
                true,
                4 * usize::from(ip[0] & 0xf),
                be16(ip, 2).into(),
                ip[9],
            ),
            (IPV6, 6) => (false, 40, 40 + usize::from(be16(ip, 4)), ip[6]),
            _ => return None,
        };
        if !is_v4 && EXTENSIONS.contains(&next_header) {
            (header, next_header) = skip_extensions(payload, start, next_header);
        }
        let is_fragment = match is_v4 {
            true => be16(ip, 6) & 0x3fff != 0,
            false => next_header == FRAGMENT,
        };
        let l4 = Some(start + header).filter(|&l4| header >= 20 && l4 <= len)?;
        // The length in a large send's header is not that of any segment, and may be zero.
        let end = Some(start + total)
            .filter(|&end| l4 < end && end <= len)
            .unwrap_or(len);
        let is_whole = matches!((next_header, end - l4), (TCP, 20..) | (UDP, 8..));
        let mut l4_head = [0; _];
        match head.get(l4..).and_then(<[u8]>::first_chunk) {
            Some(&bytes) => l4_head = bytes,
            None => payload.read(offset(l4), &mut l4_head),
        }
        Some(Self {
            head,
            start,
            l4,
            end,
            is_v4,
            next_header,
            is_fragment,
            protocol: (is_whole && !is_fragment).then_some(next_header),
            l4_head,
        })
    }

    /// The IP header, and perhaps more.
    pub fn header(&self) -> &[u8] {
        &self.head[self.start..]
    }

    /// The source, and then the destination.
    pub fn addresses(&self) -> &[u8] {
        &self.head[self.start..][if self.is_v4 { 12..20 } else { 8..40 }]
    }

    /// Likewise. They mean something only with a protocol.
    pub fn ports(&self) -> [u8; 4] {
        std::array::from_fn(|index| self.l4_head[index])
    }

    /// All nine, if the protocol is TCP.
    pub fn tcp_flags(&self) -> u16 {
        be16(&self.l4_head, 12) & 0x1ff
    }

    /// Likewise: whether anything follows the TCP header.
    pub fn has_tcp_data(&self) -> bool {
        self.end - self.l4 > 4 * usize::from(self.l4_head[12] >> 4)
    }

    /// Zero if the checksum field of an IPv4 header is right.
    pub fn header_sum(&self) -> [u8; 2] {
        internet_checksum::checksum(&self.head[self.start..self.l4])
    }

    /// Zero if the checksum field of TCP or UDP is right.
    pub fn l4_sum(&self, payload: &Payload, protocol: u8) -> [u8; 2] {
        let ([high, low], mut sum) = (length(self.end - self.l4), Checksum::new());
        sum.add_bytes(self.addresses());
        sum.add_bytes(&[0, protocol, high, low]);
        payload.visit(offset(self.l4)..offset(self.end), |bytes| {
            sum.add_bytes(bytes)
        });
        sum.checksum()
    }

    /// Reads the payload once for all three.
    #[inline]
    pub fn sums(&self, payload: &Payload) -> Sums {
        let sum_of = |range: Range<usize>| {
            if let Some(bytes) = self.head.get(range.clone()) {
                return add_words(bytes);
            }
            let mut sum = Checksum::new();
            payload.visit(offset(range.start)..offset(range.end), |bytes| {
                sum.add_bytes(bytes)
            });
            u64::from(!u16::from_be_bytes(sum.checksum()))
        };
        let (header, body) = (sum_of(self.start..self.l4), sum_of(self.l4..self.end));
        let pseudo_header =
            add_words(self.addresses()) + u64::from(self.next_header) + (self.end - self.l4) as u64;
        Sums {
            whole: fold(header + body),
            is_l3_ok: !self.is_v4 || fold(header) == u16::MAX,
            is_l4_ok: self.protocol.is_some() && fold(pseudo_header + body) == u16::MAX,
        }
    }
}

pub struct Sums {
    /// The ones' complement sum of the IP packet, not inverted.
    pub whole: u16,
    pub is_l3_ok: bool,
    pub is_l4_ok: bool,
}

/// For what is too short to pay for a [`Checksum`].
#[inline]
fn add_words(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let words = words
        .iter()
        .map(|&word| u64::from(u32::from_be_bytes(word)));
    let rest = (rest.iter().zip([24, 16, 8])).map(|(&byte, shift)| u64::from(byte) << shift);
    words.sum::<u64>() + rest.sum::<u64>()
}

/// Carries go round to the lowest bit, so only 0 gives 0.
#[inline]
fn fold(sum: u64) -> u16 {
    sum.checked_sub(1)
        .map_or(0, |less| (less % 0xffff) as u16 + 1)
}

/// Of a place in a payload.
fn offset(at: usize) -> u32 {
    u32::try_from(at).unwrap_or(u32::MAX)
}

/// Returns the length of an IPv6 header with its extensions, and what follows them.
#[cold]
fn skip_extensions(payload: &Payload, start: usize, mut next_header: u8) -> (usize, u8) {
    let mut len = 40;
    for _ in 0..MOST_EXTENSIONS {
        if !EXTENSIONS.contains(&next_header) {
            break;
        }
        let mut fields = [0; 2];
        payload.read(offset(start + len), &mut fields);
        (next_header, len) = (fields[0], len + 8 + 8 * usize::from(fields[1]));
    }
    (len, next_header)
}
