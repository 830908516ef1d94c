//! The guest's kernel and read-only disks.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};

use super::cache::{self, Cache, Entry};
use super::process::{require_tools, run_script};

static BASE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/vm/image");
static LAYER: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/vm/layer");

/// The host programs that build an image, each with its Debian package.
pub const IMAGE_TOOLS: [(&str, &str); 4] = [
    ("mmdebstrap", "mmdebstrap"),
    ("mkfs.erofs", "erofs-utils"),
    ("fsck.erofs", "erofs-utils"),
    ("newuidmap", "uidmap"),
];

/// A well-formed Debian package name, which neither a shell nor apt can take for anything else.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Package(String);

impl FromStr for Package {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        // To apt, a final hyphen means "remove".
        let valid = (2..=128).contains(&name.len())
            && name.starts_with(plain)
            && !name.ends_with('-')
            && name.chars().all(|c| plain(c) || "+-.".contains(c));
        valid.then(|| Self(name.to_owned())).ok_or(
            "a Debian package name has 2 to 128 lower-case letters, digits, '+', '-' and '.', \
             as in qperf or g++",
        )
    }
}

pub struct Image {
    pub(super) kernel: PathBuf,
    /// The half of the initramfs that comes from Debian: busybox and the modules to reach the root.
    pub(super) boot_archive: PathBuf,
    /// The base, then the layer of extra packages if there is one.
    pub(super) disks: Vec<PathBuf>,
}

impl Image {
    /// The base image's directory, if it has been built.
    pub fn cached(cache: &Cache) -> Option<PathBuf> {
        let entry = base_entry(cache);
        entry.is_built().then(|| entry.path())
    }

    pub fn get_or_build(cache: &Cache, extra: &[Package]) -> Result<Self> {
        let base = base_entry(cache)
            .get_or_build(|out| {
                require_tools(&IMAGE_TOOLS)?;
                log::info!("building the guest image; this is done once, and takes a few minutes");
                run_script(&BASE, "base.sh", &[out.as_os_str()])
            })
            .context("cannot build the guest image")?;
        let mut image = Self {
            kernel: base.join("vmlinux"),
            boot_archive: base.join("boot.cpio"),
            disks: vec![base.join("root.erofs")],
        };
        if !extra.is_empty() {
            image.add_layer(cache, extra)?;
        }
        Ok(image)
    }

    fn add_layer(&mut self, cache: &Cache, packages: &[Package]) -> Result<()> {
        let names = BTreeSet::from_iter(packages.iter().map(|package| package.0.as_str()));
        let list = Vec::from_iter(names.iter().copied()).join(", ");
        let base = &self.disks[0];
        // A base that is built again from the same scripts may hold newer packages.
        let base_identity = format!("{base:?} {:?}", base.metadata()?.modified()?);
        let mut inputs = cache::contents(&LAYER);
        inputs.extend([base_identity.as_bytes(), list.as_bytes()]);

        let layer = cache
            .entry("layer", inputs)
            .get_or_build(|out| {
                require_tools(&IMAGE_TOOLS)?;
                log::info!("adding {list} to the guest image; this is done once");
                let mut args = vec![out.as_os_str(), base.as_os_str()];
                args.extend(names.iter().map(OsStr::new));
                run_script(&LAYER, "layer.sh", &args)
            })
            .with_context(|| format!("cannot install {list} from Debian trixie"))?;
        self.disks.push(layer.join("layer.erofs"));
        Ok(())
    }
}

fn base_entry(cache: &Cache) -> Entry {
    cache.entry("image", cache::contents(&BASE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn package_names_follow_debian_policy() {
        for name in ["qperf", "g++", "libpython3.13", "7zip", "nfs-common"] {
            assert!(name.parse::<Package>().is_ok(), "{name}");
        }
        for name in [
            "", "a", "-oops", "Fio", "a b", "a;b", "$(id)", "a*", "./a.deb", "bash-",
        ] {
            assert!(name.parse::<Package>().is_err(), "{name}");
        }
    }
}
