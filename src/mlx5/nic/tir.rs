//! Picking a frame's RQ: receive side scaling.

use crate::ib::{Mac, Qpn};
use crate::layout::Layout;
use crate::mlx5::ifc::{HashFields, HashFunction, Status, Tirc, hash_field};
use crate::mlx5::objects::{Pool, Quota, Share};
use crate::packet::Frame;
use crate::packet::ip::{Ip, TCP, UDP};
use crate::packet::rss::{self, Toeplitz};
use crate::rdma::Marks;

const ESP: u8 = 50;
const AH: u8 = 51;

pub struct Rqt {
    /// Never empty, and a power of two long.
    pub rqs: Vec<Qpn>,
    /// The most that it may have, which `share` has paid for.
    pub room: usize,
    pub _share: Share,
}

pub struct Tir {
    context: Tirc,
    /// Of the context's key.
    toeplitz: Box<Toeplitz>,
    _share: Share,
}

impl Tir {
    pub fn new(context: Tirc, quota: &Quota) -> Result<Self, Status> {
        Ok(Self {
            _share: quota.take(size_of::<Toeplitz>())?,
            toeplitz: Box::new(Toeplitz::new(&context.part(Tirc::RX_HASH_TOEPLITZ_KEY))),
            context,
        })
    }

    pub fn context(&self) -> &Tirc {
        &self.context
    }

    pub fn take_loopback(&mut self, given: &Tirc) {
        self.context.take(given, Tirc::SELF_LB_BLOCK);
    }

    pub fn take_hash(&mut self, given: &Tirc) {
        const KEY: usize = Tirc::RX_HASH_TOEPLITZ_KEY;
        self.context.take(given, Tirc::RX_HASH_FN);
        self.context.take(given, Tirc::RX_HASH_SYMMETRIC);
        // The choice of fields is behind the key.
        self.context.put(KEY, &given.0[KEY..]);
        *self.toeplitz = Toeplitz::new(&given.part(KEY));
    }

    pub fn direct_rq(&self) -> Option<Qpn> {
        (self.context.get(Tirc::DISP_TYPE) == 0).then(|| Qpn(self.context.get(Tirc::INLINE_RQN)))
    }

    pub fn rqt(&self) -> Option<u32> {
        (self.context.get(Tirc::DISP_TYPE) != 0).then(|| self.context.get(Tirc::INDIRECT_TABLE))
    }

    /// Whether it takes a frame that its own function has sent from transport domain `domain`.
    pub fn hears(&self, domain: u32, dmac: Mac) -> bool {
        let is_allowed =
            self.context.get(Tirc::SELF_LB_BLOCK) >> u8::from(dmac.is_multicast()) & 1 != 0;
        is_allowed || domain != self.context.get(Tirc::TRANSPORT_DOMAIN)
    }

    #[inline(always)]
    pub fn pick(&self, rqts: &Pool<Rqt>, frame: &Frame) -> Option<(Qpn, Marks)> {
        let Some(rqtn) = self.rqt() else {
            return Some((self.direct_rq()?, Marks::default()));
        };
        let rqs = &rqts.get(rqtn)?.rqs;
        let marks = frame.ip.as_ref().and_then(|ip| self.hash(ip, frame));
        let marks = marks.unwrap_or_default();
        Some((rqs[marks.hash as usize & (rqs.len() - 1)], marks))
    }

    /// Only the fields that the frame has count. `None` if it has none of them.
    #[inline(always)]
    fn hash(&self, ip: &Ip, frame: &Frame) -> Option<Marks> {
        use hash_field::{DST_IP, IPSEC_SPI, L4_DPORT, L4_SPORT, SRC_IP};
        let selector: HashFields = self.context.part(Tirc::RX_HASH_FIELD_SELECTOR_OUTER);
        let chosen = selector.get(HashFields::SELECTED_FIELDS);
        if chosen == 0 || selector.get(HashFields::L3_PROT_TYPE) == ip.is_v4 {
            return None;
        }
        let protocol = if selector.get(HashFields::L4_PROT_TYPE) {
            UDP
        } else {
            TCP
        };
        let (mut input, is_symmetric) =
            (Input::default(), self.context.get(Tirc::RX_HASH_SYMMETRIC));
        let has = |fields: [u32; 2]| fields.map(|field| chosen & field != 0);
        // With a length that the compiler knows, IPv4's take no loop.
        match <&[u8; 8]>::try_from(ip.addresses()) {
            Ok(pair) => input.push_pair(pair, has([SRC_IP, DST_IP]), is_symmetric),
            Err(_) => input.push_pair(ip.addresses(), has([SRC_IP, DST_IP]), is_symmetric),
        }
        let l3_type = u8::from(input.len > 0) << u8::from(!ip.is_v4);
        let l4_type = if ip.protocol == Some(protocol) && chosen & (L4_SPORT | L4_DPORT) != 0 {
            input.push_pair(&ip.ports(), has([L4_SPORT, L4_DPORT]), is_symmetric);
            1 + u8::from(protocol == UDP)
        } else if chosen & IPSEC_SPI != 0 && matches!(ip.next_header, ESP | AH) && !ip.is_fragment {
            let place = u32::try_from(ip.l4).ok()? + 4 * u32::from(ip.next_header == AH);
            frame.packet.payload.read(place, input.extend(4));
            3
        } else {
            0
        };
        let input = &input.bytes[..input.len];
        let hash = match self.context.get(Tirc::RX_HASH_FN) {
            HashFunction::Toeplitz => self.toeplitz.hash(input),
            HashFunction::Xor => rss::xor([input, &[]]).reverse_bits().into(),
            _ => return None,
        };
        Some(Marks {
            hash,
            hash_type: l4_type << 6 | l3_type << 2,
            flow_tag: 0,
        })
    }
}

/// What is hashed: at most two IPv6 addresses and two ports.
struct Input {
    bytes: [u8; 36],
    len: usize,
}

impl Default for Input {
    fn default() -> Self {
        Self {
            bytes: [0; _],
            len: 0,
        }
    }
}

impl Input {
    #[inline(always)]
    fn extend(&mut self, len: usize) -> &mut [u8] {
        self.len += len;
        &mut self.bytes[self.len - len..self.len]
    }

    /// `pair` is a source and a destination. For a symmetric hash they become their OR and their XOR,
    /// so that both directions of a flow meet in one queue.
    #[inline(always)]
    fn push_pair(&mut self, pair: &[u8], chosen: [bool; 2], is_symmetric: bool) {
        let (source, destination) = pair.split_at(pair.len() / 2);
        if is_symmetric && chosen == [true; 2] {
            let (or, xor) = self.extend(pair.len()).split_at_mut(source.len());
            for (index, (one, other)) in source.iter().zip(destination).enumerate() {
                (or[index], xor[index]) = (one | other, one ^ other);
            }
            return;
        }
        for (half, is_chosen) in [source, destination].into_iter().zip(chosen) {
            if is_chosen {
                self.extend(half.len()).copy_from_slice(half);
            }
        }
    }
}
