//! The example and benchmark programs of rdma-core, perftest and qperf, on each of their transports.

use serde_json::Value;

use crate::harness::{CM_LISTENER, Cluster, assert_has};
use crate::suite::Test;
use crate::verbs::ping_pong;

const QPERF_LISTENER: &str = "ss --no-header --listening --tcp sport = 19765";

/// Fewer than perftest's receive queue holds, so that UC and UD lose nothing to a slow receiver.
const ITERATIONS: &str = "100";

pub fn tests() -> Vec<Test> {
    [ping_pongs(), connection_manager(), perftest(), qperf()]
        .into_iter()
        .flatten()
        .collect()
}

/// A test's name, from the command that it runs.
fn name(command: &str) -> String {
    let words = command.split(|c: char| !c.is_ascii_alphanumeric());
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    format!("programs::{}", words.join("_"))
}

/// The RC and UD ones are in `verbs`.
fn ping_pongs() -> Vec<Test> {
    let mut tests = Vec::new();
    for mode in ["", " --events"] {
        for program in ["ibv_uc_pingpong", "ibv_srq_pingpong"] {
            let command = format!("{program}{mode}");
            tests.push(Test::shared(name(&command), move |cluster| {
                ping_pong(cluster, &format!("{command} --chk"));
            }));
        }
        let command = format!("ibv_xsrq_pingpong{mode}");
        tests.push(Test::shared(name(&command), move |cluster| {
            for output in cluster.pair(&format!("{command} --num_tests 100")) {
                assert_has(&output, "success");
            }
        }));
    }
    tests
}

fn connection_manager() -> Vec<Test> {
    vec![
        Test::shared("programs::rping", |cluster| rping(cluster, "")),
        Test::shared("programs::rping_with_its_own_qp", |cluster| {
            rping(cluster, "-q");
        }),
        Test::shared("programs::ucmatose", |cluster| {
            cm_example(cluster, "ucmatose -c 4");
        }),
        Test::shared("programs::udaddy", |cluster| {
            cm_example(cluster, "udaddy -c 4");
        }),
        Test::shared("programs::rstream", |cluster| rstream(cluster, "blocking")),
        Test::shared("programs::rstream_nonblocking", |cluster| {
            rstream(cluster, "nonblocking");
        }),
    ]
}

fn rping(cluster: &Cluster, flags: &str) {
    // With -V the client compares what comes back with what it offered.
    let command = format!("rping -v -V -C 10 -S 1000 {flags}");
    let server = format!("{command} -s");
    let client = format!("{command} -c -a node0-ib");
    for output in cluster.converse(&server, CM_LISTENER, &client) {
        assert_eq!(
            output.matches("ping data: rdma-ping-").count(),
            10,
            "{output}"
        );
    }
}

fn cm_example(cluster: &Cluster, command: &str) {
    let client = format!("{command} -s node0-ib");
    for output in cluster.converse(command, CM_LISTENER, &client) {
        assert_has(&output, "data transfers complete");
        assert_has(&output, "return status 0");
    }
}

/// Not `-T async`: its client takes the server's hang-up for an error while data is still unread.
fn rstream(cluster: &Cluster, mode: &str) {
    let command = format!("rstream -T verify -T {mode} -S 65536 -C 10 -I 4");
    let client = format!("{command} -s node0-ib");
    for output in cluster.converse(&command, CM_LISTENER, &client) {
        assert!(has_row(&output, &["custom", "64k", "10", "4"]), "{output}");
        assert!(!output.contains("verification failed"), "{output}");
    }
}

fn has_row(output: &str, start: &[&str]) -> bool {
    let begins = |line: &str| Vec::from_iter(line.split_whitespace()).starts_with(start);
    output.lines().any(begins)
}

fn perftest() -> Vec<Test> {
    let mut tests = Vec::new();
    for measure in ["bw", "lat"] {
        for (verb, flags, transports) in [
            ("send", "", &["RC", "UC", "UD", "XRC"][..]),
            ("write", "", &["RC", "UC", "XRC"]),
            ("read", "", &["RC", "XRC"]),
            ("atomic", "-A FETCH_AND_ADD", &["RC", "XRC"]),
            ("atomic", "-A CMP_AND_SWAP", &["RC", "XRC"]),
        ] {
            for &transport in transports {
                let program = format!("ib_{verb}_{measure}");
                let with_cm = matches!(transport, "RC" | "UD").then(|| format!("{flags} -R"));
                for flags in [Some(flags), with_cm.as_deref()].into_iter().flatten() {
                    let test = perftest_case(&program, transport, flags);
                    let is_new = match (verb, transport, flags.ends_with("-R")) {
                        // `verbs` runs these at every size.
                        ("send" | "write" | "read", "RC", false) => false,
                        // The CM sets a QP up alike for every verb.
                        (_, _, true) => verb == "send",
                        _ => true,
                    };
                    // The latency programs post the same work requests, one at a time.
                    tests.push(test.full_only_unless(measure == "bw" && is_new));
                }
            }
        }
    }
    for (program, transport, flags) in [
        ("ib_send_bw", "RC", "--bidirectional"),
        ("ib_send_bw", "RC", "--events"),
        ("ib_send_bw", "RC", "--use-srq"),
        ("ib_send_bw", "UD", "--use-srq"),
        ("ib_send_bw", "UD", "--mcg"),
        ("ib_send_bw", "RC", "--gid-index 0"),
        ("ib_send_lat", "RC", "--events"),
        ("ib_write_bw", "RC", "--bidirectional"),
        ("ib_write_bw", "XRC", "--bidirectional"),
        ("ib_write_bw", "RC", "--post_list 10"),
        ("ib_write_bw", "RC", "--mtu 256"),
        ("ib_write_bw", "RC", "--write_with_imm"),
        ("ib_write_lat", "RC", "--write_with_imm"),
        ("ib_read_bw", "RC", "--bidirectional"),
        ("ib_read_bw", "RC", "--outs 1"),
        ("ib_atomic_bw", "RC", "--bidirectional"),
    ] {
        tests.push(perftest_case(program, transport, flags).full_only());
    }
    tests
}

