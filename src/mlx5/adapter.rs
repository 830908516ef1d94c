//! The card's side of the seam with the transport.

use super::bar::doorbell;
use super::cmd::{Command, SrqContext};
use super::ifc::{Cqc, Cqe, Eqe, ServiceType, WqeOpcode};
use super::mkey::{Mkeys, signed};
use super::nic::Steering;
use super::qp::QpContext;
use super::work::{self, Local};
use super::{Card, Core, Endpoint, Mlx5, eswitch, events, vocabulary};
use crate::dma::DmaSpace;
use crate::hook::{Subject, Vocabulary};
use crate::ib::{Cqn, Eth, Gid, Headers, Mtu, Operation, Qpn, Syndrome};
use crate::packet::Packet;
use crate::pci::Function;
use crate::rdma::{
    Adapter, Arm, AsyncEvent, Completion, Counter, DcPeer, Denied, Destination, EqId, Link,
    Loopback, Member, Memory, OwnWqe, PageFault, Path, QpAttrs, QpEvent, Rendezvous, Ring, Route,
    SendCursor, SendHead, SendWork, Sender, TagCompletion, Transfer, Violation, Wqe,
};

impl Adapter for Mlx5 {
    type Keys = Mkeys;
    type Steering = Steering;
    type Qp = QpContext;
    type Cq = Cqc;
    type Srq = SrqContext;
    type Cqe = Cqe;
    type Eqe = Eqe;
    type Local<'a> = Local<'a>;
    type Command = Command;

    const VOCABULARY: &Vocabulary = &vocabulary::VOCABULARY;
    const LOG_MAX_LSO: u8 = 18;

    #[inline(always)]
    fn log_max_message(&self) -> u8 {
        self.capabilities.limits.log_max_msg
    }

    #[inline(always)]
    fn is_posted(
        qp: &mut QpContext,
        sq: &Ring<Mkeys>,
        index: u32,
        space: &DmaSpace,
        _: u64,
    ) -> Result<bool, Violation> {
        qp.is_posted(sq, index, space)
    }

    fn check_posts(
        qp: &Endpoint,
        sq: &mut Ring<Mkeys>,
        memory: &Memory<Mkeys>,
        at: &SendCursor,
    ) -> Option<Violation> {
        // With nothing outstanding, `is_posted` finds it.
        let oldest = Some(at.oldest).filter(|&oldest| oldest != at.head)?;
        let posted = qp.card.read_posted(memory.spaces.of(qp.owner)).ok()?;
        (u32::from(posted).wrapping_sub(oldest) & 0xffff > sq.size()).then(|| {
            Violation::SendQueueOverrun {
                qpn: qp.qpn.0,
                index: oldest.wrapping_add(sq.size()),
            }
        })
    }

    #[inline(always)]
    fn head(control: &[u8; 16]) -> SendHead {
        work::head(control)
    }

