//! Rules and the trace on an Ethernet port.

use super::*;
use crate::lab::trace::{self, Trace};
use crate::tests::lab::rules::lab;

#[test]
fn the_summary_has_an_sqs_life_and_the_error_that_a_rule_gave_it() {
    let [host, _] = Host::ethernet();
    let file = tempfile::NamedTempFile::new().unwrap();
    let rule = "when.completion = 'send'\nthen.syndrome = 'LOCAL_QP_OP_ERR'";
    let lab = lab(&host.rig, rule);
    let trace = Trace::create(file.path(), "all".parse().unwrap()).unwrap();
    lab.set_trace(&mut host.rig.fabric(), trace);

    let mut raw = Raw::new(&host);
    let outcome = raw.queues.perform(Wqe::new(WqeOpcode::Nop));
    assert_eq!(outcome, Err(Syndrome::LocalQpOperation));
    let (sqn, states) = (raw.queues.qpn, [QueueState::Error, QueueState::Reset]);
    host.give(Input::queue_state(Opcode::ModifySq, sqn, states))
        .unwrap();
    host.give(Input::naming(Opcode::DestroySq, sqn)).unwrap();

    let (text, mut out) = (std::fs::read(file.path()).unwrap(), Vec::new());
    trace::summary(&text[..], &"all".parse().unwrap(), &mut out).unwrap();
    let page = String::from_utf8(out).unwrap();
    let mut rows = page
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()));
    let name = format!("{sqn:#x}");
    let life = rows.find(|row| row.get(1) == Some(&&*name)).expect(&page);
    assert_ne!(life[3], "-", "{page}");
    assert_eq!(life[4..].join(" "), "1 0 1 0 0 RST RDY ERROR RST", "{page}");
    assert!(rows.any(|row| row.contains(&"LOCAL_QP_OP_ERR")), "{page}");
}

#[test]
fn a_flow_commands_number_is_that_of_its_table_group_or_entry() {
    let [host, _] = Host::ethernet();
    let tables = [0, 1].map(|level| FlowTable::new(&host, TableType::NicRx, 0, level));
    let (table, entry) = (tables[1], FlowEntry::new(7).action(action::DROP));
    let group = table.add(&host, &Match::default(), entry);
    for (name, number, input) in [
        (
            "DELETE_FLOW_TABLE_ENTRY",
            7,
            table.at_index(Opcode::DeleteFlowTableEntry, 7),
        ),
        ("DESTROY_FLOW_GROUP", group, table.free_group(group)),
        (
            "DESTROY_FLOW_TABLE",
            table.id,
            table.command(Opcode::DestroyFlowTable),
        ),
    ] {
        let when = format!("when = {{ command = '{name}', number = {number} }}");
        let _lab = lab(&host.rig, &format!("{when}\nthen.status = 'INT_ERR'"));
        assert_eq!(host.give(input), Err(Status::Internal), "{name}");
    }
}
