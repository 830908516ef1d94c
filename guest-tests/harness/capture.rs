//! Reading what `--capture` wrote.

use std::path::Path;
use std::process::Command;

/// The value of `field` in each packet that passes a display filter.
pub fn tshark(capture: &Path, filter: &str, field: &str) -> Vec<String> {
    tshark_with(&[], capture, filter, field)
}

/// tshark's guesses at a payload are turned off: a few bytes of data may look like a broken header.
pub fn assert_well_formed(capture: &Path) {
    let no_guesses = [
        "--disable-heuristic=eth_over_ib",
        "--disable-protocol=rpcordma",
    ];
    let bad = "_ws.malformed || _ws.expert.severity == error";
    assert_eq!(
        tshark_with(&no_guesses, capture, bad, "frame.protocols"),
        [""; 0]
    );
}

fn tshark_with(options: &[&str], capture: &Path, filter: &str, field: &str) -> Vec<String> {
    let output = Command::new("tshark")
        .args(options)
        // RoCE v2 leaves the UDP checksum zero, on IPv6 too.
        .args(["-o", "udp.ignore_ipv6_zero_checksum:TRUE"])
        .args(["-n", "-T", "fields", "-e", field, "-Y", filter, "-r"])
        .arg(capture)
        .output()
        .expect("cannot run tshark");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let lines = String::from_utf8(output.stdout).unwrap();
    lines.lines().map(str::to_owned).collect()
}
