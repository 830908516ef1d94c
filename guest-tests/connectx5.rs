//! The ConnectX-5 under the stock mlx5 drivers, with its like and with a ConnectX-3.

use crate::card::CONNECTX5;
use crate::harness::{Cluster, assert_has};
use crate::suite::Test;
use crate::verbs::{all_sizes, both_ways, ping_pong, rdma_data};

/// Node 0 has the ConnectX-5.
const MIXED: &[&str] = &["--profile", "connectx5", "--profile", "node1=connectx3"];

pub const RELOAD_DRIVER: &str =
    "rmmod mlx5_ib mlx5_core; modprobe --all mlx5_core mlx5_ib; hcasim-wait-port";

type Body = fn(&Cluster);

pub fn tests() -> Vec<Test> {
    let bodies: [(&str, Body); 8] = [
        ("the_card_is_found", the_card_is_found),
        ("ibv_rc_pingpong", |cluster| {
            ping_pong(cluster, "ibv_rc_pingpong -c -e")
        }),
        ("ibv_ud_pingpong", |cluster| {
            ping_pong(cluster, "ibv_ud_pingpong -c -e")
        }),
        ("ib_write_bw", |cluster| {
            all_sizes(cluster, "ib_write_bw -n 20")
        }),
        ("rdma_moves_every_byte_and_no_other", rdma_data),
        ("every_operation_works_both_ways_at_once", both_ways),
        ("ipoib_answers", |cluster| {
            assert_has(
                &cluster.run(1, "ping -c 1 -W 60 -I ib0 node0-ib"),
                "1 received",
            );
        }),
        (RELOAD, reload),
    ];
    let mut tests = Vec::new();
    for (pair, cards) in [("mixed", MIXED), ("pair", CONNECTX5)] {
        for sm in ["builtin", "opensm"] {
            for (name, body) in bodies {
                let test = Test::shared(format!("connectx5::{pair}_{sm}_{name}"), body);
                let test = (test.options(cards).options(&["--sm", sm]))
                    .full_only_unless((pair, sm) == ("mixed", "builtin"));
                tests.push(if name == RELOAD {
                    test.spends_cluster()
                } else {
                    test
                });
            }
        }
    }
    let recovery = Test::shared("connectx5::the_driver_recovers_dead_firmware", recovery);
    tests.push(recovery.options(CONNECTX5).full_only().spends_cluster());
    tests
}

const RELOAD: &str = "the_driver_unloads_and_loads_again";

fn the_card_is_found(cluster: &Cluster) {
    let listing = cluster.run(0, "lspci -nnk -d 15b3:");
    assert_has(&listing, "[15b3:1017]");
    assert_has(&listing, "Kernel driver in use: mlx5_core");
    let status = cluster.run(0, "ibstat \"$HCASIM_DEVICE\"");
    for line in [
        "CA 'mlx5_0'",
        "CA type: MT4119",
        "State: Active",
        "Rate: 100",
    ] {
        assert_has(&status, line);
    }
    assert_no_complaint(cluster);
}

pub fn assert_no_complaint(cluster: &Cluster) {
    let complaints = cluster.run(0, "dmesg --level=emerg,alert,crit,err,warn");
    let is_fault = |line: &str| {
        ["mlx5", "infiniband"]
            .iter()
            .any(|word| line.contains(word))
    };
    assert!(!complaints.lines().any(is_fault), "{complaints}");
}

/// The run is strict, so an object or a page that the card saw left behind fails it.
fn reload(cluster: &Cluster) {
    cluster.run(
        0,
        "rmmod mlx5_ib mlx5_core; test ! -e /sys/class/infiniband/mlx5_0
         modprobe --all mlx5_core mlx5_ib",
    );
    cluster.run_on_each::<2>("hcasim-wait-port");
    ping_pong(cluster, "ibv_rc_pingpong -c -e");
    assert_no_complaint(cluster);
}

/// The driver finds the error at its next look at the health buffer, and probes the card again.
fn recovery(cluster: &Cluster) {
    cluster.run(
        0,
        "hcasim-ctl inject node0 catastrophic_error
         until [[ $(dmesg) == *'health recovery succeeded'* ]]; do sleep 0.5; done
         hcasim-wait-port",
    );
    ping_pong(cluster, "ibv_rc_pingpong -c -e");
}
