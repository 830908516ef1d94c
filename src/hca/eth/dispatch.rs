//! Where the packets of an Ethernet port go: out, back in, to the transport or to raw QPs.

use super::{Frame, rss};
use crate::hca::abi::{QpPath, RqpCalc};
use crate::hca::qp::{Qp, QpTable};
use crate::hca::resources::Resources;
use crate::hca::steering::Passage;
use crate::hca::{Hca, transport};
use crate::ib::{Eth, Layout, Mac};
use crate::packet::Packet;

/// The units of work in making a frame, with its ICRC, of one packet of a run.
const ENCODING: u32 = 8;

/// Whether the card's own QPs may get what it sends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::hca) enum Loopback {
    /// The WQE does not repeat the destination address, so the card does not look it up.
    Never,
    /// If it is multicast, or for an address of the port.
    ByAddress,
    Forced,
}

/// The number and the path of the QP that a packet loops back from.
pub(in crate::hca) type Sender = (u32, QpPath);

impl Qp {
    /// The source check. QPs that share a counter are one interface, which does not hear its own multicast.
    pub(in crate::hca) fn refuses_multicast_from(&self, sender: &QpPath) -> bool {
        let own = self.path();
        own.checks_source() && own.get(QpPath::COUNTER_INDEX) == sender.get(QpPath::COUNTER_INDEX)
    }
}

impl Hca {
    /// Loops a packet back, or lets it out, or for multicast both. Returns whether it goes out.
    #[inline(never)]
    pub(in crate::hca) fn emit_ethernet(
        &mut self,
        sender: Sender,
        eth: &Eth,
        packet: &Packet,
        loopback: Loopback,
    ) -> bool {
        let (port, is_multicast) = (sender.1.port(), eth.dmac.is_multicast());
        let loops = match loopback {
            Loopback::Never => false,
            Loopback::ByAddress => is_multicast || self.is_local(port, eth.dmac, packet),
            Loopback::Forced => true,
        };
        if loops {
            self.accept(port, packet, Some(sender));
            if loopback == Loopback::Forced || !is_multicast {
                return false;
            }
        }
        let own = &mut self.res.eth[port];
        if !own.has_carrier || !own.fits(packet) {
            own.statistics.unsent += u64::from(packet.count());
            return false;
        }
        own.statistics.sent.add(eth, packet);
        self.mirror(port, packet, Passage::Sent);
        true
    }

    /// Takes a packet from an Ethernet cable.
    #[inline(never)]
    pub(in crate::hca) fn receive_ethernet(&mut self, port: u8, eth: &Eth, packet: &Packet) {
        let own = &mut self.res.eth[port];
        if own.has_carrier {
            own.statistics.received.add(eth, packet);
            self.accept(port, packet, None);
        }
    }

    #[inline]
    fn is_local(&self, port: u8, mac: Mac, packet: &Packet) -> bool {
        self.res.eth[port].mac_index(mac).is_some()
            || packet.headers.is_plain_frame() && self.steering.names(port, mac)
    }

    #[inline]
    fn accept(&mut self, port: u8, packet: &Packet, sender: Option<Sender>) {
        let own = &mut self.res.eth[port];
        if !own.fits(packet) {
            own.statistics.too_long += u64::from(packet.count());
        } else if let Some(frame) = Frame::of(packet) {
            // A raw QP can send RoCE too, as Soft-RoCE does through mlx4_en.
            match frame.as_roce().filter(|roce| own.takes_roce(roce)) {
                Some(roce) => self.receive_roce(port, &roce, sender),
                None => self.steer(port, &frame, Passage::Received, sender),
            }
        } else if own.takes_roce(packet) {
            self.receive_roce(port, packet, sender);
        } else {
            self.steer_as_frames(port, packet, Passage::Received);
        }
    }

    /// Gives a RoCE packet to the transport.
    #[inline]
    fn receive_roce(&mut self, port: u8, packet: &Packet, sender: Option<Sender>) {
        self.mirror(port, packet, Passage::Taken);
        match packet
            .headers
            .eth
            .is_some_and(|eth| eth.dmac.is_multicast())
        {
            true => self.replicate(port, packet, sender),
            false => self.deliver_to_qp(port, packet),
        }
    }

    /// Shows a packet to the rules that watch the whole port.
    #[inline]
    fn mirror(&mut self, port: u8, packet: &Packet, passage: Passage) {
        if self.steering.has_mirrors() {
            self.steer_as_frames(port, packet, passage);
        }
    }

    /// Steers the bytes of each packet of a run, whatever they hold.
    #[cold]
    fn steer_as_frames(&mut self, port: u8, run: &Packet, passage: Passage) {
        for packet in run.split().filter_map(|packet| packet.to_plain_frame()) {
            self.res.schedule.charge(ENCODING);
            if let Some(frame) = Frame::of(&packet) {
                self.steer(port, &frame, passage, None);
            }
        }
    }

    fn steer(&mut self, port: u8, frame: &Frame, passage: Passage, sender: Option<Sender>) {
        self.res.schedule.charge(1);
        let (qps, res, dmac) = (&mut self.qps, &mut self.res, frame.eth.dmac);
        let sender = sender.filter(|_| dmac.is_multicast());
        if let Some(calc) = res.eth[port].rqp_calc {
            let qpn = match res.eth[port].mac_index(dmac) {
                _ if dmac.is_multicast() => calc.get(RqpCalc::MULTICAST_QPN),
                Some(index) => calc.get(RqpCalc::BASE_QPN) + u32::from(index),
                None if calc.get(RqpCalc::PROMISCUOUS) => calc.get(RqpCalc::PROMISCUOUS_QPN),
                None => return,
            };
            return give(qps, res, (port, qpn), frame, sender);
        }
        // On Ethernet the source check blocks loopback, and not `blck_lb`, which uverbs sets in every rule.
        self.steering.steer(port, frame, passage, |qpn| {
            give(qps, res, (port, qpn), frame, sender)
        });
    }
}

/// Gives a frame to a QP, or to the one that it spreads to. `sender` is only for multicast.
fn give(
    qps: &mut QpTable,
    res: &mut Resources,
    (port, qpn): (u8, u32),
    frame: &Frame,
    sender: Option<Sender>,
) {
    res.schedule.charge(transport::cost(frame.packet));
    let (qpn, hash) = match qps.get_mut(qpn).and_then(|qp| qp.rss.as_deref()) {
        Some(context) => rss::spread(context, frame.ip.as_ref()),
        None => (qpn, 0),
    };
    if let Some(qp) = qps.get_mut(qpn)
        && qp.port() == port
        && sender.is_none_or(|(_, path)| !qp.refuses_multicast_from(&path))
    {
        qp.on_frame(res, frame, hash);
    }
}
