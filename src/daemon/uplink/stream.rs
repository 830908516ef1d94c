//! An uplink over a unix socket, as QEMU's `-netdev stream` has it: each frame follows its length,
//! in four big-endian bytes.

use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::socket::{self, MsgFlags};

use super::{Dialer, LONGEST_FRAME, Medium};
use crate::daemon::sleep::Sleeper;
use crate::daemon::socket::Socket;
use crate::fabric::Fabric;

const REDIAL: Duration = Duration::from_millis(100);
/// About what one turn writes.
const BATCH_BYTES: usize = 64 << 10;
const NO_WAIT: MsgFlags = MsgFlags::MSG_DONTWAIT.union(MsgFlags::MSG_NOSIGNAL);

enum Role {
    Listen(Socket),
    Connect { dialer: Dialer, due: Duration },
}

/// It has one peer at a time, and takes the next when that has gone.
pub(super) struct Stream {
    role: Role,
    peer: Option<Peer>,
}

impl Stream {
    pub fn listen(socket: Socket) -> Result<Self> {
        socket.listener().set_nonblocking(true)?;
        let role = Role::Listen(socket);
        Ok(Self { role, peer: None })
    }

    pub fn connect(dialer: Dialer) -> Self {
        let due = Duration::ZERO;
        let role = Role::Connect { dialer, due };
        Self { role, peer: None }
    }

    fn find_peer(&mut self, now: Duration) -> Option<OwnedFd> {
        match &mut self.role {
            Role::Listen(socket) => Some(socket.listener().accept().ok()?.0.into()),
            Role::Connect { due, .. } if now < *due => None,
            Role::Connect { dialer, due } => {
                let is_first = std::mem::replace(due, now + REDIAL).is_zero();
                dialer
                    .dial()
                    .inspect_err(|error| {
                        if is_first {
                            log::warn!("the uplink waits for {}: {}", dialer.address, error.desc());
                        }
                    })
                    .ok()
            }
        }
    }
}

impl Medium for Stream {
    fn start(&mut self, _: &mut Fabric, sleeper: &mut Sleeper) -> Result<()> {
        match &self.role {
            Role::Listen(socket) => sleeper.watch(socket.listener().as_raw_fd()),
            Role::Connect { .. } => Ok(()),
        }
    }

    fn exchange(
        &mut self,
        fabric: &mut Fabric,
        sleeper: &mut Sleeper,
        now: Duration,
    ) -> Result<bool> {
        let Some(peer) = &mut self.peer else {
            let Some(fd) = self.find_peer(now) else {
                return Ok(false);
            };
            log::info!("the uplink is up");
            sleeper.watch_both_ways(fd.as_raw_fd())?;
            fabric.set_uplink(true);
            self.peer = Some(Peer::new(fd));
            return Ok(true);
        };
        match peer.exchange(fabric) {
            Ok(moved) => return Ok(moved),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                log::warn!("hanging up on the uplink's peer: {error}");
            }
            Err(error) => log::info!("the uplink is down: {error}"),
        }
        sleeper.unwatch(peer.fd.as_raw_fd())?;
        fabric.set_uplink(false);
        self.peer = None;
        Ok(true)
    }

    fn next_deadline(&self) -> Option<Duration> {
        match self.role {
            Role::Connect { due, .. } if self.peer.is_none() => Some(due),
            _ => None,
        }
    }
}

struct Peer {
    fd: OwnedFd,
    /// Its first `filled` bytes are the start of a frame.
    inbound: Vec<u8>,
    filled: usize,
    outbound: Vec<u8>,
}

impl Peer {
    fn new(fd: OwnedFd) -> Self {
        Self {
            fd,
            inbound: vec![0; 4 + LONGEST_FRAME],
            filled: 0,
            outbound: Vec::new(),
        }
    }

    fn exchange(&mut self, fabric: &mut Fabric) -> io::Result<bool> {
        Ok(self.receive(fabric)? | self.send(fabric)?)
    }

    fn receive(&mut self, fabric: &mut Fabric) -> io::Result<bool> {
        let room = &mut self.inbound[self.filled..];
        self.filled += match socket::recv(self.fd.as_raw_fd(), room, NO_WAIT) {
            Err(Errno::EAGAIN) => return Ok(false),
            Ok(0) => return Err(io::Error::other("its peer has hung up")),
            received => received?,
        };
        let mut bytes = &self.inbound[..self.filled];
        while let Some((&len, rest)) = bytes.split_first_chunk() {
            let len = u32::from_be_bytes(len) as usize;
            if len > LONGEST_FRAME {
                let cause = format!(
                    "it announces a frame of {len} bytes, and {LONGEST_FRAME} is the limit"
                );
                return Err(io::Error::new(ErrorKind::InvalidData, cause));
            }
            let Some((frame, rest)) = rest.split_at_checked(len) else {
                break;
            };
            fabric.receive_from_uplink(frame);
            bytes = rest;
        }
        let left = self.filled - bytes.len()..self.filled;
        self.filled = left.len();
        self.inbound.copy_within(left, 0);
        Ok(true)
    }

    fn send(&mut self, fabric: &mut Fabric) -> io::Result<bool> {
        let before = self.outbound.len();
        while self.outbound.len() < BATCH_BYTES
            && let Some(frame) = fabric.pop_uplink_frame()
        {
            let len = u32::try_from(frame.len()).map_err(io::Error::other)?;
            self.outbound.extend(len.to_be_bytes());
            self.outbound.extend(frame);
        }
        if self.outbound.is_empty() {
            return Ok(false);
        }
        match socket::send(self.fd.as_raw_fd(), &self.outbound, NO_WAIT) {
            // Taking frames may have let a paused card go on.
            Err(Errno::EAGAIN) => Ok(self.outbound.len() > before),
            sent => {
                self.outbound.drain(..sent?);
                Ok(true)
            }
        }
    }
}
