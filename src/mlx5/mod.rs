//! The ConnectX-5, as the mlx5 drivers see it: registers, commands, layouts, keys, flow tables and
//! its own switch. The transport is [`rdma`]'s.
//!
//! Unlike a ConnectX-3, it picks every object's number, and keeps every context and page list itself.

mod adapter;
mod bar;
mod buffer;
mod capabilities;
mod cmd;
mod counters;
mod dump;
mod eswitch;
mod events;
mod flow;
mod groups;
mod health;
pub mod ifc;
mod memic;
mod mkey;
mod nic;
mod objects;
mod qp;
mod vhca;
mod vocabulary;
mod work;

pub use capabilities::Capabilities;
pub use vhca::MAX_VFS;

use serde_json::Value;

use crate::hook::{Event, ObjectKind};
use crate::ib::{LinkRate, Speed};
use crate::layout::{Code, Value as _};
use crate::pci::Function;
use crate::port::Settings;
use crate::rdma::{self, Dump, Firmware, Hardware, Link, Uar};
use bar::Doorbells;
use cmd::Command;
use eswitch::Eswitch;
use health::Health;
use memic::DeviceMemory;
use objects::SharedNumbers;
use vhca::{PerFunction, Vhca};

type Card = rdma::Card<Mlx5>;
type Core = rdma::Core<Mlx5>;
type Endpoint = rdma::Endpoint<Mlx5>;

/// Each port of a real card is a PCI function of its own, which sees only that port.
const PORT: u8 = 1;

/// The firmware's state, apart from the objects that every card has.
pub struct Mlx5 {
    capabilities: Capabilities,
    link: Link,
    vhcas: PerFunction<Vhca>,
    numbers: SharedNumbers,
    eswitch: Eswitch,
    memic: DeviceMemory,
    doorbells: Doorbells,
}

impl Mlx5 {
    pub fn new(capabilities: Capabilities, link: Link, vfs: u8) -> Self {
        Self {
            link,
            vhcas: PerFunction::new(vfs, |function| Vhca::new(&capabilities, function)),
            numbers: SharedNumbers::new(&capabilities.limits),
            eswitch: Eswitch::new(vfs),
            memic: DeviceMemory::default(),
            doorbells: Doorbells::default(),
            capabilities,
        }
    }

    /// As the firmware is when it starts.
    fn fresh(&self) -> Self {
        let mut fresh = Self::new(self.capabilities, self.link, self.vhcas.vfs());
        for (vf, old) in self.eswitch.vports.iter().skip(1) {
            fresh.eswitch.vports[vf].was_enabled = old.is_enabled || old.was_enabled;
        }
        fresh
    }

    /// The PCI class of a card whose profile gives `class`. An InfiniBand controller whose port is
    /// Ethernet calls itself an Ethernet controller.
    pub fn class(class: u32, link: Link) -> u32 {
        match (class, link) {
            (0x02_0700, Link::Eth) => 0x02_0000,
            _ => class,
        }
    }
}

impl Firmware for Mlx5 {
    const HARDWARE: Hardware = Hardware {
        geometry: &bar::GEOMETRY,
        doorbell_words: bar::doorbell::WORDS,
        rate: LinkRate {
            lanes: 4,
            speed: Speed::Edr,
        },
        guids: 8,
        vl_cap: 3,
        sends_traps: true,
    };

    fn after_reset(&self) -> Self {
        self.fresh()
    }

    fn bar_read(card: &mut Card, function: Function, _: u8, offset: u64, data: &mut [u8]) {
        bar::read(card, function, offset, data);
    }

    fn bar_write(card: &mut Card, function: Function, _: u8, offset: u64, data: &[u8]) {
        bar::write(card, function, offset, data);
    }

    fn pollable_uar(core: &Core, function: Function, _: u8, offset: u64) -> Option<Uar> {
        bar::doorbell::pollable_uar(core, function, offset)
    }

    fn run_command(card: &mut Card, command: Command) {
        cmd::resume(card, command);
    }

    fn complete_command(card: &mut Card, reply: Command) {
        cmd::complete(&mut card.core, &reply);
    }

    fn open_commands(card: &Card) -> Vec<(Code, u32)> {
        (card.core.withheld.open_commands().map(Command::name)).collect()
    }

    fn report_settings(core: &mut Core, _port: u8, old: &Settings, reregister: bool) {
        events::report_settings(core, old, reregister);
    }

    fn inject(core: &mut Core, event: Event, value: Option<u64>) {
        let (count, health) = (
            value.map(u16::from_bits),
            &mut core.adapter.vhcas[Function::PF].health,
        );
        match event {
            Event::PageRequest => cmd::inject_request(core, count),
            Event::PageReturn => cmd::inject_return(core, count),
            Event::HealthSyndrome => health.complain(value.map(u8::from_bits)),
            Event::HealthStall => health.stall(core.schedule.now),
            Event::HealthOk => *health = Health::default(),
            Event::SpoilBlock => core.memory.keys.spoil_next_block(),
            _ => {}
        }
    }

    fn on_vf_stopped(card: &mut Card, vf: Function, _is_reset: bool) {
        vhca::free_all(card, vf);
    }

    fn count_corrupt_frame(&mut self, _port: u8) {
        self.eswitch.port.counters.corrupt += 1;
    }

    fn census(card: &Card) -> Vec<(ObjectKind, usize)> {
        cmd::census(card)
    }

    fn dump(card: &Card, what: Dump) -> Vec<Value> {
        dump::rows(card, what)
    }

    fn dump_len(card: &Card, what: Dump) -> usize {
        dump::len(card, what)
    }
}
