//! A sweep: discover, give out LIDs, keys and routes, then activate. Each phase
//! ends when its SMPs are answered or given up on.

use std::time::Duration;

use super::smps::Smp;
use super::subnet::{PortId, Subnet};
use super::{SM_LID, SubnetManager, TIMEOUT};
use crate::fabric::forwarding::NO_PORT;
use crate::ib::attributes::{NodeInfo, PhysicalState, PortInfo, PortState, SwitchInfo};
use crate::ib::mad::{Mad, SmpData, Status, smp};
use crate::ib::{Gid, Layout, Lid, PKey};

use PortInfo as P;

/// After a sweep in which something did not answer.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub(super) enum Phase {
    Idle,
    /// The SA goes on answering from the old picture meanwhile.
    Discovering(Subnet),
    Configuring,
}

impl SubnetManager {
    pub(super) fn sweep_later(&mut self, now: Duration) {
        self.next_sweep
            .get_or_insert(now.saturating_add(RETRY_INTERVAL));
    }

    pub(super) fn continue_sweep(&mut self, now: Duration) {
        while self.smps.is_idle() {
            match std::mem::replace(&mut self.phase, Phase::Idle) {
                Phase::Idle if self.next_sweep.take_if(|&mut due| due <= now).is_some() => {
                    self.phase = Phase::Discovering(Subnet::default());
                    self.smps.push(Smp::probe([].into(), None));
                }
                Phase::Discovering(found) => {
                    self.phase = Phase::Configuring;
                    self.subnet = found;
                    self.configure();
                }
                Phase::Configuring => self.activate(),
                // Multicast tables wait for the rest, so a flood of joins queues no SMPs.
                Phase::Idle if self.program_multicast() => {}
                Phase::Idle => return,
            }
        }
    }

    fn picture(&mut self) -> &mut Subnet {
        match &mut self.phase {
            Phase::Discovering(found) => found,
            _ => &mut self.subnet,
        }
    }

    pub(super) fn ask(
        &mut self,
        about: PortId,
        attribute: u16,
        modifier: u32,
        data: Option<SmpData>,
    ) {
        let path = self.picture().path_to(about);
        self.smps.push(Smp {
            path,
            attribute,
            modifier,
            data,
            about: Some(about),
        });
    }

    /// A Set outside of a sweep, whose answer matters to nobody.
    pub(super) fn tell(&mut self, id: PortId, attribute: u16, modifier: u32, data: SmpData) {
        self.smps.push(Smp {
            path: self.subnet.path_to(id),
            attribute,
            modifier,
            data: Some(data),
            about: None,
        });
    }

    pub(super) fn on_response(&mut self, response: &Mad, now: Duration) {
        let Some(request) = self.smps.answered(response) else {
            return;
        };
        if response.get(Mad::STATUS) != Status::Success {
            return self.sweep_later(now);
        }
        let data: SmpData = response.part(Mad::DATA);
        match (request.attribute, request.about) {
            (smp::NODE_INFO, _) => self.on_node_info(&request, NodeInfo(data)),
            (smp::PORT_INFO, Some(id)) => self.on_port_info(id, PortInfo(data)),
            (smp::SWITCH_INFO, Some((node, _))) => {
                self.picture().nodes[node].switch_info = SwitchInfo(data)
            }
            (smp::NODE_DESCRIPTION, Some((node, _))) => {
                self.picture().nodes[node].description = data
            }
            _ => {}
        }
    }

    fn on_node_info(&mut self, request: &Smp, info: NodeInfo) {
        let Some(((node, port), is_new)) = self.picture().add(request.about, &request.path, info)
        else {
            return;
        };
        if !self.picture().nodes[node].is_switch() {
            self.ask((node, port), smp::PORT_INFO, port.into(), None);
        } else if is_new {
            self.ask((node, 0), smp::SWITCH_INFO, 0, None);
            for port in 0..=info.get(NodeInfo::NUM_PORTS) {
                self.ask((node, port), smp::PORT_INFO, port.into(), None);
            }
        }
        if is_new {
            self.ask((node, port), smp::NODE_DESCRIPTION, 0, None);
        }
    }

    fn on_port_info(&mut self, id: PortId, info: PortInfo) {
        self.picture()[id].info = info;
        let Phase::Discovering(found) = &self.phase else {
            return;
        };
        let leads_on =
            id.1 != 0 && info.get(P::PORT_STATE) > PortState::Down && found[id].peer.is_none();
        if leads_on && found.nodes[id.0].path.len() < Mad::MAX_HOPS.into() {
            self.smps.push(Smp::probe(found.path_through(id), Some(id)));
        }
    }

    fn assign_lids(&mut self) {
        let subnet = &mut self.subnet;
        // Absent ports keep their LIDs until the others need them.
        if self.lids.len() + subnet.end_ports.len() >= Lid::FIRST_MULTICAST.0.into() {
            self.lids
                .retain(|&guid, _| subnet.with_guid(guid).is_some());
        }
        let taken: rustc_hash::FxHashSet<u16> = self.lids.values().map(|lid| lid.0).collect();
        let mut free = (SM_LID.0..Lid::FIRST_MULTICAST.0)
            .filter(|lid| !taken.contains(lid))
            .map(Lid);
        for id in subnet.end_ports.clone() {
            subnet[id].lid = *self
                .lids
                .entry(subnet[id].guid)
                .or_insert_with(|| free.next().unwrap_or_default());
        }
    }

    /// An end port's table. A switch is in the default partition only.
    pub(super) fn pkeys(&self, (node, _): PortId) -> Vec<PKey> {
        let node = &self.subnet.nodes[node];
        if node.is_switch() {
            vec![PKey::DEFAULT]
        } else {
            self.policy.pkeys(self.guests.get(&node.guid()).copied())
        }
    }

