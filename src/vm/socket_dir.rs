//! The directory of a fabric's sockets.
//!
//! No other user can connect to a socket, wherever it is. But one who can write to the directory can
//! put a socket of their own in its place, and a QEMU would hand that its guest's RAM.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use nix::unistd::{getegid, geteuid};

const PRIVATE: u32 = 0o700;
const STICKY: u32 = 0o1000;

/// Makes `dir`, or closes it to others. One that has other uses keeps its mode, and may get a warning.
pub fn make_socket_dir(dir: &Path) -> Result<()> {
    make(dir).with_context(|| format!("cannot make {}", dir.display()))
}

fn make(dir: &Path) -> io::Result<()> {
    (DirBuilder::new().recursive(true).mode(PRIVATE)).create(dir)?;
    let found = fs::metadata(dir)?;
    let (is_ours, is_sticky) = (
        found.uid() == geteuid().as_raw(),
        found.mode() & STICKY != 0,
    );
    if is_ours
        && !is_sticky
        && has_only_sockets(dir).unwrap_or(false)
        && fs::set_permissions(dir, Permissions::from_mode(PRIVATE)).is_ok()
    {
        return Ok(());
    }
    // Debian gives each user a group of their own, and lets it write.
    let is_our_group = found.gid() == getegid().as_raw();
    let strangers_write = if is_our_group { 0o002 } else { 0o022 };
    if !is_ours && found.uid() != 0 || !is_sticky && found.mode() & strangers_write != 0 {
        log::warn!(
            "warning: other users can replace the sockets in {}; give --dir a directory of its own",
            dir.display()
        );
    }
    Ok(())
}

fn has_only_sockets(dir: &Path) -> io::Result<bool> {
    fs::read_dir(dir)?.try_fold(
        true,
        |all, entry| Ok(all && entry?.file_type()?.is_socket()),
    )
}
