//! The sending half of a QP: from WQEs to request packets.

use std::collections::VecDeque;

use super::dc::Link;
use super::work::Awaits;
use super::{Op, PageFault, SENT, Scratch, SendWork, Step, datagram};
use crate::hook::Kind;
use crate::hook::heads::Queue;
use crate::ib::{Operation, Psn, QpState, Reth, Syndrome};
use crate::packet::Packet;
use crate::rdma::queues::wqe::WqeBuffer;
use crate::rdma::{Adapter, Core, Endpoint, Hitch, Ring, SendHead, Service, Violation, Wqe};

/// The most WQEs of one QP that await acknowledgement. It bounds a QP's memory.
pub(super) const MAX_OUTSTANDING: usize = 128;
/// The most WQEs that one step takes from a queue to flush.
pub(super) const FLUSH_BATCH: u16 = 64;

/// A WQE that has been started and not completed. Sending it again, or
/// placing its response, reads the WQE itself again.
#[derive(Clone, Copy)]
pub(super) struct Outstanding {
    pub index: u32,
    pub first_psn: Psn,
    pub packets: u32,
    pub len: u32,
    pub opcode: u8,
    pub signalled: bool,
    pub awaits: Awaits,
}

impl Outstanding {
    /// It is an error for the guest to have changed a WQE that has started.
    #[inline(always)]
    fn check_unchanged<A: Adapter>(
        &self,
        qp: &Endpoint<A>,
        wqe: &Wqe,
        work: &SendWork<A>,
    ) -> Result<(), Syndrome> {
        let now = (wqe.head.opcode, work.len, work.packets(qp.attrs.mtu));
        (now == (self.opcode, self.len, self.packets))
            .then_some(())
            .ok_or(Syndrome::LocalQpOperation)
    }
}

/// Where a requester is in its queue, as running numbers of slots.
pub struct SendCursor {
    /// The first WQE that is not complete. It is `head` if all are.
    pub oldest: u32,
    /// The last WQE that has started.
    pub previous: u32,
    /// The next to start.
    pub head: u32,
    /// Some WQE has taken several slots, so a slot need not start with a control segment.
    pub has_long_wqes: bool,
}

/// Its fields are shared with `acknowledge` and `batch`, which have the rest of its methods.
pub struct Requester<A: Adapter> {
    pub(super) sq: Option<Ring<A::Keys>>,
    /// A doorbell has come since the queue was last found empty. Until the
    /// first one, a ring that the driver has not stamped yet looks full.
    /// The card's own requests need none.
    has_doorbell: bool,
    /// The next WQE to start.
    pub(super) head: u32,
    /// As in [`SendCursor`].
    previous: u32,
    has_long_wqes: bool,
    pub(super) outstanding: VecDeque<Outstanding>,
    /// The entry of `outstanding` that holds `send_psn`, or its length.
    pub(super) cursor: usize,
    /// In order: the oldest PSN not acknowledged, the next to send, and the first not given to a WQE.
    pub(super) unacked_psn: Psn,
    pub(super) send_psn: Psn,
    pub(super) free_psn: Psn,
    /// Outstanding reads and atomics.
    reads: u8,
    /// Spent since the last progress.
    pub(super) retries: u8,
    pub(super) rnr_retries: u8,
    /// Or in a wait for the page that a response needs.
    pub(super) in_rnr_wait: bool,
    /// Already sending again, so further signs of the same gap cost no retry.
    pub(super) recovering: bool,
    /// How many more writes go alone, since the last was followed by one that did not match.
    pub(super) lone_writes: u8,
    /// Of a DC initiator, once it has sent anything.
    link: Option<Box<Link>>,
}

