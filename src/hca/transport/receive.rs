//! Taking, filling and completing a receive WQE, from the QP's own queue or from an SRQ.

use super::execute::Refusal;
use crate::hca::abi::{Cqe, QpContext, QpPath, SrqContext, SrqNextSegment};
use crate::hca::hook::Kind;
use crate::hca::qp::Qp;
use crate::hca::resources::Resources;
use crate::hca::tpt::Accessor;
use crate::ib::{Layout, Transport};

#[derive(Clone, Copy)]
pub(super) struct Receive {
    srqn: Option<u32>,
    index: u32,
}

impl Qp {
    /// Takes a receive, unless one is in hand.
    #[inline]
    pub(super) fn hold_receive(
        &mut self,
        res: &mut Resources,
        xrc_srqn: u32,
    ) -> Result<(), Refusal> {
        if self.responder.receive.is_some() {
            return Ok(());
        }
        let (srqn, taken) = match &mut self.rq {
            Some(rq) => (
                None,
                rq.take(&res.memory)
                    .map_err(|violation| res.signals.report(violation))
                    .ok(),
            ),
            None => {
                let srqn = if self.transport() == Transport::Xrc {
                    xrc_srqn
                } else if self.context.get(QpContext::USES_SRQ) {
                    self.context.get(QpContext::SRQN)
                } else {
                    // Nobody has checked whose SRQ the context names.
                    return Err(Refusal::NotReady);
                };
                (Some(srqn), res.take_shared_receive(srqn).ok())
            }
        };
        self.broken |= taken.is_none();
        let index = taken.ok_or(Refusal::Broken)?.ok_or(Refusal::NotReady)?;
        self.responder.receive = Some(Receive { srqn, index });
        if res.hooks.wants(Kind::Wqe) && self.load_receive(res).is_some() {
            self.show_receive(res, index);
        }
        Ok(())
    }

    /// Points `res.target` at part of the receive in hand.
    #[inline]
    pub(super) fn aim_receive(
        &mut self,
        res: &mut Resources,
        offset: u32,
        len: u32,
    ) -> Result<(), Refusal> {
        let who = self.load_receive(res);
        self.broken |= who.is_none();
        res.scatter(&who.ok_or(Refusal::Broken)?, offset, len)
            .map_err(Refusal::Receive)
    }

    /// Copies the receive in hand into `res.wqe`, and returns whose keys it uses.
    #[inline]
    fn load_receive(&mut self, res: &mut Resources) -> Option<Accessor> {
        let Receive { srqn, index } = self.responder.receive?;
        let mut who = self.accessor();
        let (ring, skip) = match srqn {
            None => (&mut self.rq.as_mut()?.ring, 0),
            Some(srqn) => {
                let srq = res.srqs.get_mut(srqn)?;
                who.pd = srq.context.get(SrqContext::PD);
                (&mut srq.queue.ring, size_of::<SrqNextSegment>())
            }
        };
        let loaded = res.wqe.load_receive(&res.memory, ring, index, skip);
        loaded
            .map_err(|violation| res.signals.report(violation))
            .ok()
            .map(|()| who)
    }

    /// Completes the receive in hand, if there is one.
    #[inline]
    pub(super) fn complete_receive(&mut self, res: &mut Resources, mut cqe: Cqe, solicited: bool) {
        let Some(Receive { srqn, index }) = self.responder.receive.take() else {
            return;
        };
        let mut cqn = self.context.get(QpContext::RECEIVE_CQN);
        if let (Some(srqn), Transport::Xrc) = (srqn, self.transport()) {
            let Some(srq) = res.srqs.get(srqn) else {
                return;
            };
            cqn = srq.context.get(SrqContext::CQN);
            cqe.set(Cqe::SOURCE_QPN, srqn);
        }
        if self.path().get(QpPath::HIDE_VLAN) {
            cqe = cqe.with(Cqe::TAGGED, false).with(Cqe::VLAN, 0);
        }
        self.complete(res, cqn, cqe.with(Cqe::WQE_INDEX, index), solicited);
    }
}
