//! Which queue gets a frame: flow tables, and RSS.

use serde_json::{Value, json};

use super::*;
use crate::hca::Dump;
use crate::lab::Lab;
use crate::lab::trace::Trace;

use {DestinationType as D, OuterHeaders as H};

fn to(index: u32, raw: &Raw) -> FlowEntry {
    FlowEntry::new(index).to(D::Tir, raw.tir)
}

/// A sender, and on another card three receivers that no flow leads to.
fn three() -> (Raw, Host, [Raw; 3]) {
    let [left, right] = Host::ethernet();
    let raws = [(); 3].map(|()| Raw::new(&right));
    (Raw::new(&left), right, raws)
}

/// Packets, and their bytes.
fn counted(host: &Host, counter: u32) -> [u64; 2] {
    let query = QueryFlowCounterIn::default().with(QueryFlowCounterIn::FLOW_COUNTER_ID, counter);
    let amount = host.query::<[[u8; 8]; 2]>(
        Input::of(Opcode::QueryFlowCounter, &query),
        QueryFlowCounterOut::FLOW_STATISTICS,
    );
    amount.unwrap().map(u64::from_be_bytes)
}

#[test]
fn the_matching_entry_with_the_lowest_index_takes_a_frame() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..8 {
        let (mut sender, host, mut raws) = three();
        let table = FlowTable::root(&host, TableType::NicRx, 0);
        let (mut known, mut firsts) = (Vec::new(), [0, 8, 16, 24]);
        rng.shuffle(&mut firsts);
        for first in firsts {
            let bits = u64::from(rng.u8(..) | rng.u8(..)) << 2 & 0xfc;
            let group = host
                .make(table.group(first..=first + 7, &Match::dmac(bits.into())))
                .unwrap();
            for index in (first..first + 8).rev() {
                let (value, raw) = (u64::from(rng.u8(..)), rng.usize(..3));
                host.give(table.entry(group, &to(index, &raws[raw]).on(Match::dmac(value.into()))))
                    .unwrap();
                match rng.u8(..4) {
                    0 => host
                        .give(table.at_index(Opcode::DeleteFlowTableEntry, index))
                        .unwrap(),
                    _ => known.push((index, bits, value, raw)),
                }
            }
        }
        for dmac in (0..256).step_by(4) {
            sender.send(&frame_to((2 << 40 | 1 << 8 | dmac).into()));
            let best = known
                .iter()
                .filter(|(_, bits, value, _)| (dmac ^ value) & bits == 0)
                .min();
            assert_eq!(
                counts(&mut raws),
                [0, 1, 2].map(|raw| usize::from(best.is_some_and(|best| best.3 == raw)))
            );
        }
    }
}

#[test]
fn a_run_of_like_frames_is_counted_whole_and_heeds_each_change_of_the_tables() {
    let (mut sender, host, mut raws) = three();
    let table = FlowTable::root(&host, TableType::NicRx, 0);
    let counter = host.make(Input::new(Opcode::AllocFlowCounter)).unwrap();
    let exact = Match::dmac(Mac::BROADCAST);
    table.add(&host, &Match::default(), to(9, &raws[0]).counted(counter));
    let mut send = |dmacs: &[Mac]| dmacs.iter().for_each(|&dmac| sender.send(&frame_to(dmac)));
    let packets = || {
        let rows = host.card(|card| card.dump(Dump::Flows));
        Value::from_iter(rows.iter().map(|row| row["packets"].clone()))
    };

    send(&[B; 3]);
    table.add(&host, &exact, to(1, &raws[1]).on(Match::dmac(B)));
    send(&[B, B, Mac::BROADCAST, Mac::BROADCAST, B, B]);
    assert_eq!(counts(&mut raws), [5, 4, 0]);
    assert_eq!(packets(), json!([4, 5, 0]));

    send(&[Mac::BROADCAST; 2]);
    assert_eq!(counted(&host, counter), [7, 7 * 64]);
}

