//! One frontend's connection, from accept to hang-up.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, anyhow};
use vhost::vhost_user::{Error as SocketError, Listener};
use vhost_user_backend::{Error, ShutdownHandle, VhostUserDaemon};
use vm_memory::{GuestMemoryAtomic, GuestMemoryMmap};

use super::Apply;
use super::shim::Shim;

pub(crate) struct Session {
    shutdown: ShutdownHandle,
    waiter: JoinHandle<Result<(), Error>>,
}

impl Session {
    /// Accepts a connection and serves it. `ended` is called when the connection is over.
    pub fn accept(
        name: &str,
        listener: &mut Listener,
        apply: Apply,
        ended: impl FnOnce() + Send + 'static,
    ) -> anyhow::Result<Self> {
        let shim = Arc::new(Shim::new(apply)?);
        let memory = GuestMemoryAtomic::new(GuestMemoryMmap::new());
        let mut daemon = VhostUserDaemon::new(name.into(), shim.clone(), memory)
            .map_err(|error| anyhow!("{error}"))?;
        for worker in daemon.get_epoll_handlers() {
            shim.set_worker(&worker);
        }
        daemon.start(listener).map_err(|error| anyhow!("{error}"))?;
        let shutdown = daemon
            .shutdown_handle()
            .context("no connection was accepted")?;
        let waiter = thread::Builder::new().name(name.into()).spawn(move || {
            let result = daemon.wait();
            ended();
            result
        })?;
        Ok(Self { shutdown, waiter })
    }

    /// Hangs up, and frees all that the connection held. No change is applied after this.
    pub fn close(self) -> anyhow::Result<()> {
        self.shutdown.shutdown();
        match self.waiter.join() {
            Ok(
                Ok(())
                | Err(Error::HandleRequest(SocketError::Disconnected | SocketError::PartialMessage)),
            ) => Ok(()),
            Ok(Err(error)) => Err(anyhow!("{error}")),
            Err(_) => Err(anyhow!("the connection's thread panicked")),
        }
    }
}
