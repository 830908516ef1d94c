//! Commands that describe the card.

use super::Outcome;
use crate::hca::abi::{
    DevCap, Hcr, InitHca, Opcode, PortGuid, QueryAdapter, QueryFw, QueryPort, Status,
};

use crate::hca::icm::ICM_SIZE;
use crate::hca::memory::MTT_ENTRY_SIZE;
use crate::hca::port::Node;

use crate::hca::tpt::RESERVED_LKEY;
use crate::hca::{Hca, Link, eth, registers};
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
            .with(QueryFw::LOG_MAX_COMMANDS, super::LOG_MAX_COMMANDS)
            .with(QueryFw::CLEAR_INTERRUPT, registers::CLEAR_INTERRUPT)
            .with(QueryFw::ERROR_BUFFER, registers::ERROR_BUFFER)
            .with(QueryFw::ERROR_BUFFER_WORDS, registers::ERROR_BUFFER_WORDS)
            .with(QueryFw::COMM_CHANNEL, registers::COMM_CHANNEL)
            .with(QueryFw::CLOCK, registers::CLOCK);
        self.reply(command, &reply)
    }

    pub(super) fn query_dev_cap(&mut self, command: &Hcr) -> Outcome {
        use DevCap as D;
        let mut reply = D::default()
            .with(D::PORTS, self.res.node.num_ports())
            .with(D::RESERVED_LKEY, RESERVED_LKEY)
            .with(D::MTT_ENTRY_SIZE, MTT_ENTRY_SIZE)
            .with(D::DMPT_ENTRY_SIZE, 64)
            .with(D::LOG_UAR_SIZE, 2)
            .with(D::LOG_BLUEFLAME_SIZE, registers::LOG_BLUEFLAME_SIZE)
            .with(D::LOG_BLUEFLAMES_PER_PAGE, 3)
            .with(D::MAX_ICM_SIZE, ICM_SIZE);
        self.profile.advertise(&mut reply);
        self.reply(command, &reply)
    }

    pub(super) fn query_port(&mut self, command: &Hcr) -> Outcome {
        let number = self.port_number(command.get(Hcr::INDEX))?;
        let (port, link, changeable) = (
            &self.res.node[number],
            self.link(number),
            self.profile.ports.changeable,
        );
        let log_eth_table_size = eth::TABLE_SIZE.ilog2().to_le_bytes()[0];
        let log_table_size = Node::CA_TABLE_SIZE.ilog2().to_le_bytes()[0];
        let reply = QueryPort::default()
            .with(QueryPort::INFINIBAND, changeable || link == Link::Ib)
            .with(QueryPort::ETHERNET, changeable || link == Link::Eth)
            .with(QueryPort::SUGGEST_ETHERNET, link == Link::Eth)
            .with(
                QueryPort::LINK_UP,
                port.state() != PortState::Down || self.has_carrier(number),
            )
            .with(QueryPort::ETH_MTU, eth::MAX_MTU)
            .with(QueryPort::ETH_SPEED, eth::cable::SPEED)
            .with(
                QueryPort::MAC,
                eth::permanent_mac(self.identity.port_guid(number)),
            )
            .with(QueryPort::IB_MTU, Mtu::MAX.code())
            .with(
                QueryPort::WIDTH,
                port.info.get(PortInfo::LINK_WIDTH_SUPPORTED),
            )
            .with(QueryPort::LOG_GIDS, log_table_size)
            .with(QueryPort::LOG_PKEYS, log_table_size)
            .with(QueryPort::LOG_VLANS, log_eth_table_size)
            .with(QueryPort::LOG_MACS, log_eth_table_size)
            .with(QueryPort::TRAFFIC_CLASSES, 8)
            .with(QueryPort::VLS, 8);
        self.reply(command, &reply)
    }

    pub(super) fn query_adapter(&mut self, command: &Hcr) -> Outcome {
        let mut board_id = [[0; 4]; 4];
        for (index, byte) in self.profile.firmware.board_id.bytes().take(16).enumerate() {
            board_id[index / 4][3 - index % 4] = byte;
        }
        let mut reply = QueryAdapter::default();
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
