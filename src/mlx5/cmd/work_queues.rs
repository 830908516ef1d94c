//! Commands for SQs and RQs. Their numbers are those of QPs, since an SQ has a QP's doorbell.

use super::checker::require_unused;
use super::mailbox::Output;
use super::qp::pick_number;
use super::{DONE, Input, Outcome, users};
use crate::ib::{Cqn, QpState, Qpn};
use crate::layout::{Code, Layout};
use crate::mlx5::buffer::{Placement, QueueBuffer};
use crate::mlx5::ifc::{
    KERNEL_UID, ModifySqIn, NicBox, Opcode, Qpc, QueueState, Rqc, ServiceType, SqNumber, Sqc,
    Status, Tisc, Wq, modify_mask,
};
use crate::mlx5::nic::WorkQueue;
use crate::mlx5::qp::{self, QpContext};
use crate::mlx5::vhca::own_cq;
use crate::mlx5::{Card, Mlx5};
use crate::rdma::{Modification, ObjectKind, Qp, QpTable, Uar, Violation};

/// An SQ's and an RQ's context both have it here.
const WQ: usize = NicBox::CTX + Sqc::WQ;
const _: () = assert!(Sqc::WQ == Rqc::WQ);

fn is_for_sq(input: &Input) -> bool {
    (Opcode::CreateSq.0..=Opcode::QuerySq.0).contains(&input.opcode().0)
}

fn read_queue(card: &Card, input: &Input) -> Result<WorkQueue, Status> {
    let (wq, adapter) = (input.nested(WQ)?, &card.core.adapter);
    let (caps, users) = (
        &adapter.capabilities.caps,
        &adapter.vhcas[input.function()].objects.users,
    );
    if !is_for_sq(input) {
        let queue = WorkQueue::Receive {
            context: input.nested(NicBox::CTX)?,
            wq,
        };
        return (caps.striding_rq || queue.striding().is_none())
            .then_some(queue)
            .ok_or(Status::BadParam);
    }
    let context: Sqc = input.nested(NicBox::CTX)?;
    let domain = match (context.get(Sqc::TIS_LST_SZ), context.get(Sqc::TIS_NUM_0)) {
        (0, _) => None,
        (1, tisn) if users.may_send_frames(input.uid()) => {
            users.require(input.uid(), ObjectKind::Tis, tisn)?;
            Some(
                card.steering.nics[input.function()]
                    .tises
                    .require(tisn)?
                    .get(Tisc::TRANSPORT_DOMAIN),
            )
        }
        _ => return Err(Status::BadParam),
    };
    let takes_multi_packet = caps.enhanced_multi_pkt_send_wqe;
    Ok(WorkQueue::Send {
        context,
        wq,
        domain,
        takes_multi_packet,
    })
}

pub fn create(card: &mut Card, input: &Input) -> Outcome {
    let (queue, function) = (read_queue(card, input)?, input.function());
    let context = queue.as_qp(input.uid() == KERNEL_UID)?;
    own_cq(&mut card.core, function, Cqn(context.get(Qpc::CQN_SND)))?;
    let (objects, place) = (
        &card.core.adapter.vhcas[function].objects,
        Placement::of_wq(queue.wq(), WQ)?,
    );
    if place.umems.is_some() {
        users::check_own_qp(&objects.users, input.uid(), &context)?;
    }
    // The driver's drop RQ never has a receive, and names no PD.
    if is_for_sq(input) || context.get(Qpc::PD) != 0 {
        objects.pds.require(context.get(Qpc::PD))?;
    }
    let uar = Uar {
        function,
        page: context.get(Qpc::UAR_PAGE),
    };
    if is_for_sq(input) {
        objects.uars.require(uar.page)?;
    }
    let (rq_bytes, sq_bytes) = qp::ring_sizes(&context);
    let buffer = QueueBuffer::new(input, &place, rq_bytes + sq_bytes, objects)?;
    let qpn = pick_number(card)?;
    let mut context = QpContext::new(qpn, context, buffer, card.core.adapter.link);
    context.work_queue = Some(Box::new(queue));
    card.qps.insert(context.into_qp()?)?;
    if is_for_sq(input) {
        card.core.adapter.doorbells.note_made(uar, None);
    }
    Ok(Output::of(&SqNumber::default().with(SqNumber::SQN, qpn.0)))
}

/// Every command has an SQ's and an RQ's number in one place.
fn named<'a>(qps: &'a mut QpTable<Mlx5>, input: &Input) -> Result<&'a mut Qp<Mlx5>, Status> {
    let service = if is_for_sq(input) {
        ServiceType::Sq
    } else {
        ServiceType::Rq
    };
    let qp = qps.get_mut(Qpn(input.record::<SqNumber>()?.get(SqNumber::SQN)));
    qp.filter(|qp| (qp.endpoint.owner, qp.endpoint.card.service()) == (input.function(), service))
        .ok_or(Status::BadResource)
}

