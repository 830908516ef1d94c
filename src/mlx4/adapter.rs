//! mlx4's side of the seam with the transport.

use super::abi::{ControlSegment, CqContext, Cqe, Eqe, Hcr, QpContext, SrqContext, WqeOpcode};
use super::bars::doorbell;
use super::events::{self, knock};
use super::memory::Tpt;
use super::qp::{self, StoredQp};
use super::steering::Steering;
use super::work::{LocalWork, checker, cqe, mlx, wqe};
use super::{Card, Core, Endpoint, Mlx4, eth, sriov};
use crate::dma::DmaSpace;
use crate::hook::{Subject, Vocabulary};
use crate::ib::{Cqn, Eth, Gid, Headers, Mtu, Qpn, Syndrome};
use crate::layout::Layout;
use crate::packet::Packet;
use crate::rdma::{
    Adapter, Arm, AsyncEvent, Completion, Counter, Destination, EqId, Loopback, Member, Memory,
    Path, QpAttrs, Ring, Route, SendCursor, SendHead, SendWork, Sender, Service, Violation, Wqe,
};

impl Adapter for Mlx4 {
    type Keys = Tpt;
    type Steering = Steering;
    type Qp = StoredQp;
    type Cq = CqContext;
    type Srq = SrqContext;
    type Cqe = Cqe;
    type Eqe = Eqe;
    type Local<'a> = LocalWork;
    type Command = Hcr;

    const VOCABULARY: &'static Vocabulary = &super::vocabulary::VOCABULARY;
    const LOG_MAX_LSO: u8 = 17;

    #[inline(always)]
    fn log_max_message(&self) -> u8 {
        self.capabilities.limits.log_max_message
    }

    #[inline(always)]
    fn is_posted(
        _: &mut StoredQp,
        sq: &Ring<Tpt>,
        index: u32,
        space: &DmaSpace,
        address: u64,
    ) -> Result<bool, Violation> {
        wqe::is_posted(sq, index, space, address)
    }

    fn check_posts(
        qp: &Endpoint,
        sq: &mut Ring<Tpt>,
        memory: &Memory<Tpt>,
        at: &SendCursor,
    ) -> Option<Violation> {
        checker::check_posts(qp, sq, memory, at)
    }

    #[inline(always)]
    fn check_unposted(
        qp: &Endpoint,
        sq: &mut Ring<Tpt>,
        memory: &Memory<Tpt>,
        at: &SendCursor,
    ) -> Option<Violation> {
        checker::check_stamps(qp, sq, memory, at)
    }

    #[inline(always)]
    fn check_wqe(qp: &Endpoint, wqe: &Wqe, work: &SendWork<Self>) -> Option<Violation> {
        checker::check_wqe(qp, wqe, work)
    }

    #[inline(always)]
    fn head(control: &[u8; 16]) -> SendHead {
        let control = ControlSegment(*control);
        SendHead {
            size: 16 * u32::from(control.get(ControlSegment::SIZE)),
            opcode: control.get(ControlSegment::OPCODE).0,
            signalled: control.get(ControlSegment::SIGNALLED),
            solicited: control.get(ControlSegment::SOLICITED),
            fence: control.get(ControlSegment::FENCE),
        }
    }

