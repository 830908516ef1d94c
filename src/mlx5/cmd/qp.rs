//! Commands for QPs.

use super::mailbox::Output;
use super::users;
use super::{DONE, Input, Outcome};
use crate::ib::{Cqn, MigrationState, QpState, Qpn, Srqn};
use crate::layout::{Code, Layout};
use crate::mlx5::buffer::{Placement, QueueBuffer, Umems};
use crate::mlx5::ifc::{
    Ads, CreateQpIn, DevxQpc, KERNEL_UID, ModifyQpIn, Opcode, QpBox, QpNumber, Qpc, ReceiveType,
    ServiceType, Status, optpar,
};
use crate::mlx5::qp::{self, QpContext};
use crate::mlx5::vhca::{own_cq, own_srq};
use crate::mlx5::{Card, Core, Mlx5, PORT, events};
use crate::pci::Function;
use crate::rdma::{Link, Modification, ObjectKind, Qp, QpTable, Service, Uar, Violation, ports};

use Qpc as C;

/// Its place in the list of special QPs.
fn special(service: ServiceType) -> Option<usize> {
    [ServiceType::Qp0, ServiceType::Qp1]
        .iter()
        .position(|&own| own == service)
}

/// Checks what only CREATE_QP gives.
fn check(core: &mut Core, input: &Input, context: &Qpc) -> Result<(), Status> {
    let (limits, objects) = (
        &core.adapter.capabilities.limits,
        &core.adapter.vhcas[input.function()].objects,
    );
    let (service, receives, has_sq) = (
        context.get(C::ST),
        context.get(C::RQ_TYPE),
        !context.get(C::NO_SQ),
    );
    let is_rq_too_large = context.get(C::LOG_RQ_SIZE) > limits.log_max_qp_sz
        || 16 << context.get(C::LOG_RQ_STRIDE) > limits.max_wqe_sz_rq;
    let caps = &core.adapter.capabilities.caps;
    let may_offload =
        service == ServiceType::Ud && caps.ipoib_basic_offloads && core.adapter.link == Link::Ib;
    let may_fetch = service == ServiceType::Rc && !has_sq && caps.rndv_offload_rc;
    let has_no_ring = matches!(service, ServiceType::Xrc | ServiceType::Dci);
    if [Code::of(service), Code::of(receives)]
        .iter()
        .any(|code| code.name().is_none())
        || matches!(
            service,
            ServiceType::Dct | ServiceType::Sq | ServiceType::Rq
        )
        || service == ServiceType::Qp0 && core.adapter.link == Link::Eth
        || service == ServiceType::Dci && !(caps.dct && has_sq)
        || context.get(C::ULP_STATELESS_OFFLOAD_MODE) > u8::from(may_offload)
        || context.get(C::OFFLOAD_TYPE) > u8::from(may_fetch)
        || has_sq && context.get(C::LOG_SQ_SIZE) > limits.log_max_qp_sz
        || receives == ReceiveType::Ring && (is_rq_too_large || has_no_ring)
    {
        return Err(Status::BadParam);
    }
    if special(service).is_some_and(|index| objects.special_qps[index].is_some()) {
        return Err(Status::ResourceBusy);
    }
    // The UMR QP gets its PD only in RST2INIT.
    if service != ServiceType::Umr {
        objects.pds.require(context.get(C::PD))?;
    }
    if has_sq {
        objects.uars.require(context.get(C::UAR_PAGE))?;
    }
    if service == ServiceType::Xrc {
        objects.xrcds.require(context.get(C::XRCD))?;
    }
    for field in [C::CQN_SND, C::CQN_RCV] {
        own_cq(core, input.function(), Cqn(context.get(field)))?;
    }
    Ok(())
}

/// Checks the SRQ that a new QP names. Returns whether it has tags, and then takes its CQ too.
pub(super) fn join_srq(core: &mut Core, input: &Input, context: &mut Qpc) -> Result<bool, Status> {
    let service = context.get(C::ST);
    if context.get(C::RQ_TYPE) != ReceiveType::Shared
        || matches!(service, ServiceType::Xrc | ServiceType::Dci)
    {
        return Ok(false);
    }
    let srq = own_srq(core, input.function(), Srqn(context.get(C::SRQN_RMPN_XRQN)))?;
    match (&srq.tags, service) {
        _ if srq.card.is_xrc() => return Err(Status::BadResource),
        (None, _) => {}
        (Some(_), ServiceType::Rc | ServiceType::Dct) => context.set(C::CQN_RCV, srq.attrs.cq.0),
        (Some(_), _) => return Err(Status::BadParam),
    }
    Ok(srq.tags.is_some())
}

