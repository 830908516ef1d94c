//! What the cards do, decoded, as JSON Lines.

mod filter;
mod perfetto;
mod read;
mod show;
mod story;
mod summary;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use clap::ValueEnum;
use serde_json::{Map, Value, json};

use super::output::Output;
use crate::hca::Report;
use crate::hook::{Injection, Kind, Subject, Verdict};
pub use filter::Filter;
pub use perfetto::export_perfetto;
pub use read::ReadError;
pub use show::show;
pub use summary::summary;

const VERSION: u64 = 1;
const HEADER_KEY: &str = "hcasim_trace";
const VIOLATION: &str = "violation";
const KINDS: [(&str, Kind); 10] = [
    named(Kind::Command),
    named(Kind::Reply),
    named(Kind::Wqe),
    named(Kind::Completion),
    named(Kind::Event),
    named(Kind::Interrupt),
    named(Kind::Mad),
    named(Kind::Packet),
    named(Kind::Retry),
    named(Kind::Flow),
];
/// The kinds of record that no hook sees.
const OWN_KINDS: [&str; 7] = [
    VIOLATION, "ctl", "mark", "kernel", "inject", "timer", "release",
];
/// A remark is cut there, which keeps its record far below what readers take.
const LONGEST_TEXT: usize = 4096;

/// Where a line of text comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remark {
    /// A request that changes the fabric.
    Ctl,
    /// `hcasim-mark`.
    Mark,
    /// A guest's log.
    Kernel,
}

impl Remark {
    fn kind(self) -> &'static str {
        match self {
            Self::Ctl => "ctl",
            Self::Mark => "mark",
            Self::Kernel => "kernel",
        }
    }
}

/// A rule that has acted.
#[derive(Clone)]
pub(super) struct Deed {
    pub id: u32,
    pub name: Option<String>,
}

fn fields<const N: usize>(pairs: [(&str, Value); N], deeds: &[Deed]) -> Record {
    let mut fields = Record::from_iter(pairs.map(|(key, value)| (key.to_owned(), value)));
    if !deeds.is_empty() {
        fields.insert("rules".into(), deeds.iter().map(|deed| deed.id).collect());
    }
    if deeds.iter().any(|deed| deed.name.is_some()) {
        fields.insert(
            "rule_names".into(),
            deeds.iter().map(|deed| deed.name.clone()).collect(),
        );
    }
    fields
}

const fn named(kind: Kind) -> (&'static str, Kind) {
    (kind.name(), kind)
}

fn micros(time: Duration) -> u64 {
    u64::try_from(time.as_micros()).unwrap_or(u64::MAX)
}

type Record = Map<String, Value>;

/// A trace file, for [`Lab::set_trace`](super::Lab::set_trace).
///
/// Nothing is buffered, so the file is whole at every moment. If a write fails,
/// the trace logs an error and ends, and the fabric goes on.
pub struct Trace {
    out: Output,
    filter: Filter,
}

impl Trace {
    /// Creates or empties a file. If it is a named pipe, this waits for its reader.
    pub fn create(path: &Path, filter: Filter) -> io::Result<Self> {
        let header = format!("{}\n", json!({ HEADER_KEY: VERSION }));
        Ok(Self {
            out: Output::create(path, "trace", header.as_bytes())?,
            filter: filter.or_usual_kinds(),
        })
    }

    /// Sets `flag` if a write fails, unless that is because a pipe's reader has gone.
    pub fn flag_failure(mut self, flag: Arc<AtomicBool>) -> Self {
        self.out.has_failed = flag;
        self
    }

    pub(super) fn kinds(&self) -> impl Iterator<Item = Kind> {
        KINDS
            .iter()
            .filter(|(name, _)| self.filter.has_kind(name))
            .map(|&(_, kind)| kind)
    }

    /// What a rule has acted on is traced whatever its kind.
    pub(super) fn subject(
        &mut self,
        subject: &Subject,
        deeds: &[Deed],
        verdict: Verdict,
        remembered: Record,
    ) {
        let kind = subject.kind().name();
        if !self.out.is_open() || !self.filter.has_kind(kind) && deeds.is_empty() {
            return;
        }
        let mut record = subject.to_json();
        if !deeds.is_empty() {
            record.extend(fields([], deeds));
            record.insert("verdict".into(), verdict.name().into());
        }
        if let Verdict::Delay(delay) | Verdict::TaggedDelay(_, delay) = verdict {
            record.insert("until_us".into(), micros(subject.time() + delay).into());
        }
        if !remembered.is_empty() {
            record.insert("remembered".into(), remembered.into());
        }
        self.write(subject.time(), subject.node(), kind, record);
    }

    pub(super) fn violation(&mut self, node: usize, now: Duration, report: &Report) {
        let pairs = [
            (VIOLATION, report.violation.name().into()),
            ("text", report.to_string().into()),
        ];
        self.write_if_wanted(now, Some(node), VIOLATION, fields(pairs, &[]));
    }

    pub(super) fn takes(&self, remark: Remark) -> bool {
        self.filter.has_kind(remark.kind())
    }

    pub(super) fn remark(
        &mut self,
        time: Duration,
        node: Option<usize>,
        remark: Remark,
        text: &str,
    ) {
        let text = String::from_iter(text.trim().chars().take(LONGEST_TEXT));
        self.write_if_wanted(
            time,
            node,
            remark.kind(),
            fields([("text", text.into())], &[]),
        );
    }

    pub(super) fn injection(
        &mut self,
        now: Duration,
        node: usize,
        injection: &Injection,
        deeds: &[Deed],
    ) {
        let name = injection
            .event
            .to_possible_value()
            .map(|own| own.get_name().to_owned());
        let about = match injection.event.object() {
            Some(_) => ("number", injection.number.into()),
            None => ("port", injection.port.into()),
        };
        self.write_if_wanted(
            now,
            Some(node),
            "inject",
            fields([("text", name.into()), about], deeds),
        );
    }

    pub(super) fn timer(&mut self, now: Duration, node: usize, deeds: &[Deed]) {
        self.write_if_wanted(now, Some(node), "timer", fields([], deeds));
    }

    pub(super) fn release(&mut self, now: Duration, deed: Deed, count: usize) {
        self.write_if_wanted(
            now,
            None,
            "release",
            fields([("count", count.into())], &[deed]),
        );
    }

    fn write_if_wanted(&mut self, time: Duration, node: Option<usize>, kind: &str, fields: Record) {
        if self.filter.has_kind(kind) {
            self.write(time, node, kind, fields);
        }
    }

    fn write(&mut self, time: Duration, node: Option<usize>, kind: &str, fields: Record) {
        let mut record = Record::from_iter([
            ("time_us".into(), micros(time).into()),
            ("node".into(), node.into()),
            ("kind".into(), kind.into()),
        ]);
        record.extend(fields);
        if self.filter.has_fields(&record) {
            self.out
                .write(format!("{}\n", Value::Object(record)).as_bytes());
        }
    }
}
