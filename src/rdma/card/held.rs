//! What a card's hooks have delayed or are holding, and how it goes on.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Card, inject};
use crate::hook::{Kind, Stay, Verdict, Waiting};
use crate::ib::Cqn;
use crate::pci::Function;
use crate::rdma::{Adapter, EqId, Firmware, cq, eq};

/// The most waiting subjects that go on in one turn.
const RELEASES_PER_TURN: usize = 256;
/// As many as a driver may have open.
const MOST_UNANSWERED: usize = 16;

pub enum Held<A: Adapter> {
    Command(A::Command),
    Reply(A::Command),
    Completion {
        owner: Function,
        cqn: Cqn,
        cqe: A::Cqe,
        solicited: bool,
    },
    Event(EqId, A::Eqe),
    Interrupt(Function, u8),
}

impl<A: Adapter> Held<A> {
    /// Who waits for it.
    fn function(&self) -> Function {
        match *self {
            Self::Command(ref command) | Self::Reply(ref command) => A::commander(command),
            Self::Completion { owner, .. } | Self::Interrupt(owner, _) => owner,
            Self::Event(eq, _) => eq.function,
        }
    }

    fn command(&self) -> Option<&A::Command> {
        match self {
            Self::Command(command) | Self::Reply(command) => Some(command),
            _ => None,
        }
    }

    fn kind(&self) -> Kind {
        match self {
            Self::Command(_) => Kind::Command,
            Self::Reply(_) => Kind::Reply,
            Self::Completion { .. } => Kind::Completion,
            Self::Event(..) => Kind::Event,
            Self::Interrupt(..) => Kind::Interrupt,
        }
    }
}

pub struct Withheld<A: Adapter> {
    waiting: Waiting<Held<A>>,
    /// The latest commands that will never be answered.
    unanswered: VecDeque<A::Command>,
}

impl<A: Adapter> Default for Withheld<A> {
    fn default() -> Self {
        Self {
            waiting: Waiting::default(),
            unanswered: VecDeque::new(),
        }
    }
}

impl<A: Adapter> Withheld<A> {
    pub(super) fn judge(&mut self, verdict: Verdict, now: Duration, held: Held<A>) -> usize {
        if let (Verdict::Drop, Some(command)) = (verdict, held.command()) {
            self.abandon(command.clone());
        }
        self.waiting.judge(verdict, now, || held)
    }

    /// Notes a command that will never be answered.
    pub fn abandon(&mut self, command: A::Command) {
        if self.unanswered.len() == MOST_UNANSWERED {
            self.unanswered.pop_front();
        }
        self.unanswered.push_back(command);
    }

    /// The commands and replies that will go on later.
    pub fn waiting_commands(&self) -> impl Iterator<Item = &A::Command> {
        self.waiting.iter().filter_map(|(_, held)| held.command())
    }

    /// Those, behind the ones that never will.
    pub fn open_commands(&self) -> impl Iterator<Item = &A::Command> {
        self.unanswered.iter().chain(self.waiting_commands())
    }

    pub fn kinds(&self) -> Vec<(Stay, Kind)> {
        Vec::from_iter(self.waiting.iter().map(|(stay, held)| (stay, held.kind())))
    }

    /// Makes what is held under `tag` due. Returns how many that is.
    pub fn release(&mut self, tag: u32, now: Duration) -> usize {
        self.waiting.release(tag, now)
    }

    pub(super) fn discard(&mut self, function: Function) {
        self.waiting.discard(|held| held.function() == function);
        (self.unanswered).retain(|command| A::commander(command) != function);
    }

    #[inline]
    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.waiting.next_deadline()
    }
}

#[inline]
pub(super) fn release_what_is_due<A: Firmware>(card: &mut Card<A>) {
    inject::run_pending(card);
    for _ in 0..RELEASES_PER_TURN {
        let core = &mut card.core;
        match core.withheld.waiting.pop_due(core.schedule.now) {
            Some(Held::Command(command)) => A::run_command(card, command),
            Some(Held::Reply(reply)) => A::complete_command(card, reply),
            Some(Held::Completion {
                cqn,
                cqe,
                solicited,
                ..
            }) => {
                // A CQ that has gone or failed meanwhile has no use for it.
                let _ = cq::post(core, cqn, cqe, solicited);
            }
            Some(Held::Event(id, eqe)) => eq::release(core, id, eqe),
            Some(Held::Interrupt(function, vector)) => {
                core.board.interrupts.signal(function, vector)
            }
            None => break,
        }
    }
}
