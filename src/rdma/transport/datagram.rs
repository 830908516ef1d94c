//! Unreliable datagrams: UD QPs, and QP0 and QP1.

use super::execute::Refusal;
use super::{Destination, Failure, Receiver, Scratch, SendWork};
use crate::ib::{Bth, Deth, Headers, Lid, PKey, Qpn, Syndrome, Trailer, VL15};
use crate::packet::Packet;
use crate::packet::ip::Ip;
use crate::rdma::{Adapter, Arrival, Core, Counter, Endpoint, Hitch, Link, Received, Service};

/// Every receive starts with room for a GRH, whether or not one came.
const GRH_SPACE: u32 = 40;
/// A Q_Key with this bit stands for the QP's own.
const CONTROLLED_QKEY: u32 = 1 << 31;

/// Makes a datagram, or packet `number` of a large send, all but its PSN and its solicited bit.
#[inline(never)]
pub(super) fn build<A: Adapter>(
    qp: &Endpoint<A>,
    core: &mut Core<A>,
    work: &SendWork<A>,
    to: &Destination,
    number: u32,
    packet: &mut Packet,
) -> Result<(), Hitch> {
    let (attrs, port) = (&qp.attrs, qp.port());
    if to.port.is_some_and(|named| named != port) {
        return Err(Syndrome::LocalQpOperation.into());
    }
    // The context always says 4096, so the port's MTU is the real limit.
    packet.mtu = match core.ports.link(port) {
        Link::Eth => core.adapter.roce_mtu(qp),
        Link::Ib => core.ports.node[port].mtu(),
    };
    let (limit, payload) = (packet.mtu.bytes(), &mut packet.payload);
    let edits = work.gather_packet(core, &qp.accessor(), number, limit, payload)?;
    edits.apply(payload, Ip::in_datagram);

    packet.headers = Headers {
        bth: Bth {
            first: true,
            last: true,
            pkey: core.ports.node[port].pkey(attrs.path.pkey_index),
            dest_qp: to.qpn.0,
            ..Bth::default()
        },
        deth: Deth {
            qkey: if to.qkey & CONTROLLED_QKEY == 0 {
                to.qkey
            } else {
                attrs.qkey
            },
            src_qp: attrs.source_qpn.0,
        },
        trailer: work.trailer,
        ..Headers::default()
    };
    let headers = &mut packet.headers;
    qp.route(core, Some(to), headers);
    if (attrs.service, attrs.source_qpn) == (Service::Management, Qpn(0)) {
        // An SMP has a lane of its own and no partition. One with a directed route has no LIDs (14.2.2).
        (headers.lrh.vl, headers.bth.pkey) = (VL15, PKey::DEFAULT);
        if headers.lrh.dlid == Lid::PERMISSIVE {
            headers.lrh.slid = Lid::PERMISSIVE;
        }
    }
    Ok(())
}

impl<A: Adapter> Receiver<A> {
    /// `pkey_index` is that of the entry which has admitted it.
    #[inline(never)]
    pub fn on_datagram(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        scratch: &mut Scratch,
        packet: &Packet,
        pkey_index: u8,
    ) -> Result<(), Failure> {
        let headers = &packet.headers;
        let is_smp = headers.lrh.vl == VL15;
        if !is_smp && headers.deth.qkey != qp.attrs.qkey {
            core.ports.node[qp.port()].reject_qkey(headers);
            return Ok(());
        }
        match self.place_datagram(qp, core, scratch, packet) {
            Ok(()) => {
                let (port, dlid) = (&core.ports.node[qp.port()], headers.lrh.dlid);
                let arrival = Arrival::Datagram {
                    immediate: match headers.trailer {
                        Trailer::Immediate(data) => Some(data),
                        _ => None,
                    },
                    pkey_index,
                    path_bits: if port.has_lid(dlid) {
                        port.path_bits(dlid)
                    } else {
                        0
                    },
                };
                let len = GRH_SPACE + packet.payload.len();
                self.complete(
                    qp,
                    core,
                    Received {
                        packet,
                        len,
                        arrival,
                    },
                    headers.bth.solicited,
                );
            }
            Err(Refusal::Receive(syndrome)) => return Err(Failure::Receive(syndrome)),
            Err(_) if is_smp => core.ports.node[qp.port()].count_dropped_smp(),
            Err(_) => qp.count(core, Counter::DatagramDropped),
        }
        Ok(())
    }

    fn place_datagram(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        scratch: &mut Scratch,
        packet: &Packet,
    ) -> Result<(), Refusal> {
        self.hold(qp, core, scratch, qp.attrs.srq)?;
        if let Some(grh) = packet.grh() {
            self.place_bytes(qp, core, scratch, 0, &grh.0)?;
        }
        let (len, source) = (packet.payload.len(), &mut packet.payload.reader());
        self.place(qp, core, scratch, (GRH_SPACE, len), source)
    }
}
