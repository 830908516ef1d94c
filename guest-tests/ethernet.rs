//! Ethernet ports under mlx4_en and mlx5e. Node 1 sends, and node 0 receives.

mod bugs;
mod connectx3;
mod connectx5;
mod fast_paths;
mod selftests;

use crate::card::Card;
use crate::harness::{Cluster, assert_has};
use crate::suite::Test;
use crate::ulp::share_scripts;

pub const ETHERNET: &[&str] = &["--link", "eth"];
/// Both drivers make a ring for each CPU. mlx4 takes flow rules only with device-managed steering.
const STEERED: &[&str] = &["--link", "eth", "--cpus", "2", "--append", DEVICE_MANAGED];
pub const DEVICE_MANAGED: &str = "mlx4_core.log_num_mgm_entry_size=-1";
const PING: &str = "ping -c 3 -i 0.2 -w 60";

pub fn tests(card: Card) -> Vec<Test> {
    let on = |options, name, body: fn(&Cluster)| Test::shared(name, body).options(options);
    let mut tests = vec![
        on(ETHERNET, "ethernet::queries_and_the_self_test", queries),
        on(ETHERNET, "ethernet::ipv4", |cluster| {
            carry(cluster, "node0-ib")
        }),
        on(ETHERNET, "ethernet::ipv6", ipv6),
        on(ETHERNET, "ethernet::vlan", vlan),
        on(ETHERNET, "ethernet::jumbo_frames", jumbo_frames),
        on(ETHERNET, "ethernet::a_pulled_cable", pulled_cable),
        on(
            STEERED,
            "ethernet::promiscuous_mode_by_flow_rules",
            promiscuous,
        ),
        on(STEERED, "ethernet::rss_and_ethtool_rules", rings),
        on(STEERED, "ethernet::tcp_over_several_rings", |cluster| {
            carry(cluster, "node0-ib")
        })
        .full_only(),
        on(STEERED, "ethernet::raw_ethernet_bw", raw_ethernet_bw),
    ];
    tests.extend(card.pick::<fn() -> _>(connectx3::tests, connectx5::tests)());
    tests
}

/// One of `ethtool -S`.
fn counter(cluster: &Cluster, node: usize, name: &str) -> u64 {
    let script = format!("ethtool -S eth1 | awk '$1 == \"{name}:\" {{ print $2 }}'");
    cluster.run(node, &script).trim().parse().unwrap()
}

/// mlx4_en brings its counters up to date four times a second.
fn wait_for_rise(cluster: &Cluster, (node, name): (usize, &str), before: u64) {
    let what = format!("a rise in {name} on node{node}");
    cluster
        .session
        .wait_until(&what, || counter(cluster, node, name) > before);
}

fn assert_rises<const N: usize>(
    cluster: &Cluster,
    counters: [(usize, &str); N],
    work: impl FnOnce(),
) {
    let before = counters.map(|(node, name)| counter(cluster, node, name));
    work();
    counters
        .into_iter()
        .zip(before)
        .for_each(|(counter, before)| wait_for_rise(cluster, counter, before));
}

fn queries(cluster: &Cluster) {
    let card = Card::of(cluster);
    let check = |command: &str, wanted: &[&str]| {
        let output = cluster.run(0, command);
        wanted.iter().for_each(|part| assert_has(&output, part));
    };
    check(
        "ibv_devinfo --ib-port 1 | tr -s '\\t' ' '",
        &["link_layer: Ethernet", "PORT_ACTIVE"],
    );
    check(
        "ethtool --test eth1",
        &["result is PASS", "Loopback Test\t 0"],
    );
    let speed = card.pick(40_000, 100_000);
    check(
        "ethtool eth1",
        &[
            &format!("{speed}baseCR4/Full"),
            &format!("Speed: {speed}Mb/s"),
            "Link detected: yes",
        ],
    );
    check(
        "ethtool --module-info eth1",
        card.pick(&["QSFP+", "40G Base-CR4"], &["QSFP28", "100G Base-CR4"]),
    );
    check(
        "dmesg",
        &[card.pick(
            "DMFS high rate steer mode is: disabled",
            "MLX5E: StrdRq(1) RqSz(8) StrdSz(2048)",
        )],
    );
    check("hcasim-ctl dump eth node0", &["00:02:c9:10:00:01"]);
}

fn iperf3(cluster: &Cluster, options: &str) {
    let listener = "ss --no-header --listening --tcp sport = 5201";
    let [_, client] = cluster.converse(
        "iperf3 --server --one-off",
        listener,
        &format!("iperf3 --bytes 4M --client {options}"),
    );
    assert_has(&client, "iperf Done.");
}

/// Two cards could share a mistake, so the kernel checks the second stream's checksums itself.
fn carry(cluster: &Cluster, address: &str) {
    share_scripts(cluster);
    cluster.run(1, &format!("{PING} {address}"));
    let card = Card::of(cluster);
    let counters = [
        (1, card.pick("tso_packets", "tx_tso_packets")),
        (1, "tx_packets_phy"),
        (0, card.pick("rx_csum_good", "rx_csum_complete")),
        (0, "rx_packets_phy"),
    ];
    assert_rises(cluster, counters, || iperf3(cluster, address));

    cluster.run(0, "ethtool -K eth1 rx off");
    let receiver = cluster.spawn(0, ". ipoib.sh; receive_tcp");
    receiver.wait_for_output("ready");
    let digest = cluster.run(1, &format!(". ipoib.sh; send_tcp {address} 2M"));
    assert_has(&receiver.succeed(), &digest);
    cluster.run(0, "ethtool -K eth1 rx on");
}

