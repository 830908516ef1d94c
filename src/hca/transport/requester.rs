//! The sending half of a QP: from WQEs to request packets.

use std::collections::VecDeque;

use super::wqe::{LocalWork, SendWqe, Work};
use super::{SENT, Step};
use crate::hca::Violation;
use crate::hca::abi::{ControlSegment, Cqe, EventType, QpContext, QpState, Syndrome, WqeOpcode};
use crate::hca::hook::Kind;
use crate::hca::qp::Qp;
use crate::hca::resources::Resources;
use crate::ib::{Layout, Operation, Psn, Reth};
use crate::packet::Packet;

/// The most WQEs of one QP that await acknowledgement. It bounds a QP's memory.
pub(super) const MAX_OUTSTANDING: usize = 128;

/// The units of work in copying the longest page list.
const FAST_REGISTRATION: u32 = 32;

/// A WQE that has been started and not completed. Sending it again, or
/// placing its response, reads the WQE itself again.
#[derive(Clone, Copy)]
pub(super) struct Outstanding {
    pub index: u32,
    pub first_psn: Psn,
    pub packets: u32,
    pub len: u32,
    pub opcode: WqeOpcode,
    pub signalled: bool,
    pub awaits_data: bool,
}

#[derive(Default)]
pub(in crate::hca) struct Requester {
    /// A doorbell has come since the queue was last found empty. Until the
    /// first one, a ring that the driver has not stamped yet looks full.
    pub(super) rung: bool,
    /// The next WQE to start.
    pub(super) head: u32,
    pub(super) outstanding: VecDeque<Outstanding>,
    /// The entry of `outstanding` that holds `send_psn`, or its length.
    pub(super) cursor: usize,
    /// In order: the oldest PSN not acknowledged, the next to send, and the first not given to a WQE.
    pub(super) unacked_psn: Psn,
    pub(super) send_psn: Psn,
    pub(super) free_psn: Psn,
    /// Outstanding reads and atomics.
    pub(super) reads: u8,
    /// Spent since the last progress.
    pub(super) retries: u8,
    pub(super) rnr_retries: u8,
    pub(super) in_rnr_wait: bool,
    /// Already sending again, so further signs of the same gap cost no retry.
    pub(super) recovering: bool,
    pub drain_event: bool,
}

impl Requester {
    pub fn start(&mut self, psn: Psn) {
        (self.unacked_psn, self.send_psn, self.free_psn) = (psn, psn, psn);
    }

    #[inline(always)]
    pub(super) fn push(&mut self, entry: Outstanding) {
        self.outstanding.push_back(entry);
        self.free_psn = self.free_psn + entry.packets;
        self.reads += u8::from(entry.awaits_data);
    }

    /// Gives back the room that a burst took, so that an idle QP stays small.
    pub fn rest(&mut self) {
        self.outstanding.shrink_to_fit();
    }

    pub fn describe(&self, context: &mut QpContext) {
        context.set(QpContext::NEXT_SEND_PSN, self.send_psn);
        context.set(QpContext::LAST_ACKED_PSN, self.unacked_psn.previous());
        context.set(QpContext::SQ_COUNTER, self.head);
    }
}

impl Qp {
    pub(in crate::hca) fn ring_doorbell(&mut self, res: &mut Resources) {
        self.requester.rung = true;
        self.wake(res);
    }

    /// Copies WQE `index` into `res.wqe`, if it is posted.
    #[inline(always)]
    pub(super) fn load_send(&mut self, res: &mut Resources, index: u32) -> Option<ControlSegment> {
        let loaded = res.wqe.load_send(&res.memory, self.sq.as_mut()?, index);
        loaded.unwrap_or_else(|violation| {
            res.signals.report(violation);
            self.broken = true;
            None
        })
    }

    /// Loads the WQE at the head of the queue, if there is one.
    #[inline(never)]
    pub(super) fn peek(&mut self, res: &mut Resources) -> Option<ControlSegment> {
        let control = self
            .requester
            .rung
            .then(|| self.load_send(res, self.requester.head))?;
        self.requester.rung = control.is_some();
        control
    }

    /// Moves past the WQE at the head, and returns its index.
    #[inline(always)]
    pub(super) fn consume(&mut self, control: &ControlSegment) -> u32 {
        let size = 16 * u32::from(control.get(ControlSegment::SIZE));
        let strides = self.sq.as_ref().map_or(1, |sq| sq.slots(size));
        let index = self.requester.head;
        self.requester.head = index.wrapping_add(strides);
        index
    }

    #[inline(always)]
    fn decode(&self, res: &mut Resources, control: ControlSegment) -> Result<SendWqe, Syndrome> {
        let log_max_len = self
            .context
            .get(QpContext::LOG_MAX_MESSAGE)
            .min(res.limits.log_max_message);
        SendWqe::decode(control, &mut res.wqe, self.service(), log_max_len)
    }

