//! A short seeded run of each fuzz target, which must also get far enough to mean something.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::driver::pattern;
use crate::fuzz::{self, MOST_BYTES, Reached};

/// Each of `wanted` must be reached by a few of the inputs.
fn run(target: fn(&[u8]) -> Reached, inputs: impl Iterator<Item = Vec<u8>>, wanted: &str) {
    let mut counts = BTreeMap::new();
    for (number, input) in inputs.enumerate() {
        println!("input {number}");
        let mut reached = Reached::new();
        let heap = allocation_counter::measure(|| reached = target(&input));
        assert!(heap.bytes_max < MOST_BYTES, "{heap:?}");
        reached
            .into_iter()
            .for_each(|name| *counts.entry(name).or_insert(0) += 1);
    }
    println!("{counts:?}");
    for name in wanted.split_whitespace() {
        assert!(
            counts.get(name) >= Some(&2),
            "too few reach {name}: {counts:?}"
        );
    }
}

fn seeded(count: u64) -> impl Iterator<Item = Vec<u8>> {
    (0..count).map(|seed| pattern(seed, 6000))
}

#[test]
fn a_hostile_guest_harms_only_itself() {
    let wanted = "RC UC UD XRC RAW RDMA_READ ATOMIC_FA LSO INIT_HCA SQD2SQD_QP MODIFY_CQ SYNC_TPT \
        MAD_IFC SET_PORT WRITE_MCG QP_FLOW_STEERING_ATTACH UNMAP_ICM GEN_EQE";
    run(fuzz::card, seeded(150), wanted);
}

#[test]
fn forged_packets_reach_nothing_that_is_not_open_to_them() {
    let wanted = "RC UC UD XRC RAW RDMA_READ ATOMIC_FA SMP PMA SA PathRecord MCMemberRecord";
    run(fuzz::wire, seeded(90), wanted);
}

#[test]
fn any_text_is_refused_or_works() {
    let fixtures = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures");
    let mut rng = Rng::with_seed(1);
    let mut inputs = Vec::new();
    for dir in ["fuzz", "profiles", "scenarios", "topologies"] {
        for file in walkdir::WalkDir::new(fixtures.join(dir))
            .min_depth(1)
            .sort_by_file_name()
        {
            let text = std::fs::read(file.unwrap().path()).unwrap();
            for _ in 0..6 {
                let (mut changed, at) = (text.clone(), rng.usize(..text.len()));
                changed[at] = rng.choice(*b"0199f-[]\"= \n\xff").unwrap();
                inputs.push(changed);
            }
            inputs.push(text);
        }
    }
    run(
        fuzz::files,
        inputs.into_iter(),
        "topology scenario profile rules filter request trace option",
    );
}