impl<A: Adapter> Requester<A> {
    pub fn new(sq: Option<Ring<A::Keys>>) -> Self {
        Self {
            has_doorbell: sq.is_none(),
            sq,
            head: 0,
            previous: u32::MAX,
            has_long_wqes: false,
            outstanding: VecDeque::new(),
            cursor: 0,
            unacked_psn: Psn(0),
            send_psn: Psn(0),
            free_psn: Psn(0),
            reads: 0,
            retries: 0,
            rnr_retries: 0,
            in_rnr_wait: false,
            recovering: false,
            lone_writes: 0,
            link: None,
        }
    }

    pub fn start_at(&mut self, psn: Psn) {
        (self.unacked_psn, self.send_psn, self.free_psn) = (psn, psn, psn);
    }

    /// The next PSN to send, the oldest that is not acknowledged, and the next WQE to start.
    pub fn progress(&self) -> (Psn, Psn, u32) {
        (self.send_psn, self.unacked_psn, self.head)
    }

    /// A doorbell follows every post, so an overrun shows here however much is outstanding.
    pub fn note_doorbell(&mut self, qp: &Endpoint<A>, core: &mut Core<A>) {
        self.has_doorbell = true;
        let at = self.send_cursor();
        if let Some(sq) = &mut self.sq
            && let Some(violation) = A::check_posts(qp, sq, &core.memory, &at)
        {
            core.report(violation);
        }
    }

    /// Whether a WQE is posted at the head. A ring that the driver has never used may be all
    /// zeros, which looks posted but has no size.
    pub fn has_new_work(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &Core<A>,
        scratch: &mut Scratch,
    ) -> bool {
        let Some(sq) = &mut self.sq else {
            return false;
        };
        match (scratch.wqe).load_send::<A>(&core.memory, &mut qp.card, sq, self.head) {
            Ok(wqe) => wqe.is_some_and(|wqe| wqe.head.size > 0),
            Err(violation) => matches!(violation, Violation::SendQueueOverrun { .. }),
        }
    }

    /// The WQE at the head is not posted.
    #[inline(always)]
    fn note_empty(&mut self, qp: &Endpoint<A>, core: &mut Core<A>) {
        self.has_doorbell = self.sq.is_none();
        let at = self.send_cursor();
        if let Some(sq) = &mut self.sq
            && let Some(violation) = A::check_unposted(qp, sq, &core.memory, &at)
        {
            core.report(violation);
        }
    }

    #[inline(always)]
    fn send_cursor(&self) -> SendCursor {
        SendCursor {
            oldest: self.outstanding.front().map_or(self.head, |wqe| wqe.index),
            previous: self.previous,
            head: self.head,
            has_long_wqes: self.has_long_wqes,
        }
    }

    /// Gives back the room that a burst took, so that an idle QP stays small.
    pub fn shrink(&mut self) {
        self.outstanding.shrink_to_fit();
    }

    #[inline(always)]
    pub fn is_in_rnr_wait(&self) -> bool {
        self.in_rnr_wait
    }

    /// Whether a WQE has been sent whole, and is not complete.
    #[inline(always)]
    pub fn has_sent_any(&self) -> bool {
        self.cursor > 0
    }

    #[inline(always)]
    pub(super) fn push(&mut self, entry: Outstanding) {
        // `push_back` is a call, which reads the entry back before its stores have landed.
        self.outstanding.extend([entry]);
        self.free_psn = self.free_psn + entry.packets;
        self.reads += u8::from(entry.awaits.is_data());
    }

