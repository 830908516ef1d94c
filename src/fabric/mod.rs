//! Cards, switches and the cables between them, on one clock.
//!
//! Unless a cable is given a rate or a latency, packets take no time: each is carried from its
//! sender to every receiver before the next is made, which is what lets its payload stay borrowed.

mod agent;
mod build;
mod cables;
mod control;
mod directed_route;
mod ethernet;
mod forwarding;
mod guestless;
mod hook;
mod manager;
mod timed;
mod timing;
mod topology;
mod uplink;

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashSet;

use crate::hca::{Function, Hca};
use crate::packet::Packet;
use crate::port::Node;
use crate::rdma::Departure;
pub use build::FabricError;
use cables::{Cables, Device, End};
pub use control::ControlError;
#[doc(hidden)]
pub use control::{Inventory, Request};
use ethernet::{EthernetSwitch, SwitchPort};
use guestless::Guestless;
pub(crate) use hook::Tap;
use hook::Wire;
use manager::SubnetManager;
pub use manager::{Members, Partition, Policy};
use timed::Timed;
use timing::Exit;
pub use timing::LinkTiming;
pub use topology::{Topology, TopologyError};
use uplink::Uplink;

/// The units of work that each card gets in a round: 32 small packets, or 512 KiB.
/// What it spends beyond that, it owes.
const CARD_BUDGET: u32 = 128;
/// For a packet that goes round a loop.
const HOPS_PER_UNIT: u32 = 2;
/// How long the built-in SM's timers wait for the subnet to be quiet.
const OVERDUE: Duration = Duration::from_secs(1);
const ROUNDS_PER_TURN: usize = 2;
/// The most payload in a run, where cables take time. Its ACK timer runs while it waits for one.
const TIMED_RUN: u32 = 16 << 10;

/// A subnet. It does no I/O and has no clock of its own.
pub struct Fabric {
    cards: Vec<Hca>,
    guestless: Vec<Guestless>,
    /// The topology's name for each node, in its order.
    names: Vec<(String, Device)>,
    cables: Cables,
    ethernet: EthernetSwitch,
    uplink: Uplink,
    /// Both ends of each cable that is out.
    pulled: FxHashSet<End>,
    /// The card of each node that comes after the cards' own.
    vf_guests: Vec<usize>,
    /// The built-in SM, and the switch that holds it.
    manager: Option<(Box<SubnetManager>, usize)>,
    /// Guestless nodes that may have work now, and those with a trap to send later.
    /// The rest cost nothing, however many there are.
    awake: Vec<usize>,
    traps: BTreeSet<(Duration, usize)>,
    now: Duration,
    /// The packet that a card is filling in. Reused, so that sending does not allocate.
    packet: Option<Box<Packet>>,
    /// The ports that the packet being carried has yet to leave by.
    exits: Vec<End>,
    wire: Wire,
    /// Only while some cable takes time.
    timed: Option<Box<Timed>>,
}

impl Fabric {
    /// How many cards there are.
    pub fn cards(&self) -> usize {
        self.cards.len()
    }

    /// Card number `node`.
    ///
    /// # Panics
    /// If there is no such card.
    pub fn card_mut(&mut self, node: usize) -> &mut Hca {
        let card = &mut self.cards[node];
        card.schedule().now = self.now;
        card
    }

    /// Tells the time, counted from any fixed start, and does no work.
    /// Call it before register accesses that follow a sleep: the card has a clock register.
    pub fn set_time(&mut self, now: Duration) {
        self.now = self.now.max(now);
    }

    /// The latest time that it has been told.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// Tells the time and does one bounded turn of work. Returns whether more is ready now.
    pub fn advance(&mut self, now: Duration) -> bool {
        self.set_time(now);
        let run_bytes = match (&self.timed, self.wire.is_clear()) {
            (Some(_), _) => TIMED_RUN,
            (None, true) => 1 << 20,
            (None, false) => 256 << 10,
        };
        for node in 0..self.cards.len() {
            let schedule = self.cards[node].schedule();
            (schedule.now, schedule.run_bytes) = (self.now, Some(run_bytes));
            // What commands have cost is no sender's debt.
            schedule.meter.waive_bill();
            self.train_requested(Device::Card(node));
        }
        if self.timed.is_some() {
            timed::run(self);
        }
        let mut packet = self.packet.take().unwrap_or_default();
        for _ in 0..ROUNDS_PER_TURN {
            if !self.is_busy() {
                break;
            }
            self.round(&mut packet);
        }
        packet.payload.release();
        self.packet = Some(packet);
        // Timers come last, so that a response that was only waiting for its turn beats them.
        self.run_timers();
        self.is_busy()
            || self
                .next_deadline()
                .is_some_and(|deadline| deadline <= self.now)
    }

