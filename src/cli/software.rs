//! The options that say what the guests run: packages, kernels, modules and rdma-core.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};

use super::refuse;
use crate::vm::{Cache, Choice, Image, Kernels, Package, Qemu, RdmaCore, Software, Source};

#[derive(Args)]
pub struct SoftwareOptions {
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

/// All that guests boot from.
pub struct Prepared {
    pub qemu: Qemu,
    pub image: Image,
    pub software: Vec<Arc<Software>>,
}

impl SoftwareOptions {
    /// Builds or fetches whatever the cache lacks.
    pub fn prepare(&self, cache: &Cache, nodes: usize) -> Result<Prepared> {
        let choices = self.choices(nodes);
        let kernels = Kernels::get(cache, &choices, self.build)?;
        let qemu = Qemu::find_or_build(cache)?;
        let image = Image::get_or_build(cache, &self.install)?;
        let software = Software::for_nodes(cache, &image, &kernels, &choices)?;
        Ok(Prepared {
            qemu,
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
        let all = kernels.chain(modules).chain(builds);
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
