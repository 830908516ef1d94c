//! Serves a function's socket to one guest after another.

use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::poll::PollTimeout;

use super::Seat;
use super::latch::{Latch, Wake};
use super::mailbox::{Event, Mailbox};
use super::socket::Socket;
use crate::attach::vhost_user::Session;

/// How long a newcomer waits for the card. A QEMU may start as soon as the last
/// has exited, before that one's hang-up has reached this thread.
const HANDOVER_MS: u16 = 1000;

pub(super) struct Supervisor {
    pub seat: Seat,
    pub socket: Socket,
    pub mailbox: Mailbox,
    pub stopping: Latch,
}

impl Supervisor {
    pub fn run(self) -> Result<()> {
        let listen = || {
            while self
                .stopping
                .wait([self.socket.as_fd()], PollTimeout::NONE)?
                == Wake::Ready(0)
            {
                self.serve()?;
            }
            anyhow::Ok(())
        };
        // The other cards go on, so this cannot wait for the daemon's end.
        listen().inspect_err(|error| log::error!("{}: no longer listening: {error:#}", self.seat))
    }

    fn serve(&self) -> Result<()> {
        let Self { seat, .. } = *self;
        let ended = Latch::new()?;
        self.mailbox.report(
            seat,
            Event::Connected {
                hang_up: ended.clone(),
            },
        )?;

        let (mailbox, latch) = (self.mailbox.clone(), ended.clone());
        let session = Session::accept(
            &format!("{seat}-vhost"),
            &mut self.socket.listener().try_clone()?.into(),
            Arc::new(move |change| mailbox.report(seat, Event::Changed(change))),
            move || latch.set(),
        )
        .context("cannot accept a connection")?;
        log::debug!("{seat}: a guest connected");

        let served = self.refuse_others_until(&ended);
        if let Err(error) = session.close() {
            log::warn!("{seat}: the connection failed: {error:#}");
        }
        self.mailbox.report(seat, Event::Disconnected)?;
        log::debug!("{seat}: the guest is gone");
        served
    }

    /// Left in the socket's queue, a second QEMU would wait for ever with no word of why.
    fn refuse_others_until(&self, ended: &Latch) -> Result<()> {
        while self
            .stopping
            .wait([ended.as_fd(), self.socket.as_fd()], PollTimeout::NONE)?
            == Wake::Ready(1)
            && self.stopping.wait([ended.as_fd()], HANDOVER_MS.into())? == Wake::Timeout
        {
            drop(self.socket.listener().accept()?);
            log::warn!(
                "{}: refused a connection: the card already has a guest",
                self.seat
            );
        }
        Ok(())
    }
}
