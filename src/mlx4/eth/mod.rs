//! A port's Ethernet side: its tables, and the frames that come and go.

pub mod cable;
pub mod dispatch;
pub mod raw;
mod roce;
mod rss;
mod stats;
pub mod vport;

use std::ops::{Index, IndexMut};

use serde_json::{Value, json};

use super::abi::{MacEntry, RoceAddress, RqpCalc, VlanEntry};
use crate::ib::Mac;
use crate::layout::Layout;
pub use crate::packet::Frame;
use crate::packet::{FCS_BYTES, Packet};
use crate::rdma::MAX_PORTS;
pub use stats::Statistics;

/// The largest MTU that an interface may have.
pub const MAX_MTU: u16 = 9600;
/// With two VLAN tags and the FCS, as `MLX4_EN_EFF_MTU` allows.
pub const MAX_FRAME: u32 = MAX_MTU as u32 + 14 + 8 + FCS_BYTES;
/// Of both the MAC table and the VLAN table.
pub const TABLE_SIZE: usize = 128;

pub struct EthPort {
    /// The longest frame, with its FCS.
    pub longest_frame: u32,
    pub macs: [MacEntry; TABLE_SIZE],
    pub vlans: [VlanEntry; TABLE_SIZE],
    pub gids: Vec<RoceAddress>,
    /// Given only if the driver has chosen A0 steering.
    pub rqp_calc: Option<RqpCalc>,
    pub statistics: Statistics,
}

impl Default for EthPort {
    fn default() -> Self {
        Self {
            longest_frame: MAX_FRAME,
            macs: [MacEntry::default(); _],
            vlans: [VlanEntry::default(); _],
            gids: Vec::new(),
            rqp_calc: None,
            statistics: Statistics::default(),
        }
    }
}

impl EthPort {
    /// The MAC table's entry, if it is valid.
    #[inline]
    pub fn mac(&self, index: u8) -> Option<Mac> {
        let entry = self.macs.get(usize::from(index))?;
        entry.get(MacEntry::VALID).then(|| entry.get(MacEntry::MAC))
    }

    /// Where the MAC table has an address.
    #[inline]
    pub fn mac_index(&self, mac: Mac) -> Option<u8> {
        let wanted = MacEntry::default()
            .with(MacEntry::VALID, true)
            .with(MacEntry::MAC, mac);
        u8::try_from(self.macs.iter().position(|entry| *entry == wanted)?).ok()
    }

    /// The VLAN table's ID, if the entry is valid.
    #[inline]
    pub fn vlan(&self, index: u8) -> Option<u16> {
        let entry = self.vlans.get(usize::from(index))?;
        entry
            .get(VlanEntry::VALID)
            .then(|| entry.get(VlanEntry::VLAN))
    }

    #[inline]
    fn fits(&self, packet: &Packet) -> bool {
        packet.longest_frame() <= self.longest_frame
    }

    pub fn dump(&self, port: u8, has_carrier: bool) -> Value {
        let macs = (0..=u8::MAX).filter_map(|index| Some(self.mac(index)?.to_string()));
        json!({
            "port": port,
            "carrier": has_carrier,
            "longest_frame": self.longest_frame,
            "macs": Vec::from_iter(macs),
            "vlans": Vec::from_iter((0..=u8::MAX).filter_map(|index| self.vlan(index))),
            "gids": Vec::from_iter(self.gids.iter().filter(|entry| entry.is_valid()).map(RoceAddress::describe)),
            "rcv_no_buffer": self.statistics.no_buffer,
            "rcv_too_long": self.statistics.too_long,
        })
    }
}

/// By port number. A port that the card lacks is there too, since a guest's QP may name it.
#[derive(Default)]
pub struct EthPorts(Box<[EthPort; MAX_PORTS as usize]>);

impl Index<u8> for EthPorts {
    type Output = EthPort;
    #[inline]
    fn index(&self, port: u8) -> &EthPort {
        &self.0[usize::from(port - 1)]
    }
}

impl IndexMut<u8> for EthPorts {
    #[inline]
    fn index_mut(&mut self, port: u8) -> &mut EthPort {
        &mut self.0[usize::from(port - 1)]
    }
}
