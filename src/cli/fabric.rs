//! The options that describe a fabric, and the files that they name.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::Args;
use hcasim::fabric::{Fabric, Policy, Topology};
use hcasim::hca::{Link, Profile};
use hcasim::lab::{Capture, Scenario};

use super::{refuse, refuse_file};
use crate::vm::SubnetManager;

const LARGEST_FILE: u64 = 64 << 20;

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

    /// Partitions, and how the firmware and the SA behave
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,

    /// Write every packet to this pcapng file, for Wireshark
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
}

impl FabricOptions {
    pub fn build(&self) -> (Fabric, SubnetManager) {
        let nodes = self.nodes.into();
        let bad_count = |error| refuse(format_args!("invalid value for '-n <N>': {error}"));
        let topology = match &self.topology {
            Some(path) => parse(path, &read(path), Topology::parse),
            None => Topology::star(nodes).unwrap_or_else(bad_count),
        };
        let scenario = self
            .scenario
            .as_ref()
            .map(|path| parse(path, &read(path), Scenario::parse))
            .unwrap_or_default();
        let mut fabric = Fabric::new(&topology, nodes)
            .unwrap_or_else(|error| refuse(format_args!("cannot place {nodes} guests: {error}")));
        let mut profile = Profile::default();
        if !self.link.is_empty() {
            profile.set_links(&self.link).unwrap_or_else(|error| {
                refuse(format_args!("invalid value for '--link <TYPE>': {error}"))
            });
        }
        (0..nodes).for_each(|node| {
            fabric.card_mut(node).set_profile(&profile);
            fabric
                .card_mut(node)
                .set_block_loopback(scenario.block_loopback)
        });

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
            capture.attach(&mut fabric);
        }
        (fabric, sm)
    }
}

pub fn read(path: &Path) -> String {
    let mut bytes = Vec::new();
    if let Err(error) =
        File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
    {
        refuse_file(path, error);
    }
    if bytes.len() as u64 > LARGEST_FILE {
        refuse_file(path, "a topology or scenario is limited to 64 MiB");
    }
    encoding_rs::UTF_8.decode(&bytes).0.into_owned()
}

pub fn parse<T, E: Display>(path: &Path, text: &str, parse: fn(&str) -> Result<T, E>) -> T {
    parse(text).unwrap_or_else(|error| refuse_file(path, error))
}