    /// Loads an outstanding WQE again. It is an error for the guest to have changed it.
    #[inline(never)]
    pub(super) fn reload(
        &mut self,
        res: &mut Resources,
        entry: &Outstanding,
    ) -> Result<SendWqe, Syndrome> {
        let control = self
            .load_send(res, entry.index)
            .ok_or(Syndrome::LocalQpOperation)?;
        let wqe = self.decode(res, control)?;
        self.check_unchanged(&wqe, entry).map(|()| wqe)
    }

    #[inline(always)]
    fn check_unchanged(&self, wqe: &SendWqe, entry: &Outstanding) -> Result<(), Syndrome> {
        let opcode = wqe.control.get(ControlSegment::OPCODE);
        let is_same =
            (opcode, wqe.len, self.packets(wqe)) == (entry.opcode, entry.len, entry.packets);
        is_same.then_some(()).ok_or(Syndrome::LocalQpOperation)
    }

    /// How many PSNs a WQE takes.
    #[inline(always)]
    fn packets(&self, wqe: &SendWqe) -> u32 {
        match &wqe.work {
            Work::Connected(..) => self.mtu().packets(wqe.len),
            Work::Datagram(_, Some(lso)) | Work::Frame(Some(lso)) => {
                wqe.len.div_ceil(lso.mss).max(1)
            }
            Work::Datagram(..) | Work::Frame(None) | Work::Mlx => 1,
            Work::Local(_) => 0,
        }
    }

    #[inline(never)]
    pub(super) fn request(&mut self, res: &mut Resources, packet: &mut Packet) -> Step {
        // Without ACKs, a WQE is done once its payload has been copied, which is one step after it was sent.
        if !self.transport().is_reliable() && self.requester.cursor > 0 {
            self.requester.unacked_psn = self.requester.send_psn;
            self.retire(res);
            self.settle(res);
        }
        match self.state() {
            QpState::Rts | QpState::SqDraining if !self.requester.in_rnr_wait => {}
            QpState::SqError | QpState::Error => return self.flush_sends(res),
            _ => return Step::Idle,
        }
        match self.send_next(res, packet) {
            Ok(step) => step,
            Err(syndrome) if self.requester.cursor == 0 => {
                self.fail_send(res, syndrome);
                Step::Local
            }
            // Completions come in order, so a bad WQE waits for those before it.
            Err(_) => Step::Idle,
        }
    }

    /// Goes on with the WQE at the cursor, or else starts the one at the head.
    #[inline(always)]
    fn send_next(&mut self, res: &mut Resources, packet: &mut Packet) -> Result<Step, Syndrome> {
        let requester = &self.requester;
        let started = requester.outstanding.get(requester.cursor).copied();
        let may_start = requester.rung
            && self.state() == QpState::Rts
            && requester.outstanding.len() < MAX_OUTSTANDING;
        let index = match started {
            Some(entry) => entry.index,
            None if may_start => requester.head,
            None => return Ok(Step::Idle),
        };
        let Some(control) = self.load_send(res, index) else {
            self.requester.rung &= started.is_some();
            return started.map_or(Ok(Step::Idle), |_| Err(Syndrome::LocalQpOperation));
        };
        let wqe = self.decode(res, control);
        let wqe = wqe.as_ref().map_err(|&syndrome| syndrome);
        let entry = match started {
            Some(entry) => self.check_unchanged(wqe?, &entry).map(|()| entry)?,
            None => match self.start(res, control, wqe.ok()) {
                Some(entry) => entry,
                None => return Ok(Step::Idle),
            },
        };
        self.send(res, wqe?, &entry, packet)
    }

    /// Makes the WQE at the head outstanding, even if it is bad, unless it must wait.
    #[inline(always)]
    fn start(
        &mut self,
        res: &mut Resources,
        control: ControlSegment,
        wqe: Option<&SendWqe>,
    ) -> Option<Outstanding> {
        let (packets, len, awaits_data) = wqe.map_or((0, 0, false), |wqe| {
            (self.packets(wqe), wqe.len, wqe.awaits_data())
        });
        let requester = &self.requester;
        let max_reads = 1 << self.context.get(QpContext::LOG_REQUESTER_READS);
        // Local work changes keys that a retransmission may still need, so it always waits.
        if packets == 0 && !requester.outstanding.is_empty()
            || control.get(ControlSegment::FENCE) && requester.reads > 0
            || awaits_data && requester.reads >= max_reads
            || (requester.free_psn - requester.unacked_psn) + packets > Psn::WINDOW
        {
            return None;
        }
        let index = self.consume(&control);
        if let (Some(oldest), Some(sq)) = (self.requester.outstanding.front(), &self.sq)
            && index.wrapping_sub(oldest.index) == sq.size()
        {
            res.signals.report(Violation::SendQueueOverrun {
                qpn: self.qpn,
                index,
            });
        }
        if res.hooks.wants(Kind::Wqe) {
            self.show_send(res, index, control, wqe);
        }
        let requester = &mut self.requester;
        let entry = Outstanding {
            index,
            first_psn: requester.free_psn,
            packets,
            len,
            opcode: control.get(ControlSegment::OPCODE),
            signalled: control.get(ControlSegment::SIGNALLED),
            awaits_data,
        };
        requester.push(entry);
        Some(entry)
    }

