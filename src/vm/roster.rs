//! Where each node is in its life, and so what to tell it and how the run ends. This does no I/O.

use std::collections::VecDeque;

use super::protocol::{Order, Report};

/// How many processes of one node may wait at the barrier at once.
const MOST_WAITERS: usize = 64;

/// How a run ended. When several things went wrong, the one that is latest here counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Success,
    CommandFailed(u8),
    TimedOut,
    /// hcasim could not run the test to its end.
    Broken,
    /// A kernel splat, a driver that did not bind, or a port that stayed down.
    GuestFailed,
    Signalled(u8),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Off,
    /// Booted, and yet to be told to load its drivers.
    Booted,
    BringingUp,
    Ready,
    Running,
    Rebooting,
    Ended,
    Dead,
}

#[derive(Default)]
struct Member {
    phase: Phase,
    boots: u64,
    /// Output streams that have been asked for a drain mark and have not given it.
    undrained: u8,
    waiters: VecDeque<u32>,
}

impl Member {
    fn is_on_its_way_up(&self) -> bool {
        use Phase::{Booted, BringingUp, Off, Rebooting};
        matches!(self.phase, Off | Booted | BringingUp | Rebooting)
    }

    fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Ended | Phase::Dead)
    }
}

pub struct Roster {
    members: Vec<Member>,
    /// For each node, the one that has its card's PF.
    masters: Vec<usize>,
    orders: Vec<(usize, Order)>,
    outcome: Outcome,
    started: bool,
    stopping: bool,
    aborted: bool,
}

impl Roster {
    pub fn new(masters: impl Iterator<Item = usize>) -> Self {
        let masters = Vec::from_iter(masters);
        Self {
            members: masters.iter().map(|_| Member::default()).collect(),
            masters,
            orders: Vec::new(),
            outcome: Outcome::Success,
            started: false,
            stopping: false,
            aborted: false,
        }
    }

    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    pub fn is_over(&self) -> bool {
        self.aborted || self.stopping && self.members.iter().all(|member| member.undrained == 0)
    }

    pub fn is_aborted(&self) -> bool {
        self.aborted
    }

    /// Whether the run has been aborted, or has lost a node.
    pub fn is_impaired(&self) -> bool {
        self.aborted || (0..self.members.len()).any(|node| self.is_dead(node))
    }

    pub fn has_ended(&self, node: usize) -> bool {
        self.members[node].is_finished()
    }

    pub fn is_ready(&self) -> bool {
        self.members
            .iter()
            .all(|member| member.phase == Phase::Ready)
    }

    /// Has the commands run: for the first time, or again once they have all ended.
    pub fn start(&mut self) {
        if self.aborted {
            return;
        }
        if std::mem::take(&mut self.stopping) {
            self.outcome = Outcome::Success;
        }
        for member in &mut self.members {
            if member.phase == Phase::Ended {
                member.phase = Phase::Ready;
            }
        }
        self.started = true;
        self.advance();
    }

    pub fn is_dead(&self, node: usize) -> bool {
        self.members[node].phase == Phase::Dead
    }

    /// A node that is on its way up, and what it would mean if it never arrived.
    pub fn awaited(&self) -> Option<(usize, Outcome)> {
        let node = self.members.iter().position(Member::is_on_its_way_up)?;
        Some(match self.members[node].phase {
            Phase::Off => (node, Outcome::Broken),
            _ => (node, Outcome::GuestFailed),
        })
    }

    pub fn take_orders(&mut self) -> Vec<(usize, Order)> {
        std::mem::take(&mut self.orders)
    }

    /// Notes a failure that the run can go on after.
    pub fn record(&mut self, outcome: Outcome) {
        let both_commands = matches!(
            (self.outcome, outcome),
            (Outcome::CommandFailed(_), Outcome::CommandFailed(_))
        );
        if !both_commands {
            self.outcome = self.outcome.max(outcome);
        }
    }

    pub fn abort(&mut self, outcome: Outcome) {
        self.record(outcome);
        self.aborted = true;
    }

