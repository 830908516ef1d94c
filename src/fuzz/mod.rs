//! The fuzz targets. Each plays any bytes, and panics if the model breaks a promise.
//! `fuzz/` runs them under libFuzzer, and the tests run them on seeded bytes.

mod card;
mod files;
mod frames;
mod guest;
mod input;
mod mads;
mod mlx5;
mod ram;
mod requests;
mod victim;
mod wire;
mod world;

use crate::testing::mlx4::Host;
pub use card::{card, watch_card};
pub use files::files;
pub use mlx5::{mlx5, mlx5_ethernet};
pub use wire::{watch_wire, wire};

/// Looks on while an input is played, as the golden tests do.
pub trait Witness {
    /// The fabric is built, and no driver has run.
    fn begin(&mut self, _rig: &crate::testing::mlx4::Rig) {}
    /// The attacker has taken a step.
    fn step(&mut self, _attacker: &Host) {}
    /// The attack is over, and these guests' objects still stand.
    fn end(&mut self, _guests: [&Host; 2]) {}
}

impl Witness for () {}

/// The heap that one input may take, at its peak.
pub const MOST_BYTES: u64 = 64 << 20;
/// A ConnectX-5 may fill its 128 MiB with one page list, which counts twice while it is moved.
pub const MOST_MLX5_BYTES: u64 = MOST_BYTES + (256 << 20);

/// Names of what worked, which show how far an input got.
pub type Reached = std::collections::BTreeSet<&'static str>;
