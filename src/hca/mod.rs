//! The card. It does no I/O: register accesses, packets and the time go in;
//! interrupts, packets and a deadline come out.

mod pci;
mod profile;

use crate::dma::DmaSpace;
use pci::ConfigSpace;
pub(crate) use profile::Profile;

/// A PCI function of the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function(pub u8);

impl Function {
    /// The physical function.
    pub const PF: Self = Self(0);
}

/// What the card asks its VMM to signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt {
    Msix { function: Function, vector: u16 },
    Intx { function: Function, asserted: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {}

/// One ConnectX-3.
pub struct Hca {
    profile: Profile,
    guid: u64,
    config: ConfigSpace,
    memory: Option<DmaSpace>,
}

impl Hca {
    pub(crate) fn new(profile: Profile, guid: u64) -> Self {
        Self {
            config: ConfigSpace::new(&profile.pci, guid),
            profile,
            guid,
            memory: None,
        }
    }
    pub fn set_memory(&mut self, _function: Function, memory: DmaSpace) {
        self.memory = Some(memory);
    }
    pub fn power_off(&mut self) {
        self.reset();
        self.memory = None;
    }
    pub fn reset(&mut self) {
        self.config = ConfigSpace::new(&self.profile.pci, self.guid);
    }
    pub fn config_read(&mut self, _function: Function, offset: u16, data: &mut [u8]) {
        self.config.read(offset, data);
    }
    pub fn config_write(&mut self, _function: Function, offset: u16, data: &[u8]) {
        self.config.write(offset, data);
    }
    /// No registers yet: reads float high, as from a card with no firmware.
    pub fn bar_read(&mut self, _function: Function, _bar: u8, _offset: u64, data: &mut [u8]) {
        data.fill(0xff);
    }
    pub fn bar_write(&mut self, _function: Function, _bar: u8, _offset: u64, _data: &[u8]) {}
    pub fn pop_interrupt(&mut self) -> Option<Interrupt> {
        None
    }
    pub fn pop_violation(&mut self) -> Option<Violation> {
        None
    }
}
