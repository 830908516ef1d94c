//! The ledger of what the driver checker has found.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::hca::Report;

const MAX_UNTAKEN: usize = 4096;

#[derive(Default)]
pub(super) struct Violations {
    /// By node and name: how many, and the first.
    counts: BTreeMap<(usize, String), (u64, Report)>,
    /// With their nodes.
    untaken: Vec<(usize, Report)>,
}

impl Violations {
    pub fn note(&mut self, node: usize, report: Report) {
        let key = (node, report.violation.name());
        self.counts.entry(key).or_insert((0, report)).0 += 1;
        if self.untaken.len() < MAX_UNTAKEN {
            self.untaken.push((node, report));
        }
    }

    pub fn take(&mut self) -> Vec<(usize, Report)> {
        std::mem::take(&mut self.untaken)
    }

    pub fn rows(&self) -> Vec<Value> {
        let row = |((node, name), (count, first)): (&(usize, String), &(u64, Report))| {
            json!({
                "node": format!("node{node}"),
                "violation": name,
                "count": count,
                "first": first.to_string(),
            })
        };
        self.counts.iter().map(row).collect()
    }
}
