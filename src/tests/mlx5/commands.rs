//! The command queue, and the firmware's life.

use super::*;
use crate::hca::Dump;
use crate::layout::Field;

use CommandEntry as E;

fn interface_state(host: &Host) -> u32 {
    host.read(init_seg::CMDQ_ADDR_L_SZ) >> 8 & 7
}

#[test]
fn the_init_segment_keeps_the_queues_shape_and_shows_life() {
    let host = unprobed();
    assert_eq!(host.read(init_seg::FW_REV), 35 << 16 | 16);
    assert_eq!(host.read(init_seg::CMDIF_REV_FW_SUB), 5 << 16 | 2000);
    assert_eq!(host.read(init_seg::CMDQ_ADDR_L_SZ) & 0xfff, 0x56);
    let before = host.read(init_seg::HEALTH_COUNTER);
    host.rig.skip(Duration::from_secs(2));
    assert!(before != 0 && host.read(init_seg::HEALTH_COUNTER) > before);
    assert_eq!(host.read(init_seg::INTERNAL_TIMER_L), 2 * 156_000_000);
}

#[test]
fn commands_come_in_their_phases() {
    let host = unprobed();
    let status = |opcode| host.give(Input::new(opcode));
    assert_eq!(status(Opcode::QueryAdapter), Err(Status::BadSysState));
    assert_eq!(status(Opcode::EnableHca), Ok(()));
    assert_eq!(status(Opcode::AllocPd), Err(Status::BadSysState));
    assert_eq!(
        status(Opcode::InitHca),
        Err(Status::NoResources),
        "it has no pages"
    );
    assert_eq!(status(Opcode(0x900)), Err(Status::BadOp));
}

#[test]
fn the_commands_that_make_and_destroy_the_command_eq_get_no_event() {
    let host = unprobed().probed();
    let (eqn, mut eq) = host.create_eq(1 << EventType::Command.0);
    assert_eq!(eq.next(&host.ram), None);
    host.post_command(31, &host.prepare(&Input::new(Opcode::Nop), 16));
    let eqe = Eqe(eq.next(&host.ram).unwrap());
    assert_eq!(
        (eqe.get(Eqe::TYPE), eqe.get(Eqe::VECTOR)),
        (EventType::Command, 1 << 31)
    );
    let (function, vector) = (Function::PF, Host::VECTOR);
    assert_eq!(host.interrupts(), [Interrupt::Msix { function, vector }]);
    host.give(Input::naming(Opcode::DestroyEq, eqn.into()))
        .unwrap();
    assert_eq!((eq.next(&host.ram), host.events()), (None, vec![]));
}

#[test]
fn a_malformed_command_is_not_delivered() {
    let host = unprobed().probed();
    let good = host.prepare(&Input::new(Opcode::AllocPd).with(16, &[0u8; 600]), 600);
    let nudged = |field: Field<E, u64>, by| good.with(field, good.get(field) + by);
    for (entry, delivery, violation) in [
        (good.with(E::TYPE, 0), Delivery::Type, "malformed-command"),
        (good.with(E::TOKEN, 1), Delivery::Token, "malformed-command"),
        (
            good.with(E::INLEN, u32::MAX),
            Delivery::InputLength,
            "malformed-command",
        ),
        (
            good.with(E::OUTLEN, 4),
            Delivery::OutputLength,
            "malformed-command",
        ),
        (
            nudged(E::IN_PTR, 1024),
            Delivery::BlockNumber,
            "malformed-command",
        ),
        (
            nudged(E::OUT_PTR, 512),
            Delivery::OutputPointer,
            "malformed-command",
        ),
        (
            nudged(E::IN_PTR, Host::RAM),
            Delivery::InputPointer,
            "dma-outside-ram",
        ),
    ] {
        let done = host.post_command(3, &entry);
        assert_eq!((done.get(E::OWN), done.get(E::DELIVERY)), (false, delivery));
        assert_eq!(host.violations(), [violation]);
    }
    assert_eq!(
        host.make(Input::new(Opcode::AllocPd)),
        Ok(host.pd + 1),
        "none of them has run"
    );
}

#[test]
fn an_output_stops_at_the_length_that_the_driver_gave() {
    let host = unprobed().probed();
    let entry = host.prepare(&Input::new(Opcode::QueryHcaCap), 4096);
    let beyond = entry.get(E::OUT_PTR) + 0x10;
    host.ram.write(beyond, &[0xee; 8]).unwrap();
    host.post_command(0, &entry.with(E::OUTLEN, 0x20));
    assert_eq!(host.ram.read_obj(beyond), Ok([0xee_u8; 8]));
}

