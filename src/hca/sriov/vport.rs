//! What the master forces on a VF's QPs (`update_gid`, `update_vport_qp_param`): the source GID,
//! the source MAC, and a VLAN that the VF does not see.

use crate::hca::abi::QpPath;
use crate::hca::eth::EthPort;
use crate::ib::{Eth, Headers, Layout, Transport};

const VLAN_ID: u16 = 0xfff;

/// A frame's bit in the masks that block.
fn class(vlan: Option<u16>) -> u8 {
    vlan.map_or(1, |tag| if tag & VLAN_ID == 0 { 2 } else { 4 })
}

impl QpPath {
    /// The port's index for the GID that a datagram asks for. A VF has one GID on InfiniBand,
    /// and a range of them on Ethernet.
    #[inline]
    pub(in crate::hca) fn source_gid(&self, asked: u8, is_ethernet: bool) -> u8 {
        match (self.get(Self::FORCE_GID), is_ethernet) {
            (false, _) => asked,
            (true, false) => self.get(Self::GID_INDEX),
            (true, true) => self.get(Self::GID_INDEX) + asked,
        }
    }

    /// Puts the forced VLAN on what the QP sends. Returns false if the QP may not send it.
    #[inline(always)]
    pub(in crate::hca) fn lets_out(&self, port: &EthPort, headers: &mut Headers) -> bool {
        // A connected QP's tag is from this path, so the master has chosen it.
        let is_from_wqe = headers.is_plain_frame() || headers.bth.transport == Transport::Ud;
        let Some(eth) = &mut headers.eth else {
            return true;
        };
        let own_tag = eth.vlan.filter(|_| is_from_wqe);
        if self.get(Self::FORCE_VLAN) {
            eth.vlan = Some(self.tag(port));
        }
        self.get(Self::SEND_BLOCKED) & class(own_tag) == 0
            && (!self.get(Self::FORCE_MAC) || port.mac(self.get(Self::PATH_BITS)) == Some(eth.smac))
    }

    #[inline]
    pub(in crate::hca) fn lets_in(&self, port: &EthPort, eth: &Eth) -> bool {
        let is_own_vlan = || (eth.vlan.unwrap_or(0) ^ self.tag(port)) & VLAN_ID == 0;
        self.get(Self::RECEIVE_BLOCKED) & class(eth.vlan) == 0
            && (!self.get(Self::CHECK_VLAN) || is_own_vlan())
    }
}
