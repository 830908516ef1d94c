//! Which VMM has each function of a card.

use super::interrupts::Backlog;
use crate::hca::{Function, Hca, Interrupt};

/// A VMM is known by the card's function that is its function 0. The PF's VMM also has each VF
/// that has no VMM of its own.
#[derive(Default)]
pub(crate) struct Owners {
    /// By function: what is on its way to the VMM, if there is one.
    backlogs: Vec<Option<Backlog>>,
}

impl Owners {
    /// Returns whether the VMM is new.
    pub(super) fn add(&mut self, vmm: Function) -> bool {
        let index = usize::from(vmm.0);
        if self.backlogs.len() <= index {
            self.backlogs.resize_with(index + 1, || None);
        }
        let is_new = self.backlogs[index].is_none();
        self.backlogs[index].get_or_insert_default();
        is_new
    }

    /// Returns whether the VMM was there.
    pub(super) fn remove(&mut self, vmm: Function) -> bool {
        let backlog = self.backlogs.get_mut(usize::from(vmm.0));
        backlog.and_then(Option::take).is_some()
    }

    pub(super) fn of(&self, function: Function) -> Function {
        match self.backlogs.get(usize::from(function.0)) {
            Some(Some(_)) => function,
            _ => Function::PF,
        }
    }

    pub(super) fn backlog(&mut self, vmm: Function) -> Option<&mut Backlog> {
        self.backlogs.get_mut(usize::from(vmm.0))?.as_mut()
    }

    /// Sorts what the card has raised into the backlogs, with each VMM's own function numbers.
    pub(super) fn collect(&mut self, card: &mut Hca) {
        while let Some(mut interrupt) = card.pop_interrupt() {
            let (Interrupt::Msix { function, .. } | Interrupt::Intx { function, .. }) =
                &mut interrupt;
            let vmm = self.of(*function);
            function.0 -= vmm.0;
            if let Some(backlog) = self.backlog(vmm) {
                backlog.push(interrupt);
            }
        }
    }
}
