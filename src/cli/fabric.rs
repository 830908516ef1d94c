//! The options that describe a fabric.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::Args;
use clap::builder::FalseyValueParser;
use hcasim::daemon::{Daemon, Uplink};
use hcasim::fabric::{Fabric, Policy, Topology};
use hcasim::hca::{Link, Profile};
use hcasim::lab::trace::{Filter, Trace};
use hcasim::lab::{Capture, Lab, Scenario};

use super::files::{parse, read};
use super::{CANNOT_RUN, profile, refuse, refuse_file};
use crate::vm::{StartDaemon, SubnetManager};

#[derive(Args)]
pub struct FabricOptions {
    /// Cards with a guest; without a topology, port 1 of each is on one switch
    #[arg(short = 'n', value_name = "N", default_value_t = 2)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub nodes: u16,

    /// ibnetdiscover output or an ibsim net file; guests take its first N CAs
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,

    /// Who manages the subnet [default: builtin, or opensm where there is no switch]
    #[arg(long)]
    sm: Option<SubnetManager>,

    /// The link layer of every port, or of each, as in ib,eth [default: the profile's, ib]
    #[arg(long, value_name = "TYPE", value_delimiter = ',', ignore_case = true)]
    link: Vec<Link>,

    /// Join the Ethernet switch to a TAP device, or to a QEMU or another hcasim on a unix socket
    #[arg(long, value_name = "tap:NAME|listen:PATH|connect:PATH")]
    pub uplink: Option<Uplink>,

    /// Tells this fabric's GUIDs, MACs and addresses (10.20.ID.x) from those beyond its uplink
    #[arg(long, value_name = "ID", default_value_t = 0)]
    pub host_id: u8,

    /// SR-IOV virtual functions of each card, up to 63 [default: the profile's, 0]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..=63))]
    vfs: Option<u8>,

    /// Which card to be: connectx3, connectx3-pro or a file [default: the scenario's, or connectx3]
    #[arg(long, value_name = "NAME|FILE")]
    pub profile: Option<PathBuf>,

    /// Changes to the profile, partitions and fault rules
    #[arg(long, value_name = "FILE")]
    pub scenario: Option<PathBuf>,

    /// Write every packet to this pcapng file, for Wireshark
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,

    /// Write what the cards do to this file, decoded, as JSON Lines
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// Kinds of record and FIELD=VALUE terms, such as command,reply,node=0 [default: all but packet and interrupt]
    #[arg(long, value_name = "FILTER", requires = "trace")]
    trace_filter: Option<Filter>,

    /// Exit with 1 if a driver breaks the card's contract
    #[arg(long)]
    pub strict: bool,

    /// Let the daemon's threads make any system call, as a profiler or an unusual C library may need
    #[arg(long, env = "HCASIM_NO_SECCOMP", value_parser = FalseyValueParser::new())]
    no_seccomp: bool,

    /// The capture or the trace could not be written to its end.
    #[arg(skip)]
    is_cut_short: Arc<AtomicBool>,
}

impl FabricOptions {
    pub fn build(&self) -> (Fabric, Lab, SubnetManager) {
        let nodes = self.nodes.into();
        let bad_count = |error| refuse(format_args!("invalid value for '-n <N>': {error}"));
        let mut topology = match &self.topology {
            Some(path) => parse(path, &read(path), Topology::parse),
            None => Topology::star(nodes).unwrap_or_else(bad_count),
        };
        topology.set_host_id(self.host_id);
        let scenario = self
            .scenario
            .as_ref()
            .map(|path| parse(path, &read(path), Scenario::parse))
            .unwrap_or_default();
        let mut fabric = Fabric::new(&topology, nodes)
            .unwrap_or_else(|error| refuse(format_args!("cannot place {nodes} guests: {error}")));
        let profile = self.profile(&scenario);
        for node in 0..nodes {
            let card = fabric.card_mut(node);
            card.set_profile(&profile);
            card.set_block_loopback(scenario.block_loopback);
        }
        let lab = Lab::default();
        if let (Err(error), Some(path)) =
            (lab.add_rules(&mut fabric, scenario.rules), &self.scenario)
        {
            refuse_file(path, error);
        }

        let sm = self.sm.unwrap_or(if topology.switches() > 0 {
            SubnetManager::Builtin
        } else {
            SubnetManager::Opensm
        });
        if sm == SubnetManager::Builtin {
            fabric
                .start_subnet_manager(scenario.policy)
                .unwrap_or_else(|error| refuse(error));
        } else if scenario.policy != Policy::default() {
            refuse(
                "a scenario's partitions and [sa] settings are for the built-in SM; use --sm builtin, or configure OpenSM itself",
            );
        }
        if let Some(path) = &self.capture {
            let capture = Capture::create(path).unwrap_or_else(|error| refuse_file(path, error));
            capture
                .flag_failure(self.is_cut_short.clone())
                .attach(&mut fabric);
        }
        if let Some(path) = &self.trace {
            let trace = Trace::create(path, self.trace_filter.clone().unwrap_or_default());
            let trace = trace.unwrap_or_else(|error| refuse_file(path, error));
            lab.set_trace(&mut fabric, trace.flag_failure(self.is_cut_short.clone()));
        }
        (fabric, lab, sm)
    }

    pub fn start_daemon(&self) -> StartDaemon {
        if self.no_seccomp {
            Daemon::with_lab
        } else {
            Daemon::confined
        }
    }

    /// The exit status if all else went well.
    pub fn status_of_files(&self) -> u8 {
        if !self.is_cut_short.load(Ordering::Relaxed) {
            return 0;
        }
        // The error itself may be hours back.
        log::error!("the capture or the trace is incomplete, since a write failed");
        CANNOT_RUN
    }

    /// Has later fabrics built with no trace and no capture. Returns whether there was either.
    pub fn stop_watching(&mut self) -> bool {
        self.trace.take().or(self.capture.take()).is_some()
    }

    fn profile(&self, scenario: &Scenario) -> Profile {
        let mut profile = match (&self.profile, &self.scenario) {
            (Some(name), _) => profile::find(name, Path::new("")),
            (None, Some(path)) => profile::of_scenario(scenario, path),
            (None, None) => Profile::default(),
        };
        scenario.override_profile(&mut profile);
        if !self.link.is_empty() {
            profile.set_links(&self.link).unwrap_or_else(|error| {
                refuse(format_args!("invalid value for '--link <TYPE>': {error}"))
            });
        }
        if let Some(vfs) = self.vfs {
            profile
                .set("pci", "vfs", i64::from(vfs).into())
                .unwrap_or_else(|error| {
                    refuse(format_args!("invalid value for '--vfs <N>': {error}"))
                });
        }
        profile
    }
}

/// Says what the rules did. Returns whether violations fail the run.
pub fn conclude(lab: &Lab, strict: bool) -> bool {
    lab.report();
    let violations = if strict { lab.violations() } else { Vec::new() };
    for row in &violations {
        let text = |key| row[key].as_str().unwrap_or_default();
        log::error!(
            "--strict: {} had {} of this driver violation: {}",
            text("node"),
            row["count"],
            text("first")
        );
    }
    !violations.is_empty()
}
