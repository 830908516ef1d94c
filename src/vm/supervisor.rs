//! Keeping a fabric and its guests going: what the nodes say comes in, and orders go out.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::Result;
use hcasim::daemon::Daemon;
use hcasim::fabric::Fabric;
use hcasim::lab::Lab;
use signal_hook::consts::{SIGHUP, SIGINT, SIGPIPE, SIGTERM};
use signal_hook::iterator::Signals;

use super::console::{Console, Line};
use super::daemon::start_daemon;
use super::network::Switch;
use super::node::{Event, Node};
use super::protocol::{Order, Report};
use super::roster::{Outcome, Roster};
use super::{Guests, terminal};

/// How often deadlines and the daemon's health are looked at.
const TICK: Duration = Duration::from_millis(250);
/// A guest that hangs on its way up is given up on after this long, and more for each node.
const BOOT_LIMIT: Duration = Duration::from_secs(240);
const BOOT_LIMIT_PER_NODE: Duration = Duration::from_secs(30);

enum Message {
    Node(usize, Event),
    Signal(i32),
}

impl From<(usize, Event)> for Message {
    fn from((node, event): (usize, Event)) -> Self {
        Self::Node(node, event)
    }
}

/// Where signals and the nodes' events arrive. It outlasts a boot, so that no signal is lost between two.
pub struct Inbox {
    sender: SyncSender<Message>,
    messages: Receiver<Message>,
}

impl Inbox {
    pub fn new() -> Result<Self> {
        let (sender, messages) = mpsc::sync_channel(256);
        let (mut signals, forward) = (Signals::new([SIGINT, SIGTERM, SIGHUP])?, sender.clone());
        thread::spawn(move || {
            signals
                .forever()
                .try_for_each(|n| forward.send(Message::Signal(n)).ok())
        });
        Ok(Self { sender, messages })
    }
}

pub struct Supervisor<'a> {
    lab: Lab,
    quiet: bool,
    has_debugger: bool,
    inbox: &'a Inbox,
    nodes: Vec<Node>,
    pub consoles: Vec<Console>,
    pub roster: Roster,
    /// Nodes that have yet to send [`Event::Gone`].
    present: usize,
    terminal: Option<terminal::Attached>,
    all_were_up: Instant,
    _switch: Switch,
    /// Until the end.
    pub daemon: Option<Daemon>,
}

impl<'a> Supervisor<'a> {
    /// Starts the fabric and the QEMUs.
    pub fn boot(fabric: Fabric, guests: &Guests, inbox: &'a Inbox) -> Result<Self> {
        guests.lab.set_booting(true);
        let (daemon, cards) = start_daemon(fabric, guests)?;
        let (switch, cables) = Switch::start(guests.nodes)?;
        let nodes = (cards.into_iter().zip(cables).enumerate())
            .map(|(index, (card, cable))| {
                Node::start(
                    guests,
                    index,
                    card,
                    cable,
                    daemon.controller(),
                    &inbox.sender,
                )
            })
            .collect::<Result<_>>()?;
        Ok(Self {
            lab: guests.lab.clone(),
            quiet: guests.quiet,
            has_debugger: !guests.gdb.is_empty(),
            inbox,
            nodes,
            consoles: (0..guests.nodes).map(|_| Console::default()).collect(),
            roster: Roster::new(guests.seats.all().iter().map(|seat| seat.node)),
            present: guests.nodes,
            terminal: None,
            all_were_up: Instant::now(),
            _switch: switch,
            daemon: Some(daemon),
        })
    }

    /// Goes on until `is_done`, or until the run is aborted. Returns false if `limit` ran out first.
    pub fn wait(
        &mut self,
        limit: Option<Duration>,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<bool> {
        let boot_limit = BOOT_LIMIT + BOOT_LIMIT_PER_NODE * u32::try_from(self.nodes.len())?;
        let began = Instant::now();
        while !is_done(self) && !self.roster.is_aborted() {
            if limit.is_some_and(|limit| began.elapsed() >= limit) {
                return Ok(false);
            }
            if let Ok(message) = self.inbox.messages.recv_timeout(TICK) {
                self.handle(message)?;
                self.send_orders()?;
            }
            if !self.daemon.as_ref().is_some_and(Daemon::is_running) {
                self.roster.abort(Outcome::Broken);
            }
            match self.roster.awaited() {
                None => self.all_were_up = Instant::now(),
                // A debugger may hold a guest for as long as it likes.
                Some(_) if self.has_debugger => {}
                Some((node, outcome)) if self.all_were_up.elapsed() >= boot_limit => {
                    log::error!("node{node} did not come up in {} s", boot_limit.as_secs());
                    self.roster.abort(outcome);
                }
                Some(_) => {}
            }
        }
        Ok(true)
    }

    /// Runs the job on nodes that are ready, or that have ended it.
    pub fn start_commands(&mut self) -> Result<()> {
        self.lab.set_booting(false);
        self.roster.start();
        self.send_orders()
    }

    pub fn order_all(&self, order: &Order) {
        self.nodes.iter().for_each(|node| node.order(order));
    }

    /// Kills the QEMUs, takes in what they had sent, and stops the fabric.
    pub fn end(&mut self) -> Result<()> {
        for node in &mut self.nodes {
            node.end()?;
        }
        self.terminal = None;
        // After a signal, output that nobody reads must not keep hcasim alive.
        while self.present > 0 && !matches!(self.roster.outcome(), Outcome::Signalled(_)) {
            match self.inbox.messages.recv()? {
                Message::Node(_, Event::Gone) => self.present -= 1,
                message => self.handle(message)?,
            }
        }
        if let Some(Err(error)) = self.daemon.take().map(Daemon::stop) {
            log::error!("the fabric failed: {error:#}");
            self.roster.record(Outcome::Broken);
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
            Event::Output(lines) => self.consoles[node].keep(&lines),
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
        let level = if kind == Line::Ordinary || self.quiet {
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
}
