//! The options that describe a fabric.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use clap::Args;
use clap::builder::FalseyValueParser;
use hcasim::daemon::{Listeners, Uplink};
use hcasim::fabric::{Fabric, Policy, Topology};
use hcasim::hca::{Doorbells, Link, Profile, ViolationKind};
use hcasim::lab::{Excuses, Faults, Lab, Scenario};

use super::software::{PerNode, any_path, per_node, pick, require_node};
use super::watchers::Watchers;
use crate::cli::text::claims::Claims;
use crate::cli::text::files::{parse, read};
use crate::cli::{CANNOT_RUN, profile, refuse, refuse_file};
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
    uplink: Option<Uplink>,

    /// Tells this fabric's GUIDs, MACs and addresses (10.20.ID.x) from those beyond its uplink
    #[arg(long, value_name = "ID", default_value_t = 0)]
    pub host_id: u8,

    /// SR-IOV virtual functions of each card, up to 63 [default: the profile's, 0]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..=63))]
    vfs: Option<u8>,

    /// What a ConnectX-5 tells its driver to wait for a command [default: the profile's; the driver then waits 60]
    #[arg(long, value_name = "SECS", value_parser = clap::value_parser!(u16).range(1..))]
    pub command_timeout: Option<u16>,

    /// Which card to be: connectx3, connectx3-pro, connectx5 or a file; may be repeated [default: the scenario's, or connectx3]
    #[arg(long, value_name = "[nodeN=]NAME|FILE", value_parser = per_node(any_path))]
    profile: Vec<PerNode<PathBuf>>,

    /// Changes to the profile, partitions and fault rules
    #[arg(long, value_name = "FILE")]
    pub scenario: Option<PathBuf>,

    /// How long packets take on the cables that a scenario's [[link]] does not name
    #[arg(long, default_value = "instant", ignore_case = true)]
    timing: Timing,

    /// How the cards learn of doorbells; fast needs --attach vhost-user
    #[arg(long, default_value = "checked", ignore_case = true)]
    pub doorbells: Doorbells,

    #[command(flatten)]
    pub watchers: Watchers,

    /// Driver violations that do not fail the run; may be repeated
    #[arg(long, value_name = "VIOLATION,…", value_delimiter = ',')]
    allow: Vec<ViolationKind>,

    /// Excuse no driver violation, whatever --allow, the scenario or a sweep's failed command says
    #[arg(long)]
    pub strict: bool,

    /// Let the daemon's threads make any system call, as a profiler or an unusual C library may need
    #[arg(long, env = "HCASIM_NO_SECCOMP", value_parser = FalseyValueParser::new())]
    no_seccomp: bool,

    #[arg(skip)]
    files: OnceLock<Files>,

    #[arg(skip)]
    has_started: Arc<AtomicBool>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Timing {
    /// No time
    Instant,
    /// Each cable carries no more than its nominal rate
    Nominal,
}

/// What the options name. Each is read once, since it may be a pipe, or be edited during a sweep.
struct Files {
    topology: Topology,
    scenario_text: Option<String>,
    scenario: Scenario,
    /// By node.
    profiles: Vec<Profile>,
}

