//! Commands for flow tables, their groups and entries, and what entries count and mark with.

use std::cell::Cell;

use super::checker::require_unused;
use super::mailbox::Output;
use super::nic::{made, own};
use super::{DONE, Input, Outcome, vport};
use crate::layout::Layout;
use crate::mlx5::Card;
use crate::mlx5::capabilities::ethernet::LOG_COUNTER_BULK;
use crate::mlx5::flow::{self, Entry, Group, Key, Miss, ModifyHeader, Table, Target};
use crate::mlx5::ifc::{
    AllocFlowCounterIn, AllocModifyHeaderIn, CreateFlowGroupIn, CreateFlowTableIn, DestinationType,
    DestroyFlowGroupIn, FlowContext, FlowCounterNumber, FlowDestination, FlowEntryIn,
    FlowTableContext, FlowTableIn, KERNEL_UID, MissAction, QueryFlowCounterIn, QueryFlowCounterOut,
    SetAction, SetFteIn, Status, TableCaps, TableType, UPLINK, action,
};
use crate::mlx5::nic::Nic;
use crate::mlx5::objects::Objects;
use crate::rdma::ObjectKind as K;

/// What an entry takes of the quota, with its value twice and its place in two maps.
const ENTRY_BYTES: usize = 768;

/// The type that a command names, with what the sender has of it, and for an ACL the vport.
fn place(card: &Card, input: &Input) -> Result<(TableType, TableCaps, u16), Status> {
    let (head, adapter) = (input.record::<FlowTableIn>()?, &card.core.adapter);
    let (kind, sender) = (
        head.get(FlowTableIn::TABLE_TYPE),
        adapter.kind_of(input.function()),
    );
    // A program has only its function's own tables.
    let is_open = input.uid() == KERNEL_UID || matches!(kind, TableType::NicRx | TableType::NicTx);
    let caps = adapter
        .capabilities
        .table(kind, sender)
        .filter(|_| is_open)
        .ok_or(Status::BadParam)?;
    let vport = match (
        head.get(FlowTableIn::OTHER_VPORT),
        head.get(FlowTableIn::VPORT_NUMBER),
    ) {
        (true, UPLINK) if kind == TableType::IngressAcl => UPLINK,
        _ => match vport::named(&card.core, input)? {
            function if kind.is_acl() => function.0.into(),
            function if function == input.function() => 0,
            _ => return Err(Status::BadParam),
        },
    };
    Ok((kind, caps, vport))
}

/// The number of the table that a command names, which exists.
fn named(card: &Card, input: &Input) -> Result<u32, Status> {
    let ((kind, _, vport), id) = (
        place(card, input)?,
        input.record::<FlowTableIn>()?.get(FlowTableIn::TABLE_ID),
    );
    let table = card.steering.nics[input.function()]
        .flows
        .tables
        .require(id)?;
    ((table.kind, table.vport) == (kind, vport))
        .then_some(id)
        .ok_or(Status::BadResource)
}

fn table_mut(nic: &mut Nic, id: u32) -> Result<&mut Table, Status> {
    nic.flows.tables.get_mut(id).ok_or(Status::BadResource)
}

/// Checks that a frame may go on from `table` to the one with number `id`.
fn require_next(
    (nic, objects): (&Nic, &Objects),
    input: &Input,
    table: &Table,
    id: u32,
) -> Result<u32, Status> {
    objects.users.require(input.uid(), K::FlowTable, id)?;
    table
        .may_lead_to(nic.flows.tables.require(id)?)
        .then_some(id)
        .ok_or(Status::BadParam)
}

fn read_miss(owner: (&Nic, &Objects), input: &Input, table: &Table) -> Result<Miss, Status> {
    let context: FlowTableContext = input.nested(CreateFlowTableIn::FLOW_TABLE_CONTEXT)?;
    let action = context.get(FlowTableContext::TABLE_MISS_ACTION);
    let table = match action {
        MissAction::Forward => Some(require_next(
            owner,
            input,
            table,
            context.get(FlowTableContext::TABLE_MISS_ID),
        )?),
        MissAction::Default => None,
        MissAction::SwitchDomain if table.kind == TableType::RdmaRx => None,
        _ => return Err(Status::BadParam),
    };
    Ok(Miss { action, table })
}

