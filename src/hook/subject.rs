//! One thing that a hook sees, as named fields.

use std::time::Duration;

use serde_json::{Map, Value};
use zerocopy::{FromBytes, IntoBytes};

use super::headers::PacketHead;
use super::{Injection, Kind, Vocabulary, mads};
use crate::ib::mad::Mad;
use crate::layout::{Layout, NamedField};

/// The head says what and where the subject is, and a packet's headers follow it.
/// The body is the mailbox, entry or payload.
const BODY: usize = 128;

fn letters(name: &str) -> impl Iterator<Item = u8> {
    name.bytes()
        .filter(|byte| !b"_- ".contains(byte))
        .map(|byte| byte.to_ascii_lowercase())
}

/// Names match whatever their letter case, underscores and hyphens.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b))
}

/// A record inside a subject.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    /// Empty for the head.
    pub name: &'static str,
    offset: usize,
    pub len: usize,
    fields: &'static [NamedField],
    /// Where fields overlap, those that mean something this time.
    shown: Option<&'static [&'static str]>,
}

impl Part {
    pub const fn head<L: Layout>() -> Self {
        Self::header::<L>("")
    }

    pub const fn header<L: Layout>(name: &'static str) -> Self {
        Self {
            offset: 0,
            ..Self::at::<L>(name, 0)
        }
    }

    /// A record `offset` bytes into the body.
    pub const fn at<L: Layout>(name: &'static str, offset: usize) -> Self {
        Self {
            name,
            offset: BODY + offset,
            len: offset + size_of::<L>(),
            fields: L::FIELDS,
            shown: None,
        }
    }

    pub const fn showing(self, names: &'static [&'static str]) -> Self {
        Self {
            shown: Some(names),
            ..self
        }
    }

    pub fn slots(self) -> impl Iterator<Item = Slot> {
        self.fields.iter().map(move |&field| Slot {
            part: Some(self.name),
            field,
        })
    }
}

/// A field of a part, or with no part some bytes of the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub part: Option<&'static str>,
    pub field: NamedField,
}

impl Slot {
    /// A field goes by its own name, and by that with its part's in front.
    pub fn names(&self) -> [String; 2] {
        let own = self.field.name.to_ascii_lowercase();
        match self.part {
            Some("") | None => [own.clone(), own],
            Some(part) => [own.clone(), format!("{part}_{own}")],
        }
    }

    pub fn is_attribute(&self) -> bool {
        self.part == Some(mads::HEADER.name) && self.field.name == "ATTRIBUTE"
    }

    pub fn is_named(&self, name: &str) -> bool {
        let own = self.field.name;
        same_name(own, name)
            || self
                .part
                .is_some_and(|part| letters(part).chain(letters(own)).eq(letters(name)))
    }
}

/// A command, reply, work request, completion, event, interrupt or packet.
/// Its fields have the names that a trace shows.
#[derive(Clone, Debug)]
pub struct Subject {
    kind: Kind,
    node: Option<usize>,
    now: Duration,
    /// That of the card which made it. A packet has none, since its names are the specification's.
    pub(crate) vocabulary: Option<&'static Vocabulary>,
    /// The card's own numbers for QP0 and QP1, each with the 0 or 1 that it stands for.
    pub(crate) special_qps: Vec<(u32, u8)>,
    bytes: Vec<u8>,
    parts: Vec<Part>,
    /// Makes the body's one part anew, where an edit may change which fields mean something.
    describe: Option<fn(&[u8]) -> Part>,
    pub(super) injections: Vec<Injection>,
}

impl Subject {
    /// A MAD that is not on its way anywhere, for setting its fields.
    pub(crate) fn of_mad(mad: &Mad) -> Self {
        Self::new(Kind::Mad, None, Duration::ZERO, &PacketHead::default())
            .with_body(&mad.0, mads::parts(mad))
    }

    pub(crate) fn new<L: Layout>(kind: Kind, node: Option<usize>, now: Duration, head: &L) -> Self {
        let mut bytes = head.as_bytes().to_vec();
        bytes.resize(BODY, 0);
        Self {
            kind,
            node,
            now,
            vocabulary: None,
            special_qps: Vec::new(),
            bytes,
            parts: vec![Part::head::<L>()],
            describe: None,
            injections: Vec::new(),
        }
    }

    pub(crate) fn with_body(mut self, body: &[u8], parts: impl IntoIterator<Item = Part>) -> Self {
        self.bytes.extend_from_slice(body);
        self.parts.extend(parts);
        self
    }

    /// For a body that is one record, whose own fields say which of the others count.
    pub(crate) fn with_entry(mut self, body: &[u8], describe: fn(&[u8]) -> Part) -> Self {
        self.describe = Some(describe);
        self.with_body(body, [describe(body)])
    }

