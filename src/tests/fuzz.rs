//! A short seeded run of each fuzz target, which must also get far enough to mean something.

use std::collections::BTreeMap;
use std::path::Path;

use fastrand::Rng;
use walkdir::WalkDir;

use crate::fuzz::{self, MOST_BYTES, Reached};
use crate::testing::pattern;

/// A target, and the heap that it may take.
type Target = (fn(&[u8]) -> Reached, u64);

const CARD: Target = (fuzz::card, MOST_BYTES);
const MLX5: Target = (fuzz::mlx5, fuzz::MOST_MLX5_BYTES);
const MLX5_ETHERNET: Target = (fuzz::mlx5_ethernet, fuzz::MOST_MLX5_BYTES);
const WIRE: Target = (fuzz::wire, MOST_BYTES);
const FILES: Target = (fuzz::files, MOST_BYTES);

/// Each of `wanted` must be reached by some input.
fn run((target, most_bytes): Target, inputs: impl Iterator<Item = Vec<u8>>, wanted: &str) {
    let mut counts = BTreeMap::new();
    for (number, input) in inputs.enumerate() {
        println!("input {number}");
        let mut reached = Reached::new();
        let heap = allocation_counter::measure(|| reached = target(&input));
        assert!(heap.bytes_max < most_bytes, "{heap:?}");
        reached
            .into_iter()
            .for_each(|name| *counts.entry(name).or_insert(0) += 1);
    }
    println!("{counts:?}");
    for name in wanted.split_whitespace() {
        assert!(
            counts.contains_key(name),
            "no input reaches {name}: {counts:?}"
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
    run(CARD, seeded(40), wanted);
}

#[test]
fn a_hostile_guest_of_a_connectx5_harms_only_itself() {
    let wanted = "RC UC UD XRC DCI RDMA_READ ATOMIC_MASKED_FA LSO UMR TAG_MATCHING CREATE_UMEM DESTROY_DCT \
        PAGE_FAULT_RESUME DEALLOC_MEMIC CREATE_PSV INIT_HCA MANAGE_PAGES RTS2RTS_QP MODIFY_CQ \
        CREATE_EQ CREATE_RMP CREATE_MKEY MAD_IFC ATTACH_TO_MCG BAD_PARAM_ERR BAD_RES_ERR BAD_QP_STATE_ERR \
        BAD_INP_LEN_ERR malformed-command freed-while-in-use firmware-page-in-use bad-umr";
    run(MLX5, seeded(60), wanted);
}

#[test]
fn a_hostile_guest_of_a_connectx5_on_ethernet_harms_no_other_function() {
    let wanted = "RC UD DCI RDMA_READ LSO ENHANCED_MPSW frames-in frames-out strides MODIFY_SQ MODIFY_TIR MODIFY_RQT \
        MODIFY_FLOW_TABLE DELETE_FLOW_TABLE_ENTRY QUERY_FLOW_COUNTER ALLOC_MODIFY_HEADER_CONTEXT SET_ROCE_ADDRESS \
        MODIFY_ESW_VPORT_CONTEXT freed-while-in-use";
    run(MLX5_ETHERNET, seeded(100), wanted);
}

#[test]
fn forged_packets_reach_nothing_that_is_not_open_to_them() {
    let wanted = "RC UC UD XRC RAW RDMA_READ ATOMIC_FA SMP PMA SA PathRecord MCMemberRecord";
    run(WIRE, seeded(30), wanted);
}

/// The contents of a directory's files.
fn contents(dir: &str) -> impl Iterator<Item = Vec<u8>> {
    let files = WalkDir::new(Path::new(env!("CARGO_MANIFEST_DIR")).join(dir))
        .min_depth(1)
        .sort_by_file_name();
    files
        .into_iter()
        .map(|file| std::fs::read(file.unwrap().path()).unwrap())
}

#[test]
fn any_text_is_refused_or_works() {
    let mut rng = Rng::with_seed(1);
    let dirs = [
        "fixtures/fuzz",
        "fixtures/profiles",
        "fixtures/scenarios",
        "fixtures/topologies",
    ];
    let inputs = dirs.into_iter().flat_map(contents).flat_map(|text| {
        let mut changed = text.clone();
        changed[rng.usize(..text.len())] = rng.choice(*b"0199f-[]\"= \n\xff").unwrap();
        [text, changed]
    });
    run(
        FILES,
        inputs,
        "topology scenario profile rules filter request trace option",
    );
}

#[test]
#[ignore = "fuzz/run.sh makes the corpora, and measures coverage with this"]
fn the_corpora_pass() {
    run(CARD, contents("fuzz/coverage/card"), "RC");
    run(MLX5, contents("fuzz/coverage/mlx5"), "RC");
    run(MLX5_ETHERNET, contents("fuzz/coverage/mlx5_ethernet"), "RC");
    run(WIRE, contents("fuzz/coverage/wire"), "RC");
    run(FILES, contents("fuzz/coverage/files"), "topology");
}
