//! What a flow table matches: a packet's fields, laid out as in a group's mask and an entry's value.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::ib::{Gid, Grh, Mac, Protocol, ROCE_PORT, ROCE_V1};
use crate::layout::Layout;
use crate::mlx5::ifc::{MatchParam, MiscParameters, MiscParameters2, OuterHeaders};
use crate::packet::ip::{C_TAG, IPV4, IPV6, Ip, S_TAG, TCP, UDP, be16};
use crate::packet::{Frame, Packet};
use {MiscParameters as M, OuterHeaders as O};

pub const WORDS: usize = size_of::<Key>() / 8;

/// The parts of an `fte_match_param` that the card fills in.
#[derive(Clone, Copy, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Key {
    pub outer: OuterHeaders,
    pub misc: MiscParameters,
    pub misc2: MiscParameters2,
}

/// Where a packet has come from.
#[derive(Clone, Copy)]
pub struct Origin {
    pub vport: u16,
    /// The SQ or the QP. 0 for the uplink.
    pub sqn: u32,
    /// What the sender's ACL has marked it with.
    pub reg_c_0: u32,
}

impl Key {
    pub fn of_param(param: &MatchParam) -> Self {
        Self {
            outer: param.part(MatchParam::OUTER_HEADERS),
            misc: param.part(MatchParam::MISC_PARAMETERS),
            misc2: param.part(MatchParam::MISC_PARAMETERS_2),
        }
    }

    /// Of a mask, of which only the parts in `enabled` count. `None` if it has a field that no key has.
    pub fn of_mask(mut param: MatchParam, enabled: u8) -> Option<Self> {
        for (index, part) in param.0.chunks_mut(64).enumerate() {
            if enabled >> index & 1 == 0 {
                part.fill(0);
            }
        }
        let ones = |bytes: &[u8]| bytes.iter().map(|byte| byte.count_ones()).sum::<u32>();
        let mask = Self::of_param(&param).and(&Self::all_fields());
        (ones(mask.as_bytes()) == ones(&param.0)).then_some(mask)
    }

    fn all_fields() -> Self {
        fn filled<L: Layout + Default>() -> L {
            let mut record = L::default();
            for field in L::FIELDS {
                field.set(record.as_mut_bytes(), u64::MAX);
            }
            record
        }
        let mut outer: O = filled();
        outer.put(O::SRC_IPV4_SRC_IPV6, &[u8::MAX; 32]);
        Self {
            outer,
            misc: filled(),
            misc2: filled(),
        }
    }

    pub fn and(mut self, mask: &Self) -> Self {
        (self.as_mut_bytes().iter_mut().zip(mask.as_bytes())).for_each(|(own, mask)| *own &= mask);
        self
    }

    #[inline(always)]
    pub fn agrees_with(&self, other: &Self, mask: &Self) -> bool {
        let differences = |index| (self.word(index) ^ other.word(index)) & mask.word(index);
        (0..WORDS).fold(0, |all, index| all | differences(index)) == 0
    }

    #[inline(always)]
    pub fn add_bits(&mut self, index: usize, bits: u64) {
        let word = self.word(index) | bits;
        self.as_mut_bytes().as_chunks_mut().0[index] = word.to_ne_bytes();
    }

    #[inline(always)]
    pub fn word(&self, index: usize) -> u64 {
        u64::from_ne_bytes(self.as_bytes().as_chunks().0[index])
    }

    /// `frame` is the packet looked into, unless that is RoCE. A run's packets all have one key.
    #[inline(always)]
    pub fn of(packet: &Packet, frame: Option<&Frame>, origin: &Origin) -> Self {
        let mut key = Self::default();
        key.misc.set(M::SOURCE_PORT, origin.vport);
        key.misc.set(M::SOURCE_SQN, origin.sqn);
        key.misc2
            .set(MiscParameters2::METADATA_REG_C_0, origin.reg_c_0);
        let Some(eth) = &packet.headers.eth else {
            return key;
        };
        key.outer.put(0, &eth.smac.0);
        key.outer.put(8, &eth.dmac.0);
        if let Some(tag) = eth.vlan {
            key.add_tag(C_TAG, tag);
        }
        match (frame, eth.protocol, &packet.headers.grh) {
            (Some(frame), ..) => key.add_frame(frame),
            (_, Protocol::RoceV2 { source_port }, Some(grh)) => key.add_roce_v2(grh, source_port),
            _ => key.outer.set(O::ETHERTYPE, ROCE_V1),
        }
        key
    }

    /// The source and the destination.
    pub fn macs(&self) -> [Mac; 2] {
        [0, 8].map(|offset| Mac(self.outer.part(offset)))
    }

    /// Each is in its last four bytes if it is IPv4.
    pub fn addresses(&self) -> [[u8; 16]; 2] {
        self.outer.part(O::SRC_IPV4_SRC_IPV6)
    }