    /// Copies in WQE `index`, if it is posted.
    #[inline(always)]
    fn load<'a>(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        buffer: &'a mut WqeBuffer,
        index: u32,
    ) -> Option<Wqe<'a>> {
        let Some(sq) = &mut self.sq else {
            return Some(buffer.load_own::<A>(qp.own_requests.get(index)?));
        };
        let loaded = buffer.load_send::<A>(&core.memory, &mut qp.card, sq, index);
        loaded.unwrap_or_else(|violation| {
            core.report(violation);
            qp.note_broken();
            None
        })
    }

    /// Moves past the WQE at the head, and returns its index.
    #[inline(always)]
    pub(super) fn consume(&mut self, head: &SendHead) -> u32 {
        let slots = self.sq.as_ref().map_or(1, |sq| sq.slots(head.size));
        let index = self.head;
        (self.previous, self.head) = (index, index.wrapping_add(slots));
        self.has_long_wqes |= slots > 1;
        index
    }

    /// Loads an outstanding WQE again.
    #[inline(always)]
    pub(super) fn reload<'a>(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        buffer: &'a mut WqeBuffer,
        entry: &Outstanding,
    ) -> Result<SendWork<'a, A>, Syndrome> {
        let wqe = self.load(qp, core, buffer, entry.index);
        let wqe = wqe.ok_or(Syndrome::LocalQpOperation)?;
        let work = A::decode(core, qp, &wqe)?;
        entry.check_unchanged(qp, &wqe, &work).map(|()| work)
    }

    /// Goes on with the WQE at the cursor, or else starts the one at the head. An error is that WQE's.
    #[inline(always)]
    pub fn send_next(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        scratch: &mut Scratch,
        packet: &mut Packet,
    ) -> Result<Step, Syndrome> {
        let started = self.outstanding.get(self.cursor).copied();
        let may_start = self.has_doorbell
            && qp.state() == QpState::Rts
            && self.outstanding.len() < MAX_OUTSTANDING;
        let index = match started {
            Some(entry) => entry.index,
            None if may_start => self.head,
            None => return Ok(Step::Idle),
        };
        let Some(wqe) = self.load(qp, core, &mut scratch.wqe, index) else {
            if started.is_some() {
                return Err(Syndrome::LocalQpOperation);
            }
            self.note_empty(qp, core);
            return Ok(Step::Idle);
        };
        let step = {
            let work = A::decode(core, qp, &wqe);
            let work = work.as_ref().map_err(|&syndrome| syndrome);
            let entry = match started {
                Some(entry) => entry.check_unchanged(qp, &wqe, work?).map(|()| entry)?,
                None => match self.start(qp, core, &wqe, work.ok()) {
                    Some(entry) => entry,
                    None => return Ok(Step::Idle),
                },
            };
            match self.send(qp, core, &wqe, work?, &entry, packet) {
                Ok(step) => step,
                Err(hitch) if qp.awaits_page(core, hitch, PageFault::Gather { index }) => {
                    Step::Idle
                }
                Err(hitch) => return Err(hitch.into()),
            }
        };
        if matches!(step, Step::Sent(_)) {
            if self.lone_writes > 0 {
                self.lone_writes -= 1;
            } else if A::is_plain_write(&qp.card, &wqe.head) {
                self.batch_writes(qp, core, &mut scratch.wqe, packet);
            }
            if qp.is_reliable() && !qp.is_timer_running() {
                qp.start_ack_timer(core);
            }
        }
        Ok(step)
    }

    /// Makes the WQE at the head outstanding, even if it is bad, unless it must wait.
    #[inline(always)]
    fn start(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        wqe: &Wqe,
        work: Option<&SendWork<A>>,
    ) -> Option<Outstanding> {
        let (packets, len, awaits) = work.map_or((0, 0, Awaits::Ack), |work| {
            (work.packets(qp.attrs.mtu), work.len, work.awaits())
        });
        // Local work changes keys that a retransmission may still need, so it always waits.
        if packets == 0 && !self.outstanding.is_empty()
            || wqe.head.fence && self.reads > 0
            || awaits.is_data() && self.reads >= qp.attrs.max_reads
            || (self.free_psn - self.unacked_psn) + packets > Psn::WINDOW
            || qp.attrs.service == Service::DcInitiator
                && packets > 0
                && !self.connect(qp, core, wqe)
        {
            return None;
        }
        let index = self.consume(&wqe.head);
        if let Some(violation) = work.and_then(|work| A::check_wqe(qp, wqe, work)) {
            core.report(violation);
        }
        if core.board.hooks.wants(Kind::Wqe) {
            show(qp, core, index, wqe, work);
        }
        let entry = Outstanding {
            index,
            first_psn: self.free_psn,
            packets,
            len,
            opcode: wqe.head.opcode,
            signalled: wqe.head.signalled,
            awaits,
        };
        self.push(entry);
        Some(entry)
    }

    /// Turns a DC initiator to the target of a WQE. Returns false while the last one has yet to answer.
    #[inline(never)]
    fn connect(&mut self, qp: &mut Endpoint<A>, core: &mut Core<A>, wqe: &Wqe) -> bool {
        let is_other = |peer: &_| !self.link.as_ref().is_some_and(|link| link.leads_to(peer));
        let Some(peer) = A::dc_peer(qp, wqe).filter(is_other) else {
            return true;
        };
        if self.outstanding.is_empty() {
            let link = core.connections.open(peer, core.schedule.now);
            self.link.insert(Box::new(link)).apply(qp);
        }
        self.outstanding.is_empty()
    }

    /// Sends the next packets of the WQE at the cursor.
    #[inline(always)]
    fn send(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        wqe: &Wqe,
        work: &SendWork<A>,
        entry: &Outstanding,
        packet: &mut Packet,
    ) -> Result<Step, Hitch> {
        let done = self.send_psn - entry.first_psn;
        packet.payload.reset(core.memory.spaces.of(qp.owner));
        let (step, packets) = match &work.op {
            &Op::Connected(operation, reth) => {
                let offset = done * qp.attrs.mtu.bytes();
                qp.address(core, operation, self.send_psn, packet);
                // A read that is sent again asks only for what is missing.
                packet.headers.reth = Reth {
                    address: reth.address.wrapping_add(offset.into()),
                    len: work.len - offset,
                    ..reth
                };
                packet.headers.xrc_srq = work.xrc_srq.0;
                if let Some(link) = &self.link {
                    packet.headers.dceth = link.header(qp.qpn, self.unacked_psn);
                }
                if matches!(operation, Operation::ReadRequest | Operation::Atomic(_)) {
                    (SENT, entry.packets - done)
                } else {
                    fill_run(qp, core, wqe, work, offset, packet)?;
                    (SENT, packet.count())
                }
            }
            Op::Datagram(to, _) => {
                datagram::build(qp, core, work, to, done, packet)?;
                let bth = &mut packet.headers.bth;
                (bth.psn, bth.solicited) = (self.send_psn, wqe.head.solicited);
                (Step::Sent(to.loopback), 1)
            }
            Op::Prebuilt(_) => (
                Step::Sent(A::build_packet(core, qp, wqe, work, done, packet)?),
                1,
            ),
            &Op::EachPrebuilt(offloads) => {
                let (op, data) = (Op::Prebuilt(offloads), work.data.segment_at(done)?);
                let one = SendWork::new(&qp.attrs, op, work.trailer, work.xrc_srq, data)?;
                let loopback = A::build_packet(core, qp, wqe, &one, 0, packet)?;
                (Step::Sent(loopback), data.units())
            }
            Op::Local(work) => {
                A::run_local(core, qp, work)?;
                self.retire(qp, core);
                return Ok(Step::Local);
            }
        };
        self.send_psn = self.send_psn + packets;
        self.cursor += usize::from(done + packets == entry.packets);
        Ok(step)
    }

    /// With no ACKs, a WQE is done once its payload has been copied, which is one step after it was sent.
    #[inline(always)]
    pub fn retire_unreliable(&mut self, qp: &mut Endpoint<A>, core: &mut Core<A>) {
        self.unacked_psn = self.send_psn;
        self.retire(qp, core);
    }

    /// Completes the oldest outstanding WQE with success.
    #[inline(always)]
    pub(super) fn retire(&mut self, qp: &mut Endpoint<A>, core: &mut Core<A>) {
        let Some(entry) = self.outstanding.pop_front() else {
            return;
        };
        self.cursor = self.cursor.saturating_sub(1);
        self.reads -= u8::from(entry.awaits.is_data());
        if entry.signalled || qp.is_flushing_sends() {
            match self.sq {
                Some(_) => qp.complete_send(core, entry.index, entry.opcode, entry.len),
                None => qp.complete_own_request(core, Some(entry.len)),
            }
        }
        self.check_drained(qp, core);
    }

    /// The driver has moved the QP to another state.
    pub fn on_transition(&mut self, qp: &mut Endpoint<A>, core: &mut Core<A>) {
        if let Some(link) = &self.link {
            link.apply(qp);
        }
        self.check_drained(qp, core);
    }

    #[inline(always)]
    fn check_drained(&self, qp: &mut Endpoint<A>, core: &mut Core<A>) {
        if self.outstanding.is_empty() {
            qp.note_idle(core);
        }
    }

    /// Completes the oldest outstanding WQE with an error. [`Self::flush`] must follow.
    pub fn fail_oldest(&mut self, qp: &mut Endpoint<A>, core: &mut Core<A>, syndrome: Syndrome) {
        if let Some(entry) = self.outstanding.pop_front() {
            self.fail(qp, core, (entry.index, entry.opcode), syndrome);
        }
    }

    fn fail(
        &self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        (index, opcode): (u32, u8),
        syndrome: Syndrome,
    ) {
        match self.sq {
            Some(_) => qp.fail_send(core, index, opcode, syndrome),
            None => qp.complete_own_request(core, None),
        }
    }

    /// Flushes every send, signalled or not. A long queue takes several steps.
    #[inline(never)]
    pub fn flush(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        scratch: &mut Scratch,
    ) -> Step {
        while !self.outstanding.is_empty() {
            self.fail_oldest(qp, core, Syndrome::Flush);
        }
        self.start_at(self.send_psn);
        (self.cursor, self.reads, self.in_rnr_wait) = (0, 0, false);
        for _ in 0..FLUSH_BATCH {
            let wqe = match self.has_doorbell {
                true => self.load(qp, core, &mut scratch.wqe, self.head),
                false => None,
            };
            let Some(Wqe { head, .. }) = wqe else {
                self.has_doorbell = false;
                return Step::Idle;
            };
            let index = self.consume(&head);
            self.fail(qp, core, (index, head.opcode), Syndrome::Flush);
        }
        qp.wake(core);
        Step::Local
    }
}