    #[inline(always)]
    fn decode<'a>(
        core: &Core,
        qp: &Endpoint,
        wqe: &Wqe<'a>,
    ) -> Result<SendWork<'a, Self>, Syndrome> {
        wqe::decode(core, qp, wqe)
    }

    #[inline(always)]
    fn is_plain_write(_: &StoredQp, head: &SendHead) -> bool {
        WqeOpcode(head.opcode) == WqeOpcode::Write
    }

    fn run_local(core: &mut Core, qp: &mut Endpoint, work: &LocalWork) -> Result<(), Syndrome> {
        work.run(core, qp)
    }

    fn build_packet(
        core: &mut Core,
        qp: &Endpoint,
        wqe: &Wqe,
        work: &SendWork<Self>,
        number: u32,
        packet: &mut Packet,
    ) -> Result<Loopback, Syndrome> {
        let control = ControlSegment(*wqe.control);
        match qp.attrs.service {
            Service::Raw => eth::raw::build_frame(core, qp, &control, work, number, packet),
            _ => mlx::build_packet(core, qp, &control, work, packet),
        }
    }

    fn show_send(subject: &mut Subject, wqe: &Wqe, work: Option<&SendWork<Self>>) {
        wqe::show(subject, wqe, work);
    }

    #[inline(always)]
    fn encode(core: &Core, qp: &Endpoint, cqn: Cqn, completion: &Completion) -> Cqe {
        cqe::encode(core, qp, cqn, completion)
    }

    fn arm_of(request: u32) -> Arm {
        doorbell::arm_of(request)
    }

    fn raise(core: &mut Core, event: AsyncEvent) {
        events::raise(core, event);
    }

    fn before_event(core: &mut Core, eq: EqId, eqe: &Eqe) {
        knock::note_news(core, eq, *eqe);
    }

    fn on_eq_emptied(core: &mut Core, eq: EqId) {
        knock::on_eq_emptied(core, eq);
    }

    fn wake(core: &mut Core, function: u8) {
        knock::wake(core, function);
    }

    fn count(&mut self, _: Option<&StoredQp>, counter: Counter) {
        self.counters.count(counter);
    }

    #[inline(always)]
    fn count_received(&mut self, qp: &StoredQp, packet: &Packet) {
        self.counters.received(qp.counter(), packet);
    }

    fn alternate_path(qp: &StoredQp) -> Path {
        qp::decode_path(&qp.context.part(QpContext::ALTERNATE_PATH))
    }

    fn migrate(qp: &mut StoredQp, old: &QpAttrs) -> QpAttrs {
        qp.migrate();
        qp.attrs(old.log_max_message)
    }

    fn stop(qp: &mut StoredQp) {
        qp.rss = None;
    }

    fn special_qp(&self, number: u8, port: u8) -> Option<Qpn> {
        Some(Qpn(self.special_qps? + u32::from(2 * number + port - 1)))
    }

    fn members(steering: &Steering, mgid: Gid) -> &[Member] {
        steering.members(mgid)
    }

    #[inline(always)]
    fn admits(&self, qp: &StoredQp, port: u8, headers: &Headers) -> bool {
        !qp.path().is_tunnel()
            && (headers.eth.as_ref()).is_none_or(|eth| self.eth[port].lets_in(&qp.path(), eth))
    }

    #[inline(always)]
    fn route(&mut self, qp: &Endpoint, packet: &mut Packet) -> Route {
        if sriov::sends_by_tunnel(qp) {
            return Route::Divert;
        }
        let is_ethernet = packet.headers.eth.is_some();
        if is_ethernet && !self.eth[qp.port()].lets_out(&qp.card.path(), &mut packet.headers) {
            return Route::Drop;
        }
        self.counters.sent(qp.card.counter(), packet);
        if is_ethernet {
            Route::Divert
        } else {
            Route::Infiniband
        }
    }

    #[inline(never)]
    fn divert(card: &mut Card, from: Sender, loopback: Loopback, packet: &mut Packet) -> bool {
        let sender = card.qps.get(from.qpn).map(|qp| &qp.endpoint);
        match &packet.headers.eth {
            Some(eth) if !sender.is_some_and(sriov::sends_by_tunnel) => {
                eth::dispatch::emit(card, from, loopback, eth, packet)
            }
            _ => {
                sriov::tunnel(card, from, packet);
                false
            }
        }
    }

    fn receive_ethernet(card: &mut Card, port: u8, eth: &Eth, packet: &Packet) {
        eth::dispatch::receive(card, port, eth, packet);
    }

    #[inline]
    fn roce_source(&self, qp: &Endpoint, to: Option<&Destination>) -> Option<(Eth, Gid)> {
        let port = &self.eth[qp.port()];
        Some(match to {
            Some(to) => (port.header_to(qp, to), port.gid(to.address.gid_index)),
            None => (
                port.header_to_peer(&qp.card),
                port.gid(qp.attrs.path.address.gid_index),
            ),
        })
    }

    fn roce_mtu(&self, qp: &Endpoint) -> Mtu {
        self.eth[qp.port()].roce_mtu()
    }
}
