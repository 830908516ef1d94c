//! What the fabric asks of a card.

use std::time::Duration;

use serde_json::Value;

use super::{Dump, Function, Hca, Injection, Link, Model, on_card};
use crate::hook::ObjectKind;
use crate::hook::{Kind, Stay};
use crate::ib::{LinkRate, Qpn};
use crate::layout::Code;
use crate::packet::Packet;
use crate::port::Node;
use crate::rdma::{Departure, Firmware, Ports, Schedule, ports};

impl Hca {
    /// The card's clock, the QPs that wait for a turn, and the meter of its share.
    #[inline(always)]
    pub(crate) fn schedule(&mut self) -> &mut Schedule {
        on_card!(&mut self.0, card => &mut card.core.schedule)
    }

    /// A card that is paused sends only acknowledgements.
    #[inline]
    pub(crate) fn is_busy(&self, is_paused: bool) -> bool {
        on_card!(&self.0, card => card.core.schedule.is_busy(is_paused))
    }

    /// Works until it has a packet for a cable. Returns `None` when the work or the budget has run out.
    #[inline]
    pub(crate) fn transmit(&mut self, packet: &mut Packet) -> Option<Departure> {
        on_card!(&mut self.0, card => card.transmit(packet))
    }

    /// Like [`Self::transmit`], for the bare acknowledgements that are owed.
    #[inline]
    pub(crate) fn transmit_ack(&mut self, packet: &mut Packet) -> Option<Departure> {
        on_card!(&mut self.0, card => card.transmit_ack(packet))
    }

    /// Takes a packet from a cable.
    #[inline(always)]
    pub(crate) fn receive(&mut self, port: u8, packet: &Packet) {
        on_card!(&mut self.0, card => card.receive(port, packet));
    }

    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        on_card!(&self.0, card => card.next_deadline())
    }

    pub(crate) fn run_timers(&mut self) {
        on_card!(&mut self.0, card => card.run_timers());
    }

    #[inline]
    pub(crate) fn node(&mut self) -> &mut Node {
        on_card!(&mut self.0, card => &mut card.core.ports.node)
    }

    #[inline]
    fn ports(&self) -> &Ports {
        on_card!(&self.0, card => &card.core.ports)
    }

    /// Those that the card has.
    pub(crate) fn port_numbers(&self) -> impl Iterator<Item = u8> + use<> {
        self.ports().numbers()
    }

    /// Each GUID of a virtual port, with that of its physical port.
    pub(crate) fn virtual_ports(&self) -> impl Iterator<Item = (u64, u64)> {
        let ports = self.port_numbers().map(|number| &self.ports().node[number]);
        ports.flat_map(|port| port.virtual_guids.iter().map(|&guid| (guid, port.guids[0])))
    }

    /// The fastest that its InfiniBand links run.
    pub(crate) fn top_rate(&self) -> LinkRate {
        on_card!(&self.0, card => card.top_rate())
    }

    /// What a port is now.
    #[inline]
    pub(crate) fn link(&self, port: u8) -> Link {
        self.ports().link(port)
    }

    #[inline]
    pub(crate) fn has_carrier(&self, port: u8) -> bool {
        self.ports().has_carrier(port)
    }

    pub(crate) fn is_unplugged(&self, port: u8) -> bool {
        self.board().is_unplugged(port)
    }

    /// Pulls a port's Ethernet cable, or puts it back.
    pub(crate) fn unplug(&mut self, port: u8, is_unplugged: bool) {
        on_card!(&mut self.0, card => ports::unplug(&mut card.core, port, is_unplugged));
    }

    /// Call it after a change to a link of [`Self::node`].
    pub(crate) fn report_port_changes(&mut self) {
        on_card!(&mut self.0, card => ports::report_changes(&mut card.core));
    }

    pub(crate) fn count_corrupt_frame(&mut self, port: u8) {
        on_card!(&mut self.0, card => card.core.adapter.count_corrupt_frame(port));
    }

    /// The PF, if there is no such QP.
    pub(crate) fn owner_of(&self, qpn: Qpn) -> Function {
        on_card!(&self.0, card => card.qps.get(qpn).map_or(Function::PF, |qp| qp.endpoint.owner))
    }

    /// For the next turn, when no packet borrows from the card any more.
    pub(crate) fn inject_later(&mut self, injection: Injection) {
        self.board_mut().hooks.injections.push(injection);
    }

    /// Lets go of what hooks hold under `tag`. Returns how many that is.
    pub(crate) fn release(&mut self, tag: u32) -> usize {
        on_card!(&mut self.0, card => card.core.withheld.release(tag, card.core.schedule.now))
    }

    /// What hooks keep waiting in the card.
    pub(crate) fn kept(&self) -> Vec<(Stay, Kind)> {
        on_card!(&self.0, card => card.core.withheld.kinds())
    }

    /// The opcode and modifier of each command that the driver has posted, and has no answer to.
    pub(crate) fn open_commands(&self) -> Vec<(Code, u32)> {
        on_card!(&self.0, card => Firmware::open_commands(card))
    }

    pub(crate) fn census(&self) -> Vec<(ObjectKind, usize)> {
        on_card!(&self.0, card => Firmware::census(card))
    }

    /// How long a table is, if the guest can make it long. It costs far less than the rows.
    pub(crate) fn dump_len(&self, what: Dump) -> usize {
        on_card!(&self.0, card => Firmware::dump_len(card, what))
    }

    pub(crate) fn dump(&self, what: Dump) -> Vec<Value> {
        on_card!(&self.0, card => Firmware::dump(card, what))
    }
}
