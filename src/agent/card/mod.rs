//! The card as sysfs shows it.

mod driver;
mod probed;
mod sriov;
mod watcher;

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use crate::network::Interface;
use crate::{SETTINGS, list, name, read};
pub use driver::DRIVER;
use driver::Driver;
pub use watcher::Watcher;

/// Holds the `ifindex` of the interface that has the node's address.
const ADDRESSED: &str = "/run/hcasim/addressed";

/// A PCI function of the card.
pub struct Function {
    dir: PathBuf,
    /// 0 for the node's own, and from 1 for the VFs beside it.
    number: u16,
    /// What it calls the node's port. A VF may have only the other one.
    port: Option<u8>,
}

impl Function {
    /// The node's own, while the driver has it. VFs may lie beside it.
    pub fn own() -> Option<Self> {
        let ending = if SETTINGS.vfs == 0 { ".0" } else { ":00.0" };
        let mut bound = list(format!("/sys/bus/pci/drivers/{}", DRIVER.module("core"))).into_iter();
        Some(Self {
            dir: bound.find(|path| name(path).ends_with(ending))?,
            number: 0,
            port: Some(SETTINGS.port),
        })
    }

    /// The VFs that the driver is to probe in this guest.
    pub fn probed_vfs(&self) -> impl Iterator<Item = Self> {
        let parameter = |name| read(format!("/sys/module/mlx4_core/parameters/{name}"));
        let is_bound = |number: &u16| self.vf_dir(*number).join("driver").exists();
        let vfs = match *DRIVER {
            _ if SETTINGS.vfs == 0 => Vec::new(),
            Driver::Mlx4 => {
                let [num_vfs, probe_vf] =
                    ["num_vfs", "probe_vf"].map(|name| parameter(name).unwrap_or_default());
                probed::vfs(&num_vfs, &probe_vf, SETTINGS.port)
            }
            // A test may have turned them off.
            Driver::Mlx5 => (1..=SETTINGS.kept_vfs.into())
                .filter(is_bound)
                .map(|number| (number, Some(1)))
                .collect(),
        };
        (vfs.into_iter()
            .filter(|&(number, _)| number <= SETTINGS.vfs.into()))
        .map(|(number, port)| Self {
            dir: self.vf_dir(number),
            number,
            port,
        })
    }

    fn vf_dir(&self, number: u16) -> PathBuf {
        self.dir.join(format!("virtfn{}", number - 1))
    }

    /// Whether it exists, and mlx4_core has yet to finish with it.
    pub fn is_being_probed(&self) -> bool {
        *DRIVER == Driver::Mlx4 && self.dir.exists() && !self.dir.join("mlx4_port1").exists()
    }

    pub fn rdma_device(&self) -> Option<PathBuf> {
        list(self.dir.join("infiniband")).into_iter().next()
    }

    fn is_active(&self) -> bool {
        self.rdma_device()
            .is_some_and(|device| check_state(&device, SETTINGS.port, "").is_ok())
    }

    fn is_ethernet(&self, port: u8) -> bool {
        const ARPHRD_ETHER: &str = "1";
        match *DRIVER {
            Driver::Mlx4 => read(self.dir.join(format!("mlx4_port{port}")))
                .is_some_and(|kind| kind.contains("eth")),
            Driver::Mlx5 => (self.interface().and_then(|dir| read(dir.join("type"))))
                .is_some_and(|kind| kind == ARPHRD_ETHER),
        }
    }

    pub fn has_ethernet(&self) -> bool {
        self.is_ethernet(1) || self.is_ethernet(2)
    }

    /// The directory of the interface of the node's port. VLANs and partitions link to another,
    /// and a VF's representor has a name like `pf0vf1` for its port.
    fn interface(&self) -> Option<PathBuf> {
        let port = Some((self.port? - 1).to_string());
        let is_meant = |dir: &PathBuf| {
            read(dir.join("dev_port")) == port
                && read(dir.join("ifindex")) == read(dir.join("iflink"))
                && !read(dir.join("phys_port_name")).is_some_and(|name| name.contains("vf"))
        };
        list(self.dir.join("net")).into_iter().find(is_meant)
    }
}

/// Waits until the node's port is active and its interface can carry traffic, and until that port is
/// active on each VF that is probed here. Calls `between` before each look.
pub fn wait_for_port(
    seconds: Option<u32>,
    poll: Duration,
    between: impl FnMut(),
) -> Result<(), String> {
    let usual = 60 + 10 * (SETTINGS.nodes as u64 + u64::from(SETTINGS.vfs));
    let seconds = seconds.map_or(usual, u64::from);
    wait_until(seconds, poll, between, check_port)
        .map_err(|problem| format!("{problem} after {seconds} s"))
}

/// The time in which the host did not run this guest does not count, though its clock ran on.
pub fn wait_until<E>(
    seconds: u64,
    poll: Duration,
    mut between: impl FnMut(),
    check: impl Fn() -> Result<(), E>,
) -> Result<(), E> {
    let mut left = Duration::from_secs(seconds);
    loop {
        let began = std::time::Instant::now();
        between();
        match check() {
            Err(_) if !left.is_zero() => thread::sleep(poll),
            result => return result,
        }
        left = left.saturating_sub(began.elapsed().min(Duration::from_millis(500)));
    }
}

fn check_port() -> Result<(), String> {
    let port = SETTINGS.port;
    let is_missing = || format!("there is no device {}", DRIVER.device());
    let own = Function::own().ok_or_else(is_missing)?;
    let device = own.rdma_device();
    match &device {
        Some(device) => check_state(device, port, &format!("port {port}"))?,
        // An Ethernet port can do without an RDMA device.
        None if own.is_ethernet(port) => {}
        None => return Err(is_missing()),
    }
    let interface = own
        .interface()
        .ok_or(format!("port {port} has no network interface"))?;
    if read(ADDRESSED) != read(interface.join("ifindex")) {
        return Err(format!("{} has no address", name(&interface)));
    }
    if read(interface.join("carrier")).is_none_or(|carrier| carrier != "1") {
        let cause = device.as_deref().and_then(why_too_slow).unwrap_or_default();
        return Err(format!("{} has no carrier{cause}", name(&interface)));
    }
    for vf in own.probed_vfs().filter(|_| device.is_some()) {
        let number = vf.number;
        let device = vf
            .rdma_device()
            .ok_or(format!("VF {number} has no RDMA device"))?;
        if let Some(port) = vf.port {
            check_state(&device, port, &format!("port {port} of VF {number}"))?;
        }
    }
    Ok(())
}

/// Both SMs give IPoIB's broadcast group a rate of 10 Gb/s, and let no slower port join.
fn why_too_slow(device: &Path) -> Option<String> {
    let rate = read(device.join(format!("ports/{}/rate", SETTINGS.port)))?;
    let gigabits: f32 = rate.split(' ').next()?.parse().ok()?;
    (gigabits < 10.0).then(|| format!(" (IPoIB needs 10 Gb/sec, and the link has {rate})"))
}

fn check_state(device: &Path, port: u8, title: &str) -> Result<(), String> {
    let state = read(device.join(format!("ports/{port}/state"))).unwrap_or_default();
    match state.split_once(": ").map_or("unknown", |(_, name)| name) {
        "ACTIVE" => Ok(()),
        state => Err(format!("{title} stays down: its state is {state}")),
    }
}

fn give_address(dir: &Path, interface: Interface) -> std::io::Result<()> {
    interface.add_address(SETTINGS.ib_address)?;
    interface.raise()?;
    fs::write(ADDRESSED, read(dir.join("ifindex")).unwrap_or_default())
}
