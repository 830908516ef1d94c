//! Completion queues.

use std::time::Duration;

use super::abi::{CqContext, Cqe, Eqe, EventType, InitHca, Status, cqe_opcode};
use super::counters::Diagnostic;
use super::doorbell::{Uar, check_uar};
use super::eq::{EqId, INDEX_MASK};
use super::memory::Memory;
use super::resources::Resources;
use super::ring::{Buffer, Ring};
use super::schedule::{Sleeper, Timer};
use super::{Function, Violation};
use crate::ib::Layout;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Arm {
    No,
    Solicited,
    Any,
}

/// The CQ is in error or gone, and the completion is lost.
pub(super) struct CqFailed;

pub(super) struct Cq {
    context: CqContext,
    ring: Ring,
    produced: u32,
    /// As last read from the doorbell record. It is read again only when the ring looks full.
    consumed: u32,
    /// The index after the last solicited or error CQE, until the driver has read that far.
    solicited: Option<u32>,
    arm: Arm,
    /// Completions that moderation is holding an event back for.
    held: u16,
    moderation: Timer,
    failed: bool,
}

impl Cq {
    pub fn uar(&self) -> Uar {
        (self.owner(), self.context.get(CqContext::UAR))
    }

    pub fn dump(&self, cqn: u32) -> serde_json::Value {
        serde_json::json!({
            "cqn": cqn,
            "size": self.ring.size(),
            "eqn": self.context.get(CqContext::EQN),
            "produced": self.produced,
            "armed": super::dump::name(self.arm),
            "failed": self.failed,
            "function": self.owner().0,
        })
    }

    pub fn owner(&self) -> Function {
        self.ring.owner()
    }

    pub fn eq(&self) -> EqId {
        (self.owner(), self.context.get(CqContext::EQN))
    }

    #[inline(always)]
    fn after(&self, index: u32) -> u32 {
        self.produced.wrapping_sub(index) & INDEX_MASK
    }

    #[inline(never)]
    fn read_consumed(&mut self, memory: &Memory) -> Result<u32, Violation> {
        let record = self.context.get(CqContext::DOORBELL_RECORD);
        self.consumed = memory.space(self.ring.owner()).acquire_be32(record)?;
        Ok(self.after(self.consumed))
    }

    /// Returns whether there was room.
    #[inline(always)]
    fn push(&mut self, memory: &Memory, cqe: &Cqe) -> Result<bool, Violation> {
        let size = self.ring.size();
        if self.after(self.consumed) >= size && self.read_consumed(memory)? >= size {
            return Ok(false);
        }
        self.ring.post(memory, self.produced, &cqe.0)?;
        self.produced = self.produced.wrapping_add(1);
        self.solicited = self.solicited.filter(|&index| self.after(index) < 1 << 23);
        Ok(true)
    }
}

impl Resources {
    fn cq_ring(&self, owner: Function, context: &CqContext) -> Result<Ring, Status> {
        let log_size = context.get(CqContext::LOG_SIZE);
        if log_size > self.limits.log_max_cqes {
            return Err(Status::BadParam);
        }
        let buffer = Buffer::new(
            owner,
            context.get(CqContext::MTT),
            context.get(CqContext::LOG_PAGE_SIZE),
        )?;
        Ok(buffer.entries(log_size, self.setup.get(InitHca::LARGE_CQES)))
    }

    pub fn sw2hw_cq(
        &mut self,
        owner: Function,
        cqn: u32,
        context: CqContext,
    ) -> Result<(), Status> {
        self.cqs.check_vacant(cqn)?;
        if !self.eqs.exists((owner, context.get(CqContext::EQN))) {
            return Err(Status::BadResource);
        }
        let mut ring = self.cq_ring(owner, &context)?;
        ring.disown(&self.memory, 0)
            .map_err(|violation| self.refuse(violation))?;
        let cq = Cq {
            context,
            ring,
            produced: 0,
            consumed: 0,
            solicited: None,
            arm: Arm::No,
            held: 0,
            moderation: Timer::default(),
            failed: false,
        };
        self.cqs.insert(cqn, cq);
        Ok(())
    }

    pub fn hw2sw_cq(&mut self, cqn: u32) -> Result<(), Status> {
        self.schedule
            .forget(&mut self.cqs.remove(cqn)?.moderation, Sleeper::Cq(cqn));
        Ok(())
    }

    pub fn moderate_cq(&mut self, cqn: u32, context: &CqContext) -> Result<(), Status> {
        let cq = self.cqs.named(cqn)?;
        cq.context.take(context, CqContext::MODERATION_PERIOD);
        cq.context.take(context, CqContext::MODERATION_COUNT);
        Ok(())
    }

