//! VFs: what the card's switch passes, and what each is kept from.

use super::*;
use crate::hca::Dump;

use {Opcode as O, OuterHeaders as H};

/// The PF and two VFs of one card, each with its own RAM, and then another card.
fn functions() -> [Host; 4] {
    let [pf, far] = Host::ethernet();
    pf.enable_vfs();
    let [one, two] = [1, 2].map(|number| pf.virtual_function(number, Host::fresh_ram()));
    [pf, one, two, far]
}

fn listeners(hosts: &[Host; 4]) -> [Raw; 4] {
    hosts.each_ref().map(|host| Raw::new(host).listening())
}

fn heard(raws: &mut [Raw; 4], sender: usize, frame: &[u8]) -> [usize; 4] {
    raws[sender].send(frame);
    counts(raws)
}

#[test]
fn the_fdb_picks_the_vports_and_a_vport_that_is_down_has_no_traffic() {
    let hosts = functions();
    let (mut raws, second) = (listeners(&hosts), frame_to(hosts[2].station().mac));
    assert_eq!(heard(&mut raws, 1, &second), [0, 0, 1, 0]);
    assert_eq!(heard(&mut raws, 3, &second), [0, 0, 1, 0]);
    assert_eq!(heard(&mut raws, 1, &frame_to(B)), [0, 0, 0, 1]);
    assert_eq!(heard(&mut raws, 3, &frame_to(B)), [1, 0, 0, 0]);
    assert_eq!(heard(&mut raws, 1, &frame_to(Mac::BROADCAST)), [1, 0, 1, 1]);
    hosts[2].eqes();
    hosts[0]
        .give(Input::vport_state(2, AdminState::Down))
        .unwrap();
    assert_eq!(hosts[2].eqes()[0].get(Eqe::TYPE), EventType::PortChange);
    assert_eq!(heard(&mut raws, 1, &second), [0; 4]);
    assert_eq!(heard(&mut raws, 2, &frame_to(Mac::BROADCAST)), [0; 4]);
}

#[test]
fn the_pf_tags_a_vfs_frames_and_its_acls_stop_others() {
    use {EswVportContext as C, EswVportSelect as S};
    let hosts = functions();
    let (mut raws, pf) = (listeners(&hosts), &hosts[0]);
    let context = C::default()
        .with(C::VPORT_CVLAN_STRIP, true)
        .with(C::VPORT_CVLAN_INSERT, 1)
        .with(C::CVLAN_ID, 5);
    let chosen = S::default()
        .with(S::VPORT_CVLAN_STRIP, true)
        .with(S::VPORT_CVLAN_INSERT, true);
    let input = Input::new(O::ModifyEswVportContext)
        .for_vport(1)
        .with(ModifyEswVportIn::FIELD_SELECT, &chosen);
    pf.give(input.with(EswVportBox::ESW_VPORT_CONTEXT, &context))
        .unwrap();
    let none = Match::default();
    for (kind, mask, value) in [
        (
            TableType::IngressAcl,
            none.with(H::SMAC_15_0, !0),
            none.with(H::SMAC_15_0, 0xa),
        ),
        (
            TableType::EgressAcl,
            none.with(H::FIRST_VID, !0),
            none.with(H::FIRST_VID, 5),
        ),
    ] {
        let acl = FlowTable::root(pf, kind, 1);
        acl.add(pf, &mask, FlowEntry::new(0).on(value).action(action::ALLOW));
        acl.add(pf, &none, FlowEntry::new(1).action(action::DROP));
    }
    raws[1].send(&frame_to(B));
    assert_eq!(raws[3].completed_frames()[0].0.get(Cqe::VLAN_INFO), 5);
    assert_eq!(
        heard(&mut raws, 1, &ethernet_frame(B, 2 << 40, 0x88b5, &[0; 46])),
        [0; 4]
    );
    let frame = frame_to(hosts[1].station().mac);
    assert_eq!(heard(&mut raws, 3, &tagged(&frame, 0x8100, 6)), [0; 4]);
    raws[3].send(&tagged(&frame, 0x8100, 5));
    let (cqe, got) = raws[1].completed_frames().remove(0);
    assert_eq!((cqe.get(Cqe::VLAN_STRIPPED), got), (false, frame));
}

#[test]
fn the_pf_hears_of_a_vfs_addresses_once_each_time_that_it_asks() {
    use NicVportContext as C;
    let [pf, vf, ..] = functions();
    let wish = C::default()
        .with(C::ARM_CHANGE_EVENT, true)
        .with(C::EVENT_ON_UC_ADDRESS_CHANGE, true);
    let arm = || {
        pf.give(Input::vport(NicVportSelect::CHANGE_EVENT, &wish).for_vport(1))
            .unwrap()
    };
    let events = || {
        pf.eqes()
            .iter()
            .filter(|eqe| eqe.get(Eqe::TYPE) == EventType(0x0d))
            .count()
    };
    arm();
    assert_eq!(events(), 0);
    [A, B]
        .into_iter()
        .for_each(|mac| vf.give(Input::macs(&[mac])).unwrap());
    assert_eq!(events(), 1);
    arm();
    assert_eq!(events(), 1);
    let place = QueryNicVportOut::NIC_VPORT_CONTEXT + C::CURRENT_UC_MAC_ADDRESS + 2;
    assert_eq!(
        pf.query(Input::new(O::QueryNicVportContext).for_vport(1), place),
        Ok(B.0)
    );
}

