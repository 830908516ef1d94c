//! A card, of whichever family. It does no I/O: register accesses, packets and the time go in;
//! interrupts, packets and a deadline come out.

mod in_fabric;
mod profile;

pub use crate::hook::{Event, Injection};
pub use crate::pci::{Function, Interrupt};
#[doc(hidden)]
pub use crate::rdma::Dump;
pub(crate) use crate::rdma::PolledPage;
pub use crate::rdma::{
    BlockLoopback, Doorbells, Link, ObjectKind, Report, Violation, ViolationKind,
};
pub use profile::Profile;

/// Watching and changing what a card does, and what crosses the fabric.
///
/// A [`Hook`] is shown each [`Subject`] that it wants. It may edit the subject's fields and ask
/// for injections, and it answers with a [`Verdict`].
///
/// [`Hook`]: hook::Hook
/// [`Subject`]: hook::Subject
/// [`Verdict`]: hook::Verdict
pub mod hook {
    pub use crate::hook::{Hook, Kind, Subject, Verdict};
}

use crate::dma::{DmaSpace, Iommu};
use crate::hook::Vocabulary;
use crate::mlx4::Mlx4;
use crate::mlx5::Mlx5;
use crate::pci::Bar;
use crate::port::Identity;
use crate::rdma::{Adapter, Board, Card, inject};
use profile::Family;

/// One for each family of cards. The default card's comes first.
pub(crate) const VOCABULARIES: &[&Vocabulary] = &[Mlx4::VOCABULARY, Mlx5::VOCABULARY];

/// One card. A [`Fabric`](crate::fabric::Fabric) makes it and moves its packets.
pub struct Hca(Model);

enum Model {
    Mlx4(Box<Card<Mlx4>>),
    Mlx5(Box<Card<Mlx5>>),
}

/// Evaluates `$work` with `$card` bound to the `Card` inside `$model`, whichever family that is of.
macro_rules! on_card {
    ($model:expr, $card:ident => $work:expr) => {
        match $model {
            Model::Mlx4($card) => $work,
            Model::Mlx5($card) => $work,
        }
    };
}
use on_card;

impl Hca {
    /// Takes only the GUIDs from `identity`. `node` is the card's number in its fabric.
    pub(crate) fn new(profile: &Profile, identity: &Identity, node: usize) -> Self {
        let sheet = &profile.datasheet;
        let mut hca = Self(match &profile.family {
            Family::Mlx4(capabilities) => {
                let firmware = Mlx4::new(capabilities.clone(), sheet.pci.vfs);
                Model::Mlx4(Box::new(Card::new(
                    Board::new::<Mlx4>(sheet, identity),
                    firmware,
                )))
            }
            Family::Mlx5(capabilities) => {
                let (mut sheet, link) = (sheet.clone(), sheet.ports.types[0]);
                sheet.pci.class = Mlx5::class(sheet.pci.class, link);
                let firmware = Mlx5::new(*capabilities, link, sheet.pci.vfs);
                Model::Mlx5(Box::new(Card::new(
                    Board::new::<Mlx5>(&sheet, identity),
                    firmware,
                )))
            }
        });
        hca.board_mut().hooks.node = Some(node);
        hca
    }

    #[inline]
    fn board(&self) -> &Board {
        on_card!(&self.0, card => &card.core.board)
    }

    #[inline]
    fn board_mut(&mut self) -> &mut Board {
        on_card!(&mut self.0, card => &mut card.core.board)
    }

