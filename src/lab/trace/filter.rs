//! Which records of a trace are wanted.

use std::ops::RangeInclusive;
use std::str::FromStr;

use serde_json::Value;

use super::{KINDS, OWN_KINDS, Record};
use crate::fabric::Fabric;
use crate::hca::VOCABULARIES;
use crate::hook::{Part, Vocabulary, mads, same_name};
use crate::lab::field::Field;
use crate::lab::names;
use crate::layout::Meaning;

/// There are several of these for each message, and they say little that the rest does not.
const UNUSUAL_KINDS: [&str; 3] = ["interrupt", "packet", "flow"];

const VERDICTS: [&str; 8] = [
    "pass",
    "drop",
    "delay",
    "hold",
    "duplicate",
    "reorder",
    "corrupt",
    "fail",
];

/// Kinds of record and `field=value` terms, with commas between: `command,reply,node=0,command=*_QP`.
///
/// A record passes if it is of one of the kinds, if each field that is named has one of its values and
/// none that is behind a `!=`, and if it lies in one of the ranges of `time`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// Empty for all.
    kinds: Vec<&'static str>,
    terms: Vec<Term>,
    barred: Vec<Term>,
    /// In microseconds. Empty for all.
    times: Vec<RangeInclusive<u64>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    key: String,
    value: String,
    number: Option<u64>,
    spellings: Vec<Spelling>,
}

/// One way for a record to have the value that a term asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Spelling {
    part: &'static str,
    meaning: Meaning,
    /// The number stands for the name too, as in a trace from before the value had one.
    or_number: bool,
}

/// Every name of a value of the fields that `key` can mean.
fn spellings(key: &str, families: &[&Vocabulary]) -> Result<Vec<Spelling>, String> {
    let find = |families: &[&Vocabulary]| {
        let parts: Vec<Part> = KINDS
            .iter()
            .flat_map(|&(_, kind)| families.iter().flat_map(move |own| own.parts(kind, &[])))
            .collect();
        Field::find(&parts, key)
    };
    let field = find(families)?;
    // Only the first family's traces have had such numbers, and another's names may differ.
    let first = find(&VOCABULARIES[..1]).ok();
    let mut spellings = Vec::new();
    for slot in field.slots() {
        let part = (slot.part).ok_or(format!("a trace has only named fields, and no `{key}`"))?;
        let or_number = first
            .as_ref()
            .is_some_and(|first| first.slots().contains(slot));
        spellings.extend(slot.field.meanings().map(|meaning| Spelling {
            part,
            meaning,
            or_number,
        }));
        let attributes = mads::ATTRIBUTES.iter().filter(|_| slot.is_attribute());
        spellings.extend(attributes.map(|own| Spelling {
            part,
            meaning: Meaning {
                title: None,
                name: own.name,
                value: own.id.into(),
            },
            or_number: false,
        }));
    }
    Ok(spellings)
}

fn kinds() -> impl Iterator<Item = &'static str> {
    KINDS.iter().map(|&(name, _)| name).chain(OWN_KINDS)
}

/// `FROM..TO`, of which either may be left out. A bare number is seconds, as `trace show` prints them.
fn times(text: &str) -> Result<RangeInclusive<u64>, String> {
    let end = |text: &str, default| match (text.trim(), text.trim().parse::<f64>()) {
        ("", _) => Some(default),
        (_, Ok(seconds)) => std::time::Duration::try_from_secs_f64(seconds)
            .ok()
            .map(super::micros),
        (text, _) => humantime::parse_duration(text).ok().map(super::micros),
    };
    let range = text
        .split_once("..")
        .and_then(|(from, to)| Some(end(from, 0)?..=end(to, u64::MAX)?));
    range
        .filter(|range| !range.is_empty())
        .ok_or_else(|| "`time` takes a range, such as 2s..3.5s, 2s.. or ..500ms".to_owned())
}

impl FromStr for Filter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut filter = Self::default();
        for word in text
            .split(',')
            .map(str::trim)
            .filter(|word| !word.is_empty())
        {
            match word.split_once('=') {
                Some((key, value)) if same_name(key, "time") => filter.times.push(times(value)?),
                Some((key, value)) => match key.trim_end().strip_suffix('!') {
                    Some(key) => {
                        filter
                            .barred
                            .push(Term::new(key.trim(), value.trim(), VOCABULARIES)?)
                    }
                    None => filter
                        .terms
                        .push(Term::new(key.trim(), value.trim(), VOCABULARIES)?),
                },
                None if same_name(word, "all") => filter.kinds.extend(kinds()),
                None => {
                    let kind = kinds().find(|kind| same_name(kind, word));
                    filter
                        .kinds
                        .push(kind.ok_or_else(|| names::unknown("kind of record", word, kinds()))?);
                }
            }
        }
        Ok(filter)
    }
}

