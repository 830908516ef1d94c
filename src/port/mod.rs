//! Ports and their management agents. Cards and switches share these.

mod link;
mod node;
mod pma;
mod port_info;
mod sma;
mod trap;

pub(crate) use node::{Identity, Node};
pub(crate) use sma::{Arrival, Request};

use std::time::Duration;

use crate::ib::attributes::{MlnxExtendedPortInfo, PhysicalState, PortInfo, PortState};
use crate::ib::mad::SmpData;
use crate::ib::{Gid, Lid, LinkRate, Mtu, PKey, VL15};
use crate::layout::{Field, Layout};
use crate::packet::Packet;
use pma::Counters;
use trap::Trap;

/// SL n on VL n mod 8, one nibble each.
const DEFAULT_SL_TO_VL: u64 = 0x0123_4567_0123_4567;

pub(crate) struct Port {
    pub info: PortInfo,
    extended_info: MlnxExtendedPortInfo,
    /// Whether the link may come up. A card's port waits for INIT_PORT.
    powered: bool,
    pub pkeys: Vec<PKey>,
    pub guids: Vec<u64>,
    /// Those of its virtual ports, which no SM assigns or reads.
    pub virtual_guids: Vec<u64>,
    /// By the port that a packet came in on, which is 0 in a card. Grows on demand.
    sl_to_vl: Vec<u64>,
    /// Low and high priority. Stored only: all data shares one queue.
    vl_arbitration: [SmpData; 2],
    counters: Counters,
    /// When the M_Key stops protecting the port, once a check has failed.
    m_key_lease_end: Option<Duration>,
    traps: Vec<Trap>,
    traps_raised: u64,
}

/// What a subnet manager can change of a port. A card compares two of these to find its events.
pub(crate) struct Settings {
    pub info: PortInfo,
    pub pkeys: Vec<PKey>,
    pub guids: Vec<u64>,
}

impl Port {
    /// A 4X FDR port whose link is down, with the values of a real one.
    fn new(pkeys: u16) -> Self {
        use PortInfo as P;
        let info = P::default()
            .with(P::LINK_WIDTH_ACTIVE, 2)
            .with(P::LINK_SPEED_ACTIVE, 1)
            .with(P::PORT_STATE, PortState::Down)
            .with(P::PHYSICAL_STATE, PhysicalState::Polling)
            .with(P::LINK_DOWN_DEFAULT_STATE, PhysicalState::Polling)
            .with(P::NEIGHBOR_MTU, Mtu::MAX.code())
            .with(P::MTU_CAP, Mtu::MAX.code())
            .with(P::VL_CAP, 4)
            .with(P::OPERATIONAL_VLS, 4)
            .with(P::VL_HIGH_LIMIT, 4)
            .with(P::VL_ARBITRATION_HIGH_CAP, 8)
            .with(P::VL_ARBITRATION_LOW_CAP, 8)
            .with(P::HOQ_LIFE, 31)
            .with(P::LOCAL_PHY_ERRORS, 8)
            .with(P::OVERRUN_ERRORS, 8);
        let mut port = Self {
            info,
            extended_info: MlnxExtendedPortInfo::default(),
            powered: false,
            pkeys: vec![PKey(0); pkeys.into()],
            guids: Vec::new(),
            virtual_guids: Vec::new(),
            sl_to_vl: Vec::new(),
            vl_arbitration: [[0; _]; 2],
            counters: Counters::default(),
            m_key_lease_end: None,
            traps: Vec::new(),
            traps_raised: 0,
        };
        port.pkeys[0] = PKey::DEFAULT;
        port.support(LinkRate::FDR_4X);
        port
    }

    /// Makes this an end port: one with addresses, keys and an agent behind it.
    fn addressable(mut self, guid: u64, guids: u8, capability_mask: u32) -> Self {
        self.info.set(PortInfo::GID_PREFIX, Gid::LINK_LOCAL_PREFIX);
        self.info.set(PortInfo::CAPABILITY_MASK, capability_mask);
        self.info.set(PortInfo::GUID_CAP, guids);
        self.info.set(PortInfo::SUBNET_TIMEOUT, 18);
        self.info.set(PortInfo::RESP_TIME_VALUE, 16);
        self.guids = vec![0; guids.into()];
        self.guids[0] = guid;
        self
    }

    pub fn settings(&self) -> Settings {
        Settings {
            info: self.info,
            pkeys: self.pkeys.clone(),
            guids: self.guids.clone(),
        }
    }

    #[inline(always)]
    pub fn state(&self) -> PortState {
        self.info.get(PortInfo::PORT_STATE)
    }

    #[inline(always)]
    pub fn mtu(&self) -> Mtu {
        Mtu::from_code(self.info.get(PortInfo::NEIGHBOR_MTU)).unwrap_or(Mtu::MIN)
    }

