//! Keeping a guest's register accesses to its share of the engine's time.
//!
//! The fabric counts its own work. A command cannot be cut short, and some take milliseconds, such
//! as making a CQ of four million entries. So the engine times them.

use std::time::Duration;

/// What one guest's accesses may take before the fabric has a turn.
pub(super) const SLICE: Duration = Duration::from_micros(20);
/// After accesses that took longer than this, the guest rests.
const LONG: Duration = Duration::from_micros(100);
/// The engine itself may have been stopped, as in a debugger.
const LONGEST: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
pub(super) struct Pace {
    rests_until: Duration,
}

impl Pace {
    /// The end of the rest that the guest is in, during which its accesses wait.
    pub fn rest(self, now: Duration) -> Option<Duration> {
        (now < self.rests_until).then_some(self.rests_until)
    }

    /// The guest rests as long as it took, and as long again for each other guest that is
    /// resting. So k such guests leave at least 1/(k + 1) of the time to the rest.
    pub fn after(began: Duration, now: Duration, resting: impl FnOnce() -> usize) -> Self {
        let took = now.saturating_sub(began);
        if took <= LONG {
            return Self::default();
        }
        let shares = u32::try_from(resting() + 1).unwrap_or(u32::MAX);
        Self {
            rests_until: now + took.min(LONGEST) * shares,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guests_with_slow_commands_leave_a_share_to_the_rest() {
        const STEP: Duration = Duration::from_millis(1);
        for greedy in [1, 2, 5] {
            let (mut paces, mut now, mut free) = (vec![Pace::default(); greedy], STEP, 0);
            while now < 60_000 * STEP {
                let Some(next) = paces.iter().position(|pace| pace.rest(now).is_none()) else {
                    (now, free) = (now + STEP, free + 1);
                    continue;
                };
                let began = now;
                now += 30 * STEP;
                let resting = paces.iter().filter_map(|pace| pace.rest(began)).count();
                paces[next] = Pace::after(began, now, || resting);
            }
            assert!(
                free * (greedy + 1) >= 59_000,
                "{greedy} guests left {free} ms"
            );
        }
    }

    #[test]
    fn ordinary_accesses_cost_no_rest() {
        let pace = Pace::after(Duration::ZERO, 2 * SLICE, || 9);
        assert_eq!(pace.rest(2 * SLICE), None);
    }
}
