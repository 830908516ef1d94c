//! Who gets a packet, and the checks on its way there.

use crate::hca::Hca;
use crate::hca::abi::{QpPath, QpState, ServiceType};
use crate::hca::eth::Sender;
use crate::hca::qp::Qp;
use crate::hca::resources::Resources;
use crate::hca::steering::{BlockLoopback, Member};
use crate::hca::violation::Task;
use crate::ib::{Layout, Lid, Lrh, MULTICAST_QPN, Operation, Transport, VL15};
use crate::packet::Packet;

impl Qp {
    /// The checks of 9.6 that depend on the QP, and then the transport's own.
    #[inline(always)]
    fn deliver(&mut self, res: &mut Resources, port: u8, packet: &Packet) {
        let headers = &packet.headers;
        let transport = self.transport();
        res.signals.task = Task::Qp(self.qpn);
        if matches!(self.state(), QpState::Init | QpState::Error)
            || headers.bth.transport != transport
            || self.service() == ServiceType::Raw
            || self.path().is_tunnel()
            || (headers.eth.as_ref()).is_some_and(|eth| !self.path().lets_in(&res.eth[port], eth))
        {
            return;
        }
        if transport != Transport::Ud && !self.follow_migration(res, port, headers)
            || port != self.port()
        {
            return;
        }
        let own_index = self.path().get(QpPath::PKEY_INDEX);
        let pkey_index = match self.service() {
            ServiceType::Mlx if headers.lrh.vl == VL15 => Some(0),
            ServiceType::Mlx => res.node[port].pkey_index(headers.bth.pkey),
            _ => res.node[port]
                .pkey(own_index)
                .admits(headers.bth.pkey)
                .then_some(own_index),
        };
        let Some(pkey_index) = pkey_index else {
            return res.node[port].reject_pkey(headers);
        };
        res.counters
            .received(self.path().get(QpPath::COUNTER_INDEX), packet);
        match headers.bth.operation {
            _ if transport == Transport::Ud => self.on_datagram(res, packet, pkey_index),
            Operation::ReadResponse(_)
            | Operation::Acknowledge(_)
            | Operation::AtomicAcknowledge(..) => {
                if transport.is_reliable() {
                    self.on_response(res, packet);
                }
            }
            _ => self.on_request(res, packet),
        }
        self.settle(res);
    }
}

impl Hca {
    /// Takes a packet from a cable.
    #[inline(always)]
    pub(crate) fn receive(&mut self, port: u8, packet: &Packet) {
        if let Some(eth) = &packet.headers.eth {
            return self.receive_ethernet(port, eth, packet);
        }
        let Lrh { vl, dlid, .. } = packet.headers.lrh;
        if !self.res.node[port].receive(packet) {
            return;
        }
        if dlid.is_multicast() {
            self.replicate(port, packet, None);
        } else if self.res.node[port].has_lid(dlid) || dlid == Lid::PERMISSIVE && vl == VL15 {
            self.deliver(port, packet);
        }
    }

    #[inline(always)]
    pub(in crate::hca) fn deliver(&mut self, port: u8, packet: &Packet) {
        let grh = packet.headers.grh.as_ref();
        if grh.is_none_or(|grh| self.res.node[port].has_gid(grh.dgid())) {
            self.deliver_to_qp(port, packet);
        }
    }

    /// Takes a packet whose addresses are the port's.
    #[inline(never)]
    pub(in crate::hca) fn deliver_to_qp(&mut self, port: u8, packet: &Packet) {
        let headers = &packet.headers;
        let qp = match (headers.bth.dest_qp, headers.lrh.vl == VL15) {
            (number @ 0, true) | (number @ 1, false) => self.qps.special(number, port),
            (0, _) | (_, true) => None,
            (qpn, _) => self
                .qps
                .get_mut(qpn)
                .filter(|qp| !matches!(qp.service(), ServiceType::Mlx | ServiceType::Raw)),
        };
        if let Some(qp) = qp {
            qp.deliver(&mut self.res, port, packet);
        }
    }

    /// Gives a multicast packet to each member. `sender` is the QP that sent it, if it is ours.
    #[inline(never)]
    pub(in crate::hca) fn replicate(&mut self, port: u8, packet: &Packet, sender: Option<Sender>) {
        let (sender, source) = sender.unzip();
        let headers = &packet.headers;
        let Some(grh) = headers
            .grh
            .filter(|_| headers.bth.dest_qp == MULTICAST_QPN && headers.lrh.vl != VL15)
        else {
            return;
        };
        let members = self
            .steering
            .members(grh.dgid())
            .iter()
            .filter(|member| member.port.is_none_or(|own| own == port));
        let is_blocked = members
            .clone()
            .any(|member| member.block_loopback && sender == Some(member.qpn));
        let gets_it = |member: &&Member| match self.block_loopback {
            BlockLoopback::Sender => !is_blocked || sender != Some(member.qpn),
            BlockLoopback::Card => !is_blocked,
            BlockLoopback::Ignored => true,
        };
        for member in members.filter(gets_it) {
            self.res.schedule.charge(super::cost(packet));
            if let Some(qp) = self
                .qps
                .get_mut(member.qpn)
                .filter(|qp| qp.service() == ServiceType::Ud)
                && source.is_none_or(|path| !qp.refuses_multicast_from(&path))
            {
                qp.deliver(&mut self.res, port, packet);
            }
        }
    }
}
