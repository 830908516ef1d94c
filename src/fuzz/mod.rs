//! The fuzz targets. Each plays any bytes, and panics if the model breaks a promise.
//! `fuzz/` runs them under libFuzzer, and the tests run them on seeded bytes.

mod card;
mod files;
mod frames;
mod guest;
mod input;
mod mads;
mod ram;
mod requests;
mod victim;
mod wire;
mod world;

pub use card::card;
pub use files::files;
pub use wire::wire;

/// The heap that one input may take, at its peak.
pub const MOST_BYTES: u64 = 64 << 20;

/// Names of what worked, which show how far an input got.
pub type Reached = std::collections::BTreeSet<&'static str>;