pub fn create_table(card: &mut Card, input: &Input) -> Outcome {
    use FlowTableContext as C;
    let ((kind, caps, vport), context): (_, C) = (
        place(card, input)?,
        input.nested(CreateFlowTableIn::FLOW_TABLE_CONTEXT)?,
    );
    let (level, log_size) = (context.get(C::LEVEL), context.get(C::LOG_SIZE));
    if input.op_mod() != 0
        || level > caps.get(TableCaps::MAX_FT_LEVEL)
        || log_size > caps.get(TableCaps::LOG_MAX_FT_SIZE)
        || context.get(C::SW_OWNER)
        || context.get(C::TERMINATION_TABLE)
    {
        return Err(Status::BadParam);
    }
    let ((nic, objects), mut table) =
        (own(card, input), Table::new(kind, vport, (level, log_size)));
    table.miss = read_miss((nic, objects), input, &table)?;
    made(nic.flows.tables.insert(table, &objects.quota)?)
}

/// Only where its misses go can change.
pub fn modify_table(card: &mut Card, input: &Input) -> Outcome {
    let (id, (nic, objects)) = (named(card, input)?, own(card, input));
    table_mut(nic, id)?.miss = read_miss((nic, objects), input, nic.flows.tables.require(id)?)?;
    DONE
}

/// An op modifier of 1 leaves the type with no root.
pub fn set_root(card: &mut Card, input: &Input) -> Outcome {
    let (kind, _, vport) = place(card, input)?;
    let root = (input.op_mod() == 0)
        .then(|| named(card, input))
        .transpose()?;
    own(card, input).0.flows.set_root(kind, vport, root);
    DONE
}

/// The driver destroys its last table while that is still the root.
pub fn destroy_table(card: &mut Card, input: &Input) -> Outcome {
    let (id, flows) = (
        named(card, input)?,
        &mut card.steering.nics[input.function()].flows,
    );
    let table = flows.tables.require(id)?;
    let (kind, vport) = (table.kind, table.vport);
    let user = (table.groups().first().map(|group| (K::FlowGroup, group.id)))
        .or_else(|| {
            Some((
                K::FlowTable,
                flows.tables.find(|own| own.miss.table == Some(id))?,
            ))
        })
        .or_else(|| flows.user_of(|entry| entry.table == Some(id)));
    require_unused(&mut card.core, input, (K::FlowTable, id), user)?;
    flows.tables.free(id);
    if flows.root(kind, vport) == Some(id) {
        flows.set_root(kind, vport, None);
    }
    DONE
}

pub fn create_group(card: &mut Card, input: &Input) -> Outcome {
    use CreateFlowGroupIn as I;
    let (id, command, (nic, objects)) =
        (named(card, input)?, input.record::<I>()?, own(card, input));
    let mask = Key::of_mask(
        input.nested(I::MATCH_CRITERIA)?,
        command.get(I::MATCH_CRITERIA_ENABLE),
    );
    let (mask, share) = (
        mask.ok_or(Status::BadParam)?,
        objects.quota.take(Group::BYTES)?,
    );
    let groups = nic.flows.tables.require(id)?.groups();
    let number = nic
        .flows
        .group_ids
        .pick(|number| groups.iter().any(|group| group.id == number))?;
    let indices = command.get(I::START_FLOW_INDEX)..=command.get(I::END_FLOW_INDEX);
    table_mut(nic, id)?.add_group(Group::new(number, indices, mask, share))?;
    made(number)
}

pub fn destroy_group(card: &mut Card, input: &Input) -> Outcome {
    let (id, number) = (
        named(card, input)?,
        input
            .record::<DestroyFlowGroupIn>()?
            .get(DestroyFlowGroupIn::GROUP_ID),
    );
    let table = table_mut(&mut card.steering.nics[input.function()], id)?;
    let group = table
        .group_mut(|group| group.id == number)
        .ok_or(Status::BadResource)?;
    let user = group
        .entries()
        .map(|entry| entry.index)
        .min()
        .map(|index| (K::FlowEntry, index));
    // Whose it is goes by its table.
    if user.is_some() && input.uid() != KERNEL_UID {
        return Err(Status::BadResState);
    }
    require_unused(&mut card.core, input, (K::FlowGroup, number), user)?;
    table.remove_group(number);
    DONE
}

