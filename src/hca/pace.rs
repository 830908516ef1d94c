//! When a driver's probe has ended, as far as a card can tell.
//!
//! mlx4_ib sends INIT_PORT in the middle of its probe, and hears no event until the end of it. A real
//! link takes seconds to train, which hides that. An emulated CPU may be far slower, so here a link
//! waits until the probe's commands have stopped.

use std::time::Duration;

/// In units of the profile's `training_ms`: the longest silence that is waited for, and the longest
/// that each function may go on sending commands.
const LONGEST: u32 = 10;

pub(super) struct Pace {
    training: Duration,
    last_command: Duration,
    last_table_read: Option<Duration>,
    /// Spent on the P_Key and GUID tables, which a probe reads before it opens a port. That takes
    /// about twice as long as its longest pause afterwards, however slow the CPU is.
    reading: Duration,
}

impl Pace {
    pub fn new(training_ms: u16) -> Self {
        Self {
            training: Duration::from_millis(training_ms.into()),
            last_command: Duration::ZERO,
            last_table_read: None,
            reading: Duration::ZERO,
        }
    }

    pub fn note_command(&mut self, now: Duration) {
        self.last_command = now;
    }

    pub fn note_table_read(&mut self, now: Duration) {
        let gap = self
            .last_table_read
            .replace(now)
            .map(|last| now.saturating_sub(last));
        self.reading += gap.filter(|&gap| gap < self.training).unwrap_or_default();
        self.note_command(now);
    }

    /// The next probe is measured anew.
    pub fn note_close(&mut self) {
        self.reading = Duration::ZERO;
    }

    /// When the driver will have been quiet for a while, or have had time enough for so many functions.
    pub fn settles(&self, since: Duration, functions: u32) -> Duration {
        let quiet = (2 * self.reading).clamp(self.training, self.training * LONGEST);
        let latest = since + self.training * (LONGEST * functions - 1);
        self.last_command.min(latest) + quiet
    }
}