fn state_of(state: QpState) -> QueueState {
    match state {
        QpState::Reset => QueueState::Reset,
        QpState::Rts => QueueState::Ready,
        _ => QueueState::Error,
    }
}

pub fn modify(card: &mut Card, input: &Input) -> Outcome {
    use QueueState as S;
    let (command, given): (ModifySqIn, Rqc) = (input.record()?, input.nested(NicBox::CTX)?);
    let (qp, core) = (named(&mut card.qps, input)?, &mut card.core);
    let (qpn, state) = (qp.endpoint.qpn, state_of(qp.endpoint.state()));
    let (claimed, wanted) = (command.get(ModifySqIn::SQ_STATE), given.get(Rqc::STATE));
    let users = &core.adapter.vhcas[input.function()].objects.users;
    // The driver may not know yet that the queue has failed.
    if claimed != state && (claimed, state) != (S::Ready, S::Error)
        || (state, wanted) == (S::Error, S::Ready)
    {
        if claimed != state_of(qp.commanded())
            && claimed != state
            && !users.is_in_programs_hands(ObjectKind::Qp, qpn.0)
        {
            let [state, command] = [Code::of(state), Code::of(input.opcode())]
                .map(|code| code.name().unwrap_or_default());
            core.report(Violation::IllegalQpTransition {
                qpn: qpn.0,
                state,
                command,
            });
        }
        return Err(Status::BadResState);
    }
    let chosen = command.get(ModifySqIn::MODIFY_BITMASK);
    let known = modify_mask::RQ_VSD | modify_mask::RQ_SCATTER_FCS | modify_mask::RQ_COUNTER_SET_ID;
    if Code::of(wanted).name().is_none() || chosen & !(known * u64::from(!is_for_sq(input))) != 0 {
        return Err(Status::BadParam);
    }
    if chosen & modify_mask::RQ_COUNTER_SET_ID != 0 {
        users::require_counter_set(users, input.uid(), given.get(Rqc::COUNTER_SET_ID))?;
        qp.endpoint
            .card
            .set_counter_set(given.get(Rqc::COUNTER_SET_ID));
    }
    if let Some(WorkQueue::Receive { context, .. }) = qp.endpoint.card.work_queue.as_deref_mut() {
        for (bit, field) in [
            (modify_mask::RQ_VSD, Rqc::VSD),
            (modify_mask::RQ_SCATTER_FCS, Rqc::SCATTER_FCS),
        ] {
            if chosen & bit != 0 {
                context.take(&given, field);
            }
        }
    }
    match wanted {
        S::Ready => {
            let change = Modification {
                state: QpState::Rts,
                attrs: *qp.attrs(),
                receive_psn: None,
                send_psn: None,
                migration: None,
                wants_drain_event: false,
            };
            qp.modify(core, &change);
        }
        S::Error => qp.command_error(core, &mut card.scratch),
        _ => {
            let old = card.qps.remove(core, qpn).ok_or(Status::BadResource)?;
            card.qps.insert(old.card.into_qp()?)?;
        }
    }
    DONE
}

pub fn query(card: &mut Card, input: &Input) -> Outcome {
    let qp = named(&mut card.qps, input)?;
    let (state, progress, own) = (
        state_of(qp.endpoint.state()),
        qp.progress(),
        &qp.endpoint.card,
    );
    let queue = own.work_queue.as_deref().ok_or(Status::BadResource)?;
    let (context, taken) = match queue {
        WorkQueue::Send { context, .. } => (context.with(Sqc::STATE, state).0, progress.sq_counter),
        WorkQueue::Receive { context, .. } => {
            let context = context
                .with(Rqc::STATE, state)
                .with(Rqc::COUNTER_SET_ID, own.counter_set());
            (context.0, progress.rq_counter.into())
        }
    };
    Ok(Output::default()
        .with(NicBox::CTX, &context)
        .with(WQ, &queue.wq().with(Wq::HW_COUNTER, taken)))
}

pub fn destroy(card: &mut Card, input: &Input) -> Outcome {
    let endpoint = &named(&mut card.qps, input)?.endpoint;
    let (qpn, uar, nic) = (
        endpoint.qpn,
        endpoint.uar(),
        &card.steering.nics[input.function()],
    );
    let rqt = || {
        Some((
            ObjectKind::Rqt,
            nic.rqts.find(|rqt| rqt.rqs.contains(&qpn))?,
        ))
    };
    let tir = nic.tirs.find(|tir| tir.direct_rq() == Some(qpn));
    let user = tir.map(|tirn| (ObjectKind::Tir, tirn)).or_else(rqt);
    require_unused(&mut card.core, input, (ObjectKind::Qp, qpn.0), user)?;
    card.qps.remove(&mut card.core, qpn);
    if is_for_sq(input) {
        card.core
            .adapter
            .doorbells
            .note_freed(uar, ObjectKind::Qp, qpn.0);
    }
    DONE
}
