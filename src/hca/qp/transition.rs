//! The commands that move a QP between states (10.3.1).

use super::Qp;
use super::merge::merge;
use crate::hca::abi::{
    EventType, MAX_RECEIVE_WQE, MigrationState, Opcode, QpContext, QpPath, QpState, RssContext,
    ServiceType, Status, optpar,
};
use crate::hca::resources::Resources;
use crate::hca::ring::Buffer;
use crate::hca::rq::ReceiveQueue;
use crate::ib::{Layout, Mtu};

use QpContext as C;

/// Where a command takes a QP, if it is allowed. Those into reset and error always are, and are not here.
pub(in crate::hca) fn next_state(opcode: Opcode, state: QpState) -> Option<QpState> {
    use QpState as S;
    Some(match (opcode, state) {
        (Opcode::Rst2InitQp, S::Reset) | (Opcode::Init2InitQp, S::Init) => S::Init,
        (Opcode::Init2RtrQp, S::Init) => S::Rtr,
        (Opcode::Rtr2RtsQp, S::Rtr)
        | (Opcode::Rts2RtsQp, S::Rts)
        | (Opcode::SqErr2RtsQp, S::SqError)
        | (Opcode::Sqd2RtsQp, S::SqDrained | S::SqDraining) => S::Rts,
        (Opcode::Rts2SqdQp, S::Rts) => S::SqDraining,
        (Opcode::Sqd2SqdQp, S::SqDrained) => S::SqDrained,
        _ => return None,
    })
}

impl Qp {
    /// RST2INIT: the one transition that takes the whole context.
    pub(in crate::hca) fn initialise(
        &mut self,
        res: &Resources,
        context: QpContext,
    ) -> Result<(), Status> {
        use ServiceType as S;
        let service = context.get(C::SERVICE);
        let (log_sq_size, log_sq_stride) =
            (context.get(C::LOG_SQ_SIZE), context.get(C::LOG_SQ_STRIDE));
        if !matches!(service, S::Rc | S::Uc | S::Ud | S::Xrc | S::Mlx)
            || log_sq_size > res.limits.log_max_qp_wqes
        {
            return Err(Status::BadParam);
        }
        let uses_srq = context.get(C::USES_SRQ);
        if [C::SEND_CQN, C::RECEIVE_CQN].iter().any(|&cqn| {
            res.cqs
                .get(context.get(cqn))
                .is_none_or(|cq| cq.owner() != self.owner)
        }) || uses_srq
            && res
                .srqs
                .get(context.get(C::SRQN))
                .is_none_or(|srq| srq.owner() != self.owner)
        {
            return Err(Status::BadResource);
        }
        self.context = context
            .with(C::STATE, QpState::Init)
            .with(C::LOCAL_QPN, self.qpn);
        self.commanded = QpState::Init;
        let is_raw = self.service() == S::Raw;
        if is_raw && context.get(C::RSS) {
            self.rss = Some(Box::new(context.part(RssContext::OFFSET)));
            return Ok(());
        }
        // mlx4_en's send rings name a doorbell record that is not there. Only mlx4_en gives a path this early.
        let only_sends =
            is_raw && self.path().get(QpPath::SCHED_QUEUE) != 0 && context.get(C::LOG_RQ_SIZE) == 0;
        let buffer = Buffer::new(
            self.owner,
            context.get(C::MTT),
            context.get(C::LOG_PAGE_SIZE),
        )?;
        let mut sq_offset = 0;
        // Without a receive queue of its own, a QP's RQ fields are junk.
        if !uses_srq && service != S::Xrc && !only_sends {
            let (log_rq_size, log_rq_stride) =
                (context.get(C::LOG_RQ_SIZE), context.get(C::LOG_RQ_STRIDE));
            if log_rq_size > res.limits.log_max_qp_wqes || 16 << log_rq_stride > MAX_RECEIVE_WQE {
                return Err(Status::BadParam);
            }
            // The two share a buffer. The larger stride comes first, and on a tie the SQ.
            let mut rq_offset = 0;
            match log_rq_stride > log_sq_stride {
                true => sq_offset = 16 << (log_rq_size + log_rq_stride),
                false => rq_offset = 16 << (log_sq_size + log_sq_stride),
            }
            let ring = buffer.wqes(rq_offset, log_rq_size, log_rq_stride);
            self.rq = Some(ReceiveQueue::new(
                ring,
                context.get(C::DOORBELL_RECORD),
                ("QP", self.qpn),
            ));
        }
        self.sq = Some(buffer.wqes(sq_offset, log_sq_size, log_sq_stride));
        Ok(())
    }

    /// Every transition but those into and out of reset, and into error.
    pub(in crate::hca) fn transition(
        &mut self,
        res: &mut Resources,
        opcode: Opcode,
        (given, mut chosen): (&QpContext, u32),
        drain_event: bool,
    ) -> Result<(), Status> {
        let next = next_state(opcode, self.state()).ok_or(Status::BadQpState)?;
        match opcode {
            Opcode::Init2RtrQp => {
                if self.service() != ServiceType::Raw {
                    Mtu::from_code(given.get(C::MTU)).ok_or(Status::BadParam)?;
                    self.context.take(given, C::MTU);
                }
                self.context.take(given, C::LOG_MAX_MESSAGE);
                self.context.take(given, C::REMOTE_QPN);
                self.context.take(given, C::ROCE_MODE);
                self.responder.start(given.get(C::NEXT_RECEIVE_PSN));
                chosen |= optpar::PRIMARY_ADDR_PATH | optpar::SCHED_QUEUE;
            }
            Opcode::Rtr2RtsQp => {
                self.context.take(given, C::ROCE_ENTROPY);
                self.requester.start(given.get(C::NEXT_SEND_PSN));
            }
            _ => {}
        }
        merge(&mut self.context, given, chosen);
        if chosen & optpar::PM_STATE != 0 {
            match (self.context.get(C::MIGRATION), given.get(C::MIGRATION)) {
                (MigrationState::Armed, MigrationState::Migrated) => self.migrate(res),
                _ => self.context.take(given, C::MIGRATION),
            }
        }
        self.set_state(next);
        self.commanded = next;
        self.requester.drain_event = drain_event;
        self.check_drained(res);
        self.wake(res);
        Ok(())
    }

    /// Makes the alternate path the primary one (17.2.8).
    pub(in crate::hca) fn migrate(&mut self, res: &mut Resources) {
        let mut path: QpPath = self.context.part(C::ALTERNATE_PATH);
        path.take(&self.path(), QpPath::COUNTER_INDEX);
        self.context.put(C::PRIMARY_PATH, &path);
        self.context.set(C::MIGRATION, MigrationState::Migrated);
        res.raise(EventType::PathMigrated, self.qpn);
    }
}
