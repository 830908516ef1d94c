//! Starting hcasim and driving its guests, for the guest tests and the benchmark.
//!
//! Whatever goes wrong panics, with the output that explains it.

mod cluster;
mod session;

use std::thread;
use std::time::{Duration, Instant};

pub use cluster::{Cluster, Job};
pub use session::Session;

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(600);

/// Polls until `check` has an answer; `None` means that it hung.
fn poll<T>(mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Some(answer) = check() {
            return Some(answer);
        }
        thread::sleep(Duration::from_millis(20));
    }
    None
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn expect_status(self, want: i32) -> Self {
        assert_eq!(
            self.status,
            Some(want),
            "\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
