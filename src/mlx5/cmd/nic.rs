//! Commands for transport domains, TISs, TIRs and RQTs.

use super::checker::require_unused;
use super::mailbox::Output;
use super::{DONE, Input, Outcome};
use crate::ib::Qpn;
use crate::layout::{Code, Layout};
use crate::mlx5::Card;
use crate::mlx5::capabilities::ethernet::LOG_RQT_SIZE;
use crate::mlx5::flow::Target;
use crate::mlx5::ifc::{
    ModifyTirIn, NicBox, Rqtc, ServiceType, Status, TirNumber, Tirc, Tisc, modify_mask,
};
use crate::mlx5::nic::{Nic, Rqt, Tir};
use crate::mlx5::objects::Objects;
use crate::rdma::ObjectKind as K;

/// The sender's.
pub(super) fn own<'a>(card: &'a mut Card, input: &Input) -> (&'a mut Nic, &'a Objects) {
    let function = input.function();
    (
        &mut card.steering.nics[function],
        &card.core.adapter.vhcas[function].objects,
    )
}

/// Each of these objects has its number in one place, in inputs and outputs alike.
fn number(input: &Input) -> Result<u32, Status> {
    Ok(input.record::<TirNumber>()?.get(TirNumber::TIRN))
}

pub(super) fn made(number: u32) -> Outcome {
    Ok(Output::of(
        &TirNumber::default().with(TirNumber::TIRN, number),
    ))
}

/// Likewise for the fields that a change selects, which must be among the `known`.
fn chosen(input: &Input, known: u64) -> Result<u64, Status> {
    let bits = input.record::<ModifyTirIn>()?.get(ModifyTirIn::BITMASK);
    (bits & !known == 0).then_some(bits).ok_or(Status::BadParam)
}

pub fn allocate_domain(card: &mut Card, input: &Input) -> Outcome {
    let (nic, objects) = own(card, input);
    made(nic.domains.allocate(&objects.quota)?)
}

pub fn free_domain(card: &mut Card, input: &Input) -> Outcome {
    let (domain, nic) = (number(input)?, &mut card.steering.nics[input.function()]);
    nic.domains.require(domain)?;
    let tir = || {
        Some((
            K::Tir,
            nic.tirs
                .find(|tir| tir.context().get(Tirc::TRANSPORT_DOMAIN) == domain)?,
        ))
    };
    let tis = nic
        .tises
        .find(|tis| tis.get(Tisc::TRANSPORT_DOMAIN) == domain);
    let user = tis.map(|tisn| (K::Tis, tisn)).or_else(tir);
    require_unused(&mut card.core, input, (K::TransportDomain, domain), user)?;
    nic.domains.free(domain);
    DONE
}

fn require_domain(card: &mut Card, input: &Input, domain: u32) -> Result<(), Status> {
    let (nic, objects) = own(card, input);
    objects
        .users
        .require(input.uid(), K::TransportDomain, domain)?;
    nic.domains.require(domain).copied()
}

pub fn create_tis(card: &mut Card, input: &Input) -> Outcome {
    let context: Tisc = input.nested(NicBox::CTX)?;
    require_domain(card, input, context.get(Tisc::TRANSPORT_DOMAIN))?;
    let (nic, objects) = own(card, input);
    made(nic.tises.insert(context, &objects.quota)?)
}

/// The priority only picks a traffic class, and the model has one.
pub fn modify_tis(card: &mut Card, input: &Input) -> Outcome {
    let context = own(card, input)
        .0
        .tises
        .get_mut(number(input)?)
        .ok_or(Status::BadResource)?;
    if chosen(input, modify_mask::TIS_PRIO)? != 0 {
        context.take(&input.nested(NicBox::CTX)?, Tisc::PRIO);
    }
    DONE
}

pub fn query_tis(card: &mut Card, input: &Input) -> Outcome {
    // Unlike the others, it has its context right behind the head.
    Ok(Output::default().with(
        size_of::<TirNumber>(),
        own(card, input).0.tises.require(number(input)?)?,
    ))
}

pub fn destroy_tis(card: &mut Card, input: &Input) -> Outcome {
    let (tisn, nic) = (number(input)?, &mut card.steering.nics[input.function()]);
    nic.tises.require(tisn)?;
    let mut own = card
        .qps
        .iter()
        .map(|qp| &qp.endpoint)
        .filter(|qp| qp.owner == input.function());
    let user =
        own.find(|qp| qp.card.work_queue.as_ref().and_then(|queue| queue.tis()) == Some(tisn));
    require_unused(
        &mut card.core,
        input,
        (K::Tis, tisn),
        user.map(|qp| (K::Qp, qp.qpn.0)),
    )?;
    nic.tises.free(tisn);
    DONE
}

fn require_rq(card: &Card, input: &Input, rqn: Qpn) -> Result<Qpn, Status> {
    let users = &card.core.adapter.vhcas[input.function()].objects.users;
    users.require(input.uid(), K::Qp, rqn.0)?;
    let rq = card
        .qps
        .get(rqn)
        .map(|qp| (qp.endpoint.owner, qp.endpoint.card.service()));
    (rq == Some((input.function(), ServiceType::Rq)))
        .then_some(rqn)
        .ok_or(Status::BadResource)
}

