//! Virtual functions, in their PF's guest and in guests of their own.

pub mod connectx5;
mod failures;
mod isolation;
mod partitions;
mod traffic;
mod vport;

use crate::card::Card;
use crate::harness::{Cluster, assert_has, at_once};
use crate::suite::Test;
use traffic::{Pair, Place};

/// Node 0 keeps VFs 1 and 2, and gives 4 to node 2 and 3 to node 3. Node 1 keeps all of its own.
const BOTH_WAYS: &[&str] = &["--vfs", "4", "--vf-guest", "node0", "--vf-guest", "node0"];

/// With a VF's number behind it, a pattern for its directory in the master's sysfs.
const IOV: &str = "/sys/class/infiniband/mlx4_0/iov/*:00.";

const FIRST_LENT: Place = Place::own(2);
const SECOND_LENT: Place = Place::own(3);
const LENT: Pair = [FIRST_LENT, SECOND_LENT];
const PROBED: Pair = [probed(1), probed(4)];

/// In each way: from a VF to another, to its PF, and to another card.
const PAIRS: [Pair; 6] = [
    PROBED,
    [PROBED[0], Place::own(1)],
    [PROBED[0], Place::own(0)],
    LENT,
    [FIRST_LENT, Place::own(0)],
    [FIRST_LENT, Place::own(1)],
];

/// One of each way: within a card, and to another.
const QUICK_PAIRS: [Pair; 2] = [PROBED, [FIRST_LENT, Place::own(1)]];

type Traffic = fn(&Cluster, Pair);
const ON_ANY_LINK: [(&str, Traffic); 4] = [
    ("ip", traffic::ip),
    ("ping_pong", traffic::ping_pong),
    ("rping", traffic::rping),
    ("multicast", traffic::multicast),
];

const fn probed(function: u8) -> Place {
    Place { node: 1, function }
}

pub fn tests() -> Vec<Test> {
    let mut tests = both_ways("sriov::", &[]);
    tests.push(Test::alone(
        "sriov::limited_and_full_members",
        partitions::members,
    ));
    let slow = [
        both_ways("sriov::opensm::", &["--sm", "opensm"]),
        both_ways("sriov::roce::", &["--link", "eth"]),
        vec![
            Test::alone("sriov::reboot_and_reload", || {
                let cluster = Cluster::boot(2, BOTH_WAYS);
                failures::reboot_and_reload(&cluster);
                cluster.stop().expect_status(0);
            }),
            Test::alone("sriov::a_join_right_behind_a_leave_holds", rejoin),
            Test::alone("sriov::sixty_three_vfs", sixty_three),
            Test::alone("sriov::vfs_with_one_port", vfs_with_one_port),
            Test::alone(
                "sriov::a_vf_keeps_to_its_own",
                isolation::a_vf_keeps_to_its_own,
            ),
            Test::alone("sriov::the_master_rules_the_port", || {
                vport::the_master_rules_the_port(Card::ConnectX3)
            }),
        ],
    ];
    tests.extend(slow.into_iter().flatten().map(Test::full_only));
    tests
}

/// Two VFs on port 1, one on port 2, and one on both. On either link, each that has port 1 is
/// active when the command starts.
fn vfs_with_one_port() {
    at_once::<_, 2>(|index| {
        let link = ["ib", "eth"][index];
        let options = [
            "--vfs",
            "4",
            "--link",
            link,
            "--append",
            "mlx4_core.num_vfs=2,1,1",
        ];
        let cluster = Cluster::boot(1, &options);
        let script = "cut -d' ' -f2 /sys/class/infiniband/mlx4_0/device/virtfn?/infiniband/*/ports/*/state | xargs";
        assert_eq!(cluster.run(0, script), "ACTIVE ACTIVE DOWN ACTIVE DOWN\n");
        cluster.stop().expect_status(0);
    });
}

