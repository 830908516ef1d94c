//! The QPs that are out of reset, by number.

use rustc_hash::FxHashMap;

use super::Qp;
use crate::hca::Function;
use crate::hca::abi::{QpContext, QpState, Status};
use crate::hca::resources::Resources;
use crate::hca::table::{Numbers, Table};
use crate::ib::Layout;

#[derive(Default)]
pub(in crate::hca) struct QpTable {
    qps: Table<Qp>,
    /// From CONF_SPECIAL_QP. Two QP0s start there, and two QP1s follow.
    pub special_base: Option<u32>,
    /// How many QPs use each CQ and SRQ, so that freeing one need not search them all.
    users: FxHashMap<Used, u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::hca) enum Used {
    Cq(u32),
    Srq(u32),
}

impl Qp {
    fn uses(&self) -> impl Iterator<Item = Used> + use<> {
        let context = &self.context;
        let cqs =
            [QpContext::SEND_CQN, QpContext::RECEIVE_CQN].map(|cqn| Used::Cq(context.get(cqn)));
        let srq = context
            .get(QpContext::USES_SRQ)
            .then(|| Used::Srq(context.get(QpContext::SRQN)));
        cqs.into_iter().chain(srq)
    }
}

impl QpTable {
    pub fn new(log_size: u8) -> Self {
        Self {
            qps: Table::new(log_size),
            ..Self::default()
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, qpn: u32) -> Option<&mut Qp> {
        self.qps
            .get_mut(self.qps.index(qpn))
            .filter(|qp| qp.qpn == qpn)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Qp> {
        self.qps.iter().map(|(_, qp)| qp)
    }

    pub fn numbers(&self) -> &dyn Numbers {
        &self.qps
    }

    pub fn user_of(&self, used: Used) -> Option<u32> {
        self.users.get(&used)?;
        self.iter()
            .find(|qp| qp.uses().any(|own| own == used))
            .map(|qp| qp.qpn)
    }

    /// Puts a function's QPs in error, with no queues to flush.
    pub fn stop_all(&mut self, owner: Function, res: &mut Resources) {
        res.schedule.ready.remove_all(owner);
        for qpn in Vec::from_iter(self.iter().filter(|qp| qp.owner == owner).map(|qp| qp.qpn)) {
            if let Some(qp) = self.get_mut(qpn) {
                let context = qp.context.with(QpContext::STATE, QpState::Error);
                std::mem::replace(
                    qp,
                    Qp {
                        context,
                        commanded: qp.commanded,
                        ..Qp::new(qpn, owner)
                    },
                )
                .destroy(res);
            }
        }
    }

    /// QP0 or QP1 of a port.
    pub fn special(&mut self, number: u32, port: u8) -> Option<&mut Qp> {
        self.get_mut(self.special_base? + 2 * number + u32::from(port - 1))
    }

    pub fn insert(&mut self, qp: Qp) -> Result<(), Status> {
        let index = self.qps.index(qp.qpn);
        self.qps.check_vacant(index).or(Err(Status::BadQpState))?;
        qp.uses()
            .for_each(|used| *self.users.entry(used).or_default() += 1);
        self.qps.insert(index, qp);
        Ok(())
    }

    pub fn remove(&mut self, qpn: u32) -> Option<Qp> {
        for used in self.get_mut(qpn)?.uses() {
            match self.users.get_mut(&used) {
                Some(users @ 2..) => *users -= 1,
                _ => drop(self.users.remove(&used)),
            }
        }
        self.qps.remove(self.qps.index(qpn)).ok()
    }
}