    pub(crate) fn showing(mut self, names: &'static [&'static str]) -> Self {
        self.parts[0] = self.parts[0].showing(names);
        self
    }

    /// Adds a record to the end of the body.
    pub(crate) fn push<L: Layout>(&mut self, name: &'static str, record: &L) {
        self.parts.push(Part::at::<L>(name, self.body().len()));
        self.bytes.extend_from_slice(record.as_bytes());
    }

    /// Adds a record between the head and the body. No body may have been added yet.
    pub(super) fn push_header<L: Layout>(&mut self, name: &'static str, record: &L) {
        let offset = self.parts.last().map_or(0, |last| last.offset + last.len);
        self.bytes[offset..][..size_of::<L>()].copy_from_slice(record.as_bytes());
        self.parts.push(Part {
            offset,
            ..Part::header::<L>(name)
        });
    }

    pub(super) fn record<L: FromBytes>(&self, name: &str) -> Option<L> {
        let part = self.parts.iter().find(|part| part.name == name)?;
        Some(L::read_from_prefix(&self.bytes[part.offset..]).ok()?.0)
    }

    pub(crate) fn head<L: FromBytes + IntoBytes>(&self) -> L {
        let mut head = L::new_zeroed();
        head.as_mut_bytes()
            .copy_from_slice(&self.bytes[..size_of::<L>()]);
        head
    }

    /// What it is.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The card that it belongs to: for a packet, the sender, or the receiver if its `direction` is
    /// `in`. `None` for what a node with no guest sends.
    pub fn node(&self) -> Option<usize> {
        self.node
    }

    /// The fabric's time.
    pub fn time(&self) -> Duration {
        self.now
    }

    /// The mailbox, entry or payload.
    pub fn body(&self) -> &[u8] {
        &self.bytes[BODY..]
    }

    /// The same, to edit.
    pub fn body_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[BODY..]
    }

    fn find(&self, name: &str) -> Option<Slot> {
        self.parts
            .iter()
            .flat_map(|part| part.slots())
            .find(|slot| slot.is_named(name))
    }

    /// The value of a field, if the subject has it.
    pub fn get(&self, name: &str) -> Option<u64> {
        self.read(&self.find(name)?)
    }

    /// The driver's or the specification's name for a field's value, such as `SW2HW_CQ` for `command`.
    pub fn get_name(&self, name: &str) -> Option<&'static str> {
        let slot = self.find(name)?;
        self.name_of(&slot, self.read(&slot)?)
    }

    fn name_of(&self, slot: &Slot, value: u64) -> Option<&'static str> {
        match slot.is_attribute() {
            true => Some(mads::attribute(&self.mad()?)?.name),
            false => {
                let mut meanings = slot.field.meanings().filter(|own| own.value == value);
                let meaning = meanings.find(|own| own.holds_under(self.title()));
                Some(meaning?.name)
            }
        }
    }

    /// The name in its head's first field: a command's, an event's, `send` or `receive`.
    pub(crate) fn title(&self) -> Option<&'static str> {
        let field = self.parts[0].fields.first()?;
        let value = field.get(&self.bytes)?;
        Some(field.meanings().find(|own| own.value == value)?.name)
    }

    /// 0 or 1, if a card's subject is about that special QP.
    pub(crate) fn special_qp(&self) -> Option<u8> {
        let (vocabulary, title) = (self.vocabulary?, self.title()?);
        let qpn = match self.kind {
            Kind::Wqe | Kind::Completion => self.get("qpn")?.try_into().ok(),
            Kind::Command | Kind::Reply if title.ends_with("_QP") => (vocabulary.object_of)(self),
            Kind::Event if vocabulary.qp_events.contains(&title) => (vocabulary.object_of)(self),
            _ => None,
        };
        let special = self.special_qps.iter().find(|own| Some(own.0) == qpn);
        Some(special?.1)
    }

    pub(crate) fn mad(&self) -> Option<Mad> {
        self.record(mads::HEADER.name)
    }

    /// Changes a field, and returns whether the subject has it.
    pub fn set(&mut self, name: &str, value: u64) -> bool {
        self.find(name)
            .and_then(|slot| self.write(&slot, value))
            .is_some()
    }

    /// Asks for something to happen to the subject's card: before a command runs, and otherwise
    /// after the subject has gone on.
    pub fn inject(&mut self, injection: Injection) {
        self.injections.push(injection);
    }

    fn offset(&self, slot: &Slot) -> Option<usize> {
        slot.part.map_or(Some(BODY), |name| {
            Some(self.parts.iter().find(|part| part.name == name)?.offset)
        })
    }

    pub(crate) fn read(&self, slot: &Slot) -> Option<u64> {
        slot.field.get(self.bytes.get(self.offset(slot)?..)?)
    }

    pub(crate) fn write(&mut self, slot: &Slot, value: u64) -> Option<()> {
        let offset = self.offset(slot)?;
        slot.field.set(self.bytes.get_mut(offset..)?, value)
    }

    /// The head's fields, and an object for each other part. Values wider than 32 bits are
    /// hexadecimal strings, which every JSON reader keeps exact.
    pub fn to_json(&self) -> Map<String, Value> {
        let mut json = Map::new();
        for part in &self.parts {
            let describe = self.describe.filter(|_| part.offset == BODY);
            let part = describe.map_or(*part, |describe| describe(self.body()));
            let shown = part
                .fields
                .iter()
                .filter(|field| part.shown.is_none_or(|names| names.contains(&field.name)));
            let fields = shown.filter_map(|field| {
                let bits = field.get(self.bytes.get(part.offset..)?)?;
                let value = match self.name_of(
                    &Slot {
                        part: Some(part.name),
                        field: *field,
                    },
                    bits,
                ) {
                    Some(name) => name.into(),
                    None if field.mask > u32::MAX.into() => format!("{bits:#x}").into(),
                    None => bits.into(),
                };
                Some((field.name.to_ascii_lowercase(), value))
            });
            match part.name {
                "" => {
                    json.extend(fields);
                    json.extend(self.special_qp().map(|qp| ("special_qp".into(), qp.into())));
                }
                "sge" => {
                    if let Value::Array(list) =
                        json.entry("sge").or_insert(Value::Array(Vec::new()))
                    {
                        list.push(fields.collect());
                    }
                }
                name => drop(json.insert(name.to_owned(), fields.collect())),
            }
        }
        json
    }
}
