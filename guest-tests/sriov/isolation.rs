//! What a VF may not do.

use super::failures::rows;
use super::traffic::{Place, TCP_LISTENER};
use super::{IOV, reload};
use crate::harness::{Cluster, assert_has};

const VF: Place = Place::own(2);

pub fn a_vf_keeps_to_its_own() {
    let cluster = Cluster::boot(2, &["--vfs", "1", "--vf-guest", "node0"]);
    smps(&cluster);
    objects(&cluster);
    assert_only_doorbells_are_blamed(cluster, 2);
}

pub fn assert_only_doorbells_are_blamed(cluster: Cluster, count: usize) {
    let stderr = cluster.stop().expect_status(1).stderr;
    let violations = stderr
        .lines()
        .filter(|line| line.contains("node0: driver violation: "));
    let is_expected = violations.map(|line| line.contains("doorbell-wrong-function"));
    assert_eq!(Vec::from_iter(is_expected), vec![true; count], "{stderr}");
}

fn smps(cluster: &Cluster) {
    let ask = |timeout| format!("smpquery --timeout {timeout} --Direct nodeinfo 0,1");
    VF.run(cluster, &format!("! {}", ask(500)));
    cluster.run(0, &format!("echo 1 | tee {IOV}1/ports/1/enable_smi_admin"));
    reload(cluster, VF);
    assert_has(&VF.run(cluster, &ask(60_000)), "Switch");
}

/// The victim is the PF, with a region that its peer may read.
fn objects(cluster: &Cluster) {
    cluster.compile("verbs_shell");
    let idle = "< <(until [[ -e enough ]]; do sleep 0.1; done)";
    let server = cluster.spawn_server(0, &format!("bash -c './verbs_shell {idle}'"));
    let client = cluster.spawn(1, &format!("./verbs_shell node0 {idle}"));
    client.wait_for_output("\n");
    trespass(cluster, VF, 0);
    cluster.run(0, "touch enough");
    server.succeed_with(client);
}

/// `intruder` and its peer on node 1 try the newest QP and readable region of node 0's function `victim`.
pub fn trespass(cluster: &Cluster, intruder: Place, victim: u8) {
    cluster.compile("trespass");
    let find = |table, field: &str, value: &str| {
        let rows = rows(cluster, table, victim);
        rows.into_iter()
            .rfind(|row| row[field].as_str().is_some_and(|own| own.contains(value)))
            .unwrap()
    };
    let (qp, region) = (find("qp", "type", "rc"), find("mr", "access", "rr"));
    let theirs = [
        &qp["qpn"],
        &qp["send_cqn"],
        &region["key"],
        &region["start"],
    ]
    .map(ToString::to_string)
    .join(" ");
    for (side, refusal) in [("local", "local protection"), ("remote", "remote access")] {
        let command = format!("./trespass {side} {theirs}");
        let vf = intruder.serve(cluster, &command, TCP_LISTENER);
        let output =
            vf.succeed_with(cluster.spawn(1, &format!("{command} {}", intruder.address())));
        assert_eq!(
            output.concat(),
            format!("the server listens\nown: success\ntheirs: {refusal} error\n")
        );
    }
}
