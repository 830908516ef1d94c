//! RoCE (annexes A16 and A17): a port's GIDs, and the header that takes the place of an LRH.

use super::EthPort;
use crate::ib::{Eth, Gid, Mtu, Protocol};
use crate::layout::Layout;
use crate::mlx4::Endpoint;
use crate::mlx4::abi::{QpContext, QpPath, RoceAddress};
use crate::mlx4::qp::StoredQp;
use crate::packet::Packet;
use crate::rdma::Destination;

/// RoCE v2 takes its source ports from the dynamic range.
const DYNAMIC_PORTS: u16 = 0xc000;
const PRIORITY_SHIFT: u16 = 13;
/// The Ethernet header, two tags and the FCS.
const OVERHEAD: u32 = 26;

impl EthPort {
    /// A vacant entry is all zeros.
    #[inline]
    pub fn gid(&self, index: u8) -> Gid {
        self.gid_entry(index).gid()
    }

    #[inline]
    fn gid_entry(&self, index: u8) -> RoceAddress {
        (self.gids.get(usize::from(index)).copied()).unwrap_or_default()
    }

    /// The port's active MTU, as the driver reckons it.
    pub fn roce_mtu(&self) -> Mtu {
        Mtu::of_roce(self.longest_frame, OVERHEAD)
    }

    /// Whether a packet is for the card's transport. If not, it is a frame like any other,
    /// which the guest may route or give to Soft-RoCE.
    #[inline]
    pub fn takes_roce(&self, packet: &Packet) -> bool {
        let Some((eth, grh)) = packet.headers.eth.zip(packet.headers.grh) else {
            return false;
        };
        let is_v2 = matches!(eth.protocol, Protocol::RoceV2 { .. });
        let mut gids =
            (self.gids.iter()).filter(|entry| entry.is_v2() == is_v2 && entry.is_valid());
        match eth.dmac.is_multicast() {
            true => gids.next().is_some(),
            false => {
                self.mac_index(eth.dmac).is_some() && gids.any(|entry| entry.gid() == grh.dgid())
            }
        }
    }

    /// A path's VLAN and priority, as a frame has them.
    #[inline]
    pub(super) fn tag(&self, path: &QpPath) -> u16 {
        path.get(QpPath::PRIORITY) << PRIORITY_SHIFT
            | self.vlan(path.get(QpPath::VLAN_INDEX)).unwrap_or(0)
    }

    /// The header for the peer of a connected QP (`_mlx4_set_path`).
    #[inline]
    pub fn header_to_peer(&self, qp: &StoredQp) -> Eth {
        let path = qp.path();
        Eth {
            dmac: path.get(QpPath::DMAC),
            smac: self.mac(path.get(QpPath::PATH_BITS)).unwrap_or_default(),
            vlan: path.get(QpPath::TAGGED).then(|| self.tag(&path)),
            protocol: protocol(
                qp.context.get(QpContext::ROCE_MODE) == RoceAddress::V2,
                qp.context.get(QpContext::ROCE_ENTROPY),
            ),
        }
    }

    /// The header for a datagram. Its GID's entry picks the version.
    pub fn header_to(&self, qp: &Endpoint, to: &Destination) -> Eth {
        // Folded as `mlx4_qp_roce_entropy` does for connected QPs.
        let [_, top, high, low] = (qp.qpn.0 ^ to.qpn.0).to_be_bytes();
        Eth {
            dmac: to.address.dmac,
            smac: (self.mac(qp.card.path().get(QpPath::PATH_BITS))).unwrap_or_default(),
            vlan: to.vlan,
            protocol: protocol(
                self.gid_entry(to.address.gid_index).is_v2(),
                u16::from_be_bytes([high, low ^ top]),
            ),
        }
    }
}

fn protocol(is_v2: bool, entropy: u16) -> Protocol {
    match is_v2 {
        true => Protocol::RoceV2 {
            source_port: entropy | DYNAMIC_PORTS,
        },
        false => Protocol::RoceV1,
    }
}
