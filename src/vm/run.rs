//! Running a job on a fabric's guests, from their boot to their end.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::Result;
use hcasim::fabric::Fabric;

use super::Guests;
use super::roster::Outcome;
use super::supervisor::{Inbox, Supervisor};

/// Runs the job. If it fails, the console logs go in a new directory under `logs`.
pub fn run(fabric: Fabric, guests: &Guests, logs: &Path) -> Result<Outcome> {
    let inbox = Inbox::new()?;
    let mut supervisor = Supervisor::boot(fabric, guests, &inbox)?;
    let began = Instant::now();
    let limit = |timeout: Duration| timeout.saturating_sub(began.elapsed());
    let mut is_in_time = supervisor.wait(guests.timeout.map(limit), |own| own.roster.is_ready())?;
    if is_in_time {
        supervisor.start_commands()?;
        is_in_time = supervisor.wait(guests.timeout.map(limit), |own| own.roster.is_over())?;
    }
    if let Some(timeout) = guests.timeout.filter(|_| !is_in_time) {
        log::error!("timed out after {} s", timeout.as_secs());
        supervisor.roster.abort(Outcome::TimedOut);
    }
    supervisor.end()?;

    let outcome = supervisor.roster.outcome();
    if outcome != Outcome::Success {
        match save_consoles(&mut supervisor, logs) {
            Ok(dir) => log::info!("the console logs are in {}", dir.display()),
            Err(error) => log::warn!(
                "cannot keep the console logs in {}: {error}",
                logs.display()
            ),
        }
    }
    Ok(outcome)
}

fn save_consoles(supervisor: &mut Supervisor, logs: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(logs)?;
    let dir = tempfile::Builder::new()
        .prefix("run-")
        .tempdir_in(logs)?
        .keep();
    for (node, console) in supervisor.consoles.iter_mut().enumerate() {
        fs::write(dir.join(format!("node{node}.log")), console.take_log())?;
    }
    Ok(dir)
}
