//! Shortest unicast routes, and multicast trees. Links here never run out of
//! credits, so no route can deadlock and none needs to be avoided.

use std::collections::VecDeque;

use super::subnet::{PortId, Subnet};
use crate::fabric::forwarding::NO_PORT;

impl Subnet {
    /// Fills in each switch's `routes`. LIDs are spread over equal paths.
    pub fn route(&mut self) {
        let top = self
            .end_ports
            .iter()
            .map(|&id| usize::from(self[id].lid.0))
            .max()
            .unwrap_or(0);
        let switches: Vec<usize> = self.switches().map(|(index, _)| index).collect();
        let mut rank = vec![None; self.nodes.len()];
        switches
            .iter()
            .enumerate()
            .for_each(|(position, &index)| rank[index] = Some(position));
        let neighbours = |&index: &usize| -> Vec<(u8, usize)> {
            self.nodes[index]
                .numbered_ports()
                .filter_map(|(number, port)| Some((number, rank[port.peer?.0]?)))
                .collect()
        };
        let neighbours: Vec<_> = switches.iter().map(neighbours).collect();
        let mut attached = vec![Vec::new(); switches.len()];
        for &id in &self.end_ports {
            let (switch, port) = self.attachment(id);
            if let Some(position) = rank[switch] {
                attached[position].push((usize::from(self[id].lid.0), port));
            }
        }

        let mut routes = vec![vec![NO_PORT; top + 1]; switches.len()];
        let mut nearer = Vec::new();
        for (target, lids) in attached.iter().enumerate() {
            let hops = hops_to(target, &neighbours);
            for (switch, routes) in routes.iter_mut().enumerate() {
                nearer.clear();
                nearer.extend(
                    neighbours[switch]
                        .iter()
                        .filter(|&&(_, next)| hops[next] < hops[switch])
                        .map(|&(port, _)| port),
                );
                for &(lid, last_port) in lids {
                    routes[lid] = if nearer.is_empty() {
                        last_port
                    } else {
                        nearer[lid % nearer.len()]
                    };
                }
            }
        }
        switches
            .into_iter()
            .zip(routes)
            .for_each(|(index, routes)| self.nodes[index].routes = routes);
    }

    /// The ports that a packet leaves by on its way between two end ports, if the routes lead there.
    pub fn trace(&self, from: PortId, to: PortId) -> Option<Vec<PortId>> {
        let mut exits = vec![from];
        let mut at = self.attachment(from).0;
        while from != to && at != to.0 {
            let exit = (at, *self.nodes[at].routes.get(usize::from(self[to].lid.0))?);
            at = self.nodes[at]
                .ports
                .get(usize::from(exit.1))?
                .peer
                .filter(|_| exits.len() <= self.nodes.len())?
                .0;
            exits.push(exit);
        }
        Some(exits)
    }

    /// The switch ports that have a receiver beyond them, on the tree of first discovery.
    /// So a packet from anywhere reaches every receiver, and a port that only sends gets nothing.
    pub fn multicast_tree(&self, receivers: impl Iterator<Item = PortId>) -> Vec<PortId> {
        let mut ports: Vec<PortId> = receivers.map(|id| self.attachment(id)).collect();
        let mut below = vec![0; self.nodes.len()];
        ports.iter().for_each(|&(switch, _)| below[switch] += 1);
        let total = ports.len();
        for (index, switch) in self.switches().rev() {
            let uplink = (index, switch.uplink());
            let Some(parent) = self[uplink].peer.filter(|_| index > 0) else {
                continue;
            };
            below[parent.0] += below[index];
            ports.extend((below[index] > 0).then_some(parent));
            ports.extend((below[index] < total).then_some(uplink));
        }
        ports
    }
}

fn hops_to(target: usize, neighbours: &[Vec<(u8, usize)>]) -> Vec<u16> {
    let mut hops = vec![u16::MAX; neighbours.len()];
    hops[target] = 0;
    let mut queue = VecDeque::from([target]);
    while let Some(switch) = queue.pop_front() {
        for &(_, next) in &neighbours[switch] {
            if hops[next] == u16::MAX {
                hops[next] = hops[switch] + 1;
                queue.push_back(next);
            }
        }
    }
    hops
}
