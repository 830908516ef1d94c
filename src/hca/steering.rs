//! The multicast group table. The driver runs it as a hash table with chains
//! (`mcg.c`), and the card supplies the hash and follows the chains.

use zerocopy::{FromBytes, IntoBytes};

use super::abi::{InitHca, Mgm, MgmMember, Status};
use super::table::Table;
use crate::ib::{Gid, Layout};

const INFINIBAND: u8 = 0;

struct Group {
    header: Mgm,
    members: Vec<MgmMember>,
}

#[derive(Default)]
pub(super) struct Steering {
    /// Entries that are absent read as zero.
    groups: Table<Group>,
    size: u32,
    hash_size: u32,
    pub entry_size: usize,
}

impl Steering {
    pub fn new(setup: &InitHca) -> Result<Self, Status> {
        let log_size = setup.get(InitHca::LOG_MCGS);
        let log_hash_size = setup.get(InitHca::LOG_MCG_HASH_SIZE);
        let log_entry_size = setup.get(InitHca::LOG_MCG_ENTRY_SIZE);
        if log_hash_size > log_size || !(6..=12).contains(&log_entry_size) {
            return Err(Status::BadParam);
        }
        Ok(Self {
            groups: Table::new(log_size),
            size: 1 << log_size,
            hash_size: 1 << log_hash_size,
            entry_size: 1 << log_entry_size,
        })
    }

    /// The real card's function is not public. Any fixed one will do.
    pub fn hash(&self, gid: Gid) -> u32 {
        let mixed = (gid.prefix.rotate_left(29) ^ gid.guid).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed >> 40) as u32 & self.hash_size.saturating_sub(1)
    }

    pub fn read(&self, index: u32) -> Result<Vec<u8>, Status> {
        self.groups.check_index(index)?;
        let group = self.groups.get(index);
        let mut entry = group.map_or(Vec::new(), |g| [&g.header.0, g.members.as_bytes()].concat());
        entry.resize(self.entry_size, 0);
        Ok(entry)
    }

    pub fn write(&mut self, index: u32, entry: &[u8]) -> Result<(), Status> {
        self.groups.check_index(index)?;
        let (header, rest) = Mgm::read_from_prefix(entry).map_err(|_| Status::BadParam)?;
        let members = rest
            .as_chunks()
            .0
            .get(..header.get(Mgm::MEMBERS) as usize)
            .ok_or(Status::BadParam)?;
        let members = members.iter().copied().map(MgmMember).collect();
        self.groups.insert(index, Group { header, members });
        Ok(())
    }

    /// Only the chain counts: an unlinked overflow entry keeps its old members.
    pub fn members(&self, gid: Gid) -> &[MgmMember] {
        let chain = std::iter::successors(self.groups.get(self.hash(gid)), |group| {
            Some(group.header.get(Mgm::NEXT))
                .filter(|&next| next != 0)
                .and_then(|next| self.groups.get(next))
        });
        let is_ours = |group: &&Group| {
            let header = &group.header;
            (
                header.get(Mgm::PROTOCOL),
                header.get(Mgm::GID_PREFIX),
                header.get(Mgm::GID_GUID),
            ) == (INFINIBAND, gid.prefix, gid.guid)
        };
        chain
            .take(self.size as usize)
            .find(is_ours)
            .map_or(&[], |group| &group.members)
    }
}