    #[inline(always)]
    fn lmc_mask(&self) -> u8 {
        (1 << self.info.get(PortInfo::LMC)) - 1
    }

    /// The port's LID with `path_bits` in its low LMC bits.
    #[inline(always)]
    pub fn lid(&self, path_bits: u8) -> Lid {
        let mask = u16::from(self.lmc_mask());
        Lid(self.info.get(PortInfo::LID).0 & !mask | u16::from(path_bits) & mask)
    }

    #[inline(always)]
    pub fn path_bits(&self, lid: Lid) -> u8 {
        lid.0.to_le_bytes()[0] & self.lmc_mask()
    }

    #[inline(always)]
    pub fn has_lid(&self, lid: Lid) -> bool {
        lid == self.lid(self.path_bits(lid))
    }

    pub fn gid(&self, index: u8) -> Gid {
        let guid = self.guids.get(usize::from(index)).copied().unwrap_or(0);
        Gid {
            prefix: self.info.get(PortInfo::GID_PREFIX),
            guid,
        }
    }

    pub fn has_gid(&self, gid: Gid) -> bool {
        [self.info.get(PortInfo::GID_PREFIX), Gid::LINK_LOCAL_PREFIX].contains(&gid.prefix)
            && gid.guid != 0
            && (self.guids.contains(&gid.guid) || self.virtual_guids.contains(&gid.guid))
    }

    #[inline(always)]
    pub fn pkey(&self, index: u8) -> PKey {
        self.pkeys
            .get(usize::from(index))
            .copied()
            .unwrap_or_default()
    }

    /// The entry that admits a packet to QP1: its very key if that can, else any that does.
    pub fn pkey_index(&self, pkey: PKey) -> Option<u8> {
        let admitting = (0..=u8::MAX)
            .zip(&self.pkeys)
            .filter(|(_, own)| own.admits(pkey));
        admitting
            .min_by_key(|&(_, &own)| own != pkey)
            .map(|(index, _)| index)
    }

    #[inline(always)]
    fn sl_to_vl(&self, from: u8) -> u64 {
        self.sl_to_vl
            .get(usize::from(from))
            .copied()
            .unwrap_or(DEFAULT_SL_TO_VL)
    }

    /// Counts a packet out, and returns whether it may leave. `from` is the
    /// port that it came in on, or 0.
    #[inline(always)]
    pub fn transmit(&mut self, from: u8, packet: &Packet) -> bool {
        let lrh = packet.headers.lrh;
        let allowed = if lrh.vl == VL15 {
            self.state() >= PortState::Initialize
        } else {
            // An SL that maps to VL15 is one that the SM has shut off.
            let vl = self.sl_to_vl(from) >> (60 - 4 * (lrh.sl & 0xf)) & 0xf;
            self.state() == PortState::Active
                && vl != u64::from(VL15)
                && packet.largest_payload() <= self.mtu().bytes()
        };
        let counter = match allowed {
            false => &mut self.counters.discarded,
            true if self.bars(PortInfo::ENFORCE_OUTBOUND, packet, PKey::admits) => {
                &mut self.counters.barred_out
            }
            true => {
                self.counters.sent.add(packet);
                return true;
            }
        };
        *counter += u64::from(packet.count());
        false
    }

    /// Counts a packet in, and returns whether the port takes it.
    #[inline(always)]
    pub fn receive(&mut self, packet: &Packet) -> bool {
        let needed = if packet.headers.lrh.vl == VL15 {
            PortState::Initialize
        } else {
            PortState::Armed
        };
        if self.state() < needed {
            return false;
        }
        self.counters.received.add(packet);
        let barred = self.bars(PortInfo::ENFORCE_INBOUND, packet, PKey::covers);
        self.counters.barred_in += u64::from(barred) * u64::from(packet.count());
        !barred
    }

    /// A switch port's partition enforcement. Its table is that of the port at the cable's other end.
    #[inline(always)]
    fn bars(
        &self,
        enforce: Field<PortInfo, bool>,
        packet: &Packet,
        allows: impl Fn(PKey, PKey) -> bool,
    ) -> bool {
        let headers = &packet.headers;
        self.info.get(enforce)
            && headers.lrh.vl != VL15
            && !self.pkeys.iter().any(|&own| allows(own, headers.bth.pkey))
    }

    pub fn count_unroutable(&mut self, packet: &Packet) {
        self.counters.unroutable += u64::from(packet.count());
    }

    /// It has had a packet to send, and no credit.
    pub fn count_wait(&mut self, time: Duration) {
        self.counters.waited += time;
    }

    pub fn count_discarded(&mut self) {
        self.counters.discarded += 1;
    }

    pub fn count_corrupt(&mut self) {
        self.counters.corrupt += 1;
    }

    pub fn count_dropped_smp(&mut self) {
        self.counters.vl15_dropped += 1;
    }
}
