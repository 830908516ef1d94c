//! A ConnectX-3 InfiniBand card, and the fabric behind it, for QEMU guests.

mod attach;
pub mod daemon;
pub mod dma;
pub mod fabric;
pub mod hca;
mod ib;
pub mod lab;
pub mod packet;
#[cfg(test)]
mod tests;
