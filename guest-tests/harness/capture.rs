//! Reading what `--capture` wrote.

use std::path::Path;
use std::process::Command;

/// The value of `field` in each packet that passes a display filter.
pub fn tshark(capture: &Path, filter: &str, field: &str) -> Vec<String> {
    let output = Command::new("tshark")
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