    /// When [`Self::advance`] next has something to do, if nothing happens before.
    pub fn next_deadline(&self) -> Option<Duration> {
        let cards = self.cards.iter().filter_map(Hca::next_deadline);
        let manager = self
            .manager
            .as_ref()
            .and_then(|(manager, _)| manager.next_deadline());
        cards
            .chain(self.traps.first().map(|&(due, _)| due))
            .chain(manager)
            .chain(self.wire.next_deadline())
            .chain(self.uplink.next_deadline())
            .chain(
                self.timed
                    .as_ref()
                    .and_then(|timed| timed.timing.next_deadline()),
            )
            .min()
    }

    fn is_busy(&self) -> bool {
        let mut cards = self.cards.iter().enumerate();
        !self.awake.is_empty() || cards.any(|(node, card)| card.is_busy(self.pauses(node)))
    }

    #[inline]
    fn pauses(&self, node: usize) -> bool {
        self.uplink.pauses(node) || self.timed.as_ref().is_some_and(|timed| timed.pauses(node))
    }

    fn round(&mut self, packet: &mut Packet) {
        for node in 0..self.cards.len() {
            self.cards[node].schedule().meter.grant(CARD_BUDGET);
            if let Some(timed) = &mut self.timed {
                timed.begin(Some(node), self.now);
            }
            while !self.pauses(node)
                && let Some(Departure { port, function }) = self.cards[node].transmit(packet)
            {
                self.send(End::card(node, port), function, packet);
                // The sender pays for a fan-out.
                if packet.headers.eth.is_some() || packet.headers.lrh.dlid.is_multicast() {
                    let bills = self
                        .cards
                        .iter_mut()
                        .map(|card| card.schedule().meter.take_bill());
                    let units = bills.fold(0, u32::saturating_add);
                    self.cards[node].schedule().pay(units);
                }
                // On a slow cable, a whole turn of one QP would outlast the others' timeouts.
                if self.timed.is_some() {
                    self.cards[node].schedule().ready.end_turn();
                }
            }
            if let Some(timed) = &mut self.timed {
                timed.end(
                    node,
                    !self.cards[node].schedule().ready.is_empty(),
                    self.now,
                );
            }
        }
        // ACKs have no budget: there is at most one for each QP that has just got a request.
        for node in 0..self.cards.len() {
            while let Some(Departure { port, function }) = self.cards[node].transmit_ack(packet) {
                self.send(End::card(node, port), function, packet);
            }
        }
        if !self.awake.is_empty() {
            std::mem::take(&mut self.awake)
                .into_iter()
                .for_each(|index| self.run_guestless(index));
        }
    }

    fn run_timers(&mut self) {
        self.uplink.run_timer(self.now);
        self.send_what_is_due();
        for node in 0..self.cards.len() {
            self.cards[node].run_timers();
            self.train_requested(Device::Card(node));
        }
        while let Some(&(due, index)) = self.traps.first()
            && due <= self.now
        {
            self.traps.pop_first();
            self.wake(index);
        }
        // While guestless nodes have work, a response may be on its way. But a flood never ends.
        if let Some((manager, home)) = &mut self.manager
            && (self.awake.is_empty()
                || manager
                    .next_deadline()
                    .is_some_and(|due| due + OVERDUE <= self.now))
            && manager.expire(self.now)
        {
            let home = *home;
            self.wake(home);
        }
    }

    fn wake(&mut self, index: usize) {
        if !std::mem::replace(&mut self.guestless[index].is_awake, true) {
            self.awake.push(index);
        }
    }