#[test]
fn an_object_in_use_is_not_freed() {
    let [qp, _] = rc_pair();
    let host = &qp.host;
    for (opcode, number) in [
        (Opcode::DestroyCq, qp.send_cq.cqn),
        (Opcode::DeallocPd, host.pd),
        (Opcode::DestroyEq, host.eqn.into()),
    ] {
        assert_eq!(
            host.give(Input::naming(opcode, number)),
            Err(Status::BadResState)
        );
        assert_eq!(host.violations(), ["freed-while-in-use"]);
    }
    host.give(Input::naming(Opcode::DestroyQp, qp.qpn)).unwrap();
    assert_eq!(
        host.give(Input::naming(Opcode::DestroyCq, qp.send_cq.cqn)),
        Ok(())
    );
    assert_eq!(
        host.give(Input::naming(Opcode::DestroyQp, qp.qpn)),
        Err(Status::BadResource)
    );
}

#[test]
fn an_srq_a_domain_and_a_pd_each_wait_for_their_last_user() {
    use Opcode as O;
    let mut host = unprobed().probed();
    let xrcd = host.make(Input::new(O::AllocXrcd)).unwrap();
    let cq = Cq::new(&host, 4, unchanged);
    let (plain, xrc) = (Srq::plain(&host), Srq::xrc(&host, xrcd, cq.cqn, 0));
    let qp = Qp::new(&host, ServiceType::Rc, |context| {
        context.set(Qpc::RQ_TYPE, ReceiveType::Shared);
        context.set(Qpc::SRQN_RMPN_XRQN, plain.srqn);
    });
    host.pd = host.make(Input::new(O::AllocPd)).unwrap();
    let mkey = host.register(8).key >> 8;
    let free = |(opcode, number)| host.give(Input::naming(opcode, number));
    for (used, user) in [
        (vec![(O::DestroyRmp, plain.srqn)], (O::DestroyQp, qp.qpn)),
        (
            vec![(O::DeallocXrcd, xrcd), (O::DestroyCq, cq.cqn)],
            (O::DestroyXrcSrq, xrc.srqn),
        ),
        (vec![(O::DeallocPd, host.pd)], (O::DestroyMkey, mkey)),
    ] {
        for &object in &used {
            assert_eq!(free(object), Err(Status::BadResState));
            assert_eq!(host.violations(), ["freed-while-in-use"]);
        }
        free(user).unwrap();
        used.into_iter().try_for_each(free).unwrap();
    }
}

#[test]
fn a_graceful_teardown_reports_what_is_left_and_a_fast_one_does_not() {
    let host = unprobed().probed();
    host.give(Input::new(Opcode::TeardownHca)).unwrap();
    assert_eq!(
        host.violations(),
        ["alive-at-close"; 3],
        "the EQ, the PD and the UAR"
    );

    let host = unprobed().probed();
    let fast = TeardownHcaIn::default().with(TeardownHcaIn::PROFILE, 2);
    host.give(Input::of(Opcode::TeardownHca, &fast)).unwrap();
    host.write(init_seg::CMDQ_ADDR_L_SZ, 0x1000 | 1 << 8);
    assert_eq!((interface_state(&host), host.violations()), (1, vec![]));
    let counts = host.card(|card| card.dump(Dump::Objects));
    assert!(counts.iter().all(|row| row["count"] == 0), "{counts:?}");
}

#[test]
fn dead_firmware_answers_nothing_until_it_is_probed_again() {
    let host = unprobed().probed();
    inject(&host, Event::CatastrophicError, Some(0x1234));
    assert_eq!(interface_state(&host), 1);
    assert_eq!(host.read(init_seg::HEALTH + 0x3c), 1 << 16 | 0x1234);
    assert_eq!(host.read(init_seg::HEALTH), 0x1234);
    assert!(
        host.post_command(0, &host.prepare(&Input::new(Opcode::Nop), 16))
            .get(E::OWN)
    );
    host.give_queue();
    assert_eq!(
        (interface_state(&host), host.read(init_seg::HEALTH + 0x3c)),
        (0, 0)
    );
    assert_eq!(host.probed().violations(), [""; 0]);
}