pub(super) fn pick_number(card: &mut Card) -> Result<Qpn, Status> {
    let numbers = &mut card.core.adapter.numbers.qps;
    numbers
        .pick(|qpn| card.qps.get(Qpn(qpn)).is_some())
        .map(Qpn)
}

pub fn create(card: &mut Card, input: &Input) -> Outcome {
    let command: CreateQpIn = input.record()?;
    let mut context: Qpc = command.part(CreateQpIn::QPC);
    let umems = Umems {
        queue: command.get(CreateQpIn::WQ_UMEM_ID),
        offset: command.get(CreateQpIn::WQ_UMEM_OFFSET),
        record: DevxQpc(context.0).get(DevxQpc::DBR_UMEM_ID),
        is_written: false,
    };
    let place = Placement {
        log_page_size: context.get(C::LOG_PAGE_SIZE),
        page_offset: context.get(C::PAGE_OFFSET),
        list: CreateQpIn::PAS,
        record: context.get(C::DBR_ADDR),
        umems: umems.if_valid([
            command.get(CreateQpIn::WQ_UMEM_VALID),
            context.get(C::DBR_UMEM_VALID),
        ])?,
    };
    if context.get(C::ST) == ServiceType::Dci {
        // It receives nothing, and programs leave this field as they like.
        context.set(C::CQN_RCV, context.get(C::CQN_SND));
    }
    if place.umems.is_some() {
        users::check_own_qp(
            &card.core.adapter.vhcas[input.function()].objects.users,
            input.uid(),
            &context,
        )?;
    }
    check(&mut card.core, input, &context)?;
    let has_tags = join_srq(&mut card.core, input, &mut context)?;
    let (rq_bytes, sq_bytes) = qp::ring_sizes(&context);
    let buffer = QueueBuffer::new(
        input,
        &place,
        rq_bytes + sq_bytes,
        &card.core.adapter.vhcas[input.function()].objects,
    )?;
    let (qpn, adapter) = (pick_number(card)?, &mut card.core.adapter);
    card.qps.insert(
        QpContext::new(qpn, context, buffer, adapter.link)
            .with_tags(has_tags)
            .into_qp()?,
    )?;
    if let Some(index) = special(context.get(C::ST)) {
        adapter.vhcas[input.function()].objects.special_qps[index] = Some(qpn);
    }
    adapter.doorbells.note_made(
        Uar {
            function: input.function(),
            page: context.get(C::UAR_PAGE),
        },
        Some(context.get(C::RLKY)),
    );
    Ok(Output::of(&QpNumber::default().with(QpNumber::QPN, qpn.0)))
}

/// A DC target, an SQ or an RQ has a QP's number, but commands of its own.
fn named<'a>(qps: &'a mut QpTable<Mlx5>, input: &Input) -> Result<&'a mut Qp<Mlx5>, Status> {
    let qp = qps.get_mut(Qpn(input.record::<QpNumber>()?.get(QpNumber::QPN)));
    qp.filter(|qp| {
        qp.target().is_none()
            && qp.attrs().service != Service::Raw
            && qp.endpoint.owner == input.function()
    })
    .ok_or(Status::BadResource)
}

/// No command opens the port. The model's SMA answers only through the driver, so the link stays
/// down while QP0 cannot receive.
fn follow_qp0(core: &mut Core, function: Function, qpn: Qpn, is_up: bool) {
    if core.adapter.vhcas[function].objects.special_qps[0] == Some(qpn) {
        if function == Function::PF {
            ports::open(core, PORT, is_up);
        }
        events::expect_listener(core, function, is_up);
    }
}

