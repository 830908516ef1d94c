//! The learning switch that every Ethernet port is cabled to. All of its ports carry every VLAN.

use rustc_hash::FxHashMap;

use super::Fabric;
use super::cables::{Device, End};
use crate::hca::PORTS;
use crate::ib::{Eth, Mac};
use crate::packet::Packet;

const MAX_STATIONS: usize = 1 << 14;

/// Its ports go by what is at their cables' other ends.
#[derive(Default)]
pub(super) struct EthernetSwitch {
    /// By address and VLAN ID.
    stations: FxHashMap<(Mac, u16), End>,
}

impl EthernetSwitch {
    /// Learns where the sender is, and returns where the receiver was last seen.
    #[inline]
    fn look_up(&mut self, from: End, eth: &Eth) -> Option<End> {
        let vlan = eth.vlan.map_or(0, |tag| tag & 0xfff);
        if !eth.smac.is_multicast()
            && self.stations.insert((eth.smac, vlan), from).is_none()
            && self.stations.len() > MAX_STATIONS
        {
            // Nothing is lost but flooding, until the stations that are still there speak again.
            self.stations.clear();
        }
        self.stations.get(&(eth.dmac, vlan)).copied()
    }
}

impl Fabric {
    /// Takes a frame that has left by `from` to its receiver, or else to every other port.
    #[inline]
    pub(super) fn switch_frame(&mut self, from: End, eth: &Eth, packet: &Packet) {
        match self.ethernet.look_up(from, eth) {
            Some(to) if self.has_carrier(to) => self.leave_switch(from, to, packet),
            _ => {
                for node in 0..self.cards.len() {
                    (1..=PORTS)
                        .for_each(|port| self.leave_switch(from, End::card(node, port), packet));
                }
            }
        }
    }

    #[inline]
    fn has_carrier(&self, end: End) -> bool {
        match end.device {
            Device::Card(node) => self.cards[node].has_carrier(end.port),
            Device::Modelled(_) => false,
        }
    }

    #[inline]
    fn leave_switch(&mut self, from: End, to: End, packet: &Packet) {
        if let Device::Card(node) = to.device
            && to != from
            && self.has_carrier(to)
        {
            self.arrive(node, to.port, packet);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ib::Protocol;

    #[test]
    fn a_flood_of_addresses_neither_fills_the_memory_nor_ends_learning() {
        let (mut switch, end) = (EthernetSwitch::default(), End::card(0, 1));
        let mut learn = |number: u64| {
            let (dmac, smac, protocol) = (number.into(), number.into(), Protocol::RoceV1);
            let found = switch.look_up(
                end,
                &Eth {
                    dmac,
                    smac,
                    vlan: None,
                    protocol,
                },
            );
            assert!(switch.stations.len() <= MAX_STATIONS);
            found
        };
        (0..50_000).for_each(|number| _ = learn(number));
        assert_eq!(learn(50_000), Some(end));
    }
}
