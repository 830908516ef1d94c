//! Addresses, keys and sequence numbers.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::{Add, Sub};

use crate::layout::values;

values!(Lid, PKey, Psn);

/// The destination QP of every multicast packet.
pub const MULTICAST_QPN: u32 = 0xff_ffff;
/// The Q_Key of every QP1.
pub const QP1_QKEY: u32 = 0x8001_0000;
/// The virtual lane of subnet management packets.
pub const VL15: u8 = 15;

/// Local identifier (4.1.3).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lid(pub u16);

impl Lid {
    pub const UNASSIGNED: Self = Self(0);
    pub const FIRST_MULTICAST: Self = Self(0xc000);
    pub const PERMISSIVE: Self = Self(0xffff);

    pub fn is_multicast(self) -> bool {
        self.0 >= Self::FIRST_MULTICAST.0 && self != Self::PERMISSIVE
    }
}

/// Global identifier (4.1.1).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gid {
    pub prefix: u64,
    pub guid: u64,
}

impl Gid {
    pub const LINK_LOCAL_PREFIX: u64 = 0xfe80 << 48;

    /// The address in a GID of the form `::ffff:a.b.c.d`.
    pub fn ipv4(self) -> Option<Ipv4Addr> {
        Ipv6Addr::from(self).to_ipv4_mapped()
    }
}

impl From<Gid> for Ipv6Addr {
    fn from(gid: Gid) -> Self {
        Self::from_bits(u128::from(gid.prefix) << 64 | u128::from(gid.guid))
    }
}

impl From<Ipv4Addr> for Gid {
    fn from(address: Ipv4Addr) -> Self {
        Self {
            prefix: 0,
            guid: 0xffff << 32 | u64::from(address.to_bits()),
        }
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(*self).fmt(f)
    }
}

/// Partition key (10.9). Bit 15 marks a full member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PKey(pub u16);

impl PKey {
    pub const DEFAULT: Self = Self(0xffff);

    pub const FULL: u16 = 0x8000;

    pub fn partition(self) -> u16 {
        self.0 & !Self::FULL
    }

    pub fn is_full(self) -> bool {
        self.0 & Self::FULL != 0
    }

    /// Both are valid keys of one partition, and not both limited.
    pub fn admits(self, other: Self) -> bool {
        self.partition() != 0
            && self.partition() == other.partition()
            && (self.is_full() || other.is_full())
    }

    /// A port with this key may send `other`: it is of the partition, and claims no more.
    pub fn covers(self, other: Self) -> bool {
        self.partition() != 0
            && self.partition() == other.partition()
            && (self.is_full() || !other.is_full())
    }
}

/// Packet sequence number: 24 bits that wrap (9.7.1).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Psn(pub u32);

impl Psn {
    const MASK: u32 = 0xff_ffff;
    /// The most PSNs that may be outstanding, and how far back a duplicate may lie.
    pub const WINDOW: u32 = 1 << 23;

    fn wrap(number: u32) -> Self {
        Self(number & Self::MASK)
    }

    pub fn previous(self) -> Self {
        self + Self::MASK
    }

    pub fn precedes(self, other: Self) -> bool {
        (1..=Self::WINDOW).contains(&(other - self))
    }
}

impl Add<u32> for Psn {
    type Output = Self;
    fn add(self, packets: u32) -> Self {
        Self::wrap(self.0.wrapping_add(packets))
    }
}

impl Sub for Psn {
    /// How many packets lead from `earlier` up to this one.
    type Output = u32;
    fn sub(self, earlier: Self) -> u32 {
        Self::wrap(self.0.wrapping_sub(earlier.0)).0
    }
}

/// The largest payload of one packet: 256 to 4096 bytes, coded 1 to 5.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mtu(u8);

impl Mtu {
    pub const MIN: Self = Self(1);
    pub const MAX: Self = Self(5);

    pub fn from_code(code: u8) -> Option<Self> {
        (Self::MIN.0..=Self::MAX.0)
            .contains(&code)
            .then_some(Self(code))
    }

    /// The active MTU of an Ethernet port, as `iboe_get_mtu` reckons it. Its driver makes the longest
    /// frame `overhead` bytes longer than the interface's MTU.
    pub fn of_roce(longest_frame: u32, overhead: u32) -> Self {
        const ROCE_HEADERS: u32 = 96;
        let all = (Self::MIN.0..=Self::MAX.0).map(Self);
        let fitting = all.take_while(|mtu| mtu.bytes() + ROCE_HEADERS + overhead <= longest_frame);
        fitting.last().unwrap_or(Self::MIN)
    }

    pub fn code(self) -> u8 {
        self.0
    }

    pub const fn bytes(self) -> u32 {
        128 << self.0
    }

    /// How many packets carry `len` bytes. An empty message takes one.
    pub fn packets(self, len: u32) -> u32 {
        (len.saturating_sub(1) >> (7 + self.0)) + 1
    }
}

impl Default for Mtu {
    fn default() -> Self {
        Self::MAX
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn psns_wrap_at_24_bits() {
        assert_eq!(Psn(0xff_fffe) + 3, Psn(1));
        assert_eq!(Psn(1) - Psn(0xff_fffe), 3);
        assert_eq!(Psn(0).previous(), Psn(0xff_ffff));
        assert!(Psn(0xff_fffe).precedes(Psn(1)));
        assert!(!Psn(1).precedes(Psn(0xff_fffe)));
        assert!(!Psn(1).precedes(Psn(1)));
    }

    #[test]
    fn a_partition_needs_one_full_member() {
        for (a, b, want) in [
            (0x8001, 0x8001, true),
            (0x8001, 0x0001, true),
            (0x0001, 0x0001, false),
            (0x8001, 0x8002, false),
            (0x8000, 0x8000, false),
        ] {
            assert_eq!(PKey(a).admits(PKey(b)), want, "{a:#x} {b:#x}");
        }
    }

    #[test]
    fn messages_take_whole_packets() {
        assert_eq!(
            [0, 1, 256, 257].map(|len| Mtu::MIN.packets(len)),
            [1, 1, 1, 2]
        );
    }
}