impl FabricOptions {
    /// A new fabric at each call. Exits if the options or their files are bad. It writes no file.
    pub fn build(&self) -> (Fabric, Lab, SubnetManager) {
        let nodes = self.nodes.into();
        let Files {
            topology,
            scenario,
            profiles,
            ..
        } = self.files();
        let mut fabric = Fabric::with_profiles(topology, profiles)
            .unwrap_or_else(|error| refuse(format_args!("cannot place {nodes} guests: {error}")));
        for node in 0..nodes {
            let card = fabric.card_mut(node);
            card.set_block_loopback(scenario.block_loopback);
            card.set_doorbells(self.doorbells);
        }
        let lab = Lab::default();
        if self.timing == Timing::Nominal {
            fabric.hold_links_to_nominal_rates();
        }
        // So that no timer that is to wait for the guests starts now.
        lab.set_booting(true);
        if let (Err(error), Some(path)) = (
            lab.add_rules(&mut fabric, scenario.rules.clone())
                .and_then(|_| scenario.time_links(&mut fabric)),
            &self.scenario,
        ) {
            refuse_file(path, error);
        }

        let has_virtual_ports = profiles.iter().any(Profile::has_virtual_ports);
        let sm = self.sm.unwrap_or(if topology.switches() > 0 {
            SubnetManager::Builtin
        } else {
            SubnetManager::Opensm
        });
        if sm == SubnetManager::Opensm && has_virtual_ports {
            refuse(
                "OpenSM does not know a ConnectX-5's VFs on InfiniBand; use --sm builtin and a topology with a switch, or --link eth",
            );
        }
        if sm == SubnetManager::Builtin {
            fabric
                .start_subnet_manager(scenario.policy.clone())
                .unwrap_or_else(|error| refuse(error));
        } else if scenario.policy != Policy::default() {
            refuse(
                "a scenario's partitions and [sa] settings are for the built-in SM; use --sm builtin, or configure OpenSM itself",
            );
        }
        (fabric, lab, sm)
    }

    /// The same, for guests that know their SM already.
    pub fn build_with_lab(&self) -> (Fabric, Lab) {
        let (fabric, lab, _) = self.build();
        (fabric, lab)
    }

    /// Whether two fabrics of these options would want the same socket or device.
    pub fn is_exclusive(&self) -> bool {
        self.uplink.is_some()
    }

    /// Starts daemons, with their uplink. The first fabric alone gets the trace and the capture,
    /// whose files are opened only once its sockets are there.
    ///
    /// Call it before signals are caught, since it waits for the readers of named pipes.
    pub fn start_daemon(&self, vcpus: Option<usize>) -> StartDaemon {
        let (watchers, has_started) = (self.watchers.clone(), self.has_started.clone());
        let (uplink, no_seccomp) = (self.uplink.clone(), self.no_seccomp);
        let pipes = Mutex::new(watchers.await_readers());
        Arc::new(move |mut fabric, lab, dir| {
            let mut listeners = Listeners::bind(&mut fabric, dir)?;
            if let Some(vcpus) = vcpus {
                listeners.expect_vcpus(vcpus);
            }
            if let Some(uplink) = &uplink {
                listeners.open_uplink(uplink)?;
            }
            if !has_started.swap(true, Ordering::Relaxed) {
                watchers.attach(&mut fabric, &lab)?;
                pipes.lock().unwrap_or_else(PoisonError::into_inner).clear();
            }
            match no_seccomp {
                true => listeners.serve(fabric, lab),
                false => listeners.serve_confined(fabric, lab),
            }
        })
    }

    /// Whether a daemon has got its sockets. Until then the run may be refused, and must spoil no file.
    pub fn has_started(&self) -> bool {
        self.has_started.load(Ordering::Relaxed)
    }

    pub fn excuses(&self) -> Excuses {
        let named = self
            .files()
            .scenario
            .allow
            .kinds()
            .chain(self.allow.iter().copied());
        named.filter(|_| !self.strict).collect()
    }

    pub fn scenario_text(&self) -> Option<&str> {
        self.files().scenario_text.as_deref()
    }

    /// Whether `--profile` chooses a card for the nodes that it does not name.
    pub fn has_common_profile(&self) -> bool {
        self.profile.iter().any(|given| given.node.is_none())
    }

    /// By node.
    pub fn cards(&self) -> &[Profile] {
        &self.files().profiles
    }

    /// The profile that the scenario names, if that is a file.
    pub fn scenario_profile(&self) -> Option<PathBuf> {
        let name = self.files().scenario.profile.as_ref()?;
        let path = self.scenario.as_ref()?.with_file_name(name);
        Profile::built_in(name).is_none().then_some(path)
    }

