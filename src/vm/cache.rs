//! Things that are slow to build, kept under a name that is a hash of what they are built from.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use include_dir::{Dir, DirEntry};
use nix::fcntl::{Flock, FlockArg};
use sha2::{Digest, Sha256};

pub struct Cache {
    root: PathBuf,
}

impl Cache {
    pub fn of_user() -> Result<Self> {
        let base = dirs::cache_dir().context("there is no home directory; set XDG_CACHE_HOME")?;
        Ok(Self {
            root: base.join("hcasim"),
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The entry of this kind that `inputs` give. It may not be built yet.
    pub fn entry<T: AsRef<[u8]>>(&self, kind: &str, inputs: impl IntoIterator<Item = T>) -> Entry {
        let mut hash = Sha256::new();
        for input in inputs {
            hash.update(input.as_ref().len().to_le_bytes());
            hash.update(input);
        }
        let name = format!("{kind}-{}", hex::encode(&hash.finalize()[..8]));
        Entry {
            root: self.root.clone(),
            name,
        }
    }
}

/// The names and contents of all the files under `dir`, as inputs to [`Cache::entry`].
pub fn contents<'a>(dir: &'a Dir<'a>) -> Vec<&'a [u8]> {
    let of_entry = |entry: &'a DirEntry<'a>| match entry {
        DirEntry::Dir(dir) => contents(dir),
        DirEntry::File(file) => vec![file.path().as_os_str().as_encoded_bytes(), file.contents()],
    };
    dir.entries().iter().flat_map(of_entry).collect()
}

/// A directory that either is complete or does not exist.
pub struct Entry {
    root: PathBuf,
    name: String,
}

impl Entry {
    pub fn path(&self) -> PathBuf {
        self.root.join(&self.name)
    }

    pub fn is_built(&self) -> bool {
        self.path().exists()
    }

    /// Returns the entry's directory, having `build` fill an empty one first if need be.
    pub fn get_or_build(&self, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        if self.is_built() {
            return Ok(self.path());
        }
        let _lock = self.lock().with_context(|| {
            format!(
                "cannot write to the cache {} (XDG_CACHE_HOME moves it)",
                self.root.display()
            )
        })?;
        if !self.is_built() {
            let prefix = format!("{}.partial-", self.name);
            self.remove_leftovers(&prefix)?;
            let partial = tempfile::Builder::new()
                .prefix(&prefix)
                .tempdir_in(&self.root)?;
            build(partial.path())?;
            nix::unistd::syncfs(File::open(partial.path())?)?;
            fs::rename(partial.keep(), self.path())?;
        }
        Ok(self.path())
    }

    fn lock(&self) -> Result<Flock<File>> {
        fs::create_dir_all(&self.root)?;
        let file = File::create(self.root.join(format!("{}.lock", self.name)))?;
        Flock::lock(file, FlockArg::LockExclusiveNonblock).or_else(|(file, _)| {
            log::info!("waiting for another hcasim to build {}", self.name);
            Flock::lock(file, FlockArg::LockExclusive).map_err(|(_, errno)| errno.into())
        })
    }

    fn remove_leftovers(&self, prefix: &str) -> Result<()> {
        for sibling in fs::read_dir(&self.root)? {
            let sibling = sibling?;
            if sibling.file_name().to_string_lossy().starts_with(prefix)
                && let Err(error) = fs::remove_dir_all(sibling.path())
            {
                log::warn!("cannot remove {}: {error}", sibling.path().display());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};
    use std::thread;

    use super::*;

    fn cache() -> (tempfile::TempDir, Cache) {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("cache");
        (dir, Cache { root })
    }

    #[test]
    fn the_name_depends_on_where_inputs_divide() {
        let (_dir, cache) = cache();
        assert_ne!(
            cache.entry("x", ["ab", "c"]).path(),
            cache.entry("x", ["a", "bc"]).path()
        );
    }

    #[test]
    fn a_failed_build_leaves_no_entry() {
        let (_dir, cache) = cache();
        let entry = cache.entry("x", ["input"]);
        let result = entry.get_or_build(|out| {
            fs::write(out.join("half"), "")?;
            anyhow::bail!("the disk is full")
        });
        assert!(result.is_err());
        assert!(!entry.is_built());
    }

    #[test]
    fn a_build_removes_what_an_interrupted_one_left() {
        let (_dir, cache) = cache();
        let entry = cache.entry("x", ["input"]);
        let leftover = entry.path().with_extension("partial-old");
        fs::create_dir_all(&leftover).unwrap();
        entry.get_or_build(|_| Ok(())).unwrap();
        assert!(!leftover.exists());
    }

    #[test]
    fn racing_users_build_once() {
        let (_dir, cache) = cache();
        let builds = AtomicU32::new(0);
        let build = |out: &Path| {
            builds.fetch_add(1, Ordering::Relaxed);
            Ok(fs::write(out.join("file"), "")?)
        };
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let built = cache.entry("x", ["input"]).get_or_build(build).unwrap();
                    assert!(built.join("file").exists());
                });
            }
        });
        assert_eq!(builds.into_inner(), 1);
    }
}