    fn configure(&mut self) {
        self.assign_lids();
        self.subnet.route();
        // A port that has gone, or has started afresh, is in no group and has no alias.
        let subnet = &self.subnet;
        let has_stayed = |guid| {
            subnet
                .with_guid(guid)
                .is_some_and(|id| subnet[id].info.get(P::PORT_STATE) > PortState::Initialize)
        };
        self.aliases.keep(has_stayed);
        self.groups
            .keep(|guid| has_stayed(self.aliases.port_guid(guid)));

        for node in Vec::from_iter(self.subnet.switches().map(|(node, _)| node)) {
            let switch = &self.subnet.nodes[node];
            let (routes, info) = (switch.routes.clone(), switch.switch_info);
            let top = u16::try_from(routes.len() - 1).unwrap_or(0);
            self.ask(
                (node, 0),
                smp::SWITCH_INFO,
                0,
                Some(info.with(SwitchInfo::LINEAR_FDB_TOP, top).0),
            );
            for (block, ports) in (0..).zip(routes.chunks(64)) {
                let mut data = [NO_PORT; _];
                data[..ports.len()].copy_from_slice(ports);
                self.ask((node, 0), smp::LINEAR_FORWARDING_TABLE, block, Some(data));
            }
        }
        for id in self.live_ports() {
            self.configure_port(id);
        }
    }

    /// Every port that has a link or a LID.
    fn live_ports(&self) -> Vec<PortId> {
        let is_live = |&id: &PortId| {
            let port = &self.subnet[id];
            port.info.get(P::PORT_STATE) > PortState::Down
                && (port.peer.is_some() || port.lid != Lid::UNASSIGNED)
        };
        self.subnet.ports().filter(is_live).collect()
    }

    fn configure_port(&mut self, id: PortId) {
        let (port, is_switch) = (&self.subnet[id], self.subnet.nodes[id.0].is_switch());
        let is_fresh = port.info.get(P::PORT_STATE) == PortState::Initialize;
        let mut info = port.info;
        if port.lid != Lid::UNASSIGNED {
            info = info
                .with(P::LID, port.lid)
                .with(P::LMC, 0)
                .with(P::M_KEY, 0)
                .with(P::MASTER_SM_LID, SM_LID)
                .with(P::GID_PREFIX, Gid::LINK_LOCAL_PREFIX)
                .with(P::SUBNET_TIMEOUT, TIMEOUT)
                .with(P::CLIENT_REREGISTER, is_fresh && !is_switch);
        }
        // A CA's keys go in its own table, and in that of the switch port that polices it.
        let owner = if is_switch {
            port.peer
                .filter(|peer| !self.subnet.nodes[peer.0].is_switch())
        } else {
            Some(id)
        };
        let pkeys = owner
            .filter(|_| !self.policy.partitions.is_empty())
            .map(|owner| self.pkeys(owner));
        let enforces = is_switch && pkeys.is_some();
        info = info
            .with(P::ENFORCE_INBOUND, enforces)
            .with(P::ENFORCE_OUTBOUND, enforces);
        let is_changed = info != port.info;
        for (block, pkeys) in (0..).zip(pkeys.unwrap_or_default().chunks(32)) {
            let mut data = [0; _];
            data.as_chunks_mut()
                .0
                .iter_mut()
                .zip(pkeys)
                .for_each(|(entry, pkey)| *entry = pkey.0.to_be_bytes());
            self.ask(
                id,
                smp::PKEY_TABLE,
                u32::from(id.1) << 16 | block,
                Some(data),
            );
        }
        if is_fresh || is_changed {
            self.set_port(
                id,
                info,
                if is_fresh {
                    PortState::Armed
                } else {
                    PortState::NoChange
                },
            );
        }
    }

    fn set_port(&mut self, id: PortId, info: PortInfo, state: PortState) {
        let info = info
            .with(P::PORT_STATE, state)
            .with(P::PHYSICAL_STATE, PhysicalState::NoChange);
        self.ask(id, smp::PORT_INFO, id.1.into(), Some(info.0));
    }

    fn activate(&mut self) {
        for id in self.live_ports() {
            let info = self.subnet[id].info.with(P::CLIENT_REREGISTER, false);
            if info.get(P::PORT_STATE) == PortState::Armed {
                self.set_port(id, info, PortState::Active);
                // Until it knew its SM, a card could not tell of a new description.
                if !self.subnet.nodes[id.0].is_switch() {
                    self.ask(id, smp::NODE_DESCRIPTION, 0, None);
                }
            }
        }
    }

    /// Writes one stale block of the multicast tables to every switch. Returns false if none is stale.
    fn program_multicast(&mut self) -> bool {
        let Some((block, groups)) = self.groups.pop_stale_block() else {
            return false;
        };
        let mut tables = std::collections::BTreeMap::new();
        for (node, switch) in self.subnet.switches() {
            tables.extend(
                (0..=switch.info.get(NodeInfo::NUM_PORTS) / 16)
                    .map(|position| ((node, position), [[0; 2]; 32])),
            );
        }
        for (entry, receivers) in groups {
            for (node, port) in self
                .subnet
                .multicast_tree(receivers.into_iter().filter_map(|guid| self.port_of(guid)))
            {
                let mask = &mut tables.entry((node, port / 16)).or_insert([[0; 2]; 32])[entry];
                *mask = (u16::from_be_bytes(*mask) | 1 << (port % 16)).to_be_bytes();
            }
        }
        for ((node, position), masks) in tables {
            self.ask(
                (node, 0),
                smp::MULTICAST_FORWARDING_TABLE,
                u32::from(position) << 28 | u32::from(block),
                Some(zerocopy::transmute!(masks)),
            );
        }
        true
    }
}
