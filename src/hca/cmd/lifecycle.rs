//! Starting the firmware, lending it memory, and opening and closing the card.

use zerocopy::IntoBytes;

use super::Outcome;
use crate::hca::Hca;
use crate::hca::abi::{Hcr, InitHca, MapEntry, Opcode, Status};
use crate::hca::eq::EventQueues;
use crate::hca::icm::{ICM_SIZE, PAGE_SIZE};
use crate::hca::qp::QpTable;
use crate::hca::steering::Steering;
use crate::hca::table::Table;
use crate::hca::tpt::Tpt;
use crate::ib::Layout;

/// As many as fill a mailbox.
const MAX_MAP_ENTRIES: u32 = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::hca) enum Phase {
    Reset,
    /// The firmware has its pages.
    Mapped,
    Running,
    /// INIT_HCA has run.
    Open,
}

impl Hca {
    pub(super) fn firmware_area(&mut self, command: &Hcr) -> Outcome {
        self.phase = match (command.get(Hcr::OPCODE), self.phase) {
            (Opcode::MapFa, Phase::Reset | Phase::Mapped) => {
                self.map_entries(command).map(|_| Phase::Mapped)?
            }
            (Opcode::RunFw, Phase::Mapped) => Phase::Running,
            (Opcode::UnmapFa, Phase::Reset | Phase::Mapped | Phase::Running) => Phase::Reset,
            _ => return Err(Status::BadSysState),
        };
        Ok(None)
    }

    /// A real card keeps ICM's page tables in these pages. The model asks for one, and never uses it.
    pub(super) fn auxiliary_icm(&mut self, command: &Hcr) -> Outcome {
        match command.get(Hcr::OPCODE) {
            Opcode::SetIcmSize if command.get(Hcr::IN_PARAM) > ICM_SIZE => Err(Status::BadParam),
            Opcode::SetIcmSize => Ok(Some(1)),
            Opcode::MapIcmAux => self.map_entries(command).map(|_| None),
            _ => Ok(None),
        }
    }

    fn map_entries(&mut self, command: &Hcr) -> Result<Vec<MapEntry>, Status> {
        let count = Some(command.get(Hcr::IN_MODIFIER)).filter(|&count| count <= MAX_MAP_ENTRIES);
        let mut entries = vec![MapEntry::default(); count.ok_or(Status::BadParam)? as usize];
        self.read_inbox(command, entries.as_mut_bytes())
            .map(|()| entries)
    }

    pub(super) fn map_icm(&mut self, command: &Hcr) -> Outcome {
        for entry in self.map_entries(command)? {
            let (len, dma) = (
                PAGE_SIZE << entry.get(MapEntry::LOG_PAGES),
                entry.get(MapEntry::DMA_ADDRESS),
            );
            self.res.memory.icm.map(
                entry.get(MapEntry::ICM_ADDRESS),
                len,
                dma & !(PAGE_SIZE - 1),
            )?;
        }
        Ok(None)
    }

    pub(super) fn unmap_icm(&mut self, command: &Hcr) -> Outcome {
        let (start, len) = (
            command.get(Hcr::IN_PARAM),
            u64::from(command.get(Hcr::IN_MODIFIER)) * PAGE_SIZE,
        );
        self.res.memory.icm.unmap(start, len)?;
        self.res.forget_released_mpts(start, len);
        Ok(None)
    }

    pub(super) fn init_hca(&mut self, command: &Hcr) -> Outcome {
        use InitHca as I;
        if self.is_open() {
            return Err(Status::BadSysState);
        }
        let (setup, limits): (InitHca, _) = (self.inbox(command)?, self.profile.limits);
        let sizes = [
            (I::LOG_QPS, limits.log_max_qps),
            (I::LOG_SRQS, limits.log_max_srqs),
            (I::LOG_CQS, limits.log_max_cqs),
            (I::LOG_EQS, limits.log_max_eqs),
            (I::LOG_MPTS, limits.log_max_mpts),
            (I::LOG_MCGS, limits.log_max_mcgs),
            (I::LOG_FLOWS, limits.log_max_mcgs),
        ];
        if sizes.iter().any(|&(field, limit)| setup.get(field) > limit) {
            return Err(Status::ExceedLim);
        }
        self.steering = Steering::new(&setup, limits.log_max_qps_per_mcg)?;
        self.qps = QpTable::new(setup.get(I::LOG_QPS));
        let res = &mut self.res;
        res.srqs = Table::new(setup.get(I::LOG_SRQS));
        res.cqs = Table::new(setup.get(I::LOG_CQS));
        res.eqs = EventQueues::new(setup.get(I::LOG_EQS), self.profile.pci.vfs);
        res.tpt = Tpt::new(setup.get(I::LOG_MPTS), setup.get(I::DMPT_BASE));
        res.memory.mtt_base = setup.get(I::MTT_BASE);
        res.setup = setup;
        self.phase = Phase::Open;
        Ok(None)
    }

    /// Drops every object and link. ICM stays mapped until the driver unmaps it.
    pub(super) fn close_hca(&mut self, _: &Hcr) -> Outcome {
        let kept = (std::mem::take(&mut self.res.memory.icm), self.hcr);
        self.restart_firmware();
        (self.res.memory.icm, self.hcr) = kept;
        self.phase = Phase::Running;
        Ok(None)
    }
}
