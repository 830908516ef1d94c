//! Connects to one address for the engine, which if it is confined can connect to none.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr};

/// Its thread reads nothing from the peer, and ends when this is dropped.
pub(super) struct Dialer {
    pub address: UnixAddr,
    orders: Sender<()>,
    results: Receiver<nix::Result<OwnedFd>>,
}

impl Dialer {
    pub fn start(path: &Path) -> Result<Self> {
        let address = UnixAddr::new(path)?;
        let ((orders, inbox), (outbox, results)) = (mpsc::channel(), mpsc::channel());
        crate::daemon::spawn("dialer".into(), move || {
            Ok((inbox.iter()).try_for_each(|()| outbox.send(connect(&address)))?)
        })?;
        Ok(Self {
            address,
            orders,
            results,
        })
    }

    /// Waits for the thread, but never for the peer.
    pub fn dial(&self) -> nix::Result<OwnedFd> {
        self.orders.send(()).or(Err(Errno::EPIPE))?;
        self.results.recv().or(Err(Errno::EPIPE))?
    }
}

fn connect(address: &UnixAddr) -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let fd = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    socket::connect(fd.as_raw_fd(), address).map(|()| fd)
}
