//! The counters that firmware commands read. A port's own are in `port::pma`.

use super::abi::{IfStat, Syndrome};
use crate::ib::Layout;
use crate::packet::Packet;

pub(super) const TRAFFIC_COUNTERS: u32 = 256;

/// Offsets in DIAG_RPRT, from `diag_basic` in the IB driver's `main.c`. The
/// driver shows them in sysfs, under `hw_counters`.
#[derive(Clone, Copy)]
pub(super) enum Diagnostic {
    ResponderInvalidRequest = 0x48,
    ResponderAccess = 0x50,
    ResponderRnr = 0x68,
    RequesterRnr = 0x6c,
    ResponderOutOfSequence = 0x100,
    RequesterOutOfSequence = 0x104,
    DatagramDropped = 0x118,
    ResponderDuplicate = 0x130,
    RequesterTimeout = 0x134,
    CqOverrun = 0x1a0,
}

#[derive(Clone, Copy, Default)]
struct Flow {
    frames: u64,
    bytes: u64,
}

impl Flow {
    #[inline(always)]
    fn add(&mut self, packet: &Packet) {
        self.frames += u64::from(packet.count());
        self.bytes += u64::from(packet.wire_bytes());
    }
}

pub(super) struct Counters {
    diagnostics: [u32; 0x80],
    /// Received and sent, by the counter index in a QP's path.
    traffic: Vec<(Flow, Flow)>,
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            diagnostics: [0; _],
            traffic: vec![Default::default(); TRAFFIC_COUNTERS as usize],
        }
    }
}

impl Counters {
    pub fn count(&mut self, what: Diagnostic) {
        self.bump(what as usize);
    }

    pub fn count_error(&mut self, syndrome: Syndrome, is_send: bool) {
        let send = 4 * usize::from(is_send);
        self.bump(match syndrome {
            Syndrome::LocalLength => send,
            Syndrome::LocalQpOperation => 0x08 + send,
            Syndrome::LocalProtection => 0x18 + send,
            Syndrome::Flush => 0x20 + send,
            Syndrome::MemoryManagement if is_send => 0x2c,
            Syndrome::BadResponse => 0x34,
            Syndrome::RemoteInvalidRequest => 0x44,
            Syndrome::RemoteAccess => 0x4c,
            Syndrome::RemoteOperation => 0x54,
            Syndrome::RetryExceeded => 0x5c,
            Syndrome::RnrRetryExceeded => 0x64,
            _ => return,
        });
    }

    fn bump(&mut self, offset: usize) {
        self.diagnostics[offset / 4] = self.diagnostics[offset / 4].wrapping_add(1);
    }

    pub fn diagnostic_report(&self) -> [[u8; 4]; 0x80] {
        self.diagnostics.map(u32::to_be_bytes)
    }

    #[inline(always)]
    pub fn received(&mut self, index: u8, packet: &Packet) {
        self.traffic[usize::from(index)].0.add(packet);
    }

    #[inline(always)]
    pub fn sent(&mut self, index: u8, packet: &Packet) {
        self.traffic[usize::from(index)].1.add(packet);
    }

    pub fn interface_statistics(&mut self, index: u8, reset: bool) -> IfStat {
        let counter = &mut self.traffic[usize::from(index)];
        let (rx, tx) = if reset {
            std::mem::take(counter)
        } else {
            *counter
        };
        IfStat::default()
            .with(IfStat::RX_FRAMES, rx.frames)
            .with(IfStat::RX_BYTES, rx.bytes)
            .with(IfStat::TX_FRAMES, tx.frames)
            .with(IfStat::TX_BYTES, tx.bytes)
    }
}
