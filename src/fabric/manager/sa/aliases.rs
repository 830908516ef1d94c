//! Alias GUIDs (15.2.5.18): the further GUIDs of a port, which its virtual functions go by.

use std::collections::{BTreeMap, BTreeSet};

use super::Administrator;
use super::Query;
use crate::fabric::manager::smps::{Job, Smp, Smps};
use crate::fabric::manager::subnet::{PortId, Subnet};
use crate::ib::Headers;
use crate::ib::attributes::PortInfo;
use crate::ib::mad::{Method, SmpData, Status, smp};
use crate::ib::sa::{self, GuidInfoRecord};
use crate::layout::Layout;

const PER_BLOCK: u8 = 8;
const LID_AND_BLOCK: u64 = 0b11;
const FIRST_GUID_COMPONENT: u8 = 4;
/// Locally administered, so that it is no card's own.
const ASSIGNED_BASE: u64 = 0x0202_c9a0_0000_0000;

#[derive(Default)]
pub struct Aliases {
    /// By the port's own GUID and the index in its table.
    by_place: BTreeMap<(u64, u8), u64>,
    ports: BTreeMap<u64, u64>,
    /// Ports, and the blocks of their tables that are out of date.
    stale: BTreeSet<(u64, u8)>,
    assigned: u32,
    /// GUIDs that a card has given its own virtual ports, each with the physical port's.
    virtual_ports: BTreeMap<u64, u64>,
}

impl Aliases {
    /// Zero removes the alias.
    fn set(&mut self, place: (u64, u8), alias: u64) {
        if let Some(old) = self.by_place.remove(&place) {
            self.ports.remove(&old);
        }
        if alias != 0 {
            self.by_place.insert(place, alias);
            self.ports.insert(alias, place.0);
        }
    }

    /// The GUID itself, unless it is an alias.
    pub fn port_guid(&self, guid: u64) -> u64 {
        let port = self
            .ports
            .get(&guid)
            .or_else(|| self.virtual_ports.get(&guid));
        port.copied().unwrap_or(guid)
    }

    pub fn set_virtual_ports(&mut self, ports: impl Iterator<Item = (u64, u64)>) {
        self.virtual_ports = ports.collect();
    }

    pub fn is_virtual(&self, guid: u64) -> bool {
        self.virtual_ports.contains_key(&guid)
    }

    /// `stays` takes a port's GUID and an alias of it.
    pub fn keep(&mut self, stays: impl Fn(u64, u64) -> bool) {
        self.by_place
            .retain(|&(port, _), &mut alias| stays(port, alias));
        self.ports.retain(|&alias, &mut port| stays(port, alias));
    }

    fn record(&self, subnet: &Subnet, id: PortId, block: u8) -> GuidInfoRecord {
        let port = &subnet[id];
        let mut record = GuidInfoRecord::default()
            .with(GuidInfoRecord::LID, port.lid)
            .with(GuidInfoRecord::BLOCK, block);
        for entry in 0..PER_BLOCK {
            let index = block * PER_BLOCK + entry;
            let guid = if index == 0 {
                Some(&port.guid)
            } else {
                self.by_place.get(&(port.guid, index))
            };
            record.put(
                GuidInfoRecord::offset(entry),
                &guid.unwrap_or(&0).to_be_bytes(),
            );
        }
        record
    }

    /// The blocks that hold a GUID.
    pub fn records(&self, subnet: &Subnet) -> impl Iterator<Item = Vec<u8>> {
        let blocks = move |&id: &PortId| {
            let guid = subnet[id].guid;
            let aliases = self.by_place.range((guid, 0)..=(guid, u8::MAX));
            let mut blocks = Vec::from_iter(
                [0].into_iter()
                    .chain(aliases.map(|(&(_, index), _)| index / PER_BLOCK)),
            );
            blocks.dedup();
            blocks
                .into_iter()
                .map(move |block| self.record(subnet, id, block).0.to_vec())
        };
        subnet.end_ports.iter().flat_map(blocks)
    }

    /// A block is written again only once the last write has ended, so a flood of changes queues no SMPs.
    pub fn program(&mut self, subnet: &Subnet, smps: &mut Smps) {
        let is_free = |&(port, block): &(u64, u8)| !smps.awaits(Job::Aliases(port, block));
        for (port, block) in Vec::from_iter(self.stale.iter().copied().filter(is_free)) {
            self.stale.remove(&(port, block));
            if let Some(id) = subnet.with_guid(port) {
                let table: SmpData = self
                    .record(subnet, id, block)
                    .part(GuidInfoRecord::offset(0));
                let job = Job::Aliases(port, block);
                smps.push(Smp::set(
                    job,
                    subnet.path_to(id),
                    smp::GUID_INFO,
                    block.into(),
                    table,
                ));
            }
        }
    }
}

impl Administrator<'_> {
    /// Zero asks the SM to choose. An entry that it refuses comes back as zero.
    pub(super) fn change_aliases(
        &mut self,
        headers: &Headers,
        method: Method,
        query: &Query,
    ) -> Result<GuidInfoRecord, Status> {
        let asked: GuidInfoRecord = query.record();
        if !query.has_all(LID_AND_BLOCK) {
            return Err(sa::INSUFFICIENT_COMPONENTS);
        }
        let (lid, block) = (
            asked.get(GuidInfoRecord::LID),
            asked.get(GuidInfoRecord::BLOCK),
        );
        // This catches mistakes only: QP1 may give any SLID.
        let id = self
            .subnet
            .with_lid(lid)
            .filter(|_| lid == headers.lrh.slid)
            .ok_or(sa::REQUEST_INVALID)?;
        let (port, size) = (
            self.subnet[id].guid,
            self.subnet[id].info.get(PortInfo::GUID_CAP),
        );
        if block >= size / PER_BLOCK || block == 0 && query.has_all(1 << FIRST_GUID_COMPONENT) {
            return Err(sa::REQUEST_INVALID);
        }
        let mut refused = Vec::new();
        for entry in
            (0..PER_BLOCK).filter(|entry| query.has_all(1 << (FIRST_GUID_COMPONENT + entry)))
        {
            let place = (port, block * PER_BLOCK + entry);
            let old = self.registry.aliases.by_place.get(&place).copied();
            let alias = match u64::from_be_bytes(asked.part(GuidInfoRecord::offset(entry))) {
                _ if method == Method::Delete => 0,
                0 => old.unwrap_or_else(|| {
                    self.registry.aliases.assigned = self.registry.aliases.assigned.wrapping_add(1);
                    ASSIGNED_BASE | u64::from(self.registry.aliases.assigned)
                }),
                alias => alias,
            };
            if old == Some(alias) {
                continue;
            }
            if alias != 0 && self.port_of(alias).is_some() {
                refused.push(entry);
                continue;
            }
            if let Some(old) = old {
                self.registry.groups.leave_all(port, old);
            }
            self.registry.aliases.set(place, alias);
        }
        let mut record = self.registry.aliases.record(self.subnet, id, block);
        self.registry.aliases.stale.insert((port, block));
        refused
            .into_iter()
            .for_each(|entry| record.put(GuidInfoRecord::offset(entry), &0u64));
        Ok(record)
    }
}
