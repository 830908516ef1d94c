//! What only a ConnectX-3 has: two ports, types that change, and modes of steering.

use super::{ETHERNET, PING, STEERED, assert_rises, bugs, promiscuous};
use crate::harness::{Cluster, Session, assert_has, fixture};
use crate::suite::Test;

const HIGH_RATE: &[&str] = &[
    "--link",
    "eth",
    "--cpus",
    "2",
    "--append",
    "mlx4_core.log_num_mgm_entry_size=-7",
];
const A0: &[&str] = &[
    "--link",
    "eth",
    "--scenario",
    fixture!("scenarios/a0-steering.toml"),
];
const MIXED: &[&str] = &["--link", "ib,eth"];
const PORT_TYPE: &str = "/sys/bus/pci/drivers/mlx4_core/*.0/mlx4_port";

pub fn tests() -> Vec<Test> {
    let on = |options, name, body: fn(&Cluster)| Test::shared(name, body).options(options);
    let mut tests = vec![
        on(ETHERNET, "ethernet::promiscuous_mode_in_b0", promiscuous),
        on(STEERED, "ethernet::raw_packet_qps", raw_packet),
        on(MIXED, "ethernet::beside_infiniband", beside_infiniband),
        on(MIXED, "ethernet::a_port_changes_its_type", change_type),
        on(HIGH_RATE, "ethernet::high_rate_steering", high_rate).full_only(),
        Test::alone("ethernet::port_type_array", port_type_array).full_only(),
        on(A0, "ethernet::promiscuous_mode_in_a0", promiscuous).full_only(),
    ];
    tests.extend(bugs::tests());
    tests
}

fn high_rate(cluster: &Cluster) {
    cluster.run(1, &format!("{PING} node0-ib"));
    let log = cluster.run(
        0,
        "ethtool -N eth1 flow-type udp4 dst-port 7 action 1 loc 1 && exit 1; dmesg",
    );
    assert_has(
        &log,
        "steer mode is: performance optimized for limited rule",
    );
    assert_has(&log, "Rule exceeds the dmfs_high_rate_mode limitations");
    assert!(!log.contains("steer mode differ"), "{log}");
}

pub fn raw_packet(cluster: &Cluster) {
    cluster.compile("raw_packet");
    assert_has(
        &cluster.run(0, "./raw_packet"),
        "every frame went where it should",
    );
}

fn beside_infiniband(cluster: &Cluster) {
    cluster
        .run_on_each::<2>("ip address add 10.6.0.1$HCASIM_NODE/24 dev eth1; ip link set eth1 up");
    cluster.run(1, &format!("{PING} 10.6.0.10"));
    // It lasts until the RDMA is done.
    let flood = cluster.spawn(
        1,
        "ping -q -i 0.01 -s 1400 10.6.0.10 & echo ready
        until [[ -e /tmp/enough ]]; do sleep 0.1; done; kill $!",
    );
    flood.wait_for_output("ready");
    cluster.compile("rdma_data");
    assert_rises(
        cluster,
        [(0, "rx_packets_phy"), (0, "tx_packets_phy")],
        || drop(cluster.pair("./rdma_data")),
    );
    cluster.run(1, "touch /tmp/enough");
    flood.succeed();
    cluster.run_on_each::<2>("ip address flush dev eth1");
}

fn change_type(cluster: &Cluster) {
    let check = |link_layer| {
        for output in cluster.run_on_each::<2>(
            "hcasim-wait-port; cat /sys/class/infiniband/mlx4_0/ports/1/link_layer",
        ) {
            assert_has(&output, link_layer);
        }
        cluster.run(1, &format!("{PING} node0-ib"));
    };
    cluster.run_on_each::<2>(&format!("echo eth | tee {PORT_TYPE}1"));
    check("Ethernet");
    cluster.run_on_each::<2>("devlink port set $(devlink dev)/1 type ib");
    check("InfiniBand");
}

fn port_type_array() {
    let script = format!("cat {PORT_TYPE}? | xargs; {PING} node0-ib");
    let run = Session::script(&["--append", "mlx4_core.port_type_array=2,1"], &script).finish();
    assert_has(&run.expect_status(0).stdout, "[node1] eth ib");
}
