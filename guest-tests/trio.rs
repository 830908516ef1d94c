//! Three guests on two switches, which the multicast and partition tests share.

use crate::harness::{Cluster, fixture};
use crate::suite::Test;

pub const NODES: usize = 3;

/// The partitions make no difference to a test that keeps to the default one, and save it a boot.
pub const USUAL: &[&str] = &["--scenario", fixture!("scenarios/three-partitions.toml")];

pub fn test(
    name: &str,
    options: &[&'static str],
    body: impl FnOnce(&Cluster) + Send + 'static,
) -> Test {
    Test::shared(name, body)
        .nodes(NODES)
        .options(&["--topology", fixture!("topologies/three-guests.topo")])
        // The driver names its steering mode only among its debugging messages.
        .options(&["--append", "mlx4_core.debug_level=1"])
        .options(options)
}

/// The numbers of each line that starts with `label`, sorted.
pub fn rows<const N: usize>(outputs: &[String], label: &str) -> Vec<[usize; N]> {
    let lines = outputs.iter().flat_map(|output| output.lines());
    let row = |line: &str| {
        let words = line.strip_prefix(label)?.strip_prefix(' ')?.split(' ');
        let numbers = Vec::from_iter(words.map(|word| word.parse().expect(line)));
        Some(numbers.try_into().expect(line))
    };
    let mut rows = Vec::from_iter(lines.filter_map(row));
    rows.sort_unstable();
    rows
}

/// Demands the same rows, each as often, and shows only those that differ.
#[track_caller]
pub fn assert_rows<const N: usize>(what: &str, got: &[[usize; N]], want: &[[usize; N]]) {
    let mut extra = got.to_vec();
    let mut missing = want.to_vec();
    missing.retain(|row| {
        let found = extra.iter().position(|other| other == row);
        found.map(|index| extra.remove(index)).is_none()
    });
    assert!(
        extra.is_empty() && missing.is_empty(),
        "{what}, in hexadecimal:\nextra {extra:x?}\nmissing {missing:x?}"
    );
}
