//! rdma-core's own test suite, unmodified, judged against a list for each card.

use std::collections::BTreeMap;
use std::fs;

use serde::Deserialize;

use crate::card::CONNECTX5;
use crate::ethernet::{DEVICE_MANAGED, ETHERNET};
use crate::harness::Cluster;
use crate::suite::Test;

/// The files with tests that a ConnectX-3 on InfiniBand can pass.
const APPLICABLE: [&str; 13] = [
    "test_addr",
    "test_atomic",
    "test_cq",
    "test_cq_events",
    "test_cqex",
    "test_device",
    "test_fork",
    "test_mr",
    "test_pd",
    "test_qp",
    "test_rdmacm",
    "test_relaxed_ordering",
    "test_srq",
];

/// A skip in this file leaves a CQ to be destroyed after its context, which can crash Python in a
/// later test. So each of its tests gets a process.
const CRASHES_PYTHON: &str = "test_qpex";

/// The applicable file where the link layer matters most. On Ethernet the rest are for `make test-full`.
const QUICK_ON_ETHERNET: &str = "test_addr";

const CONNECTX3_LIST: &str = include_str!("pyverbs-expected.toml");
const CONNECTX5_LIST: &str = include_str!("pyverbs-expected-connectx5.toml");

pub fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    for link in [Link::Ib, Link::Eth] {
        let test = |name: &str, wants_file: Box<dyn Fn(&str) -> bool + Send>| {
            let body = move |cluster: &Cluster| check(cluster, CONNECTX3_LIST, link, wants_file);
            match link {
                Link::Ib => Test::shared(format!("pyverbs::{name}"), body),
                Link::Eth => Test::shared(format!("pyverbs::roce_{name}"), body).options(ETHERNET),
            }
        };
        for file in APPLICABLE {
            let one = test(file, Box::new(move |other| other == file));
            tests.push(one.full_only_unless(link == Link::Ib || file == QUICK_ON_ETHERNET));
        }
        let the_rest = Box::new(|file: &str| !APPLICABLE.contains(&file));
        // Among them is test_flow, whose rules need device-managed steering.
        let the_rest =
            test("files_for_other_cards", the_rest).options(&["--append", DEVICE_MANAGED]);
        tests.push(the_rest.full_only());
    }
    for (name, link, options) in [
        ("connectx5", Link::Ib, &[][..]),
        ("roce_connectx5", Link::Eth, ETHERNET),
    ] {
        let every_file = move |cluster: &Cluster| check(cluster, CONNECTX5_LIST, link, |_| true);
        tests.push(
            Test::shared(format!("pyverbs::{name}"), every_file)
                .options(CONNECTX5)
                .options(options)
                // The DEVX tests make their commands with it.
                .options(&["--install", "python3-scapy"])
                .full_only(),
        );
    }
    tests
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Link {
    Ib,
    Eth,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Pass,
    Skip,
    Error,
    Failure,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum RealCard {
    Skips,
    Runs,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    expected: Vec<Expected>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expected {
    tests: Vec<String>,
    /// If it holds for only one.
    link: Option<Link>,
    kind: Kind,
    /// The ConnectX-3's list has only what a real one does too.
    real_card: Option<RealCard>,
    /// One of these is in unittest's verdict.
    messages: Vec<String>,
    source: String,
}

fn matches(pattern: &str, test: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => test.starts_with(prefix),
        None => test == pattern,
    }
}

fn file_of(test: &str) -> &str {
    test.split_once('.').map_or(test, |(file, _)| file)
}

/// This test shrinks a CQ without waiting for its sends; rdma-core's commit 197d1a40a adds the wait.
/// If they complete after the provider has counted them, the card is the one to refuse, and the
/// driver makes ENOMEM of its `BAD_SIZE`. The test knows only the provider's EINVAL.
fn outran_the_card(test: &str, kind: Kind, report: &str) -> bool {
    (test, kind) == ("test_cq.CQTest.test_resize_cq", Kind::Failure)
        && report.contains("Failed to resize CQ. Errno: 12,")
        && report.contains("AssertionError: 12 != 22\n")
}

fn check(cluster: &Cluster, list: &str, link: Link, wants_file: impl Fn(&str) -> bool) {
    let mut list: List = toml::from_str(list).unwrap();
    (list.expected).retain(|entry| entry.link.is_none_or(|own| own == link));
    let (tests, report) = run(cluster, &wants_file);
    let verdicts = verdicts(&report);
    let mut problems = Vec::new();
    let (mut passed, mut lacking) = (0, 0);
    for test in &tests {
        let Some(&(kind, verdict)) = verdicts.get(test.as_str()) else {
            problems.push(format!("{test} has no verdict"));
            continue;
        };
        let lists_it = |entry: &&Expected| entry.tests.iter().any(|it| matches(it, test));
        match list.expected.iter().find(lists_it) {
            None if kind == Kind::Pass => passed += 1,
            None if outran_the_card(test, kind, &report) => print!("{test} outran the card; "),
            None => problems.push(format!("{test} is not listed, but gave: {verdict}")),
            Some(entry) => {
                lacking += usize::from(entry.real_card == Some(RealCard::Runs));
                let says_it = entry.messages.iter().any(|it| verdict.contains(it));
                if kind == Kind::Pass || kind != entry.kind || !says_it {
                    let source = &entry.source;
                    problems.push(format!(
                        "{test} is listed for {source}, but gave: {verdict}"
                    ));
                }
            }
        }
    }
    for pattern in list.expected.iter().flat_map(|entry| &entry.tests) {
        if wants_file(file_of(pattern)) && !tests.iter().any(|test| matches(pattern, test)) {
            problems.push(format!("{pattern} is listed, but names no test"));
        }
    }
    assert!(problems.is_empty(), "{report}\n{}", problems.join("\n"));
    print!(
        "{passed} of {} pass, and a real card would run {lacking} of the rest: ",
        tests.len()
    );
}

/// Returns the tests of the wanted files, as `FILE.CLASS.METHOD`, and what unittest said of them.
fn run(cluster: &Cluster, wants_file: impl Fn(&str) -> bool) -> (Vec<String>, String) {
    let script = cluster.session.dir().join("pyverbs.sh");
    fs::write(script, include_str!("scripts/pyverbs.sh")).unwrap();
    let listing = cluster.run(1, "bash pyverbs.sh");
    let all = listing.lines().filter_map(|it| it.strip_prefix("tests."));
    let tests = Vec::from_iter(all.filter(|it| wants_file(file_of(it))).map(String::from));
    assert!(!tests.is_empty(), "no such tests in:\n{listing}");
    let mut processes = Vec::from_iter(tests.iter().map(|test| match file_of(test) {
        CRASHES_PYTHON => test,
        file => file,
    }));
    processes.dedup();
    let report = |name: &&str| cluster.run(1, &format!("bash pyverbs.sh {name}"));
    let report = processes.iter().map(report).collect();
    (tests, report)
}

/// Reads `unittest --verbose`: `METHOD (tests.NAME)`, maybe a line of its docstring, then ` ... `
/// and the verdict. Whatever a test writes comes between those two.
fn verdicts(report: &str) -> BTreeMap<&str, (Kind, &str)> {
    let mut verdicts = BTreeMap::new();
    let mut running = None;
    for line in report.lines() {
        if let Some((method, rest)) = line.split_once(" (tests.")
            && !method.contains(' ')
        {
            running = rest.split_once(')').map(|(name, _)| name);
        }
        let verdict = line.rsplit_once(" ... ").map_or(line, |(_, end)| end);
        let kind = match verdict {
            "ok" => Kind::Pass,
            "ERROR" => Kind::Error,
            "FAIL" => Kind::Failure,
            _ if verdict.starts_with("skipped ") => Kind::Skip,
            _ => continue,
        };
        if let Some(name) = running.take() {
            verdicts.insert(name, (kind, verdict));
        }
    }
    verdicts
}
