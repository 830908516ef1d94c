//! Queue pairs: the context, and its state machine. The protocol is in `transport`.

mod merge;
mod table;
mod transition;

pub(super) use table::{QpTable, Used};
pub(super) use transition::next_state;

use std::time::Duration;

use super::Function;
use super::abi::{QpContext, QpPath, QpState, RssContext, ServiceType};
use super::resources::Resources;
use super::ring::Ring;
use super::rq::ReceiveQueue;
use super::schedule::{Sleeper, Timer};
use super::tpt::Accessor;
use super::transport::{Requester, Responder};
use crate::ib::{Layout, Mtu, Transport};

pub(super) struct Qp {
    /// The whole number, with the bits above the table index.
    pub qpn: u32,
    pub owner: Function,
    pub context: QpContext,
    /// A QP that went from reset straight to error has no queues.
    pub sq: Option<Ring>,
    pub rq: Option<ReceiveQueue>,
    /// An RSS QP has this in place of queues.
    pub rss: Option<Box<RssContext>>,
    pub requester: Requester,
    pub responder: Responder,
    /// The ACK timeout, an RNR wait, or in error the next look at the receive queue.
    pub timer: Timer,
    /// Whether the QP is in the schedule's list of that name.
    pub in_ready: bool,
    pub in_acks: bool,
    /// A completion was lost or a queue cannot be read. Dealt with once the step in hand ends.
    pub broken: bool,
    /// A hook turned a completion into an error, of a send if true. Dealt with likewise.
    pub faulted: Option<bool>,
    /// Where the driver last put the QP. It may not know yet that the QP has moved on.
    pub commanded: QpState,
}

impl Qp {
    pub fn new(qpn: u32, owner: Function) -> Self {
        Self {
            qpn,
            owner,
            context: QpContext::default(),
            sq: None,
            rq: None,
            rss: None,
            requester: Requester::default(),
            responder: Responder::default(),
            timer: Timer::default(),
            in_ready: false,
            in_acks: false,
            broken: false,
            faulted: None,
            commanded: QpState::Reset,
        }
    }

    #[inline(always)]
    pub fn state(&self) -> QpState {
        self.context.get(QpContext::STATE)
    }

    pub fn set_state(&mut self, state: QpState) {
        self.context.set(QpContext::STATE, state);
    }

    #[inline(always)]
    pub fn service(&self) -> ServiceType {
        match self.context.get(QpContext::SERVICE) {
            ServiceType::Mlx if self.context.get(QpContext::MTU) == QpContext::RAW_MTU => {
                ServiceType::Raw
            }
            service => service,
        }
    }

    #[inline(always)]
    pub fn transport(&self) -> Transport {
        match self.service() {
            ServiceType::Rc => Transport::Rc,
            ServiceType::Uc => Transport::Uc,
            ServiceType::Xrc => Transport::Xrc,
            _ => Transport::Ud,
        }
    }

    #[inline(always)]
    pub fn path(&self) -> QpPath {
        self.context.part(QpContext::PRIMARY_PATH)
    }

    #[inline(always)]
    pub fn port(&self) -> u8 {
        self.path().port()
    }

    #[inline(always)]
    pub fn mtu(&self) -> Mtu {
        Mtu::from_code(self.context.get(QpContext::MTU)).unwrap_or_default()
    }

    #[inline(always)]
    pub fn accessor(&self) -> Accessor {
        Accessor {
            owner: self.owner,
            pd: self.context.get(QpContext::PD),
            qpn: self.qpn,
            reserved_lkey: self.context.get(QpContext::RESERVED_LKEY),
        }
    }

    #[inline]
    pub fn sleep(&mut self, res: &mut Resources, delay: Duration) {
        res.schedule
            .start(&mut self.timer, Sleeper::Qp(self.qpn), delay);
    }

    /// Gives the QP a turn to send.
    #[inline(always)]
    pub fn wake(&mut self, res: &mut Resources) {
        if !std::mem::replace(&mut self.in_ready, true) {
            res.schedule.ready.push(self.owner, self.qpn);
        }
    }

    /// 2RST_QP. It writes no CQEs: the driver has forgotten the QP.
    pub fn destroy(mut self, res: &mut Resources) {
        res.schedule.forget(&mut self.timer, Sleeper::Qp(self.qpn));
        if self.in_ready {
            res.schedule.ready.remove(self.owner, self.qpn);
        }
        if self.in_acks {
            res.schedule.acks.retain(|&qpn| qpn != self.qpn);
        }
    }

    /// The context with the live counters, for QUERY_QP.
    pub fn query(&self) -> QpContext {
        let mut context = self.context;
        self.requester.describe(&mut context);
        self.responder.describe(&mut context);
        context.with(
            QpContext::RQ_COUNTER,
            self.rq.as_ref().map_or(0, |rq| rq.taken.into()),
        )
    }
}
