//! Storage protocols. Node 0 serves a file, and node 1 uses it.
//!
//! Each protocol's script has `serve` and `stop_serving` for node 0, and `attach` and `detach` for
//! node 1.

use super::traffic::Traffic;
use crate::harness::Cluster;

/// `storage.sh` writes what lies beyond 8 MiB in its largest blocks.
pub const BRIEF: u64 = 12 << 20;
/// Enough of those to fill the queue.
pub const FULL: u64 = 32 << 20;

pub fn write_and_verify(cluster: &Cluster, script: &str, size: u64) {
    let run = |node, commands: &str| cluster.run(node, &format!(". {script}; {commands}"));

    run(0, &format!("make_store {size}; serve"));
    run(1, "attach");
    let both_ends: [Traffic; 2] = Traffic::of(cluster, || {
        run(1, "write_and_verify");
    });
    for traffic in both_ends {
        traffic.assert_rdma_each_way(size);
    }
    // fio would miss a mistake that reading undoes.
    assert_eq!(run(0, "digest $store"), run(1, "digest $remote"));
    run(1, "detach; rm $remote");
    run(0, "stop_serving; remove_store");
}
