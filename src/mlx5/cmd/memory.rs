//! Commands for what mkeys are made of: protection domains, XRC domains, device memory and PSVs.

use super::checker::require_unused;
use super::mailbox::Output;
use super::{DONE, Input, Outcome};
use crate::layout::Layout;
use crate::mlx5::ifc::{
    AllocMemicIn, AllocMemicOut, CreatePsvIn, CreatePsvOut, DeallocMemicIn, KERNEL_UID, PdNumber,
    PsvNumber, Status, XrcdNumber,
};
use crate::mlx5::{Card, Core};
use crate::pci::Function;
use crate::rdma::{ObjectKind, QpAttrs, Service, SrqAttrs};

/// A QP or an SRQ whose attributes pass these tests.
fn find_user(
    (card, owner): (&Card, Function),
    in_qp: impl Fn(&QpAttrs) -> bool,
    in_srq: impl Fn(&SrqAttrs) -> bool,
) -> Option<(ObjectKind, u32)> {
    let qp = card
        .qps
        .iter()
        .find(|qp| qp.endpoint.owner == owner && in_qp(qp.attrs()));
    let srq = || {
        card.core
            .srqs
            .iter()
            .find(|(_, srq)| srq.owner() == owner && in_srq(&srq.attrs))
    };
    (qp.map(|qp| (ObjectKind::Qp, qp.endpoint.qpn.0)))
        .or_else(|| srq().map(|(srqn, _)| (ObjectKind::Srq, srqn.0)))
}

pub fn allocate_pd(core: &mut Core, input: &Input) -> Outcome {
    let objects = &mut core.adapter.vhcas[input.function()].objects;
    let pd = objects.pds.allocate(&objects.quota)?;
    Ok(Output::of(&PdNumber::default().with(PdNumber::PD, pd)))
}

pub fn free_pd(card: &mut Card, input: &Input) -> Outcome {
    let pd = input.record::<PdNumber>()?.get(PdNumber::PD);
    card.core.adapter.vhcas[input.function()]
        .objects
        .pds
        .require(pd)?;
    let user = find_user(
        (card, input.function()),
        |qp| qp.pd.0 == pd,
        |srq| srq.pd.0 == pd,
    )
    .or_else(|| {
        Some((
            ObjectKind::Mkey,
            card.core.memory.keys.user_of(input.function(), pd)?,
        ))
    });
    require_unused(&mut card.core, input, (ObjectKind::Pd, pd), user)?;
    card.core.adapter.vhcas[input.function()]
        .objects
        .pds
        .free(pd);
    DONE
}

pub fn allocate_xrcd(core: &mut Core, input: &Input) -> Outcome {
    let objects = &mut core.adapter.vhcas[input.function()].objects;
    let xrcd = objects.xrcds.allocate(&objects.quota)?;
    Ok(Output::of(
        &XrcdNumber::default().with(XrcdNumber::XRCD, xrcd),
    ))
}

pub fn free_xrcd(card: &mut Card, input: &Input) -> Outcome {
    let xrcd = input.record::<XrcdNumber>()?.get(XrcdNumber::XRCD);
    card.core.adapter.vhcas[input.function()]
        .objects
        .xrcds
        .require(xrcd)?;
    let in_qp = |qp: &QpAttrs| qp.service == Service::Xrc && qp.xrcd.0 == xrcd;
    let user = find_user((card, input.function()), in_qp, |srq| srq.xrcd.0 == xrcd);
    require_unused(&mut card.core, input, (ObjectKind::Xrcd, xrcd), user)?;
    card.core.adapter.vhcas[input.function()]
        .objects
        .xrcds
        .free(xrcd);
    DONE
}

pub fn allocate_memic(core: &mut Core, input: &Input) -> Outcome {
    use AllocMemicIn as I;
    let command: I = input.record()?;
    let start = command.get(I::RANGE_START_ADDR);
    let range = start..start.saturating_add(command.get(I::RANGE_SIZE).into());
    core.adapter.memic.allocate(
        range,
        command.get(I::MEMIC_SIZE),
        command.get(I::LOG_MEMIC_ADDR_ALIGNMENT),
    )?;
    Ok(Output::of(
        &AllocMemicOut::default().with(AllocMemicOut::MEMIC_START_ADDR, start),
    ))
}

pub fn free_memic(core: &mut Core, input: &Input) -> Outcome {
    use DeallocMemicIn as I;
    let command: I = input.record()?;
    core.adapter
        .memic
        .free(command.get(I::MEMIC_START_ADDR), command.get(I::MEMIC_SIZE))
        .and(DONE)
}

/// A PSV is only a number here: a signature key keeps what a real card keeps in one.
pub fn create_psvs(core: &mut Core, input: &Input) -> Outcome {
    use CreatePsvOut as O;
    let (command, objects) = (
        input.record::<CreatePsvIn>()?,
        &mut core.adapter.vhcas[input.function()].objects,
    );
    let (pd, count) = (
        command.get(CreatePsvIn::PD),
        command.get(CreatePsvIn::NUM_PSV).into(),
    );
    objects.users.require(input.uid(), ObjectKind::Pd, pd)?;
    objects.pds.require(pd)?;
    let fields = [O::PSV0_INDEX, O::PSV1_INDEX, O::PSV2_INDEX, O::PSV3_INDEX];
    let most = if input.uid() == KERNEL_UID {
        fields.len()
    } else {
        1
    };
    if !(1..=most).contains(&count) {
        return Err(Status::BadParam);
    }
    let mut reply = O::default();
    for field in fields.into_iter().take(count) {
        let made = objects.psvs.allocate(&objects.quota);
        let undo = |_: &Status| {
            fields
                .into_iter()
                .for_each(|own| objects.psvs.free(reply.get(own)))
        };
        let number = made.inspect_err(undo)?;
        reply.set(field, number);
    }
    Ok(Output::of(&reply))
}

pub fn destroy_psv(core: &mut Core, input: &Input) -> Outcome {
    let (number, psvs) = (
        input.record::<PsvNumber>()?.get(PsvNumber::PSVN),
        &mut core.adapter.vhcas[input.function()].objects.psvs,
    );
    psvs.require(number)?;
    psvs.free(number);
    DONE
}
