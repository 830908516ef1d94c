//! On-demand paging on a ConnectX-5, under the kernel's own handler.

use serde_json::Value;

use crate::card::CONNECTX5;
use crate::checked::Pair;
use crate::ethernet::ETHERNET;
use crate::harness::Cluster;
use crate::suite::Test;
use crate::verbs::all_sizes;

pub fn tests() -> Vec<Test> {
    let tests = || {
        [
            Test::shared("paging::perftest", |cluster| {
                for program in ["ib_write_bw", "ib_read_bw", "ib_send_bw"] {
                    all_sizes(cluster, &format!("{program} --odp -n 20"));
                }
            }),
            Test::shared("paging::pages_are_dropped_under_lossy_traffic", |cluster| {
                lossy(cluster, "drop", 1)
            }),
            Test::shared("paging::pages_move_under_lossy_traffic", |cluster| {
                lossy(cluster, "copy", 2)
            }),
        ]
    };
    let over_roce = tests().map(|test| test.under("roce").options(ETHERNET));
    let all = tests().into_iter().chain(over_roce);
    all.map(|test| test.options(CONNECTX5).full_only())
        .collect()
}

/// The driver's counts of pages, for the one region that is paged on demand.
fn faults_and_invalidations(cluster: &Cluster, node: usize) -> [u64; 2] {
    let rows: Vec<Value> =
        serde_json::from_str(&cluster.run(node, "rdma --json statistic show mr")).unwrap();
    ["page_faults", "page_invalidations"]
        .map(|name| rows.iter().filter_map(|row| row[name].as_u64()).sum())
}

fn lossy(cluster: &Cluster, way: &str, seed: u64) {
    cluster.compile("checked_traffic");
    cluster.run(0, "hcasim-ctl rule add 'when = { packet = \"rc\", direction = \"out\" }' 'then = { drop = true }' probability=0.01");
    let pair = Pair::start_with(
        &format!("PAGING={way}"),
        (cluster, 0),
        (cluster, 1),
        "node0",
        seed,
    );
    pair.assert_goes_on(&cluster.session);
    for node in 0..2 {
        let counts = faults_and_invalidations(cluster, node);
        assert!(counts.iter().all(|&pages| pages > 100), "{counts:?}");
    }
    cluster.run(1, &pair.killer("client"));
    cluster.run(0, &pair.killer("server"));
    assert!(pair.verdict() > 1 << 20);
    let rules: Vec<Value> =
        serde_json::from_str(&cluster.run(0, "hcasim-ctl --json rule list")).unwrap();
    assert!(rules[0]["fired"].as_u64() > Some(10), "{rules:?}");
    cluster.run(0, "hcasim-ctl rule clear");
}