    fn add_tag(&mut self, kind: u16, tag: u16) {
        let (priority, cfi, id) = ((tag >> 13) as u8, tag >> 12 & 1 != 0, tag & 0xfff);
        let Self { outer, misc, .. } = self;
        if outer.get(O::CVLAN_TAG) || outer.get(O::SVLAN_TAG) {
            *misc = misc
                .with(M::OUTER_SECOND_CVLAN_TAG, kind == C_TAG)
                .with(M::OUTER_SECOND_SVLAN_TAG, kind == S_TAG)
                .with(M::OUTER_SECOND_PRIO, priority)
                .with(M::OUTER_SECOND_CFI, cfi)
                .with(M::OUTER_SECOND_VID, id);
        } else {
            *outer = outer
                .with(O::CVLAN_TAG, kind == C_TAG)
                .with(O::SVLAN_TAG, kind == S_TAG)
                .with(O::FIRST_PRIO, priority)
                .with(O::FIRST_CFI, cfi)
                .with(O::FIRST_VID, id);
        }
    }

    #[inline(always)]
    fn add_frame(&mut self, frame: &Frame) {
        let mut ether_type = frame.ether_type;
        if [C_TAG, S_TAG].contains(&ether_type) {
            let mut bytes = [0; 8];
            frame.packet.payload.read(0, &mut bytes);
            let tags = bytes
                .chunks(4)
                .take(2 - usize::from(frame.eth.vlan.is_some()));
            for tag in tags {
                if [C_TAG, S_TAG].contains(&ether_type) {
                    self.add_tag(ether_type, be16(tag, 0));
                    ether_type = be16(tag, 2);
                }
            }
        }
        self.outer.set(O::ETHERTYPE, ether_type);
        if let Some(ip) = &frame.ip {
            self.add_ip(ip);
        }
    }

    #[inline(always)]
    fn add_ip(&mut self, ip: &Ip) {
        let (header, addresses, ports) = (ip.header(), ip.addresses(), ip.ports());
        if ip.is_v4 {
            self.outer.put(O::SRC_IPV4_SRC_IPV6 + 12, &addresses[..4]);
            self.outer.put(O::DST_IPV4_DST_IPV6 + 12, &addresses[4..8]);
            self.add_ip_fields(4, header[1], header[8], ip.next_header);
        } else {
            let first = u32::from_be_bytes([header[0], header[1], header[2], header[3]]);
            self.outer.put(O::SRC_IPV4_SRC_IPV6, addresses);
            self.misc.set(M::OUTER_IPV6_FLOW_LABEL, first);
            self.add_ip_fields(6, (first >> 20 & 0xff) as u8, header[7], ip.next_header);
        }
        self.outer.set(O::FRAG, ip.is_fragment);
        let [source, destination] = match ip.protocol {
            None => return,
            Some(TCP) => {
                self.outer.set(O::TCP_FLAGS, ip.tcp_flags());
                [O::TCP_SPORT, O::TCP_DPORT]
            }
            Some(_) => [O::UDP_SPORT, O::UDP_DPORT],
        };
        self.outer.set(source, be16(&ports, 0));
        self.outer.set(destination, be16(&ports, 2));
    }

    #[inline(always)]
    fn add_ip_fields(&mut self, version: u8, class: u8, hop_limit: u8, protocol: u8) {
        self.outer.set(O::IP_VERSION, version);
        self.outer.set(O::IP_DSCP, class >> 2);
        self.outer.set(O::IP_ECN, class);
        self.outer.set(O::TTL_HOPLIMIT, hop_limit);
        self.outer.set(O::IP_PROTOCOL, protocol);
    }

    fn add_roce_v2(&mut self, grh: &Grh, source_port: u16) {
        let (is_v4, word) = (grh.dgid().ipv4().is_some(), grh.get(Grh::TCLASS_FLOW_LABEL));
        let address = |gid: Gid| match is_v4 {
            true => [0, gid.guid & 0xffff_ffff].map(u64::to_be_bytes),
            false => [gid.prefix, gid.guid].map(u64::to_be_bytes),
        };
        self.outer
            .put(O::SRC_IPV4_SRC_IPV6, &[grh.sgid(), grh.dgid()].map(address));
        self.outer
            .set(O::ETHERTYPE, if is_v4 { IPV4 } else { IPV6 });
        self.outer.set(O::UDP_SPORT, source_port);
        self.outer.set(O::UDP_DPORT, ROCE_PORT);
        self.misc
            .set(M::OUTER_IPV6_FLOW_LABEL, if is_v4 { 0 } else { word });
        let (version, class) = (if is_v4 { 4 } else { 6 }, (word >> 20 & 0xff) as u8);
        self.add_ip_fields(version, class, grh.get(Grh::HOP_LIMIT), UDP);
    }
}
