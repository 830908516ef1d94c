//! Queue pairs: the ways into one, and its states (10.3.1). The protocol is in `transport`.

mod attrs;
mod endpoint;
mod error;
mod table;

pub use attrs::{Address, Path, QpAttrs, Service, TagMatching};
pub use endpoint::Endpoint;
pub use table::{QpTable, Used};

use super::transport::{RawFrame, Requester, Responder, Scratch, Side, Step, Target};
use super::{Adapter, Core, Keys, ReceiveQueue, Ring, Striding, Task};
use crate::ib::{MigrationState, Operation, Psn, QpState, VL15};
use crate::packet::Packet;
use endpoint::check_pkey;

/// Every method that does work ends by acting on any damage that the work has done.
pub struct Qp<A: Adapter> {
    pub endpoint: Endpoint<A>,
    requester: Requester<A>,
    responder: Responder<A>,
    /// A DC target has a responder for each initiator here, and does not use the one above.
    target: Option<Box<Target<A>>>,
    /// Whether responses go before the QP's own requests in its next step.
    responds_first: bool,
    commanded: QpState,
}

/// A transition that the card has found legal, other than into reset or error.
pub struct Modification {
    pub state: QpState,
    pub attrs: QpAttrs,
    /// For the step to RTR, and for the step to RTS.
    pub receive_psn: Option<Psn>,
    pub send_psn: Option<Psn>,
    pub migration: Option<MigrationState>,
    /// For the step to SQD.
    pub wants_drain_event: bool,
}

/// How far a QP has come, for a query.
pub struct Progress {
    pub send_psn: Psn,
    pub unacked_psn: Psn,
    pub receive_psn: Psn,
    pub msn: u32,
    /// How many slots of each queue the card has taken.
    pub sq_counter: u32,
    pub rq_counter: u16,
}

impl<A: Adapter> Qp<A> {
    /// A QP that has just left reset for `state`. It need not have either queue.
    pub fn new(
        mut endpoint: Endpoint<A>,
        state: QpState,
        sq: Option<Ring<A::Keys>>,
        rq: Option<ReceiveQueue<A::Keys>>,
    ) -> Self {
        endpoint.set_state(state);
        Self {
            endpoint,
            requester: Requester::new(sq),
            responder: Responder::new(rq),
            target: None,
            responds_first: false,
            commanded: state,
        }
    }

    /// A DC target, which is ready to receive from its start.
    pub fn dc_target(endpoint: Endpoint<A>, access_key: u64) -> Self {
        Self {
            target: Some(Box::new(Target::new(access_key))),
            ..Self::new(endpoint, QpState::Rtr, None, None)
        }
    }

    /// For a raw QP that has just been made.
    pub fn with_striding(mut self, striding: Striding) -> Self {
        self.responder.receiver.stripe(striding);
        self
    }

    pub fn target(&self) -> Option<&Target<A>> {
        self.target.as_deref()
    }

    /// A DC target takes no further request, and raises an event once it has answered the others.
    pub fn drain_target(&mut self, core: &mut Core<A>, scratch: &mut Scratch) {
        if let Some(target) = &mut self.target {
            target.drain(&mut self.endpoint, core);
        }
        self.act_on_damage(core, scratch);
    }

    /// The driver has mapped the pages that one side waits for, or has `failed` to.
    pub fn resume(&mut self, core: &mut Core<A>, side: Side, has_failed: bool) {
        if self.endpoint.paging.close(side, has_failed) && side == Side::Requester {
            self.requester.resume(&mut self.endpoint, core);
        }
    }

    /// Makes its next use of a region a page fault, if it is a QP that can wait for one.
    pub(super) fn force_fault(&self, core: &mut Core<A>) {
        if self.endpoint.is_reliable() && !self.attrs().reserved_lkey {
            core.memory.keys.force_fault(self.endpoint.qpn, true);
        }
    }

    #[inline(always)]
    pub fn attrs(&self) -> &QpAttrs {
        &self.endpoint.attrs
    }

    /// Where the driver last put the QP. It may not know yet that the QP has moved on.
    pub fn commanded(&self) -> QpState {
        self.commanded
    }

    /// Whether it has a receive queue of its own, or an SRQ.
    pub fn has_receives(&self) -> bool {
        self.responder.receiver.queue().is_some() || self.attrs().srq.is_some()
    }

    pub fn progress(&self) -> Progress {
        let (send_psn, unacked_psn, sq_counter) = self.requester.progress();
        let (receive_psn, msn) = self.responder.progress();
        let rq_counter = self
            .responder
            .receiver
            .queue()
            .map_or(0, ReceiveQueue::taken);
        Progress {
            send_psn,
            unacked_psn,
            receive_psn,
            msn,
            sq_counter,
            rq_counter,
        }
    }

