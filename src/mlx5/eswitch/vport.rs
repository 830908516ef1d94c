//! One function's attachment to the card's switch.

use serde_json::{Value, json};

use super::USUAL_FRAME;
use super::counters::VportCounters;
use super::gids::Gids;
use crate::ib::Mac;
use crate::layout::Layout;
use crate::mlx5::PORT;
use crate::mlx5::ifc::{AdminState, EswVportContext};
use crate::pci::Function;

/// What the function's own driver sets. A reset of the function forgets it.
#[derive(Clone)]
pub struct NicVport {
    /// The longest frame that it takes, with its FCS.
    pub mtu: u16,
    pub has_roce: bool,
    pub gids: Gids,
    /// Whether its own unicast, and its own multicast, comes back to it.
    pub loops_back: [bool; 2],
    /// From here on, they are only messages to the PF's driver, which makes flow entries of them.
    /// For unicast, multicast and everything.
    pub promiscuous: [bool; 3],
    /// By [`ListType`](crate::mlx5::ifc::ListType).
    pub lists: [Vec<u64>; 3],
    /// On InfiniBand: where a VF's `CapabilityMask` differs from the one that it starts with.
    pub capability_flips: u32,
}

impl Default for NicVport {
    fn default() -> Self {
        Self {
            mtu: USUAL_FRAME,
            has_roce: false,
            gids: Gids::default(),
            loops_back: [true; 2],
            promiscuous: [false; 3],
            lists: Default::default(),
            capability_flips: 0,
        }
    }
}

/// What the PF's driver can ask to hear of.
#[derive(Clone, Copy, Default)]
pub struct Changes {
    pub unicast: bool,
    pub multicast: bool,
    pub promiscuous: bool,
}

impl Changes {
    pub fn between(old: &NicVport, new: &NicVport) -> Self {
        Self {
            unicast: old.lists[0] != new.lists[0],
            multicast: old.lists[1] != new.lists[1],
            promiscuous: old.promiscuous != new.promiscuous,
        }
    }

    fn bits(self) -> u8 {
        u8::from(self.unicast) | u8::from(self.multicast) << 1 | u8::from(self.promiscuous) << 2
    }
}

/// The PF gets one event each time that it asks. A change in between is kept for the next.
#[derive(Default)]
pub struct Watch {
    wanted: u8,
    unreported: u8,
}

impl Watch {
    pub fn arm(&mut self, wanted: Changes) {
        self.wanted = wanted.bits();
    }

    /// Returns whether an event is due.
    pub fn note(&mut self, changes: Changes) -> bool {
        self.unreported |= changes.bits();
        let is_due = self.unreported & self.wanted != 0;
        if is_due {
            *self = Self::default();
        }
        is_due
    }
}

/// But for `nic`, this is the PF's to set. It does so before a VF exists.
pub struct Vport {
    pub nic: NicVport,
    /// The PF has sent ENABLE_HCA for it.
    pub is_enabled: bool,
    /// It was enabled before the card's last reset, so the PF's driver is likely to enable it again.
    pub was_enabled: bool,
    pub admin_state: AdminState,
    /// What its driver last heard.
    pub is_up: bool,
    /// These three are a VF's, and 0 until it is given them.
    pub mac: Mac,
    pub node_guid: u64,
    pub port_guid: u64,
    /// The VLAN that it is in without knowing.
    pub switch_side: EswVportContext,
    pub watch: Watch,
    pub counters: VportCounters,
}

impl Vport {
    pub fn new(function: Function) -> Self {
        let is_pf = function == Function::PF;
        Self {
            nic: NicVport::default(),
            is_enabled: is_pf,
            was_enabled: false,
            admin_state: if is_pf {
                AdminState::Follow
            } else {
                AdminState::Down
            },
            is_up: false,
            mac: Mac::default(),
            node_guid: 0,
            port_guid: 0,
            switch_side: EswVportContext::default(),
            watch: Watch::default(),
            counters: VportCounters::default(),
        }
    }

    /// Whether the switch passes its frames.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_enabled && self.admin_state != AdminState::Down
    }

    /// The tag for what it sends with none.
    #[inline]
    pub fn inserted_tag(&self) -> Option<u16> {
        use EswVportContext as C;
        let side = &self.switch_side;
        (side.get(C::VPORT_CVLAN_INSERT) != 0)
            .then(|| u16::from(side.get(C::CVLAN_PCP)) << 13 | side.get(C::CVLAN_ID))
    }

    pub fn dump(&self, function: Function) -> Value {
        let [macs, _, vlans] = &self.nic.lists;
        json!({
            "port": PORT,
            "carrier": self.is_up,
            "longest_frame": self.nic.mtu,
            "macs": Vec::from_iter(macs.iter().map(|&bits| Mac::from(bits).to_string())),
            "vlans": Vec::from_iter(vlans.iter().map(|entry| entry >> 32 & 0xfff)),
            "gids": self.nic.gids.describe(),
            "rcv_no_buffer": self.counters.no_buffer,
            "rcv_too_long": self.counters.too_long.packets,
            "function": function.0,
        })
    }
}
