//! A ConnectX-5's VFs. Each is a whole card to its driver, and the PF's only rules the switch.

use super::failures::rows;
use super::traffic::{self, Place, TCP_LISTENER};
use super::{
    BOTH_WAYS, FIRST_LENT, ON_ANY_LINK, PAIRS, SECOND_LENT, active_devices, failures, isolation,
    vport,
};
use crate::card::{CONNECTX5, Card};
use crate::checked;
use crate::connectx5::RELOAD_DRIVER;
use crate::ethernet::ETHERNET;
use crate::harness::{Cluster, assert_has};
use crate::suite::Test;

/// With no mkey cache, each function starts seconds sooner.
const NO_CACHE: &[&str] = &["--append", "mlx5_core.prof_sel=1"];

pub fn tests() -> Vec<Test> {
    let mut tests = vec![
        Test::alone(
            "sriov::eight_vfs_carry_checked_traffic_and_keep_apart",
            eight_vfs,
        ),
        Test::alone("sriov::a_bridge_of_representors_joins_two_vfs", switchdev),
        Test::alone("sriov::the_master_rules_the_port", || {
            vport::the_master_rules_the_port(Card::ConnectX5)
        }),
    ];
    for (prefix, link) in [("sriov::", &[][..]), ("sriov::roce::", ETHERNET)] {
        let name = |name| format!("{prefix}{name}");
        let mut own = vec![
            Test::shared(name("every_function_is_active"), functions),
            Test::shared(name("resets_reboots_and_reloads"), resets).spends_cluster(),
            Test::shared(name("a_catastrophic_error"), failures::catastrophic_error)
                .spends_cluster(),
            Test::shared(name("a_killed_guest_is_reclaimed"), failures::killed_guest)
                .spends_cluster(),
        ];
        own.extend(ON_ANY_LINK.map(|(kind, traffic)| {
            Test::shared(name(kind), move |cluster| {
                PAIRS.into_iter().for_each(|pair| traffic(cluster, pair))
            })
        }));
        tests.extend(
            own.into_iter()
                .map(|test| test.options(&[CONNECTX5, NO_CACHE, BOTH_WAYS, link].concat())),
        );
    }
    tests
        .into_iter()
        .map(|test| test.under("connectx5").full_only())
        .collect()
}

fn functions(cluster: &Cluster) {
    let (pf, vf) = ("0x1017", "0x1018");
    assert_eq!(active_devices(cluster, 0), [pf, vf, vf]);
    assert_eq!(active_devices(cluster, 1), [pf, vf, vf, vf, vf]);
    assert_eq!(active_devices(cluster, FIRST_LENT.node), [vf]);
}

fn resets(cluster: &Cluster) {
    cluster.reboot(FIRST_LENT.node, 1);
    cluster.run(SECOND_LENT.node, RELOAD_DRIVER);
    // This one switches SR-IOV off and on.
    cluster.run(1, RELOAD_DRIVER);
    // An FLR, which the driver is warned of.
    cluster.run(
        1,
        "echo 1 >/sys/class/infiniband/mlx5_0/device/virtfn0/reset; hcasim-wait-port",
    );
    PAIRS
        .into_iter()
        .for_each(|pair| traffic::rping(cluster, pair));
}

/// VF 8 has node 2 to itself. The rest are beside the PF.
fn eight_vfs() {
    let options = [
        CONNECTX5,
        ETHERNET,
        NO_CACHE,
        &["--vfs", "8", "--vf-guest", "node0"],
    ];
    let cluster = Cluster::boot(2, &options.concat());
    cluster.compile("checked_traffic");
    let vf = |function| match function {
        8 => Place::own(2),
        _ => Place { node: 0, function },
    };
    let pairs = [1, 3, 5, 7].map(|first| {
        let [server, client] = [vf(first), vf(first + 1)];
        checked::Pair::start_by(
            [&cluster; 2],
            &server.address(),
            first.into(),
            |[serve, ask]| {
                server.serve(&cluster, &serve, TCP_LISTENER);
                client.spawn(&cluster, &ask);
            },
        )
    });
    pairs
        .iter()
        .for_each(|pair| pair.assert_goes_on(&cluster.session));
    for function in 1..=8 {
        assert!(
            rows(&cluster, "qp", function)
                .iter()
                .any(|qp| qp["type"] == "rc" && qp["state"] == "rts")
        );
    }

    // From another guest than the victim's, and from the same.
    isolation::trespass(&cluster, Place::own(2), 1);
    isolation::trespass(&cluster, vf(2), 8);
    for pair in &pairs {
        pair.assert_goes_on(&cluster.session);
        assert!(pair.verdict() > 1 << 20);
    }
    isolation::assert_only_doorbells_are_blamed(cluster, 4);
}

fn switchdev() {
    let cluster = Cluster::boot(
        2,
        &[CONNECTX5, ETHERNET, NO_CACHE, &["--vfs", "2"]].concat(),
    );
    let pair @ [client, server] = [1, 2].map(|function| Place { node: 0, function });
    let set_mode = |mode| {
        cluster.run(0, &format!(
            "devlink dev eswitch set pci/$(basename $(realpath /sys/bus/pci/drivers/mlx5_core/*:00.0)) mode {mode}"
        ))
    };
    let assert_apart = || {
        let ping = format!(
            "ip neighbour flush all; ! ping -c 3 -w 3 {}",
            server.address()
        );
        assert_has(&client.run(&cluster, &ping), " 0 received");
    };
    traffic::ip(&cluster, pair);
    set_mode("switchdev");
    let ports = "$(grep -ls -x 'pf0vf.' /sys/class/net/*/phys_port_name | cut -d / -f 5)";
    let for_each_port = |settings| {
        cluster.run(
            0,
            &format!("for port in {ports}; do ip link set $port {settings}; done"),
        )
    };
    for_each_port("up");
    assert_apart();

    cluster.run(0, "ip link add bridge0 up type bridge");
    for_each_port("master bridge0");
    traffic::ip(&cluster, pair);
    traffic::rping(&cluster, pair);
    // The driver has moved what the bridge has learnt to the card, whose switch now carries it.
    assert_has(&cluster.run(0, "bridge fdb show br bridge0"), "offload");
    let is_direct = |row: &serde_json::Value| {
        row["action"].as_str().unwrap().starts_with("vport:2")
            && row["match"].as_str().unwrap().contains("dmac=")
            && row["packets"] != 0
    };
    assert!(
        rows(&cluster, "flows", 0).iter().any(is_direct),
        "{}",
        cluster.run(0, "hcasim-ctl dump flows node0")
    );

    cluster.run(0, "ip link delete bridge0");
    assert_apart();
    set_mode("legacy");
    traffic::ip(&cluster, pair);
    cluster.stop().expect_status(0);
}
