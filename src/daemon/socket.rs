//! A listening socket, and its file.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};

/// `sun_path`, less its final NUL.
const MAX_PATH: usize = 107;

pub(super) struct Socket {
    listener: UnixListener,
}

/// Dropping it removes the file.
pub(super) struct SocketFile(PathBuf);

impl Socket {
    pub fn listen(path: &Path) -> Result<(Self, SocketFile)> {
        Self::bind(path).with_context(|| format!("cannot listen on {}", path.display()))
    }

    fn bind(path: &Path) -> Result<(Self, SocketFile)> {
        let len = path.as_os_str().len();
        ensure!(
            len <= MAX_PATH,
            "the path has {len} bytes and a socket's may have {MAX_PATH}; use a directory with a shorter path"
        );
        remove_stale(path)?;

        let fd = socket::socket(
            AddressFamily::Unix,
            SockType::Stream,
            SockFlag::SOCK_CLOEXEC,
            None,
        )?;
        let absolute = std::path::absolute(path)?;
        socket::bind(fd.as_raw_fd(), &UnixAddr::new(path)?)?;
        let (listener, file) = (UnixListener::from(fd), SocketFile(absolute));
        // Before listening, so that no other user can ever connect.
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        socket::listen(&listener, Backlog::MAXCONN)?;
        Ok((Self { listener }, file))
    }

    pub fn listener(&self) -> &UnixListener {
        &self.listener
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // The user may have removed the directory first.
        let _ = fs::remove_file(&self.0);
    }
}

fn remove_stale(path: &Path) -> Result<()> {
    let Ok(metadata) = fs::symlink_metadata(path) else {
        return Ok(());
    };
    ensure!(
        metadata.file_type().is_socket(),
        "a file that is not a socket is in the way; remove it or use another directory"
    );
    match UnixStream::connect(path) {
        Ok(_) => bail!("another daemon is serving it; stop that one or use another directory"),
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(fs::remove_file(path)?),
        Err(error) => Err(error.into()),
    }
}