#[test]
fn each_field_of_a_frame_can_be_matched() {
    let (mut sender, host, mut raws) = three();
    let over = |v4, l4| ip_frame(&datagram(v4, 1, l4, true));
    let (tcp4, udp6) = (over(true, tcp(1, 0x12, &[])), over(false, udp(&[0; 8])));
    let frames = [
        tagged(&tcp4, 0x8100, 0xa005),
        tagged(&udp6, 0x88a8, 7),
        tcp4,
        udp6,
    ];
    let none = Match::default();
    for (mask, value, want) in [
        (
            none.with(H::ETHERTYPE, !0),
            none.with(H::ETHERTYPE, 0x86dd),
            [0, 1, 0, 1],
        ),
        (
            none.with(H::IP_VERSION, !0),
            none.with(H::IP_VERSION, 4),
            [1, 0, 1, 0],
        ),
        (
            none.with(H::IP_PROTOCOL, !0),
            none.with(H::IP_PROTOCOL, 17),
            [0, 1, 0, 1],
        ),
        (
            none.with(H::TCP_DPORT, !0),
            none.with(H::TCP_DPORT, 2),
            [1, 0, 1, 0],
        ),
        (
            none.with(H::UDP_SPORT, !0),
            none.with(H::UDP_SPORT, 1),
            [0, 1, 0, 1],
        ),
        (
            none.with(H::TCP_FLAGS, 2),
            none.with(H::TCP_FLAGS, 2),
            [1, 0, 1, 0],
        ),
        (
            none.with(H::FIRST_VID, !0),
            none.with(H::FIRST_VID, 7),
            [0, 1, 0, 0],
        ),
        (
            none.with(H::FIRST_PRIO, !0),
            none.with(H::FIRST_PRIO, 5),
            [1, 0, 0, 0],
        ),
        (none.with(H::CVLAN_TAG, true), none, [0, 0, 1, 1]),
    ] {
        FlowTable::root(&host, TableType::NicRx, 0).add(&host, &mask, to(0, &raws[0]).on(value));
        let got = frames.each_ref().map(|frame| {
            sender.send(frame);
            counts(&mut raws)[0]
        });
        assert_eq!(got, want);
    }
}

#[test]
fn tables_chain_by_entries_and_by_misses_and_the_dump_and_the_trace_show_it() {
    let (mut sender, host, mut raws) = three();
    let (root, exact) = (
        FlowTable::root(&host, TableType::NicRx, 0),
        Match::dmac(Mac::BROADCAST),
    );
    let [next, rest] = [1, 2].map(|level| FlowTable::new(&host, TableType::NicRx, 0, level));
    host.give(root.shape(Opcode::ModifyFlowTable, 0, Some(rest.id)))
        .unwrap();
    let counter = host.make(Input::new(Opcode::AllocFlowCounter)).unwrap();
    let mut entry = to(5, &raws[0])
        .to(D::Table, next.id)
        .counted(counter)
        .on(Match::dmac(B));
    entry.context.set(FlowContext::FLOW_TAG, 0x77);
    root.add(&host, &exact, entry);
    root.add(
        &host,
        &exact,
        FlowEntry::new(6).on(exact).action(action::DROP),
    );
    next.add(&host, &Match::default(), to(0, &raws[1]));
    rest.add(&host, &Match::default(), to(0, &raws[2]));
    let (file, lab) = (tempfile::NamedTempFile::new().unwrap(), Lab::default());
    let trace = Trace::create(file.path(), "flow".parse().unwrap());
    lab.set_trace(&mut host.rig.fabric(), trace.unwrap());

    sender.send(&frame_to(B));
    assert_eq!(raws[1].completed_frames()[0].0.get(Cqe::FLOW_TAG), 0x77);
    assert_eq!(counts(&mut raws), [1, 0, 0]);
    [Mac::from(2 << 40), Mac::BROADCAST]
        .into_iter()
        .for_each(|dmac| sender.send(&frame_to(dmac)));
    assert_eq!(counts(&mut raws), [0, 0, 1]);

    let trace = std::fs::read_to_string(file.path()).unwrap();
    let records = trace
        .lines()
        .skip(1)
        .map(|line| line.parse::<Value>().unwrap());
    let looks = records.map(|look| json!([look["table"], look["matched"], look["flow_index"]]));
    let want = [
        (root, 1, 5),
        (next, 1, 0),
        (root, 0, 0),
        (rest, 1, 0),
        (root, 1, 6),
    ];
    assert_eq!(
        Vec::from_iter(looks),
        want.map(|(table, matched, index)| json!([table.id, matched, index]))
    );
    assert_eq!(counted(&host, counter), [1, 64]);
    let rows = host.card(|card| card.dump(Dump::Flows));
    let then = format!(
        "tir:{},table:{},counter:{counter},tag:0x77",
        raws[0].tir, next.id
    );
    let first = json!({"function": 0, "type": "nic_rx", "table": root.id, "root": true, "level": 0, "index": 5, "match": "dmac=02:00:00:00:00:0b", "action": then, "packets": 1});
    assert_eq!(rows[0], first);
    assert_eq!(
        [&rows[2]["match"], &rows[2]["packets"]],
        [&json!("miss"), &json!(1)]
    );
}

