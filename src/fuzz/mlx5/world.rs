//! Where the attacker and the victim sit.

use crate::dma::DmaSpace;
use crate::fabric::{Fabric, Topology};
use crate::ib::attributes::PortState;
use crate::testing::mlx5::*;

pub struct World {
    pub rig: Rig,
    /// The honest driver of a card whose VFs they are.
    pf: Option<Host>,
}

impl World {
    pub fn new(is_ethernet: bool, share_a_card: bool) -> Self {
        let mut profile = profile();
        // A few firmware pages are as good as many, and much quicker to give.
        profile.set("firmware", "pages", 8.into()).unwrap();
        profile.set_vfs(3).unwrap();
        if is_ethernet {
            profile = Host::ethernet_profile(profile);
        }
        let topology = Topology::parse("Ca 1 \"a\"\n[1] \"b\"[1]\nCa 1 \"b\"\n").unwrap();
        let rig = Rig::of(Fabric::with_profiles(&topology, &[profile.clone(), profile]).unwrap());
        let pf = share_a_card.then(|| Host::new(&rig, 0).probed());
        pf.iter().for_each(|pf| _ = pf.enable_vfs());
        Self { rig, pf }
    }

    /// A new guest in the attacker's place.
    pub fn attacker(&self) -> Host {
        self.guest(0, Host::fresh_ram())
    }

    pub fn victim(&self, ram: DmaSpace) -> Host {
        self.guest(1, ram)
    }

    /// Its driver has started, and opened its port.
    fn guest(&self, number: u8, ram: DmaSpace) -> Host {
        if let Some(pf) = &self.pf {
            return pf.virtual_function(1 + number, ram);
        }
        match Host::with_ram(&self.rig, (number.into(), Function::PF), ram).probed() {
            host if host.is_ethernet => host.with_roce(),
            host => host.special_qp(ServiceType::Qp0).host,
        }
    }
}

pub fn activate(hosts: [&Host; 2]) {
    hosts[0].rig.sleep(Rig::TRAINING);
    for state in [PortState::Armed, PortState::Active] {
        (hosts.iter().filter(|host| !host.is_ethernet)).for_each(|host| host.set_state(state));
    }
}
