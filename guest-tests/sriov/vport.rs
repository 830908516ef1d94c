//! The MAC, VLAN and spoof check that the master gives a VF on Ethernet.

use super::reload;
use super::traffic::{self, Place};
use crate::card::Card;
use crate::ethernet::wait_for_strangers;
use crate::harness::{Cluster, assert_has};

const VF: Place = Place::own(2);
const REMOTE: Place = Place::own(1);
const MAC: &str = "02:00:00:00:00:71";

pub fn the_master_rules_the_port(card: Card) {
    let options = ["--link", "eth", "--vfs", "1", "--vf-guest", "node0"];
    let cluster = Cluster::boot(2, &[card.options(), &options].concat());
    let set = |setting: &str| cluster.run(0, &format!("ip link set eth1 vf 0 {setting}"));
    let is_cut_off = || {
        // The master updates the QPs later, from a work queue.
        VF.run(
            &cluster,
            "while ping -c 1 -W 2 node1-ib; do sleep 0.1; done",
        )
    };
    set(&format!("mac {MAC} spoofchk on"));
    reload(&cluster, VF);
    assert_has(&VF.run(&cluster, "ip link show eth1"), MAC);
    traffic::ip(&cluster, [VF, REMOTE]);

    // The remote node takes any address, so only the sender's card can stop these.
    let frames = format!(
        "python3 -c \"import socket; s = socket.socket(socket.AF_PACKET, socket.SOCK_RAW); s.bind(('eth1', 0))
[s.send(bytes.fromhex('ff' * 6 + source + '88b5') + bytes(46)) for source in ['020000000099', '{}']]\"",
        MAC.replace(':', "")
    );
    let listener = cluster.spawn(1, "python3 -uc \"import socket; s = socket.socket(socket.AF_PACKET, socket.SOCK_RAW); s.bind(('eth1', 0x88b5)); print('ready'); print(s.recv(60)[6:12].hex(':'))\"");
    listener.wait_for_output("ready");
    VF.run(&cluster, &frames);
    assert_has(&listener.succeed(), MAC);

    if card == Card::ConnectX5 {
        only_a_trusted_vf_is_promiscuous(&cluster);
    }

    set("vlan 5 qos 3");
    is_cut_off();
    cluster.run(
        1,
        "ip link add vlan5 link eth1 up type vlan id 5
        ip address flush dev eth1
        ip address add 10.20.0.2/16 dev vlan5",
    );
    VF.run(&cluster, "ip neighbour flush dev eth1");
    traffic::ip(&cluster, [VF, REMOTE]);
    traffic::rping(&cluster, [VF, REMOTE]);
    assert_has(
        &cluster.run(1, "ethtool -S eth1 | grep -v ': 0$'"),
        card.pick("rx_prio_3_packets", "rx_prio3_packets"),
    );

    set("state disable");
    is_cut_off();
    cluster.stop().expect_status(0);
}

/// In legacy mode that adds the multicast of groups which it has not joined.
fn only_a_trusted_vf_is_promiscuous(cluster: &Cluster) {
    VF.run(cluster, "ip link set eth1 promisc on");
    for (trust, is_heard) in [("on", true), ("off", false)] {
        cluster.run(0, &format!("ip link set eth1 vf 0 trust {trust}"));
        wait_for_strangers(cluster, VF.node, "01005e7f0099", is_heard);
    }
}
