//! What both halves of a QP share: its attributes, its state, its timer and its CQs.

use std::time::Duration;

use zerocopy::{FromZeros, IntoBytes};

use super::{QpAttrs, Service};
use crate::hook::heads::{CompletionHead, Queue, WqeHead};
use crate::hook::{Kind, Subject};
use crate::ib::{Cqn, Headers, MigrationState, QpState, Qpn, Syndrome, timeout};
use crate::layout::Layout;
use crate::pci::Function;
use crate::port::Port;
use crate::rdma::transport::{OwnRequests, Paging};
use crate::rdma::{
    Accessor, Adapter, Completion, Core, Counter, CqEntry, Entry, Held, Outcome, QpEvent, Sleeper,
    Timer, Uar, cq, vendor_syndrome,
};

/// What has gone wrong in the middle of a step. The [`Qp`](super::Qp) acts on it when the step ends.
#[derive(Clone, Copy, Default)]
pub(super) struct Damage {
    /// A completion was lost, or a queue cannot be read.
    pub is_broken: bool,
    /// A hook has made a completion of this queue an error.
    pub failed_queue: Option<Queue>,
}

pub struct Endpoint<A: Adapter> {
    /// The whole number, with any bits above the table index.
    pub qpn: Qpn,
    pub owner: Function,
    pub attrs: QpAttrs,
    pub card: A::Qp,
    pub(in crate::rdma) paging: Paging,
    pub(in crate::rdma) own_requests: OwnRequests,
    state: QpState,
    wants_drain_event: bool,
    migration: MigrationState,
    /// The ACK timeout, an RNR wait, or in error the next look at the receive queue.
    timer: Timer,
    /// Whether the QP is in the schedule's list of that name.
    in_ready: bool,
    in_acks: bool,
    damage: Damage,
}

impl<A: Adapter> Endpoint<A> {
    pub fn new(
        qpn: Qpn,
        owner: Function,
        attrs: QpAttrs,
        migration: MigrationState,
        card: A::Qp,
    ) -> Self {
        Self {
            qpn,
            owner,
            attrs,
            card,
            paging: Paging::default(),
            own_requests: OwnRequests::default(),
            state: QpState::Reset,
            wants_drain_event: false,
            migration,
            timer: Timer::default(),
            in_ready: false,
            in_acks: false,
            damage: Damage::default(),
        }
    }

    #[inline(always)]
    pub fn state(&self) -> QpState {
        self.state
    }

    pub(in crate::rdma) fn set_state(&mut self, state: QpState) {
        self.state = state;
    }

    /// Starts no further request. Those that have started go on.
    pub fn start_draining(&mut self, wants_event: bool) {
        (self.state, self.wants_drain_event) = (QpState::SqDraining, wants_event);
    }

    /// No request is outstanding.
    #[inline(always)]
    pub(in crate::rdma) fn note_idle(&mut self, core: &mut Core<A>) {
        if self.state == QpState::SqDraining {
            self.state = QpState::SqDrained;
            if self.wants_drain_event {
                self.raise(core, QpEvent::SqDrained);
            }
        }
    }

    #[inline(always)]
    pub fn port(&self) -> u8 {
        self.attrs.path.port
    }

    #[inline(always)]
    pub fn is_reliable(&self) -> bool {
        self.attrs.service.transport().is_reliable()
    }

    /// Whether packets may reach it in this state.
    #[inline(always)]
    pub fn is_receiving(&self) -> bool {
        !matches!(self.state, QpState::Reset | QpState::Init | QpState::Error)
    }

    pub fn uar(&self) -> Uar {
        Uar {
            function: self.owner,
            page: self.attrs.uar,
        }
    }

    #[inline(always)]
    pub fn accessor(&self) -> Accessor {
        Accessor {
            owner: self.owner,
            pd: self.attrs.pd,
            qpn: self.qpn,
            reserved_lkey: self.attrs.reserved_lkey,
        }
    }

    pub fn raise(&self, core: &mut Core<A>, event: QpEvent) {
        A::raise_on_qp(core, self, event);
    }

    pub fn count(&self, core: &mut Core<A>, counter: Counter) {
        core.adapter.count(Some(&self.card), counter);
    }

    /// The start of what hooks see of a WQE.
    pub fn wqe_subject(&self, core: &Core<A>, queue: Queue, index: u32, len: u64) -> Subject {
        let head = WqeHead::default()
            .with(WqeHead::WQE, queue)
            .with(WqeHead::FUNCTION, self.owner.0)
            .with(WqeHead::QPN, self.qpn.0)
            .with(WqeHead::INDEX, index)
            .with(WqeHead::LENGTH, len);
        self.subject(core, Kind::Wqe, &head)
    }

