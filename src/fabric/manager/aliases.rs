//! Alias GUIDs (15.2.5.18): the further GUIDs of a port, which its virtual functions go by.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::SubnetManager;
use super::admin::Query;
use super::subnet::PortId;
use crate::ib::attributes::PortInfo;
use crate::ib::mad::{Method, SmpData, Status, smp};
use crate::ib::sa::{self, GuidInfoRecord};
use crate::ib::{Headers, Layout};

const PER_BLOCK: u8 = 8;
const LID_AND_BLOCK: u64 = 0b11;
const FIRST_GUID_COMPONENT: u8 = 4;
/// Locally administered, so that it is no card's own.
const ASSIGNED_BASE: u64 = 0x0202_c9a0_0000_0000;

#[derive(Default)]
pub(super) struct Aliases {
    /// By the port's own GUID and the index in its table.
    by_place: BTreeMap<(u64, u8), u64>,
    ports: FxHashMap<u64, u64>,
    assigned: u32,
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
        self.ports.get(&guid).copied().unwrap_or(guid)
    }

    pub fn keep(&mut self, is_present: impl Fn(u64) -> bool) {
        self.by_place.retain(|&(port, _), _| is_present(port));
        self.ports.retain(|_, &mut port| is_present(port));
    }
}

impl SubnetManager {
    /// The port that has this GUID, as its own or as an alias.
    pub(super) fn port_of(&self, guid: u64) -> Option<PortId> {
        self.subnet.with_guid(self.aliases.port_guid(guid))
    }

    fn guid_record(&self, id: PortId, block: u8) -> GuidInfoRecord {
        let port = &self.subnet[id];
        let mut record = GuidInfoRecord::default()
            .with(GuidInfoRecord::LID, port.lid)
            .with(GuidInfoRecord::BLOCK, block);
        for entry in 0..PER_BLOCK {
            let index = block * PER_BLOCK + entry;
            let guid = if index == 0 {
                Some(&port.guid)
            } else {
                self.aliases.by_place.get(&(port.guid, index))
            };
            record.put(
                GuidInfoRecord::offset(entry),
                &guid.unwrap_or(&0).to_be_bytes(),
            );
        }
        record
    }

    /// The blocks that hold a GUID.
    pub(super) fn guid_records(&self) -> Vec<Vec<u8>> {
        let blocks = |&id: &PortId| {
            let guid = self.subnet[id].guid;
            let aliases = self.aliases.by_place.range((guid, 0)..=(guid, u8::MAX));
            let mut blocks = Vec::from_iter(
                [0].into_iter()
                    .chain(aliases.map(|(&(_, index), _)| index / PER_BLOCK)),
            );
            blocks.dedup();
            blocks
                .into_iter()
                .map(move |block| self.guid_record(id, block).0.to_vec())
        };
        self.subnet.end_ports.iter().flat_map(blocks).collect()
    }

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
        // A port speaks only for itself.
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
            let old = self.aliases.by_place.get(&place).copied();
            let alias = match u64::from_be_bytes(asked.part(GuidInfoRecord::offset(entry))) {
                _ if method == Method::Delete => 0,
                0 => old.unwrap_or_else(|| {
                    self.aliases.assigned = self.aliases.assigned.wrapping_add(1);
                    ASSIGNED_BASE | u64::from(self.aliases.assigned)
                }),
                alias => alias,
            };
            match alias == 0 || old == Some(alias) || self.port_of(alias).is_none() {
                true => self.aliases.set(place, alias),
                false => refused.push(entry),
            }
        }
        let mut record = self.guid_record(id, block);
        let table: SmpData = record.part(GuidInfoRecord::offset(0));
        self.tell(id, smp::GUID_INFO, block.into(), table);
        refused
            .into_iter()
            .for_each(|entry| record.put(GuidInfoRecord::offset(entry), &0u64));
        Ok(record)
    }
}
