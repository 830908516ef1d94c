//! Error completions, the error states, and flushing (10.3.1.6, 10.3.1.7).

use std::time::Duration;

use super::Step;
use crate::hca::abi::{Cqe, EventType, QpContext, QpState, Syndrome, cqe_opcode};
use crate::hca::hook::{Held, Kind};
use crate::hca::qp::Qp;
use crate::hca::resources::Resources;
use crate::ib::{Layout, Transport};

/// Receives have no doorbell, so a QP in error looks for new ones to flush:
/// soon at first, as `ib_drain_rq` waits for that, and then at the longest interval.
const FIRST_POLL: Duration = Duration::from_micros(500);
const LAST_POLL: Duration = Duration::from_millis(64);

/// The most WQEs that one step takes from a queue to flush.
const FLUSH_BATCH: u16 = 64;

fn error_cqe(res: &mut Resources, syndrome: Syndrome, is_send: bool) -> Cqe {
    res.schedule.charge(1);
    res.counters.count_error(syndrome, is_send);
    Cqe::default()
        .with(Cqe::OPCODE, cqe_opcode::ERROR)
        .with(Cqe::SYNDROME, syndrome)
        .with(Cqe::IS_SEND, is_send)
}

impl Qp {
    #[inline(always)]
    pub(super) fn complete(&mut self, res: &mut Resources, cqn: u32, cqe: Cqe, solicited: bool) {
        let mut cqe = cqe.with(Cqe::QPN, self.qpn);
        res.stamp(cqn, &mut cqe);
        if res.hooks.wants(Kind::Completion) {
            return self.complete_through_hooks(res, cqn, cqe, solicited);
        }
        self.broken |= res.complete(cqn, cqe, solicited).is_err();
    }

    /// A completion that a hook makes an error fails its queue, as any other error does.
    #[cold]
    fn complete_through_hooks(
        &mut self,
        res: &mut Resources,
        cqn: u32,
        mut cqe: Cqe,
        solicited: bool,
    ) {
        let is_error = |cqe: &Cqe| cqe.get(Cqe::OPCODE) == cqe_opcode::ERROR;
        let is_send = cqe.get(Cqe::IS_SEND);
        if self.faulted == Some(is_send) {
            cqe = cqe
                .with(Cqe::OPCODE, cqe_opcode::ERROR)
                .with(Cqe::SYNDROME, Syndrome::Flush);
        }
        let was_error = is_error(&cqe);
        let verdict = res.see_completion(self.owner, cqn, &mut cqe);
        if is_error(&cqe) && !was_error {
            res.counters.count_error(cqe.get(Cqe::SYNDROME), is_send);
            self.faulted = Some(is_send);
        }
        let solicited = solicited || is_error(&cqe);
        for _ in 0..res.judge(
            verdict,
            Held::Completion {
                owner: self.owner,
                cqn,
                cqe,
                solicited,
            },
        ) {
            self.broken |= res.complete(cqn, cqe, solicited).is_err();
        }
    }

    fn complete_send_in_error(&mut self, res: &mut Resources, index: u32, syndrome: Syndrome) {
        let cqe = error_cqe(res, syndrome, true).with(Cqe::WQE_INDEX, index);
        self.complete(res, self.context.get(QpContext::SEND_CQN), cqe, true);
    }

    fn complete_receive_in_error(&mut self, res: &mut Resources, syndrome: Syndrome) {
        if self.responder.receive.is_some() {
            let cqe = error_cqe(res, syndrome, false);
            self.complete_receive(res, cqe, true);
        }
    }

    /// Fails the oldest outstanding WQE. Only a reliable QP loses its receive side too.
    #[cold]
    pub(super) fn fail_send(&mut self, res: &mut Resources, syndrome: Syndrome) {
        if let Some(entry) = self.requester.outstanding.pop_front() {
            self.complete_send_in_error(res, entry.index, syndrome);
        }
        self.stop_sending(res);
    }

    fn stop_sending(&mut self, res: &mut Resources) {
        if self.transport().is_reliable() {
            self.abort(res);
        } else {
            self.set_state(QpState::SqError);
            self.flush_sends(res);
        }
    }

    #[cold]
    pub(super) fn fail_receive(&mut self, res: &mut Resources, syndrome: Syndrome) {
        self.complete_receive_in_error(res, syndrome);
        self.enter_error(res);
    }

    /// An error that no completion can report.
    pub(in crate::hca) fn fail(&mut self, res: &mut Resources, event: EventType) {
        if self.state() != QpState::Error {
            res.raise(event, self.qpn);
            self.enter_error(res);
        }
    }

    /// Ends each step, packet and command that may have broken the QP.
    #[inline(always)]
    pub(in crate::hca) fn settle(&mut self, res: &mut Resources) {
        if self.faulted.is_some() || self.broken {
            self.take_failure(res);
        }
    }

    #[cold]
    fn take_failure(&mut self, res: &mut Resources) {
        match self.faulted.take() {
            Some(true) => self.stop_sending(res),
            Some(false) => self.abort(res),
            None => {}
        }
        if self.broken {
            self.fail(res, EventType::QpFatal);
            self.broken = false;
        }
    }

    /// Goes to error, and stops answering reads.
    pub(in crate::hca) fn abort(&mut self, res: &mut Resources) {
        if !self.responder.responses.is_empty() {
            self.responder.responses.clear();
            self.responder.ack = None;
        }
        self.enter_error(res);
    }

    fn enter_error(&mut self, res: &mut Resources) {
        let was_in_error = self.state() == QpState::Error;
        self.set_state(QpState::Error);
        self.responder.message = None;
        self.flush_sends(res);
        self.responder.poll_interval = FIRST_POLL;
        self.flush_receives(res);
        if self.context.get(QpContext::USES_SRQ)
            && !was_in_error
            && self.transport() != Transport::Xrc
        {
            res.raise(EventType::LastWqeReached, self.qpn);
        }
    }

    /// Flushes every send, signalled or not. A long queue takes several steps.
    pub(super) fn flush_sends(&mut self, res: &mut Resources) -> Step {
        while let Some(entry) = self.requester.outstanding.pop_front() {
            self.complete_send_in_error(res, entry.index, Syndrome::Flush);
        }
        let requester = &mut self.requester;
        requester.start(requester.send_psn);
        (requester.cursor, requester.reads, requester.in_rnr_wait) = (0, 0, false);
        for _ in 0..FLUSH_BATCH {
            let Some(control) = self.peek(res) else {
                return Step::Idle;
            };
            let index = self.consume(&control);
            self.complete_send_in_error(res, index, Syndrome::Flush);
        }
        self.wake(res);
        Step::Local
    }

    /// An SRQ's receives are left for its other QPs.
    pub(in crate::hca) fn flush_receives(&mut self, res: &mut Resources) {
        self.complete_receive_in_error(res, Syndrome::Flush);
        self.timer.stop();
        let Some(rq) = &mut self.rq else { return };
        let posted = match rq.available(&res.memory) {
            Ok(posted) => posted,
            Err(violation) => return res.signals.report(violation),
        };
        for _ in 0..posted.min(FLUSH_BATCH) {
            if self.hold_receive(res, 0).is_ok() {
                self.complete_receive_in_error(res, Syndrome::Flush);
            }
        }
        if posted > FLUSH_BATCH {
            return self.sleep(res, Duration::ZERO);
        }
        let interval = self.responder.poll_interval;
        self.responder.poll_interval = LAST_POLL.min(2 * interval);
        self.sleep(res, interval);
    }
}
