//! One running guest: its QEMU, and the threads that turn what it says into events.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use anyhow::{Context, Result};
use hcasim::daemon::Controller;
use nix::sys::socket::{MsgFlags, send};

use super::machine::Machine;
use super::output::{self, Relay};
use super::process::Tethered;
use super::protocol::{Order, Report};
use super::symbols::Symboliser;
use super::{Guests, initramfs};

/// Lines.
const CONSOLE_BACKLOG: usize = 4096;

#[derive(Debug)]
pub enum Event {
    Report(Report),
    Console(String),
    /// Whole lines of the job's output, from quiet guests.
    Output(Vec<u8>),
    /// One of the two output streams has reached a drain mark.
    Drained,
    OutputFailed(io::Error),
    /// QEMU has ended, and everything that it sent has been passed on.
    Gone,
}

pub struct Node {
    qemu: Tethered,
    control: UnixStream,
    /// The guest's `hvc0`, if the job has a use for it.
    pub terminal: Option<UnixStream>,
}

impl Node {
    /// `card` is a handle on the daemon's socket, and `cable` leads to the management switch.
    pub fn start<T: From<(usize, Event)> + Send + 'static>(
        guests: &Guests,
        index: usize,
        card: OwnedFd,
        cable: OwnedFd,
        controller: Controller,
        events: &SyncSender<T>,
    ) -> Result<Self> {
        let mark = output::new_drain_mark();
        let mut machine = Machine::new(guests, index);
        machine.add("-name", format!("node{index}"));
        machine.boot(
            guests,
            index,
            initramfs::build(guests, index, &mark)?.into(),
        );
        machine.add_storage(guests, index);
        if let Some(socket) = guests.gdb.get(&index) {
            machine.add_gdb(socket)?;
        }
        machine.add_nic(index, cable);
        let console = machine.add_stream("console", "isa-serial")?;
        machine.add("-device", "virtio-serial-pci,max_ports=5");
        let control = machine.add_stream("control", "virtserialport,nr=1")?;
        let stdout = machine.add_stream("stdout", "virtserialport,nr=2")?;
        let stderr = machine.add_stream("stderr", "virtserialport,nr=3")?;
        let ctl = machine.add_stream("ctl", "virtserialport,nr=4")?;
        let terminal = (guests.job.has_terminal(index))
            .then(|| machine.add_stream("terminal", "virtconsole,nr=0"))
            .transpose()?;
        machine.add_card(guests, index, card)?;
        let (qemu, complaints) = machine.spawn().context("cannot start QEMU")?;

        let handler = guests.ctl;
        thread::spawn(move || super::ctl::serve(&ctl, &controller, handler));
        let events = events.clone();
        // A send fails only when the run is over.
        let notify = move |event| drop(events.send((index, event).into()));
        let quiet = guests.quiet;
        let prefix = if quiet {
            "> ".to_owned()
        } else if guests.nodes > 1 {
            format!("[node{index}] ")
        } else {
            String::new()
        };
        let reports = control.try_clone()?;
        let debug_files = guests.software[index].debug_files();
        thread::spawn(move || {
            thread::scope(|scope| {
                if quiet {
                    for stream in [stdout, stderr] {
                        scope.spawn(|| relay(stream, AsEvents(&notify), &prefix, &mark, &notify));
                    }
                } else {
                    scope.spawn(|| relay(stdout, io::stdout(), &prefix, &mark, &notify));
                    scope.spawn(|| relay(stderr, io::stderr(), &prefix, &mark, &notify));
                }
                // A guest drops what its console does not take at once, and symbolising is slow.
                let (queue, lines) = mpsc::sync_channel(CONSOLE_BACKLOG);
                scope.spawn(move || output::lines(console).try_for_each(|line| queue.send(line)));
                scope.spawn(|| {
                    let mut symboliser = Symboliser::new(debug_files);
                    let lines = lines.into_iter().map(|line| symboliser.annotate(line));
                    lines.map(Event::Console).for_each(&notify);
                });
                scope.spawn(|| {
                    output::lines(complaints).for_each(|line| log::warn!("node{index}: {line}"));
                });
                let reports = output::lines(reports).filter_map(|line| Report::parse(&line));
                reports.map(Event::Report).for_each(&notify);
            });
            notify(Event::Gone);
        });
        Ok(Self {
            qemu,
            control,
            terminal,
        })
    }

    pub fn order(&self, order: &Order) {
        // A guest that is dead or has stopped listening must not hold up the others.
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        if let Err(error) = send(
            self.control.as_raw_fd(),
            format!("{order}\n").as_bytes(),
            flags,
        ) {
            log::debug!("a guest did not take the order `{order}`: {error}");
        }
    }

    /// Kills QEMU if it still runs, and tells how it ended.
    pub fn end(&mut self) -> Result<ExitStatus> {
        self.qemu.end().context("cannot end QEMU")
    }
}

fn relay(source: impl Read, sink: impl Write, prefix: &str, mark: &str, notify: &impl Fn(Event)) {
    let relay = Relay::new(sink, prefix.to_owned());
    if let Err(error) = relay.copy(source, mark.as_bytes(), || notify(Event::Drained)) {
        notify(Event::OutputFailed(error));
    }
}

struct AsEvents<F>(F);

impl<F: Fn(Event)> Write for AsEvents<F> {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        self.0(Event::Output(lines.to_vec()));
        Ok(lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
