//! Gives two cards firmware that no rule can express, and serves them to guests.
//!
//! `cargo run --example own_firmware DIR`. The sockets are those of `hcasim serve --dir DIR`, and
//! take the same QEMU arguments. The end of standard input stops it.

use std::path::PathBuf;
use std::{env, io};

use anyhow::{Context, Result};
use hcasim::daemon::Daemon;
use hcasim::fabric::{Fabric, Policy};
use hcasim::hca::hook::{Hook, Kind, Subject, Verdict};

/// The driver's `CMD_STAT_EXCEED_LIM`.
const EXCEED_LIM: u8 = 8;

/// Firmware that has room for only so many CQ entries in all, and gets none back.
struct LeakyCqMemory {
    free: u64,
}

impl Hook for LeakyCqMemory {
    fn wants(&self, kind: Kind) -> bool {
        kind == Kind::Command
    }

    // The names are those that `--trace` shows.
    fn see(&mut self, subject: &mut Subject) -> Verdict {
        if subject.get_name("command") != Some("SW2HW_CQ") {
            return Verdict::Pass;
        }
        let entries = 1 << subject.get("log_size").unwrap_or(0);
        let Some(rest) = self.free.checked_sub(entries) else {
            return Verdict::Fail(EXCEED_LIM);
        };
        self.free = rest;
        Verdict::Pass
    }
}

fn main() -> Result<()> {
    let dir = PathBuf::from(env::args_os().nth(1).context("give a directory")?);
    let mut fabric = Fabric::star(2)?;
    fabric.start_subnet_manager(Policy::default())?;
    for node in 0..fabric.cards() {
        fabric
            .card_mut(node)
            .add_hook(LeakyCqMemory { free: 1 << 16 });
    }
    let daemon = Daemon::start(fabric, &dir)?;
    for (seat, attach, socket) in daemon.sockets() {
        println!("{seat} over {attach:?}: {}", socket.display());
    }
    io::copy(&mut io::stdin(), &mut io::sink())?;
    daemon.stop()
}
