//! Commands for sets of queue counters.

use super::mailbox::Output;
use super::{DONE, Input, Outcome};
use crate::layout::Layout;
use crate::mlx5::Core;
use crate::mlx5::ifc::{CounterSetNumber, QCounters, QueryQCounterIn, Status};

pub fn allocate(core: &mut Core, input: &Input) -> Outcome {
    let adapter = &mut core.adapter;
    let number = adapter.vhcas[input.function()]
        .counters
        .allocate(adapter.capabilities.limits.max_qp_cnt)?;
    Ok(Output::of(
        &CounterSetNumber::default().with(CounterSetNumber::COUNTER_SET_ID, number),
    ))
}

pub fn free(core: &mut Core, input: &Input) -> Outcome {
    let number = input
        .record::<CounterSetNumber>()?
        .get(CounterSetNumber::COUNTER_SET_ID);
    core.adapter.vhcas[input.function()]
        .counters
        .free(number)
        .and(DONE)
}

pub fn query(core: &mut Core, input: &Input) -> Outcome {
    let command: QueryQCounterIn = input.record()?;
    let set = core.adapter.vhcas[input.function()]
        .counters
        .get(command.get(QueryQCounterIn::COUNTER_SET_ID));
    let set = set.ok_or(Status::BadResource)?;
    let output = Output::of(set);
    if command.get(QueryQCounterIn::CLEAR) {
        *set = QCounters::default();
    }
    Ok(output)
}
