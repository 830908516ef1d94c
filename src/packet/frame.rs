//! A frame that is not RoCE, looked into once for all who get it.

use super::Packet;
use super::ip::{Ip, UDP};
use crate::ib::{Eth, Protocol, ROCE_PORT, ROCE_V1};

pub const FCS_BYTES: u32 = 4;

pub struct Frame<'a> {
    pub packet: &'a Packet,
    pub eth: Eth,
    pub ether_type: u16,
    pub ip: Option<Ip>,
}

impl<'a> Frame<'a> {
    #[inline(always)]
    pub fn of(packet: &'a Packet) -> Option<Self> {
        let eth = packet.headers.eth?;
        let Protocol::Other(ether_type) = eth.protocol else {
            return None;
        };
        let ip = Ip::parse(&packet.payload, ether_type, 0);
        Some(Self {
            packet,
            eth,
            ether_type,
            ip,
        })
    }

    /// The header as it was on the wire, or without its VLAN tag.
    pub fn header<'b>(&self, with_tag: bool, buffer: &'b mut [u8; 18]) -> &'b [u8] {
        let eth = Eth {
            vlan: self.eth.vlan.filter(|_| with_tag),
            ..self.eth
        };
        let header = &mut buffer[..eth.header_bytes() as usize];
        eth.write(self.ether_type, header);
        header
    }

    /// The frame decoded, if it is RoCE with a good ICRC.
    #[inline]
    pub fn as_roce(&self) -> Option<Packet> {
        let is_v2 =
            |ip: &Ip| ip.protocol == Some(UDP) && ip.ports()[2..] == ROCE_PORT.to_be_bytes();
        (self.ether_type == ROCE_V1 || self.ip.as_ref().is_some_and(is_v2)).then_some(())?;
        let mut bytes = Vec::new();
        self.packet.encode(&mut bytes);
        Packet::from_frame(&bytes).filter(|packet| !packet.headers.is_plain_frame())
    }

    pub fn fcs(&self) -> [u8; 4] {
        let (mut crc, payload) = (crc32fast::Hasher::new(), &self.packet.payload);
        crc.update(self.header(true, &mut [0; _]));
        payload.visit(0..payload.len(), |bytes| crc.update(bytes));
        crc.finalize().to_le_bytes()
    }
}
