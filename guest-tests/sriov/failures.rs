//! Functions that fail or go away, while others depend on them or work beside them.

use nix::sys::signal::{Signal, kill};
use serde_json::Value;

use super::traffic::{self, Place};
use super::{FIRST_LENT, LENT, PAIRS, SECOND_LENT};
use crate::harness::{Cluster, assert_has};

const TABLES: [&str; 3] = ["qp", "cq", "mr"];

/// The rows of a table of node 0's card that are a function's.
pub fn rows(cluster: &Cluster, table: &str, function: u8) -> Vec<Value> {
    let text = cluster.run(0, &format!("hcasim-ctl --json dump {table} node0"));
    let mut rows: Vec<Value> = serde_json::from_str(&text).unwrap();
    rows.retain(|row| row["function"] == function);
    rows
}

fn assert_card_works(cluster: &Cluster) {
    let probed = Place {
        node: 0,
        function: 1,
    };
    for node in [0, FIRST_LENT.node, SECOND_LENT.node] {
        let guids = cluster.run(
            node,
            "hcasim-wait-port; cat /sys/class/infiniband/*/node_guid",
        );
        assert!(
            !guids.contains("0000:0000:0000:0000"),
            "{}{}",
            cluster.run(node, "dmesg"),
            cluster.run(0, "dmesg")
        );
    }
    for pair in [LENT, [probed, Place::own(1)], [FIRST_LENT, probed]] {
        traffic::rping(cluster, pair);
    }
}

/// Each function's driver starts afresh, which gives it a new RDMA device.
pub fn catastrophic_error(cluster: &Cluster) {
    const DEVICES: &str = "rdma dev show | cut -d: -f1";
    let nodes = [0, FIRST_LENT.node, SECOND_LENT.node];
    let before = nodes.map(|node| cluster.run(node, DEVICES));
    cluster.run(0, "hcasim-ctl inject node0 catastrophic_error");
    for (node, before) in nodes.into_iter().zip(before) {
        let old = Vec::from_iter(before.lines());
        let what = format!("new devices on node{node}");
        cluster.session.wait_until(&what, || {
            let now = cluster.run(node, DEVICES);
            now.lines().filter(|index| !old.contains(index)).count() == old.len()
        });
    }
    assert_card_works(cluster);
}

pub fn killed_guest(cluster: &Cluster) {
    let (victim, victim_vf, bystander_vf) = (FIRST_LENT.node, 4, 3);
    cluster.compile("write_until_error");
    let [doomed, bystander] = [(1, victim), (SECOND_LENT.node, 0)].map(|(client, server)| {
        cluster.spawn_server(server, "./write_until_error");
        let writer = cluster.spawn(client, &format!("./write_until_error node{server}"));
        writer.wait_for_output("writing");
        writer
    });
    for table in TABLES {
        assert_ne!(rows(cluster, table, victim_vf), [] as [Value; 0], "{table}");
    }

    kill(cluster.session.qemus()[victim], Signal::SIGKILL).unwrap();
    assert_has(&doomed.succeed(), "transport retry counter exceeded");
    for table in TABLES {
        let what = format!("the master to free the VF's {table}s");
        (cluster.session).wait_until(&what, || rows(cluster, table, victim_vf).is_empty());
    }

    let psn = || {
        let qps = rows(cluster, "qp", bystander_vf);
        let qp = qps.iter().find(|qp| qp["type"] == "rc");
        qp.unwrap_or_else(|| panic!("{qps:?}"))["send_psn"].clone()
    };
    let before = psn();
    (cluster.session).wait_until("more of the other VF's writes", || psn() != before);
    assert_eq!(bystander.status(), None, "{bystander}");
    traffic::rping(cluster, [SECOND_LENT, Place::own(1)]);
}

pub fn reboot_and_reload(cluster: &Cluster) {
    cluster.reboot(FIRST_LENT.node, 1);
    let reload = "rmmod mlx4_ib mlx4_core; modprobe --all mlx4_core mlx4_ib; hcasim-wait-port";
    cluster.run(SECOND_LENT.node, reload);
    // This one switches SR-IOV off and on.
    cluster.run(1, reload);
    for pair in PAIRS {
        traffic::rping(cluster, pair);
    }
}
