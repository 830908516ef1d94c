//! The ConnectX-3 and ConnectX-3 Pro, as the mlx4 drivers see them: registers, commands, layouts,
//! keys, steering, Ethernet and VFs. The transport is [`rdma`]'s.

pub mod abi;
mod adapter;
mod bars;
mod capabilities;
mod cmd;
mod counters;
mod dump;
mod eth;
mod events;
mod memory;
mod qp;
mod sriov;
mod steering;
mod vocabulary;
mod work;

pub use capabilities::Capabilities;
pub use sriov::MAX_VFS;

use serde_json::Value;

use crate::hook::ObjectKind;
use crate::ib::LinkRate;
use crate::layout::Code;
use crate::pci::Function;
use crate::port::{Node, Settings};
use crate::rdma::{self, Dump, Firmware, Hardware, Uar};
use abi::{Hcr, InitHca};
use bars::Doorbells;
use cmd::Phase;
use counters::Counters;
use eth::EthPorts;
use events::{Routes, knock};
use memory::LentPages;
use sriov::Sriov;

type Card = rdma::Card<Mlx4>;
type Core = rdma::Core<Mlx4>;
type Endpoint = rdma::Endpoint<Mlx4>;

/// The firmware's state, apart from the objects that every card has.
pub struct Mlx4 {
    capabilities: Capabilities,
    phase: Phase,
    hcr: Hcr,
    lent: LentPages,
    /// What INIT_HCA was given.
    setup: InitHca,
    /// From CONF_SPECIAL_QP. Two QP0s start there, and two QP1s follow.
    special_qps: Option<u32>,
    doorbells: Doorbells,
    routes: Routes,
    /// By function.
    listeners: Vec<knock::Listener>,
    counters: Counters,
    eth: EthPorts,
    sriov: Sriov,
}

impl Mlx4 {
    pub fn new(capabilities: Capabilities, vfs: u8) -> Self {
        Self::with(capabilities, Sriov::new(vfs))
    }

    fn with(capabilities: Capabilities, sriov: Sriov) -> Self {
        Self {
            capabilities,
            phase: Phase::Reset,
            hcr: Hcr::default(),
            lent: LentPages::default(),
            setup: InitHca::default(),
            special_qps: None,
            doorbells: Doorbells::default(),
            routes: Routes::default(),
            listeners: (0..=sriov.vfs()).map(|_| Default::default()).collect(),
            counters: Counters::default(),
            eth: EthPorts::default(),
            sriov,
        }
    }

    fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }
}

impl Firmware for Mlx4 {
    const HARDWARE: Hardware = Hardware {
        geometry: &bars::GEOMETRY,
        doorbell_words: bars::doorbell::WORDS,
        rate: LinkRate::FDR_4X,
        guids: Node::CA_TABLE_SIZE,
        vl_cap: 4,
        sends_traps: false,
    };

    fn after_reset(&self) -> Self {
        Self::with(self.capabilities.clone(), self.sriov.after_reset())
    }

    /// A command that was open stays in the register.
    fn after_halt(&self) -> Self {
        Self {
            hcr: self.hcr,
            ..self.after_reset()
        }
    }

    fn bar_read(card: &mut Card, function: Function, bar: u8, offset: u64, data: &mut [u8]) {
        bars::read(card, function, bar, offset, data);
    }

    fn bar_write(card: &mut Card, function: Function, bar: u8, offset: u64, data: &[u8]) {
        bars::write(card, function, bar, offset, data);
    }

    fn pollable_uar(_: &Core, function: Function, bar: u8, offset: u64) -> Option<Uar> {
        bars::doorbell::pollable_uar(function, bar, offset)
    }

    fn run_command(card: &mut Card, command: Hcr) {
        cmd::run(card, command);
    }

    fn complete_command(card: &mut Card, reply: Hcr) {
        cmd::complete(&mut card.core, reply);
    }

    fn open_commands(card: &Card) -> Vec<(Code, u32)> {
        cmd::open(&card.core)
    }

    fn report_settings(core: &mut Core, port: u8, old: &Settings, reregister: bool) {
        events::report_settings(core, port, old, reregister);
    }

    fn on_vf_stopped(Card { core, .. }: &mut Card, vf: Function, is_reset: bool) {
        knock::expect_listener(core, vf, false);
        if is_reset {
            sriov::on_vf_reset(core, vf);
        }
    }

    fn count_corrupt_frame(&mut self, port: u8) {
        self.eth[port].statistics.corrupt += 1;
    }

    fn census(card: &Card) -> Vec<(ObjectKind, usize)> {
        cmd::census(card).collect()
    }

    fn dump(card: &Card, what: Dump) -> Vec<Value> {
        dump::rows(card, what)
    }

    fn dump_len(card: &Card, what: Dump) -> usize {
        dump::len(card, what)
    }
}
