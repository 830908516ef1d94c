//! Guests: their image, their QEMU, and running a command on every one of them.

mod accel;
mod cache;
mod console;
mod ctl;
mod image;
mod initramfs;
mod network;
mod node;
mod output;
mod process;
mod protocol;
mod qemu;
mod roster;
mod run;
mod share;
mod terminal;

pub use accel::Accel;
pub use cache::Cache;
pub use image::{IMAGE_TOOLS, Image, Package};
pub use qemu::{Qemu, card_arguments};
pub use roster::Outcome;
pub use run::{Guests, Job, SubnetManager, run};
pub use share::Share;
