//! Kernel bugs that need a particular Ethernet card.

use super::connectx3::raw_packet;
use super::{DEVICE_MANAGED, PING};
use crate::harness::{Cluster, assert_has, fixture};
use crate::suite::Test;

pub fn tests() -> Vec<Test> {
    let mut tests = vec![Test::alone("ethernet::bugs::without_roce", without_roce)];
    for kernel in ["6.12.122", "7.3.8"] {
        let name = |object| format!("ethernet::bugs::an_event_leaks_{object}_on_{kernel}");
        tests.push(Test::alone(name("an_ethernet_qp"), move || {
            leak(
                kernel,
                fixture!("scenarios/event-on-ethernet-qp.toml"),
                "ip link set eth1 down",
            );
        }));
        tests.push(Test::alone(name("a_work_queue"), move || {
            leak(
                kernel,
                fixture!("scenarios/event-on-work-queue.toml"),
                "./work_queue",
            );
        }));
    }
    tests.into_iter().map(Test::full_only).collect()
}

fn without_roce() {
    let scenario = fixture!("scenarios/ethernet-without-roce.toml");
    let kernels = ["--kernel", "node0=6.12.122", "--kernel", "node1=6.12.117"];
    let options = [
        "--scenario",
        scenario,
        "--sm",
        "none",
        "--append",
        DEVICE_MANAGED,
    ];
    let cluster = Cluster::boot(2, &[&options[..], &kernels].concat());
    (0..2).for_each(|node| drop(cluster.run(node, "hcasim-wait-port")));
    cluster.run(1, &format!("{PING} node0-ib"));
    raw_packet(&cluster);
    assert_has(&cluster.run(1, "! ./raw_packet"), "no device");
    cluster.stop().expect_status(0);
}

/// `command` destroys what had the event. Only node 0 has the rule, so on node 1 it ends.
fn leak(kernel: &str, scenario: &str, command: &str) {
    let cluster = Cluster::boot(2, &["--scenario", scenario, "--kernel", kernel]);
    cluster.compile("work_queue");
    let stuck = format!(
        "{command} & until grep mlx4_qp_free /proc/$!/stack; do kill -0 $!; sleep 0.1; done; echo $! >/tmp/stuck"
    );
    cluster.run(0, &stuck);
    cluster.run(1, command);
    assert_has(
        &cluster.run(0, "cat /proc/$(</tmp/stuck)/stack"),
        "mlx4_qp_free",
    );
}
