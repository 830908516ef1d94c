//! `hcasim sweep`.

mod evidence;
mod junit;
mod report;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::{Args, value_parser};
use hcasim::fabric::Fabric;
use hcasim::lab::sweep::{Failure, Plan, Selection};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::setup::{Setup, prepare};
use super::software::require_node;
use super::{CANNOT_RUN, refuse_file};
use crate::vm::Inbox;
use crate::vm::sweep::{Interrupted, Settings, Sweeper};
use evidence::Evidence;
use report::{Entry, Report};

const AFTER_HELP: &str = "\
Examples:
  hcasim sweep -n 1 --no-load --kernel ~/linux -- ./load-and-unload.sh
  hcasim sweep --only 'SW2HW_*' --per-command all --status EXCEED_LIM -- ./test.sh
  hcasim sweep --shard 2/8 --junit sweep.xml -- ./test.sh

Exit status:
  0    nothing was found
  1    a case ended in an oops, a warning, a hang or a leak; with --strict, in a driver violation
  2    bad usage, or a bad file
  125  hcasim could not run the sweep, or CMD does not pass when no command fails";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Options {
    #[command(flatten)]
    selection: Selection,

    /// What the commands fail with
    #[arg(long, default_value = "INTERNAL_ERR")]
    status: Failure,

    /// Make the clean run, and only print the cases
    #[arg(long, conflicts_with = "junit")]
    list: bool,

    /// Boot new guests for every case
    #[arg(long)]
    fresh: bool,

    /// A run of CMD that takes longer is a hang [default: 4 times the clean run, and 30 s]
    #[arg(long, value_name = "SECS", value_parser = value_parser!(u32).range(1..))]
    timeout: Option<u32>,

    /// Where each finding's scenario and log go
    #[arg(long, value_name = "DIR", default_value = "hcasim-sweep")]
    out: PathBuf,

    /// Write the results to this file as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,

    #[command(flatten)]
    setup: Setup,

    /// The workload for every node. It should clean up, and end, even when a step fails
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn sweep(mut options: Options) -> Result<ExitCode> {
    for &node in &options.selection.node {
        require_node("--node", node, options.setup.fabric.nodes.into());
    }
    let evidence = Evidence::new(&options);
    let junit = (options.junit.as_ref())
        .map(|path| File::create(path).unwrap_or_else(|error| refuse_file(path, error)));
    let (fabric, guests) = prepare(&options.setup, &[], options.command.clone())?;

    // A trace and a capture are of the clean run alone.
    let is_watched = options.setup.fabric.stop_watching();
    let settings = Settings {
        status: options.status,
        timeout: options.timeout.map(|secs| Duration::from_secs(secs.into())),
        fresh: options.fresh,
        strict: options.setup.fabric.strict,
    };
    let (began, inbox) = (Instant::now(), Inbox::new()?);
    let mut sweeper = Sweeper::new(guests, settings, &inbox, || {
        let (fabric, lab, _) = options.setup.fabric.build();
        (fabric, lab)
    });
    let (plan, commands, clean_time) =
        match plan(&mut sweeper, fabric, &options.selection, &evidence) {
            Ok(planned) => planned,
            Err(error) => {
                let status = complain(&error);
                junit.map_or(Ok(()), |file| junit::write_error(&error, file))?;
                return Ok(ExitCode::from(status));
            }
        };
    if options.list {
        let lines = plan.cases.iter().map(|case| format!("{case}\n"));
        io::stdout().write_all(String::from_iter(lines).as_bytes())?;
        return Ok(options.setup.fabric.status_of_files().into());
    }
    if is_watched {
        sweeper.shut_down()?;
    }

    let mut entries = Vec::new();
    let ending = run_cases(&mut sweeper, &plan, &evidence, &mut entries);
    let failure = ending.err().map(|error| complain(&error));
    let report = Report {
        plan,
        entries,
        status: options.status,
        commands,
        clean_time,
        time: began.elapsed(),
        boots: sweeper.boots,
    };
    let printed = write!(io::stdout(), "{report}");
    junit.map_or(Ok(()), |file| junit::write(&report, file))?;
    printed.context("cannot print the report")?;
    let of_files = options.setup.fabric.status_of_files();
    Ok(ExitCode::from(match failure {
        None | Some(CANNOT_RUN) if report.has_findings() => 1,
        status => status.unwrap_or(of_files),
    }))
}

/// Returns the exit status.
fn complain(error: &anyhow::Error) -> u8 {
    log::error!("{error:#}");
    error
        .downcast_ref()
        .map_or(CANNOT_RUN, |Interrupted(signal)| 128 + signal)
}

/// Makes the clean run. Also returns its number of commands, and its time.
fn plan(
    sweeper: &mut Sweeper,
    fabric: Fabric,
    selection: &Selection,
    evidence: &Evidence,
) -> Result<(Plan, u64, Duration)> {
    log::info!("recording a run in which no command fails");
    let (recording, clean) = sweeper.record(fabric)?;
    let log = evidence.keep_log("clean", &clean.log)?;
    let problem = match (clean.verdict.findings.first(), clean.status) {
        (None, Some(0)) => None,
        (Some(finding), _) => Some(finding.to_string()),
        (None, Some(status)) => Some(format!("CMD exits with {status}")),
        (None, None) => Some("CMD does not reach its end".to_owned()),
    };
    if let Some(problem) = problem {
        bail!(
            "the clean run must pass, but: {problem}; see {}",
            log.display()
        );
    }
    let (plan, commands) = (selection.plan(&recording), recording.total());
    if plan.cases.is_empty() && plan.elsewhere == 0 {
        bail!("there is nothing to fail: CMD caused {commands} commands, and none is selected");
    }
    Ok((plan, commands, clean.time))
}

fn run_cases(
    sweeper: &mut Sweeper,
    plan: &Plan,
    evidence: &Evidence,
    entries: &mut Vec<Entry>,
) -> Result<()> {
    let total = plan.cases.len();
    log::info!(
        "{total} cases; one that takes {} s is a hang",
        sweeper.limit().as_secs()
    );
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len}, {eta} left: {wide_msg}")?;
    let bar = ProgressBar::new(total as u64)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    for (number, case) in (1..).zip(&plan.cases) {
        bar.set_message(case.to_string());
        let trial = sweeper.try_case(case)?;
        let reproducer = evidence.keep(case, &trial, sweeper.limit_with_boot())?;
        let entry = Entry::new(case, trial, reproducer);
        // Where there is no terminal for the bar, these lines are the progress.
        bar.suspend(|| log::info!("[{number}/{total}] {case}: {}", entry.summary()));
        bar.inc(1);
        entries.push(entry);
    }
    sweeper.shut_down()
}