    pub fn claim(&self, claims: &mut Claims) {
        let is_file = |name: &PathBuf| name.to_str().and_then(Profile::built_in).is_none();
        for (role, path) in [
            ("the topology", self.topology.clone()),
            ("the scenario", self.scenario.clone()),
            ("the scenario's profile", self.scenario_profile()),
        ] {
            path.iter().for_each(|path| claims.input(role, path));
        }
        let profiles = self.profile.iter().map(|given| &given.value);
        (profiles.filter(|name| is_file(name))).for_each(|path| claims.input("the profile", path));
        self.watchers.claim(claims);
    }

    /// Says what the rules did, and what fails the run. Returns the exit status if all else went well.
    pub fn conclude(&self, lab: &Lab) -> u8 {
        let faults = lab.take_faults(&self.excuses());
        lab.report();
        complaints(&faults).for_each(|line| log::error!("{line}"));
        match (status_of(&faults), self.watchers.status()) {
            (0, status) | (status, _) => status,
        }
    }

    fn files(&self) -> &Files {
        self.files.get_or_init(|| {
            let bad_count = |error| refuse(format_args!("invalid value for '-n <N>': {error}"));
            let mut topology = match &self.topology {
                Some(path) => parse(path, &read(path), Topology::parse),
                None => Topology::star(self.nodes.into()).unwrap_or_else(bad_count),
            };
            topology.set_host_id(self.host_id);
            let scenario_text = self.scenario.as_deref().map(read);
            let scenario = (self.scenario.as_ref().zip(scenario_text.as_ref()))
                .map(|(path, text)| parse(path, text, Scenario::parse))
                .unwrap_or_default();
            Files {
                topology,
                scenario_text,
                profiles: self.profiles(&scenario),
                scenario,
            }
        })
    }

    /// By node. A file that several nodes share is read once, since it may be a pipe.
    fn profiles(&self, scenario: &Scenario) -> Vec<Profile> {
        let nodes = self.nodes.into();
        for node in self.profile.iter().filter_map(|given| given.node) {
            require_node("--profile", node.into(), nodes);
        }
        let mut known = HashMap::new();
        let profiles = Vec::from_iter((0..nodes).map(|node| {
            let entry = known.entry(pick(&self.profile, node));
            (entry.or_insert_with_key(|name| self.profile(name.as_deref(), scenario))).clone()
        }));
        if let Some(node) = profiles
            .iter()
            .position(|own| own.vfs() != profiles[0].vfs())
        {
            refuse(format_args!(
                "every card must have as many VFs, but node0 has {} and node{node} has {}",
                profiles[0].vfs(),
                profiles[node].vfs()
            ));
        }
        profiles
    }

    fn profile(&self, name: Option<&Path>, scenario: &Scenario) -> Profile {
        let mut profile = match (name, &self.scenario) {
            (Some(name), _) => profile::find(name, Path::new("")),
            (None, Some(path)) => profile::of_scenario(scenario, path),
            (None, None) => Profile::default(),
        };
        if let (Err(error), Some(path)) = (scenario.override_profile(&mut profile), &self.scenario)
        {
            refuse_file(path, error);
        }
        if !self.link.is_empty() {
            profile.set_links(&self.link).unwrap_or_else(|error| {
                refuse(format_args!("invalid value for '--link <TYPE>': {error}"))
            });
        }
        if let Some(seconds) = self.command_timeout {
            profile.set_command_timeout(seconds);
        }
        if let Some(vfs) = self.vfs {
            profile.set_vfs(vfs).unwrap_or_else(|error| {
                refuse(format_args!("invalid value for '--vfs <N>': {error}"))
            });
        }
        profile
    }
}

/// The exit status if all else went well.
pub fn status_of(faults: &Faults) -> u8 {
    match (faults.violations.is_empty(), faults.unfired.is_empty()) {
        (false, _) => 1,
        (true, false) => CANNOT_RUN,
        (true, true) => 0,
    }
}

/// A line for each fault.
pub fn complaints(faults: &Faults) -> impl Iterator<Item = String> {
    let unfired = (faults.unfired.iter())
        .map(|rule| format!("{rule}; a rule that need not fire takes `optional = true`"));
    (faults.violations.iter().map(ToString::to_string)).chain(unfired)
}
