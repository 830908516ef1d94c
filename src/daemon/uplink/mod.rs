//! The far end of the Ethernet switch's uplink. Nothing here blocks.

mod dialer;
mod stream;
mod tap;

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};

use super::sleep::Sleeper;
use super::socket::{Socket, SocketFile};
use crate::fabric::Fabric;
use dialer::Dialer;
use stream::Stream;
use tap::TapDevice;

/// The longest frame that QEMU sends (`NET_BUFSIZE`). A TAP device's are shorter.
const LONGEST_FRAME: usize = 69_632;

/// Where the Ethernet switch's uplink leads. It parses from `tap:NAME`, `listen:PATH` or `connect:PATH`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Uplink {
    /// A TAP device that already exists.
    Tap(String),
    /// A unix socket to make, for a QEMU's `-netdev stream` or another daemon.
    Listen(PathBuf),
    /// Such a socket of another's. It need not be there yet.
    Connect(PathBuf),
}

impl FromStr for Uplink {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':').filter(|(_, name)| !name.is_empty()) {
            Some(("tap", name)) => Ok(Self::Tap(name.into())),
            Some(("listen", path)) => Ok(Self::Listen(path.into())),
            Some(("connect", path)) => Ok(Self::Connect(path.into())),
            _ => Err("give tap:NAME, listen:PATH or connect:PATH".into()),
        }
    }
}

impl Uplink {
    pub(super) fn open(&self) -> Result<(Box<dyn Medium>, Option<SocketFile>)> {
        Ok(match self {
            Self::Tap(name) => {
                let device = TapDevice::open(name)
                    .with_context(|| format!("cannot open the TAP device {name}"))?;
                (Box::new(device), None)
            }
            Self::Listen(path) => {
                let (socket, file) = Socket::listen(path)?;
                (Box::new(Stream::listen(socket)?), Some(file))
            }
            Self::Connect(path) => {
                let dialer = Dialer::start(path)
                    .with_context(|| format!("cannot connect to {}", path.display()))?;
                (Box::new(Stream::connect(dialer)), None)
            }
        })
    }
}

/// What carries the uplink's frames.
pub(super) trait Medium: Send {
    /// Called once, on the engine's thread.
    fn start(&mut self, fabric: &mut Fabric, sleeper: &mut Sleeper) -> Result<()>;

    /// Moves a bounded number of frames each way. Returns whether it moved any. If not, `sleeper`
    /// wakes when it can. A peer's fault is no error.
    fn exchange(
        &mut self,
        fabric: &mut Fabric,
        sleeper: &mut Sleeper,
        now: Duration,
    ) -> Result<bool>;

    fn next_deadline(&self) -> Option<Duration> {
        None
    }
}
