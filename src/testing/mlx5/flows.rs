//! The commands that build flow tables.

use std::ops::RangeInclusive;

use super::*;
use crate::layout::{Field, Value};

/// A mask, or a value.
#[derive(Clone, Copy, Default)]
pub struct Match {
    pub outer: OuterHeaders,
    pub misc: MiscParameters,
}

impl Match {
    pub fn dmac(mac: Mac) -> Self {
        let mut own = Self::default();
        own.outer.put(8, &mac.0);
        own
    }

    pub fn with<T: Value>(mut self, field: Field<OuterHeaders, T>, value: T) -> Self {
        self.outer.set(field, value);
        self
    }

    fn param(&self) -> MatchParam {
        let mut param = MatchParam::default();
        param.put(MatchParam::OUTER_HEADERS, &self.outer);
        param.put(MatchParam::MISC_PARAMETERS, &self.misc);
        param
    }
}

#[derive(Clone, Default)]
pub struct FlowEntry {
    pub index: u32,
    pub value: Match,
    pub context: FlowContext,
    /// Destinations, and then counters.
    list: Vec<u64>,
}

impl FlowEntry {
    pub fn new(index: u32) -> Self {
        Self {
            index,
            ..Self::default()
        }
    }

    pub fn on(self, value: Match) -> Self {
        Self { value, ..self }
    }

    pub fn action(mut self, bits: u16) -> Self {
        (self.context).set(
            FlowContext::ACTION,
            self.context.get(FlowContext::ACTION) | bits,
        );
        self
    }

    pub fn to(self, kind: DestinationType, number: u32) -> Self {
        let word = u32::from(kind.0) << 24 | number;
        self.listing(FlowContext::DESTINATION_LIST_SIZE, word)
            .action(action::FORWARD)
    }

    /// Comes after every [`Self::to`].
    pub fn counted(self, counter: u32) -> Self {
        self.listing(FlowContext::FLOW_COUNTER_LIST_SIZE, counter)
            .action(action::COUNT)
    }

    fn listing(mut self, size: Field<FlowContext, u32>, word: u32) -> Self {
        self.context.set(size, self.context.get(size) + 1);
        self.list.push(u64::from(word) << 32);
        self
    }
}

#[derive(Clone, Copy)]
pub struct FlowTable {
    pub kind: TableType,
    /// Of an ACL.
    pub vport: u16,
    pub id: u32,
}

impl FlowTable {
    pub fn new(host: &Host, kind: TableType, vport: u16, level: u8) -> Self {
        let table = Self { kind, vport, id: 0 };
        let id = host.make(table.shape(Opcode::CreateFlowTable, level, None));
        Self {
            id: id.unwrap(),
            ..table
        }
    }

    /// At level 0.
    pub fn root(host: &Host, kind: TableType, vport: u16) -> Self {
        let table = Self::new(host, kind, vport, 0);
        host.give(table.command(Opcode::SetFlowTableRoot)).unwrap();
        table
    }

    pub fn command(self, opcode: Opcode) -> Input {
        use FlowTableIn as I;
        let head = I::default()
            .with(I::TABLE_TYPE, self.kind)
            .with(I::TABLE_ID, self.id);
        Input::of(
            opcode,
            &head
                .with(I::OTHER_VPORT, self.vport != 0)
                .with(I::VPORT_NUMBER, self.vport),
        )
    }

    /// CREATE_FLOW_TABLE or MODIFY_FLOW_TABLE, for 2^16 entries.
    pub fn shape(self, opcode: Opcode, level: u8, miss: Option<u32>) -> Input {
        use FlowTableContext as C;
        let context = (C::default().with(C::LEVEL, level).with(C::LOG_SIZE, 16))
            .with(C::TABLE_MISS_ACTION, MissAction(miss.is_some().into()))
            .with(C::TABLE_MISS_ID, miss.unwrap_or(0));
        self.command(opcode)
            .with(CreateFlowTableIn::FLOW_TABLE_CONTEXT, &context)
    }

    pub fn group(self, indices: RangeInclusive<u32>, mask: &Match) -> Input {
        use CreateFlowGroupIn as I;
        let head = (I::default().with(I::MATCH_CRITERIA_ENABLE, 0b11))
            .with(I::START_FLOW_INDEX, *indices.start())
            .with(I::END_FLOW_INDEX, *indices.end());
        self.behind(Opcode::CreateFlowGroup, &head.0)
            .with(I::MATCH_CRITERIA, &mask.param())
    }

    pub fn free_group(self, group: u32) -> Input {
        let head = DestroyFlowGroupIn::default().with(DestroyFlowGroupIn::GROUP_ID, group);
        self.behind(Opcode::DestroyFlowGroup, &head.0)
    }

    pub fn entry(self, group: u32, entry: &FlowEntry) -> Input {
        const AT: usize = SetFteIn::FLOW_CONTEXT;
        (self.at_index(Opcode::SetFlowTableEntry, entry.index))
            .with(AT, &entry.context.with(FlowContext::GROUP_ID, group))
            .with(AT + FlowContext::MATCH_VALUE, &entry.value.param())
            .list(AT + FlowContext::DESTINATION, entry.list.iter().copied())
    }

    pub fn at_index(self, opcode: Opcode, index: u32) -> Input {
        self.behind(
            opcode,
            &FlowEntryIn::default()
                .with(FlowEntryIn::FLOW_INDEX, index)
                .0,
        )
    }

    /// Makes an entry in a group of its own, which it returns.
    pub fn add(self, host: &Host, mask: &Match, entry: FlowEntry) -> u32 {
        let group = host
            .make(self.group(entry.index..=entry.index, mask))
            .unwrap();
        host.give(self.entry(group, &entry)).unwrap();
        group
    }

    /// The table's name, and then the rest of `record`.
    fn behind(self, opcode: Opcode, record: &[u8]) -> Input {
        let head = size_of::<FlowTableIn>();
        self.command(opcode).with(head, &record[head..])
    }
}
