//! What a UDP frame costs, from one card's send queue through the switch to another's receive queue.
//! Each card is set up as its driver does it: with checksums both ways, RSS, and its usual steering.

mod connectx3;
mod connectx5;

use std::time::Instant;

use hcasim::testing::ip::{frame as datagram, udp};
use hcasim::testing::{Duration, Mac, Rig, pattern};

use crate::figures::{compare, sample};

const BURST: usize = 16;
const BURSTS: u32 = 20_000;
const RECEIVER: Mac = Mac([2, 0, 0, 0, 0, 0xb]);
const SENDER: Mac = Mac([2, 0, 0, 0, 0, 0xa]);

/// Carries one burst, and returns the time from its doorbell to its last completion.
type Burst = Box<dyn FnMut() -> Duration>;

pub fn run() {
    for (len, ways, name) in [
        (64, 1, "a frame of 64 B"),
        (1514, 1, "a frame of 1514 B"),
        (64, 2, "64 B, two ways in turn,"),
    ] {
        let frame = frame(len);
        let mut bursts = [connectx5::link(&frame, 1, ways), connectx3::link(&frame)];
        let pairs = sample(|| nanoseconds(&mut bursts));
        compare(
            &format!("{name} on a ConnectX-5"),
            "ns",
            "on a ConnectX-3",
            &pairs,
        );
    }
    // With two ways, every frame is looked up.
    for entries in [100, 30_000] {
        let mut bursts = [entries, 1].map(|entries| connectx5::link(&frame(64), entries, 2));
        let pairs = sample(|| nanoseconds(&mut bursts));
        compare(
            &format!("among {entries} entries of one mask"),
            "ns",
            "with one",
            &pairs,
        );
    }
}

/// For each frame. The two take turns, so that a change in the host's speed hits both.
fn nanoseconds(bursts: &mut [Burst; 2]) -> [f64; 2] {
    let mut spent = [Duration::ZERO; 2];
    for _ in 0..BURSTS / 100 {
        for (burst, spent) in bursts.iter_mut().zip(&mut spent) {
            *spent += (0..100).map(|_| burst()).sum();
        }
    }
    spent.map(|time| time.as_secs_f64() * 1e9 / f64::from(BURSTS) / BURST as f64)
}

fn frame(len: u32) -> Vec<u8> {
    let datagram = datagram(true, 1, udp(&pattern(1, len - 42)), false);
    [&RECEIVER.0, &SENDER.0, &datagram[..2], &datagram[4..]].concat()
}

/// So that the switch learns where the receiver is.
fn greeting() -> Vec<u8> {
    [&SENDER.0[..], &RECEIVER.0, &[0x88, 0xb5]].concat()
}

fn time(rig: &Rig, ring: impl FnOnce()) -> Duration {
    let began = Instant::now();
    ring();
    rig.run();
    began.elapsed()
}