#[test]
fn firmware_that_complains_of_its_health_works_on() {
    let host = unprobed().probed();
    let (syndrome, is_counting) = (
        || host.read(init_seg::HEALTH + 0x3c) >> 16,
        || {
            let before = host.read(init_seg::HEALTH_COUNTER);
            host.rig.skip(Duration::from_secs(2));
            host.read(init_seg::HEALTH_COUNTER) != before
        },
    );
    inject(&host, Event::HealthSyndrome, Some(0x10));
    assert_eq!((syndrome(), is_counting()), (0x10, true));
    assert_eq!(
        host.read(init_seg::HEALTH + 0x30),
        0x1023_07d0,
        "16.35.2000"
    );
    inject(&host, Event::HealthStall, None);
    assert_eq!((syndrome(), is_counting()), (0x10, false));
    assert_eq!(interface_state(&host), 0);
    host.give(Input::new(Opcode::Nop)).unwrap();
    inject(&host, Event::HealthOk, None);
    assert_eq!((syndrome(), is_counting()), (0, true));
}

#[test]
fn the_management_registers_lead_to_the_firmwares_version() {
    const DATA: usize = AccessRegisterIn::REGISTER_DATA;
    let host = unprobed().probed();
    let read = |id, data: &[u8]| {
        let head = AccessRegisterIn::default().with(AccessRegisterIn::REGISTER_ID, id);
        Input::of(Opcode::AccessReg, &head)
            .op_mod(1)
            .with(DATA, data)
    };
    let mask = |group| {
        let asked = McamReg::default().with(McamReg::ACCESS_REG_GROUP, group);
        host.query::<[u8; 4]>(
            read(register::MCAM, &asked.0),
            DATA + McamReg::MNG_ACCESS_REG_CAP_MASK,
        )
    };
    assert_eq!([mask(0), mask(2)], [Ok([0, 0, 0, 3]), Ok([0; 4])]);
    let status: McqsReg = host.query(read(register::MCQS, &[0; 16]), DATA).unwrap();
    assert_eq!(status.get(McqsReg::IDENTIFIER), 1);
    let version = |kind| {
        let asked = McqiReg::default().with(McqiReg::INFO_TYPE, kind);
        let reply = host.query::<McqiVersion>(read(register::MCQI, &asked.0), DATA + McqiReg::DATA);
        reply.map(|reply| reply.get(McqiVersion::VERSION))
    };
    assert_eq!(
        [version(1), version(0)],
        [Ok(0x1023_07d0), Err(Status::BadParam)]
    );
}

#[test]
fn the_vport_context_describes_the_port() {
    use HcaVportContext as C;
    let (_, [_, Qp { host, .. }]) = Host::pair();
    let query = |other| {
        let head =
            (VportIn::default().with(VportIn::OTHER_VPORT, other)).with(VportIn::VPORT_NUMBER, 1);
        let at = HcaVportBox::HCA_VPORT_CONTEXT;
        host.query::<C>(Input::of(Opcode::QueryHcaVportContext, &head), at)
    };
    let context = query(false).unwrap();
    assert_eq!(
        (
            context.get(C::LID),
            context.get(C::SM_LID),
            context.get(C::PORT_STATE)
        ),
        (Lid(2), Lid(1), attributes::PortState::Active)
    );
    let guid = host.card(|card| card.node()[1].guids[0]);
    assert_eq!(
        (context.get(C::PORT_GUID), context.get(C::GRH_REQUIRED)),
        (guid, false)
    );
    assert_eq!(query(true), Err(Status::BadParam));
}

#[test]
fn a_transition_takes_only_its_own_fields_and_a_reset_keeps_the_queues() {
    let [mut a, mut b] = rc_pair();
    let before = a.query();
    a.modify(Opcode::Rts2RtsQp, &Qpc::default(), optpar::RWE)
        .unwrap();
    assert_eq!(a.query(), before.with(Qpc::RWE, false));

    assert_eq!(
        a.modify(Opcode::Init2RtrQp, &a.context, 0),
        Err(Status::BadQpState)
    );
    assert_eq!(a.host.violations(), ["illegal-qp-transition"]);

    let [from, to] = [&a, &b].map(|qp| qp.host.register(8));
    for _ in 0..2 {
        assert_eq!(a.perform(write(from.sge(0, 8), to.sge(0, 0))), OK);
        for qp in [&mut a, &mut b] {
            qp.restart();
            qp.start();
        }
    }
}

/// `mlx5_function_enable` fails without it, once the card has named a command timeout.
#[test]
fn the_default_timeouts_can_be_read() {
    let head = AccessRegisterIn::default().with(AccessRegisterIn::REGISTER_ID, register::DTOR);
    let input = Input::of(Opcode::AccessReg, &head).op_mod(1);
    let host = unprobed().probed();
    let words: [[u8; 4]; 16] = host.query(input, AccessRegisterIn::REGISTER_DATA).unwrap();
    let [health_poll, reclaim_pages] = [words[5], words[12]].map(u32::from_be_bytes);
    assert_eq!((health_poll, reclaim_pages), (2000, 5000));
}
