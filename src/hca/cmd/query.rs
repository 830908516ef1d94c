//! Commands that describe the card.

use super::Outcome;
use crate::hca::abi::{
    DevCap, Hcr, InitHca, MAX_RECEIVE_WQE, MAX_SEND_WQE, Opcode, PortGuid, QueryAdapter, QueryFw,
    QueryPort, Status,
};
use crate::hca::counters::TRAFFIC_COUNTERS;
use crate::hca::icm::ICM_SIZE;
use crate::hca::memory::MTT_ENTRY_SIZE;
use crate::hca::port::Node;
use crate::hca::steering::MAX_QPS_PER_FLOW;
use crate::hca::tpt::RESERVED_LKEY;
use crate::hca::{Hca, PORTS, registers};
use crate::ib::attributes::{PortInfo, PortState};
use crate::ib::{Layout, Mtu};

/// The op modifier of both MOD_STAT_CFG's and DIAG_RPRT's queries.
const QUERY: u8 = 2;

impl Hca {
    pub(super) fn query_fw(&mut self, command: &Hcr) -> Outcome {
        let [major, minor, subminor] = self.profile.firmware.version;
        let reply = QueryFw::default()
            .with(QueryFw::PAGES, self.profile.firmware.pages)
            .with(QueryFw::MAJOR, major)
            .with(QueryFw::MINOR, minor)
            .with(QueryFw::SUBMINOR, subminor)
            .with(QueryFw::INTERFACE_REVISION, 3)
            .with(QueryFw::LOG_MAX_COMMANDS, 4)
            .with(QueryFw::CLEAR_INTERRUPT, registers::CLEAR_INTERRUPT)
            .with(QueryFw::ERROR_BUFFER, registers::ERROR_BUFFER)
            .with(QueryFw::ERROR_BUFFER_WORDS, 0x10)
            .with(QueryFw::CLOCK, registers::CLOCK);
        self.reply(command, &reply)
    }

    pub(super) fn query_dev_cap(&mut self, command: &Hcr) -> Outcome {
        use DevCap as D;
        let limits = &self.profile.limits;
        let mut reply = D::default()
            .with(D::COUNTERS, TRAFFIC_COUNTERS)
            .with(D::RESERVED_LKEY, RESERVED_LKEY)
            .with(D::MAX_ICM_SIZE, ICM_SIZE);
        for (field, value) in [
            (D::LOG_MAX_QPS, limits.log_max_qps),
            (D::LOG_MAX_QP_WQES, limits.log_max_qp_wqes),
            (D::LOG_MAX_SRQS, limits.log_max_srqs),
            (D::LOG_MAX_SRQ_WQES, limits.log_max_srq_wqes),
            (D::LOG_MAX_CQS, limits.log_max_cqs),
            (D::LOG_MAX_CQES, limits.log_max_cqes),
            (D::LOG_MAX_EQS, limits.log_max_eqs),
            (D::LOG_MAX_MPTS, limits.log_max_mpts),
            (D::LOG_MAX_MCGS, limits.log_max_mcgs),
            (D::LOG_MAX_PDS, limits.log_max_pds),
            (D::LOG_MAX_XRCDS, limits.log_max_xrcds),
            (D::LOG_MAX_REQUESTER_READS, limits.log_max_reads),
            (D::LOG_MAX_RESPONDER_READS, limits.log_max_reads),
            (D::LOG_MAX_MESSAGE, limits.log_max_message),
            (D::LOG_MAX_LSO, limits.log_max_lso),
            (D::LOG_MIN_PAGE, limits.log_min_page),
            (D::MAX_SEND_SGES, limits.max_send_sges),
            (D::MAX_RECEIVE_SGES, limits.max_receive_sges),
            (D::ACK_DELAY, limits.ack_delay),
            (D::PORTS, PORTS),
            // Reserved as on a real card. The MPTs cover the keys 0x100 and `RESERVED_LKEY`.
            (D::LOG_RESERVED_QPS, 6),
            (D::LOG_RESERVED_SRQS, 6),
            (D::LOG_RESERVED_CQS, 7),
            (D::LOG_RESERVED_EQS, 3),
            (D::LOG_RESERVED_MTTS, 5),
            (D::LOG_RESERVED_MPTS, 8),
            (D::RESERVED_UARS, 2),
            (D::RESERVED_PDS, 4),
            (D::LOG_MAX_QPS_PER_MCG, 8),
            (D::MAX_QPS_PER_FLOW, MAX_QPS_PER_FLOW),
            (D::LOG_UAR_SIZE, 2),
            (D::LOG_BLUEFLAME_SIZE, registers::LOG_BLUEFLAME_SIZE),
            (D::LOG_BLUEFLAMES_PER_PAGE, 3),
        ] {
            reply.set(field, value);
        }
        for (field, value) in [
            (D::MAX_SEND_WQE, MAX_SEND_WQE),
            (D::MAX_RECEIVE_WQE, MAX_RECEIVE_WQE),
            (D::RDMARC_ENTRY_SIZE, 32),
            (D::QPC_ENTRY_SIZE, 256),
            (D::AUX_ENTRY_SIZE, 1),
            (D::ALTC_ENTRY_SIZE, 64),
            (D::EQC_ENTRY_SIZE, 128),
            (D::CQC_ENTRY_SIZE, 128),
            (D::SRQC_ENTRY_SIZE, 128),
            (D::CMPT_ENTRY_SIZE, 64),
            (D::MTT_ENTRY_SIZE, MTT_ENTRY_SIZE),
            (D::DMPT_ENTRY_SIZE, 64),
        ] {
            reply.set(field, value);
        }
        for (cap, _) in self.profile.caps.iter().filter(|&(_, &enabled)| enabled) {
            let (offset, mask) = cap.position();
            reply.0[offset] |= mask;
        }
        self.reply(command, &reply)
    }