/// Puts as much of a send or a write in `packet` as one run takes, from `offset` on.
#[inline(always)]
fn fill_run<A: Adapter>(
    qp: &mut Endpoint<A>,
    core: &mut Core<A>,
    wqe: &Wqe,
    work: &SendWork<A>,
    offset: u32,
    packet: &mut Packet,
) -> Result<(), Hitch> {
    let (left, headers) = (work.len - offset, &mut packet.headers);
    let len = left.min(qp.run_bytes(core));
    (headers.bth.first, headers.bth.last) = (offset == 0, len == left);
    if headers.bth.last {
        (headers.bth.solicited, headers.trailer) = (wqe.head.solicited, work.trailer);
    }
    let payload = &mut packet.payload;
    match work.data.gather(core, &qp.accessor(), offset, len, payload) {
        Err(Hitch::Signed) => work.data.gather_signed(qp, core, (offset, len), payload),
        gathered => gathered,
    }
}

/// A WQE that could not be decoded shows only its control segment.
#[cold]
fn show<A: Adapter>(
    qp: &Endpoint<A>,
    core: &mut Core<A>,
    index: u32,
    wqe: &Wqe,
    work: Option<&SendWork<A>>,
) {
    let len = work.map_or(0, |work| work.len.into());
    let mut subject = qp.wqe_subject(core, Queue::Send, index, len);
    A::show_send(&mut subject, wqe, work);
    if let Some(work) = work {
        work.data.show(&mut subject);
    }
    core.board.hooks.see(&mut subject);
}
