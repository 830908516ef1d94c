//! The card and the fabric with no VM, worked by the test driver. Only the time from the doorbell
//! to the last completion counts: posting and polling are a guest's cost.

mod crowd;
#[path = "../figures/mod.rs"]
mod figures;
mod frames;
mod load;
mod multicast;

use figures::{compare, memcpy, report, sample};
use hcasim::testing::verbs::Cards;
use load::{BURST, Load};

fn main() {
    figures::run(&[
        ("bandwidth", &|| Cards::alike().for_each(bandwidth)),
        ("rate", &|| Cards::alike().for_each(rate)),
        ("crowd", &crowd::run),
        ("frames", &frames::run),
        ("multicast", &multicast::run),
    ]);
}

fn bandwidth(cards: Cards) {
    for (label, size) in [("1 MiB", 1 << 20), ("64 KiB", 1 << 16)] {
        let mut load = Load::between(cards, &[size]);
        let count = (1 << 31) / size;
        let pairs = sample(|| {
            let speed = load.rate(count / BURST) * f64::from(size) / 1e9;
            [speed, memcpy(size, count)]
        });
        let title = format!("{label} writes, pages apart");
        compare(&title, "GB/s", "memcpy", &pairs);
    }
}

fn rate(cards: Cards) {
    // Writes of two lengths form no batch.
    for (title, sizes, bursts) in [
        ("64 B writes, each with a completion", &[64][..], 10_000),
        ("  of two lengths in turn", &[64, 63], 5000),
    ] {
        let mut load = Load::between(cards, sizes);
        report(title, "M/s", sample(|| load.rate(bursts) / 1e6));
        report("  allocations", "", sample(|| load.allocations()));
    }
}