/// Every transition but those into reset and error.
pub fn modify(card: &mut Card, input: &Input) -> Outcome {
    let (command, opcode, core) = (
        input.record::<ModifyQpIn>()?,
        input.opcode(),
        &mut card.core,
    );
    let qp = named(&mut card.qps, input)?;
    let (qpn, mut given): (_, Qpc) = (qp.endpoint.qpn, command.part(ModifyQpIn::QPC));
    let users = &core.adapter.vhcas[input.function()].objects.users;
    let Some(state) = qp::next_state(opcode, qp.endpoint.state()) else {
        // The driver may not know yet that the QP has failed. Only a program says that it has drained.
        if qp::next_state(opcode, qp.commanded()).is_none()
            && opcode != Opcode::SqdRtsQp
            && !users.is_in_programs_hands(ObjectKind::Qp, qpn.0)
        {
            let [state, command] = [Code::of(qp.endpoint.state()), Code::of(opcode)]
                .map(|code| code.name().unwrap_or_default());
            core.report(Violation::IllegalQpTransition {
                qpn: qpn.0,
                state,
                command,
            });
        }
        return Err(Status::BadQpState);
    };
    if input.uid() != KERNEL_UID {
        users::require_counter_set(users, input.uid(), given.get(C::COUNTER_SET_ID))?;
        // A program's QP stays in its PD, and never gets to physical addresses.
        given.take(qp.endpoint.card.current(), C::PD);
        given.set(C::RLKY, false);
    }
    if opcode == Opcode::Rst2InitQp {
        core.adapter.vhcas[input.function()]
            .objects
            .pds
            .require(given.get(C::PD))?;
    }
    let chosen = command.get(ModifyQpIn::OPT_PARAM_MASK);
    let migration = (chosen & optpar::PM_STATE != 0).then(|| given.get(C::PM_STATE));
    if migration.is_some_and(|own| {
        !matches!(
            own,
            MigrationState::Armed | MigrationState::Rearm | MigrationState::Migrated
        )
    }) {
        return Err(Status::BadParam);
    }
    let context = &mut qp.endpoint.card;
    if opcode == Opcode::Init2RtrQp && context.is_connected() && core.adapter.link == Link::Eth {
        let index = given
            .part::<Ads>(C::PRIMARY_ADDRESS_PATH)
            .get(Ads::SRC_ADDR_INDEX);
        let gids = &core.adapter.eswitch.vports[input.function()].nic.gids;
        gids.get(index).ok_or(Status::BadParam)?;
    }
    context.merge(opcode, &given, chosen, &core.adapter.capabilities.limits)?;
    let change = Modification {
        state,
        attrs: context.attrs(),
        receive_psn: (opcode == Opcode::Init2RtrQp).then(|| given.get(C::NEXT_RCV_PSN)),
        send_psn: (opcode == Opcode::Rtr2RtsQp).then(|| given.get(C::NEXT_SEND_PSN)),
        migration,
        wants_drain_event: false,
    };
    qp.modify(core, &change);
    if state == QpState::Rtr {
        follow_qp0(core, input.function(), qpn, true);
    }
    DONE
}

pub fn query(card: &mut Card, input: &Input) -> Outcome {
    Ok(Output::default().with(QpBox::QPC, &qp::query(named(&mut card.qps, input)?)))
}

pub fn fail(card: &mut Card, input: &Input) -> Outcome {
    let qp = named(&mut card.qps, input)?;
    qp.command_error(&mut card.core, &mut card.scratch);
    follow_qp0(&mut card.core, input.function(), qp.endpoint.qpn, false);
    DONE
}

/// Takes a QP out of its table, with no completions for its work.
fn remove(card: &mut Card, qpn: Qpn) -> Result<QpContext, Status> {
    let endpoint = card
        .qps
        .remove(&mut card.core, qpn)
        .ok_or(Status::BadResource)?;
    follow_qp0(&mut card.core, endpoint.owner, qpn, false);
    Ok(endpoint.card)
}

pub fn reset(card: &mut Card, input: &Input) -> Outcome {
    let qpn = named(&mut card.qps, input)?.endpoint.qpn;
    let fresh = remove(card, qpn)?.into_qp()?;
    card.qps.insert(fresh)?;
    DONE
}

pub fn destroy(card: &mut Card, input: &Input) -> Outcome {
    let qpn = named(&mut card.qps, input)?.endpoint.qpn;
    let context = remove(card, qpn)?;
    card.steering.groups.detach_everywhere(qpn);
    let adapter = &mut card.core.adapter;
    if let Some(index) = special(context.service()) {
        adapter.vhcas[input.function()].objects.special_qps[index] = None;
    }
    adapter.doorbells.note_freed(
        Uar {
            function: input.function(),
            page: context.current().get(C::UAR_PAGE),
        },
        ObjectKind::Qp,
        qpn.0,
    );
    DONE
}