    /// Sends the next packets of the WQE at the cursor.
    #[inline(always)]
    fn send(
        &mut self,
        res: &mut Resources,
        wqe: &SendWqe,
        entry: &Outstanding,
        packet: &mut Packet,
    ) -> Result<Step, Syndrome> {
        let done = self.requester.send_psn - entry.first_psn;
        packet.payload.reset(res.memory.space(self.owner));
        let (step, packets) = match &wqe.work {
            &Work::Connected(operation, reth) => {
                self.send_connected(res, wqe, (operation, reth), done, packet)?;
                (
                    SENT,
                    if entry.awaits_data {
                        entry.packets - done
                    } else {
                        packet.count()
                    },
                )
            }
            Work::Datagram(address, lso) => (
                self.send_datagram(res, wqe, (address, lso.as_ref()), done, packet)?,
                1,
            ),
            Work::Mlx => (self.send_mlx(res, wqe, packet)?, 1),
            Work::Frame(lso) => (self.send_frame(res, (wqe, lso.as_ref()), done, packet)?, 1),
            Work::Local(work) => {
                self.work_locally(res, work)?;
                self.retire(res);
                return Ok(Step::Local);
            }
        };
        self.requester.send_psn = self.requester.send_psn + packets;
        self.requester.cursor += usize::from(done + packets == entry.packets);
        if entry.opcode == WqeOpcode::Write {
            self.batch_writes(res, packet);
        }
        if self.transport().is_reliable() && !self.timer.is_running() {
            self.start_ack_timer(res);
        }
        Ok(step)
    }

    #[inline(always)]
    fn send_connected(
        &mut self,
        res: &mut Resources,
        wqe: &SendWqe,
        (operation, mut reth): (Operation, Reth),
        done: u32,
        packet: &mut Packet,
    ) -> Result<(), Syndrome> {
        let offset = done * self.mtu().bytes();
        let left = wqe.len - offset;
        let len = left.min(self.run_bytes(res));
        self.address(res, operation, self.requester.send_psn, packet);
        let headers = &mut packet.headers;
        // A read that is sent again asks only for what is missing.
        reth.address = reth.address.wrapping_add(offset.into());
        headers.reth = Reth { len: left, ..reth };
        headers.xrc_srq = wqe.control.get(ControlSegment::XRC_SRQN);
        if wqe.awaits_data() {
            return Ok(());
        }
        (headers.bth.first, headers.bth.last) = (done == 0, len == left);
        if headers.bth.last {
            headers.bth.solicited = wqe.control.get(ControlSegment::SOLICITED);
            headers.trailer = wqe.trailer;
        }
        res.gather(&self.accessor(), offset, len, &mut packet.payload)
    }

    #[inline(never)]
    fn work_locally(&self, res: &mut Resources, work: &LocalWork) -> Result<(), Syndrome> {
        let who = self.accessor();
        let result = match work {
            LocalWork::Nop => Ok(()),
            LocalWork::Bind(segment) => res.tpt.bind_window(&who, segment),
            LocalWork::FastRegister(_) if !self.context.get(QpContext::FAST_REGISTRATION) => {
                return Err(Syndrome::LocalQpOperation);
            }
            LocalWork::FastRegister(segment) => {
                res.schedule.charge(FAST_REGISTRATION);
                res.tpt
                    .fast_register(&res.memory, &who, segment, res.limits.log_min_page)
            }
            &LocalWork::Invalidate(key) => res.tpt.invalidate(&who, key, false),
        };
        result.map_err(|denied| denied.report(&mut res.signals, Syndrome::MemoryManagement))
    }

    /// Completes the oldest outstanding WQE with success.
    #[inline(always)]
    pub(super) fn retire(&mut self, res: &mut Resources) {
        let Some(entry) = self.requester.outstanding.pop_front() else {
            return;
        };
        self.requester.cursor = self.requester.cursor.saturating_sub(1);
        self.requester.reads -= u8::from(entry.awaits_data);
        if entry.signalled || self.faulted == Some(true) {
            let cqe = Cqe::default()
                .with(Cqe::IS_SEND, true)
                .with(Cqe::OPCODE, entry.opcode.0)
                .with(Cqe::WQE_INDEX, entry.index)
                .with(Cqe::BYTE_COUNT, entry.len);
            self.complete(res, self.context.get(QpContext::SEND_CQN), cqe, false);
        }
        self.check_drained(res);
    }

    #[inline(always)]
    pub(in crate::hca) fn check_drained(&mut self, res: &mut Resources) {
        if self.state() == QpState::SqDraining && self.requester.outstanding.is_empty() {
            self.set_state(QpState::SqDrained);
            if self.requester.drain_event {
                res.raise(EventType::SqDrained, self.qpn);
            }
        }
    }
}
