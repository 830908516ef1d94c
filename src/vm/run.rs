//! Running a job on a fabric's guests, from their boot to their end.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, Result};
use hcasim::daemon::{Daemon, Uplink};
use hcasim::fabric::Fabric;
use hcasim::lab::Lab;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

use super::ctl::CtlHandler;
use super::roster::Outcome;
use super::supervisor::{Inbox, Supervisor};
use super::{Accel, GdbSocket, Image, Qemu, Seats, Share, Software, make_socket_dir};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum SubnetManager {
    /// hcasim's own, in a switch
    Builtin,
    /// The real OpenSM, in node 0
    Opensm,
    /// Nobody; neither a device nor an active port is demanded
    None,
}

pub enum Job {
    /// A command for every node.
    Command(Vec<OsString>),
    /// A shell on node 0, on the user's terminal.
    Shell,
    /// A shell script for node 0.
    Script(Vec<u8>),
}

impl Job {
    pub(super) fn has_terminal(&self, node: usize) -> bool {
        matches!(self, Self::Shell) && node == 0
    }
}

/// One of [`Daemon`]'s constructors.
pub type StartDaemon = fn(Fabric, Lab, &Path) -> Result<Daemon>;

pub struct Guests {
    pub nodes: usize,
    pub seats: Seats,
    /// For each node.
    pub qemus: Vec<Qemu>,
    pub iommu: bool,
    pub accel: Accel,
    pub image: Image,
    /// For each node.
    pub software: Vec<Arc<Software>>,
    /// Each node looks for leaks when its command has ended.
    pub kmemleak: bool,
    /// By node.
    pub gdb: HashMap<usize, GdbSocket>,
    pub memory_mib: u64,
    pub cpus: u8,
    pub append: String,
    pub share: Share,
    pub load_driver: bool,
    pub subnet_manager: SubnetManager,
    /// For each card, the port that its nodes wait for, and put their addresses on.
    pub ports: Vec<u8>,
    pub uplink: Option<Uplink>,
    /// The third byte of the addresses on the cards.
    pub host_id: u8,
    pub socket_dir: Option<PathBuf>,
    pub start_daemon: StartDaemon,
    pub ctl: CtlHandler,
    pub lab: Lab,
    pub job: Job,
    /// The job's output and the kernel's splats go in the console logs, and are not printed.
    pub quiet: bool,
    pub timeout: Option<Duration>,
}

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

/// Returns a handle on each card's socket. QEMU connects through that, so the sockets' names can go
/// at once, and not even SIGKILL leaves one behind.
pub(super) fn start_daemon(mut fabric: Fabric, guests: &Guests) -> Result<(Daemon, Vec<OwnedFd>)> {
    for seat in &guests.seats.all()[fabric.cards()..] {
        fabric.add_vf_guest(seat.node, seat.function);
    }
    let temporary = tempfile::Builder::new().prefix("hcasim-").tempdir()?;
    let dir = guests.socket_dir.as_deref().unwrap_or(temporary.path());
    make_socket_dir(dir)?;
    let mut daemon = (guests.start_daemon)(fabric, guests.lab.clone(), dir)?;
    if let Some(uplink) = &guests.uplink {
        daemon.open_uplink(uplink)?;
    }

    let handle = |(&seat, qemu): (_, &Qemu)| {
        let path = daemon
            .socket_of(seat, qemu.attach)
            .context("there is no such socket")?;
        anyhow::Ok(open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?)
    };
    let cards = (guests.seats.all().iter().zip(&guests.qemus).map(handle))
        .collect::<Result<_>>()
        .context("cannot open a card's socket")?;
    Ok((daemon, cards))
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
