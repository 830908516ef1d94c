//! Cards, switches and the cables between them, on one clock.
//!
//! Packets take no time: each is carried from its sender to every receiver
//! before the next is made, which is what lets its payload stay borrowed.

mod cables;
mod directed_route;
mod forwarding;
mod switch;

use std::time::Duration;

use crate::hca::port::Node;
use crate::hca::{Hca, Profile};
use crate::packet::Packet;
pub(crate) use cables::End;
use cables::{Cables, Device};
use switch::Switch;

/// The most cards that one switch can hold.
const MAX_CARDS: usize = 254;
/// As on an SX6036. A star with more cards has a larger switch.
const SWITCH_PORTS: u8 = 36;
const FIRST_CARD_GUID: u64 = 0x0002_c903_0010_0000;
const FIRST_SWITCH_GUID: u64 = 0x0002_c903_0080_0000;
const GUID_STEP: u64 = 0x10;

/// What each card may do in a round: 64 small packets, or 256 KiB.
const CARD_BUDGET: u32 = 64;
const ROUNDS_PER_TURN: usize = 4;

/// A fabric that cannot be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FabricError {
    /// Too few or too many cards for a star.
    #[error("{0} cards do not fit: one switch takes from 1 to {MAX_CARDS}")]
    CardCount(usize),
}

/// A subnet. It does no I/O and has no clock of its own.
pub struct Fabric {
    cards: Vec<Hca>,
    switches: Vec<Switch>,
    cables: Cables,
    now: Duration,
    /// The packet that a card is filling in. Reused, so that sending does not allocate.
    packet: Option<Box<Packet>>,
    /// The ports that the packet being carried has yet to leave by.
    exits: Vec<End>,
}

impl Fabric {
    /// `cards` cards, with port 1 of each on one switch. Card `n` is on its port `n + 1`.
    pub fn star(cards: usize) -> Result<Self, FabricError> {
        let count = u8::try_from(cards)
            .ok()
            .filter(|_| (1..=MAX_CARDS).contains(&cards));
        let count = count.ok_or(FabricError::CardCount(cards))?;
        let mut fabric = Self::unconnected(cards, &[count.max(SWITCH_PORTS)]);
        for port in 1..=count {
            fabric.connect(End::card(usize::from(port - 1), 1), End::switch(0, port));
        }
        Ok(fabric)
    }

    /// Cards, and switches with these numbers of ports.
    pub(crate) fn unconnected(cards: usize, switches: &[u8]) -> Self {
        let profile = Profile::connectx3();
        let guids = |first: u64| (0..).map(move |index| first + GUID_STEP * index);
        Self {
            cards: guids(FIRST_CARD_GUID)
                .take(cards)
                .map(|guid| Hca::new(profile.clone(), guid))
                .collect(),
            switches: guids(FIRST_SWITCH_GUID)
                .zip(switches)
                .map(|(guid, &ports)| Switch::new(guid, ports))
                .collect(),
            cables: Cables::new(cards, switches),
            now: Duration::ZERO,
            packet: None,
            exits: Vec::new(),
        }
    }

    pub(crate) fn connect(&mut self, a: End, b: End) {
        self.cables.connect(a, b);
        self.train(a);
    }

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
        card.set_time(self.now);
        card
    }

    /// Tells the time, counted from any fixed start, and does no work.
    /// Call it before register accesses that follow a sleep: the card has a clock register.
    pub fn set_time(&mut self, now: Duration) {
        self.now = self.now.max(now);
    }

    /// Tells the time and does one bounded turn of work. Returns whether more is ready now.
    pub fn advance(&mut self, now: Duration) -> bool {
        self.set_time(now);
        for node in 0..self.cards.len() {
            self.card_mut(node);
            self.train_requested(Device::Card(node));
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
        self.cards.iter_mut().for_each(Hca::run_timers);
        self.run_switches();
        self.is_busy()
            || self
                .next_deadline()
                .is_some_and(|deadline| deadline <= self.now)
    }

    /// When [`Self::advance`] next has something to do, if nothing happens before.
    pub fn next_deadline(&self) -> Option<Duration> {
        let traps = self
            .switches
            .iter()
            .filter_map(|switch| switch.node.next_trap());
        self.cards
            .iter()
            .filter_map(Hca::next_deadline)
            .chain(traps)
            .min()
    }

    fn is_busy(&self) -> bool {
        self.cards.iter().any(Hca::is_busy) || self.switches.iter().any(Switch::is_busy)
    }

    fn round(&mut self, packet: &mut Packet) {
        for node in 0..self.cards.len() {
            let mut budget = CARD_BUDGET;
            while let Some(port) = self.cards[node].transmit(&mut budget, packet) {
                self.carry(End::card(node, port), packet);
            }
        }
        // ACKs have no budget: there is at most one for each packet above.
        for node in 0..self.cards.len() {
            while let Some(port) = self.cards[node].acknowledge(packet) {
                self.carry(End::card(node, port), packet);
            }
        }
        self.run_switches();
    }

    /// Sends what the switches' agents have to say, and only then lets links fall, so that replies get out.
    fn run_switches(&mut self) {
        for index in 0..self.switches.len() {
            self.switches[index].send_traps(self.now);
            for (port, packet) in self.switches[index].take_outbox() {
                self.carry(End::switch(index, port), &packet);
            }
            self.train_requested(Device::Switch(index));
        }
    }

    /// Takes a packet that has left by `from` to wherever the forwarding tables lead.
    #[inline]
    fn carry(&mut self, from: End, packet: &Packet) {
        self.exits.push(from);
        // With no loop in the tables, a packet crosses no cable twice.
        for _ in 0..=self.cables.count() {
            let Some(exit) = self.exits.pop() else { return };
            match self.cables.other_end(exit) {
                Some(End {
                    device: Device::Card(node),
                    port,
                }) => self.cards[node].receive(port, packet),
                Some(End {
                    device: Device::Switch(index),
                    port,
                }) => {
                    self.switches[index].receive(port, packet, self.now, |out| {
                        self.exits.push(End::switch(index, out))
                    });
                }
                None => {}
            }
        }
        self.exits.clear();
    }

    fn node(&mut self, device: Device) -> &mut Node {
        match device {
            Device::Card(node) => self.cards[node].node(),
            Device::Switch(index) => &mut self.switches[index].node,
        }
    }

    fn train_requested(&mut self, device: Device) {
        while let Some(port) = self.node(device).pop_retrain() {
            self.train(End { device, port });
        }
    }

    /// Takes a cable's link down, and up again if both ends want it.
    fn train(&mut self, end: End) {
        let ends = [Some(end), self.cables.other_end(end)];
        let [near, far] =
            ends.map(|end| end.and_then(|end| self.node(end.device)[end.port].link_terms()));
        let terms = near.zip(far).and_then(|(near, far)| near.shared_with(far));
        for End { device, port } in ends.into_iter().flatten() {
            let changed = self.node(device).train(port, terms);
            match device {
                Device::Card(node) => self.cards[node].report_port_changes(),
                Device::Switch(index) if changed => self.switches[index].note_link_change(),
                Device::Switch(_) => {}
            }
        }
    }
}
