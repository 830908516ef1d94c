//! Running a job on a fabric's guests, from their boot to their end.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result};
use hcasim::daemon::Daemon;
use hcasim::fabric::Fabric;
use hcasim::lab::Lab;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use signal_hook::consts::{SIGHUP, SIGINT, SIGPIPE, SIGTERM};
use signal_hook::iterator::Signals;

use super::console::{Console, Line};
use super::ctl::CtlHandler;
use super::network::Switch;
use super::node::{Event, Node};
use super::protocol::{Order, Report};
use super::roster::{Outcome, Roster};
use super::{Accel, GdbSocket, Image, Qemu, Share, Software, terminal};

/// How often deadlines and the daemon's health are looked at.
const TICK: Duration = Duration::from_millis(250);
/// A guest that hangs on its way up is given up on after this long, and more for each node.
const BOOT_LIMIT: Duration = Duration::from_secs(240);
const BOOT_LIMIT_PER_NODE: Duration = Duration::from_secs(30);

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

pub struct Guests {
    pub nodes: usize,
    pub qemu: Qemu,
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
    /// The port that each node waits for, and puts its address on.
    pub ports: Vec<u8>,
    pub socket_dir: Option<PathBuf>,
    pub ctl: CtlHandler,
    pub lab: Lab,
    pub job: Job,
    pub timeout: Option<Duration>,
}