/// An op modifier of 1 changes an entry. It comes whole all the same.
pub fn set_entry(card: &mut Card, input: &Input) -> Outcome {
    let (id, vfs) = (named(card, input)?, card.core.adapter.vhcas.vfs());
    let ((nic, objects), context): (_, FlowContext) =
        (own(card, input), input.nested(SetFteIn::FLOW_CONTEXT)?);
    let entry = read_entry((nic, objects), input, nic.flows.tables.require(id)?, vfs)?;
    let group =
        table_mut(nic, id)?.group_mut(|group| group.id == context.get(FlowContext::GROUP_ID));
    let group = group.ok_or(Status::BadResource)?;
    if !group.indices.contains(&entry.index)
        || group.value(entry.index).is_some() != (input.op_mod() == 1)
    {
        return Err(Status::BadParam);
    }
    let value = input.nested(SetFteIn::FLOW_CONTEXT + FlowContext::MATCH_VALUE)?;
    group.insert(&Key::of_param(&value), entry).and(DONE)
}

fn read_entry(
    owner @ (nic, objects): (&Nic, &Objects),
    input: &Input,
    table: &Table,
    vfs: u8,
) -> Result<Entry, Status> {
    use {DestinationType as D, FlowContext as C, TableType as T};
    const LIST: usize = SetFteIn::FLOW_CONTEXT + C::DESTINATION;
    let (context, uid): (C, _) = (input.nested(SetFteIn::FLOW_CONTEXT)?, input.uid());
    let has = |bit| context.get(C::ACTION) & bit != 0;
    let [destinations, counters] = [
        (action::FORWARD, C::DESTINATION_LIST_SIZE),
        (action::COUNT, C::FLOW_COUNTER_LIST_SIZE),
    ]
    .map(|(bit, field)| context.get(field) as usize * usize::from(has(bit)));
    let fates = action::ALLOW | action::DROP | action::FORWARD;
    if context.get(C::ACTION) & !(fates | action::COUNT | action::MODIFY_HEADER) != 0
        || (context.get(C::ACTION) & fates).count_ones() > 1
        || has(action::FORWARD) && !(1..=1 << flow::LOG_DESTINATIONS).contains(&destinations)
        || has(action::MODIFY_HEADER) && table.kind != T::IngressAcl
        || counters > 1 << flow::LOG_COUNTERS
        || context.get(C::EXTENDED_DESTINATION)
        || input.record::<SetFteIn>()?.get(SetFteIn::IGNORE_FLOW_LEVEL)
    {
        return Err(Status::BadParam);
    }
    let (mut targets, mut next) = (Vec::new(), None);
    for word in input.list(LIST, destinations)? {
        let destination = FlowDestination(word.to_be_bytes());
        let number = destination.get(FlowDestination::DESTINATION_ID);
        match (
            destination.get(FlowDestination::DESTINATION_TYPE),
            table.kind,
            u16::try_from(number),
        ) {
            (D::Table, ..) if next.is_none() => {
                next = Some(require_next(owner, input, table, number)?)
            }
            (D::Tir, T::NicRx, _) => {
                objects.users.require(uid, K::Tir, number)?;
                targets.push(nic.tirs.require(number).and(Ok(Target::Tir(number)))?);
            }
            (D::Uplink, T::Fdb, _) | (D::Vport, T::Fdb, Ok(UPLINK)) => {
                targets.push(Target::Vport(UPLINK))
            }
            (D::Vport, T::Fdb, Ok(vport)) if vport <= vfs.into() => {
                targets.push(Target::Vport(vport))
            }
            _ => return Err(Status::BadParam),
        }
    }
    let counter = |word: u64| {
        let id = (word >> 32) as u32;
        objects.users.require(uid, K::FlowCounter, id)?;
        nic.flows.counters.require(id).and(Ok(id))
    };
    let header = has(action::MODIFY_HEADER).then(|| context.get(C::MODIFY_HEADER_ID));
    header.map(|id| nic.flows.headers.require(id)).transpose()?;
    Ok(Entry {
        index: input.record::<FlowEntryIn>()?.get(FlowEntryIn::FLOW_INDEX),
        // An entry that only counts lets the frame pass.
        action: context.get(C::ACTION) | (action::ALLOW * u16::from(!has(fates))),
        flow_tag: context.get(C::FLOW_TAG),
        table: next,
        counters: input
            .list(LIST + 8 * destinations, counters)?
            .map(counter)
            .collect::<Result<_, _>>()?,
        header,
        hits: Cell::new(0),
        _share: objects
            .quota
            .take(ENTRY_BYTES + size_of_val(&targets[..]))?,
        targets: targets.into(),
    })
}

