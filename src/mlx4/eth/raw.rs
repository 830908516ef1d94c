//! Raw Ethernet QPs, whose WQEs hold whole frames: mlx4_en's rings, and raw packet QPs.

use super::{Frame, MAX_FRAME, rss};
use crate::ib::{Qpn, Syndrome};
use crate::layout::Layout;
use crate::mlx4::abi::{ControlSegment, QpContext};
use crate::mlx4::{Core, Endpoint, Mlx4};
use crate::packet::Packet;
use crate::rdma::{Loopback, Marks, QpTable, RawFrame, Scratch, SendWork, Sender, Service, cost};

/// Makes a frame, or frame `number` of a large send.
#[inline(never)]
pub fn build_frame(
    core: &mut Core,
    qp: &Endpoint,
    control: &ControlSegment,
    work: &SendWork<Mlx4>,
    number: u32,
    packet: &mut Packet,
) -> Result<Loopback, Syndrome> {
    use ControlSegment as C;
    let payload = &mut packet.payload;
    let edits = work.gather_packet(core, &qp.accessor(), number, MAX_FRAME, payload)?;
    edits.make_frame(
        control.get(C::INSERT_VLAN).then(|| control.get(C::VLAN)),
        packet,
    )?;
    Ok(
        match (control.get(C::DMAC_HIGH), control.get(C::IMMEDIATE)) {
            _ if control.get(C::FORCE_LOOPBACK) => Loopback::Forced,
            // The WQE does not repeat the destination address, so the card does not look it up.
            (0, 0) => Loopback::Never,
            _ => Loopback::ByAddress,
        },
    )
}

/// Gives a frame to a QP, or to the one that it spreads to. `sender` is only for multicast.
pub(super) fn give(
    qps: &mut QpTable<Mlx4>,
    core: &mut Core,
    scratch: &mut Scratch,
    port: u8,
    qpn: Qpn,
    frame: &Frame,
    sender: Option<Sender>,
) {
    core.schedule.meter.charge(cost(frame.packet));
    let (qpn, hash) = match qps.get(qpn).and_then(|qp| qp.endpoint.card.rss.as_deref()) {
        Some(context) => rss::spread(context, frame.ip.as_ref()),
        None => (qpn, 0),
    };
    if let Some(qp) = qps.get_mut(qpn)
        && (qp.endpoint.port(), qp.attrs().service) == (port, Service::Raw)
        && qp.has_receives()
        && qp.endpoint.is_receiving()
        && sender.is_none_or(|sender| qp.attrs().hears_multicast_from(sender.interface))
        && core.adapter.eth[port].lets_in(&qp.endpoint.card.path(), &frame.eth)
    {
        let context = &qp.endpoint.card.context;
        let raw = RawFrame {
            frame,
            keeps_tag: context.get(QpContext::KEEP_VLAN),
            keeps_fcs: context.get(QpContext::KEEP_FCS),
            marks: Marks {
                hash,
                ..Marks::default()
            },
        };
        if !qp.receive_frame(core, scratch, &raw) {
            core.adapter.eth[port].statistics.no_buffer += 1;
        }
    }
}