#[test]
fn a_vf_gets_at_nothing_of_anothers_and_cannot_rule_the_switch() {
    let [pf, intruder, victim, _] = functions();
    let [mut own, mut theirs] = connected([&intruder, &victim], ServiceType::Rc, |_, _| {});
    let (raw, srq, secret) = (Raw::new(&victim), Srq::plain(&victim), victim.register(64));
    let domain = intruder.make(Input::new(O::AllocTransportDomain)).unwrap();
    let tir = Tirc::default()
        .with(Tirc::INLINE_RQN, raw.rqn)
        .with(Tirc::TRANSPORT_DOMAIN, domain);
    let new_qp = |context: Qpc| {
        Input::new(O::CreateQp)
            .with(CreateQpIn::QPC, &context)
            .list(CreateQpIn::PAS, intruder.buffer(1 << 17).1)
    };
    let shared = own
        .context
        .with(Qpc::RQ_TYPE, ReceiveType::Shared)
        .with(Qpc::SRQN_RMPN_XRQN, srq.srqn);
    let naming = [
        (
            &[O::QueryQp, O::ToErrQp, O::ToRstQp, O::DestroyQp][..],
            theirs.qpn,
        ),
        (&[O::QueryCq, O::DestroyCq], theirs.send_cq.cqn),
        (&[O::QueryRmp, O::DestroyRmp], srq.srqn),
        (&[O::QueryMkey, O::DestroyMkey], secret.key >> 8),
        (&[O::QuerySq, O::DestroySq], raw.queues.qpn),
        (&[O::QueryRq, O::DestroyRq], raw.rqn),
        (&[O::QueryTir, O::DestroyTir], raw.tir),
    ];
    let naming = naming.iter().flat_map(|&(opcodes, number)| {
        opcodes
            .iter()
            .map(move |&opcode| Input::naming(opcode, number))
    });
    for input in naming.chain([
        Input::naming(O::AttachToMcg, theirs.qpn).list(McgIn::MULTICAST_GID, [0xff << 56, 1]),
        Input::new(O::CreateTir).with(NicBox::CTX, &tir),
        Input::rqt(&[raw.rqn]),
        new_qp(own.context.with(Qpc::CQN_SND, theirs.send_cq.cqn)),
        new_qp(shared),
    ]) {
        assert_eq!(
            intruder.give(input.clone()),
            Err(Status::BadResource),
            "{:x?}",
            &input.0[..2]
        );
    }
    let table = |kind, vport| FlowTable { kind, vport, id: 0 }.shape(O::CreateFlowTable, 0, None);
    for input in [
        table(TableType::Fdb, 0),
        table(TableType::IngressAcl, 1),
        table(TableType::NicRx, 2),
        Input::macs(&[A]).for_vport(2),
        Input::vport(
            NicVportSelect::PERMANENT_ADDRESS,
            &NicVportContext::default(),
        ),
        Input::vport_state(1, AdminState::Up),
        Input::of(
            O::DisableHca,
            &FunctionIn::default().with(FunctionIn::FUNCTION_ID, 2),
        ),
    ] {
        assert!(matches!(
            intruder.give(input),
            Err(Status::BadParam | Status::BadOp)
        ));
    }

    intruder.doorbell(uar::BLUEFLAME, &[0, theirs.qpn << 8]);
    assert_eq!(pf.violations(), ["doorbell-wrong-function"]);
    let inbox = intruder.register(64);
    secret.write(0, &[7; 64]);
    assert_eq!(theirs.perform(write(secret.sge(0, 8), inbox.sge(0, 0))), OK);
    assert_eq!(
        own.perform(write(secret.sge(0, 64), secret.sge(0, 0))),
        Err(Syndrome::LocalProtection)
    );
    let [mut asker, _helper] = connected([&intruder, &intruder], ServiceType::Rc, |_, _| {});
    assert_eq!(
        asker.perform(read(secret.sge(0, 0), inbox.sge(0, 64))),
        Err(Syndrome::RemoteAccess)
    );
    assert_eq!(inbox.read(0, 64), [&[7; 8][..], &[0; 56]].concat());
}

#[test]
fn a_packet_for_one_function_reaches_no_qp_of_another() {
    let [_, one, two, far] = functions();
    let [mut sender, mut receiver] =
        [&far, &two].map(|host| Qp::new(host, ServiceType::Ud, unchanged));
    [&sender, &receiver].into_iter().for_each(Qp::start);
    receiver.receive(&[two.register(64).sge(0, 64)]);
    for (host, want) in [(&one, &[][..]), (&two, &[OK])] {
        assert_eq!(
            sender.perform(Wqe::new(WqeOpcode::Send).to(host.lid(), receiver.qpn, QKEY, None)),
            OK
        );
        assert_eq!(receiver.receive_cq.outcomes(), want);
    }
}

