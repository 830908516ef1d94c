//! A switch: it relays packets by its tables, and answers those for its own port 0.

use std::time::Duration;

use super::directed_route::{Hop, next_hop};
use super::forwarding::Forwarding;
use crate::hca::port::{Arrival, Identity, Node};
use crate::ib::attributes::{PortInfo, SwitchInfo};
use crate::ib::mad::{Class, Mad, Method};
use crate::ib::{Layout, Lid, Lrh, PKey, QP1_QKEY, Transport, VL15};
use crate::packet::Packet;

const SWITCHX: u16 = 0xc738;
const MELLANOX: u32 = 0x02c9;
/// Traps, SL mapping, the system image GUID and extended speeds.
const CAPABILITY_MASK: u32 = 0x4848;
/// VL15 has no flow control, so a flood is dropped past this many.
const MAX_OUTBOX: usize = 4096;

pub(super) struct Switch {
    pub node: Node,
    forwarding: Forwarding,
    /// Packets of the switch's own, and the port that each has left by.
    outbox: Vec<(u8, Packet)>,
}

impl Switch {
    pub fn new(guid: u64, ports: u8) -> Self {
        let identity = Identity {
            guid,
            vendor_oui: MELLANOX,
            device_id: SWITCHX,
            description: "hcasim switch",
            capability_mask: CAPABILITY_MASK,
        };
        Self {
            node: Node::switch(&identity, ports),
            forwarding: Forwarding::new(ports),
            outbox: Vec::new(),
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.outbox.is_empty()
    }

    pub fn take_outbox(&mut self) -> Vec<(u8, Packet)> {
        std::mem::take(&mut self.outbox)
    }

    pub fn note_link_change(&mut self) {
        self.forwarding
            .info
            .set(SwitchInfo::PORT_STATE_CHANGE, true);
        self.node[0].trap_link_state();
    }

    pub fn send_traps(&mut self, now: Duration) {
        while let Some((_, trap)) = self.node.poll_trap(now) {
            self.send_to(self.node[0].info.get(PortInfo::MASTER_SM_LID), &trap);
        }
    }

    /// Takes a packet from a cable, and names each port that it leaves by.
    #[inline]
    pub fn receive(&mut self, port: u8, packet: &Packet, now: Duration, mut leave: impl FnMut(u8)) {
        if !self.node[port].receive(packet) {
            return;
        }
        let dlid = packet.headers.lrh.dlid;
        if dlid.is_multicast() {
            for out in self.forwarding.multicast(dlid) {
                if out != port && self.node.has_port(out) && self.node[out].transmit(port, packet) {
                    leave(out);
                }
            }
        } else if dlid == Lid::PERMISSIVE || dlid != Lid::UNASSIGNED && self.node[0].has_lid(dlid) {
            self.manage(port, packet, now);
        } else {
            match self
                .forwarding
                .unicast(dlid)
                .filter(|&out| out != port && self.node.has_port(out))
            {
                Some(out) if self.node[out].transmit(port, packet) => leave(out),
                Some(_) => {}
                None => self.node[port].count_unroutable(packet),
            }
        }
    }

    fn manage(&mut self, port: u8, packet: &Packet, now: Duration) {
        let headers = &packet.headers;
        let Some(mut mad) = packet
            .mad()
            .filter(|_| headers.bth.transport == Transport::Ud)
        else {
            return;
        };
        let Lrh { vl, dlid, slid, .. } = headers.lrh;
        let arrival = Arrival {
            port,
            slid,
            check_m_key: true,
            now,
        };
        match (mad.get(Mad::CLASS), headers.bth.dest_qp, vl == VL15) {
            (Class::SubnDirectedRoute, 0, true) => {
                self.route_directed(&arrival, mad, dlid == Lid::PERMISSIVE)
            }
            _ if dlid == Lid::PERMISSIVE => {}
            (Class::SubnLidRouted, 0, true) if self.answer(&arrival, &mut mad) => {
                self.send_to(slid, &mad)
            }
            (_, 1, false) if !mad.is_smp() => {
                let Some(index) = self.node[0].pkey_index(headers.bth.pkey) else {
                    return self.node[0].reject_pkey(headers);
                };
                if headers.deth.qkey != QP1_QKEY {
                    return self.node[0].reject_qkey(headers);
                }
                if self.answer(&arrival, &mut mad) {
                    let lrh = Lrh {
                        dlid: slid,
                        slid: dlid,
                        ..headers.lrh
                    };
                    self.send(Packet::management(
                        lrh,
                        headers.deth.src_qp,
                        self.node[0].pkey(index),
                        &mad,
                    ));
                }
            }
            _ => {}
        }
    }

    /// Returns whether `mad` is now a response to send.
    fn answer(&mut self, arrival: &Arrival, mad: &mut Mad) -> bool {
        let method = mad.get(Mad::METHOD);
        !mad.is_response()
            && method != Method::Trap
            && self.node.answer(arrival, mad, |request, data| {
                self.forwarding.manage(request, data)
            })
            && method != Method::TrapRepress
    }

    fn route_directed(&mut self, arrival: &Arrival, mut smp: Mad, directed: bool) {
        let came_by_last_part = smp.get(Mad::HOP_POINTER) > smp.get(Mad::HOP_COUNT);
        let mut hop = next_hop(&mut smp, arrival.port, directed);
        if !smp.get(Mad::RETURNING) && (hop == Hop::Agent || hop == Hop::Lid(self.node[0].lid(0))) {
            if !self.answer(arrival, &mut smp) {
                return;
            }
            smp.set(Mad::RETURNING, true);
            hop = if came_by_last_part {
                Hop::Lid(arrival.slid)
            } else {
                next_hop(&mut smp, 0, false)
            };
        }
        match hop {
            Hop::Port(out) => {
                let lrh = Lrh {
                    dlid: Lid::PERMISSIVE,
                    slid: Lid::PERMISSIVE,
                    ..Lrh::default()
                };
                self.send_by(out, Packet::management(lrh, 0, PKey::DEFAULT, &smp));
            }
            Hop::Lid(dlid) => self.send_to(dlid, &smp),
            Hop::Agent | Hop::Discard => {}
        }
    }

    fn send_to(&mut self, dlid: Lid, smp: &Mad) {
        let lrh = Lrh {
            dlid,
            slid: self.node[0].lid(0),
            ..Lrh::default()
        };
        self.send(Packet::management(lrh, 0, PKey::DEFAULT, smp));
    }

    fn send(&mut self, packet: Packet) {
        if let Some(out) = self.forwarding.unicast(packet.headers.lrh.dlid) {
            self.send_by(out, packet);
        }
    }

    fn send_by(&mut self, out: u8, packet: Packet) {
        if self.outbox.len() >= MAX_OUTBOX {
            self.node[0].count_dropped_smp();
        } else if self.node.has_port(out) && self.node[out].transmit(0, &packet) {
            self.outbox.push((out, packet));
        }
    }
}
