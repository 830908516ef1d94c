//! Flow tables: one match engine for a function's own tables, and for those of the card's switch.

mod key;
mod shortcut;
pub mod show;
mod table;

use std::cell::Cell;
use std::collections::BTreeMap;

pub use key::{Key, Origin};
use shortcut::Shortcut;
pub use table::{Entry, Group, Miss, Table, Target};

use super::ifc::{MiscParameters2, MissAction, SetAction, TableType, action};
use super::nic::pool;
use super::objects::{Numbers, Pool};
use crate::layout::Layout;
use crate::rdma::ObjectKind;

/// Of one entry. A multicast group may have every vport and the uplink.
pub const LOG_DESTINATIONS: u8 = 7;
pub const LOG_COUNTERS: u8 = 2;
pub const MOST_HEADER_ACTIONS: u8 = 4;
/// Of one frame, over all the tables of a walk.
const MOST_COPIES: usize = 256;

/// Packets, and their bytes.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub packets: u64,
    pub bytes: u64,
}

impl std::ops::AddAssign for Amount {
    #[inline(always)]
    fn add_assign(&mut self, more: Self) {
        self.packets += more.packets;
        self.bytes += more.bytes;
    }
}

/// Those that are not used are 0.
pub type ModifyHeader = [SetAction; MOST_HEADER_ACTIONS as usize];

/// One function's. The PF's has the switch's too.
pub struct Flows {
    pub tables: Pool<Table>,
    pub counters: Pool<Cell<Amount>>,
    pub headers: Pool<ModifyHeader>,
    pub group_ids: Numbers,
    /// By type, for those that are no ACL.
    roots: [Option<u32>; 8],
    acls: BTreeMap<(u8, u16), u32>,
    pub shortcut: Shortcut,
}

impl Default for Flows {
    fn default() -> Self {
        Self {
            tables: pool(),
            counters: pool(),
            headers: pool(),
            group_ids: Numbers::new(1, u8::MAX),
            roots: [None; _],
            acls: BTreeMap::new(),
            shortcut: Shortcut::default(),
        }
    }
}

impl TableType {
    #[inline(always)]
    pub fn is_acl(self) -> bool {
        matches!(self, Self::IngressAcl | Self::EgressAcl)
    }
}

/// What a walk tells its caller.
pub enum Step<'a> {
    /// With the table's number. `None` is a miss.
    Looked(u32, &'a Table, Option<&'a Entry>, &'a Key),
    /// With the flow tag so far.
    Copy(Target, u32),
}

/// How a walk ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// Whatever happens where there is no table.
    Default,
    /// No further copy is made.
    Stopped,
    SwitchDomain,
}

impl Flows {
    #[inline(always)]
    pub fn root(&self, kind: TableType, vport: u16) -> Option<u32> {
        match kind.is_acl() {
            true => self.acls.get(&(kind.0, vport)).copied(),
            false => *self.roots.get(usize::from(kind.0))?,
        }
    }

    pub fn set_root(&mut self, kind: TableType, vport: u16, root: Option<u32>) {
        if kind.is_acl() {
            self.acls.remove(&(kind.0, vport));
            self.acls.extend(root.map(|root| ((kind.0, vport), root)));
        } else if let Some(own) = self.roots.get_mut(usize::from(kind.0)) {
            *own = root;
        }
    }

    /// A table that has an entry which passes `test`.
    pub fn user_of(&self, test: impl Fn(&Entry) -> bool) -> Option<(ObjectKind, u32)> {
        let has_it = |table: &Table| table.groups().iter().flat_map(Group::entries).any(&test);
        Some((ObjectKind::FlowTable, self.tables.find(has_it)?))
    }

    /// Takes a key from table `id` to the end of its way. An entry may change the key's metadata.
    #[inline]
    pub fn walk(
        &self,
        mut id: u32,
        key: &mut Key,
        amount: Amount,
        mut tell: impl FnMut(Step),
    ) -> End {
        let (mut flow_tag, mut copies) = (0, MOST_COPIES);
        while let Some(table) = self.tables.get(id) {
            let found = table.look_up(key);
            tell(Step::Looked(id, table, found, key));
            let Some(entry) = found else {
                table.misses.update(|count| count + amount.packets);
                match (table.miss.table, table.miss.action) {
                    (Some(next), _) => id = next,
                    (_, MissAction::SwitchDomain) => return End::SwitchDomain,
                    _ => return End::Default,
                }
                continue;
            };
            entry.hits.update(|count| count + amount.packets);
            for counter in entry
                .counters
                .iter()
                .filter_map(|&id| self.counters.get(id))
            {
                let mut total = counter.get();
                total += amount;
                counter.set(total);
            }
            if let Some(actions) = entry.header.and_then(|id| self.headers.get(id)) {
                actions
                    .iter()
                    .for_each(|action| mark(&mut key.misc2, action));
            }
            if entry.flow_tag != 0 {
                flow_tag = entry.flow_tag;
            }
            for &target in entry.targets.iter().take(copies) {
                tell(Step::Copy(target, flow_tag));
                copies -= 1;
            }
            match entry.table {
                Some(next) => id = next,
                None if entry.action & action::ALLOW != 0 => return End::Default,
                None => break,
            }
        }
        End::Stopped
    }
}

/// The card has only the action that sets bits of one register.
fn mark(registers: &mut MiscParameters2, action: &SetAction) {
    if action.get(SetAction::ACTION_TYPE) == SetAction::SET {
        let (offset, width) = (action.get(SetAction::OFFSET), action.get(SetAction::LENGTH));
        let bits = u32::MAX >> ((32 - width) % 32) << offset;
        let old = registers.get(MiscParameters2::METADATA_REG_C_0);
        let new = old & !bits | action.get(SetAction::DATA) << offset & bits;
        registers.set(MiscParameters2::METADATA_REG_C_0, new);
    }
}
