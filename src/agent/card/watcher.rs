//! Does what udev and systemd would each time the card appears: names it, runs OpenSM on it, loads
//! mlx4_en for it or turns its VFs on, and gives the cabled port's interface its address.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;

use super::driver::{DRIVER, Driver};
use super::{Function, give_address, sriov, wait_until};
use crate::environment::helper;
use crate::network::Interface;
use crate::{SETTINGS, list, name, processes, read};

#[derive(Default)]
pub struct Watcher {
    /// An inode in sysfs, which tells this device from one that came back under the same name.
    device: Option<u64>,
    opensm: Option<Child>,
    had_ethernet: bool,
    /// The inode of the link to its driver, which is new after each probe.
    binding: Option<u64>,
    /// Each is set up once, so that a test can take it down or give it another address.
    handled: Vec<Interface>,
}

impl Watcher {
    /// Leaves the interface alone until the port is active, and the driver has dealt with that. An
    /// IPoIB interface that is up meanwhile may try its join too early, and then waits 2 s to try again.
    pub fn look_during_boot(&mut self) {
        let own = Function::own();
        let is_waiting = |own: &Function| self.handled.is_empty() && !own.has_ethernet();
        if let Some(own) = own.filter(is_waiting) {
            self.follow_device(Some(&own));
            if !own.is_active() {
                return;
            }
            let_workers_finish();
            self.look();
            // mlx4_ib announces the port as active once more when its interface first comes up. IPoIB
            // may have its carrier by then, and drops it to join again.
            if *DRIVER == Driver::Mlx4 {
                let_workers_finish();
            }
        }
        self.look();
    }

    pub fn look(&mut self) {
        let own = Function::own();
        self.follow_device(own.as_ref());
        let had_ethernet = self.had_ethernet;
        self.had_ethernet = own.as_ref().is_some_and(Function::has_ethernet);
        if self.had_ethernet && !had_ethernet && SETTINGS.load_driver && *DRIVER == Driver::Mlx4 {
            _ = helper("modprobe").arg("mlx4_en").status();
        }
        let Some(own) = own else { return };
        // The interface may go at any moment. If it stays, and this failed, `check_port` says so.
        if let Some(dir) = own.interface()
            && let Some(interface) = self.if_new(&dir)
        {
            self.provide_vfs(&own, &dir);
            _ = give_address(&dir, interface);
        }
        // An Ethernet port is active only while its interface is up.
        for vf in own.probed_vfs().filter(|_| own.is_ethernet(SETTINGS.port)) {
            if let Some(interface) = vf.interface().and_then(|dir| self.if_new(&dir)) {
                _ = interface.raise();
            }
        }
    }

    /// Once for each probe, so that a test can turn them off again.
    fn provide_vfs(&mut self, own: &Function, interface: &Path) {
        let binding = own
            .dir
            .join("driver")
            .symlink_metadata()
            .map(|link| link.ino())
            .ok();
        let is_new = std::mem::replace(&mut self.binding, binding) != binding;
        if is_new && *DRIVER == Driver::Mlx5 && SETTINGS.vfs > 0 {
            // The driver has logged why. `--scenario` may have asked for just this.
            _ = sriov::provide_vfs(own, interface);
        }
    }

    fn if_new(&mut self, dir: &Path) -> Option<Interface> {
        let interface = Interface::at(dir).filter(|own| !self.handled.contains(own))?;
        self.handled.push(interface);
        Some(interface)
    }

    fn follow_device(&mut self, own: Option<&Function>) {
        let umad = own.and_then(|own| {
            let mut files = list(own.dir.join("infiniband_mad")).into_iter();
            files
                .find(|path| name(path).starts_with("umad"))?
                .metadata()
                .ok()
        });
        let inode = umad.map(|umad| umad.ino());
        if std::mem::replace(&mut self.device, inode) == inode {
            return;
        }
        // OpenSM neither exits nor recovers when its port goes away.
        if let Some(mut opensm) = self.opensm.take() {
            _ = opensm.kill().and_then(|()| opensm.wait());
        }
        if let Some(own) = own.filter(|_| inode.is_some())
            && let Some(device) = own.rdma_device()
        {
            // A VF has its PF's description, and refuses another.
            _ = fs::write(
                device.join("node_desc"),
                format!("node{} {}", SETTINGS.node, name(&device)),
            );
            if SETTINGS.runs_opensm && !own.is_ethernet(SETTINGS.port) {
                self.opensm = start_opensm(&device);
            }
        }
    }
}

fn let_workers_finish() {
    let is_idle = || processes::are_workers_idle().then_some(()).ok_or(());
    _ = wait_until(2, Duration::from_millis(50), || {}, is_idle);
}

fn start_opensm(device: &Path) -> Option<Child> {
    let gid = read(device.join(format!("ports/{}/gids/0", SETTINGS.port)))?.replace(':', "");
    // The default of 200 ms for an answer is too little for emulated CPUs on a busy host.
    // -d2 flushes the log after each message.
    let guid = format!("0x{}", gid.get(16..)?);
    let arguments = ["--guid", &guid, "--timeout", "2000", "-d2"];
    helper("opensm")
        .args(arguments)
        .stdout(Stdio::null())
        .spawn()
        .ok()
}
