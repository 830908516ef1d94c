//! The kernel's own tests of network drivers, unmodified. They run on node 0, and reach node 1 by ssh.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::card::CONNECTX5;
use crate::harness::Cluster;
use crate::suite::Test;

/// Each file, with the number of its cases.
const FILES: [(&str, usize); 5] = [
    ("ping", 3),
    ("queues", 2),
    ("stats", 5),
    ("hw/csum", 12),
    ("hw/rss_ctx", 13),
];

/// The cases that do not simply pass: how the line of each ends, and why.
const EXCUSED: [(&str, &str); 0] = [];

pub fn tests() -> Vec<Test> {
    vec![Test::alone("ethernet::the_kernels_selftests", run_all)]
}

fn run_all() {
    let options = [
        "--link",
        "eth",
        "--cpus",
        "10",
        "--install",
        "python3-jsonschema,python3-yaml,socat",
    ];
    let cluster = Cluster::boot(2, &[CONNECTX5, &options].concat());
    set_up(&cluster);
    let mut problems = String::new();
    for (file, cases) in FILES {
        let report = cluster.run(
            0,
            &format!(
                "cd /tmp/tools/testing/selftests/drivers/net
            export NETIF=eth1 REMOTE_TYPE=ssh REMOTE_ARGS=node1
            export LOCAL_V4=10.20.0.1 REMOTE_V4=10.20.0.2 LOCAL_V6=fd00::10 REMOTE_V6=fd00::11
            ping -q -c 1 -w 60 $REMOTE_V4; ping -q -c 1 -w 60 $REMOTE_V6
            python3 {file}.py || true"
            ),
        );
        let verdicts = Vec::from_iter(
            report
                .lines()
                .filter(|line| line.starts_with("ok ") || line.starts_with("not ok ")),
        );
        let is_expected = |line: &&str| {
            let name = line
                .split_whitespace()
                .find(|word| word.contains('.'))
                .unwrap_or_default();
            match EXCUSED
                .iter()
                .find(|(ending, _)| ending.split(' ').next() == Some(name))
            {
                Some((ending, _)) => line.contains(ending),
                None => line.starts_with("ok ") && line.ends_with(name),
            }
        };
        if verdicts.len() != cases || !verdicts.iter().all(is_expected) {
            problems += &report;
        }
    }
    assert!(problems.is_empty(), "{problems}");
    cluster.stop().expect_status(0);
}

fn set_up(cluster: &Cluster) {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("selftests");
    fs::create_dir_all(&dir).unwrap();
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/guest-tests/ethernet/selftests.sh"
    );
    assert!(
        Command::new(script)
            .current_dir(&dir)
            .status()
            .unwrap()
            .success()
    );
    fs::copy(
        dir.join("selftests.tar"),
        cluster.session.dir().join("selftests.tar"),
    )
    .unwrap();
    // `stats.py` takes the interface down.
    cluster.run_on_each::<2>(
        "sysctl net.ipv6.conf.eth1.keep_addr_on_down=1
        ip address add fd00::1$HCASIM_NODE/64 dev eth1 nodad",
    );
    // The tests allow a command 5 s, and a login between emulated CPUs can take much of that.
    cluster.run(
        0,
        "tar --extract --file selftests.tar --directory /tmp
        ethtool -K eth1 ntuple on
        mkdir -p ~/.ssh; echo 'ControlPath /tmp/ssh-%h' >>~/.ssh/config
        ssh -M -N -f node1 >/dev/null 2>&1",
    );
}
