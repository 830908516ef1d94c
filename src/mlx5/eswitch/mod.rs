//! The switch inside the card, which joins each function's vport to the physical port.
//!
//! On Ethernet the PF's driver programs it with flow tables. On InfiniBand every function has the
//! port's LID, and a VF is known by its GID.

mod counters;
mod deliver;
mod forward;
mod gids;
mod vport;

use std::collections::BTreeSet;

pub use counters::PortCounters;
pub use forward::{receive, send};
pub use vport::{Changes, NicVport, Vport};

use super::ifc::{AdminState, PortChange};
use super::vhca::PerFunction;
use super::{Core, PORT, events};
use crate::ib::attributes::PortState;
use crate::ib::{Grh, Headers, VL15};
use crate::layout::Layout;
use crate::packet::Packet;
use crate::pci::Function;
use crate::rdma::{Link, Route};

/// What the driver adds to an interface's MTU: the Ethernet header, one tag and the FCS.
pub const FRAME_OVERHEAD: u32 = 22;
pub const LONGEST_FRAME: u16 = 10_000;
const USUAL_FRAME: u16 = 1522;

/// The physical port, if it is Ethernet.
pub struct EthPort {
    /// The longest frame, with its FCS.
    pub mtu: u16,
    pub is_admin_up: bool,
    /// Whether it may send pause frames, and whether it heeds them. Stored only: no queue here fills.
    pub pause: [bool; 2],
    /// The entries in use. They choose among the PFs of a port, and the model has one.
    pub l2_table: BTreeSet<u32>,
    pub counters: PortCounters,
}

pub struct Eswitch {
    pub port: EthPort,
    pub vports: PerFunction<Vport>,
}

impl Eswitch {
    pub fn new(vfs: u8) -> Self {
        Self {
            port: EthPort {
                mtu: USUAL_FRAME,
                is_admin_up: true,
                pause: [true; 2],
                l2_table: BTreeSet::new(),
                counters: PortCounters::default(),
            },
            vports: PerFunction::new(vfs, Vport::new),
        }
    }

    /// Whose an InfiniBand packet is that has the port's LID.
    #[inline]
    pub fn function_for(&self, headers: &Headers) -> Function {
        let has = |vport: &Vport, grh: Grh| vport.is_up && vport.port_guid == grh.dgid().guid;
        let mut vfs = self.vports.iter().skip(1);
        let vf = (headers.grh).and_then(|grh| vfs.find(|(_, vport)| has(vport, grh)));
        vf.map_or(Function::PF, |(function, _)| function)
    }

    /// Whether a QP of this function may get a packet. RoCE has been through the tables by then.
    #[inline(never)]
    pub fn brings_to(&self, function: Function, headers: &Headers) -> bool {
        match headers.eth {
            Some(_) => true,
            None if headers.lrh.dlid.is_multicast() => {
                function == Function::PF || self.vports[function].is_up
            }
            None => self.function_for(headers) == function,
        }
    }

    /// An InfiniBand VF sends no SMP, and nothing but from its own GID.
    #[inline(never)]
    pub fn route_from(&mut self, vf: Function, packet: &mut Packet) -> Route {
        let (vport, headers) = (&mut self.vports[vf], &mut packet.headers);
        match &mut headers.grh {
            Some(grh) if vport.is_up && headers.lrh.vl != VL15 => {
                grh.set(Grh::SGID_GUID, vport.port_guid);
                vport.counters.sent.add(packet);
                Route::Infiniband
            }
            _ => Route::Drop,
        }
    }
}

/// Tells each function whose link has come up or gone down. Call it after any change to the port,
/// or to a vport's state or GUID.
pub fn report_links(core: &mut Core) {
    let is_active =
        core.ports.node[PORT].state() == PortState::Active || core.ports.has_carrier(PORT);
    let (link, mut guids) = (core.adapter.link, Vec::new());
    for function in (0..=core.adapter.eswitch.vports.vfs()).map(Function) {
        let vport = &mut core.adapter.eswitch.vports[function];
        let is_up = match (link, vport.admin_state) {
            _ if function == Function::PF => is_active,
            (_, AdminState::Down) => false,
            (Link::Eth, AdminState::Up) => true,
            (Link::Eth, _) => is_active,
            (Link::Ib, _) => is_active && vport.port_guid != 0,
        };
        if is_up && link == Link::Ib && function != Function::PF {
            guids.push(vport.port_guid);
        }
        if std::mem::replace(&mut vport.is_up, is_up) != is_up {
            let change = if is_up {
                PortChange::Active
            } else {
                PortChange::Down
            };
            events::report_port(core, function, change);
        }
    }
    core.ports.node[PORT].virtual_guids = guids;
}

/// Some of what a driver has told its vport is different now.
pub fn note_changes(core: &mut Core, function: Function, changes: Changes) {
    if core.adapter.eswitch.vports[function].watch.note(changes) {
        events::report_vport(core, function);
    }
}

/// A VF has been reset. What the PF has given its vport stays.
pub fn forget_driver(core: &mut Core, vf: Function) {
    let vport = &mut core.adapter.eswitch.vports[vf];
    let old = std::mem::take(&mut vport.nic);
    let changes = Changes::between(&old, &vport.nic);
    note_changes(core, vf, changes);
}
