//! What the physical port and the vports count.

use serde_json::Value;

use crate::ib::Mac;
use crate::layout::Layout;
use crate::mlx5::flow::Amount;
use crate::mlx5::ifc::{
    self, Ieee8023Counters, PriorityCounters, Rfc2819Counters, Rfc2863Counters,
};
use crate::packet::{FCS_BYTES, Packet};

/// The longest frame of each size that RFC 2819 and the card count apart, but for the last.
const SIZES: [u64; 9] = [64, 127, 255, 511, 1023, 1518, 2047, 4095, 8191];

impl Amount {
    /// On Ethernet, with the FCS.
    #[inline(always)]
    pub fn of(packet: &Packet) -> Self {
        let (packets, has_fcs) = (u64::from(packet.count()), packet.headers.eth.is_some());
        let bytes =
            u64::from(packet.wire_bytes()) + packets * u64::from(FCS_BYTES * u32::from(has_fcs));
        Self { packets, bytes }
    }

    pub fn to_be_bytes(self) -> [[u8; 8]; 2] {
        [self.packets, self.bytes].map(u64::to_be_bytes)
    }
}

/// 0 is unicast, 1 multicast and 2 broadcast.
#[inline(always)]
fn cast(packet: &Packet) -> usize {
    match packet.headers.eth {
        Some(eth) => usize::from(eth.dmac.is_multicast()) + usize::from(eth.dmac == Mac::BROADCAST),
        None => packet.headers.lrh.dlid.is_multicast().into(),
    }
}

/// One direction of a vport: frames, and then the transport's packets. Each is by [`cast`].
#[derive(Default)]
pub struct VportTraffic([[Amount; 3]; 2]);

impl VportTraffic {
    #[inline]
    pub fn add(&mut self, packet: &Packet) {
        self.add_as(packet, Amount::of(packet), packet.headers.is_plain_frame());
    }

    #[inline(always)]
    pub fn add_as(&mut self, packet: &Packet, amount: Amount, is_frame: bool) {
        self.0[usize::from(!is_frame)][cast(packet)] += amount;
    }
}

#[derive(Default)]
pub struct VportCounters {
    pub received: VportTraffic,
    pub sent: VportTraffic,
    pub too_long: Amount,
    /// From a RoCE address that it does not have, or while the PF keeps it down.
    pub unsent: Amount,
    /// No flow table has sent them to a queue.
    pub unsteered: u64,
    pub no_buffer: u64,
}

impl VportCounters {
    pub fn report(&self) -> ifc::VportCounters {
        use ifc::VportCounters as C;
        let ([frames_in, rdma_in], [frames_out, rdma_out]) = (self.received.0, self.sent.0);
        let mut reply = C::default();
        for (place, amount) in [
            (C::RECEIVED_ERRORS, self.too_long),
            (C::TRANSMIT_ERRORS, self.unsent),
            (C::RECEIVED_IB_UNICAST, rdma_in[0]),
            (C::TRANSMITTED_IB_UNICAST, rdma_out[0]),
            (C::RECEIVED_IB_MULTICAST, rdma_in[1]),
            (C::TRANSMITTED_IB_MULTICAST, rdma_out[1]),
            (C::RECEIVED_ETH_UNICAST, frames_in[0]),
            (C::TRANSMITTED_ETH_UNICAST, frames_out[0]),
            (C::RECEIVED_ETH_MULTICAST, frames_in[1]),
            (C::TRANSMITTED_ETH_MULTICAST, frames_out[1]),
            (C::RECEIVED_ETH_BROADCAST, frames_in[2]),
            (C::TRANSMITTED_ETH_BROADCAST, frames_out[2]),
        ] {
            reply.put(place, &amount.to_be_bytes());
        }
        reply
    }
}

/// One direction of the port.
#[derive(Default)]
pub struct PortTraffic {
    /// A frame with no tag has priority 0.
    by_priority: [Amount; 8],
    by_cast: [u64; 3],
}

impl PortTraffic {
    #[inline]
    pub fn add(&mut self, packet: &Packet, amount: Amount) {
        let tag = packet.headers.eth.and_then(|eth| eth.vlan).unwrap_or(0);
        self.by_priority[usize::from(tag >> 13)] += amount;
        self.by_cast[cast(packet)] += amount.packets;
    }

    fn total(&self) -> Amount {
        let mut total = Amount::default();
        self.by_priority.iter().for_each(|&amount| total += amount);
        total
    }
}

