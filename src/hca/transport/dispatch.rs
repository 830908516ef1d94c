//! Sharing the card between its QPs: whose turn it is to send, and who gets a packet.

use std::time::Duration;

use super::Step;
use crate::hca::Hca;
use crate::hca::abi::{QpPath, QpState, ServiceType};
use crate::hca::eth::{Loopback, Sender};
use crate::hca::qp::Qp;
use crate::hca::resources::Resources;
use crate::hca::schedule::Sleeper;
use crate::hca::steering::{BlockLoopback, Member};
use crate::hca::violation::Task;
use crate::ib::{Layout, Lid, Lrh, MULTICAST_QPN, Operation, PKey, Transport, VL15};
use crate::packet::Packet;

/// A step costs one unit, and one more for each of these in its payload.
const BYTES_PER_UNIT: u32 = 4096;
/// What a QP may spend before the next has a turn. Messages in one turn share an ACK.
const TURN: u32 = 16;
/// The most timers that one call serves.
const TIMERS_PER_CALL: usize = 256;

impl Qp {
    /// Requests and responses take turns, so that neither starves the other.
    #[inline]
    fn step(&mut self, res: &mut Resources, packet: &mut Packet) -> Step {
        res.signals.task = Task::Qp(self.qpn);
        self.responder.goes_first ^= true;
        let step = match self.responder.goes_first {
            true => self
                .respond(res, packet)
                .or_else(|| self.request(res, packet)),
            false => self
                .request(res, packet)
                .or_else(|| self.respond(res, packet)),
        };
        self.settle(res);
        step
    }

    /// The checks of 9.6 that depend on the QP, and then the transport's own.
    #[inline]
    fn deliver(&mut self, res: &mut Resources, port: u8, packet: &Packet) {
        let headers = &packet.headers;
        let transport = self.transport();
        res.signals.task = Task::Qp(self.qpn);
        if matches!(self.state(), QpState::Init | QpState::Error)
            || headers.bth.transport != transport
            || self.service() == ServiceType::Raw
            || self.path().is_tunnel()
            || headers
                .eth
                .is_some_and(|eth| !self.path().lets_in(&res.eth[port], &eth))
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
    pub(crate) fn set_time(&mut self, now: Duration) {
        self.res.schedule.now = now;
    }

    /// A card that is paused sends only acknowledgements.
    pub(crate) fn is_busy(&self, is_paused: bool) -> bool {
        !is_paused && !self.res.schedule.ready.is_empty() || !self.res.schedule.acks.is_empty()
    }

    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        self.res
            .schedule
            .next_deadline()
            .into_iter()
            .chain(self.res.node.next_trap())
            .chain(self.next_link_up())
            .chain(self.res.next_hook_deadline())
            .min()
    }

    /// Works until it has a packet for a cable, and returns that cable's port.
    /// Returns `None` when the work or the budget has run out.
    #[inline]
    pub(crate) fn transmit(&mut self, budget: &mut u32, packet: &mut Packet) -> Option<u8> {
        while *budget > 0 {
            let qp = self.qps.get_mut(*self.res.schedule.ready.front()?)?;
            let step = qp.step(&mut self.res, packet);
            self.last_sender = qp.owner;
            let cost = match step {
                Step::Sent { .. } | Step::Framed(_) => 1 + packet.payload.len() / BYTES_PER_UNIT,
                Step::Idle | Step::Local => 1,
            };
            *budget = budget.saturating_sub(cost);
            let schedule = &mut self.res.schedule;
            schedule.spent += cost;
            if matches!(step, Step::Idle) {
                qp.in_ready = false;
                schedule.ready.pop_front();
                schedule.spent = 0;
            } else if schedule.spent >= TURN {
                schedule.ready.rotate_left(1);
                schedule.spent = 0;
            }
            let sender = (qp.qpn, qp.path());
            if let Some(port) = self.emit(step, sender, packet) {
                return Some(port);
            }
        }
        None
    }

    /// Like [`Self::transmit`], for the bare acknowledgements that are owed.
    #[inline]
    pub(crate) fn acknowledge(&mut self, packet: &mut Packet) -> Option<u8> {
        loop {
            let qp = self.qps.get_mut(self.res.schedule.acks.pop_front()?)?;
            qp.in_acks = false;
            self.last_sender = qp.owner;
            let (step, sender) = (qp.send_ack(&self.res, packet), (qp.qpn, qp.path()));
            if let Some(port) = self.emit(step, sender, packet) {
                return Some(port);
            }
        }
    }

    /// Loops a packet back, or lets it out, or for multicast both.
    #[inline]
    fn emit(&mut self, step: Step, (qpn, path): Sender, packet: &mut Packet) -> Option<u8> {
        let loopback = match step {
            Step::Idle | Step::Local => return None,
            Step::Sent { .. } if path.is_tunnel() => {
                self.tunnel(qpn, packet);
                return None;
            }
            Step::Sent {
                force_loopback: true,
            } => Loopback::Forced,
            Step::Sent { .. } => Loopback::ByAddress,
            Step::Framed(loopback) => loopback,
        };
        if !path.lets_out(&self.res.eth[path.port()], &mut packet.headers) {
            return None;
        }
        self.res
            .counters
            .sent(path.get(QpPath::COUNTER_INDEX), packet);
        let (port, dlid) = (path.port(), packet.headers.lrh.dlid);
        if let Some(eth) = &packet.headers.eth {
            return self
                .emit_ethernet((qpn, path), eth, packet, loopback)
                .then_some(port);
        }
        let force_loopback = loopback == Loopback::Forced;
        if dlid.is_multicast() {
            self.replicate(port, packet, Some((qpn, path)));
        } else if force_loopback || self.res.node[port].has_lid(dlid) {
            self.deliver(port, packet);
            return None;
        }
        (!force_loopback && self.res.node[port].transmit(0, packet)).then_some(port)
    }

    /// Takes a packet from a cable.
    #[inline]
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

    #[inline]
    pub(in crate::hca) fn deliver(&mut self, port: u8, packet: &Packet) {
        let grh = packet.headers.grh;
        if grh.is_none_or(|grh| self.res.node[port].has_gid(grh.dgid())) {
            self.deliver_to_qp(port, packet);
        }
    }

    /// Takes a packet whose addresses are the port's.
    #[inline]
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

    pub(crate) fn run_timers(&mut self) {
        self.res.signals.task = Task::Timer;
        self.run_hook_work();
        for _ in 0..TIMERS_PER_CALL {
            match self.res.schedule.pop_due() {
                Some(Sleeper::Cq(cqn)) => self.res.wake_cq(cqn),
                Some(Sleeper::Qp(qpn)) => self.wake_qp(qpn),
                None => break,
            }
        }
        self.bring_links_up();
        // A trap goes to the port's own QP0 from LID 0, and the driver forwards it (`forward_trap`).
        while let Some((port, trap)) = self.res.node.poll_trap(self.res.schedule.now) {
            self.deliver(
                port,
                &Packet::management(Lrh::default(), 0, PKey::DEFAULT, &trap),
            );
        }
    }

    fn wake_qp(&mut self, qpn: u32) {
        let res = &mut self.res;
        res.signals.task = Task::Qp(qpn);
        if let Some(qp) = self.qps.get_mut(qpn)
            && res.schedule.has_expired(&mut qp.timer, Sleeper::Qp(qpn))
        {
            match qp.state() {
                QpState::Error => qp.flush_receives(res),
                _ => qp.on_timeout(res),
            }
            qp.settle(res);
        }
    }
}
