//! Sharing the card between its QPs: whose turn it is to send, and where the packet goes.

use super::Step;
use crate::hca::Hca;
use crate::hca::abi::QpPath;
use crate::hca::eth::{Loopback, Sender};
use crate::hca::qp::Qp;
use crate::hca::resources::Resources;
use crate::hca::violation::Task;
use crate::ib::Layout;
use crate::packet::Packet;

/// The units of work in making a packet and carrying it.
const SENDING: u32 = 2;

impl Qp {
    /// Requests and responses take turns, so that neither starves the other.
    #[inline(always)]
    fn step(&mut self, res: &mut Resources, packet: &mut Packet) -> Step {
        res.signals.task = Task::Qp(self.qpn);
        self.responder.goes_first ^= true;
        let owes = self.responder.owes();
        let mut step = Step::Idle;
        if owes && self.responder.goes_first {
            step = self.respond(res, packet);
        }
        if matches!(step, Step::Idle) {
            step = self.request(res, packet);
        }
        if owes && matches!(step, Step::Idle) {
            step = self.respond(res, packet);
        }
        self.settle(res);
        step
    }
}

impl Hca {
    /// A card that is paused sends only acknowledgements.
    #[inline]
    pub(crate) fn is_busy(&self, is_paused: bool) -> bool {
        !is_paused && !self.res.schedule.ready.is_empty() || !self.res.schedule.acks.is_empty()
    }

    pub(crate) fn start_turn(&mut self, is_wire_clear: bool) {
        self.res.schedule.is_wire_clear = is_wire_clear;
        // What commands have cost is no sender's debt.
        self.take_bill();
    }

    /// What is left of `budget` once the card's debt is paid.
    #[inline]
    pub(crate) fn allowance(&mut self, budget: u32) -> u32 {
        let paid = budget.min(self.res.schedule.debt);
        self.res.schedule.debt -= paid;
        budget - paid
    }

    /// Takes `units` from `budget`, and owes what it lacks. They count for the turn of the QP that last sent.
    #[inline(always)]
    pub(crate) fn pay(&mut self, budget: &mut u32, units: u32) {
        let schedule = &mut self.res.schedule;
        if units > *budget {
            schedule.debt = schedule.debt.saturating_add(units - *budget);
        }
        *budget = budget.saturating_sub(units);
        schedule.ready.spend(units);
    }

    /// The work that the card has done beyond plain steps, for whoever caused it to pay.
    #[inline(always)]
    pub(crate) fn take_bill(&mut self) -> u32 {
        std::mem::take(&mut self.res.schedule.unbilled)
    }

    /// Works until it has a packet for a cable, and returns that cable's port.
    /// Returns `None` when the work or the budget has run out.
    #[inline]
    pub(crate) fn transmit(&mut self, budget: &mut u32, packet: &mut Packet) -> Option<u8> {
        while *budget > 0 {
            let qp = self.qps.get_mut(self.res.schedule.ready.next()?)?;
            let step = qp.step(&mut self.res, packet);
            self.last_sender = qp.owner;
            let cost = match step {
                Step::Sent { .. } | Step::Framed(_) => SENDING + super::cost(packet),
                Step::Idle | Step::Local => SENDING,
            };
            if matches!(step, Step::Idle) {
                qp.in_ready = false;
            }
            let sender = (qp.qpn, qp.path());
            let port = self.emit(step, &sender, packet);
            let cost = cost.saturating_add(self.take_bill());
            self.pay(budget, cost);
            if matches!(step, Step::Idle) {
                self.res.schedule.ready.pop();
            }
            if port.is_some() {
                return port;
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
            if let Some(port) = self.emit(step, &sender, packet) {
                return Some(port);
            }
        }
    }

    /// Loops a packet back, or lets it out, or for multicast both.
    #[inline(always)]
    fn emit(&mut self, step: Step, &(qpn, ref path): &Sender, packet: &mut Packet) -> Option<u8> {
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
                .emit_ethernet((qpn, *path), eth, packet, loopback)
                .then_some(port);
        }
        let force_loopback = loopback == Loopback::Forced;
        if dlid.is_multicast() {
            self.replicate(port, packet, Some((qpn, *path)));
        } else if force_loopback || self.res.node[port].has_lid(dlid) {
            self.deliver(port, packet);
            return None;
        }
        (!force_loopback && self.res.node[port].transmit(0, packet)).then_some(port)
    }
}
