//! Taking, filling and completing a receive WQE, from the QP's own queue or from an SRQ.

use std::time::Duration;

use super::execute::Refusal;
use super::frames::Striped;
use super::requester::FLUSH_BATCH;
use super::tagged::Tagging;
use super::{PageFault, Scratch, Side};
use crate::dma::Reader;
use crate::hook::Kind;
use crate::hook::heads::Queue;
use crate::ib::{Pd, Srqn, Syndrome};
use crate::packet::Packet;
use crate::rdma::queues::srq;
use crate::rdma::queues::wqe::WqeBuffer;
use crate::rdma::{
    Accessor, Adapter, Completion, Core, Counter, DataList, Endpoint, Outcome, ReceiveQueue,
    Received, Service, Striding,
};

/// Receives have no doorbell, so a QP in error looks for new ones to flush:
/// soon at first, as `ib_drain_rq` waits for that, and then at twice the interval each time.
const FIRST_POLL: Duration = Duration::from_micros(500);
/// The longest interval is 64 ms.
const MOST_DOUBLINGS: u8 = 7;

#[derive(Clone, Copy)]
struct Receive {
    srq: Option<Srqn>,
    index: u32,
}

pub struct Receiver<A: Adapter> {
    rq: Option<ReceiveQueue<A::Keys>>,
    /// Taken from its queue, and not completed yet.
    in_hand: Option<Receive>,
    /// If the message that is arriving may have a tag. One that has matched has no receive in hand.
    tagging: Option<Box<Tagging>>,
    /// In error: how often the wait for more receives to flush has doubled.
    doublings: u8,
    pub(super) striped: Option<Box<Striped>>,
}

impl<A: Adapter> Receiver<A> {
    pub fn new(rq: Option<ReceiveQueue<A::Keys>>) -> Self {
        Self {
            rq,
            in_hand: None,
            tagging: None,
            doublings: 0,
            striped: None,
        }
    }

    pub fn stripe(&mut self, striding: Striding) {
        self.striped = Some(Box::new(Striped::new(striding)));
    }

    /// The QP's own.
    pub fn queue(&self) -> Option<&ReceiveQueue<A::Keys>> {
        self.rq.as_ref()
    }

    /// Takes a receive, unless one is in hand: from the QP's own queue, or if it has none from `srq`.
    #[inline]
    pub(super) fn hold(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        scratch: &mut Scratch,
        srq: Option<Srqn>,
    ) -> Result<(), Refusal> {
        if self.in_hand.is_some() {
            return Ok(());
        }
        let (srq, taken) = match (&mut self.rq, srq) {
            (Some(rq), _) => {
                let taken = match &mut self.striped {
                    Some(striped) => striped.take(rq, &core.memory),
                    None => rq.take(&core.memory),
                };
                (None, taken.map_err(|violation| core.report(violation)).ok())
            }
            (None, Some(srqn)) => (srq, srq::take(core, srqn).ok()),
            (None, None) => return Err(Refusal::NotReady),
        };
        let Some(taken) = taken else {
            qp.note_broken();
            return Err(Refusal::Broken);
        };
        let index = taken.ok_or(Refusal::NotReady)?;
        self.in_hand = Some(Receive { srq, index });
        if core.board.hooks.wants(Kind::Wqe) {
            self.show(qp, core, &mut scratch.wqe, index);
        }
        Ok(())
    }

    /// Finds the buffer for a send, on a QP that matches tags.
    #[inline(never)]
    pub(super) fn hold_tagged(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        scratch: &mut Scratch,
        packet: &Packet,
    ) -> Result<(), Refusal> {
        if self.tagging.is_some() {
            return Ok(());
        }
        let tagging = Tagging::start(qp, core, packet).ok_or(Refusal::NotReady)?;
        if tagging.index().is_none() {
            self.hold(qp, core, scratch, qp.attrs.srq)?;
            tagging.note_held(core);
        }
        self.tagging = Some(Box::new(tagging));
        Ok(())
    }

    #[cold]
    fn show(&mut self, qp: &Endpoint<A>, core: &mut Core<A>, buffer: &mut WqeBuffer, index: u32) {
        if let Some((_, data)) = self.load(qp, core, buffer) {
            let len = data.total().unwrap_or(0);
            let mut subject = qp.wqe_subject(core, Queue::Receive, index, len);
            data.show(&mut subject);
            core.board.hooks.see(&mut subject);
        }
    }

    /// Copies part of a message, which is `len` bytes from `offset` on, to the receive in hand.
    #[inline]
    pub(super) fn place(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        scratch: &mut Scratch,
        part: (u32, u32),
        source: &mut Reader,
    ) -> Result<(), Refusal> {
        let loaded = self.load(qp, core, &mut scratch.wqe);
        let (Some((pd, data)), Some(Receive { srq, index })) = (loaded, self.in_hand) else {
            return self.place_tagged(qp, core, scratch, part, source);
        };
        let who = Accessor {
            pd,
            ..qp.accessor()
        };
        let who = (&who, Side::Responder);
        let placed = data.scatter(qp, core, who, part, source, &mut scratch.target);
        placed.map_err(|hitch| {
            match qp.awaits_page(core, hitch, PageFault::Receive { srq, index }) {
                true => Refusal::Absent,
                false => Refusal::Receive(hitch.into()),
            }
        })
    }