fn perftest_case(program: &str, transport: &'static str, flags: &str) -> Test {
    let title = name(&format!("{program} {transport} {flags}"));
    let uses_cm = flags.ends_with("-R");
    let mut command = format!("{program} --CPU-freq -n {ITERATIONS} -c {transport} {flags}");
    let size = match (program.contains("atomic"), transport) {
        (true, _) => "8",
        (false, "UD") => "2048",
        (false, _) => "65536",
    };
    if !program.contains("atomic") {
        command += &format!(" --size {size}");
    }
    Test::shared(title, move |cluster| {
        let [_, client] = if uses_cm {
            perftest_over_cm(cluster, &command, "node0-ib")
        } else {
            cluster.pair(&command)
        };
        assert_has(&client, &format!("Connection type : {transport}"));
        let cm = if uses_cm { "ON" } else { "OFF" };
        assert_has(&client, &format!("rdma_cm QPs\t : {cm}"));
        assert!(has_row(&client, &[size, ITERATIONS]), "{client}");
    })
}

/// With `-R`, perftest connects twice. The second time its client does not wait for the server to
/// listen, and crashes if it is rejected. So the fabric holds that request until the server is ready.
#[track_caller]
pub fn perftest_over_cm(cluster: &Cluster, command: &str, address: &str) -> [String; 2] {
    cluster.run(
        0,
        r#"hcasim-ctl rule add 'name = "second"' 'node = 1' 'skip = 1' 'then = { hold = true }' \
            'when = { mad = "CM", attribute = ["REQ", "SIDR_REQ"] }'"#,
    );
    let server = cluster.spawn_listener(0, command, CM_LISTENER);
    let client = cluster.spawn(1, &format!("{command} {address}"));
    let is_held = || {
        let rules: Vec<Value> =
            serde_json::from_str(&cluster.run(0, "hcasim-ctl --json rule list")).unwrap();
        (rules.iter()).any(|rule| rule["name"] == "second" && rule["fired"] != 0)
    };
    // The first listener has gone before the second request is sent.
    let listens = || (cluster.run(0, "rdma resource show cm_id state listen")).contains(":18515");
    cluster.session.wait_until("the second listener", || {
        server.status().or(client.status()).is_some() || (is_held() && listens())
    });
    cluster.run(0, "hcasim-ctl rule clear second");
    server.succeed_with(client)
}

/// Its XRC tests are left out of every current build: they need `ibv_open_xrc_domain`, which
/// libibverbs does not have.
fn qperf() -> Vec<Test> {
    let cases = [
        "rc_bw",
        "rc_bi_bw",
        "rc_lat",
        "uc_bw",
        "uc_bi_bw",
        "uc_lat",
        "ud_bw",
        "ud_bi_bw",
        "ud_lat",
        "rc_rdma_read_bw",
        "rc_rdma_read_lat",
        "rc_rdma_write_bw",
        "rc_rdma_write_lat",
        "rc_rdma_write_poll_lat",
        "uc_rdma_write_bw",
        "uc_rdma_write_lat",
        "uc_rdma_write_poll_lat",
        "rc_compare_swap_mr",
        "rc_fetch_add_mr",
        "ver_rc_compare_swap",
        "ver_rc_fetch_add",
    ];
    let test = |case| {
        Test::shared(name(&format!("qperf {case}")), move |cluster| {
            qperf_case(cluster, case);
        })
        .options(&["--install", "qperf"])
        .full_only()
    };
    cases.into_iter().map(test).collect()
}

fn qperf_case(cluster: &Cluster, case: &str) {
    let client = format!("qperf node0 --timeout 120 {case}; qperf node0 quit");
    let [_, output] = cluster.converse("qperf", QPERF_LISTENER, &client);
    let figure = |line: &str| {
        let (_, value) = line.split_once('=')?;
        value.split_whitespace().next()?.parse::<f64>().ok()
    };
    let figures = Vec::from_iter(output.lines().filter_map(figure));
    assert_has(&output, &format!("{case}:"));
    assert!(
        !figures.is_empty() && figures.iter().all(|&figure| figure > 0.0),
        "{output}"
    );
}
