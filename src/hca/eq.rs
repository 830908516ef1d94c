//! Event queues.

use std::collections::VecDeque;

use super::abi::{EqContext, Eqe, EventType, InitHca, Status};
use super::resources::Resources;
use super::ring::{Buffer, Ring};
use super::table::{Numbers, Table};
use super::{Function, Violation};
use crate::ib::Layout;

/// The model is much faster than an emulated CPU, so a burst that a real
/// driver would keep up with can fill an EQ. This many events, over all the
/// card's EQs, wait for room.
const MAX_BACKLOG: usize = 1 << 16;
const MAX_LOG_SIZE: u8 = 22;
/// Doorbells carry 24 bits of an index.
pub(super) const INDEX_MASK: u32 = 0xff_ffff;

struct Eq {
    ring: Ring,
    vector: u8,
    armed: bool,
    produced: u32,
    consumed: u32,
    backlog: VecDeque<Eqe>,
}

impl Eq {
    fn unread(&self) -> u32 {
        self.produced.wrapping_sub(self.consumed) & INDEX_MASK
    }
}

pub(super) struct EventQueues {
    queues: Table<Eq>,
    /// The EQ of each event type but completions, from MAP_EQ.
    routes: [Option<u8>; 64],
    backlog: usize,
}

impl Default for EventQueues {
    fn default() -> Self {
        Self {
            queues: Table::default(),
            routes: [None; _],
            backlog: 0,
        }
    }
}

impl EventQueues {
    pub fn new(log_size: u8) -> Self {
        Self {
            queues: Table::new(log_size),
            ..Self::default()
        }
    }

    pub fn numbers(&self) -> &dyn Numbers {
        &self.queues
    }

    pub fn exists(&self, eqn: u8) -> bool {
        self.queues.get(eqn.into()).is_some()
    }

    pub fn map(&mut self, eqn: u8, types: u64, unmap: bool) -> Result<(), Status> {
        self.queues.named(eqn.into())?;
        for (bit, route) in self.routes.iter_mut().enumerate() {
            if types >> bit & 1 != 0 {
                *route = (!unmap).then_some(eqn);
            }
        }
        Ok(())
    }

    pub fn hw2sw(&mut self, eqn: u8) -> Result<(), Status> {
        self.backlog -= self.queues.remove(eqn.into())?.backlog.len();
        Ok(())
    }
}

impl Resources {
    pub fn sw2hw_eq(
        &mut self,
        owner: Function,
        eqn: u8,
        context: &EqContext,
    ) -> Result<(), Status> {
        self.eqs.queues.check_vacant(eqn.into())?;
        let log_size = context.get(EqContext::LOG_SIZE);
        if log_size > MAX_LOG_SIZE {
            return Err(Status::BadParam);
        }
        let buffer = Buffer::new(
            owner,
            context.get(EqContext::MTT),
            context.get(EqContext::LOG_PAGE_SIZE),
        )?;
        let mut ring = buffer.entries(log_size, self.setup.get(InitHca::LARGE_EQES));
        ring.disown(&self.memory, 0)
            .map_err(|violation| self.refuse(violation))?;
        let vector = context.get(EqContext::VECTOR);
        let eq = Eq {
            ring,
            vector,
            armed: true,
            produced: 0,
            consumed: 0,
            backlog: VecDeque::new(),
        };
        self.eqs.queues.insert(eqn.into(), eq);
        Ok(())
    }

    /// Raises an event about a QP, CQ or SRQ.
    pub fn raise(&mut self, event: EventType, number: u32) {
        self.raise_event(
            Eqe::default()
                .with(Eqe::TYPE, event)
                .with(Eqe::NUMBER, number),
        );
    }

    /// Sends an event where MAP_EQ said, if it did.
    pub fn raise_event(&mut self, eqe: Eqe) {
        if let Some(&Some(eqn)) = self.eqs.routes.get(usize::from(eqe.get(Eqe::TYPE).0)) {
            self.post_event(eqn, eqe);
        }
    }

    pub fn post_event(&mut self, eqn: u8, mut eqe: Eqe) {
        for _ in 0..self.see_event(eqn, &mut eqe) {
            self.queue_event(eqn, eqe);
        }
    }

    pub fn queue_event(&mut self, eqn: u8, eqe: Eqe) {
        let Some(eq) = self.eqs.queues.get_mut(eqn.into()) else {
            return;
        };
        if self.eqs.backlog >= MAX_BACKLOG && eq.unread() >= eq.ring.size() {
            return self.signals.report(Violation::EqOverrun { eqn });
        }
        eq.backlog.push_back(eqe);
        self.eqs.backlog += 1;
        self.drain_eq(eqn);
    }

    pub fn eq_doorbell(&mut self, eqn: u8, consumed: u32, arm: bool) -> Result<(), Violation> {
        let unknown = Violation::DoorbellUnknownObject {
            kind: "EQ",
            number: eqn.into(),
        };
        let eq = self.eqs.queues.get_mut(eqn.into()).ok_or(unknown)?;
        eq.consumed = consumed;
        eq.armed |= arm;
        self.drain_eq(eqn);
        Ok(())
    }

    /// Writes what fits, and interrupts if anything is unread: the driver does
    /// not look again after it arms.
    fn drain_eq(&mut self, eqn: u8) {
        let Some(eq) = self.eqs.queues.get_mut(eqn.into()) else {
            return;
        };
        while eq.unread() < eq.ring.size()
            && let Some(eqe) = eq.backlog.pop_front()
        {
            self.eqs.backlog -= 1;
            match eq.ring.post(&self.memory, eq.produced, &eqe.0) {
                Ok(()) => eq.produced = eq.produced.wrapping_add(1),
                Err(violation) => self.signals.report(violation),
            }
        }
        if eq.backlog.is_empty() {
            eq.backlog.shrink_to(8);
        }
        if eq.unread() > 0 && std::mem::take(&mut eq.armed) {
            let (owner, vector) = (eq.ring.owner(), eq.vector);
            if self.see_interrupt(owner, vector) {
                self.signals.interrupt(owner, vector);
            }
        }
    }
}