    pub fn modify(&mut self, core: &mut Core<A>, change: &Modification) {
        let qp = &mut self.endpoint;
        qp.attrs = change.attrs;
        if let Some(psn) = change.receive_psn {
            self.responder.start_at(psn);
        }
        if let Some(psn) = change.send_psn {
            self.requester.start_at(psn);
        }
        if let Some(wanted) = change.migration {
            qp.set_migration(core, wanted);
        }
        match change.state {
            QpState::SqDraining => qp.start_draining(change.wants_drain_event),
            state => qp.set_state(state),
        }
        self.commanded = change.state;
        self.requester.on_transition(qp, core);
        qp.wake(core);
    }

    /// Its function has been reset, so it goes to error with no queues to flush.
    fn stop(&mut self, core: &mut Core<A>) {
        let qp = &mut self.endpoint;
        qp.unschedule(core);
        qp.take_damage();
        qp.set_state(QpState::Error);
        A::stop(&mut qp.card);
        (self.requester, self.responder) = (Requester::new(None), Responder::new(None));
    }

    pub fn ring_doorbell(&mut self, core: &mut Core<A>) {
        self.requester.note_doorbell(&self.endpoint, core);
        self.endpoint.wake(core);
    }

    /// For a doorbell that may have been another QP's.
    pub fn ring_if_posted(&mut self, core: &mut Core<A>, scratch: &mut Scratch) {
        if (self.requester).has_new_work(&mut self.endpoint, core, scratch) {
            self.ring_doorbell(core);
        }
    }

    /// Takes one step of sending. Requests and responses take turns, so that neither starves the other.
    #[inline(always)]
    pub(super) fn step(
        &mut self,
        core: &mut Core<A>,
        scratch: &mut Scratch,
        packet: &mut Packet,
    ) -> Step {
        self.responds_first ^= true;
        let owes = self.responder.owes();
        let mut step = Step::Idle;
        if owes && self.responds_first {
            step = self.respond(core, scratch, packet);
        }
        if matches!(step, Step::Idle) {
            step = self.request(core, scratch, packet);
        }
        if owes && matches!(step, Step::Idle) {
            step = self.respond(core, scratch, packet);
        }
        self.act_on_damage(core, scratch);
        if matches!(step, Step::Idle) {
            self.endpoint.leave_ready();
        }
        step
    }

    #[inline(always)]
    fn respond(&mut self, core: &mut Core<A>, scratch: &mut Scratch, packet: &mut Packet) -> Step {
        let step = self.responder.respond(&mut self.endpoint, core, packet);
        step.unwrap_or_else(|failure| {
            self.fail_responder(core, scratch, failure);
            self.responder.send_ack(&self.endpoint, core, packet)
        })
    }

    #[inline(never)]
    fn request(&mut self, core: &mut Core<A>, scratch: &mut Scratch, packet: &mut Packet) -> Step {
        if !self.endpoint.is_reliable() && self.requester.has_sent_any() {
            self.requester.retire_unreliable(&mut self.endpoint, core);
            self.act_on_damage(core, scratch);
        }
        let qp = &mut self.endpoint;
        match qp.state() {
            QpState::Rts | QpState::SqDraining if !self.requester.is_in_rnr_wait() => {}
            QpState::SqError | QpState::Error => return self.requester.flush(qp, core, scratch),
            _ => {
                let target = self.target.as_mut();
                return target.map_or(Step::Idle, |target| target.respond(qp, core, packet));
            }
        }
        match self.requester.send_next(qp, core, scratch, packet) {
            Ok(step) => step,
            // Completions come in order, so a bad WQE waits for those before it.
            Err(_) if self.requester.has_sent_any() => Step::Idle,
            Err(syndrome) => {
                self.fail_requester(core, scratch, syndrome);
                Step::Local
            }
        }
    }

    /// Takes its turn for a bare acknowledgement.
    #[inline(always)]
    pub(super) fn send_ack(&mut self, core: &Core<A>, packet: &mut Packet) -> Step {
        self.endpoint.leave_acks();
        self.responder.send_ack(&self.endpoint, core, packet)
    }

    /// Takes a packet that has come to `port` and names this QP.
    #[inline(always)]
    pub(super) fn receive(
        &mut self,
        core: &mut Core<A>,
        scratch: &mut Scratch,
        port: u8,
        packet: &Packet,
    ) {
        let outer = core.board.violations.begin(Task::Qp(self.endpoint.qpn));
        if let Some(pkey_index) = self.admit(core, port, packet) {
            self.dispatch(core, scratch, packet, pkey_index);
            self.act_on_damage(core, scratch);
        }
        core.board.violations.end(outer);
    }

