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

/// The cases that need not simply pass, each with the one thing that it may say.
const EXCUSED: [(&str, &str); 3] = [
    // The link has no bit errors, and the card offers no code against them.
    ("stats.check_fec", "XFAIL FEC not supported by the device"),
    // It wants 66 queues, and the driver makes one for each CPU.
    (
        "rss_ctx.test_rss_context32",
        "SKIP Not enough queues for the test",
    ),
    // It gives `ethtool` 0.2 s, on an emulated CPU that iperf3 keeps busy. Its checks of drops count.
    (
        "rss_ctx.test_hitless_key_update",
        "ksft_lt((t1 - t0).total_seconds(), 0.2)",
    ),
];

/// `csum.py` in 6.12's stable releases reads an attribute that their library never sets.
/// Its receiver waits for 1 s, which a login between emulated CPUs can use up, so all share one.
/// The others could not stop their programs that way.
const CSUM_RUNNER: &str = r#"cp ~/.ssh/config /tmp/plain; trap 'cp /tmp/plain ~/.ssh/config' EXIT
echo 'ControlPath /tmp/login' >>~/.ssh/config; ssh -M -N -f node1 >/dev/null 2>&1
python3 -c "import runpy, sys, lib.py
lib.py.NetDrvEpEnv.remote_ifname = 'eth1'
runpy.run_path(sys.argv[1], run_name='__main__')""#;

pub fn tests() -> Vec<Test> {
    vec![Test::alone("ethernet::the_kernels_selftests", run_all)]
}

fn run_all() {
    // The driver makes a queue for each CPU, and most of `rss_ctx.py` needs ten.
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
        let runner = if file == "hw/csum" {
            CSUM_RUNNER
        } else {
            "python3"
        };
        let report = cluster.run(
            0,
            &format!(
                "file=/tmp/tools/testing/selftests/drivers/net/{file}.py; cd ${{file%/*}}
                export NETIF=eth1 REMOTE_TYPE=ssh REMOTE_ARGS=node1
                export LOCAL_V4=10.20.0.1 REMOTE_V4=10.20.0.2 LOCAL_V6=fd00::10 REMOTE_V6=fd00::11
                ping -q -c 1 -w 60 $REMOTE_V4; ping -q -c 1 -w 60 $REMOTE_V6
                {runner} $file || true"
            ),
        );
        if as_expected(&report) != cases {
            problems += &report;
        }
    }
    assert!(problems.is_empty(), "{problems}");
    cluster.stop().expect_status(0);
}

/// How many cases have passed or are excused. A case's complaints come before its verdict.
fn as_expected(report: &str) -> usize {
    let (mut count, mut complaints, mut text) = (0, 0, String::new());
    for line in report.lines() {
        text += line;
        complaints += usize::from(line.contains("Check failed") || line.contains("Traceback"));
        if line.starts_with("ok ") || line.starts_with("not ok ") {
            let is_excused = |(name, words): &(_, _)| line.contains(name) && text.contains(words);
            let has_passed = line.starts_with("ok ") && !line.contains('#');
            count += usize::from(has_passed || complaints <= 1 && EXCUSED.iter().any(is_excused));
            (complaints, text) = (0, String::new());
        }
    }
    count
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
    // `stats.py` takes the interface down. The CPUs were there for the driver to count.
    cluster.run_on_each::<2>(
        "sysctl net.ipv6.conf.eth1.keep_addr_on_down=1
        ip address add fd00::1$HCASIM_NODE/64 dev eth1 nodad
        echo 0 | tee /sys/devices/system/cpu/cpu[1-9]/online",
    );
    // The tests stop a program by killing its `sh -c`, which dash does not pass on. And `rss_ctx.py`
    // demands RSS of every interface that it sees, so the management network's goes out of sight.
    cluster.run(
        0,
        "tar --extract --file selftests.tar --directory /tmp
        ethtool -K eth1 ntuple on
        mount --bind /bin/bash /bin/sh
        read -r _ _ address _ < <(ip -4 -brief address show eth0)
        ip netns add aside; ip link set eth0 netns aside up; ip -netns aside address add $address dev eth0
        mkdir -p ~/.ssh; echo 'ProxyCommand ip netns exec aside socat - TCP:%h:%p' >>~/.ssh/config",
    );
}
