//! Standing in for the fabric, to look at packets and to mistreat them.

use std::ops::Range;

use super::*;
use crate::packet::Packet;

/// Some of a run's packets, with a payload of their own.
pub fn cut(run: &Packet, packets: Range<u32>) -> Packet {
    let mut part = Packet {
        headers: run.headers,
        mtu: run.mtu,
        ..Packet::default()
    };
    let [start, end] =
        [packets.start, packets.end].map(|at| run.payload.len().min(at * run.mtu.bytes()));
    let mut bytes = vec![0; (end - start) as usize];
    run.payload.read(start, &mut bytes);
    part.payload.append(&bytes);
    let bth = &mut part.headers.bth;
    bth.psn = bth.psn + packets.start;
    bth.first &= packets.start == 0;
    if packets.end < run.count() {
        (bth.last, bth.solicited, part.headers.trailer) = (false, false, Trailer::None);
    }
    // Only a message's first packet has a RETH.
    if !part.headers.bth.first {
        part.headers.reth = Reth::default();
    }
    part
}

pub fn split(runs: Vec<Packet>) -> Vec<Packet> {
    runs.iter()
        .flat_map(|run| (0..run.count()).map(|at| cut(run, at..at + 1)))
        .collect()
}

impl Host {
    /// Runs the card's timers, and takes all that it has to send.
    pub fn take_packets(&self) -> Vec<Packet> {
        let (mut packet, mut budget) = (Packet::default(), u32::MAX);
        self.card(|card| {
            card.run_timers();
            let next = || {
                card.transmit(&mut budget, &mut packet)
                    .or_else(|| card.acknowledge(&mut packet))?;
                Some(cut(&packet, 0..packet.count()))
            };
            std::iter::from_fn(next).collect()
        })
    }

    pub fn give_packets<'a>(&self, packets: impl IntoIterator<Item = &'a Packet>) {
        self.card(|card| {
            packets
                .into_iter()
                .for_each(|packet| card.receive(1, packet))
        });
    }
}