    /// The checks of 9.6 that depend on the QP. Returns the index of the P_Key that admits the packet.
    #[inline(always)]
    fn admit(&mut self, core: &mut Core<A>, port: u8, packet: &Packet) -> Option<u8> {
        let (qp, headers) = (&mut self.endpoint, &packet.headers);
        let service = qp.attrs.service;
        if !qp.is_receiving()
            || headers.bth.transport != service.transport()
            || !core.adapter.admits(&qp.card, port, headers)
        {
            return None;
        }
        let own_index = qp.attrs.path.pkey_index;
        let pkey_index = match service {
            Service::Rc | Service::Uc | Service::Xrc => {
                (qp.admit_from_peer(core, port, headers)).then_some(qp.attrs.path.pkey_index)
            }
            Service::Raw => None,
            Service::DcInitiator if headers.bth.operation.is_request() => None,
            Service::DcInitiator => qp.admit_from_peer(core, port, headers).then_some(own_index),
            _ if port != qp.port() => None,
            Service::Ud | Service::DcTarget => {
                check_pkey(&mut core.ports.node[port], own_index, headers).then_some(own_index)
            }
            Service::Management if headers.lrh.vl == VL15 => Some(0),
            Service::Management => {
                let port = &mut core.ports.node[port];
                let index = port.pkey_index(headers.bth.pkey);
                if index.is_none() {
                    port.reject_pkey(headers);
                }
                index
            }
        }?;
        core.adapter.count_received(&qp.card, packet);
        Some(pkey_index)
    }

    #[inline(always)]
    fn dispatch(
        &mut self,
        core: &mut Core<A>,
        scratch: &mut Scratch,
        packet: &Packet,
        pkey_index: u8,
    ) {
        let qp = &mut self.endpoint;
        match packet.headers.bth.operation {
            _ if matches!(
                qp.attrs.service,
                Service::DcTarget | Service::Ud | Service::Management
            ) =>
            {
                match &mut self.target {
                    Some(target) => target.on_packet(qp, core, scratch, packet),
                    None => self.receive_datagram(core, scratch, packet, pkey_index),
                }
            }
            Operation::ReadResponse(_)
            | Operation::Acknowledge(_)
            | Operation::AtomicAcknowledge(..) => {
                if qp.is_reliable()
                    && let Err(syndrome) = self.requester.on_response(qp, core, scratch, packet)
                {
                    self.fail_requester(core, scratch, syndrome);
                }
            }
            _ => {
                if let Err(failure) = self.responder.on_request(qp, core, scratch, packet) {
                    self.fail_responder(core, scratch, failure);
                }
                self.responder.schedule(&mut self.endpoint, core);
            }
        }
    }

    /// Takes a datagram with no check but that of its Q_Key.
    #[inline(always)]
    pub fn receive_datagram(
        &mut self,
        core: &mut Core<A>,
        scratch: &mut Scratch,
        packet: &Packet,
        pkey_index: u8,
    ) {
        let (qp, receiver) = (&mut self.endpoint, &mut self.responder.receiver);
        if let Err(failure) = receiver.on_datagram(qp, core, scratch, packet, pkey_index) {
            self.fail_responder(core, scratch, failure);
        }
        self.act_on_damage(core, scratch);
    }

    /// Takes a frame that the card has steered here. Returns false if no receive was posted for it.
    #[inline]
    pub fn receive_frame(
        &mut self,
        core: &mut Core<A>,
        scratch: &mut Scratch,
        frame: &RawFrame,
    ) -> bool {
        let outer = core.board.violations.begin(Task::Qp(self.endpoint.qpn));
        let taken = (self.responder.receiver).on_frame(&mut self.endpoint, core, scratch, frame);
        if let Err(failure) = taken {
            self.fail_responder(core, scratch, failure);
        }
        self.act_on_damage(core, scratch);
        core.board.violations.end(outer);
        taken.unwrap_or(true)
    }

    /// The QP's entry in the schedule is due.
    pub(super) fn on_timer(&mut self, core: &mut Core<A>, scratch: &mut Scratch) {
        let qp = &mut self.endpoint;
        let outer = core.board.violations.begin(Task::Qp(qp.qpn));
        if !qp.has_timer_expired(core) {
            if !qp.is_timer_running() {
                self.requester.shrink();
            }
        } else if qp.state() == QpState::Error {
            self.responder.receiver.flush(qp, core, scratch);
        } else if let Some(target) = &mut self.target {
            target.forget_the_silent(qp, core);
        } else if let Err(syndrome) = self.requester.on_timeout(qp, core) {
            self.fail_requester(core, scratch, syndrome);
        }
        self.act_on_damage(core, scratch);
        core.board.violations.end(outer);
    }
}
