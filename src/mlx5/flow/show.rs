//! Flow tables as users see them: the rows of `dump flows`, and the records of a trace.

use std::net::{IpAddr, Ipv4Addr};

use serde_json::{Value, json};

use super::{Entry, Flows, Group, Key, Table, Target};
use crate::hook::{Kind, Part};
use crate::ib::Mac;
use crate::layout::{Layout, layout};
use crate::mlx5::Core;
use crate::mlx5::ifc::{MiscParameters, OuterHeaders, TableType, UPLINK, action};
use crate::mlx5::nic::Nic;
use crate::pci::Function;

layout! {
    /// One look into one table.
    FlowHead[28] {
        FLOW: TableType = at(0);
        FUNCTION: u8 = at(1);
        LEVEL: u8 = at(2);
        MATCHED: bool = at(3);
        TABLE: u32 = at(4);
        /// These two are the matching entry's.
        FLOW_INDEX: u32 = at(8);
        FLOW_TAG: u32 = at(12);
        SMAC: Mac = wide(16, 6);
        DMAC: Mac = wide(22, 6);
    }
}

pub const PARTS: &[Part] = &[
    Part::head::<FlowHead>(),
    Part::at::<OuterHeaders>("outer", 0),
    Part::at::<MiscParameters>("misc", 0),
];

#[cold]
pub fn to_hooks(
    core: &mut Core,
    function: Function,
    (id, table): (u32, &Table),
    entry: Option<&Entry>,
    key: &Key,
) {
    use FlowHead as H;
    let [smac, dmac] = key.macs();
    let head = H::default()
        .with(H::FLOW, table.kind)
        .with(H::FUNCTION, function.0)
        .with(H::LEVEL, table.level)
        .with(H::MATCHED, entry.is_some())
        .with(H::TABLE, id)
        .with(H::FLOW_INDEX, entry.map_or(0, |entry| entry.index))
        .with(H::FLOW_TAG, entry.map_or(0, |entry| entry.flow_tag))
        .with(H::SMAC, smac)
        .with(H::DMAC, dmac);
    let mut subject = core.subject(Kind::Flow, &head);
    subject.push("outer", &key.outer);
    subject.push("misc", &key.misc);
    core.board.hooks.see(&mut subject);
}

/// Each table has a row for each entry, and one for its misses.
pub fn len(flows: &Flows) -> usize {
    let rows = |table: &Table| 1 + table.groups().iter().map(Group::len).sum::<usize>();
    flows.tables.iter().map(|(_, table)| rows(table)).sum()
}

/// In the order in which a frame meets them.
pub fn rows(function: Function, nic: &Nic) -> Vec<Value> {
    nic.flows.shortcut.close(&nic.flows);
    let mut tables = Vec::from_iter(nic.flows.tables.iter());
    tables.sort_by_key(|&(id, table)| (table.kind.0, table.vport, table.level, id));
    let mut rows = Vec::new();
    for (id, table) in tables {
        let mut kind = table.kind.to_string();
        if table.kind.is_acl() {
            kind = format!("{kind}:{}", vport_name(table.vport));
        }
        let is_root = nic.flows.root(table.kind, table.vport) == Some(id);
        let row = |index: Value, terms: String, then: String, packets: u64| {
            json!({
                "function": function.0,
                "type": kind,
                "table": id,
                "root": is_root,
                "level": table.level,
                "index": index,
                "match": terms,
                "action": then,
                "packets": packets,
            })
        };
        for group in table.groups() {
            let mut entries = Vec::from_iter(group.entries());
            entries.sort_by_key(|entry| entry.index);
            rows.extend(entries.into_iter().map(|entry| {
                let terms = terms(
                    &group.mask,
                    &group.value(entry.index).copied().unwrap_or_default(),
                );
                row(entry.index.into(), terms, actions(entry), entry.hits.get())
            }));
        }
        let then = match table.miss.table {
            Some(next) => format!("table:{next}"),
            None if table.kind == TableType::NicRx => "drop".into(),
            None => "default".into(),
        };
        rows.push(row(Value::Null, "miss".into(), then, table.misses.get()));
    }
    rows
}

fn vport_name(vport: u16) -> String {
    match vport {
        UPLINK => "uplink".into(),
        _ => vport.to_string(),
    }
}

fn actions(entry: &Entry) -> String {
    let flags = [
        (action::ALLOW, "allow"),
        (action::DROP, "drop"),
        (action::MODIFY_HEADER, "mark"),
    ];
    let flags = flags.iter().filter(|&(bit, _)| entry.action & bit != 0);
    let targets = entry.targets.iter().map(|target| match *target {
        Target::Tir(tirn) => format!("tir:{tirn}"),
        Target::Vport(vport) => format!("vport:{}", vport_name(vport)),
    });
    let words = (flags.map(|(_, name)| (*name).to_owned()).chain(targets))
        .chain(entry.table.map(|next| format!("table:{next}")))
        .chain(entry.counters.iter().map(|id| format!("counter:{id}")))
        .chain((entry.flow_tag != 0).then(|| format!("tag:{:#x}", entry.flow_tag)));
    Vec::from_iter(words).join(",")
}

/// As `name=value`, with `/mask` behind a field of which only some bits count.
fn terms(mask: &Key, value: &Key) -> String {
    fn fields<L: Layout>(mask: &L, value: &L) -> Vec<String> {
        let named = L::FIELDS
            .iter()
            .filter(|field| !field.name.contains("MAC_"));
        let term = |field: &crate::layout::NamedField| {
            let (bits, value) = (field.get(mask.as_bytes())?, field.get(value.as_bytes())?);
            let name = field.name.to_ascii_lowercase();
            match bits {
                0 => None,
                _ if bits != field.mask => Some(format!("{name}={value:#x}/{bits:#x}")),
                _ if field.name == "ETHERTYPE" => Some(format!("{name}={value:#06x}")),
                _ => Some(format!("{name}={value}")),
            }
        };
        named.filter_map(term).collect()
    }
    let mut terms = Vec::new();
    for ((name, mask), value) in ["smac", "dmac"].iter().zip(mask.macs()).zip(value.macs()) {
        match mask {
            Mac::BROADCAST => terms.push(format!("{name}={value}")),
            _ if mask != Mac::default() => terms.push(format!("{name}={value}/{mask}")),
            _ => {}
        }
    }
    for ((name, mask), value) in ["src_ip", "dst_ip"]
        .iter()
        .zip(mask.addresses())
        .zip(value.addresses())
    {
        let (mask, value) = (u128::from_be_bytes(mask), u128::from_be_bytes(value));
        let address = |bits: u128| match u32::try_from(mask).and(u32::try_from(bits)) {
            Ok(bits) => IpAddr::from(Ipv4Addr::from(bits)),
            Err(_) => IpAddr::from(bits.to_be_bytes()),
        };
        match mask {
            0 => {}
            0xffff_ffff | u128::MAX => terms.push(format!("{name}={}", address(value))),
            _ => terms.push(format!("{name}={}/{}", address(value), address(mask))),
        }
    }
    terms.extend(fields(&mask.outer, &value.outer));
    terms.extend(fields(&mask.misc, &value.misc));
    terms.extend(fields(&mask.misc2, &value.misc2));
    terms.join(",")
}
