//! The port: its link, its events, QP0 and QP1, traps and multicast.

use super::*;
use crate::ib::attributes::PortState;
use crate::ib::mad::{Class, Mad, Method, smp};

fn changes(host: &Host) -> Vec<PortChange> {
    host.eqes()
        .iter()
        .map(|eqe| eqe.get(Eqe::SUB_TYPE))
        .collect()
}

fn state(host: &Host) -> PortState {
    host.card(|card| card.node()[1].state())
}

#[test]
fn the_link_follows_qp0_and_runs_at_edr() {
    let rig = Rig::star(1, &profile());
    let host = Host::new(&rig, 0).probed();
    rig.sleep(Rig::TRAINING);
    assert_eq!(state(&host), PortState::Down);
    let qp0 = host.special_qp(ServiceType::Qp0);
    rig.sleep(Rig::TRAINING);
    let rate = host.card(|card| card.node()[1].rate()).unwrap();
    assert_eq!(
        (state(&host), rate.lanes, rate.speed),
        (PortState::Initialize, 4, Speed::Edr)
    );
    host.give(Input::naming(Opcode::DestroyQp, qp0.qpn))
        .unwrap();
    rig.run();
    assert_eq!(state(&host), PortState::Down);
}

#[test]
fn a_driver_that_was_still_probing_gets_the_ports_news_again() {
    use PortChange as P;
    let (rig, [Qp { host, .. }, _]) = Host::cabled_pair(&profile());
    host.set_state(PortState::Armed);
    host.set_state(PortState::Active);
    assert_eq!(changes(&host), [P::Guid, P::Lid, P::Active]);
    rig.sleep(Duration::from_secs(1));
    assert_eq!(
        changes(&host),
        [P::Guid],
        "a knock, since none has been answered"
    );
    host.answer_knock();
    assert_eq!(changes(&host), [P::Lid, P::Active]);
    rig.sleep(Duration::from_secs(300));
    assert_eq!(changes(&host), []);
}

#[test]
fn qp0_sends_smps_and_is_reached_only_as_qp_0() {
    let (_, [mut a, mut b]) = Host::pair();
    let [from, to] = [&a, &b].map(|qp| qp.host.register(512));
    b.receive(&[to.sge(0, 296)]);
    for (qpn, arrivals) in [(b.qpn, 0), (0, 1)] {
        let smp = Wqe::new(WqeOpcode::Send).to(Lid::PERMISSIVE, qpn, 0, None);
        assert_eq!(a.perform(smp.and(&from.sge(0, 256))), OK);
        let sources = b
            .receive_cq
            .poll()
            .into_iter()
            .map(|cqe| (cqe.get(Cqe::SOURCE_QPN), cqe.get(Cqe::SLID)));
        assert_eq!(
            Vec::from_iter(sources),
            vec![(0, Lid::PERMISSIVE); arrivals]
        );
    }
}

#[test]
fn qp1_hears_any_partition_and_a_ud_qp_speaks_for_it() {
    let (_, [left, right]) = Host::pair();
    let mut table = [0; 64];
    table[..4].copy_from_slice(&[0xff, 0xff, 0x80, 0x07]);
    for host in [&left.host, &right.host] {
        host.smp(Method::Set, smp::PKEY_TABLE, &table);
        assert_eq!(changes(host), [PortChange::Pkey]);
    }
    let mut sender = Qp::new(&left.host, ServiceType::Ud, |context| {
        let path: Ads = context.part(Qpc::PRIMARY_ADDRESS_PATH);
        context.put(Qpc::PRIMARY_ADDRESS_PATH, &path.with(Ads::PKEY_INDEX, 1));
        context.set(Qpc::DETH_SQPN, 1);
        context.set(Qpc::Q_KEY, QP1_QKEY);
    });
    sender.start();
    let mut qp1 = right.host.special_qp(ServiceType::Qp1);
    qp1.receive(&[right.host.register(512).sge(0, 296)]);
    assert_eq!(
        sender.perform(Wqe::new(WqeOpcode::Send).to(Lid(2), 1, QP1_QKEY, None)),
        OK
    );
    let [cqe] = qp1.receive_cq.poll()[..] else {
        panic!()
    };
    assert_eq!(
        [Cqe::QPN, Cqe::SOURCE_QPN, Cqe::IMMEDIATE].map(|field| cqe.get(field)),
        [qp1.qpn, 1, 0x8007]
    );
}

#[test]
fn the_card_sends_its_traps_to_the_sm_itself() {
    // Node 0 has the SM.
    for node in [0, 1] {
        let (rig, mut qp0s) = Host::pair();
        let inbox = qp0s[0].host.register(512);
        qp0s[0].receive(&[inbox.sge(0, 296)]);
        let head =
            AccessRegisterIn::default().with(AccessRegisterIn::REGISTER_ID, register::NODE_DESC);
        let host = qp0s[node].host.clone();
        host.give(
            Input::of(Opcode::AccessReg, &head).with(AccessRegisterIn::REGISTER_DATA, &[b'x'; 64]),
        )
        .unwrap();
        rig.sleep(Duration::from_millis(1));
        let [cqe] = qp0s[0].receive_cq.poll()[..] else {
            panic!("no trap from node {node}")
        };
        let trap = Mad(inbox.read(40, 256).try_into().unwrap());
        assert_eq!(
            (
                cqe.get(Cqe::SLID),
                trap.get(Mad::CLASS),
                trap.get(Mad::METHOD)
            ),
            (host.lid(), Class::SubnLidRouted, Method::Trap)
        );
    }
}

#[test]
fn block_lb_mc_keeps_a_multicast_from_its_sender_alone() {
    let group = Gid {
        prefix: 0xff12 << 48,
        guid: 1,
    };
    let (_, [left, right]) = Host::pair();
    let membership = |opcode, qp: &Qp| {
        qp.host.give(
            Input::naming(opcode, qp.qpn).list(McgIn::MULTICAST_GID, [group.prefix, group.guid]),
        )
    };
    let mut members = [(&left, true), (&left, false), (&right, true)].map(|(qp0, blocks)| {
        let mut qp = Qp::new(&qp0.host, ServiceType::Ud, |context| {
            context.set(Qpc::BLOCK_LB_MC, blocks)
        });
        qp.start();
        let inbox = qp.host.register(64);
        (0..3).for_each(|_| qp.receive(&[inbox.sge(0, 64)]));
        membership(Opcode::AttachToMcg, &qp).unwrap();
        qp
    });
    let arrivals = |members: &mut [Qp; 3], sender: usize| {
        let wqe = Wqe::new(WqeOpcode::Send).to(Lid(0xc001), MULTICAST_QPN, QKEY, Some(group));
        assert_eq!(members[sender].perform(wqe), OK);
        members.each_mut().map(|qp| qp.receive_cq.poll().len())
    };
    assert_eq!(arrivals(&mut members, 0), [0, 1, 1]);
    assert_eq!(arrivals(&mut members, 1), [1, 1, 1]);
    let detached = [(); 2].map(|()| membership(Opcode::DetachFromMcg, &members[2]));
    assert_eq!(detached, [Ok(()), Err(Status::BadParam)]);
    assert_eq!(arrivals(&mut members, 1), [1, 1, 0]);
}
