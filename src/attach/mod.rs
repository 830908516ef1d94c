//! Turns a VMM's messages into calls on a card.

pub(crate) mod vfio_user;
pub(crate) mod vhost_user;

/// The protocol that a VMM speaks to a card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
#[non_exhaustive]
pub enum Attach {
    /// For the QEMU that hcasim builds
    #[default]
    VhostUser,
    /// For stock QEMU 10.1 or later; it has neither SR-IOV nor --iommu
    VfioUser,
}
