//! The options that say what the guests run: QEMU, packages, kernels, modules and rdma-core.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use hcasim::daemon::Attach;

use super::refuse;
use crate::vm::{Cache, Choice, Image, Kernels, Package, Qemu, RdmaCore, Software, Source};

#[derive(Args)]
pub struct SoftwareOptions {
    #[command(flatten)]
    pub attach: AttachOptions,

    /// More Debian packages for the guest image
    #[arg(long, value_name = "PKG,…", value_delimiter = ',')]
    install: Vec<Package>,

    /// A Debian version (6.12.100) or series (6.1), a .deb, or a build tree; may be repeated
    #[arg(long, value_name = "[nodeN=]KERNEL", value_parser = per_node(Source::parse))]
    kernel: Vec<PerNode<Source>>,

    /// Run make in the kernel's build tree first; a failure gives 125
    #[arg(long)]
    build: bool,

    /// A module to use in place of the kernel's own; may be repeated
    #[arg(long, value_name = "[nodeN=]FILE.ko", value_parser = per_node(any_path))]
    module: Vec<PerNode<PathBuf>>,

    /// An rdma-core build directory, whose libraries and tools replace the stock ones
    #[arg(long, value_name = "[nodeN=]DIR", value_parser = per_node(RdmaCore::find))]
    rdma_core: Vec<PerNode<RdmaCore>>,
}

#[derive(Args)]
pub struct AttachOptions {
    /// How QEMU gets the card: vhost-user, or vfio-user for stock QEMU; may be repeated [default: vhost-user]
    #[arg(long, value_name = "[nodeN=]WAY", env = "HCASIM_ATTACH", value_parser = per_node(parse_attach))]
    attach: Vec<PerNode<Attach>>,
}

impl AttachOptions {
    pub fn of(&self, node: usize) -> Attach {
        pick(&self.attach, node).unwrap_or_default()
    }

    /// Exits if a node is to have what its way cannot give.
    pub fn check(&self, nodes: usize, vfs: u8, iommu: bool) {
        for node in self.attach.iter().filter_map(|way| way.node) {
            require_node("--attach", node.into(), nodes);
        }
        let lack = match (vfs, iommu) {
            _ if (0..nodes).all(|node| self.of(node) != Attach::VfioUser) => return,
            (0, false) => return,
            (0, true) => "--iommu, since its guest's RAM would be mapped page by page",
            _ => "virtual functions, since QEMU hides its SR-IOV capability",
        };
        refuse(format_args!(
            "a vfio-user card cannot have {lack}; use --attach vhost-user"
        ));
    }
}

fn parse_attach(text: &Path) -> Result<Attach> {
    Attach::from_str(&text.to_string_lossy(), true)
        .ok()
        .context("give vhost-user or vfio-user")
}

/// All that guests boot from.
pub struct Prepared {
    pub qemus: Vec<Qemu>,
    pub image: Image,
    pub software: Vec<Arc<Software>>,
}

impl SoftwareOptions {
    /// Builds or fetches whatever the cache lacks.
    pub fn prepare(&self, cache: &Cache, nodes: usize) -> Result<Prepared> {
        let choices = self.choices(nodes);
        let kernels = Kernels::get(cache, &choices, self.build)?;
        let mut qemus = Vec::<Qemu>::new();
        for attach in (0..nodes).map(|node| self.attach.of(node)) {
            let known = qemus.iter().find(|qemu| qemu.attach == attach).cloned();
            qemus.push(known.map_or_else(|| Qemu::get(cache, attach), Ok)?);
        }
        let image = Image::get_or_build(cache, &self.install)?;
        let software = Software::for_nodes(cache, &image, &kernels, &choices)?;
        Ok(Prepared {
            qemus,
            image,
            software,
        })
    }

    /// Enough nodes for every one that is named, and no fewer than a run has by default.
    pub fn nodes_named(&self) -> usize {
        self.named().map(|(_, node)| node + 1).fold(2, usize::max)
    }

