//! What the master asks of the firmware on its VFs' behalf.

use crate::hca::abi::{Eqe, Hcr, Opcode, Status};
use crate::hca::cmd::Outcome;
use crate::hca::{Function, Hca};
use crate::ib::Layout;

/// A mailbox, which is the most that the driver copies.
const LONGEST_ACCESS: usize = 4096;
const FUNCTION_MASK: u64 = 0x7f;

impl Hca {
    pub(in crate::hca) fn sriov_command(&mut self, command: &Hcr) -> Outcome {
        if self.sriov.vfs.is_empty() {
            return Err(Status::BadOp);
        }
        match command.get(Hcr::OPCODE) {
            Opcode::AccessMem => self.access_mem(command)?,
            Opcode::ArmCommChannel => {
                self.sriov.master_since.get_or_insert(self.res.schedule.now);
                self.sriov.is_armed = true;
            }
            Opcode::GenEqe => {
                let function = self.function(command.get(Hcr::INDEX))?;
                let eqn = u8::try_from(command.get(Hcr::TARGET_EQN)).or(Err(Status::BadIndex))?;
                let mut eqe = Eqe::default();
                self.read_inbox(command, &mut eqe.0[..28])?;
                self.res.post_event((function, eqn), eqe);
            }
            _ => self
                .sriov
                .vf(Function(command.get(Hcr::INDEX)))
                .ok_or(Status::BadParam)?
                .channel
                .end_flr(),
        }
        self.call_master();
        Ok(None)
    }

    /// A function that a command names.
    pub(in crate::hca) fn function(&self, number: u8) -> Result<Function, Status> {
        Some(Function(number))
            .filter(|_| usize::from(number) <= self.sriov.vfs.len())
            .ok_or(Status::BadParam)
    }

    /// For hooks: whose object a command names. The master posts them all.
    pub(in crate::hca) fn function_behind(&mut self, command: &Hcr) -> Function {
        use Opcode as O;
        let (opcode, number) = (command.get(Hcr::OPCODE), command.get(Hcr::NUMBER));
        let owner = match opcode {
            O::Sw2HwEq | O::Hw2SwEq | O::Sw2HwCq | O::Sw2HwSrq | O::Sw2HwMpt | O::Rst2InitQp => {
                Some(Function(command.get(Hcr::FUNCTION)))
            }
            O::GenEqe | O::InformFlrDone => Some(Function(command.get(Hcr::INDEX))),
            O::AccessMem => Some(Function(
                ((command.get(Hcr::IN_PARAM) | command.get(Hcr::OUT_PARAM)) & FUNCTION_MASK) as u8,
            )),
            O::Hw2SwCq | O::ModifyCq => self.res.cqs.get(number).map(|cq| cq.owner()),
            O::Hw2SwSrq | O::QuerySrq | O::ArmSrq => {
                self.res.srqs.get(number).map(|srq| srq.owner())
            }
            O::Hw2SwMpt => self.res.tpt.owner(number),
            _ if (O::Init2RtrQp.0..=O::QueryQp.0).contains(&opcode.0)
                || matches!(opcode, O::Init2InitQp | O::Sqd2SqdQp | O::UpdateQp) =>
            {
                self.qps.get_mut(number).map(|qp| qp.owner)
            }
            _ => None,
        };
        owner.unwrap_or(Function::PF)
    }

    /// Each address has its function in the low bits.
    fn access_mem(&mut self, command: &Hcr) -> Result<(), Status> {
        let place = |field| {
            let param: u64 = command.get(field);
            Ok::<_, Status>((
                self.function((param & FUNCTION_MASK) as u8)?,
                param & !0xfff,
            ))
        };
        let (from, to) = (place(Hcr::IN_PARAM)?, place(Hcr::OUT_PARAM)?);
        let mut bytes = [0; LONGEST_ACCESS];
        let bytes = bytes
            .get_mut(..command.get(Hcr::IN_MODIFIER) as usize)
            .ok_or(Status::BadParam)?;
        let memory = &self.res.memory;
        let copied = memory
            .space(from.0)
            .read(from.1, bytes)
            .and_then(|()| memory.space(to.0).write(to.1, bytes));
        // A VF may be reset while the master serves it, which is nobody's mistake.
        let was_reset = [from.0, to.0].into_iter().any(|function| {
            self.sriov
                .vf(function)
                .is_some_and(|vf| !vf.config.bus_master())
        });
        copied.map_err(|fault| {
            if was_reset {
                Status::BadResState
            } else {
                self.res.refuse(fault)
            }
        })
    }
}
