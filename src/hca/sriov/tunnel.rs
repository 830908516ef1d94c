//! Proxy and tunnel QPs, through which each function's MADs go to and from the master.

use crate::hca::abi::{QpState, ServiceType};
use crate::hca::{Function, Hca};
use crate::ib::{Transport, VL15};
use crate::packet::Packet;

impl Hca {
    /// Takes a datagram straight to the QP that it names, whatever the port's state, addresses and P_Keys.
    /// Only the Q_Key is checked, and one end must be the master's.
    pub(in crate::hca) fn tunnel(&mut self, sender: u32, packet: &Packet) {
        let headers = &packet.headers;
        let Some(from) = self.qps.get_mut(sender).map(|qp| qp.owner) else {
            return;
        };
        if let Some(qp) = self.qps.get_mut(headers.bth.dest_qp)
            && qp.path().is_tunnel()
            && [from, qp.owner].contains(&Function::PF)
            // The master's QP0s are MLX QPs. A raw one may name an SRQ whose owner nobody has checked.
            && matches!(qp.service(), ServiceType::Ud | ServiceType::Mlx)
            && headers.bth.transport == Transport::Ud
            && (headers.deth.src_qp == sender && headers.lrh.vl != VL15)
            && !matches!(qp.state(), QpState::Init | QpState::Error)
        {
            qp.on_datagram(&mut self.res, packet, 0);
            qp.settle(&mut self.res);
        }
    }
}
