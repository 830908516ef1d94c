//! Commands for DC targets. To the transport, one is a QP that is ready to receive from its start.

use super::mailbox::Output;
use super::qp::{join_srq, pick_number};
use super::{DONE, Input, Outcome, users};
use crate::ib::{Cqn, Mtu, Qpn};
use crate::layout::Layout;
use crate::mlx5::buffer::QueueBuffer;
use crate::mlx5::ifc::{Ads, DctBox, DctNumber, Dctc, Qpc, ReceiveType, ServiceType, Status};
use crate::mlx5::qp::{self, QpContext};
use crate::mlx5::vhca::own_cq;
use crate::mlx5::{Capabilities, Card, Mlx5};
use crate::rdma::{Qp, QpTable};

use {Dctc as D, Qpc as C};

/// What a target takes of the quota, with the NAKs that it may owe. Connections have their own bound.
const BYTES: usize = 8 << 10;

fn as_qp(given: &Dctc, capabilities: &Capabilities) -> Result<Qpc, Status> {
    let path = Ads::default()
        .with(Ads::VHCA_PORT_NUM, given.get(D::PORT))
        .with(Ads::PKEY_INDEX, given.get(D::PKEY_INDEX))
        .with(Ads::SRC_ADDR_INDEX, given.get(D::MY_ADDR_INDEX))
        .with(Ads::ETH_PRIO, given.get(D::ETH_PRIO))
        .with(Ads::HOP_LIMIT, given.get(D::HOP_LIMIT))
        .with(Ads::TCLASS, given.get(D::TCLASS))
        .with(Ads::FLOW_LABEL, given.get(D::FLOW_LABEL));
    if !qp::is_valid(&path) || Mtu::from_code(given.get(D::MTU)).is_none() {
        return Err(Status::BadParam);
    }
    let mut context = C::default()
        .with(C::ST, ServiceType::Dct)
        .with(C::NO_SQ, true)
        .with(C::RQ_TYPE, ReceiveType::Shared)
        .with(C::SRQN_RMPN_XRQN, given.get(D::SRQN_XRQN))
        .with(C::CQN_SND, given.get(D::CQN))
        .with(C::CQN_RCV, given.get(D::CQN))
        .with(C::LOG_MSG_MAX, capabilities.limits.log_max_msg)
        .with(C::LOG_RRA_MAX, capabilities.limits.log_max_ra_res_dc);
    macro_rules! copy {
        ($($field:ident),*) => { $(context.set(C::$field, given.get(D::$field));)* };
    }
    copy!(
        PD,
        MTU,
        USER_INDEX,
        COUNTER_SET_ID,
        RRE,
        RWE,
        RAE,
        RLKY,
        MIN_RNR_NAK
    );
    context.put(C::PRIMARY_ADDRESS_PATH, &path);
    Ok(context)
}

pub fn create(card: &mut Card, input: &Input) -> Outcome {
    let (given, core): (Dctc, _) = (input.nested(DctBox::DCT_CONTEXT_ENTRY)?, &mut card.core);
    let mut context = as_qp(&given, &core.adapter.capabilities)?;
    own_cq(core, input.function(), Cqn(given.get(D::CQN)))?;
    let objects = &core.adapter.vhcas[input.function()].objects;
    users::check_own_qp(&objects.users, input.uid(), &context)?;
    objects.pds.require(given.get(D::PD))?;
    let buffer = QueueBuffer::empty(input, objects, BYTES)?;
    let has_tags = join_srq(core, input, &mut context)?;
    let qpn = pick_number(card)?;
    card.qps.insert(
        QpContext::new(qpn, context, buffer, card.core.adapter.link)
            .with_tags(has_tags)
            .into_target(given),
    )?;
    Ok(Output::of(
        &DctNumber::default().with(DctNumber::DCTN, qpn.0),
    ))
}

fn named<'a>(qps: &'a mut QpTable<Mlx5>, input: &Input) -> Result<&'a mut Qp<Mlx5>, Status> {
    let qp = qps.get_mut(Qpn(input.record::<DctNumber>()?.get(DctNumber::DCTN)));
    qp.filter(|qp| qp.target().is_some() && qp.endpoint.owner == input.function())
        .ok_or(Status::BadResource)
}

pub fn query(card: &mut Card, input: &Input) -> Outcome {
    let qp = named(&mut card.qps, input)?;
    let (target, context) = qp
        .target()
        .zip(qp.endpoint.card.target())
        .ok_or(Status::BadResource)?;
    let context = context
        .with(
            D::STATE,
            u8::from(!target.is_active()) + u8::from(target.is_drained()),
        )
        .with(D::DC_ACCESS_KEY_VIOLATION_COUNT, target.key_violations());
    Ok(Output::default().with(DctBox::DCT_CONTEXT_ENTRY, &context))
}

pub fn drain(card: &mut Card, input: &Input) -> Outcome {
    named(&mut card.qps, input)?.drain_target(&mut card.core, &mut card.scratch);
    DONE
}

pub fn destroy(card: &mut Card, input: &Input) -> Outcome {
    let qp = named(&mut card.qps, input)?;
    if !qp.target().is_some_and(|target| target.is_drained()) {
        return Err(Status::BadResState);
    }
    let qpn = qp.endpoint.qpn;
    card.qps.remove(&mut card.core, qpn);
    card.steering.groups.detach_everywhere(qpn);
    DONE
}