#[derive(Default)]
pub struct PortCounters {
    pub sent: PortTraffic,
    received: PortTraffic,
    /// What was received. A run's packets count as if all had one length.
    by_size: [u64; SIZES.len() + 1],
    pub corrupt: u64,
    pub too_long: u64,
    /// Too long, or with no carrier.
    pub unsent: u64,
}

impl PortCounters {
    #[inline(always)]
    pub fn add_received(&mut self, packet: &Packet, amount: Amount) {
        self.received.add(packet, amount);
        let is_longer = |&&size: &&u64| amount.bytes > size * amount.packets;
        self.by_size[SIZES.iter().take_while(is_longer).count()] += amount.packets;
    }

    /// The places and values of a group of PPCNT, apart from those that are always 0.
    pub fn group(&self, group: u8, priority: u8) -> Option<Vec<(usize, u64)>> {
        use {
            Ieee8023Counters as I, PriorityCounters as P, Rfc2819Counters as R,
            Rfc2863Counters as F,
        };
        let (sent, received) = (self.sent.total(), self.received.total());
        Some(match group {
            0 => vec![
                (I::A_FRAMES_TRANSMITTED_OK_HIGH, sent.packets),
                (I::A_FRAMES_RECEIVED_OK_HIGH, received.packets),
                (I::A_FRAME_CHECK_SEQUENCE_ERRORS_HIGH, self.corrupt),
                (I::A_OCTETS_TRANSMITTED_OK_HIGH, sent.bytes),
                (I::A_OCTETS_RECEIVED_OK_HIGH, received.bytes),
                (I::A_MULTICAST_FRAMES_XMITTED_OK_HIGH, self.sent.by_cast[1]),
                (I::A_BROADCAST_FRAMES_XMITTED_OK_HIGH, self.sent.by_cast[2]),
                (
                    I::A_MULTICAST_FRAMES_RECEIVED_OK_HIGH,
                    self.received.by_cast[1],
                ),
                (
                    I::A_BROADCAST_FRAMES_RECEIVED_OK_HIGH,
                    self.received.by_cast[2],
                ),
                (I::A_FRAME_TOO_LONG_ERRORS_HIGH, self.too_long),
            ],
            1 => vec![
                (F::IF_IN_OCTETS_HIGH, received.bytes),
                (F::IF_IN_ERRORS_HIGH, self.corrupt + self.too_long),
                (F::IF_OUT_OCTETS_HIGH, sent.bytes),
                (F::IF_OUT_DISCARDS_HIGH, self.unsent),
            ],
            2 => ((R::ETHER_STATS_PKTS64OCTETS_HIGH..)
                .step_by(8)
                .zip(self.by_size))
            .chain([
                (R::ETHER_STATS_OCTETS_HIGH, received.bytes),
                (R::ETHER_STATS_PKTS_HIGH, received.packets),
                (R::ETHER_STATS_CRC_ALIGN_ERRORS_HIGH, self.corrupt),
                (R::ETHER_STATS_OVERSIZE_PKTS_HIGH, self.too_long),
            ])
            .collect(),
            0x10 => {
                let of = |side: &PortTraffic| side.by_priority.get(usize::from(priority)).copied();
                let (sent, received) = (of(&self.sent)?, of(&self.received)?);
                vec![
                    (P::RX_OCTETS_HIGH, received.bytes),
                    (P::RX_FRAMES_HIGH, received.packets),
                    (P::TX_OCTETS_HIGH, sent.bytes),
                    (P::TX_FRAMES_HIGH, sent.packets),
                ]
            }
            // Collisions, discards, congestion, symbol errors and InfiniBand's errors: none happens.
            3 | 5 | 6 | 0x11..=0x13 | 0x16 | 0x20 => Vec::new(),
            _ => return None,
        })
    }

    /// Puts these counters in a port's row, in place of its InfiniBand ones.
    pub fn dump(&self, row: &mut Value) {
        let (sent, received) = (self.sent.total(), self.received.total());
        row["xmit_bytes"] = sent.bytes.into();
        row["rcv_bytes"] = received.bytes.into();
        row["xmit_packets"] = sent.packets.into();
        row["rcv_packets"] = received.packets.into();
        row["xmit_discards"] = self.unsent.into();
        row["rcv_errors"] = (self.corrupt + self.too_long).into();
    }
}
