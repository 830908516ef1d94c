//! `--capture`, as Wireshark reads it.

use std::fs;
use std::time::SystemTime;

use nix::sys::signal::Signal;

use crate::harness::{CM_LISTENER, Cluster, assert_has, tshark};
use crate::suite::Test;

pub fn tests() -> Vec<Test> {
    vec![Test::alone(
        "capture::tshark_decodes_every_kind_of_traffic",
        every_kind,
    )]
}

/// Cases, each with a display filter that some packet must pass.
const KINDS: [(&str, &str); 12] = [
    (
        "SM's discovery",
        "infiniband.mad.mgmtclass == 0x81 && frame.interface_name == \"subnet\"",
    ),
    (
        "LID assignment",
        "infiniband.portinfo.lid > 0 && frame.interface_name == \"node1:1\"",
    ),
    ("SA path query", "infiniband.pathrecord.dlid > 0"),
    ("SA join", "infiniband.mcmemberrecord.mlid >= 0xc000"),
    ("CM request", "infiniband.cm.req"),
    ("CM reply", "infiniband.cm.rep"),
    ("RC send", "infiniband.bth.opcode == 4"),
    ("RC ACK", "infiniband.bth.opcode == 17"),
    ("RC read", "infiniband.bth.opcode == 14"),
    ("RC atomic", "infiniband.bth.opcode == 18"),
    (
        "UD",
        "infiniband.bth.opcode == 100 && infiniband.bth.destqp > 1 && icmp",
    ),
    (
        "multicast",
        "infiniband.bth.destqp == 0xffffff && infiniband.grh && arp",
    ),
];

fn every_kind() {
    let began = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let mut cluster = Cluster::boot(2, &["--capture", "wire.pcapng"]);
    let capture = cluster.session.dir().join("wire.pcapng");
    let count = |filter: &str| tshark(&capture, filter, "frame.number").len();

    // Both go at once: after one answer, ping would wait only briefly for the other.
    assert_has(
        &cluster.run(1, "ping -c 2 -l 2 -W 300 node0-ib"),
        " 0% packet loss",
    );
    cluster.pair("ib_read_bw -F -s 10000 -n 5");
    cluster.pair("ib_atomic_bw -F -n 5");
    // The last packet needs padding. With under three bytes, tshark might take it for an EtherType.
    cluster.pair("ib_write_bw -F -s 8201 -m 1024 -n 5");
    cluster.converse("rping -s -C 2", CM_LISTENER, "rping -c -a node0-ib -C 2");

    // The fabric still runs, so a reader could meet a write that is half done.
    let copy = capture.with_extension("copy");
    cluster.session.signal(Signal::SIGSTOP);
    cluster.session.wait_until("the stop", || {
        cluster.session.proc_file("stat").contains(") T ")
    });
    fs::copy(&capture, &copy).unwrap();
    cluster.session.signal(Signal::SIGCONT);
    // Each write is a first packet, seven in the middle and a last, and each is there once.
    let writes = tshark(
        &copy,
        "infiniband.bth.opcode in {6..8}",
        "infiniband.bth.opcode",
    );
    assert_eq!(writes.concat(), "677777778".repeat(5));

    cluster.finish_capture();
    for (kind, filter) in KINDS {
        assert!(count(filter) > 0, "no {kind}");
    }
    let bad = format!(
        "_ws.malformed || _ws.expert.severity == error || !infiniband || frame.time_epoch < {began}"
    );
    assert_eq!(tshark(&capture, &bad, "_ws.col.Info"), [""; 0]);
}