    /// A VF's QP1 counts as QP1, and so does a UD QP that sends in its name.
    fn subject(&self, core: &Core<A>, kind: Kind, head: &impl Layout) -> Subject {
        let mut subject = core.subject(kind, head);
        if matches!(self.attrs.service, Service::Ud | Service::Management)
            && self.attrs.source_qpn == Qpn(1)
        {
            subject.special_qps.push((self.qpn.0, 1));
        }
        subject
    }
}

/// Its place in the schedule.
impl<A: Adapter> Endpoint<A> {
    /// Gives the QP a turn to send.
    #[inline(always)]
    pub fn wake(&mut self, core: &mut Core<A>) {
        if !std::mem::replace(&mut self.in_ready, true) {
            core.schedule.ready.push(self.owner, self.qpn);
        }
    }

    /// Gives it a turn for a bare acknowledgement.
    #[inline(always)]
    pub fn wake_for_ack(&mut self, core: &mut Core<A>) {
        if !std::mem::replace(&mut self.in_acks, true) {
            core.schedule.acks.push_back(self.qpn);
        }
    }

    #[inline(always)]
    pub(super) fn leave_ready(&mut self) {
        self.in_ready = false;
    }

    #[inline(always)]
    pub(super) fn leave_acks(&mut self) {
        self.in_acks = false;
    }

    pub(super) fn unschedule(&mut self, core: &mut Core<A>) {
        core.schedule.forget(&mut self.timer, Sleeper::Qp(self.qpn));
        if std::mem::take(&mut self.in_ready) {
            core.schedule.ready.remove(self.owner, self.qpn);
        }
        if std::mem::take(&mut self.in_acks) {
            core.schedule.acks.retain(|&qpn| qpn != self.qpn);
        }
    }

    #[inline]
    pub fn sleep(&mut self, core: &mut Core<A>, delay: Duration) {
        core.schedule
            .start(&mut self.timer, Sleeper::Qp(self.qpn), delay);
    }

    /// The specification allows one to four times the timeout (9.7.6.1.3). Real cards wait twice it.
    #[inline(never)]
    pub fn start_ack_timer(&mut self, core: &mut Core<A>) {
        let floor = core.board.datasheet.firmware.min_ack_timeout;
        match self.attrs.path.ack_timeout {
            0 => self.timer.stop(),
            exponent => self.sleep(core, 2 * timeout(exponent.max(floor))),
        }
    }

    #[inline(always)]
    pub fn stop_timer(&mut self) {
        self.timer.stop();
    }

    #[inline(always)]
    pub fn is_timer_running(&self) -> bool {
        self.timer.is_running()
    }

    pub(super) fn has_timer_expired(&mut self, core: &mut Core<A>) -> bool {
        core.schedule
            .has_expired(&mut self.timer, Sleeper::Qp(self.qpn))
    }
}

/// Whether the P_Key at `index` admits a packet. The port counts one that it does not.
#[inline(always)]
pub(super) fn check_pkey(port: &mut Port, index: u8, headers: &Headers) -> bool {
    let is_admitted = port.pkey(index).admits(headers.bth.pkey);
    if !is_admitted {
        port.reject_pkey(headers);
    }
    is_admitted
}

/// Its peer, and automatic path migration (17.2.8).
impl<A: Adapter> Endpoint<A> {
    #[inline(always)]
    pub fn migration(&self) -> MigrationState {
        self.migration
    }

    /// The driver's wish. To ask an armed QP for `Migrated` makes it migrate.
    pub(super) fn set_migration(&mut self, core: &mut Core<A>, wanted: MigrationState) {
        match (self.migration, wanted) {
            (MigrationState::Armed, MigrationState::Migrated) => self.migrate(core),
            _ => self.migration = wanted,
        }
    }

    /// Makes the alternate path the primary one.
    pub fn migrate(&mut self, core: &mut Core<A>) {
        self.attrs = A::migrate(&mut self.card, &self.attrs);
        self.migration = MigrationState::Migrated;
        self.raise(core, QpEvent::PathMigrated);
    }

    /// The checks of 9.6.1 for a connected QP, which then follows its peer's migration state
    /// (17.2.8.3). Returns false if the packet must be dropped.
    #[inline(always)]
    pub(super) fn admit_from_peer(
        &mut self,
        core: &mut Core<A>,
        port: u8,
        headers: &Headers,
    ) -> bool {
        if self.migration == MigrationState::Armed && headers.bth.mig_req {
            return self.admit_migration(core, port, headers);
        }
        let path = &self.attrs.path;
        let is_admitted = port == path.port
            && check_pkey(&mut core.ports.node[port], path.pkey_index, headers)
            && path.address.is_source_of(headers);
        if is_admitted && self.migration == MigrationState::Rearm && !headers.bth.mig_req {
            self.migration = MigrationState::Armed;
        }
        is_admitted
    }