#[test]
fn no_table_can_lead_back_and_nothing_in_use_can_be_freed() {
    use Opcode as O;
    let (_, host, [raw, ..]) = three();
    let [low, high] = [1, 2].map(|level| FlowTable::new(&host, TableType::NicRx, 0, level));
    let group = high.add(&host, &Match::default(), to(0, &raw));
    let spare = host.make(high.group(1..=2, &Match::default())).unwrap();
    for input in [
        high.shape(O::ModifyFlowTable, 2, Some(low.id)),
        high.shape(O::ModifyFlowTable, 2, Some(high.id)),
        high.entry(spare, &FlowEntry::new(1).to(D::Table, low.id)),
        high.entry(spare, &FlowEntry::new(1).to(D::Vport, 1)),
        high.entry(spare, &to(3, &raw)),
        high.entry(group, &to(0, &raw)),
        high.group(2..=3, &Match::default()),
        high.group(3..=1 << 16, &Match::default()),
    ] {
        assert_eq!(host.give(input), Err(Status::BadParam));
    }
    for input in [
        high.command(O::DestroyFlowTable),
        high.free_group(group),
        Input::naming(O::DestroyTir, raw.tir),
        Input::naming(O::DestroyRq, raw.rqn),
        Input::naming(O::DeallocTransportDomain, raw.domain),
        Input::naming(O::DestroyCq, raw.queues.receive_cq.cqn),
    ] {
        assert_eq!(
            (host.give(input), host.violations()),
            (Err(Status::BadResState), vec!["freed-while-in-use"])
        );
    }
    host.give(Input::new(O::TeardownHca)).unwrap();
    let reports = host.card(|card| {
        Vec::from_iter(std::iter::from_fn(|| {
            Some(card.pop_violation()?.to_string())
        }))
    });
    for kind in ["TIR", "TIS", "flow table", "flow entry"] {
        assert!(
            reports.iter().any(|report| report.contains(kind)),
            "{kind}: {reports:?}"
        );
    }
}

#[test]
fn a_send_table_drops_what_it_says() {
    let [mut sender, mut receiver] = link();
    let (host, exact) = (sender.queues.host.clone(), Match::dmac(Mac::BROADCAST));
    FlowTable::root(&host, TableType::NicTx, 0).add(
        &host,
        &exact,
        FlowEntry::new(0).on(exact).action(action::DROP),
    );
    [Mac::BROADCAST, B]
        .into_iter()
        .for_each(|dmac| sender.send(&frame_to(dmac)));
    assert_eq!(receiver.frames(), [frame_to(B)]);
}

/// The key, the flow and its hashes are those of Microsoft's "Verifying the RSS Hash Calculation".
#[test]
fn rss_gives_the_published_toeplitz_hashes_and_can_be_symmetric() {
    let key = [
        0x6d5a_56da_255b_0ec2_u64,
        0x4167_253d_43a3_8fb0,
        0xd0ca_2bcb_ae7b_30b4,
        0x77cb_2da3_8030_f20c,
        0x6a42_b73b_beac_01fa,
    ];
    let ends = [([66, 9, 149, 187], 2794u16), ([161, 142, 100, 80], 1766)];
    let (mut sender, host, mut raws) = three();
    let order = [0, 1, 2, 1];
    let rqt = host
        .make(Input::rqt(&order.map(|raw| raws[raw].rqn)))
        .unwrap();
    let mut hashes = |fields, is_symmetric| {
        let mut context = (Tirc::default()
            .with(Tirc::DISP_TYPE, 1)
            .with(Tirc::INDIRECT_TABLE, rqt))
        .with(Tirc::TRANSPORT_DOMAIN, raws[0].domain)
        .with(Tirc::RX_HASH_FN, HashFunction::Toeplitz)
        .with(Tirc::RX_HASH_SYMMETRIC, is_symmetric);
        context.put(Tirc::RX_HASH_TOEPLITZ_KEY, &key.map(u64::to_be_bytes));
        context.put(
            Tirc::RX_HASH_FIELD_SELECTOR_OUTER,
            &HashFields::default().with(HashFields::SELECTED_FIELDS, fields),
        );
        let tir = host
            .make(Input::new(Opcode::CreateTir).with(NicBox::CTX, &context))
            .unwrap();
        FlowTable::root(&host, TableType::NicRx, 0).add(
            &host,
            &Match::default(),
            FlowEntry::new(0).to(D::Tir, tir),
        );
        [[ends[0], ends[1]], [ends[1], ends[0]]].map(|[from, to]| {
            let mut frame = ip_frame(&datagram(true, 1, tcp(1, 0x10, &[]), false));
            frame[26..38].copy_from_slice(
                &[
                    &from.0[..],
                    &to.0,
                    &from.1.to_be_bytes(),
                    &to.1.to_be_bytes(),
                ]
                .concat(),
            );
            sender.send(&frame);
            let got = raws
                .each_mut()
                .map(|raw| Some(raw.completed_frames().pop()?.0.get(Cqe::RSS_HASH_RESULT)));
            let hash = got.iter().flatten().next().copied().unwrap();
            assert_eq!(got[order[hash as usize % 4]], Some(hash));
            hash
        })
    };
    let [[addresses, _], [forth, back], [one, other]] = [(3, false), (15, false), (15, true)]
        .map(|(fields, is_symmetric)| hashes(fields, is_symmetric));
    assert_eq!([addresses, forth], [0x323e_8fc2, 0x51cc_c178]);
    assert!(forth != back && one == other && one != 0);
}