    #[inline(always)]
    fn decode<'a>(_: &Core, qp: &Endpoint, wqe: &Wqe<'a>) -> Result<SendWork<'a, Self>, Syndrome> {
        work::decode(qp, wqe)
    }

    #[inline(always)]
    fn is_plain_write(qp: &QpContext, head: &SendHead) -> bool {
        (qp.service(), WqeOpcode(head.opcode)) == (ServiceType::Rc, WqeOpcode::Write)
    }

    #[inline(never)]
    fn run_local(core: &mut Core, qp: &mut Endpoint, work: &Local) -> Result<(), Syndrome> {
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
        work::frames::build(core, qp, wqe, work, number, packet)
    }

    fn show_send(subject: &mut Subject, wqe: &Wqe, work: Option<&SendWork<Self>>) {
        work::show(subject, wqe, work);
    }

    #[inline(always)]
    fn encode(core: &Core, qp: &Endpoint, _: Cqn, completion: &Completion) -> Cqe {
        work::cqe::encode(core, qp, completion)
    }

    fn arm_of(request: u32) -> Arm {
        doorbell::arm_of(request)
    }

    fn raise(core: &mut Core, event: AsyncEvent) {
        events::raise(core, event);
    }

    fn raise_on_qp(core: &mut Core, qp: &Endpoint, event: QpEvent) {
        events::raise_on_qp(core, qp, event);
    }

    fn commander(command: &Command) -> Function {
        command.function
    }

    fn before_event(core: &mut Core, eq: EqId, eqe: &Eqe) {
        events::before_event(core, eq, eqe);
    }

    fn on_eq_emptied(core: &mut Core, eq: EqId) {
        events::on_eq_emptied(core, eq);
    }

    fn wake(core: &mut Core, function: u8) {
        events::wake(core, Function(function));
    }

    fn count(&mut self, qp: Option<&QpContext>, counter: Counter) {
        if let Some(qp) = qp {
            self.vhcas[qp.function()]
                .counters
                .count(qp.counter_set(), counter);
        }
    }

    #[inline]
    fn count_requests(&mut self, qp: &QpContext, operation: &Operation, requests: u32) {
        (self.vhcas[qp.function()].counters).count_requests(qp.counter_set(), operation, requests);
    }

    #[inline(always)]
    fn count_received(&mut self, qp: &QpContext, packet: &Packet) {
        if qp.function() != Function::PF && self.link == Link::Ib {
            self.eswitch.vports[qp.function()]
                .counters
                .received
                .add(packet);
        }
    }

    fn alternate_path(qp: &QpContext) -> Path {
        qp.alternate_path()
    }

    fn migrate(qp: &mut QpContext, _: &QpAttrs) -> QpAttrs {
        qp.migrate();
        qp.attrs()
    }

    #[inline]
    fn special_qp(&self, number: u8, _port: u8) -> Option<Qpn> {
        *self.vhcas[Function::PF]
            .objects
            .special_qps
            .get(usize::from(number))?
    }

    #[inline]
    fn special_qp_for(&self, number: u8, port: u8, headers: &Headers) -> Option<Qpn> {
        match number {
            1 => {
                self.vhcas[self.eswitch.function_for(headers)]
                    .objects
                    .special_qps[1]
            }
            _ => self.special_qp(number, port),
        }
    }

    #[inline]
    fn members(steering: &Steering, mgid: Gid) -> &[Member] {
        steering.groups.members(mgid)
    }

    #[inline(always)]
    fn admits(&self, qp: &QpContext, _port: u8, headers: &Headers) -> bool {
        qp.service() != ServiceType::Umr
            && (headers.grh.is_none() && qp.function() == Function::PF
                || self.eswitch.brings_to(qp.function(), headers))
    }

    #[inline(always)]
    fn route(&mut self, qp: &Endpoint, packet: &mut Packet) -> Route {
        match (self.link, qp.owner) {
            (Link::Ib, Function::PF) => Route::Infiniband,
            (Link::Ib, vf) => self.eswitch.route_from(vf, packet),
            (Link::Eth, _) => Route::Divert,
        }
    }

    fn divert(card: &mut Card, from: Sender, _: Loopback, packet: &mut Packet) -> bool {
        eswitch::send(card, from, packet)
    }

    fn own_memory(&self) -> Option<&DmaSpace> {
        Some(self.memic.space())
    }

    fn raise_page_fault(core: &mut Core, qp: &Endpoint, fault: &PageFault) {
        events::report_page_fault(core, qp, fault);
    }

    fn read_signed(
        core: &mut Core,
        qp: &mut Endpoint,
        transfer: &Transfer,
        wire: &mut Vec<u8>,
    ) -> Result<(), Denied> {
        signed::read(core, qp, transfer, wire)
    }

    fn write_signed(
        core: &mut Core,
        qp: &mut Endpoint,
        transfer: &Transfer,
        wire: &mut [u8],
    ) -> Result<(), Denied> {
        signed::write(core, qp, transfer, wire)
    }

    fn dc_peer(qp: &Endpoint, wqe: &Wqe) -> Option<DcPeer> {
        work::dc_peer(qp.card.link(), &mut { wqe.segments }).ok()
    }

    fn on_target_drained(core: &mut Core, qp: &Endpoint) {
        events::report_drained(core, qp);
    }

    fn encode_tagged(core: &Core, qp: &Endpoint, completion: &TagCompletion) -> Option<Cqe> {
        work::tags::encode(core, qp, completion)
    }

    fn encode_rendezvous(rendezvous: &Rendezvous) -> Option<[OwnWqe; 2]> {
        Some(work::tags::encode_rendezvous(rendezvous))
    }

    fn receive_ethernet(card: &mut Card, _port: u8, _: &Eth, packet: &Packet) {
        eswitch::receive(card, packet);
    }

    #[inline]
    fn roce_source(&self, qp: &Endpoint, to: Option<&Destination>) -> Option<(Eth, Gid)> {
        let address = to.map_or(&qp.attrs.path.address, |to| &to.address);
        Some(self.eswitch.vports[qp.owner].nic.gids.header_to(address))
    }

    fn roce_mtu(&self, qp: &Endpoint) -> Mtu {
        Mtu::of_roce(
            self.eswitch.vports[qp.owner].nic.mtu.into(),
            eswitch::FRAME_OVERHEAD,
        )
    }
}
