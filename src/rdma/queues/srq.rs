//! Shared receive queues: linked lists of WQEs in a ring.

use super::tags::TagList;
use super::wqe::{DataList, WqeBuffer};
use crate::ib::{Cqn, Pd, Srqn, Xrcd};
use crate::pci::Function;
use crate::rdma::{Adapter, AsyncEvent, Core, Memory, ObjectKind, ReceiveQueue, Ring, Violation};

/// The SRQ is in error or gone.
pub struct SrqFailed;

#[derive(Clone, Copy)]
pub struct SrqAttrs {
    pub pd: Pd,
    /// An XRC QP takes receives only from the SRQs of its domain, and completes them on the SRQ's CQ.
    pub xrcd: Xrcd,
    pub cq: Cqn,
    /// An event comes when fewer receives than this are left, and then it is 0 again.
    pub limit: u16,
    /// Its WQEs are taken in the order of the ring, whatever their links say.
    pub is_cyclic: bool,
}

pub struct Srq<A: Adapter> {
    pub attrs: SrqAttrs,
    pub card: A::Srq,
    pub tags: Option<Box<TagList>>,
    queue: ReceiveQueue<A::Keys>,
    failed: bool,
}

impl<A: Adapter> Srq<A> {
    pub fn new(
        srqn: Srqn,
        attrs: SrqAttrs,
        ring: Ring<A::Keys>,
        record: u64,
        card: A::Srq,
    ) -> Self {
        Self {
            attrs,
            card,
            tags: None,
            queue: ReceiveQueue::new(ring, record, 16, ObjectKind::Srq, srqn.0),
            failed: false,
        }
    }

    pub fn owner(&self) -> Function {
        self.queue.owner()
    }

    pub fn has_failed(&self) -> bool {
        self.failed
    }

    /// Copies in the scatter list of the WQE in `slot`.
    #[inline]
    pub fn load<'a>(
        &mut self,
        memory: &Memory<A::Keys>,
        slot: u32,
        buffer: &'a mut WqeBuffer,
    ) -> Result<DataList<'a>, Violation> {
        self.queue.load(memory, slot, buffer)
    }

    /// Returns the slot of the next receive, and whether taking it crossed the limit.
    fn take(&mut self, memory: &Memory<A::Keys>) -> Result<Option<(u32, bool)>, Violation> {
        let Some(slot) = self.queue.take_slot(memory, !self.attrs.is_cyclic)? else {
            return Ok(None);
        };
        let limit = self.attrs.limit;
        Ok(Some((
            slot,
            limit > 0 && self.queue.available(memory)? < limit,
        )))
    }
}

/// An SRQ that does not exist still gets the event.
pub fn fail<A: Adapter>(core: &mut Core<A>, srqn: Srqn) {
    if let Some(srq) = core.srqs.get_mut(srqn) {
        srq.failed = true;
    }
    A::raise(core, AsyncEvent::SrqFatal(srqn));
}

/// The PD of an SRQ, if it is in that XRC domain, and it and its CQ are that function's.
pub fn xrc_pd<A: Adapter>(core: &Core<A>, owner: Function, srqn: Srqn, xrcd: Xrcd) -> Option<Pd> {
    let attrs = core
        .srqs
        .get(srqn)
        .filter(|srq| srq.owner() == owner)?
        .attrs;
    let is_foreign = core.cqs.get(attrs.cq).is_some_and(|cq| cq.owner() != owner);
    (attrs.xrcd == xrcd && !is_foreign).then_some(attrs.pd)
}

/// Returns the slot of the next receive.
pub fn take<A: Adapter>(core: &mut Core<A>, srqn: Srqn) -> Result<Option<u32>, SrqFailed> {
    let srq = core.srqs.get_mut(srqn).filter(|srq| !srq.failed);
    let srq = srq.ok_or(SrqFailed)?;
    match srq.take(&core.memory) {
        Ok(Some((slot, true))) => {
            srq.attrs.limit = 0;
            A::raise(core, AsyncEvent::SrqLimit(srqn));
            Ok(Some(slot))
        }
        Ok(taken) => Ok(taken.map(|(slot, _)| slot)),
        Err(violation) => {
            core.report(violation);
            fail(core, srqn);
            Err(SrqFailed)
        }
    }
}