pub fn delete_entry(card: &mut Card, input: &Input) -> Outcome {
    let (id, index) = (
        named(card, input)?,
        input.record::<FlowEntryIn>()?.get(FlowEntryIn::FLOW_INDEX),
    );
    let group =
        table_mut(own(card, input).0, id)?.group_mut(|group| group.indices.contains(&index));
    group
        .and_then(|group| group.remove(index))
        .ok_or(Status::BadResource)
        .and(DONE)
}

/// A counter's number and a modify header's have 32 bits, in the same place.
fn wide_number(input: &Input) -> Result<u32, Status> {
    Ok(input
        .record::<FlowCounterNumber>()?
        .get(FlowCounterNumber::FLOW_COUNTER_ID))
}

pub fn allocate_counter(card: &mut Card, input: &Input) -> Outcome {
    use AllocFlowCounterIn as I;
    let (command, (nic, objects)) = (input.record::<I>()?, own(card, input));
    if command.get(I::FLOW_COUNTER_BULK) != 0 || command.get(I::FLOW_COUNTER_BULK_LOG_SIZE) != 0 {
        return Err(Status::BadParam);
    }
    made(nic.flows.counters.insert(Cell::default(), &objects.quota)?)
}

/// The driver asks for whole runs of numbers, with gaps where it has no counter.
pub fn query_counters(card: &mut Card, input: &Input) -> Outcome {
    use QueryFlowCounterIn as I;
    let (command, (nic, objects)) = (input.record::<I>()?, own(card, input));
    let (first, count) = (
        command.get(I::FLOW_COUNTER_ID),
        u32::from(command.get(I::NUM_OF_COUNTERS)),
    );
    match count {
        0 => _ = nic.flows.counters.require(first)?,
        _ if count > 1 << LOG_COUNTER_BULK => return Err(Status::BadParam),
        _ => {}
    }
    let read = |id| {
        let is_own = objects
            .users
            .require_own(input.uid(), K::FlowCounter, id)
            .is_ok();
        match nic.flows.counters.get(id).filter(|_| is_own) {
            Some(counter) if command.get(I::CLEAR) => counter.take(),
            counter => counter.map(Cell::get).unwrap_or_default(),
        }
    };
    let amounts = (0..count.max(1)).map(|step| read(first.wrapping_add(step)).to_be_bytes());
    Ok(Output::default().with(
        QueryFlowCounterOut::FLOW_STATISTICS,
        &Vec::from_iter(amounts)[..],
    ))
}

pub fn free_counter(card: &mut Card, input: &Input) -> Outcome {
    let (id, flows) = (
        wide_number(input)?,
        &mut card.steering.nics[input.function()].flows,
    );
    flows.counters.require(id)?;
    let user = flows.user_of(|entry| entry.counters.contains(&id));
    require_unused(&mut card.core, input, (K::FlowCounter, id), user)?;
    flows.counters.free(id);
    DONE
}

/// The card changes no header. An ingress ACL can set the metadata that tells vports apart.
pub fn allocate_header(card: &mut Card, input: &Input) -> Outcome {
    use AllocModifyHeaderIn as I;
    let (command, adapter, mut actions) = (
        input.record::<I>()?,
        &card.core.adapter,
        ModifyHeader::default(),
    );
    let caps = adapter.capabilities.table(
        command.get(I::TABLE_TYPE),
        adapter.kind_of(input.function()),
    );
    let (count, most) = (
        command.get(I::NUM_OF_ACTIONS),
        caps.unwrap_or_default()
            .get(TableCaps::MAX_MODIFY_HEADER_ACTIONS),
    );
    if !(1..=most).contains(&count) {
        return Err(Status::BadParam);
    }
    for (action, word) in actions
        .iter_mut()
        .zip(input.list(I::ACTIONS, count.into())?)
    {
        *action = SetAction(word.to_be_bytes());
        if (
            action.get(SetAction::ACTION_TYPE),
            action.get(SetAction::FIELD),
        ) != (SetAction::SET, SetAction::REG_C_0)
        {
            return Err(Status::BadParam);
        }
    }
    let (nic, objects) = own(card, input);
    made(nic.flows.headers.insert(actions, &objects.quota)?)
}

pub fn free_header(card: &mut Card, input: &Input) -> Outcome {
    let (id, flows) = (
        wide_number(input)?,
        &mut card.steering.nics[input.function()].flows,
    );
    flows.headers.require(id)?;
    let user = flows.user_of(|entry| entry.header == Some(id));
    require_unused(&mut card.core, input, (K::ModifyHeader, id), user)?;
    flows.headers.free(id);
    DONE
}
