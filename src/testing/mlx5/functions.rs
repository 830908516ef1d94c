//! The PF's part in SR-IOV.

use super::*;
use crate::dma::DmaSpace;

impl Input {
    /// For a command that is about a vport: about this one, and not the sender's.
    pub fn for_vport(self, vport: u8) -> Self {
        self.with(8, &[0x80, 0, 0, vport])
    }

    pub fn vport_state(vport: u8, state: AdminState) -> Self {
        let head = VportStateIn::default().with(VportStateIn::ADMIN_STATE, state);
        Self::of(Opcode::ModifyVportState, &head)
            .op_mod(1)
            .for_vport(vport)
    }
}

impl Host {
    /// Turns three VFs on. On Ethernet, the FDB that it returns has each function's MAC and the broadcast address.
    pub fn enable_vfs(&self) -> Option<FlowTable> {
        for vf in 1..=3 {
            let head = FunctionIn::default().with(FunctionIn::FUNCTION_ID, vf);
            self.give(Input::of(Opcode::EnableHca, &head)).unwrap();
        }
        self.card(|card| {
            card.config_write(Function::PF, 0x118, &[3]);
            card.config_write(Function::PF, 0x110, &[0x09]);
        });
        self.is_ethernet.then(|| self.make_fdb())
    }

    fn make_fdb(&self) -> FlowTable {
        let (fdb, mask) = (
            FlowTable::root(self, TableType::Fdb, 0),
            Match::dmac(Mac::BROADCAST),
        );
        let group = self.make(fdb.group(0..=4, &mask)).unwrap();
        let mut all = FlowEntry::new(4).on(mask).to(DestinationType::Uplink, 0);
        for vport in 0..=3 {
            let station = Station::of(Lid(self.lid().0 + u16::from(vport))).unwrap();
            let entry = FlowEntry::new(vport.into()).on(Match::dmac(station.mac));
            (self.give(fdb.entry(group, &entry.to(DestinationType::Vport, vport.into())))).unwrap();
            all = all.to(DestinationType::Vport, vport.into());
            if vport > 0 {
                self.give(Input::vport_state(vport, AdminState::Follow))
                    .unwrap();
            }
        }
        self.give(fdb.entry(group, &all)).unwrap();
        fdb
    }

    /// A probed VF of this card, in a guest with this RAM.
    pub fn virtual_function(&self, number: u8, ram: DmaSpace) -> Self {
        let vf = Self::with_ram(&self.rig, (self.node, Function(number)), ram).probed();
        if vf.is_ethernet { vf.with_roce() } else { vf }
    }
}
