//! A flag that is set once, and that a thread can `poll` for beside its sockets.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};

/// Clones share the flag. The descriptor is readable once it is set.
#[derive(Clone)]
pub(super) struct Latch(Arc<EventFd>);

impl Latch {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(EventFd::from_flags(
            EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK,
        )?)))
    }

    pub fn set(&self) {
        // Only a full counter refuses a write, and that is readable too.
        let _ = self.0.write(1);
    }

    /// Waits for this latch, which means stop, or for one of `sources`.
    pub fn wait<'a>(
        &'a self,
        sources: impl IntoIterator<Item = BorrowedFd<'a>>,
        timeout: PollTimeout,
    ) -> Result<Wake> {
        let all = [self.as_fd()].into_iter().chain(sources);
        let mut fds: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        while let Err(error) = poll(&mut fds, timeout) {
            anyhow::ensure!(error == Errno::EINTR, "cannot wait on the socket: {error}");
        }
        Ok(match fds.iter().position(|fd| fd.any() == Some(true)) {
            None => Wake::Timeout,
            Some(0) => Wake::Stopping,
            Some(index) => Wake::Ready(index - 1),
        })
    }

    pub fn set_on_drop(&self) -> SetOnDrop {
        SetOnDrop(self.clone())
    }
}

impl AsFd for Latch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub(super) struct SetOnDrop(Latch);

impl Drop for SetOnDrop {
    fn drop(&mut self) {
        self.0.set();
    }
}

#[derive(PartialEq)]
pub(super) enum Wake {
    Stopping,
    /// The first of the sources that is readable.
    Ready(usize),
    Timeout,
}
