//! What only a ConnectX-5 has: kinds of queue, flow tables and a clock.

use serde_json::Value;

use super::{ETHERNET, PING, assert_rises, carry, fast_paths, selftests};
use crate::card::CONNECTX5;
use crate::connectx5::{RELOAD_DRIVER, assert_no_complaint};
use crate::harness::{Cluster, assert_has};
use crate::suite::Test;

pub const TOOLS: &[&str] = &[
    "--install",
    "dpdk-dev,librte-net-mlx5-25,linuxptp,xdp-tools",
];

pub fn tests() -> Vec<Test> {
    let on = |name, body: fn(&Cluster)| Test::shared(name, body).options(ETHERNET);
    let mut tests = vec![
        on("ethernet::each_kind_of_queue", queues),
        on("ethernet::the_driver_unloads_and_loads_again", reload).spends_cluster(),
        on(
            "ethernet::the_driver_recovers_a_failed_send_queue",
            failed_queue,
        )
        .spends_cluster(),
        on("ethernet::ptp4l_follows_another_cards_clock", ptp).options(TOOLS),
        Test::alone(
            "ethernet::the_dump_and_the_trace_name_a_frames_entry",
            flows,
        ),
    ];
    tests.extend(fast_paths::tests().into_iter().chain(selftests::tests()));
    tests
}

/// The last is the default.
fn queues(cluster: &Cluster) {
    for setting in ["off", "on"] {
        cluster.run_on_each::<2>(&format!(
            "ethtool --set-priv-flags eth1 rx_striding_rq {setting} skb_tx_mpwqe {setting}; hcasim-wait-port"
        ));
        carry(cluster, "node0-ib");
    }
    // Only frames in one piece that wait for one doorbell share a WQE.
    let burst = "python3 -c \"import socket; s = socket.socket(type=socket.SOCK_DGRAM)
s.setsockopt(socket.SOL_UDP, 103, 1000); s.sendto(bytes(30000), ('node0-ib', 9))\"";
    for (offload, counter) in [("off", "tx_mpwqe_pkts"), ("on", "tx_tso_packets")] {
        cluster.run(
            1,
            &format!("ethtool -K eth1 sg {offload} tx-udp-segmentation {offload}"),
        );
        let [frames] = cluster.count(["packet = 'eth', direction = 'in', length = 1028"], || {
            assert_rises(cluster, [(1, counter)], || drop(cluster.run(1, burst)));
        });
        assert_eq!(frames, 30);
    }
}

/// The run is strict, so a table or a queue that is left behind fails it.
fn reload(cluster: &Cluster) {
    cluster.run(0, RELOAD_DRIVER);
    cluster.run(1, &format!("{PING} node0-ib"));
    assert_no_complaint(cluster);
}

fn failed_queue(cluster: &Cluster) {
    let fault = r#"hcasim-ctl rule add node=1 times=1 'then = { syndrome = "LOCAL_QP_OP_ERR" }' \
        'when = { completion = "send", wqe_opcode = ["SEND", "ENHANCED_MPSW"] }'"#;
    assert_rises(cluster, [(1, "tx_recover")], || {
        drop(cluster.run(1, &format!("{fault}; {PING} node0-ib")))
    });
    carry(cluster, "node0-ib");
}

fn flows() {
    let options = [
        CONNECTX5,
        ETHERNET,
        &[
            "--trace",
            "t.jsonl",
            "--trace-filter",
            "flow,udp_dport=5000",
        ],
    ];
    let cluster = Cluster::boot(2, &options.concat());
    cluster.run(
        0,
        "ethtool -N eth1 flow-type udp4 dst-port 5000 action -1 loc 7",
    );
    cluster.run(1, &format!("{PING} node0-ib; for _ in 1 2 3; do echo >/dev/udp/node0-ib/5000; done; {PING} node0-ib"));
    let rows: Vec<Value> =
        serde_json::from_str(&cluster.run(0, "hcasim-ctl --json dump flows node0")).unwrap();
    let row = rows
        .iter()
        .find(|row| row["match"].as_str().unwrap().contains("udp_dport=5000"));
    let row = row.unwrap_or_else(|| panic!("{rows:?}"));
    assert_eq!(
        (&row["action"], &row["packets"]),
        (&"drop".into(), &3.into())
    );

    let trace = cluster.run(0, "tail -n +2 t.jsonl");
    let records = trace
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let hits = records.filter(|record| record["matched"] == 1);
    let places = Vec::from_iter(hits.map(|hit| [hit["table"].clone(), hit["flow_index"].clone()]));
    assert_eq!(
        places,
        vec![[row["table"].clone(), row["index"].clone()]; 3],
        "{trace}"
    );
    cluster.stop().expect_status(0);
}

/// Node 1's clock starts 1,000 s ahead. With `-H`, every time is from a CQE.
fn ptp(cluster: &Cluster) {
    let ptp4l = "ptp4l -i eth1 -H -m -q --tx_timestamp_timeout 10000 --logSyncInterval -2 --logAnnounceInterval -1 \
        --announceReceiptTimeout 20 --summary_interval -2";
    cluster.run(1, "phc_ctl -q eth1 adj 1000");
    let jobs = [(0, "--serverOnly 1"), (1, "--clientOnly 1")].map(|(node, role)| {
        cluster.spawn(
            node,
            &format!("{ptp4l} {role} & until [[ -e /tmp/ptp ]]; do sleep 0.2; done; kill $!"),
        )
    });
    jobs[1].wait_for_output("UNCALIBRATED to SLAVE");
    cluster.run_on_each::<2>("touch /tmp/ptp");
    let [_, log] = jobs.map(|job| job.succeed());
    let offset = |line: &str| {
        line.split_once("master offset")?
            .1
            .split_whitespace()
            .next()?
            .parse::<f64>()
            .ok()
    };
    let offsets = Vec::from_iter(log.lines().filter_map(offset));
    assert_has(&log, "selected /dev/ptp");
    assert!(
        (990e9..1010e9).contains(&offsets[0]) && offsets.last().unwrap().abs() < 1e9,
        "{log}"
    );
}
