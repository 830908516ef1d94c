//! Rules, profiles and scenarios in this card's names.

use super::*;
use crate::hca::{Link, Profile};
use crate::lab::trace::Filter;
use crate::lab::{Lab, Rule, Scenario, parse_profile};
use crate::tests::lab::names::counting;
use crate::tests::lab::rules::{self, fired, lab};

#[test]
fn a_rule_fails_a_command_by_its_fields_with_a_syndrome() {
    let [qp, _] = rc_pair();
    let host = &qp.host;
    let _lab = lab(
        &host.rig,
        r#"[[rule]]
        when = { command = "CREATE_MKEY", mkc_len = 77 }
        then = { status = "NO_RES_ERR", syndrome = 0xabcd }"#,
    );
    let create = |len| {
        host.create_mkey(host.mkc(AccessMode::Physical, len), &[])
            .map(drop)
    };
    assert_eq!([create(76), create(77)], [Ok(()), Err(Status::NoResources)]);
    assert_eq!(
        host.entry(0)
            .part::<OutputHead>(CommandEntry::OUT)
            .get(OutputHead::SYNDROME),
        0xabcd
    );
}

#[test]
fn a_delayed_command_keeps_its_slot_while_others_pass() {
    let [Qp { host, .. }, _] = rc_pair();
    let _lab = lab(
        &host.rig,
        "[[rule]]\nwhen = { command = \"NOP\" }\nthen = { delay = \"1s\" }",
    );
    let nop = host.prepare(&Input::new(Opcode::Nop), 16);
    assert!(host.post_command(5, &nop).get(CommandEntry::OWN));
    assert!(host.make(Input::new(Opcode::AllocPd)).is_ok());
    host.post_command(5, &nop);
    assert_eq!(host.violations(), ["malformed-command"]);
    assert_eq!(host.card(|card| card.open_commands().len()), 1);
    host.rig.sleep(Duration::from_secs(1));
    assert!(!host.entry(5).get(CommandEntry::OWN));
}

#[test]
fn a_rule_fails_a_completion_and_raises_an_event_on_a_commands_qp() {
    let [mut a, b] = rc_pair();
    let _lab = lab(
        &a.host.rig,
        r#"[[rule]]
        when = { completion = "send" }
        then = { syndrome = "REMOTE_OP_ERR" }
        [[rule]]
        when = { command = "QUERY_QP" }
        then = { raise = "qp_fatal" }"#,
    );
    assert_eq!(
        a.perform(Wqe::new(WqeOpcode::Nop)),
        Err(Syndrome::RemoteOperation)
    );
    b.query();
    b.host.rig.run();
    assert_eq!(b.host.events(), [(EventType::QpFatal, b.qpn)]);
}

#[test]
fn a_rule_in_the_other_cards_names_is_refused() {
    let (fourth, fifth) = (Profile::default(), profile());
    for (profile, when, then) in [
        (&fifth, "command = 'SW2HW_CQ'", "drop = true"),
        (
            &fifth,
            "command = 'MAD_IFC', op_modifier = 1",
            "drop = true",
        ),
        (&fifth, "command = 'NOP'", "status = 'INTERNAL_ERR'"),
        (&fourth, "command = 'CREATE_CQ'", "drop = true"),
        (&fourth, "event = 'PAGE_REQUEST'", "drop = true"),
        (&fourth, "command = 'NOP'", "status = 1, syndrome = 1"),
        (&fourth, "command = 'NOP'", "raise = 'page_request'"),
    ] {
        let rules = Rule::parse_all(&format!("when = {{ {when} }}\nthen = {{ {then} }}"));
        let rig = Rig::star(1, profile);
        let refusal = Lab::default().add_rules(&mut rig.fabric(), rules.unwrap());
        let wanted = match *profile == fifth {
            true => "names of an mlx4 card, and node0 has an mlx5",
            false => "names of an mlx5 card, and node0 has an mlx4",
        };
        let refusal = refusal.unwrap_err().to_string();
        assert!(refusal.contains(wanted), "{refusal}");
    }
    let alone = Rule::parse_all("when = { command = 'CREATE_QP' }\nthen = { syndrome = 1 }");
    assert!(alone.unwrap_err().cause.contains("needs a `status`"));
}

