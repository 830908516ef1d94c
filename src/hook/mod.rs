//! Watching and changing what a card does, and what crosses the fabric.

mod headers;
pub(crate) mod heads;
mod injection;
pub(crate) mod mads;
mod packet;
mod subject;
mod vocabulary;
mod waiting;

use std::time::Duration;

pub(crate) use headers::FIXED_FIELDS;
pub use injection::{Event, Injection};
pub use subject::Subject;
pub(crate) use subject::{Part, Slot, same_name};
pub use vocabulary::ObjectKind;
pub(crate) use vocabulary::Vocabulary;
pub(crate) use waiting::{Stay, Waiting};

/// A hook that answers each event with two more must not fill the memory.
const MAX_INJECTIONS: usize = 256;

/// What a subject is. A fabric's hooks see MADs and packets, and a card's the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Kind {
    /// A command with its input mailbox, before it runs. Edits are not kept.
    Command,
    /// A command's result with its output mailbox, before the driver hears of it.
    Reply,
    /// A work request that the card has taken. Neither edits nor the verdict count.
    Wqe,
    /// A CQE, before it is written. Making it an error fails its queue too.
    Completion,
    /// An EQE, before it is written.
    Event,
    /// An interrupt, before it is signalled.
    Interrupt,
    /// A packet to QP0 or QP1.
    Mad,
    /// Any other packet. Wanting these costs a copy of all payload.
    Packet,
    /// A requester goes back, to send again. Neither edits nor the verdict count.
    Retry,
    /// A frame has matched an entry of a flow table, or missed. Neither edits nor the verdict count.
    Flow,
}

impl Kind {
    /// As in traces.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::Reply => "reply",
            Self::Wqe => "wqe",
            Self::Completion => "completion",
            Self::Event => "event",
            Self::Interrupt => "interrupt",
            Self::Mad => "mad",
            Self::Packet => "packet",
            Self::Retry => "retry",
            Self::Flow => "flow",
        }
    }
}

/// What becomes of a subject.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It goes on, with any edits.
    #[default]
    Pass,
    /// It vanishes. A command never completes.
    Drop,
    /// It goes on this much later. Others may overtake it.
    Delay(Duration),
    /// It waits until this tag is released.
    Hold(u32),
    /// A packet, CQE or EQE goes on twice. Anything else just passes.
    Duplicate,
    /// A packet waits for the next one to pass, or for 100 ms. Anything else just passes.
    Reorder,
    /// A packet gets a bad CRC, so the next port counts and drops it. Anything else just passes.
    Corrupt,
    /// A command does not run, and completes with this status. A reply gets this status. Anything else just passes.
    Fail(u8),
    /// A delay that [`Lab::pending`](crate::lab::Lab::pending) lists under this tag. Releasing the tag does not end it.
    TaggedDelay(u32, Duration),
}

impl Verdict {
    /// As in traces.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Drop => "drop",
            Self::Delay(_) | Self::TaggedDelay(..) => "delay",
            Self::Hold(_) => "hold",
            Self::Duplicate => "duplicate",
            Self::Reorder => "reorder",
            Self::Corrupt => "corrupt",
            Self::Fail(_) => "fail",
        }
    }
}

/// Runs on the thread that runs the fabric, so it must not block.
pub trait Hook: Send {
    /// Asked before each subject is made, so that kinds which nobody wants cost nothing.
    fn wants(&self, kind: Kind) -> bool;

    /// Looks at a subject, and perhaps edits it.
    fn see(&mut self, subject: &mut Subject) -> Verdict;

    /// When a fabric's hook wants [`Self::wake`] to be called. It is asked in every turn.
    fn next_deadline(&self) -> Option<Duration> {
        None
    }

    /// Returns what is to happen now, each with its card's number.
    fn wake(&mut self, _now: Duration) -> Vec<(usize, Injection)> {
        Vec::new()
    }
}

/// The hooks of one card or fabric, and what they have asked for.
#[derive(Default)]
pub(crate) struct Hooks {
    hooks: Vec<Box<dyn Hook>>,
    /// The card's number in its fabric.
    pub node: Option<usize>,
    pub injections: Vec<Injection>,
}

impl Hooks {
    pub fn add(&mut self, hook: Box<dyn Hook>) {
        self.hooks.push(hook);
    }

    #[inline]
    pub fn wants(&self, kind: Kind) -> bool {
        self.hooks.iter().any(|hook| hook.wants(kind))
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<Duration> {
        self.hooks
            .iter()
            .filter_map(|hook| hook.next_deadline())
            .min()
    }

    #[inline]
    pub fn wake(&mut self, now: Duration) -> Vec<(usize, Injection)> {
        let is_due = |hook: &&mut Box<dyn Hook>| hook.next_deadline().is_some_and(|due| due <= now);
        self.hooks
            .iter_mut()
            .filter(is_due)
            .flat_map(|hook| hook.wake(now))
            .collect()
    }

    /// Every hook sees the subject. The first verdict that is not a pass stands.
    pub fn see(&mut self, subject: &mut Subject) -> Verdict {
        let (kind, mut verdict) = (subject.kind(), Verdict::Pass);
        for hook in self.hooks.iter_mut().filter(|hook| hook.wants(kind)) {
            let own = hook.see(subject);
            if verdict == Verdict::Pass {
                verdict = own;
            }
        }
        self.injections.append(&mut subject.injections);
        self.injections.truncate(MAX_INJECTIONS);
        verdict
    }
}
