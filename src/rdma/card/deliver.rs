//! Which QP gets a packet, and the checks on its way there.

use super::Card;
use crate::ib::{Lid, Lrh, Qpn, VL15};
use crate::packet::Packet;
use crate::pci::Function;
use crate::rdma::{Adapter, Service};

impl<A: Adapter> Card<A> {
    /// Takes a packet from a cable.
    #[inline(always)]
    pub fn receive(&mut self, port: u8, packet: &Packet) {
        if let Some(eth) = &packet.headers.eth {
            return A::receive_ethernet(self, port, eth, packet);
        }
        let (Lrh { vl, dlid, .. }, own) = (packet.headers.lrh, &mut self.core.ports.node[port]);
        if !own.receive(packet) {
            return;
        }
        if dlid.is_multicast() {
            self.replicate(port, packet, None);
        } else if own.has_lid(dlid) || dlid == Lid::PERMISSIVE && vl == VL15 {
            self.deliver_if_own_gid(port, packet);
        }
    }

    /// Takes a packet whose LID is the port's.
    #[inline(always)]
    pub(super) fn deliver_if_own_gid(&mut self, port: u8, packet: &Packet) {
        let grh = packet.headers.grh.as_ref();
        if grh.is_none_or(|grh| self.core.ports.node[port].has_gid(grh.dgid())) {
            self.deliver(port, packet);
        }
    }

    /// Takes a packet whose addresses are all the port's.
    #[inline(never)]
    pub fn deliver(&mut self, port: u8, packet: &Packet) {
        let headers = &packet.headers;
        let special = |number| self.core.adapter.special_qp_for(number, port, headers);
        let (qpn, is_special) = match (headers.bth.dest_qp, headers.lrh.vl == VL15) {
            (0, true) => (special(0), true),
            (1, false) => (special(1), true),
            (0, _) | (_, true) => return,
            (qpn, _) => (Some(Qpn(qpn)), false),
        };
        if let Some(qp) = qpn.and_then(|qpn| self.qps.get_mut(qpn))
            && (is_special || qp.attrs().service != Service::Management)
        {
            qp.receive(&mut self.core, &mut self.scratch, port, packet);
        }
    }

    /// Takes a RoCE packet that the card's own switch has brought to one function, which has `qp1`.
    #[inline]
    pub fn deliver_within(
        &mut self,
        (function, qp1): (Function, Option<Qpn>),
        port: u8,
        packet: &Packet,
    ) {
        let dest_qp = packet.headers.bth.dest_qp;
        let qpn = if dest_qp == 1 {
            qp1
        } else {
            Some(Qpn(dest_qp))
        };
        if let Some(qp) = qpn.and_then(|qpn| self.qps.get_mut(qpn))
            && qp.endpoint.owner == function
            && (dest_qp == 1 || qp.attrs().service != Service::Management)
        {
            qp.receive(&mut self.core, &mut self.scratch, port, packet);
        }
    }
}
