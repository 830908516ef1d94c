//! An Ethernet port: its queues, its flow tables, RoCE and the card's own switch.

mod flows;
mod frames;
mod functions;
mod lab;
mod roce;

use super::*;
use crate::testing::ip::{frame as datagram, tcp, udp};
use crate::testing::mlx4::ethernet_frame;

const A: Mac = Mac([2, 0, 0, 0, 0, 0xa]);
const B: Mac = Mac([2, 0, 0, 0, 0, 0xb]);

/// 60 bytes, from A, with the EtherType for experiments.
fn frame_to(dmac: Mac) -> Vec<u8> {
    ethernet_frame(dmac, A.into(), 0x88b5, &pattern(1, 46))
}

/// From A to B. `datagram` is as IPoIB would send it.
fn ip_frame(datagram: &[u8]) -> Vec<u8> {
    [&B.0, &A.0, &datagram[..2], &datagram[4..]].concat()
}

fn tagged(frame: &[u8], kind: u16, tag: u16) -> Vec<u8> {
    [
        &frame[..12],
        &kind.to_be_bytes(),
        &tag.to_be_bytes(),
        &frame[12..],
    ]
    .concat()
}

/// A sender on one card, and a receiver of everything on the other.
fn link() -> [Raw; 2] {
    let [left, right] = Host::ethernet();
    [Raw::new(&left), Raw::new(&right).listening()]
}

/// How many frames each has got since the last look.
fn counts<const N: usize>(raws: &mut [Raw; N]) -> [usize; N] {
    raws.each_mut().map(|raw| raw.frames().len())
}