#[test]
fn a_reset_frees_all_that_a_vf_has_and_nothing_else() {
    let hosts = functions();
    let (pf, mut bystanders) = (
        &hosts[0],
        connected([&hosts[2], &hosts[3]], ServiceType::Rc, |_, _| {}),
    );
    let census = || pf.card(|card| card.dump(Dump::Objects));
    let before = census();
    let _objects = (
        Raw::new(&hosts[1]).listening(),
        Srq::plain(&hosts[1]),
        Qp::new(&hosts[1], ServiceType::Rc, unchanged),
    );
    assert_ne!(census(), before);
    pf.card(|card| card.reset_function(Function(1)));
    let reborn = pf.virtual_function(1, Host::fresh_ram());
    assert_eq!(census(), before);
    let mut fresh = connected([&reborn, &hosts[2]], ServiceType::Rc, |_, _| {});
    for [a, b] in [&mut bystanders, &mut fresh] {
        assert_eq!(
            a.perform(write(
                a.host.register(8).sge(0, 8),
                b.host.register(8).sge(0, 0)
            )),
            OK
        );
    }
    assert_eq!(pf.violations(), [""; 0]);
}

#[test]
fn after_a_reset_of_the_card_a_vf_is_not_ready_before_the_pf_has_enabled_it() {
    let hosts = functions();
    assert_eq!(hosts[1].read(init_seg::INITIALIZING), 0);
    hosts[0].card(|card| card.reset_function(Function::PF));
    let pf = Host::with_ram(
        &hosts[0].rig,
        (hosts[0].node, Function::PF),
        Host::fresh_ram(),
    )
    .probed();
    pf.card(|card| {
        card.config_write(Function::PF, 0x118, &[3]);
        card.config_write(Function::PF, 0x110, &[0x09]);
    });
    let flags = || [&pf, &hosts[1]].map(|host| host.read(init_seg::INITIALIZING) >> 31);
    assert_eq!(flags(), [0, 1]);
    let head = FunctionIn::default().with(FunctionIn::FUNCTION_ID, 1);
    pf.give(Input::of(O::EnableHca, &head)).unwrap();
    assert_eq!(flags(), [0, 0]);
}

#[test]
fn a_vf_may_give_the_no_pages_that_it_is_asked_for() {
    let give = || Input::new(O::ManagePages).op_mod(1);
    let one = give().with(12, &1u32.to_be_bytes()).with(16, &[0u8; 8]);
    let vf = &functions()[1];
    assert_eq!(
        [give(), one].map(|input| vf.give(input)),
        [Ok(()), Err(Status::BadParam)]
    );
}

#[test]
fn an_infiniband_vf_is_known_by_the_guid_that_the_pf_gives_it() {
    use HcaVportContext as C;
    let mut card = profile();
    card.set_vfs(3).unwrap();
    let (_, [left, right]) = Host::pair_of(&card);
    right.host.enable_vfs();
    let hosts = [0, 1, 2].map(|number| match number {
        0 => right.host.clone(),
        _ => right.host.virtual_function(number, Host::fresh_ram()),
    });
    let state = || {
        hosts[1]
            .query::<C>(
                Input::new(O::QueryHcaVportContext),
                HcaVportBox::HCA_VPORT_CONTEXT,
            )
            .unwrap()
            .get(C::VPORT_STATE)
    };
    assert_eq!(state(), attributes::PortState::Down);
    for vf in [1, 2] {
        let context = C::default()
            .with(C::FIELD_SELECT, 0b101)
            .with(C::PORT_GUID, vf.into())
            .with(C::VPORT_STATE_POLICY, AdminState::Follow);
        let input =
            Input::new(O::ModifyHcaVportContext).with(HcaVportBox::HCA_VPORT_CONTEXT, &context);
        assert_eq!(hosts[1].give(input.clone()), Err(Status::BadParam));
        hosts[0].give(input.for_vport(vf)).unwrap();
    }
    assert_eq!(state(), attributes::PortState::Active);
    let mut sender = Qp::new(&left.host, ServiceType::Ud, |context| {
        context.set(Qpc::Q_KEY, QP1_QKEY)
    });
    sender.start();
    let mut qp1s = hosts
        .each_ref()
        .map(|host| host.special_qp(ServiceType::Qp1));
    for (guid, want) in [
        (None, [1, 0, 0]),
        (Some(1), [0, 1, 0]),
        (Some(2), [0, 0, 1]),
        (Some(3), [0; 3]),
    ] {
        qp1s.iter_mut()
            .for_each(|qp| qp.receive(&[qp.host.register(512).sge(0, 296)]));
        let gid = guid.map(|guid| Gid {
            prefix: Gid::LINK_LOCAL_PREFIX,
            guid,
        });
        assert_eq!(
            sender.perform(Wqe::new(WqeOpcode::Send).to(Lid(2), 1, QP1_QKEY, gid)),
            OK
        );
        assert_eq!(qp1s.each_mut().map(|qp| qp.receive_cq.poll().len()), want);
    }
}