#[test]
fn an_event_or_a_trace_filter_of_the_other_card_is_refused() {
    let [fourth, fifth] = [Profile::default(), profile()].map(|own| Rig::star(2, &own));
    let refusal = rules::inject(&fourth, "health_stall", &[]).unwrap_err();
    assert!(
        refusal.contains("for an mlx5 card, and the card is an mlx4"),
        "{refusal}"
    );
    rules::inject(&fifth, "page_request", &[("value", "8")]).unwrap();
    for (filter, fits) in [
        ("command=SW2HW_CQ", [true, false]),
        ("reply,mkc_len=8", [false, true]),
        ("command=*_QP,node=1,qp=5,class=CM", [true, true]),
    ] {
        let filter: Filter = filter.parse().unwrap();
        let checks = [&fourth, &fifth].map(|rig| filter.check_fits(&mut rig.fabric()));
        assert_eq!(checks.each_ref().map(Result::is_ok), fits, "{checks:?}");
    }
}

#[test]
fn the_profile_prints_as_a_file_that_gives_it_back_and_the_card_follows_it() {
    assert_eq!(parse_profile(&profile().to_string()), Ok(profile()));
    let text =
        "version = 1\nprofile = \"connectx5\"\n[limits]\nlog_max_pd = 1\n[caps]\nimaicl = false";
    let host = Host::new(&Rig::star(1, &parse_profile(text).unwrap()), 0).probed();
    let caps: HcaCap = host
        .query(Input::new(Opcode::QueryHcaCap), HcaCapBox::CAPABILITY)
        .unwrap();
    assert_eq!(
        (caps.get(HcaCap::LOG_MAX_PD), caps.get(HcaCap::IMAICL)),
        (1, false)
    );
    assert_eq!(
        host.give(Input::new(Opcode::AllocPd)),
        Err(Status::ExceedLim)
    );
}

#[test]
fn what_the_card_cannot_be_is_refused() {
    assert!(profile().set_vfs(64).unwrap_err().contains("63"));
    let two_ports = profile().set_links(&[Link::Ib, Link::Eth]);
    assert!(two_ports.unwrap_err().contains("of which it has 1"));
    let refusal = |mut card: Profile, key: &str| {
        let scenario = Scenario::parse(&format!("version = 1\n[limits]\n{key} = 10")).unwrap();
        let error = scenario.override_profile(&mut card).unwrap_err();
        assert_eq!(error.line, 3);
        error.cause
    };
    assert!(
        refusal(profile(), "log_max_qps").contains("for a connectx3, and the card is a connectx5")
    );
    assert!(
        refusal(Profile::default(), "log_max_qp")
            .contains("for a connectx5, and the card is a connectx3")
    );
}

#[test]
fn qp_1_is_the_gsi_qp_and_those_that_send_for_it() {
    let (rig, [left, right]) = Host::pair();
    let mut sender = Qp::new(&left.host, ServiceType::Ud, |context| {
        context.set(Qpc::DETH_SQPN, 1);
        context.set(Qpc::Q_KEY, QP1_QKEY);
    });
    sender.start();
    let mut qp1 = right.host.special_qp(ServiceType::Qp1);
    qp1.receive(&[right.host.register(512).sge(0, 296)]);
    let cases = [
        ("completion = 'send', qp = 1, wqe_opcode = 'SEND'", 1),
        ("completion = 'receive', qp = 1", 1),
        ("completion = 'any', qp = 0", 0),
        ("command = 'QUERY_QP', qp = 1", 1),
    ];
    let lab = lab(&rig, &counting(&cases.map(|(when, _)| when)));
    let datagram = Wqe::new(WqeOpcode::Send).to(Lid(2), 1, QP1_QKEY, None);
    assert_eq!(sender.perform(datagram), OK);
    qp1.query();
    assert_eq!(fired(&lab), cases.map(|(_, count)| count));
}