    pub(super) fn query_port(&mut self, command: &Hcr) -> Outcome {
        let port = &self.res.node[self.port_number(command.get(Hcr::INDEX))?];
        let log_table_size = Node::CA_TABLE_SIZE.ilog2().to_le_bytes()[0];
        let reply = QueryPort::default()
            .with(QueryPort::INFINIBAND, true)
            .with(QueryPort::LINK_UP, port.state() != PortState::Down)
            .with(QueryPort::IB_MTU, Mtu::MAX.code())
            .with(
                QueryPort::WIDTH,
                port.info.get(PortInfo::LINK_WIDTH_SUPPORTED),
            )
            .with(QueryPort::LOG_GIDS, log_table_size)
            .with(QueryPort::LOG_PKEYS, log_table_size)
            // With fewer than it wants, the driver warns even on an InfiniBand port.
            .with(QueryPort::LOG_VLANS, 7)
            .with(QueryPort::LOG_MACS, 7)
            .with(QueryPort::VLS, 8);
        self.reply(command, &reply)
    }

    pub(super) fn query_adapter(&mut self, command: &Hcr) -> Outcome {
        let mut board_id = [[0; 4]; 4];
        for (index, byte) in self.profile.firmware.board_id.bytes().take(16).enumerate() {
            board_id[index / 4][3 - index % 4] = byte;
        }
        let mut reply = QueryAdapter::default().with(QueryAdapter::INTA_PIN, 0);
        reply.put(QueryAdapter::BOARD_ID, &board_id);
        self.reply(command, &reply)
    }

    /// The driver's one setting asks for 4 KiB pages, which is what the card has.
    pub(super) fn mod_stat_cfg(&mut self, command: &Hcr) -> Outcome {
        if command.get(Hcr::OP_MODIFIER) != QUERY {
            return Ok(None);
        }
        let guid = self.res.node[self.port_number(command.get(Hcr::CONFIG_PORT))?]
            .gid(0)
            .guid;
        self.reply(
            command,
            &PortGuid::default()
                .with(PortGuid::HIGH, guid >> 32)
                .with(PortGuid::LOW, guid),
        )
    }

    pub(super) fn query_hca(&mut self, command: &Hcr) -> Outcome {
        let reply = self
            .res
            .setup
            .with(InitHca::GLOBAL_CAPS, 0)
            .with(InitHca::CLOCK_MHZ, self.res.clock_mhz);
        self.reply(command, &reply)
    }

    pub(super) fn query_counters(&mut self, command: &Hcr) -> Outcome {
        let counters = &mut self.res.counters;
        match (command.get(Hcr::OPCODE), command.get(Hcr::OP_MODIFIER)) {
            (Opcode::QueryIfStat, _) => {
                let reply =
                    counters.interface_statistics(command.get(Hcr::INDEX), command.get(Hcr::FLAG));
                self.reply(command, &reply)
            }
            (_, QUERY) => {
                let reply = counters.diagnostic_report();
                self.reply(command, &reply)
            }
            _ => Err(Status::BadParam),
        }
    }
}
