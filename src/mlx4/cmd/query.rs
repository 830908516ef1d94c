//! Commands that describe the card.

use super::Outcome;
use super::mailbox::{outbox, port_number};
use crate::ib::attributes::{PortInfo, PortState};
use crate::ib::{Mac, Mtu};
use crate::layout::Layout;
use crate::mlx4::abi::{
    DevCap, Hcr, InitHca, Opcode, PortGuid, QueryAdapter, QueryFw, QueryPort, Status,
};
use crate::mlx4::bars::{LOG_BLUEFLAME_SIZE, registers};
use crate::mlx4::memory::{ICM_SIZE, MTT_ENTRY_SIZE, RESERVED_LKEY};
use crate::mlx4::{Card, eth};
use crate::port::Node;
use crate::rdma::Link;

/// The op modifier of both MOD_STAT_CFG's and DIAG_RPRT's queries.
const QUERY: u8 = 2;

pub fn query_fw(card: &mut Card, command: &Hcr) -> Outcome {
    let [major, minor, subminor] = card.core.board.datasheet.firmware.version;
    let reply = QueryFw::default()
        .with(QueryFw::PAGES, card.core.board.datasheet.firmware.pages)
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
    outbox(card, command, &reply)
}

pub fn query_dev_cap(card: &mut Card, command: &Hcr) -> Outcome {
    use DevCap as D;
    let mut reply = D::default()
        .with(D::PORTS, card.core.ports.node.num_ports())
        .with(D::RESERVED_LKEY, RESERVED_LKEY)
        .with(D::MTT_ENTRY_SIZE, MTT_ENTRY_SIZE)
        .with(D::DMPT_ENTRY_SIZE, 64)
        .with(D::LOG_UAR_SIZE, 2)
        .with(D::LOG_BLUEFLAME_SIZE, LOG_BLUEFLAME_SIZE)
        .with(D::LOG_BLUEFLAMES_PER_PAGE, 3)
        .with(D::MAX_ICM_SIZE, ICM_SIZE);
    card.core.adapter.capabilities.advertise(&mut reply);
    outbox(card, command, &reply)
}

pub fn query_port(card: &mut Card, command: &Hcr) -> Outcome {
    let number = port_number(card, command.get(Hcr::INDEX))?;
    let (port, link, changeable) = (
        &card.core.ports.node[number],
        card.core.ports.link(number),
        card.core.board.datasheet.ports.changeable,
    );
    let log_eth_table_size = eth::TABLE_SIZE.ilog2().to_le_bytes()[0];
    let log_table_size = Node::CA_TABLE_SIZE.ilog2().to_le_bytes()[0];
    let reply = QueryPort::default()
        .with(QueryPort::INFINIBAND, changeable || link == Link::Ib)
        .with(QueryPort::ETHERNET, changeable || link == Link::Eth)
        .with(QueryPort::SUGGEST_ETHERNET, link == Link::Eth)
        .with(
            QueryPort::LINK_UP,
            port.state() != PortState::Down || card.core.ports.has_carrier(number),
        )
        .with(QueryPort::HIGH_RATE_STEERING, card.steering.is_high_rate())
        .with(QueryPort::ETH_MTU, eth::MAX_MTU)
        .with(QueryPort::ETH_SPEED, eth::cable::SPEED)
        .with(
            QueryPort::MAC,
            Mac::of_guid(card.core.board.identity.port_guid(number)),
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
    outbox(card, command, &reply)
}

pub fn query_adapter(card: &mut Card, command: &Hcr) -> Outcome {
    let mut board_id = [[0; 4]; 4];
    for (index, byte) in card
        .core
        .board
        .datasheet
        .firmware
        .board_id
        .bytes()
        .take(16)
        .enumerate()
    {
        board_id[index / 4][3 - index % 4] = byte;
    }
    let mut reply = QueryAdapter::default();
    reply.put(QueryAdapter::BOARD_ID, &board_id);
    outbox(card, command, &reply)
}

/// The driver's one setting asks for 4 KiB pages, which is what the card has.
pub fn mod_stat_cfg(card: &mut Card, command: &Hcr) -> Outcome {
    if command.get(Hcr::OP_MODIFIER) != QUERY {
        return Ok(None);
    }
    let guid = card.core.ports.node[port_number(card, command.get(Hcr::CONFIG_PORT))?]
        .gid(0)
        .guid;
    outbox(
        card,
        command,
        &PortGuid::default()
            .with(PortGuid::HIGH, guid >> 32)
            .with(PortGuid::LOW, guid),
    )
}

pub fn query_hca(card: &mut Card, command: &Hcr) -> Outcome {
    let reply = card.core.adapter.setup.with(InitHca::GLOBAL_CAPS, 0).with(
        InitHca::CLOCK_MHZ,
        card.core.board.datasheet.firmware.clock_mhz,
    );
    outbox(card, command, &reply)
}

pub fn query_counters(card: &mut Card, command: &Hcr) -> Outcome {
    let counters = &mut card.core.adapter.counters;
    match (command.get(Hcr::OPCODE), command.get(Hcr::OP_MODIFIER)) {
        (Opcode::QueryIfStat, _) => {
            let reply =
                counters.interface_statistics(command.get(Hcr::INDEX), command.get(Hcr::FLAG));
            outbox(card, command, &reply)
        }
        (_, QUERY) => {
            let reply = counters.diagnostic_report();
            outbox(card, command, &reply)
        }
        _ => Err(Status::BadParam),
    }
}