impl Filter {
    /// Refuses a term that none of the fabric's cards has the names of, since it would match nothing.
    #[doc(hidden)]
    pub fn check_fits(&self, fabric: &mut Fabric) -> Result<(), String> {
        let mut cards =
            Vec::from_iter((0..fabric.cards()).map(|node| fabric.card_mut(node).vocabulary()));
        cards.dedup();
        let [card] = cards[..] else {
            return Ok(());
        };
        self.terms.iter().chain(&self.barred).try_for_each(|Term { key, value, .. }| {
            Term::new(key, value, &cards).map(drop).map_err(|cause| {
                format!("`{key}={value}` is for another card, and the nodes have {card:?} cards: {cause}")
            })
        })
    }

    pub(super) fn or_usual_kinds(mut self) -> Self {
        if self.kinds.is_empty() {
            let is_named = |kind: &str| self.terms.iter().any(|term| same_name(&term.key, kind));
            self.kinds = kinds()
                .filter(|kind| !UNUSUAL_KINDS.contains(kind) || is_named(kind))
                .collect();
        }
        self
    }

    pub(super) fn has_kind(&self, kind: &str) -> bool {
        self.kinds.is_empty() || self.kinds.contains(&kind)
    }

    pub(super) fn has_fields(&self, record: &Record) -> bool {
        let time = || record.get("time_us").and_then(Value::as_u64).unwrap_or(0);
        (self.times.is_empty() || self.times.iter().any(|range| range.contains(&time())))
            && !self.barred.iter().any(|term| term.holds(record))
            && self.terms.iter().all(|term| {
                self.terms
                    .iter()
                    .any(|other| same_name(&other.key, &term.key) && other.holds(record))
            })
    }
}

impl Term {
    fn new(key: &str, value: &str, families: &[&Vocabulary]) -> Result<Self, String> {
        let (number, known) = match key {
            _ if same_name(key, "node") => {
                let digits = value.to_ascii_lowercase();
                (names::number(digits.trim_start_matches("node")), Vec::new())
            }
            _ if same_name(key, "verdict") && !VERDICTS.iter().any(|own| same_name(own, value)) => {
                return Err(names::unknown(key, value, VERDICTS));
            }
            _ if ["qp", "rule", "verdict"]
                .iter()
                .any(|own| same_name(key, own)) =>
            {
                (names::number(value), Vec::new())
            }
            _ => (names::number(value), spellings(key, families)?),
        };
        let is_meant = |own: &&Spelling| match number {
            Some(number) => number == own.meaning.value,
            None => names::matches(value, own.meaning.name),
        };
        let spellings = Vec::from_iter(known.iter().filter(is_meant).copied());
        let is_text = ["rule", "verdict"].iter().any(|own| same_name(key, own));
        if number.is_none() && spellings.is_empty() && !is_text {
            let names = known.iter().map(|own| own.meaning.name);
            return Err(names::unknown(key, value, names));
        }
        Ok(Self {
            key: key.to_owned(),
            value: value.to_owned(),
            number,
            spellings,
        })
    }

    fn holds(&self, record: &Record) -> bool {
        let text = |key| record.get(key).and_then(Value::as_str);
        if same_name(&self.key, "verdict") {
            return text("verdict").is_some_and(|own| same_name(own, &self.value));
        }
        if same_name(&self.key, "rule") {
            let mut all = ["rules", "rule_names"]
                .into_iter()
                .filter_map(|key| record.get(key)?.as_array())
                .flatten();
            return all.any(|own| match own.as_str() {
                Some(name) => name.to_lowercase() == self.value.to_lowercase(),
                None => self.number.is_some() && own.as_u64() == self.number,
            });
        }
        let title = text("completion").or(text("event"));
        let has = |key: &str| self.is_in(record, "", key, title);
        if !same_name(&self.key, "qp") {
            return has(&self.key);
        }
        // An mlx4 command has its QP below some flags.
        let named = record.get("modifier").or(record.get("number"));
        let named = named.and_then(Value::as_u64).map(|bits| bits & 0xff_ffff);
        let is_qp_event = |name| VOCABULARIES.iter().any(|own| own.qp_events.contains(&name));
        ["qpn", "dest_qp", "src_qp", "special_qp"]
            .into_iter()
            .any(has)
            || text("command").is_some_and(|name| name.ends_with("_QP")) && named == self.number
            || text("event").is_some_and(is_qp_event) && has("number")
    }

    fn is_in(&self, fields: &Record, part: &str, key: &str, title: Option<&str>) -> bool {
        let spellings = || {
            let all = self.spellings.iter();
            all.filter(|own| own.part == part && own.meaning.holds_under(title))
        };
        let has_number = |number: u64| {
            self.number == Some(number)
                || spellings().any(|own| own.or_number && own.meaning.value == number)
        };
        fields.iter().any(|(own, value)| match value {
            Value::Object(fields) => self.is_in(fields, own, key, title),
            Value::Array(list) => list
                .iter()
                .filter_map(Value::as_object)
                .any(|fields| self.is_in(fields, own, key, title)),
            _ if !same_name(own, key) && !same_name(&format!("{part}{own}"), key) => false,
            Value::String(text) => {
                spellings().any(|own| own.meaning.name == text)
                    || names::number(text).is_some_and(has_number)
            }
            _ => value.as_u64().is_some_and(has_number),
        })
    }
}
