//! A function's RoCE addresses. Each has a GID, and all that an Ethernet header takes from it.

use crate::ib::{Eth, Gid, Mac, Protocol};
use crate::layout::Layout;
use crate::mlx5::capabilities::ethernet::FIRST_UDP_PORT;
use crate::mlx5::ifc::RoceAddress;
use crate::packet::Packet;
use crate::rdma::Address;
use RoceAddress as R;

const VLAN_ID: u16 = 0xfff;

impl RoceAddress {
    #[inline]
    fn gid(&self) -> Gid {
        let [prefix, guid] = self
            .part::<[[u8; 8]; 2]>(R::SOURCE_L3_ADDRESS)
            .map(u64::from_be_bytes);
        Gid { prefix, guid }
    }

    #[inline]
    fn mac(&self) -> Mac {
        (u64::from(self.get(R::SOURCE_MAC_47_32)) << 32 | u64::from(self.get(R::SOURCE_MAC_31_0)))
            .into()
    }

    #[inline]
    fn vlan(&self) -> Option<u16> {
        self.get(R::VLAN_VALID).then(|| self.get(R::VLAN_ID))
    }

    #[inline]
    fn is_v2(&self) -> bool {
        self.get(R::ROCE_VERSION) == 2
    }
}

/// As long as its last entry that has ever been set.
#[derive(Clone, Default)]
pub struct Gids(Vec<Option<RoceAddress>>);

impl Gids {
    #[inline]
    pub fn get(&self, index: u8) -> Option<&RoceAddress> {
        self.0.get(usize::from(index))?.as_ref()
    }

    /// A GID of all zeros deletes.
    pub fn set(&mut self, index: u8, entry: RoceAddress) {
        let index = usize::from(index);
        self.0.resize(self.0.len().max(index + 1), None);
        self.0[index] = (entry.gid() != Gid::default()).then_some(entry);
    }

    pub fn has_mac(&self, mac: Mac) -> bool {
        self.0.iter().flatten().any(|entry| entry.mac() == mac)
    }

    /// The header and the source GID for an address. A vacant entry gives zeros, which no switch passes.
    #[inline]
    pub fn header_to(&self, address: &Address) -> (Eth, Gid) {
        let entry = self.get(address.gid_index).copied().unwrap_or_default();
        let eth = Eth {
            dmac: address.dmac,
            smac: entry.mac(),
            vlan: entry.vlan().map(|id| u16::from(address.sl) << 13 | id),
            protocol: match entry.is_v2() {
                true => Protocol::RoceV2 {
                    source_port: address.udp_port | FIRST_UDP_PORT,
                },
                false => Protocol::RoceV1,
            },
        };
        (eth, entry.gid())
    }

    /// Whether a RoCE packet is for one of them. If not, it is a frame like any other.
    #[inline]
    pub fn take(&self, packet: &Packet) -> bool {
        let Some((eth, grh)) = packet.headers.eth.zip(packet.headers.grh) else {
            return false;
        };
        let is_v2 = matches!(eth.protocol, Protocol::RoceV2 { .. });
        let vlan = eth.vlan.unwrap_or(0) & VLAN_ID;
        self.0.iter().flatten().any(|entry| {
            entry.is_v2() == is_v2
                && entry.vlan().unwrap_or(0) == vlan
                && (eth.dmac.is_multicast() || entry.gid() == grh.dgid() && entry.mac() == eth.dmac)
        })
    }

    pub fn describe(&self) -> Vec<String> {
        let describe =
            |entry: &RoceAddress| format!("{}/v{}", entry.gid(), 1 + u8::from(entry.is_v2()));
        self.0.iter().flatten().map(describe).collect()
    }
}