    /// Ends the old ring with a marker. The driver then moves what it has not
    /// read to the new ring, one index up (`mlx4_cq_resize_copy_cqes`).
    pub fn resize_cq(&mut self, cqn: u32, context: &CqContext) -> Result<(), Status> {
        let owner = self.cqs.named(cqn)?.ring.owner();
        let mut ring = self.cq_ring(owner, context)?;
        let cq = self.cqs.named(cqn)?;
        if cq.failed {
            return Err(Status::BadResState);
        }
        let marker = Cqe::default().with(Cqe::OPCODE, cqe_opcode::RESIZE);
        let mut resize = || {
            if cq.read_consumed(&self.memory)? >= ring.size() {
                return Ok(false);
            }
            ring.disown(&self.memory, cq.produced.wrapping_add(1))?;
            cq.push(&self.memory, &marker)
        };
        match resize() {
            Ok(true) => cq.ring = ring,
            Ok(false) => return Err(Status::BadSize),
            Err(violation) => return Err(self.refuse(violation)),
        }
        Ok(())
    }

    pub fn arm_cq(&mut self, uar: Uar, cqn: u32, arm: Arm, consumed: u32) -> Result<(), Violation> {
        let (kind, number) = ("CQ", cqn);
        let cq = self
            .cqs
            .get_mut(cqn)
            .ok_or(Violation::DoorbellUnknownObject { kind, number })?;
        check_uar(kind, number, cq.uar(), uar)?;
        cq.arm = cq.arm.max(arm);
        let unread = cq.after(consumed);
        cq.solicited = cq.solicited.filter(|&index| cq.after(index) < unread);
        // No later completion may come, and the driver does not look again.
        if !cq.moderation.is_running() && unread > 0 && (arm == Arm::Any || cq.solicited.is_some())
        {
            self.hold_or_notify(cqn, u16::try_from(unread).unwrap_or(u16::MAX));
        }
        Ok(())
    }

    #[inline(always)]
    pub fn stamp(&self, cqn: u32, cqe: &mut Cqe) {
        if self
            .cqs
            .get(cqn)
            .is_some_and(|cq| cq.context.get(CqContext::TIMESTAMPS))
        {
            let clock = self.clock();
            cqe.set(Cqe::TIMESTAMP_HIGH, clock >> 16);
            cqe.set(Cqe::TIMESTAMP_LOW, clock);
        }
    }

    #[inline(always)]
    pub fn complete(&mut self, cqn: u32, cqe: Cqe, solicited: bool) -> Result<(), CqFailed> {
        let cq = self
            .cqs
            .get_mut(cqn)
            .filter(|cq| !cq.failed)
            .ok_or(CqFailed)?;
        let reason = match cq.push(&self.memory, &cqe) {
            Ok(true) => {
                if solicited {
                    cq.solicited = Some(cq.produced);
                }
                if cq.arm == Arm::Any || cq.arm == Arm::Solicited && solicited {
                    self.hold_or_notify(cqn, 1);
                }
                return Ok(());
            }
            Ok(false) => {
                self.counters.count(Diagnostic::CqOverrun);
                Eqe::CQ_OVERRUN
            }
            Err(violation) => {
                self.signals.report(violation);
                Eqe::CQ_ACCESS_VIOLATION
            }
        };
        self.fail_cq(cqn, reason);
        Err(CqFailed)
    }

    #[cold]
    pub fn fail_cq(&mut self, cqn: u32, reason: u8) {
        if let Some(cq) = self.cqs.get_mut(cqn) {
            cq.failed = true;
        }
        let eqe = Eqe::default()
            .with(Eqe::TYPE, EventType::CqError)
            .with(Eqe::NUMBER, cqn);
        self.raise_event(eqe.with(Eqe::STATUS, reason));
    }

    /// With moderation, the event waits for enough completions or for the period's end.
    #[inline(never)]
    fn hold_or_notify(&mut self, cqn: u32, completions: u16) {
        let Some(cq) = self.cqs.get_mut(cqn) else {
            return;
        };
        let period = cq.context.get(CqContext::MODERATION_PERIOD);
        cq.held = cq.held.saturating_add(completions);
        if period == 0 || cq.held >= cq.context.get(CqContext::MODERATION_COUNT) {
            self.notify(cqn);
        } else if !cq.moderation.is_running() {
            self.schedule.start(
                &mut cq.moderation,
                Sleeper::Cq(cqn),
                Duration::from_micros(period.into()),
            );
        }
    }

    pub fn wake_cq(&mut self, cqn: u32) {
        if let Some(cq) = self.cqs.get_mut(cqn)
            && self
                .schedule
                .has_expired(&mut cq.moderation, Sleeper::Cq(cqn))
        {
            self.notify(cqn);
        }
    }

    fn notify(&mut self, cqn: u32) {
        let Some(cq) = self.cqs.get_mut(cqn) else {
            return;
        };
        cq.arm = Arm::No;
        cq.held = 0;
        cq.moderation.stop();
        let eq = cq.eq();
        self.post_event(
            eq,
            Eqe::default()
                .with(Eqe::TYPE, EventType::Completion)
                .with(Eqe::NUMBER, cqn),
        );
    }
}
