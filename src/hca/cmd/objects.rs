//! Commands for queues, keys and multicast groups: mailboxes in, and their owners' work.

use zerocopy::FromBytes;

use super::Outcome;
use crate::hca::abi::{
    FlowControl, FlowRule, Hcr, Opcode, QpContext, QpMailbox, QpState, Status, flow_spec,
};
use crate::hca::qp::Qp;
use crate::hca::{Function, Hca, Link};
use crate::ib::{Gid, Layout};

/// More than one spec of each kind takes.
const LONGEST_RULE: usize = 0x100;

impl Hca {
    pub(super) fn mpt_command(&mut self, command: &Hcr) -> Outcome {
        let index = command.get(Hcr::IN_MODIFIER);
        match command.get(Hcr::OPCODE) {
            Opcode::Sw2HwMpt => {
                let entry = self.inbox(command)?;
                self.res.sw2hw_mpt(self.owner(command)?, index, entry)?;
            }
            Opcode::Hw2SwMpt => {
                let (owner, entry) = self.res.hw2sw_mpt(index)?;
                // Modifier 1 says that there is no mailbox. For a VF there never is, and the master passes on any address.
                if command.get(Hcr::OP_MODIFIER) == 0 && owner == Function::PF {
                    return self.reply(command, &entry);
                }
            }
            _ => self.res.sync_tpt()?,
        }
        Ok(None)
    }

    pub(super) fn eq_command(&mut self, command: &Hcr) -> Outcome {
        let eqn = u8::try_from(command.get(Hcr::NUMBER)).or(Err(Status::BadIndex))?;
        match command.get(Hcr::OPCODE) {
            Opcode::Sw2HwEq => {
                let context = self.inbox(command)?;
                self.res.sw2hw_eq((self.owner(command)?, eqn), &context)?;
            }
            Opcode::MapEq => {
                self.res
                    .eqs
                    .map(eqn, command.get(Hcr::IN_PARAM), command.get(Hcr::FLAG))?
            }
            _ => self.res.eqs.hw2sw((self.owner(command)?, eqn))?,
        }
        Ok(None)
    }

    pub(super) fn cq_command(&mut self, command: &Hcr) -> Outcome {
        let cqn = command.get(Hcr::NUMBER);
        if command.get(Hcr::OPCODE) == Opcode::Hw2SwCq {
            let uar = self.res.cqs.named(cqn)?.uar();
            self.late_doorbells.note_freed(uar, "CQ", cqn);
            return self.res.hw2sw_cq(cqn).map(|()| None);
        }
        let context = self.inbox(command)?;
        match (command.get(Hcr::OPCODE), command.get(Hcr::OP_MODIFIER)) {
            (Opcode::Sw2HwCq, 0) => {
                self.res.sw2hw_cq(self.owner(command)?, cqn, context)?;
                let uar = self.res.cqs.named(cqn)?.uar();
                self.late_doorbells.note_made(uar, None);
            }
            (Opcode::ModifyCq, 0) => self.res.resize_cq(cqn, &context)?,
            (Opcode::ModifyCq, 1) => self.res.moderate_cq(cqn, &context)?,
            _ => return Err(Status::BadParam),
        }
        Ok(None)
    }

    pub(super) fn srq_command(&mut self, command: &Hcr) -> Outcome {
        let srqn = command.get(Hcr::NUMBER);
        match command.get(Hcr::OPCODE) {
            Opcode::Sw2HwSrq => {
                let context = self.inbox(command)?;
                self.res.sw2hw_srq(self.owner(command)?, srqn, context)?;
            }
            Opcode::QuerySrq => {
                let context = self.res.srqs.named(srqn)?.context;
                return self.reply(command, &context);
            }
            Opcode::ArmSrq => self.res.arm_srq(srqn, command.get(Hcr::IN_PARAM))?,
            _ => return self.res.srqs.remove(srqn).map(|_| None),
        }
        Ok(None)
    }

