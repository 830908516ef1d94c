//! Programs on node 0 that take frames before the kernel's stack does: XDP, and DPDK with its own driver.

use std::fs;

use super::connectx5::TOOLS;
use super::{ETHERNET, PING, counter, wait_for_rise};
use crate::harness::{Cluster, Job, assert_has};
use crate::suite::Test;

/// Fewer than a receive queue holds.
const FRAMES: u64 = 200;

pub fn tests() -> Vec<Test> {
    let on = |name, body: fn(&Cluster)| Test::shared(name, body).options(ETHERNET).options(TOOLS);
    vec![
        on("ethernet::xdp_drops_returns_and_redirects", xdp),
        on("ethernet::testpmd_forwards_frames", testpmd).spends_cluster(),
    ]
}

/// Node 1 sends frames to node 0. With `echo`, each must come back whole.
fn send(cluster: &Cluster, mode: &str) {
    fs::write(
        cluster.session.dir().join("frames.py"),
        include_str!("frames.py"),
    )
    .unwrap();
    let mac = cluster.run(0, "cat /sys/class/net/eth1/address");
    cluster.run(
        1,
        &format!("python3 frames.py {mode} {} {FRAMES}", mac.trim()),
    );
}

/// Runs a program on node 0 from when it prints `sign` until `work` is done. Returns its output.
fn while_running(cluster: &Cluster, command: &str, sign: &str, work: impl FnOnce()) -> String {
    let job: Job = cluster.spawn(
        0,
        &format!("echo $$ >/tmp/running; exec stdbuf -oL {command}"),
    );
    job.wait_for_output(sign);
    work();
    cluster.run(0, "kill -INT $(</tmp/running)");
    job.succeed()
}

fn xdp(cluster: &Cluster) {
    // A redirect to the same interface loads two programs, which libxdp joins there.
    cluster.run(0, "mount -t bpf none /sys/fs/bpf");
    for striding in ["off", "on"] {
        cluster.run(
            0,
            &format!("ethtool --set-priv-flags eth1 rx_striding_rq {striding}"),
        );
        for (action, mode, name) in [
            ("drop eth1", "send", "rx_xdp_drop"),
            ("tx eth1", "echo", "rx_xdp_tx_xmit"),
            ("redirect eth1 eth1", "echo", "tx_xdp_xmit"),
        ] {
            let before = counter(cluster, 0, name);
            while_running(cluster, &format!("xdp-bench {action}"), "rx/s", || {
                send(cluster, mode);
                wait_for_rise(cluster, (0, name), before + FRAMES - 1);
            });
        }
    }
    cluster.run(1, &format!("{PING} node0-ib"));
}

/// Its driver picks among several functions for each direction, which make different WQEs.
fn testpmd(cluster: &Cluster) {
    let device = cluster.run(0, "basename $(realpath /sys/class/net/eth1/device)");
    for settings in [
        "",
        ",rx_vec_en=0,txq_mpw_en=0",
        ",mprq_en=1,rxqs_min_mprq=1,txqs_min_inline=1",
    ] {
        let command = format!(
            "dpdk-testpmd --no-huge -m 64 --no-shconf --no-telemetry --lcores 0@0,1@0 -a {}{settings} -- \
             --forward-mode=macswap --total-num-mbufs=4096 --stats-period=1",
            device.trim()
        );
        let output = while_running(cluster, &command, "Port statistics", || {
            send(cluster, "echo")
        });
        assert_has(&output, "Bye");
    }
    cluster.run(1, &format!("{PING} node0-ib"));
}
