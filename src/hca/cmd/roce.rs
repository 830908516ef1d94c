//! Commands that set RoCE up.

use super::Outcome;
use crate::hca::Hca;
use crate::hca::abi::{ConfigDev, GIDS, Hcr, RoceAddress, Status, set_port};
use crate::ib::{Layout, ROCE_PORT};

impl Hca {
    /// SET_PORT gives the whole table, in one form for each kind of card.
    pub(super) fn set_gids(&mut self, command: &Hcr, port: u8) -> Outcome {
        let gids: [RoceAddress; GIDS] = match command.get(Hcr::SETTING) {
            set_port::ROCE_ADDR if self.profile.has("roce_v2") => self.inbox(command)?,
            set_port::GID_TABLE if self.profile.has("roce") => {
                let gids: [[u8; 16]; GIDS] = self.inbox(command)?;
                gids.map(|gid| {
                    let mut entry = RoceAddress::default();
                    entry.put(0, &gid);
                    entry
                })
            }
            _ => return Err(Status::BadParam),
        };
        // Each packet that comes is looked up here, so the vacant end is left off.
        let last = gids.iter().rposition(RoceAddress::is_valid);
        self.res.eth[port].gids = gids[..last.map_or(0, |last| last + 1)].into();
        Ok(None)
    }

    /// Of the device's settings there is only RoCE v2's UDP port, and that only as the standard has it.
    pub(super) fn config_dev(&mut self, command: &Hcr) -> Outcome {
        if !self.profile.has("roce_v2") {
            return Err(Status::BadOp);
        }
        let settings: ConfigDev = self.inbox(command)?;
        let is_standard = command.get(Hcr::OP_MODIFIER) == 0
            && settings.get(ConfigDev::UPDATE_FLAGS) == ConfigDev::UPDATE_ROCE_V2_PORT
            && settings.get(ConfigDev::ROCE_V2_PORT) == ROCE_PORT;
        is_standard.then_some(None).ok_or(Status::BadParam)
    }
}
