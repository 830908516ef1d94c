//! One flow table. A group's entries share a mask, so one look into a hash table finds the match.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hasher};
use std::ops::RangeInclusive;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::key::{Key, WORDS};
use crate::layout::Layout;
use crate::mlx5::ifc::{MissAction, OuterHeaders, Status, TableType};
use crate::mlx5::objects::Share;

/// A frame may be held against each, so this bounds the work for one table.
const MOST_GROUPS: usize = 1024;
/// Entries of a group that have one value. Only the first can match.
const MOST_TWINS: usize = 256;

/// Where an entry sends a copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Tir(u32),
    Vport(u16),
}

pub struct Entry {
    pub index: u32,
    /// The bits of [`action`](crate::mlx5::ifc::action).
    pub action: u16,
    pub flow_tag: u32,
    pub targets: Box<[Target]>,
    /// Where the frame goes on, at a higher level.
    pub table: Option<u32>,
    pub counters: Box<[u32]>,
    pub header: Option<u32>,
    pub hits: Cell<u64>,
    pub _share: Share,
}

/// The entries that have one value, in the order of their indices.
struct Twins {
    /// The value under each of the mask's words.
    words: Box<[u64]>,
    entries: Vec<Entry>,
}

/// The words of a mask that are not 0: the place of each in a key, and its bits.
struct Words {
    bits: Box<[(usize, u64)]>,
    /// Guests choose the values, so the hash has a secret seed.
    seed: RandomState,
}

impl Words {
    #[inline(always)]
    fn of(&self, key: &Key) -> impl Iterator<Item = u64> {
        self.bits
            .iter()
            .map(|&(index, bits)| key.word(index) & bits)
    }

    #[inline(always)]
    fn hash(&self, words: impl Iterator<Item = u64>) -> u64 {
        let mut hasher = self.seed.build_hasher();
        words.for_each(|word| hasher.write_u64(word));
        hasher.finish()
    }

    /// What finds a key's twins: their hash, and a test.
    #[inline(always)]
    fn seek(&self, key: &Key) -> (u64, impl Fn(&Twins) -> bool) {
        let is_same = |twins: &Twins| {
            self.of(key)
                .zip(&twins.words)
                .all(|(own, &other)| own == other)
        };
        (self.hash(self.of(key)), is_same)
    }

    fn rehash(&self) -> impl Fn(&Twins) -> u64 {
        |twins| self.hash(twins.words.iter().copied())
    }
}

pub struct Group {
    pub id: u32,
    pub indices: RangeInclusive<u32>,
    pub mask: Key,
    words: Words,
    by_value: HashTable<Twins>,
    by_index: BTreeMap<u32, Key>,
    _share: Share,
}

impl Group {
    /// Of the quota, with the least room for entries.
    pub const BYTES: usize = 4096;

    pub fn new(id: u32, indices: RangeInclusive<u32>, mask: Key, share: Share) -> Self {
        // "No C-tag" means no tag of either kind (`__mlx5e_add_vlan_rule`).
        let mut full = mask;
        if mask.outer.get(OuterHeaders::CVLAN_TAG) {
            full.outer.set(OuterHeaders::SVLAN_TAG, true);
        }
        let words = (0..WORDS).map(|index| (index, full.word(index)));
        Self {
            id,
            indices,
            mask,
            words: Words {
                bits: words.filter(|&(_, bits)| bits != 0).collect(),
                seed: RandomState::default(),
            },
            by_value: HashTable::new(),
            by_index: BTreeMap::new(),
            _share: share,
        }
    }

    #[inline(always)]
    fn twins(&self, key: &Key) -> Option<&[Entry]> {
        let (hash, is_same) = self.words.seek(key);
        Some(&self.by_value.find(hash, is_same)?.entries)
    }

    pub fn len(&self) -> usize {
        self.by_index.len()
    }