/// The card merges no packets, and looks into no tunnel.
fn check_tir(context: &Tirc) -> Result<(), Status> {
    let is_valid = context.get(Tirc::DISP_TYPE) <= 1
        && context.get(Tirc::PACKET_MERGE_MASK) == 0
        && !context.get(Tirc::TUNNELED_OFFLOAD_EN)
        && Code::of(context.get(Tirc::RX_HASH_FN)).name().is_some();
    is_valid.then_some(()).ok_or(Status::BadParam)
}

pub fn create_tir(card: &mut Card, input: &Input) -> Outcome {
    let tir = Tir::new(input.nested(NicBox::CTX)?, &own(card, input).1.quota)?;
    check_tir(tir.context())?;
    // DPDK makes its drop queue's TIR before it has filled in a domain.
    if let domain @ 1.. = tir.context().get(Tirc::TRANSPORT_DOMAIN) {
        require_domain(card, input, domain)?;
    }
    if let Some(rqn) = tir.direct_rq() {
        require_rq(card, input, rqn)?;
    }
    let (nic, objects) = own(card, input);
    if let Some(rqtn) = tir.rqt() {
        objects.users.require(input.uid(), K::Rqt, rqtn)?;
        nic.rqts.require(rqtn)?;
    }
    made(nic.tirs.insert(tir, &objects.quota)?)
}

pub fn modify_tir(card: &mut Card, input: &Input) -> Outcome {
    use modify_mask::{TIR_HASH, TIR_PACKET_MERGE, TIR_SELF_LB};
    let tir = own(card, input)
        .0
        .tirs
        .get_mut(number(input)?)
        .ok_or(Status::BadResource)?;
    let (chosen, given): (_, Tirc) = (
        chosen(input, TIR_HASH | TIR_PACKET_MERGE | TIR_SELF_LB)?,
        input.nested(NicBox::CTX)?,
    );
    check_tir(&given)?;
    if chosen & TIR_SELF_LB != 0 {
        tir.take_loopback(&given);
    }
    if chosen & TIR_HASH != 0 {
        tir.take_hash(&given);
    }
    DONE
}

pub fn query_tir(card: &mut Card, input: &Input) -> Outcome {
    Ok(Output::default().with(
        NicBox::CTX,
        own(card, input).0.tirs.require(number(input)?)?.context(),
    ))
}

pub fn destroy_tir(card: &mut Card, input: &Input) -> Outcome {
    let (tirn, nic) = (number(input)?, &mut card.steering.nics[input.function()]);
    nic.tirs.require(tirn)?;
    let user = nic
        .flows
        .user_of(|entry| entry.targets.contains(&Target::Tir(tirn)));
    require_unused(&mut card.core, input, (K::Tir, tirn), user)?;
    nic.tirs.free(tirn);
    DONE
}

/// The list of an RQT that has `room`.
fn read_rqs(card: &Card, input: &Input, room: usize) -> Result<Vec<Qpn>, Status> {
    let len = usize::from(
        input
            .nested::<Rqtc>(NicBox::CTX)?
            .get(Rqtc::RQT_ACTUAL_SIZE),
    );
    if !len.is_power_of_two() || len > room {
        return Err(Status::BadParam);
    }
    let place = |index| NicBox::CTX + size_of::<Rqtc>() + 4 * index;
    let rqn = |index| {
        Ok::<_, Status>(Qpn(
            u32::from_be_bytes(input.nested(place(index))?) & 0xff_ffff
        ))
    };
    (0..len)
        .map(|index| require_rq(card, input, rqn(index)?))
        .collect()
}

pub fn create_rqt(card: &mut Card, input: &Input) -> Outcome {
    let room = usize::from(input.nested::<Rqtc>(NicBox::CTX)?.get(Rqtc::RQT_MAX_SIZE));
    if room > 1 << LOG_RQT_SIZE {
        return Err(Status::BadParam);
    }
    let (rqs, (nic, objects)) = (read_rqs(card, input, room)?, own(card, input));
    let share = objects.quota.take(size_of::<Qpn>() * room)?;
    made(nic.rqts.insert(
        Rqt {
            rqs,
            room,
            _share: share,
        },
        &objects.quota,
    )?)
}

pub fn modify_rqt(card: &mut Card, input: &Input) -> Outcome {
    let room = own(card, input).0.rqts.require(number(input)?)?.room;
    if chosen(input, modify_mask::RQT_LIST)? != 0 {
        let rqs = read_rqs(card, input, room)?;
        own(card, input)
            .0
            .rqts
            .get_mut(number(input)?)
            .ok_or(Status::BadResource)?
            .rqs = rqs;
    }
    DONE
}

pub fn destroy_rqt(card: &mut Card, input: &Input) -> Outcome {
    let (rqtn, nic) = (number(input)?, &mut card.steering.nics[input.function()]);
    nic.rqts.require(rqtn)?;
    let user = nic
        .tirs
        .find(|tir| tir.rqt() == Some(rqtn))
        .map(|tirn| (K::Tir, tirn));
    require_unused(&mut card.core, input, (K::Rqt, rqtn), user)?;
    nic.rqts.free(rqtn);
    DONE
}
