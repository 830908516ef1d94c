//! `hcasim run`.

use std::collections::HashMap;
use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use hcasim::fabric::Fabric;

use super::fabric::conclude;
use super::software::{PerNode, Prepared, any_path, per_node, require_node};
use super::{CANNOT_RUN, FabricOptions, SoftwareOptions, refuse};
use crate::vm::{self, Accel, Cache, GdbSocket, Guests, Job, Outcome, Seats, Share};

/// The kernel silently cuts its command line at 2048 bytes, and hcasim needs some of them.
const LONGEST_APPEND: usize = 1800;
const LONGEST_SCRIPT: usize = 1 << 20;
/// A VF that is probed takes most of this, for IPoIB's buffers on its two ports.
const MIB_PER_VF: u64 = 128;
const MEMORY_MIB: std::ops::RangeInclusive<u64> = 256..=512 << 10;

const AFTER_HELP: &str = "\
Examples:
  hcasim run -- ibstat
  hcasim run -n 4 --timeout 600 -- ./test.sh
  hcasim run --append mlx4_core.msi_x=0
  hcasim run --kernel node1=6.1 -- ./test.sh
  hcasim run --attach vfio-user -- ibstat
  hcasim run --vfs 4 --vf-guest node0 -- ibstat
  git bisect run hcasim run --kernel . --build -- ./test.sh

Exit status:
  the first non-zero status of CMD, or
  1    a kernel oops, BUG or WARNING; a driver that did not bind; a port that stayed down;
       with --strict, a driver violation
  2    bad usage, or a bad file
  124  --timeout ran out
  125  hcasim could not run the test, or a node's QEMU died; or all went well, but
       --capture or --trace could not be written to the end";

/// What `run` and `sweep` both take.
#[derive(Args)]
pub struct Setup {
    #[command(flatten)]
    pub fabric: FabricOptions,

    /// Keep the fabric's sockets here, for `hcasim ctl`
    #[arg(long)]
    dir: Option<PathBuf>,

    /// Leave the mlx4 modules unloaded
    #[arg(long)]
    no_load: bool,

    /// More kernel command line, such as module parameters; may be repeated
    #[arg(long, value_name = "ARGS")]
    append: Vec<String>,

    #[command(flatten)]
    software: SoftwareOptions,

    /// Give each guest an IOMMU, and report the card's DMA to what is not mapped there
    #[arg(long)]
    iommu: bool,

    /// Look for leaked kernel memory when CMD has ended; needs a kernel with kmemleak
    #[arg(long)]
    kmemleak: bool,

    /// Each guest's memory, such as 512M or 2G [default: 1G, and 128M more for each of --vfs]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory_mib)]
    memory: Option<u64>,

    /// Each guest's CPUs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..))]
    cpus: u8,

    /// What runs the guests' code [default: kvm if it proves to work, else tcg]
    #[arg(long, env = "HCASIM_ACCEL")]
    accel: Option<Accel>,
}

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Options {
    #[command(flatten)]
    setup: Setup,

    /// Add a node whose guest has this card's last free VF; may be repeated
    #[arg(long, value_name = "nodeN", value_parser = parse_node)]
    vf_guest: Vec<u8>,

    /// Let gdb attach to node 0, or to the named node, on this unix socket; may be repeated
    #[arg(long, value_name = "[nodeN=]SOCKET", value_parser = per_node(any_path))]
    gdb: Vec<PerNode<PathBuf>>,

    /// Hold the nodes that --gdb names before their first instruction, until gdb continues them
    #[arg(long, requires = "gdb")]
    gdb_wait: bool,

    /// Give up this long after the guests are started
    #[arg(long, value_name = "SECS", value_parser = value_parser!(u64).range(1..))]
    timeout: Option<u64>,

    /// The command for every node [default: a shell on node 0]
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let nodes = usize::from(options.setup.fabric.nodes) + options.vf_guest.len();
    let gdb_paths = gdb_paths(&options.gdb, nodes);
    let (fabric, mut guests) = prepare(&options.setup, &options.vf_guest, options.command)?;
    for (node, path) in gdb_paths {
        guests
            .gdb
            .insert(node, GdbSocket::bind(path, options.gdb_wait)?);
    }
    guests.timeout = options.timeout.map(Duration::from_secs);
    let outcome = vm::run(fabric, &guests, &Cache::of_user()?.root().join("logs"))?;
    let is_violated = conclude(&guests.lab, options.setup.fabric.strict);
    let of_files = options.setup.fabric.status_of_files();
    Ok(ExitCode::from(match outcome {
        Outcome::Success if is_violated => 1,
        Outcome::Success => of_files,
        Outcome::CommandFailed(status) => status,
        Outcome::GuestFailed => 1,
        Outcome::TimedOut => 124,
        Outcome::Broken => CANNOT_RUN,
        Outcome::Signalled(signal) => 128 + signal,
    }))
}