    /// In no order.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.by_value.iter().flat_map(|twins| &twins.entries)
    }

    /// What an entry matches, under the mask.
    pub fn value(&self, index: u32) -> Option<&Key> {
        self.by_index.get(&index)
    }

    /// Takes the place of any entry that has its index.
    pub fn insert(&mut self, value: &Key, entry: Entry) -> Result<(), Status> {
        let value = value.and(&self.mask);
        let is_new = self.value(entry.index) != Some(&value);
        if is_new
            && self
                .twins(&value)
                .is_some_and(|twins| twins.len() >= MOST_TWINS)
        {
            return Err(Status::ExceedLim);
        }
        entry
            .hits
            .set(self.remove(entry.index).map_or(0, |old| old.hits.get()));
        self.by_index.insert(entry.index, value);
        let (hash, is_same) = self.words.seek(&value);
        let place = self.by_value.entry(hash, is_same, self.words.rehash());
        let twins = place.or_insert_with(|| Twins {
            words: self.words.of(&value).collect(),
            entries: Vec::new(),
        });
        let twins = &mut twins.into_mut().entries;
        twins.reserve_exact(1);
        twins.insert(twins.partition_point(|own| own.index < entry.index), entry);
        Ok(())
    }

    pub fn remove(&mut self, index: u32) -> Option<Entry> {
        let value = self.by_index.remove(&index)?;
        let (hash, is_same) = self.words.seek(&value);
        let mut place = self.by_value.find_entry(hash, is_same).ok()?;
        let twins = &mut place.get_mut().entries;
        let entry = twins.remove(twins.iter().position(|own| own.index == index)?);
        twins.shrink_to_fit();
        if twins.is_empty() {
            place.remove();
        }
        if self.by_value.len() < self.by_value.capacity() / 8 {
            (self.by_value).shrink_to(2 * self.by_value.len(), self.words.rehash());
        }
        Some(entry)
    }
}

/// What becomes of a frame that matches nothing.
#[derive(Clone, Copy)]
pub struct Miss {
    pub action: MissAction,
    /// With [`MissAction::Forward`].
    pub table: Option<u32>,
}

pub struct Table {
    pub kind: TableType,
    /// Of an ACL.
    pub vport: u16,
    pub level: u8,
    pub log_size: u8,
    pub miss: Miss,
    pub misses: Cell<u64>,
    /// In the order of their indices.
    groups: Vec<Group>,
}

impl Table {
    pub fn new(kind: TableType, vport: u16, (level, log_size): (u8, u8)) -> Self {
        Self {
            kind,
            vport,
            level,
            log_size,
            miss: Miss {
                action: MissAction::Default,
                table: None,
            },
            misses: Cell::new(0),
            groups: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    pub fn group_mut(&mut self, test: impl Fn(&Group) -> bool) -> Option<&mut Group> {
        self.groups.iter_mut().find(|group| test(group))
    }

    pub fn add_group(&mut self, group: Group) -> Result<(), Status> {
        let (first, last) = (*group.indices.start(), *group.indices.end());
        let place = self
            .groups
            .partition_point(|own| *own.indices.end() < first);
        let overlaps = (self.groups.get(place)).is_some_and(|next| *next.indices.start() <= last);
        if first > last || last >> self.log_size != 0 || overlaps {
            return Err(Status::BadParam);
        }
        if self.groups.len() == MOST_GROUPS {
            return Err(Status::ExceedLim);
        }
        self.groups.insert(place, group);
        Ok(())
    }

    pub fn remove_group(&mut self, id: u32) {
        self.groups.retain(|group| group.id != id);
        self.groups.shrink_to(2 * self.groups.len());
    }

    #[inline(always)]
    fn groups_in_use(&self) -> impl Iterator<Item = &Group> {
        (self.groups.iter()).filter(|group| !group.by_value.is_empty())
    }

    /// The matching entry with the lowest index.
    #[inline]
    pub fn look_up(&self, key: &Key) -> Option<&Entry> {
        self.groups_in_use()
            .find_map(|group| group.twins(key)?.first())
    }

    /// Sets each bit of `mask` that a look into the table may depend on.
    #[inline]
    pub fn add_masks(&self, mask: &mut Key) {
        for &(index, bits) in self.groups_in_use().flat_map(|group| &group.words.bits) {
            mask.add_bits(index, bits);
        }
    }

    /// Whether a frame may go on from here to `next`. Levels only rise, so every walk ends.
    pub fn may_lead_to(&self, next: &Self) -> bool {
        (self.kind, self.vport) == (next.kind, next.vport) && self.level < next.level
    }
}