    /// The peer has moved to the alternate path, so the packet is held to that one.
    #[cold]
    fn admit_migration(&mut self, core: &mut Core<A>, port: u8, headers: &Headers) -> bool {
        let (path, own) = (A::alternate_path(&self.card), &mut core.ports.node[port]);
        if !check_pkey(own, path.pkey_index, headers) {
            return false;
        }
        let is_on_path = port == path.port
            && path.address.is_source_of(headers)
            && (headers.eth.is_some() || headers.lrh.dlid == own.lid(path.address.path_bits));
        match is_on_path {
            true => self.migrate(core),
            false => self.raise(core, QpEvent::PathMigrationFailed),
        }
        is_on_path
    }
}

/// Completions, and what may go wrong with them.
impl<A: Adapter> Endpoint<A> {
    #[inline(always)]
    pub fn complete_send(&mut self, core: &mut Core<A>, index: u32, opcode: u8, len: u32) {
        let outcome = Outcome::Sent { opcode, len };
        let completion = Completion {
            index,
            srq: None,
            outcome,
        };
        self.complete(core, self.attrs.send_cq, &completion, false);
    }

    pub fn fail_send(&mut self, core: &mut Core<A>, index: u32, opcode: u8, syndrome: Syndrome) {
        core.schedule.meter.charge(1);
        self.count(core, Counter::SendFailed(syndrome));
        let outcome = Outcome::SendFailed { opcode, syndrome };
        let completion = Completion {
            index,
            srq: None,
            outcome,
        };
        self.complete(core, self.attrs.send_cq, &completion, true);
    }

    #[inline(always)]
    pub fn complete(
        &mut self,
        core: &mut Core<A>,
        cqn: Cqn,
        completion: &Completion,
        solicited: bool,
    ) {
        let cqe = A::encode(core, self, cqn, completion);
        self.post(core, cqn, cqe, solicited);
    }

    #[inline(always)]
    pub fn post(&mut self, core: &mut Core<A>, cqn: Cqn, cqe: A::Cqe, solicited: bool) {
        if core.board.hooks.wants(Kind::Completion) {
            return self.complete_through_hooks(core, cqn, cqe, solicited);
        }
        self.damage.is_broken |= cq::post(core, cqn, cqe, solicited).is_err();
    }

    /// A completion that a hook makes an error fails its queue, as any other error does.
    #[cold]
    fn complete_through_hooks(
        &mut self,
        core: &mut Core<A>,
        cqn: Cqn,
        mut cqe: A::Cqe,
        solicited: bool,
    ) {
        let queue = if cqe.is_send() {
            Queue::Send
        } else {
            Queue::Receive
        };
        if self.damage.failed_queue == Some(queue) {
            cqe = cqe.flushed();
        }
        let (vendor, original) = (A::Cqe::VENDOR_SYNDROME_FIELD, cqe);
        let head = CompletionHead::default()
            .with(CompletionHead::COMPLETION, queue)
            .with(CompletionHead::CQN, cqn.0)
            .with(CompletionHead::FUNCTION, self.owner.0);
        let subject = self.subject(core, Kind::Completion, &head);
        let mut subject = subject.with_entry(cqe.as_bytes(), |bytes| {
            let mut edited = A::Cqe::new_zeroed();
            edited.put(0, bytes);
            edited.as_part()
        });
        let verdict = core.board.hooks.see(&mut subject);
        cqe.put(0, subject.body());
        cqe.as_mut_bytes()[size_of::<A::Cqe>() - 1] &= !A::Cqe::OWNER;
        // A hook that gives a new syndrome may give the vendor's too.
        if let Some(syndrome) = cqe.syndrome()
            && original.syndrome() != Some(syndrome)
            && cqe.get(vendor) == 0
        {
            cqe.set(vendor, vendor_syndrome(syndrome));
        }
        if let (None, Some(syndrome)) = (original.syndrome(), cqe.syndrome()) {
            let counter = match queue {
                Queue::Send => Counter::SendFailed(syndrome),
                _ => Counter::ReceiveFailed(syndrome),
            };
            self.count(core, counter);
            self.damage.failed_queue = Some(queue);
        }
        let (owner, solicited) = (self.owner, solicited || cqe.syndrome().is_some());
        for _ in 0..core.judge(
            verdict,
            Held::Completion {
                owner,
                cqn,
                cqe,
                solicited,
            },
        ) {
            self.damage.is_broken |= cq::post(core, cqn, cqe, solicited).is_err();
        }
    }

    /// Whether a hook has failed a send in this step, so that even unsignalled ones must complete.
    #[inline(always)]
    pub fn is_flushing_sends(&self) -> bool {
        self.damage.failed_queue == Some(Queue::Send)
    }

    /// One of its queues cannot be read.
    pub fn note_broken(&mut self) {
        self.damage.is_broken = true;
    }

    #[inline(always)]
    pub(super) fn is_damaged(&self) -> bool {
        self.damage.is_broken || self.damage.failed_queue.is_some()
    }

    pub(super) fn take_damage(&mut self) -> Damage {
        std::mem::take(&mut self.damage)
    }
}
