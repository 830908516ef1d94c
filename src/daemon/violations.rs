//! Logs a guest's driver violations, at a rate that cannot flood the log.

use std::time::Duration;

use crate::hca::Hca;
use crate::lab::Lab;

const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: u64 = 20;

pub(super) struct ViolationLog {
    node: usize,
    window_end: Duration,
    seen: u64,
}

impl ViolationLog {
    pub fn new(node: usize) -> Self {
        Self {
            node,
            window_end: Duration::ZERO,
            seen: 0,
        }
    }

    pub fn drain(&mut self, card: &mut Hca, lab: &Lab, now: Duration) {
        while let Some(report) = card.pop_report() {
            lab.note_violation(self.node, now, report);
            if self.admit(now) {
                log::warn!("node{}: driver violation: {report}", self.node);
            }
        }
    }

    fn admit(&mut self, now: Duration) -> bool {
        if now >= self.window_end {
            self.close_window();
            self.window_end = now + WINDOW;
        }
        self.seen += 1;
        self.seen <= LINES_PER_WINDOW
    }

    fn close_window(&mut self) {
        let hidden = std::mem::take(&mut self.seen).saturating_sub(LINES_PER_WINDOW);
        if hidden > 0 {
            log::warn!(
                "node{}: {hidden} more driver violations were not shown",
                self.node
            );
        }
    }
}

impl Drop for ViolationLog {
    fn drop(&mut self) {
        self.close_window();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_a_fixed_number_of_lines_in_each_window() {
        let mut log = ViolationLog::new(0);
        let mut lines = |now| (0..1000).map(|_| u64::from(log.admit(now))).sum::<u64>();
        assert_eq!(lines(Duration::ZERO), LINES_PER_WINDOW);
        assert_eq!(lines(WINDOW / 2), 0);
        assert_eq!(lines(WINDOW), LINES_PER_WINDOW);
    }
}
