//! The host directory that every guest mounts at the same path.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

/// Mounting over one of these, or over a directory above it, would hide what a guest runs on.
const SYSTEM_DIRECTORIES: [&str; 8] = [
    "/etc",
    "/run/hcasim",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib/modules",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/local/bin",
    "/usr/local/lib/hcasim",
];
const KERNEL_DIRECTORIES: [&str; 2] = ["/proc", "/sys"];

pub struct Share(PathBuf);

impl Share {
    pub fn new(path: PathBuf) -> Result<Self> {
        let hides_the_system = path == Path::new("/dev")
            || SYSTEM_DIRECTORIES
                .iter()
                .any(|system| Path::new(system).starts_with(&path))
            || KERNEL_DIRECTORIES
                .iter()
                .any(|kernel| path.starts_with(kernel));
        ensure!(
            !hides_the_system,
            "guests mount the working directory at the same path, and {} would hide their own \
             system files; run hcasim from another directory",
            path.display()
        );
        Ok(Self(path))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_directories_that_hide_the_system_are_refused() {
        for path in [
            "/",
            "/usr",
            "/usr/lib",
            "/etc",
            "/run",
            "/dev",
            "/sys/class",
        ] {
            assert!(Share::new(path.into()).is_err(), "{path}");
        }
        for path in [
            "/tmp",
            "/root",
            "/usr/src/linux",
            "/dev/shm/x",
            "/run/user/1",
            "/system",
        ] {
            assert!(Share::new(path.into()).is_ok(), "{path}");
        }
    }
}
