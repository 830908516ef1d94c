//! Each node's initramfs: Debian's boot files, the agent and the node's settings.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use cpio::newc::{self, Builder};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::network;
use crate::vm::link::{self, Settings, Variable};
use crate::vm::{Guests, Job, Root, SubnetManager};

const DIRECTORY: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;
const DATA: u32 = 0o100_644;
const LINK: u32 = 0o120_777;

const AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent"));
const AGENT_PATH: &[u8] = b"/run/hcasim/agent";

/// The agent copies `overlay` over the root file system.
const DIRECTORIES: [&str; 10] = [
    "run",
    "run/hcasim",
    "run/hcasim/modules",
    "run/hcasim/overlay",
    "run/hcasim/overlay/etc",
    "run/hcasim/overlay/etc/ssh",
    "run/hcasim/overlay/etc/ssh/ssh_config.d",
    "run/hcasim/overlay/usr",
    "run/hcasim/overlay/usr/local",
    "run/hcasim/overlay/usr/local/bin",
];

/// In `/run/hcasim`.
const FILES: [(&str, u32, &[u8]); 10] = [
    ("agent", PROGRAM, AGENT),
    (
        "replace-modules",
        PROGRAM,
        include_bytes!("guest/replace-modules"),
    ),
    ("sshd_config", DATA, include_bytes!("guest/sshd_config")),
    (
        "overlay/etc/ssh/ssh_config.d/hcasim.conf",
        DATA,
        include_bytes!("guest/ssh_config"),
    ),
    (
        "overlay/usr/local/bin/hcasim-ctl",
        PROGRAM,
        include_bytes!("guest/hcasim-ctl"),
    ),
    (
        "overlay/usr/local/bin/hcasim-mark",
        PROGRAM,
        include_bytes!("guest/hcasim-mark"),
    ),
    ("overlay/usr/local/bin/hcasim-barrier", LINK, AGENT_PATH),
    ("overlay/usr/local/bin/hcasim-wait-port", LINK, AGENT_PATH),
    ("overlay/usr/local/bin/hcasim-kmemleak", LINK, AGENT_PATH),
    ("overlay/usr/local/bin/reboot", LINK, AGENT_PATH),
];

/// Builds the archive in memory, where a crash cannot leave it behind.
pub fn build(guests: &Guests, node: usize) -> Result<File> {
    let mut archive = BufWriter::new(File::from(memfd_create(
        "initramfs",
        MFdFlags::MFD_CLOEXEC,
    )?));
    // The kernel unpacks one archive after another.
    io::copy(&mut File::open(&guests.image.boot_archive)?, &mut archive)?;

    let mut add = |path: &str, mode: u32, contents: &[u8]| -> Result<()> {
        let mut entry = Builder::new(path)
            .mode(mode)
            .write(&mut archive, contents.len().try_into()?);
        entry.write_all(contents)?;
        entry.finish()?;
        Ok(())
    };
    for path in DIRECTORIES {
        add(path, DIRECTORY, &[])?;
    }
    add("init", LINK, AGENT_PATH)?;
    let hosts = network::hosts(guests.host_id, guests.nodes);
    let (name, settings) = (
        format!("node{node}\n"),
        link::frame(&settings(guests, node)),
    );
    let own = [
        ("overlay/etc/hosts", DATA, hosts.as_bytes()),
        ("overlay/etc/hostname", DATA, name.as_bytes()),
        ("settings", DATA, &settings),
    ];
    for (path, mode, contents) in FILES.into_iter().chain(own) {
        add(&format!("run/hcasim/{path}"), mode, contents)?;
    }

    let software = &guests.software[node];
    if let Some(dir) = &software.kernel.early_modules {
        for file in fs::read_dir(dir)? {
            let file = file?;
            let path = format!("modules/{}", file.file_name().display());
            add(&path, DATA, &fs::read(file.path())?)?;
        }
    }
    let mut list = String::new();
    for module in &software.modules {
        let path = format!("run/hcasim/modules/{}.ko", module.name);
        add(&path, DATA, &module.contents)?;
        list += &format!("{} {}\n", module.name, module.depends);
    }
    add("run/hcasim/modules/list", DATA, list.as_bytes())?;

    if let Job::Script(script) = &guests.job {
        add("run/hcasim/script", DATA, script)?;
    }

    newc::trailer(&mut archive)?;
    Ok(archive.into_inner()?)
}

fn settings(guests: &Guests, node: usize) -> Settings {
    let variable = |(name, value)| Variable { name, value };
    Settings {
        node,
        nodes: guests.nodes,
        management_address: network::management_address(node).to_bits(),
        ib_address: network::ib_address(guests.host_id, node).to_bits(),
        port: guests.ports[guests.seats.all()[node].node],
        vfs: guests.seats.vfs_below(node),
        kept_vfs: guests.seats.kept(node).min(guests.seats.vfs_below(node)),
        load_driver: guests.load_driver,
        waits_for_port: guests.load_driver && guests.subnet_manager != SubnetManager::None,
        runs_opensm: guests.subnet_manager == SubnetManager::Opensm && node == 0,
        kmemleak: guests.kmemleak,
        has_coverage: guests.coverage.is_some(),
        iommu: guests.iommu,
        has_debugger: guests.gdb.contains_key(&node),
        has_host_root: guests.root == Root::Host,
        shares: guests.shares.mounts(),
        directory: guests.shares.working_directory().into(),
        variables: guests.variables.iter().cloned().map(variable).collect(),
    }
}
