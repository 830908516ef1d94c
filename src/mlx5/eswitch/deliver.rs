//! A frame's way inside a function: to the transport, or by the flow tables and a TIR to an RQ.

use super::forward::Transit;
use crate::layout::Layout;
use crate::mlx5::flow::{Amount, End, Target};
use crate::mlx5::ifc::{Rqc, TableType};
use crate::mlx5::nic::WorkQueue;
use crate::mlx5::{Card, Core, Mlx5, PORT};
use crate::packet::{Frame, Packet};
use crate::pci::Function;
use crate::rdma::{Counter, Marks, Qp, RawFrame, Scratch, Sender, cost};

/// The units of work in making a frame, with its ICRC, of one packet of a run.
const ENCODING: u32 = 8;

/// The sender of what comes back to its own function.
#[derive(Clone, Copy)]
pub struct Loop {
    pub from: Sender,
    /// Of its TIS.
    pub domain: Option<u32>,
}

#[inline]
pub fn to_function(card: &mut Card, function: Function, transit: &Transit, own: Option<Loop>) {
    let (packet, vport) = (
        transit.packet,
        &mut card.core.adapter.eswitch.vports[function],
    );
    if packet.longest_frame() > vport.nic.mtu.into() {
        vport.counters.too_long += transit.amount;
        return;
    }
    // An SQ can send RoCE too, as a representor does.
    let decoded = (transit.frame.as_ref().filter(|_| vport.nic.has_roce)).and_then(Frame::as_roce);
    let roce = decoded
        .as_ref()
        .or(transit.frame.is_none().then_some(packet));
    let roce = roce.filter(|roce| vport.nic.has_roce && vport.nic.gids.take(roce));
    (vport.counters.received).add_as(packet, transit.amount, roce.is_none());
    if roce.is_some_and(|roce| to_transport(card, function, (transit, roce), own)) {
        return;
    }
    match transit.frame {
        Some(_) => steer(card, function, transit, own),
        None => steer_as_frames(card, function, transit, own),
    }
}

/// Returns false if an RDMA table says that it is to be taken as a frame after all.
#[inline(never)]
fn to_transport(
    card: &mut Card,
    function: Function,
    (transit, roce): (&Transit, &Packet),
    own: Option<Loop>,
) -> bool {
    let flows = &card.steering.nics[function].flows;
    let walk = |root| {
        transit
            .walk(&mut card.core, (function, flows, root), |_, _, _| {})
            .0
    };
    match flows.root(TableType::RdmaRx, 0).map_or(End::Default, walk) {
        End::SwitchDomain => return false,
        End::Stopped => {}
        End::Default if roce.headers.eth.is_some_and(|eth| eth.dmac.is_multicast()) => {
            card.replicate_within(Some(function), PORT, roce, own.map(|own| own.from));
        }
        End::Default => {
            let qp1 = card.core.adapter.vhcas[function].objects.special_qps[1];
            card.deliver_within((function, qp1), PORT, roce);
        }
    }
    true
}

/// Steers the bytes of each packet of a run of RoCE.
#[cold]
fn steer_as_frames(card: &mut Card, function: Function, run: &Transit, own: Option<Loop>) {
    for packet in run
        .packet
        .split()
        .filter_map(|packet| packet.to_plain_frame())
    {
        card.core.schedule.meter.charge(ENCODING);
        let transit = Transit::new(&packet, Amount::of(&packet), run.origin);
        steer(card, function, &transit, own);
    }
}

#[inline(always)]
fn steer(card: &mut Card, function: Function, transit: &Transit, own: Option<Loop>) {
    let Card {
        steering,
        qps,
        core,
        scratch,
        ..
    } = card;
    let (nic, mut is_steered) = (&steering.nics[function], false);
    let (Some(frame), root) = (&transit.frame, nic.flows.root(TableType::NicRx, 0)) else {
        return;
    };
    let give = |core: &mut Core, target, flow_tag| {
        is_steered = true;
        if let Target::Tir(tirn) = target
            && let Some(tir) = nic.tirs.get(tirn)
            && (own.and_then(|own| own.domain))
                .is_none_or(|domain| tir.hears(domain, frame.eth.dmac))
            && let Some((rqn, marks)) = tir.pick(&nic.rqts, frame)
            && let Some(rq) = qps.get_mut(rqn).filter(|rq| rq.endpoint.owner == function)
        {
            to_rq(rq, core, scratch, frame, Marks { flow_tag, ..marks });
        }
    };
    let end = root.map_or(End::Default, |root| {
        transit.walk(core, (function, &nic.flows, root), give).0
    });
    if end != End::Stopped && !is_steered {
        core.adapter.eswitch.vports[function].counters.unsteered += 1;
    }
}

#[inline(always)]
fn to_rq(rq: &mut Qp<Mlx5>, core: &mut Core, scratch: &mut Scratch, frame: &Frame, marks: Marks) {
    core.schedule.meter.charge(cost(frame.packet));
    let Some(WorkQueue::Receive { context, .. }) = rq.endpoint.card.work_queue.as_deref() else {
        return;
    };
    let raw = RawFrame {
        frame,
        keeps_tag: context.get(Rqc::VSD),
        keeps_fcs: context.get(Rqc::SCATTER_FCS),
        marks,
    };
    if rq.endpoint.is_receiving() && !rq.receive_frame(core, scratch, &raw) {
        rq.endpoint.count(core, Counter::DatagramDropped);
        core.adapter.eswitch.vports[rq.endpoint.owner]
            .counters
            .no_buffer += 1;
    }
}