    pub fn on_report(&mut self, node: usize, report: &Report) {
        let member = &mut self.members[node];
        match (report, member.phase) {
            (_, Phase::Dead) => {}
            (Report::Booted, _) if self.stopping => member.undrained = 0,
            (Report::Booted, _) => {
                let boots = member.boots + 1;
                *member = Member {
                    phase: Phase::Booted,
                    boots,
                    ..Member::default()
                };
            }
            (Report::Ready, Phase::BringingUp) => member.phase = Phase::Ready,
            (Report::Failed(_), _) => self.abort(Outcome::GuestFailed),
            (Report::Broken(_), _) => self.abort(Outcome::Broken),
            (&Report::Exited(status), Phase::Running) => {
                member.phase = Phase::Ended;
                if status != 0 {
                    self.record(Outcome::CommandFailed(status));
                }
            }
            (&Report::Barrier(caller), _) if member.waiters.len() >= MOST_WAITERS => {
                let reason = format!("{MOST_WAITERS} processes of this node are waiting already");
                self.orders
                    .push((node, Order::BarrierFailed(caller, reason)));
            }
            (&Report::Barrier(caller), _) => member.waiters.push_back(caller),
            (Report::Reboot, Phase::Running | Phase::Ended) if !self.stopping => {
                member.phase = Phase::Rebooting;
                self.drain(node);
            }
            _ => {}
        }
        self.advance();
    }

    pub fn on_drained(&mut self, node: usize) {
        let member = &mut self.members[node];
        if member.undrained == 1 && member.phase == Phase::Rebooting {
            self.orders.push((node, Order::Reset));
        }
        member.undrained = member.undrained.saturating_sub(1);
    }

    /// The others go on without a dead node, unless their commands have yet to start.
    pub fn on_death(&mut self, node: usize, outcome: Outcome) {
        self.members[node] = Member {
            phase: Phase::Dead,
            ..Member::default()
        };
        self.record(outcome);
        self.aborted |= !self.started;
        self.advance();
    }

    fn advance(&mut self) {
        if self.aborted {
            return;
        }
        self.bring_up();
        self.start_commands();
        self.settle_barrier();
        if !self.stopping && self.members.iter().all(Member::is_finished) {
            self.stopping = true;
            for node in 0..self.members.len() {
                if !self.is_dead(node) {
                    self.drain(node);
                }
            }
        }
    }

    fn drain(&mut self, node: usize) {
        self.members[node].undrained = 2;
        self.orders.push((node, Order::Drain));
    }

    /// A VF's driver gives up on a PF that does not answer, so its node waits for that one.
    fn bring_up(&mut self) {
        for (node, &master) in self.masters.iter().enumerate() {
            let must_wait = master != node && self.members[master].is_on_its_way_up();
            let member = &mut self.members[node];
            if member.phase == Phase::Booted && !must_wait {
                member.phase = Phase::BringingUp;
                self.orders.push((node, Order::Boot(member.boots - 1)));
            }
        }
    }

    fn start_commands(&mut self) {
        if !self.started || self.awaited().is_some() {
            return;
        }
        for (node, member) in self.members.iter_mut().enumerate() {
            if member.phase == Phase::Ready {
                member.phase = Phase::Running;
                self.orders.push((node, Order::Start));
            }
        }
    }

