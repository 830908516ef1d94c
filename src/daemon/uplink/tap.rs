//! An uplink to the host's own network stack.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{LONGEST_FRAME, Medium};
use crate::daemon::sleep::Sleeper;
use crate::fabric::Fabric;

const FRAMES_PER_TURN: usize = 64;

/// `struct ifreq`, with the member of its union that TUNSETIFF reads.
#[repr(C, align(8))]
struct InterfaceRequest {
    name: [u8; libc::IFNAMSIZ],
    flags: libc::c_short,
    rest: [u8; 22],
}

pub(super) struct TapDevice {
    /// `None` once the device has been deleted.
    file: Option<File>,
    frame: Vec<u8>,
}

impl TapDevice {
    #[allow(unsafe_code)]
    pub fn open(name: &str) -> Result<Self> {
        // Given a misspelt name, the kernel would make a new device that leads nowhere.
        ensure!(
            name.len() < libc::IFNAMSIZ && nix::net::if_::if_nametoindex(name).is_ok(),
            "there is none; make it with `ip tuntap add NAME mode tap user USER`"
        );
        let file = (File::options().read(true).write(true))
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/net/tun")
            .context("cannot open /dev/net/tun")?;
        let mut request = InterfaceRequest {
            name: [0; _],
            flags: (libc::IFF_TAP | libc::IFF_NO_PI).try_into()?,
            rest: [0; _],
        };
        request.name[..name.len()].copy_from_slice(name.as_bytes());
        const { assert!(size_of::<InterfaceRequest>() >= size_of::<libc::ifreq>()) };
        // SAFETY: the kernel reads and writes one `ifreq`, which fits, and any bytes are valid in it.
        if unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request) } != 0 {
            return Err(io::Error::last_os_error())
                .context("it must be a single-queue TAP device, yours, and not in use");
        }
        Ok(Self {
            file: Some(file),
            frame: vec![0; LONGEST_FRAME],
        })
    }
}

impl Medium for TapDevice {
    fn start(&mut self, fabric: &mut Fabric, sleeper: &mut Sleeper) -> Result<()> {
        fabric.set_uplink(true);
        (self.file.iter()).try_for_each(|file| sleeper.watch(file.as_raw_fd()))
    }

    fn exchange(
        &mut self,
        fabric: &mut Fabric,
        sleeper: &mut Sleeper,
        _: Duration,
    ) -> Result<bool> {
        let Some(file) = &mut self.file else {
            return Ok(false);
        };
        let mut moved = false;
        for frame in std::iter::from_fn(|| fabric.pop_uplink_frame()).take(FRAMES_PER_TURN) {
            // The kernel takes a frame or loses it, as when the device is down. It never asks to wait.
            let _ = file.write(&frame);
            moved = true;
        }
        for _ in 0..FRAMES_PER_TURN {
            match file.read(&mut self.frame) {
                Ok(len) => fabric.receive_from_uplink(&self.frame[..len]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => {
                    log::warn!("the uplink's TAP device has gone: {error}");
                    sleeper.unwatch(file.as_raw_fd())?;
                    fabric.set_uplink(false);
                    self.file = None;
                    return Ok(true);
                }
            }
            moved = true;
        }
        Ok(moved)
    }
}
