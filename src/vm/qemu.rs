//! Finding or building a QEMU that has the vhost-user PCI device.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};

use super::cache::{self, Cache, Entry};
use super::process::run_script;

static SOURCES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/qemu");
const BINARY: &str = "bin/qemu-system-x86_64";
const DEVICE: &str = "vhost-user-pcidev";
/// VFs need a bus with ARI to themselves. SeaBIOS does not count their BARs, so room is asked for:
/// 8 MiB for each of 64 functions. More would not fit below 4 GiB, and SeaBIOS would then put it
/// where an AMD CPU's addresses are reserved.
const ROOT_PORT: &str = "pcie-root-port,id=hca-port,chassis=1,hotplug=off,pref64-reserve=512M";
const CURE: &str = "unset HCASIM_QEMU and hcasim builds its own, or set it to the \
                    qemu-system-x86_64 that qemu/build.sh makes";

pub struct Qemu {
    path: PathBuf,
}

impl Qemu {
    /// The Debian packages that building QEMU needs.
    pub fn build_packages() -> impl Iterator<Item = &'static str> {
        let list = include_str!("../../qemu/packages.txt");
        list.lines()
            .filter(|line| !line.starts_with('#'))
            .flat_map(str::split_whitespace)
    }

    /// The QEMU that `HCASIM_QEMU` names, or else the one in the cache if it has been built.
    pub fn find(cache: &Cache) -> Result<Option<Self>> {
        let Some(name) = setting("HCASIM_QEMU") else {
            let entry = entry(cache)?;
            return Ok(entry.is_built().then(|| Self {
                path: entry.path().join(BINARY),
            }));
        };
        let path = which::which(&name).ok().with_context(|| {
            format!(
                "HCASIM_QEMU is {}, but there is no such program; {CURE}",
                name.display()
            )
        })?;
        let qemu = Self {
            path: path::absolute(path)?,
        };
        qemu.require_device()?;
        Ok(Some(qemu))
    }

    pub fn find_or_build(cache: &Cache) -> Result<Self> {
        if let Some(qemu) = Self::find(cache)? {
            return Ok(qemu);
        }
        let built = entry(cache)?
            .get_or_build(|out| {
                log::info!("building QEMU; this is done once, and takes a few minutes");
                run_script(&SOURCES, "build.sh", &[out.as_os_str()])
            })
            .context("cannot build QEMU (`hcasim doctor` lists the packages that it needs)")?;
        Ok(Self {
            path: built.join(BINARY),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A command for a machine with no devices but those that the caller adds.
    pub(super) fn bare_machine(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.args(["-nodefaults", "-no-user-config", "-display", "none"]);
        command.args(["-machine", "q35,sata=off,smbus=off,i8042=off,vmport=off"]);
        command.stdin(Stdio::null());
        command
    }

    fn require_device(&self) -> Result<()> {
        let path = self.path.display();
        let devices = Command::new(&self.path)
            .args(["-device", "help"])
            .stderr(Stdio::inherit())
            .output()
            .with_context(|| format!("cannot run {path} ({CURE})"))?;
        ensure!(
            String::from_utf8_lossy(&devices.stdout).contains(DEVICE),
            "{path} has no {DEVICE} device, which stock QEMU lacks; {CURE}"
        );
        Ok(())
    }
}

fn setting(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn entry(cache: &Cache) -> Result<Entry> {
    let tree = setting("QEMU_SRC")
        .map(path::absolute)
        .transpose()?
        .unwrap_or_default();
    let mut inputs = cache::contents(&SOURCES);
    inputs.push(tree.as_os_str().as_bytes());
    Ok(cache.entry("qemu", inputs))
}

/// The arguments that give a machine `memory` (in QEMU's notation) that the daemon can map, and
/// the function behind `socket`, which has `vfs` VFs.
pub fn card_arguments(memory: &str, socket: &Path, vfs: u8) -> Vec<OsString> {
    let mut arguments = vec![
        "-object".into(),
        format!("memory-backend-memfd,id=ram,size={memory},share=on").into(),
        "-machine".into(),
        "q35,memory-backend=ram".into(),
        "-chardev".into(),
        option("socket,id=hca,path=", socket.as_os_str()),
    ];
    let mut card = format!("{DEVICE},chardev=hca");
    if vfs > 0 {
        arguments.extend(["-device", ROOT_PORT].map(Into::into));
        card += ",bus=hca-port";
    }
    arguments.extend(["-device".into(), card.into()]);
    arguments
}

/// Appends `value` to the option list `head`. QEMU reads a doubled comma as a comma.
pub(super) fn option(head: &str, value: &OsStr) -> OsString {
    let pieces = Vec::from_iter(value.as_bytes().split(|&byte| byte == b','));
    OsString::from_vec([head.as_bytes(), &pieces.join(&b",,"[..])].concat())
}