    fn settle_barrier(&mut self) {
        if self.members.iter().all(|member| !member.waiters.is_empty()) {
            for (node, member) in self.members.iter_mut().enumerate() {
                let caller = member.waiters.pop_front();
                self.orders
                    .extend(caller.map(|caller| (node, Order::BarrierPassed(caller))));
            }
        }
        let never_comes = |member: &Member| member.is_finished() && member.waiters.is_empty();
        if let Some(absent) = self.members.iter().position(never_comes) {
            let fate = if self.is_dead(absent) {
                "has died"
            } else {
                "has ended its command"
            };
            for (node, member) in self.members.iter_mut().enumerate() {
                for caller in member.waiters.drain(..) {
                    let reason = format!("node{absent} {fate}");
                    self.orders
                        .push((node, Order::BarrierFailed(caller, reason)));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the orders that a guest's line causes, each as "NODE: LINE".
    fn say(roster: &mut Roster, node: usize, line: &str) -> Vec<String> {
        roster.on_report(node, &Report::parse(line).unwrap());
        orders(roster)
    }

    fn orders(roster: &mut Roster) -> Vec<String> {
        roster
            .take_orders()
            .iter()
            .map(|(node, order)| format!("{node}: {order}"))
            .collect()
    }

    fn running(nodes: usize) -> Roster {
        let mut roster = Roster::new(0..nodes);
        for node in 0..nodes {
            say(&mut roster, node, "booted");
            say(&mut roster, node, "ready");
        }
        roster.start();
        orders(&mut roster);
        roster
    }

    #[test]
    fn commands_start_when_every_node_is_ready() {
        let mut roster = Roster::new(0..2);
        assert_eq!(say(&mut roster, 0, "booted"), ["0: boot 0"]);
        assert!(say(&mut roster, 0, "ready").is_empty());
        say(&mut roster, 1, "booted");
        assert!(!roster.is_ready());
        assert!(say(&mut roster, 1, "ready").is_empty() && roster.is_ready());
        roster.start();
        assert_eq!(orders(&mut roster), ["0: start", "1: start"]);
    }

    #[test]
    fn commands_that_have_ended_can_run_again() {
        let mut roster = running(1);
        say(&mut roster, 0, "exit 3");
        roster.on_drained(0);
        roster.on_drained(0);
        assert!(roster.is_over());
        roster.start();
        assert_eq!(orders(&mut roster), ["0: start"]);
        assert!(!roster.is_over());
        assert_eq!(roster.outcome(), Outcome::Success);
    }

    #[test]
    fn the_run_ends_with_the_first_failure_once_all_output_is_in() {
        let mut roster = running(3);
        say(&mut roster, 2, "exit 3");
        say(&mut roster, 0, "exit 9");
        assert_eq!(
            say(&mut roster, 1, "exit 0"),
            ["0: drain", "1: drain", "2: drain"]
        );
        for node in [0, 0, 1, 1, 2, 2] {
            assert!(!roster.is_over());
            roster.on_drained(node);
        }
        assert!(roster.is_over());
        assert_eq!(roster.outcome(), Outcome::CommandFailed(3));
    }

    #[test]
    fn a_splat_outranks_what_follows_from_it() {
        let mut roster = running(2);
        roster.record(Outcome::GuestFailed);
        say(&mut roster, 0, "exit 9");
        roster.abort(Outcome::TimedOut);
        assert_eq!(roster.outcome(), Outcome::GuestFailed);
    }

    #[test]
    fn a_vf_is_brought_up_once_its_pf_is_ready() {
        let mut roster = Roster::new([0, 1, 1].into_iter());
        assert!(say(&mut roster, 2, "booted").is_empty());
        assert_eq!(say(&mut roster, 1, "booted"), ["1: boot 0"]);
        assert_eq!(say(&mut roster, 1, "ready"), ["2: boot 0"]);
        assert_eq!(say(&mut roster, 2, "booted"), ["2: boot 1"]);
    }

    #[test]
    fn the_barrier_can_be_used_again() {
        let mut roster = running(2);
        for _ in 0..2 {
            assert!(say(&mut roster, 1, "barrier 8").is_empty());
            let passed = ["0: barrier 7 passed", "1: barrier 8 passed"];
            assert_eq!(say(&mut roster, 0, "barrier 7"), passed);
        }
    }

    #[test]
    fn the_barrier_fails_for_a_node_that_cannot_come() {
        let mut roster = running(2);
        say(&mut roster, 0, "barrier 7");
        assert_eq!(
            say(&mut roster, 1, "exit 0"),
            ["0: barrier 7 node1 has ended its command"]
        );

        let mut roster = running(2);
        roster.on_death(1, Outcome::Broken);
        assert_eq!(
            say(&mut roster, 0, "barrier 7"),
            ["0: barrier 7 node1 has died"]
        );
        assert!(!roster.is_over());
    }

    #[test]
    fn the_barrier_bounds_its_queue() {
        let mut roster = running(2);
        for _ in 0..MOST_WAITERS {
            assert!(say(&mut roster, 0, "barrier 7").is_empty());
        }
        assert!(say(&mut roster, 0, "barrier 7")[0].contains("waiting already"));
    }

    #[test]
    fn a_reboot_waits_for_the_output_and_runs_the_command_again() {
        let mut roster = running(2);
        assert_eq!(say(&mut roster, 1, "reboot"), ["1: drain"]);
        roster.on_drained(1);
        assert!(orders(&mut roster).is_empty());
        roster.on_drained(1);
        assert_eq!(orders(&mut roster), ["1: reset"]);
        assert!(say(&mut roster, 0, "exit 0").is_empty());
        assert_eq!(say(&mut roster, 1, "booted"), ["1: boot 1"]);
        assert_eq!(say(&mut roster, 1, "ready"), ["1: start"]);
    }

    #[test]
    fn a_death_before_the_start_ends_the_run() {
        let mut roster = Roster::new(0..2);
        say(&mut roster, 0, "booted");
        say(&mut roster, 0, "ready");
        roster.on_death(1, Outcome::Broken);
        assert!(roster.is_over());
        assert!(orders(&mut roster).is_empty());
    }
}