    pub(crate) fn vocabulary(&self) -> &'static Vocabulary {
        on_card!(&self.0, card => card.vocabulary())
    }

    /// How many VFs the card offers.
    pub fn vfs(&self) -> u8 {
        self.board().datasheet.pci.vfs
    }

    /// Chooses how the firmware reads `blck_lb`. The choice outlasts resets.
    pub fn set_block_loopback(&mut self, reading: BlockLoopback) {
        self.board_mut().block_loopback = reading;
    }

    /// Chooses how a daemon passes the card its doorbells. Call it before a driver starts.
    pub fn set_doorbells(&mut self, doorbells: Doorbells) {
        self.board_mut().doorbells = doorbells;
    }

    #[inline]
    pub(crate) fn doorbells(&self) -> Doorbells {
        self.board().doorbells
    }

    /// The page that has this offset, if the card can do without being told of writes to it.
    pub(crate) fn poll_page(&self, function: Function, bar: u8, offset: u64) -> Option<PolledPage> {
        on_card!(&self.0, card => PolledPage::at(card, function, bar, offset))
    }

    /// Something has rung in the page. Returns whether it is still worth polling.
    pub(crate) fn catch_up(&mut self, page: &mut PolledPage) -> bool {
        on_card!(&mut self.0, card => page.catch_up(card))
    }

    /// Shows the card's work to `hook`, after the hooks that it already has. Hooks outlast resets.
    pub fn add_hook(&mut self, hook: impl hook::Hook + 'static) {
        self.board_mut().hooks.add(Box::new(hook));
    }

    /// Makes something happen now.
    pub fn inject(&mut self, injection: &Injection) {
        on_card!(&mut self.0, card => inject::run(card, injection));
    }

    /// Gives a function its guest's RAM, or a changed map of it. A VF that gets none uses the PF's.
    pub fn set_memory(&mut self, function: Function, memory: DmaSpace) {
        on_card!(&mut self.0, card => card.set_memory(function, memory));
    }

    /// Puts an IOMMU with no mappings in front of a function, or takes it away.
    pub(crate) fn switch_iommu(&mut self, function: Function, is_on: bool) {
        on_card!(&mut self.0, card => card.switch_iommu(function, is_on));
    }

    pub(crate) fn iommu(&self, function: Function) -> Option<&Iommu> {
        self.board().bus.iommu(function)
    }

    /// The PF's.
    pub(crate) fn bars(&self) -> &'static [Bar] {
        self.board().bus.bars()
    }

    /// Reads config space. A function that the card lacks reads as all ones.
    pub fn config_read(&mut self, function: Function, offset: u16, data: &mut [u8]) {
        on_card!(&mut self.0, card => card.config_read(function, offset, data));
    }

    /// Writes config space.
    pub fn config_write(&mut self, function: Function, offset: u16, data: &[u8]) {
        on_card!(&mut self.0, card => card.config_write(function, offset, data));
    }

    /// Reads from a BAR. A VF that the PF has not turned on reads as all ones.
    pub fn bar_read(&mut self, function: Function, bar: u8, offset: u64, data: &mut [u8]) {
        on_card!(&mut self.0, card => card.bar_read(function, bar, offset, data));
    }

    /// Writes to a BAR. A command runs at once; a doorbell only marks work for the fabric's next turn.
    pub fn bar_write(&mut self, function: Function, bar: u8, offset: u64, data: &[u8]) {
        on_card!(&mut self.0, card => card.bar_write(function, bar, offset, data));
    }

    /// A PCI reset, as when the guest reboots. The card keeps its RAM, IOMMUs and hooks.
    pub fn reset(&mut self) {
        self.reset_function(Function::PF);
    }

    /// A function-level or bus reset of one function. For the PF, that is [`Self::reset`].
    pub fn reset_function(&mut self, function: Function) {
        on_card!(&mut self.0, card => card.reset_function(function));
    }

    /// The guest has gone: the card forgets everything, lets go of the RAM, and its links fall.
    pub fn power_off(&mut self) {
        self.release_function(Function::PF);
    }

    /// The guest that [`Self::set_memory`] gave a VF to has gone. The VF is reset, and lets go of the RAM.
    /// For the PF, this is [`Self::power_off`].
    pub fn release_function(&mut self, function: Function) {
        on_card!(&mut self.0, card => card.release_function(function));
    }

    /// The next interrupt to signal. Call it until it gives `None`, after writes and after each turn.
    pub fn pop_interrupt(&mut self) -> Option<Interrupt> {
        self.board_mut().interrupts.pop()
    }

    /// The oldest violation not yet collected. The card keeps at most 64.
    pub fn pop_violation(&mut self) -> Option<Violation> {
        self.pop_report().map(|report| report.violation)
    }

    /// Like [`Self::pop_violation`], with what the card was doing.
    pub fn pop_report(&mut self) -> Option<Report> {
        self.board_mut().violations.pop()
    }
}