fn both_ways(prefix: &str, options: &[&'static str]) -> Vec<Test> {
    let mut kinds = ON_ANY_LINK.to_vec();
    let mut pairs = PAIRS.to_vec();
    if options.contains(&"eth") {
        // The functions of one guest share a network namespace, whose kernel would keep their traffic.
        pairs.retain(|[client, server]| client.node != server.node);
    } else {
        kinds.push(("saquery", traffic::saquery));
    }
    let name = |name| format!("{prefix}{name}");
    let mut tests = vec![Test::shared(name("every_function_is_active"), functions)];
    for (kind, traffic) in kinds {
        let test = |name, pairs: Vec<Pair>| {
            Test::shared(name, move |cluster| {
                pairs.into_iter().for_each(|pair| traffic(cluster, pair));
            })
        };
        // These two take UD and RC along every path.
        let is_thorough = ["ip", "rping"].contains(&kind);
        let (quick, rest): (Vec<_>, _) =
            (pairs.iter()).partition(|pair| is_thorough || QUICK_PAIRS.contains(pair));
        tests.push(test(name(kind), quick));
        if !rest.is_empty() {
            tests.push(test(name(kind) + "_between_the_other_pairs", rest).full_only());
        }
    }
    tests.extend([
        Test::shared(name("catastrophic_error"), failures::catastrophic_error),
        Test::shared(name("a_killed_guest_is_reclaimed"), failures::killed_guest).spends_cluster(),
    ]);
    let set_up = |test: Test| test.options(BOTH_WAYS).options(options);
    tests.into_iter().map(set_up).collect()
}

/// For a first card with one VF in its PF's guest, and one that is lent.
pub fn across_the_first_card(cluster: &Cluster) {
    let vf = Place {
        node: 0,
        function: 1,
    };
    for pair in [
        [vf, FIRST_LENT],
        [vf, Place::own(0)],
        [FIRST_LENT, Place::own(1)],
    ] {
        traffic::rping(cluster, pair);
    }
}

/// A VF reads most of its settings only when its driver loads.
fn reload(cluster: &Cluster, Place { node, function }: Place) {
    let script = format!(
        "cd /sys/bus/pci/drivers/${{HCASIM_DEVICE%_0}}_core
        name=$(echo *.{function})
        echo $name >unbind
        echo $name >bind
        hcasim-wait-port"
    );
    cluster.run(node, &script);
}

/// The PCI device id of each RDMA device whose first port is active, in the order of their names.
fn active_devices(cluster: &Cluster, node: usize) -> Vec<String> {
    let script = "cd /sys/class/infiniband
                  for name in $(ls -v); do
                      [[ $(<$name/ports/1/state) != *ACTIVE ]] || echo $(<$name/device/device)
                  done";
    Vec::from_iter(cluster.run(node, script).lines().map(str::to_owned))
}

fn functions(cluster: &Cluster) {
    let (pf, vf) = ("0x1003", "0x1004");
    assert_eq!(active_devices(cluster, 0), [pf, vf, vf]);
    assert_eq!(active_devices(cluster, 1), [pf, vf, vf, vf, vf]);
    for Place { node, .. } in LENT {
        assert_eq!(active_devices(cluster, node), [vf]);
    }
    assert_has(&cluster.run(1, "dmesg"), "Running in master mode");
}

/// The master takes its membership from the SA's answer to a leave. If that still showed one, it would
/// grant the join that waits without asking the SA, and the port would get no broadcast again.
fn rejoin() {
    let cluster = Cluster::boot(2, &["--vfs", "1"]);
    let bounce = r#"
        hcasim-ctl rule add 'node = 0' 'then = { hold = true }' \
            'when = { mad = "SA", method = "DeleteResp", direction = "in" }'
        interface=$(ip -o address show to 10.20.0.1 | cut -d ' ' -f 2)
        ip link set $interface down
        ip link set $interface up
        sleep 1
        hcasim-ctl rule clear
        hcasim-wait-port"#;
    cluster.run(0, bounce);
    cluster.run(1, "ping -c 1 -w 120 node0-ib");
    cluster.stop().expect_status(0);
}

fn sixty_three() {
    let cluster = Cluster::boot(1, &["--vfs", "63"]);
    assert_eq!(active_devices(&cluster, 0).len(), 64);
    traffic::rping(
        &cluster,
        [63, 8].map(|function| Place { node: 0, function }),
    );
    cluster.stop().expect_status(0);
}
