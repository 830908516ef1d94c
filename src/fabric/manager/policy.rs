//! What the user asks of the built-in SM.

use crate::ib::PKey;

/// The built-in SM's settings. By default every port is a full member of the one default partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// In the order that their keys take in each port's table, after the default partition's.
    pub partitions: Vec<Partition>,
    /// Whether the SA advertises and accepts SendOnlyFullMember joins.
    pub send_only_full_member: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            partitions: Vec::new(),
            send_only_full_member: true,
        }
    }
}

/// A node that is in both lists gets both copies of the key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Partition {
    /// The key, less its membership bit.
    pub pkey: u16,
    /// Who gets the key with that bit set.
    pub full: Members,
    /// Who gets it with the bit clear.
    pub limited: Members,
}

/// Some channel adapters, with all their ports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Members {
    /// Every one, with or without a guest.
    All,
    /// Those of the guests with these numbers.
    Nodes(Vec<usize>),
}

impl Members {
    fn contain(&self, guest: Option<usize>) -> bool {
        match self {
            Self::All => true,
            Self::Nodes(nodes) => guest.is_some_and(|guest| nodes.contains(&guest)),
        }
    }
}

impl Partition {
    /// The membership bit of `pkey` is dropped.
    pub fn new(pkey: u16, full: Members, limited: Members) -> Self {
        Self {
            pkey: PKey(pkey).partition(),
            full,
            limited,
        }
    }

    pub(in crate::fabric) fn named(&self) -> impl Iterator<Item = usize> {
        [&self.full, &self.limited]
            .into_iter()
            .flat_map(|members| match members {
                Members::All => Vec::new(),
                Members::Nodes(nodes) => nodes.clone(),
            })
    }

    fn pkeys(&self, guest: Option<usize>) -> impl Iterator<Item = PKey> {
        let copies = [
            (&self.full, self.pkey | PKey::FULL),
            (&self.limited, self.pkey),
        ];
        copies
            .into_iter()
            .filter(move |(members, _)| members.contain(guest))
            .map(|(_, pkey)| PKey(pkey))
    }
}

impl Policy {
    /// A channel adapter's table. Each is at least a limited member of the default partition, or it could not reach the SA.
    pub(super) fn pkeys(&self, guest: Option<usize>) -> Vec<PKey> {
        let default = PKey::DEFAULT.partition();
        let mut pkeys = match self
            .partitions
            .iter()
            .find(|partition| partition.pkey == default)
        {
            Some(partition) => partition.pkeys(guest).collect(),
            None => vec![PKey::DEFAULT],
        };
        if pkeys.is_empty() {
            pkeys.push(PKey(default));
        }
        pkeys.extend(
            self.partitions
                .iter()
                .filter(|partition| partition.pkey != default)
                .flat_map(|partition| partition.pkeys(guest)),
        );
        pkeys
    }
}
