//! IP over InfiniBand, from node 1 to node 0.

use super::numbers;
use super::traffic::Traffic;
use crate::harness::{Cluster, assert_has};

const STREAM: u64 = 8 << 20;

pub fn offloads_ipv4(cluster: &Cluster) {
    for settings in cluster.run_on_each::<2>("cat /sys/class/net/ib0/mode; ethtool -k ib0") {
        assert_has(&settings, "datagram\n");
        assert_has(&settings, "rx-checksumming: on");
        assert_has(&settings, "tx-checksum-ipv4: on");
        assert_has(&settings, "tx-tcp-segmentation: on");
    }
    let offloaded = stream(cluster, "node0-ib");
    assert!(offloaded.checksummed >= STREAM, "{offloaded:?}");
    assert!(offloaded.segmented >= STREAM / 2, "{offloaded:?}");
    assert!(offloaded.verified >= STREAM, "{offloaded:?}");
    ping(cluster, "-s 60000 node0-ib");
}

/// One card would accept another's wrong checksums if they shared the mistake.
pub fn software_check(cluster: &Cluster) {
    cluster.run_on_each::<2>("ethtool -K ib0 rx off");
    let offloaded = stream(cluster, "node0-ib");
    assert!(offloaded.checksummed >= STREAM, "{offloaded:?}");
    assert!(offloaded.segmented >= STREAM / 2, "{offloaded:?}");
    assert_eq!(offloaded.verified, 0);

    let receiver = cluster.spawn(0, ". ipoib.sh; expect_udp");
    receiver.wait_for_output("ready");
    cluster.run(1, ". ipoib.sh; send_udp node0-ib");
    receiver.succeed();
    cluster.run_on_each::<2>("ethtool -K ib0 rx on");
}

/// The driver offloads nothing when it sends IPv6, so here the card checks the kernel's checksums.
pub fn ipv6(cluster: &Cluster) {
    let address = "fd00::1$HCASIM_NODE/64 dev ib0";
    cluster.run_on_each::<2>(&format!("ip address add {address} nodad"));
    let offloaded = stream(cluster, "fd00::10");
    assert_eq!((offloaded.checksummed, offloaded.segmented), (0, 0));
    assert!(offloaded.verified >= STREAM, "{offloaded:?}");
    ping(cluster, "-s 60000 fd00::10");
    cluster.run_on_each::<2>(&format!("ip address delete {address}"));
}

pub fn connected_mode(cluster: &Cluster) {
    let mtu = cluster.run(0, "cat /sys/class/net/ib0/mtu");
    cluster.run_on_each::<2>(". ipoib.sh; set_mode connected 65520");
    stream(cluster, "node0-ib");
    // No datagram is this long, and the packet may not be fragmented.
    ping(cluster, "-M do -s 65492 node0-ib");
    for qps in cluster.run_on_each::<2>("rdma resource show qp type RC state RTS") {
        assert_has(&qps, "[ib_ipoib]");
    }
    cluster.run_on_each::<2>(&format!(". ipoib.sh; set_mode datagram {mtu}"));
}

/// The bytes of the packets that the kernels left to the cards.
#[derive(Debug)]
struct Offloaded {
    checksummed: u64,
    segmented: u64,
    verified: u64,
}

/// Sends random bytes by TCP, and demands that they come through the cards intact.
fn stream(cluster: &Cluster, address: &str) -> Offloaded {
    cluster.run_on_each::<2>(". ipoib.sh; start_trace");
    let [receiver, sender] = Traffic::of(cluster, || {
        let receiver = cluster.spawn(0, ". ipoib.sh; receive_tcp");
        receiver.wait_for_output("ready");
        let sent = cluster.run(1, &format!(". ipoib.sh; send_tcp {address} {STREAM}"));
        assert_eq!(receiver.succeed(), format!("ready\n{sent}"));
    });
    assert!(sender.card_sent >= STREAM, "{sender:?}");
    assert!(receiver.card_received >= STREAM, "{receiver:?}");
    let [[_, _, verified], [checksummed, segmented, _]] = cluster
        .run_on_each(". ipoib.sh; end_trace")
        .map(|text| numbers(&text));
    Offloaded {
        checksummed,
        segmented,
        verified,
    }
}

fn ping(cluster: &Cluster, arguments: &str) {
    let output = cluster.run(1, &format!("ping -c 1 -W 300 {arguments}"));
    // Neither changes the exit status.
    assert!(
        !output.contains("wrong data") && !output.contains("truncated"),
        "{output}"
    );
}
