//! Arguments, messages and exit statuses.

mod check;
mod ctl;
mod doctor;
mod fabric;
mod run;
mod serve;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::vm::{Cache, Image, Package, Qemu};
use fabric::FabricOptions;

/// The status for when hcasim itself could not do the job; `git bisect run` takes it as "skip".
const CANNOT_RUN: u8 = 125;
/// For a bad file too.
const BAD_USAGE: u8 = 2;

/// A ConnectX-3 InfiniBand card, and the fabric behind it, for QEMU guests.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Boot guests on a fabric, and run a command on every one
    Run(run::Options),
    /// Offer cards to QEMUs that you start, and print their arguments
    Serve(serve::Options),
    /// Look into, or change, a running fabric
    Ctl(ctl::Options),
    /// Validate a topology or a scenario
    Check(check::Options),
    /// Build QEMU and the guest image now rather than on first use, and print QEMU's path
    Prepare(ImageOptions),
    /// Say what is installed, what is missing and how to get it
    Doctor,
}

#[derive(Args)]
struct ImageOptions {
    /// More Debian packages for the guest image
    #[arg(long, value_name = "PKG,…", value_delimiter = ',')]
    install: Vec<Package>,
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    start_logging(if matches!(command, Command::Serve(_)) {
        "warn,hcasim=info"
    } else {
        "warn,hcasim::vm=info"
    });
    let result = match command {
        Command::Run(options) => run::run(options),
        Command::Serve(options) => serve::serve(&options),
        Command::Prepare(options) => prepare(&options),
        Command::Ctl(options) => ctl::ctl(options),
        Command::Check(options) => check::check(&options),
        Command::Doctor => doctor::doctor(),
    };
    result.unwrap_or_else(|error| {
        log::error!("{error:#}");
        ExitCode::from(CANNOT_RUN)
    })
}

fn prepare(options: &ImageOptions) -> Result<ExitCode> {
    let cache = Cache::of_user()?;
    let qemu = Qemu::find_or_build(&cache)?;
    Image::get_or_build(&cache, &options.install)?;
    writeln!(io::stdout(), "{}", qemu.path().display())?;
    Ok(ExitCode::SUCCESS)
}

fn start_logging(default_filter: &str) {
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("HCASIM_LOG", default_filter))
        .format(|out, record| writeln!(out, "hcasim: {}", record.args()))
        .init();
}

/// Exits as for any other bad usage.
fn refuse(reason: impl std::fmt::Display) -> ! {
    Cli::command()
        .error(ErrorKind::ValueValidation, reason)
        .exit()
}

fn refuse_file(path: &std::path::Path, reason: impl std::fmt::Display) -> ! {
    log::error!("{}: {reason}", path.display());
    std::process::exit(BAD_USAGE.into())
}
