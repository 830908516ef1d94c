//! Multicast groups and their members (15.2.5.17).

use std::collections::{BTreeMap, BTreeSet};

use super::admin::{Query, selects};
use super::{Policy, TIMEOUT};
use crate::fabric::forwarding::MULTICAST_CAP;
use crate::ib::mad::Status;
use crate::ib::sa::{self, McMemberRecord, join, selector};
use crate::ib::{Gid, Layout, Lid, LinkRate, Mtu, PKey};

use McMemberRecord as R;

/// The size in bits of each component of the record.
pub(super) const COMPONENTS: &[usize] =
    &[128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 1];
const MGID: u64 = 1 << 0;
const PORT_GID: u64 = 1 << 1;
const QKEY: u64 = 1 << 2;
const MTU: u32 = 5;
const TCLASS: u64 = 1 << 6;
const PKEY: u64 = 1 << 7;
const RATE: u32 = 9;
const SL_AND_FLOW_LABEL: u64 = 3 << 12;
const JOIN_STATE: u64 = 1 << 16;

const LINK_LOCAL: u8 = 2;
/// As OpenSM's groups by default: 2048 bytes and 10 Gb/s, and IPoIB's Q_Key.
const DEFAULT_MTU: u8 = 4;
const DEFAULT_RATE: u8 = 3;
const IPOIB_QKEY: u32 = 0x0b1b;

struct Group {
    record: McMemberRecord,
    /// JoinState by port GUID.
    members: BTreeMap<u64, u8>,
    /// A partition's broadcast group lasts with no members.
    is_permanent: bool,
}

/// The receivers of some groups, by each one's place in a block of 32 MLIDs.
type Block = Vec<(usize, Vec<u64>)>;

#[derive(Default)]
pub(super) struct Groups {
    /// By MLID, counted from the first.
    groups: BTreeMap<u16, Group>,
    by_gid: BTreeMap<Gid, u16>,
    /// Blocks whose tables in the switches are out of date.
    stale: BTreeSet<u16>,
}

fn mgid(record: &McMemberRecord) -> Gid {
    Gid {
        prefix: record.get(R::MGID_PREFIX),
        guid: record.get(R::MGID_GUID),
    }
}

impl Groups {
    /// With IPoIB's broadcast group for each partition (RFC 4391).
    pub fn new(policy: &Policy) -> Self {
        let mut groups = Self::default();
        let pkeys = policy
            .partitions
            .iter()
            .map(|partition| partition.pkey | PKey::FULL)
            .filter(|&pkey| pkey != PKey::DEFAULT.0);
        for (index, pkey) in (0..MULTICAST_CAP).zip([PKey::DEFAULT.0].into_iter().chain(pkeys)) {
            let record = R::default()
                .with(R::MGID_PREFIX, 0xff12_401b << 32 | u64::from(pkey) << 16)
                .with(R::MGID_GUID, 0xffff_ffff)
                .with(R::QKEY, IPOIB_QKEY)
                .with(R::PKEY, PKey(pkey))
                .with(R::MTU, DEFAULT_MTU)
                .with(R::RATE, DEFAULT_RATE);
            groups.insert(index, record, true);
        }
        groups
    }

    fn insert(&mut self, index: u16, mut record: McMemberRecord, is_permanent: bool) {
        for field in [R::MTU_SELECTOR, R::RATE_SELECTOR, R::LIFE_SELECTOR] {
            record.set(field, selector::EXACTLY);
        }
        let record = record
            .with(R::MLID, Lid(Lid::FIRST_MULTICAST.0 + index))
            .with(R::LIFE, TIMEOUT)
            .with(R::SCOPE, record.0[1] & 0xf)
            .with(R::PORT_PREFIX, 0)
            .with(R::PORT_GUID, 0)
            .with(R::JOIN_STATE, 0);
        self.by_gid.insert(mgid(&record), index);
        self.groups.insert(
            index,
            Group {
                record,
                members: BTreeMap::new(),
                is_permanent,
            },
        );
    }

    fn create(&mut self, query: &Query, mut record: McMemberRecord) -> Result<u16, Status> {
        if !query.has_all(QKEY | PKEY | TCLASS | SL_AND_FLOW_LABEL) {
            return Err(sa::INSUFFICIENT_COMPONENTS);
        }
        if record.get(R::JOIN_STATE) & (join::FULL | join::SEND_ONLY_FULL) == 0 {
            return Err(sa::REQUEST_INVALID);
        }
        let index = (0..MULTICAST_CAP)
            .find(|index| !self.groups.contains_key(index))
            .ok_or(sa::NO_RESOURCES)?;
        // With no MGID asked for, the SA makes one up under its own signature.
        if mgid(&record) == Gid::default() {
            record.set(
                R::MGID_PREFIX,
                (0xff10 | u64::from(LINK_LOCAL)) << 48 | 0xa01b_fe80 << 16,
            );
            record.set(R::MGID_GUID, index.into());
        }
        if record.0[0] != 0xff || self.by_gid.contains_key(&mgid(&record)) {
            return Err(sa::INVALID_GID);
        }
        let fits = |&mtu: &u8| {
            selects(
                query.selector(MTU, record.get(R::MTU_SELECTOR)),
                mtu,
                record.get(R::MTU),
            )
        };
        let mtu = [DEFAULT_MTU]
            .into_iter()
            .chain((Mtu::MIN.code()..=Mtu::MAX.code()).rev())
            .find(fits);
        let asked = LinkRate::sa_megabits(record.get(R::RATE));
        let fits = |&code: &u8| {
            selects(
                query.selector(RATE, record.get(R::RATE_SELECTOR)),
                LinkRate::sa_megabits(code),
                asked,
            )
        };
        let rate = [DEFAULT_RATE].into_iter().chain(2..=24).find(fits);
        let (mtu, rate) = mtu.zip(rate).ok_or(sa::REQUEST_INVALID)?;
        self.insert(index, record.with(R::MTU, mtu).with(R::RATE, rate), false);
        Ok(index)
    }