/// Builds the fabric, and whatever the guests need that the cache lacks.
pub fn prepare(
    options: &Setup,
    vf_guests: &[u8],
    command: Vec<OsString>,
) -> Result<(Fabric, Guests)> {
    let (mut fabric, lab, subnet_manager) = options.fabric.build();
    let seats = seats(&mut fabric, vf_guests);
    let port = |node| {
        let port = fabric
            .cabled_port(node)
            .or((subnet_manager == vm::SubnetManager::None).then_some(1));
        port.unwrap_or_else(|| {
            refuse(format_args!(
                "guest {node} takes a CA that has no cable, so its port cannot come up"
            ))
        })
    };
    let ports = (0..fabric.cards()).map(port).collect();
    let append = options.append.join(" ");
    if append.len() > LONGEST_APPEND {
        refuse(format_args!(
            "--append takes at most {LONGEST_APPEND} bytes in all"
        ));
    }
    let directory = env::current_dir().context("cannot find the working directory")?;
    let share = Share::new(directory).unwrap_or_else(|error| refuse(error));
    let job = job(command)?;

    let cache = Cache::of_user()?;
    let nodes = seats.all().len();
    let vfs = fabric.card_mut(0).vfs();
    options.software.attach.check(nodes, vfs, options.iommu);
    let Prepared {
        qemus,
        image,
        software,
    } = options.software.prepare(&cache, nodes)?;
    let guests = Guests {
        nodes,
        seats,
        accel: options
            .accel
            .map_or_else(|| Accel::detect(&cache, &qemus[0], &image), Ok)?,
        qemus,
        iommu: options.iommu,
        image,
        software,
        kmemleak: options.kmemleak,
        gdb: HashMap::new(),
        memory_mib: options.memory.unwrap_or(1024 + MIB_PER_VF * u64::from(vfs)),
        cpus: options.cpus,
        append,
        share,
        load_driver: !options.no_load,
        subnet_manager,
        ports,
        socket_dir: options.dir.clone(),
        uplink: options.fabric.uplink.clone(),
        host_id: options.fabric.host_id,
        start_daemon: options.fabric.start_daemon(),
        ctl: super::ctl::for_guest,
        lab,
        job,
        quiet: false,
        timeout: None,
    };
    Ok((fabric, guests))
}

fn seats(fabric: &mut Fabric, vf_guests: &[u8]) -> Seats {
    let (cards, vfs) = (fabric.cards(), fabric.card_mut(0).vfs());
    let mut seats = Seats::new(cards, vfs);
    for card in vf_guests.iter().copied().map(usize::from) {
        require_node("--vf-guest", card, cards);
        if seats.lend(card).is_none() {
            refuse(format_args!(
                "--vf-guest asks node{card} for more VFs than its {vfs}; raise --vfs"
            ));
        }
    }
    seats
}

fn parse_node(text: &str) -> Result<u8> {
    let lower = text.to_ascii_lowercase();
    let number = lower.strip_prefix("node").unwrap_or(&lower).parse();
    number
        .ok()
        .context("give a node that has a card, such as node0")
}

fn gdb_paths(options: &[PerNode<PathBuf>], nodes: usize) -> HashMap<usize, &PathBuf> {
    let mut paths = HashMap::new();
    for option in options {
        let node = option.node.unwrap_or(0).into();
        require_node("--gdb", node, nodes);
        if paths.insert(node, &option.value).is_some() {
            refuse(format_args!("--gdb gives node{node} two sockets"));
        }
    }
    paths
}

fn job(command: Vec<OsString>) -> Result<Job> {
    if !command.is_empty() {
        return Ok(Job::Command(command));
    }
    if io::stdin().is_terminal() {
        return Ok(Job::Shell);
    }
    let mut script = Vec::new();
    let mut input = io::stdin().take(LONGEST_SCRIPT as u64 + 1);
    input
        .read_to_end(&mut script)
        .context("cannot read the script on standard input")?;
    if script.len() > LONGEST_SCRIPT {
        refuse(
            "a script on standard input is limited to 1 MiB; put it in a file and name it as CMD",
        );
    }
    Ok(Job::Script(script))
}

fn parse_memory_mib(text: &str) -> Result<u64> {
    let sizes = parse_size::Config::new()
        .with_binary()
        .with_default_factor(1 << 20);
    let mib = sizes
        .parse_size(text)
        .map(|bytes| bytes >> 20)
        .unwrap_or_default();
    ensure!(MEMORY_MIB.contains(&mib), "give a size from 256M to 512G");
    Ok(mib)
}
