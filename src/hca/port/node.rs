//! A channel adapter or a switch, as management sees it.

use std::ops::{Index, IndexMut};

use super::Port;
use super::link::{FDR, LinkTerms};
use crate::ib::Layout;
use crate::ib::attributes::{NodeInfo, NodeType, PhysicalState, PortInfo, PortState};
use crate::ib::mad::SmpData;

pub(crate) struct Identity<'a> {
    pub guid: u64,
    pub vendor_oui: u32,
    pub device_id: u16,
    pub description: &'a str,
    pub capability_mask: u32,
}

pub(crate) struct Node {
    pub(super) info: NodeInfo,
    pub description: SmpData,
    /// By number. A channel adapter's port 0 is never used.
    pub(super) ports: Vec<Port>,
    /// Ports whose cable the fabric has yet to train again.
    retrain: Vec<u8>,
}

impl Node {
    pub const CA_TABLE_SIZE: u8 = 128;
    const SWITCH_PKEYS: u16 = 8;

    /// The ports' GUIDs follow the node's, and the system image's follows theirs.
    pub fn channel_adapter(id: &Identity, ports: u8) -> Self {
        let pkeys = Self::CA_TABLE_SIZE.into();
        let mut node = Self::new(NodeType::ChannelAdapter, id, ports, pkeys, |number| {
            Port::new().addressable(
                id.guid + u64::from(number),
                Self::CA_TABLE_SIZE,
                pkeys,
                id.capability_mask,
            )
        });
        node.info
            .set(NodeInfo::SYSTEM_IMAGE_GUID, id.guid + u64::from(ports) + 1);
        node
    }

    pub fn switch(id: &Identity, ports: u8) -> Self {
        let mut node = Self::new(NodeType::Switch, id, ports, Self::SWITCH_PKEYS, |_| Port {
            powered: true,
            ..Port::new()
        });
        // A base port 0 has no link of its own, and is always active.
        let mut management =
            Port::new().addressable(id.guid, 1, Self::SWITCH_PKEYS, id.capability_mask);
        management.info.set(PortInfo::PORT_STATE, PortState::Active);
        management
            .info
            .set(PortInfo::PHYSICAL_STATE, PhysicalState::LinkUp);
        management.info.set(PortInfo::LINK_SPEED_ACTIVE, 4);
        management.info.set(PortInfo::LINK_SPEED_EXT_ACTIVE, FDR);
        node[0] = management;
        node
    }

    fn new(
        kind: NodeType,
        id: &Identity,
        ports: u8,
        pkeys: u16,
        port: impl Fn(u8) -> Port,
    ) -> Self {
        let info = NodeInfo::default()
            .with(NodeInfo::BASE_VERSION, 1)
            .with(NodeInfo::CLASS_VERSION, 1)
            .with(NodeInfo::NODE_TYPE, kind)
            .with(NodeInfo::NUM_PORTS, ports)
            .with(NodeInfo::SYSTEM_IMAGE_GUID, id.guid)
            .with(NodeInfo::NODE_GUID, id.guid)
            .with(NodeInfo::PARTITION_CAP, pkeys)
            .with(NodeInfo::DEVICE_ID, id.device_id)
            .with(NodeInfo::VENDOR_ID, id.vendor_oui);
        let mut description = [0; _];
        description
            .iter_mut()
            .zip(id.description.bytes())
            .for_each(|(to, from)| *to = from);
        Self {
            info,
            description,
            ports: (0..=ports).map(port).collect(),
            retrain: (1..=ports).collect(),
        }
    }

    pub(super) fn kind(&self) -> NodeType {
        self.info.get(NodeInfo::NODE_TYPE)
    }

    pub(super) fn is_switch(&self) -> bool {
        self.kind() == NodeType::Switch
    }

    pub fn num_ports(&self) -> u8 {
        self.info.get(NodeInfo::NUM_PORTS)
    }

    /// Whether `number` is a port that takes a cable.
    pub fn has_port(&self, number: u8) -> bool {
        (1..=self.num_ports()).contains(&number)
    }

    /// The port whose addresses and M_Key speak for a MAD that came in on `arrival`.
    pub(super) fn end_port(&self, arrival: u8) -> u8 {
        if self.is_switch() { 0 } else { arrival }
    }

    pub fn set_powered(&mut self, number: u8, powered: bool) {
        if std::mem::replace(&mut self[number].powered, powered) != powered {
            self.request_retrain(number);
        }
    }

    pub(super) fn request_retrain(&mut self, number: u8) {
        if !self.retrain.contains(&number) {
            self.retrain.push(number);
        }
    }

    pub fn pop_retrain(&mut self) -> Option<u8> {
        self.retrain.pop()
    }

    /// Takes a link down and, given terms, up again. Returns whether anything changed.
    pub fn train(&mut self, number: u8, terms: Option<LinkTerms>) -> bool {
        let was_up = self[number].link_down();
        if let Some(terms) = terms {
            self[number].link_up(terms);
        }
        was_up || terms.is_some()
    }
}

impl Index<u8> for Node {
    type Output = Port;
    #[inline]
    fn index(&self, number: u8) -> &Port {
        &self.ports[usize::from(number)]
    }
}

impl IndexMut<u8> for Node {
    #[inline]
    fn index_mut(&mut self, number: u8) -> &mut Port {
        &mut self.ports[usize::from(number)]
    }
}
