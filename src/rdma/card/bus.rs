//! What a VMM does to a card: config space, BARs, RAM and resets.

use super::{Card, Fault};
use crate::dma::DmaSpace;
use crate::pci::{Function, Interrupts};
use crate::rdma::Firmware;
use crate::rdma::transport::Scratch;
use crate::rdma::violation::Violations;

impl<A: Firmware> Card<A> {
    /// Call it after any change to the bus.
    pub(super) fn apply_config(&mut self) {
        let board = &mut self.core.board;
        self.core.memory.spaces = board.bus.spaces();
        if let Some(own) = self.core.adapter.own_memory() {
            self.core.memory.spaces.join(own);
        }
        for function in board.bus.functions() {
            let is_enabled = board.bus.is_msix_enabled(function);
            board.interrupts.enable_msix(function, is_enabled);
        }
    }

    pub fn set_memory(&mut self, function: Function, memory: DmaSpace) {
        self.core.board.bus.set_ram(function, memory);
        self.drop_old_ram();
    }

    /// The scratch scatter list refers to the guest's old memory map, and would keep it mapped.
    fn drop_old_ram(&mut self) {
        self.scratch = Scratch::default();
        self.apply_config();
    }

    pub fn switch_iommu(&mut self, function: Function, is_on: bool) {
        self.core.board.bus.switch_iommu(function, is_on);
        self.apply_config();
    }

    pub fn config_read(&mut self, function: Function, offset: u16, data: &mut [u8]) {
        let board = &mut self.core.board;
        match board.bus.config(function) {
            Some(config) if self.fault != Some(Fault::OffBus) => {
                config.set_interrupt_status(
                    function == Function::PF && board.interrupts.is_pin_asserted(),
                );
                config.read(offset, data);
            }
            _ => data.fill(0xff),
        }
    }

    pub fn config_write(&mut self, function: Function, offset: u16, data: &[u8]) {
        let bus = &mut self.core.board.bus;
        let enabled = bus.enabled_vfs();
        if self.fault != Some(Fault::OffBus)
            && bus
                .config(function)
                .is_some_and(|config| config.write(offset, data))
        {
            self.reset_function(function);
        }
        self.stop_disabled_vfs(enabled);
        self.apply_config();
    }

    #[inline]
    fn answers(&self, function: Function, bar: u8) -> bool {
        self.has_bars() && self.core.board.bus.decodes(function, bar)
    }

    #[inline]
    pub(super) fn has_bars(&self) -> bool {
        !matches!(self.fault, Some(Fault::DeadBars | Fault::OffBus))
    }

    pub fn bar_read(&mut self, function: Function, bar: u8, offset: u64, data: &mut [u8]) {
        match self.answers(function, bar) {
            true => A::bar_read(self, function, bar, offset, data),
            false => data.fill(0xff),
        }
    }

    pub fn bar_write(&mut self, function: Function, bar: u8, offset: u64, data: &[u8]) {
        if self.answers(function, bar) {
            A::bar_write(self, function, bar, offset, data);
        }
    }

    /// A function-level or bus reset. The PF's resets the whole card.
    pub fn reset_function(&mut self, function: Function) {
        let bus = &mut self.core.board.bus;
        let enabled = bus.enabled_vfs();
        bus.reset_config(function);
        if function == Function::PF {
            self.restart(self.core.adapter.after_reset());
            self.stop_disabled_vfs(enabled);
        } else if bus.has(function) {
            self.stop_vf(function, true);
            self.apply_config();
        }
    }

    /// A function's guest has gone. The function is reset, and lets go of the RAM.
    pub fn release_function(&mut self, function: Function) {
        let board = &mut self.core.board;
        board.bus.forget_guest(function);
        if function == Function::PF {
            (board.interrupts, board.violations) = (Interrupts::default(), Violations::default());
        }
        self.drop_old_ram();
        self.reset_function(function);
    }

    /// A VF that has a guest of its own keeps its config space, as that guest's VMM does.
    fn stop_disabled_vfs(&mut self, were_enabled: u8) {
        for index in self.core.board.bus.enabled_vfs()..were_enabled {
            let vf = Function(index + 1);
            match self.core.board.bus.has_own_guest(vf) {
                true => self.stop_vf(vf, false),
                false => self.reset_function(vf),
            }
        }
    }

    /// From now on the VF's objects write no completion or event. Who frees them is the firmware's matter.
    pub fn stop_vf(&mut self, vf: Function, is_reset: bool) {
        let core = &mut self.core;
        self.qps.stop_all(core, vf);
        core.eqs.stop_all(vf);
        core.board.interrupts.cancel_vectors(vf);
        core.withheld.discard(vf);
        A::on_vf_stopped(self, vf, is_reset);
    }
}
