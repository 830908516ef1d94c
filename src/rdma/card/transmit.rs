//! Sharing the card between its QPs: whose turn it is to send or to wake, and where the packet goes.

use std::time::Duration;

use super::{Card, held, ports};
use crate::ib::attributes::PortInfo;
use crate::ib::mad::Mad;
use crate::ib::{Lrh, PKey, Qpn};
use crate::layout::Layout;
use crate::packet::Packet;
use crate::pci::Function;
use crate::rdma::transport::Step;
use crate::rdma::{Adapter, Core, Endpoint, Firmware, Loopback, Route, Sleeper, Task, cost, cq};

/// The units of work in making a packet and carrying it.
const SENDING: u32 = 2;
/// What timers may spend in one turn. Each costs two units, and what it charges.
const TIMER_BUDGET: u32 = 256;

/// The QP that has made a packet.
#[derive(Clone, Copy)]
pub struct Sender {
    pub qpn: Qpn,
    pub function: Function,
    pub port: u8,
    /// See [`QpAttrs::interface`](crate::rdma::QpAttrs::interface).
    pub interface: u8,
}

/// A packet is on its way out.
#[derive(Clone, Copy)]
pub struct Departure {
    pub port: u8,
    pub function: Function,
}

/// A packet that a QP has made, and what is to become of it.
struct Emission {
    from: Sender,
    route: Route,
    loopback: Loopback,
}

impl Emission {
    #[inline(always)]
    fn of<A: Adapter>(
        step: Step,
        qp: &Endpoint<A>,
        core: &mut Core<A>,
        packet: &mut Packet,
    ) -> Option<Self> {
        let Step::Sent(loopback) = step else {
            return None;
        };
        let from = Sender {
            qpn: qp.qpn,
            function: qp.owner,
            port: qp.port(),
            interface: qp.attrs.interface,
        };
        let route = core.adapter.route(qp, packet);
        Some(Self {
            from,
            route,
            loopback,
        })
    }
}

impl<A: Firmware> Card<A> {
    /// Works until it has a packet for a cable. Returns `None` when the work or the budget has run out.
    #[inline]
    pub fn transmit(&mut self, packet: &mut Packet) -> Option<Departure> {
        while self.core.schedule.meter.has_budget() {
            let qpn = self.core.schedule.ready.next()?;
            let qp = self.qps.get_mut(qpn)?;
            let outer = self.core.board.violations.begin(Task::Qp(qpn));
            let step = qp.step(&mut self.core, &mut self.scratch, packet);
            let (departure, units) = match Emission::of(step, &qp.endpoint, &mut self.core, packet)
            {
                Some(emission) => (self.emit(&emission, packet), SENDING + cost(packet)),
                None => (None, SENDING),
            };
            self.core.board.violations.end(outer);
            let schedule = &mut self.core.schedule;
            let units = units.saturating_add(schedule.meter.take_bill());
            schedule.pay(units);
            if matches!(step, Step::Idle) {
                schedule.ready.pop();
            }
            if departure.is_some() {
                return departure;
            }
        }
        None
    }

    /// Like [`Self::transmit`], for the bare acknowledgements that are owed, and traps. They need no budget.
    #[inline]
    pub fn transmit_ack(&mut self, packet: &mut Packet) -> Option<Departure> {
        loop {
            let schedule = &mut self.core.schedule;
            let qp = match schedule.acks.pop_front() {
                Some(qpn) => self.qps.get_mut(qpn)?,
                None if schedule.traps.is_empty() => return None,
                None => return self.transmit_trap(packet),
            };
            let step = qp.send_ack(&self.core, packet);
            if let Some(emission) = Emission::of(step, &qp.endpoint, &mut self.core, packet)
                && let Some(departure) = self.emit(&emission, packet)
            {
                return Some(departure);
            }
        }
    }

    /// Loops a packet back, or lets it out, or for multicast both.
    #[inline(always)]
    fn emit(
        &mut self,
        &Emission {
            from,
            route,
            loopback,
        }: &Emission,
        packet: &mut Packet,
    ) -> Option<Departure> {
        let (Sender { port, function, .. }, dlid) = (from, packet.headers.lrh.dlid);
        let is_forced = loopback == Loopback::Forced;
        let leaves = match route {
            Route::Drop => false,
            Route::Divert => A::divert(self, from, loopback, packet),
            Route::Infiniband if dlid.is_multicast() => {
                self.replicate(port, packet, Some(from));
                !is_forced && self.core.ports.node[port].transmit(0, packet)
            }
            Route::Infiniband if is_forced || self.core.ports.node[port].has_lid(dlid) => {
                self.deliver_if_own_gid(port, packet);
                false
            }
            Route::Infiniband => self.core.ports.node[port].transmit(0, packet),
        };
        leaves.then_some(Departure { port, function })
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        let core = &self.core;
        let injections = (!core.board.hooks.injections.is_empty()).then_some(core.schedule.now);
        (core.schedule.next_deadline().into_iter())
            .chain(core.ports.node.next_trap())
            .chain(core.ports.next_link_up())
            .chain(injections.or(core.withheld.next_deadline()))
            .min()
    }

    pub fn run_timers(&mut self) {
        held::release_what_is_due(self);
        let core = &mut self.core;
        core.schedule.meter.waive_bill();
        while core.schedule.meter.bill() < TIMER_BUDGET {
            core.schedule.meter.charge(2);
            match core.schedule.pop_due() {
                Some(Sleeper::Cq(cqn)) => cq::wake(core, cqn),
                Some(Sleeper::Qp(qpn)) => {
                    if let Some(qp) = self.qps.get_mut(qpn) {
                        qp.on_timer(core, &mut self.scratch);
                    }
                }
                Some(Sleeper::Adapter(number)) => A::wake(core, number),
                None => break,
            }
        }
        core.schedule.meter.waive_bill();
        ports::bring_links_up(core);
        while let Some((port, trap)) = self.core.ports.node.poll_trap(self.core.schedule.now) {
            self.raise_trap(port, trap);
        }
    }

    fn raise_trap(&mut self, port: u8, trap: Mad) {
        let own = &self.core.ports.node[port];
        let lrh = match A::HARDWARE.sends_traps {
            true => Lrh {
                dlid: own.info.get(PortInfo::MASTER_SM_LID),
                slid: own.lid(0),
                ..Lrh::default()
            },
            // It goes to the port's own QP0 from LID 0, and the driver forwards it (`forward_trap`).
            false => Lrh::default(),
        };
        match A::HARDWARE.sends_traps && !own.has_lid(lrh.dlid) {
            true => self.core.schedule.traps.push_back((port, lrh, trap)),
            false => self.deliver(port, &Packet::management(lrh, 0, PKey::DEFAULT, &trap)),
        }
    }

    #[cold]
    fn transmit_trap(&mut self, packet: &mut Packet) -> Option<Departure> {
        loop {
            let (port, lrh, trap) = self.core.schedule.traps.pop_front()?;
            *packet = Packet::management(lrh, 0, PKey::DEFAULT, &trap);
            if self.core.ports.node[port].transmit(0, packet) {
                let function = Function::PF;
                return Some(Departure { port, function });
            }
        }
    }
}
