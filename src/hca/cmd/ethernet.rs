//! Commands for Ethernet ports and their QPs.

use super::Outcome;
use crate::hca::Hca;
use crate::hca::abi::{
    EthStats, Hcr, Opcode, Ptys, QpContext, QpPath, SetPortGeneral, Status, UpdateQp, set_port,
};
use crate::hca::eth::{MAX_FRAME, Statistics, cable};
use crate::ib::Layout;

/// In DUMP_ETH_STATS's modifier.
const RESET: u32 = 1 << 8;
const FLOW_CONTROL: u32 = 1 << 12;

impl Hca {
    pub(super) fn set_ethernet_port(&mut self, command: &Hcr, port: u8) -> Outcome {
        match command.get(Hcr::SETTING) {
            set_port::GENERAL => {
                let settings: SetPortGeneral = self.inbox(command)?;
                if settings.get(SetPortGeneral::CHANGE_MTU) {
                    let mtu =
                        Some(settings.get(SetPortGeneral::MTU)).filter(|&mtu| mtu <= MAX_FRAME);
                    self.res.eth[port].longest_frame = mtu.ok_or(Status::BadParam)?;
                }
            }
            set_port::RQP_CALC => self.res.eth[port].rqp_calc = Some(self.inbox(command)?),
            set_port::MAC_TABLE => self.res.eth[port].macs = self.inbox(command)?,
            set_port::VLAN_TABLE => self.res.eth[port].vlans = self.inbox(command)?,
            set_port::GID_TABLE | set_port::ROCE_ADDR => return self.set_gids(command, port),
            // Frames never queue, so there is nothing to schedule, and nothing to pause.
            set_port::PRIO2TC | set_port::SCHEDULER => {}
            _ => return Err(Status::BadParam),
        }
        Ok(None)
    }

    pub(super) fn ethernet_command(&mut self, command: &Hcr) -> Outcome {
        let port = self.port_number(command.get(Hcr::INDEX))?;
        let modifier = command.get(Hcr::IN_MODIFIER);
        match command.get(Hcr::OPCODE) {
            Opcode::DumpEthStats if modifier & FLOW_CONTROL != 0 => {
                self.reply(command, &EthStats::default())
            }
            Opcode::DumpEthStats => {
                let statistics = &mut self.res.eth[port].statistics;
                let reply = statistics.report();
                if modifier & RESET != 0 {
                    *statistics = Statistics::default();
                }
                self.reply(command, &reply)
            }
            // The driver does not keep the two filters complete: they lack the VLANs added while
            // the interface was down, and the groups of raw QPs. So steering alone decides.
            _ => Ok(None),
        }
    }

    /// The one register is that of the link modes.
    pub(super) fn access_register(&mut self, command: &Hcr) -> Outcome {
        let asked: Ptys = self.inbox(command)?;
        let has_carrier = self.has_carrier(self.port_number(asked.get(Ptys::PORT))?);
        self.reply(command, &cable::link_modes(asked, has_carrier)?)
    }

    pub(super) fn update_qp(&mut self, command: &Hcr) -> Outcome {
        use UpdateQp as U;
        let update: U = self.inbox(command)?;
        let (qp_mask, path_mask) = (update.get(U::QP_MASK), update.get(U::PATH_MASK));
        let known = U::PATH_FIELDS
            .iter()
            .fold(0, |mask, (bit, ..)| mask | 1 << bit);
        if qp_mask & !U::KEEP_VLAN != 0 || path_mask & !known != 0 {
            return Err(Status::BadParam);
        }
        let qp = self
            .qps
            .get_mut(command.get(Hcr::NUMBER))
            .ok_or(Status::BadQpState)?;
        let given: QpContext = update.part(U::CONTEXT);
        let (mut path, given_path): (_, QpPath) = (qp.path(), given.part(QpContext::PRIMARY_PATH));
        if qp_mask & U::KEEP_VLAN != 0 {
            qp.context.take(&given, QpContext::KEEP_VLAN);
        }
        for (bit, offset, bits) in U::PATH_FIELDS {
            if path_mask & 1 << bit != 0 {
                path.0[offset] = path.0[offset] & !bits | given_path.0[offset] & bits;
            }
        }
        qp.context.put(QpContext::PRIMARY_PATH, &path);
        Ok(None)
    }
}