fn ipv6(cluster: &Cluster) {
    let address = "fd00::1$HCASIM_NODE/64 dev eth1";
    cluster.run_on_each::<2>(&format!("ip address add {address} nodad"));
    carry(cluster, "fd00::10");
    cluster.run_on_each::<2>(&format!("ip address delete {address}"));
}

/// With the offloads for tags, and then on one side without.
fn vlan(cluster: &Cluster) {
    cluster.run_on_each::<2>(
        "ip link add vlan5 link eth1 up type vlan id 5 egress-qos-map 0:3
        ip address add 10.5.0.1$HCASIM_NODE/24 dev vlan5",
    );
    let counter = Card::of(cluster).pick("rx_prio_3_packets", "rx_prio3_packets");
    assert_rises(cluster, [(0, counter)], || carry(cluster, "10.5.0.10"));
    cluster.run(
        1,
        &format!("ethtool -K eth1 rxvlan off txvlan off; {PING} 10.5.0.10"),
    );
    cluster.run_on_each::<2>(
        "ip link delete vlan5; ethtool -K eth1 rxvlan on txvlan on; hcasim-wait-port",
    );
}

fn jumbo_frames(cluster: &Cluster) {
    let set_mtu = |node, mtu| {
        cluster.run(
            node,
            &format!("ip link set eth1 mtu {mtu}; hcasim-wait-port"),
        )
    };
    let jumbo = "-M do -s 8972 node0-ib";
    set_mtu(1, 9000);
    cluster.run(1, &format!("{PING} node0-ib"));
    let counter = Card::of(cluster).pick("rx_length_errors", "rx_oversize_pkts_phy");
    assert_rises(cluster, [(0, counter)], || {
        drop(cluster.run(1, &format!("! ping -c 1 -W 1 {jumbo}")))
    });
    set_mtu(0, 9000);
    cluster.run(1, &format!("{PING} {jumbo}"));
    carry(cluster, "node0-ib");
    (0..2).for_each(|node| drop(set_mtu(node, 1500)));
}

fn pulled_cable(cluster: &Cluster) {
    cluster.run(
        0,
        "hcasim-ctl link down node0:1
        until grep -q 0 /sys/class/net/eth1/carrier; do sleep 0.1; done
        grep DOWN /sys/class/infiniband/$HCASIM_DEVICE/ports/1/state",
    );
    cluster.run(1, "! ping -c 1 -W 1 node0-ib");
    cluster.run(0, "hcasim-ctl link up node0:1; hcasim-wait-port");
    cluster.run(1, &format!("ip neighbour flush dev eth1; {PING} node0-ib"));
}

fn promiscuous(cluster: &Cluster) {
    for (mode, is_heard) in [("on", true), ("off", false)] {
        cluster.run(0, &format!("ip link set eth1 promisc {mode}"));
        wait_for_strangers(cluster, 0, "020000000099", is_heard);
    }
}

/// Node 1's frames for a `stranger` and for all take turns, until `node` sees both, or only the second.
/// A driver tells the card of a new mode later, from a work queue.
pub fn wait_for_strangers(cluster: &Cluster, node: usize, stranger: &str, is_heard: bool) {
    let socket = "import socket; s = socket.socket(socket.AF_PACKET, socket.SOCK_RAW); s.bind(('eth1', 0x88b5))";
    let want = if is_heard { stranger } else { "ffffffffffff" };
    let receiver = cluster.spawn(
        node,
        &format!(
            "python3 -uc \"{socket}; print('ready')\nlast = None\n\
             while (last, last := s.recv(60)[:6].hex()) != ('{want}', 'ffffffffffff'): pass\""
        ),
    );
    receiver.wait_for_output("ready");
    let frames = format!(
        "[s.send(bytes.fromhex(to + '020000000098' + '88b5') + bytes(46)) for to in ['{stranger}', 'ff' * 6] * 2]"
    );
    cluster
        .session
        .wait_until(&format!("{want} before a broadcast"), || {
            cluster.run(1, &format!("python3 -c \"{socket}; {frames}\""));
            receiver.status().is_some()
        });
    receiver.succeed();
}

fn rings(cluster: &Cluster) {
    // Each has a source port of its own, and so a hash.
    let send = |port| {
        drop(cluster.run(
            1,
            &format!("for _ in {{1..40}}; do echo >/dev/udp/node0-ib/{port}; done"),
        ))
    };
    let count = |ring| counter(cluster, 0, &format!("rx{ring}_packets"));
    cluster.run(1, &format!("{PING} node0-ib"));
    assert_rises(cluster, [(0, "rx0_packets"), (0, "rx1_packets")], || {
        send(5000)
    });
    for ring in 0..2 {
        cluster.run(
            0,
            &format!(
                "ethtool -N eth1 flow-type udp4 dst-ip 10.20.0.1 dst-port 5000 action {ring} loc 1"
            ),
        );
        let before = count(ring);
        send(5000);
        wait_for_rise(cluster, (0, &format!("rx{ring}_packets")), before + 39);
    }
    cluster.run(0, "ethtool -N eth1 delete 1");
}

fn raw_ethernet_bw(cluster: &Cluster) {
    let [server, client] = ["02:00:00:00:00:0a", "02:00:00:00:00:0b"];
    // No more than the receive queue holds.
    let program = "raw_ethernet_bw --iters 100 --size 1000";
    // The server posts its receives after it has made its rule, and then prints the headings.
    let outputs = cluster.converse(
        &format!("stdbuf -oL {program} --server -B {server} -E {client} > >(tee /tmp/server)"),
        "grep -s '#bytes' /tmp/server",
        &format!("{program} --client -B {client} -E {server}"),
    );
    for output in outputs {
        assert!(
            output
                .lines()
                .any(|line| line.split_whitespace().take(2).eq(["1000", "100"])),
            "{output}"
        );
    }
}