/// Runs the job. If it fails, the console logs go in a new directory under `logs`.
pub fn run(fabric: Fabric, guests: &Guests, logs: &Path) -> Result<Outcome> {
    let (sender, messages) = mpsc::sync_channel(256);
    forward_signals(sender.clone())?;
    let (daemon, cards) = start_daemon(fabric, guests)?;
    let (_switch, cables) = Switch::start(guests.nodes)?;
    let nodes = (cards.into_iter().zip(cables).enumerate())
        .map(|(index, (card, cable))| {
            Node::start(guests, index, card, cable, daemon.controller(), &sender)
        })
        .collect::<Result<_>>()?;

    let mut supervisor = Supervisor {
        nodes,
        consoles: (0..guests.nodes).map(|_| Console::default()).collect(),
        roster: Roster::new(guests.nodes),
        messages,
        present: guests.nodes,
        terminal: None,
    };
    supervisor.supervise(&daemon, guests)?;
    supervisor.end_nodes()?;
    if let Err(error) = daemon.stop() {
        log::error!("the fabric failed: {error:#}");
        supervisor.roster.record(Outcome::Broken);
    }

    let outcome = supervisor.roster.outcome();
    if outcome != Outcome::Success {
        match supervisor.save_consoles(logs) {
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
fn start_daemon(fabric: Fabric, guests: &Guests) -> Result<(Daemon, Vec<OwnedFd>)> {
    let dir = tempfile::Builder::new().prefix("hcasim-").tempdir()?;
    let daemon = Daemon::with_lab(
        fabric,
        guests.lab.clone(),
        guests.socket_dir.as_deref().unwrap_or(dir.path()),
    )?;
    let handle = |node| {
        open(
            daemon.socket(node),
            OFlag::O_PATH | OFlag::O_CLOEXEC,
            Mode::empty(),
        )
    };
    let cards = (0..guests.nodes)
        .map(handle)
        .collect::<nix::Result<_>>()
        .context("cannot open a card's socket")?;
    Ok((daemon, cards))
}

enum Message {
    Node(usize, Event),
    Signal(i32),
}

impl From<(usize, Event)> for Message {
    fn from((node, event): (usize, Event)) -> Self {
        Self::Node(node, event)
    }
}

fn forward_signals(sender: SyncSender<Message>) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    thread::spawn(move || {
        signals
            .forever()
            .try_for_each(|n| sender.send(Message::Signal(n)).ok())
    });
    Ok(())
}

struct Supervisor {
    nodes: Vec<Node>,
    consoles: Vec<Console>,
    roster: Roster,
    messages: Receiver<Message>,
    /// Nodes that have yet to send [`Event::Gone`].
    present: usize,
    terminal: Option<terminal::Attached>,
}

impl Supervisor {
    fn supervise(&mut self, daemon: &Daemon, guests: &Guests) -> Result<()> {
        let boot_limit = BOOT_LIMIT + BOOT_LIMIT_PER_NODE * u32::try_from(self.nodes.len())?;
        let began = Instant::now();
        let mut all_were_up = began;
        while !self.roster.is_over() {
            if let Ok(message) = self.messages.recv_timeout(TICK) {
                self.handle(message)?;
                self.send_orders()?;
            }
            if !daemon.is_running() {
                self.roster.abort(Outcome::Broken);
            }
            if let Some(timeout) = guests.timeout.filter(|&timeout| began.elapsed() >= timeout) {
                log::error!("timed out after {} s", timeout.as_secs());
                self.roster.abort(Outcome::TimedOut);
            }
            match self.roster.awaited() {
                None => all_were_up = Instant::now(),
                // A debugger may hold a guest for as long as it likes.
                Some(_) if !guests.gdb.is_empty() => {}
                Some((node, outcome)) if all_were_up.elapsed() >= boot_limit => {
                    log::error!("node{node} did not come up in {} s", boot_limit.as_secs());
                    self.roster.abort(outcome);
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Kills the QEMUs, and takes in what they had sent.
    fn end_nodes(&mut self) -> Result<()> {
        for node in &mut self.nodes {
            node.end()?;
        }
        self.terminal = None;
        // After a signal, output that nobody reads must not keep hcasim alive.
        while self.present > 0 && !matches!(self.roster.outcome(), Outcome::Signalled(_)) {
            match self.messages.recv()? {
                Message::Node(_, Event::Gone) => self.present -= 1,
                message => self.handle(message)?,
            }
        }
        Ok(())
    }

    fn handle(&mut self, message: Message) -> Result<()> {
        let (node, event) = match message {
            Message::Node(node, event) => (node, event),
            Message::Signal(number) => {
                self.roster.abort(Outcome::Signalled(number.try_into()?));
                return Ok(());
            }
        };
        match event {
            Event::Report(report) => {
                log::debug!("node{node}: {report:?}");
                if let Report::Failed(reason) | Report::Broken(reason) = &report {
                    log::error!("node{node}: {reason}");
                }
                self.roster.on_report(node, &report);
            }
            Event::Console(line) => self.on_console(node, &line)?,
            Event::Drained => self.roster.on_drained(node),
            Event::OutputFailed(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                self.handle(Message::Signal(SIGPIPE))?;
            }
            Event::OutputFailed(error) => {
                log::error!("cannot write node{node}'s output: {error}");
                self.roster.abort(Outcome::Broken);
            }
            Event::Gone => {
                self.present -= 1;
                if !self.roster.is_dead(node) {
                    log::error!(
                        "node{node} is lost: its QEMU ended ({})",
                        self.nodes[node].end()?
                    );
                    self.roster.on_death(node, Outcome::Broken);
                }
            }
        }
        Ok(())
    }

    fn on_console(&mut self, node: usize, line: &str) -> Result<()> {
        let kind = self.consoles[node].push(line);
        let level = if kind == Line::Ordinary {
            log::Level::Debug
        } else {
            log::Level::Error
        };
        log::log!(level, "node{node}: {line}");
        match kind {
            Line::Ordinary | Line::SplatBody => {}
            Line::SplatOpening => self.roster.record(Outcome::GuestFailed),
            Line::EndOfPanic => {
                self.nodes[node].end()?;
                self.roster.on_death(node, Outcome::GuestFailed);
            }
        }
        Ok(())
    }

    fn send_orders(&mut self) -> Result<()> {
        for (index, order) in self.roster.take_orders() {
            let node = &mut self.nodes[index];
            if let Some(guest) = node.terminal.take_if(|_| order == Order::Start) {
                self.terminal = Some(terminal::Attached::new(guest)?);
            }
            node.order(&order);
        }
        Ok(())
    }

    fn save_consoles(&mut self, logs: &Path) -> io::Result<PathBuf> {
        fs::create_dir_all(logs)?;
        let dir = tempfile::Builder::new()
            .prefix("run-")
            .tempdir_in(logs)?
            .keep();
        for (node, console) in self.consoles.iter_mut().enumerate() {
            fs::write(dir.join(format!("node{node}.log")), console.log())?;
        }
        Ok(dir)
    }
}
