//! One running guest: its QEMU, and the threads that turn what it says into events.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use anyhow::{Context, Result};
use hcasim::daemon::Controller;
use nix::sys::socket::{MsgFlags, send};

use super::output::{self, Relay};
use super::process::Tethered;
use super::protocol::{Order, Report};
use super::symbols::Symboliser;
use super::{Card, GdbSocket, Guests, initramfs, network, qemu};

/// `loglevel` lets splats through, and little else. An oops ends the node, where it would leave a
/// command hanging. The timer check and the TSC watchdog misfire on a busy host. The rest is
/// for speed.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 loglevel=5 printk.time=1 oops=panic no_timer_check \
                                tsc=reliable mitigations=off cryptomgr.notests noreplace-smp";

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

/// A QEMU command line, with the descriptors that it names. Nothing in it has a name in the file
/// system that a crash could leave behind.
struct Machine {
    command: Command,
    fds: Vec<OwnedFd>,
}

impl Machine {
    fn new(guests: &Guests, node: usize) -> Self {
        let mut command = guests.qemus[node].bare_machine();
        command
            .args(guests.accel.arguments())
            .args(["-smp", &guests.cpus.to_string()]);
        Self {
            command,
            fds: Vec::new(),
        }
    }

    fn add(&mut self, flag: &str, value: impl AsRef<std::ffi::OsStr>) {
        self.command.arg(flag).arg(value);
    }

    fn inherit(&mut self, fd: OwnedFd) -> RawFd {
        let number = fd.as_raw_fd();
        self.fds.push(fd);
        number
    }

    fn boot(&mut self, guests: &Guests, node: usize, initramfs: OwnedFd) {
        let initramfs = self.inherit(initramfs);
        self.add("-kernel", &guests.software[node].kernel.image);
        self.add("-initrd", format!("/proc/self/fd/{initramfs}"));
        let parameters = guests.seats.module_parameters(node, guests.cpus);
        let mut arguments = vec![KERNEL_ARGUMENTS];
        arguments.extend(parameters.as_deref());
        arguments.extend(guests.iommu.then_some("intel_iommu=on iommu.strict=1"));
        arguments.extend(guests.kmemleak.then_some("kmemleak=on"));
        // gdb takes the kernel's addresses from vmlinux.
        arguments.extend(guests.gdb.contains_key(&node).then_some("nokaslr"));
        arguments.push(&guests.append);
        self.add("-append", arguments.join(" "));
    }

    fn add_gdb(&mut self, socket: &GdbSocket) -> io::Result<()> {
        let listener = self.inherit(socket.handle()?);
        self.add(
            "-chardev",
            format!("socket,id=gdb,fd={listener},server=on,wait=off"),
        );
        self.add("-gdb", "chardev:gdb");
        self.command.args(socket.wait.then_some("-S"));
        Ok(())
    }

    fn add_storage(&mut self, guests: &Guests, node: usize) {
        for (number, disk) in guests.software[node].disks.iter().enumerate() {
            let drive = format!("if=none,id=disk{number},format=raw,readonly=on,file=");
            self.add("-drive", qemu::option(&drive, disk.as_os_str()));
            self.add("-device", format!("virtio-blk-pci,drive=disk{number}"));
        }
        let share = "local,id=share,security_model=none,multidevs=remap,path=";
        self.add(
            "-fsdev",
            qemu::option(share, guests.share.path().as_os_str()),
        );
        self.add("-device", "virtio-9p-pci,fsdev=share,mount_tag=share");
    }

    fn add_nic(&mut self, node: usize, cable: OwnedFd) {
        let cable = self.inherit(cable);
        let mac = network::mac_address(node);
        self.add(
            "-netdev",
            format!("dgram,id=net,local.type=fd,local.str={cable}"),
        );
        self.add(
            "-device",
            format!("virtio-net-pci,netdev=net,mac={mac},romfile="),
        );
    }

    fn add_stream(&mut self, id: &str, device: &str) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let theirs = self.inherit(theirs.into());
        self.add("-chardev", format!("socket,id={id},fd={theirs}"));
        self.add("-device", format!("{device},chardev={id}"));
        Ok(ours)
    }

    fn add_card(&mut self, guests: &Guests, node: usize, card: OwnedFd) -> Result<()> {
        let card = format!("/proc/self/fd/{}", self.inherit(card));
        let memory = format!("{}M", guests.memory_mib);
        let card = Card {
            attach: guests.qemus[node].attach,
            socket: card.as_ref(),
            vfs: guests.seats.vfs_below(node),
            iommu: guests.iommu,
            slot: None,
        };
        self.command.args(card.arguments(&memory)?);
        Ok(())
    }

    /// Returns QEMU, and what it prints.
    fn spawn(mut self) -> io::Result<(Tethered, io::PipeReader)> {
        let (reader, writer) = io::pipe()?;
        self.command.stdout(writer.try_clone()?).stderr(writer);
        log::debug!("starting {:?}", self.command);
        Ok((Tethered::spawn(self.command, self.fds)?, reader))
    }
}