    /// `pkeys` is the table of the port that joins.
    pub fn join(&mut self, query: &Query, pkeys: &[PKey]) -> Result<McMemberRecord, Status> {
        let mut asked: McMemberRecord = query.record();
        if !query.has_all(PORT_GID | JOIN_STATE) {
            return Err(sa::INSUFFICIENT_COMPONENTS);
        }
        if !query.has_all(MGID) {
            asked = asked.with(R::MGID_PREFIX, 0).with(R::MGID_GUID, 0);
        }
        let known = self.by_gid.get(&mgid(&asked)).copied();
        let own = known.map_or(asked, |index| self.groups[&index].record);
        let partition = own.get(R::PKEY).partition();
        let is_member = pkeys.iter().any(|pkey| pkey.partition() == partition)
            || known.is_none() && !query.has_all(PKEY);
        let agrees = (!query.has_all(QKEY) || asked.get(R::QKEY) == own.get(R::QKEY))
            && (!query.has_all(PKEY) || asked.get(R::PKEY).partition() == partition)
            && (known.is_none()
                || selects(
                    query.selector(MTU, asked.get(R::MTU_SELECTOR)),
                    own.get(R::MTU),
                    asked.get(R::MTU),
                ));
        if !is_member || !agrees || asked.get(R::JOIN_STATE) == 0 {
            return Err(sa::REQUEST_INVALID);
        }
        let index = known.map_or_else(|| self.create(query, asked), Ok)?;
        self.stale.insert(index / 32);
        let group = self.groups.get_mut(&index).ok_or(sa::NO_RESOURCES)?;
        let state = group.members.entry(asked.get(R::PORT_GUID)).or_default();
        *state |= asked.get(R::JOIN_STATE);
        Ok(membership(group.record, asked.get(R::PORT_GUID), *state))
    }

    pub fn leave(&mut self, query: &Query) -> Result<McMemberRecord, Status> {
        let asked: McMemberRecord = query.record();
        if !query.has_all(MGID | PORT_GID | JOIN_STATE) {
            return Err(sa::INSUFFICIENT_COMPONENTS);
        }
        let (guid, leaving) = (asked.get(R::PORT_GUID), asked.get(R::JOIN_STATE));
        let index = *self.by_gid.get(&mgid(&asked)).ok_or(sa::REQUEST_INVALID)?;
        let group = self.groups.get_mut(&index).ok_or(sa::REQUEST_INVALID)?;
        let state = group
            .members
            .get_mut(&guid)
            .filter(|state| **state & leaving != 0)
            .ok_or(sa::REQUEST_INVALID)?;
        *state &= !leaving;
        let record = membership(group.record, guid, leaving);
        self.tidy(index, |_| true);
        Ok(record)
    }

    /// Drops the members whose ports fail `is_present`, and marks every table as stale.
    pub fn keep(&mut self, is_present: impl Fn(u64) -> bool) {
        Vec::from_iter(self.groups.keys().copied())
            .into_iter()
            .for_each(|index| self.tidy(index, &is_present));
    }

    /// A group ends with its last full member.
    fn tidy(&mut self, index: u16, is_present: impl Fn(u64) -> bool) {
        let Some(group) = self.groups.get_mut(&index) else {
            return;
        };
        self.stale.insert(index / 32);
        group
            .members
            .retain(|&guid, state| *state != 0 && is_present(guid));
        if !group.is_permanent
            && group
                .members
                .values()
                .all(|state| state & (join::FULL | join::SEND_ONLY_FULL) == 0)
        {
            self.by_gid.remove(&mgid(&group.record));
            self.groups.remove(&index);
        }
    }

    pub fn pop_stale_block(&mut self) -> Option<(u16, Block)> {
        let block = self.stale.pop_first()?;
        let receivers = |(index, group): (&u16, &Group)| {
            let receiving = group
                .members
                .iter()
                .filter(|&(_, state)| state & (join::FULL | join::NON_MEMBER) != 0);
            (
                usize::from(index % 32),
                receiving.map(|(&guid, _)| guid).collect(),
            )
        };
        Some((
            block,
            self.groups
                .range(32 * block..32 * (block + 1))
                .map(receivers)
                .collect(),
        ))
    }

    /// One for each group, or if the query is about members, for each of those.
    pub fn records(&self, query: &Query) -> Vec<McMemberRecord> {
        let by_member = query.is_trusted || query.has_all(PORT_GID) || query.has_all(JOIN_STATE);
        let records = |group: &Group| match by_member && !group.members.is_empty() {
            true => group
                .members
                .iter()
                .map(|(&guid, &state)| membership(group.record, guid, state))
                .collect(),
            false => vec![group.record],
        };
        self.groups.values().flat_map(records).collect()
    }
}

fn membership(group: McMemberRecord, guid: u64, state: u8) -> McMemberRecord {
    group
        .with(R::PORT_PREFIX, Gid::LINK_LOCAL_PREFIX)
        .with(R::PORT_GUID, guid)
        .with(R::JOIN_STATE, state)
}