    /// Sends what a node's agents have to say, and only then lets its links fall, so that replies get out.
    fn run_guestless(&mut self, index: usize) {
        let (node, now) = (&mut self.guestless[index], self.now);
        node.is_awake = false;
        node.send_traps(now);
        if let (Some(inbox), Some((manager, _))) = (&mut node.manager_inbox, &mut self.manager) {
            manager.set_virtual_ports(self.cards.iter().flat_map(Hca::virtual_ports));
            let outbox = manager.step(std::mem::take(inbox), now);
            let is_active = !outbox.is_empty();
            outbox
                .into_iter()
                .for_each(|packet| node.inject(packet, now));
            if is_active {
                self.wake(index);
            }
        }
        let node = &mut self.guestless[index];
        let due = node.node.next_trap();
        if let Some(old) = std::mem::replace(&mut node.trap_due, due) {
            self.traps.remove(&(old, index));
        }
        self.traps.extend(due.map(|due| (due, index)));
        for (port, packet) in std::mem::take(&mut node.outbox) {
            self.send(End::guestless(index, port), Function::PF, &packet);
        }
        self.train_requested(Device::Guestless(index));
    }

    /// Takes a packet that has left by `from` to wherever the forwarding tables lead.
    #[inline]
    fn carry(&mut self, from: End, packet: &Packet) {
        if let (Some(_), Device::Card(node)) = (&packet.headers.eth, from.device) {
            return match self.timed {
                Some(_) => timed::queue(self, Exit::ToSwitch(node, from.port), packet),
                None => self.switch_frame(SwitchPort::Card(node, from.port), packet),
            };
        }
        if self.timed.is_some() {
            return timed::queue(self, Exit::Infiniband(from), packet);
        }
        let mut next = Some(from);
        // With no loop in the tables, a packet crosses no cable twice.
        for _ in 0..=self.cables.count() {
            let Some(exit) = next.take().or_else(|| self.exits.pop()) else {
                return;
            };
            let Some(End { device, port }) = self.cables.other_end(exit) else {
                continue;
            };
            match device {
                Device::Card(node) => self.arrive(node, port, packet),
                Device::Guestless(index) => {
                    let leave = |out| {
                        if let Some(other) = next.replace(End::guestless(index, out)) {
                            self.exits.push(other);
                        }
                    };
                    let is_its_own = self.guestless[index].receive(port, packet, self.now, leave);
                    if is_its_own {
                        self.wake(index);
                    }
                }
            }
        }
        self.exits.clear();
        if let (Some(_), Device::Card(node)) = (next, from.device) {
            let hops = u32::try_from(self.cables.count()).unwrap_or(u32::MAX);
            self.cards[node].schedule().owe(hops / HOPS_PER_UNIT);
        }
    }

    fn train_requested(&mut self, device: Device) {
        while let Some(port) = self.node(device).pop_retrain() {
            self.retrain(End { device, port });
        }
    }

    /// Takes a cable's link down, and up again if both ends want it. Returns the nodes where that changed something.
    fn train(&mut self, end: End) -> [Option<Device>; 2] {
        let ends = [Some(end), self.cables.other_end(end)];
        let [near, far] =
            ends.map(|end| end.and_then(|end| self.node(end.device)[end.port].link_terms()));
        let limit = self.cables.limit(end);
        let terms = near
            .zip(far)
            .and_then(|(near, far)| near.within(limit)?.shared_with(far))
            .filter(|_| !self.pulled.contains(&end));
        ends.map(|end| {
            end.filter(|end| self.node(end.device).train(end.port, terms))
                .map(|end| end.device)
        })
    }

    /// Trains a link, and tells both ends' drivers or subnet managers.
    fn retrain(&mut self, end: End) {
        for device in self.train(end).into_iter().flatten() {
            match device {
                Device::Card(node) => self.cards[node].report_port_changes(),
                Device::Guestless(index) => {
                    self.guestless[index].note_link_change();
                    self.wake(index);
                }
            }
        }
    }

    fn node(&mut self, device: Device) -> &mut Node {
        match device {
            Device::Card(node) => self.cards[node].node(),
            Device::Guestless(index) => &mut self.guestless[index].node,
        }
    }
}
