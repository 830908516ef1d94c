//! The Ethernet form of a packet (annexes A16 and A17), decoded.

use std::fmt;

use crate::layout::Value;

/// RoCE v1's EtherType.
pub const ROCE_V1: u16 = 0x8915;
/// RoCE v2's UDP port.
pub const ROCE_PORT: u16 = 4791;

/// An Ethernet address, in wire order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// The address that a port is made with: the ends of its GUID, as on a real card.
    pub fn of_guid(guid: u64) -> Self {
        let [a, b, c, _, _, d, e, f] = guid.to_be_bytes();
        Self([a & !1, b, c, d, e, f])
    }

    /// Broadcast is a kind of multicast.
    pub fn is_multicast(self) -> bool {
        self.0[0] & 1 != 0
    }
}

/// The low 48 bits, as the driver keeps an address (`ether_addr_to_u64`).
impl From<u64> for Mac {
    fn from(bits: u64) -> Self {
        let [_, _, bytes @ ..] = bits.to_be_bytes();
        Self(bytes)
    }
}

impl From<Mac> for u64 {
    fn from(Mac([a, b, c, d, e, f]): Mac) -> Self {
        Self::from_be_bytes([0, 0, a, b, c, d, e, f])
    }
}

impl Value for Mac {
    fn from_bits(bits: u64) -> Self {
        bits.into()
    }
    fn to_bits(self) -> u64 {
        self.into()
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

/// An Ethernet header. It takes the place of the LRH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Eth {
    pub dmac: Mac,
    pub smac: Mac,
    /// The whole of an 802.1Q tag's control information: priority, DEI and VLAN ID.
    pub vlan: Option<u16>,
    pub protocol: Protocol,
}

impl Eth {
    /// The bytes from the destination address to the last EtherType.
    #[inline]
    pub fn header_bytes(&self) -> u32 {
        if self.vlan.is_some() { 18 } else { 14 }
    }
}

/// What follows an Ethernet header. A RoCE packet always has a GRH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    RoceV1,
    /// The GRH stands for the IP header, which is IPv4 if the destination GID is IPv4-mapped.
    RoceV2 {
        source_port: u16,
    },
    /// An EtherType. The payload is all that follows it, and the InfiniBand headers mean nothing.
    Other(u16),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mac_is_the_low_six_bytes_of_a_number() {
        let mac = Mac::from(0x8000_0002_c90a_0bff);
        assert_eq!(mac.to_string(), "00:02:c9:0a:0b:ff");
        assert_eq!(u64::from(mac), 0x0002_c90a_0bff);
        assert!(!mac.is_multicast());
        assert!(Mac::from(0x0100_5e00_0002).is_multicast());
    }
}
