//! A trace as people read it: a line for each record, with numbers in the base that the driver prints.

use std::fmt::Write as _;
use std::io::{BufRead, Write};

use serde_json::Value;

use super::story::{node_name, seconds};
use super::{Filter, ReadError, Record, read};

/// A key is shown again for each entry of its list.
const LONGEST_KEY: usize = 64;
/// The first of these that a record has says what it is, and stands without its key.
const TITLES: [&str; 9] = [
    "command",
    "flow",
    "retry",
    "wqe",
    "completion",
    "event",
    "packet",
    "text",
    "interrupt",
];
const PLACE: [&str; 4] = ["time_us", "node", "kind", "violation"];
/// Fields whose names end like this are amounts. The rest name something.
const DECIMAL: [&str; 11] = [
    "_us",
    "length",
    "count",
    "index",
    "size",
    "lid",
    "port",
    "psn",
    "msn",
    "token",
    "interrupt",
];

/// Prints the records that pass `filter`.
pub fn show(trace: impl BufRead, filter: &Filter, mut out: impl Write) -> Result<(), ReadError> {
    read::each(trace, filter, |kind, record| {
        writeln!(
            out,
            "{}",
            describe(kind, record).replace(char::is_control, " ")
        )
    })?;
    Ok(out.flush()?)
}

fn describe(kind: &str, record: &Record) -> String {
    let number = |key| record.get(key).and_then(Value::as_u64);
    let (time, node) = (
        seconds(number("time_us").unwrap_or(0)),
        node_name(number("node")),
    );
    let mut text = format!("{time:>11} {node:<6} {kind:<10}");
    let title = TITLES
        .iter()
        .find_map(|&key| Some((key, record.get(key)?.as_str()?)));
    text.extend(title.map(|(_, title)| format!(" {title}")));
    for (key, value) in record {
        if !PLACE.contains(&key.as_str()) && title.is_none_or(|(own, _)| own != key) {
            add(&mut text, key, value, true);
        }
    }
    text
}

/// Most of a context is zero, so zeros are shown only outside of parts.
fn add(text: &mut String, key: &str, value: &Value, shows_zero: bool) {
    let key = key
        .char_indices()
        .nth(LONGEST_KEY)
        .map_or(key, |(end, _)| &key[..end]);
    let is_decimal =
        key.starts_with("log_") || key == "rules" || DECIMAL.iter().any(|end| key.ends_with(end));
    // Writing to a string cannot fail.
    let _ = match (value, value.as_u64()) {
        _ if (!shows_zero || key == "function") && (value == 0 || value == "0x0") => Ok(()),
        (Value::Null, _) if key == "rule_names" => Ok(()),
        (Value::Object(fields), _) => {
            let mut inner = String::new();
            fields
                .iter()
                .for_each(|(key, value)| add(&mut inner, key, value, false));
            match inner.is_empty() {
                true => Ok(()),
                false => write!(text, " {key}{{{}}}", inner.trim_start()),
            }
        }
        (Value::Array(list), _) => {
            return list.iter().for_each(|value| add(text, key, value, true));
        }
        (Value::String(word), _) => write!(text, " {key}={word}"),
        (_, Some(number @ 10..)) if !is_decimal => write!(text, " {key}={number:#x}"),
        _ => write!(text, " {key}={value}"),
    };
}
