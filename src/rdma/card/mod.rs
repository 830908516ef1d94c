//! One card, whatever its family: its state, grouped by how long it lives.

mod board;
mod bus;
mod deliver;
pub mod dump;
mod held;
pub mod inject;
mod plug;
mod polling;
pub mod ports;
mod transmit;

pub use board::{Board, Datasheet};
pub use dump::Dump;
pub use held::Held;
pub use plug::Plug;
pub use polling::{Doorbells, PolledPage};
pub use ports::{Link, MAX_PORTS, Ports};
pub use transmit::{Departure, Sender};

use super::schedule::Schedule;
use super::transport::{Connections, Scratch};
use super::{Adapter, Cq, EventQueues, Firmware, Memory, QpTable, Srq, Table, Violation};
use crate::hook::{Kind, Subject, Verdict, Vocabulary};
use crate::ib::{Cqn, LinkRate, Srqn};
use crate::layout::Layout;
use held::Withheld;

/// What stops a card until it is reset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The firmware has died, and leaves this word, which is never 0, for its driver to find.
    Catastrophic(u32),
    /// Only config space answers.
    DeadBars,
    OffBus,
}

/// Steering finds QPs, and QPs work on the [`Core`]. So the three are borrowed apart.
pub struct Card<A: Adapter> {
    pub steering: A::Steering,
    pub qps: QpTable<A>,
    pub core: Core<A>,
    pub scratch: Scratch,
    fault: Option<Fault>,
}

/// What lies below the QPs. Only the board outlasts a restart of the firmware.
pub struct Core<A: Adapter> {
    pub board: Board,
    pub schedule: Schedule,
    pub memory: Memory<A::Keys>,
    pub ports: Ports,
    pub cqs: Table<Cqn, Cq<A>>,
    pub srqs: Table<Srqn, Srq<A>>,
    pub eqs: EventQueues<A>,
    pub withheld: Withheld<A>,
    pub(super) connections: Connections,
    pub adapter: A,
}

impl<A: Firmware> Card<A> {
    /// It has no objects, and no room for any until its firmware makes the tables.
    pub fn new(board: Board, adapter: A) -> Self {
        let core = Core {
            ports: Ports::new(&board, &A::HARDWARE),
            board,
            schedule: Schedule::default(),
            memory: Memory::default(),
            cqs: Table::default(),
            srqs: Table::default(),
            eqs: EventQueues::default(),
            withheld: Withheld::default(),
            connections: Connections::default(),
            adapter,
        };
        Self {
            steering: A::Steering::default(),
            qps: QpTable::default(),
            core,
            scratch: Scratch::default(),
            fault: None,
        }
    }

    /// Restarts the firmware in the state `adapter`. Every object and link is gone. Config space is
    /// left alone, since a driver restores only part of it.
    pub fn restart(&mut self, adapter: A) {
        let Board {
            datasheet,
            identity,
            ..
        } = &self.core.board;
        let fresh = Self::new(Board::new::<A>(datasheet, identity), adapter);
        let old = std::mem::replace(self, fresh).core;
        (self.core.board, self.core.schedule.now) = (old.board, old.schedule.now);
        self.core.board.interrupts.cancel_all();
        self.apply_config();
    }

    #[inline]
    pub fn fault(&self) -> Option<Fault> {
        self.fault
    }

    pub fn vocabulary(&self) -> &'static Vocabulary {
        A::VOCABULARY
    }

    pub fn top_rate(&self) -> LinkRate {
        A::HARDWARE.rate
    }

    fn halt(&mut self, fault: Fault) {
        self.restart(self.core.adapter.after_halt());
        self.fault = Some(fault);
    }
}

impl<A: Adapter> Core<A> {
    #[inline]
    pub fn report(&mut self, violation: impl Into<Violation>) {
        self.board.violations.report(violation);
    }

    /// The free-running clock behind timestamps.
    pub fn clock(&self) -> u64 {
        let (now, mhz) = (
            self.schedule.now,
            u64::from(self.board.datasheet.firmware.clock_mhz),
        );
        now.as_secs()
            .wrapping_mul(mhz * 1_000_000)
            .wrapping_add(u64::from(now.subsec_nanos()) * mhz / 1000)
    }

    /// The start of something to show to the hooks.
    pub fn subject(&self, kind: Kind, head: &impl Layout) -> Subject {
        let mut subject = Subject::new(kind, self.board.hooks.node, self.schedule.now, head);
        subject.vocabulary = Some(A::VOCABULARY);
        for port in self.ports.numbers() {
            let special = |number| Some((self.adapter.special_qp(number, port)?.0, number));
            subject
                .special_qps
                .extend([0, 1].into_iter().filter_map(special));
        }
        subject
    }

    /// Keeps `held` if the hooks' verdict says to. Returns how many times it goes on now.
    pub fn judge(&mut self, verdict: Verdict, held: Held<A>) -> usize {
        self.withheld.judge(verdict, self.schedule.now, held)
    }
}
