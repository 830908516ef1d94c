//! Mistakes in commands that a real card would swallow. Finding one changes nothing else.

use super::abi::{Hcr, InitHca, MptEntry, Opcode, QpState};
use super::cmd::Phase;
use super::icm::PAGE_SIZE;
use super::qp::{Used, next_state};
use super::table::Numbers;
use super::{Function, Hca, Violation};
use crate::ib::Layout;
use crate::ib::layout::{Value, name_of};

/// How much of an UNMAP_ICM is looked at. The driver unmaps 64 pages at a time (`MLX4_TABLE_CHUNK_SIZE`).
const CHECKED_PAGES: u32 = 256;

/// One kind of object, and where its contexts are in ICM.
struct Contexts<'a> {
    kind: &'static str,
    created_by: Opcode,
    numbers: &'a dyn Numbers,
    base: u64,
    entry_size: u64,
}

impl Contexts<'_> {
    /// The first object whose context lies in a range of ICM.
    fn first_within(&self, start: u64, len: u64) -> Option<u32> {
        let index = |address: u64| {
            u32::try_from(address.saturating_sub(self.base) / self.entry_size).unwrap_or(u32::MAX)
        };
        self.numbers
            .first_in(index(start)..index(start.saturating_add(len)))
    }
}

fn name<T: Value>(value: T) -> &'static str {
    name_of(T::NAMES, value.to_bits()).unwrap_or("?")
}

impl Hca {
    fn contexts(&self) -> [Contexts<'_>; 5] {
        let (setup, limits) = (&self.res.setup, &self.res.limits);
        let base = |field| setup.get(field) << 8;
        [
            (
                "QP",
                Opcode::Rst2InitQp,
                self.qps.numbers(),
                base(InitHca::QPC_BASE),
                limits.qpc_entry_size.into(),
            ),
            (
                "SRQ",
                Opcode::Sw2HwSrq,
                &self.res.srqs,
                base(InitHca::SRQC_BASE),
                limits.srqc_entry_size.into(),
            ),
            (
                "CQ",
                Opcode::Sw2HwCq,
                &self.res.cqs,
                base(InitHca::CQC_BASE),
                limits.cqc_entry_size.into(),
            ),
            (
                "EQ",
                Opcode::Sw2HwEq,
                self.res.eqs.numbers(),
                base(InitHca::EQC_BASE),
                limits.eqc_entry_size.into(),
            ),
            (
                "MPT",
                Opcode::Sw2HwMpt,
                self.res.tpt.numbers(),
                setup.get(InitHca::DMPT_BASE),
                size_of::<MptEntry>() as u64,
            ),
        ]
        .map(|(kind, created_by, numbers, base, entry_size)| Contexts {
            kind,
            created_by,
            numbers,
            base,
            entry_size,
        })
    }

    /// How many there are of each kind of object. Memory that the driver has lent counts as one.
    pub(super) fn census(&self) -> impl Iterator<Item = (&'static str, usize)> {
        let memory = [
            ("ICM", self.res.memory.icm.first_mapped().is_some()),
            ("firmware area", self.phase != Phase::Reset),
        ];
        let objects = self.contexts().map(|own| (own.kind, own.numbers.len()));
        objects
            .into_iter()
            .chain(memory.map(|(kind, is_lent)| (kind, is_lent.into())))
    }

    /// Looks at a command that is about to run.
    pub(super) fn check_command(&mut self, command: &Hcr) {
        let (opcode, number) = (command.get(Hcr::OPCODE), command.get(Hcr::NUMBER));
        let mut found = Vec::new();
        if self.is_open() {
            found.extend(self.check_transition(opcode, number));
            found.extend(self.check_users(command));
            found.extend(
                self.contexts()
                    .iter()
                    .filter_map(|contexts| self.check_contexts(contexts, command)),
            );
        } else if opcode == Opcode::UnmapFa {
            found.extend(
                self.res
                    .memory
                    .icm
                    .first_mapped()
                    .map(|address| Violation::IcmLeak { address }),
            );
        }
        found
            .into_iter()
            .for_each(|violation| self.res.signals.report(violation));
    }

    /// A QP fails or drains by itself, so a transition is fair if it fits either where the QP is or where the driver put it.
    fn check_transition(&mut self, opcode: Opcode, qpn: u32) -> Option<Violation> {
        let (state, commanded) = self
            .qps
            .get_mut(qpn)
            .map_or((QpState::Reset, QpState::Reset), |qp| {
                (qp.state(), qp.commanded)
            });
        let fits = |state| next_state(opcode, state).is_some();
        let is_transition = QpState::NAMES
            .iter()
            .any(|&(_, state)| fits(QpState::from_bits(state)));
        let may_have_drained =
            commanded == QpState::SqDraining && state == QpState::Error && fits(QpState::SqDrained);
        (is_transition && !fits(state) && !fits(commanded) && !may_have_drained).then(|| {
            Violation::IllegalQpTransition {
                qpn,
                state: name(state),
                command: name(opcode),
            }
        })
    }

    /// Finding a user takes a search, so the object comes first: freeing what is not there can be repeated at no cost.
    fn check_users(&mut self, command: &Hcr) -> Option<Violation> {
        let number = command.get(Hcr::NUMBER);
        let (kind, user_kind, user) = match command.get(Hcr::OPCODE) {
            Opcode::Hw2SwCq if self.res.cqs.get(number).is_some() => {
                ("CQ", "QP", self.qps.user_of(Used::Cq(number))?)
            }
            Opcode::Hw2SwSrq if self.res.srqs.get(number).is_some() => {
                ("SRQ", "QP", self.qps.user_of(Used::Srq(number))?)
            }
            Opcode::Hw2SwEq => {
                let eq = (
                    Function(command.get(Hcr::FUNCTION)),
                    u8::try_from(number).ok()?,
                );
                if !self.res.eqs.exists(eq) {
                    return None;
                }
                (
                    "EQ",
                    "CQ",
                    self.res.cqs.iter().find(|(_, cq)| cq.eq() == eq)?.0,
                )
            }
            _ => return None,
        };
        Some(Violation::FreedWhileInUse {
            kind,
            number,
            user_kind,
            user,
        })
    }

    fn check_contexts(&self, contexts: &Contexts, command: &Hcr) -> Option<Violation> {
        let &Contexts { kind, numbers, .. } = contexts;
        match command.get(Hcr::OPCODE) {
            Opcode::CloseHca => {
                let first = numbers.first_in(0..numbers.size())?;
                Some(Violation::AliveAtClose {
                    kind,
                    first,
                    count: numbers.len(),
                })
            }
            Opcode::UnmapIcm => {
                let pages = command.get(Hcr::IN_MODIFIER).min(CHECKED_PAGES);
                let start = command.get(Hcr::IN_PARAM);
                let mut mapped = (0..u64::from(pages))
                    .map(|page| start.saturating_add(page * PAGE_SIZE))
                    .filter(|&address| self.res.memory.icm.translate(address).is_ok());
                let first = mapped.next()?;
                let last = mapped.next_back().unwrap_or(first);
                let number = contexts.first_within(first, last - first + PAGE_SIZE)?;
                Some(Violation::IcmInUse { kind, number })
            }
            opcode if opcode == contexts.created_by => {
                let index = u64::from(command.get(Hcr::NUMBER) & (numbers.size() - 1));
                self.res
                    .memory
                    .icm
                    .translate(contexts.base.wrapping_add(index * contexts.entry_size))
                    .err()
            }
            _ => None,
        }
    }
}