    pub(super) fn multicast_command(&mut self, command: &Hcr) -> Outcome {
        let index = command.get(Hcr::IN_MODIFIER);
        match (command.get(Hcr::OPCODE), command.get(Hcr::OP_MODIFIER)) {
            (Opcode::MgidHash, _) => {
                let [prefix, guid] = self.inbox::<[[u8; 8]; 2]>(command)?.map(u64::from_be_bytes);
                Ok(Some(
                    self.steering.groups()?.hash(Gid { prefix, guid }).into(),
                ))
            }
            (Opcode::ReadMcg, _) => {
                let entry = self.steering.groups()?.read(index)?;
                self.reply(command, &entry[..])
            }
            (_, op_modifier @ (0 | 1)) => {
                let mut entry = vec![0; self.steering.groups()?.entry_size];
                self.read_inbox(command, &mut entry)?;
                if op_modifier == 0 {
                    return self.steering.groups()?.write(index, entry).map(|()| None);
                }
                // `mlx4_WRITE_PROMISC`.
                let [_, port, _, steer] = index.to_be_bytes();
                let port = self.port_number(port)?;
                self.steering
                    .groups()?
                    .write_promiscuous(port, steer & 2 == 0, &entry)
                    .map(|()| None)
            }
            _ => Err(Status::BadParam),
        }
    }

    pub(super) fn flow_command(&mut self, command: &Hcr) -> Outcome {
        if command.get(Hcr::OPCODE) == Opcode::FlowDetach {
            return self
                .steering
                .flows()?
                .detach(command.get(Hcr::IN_PARAM))
                .map(|()| None);
        }
        // The modifier is the rule's size in words.
        let mut mailbox = [0; LONGEST_RULE];
        let bytes = mailbox
            .get_mut(..4 * command.get(Hcr::IN_MODIFIER) as usize)
            .ok_or(Status::BadParam)?;
        self.read_inbox(command, bytes)?;
        let (control, specs) = FlowControl::read_from_prefix(bytes).or(Err(Status::BadParam))?;
        let link = self.link(self.port_number(control.get(FlowControl::PORT))?);
        let flows = self.steering.flows()?;
        match FlowRule::read_from_bytes(bytes) {
            Ok(rule) if rule.get(FlowRule::SPEC) == flow_spec::IB => flows.attach(&rule),
            _ if link == Link::Eth => flows.attach_ethernet(control, specs),
            _ => Err(Status::BadParam),
        }
        .map(Some)
    }

    pub(super) fn qp_command(&mut self, command: &Hcr) -> Outcome {
        let qpn = command.get(Hcr::NUMBER);
        match command.get(Hcr::OPCODE) {
            Opcode::ConfSpecialQp => self.qps.special_base = Some(qpn).filter(|&base| base != 0),
            Opcode::Rst2InitQp => {
                let (context, _) = self.qp_inbox(command)?;
                let mut qp = Qp::new(qpn, self.owner(command)?);
                qp.initialise(&self.res, context)?;
                let (uar, is_kernels) = (qp.uar(), context.get(QpContext::RESERVED_LKEY));
                self.qps.insert(qp)?;
                self.late_doorbells.note_made(uar, Some(is_kernels));
            }
            Opcode::ToErrQp => match self.qps.get_mut(qpn) {
                Some(qp) => {
                    qp.commanded = QpState::Error;
                    qp.abort(&mut self.res);
                }
                None => {
                    let mut qp = Qp::new(qpn, self.owner(command)?);
                    qp.context = self
                        .qp_inbox(command)?
                        .0
                        .with(QpContext::STATE, QpState::Error);
                    qp.commanded = QpState::Error;
                    self.qps.insert(qp)?;
                }
            },
            Opcode::ToRstQp => {
                if let Some(qp) = self.qps.remove(qpn) {
                    self.late_doorbells.note_freed(qp.uar(), "QP", qpn);
                    qp.destroy(&mut self.res);
                }
            }
            _ => {
                let mut mailbox = QpMailbox::default();
                mailbox.put(
                    QpMailbox::CONTEXT,
                    &self
                        .qps
                        .get_mut(qpn)
                        .map(|qp| qp.query())
                        .unwrap_or_default(),
                );
                return self.reply(command, &mailbox);
            }
        }
        Ok(None)
    }

    pub(super) fn qp_transition(&mut self, command: &Hcr) -> Outcome {
        let (context, chosen) = self.qp_inbox(command)?;
        let qp = self
            .qps
            .get_mut(command.get(Hcr::NUMBER))
            .ok_or(Status::BadQpState)?;
        qp.transition(
            &mut self.res,
            command.get(Hcr::OPCODE),
            (&context, chosen),
            command.get(Hcr::FLAG),
        )?;
        Ok(None)
    }

    fn qp_inbox(&mut self, command: &Hcr) -> Result<(QpContext, u32), Status> {
        let mailbox: QpMailbox = self.inbox(command)?;
        Ok((
            mailbox.part(QpMailbox::CONTEXT),
            mailbox.get(QpMailbox::OPTPAR),
        ))
    }
}