    /// For a message that has matched a tag. Any other comes here because its WQE cannot be read.
    #[inline(never)]
    fn place_tagged(
        &self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        scratch: &mut Scratch,
        part: (u32, u32),
        source: &mut Reader,
    ) -> Result<(), Refusal> {
        match (&self.tagging, self.in_hand) {
            (Some(tagging), None) => {
                (tagging.place(qp, core, scratch, part, source)).map_err(Refusal::Receive)
            }
            _ => {
                qp.note_broken();
                Err(Refusal::Broken)
            }
        }
    }

    /// Copies all of `bytes` to the receive in hand.
    pub(super) fn place_bytes(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        scratch: &mut Scratch,
        offset: u32,
        bytes: &[u8],
    ) -> Result<u32, Refusal> {
        let len = u32::try_from(bytes.len()).unwrap_or_default();
        self.place(qp, core, scratch, (offset, len), &mut Reader::of(bytes))?;
        Ok(len)
    }

    /// Copies in the receive in hand, and returns it with the PD of its keys.
    #[inline(always)]
    pub(super) fn load<'a>(
        &mut self,
        qp: &Endpoint<A>,
        core: &mut Core<A>,
        buffer: &'a mut WqeBuffer,
    ) -> Option<(Pd, DataList<'a>)> {
        let Receive { srq, index } = self.in_hand?;
        let (pd, loaded) = match srq {
            None => (
                qp.attrs.pd,
                self.rq.as_mut()?.load(&core.memory, index, buffer),
            ),
            Some(srqn) => {
                let srq = core.srqs.get_mut(srqn)?;
                (srq.attrs.pd, srq.load(&core.memory, index, buffer))
            }
        };
        Some((pd, loaded.map_err(|violation| core.report(violation)).ok()?))
    }

    /// Completes the receive in hand with success.
    #[inline(always)]
    pub(super) fn complete(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        received: Received,
        solicited: bool,
    ) {
        match self.tagging.take() {
            None => self.finish(qp, core, Outcome::Received(received), solicited),
            Some(tagging) => {
                let slot = self.in_hand.take().map_or(0, |own| own.index);
                tagging.complete(qp, core, slot, received);
            }
        }
    }

    /// Completes some of the receive in hand, and keeps it for more.
    #[inline]
    pub(super) fn complete_part(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        received: Received,
    ) {
        let kept = self.in_hand;
        self.finish(qp, core, Outcome::Received(received), false);
        self.in_hand = kept;
    }

    /// Completes the receive in hand, if there is one, with an error.
    pub fn fail(&mut self, qp: &mut Endpoint<A>, core: &mut Core<A>, syndrome: Syndrome) {
        if let Some(tagging) = self.tagging.take().filter(|own| own.index().is_some()) {
            tagging.cancel(qp, core);
        }
        if self.in_hand.is_some() {
            core.schedule.meter.charge(1);
            qp.count(core, Counter::ReceiveFailed(syndrome));
            self.finish(qp, core, Outcome::ReceiveFailed(syndrome), true);
        }
    }

    #[inline(always)]
    fn finish(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        outcome: Outcome,
        solicited: bool,
    ) {
        let Some(Receive { srq, index }) = self.in_hand.take() else {
            return;
        };
        let cqn = match (srq, qp.attrs.service) {
            (Some(srqn), Service::Xrc) => match core.srqs.get(srqn) {
                Some(srq) => srq.attrs.cq,
                None => return,
            },
            _ => qp.attrs.receive_cq,
        };
        let completion = Completion {
            index,
            srq,
            outcome,
        };
        qp.complete(core, cqn, &completion, solicited);
    }

    /// The QP has just gone to error.
    pub fn start_flushing(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        scratch: &mut Scratch,
    ) {
        self.doublings = 0;
        self.flush(qp, core, scratch);
    }

    /// Flushes what is posted, and sets the QP's timer to look again. An SRQ's receives are left for its other QPs.
    pub fn flush(&mut self, qp: &mut Endpoint<A>, core: &mut Core<A>, scratch: &mut Scratch) {
        self.fail(qp, core, Syndrome::Flush);
        qp.stop_timer();
        let Some(rq) = &mut self.rq else { return };
        let posted = match rq.available(&core.memory) {
            Ok(posted) => posted,
            Err(violation) => return core.report(violation),
        };
        for _ in 0..posted.min(FLUSH_BATCH) {
            if self.hold(qp, core, scratch, None).is_ok() {
                self.fail(qp, core, Syndrome::Flush);
            }
        }
        if posted > FLUSH_BATCH {
            return qp.sleep(core, Duration::ZERO);
        }
        qp.sleep(core, FIRST_POLL * (1 << self.doublings));
        self.doublings = MOST_DOUBLINGS.min(self.doublings + 1);
    }
}
