//! Shared receive queues: linked lists of WQEs in a ring.

use super::abi::{EventType, MAX_RECEIVE_WQE, SrqContext, SrqNextSegment, Status};
use super::memory::Memory;
use super::resources::Resources;
use super::ring::Buffer;
use super::rq::ReceiveQueue;
use super::{Function, Violation};
use crate::ib::Layout;

/// The SRQ is in error or gone.
pub(super) struct SrqFailed;

pub(super) struct Srq {
    pub context: SrqContext,
    pub queue: ReceiveQueue,
    head: u32,
    failed: bool,
}

impl Srq {
    pub fn owner(&self) -> Function {
        self.queue.ring.owner()
    }

    /// Returns the slot of the next receive, and whether taking it crossed the limit.
    fn take(&mut self, memory: &Memory) -> Result<Option<(u32, bool)>, Violation> {
        if self.queue.take(memory)?.is_none() {
            return Ok(None);
        }
        // The link is read now, since the driver reuses the slot once it completes.
        let (slot, mut link) = (self.head, SrqNextSegment::default());
        self.queue.ring.read(memory, slot, &mut link.0)?;
        self.head = link.get(SrqNextSegment::NEXT) & (self.queue.ring.size() - 1);
        let limit = self.context.get(SrqContext::LIMIT);
        Ok(Some((
            slot,
            limit > 0 && self.queue.available(memory)? < limit,
        )))
    }
}

impl Resources {
    pub fn sw2hw_srq(
        &mut self,
        owner: Function,
        srqn: u32,
        context: SrqContext,
    ) -> Result<(), Status> {
        self.srqs.check_vacant(srqn)?;
        let buffer = Buffer::new(
            owner,
            context.get(SrqContext::MTT),
            context.get(SrqContext::LOG_PAGE_SIZE),
        )?;
        let log_size = context.get(SrqContext::LOG_SIZE);
        let ring = buffer.wqes(0, log_size, context.get(SrqContext::LOG_STRIDE));
        // The driver rounds a link and 32 entries up to twice the largest receive WQE.
        if log_size > self.limits.log_max_srq_wqes || ring.stride() > 2 * u32::from(MAX_RECEIVE_WQE)
        {
            return Err(Status::BadParam);
        }
        let queue = ReceiveQueue::new(
            ring,
            context.get(SrqContext::DOORBELL_RECORD),
            ("SRQ", srqn),
        );
        self.srqs.insert(
            srqn,
            Srq {
                context,
                queue,
                head: 0,
                failed: false,
            },
        );
        Ok(())
    }

    pub fn arm_srq(&mut self, srqn: u32, limit: u64) -> Result<(), Status> {
        let limit = u16::try_from(limit).map_err(|_| Status::BadParam)?;
        self.srqs.named(srqn)?.context.set(SrqContext::LIMIT, limit);
        Ok(())
    }

    pub fn fail_srq(&mut self, srqn: u32) {
        if let Some(srq) = self.srqs.get_mut(srqn) {
            srq.failed = true;
        }
        self.raise(EventType::SrqFatal, srqn);
    }

    /// The PD of an SRQ, if it is in that XRC domain, and it and its CQ are that function's.
    pub fn xrc_pd(&self, owner: Function, srqn: u32, xrcd: u16) -> Option<u32> {
        let srq = self.srqs.get(srqn).filter(|srq| srq.owner() == owner)?;
        let is_foreign = self
            .cqs
            .get(srq.context.get(SrqContext::CQN))
            .is_some_and(|cq| cq.owner() != owner);
        (srq.context.get(SrqContext::XRCD) == xrcd && !is_foreign)
            .then(|| srq.context.get(SrqContext::PD))
    }

    /// Returns the slot of the next receive.
    pub fn take_shared_receive(&mut self, srqn: u32) -> Result<Option<u32>, SrqFailed> {
        let srq = self
            .srqs
            .get_mut(srqn)
            .filter(|srq| !srq.failed)
            .ok_or(SrqFailed)?;
        match srq.take(&self.memory) {
            Ok(Some((slot, true))) => {
                srq.context.set(SrqContext::LIMIT, 0);
                self.raise(EventType::SrqLimit, srqn);
                Ok(Some(slot))
            }
            Ok(taken) => Ok(taken.map(|(slot, _)| slot)),
            Err(violation) => {
                self.signals.report(violation);
                self.fail_srq(srqn);
                Err(SrqFailed)
            }
        }
    }
}