    fn named(&self) -> impl Iterator<Item = (&str, usize)> {
        let kernels = self.kernel.iter().map(|value| ("--kernel", value.node));
        let modules = self.module.iter().map(|value| ("--module", value.node));
        let builds = self.rdma_core.iter().map(|v| ("--rdma-core", v.node));
        let ways = self.attach.attach.iter().map(|v| ("--attach", v.node));
        let all = kernels.chain(modules).chain(builds).chain(ways);
        all.filter_map(|(flag, node)| Some((flag, node?.into())))
    }

    fn choices(&self, nodes: usize) -> Vec<Choice> {
        for (flag, node) in self.named() {
            require_node(flag, node, nodes);
        }
        let is_tree = |kernel: &PerNode<_>| matches!(kernel.value, Source::Tree(_));
        if self.build && !self.kernel.iter().any(is_tree) {
            refuse("--build needs a --kernel that is a build tree");
        }
        let choice = |node| Choice {
            kernel: pick(&self.kernel, node),
            modules: (self.module.iter())
                .filter(|module| module.node.is_none_or(|only| usize::from(only) == node))
                .map(|module| module.value.clone())
                .collect(),
            rdma_core: pick(&self.rdma_core, node),
        };
        (0..nodes).map(choice).collect()
    }
}

/// An option's value, for the node in front of it if there is one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PerNode<T> {
    pub node: Option<u8>,
    pub value: T,
}

pub fn per_node<T: Clone + Send + Sync + 'static>(
    parse: fn(&Path) -> Result<T>,
) -> impl TypedValueParser<Value = PerNode<T>> {
    OsStringValueParser::new().try_map(move |text: OsString| {
        let (node, rest) = split_node(&text)?;
        ensure!(!rest.is_empty(), "the value is empty");
        let value = parse(rest.as_ref())?;
        Ok(PerNode { node, value })
    })
}

pub fn any_path(path: &Path) -> Result<PathBuf> {
    Ok(path.to_owned())
}

pub fn require_node(flag: &str, node: usize, nodes: usize) {
    if node >= nodes {
        refuse(format_args!(
            "{flag} names node{node}, but the last node is node{}",
            nodes - 1
        ));
    }
}

fn split_node(text: &OsStr) -> Result<(Option<u8>, &OsStr)> {
    let mut halves = text.as_bytes().splitn(2, |&byte| byte == b'=');
    let head = String::from_utf8_lossy(halves.next().unwrap_or_default()).to_lowercase();
    let is_number = |text: &&str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    match (head.strip_prefix("node").filter(is_number), halves.next()) {
        (Some(number), Some(rest)) => {
            let node = number.parse().ok().context("there is no such node")?;
            Ok((Some(node), OsStr::from_bytes(rest)))
        }
        _ => Ok((None, text)),
    }
}

/// The last value that names the node, or else the last that names none.
fn pick<T: Clone>(values: &[PerNode<T>], node: usize) -> Option<T> {
    let last = |node| values.iter().rfind(|v| v.node.map(usize::from) == node);
    let found = last(Some(node)).or_else(|| last(None));
    found.map(|found| found.value.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_node_name_is_split_off() {
        for (text, node, rest) in [
            ("node12=a=b", Some(12), "a=b"),
            ("Node1=6.1", Some(1), "6.1"),
            ("./node1=a", None, "./node1=a"),
            ("nodes=a", None, "nodes=a"),
            ("node1", None, "node1"),
        ] {
            assert_eq!(split_node(text.as_ref()).unwrap(), (node, rest.as_ref()));
        }
        assert!(split_node("node999=a".as_ref()).is_err());
    }

    #[test]
    fn a_value_for_one_node_beats_one_for_all_in_any_order() {
        let values = [(Some(1), 'a'), (None, 'b'), (None, 'c')];
        let values = values.map(|(node, value)| PerNode { node, value });
        assert_eq!([0, 1].map(|n| pick(&values, n)), [Some('c'), Some('a')]);
    }
}
