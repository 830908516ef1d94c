//! `hcasim serve`.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use clap::Args;
use hcasim::daemon::Daemon;
use hcasim::hca::Function;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::fabric::{FabricOptions, conclude};
use crate::vm::card_arguments;

const TICK: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    fabric: FabricOptions,

    /// Where the sockets go; made if it does not exist
    #[arg(long)]
    dir: PathBuf,
}

pub fn serve(options: &Options) -> Result<ExitCode> {
    let (mut fabric, lab, _) = options.fabric.build();
    let vfs = fabric.card_mut(0).vfs();
    let dir = path::absolute(&options.dir)?;
    fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    let mut daemon = Daemon::with_lab(fabric, lab.clone(), &dir)?;
    if let Some(uplink) = &options.fabric.uplink {
        daemon.open_uplink(uplink)?;
    }

    for (seat, socket) in daemon.sockets() {
        let vfs = if seat.function == Function::PF {
            vfs
        } else {
            0
        };
        let arguments = card_arguments("1G", socket, vfs);
        let quoted = shlex::bytes::try_join(arguments.iter().map(|word| word.as_bytes()))?;
        io::stdout().write_all(&[format!("{seat}: ").as_bytes(), &quoted, b"\n"].concat())?;
    }
    log::info!("give these arguments to the QEMU that `hcasim prepare` names; Ctrl-C stops");

    while daemon.is_running() && signals.pending().next().is_none() {
        thread::sleep(TICK);
    }
    daemon.stop()?;
    Ok(u8::from(conclude(&lab, options.fabric.strict)).into())
}
