//! Commands for UARs, EQs and CQs. The driver marks the entries of a new ring as unwritten itself.

use super::checker::require_unused;
use super::mailbox::Output;
use super::{DONE, Input, Outcome};
use crate::ib::Cqn;
use crate::layout::Layout;
use crate::mlx5::buffer::{Placement, QueueBuffer, Umems};
use crate::mlx5::events::{Subscription, eq_id};
use crate::mlx5::ifc::{
    CqBox, CqNumber, CqUmemIn, Cqc, Cqe, CqeOpcode, CreateEqIn, DevxCqIn, EqNumber, Eqc, EventType,
    ModifyCqIn, Status, UarNumber,
};
use crate::mlx5::mkey::Mkeys;
use crate::mlx5::vhca::own_cq;
use crate::mlx5::{Card, Core};
use crate::pci::Function;
use crate::rdma::{Cq, CqAttrs, Moderation, ObjectKind, Ring, Uar, Used, cq};

/// Of an EQE, and of the smaller CQE.
const LOG_ENTRY_SIZE: u8 = 6;

pub fn allocate_uar(core: &mut Core, input: &Input) -> Outcome {
    let objects = &mut core.adapter.vhcas[input.function()].objects;
    let uar = objects.uars.allocate(&objects.quota)?;
    Ok(Output::of(&UarNumber::default().with(UarNumber::UAR, uar)))
}

/// The kernel frees a program's UAR when told to, whatever still uses it, so that is no violation.
pub fn free_uar(core: &mut Core, input: &Input) -> Outcome {
    let (uar, uars) = (
        input.record::<UarNumber>()?.get(UarNumber::UAR),
        &mut core.adapter.vhcas[input.function()].objects.uars,
    );
    uars.require(uar)?;
    uars.free(uar);
    DONE
}

pub fn create_eq(core: &mut Core, input: &Input) -> Outcome {
    let command: CreateEqIn = input.record()?;
    let (context, adapter): (Eqc, _) = (
        command.part(CreateEqIn::EQ_CONTEXT_ENTRY),
        &mut core.adapter,
    );
    let (log_size, uar, vector) = (
        context.get(Eqc::LOG_EQ_SIZE),
        context.get(Eqc::UAR_PAGE),
        context.get(Eqc::INTR),
    );
    adapter.vhcas[input.function()].objects.uars.require(uar)?;
    let vector = u8::try_from(vector)
        .ok()
        .filter(|_| vector < core.board.datasheet.pci.msix_vectors);
    let vector = vector
        .filter(|_| log_size <= adapter.capabilities.limits.log_max_eq_sz)
        .ok_or(Status::BadParam)?;
    let place = Placement {
        log_page_size: context.get(Eqc::LOG_PAGE_SIZE),
        page_offset: context.get(Eqc::PAGE_OFFSET),
        list: CreateEqIn::PAS,
        record: 0,
        umems: None,
    };
    let (ring, _) = QueueBuffer::one_ring(
        input,
        &place,
        (log_size, LOG_ENTRY_SIZE),
        &adapter.vhcas[input.function()].objects,
    )?;
    let vhca = &mut adapter.vhcas[input.function()];
    let is_taken = |eqn| u8::try_from(eqn).is_ok_and(|eqn| vhca.routes.uar_of(eqn).is_some());
    let eqn = u8::try_from(vhca.objects.eqs.pick(is_taken)?).or(Err(Status::ExceedLim))?;
    core.eqs
        .insert(eq_id(input.function(), eqn), ring, vector)?;
    let types = u64::from_be_bytes(command.part(CreateEqIn::EVENT_BITMASK));
    adapter.vhcas[input.function()]
        .routes
        .add(eqn, Subscription { types, uar });
    adapter.doorbells.note_made(
        Uar {
            function: input.function(),
            page: uar,
        },
        Some(true),
    );
    follow_paging(core, input.function());
    Ok(Output::of(
        &EqNumber::default().with(EqNumber::EQ_NUMBER, eqn),
    ))
}

pub fn destroy_eq(core: &mut Core, input: &Input) -> Outcome {
    let eqn = input.record::<EqNumber>()?.get(EqNumber::EQ_NUMBER);
    let user = core
        .cqs
        .iter()
        .find(|(_, cq)| cq.eq_id() == eq_id(input.function(), eqn));
    let user = user.map(|(cqn, _)| (ObjectKind::Cq, cqn.0));
    require_unused(core, input, (ObjectKind::Eq, eqn.into()), user)?;
    core.eqs.remove(eq_id(input.function(), eqn))?;
    core.adapter.vhcas[input.function()].routes.remove(eqn);
    follow_paging(core, input.function());
    DONE
}

/// An absent page is a fault only while some EQ takes those.
fn follow_paging(core: &mut Core, function: Function) {
    let is_heard = core.adapter.vhcas[function]
        .routes
        .eq_for(EventType::PageFault)
        .is_some();
    core.memory
        .keys
        .set_paging(function, is_heard && core.adapter.capabilities.caps.pg);
}

/// A slot of 128 bytes has the CQE in its second half.
fn cq_ring(
    core: &Core,
    input: &Input,
    context: &Cqc,
    umems: Option<Umems>,
) -> Result<(Ring<Mkeys>, u64), Status> {
    let (log_size, size_code) = (context.get(Cqc::LOG_CQ_SIZE), context.get(Cqc::CQE_SZ));
    if log_size > core.adapter.capabilities.limits.log_max_cq_sz || size_code > 2 {
        return Err(Status::BadParam);
    }
    let place = Placement {
        log_page_size: context.get(Cqc::LOG_PAGE_SIZE),
        page_offset: context.get(Cqc::PAGE_OFFSET),
        // MODIFY_CQ has it in the same place.
        list: CqBox::PAS,
        record: context.get(Cqc::DBR_ADDR),
        umems,
    };
    let shape = (log_size, LOG_ENTRY_SIZE + size_code.min(1));
    QueueBuffer::one_ring(
        input,
        &place,
        shape,
        &core.adapter.vhcas[input.function()].objects,
    )
}

fn moderation(context: &Cqc) -> Moderation {
    Moderation {
        micros: context.get(Cqc::CQ_PERIOD),
        count: context.get(Cqc::CQ_MAX_COUNT),
    }
}

pub fn create_cq(core: &mut Core, input: &Input) -> Outcome {
    let context: Cqc = input.nested(CqBox::CQ_CONTEXT)?;
    let own: DevxCqIn = input.record()?;
    let umems = Umems {
        queue: own.get(DevxCqIn::CQ_UMEM_ID),
        offset: own.get(DevxCqIn::CQ_UMEM_OFFSET),
        record: own.get(DevxCqIn::DBR_UMEM_ID),
        is_written: true,
    };
    let umems = umems.if_valid([
        CqUmemIn(own.0).get(CqUmemIn::CQ_UMEM_VALID),
        context.get(Cqc::DBR_UMEM_VALID),
    ])?;
    let (uar, eqn) = (
        context.get(Cqc::UAR_PAGE),
        context.get(Cqc::C_EQN_OR_APU_ELEMENT),
    );
    if umems.is_some() {
        let users = &core.adapter.vhcas[input.function()].objects.users;
        users.require(input.uid(), ObjectKind::Uar, uar)?;
        users.require(input.uid(), ObjectKind::Eq, eqn)?;
    }
    let eqn = u8::try_from(eqn).or(Err(Status::BadResource))?;
    core.eqs.check_exists(eq_id(input.function(), eqn))?;
    core.adapter.vhcas[input.function()]
        .objects
        .uars
        .require(uar)?;
    let (ring, record) = cq_ring(core, input, &context, umems)?;
    let attrs = CqAttrs {
        uar,
        eqn,
        record,
        moderation: moderation(&context),
        ignores_overrun: context.get(Cqc::OI),
    };
    let cqn = (core.adapter.numbers.cqs).pick(|cqn| core.cqs.get(Cqn(cqn)).is_some())?;
    cq::create(core, Cqn(cqn), Cq::new(attrs, ring, context));
    core.adapter.doorbells.note_made(
        Uar {
            function: input.function(),
            page: uar,
        },
        None,
    );
    Ok(Output::of(&CqNumber::default().with(CqNumber::CQN, cqn)))
}

fn cqn(input: &Input) -> Result<Cqn, Status> {
    Ok(Cqn(input.record::<CqNumber>()?.get(CqNumber::CQN)))
}

pub fn query_cq(core: &mut Core, input: &Input) -> Outcome {
    Ok(Output::default().with(
        CqBox::CQ_CONTEXT,
        &own_cq(core, input.function(), cqn(input)?)?.card,
    ))
}

pub fn modify_cq(core: &mut Core, input: &Input) -> Outcome {
    const MODERATE: u16 = 0;
    const RESIZE: u16 = 1;
    let command: ModifyCqIn = input.record()?;
    let (cqn, given): (_, Cqc) = (cqn(input)?, command.part(ModifyCqIn::CQ_CONTEXT));
    match input.op_mod() {
        MODERATE => {
            let (cq, chosen) = (
                own_cq(core, input.function(), cqn)?,
                command.get(ModifyCqIn::MODIFY_FIELD_SELECT_RESIZE_FIELD_SELECT),
            );
            for (bit, field) in [Cqc::CQ_PERIOD, Cqc::CQ_MAX_COUNT].into_iter().enumerate() {
                if chosen >> bit & 1 != 0 {
                    cq.card.take(&given, field);
                }
            }
            cq.attrs.moderation = moderation(&cq.card);
            DONE
        }
        RESIZE => resize_cq(core, input, cqn, &given),
        _ => Err(Status::BadParam),
    }
}

fn resize_cq(core: &mut Core, input: &Input, cqn: Cqn, given: &Cqc) -> Outcome {
    // No header says where a program would name the new umem.
    if input.record::<CqUmemIn>()?.get(CqUmemIn::CQ_UMEM_VALID) {
        return Err(Status::BadParam);
    }
    let (ring, _) = cq_ring(core, input, given, None)?;
    own_cq(core, input.function(), cqn)?;
    let cq = core.cqs.named(cqn)?;
    if cq.has_failed() {
        return Err(Status::BadResState);
    }
    let marker = Cqe::default().with(Cqe::OPCODE, CqeOpcode::Resize);
    match cq.resize(&core.memory, ring, &marker, |_, _| Ok(())) {
        Ok(true) => {
            for field in [
                Cqc::LOG_CQ_SIZE,
                Cqc::CQE_SZ,
                Cqc::LOG_PAGE_SIZE,
                Cqc::PAGE_OFFSET,
            ] {
                cq.card.take(given, field);
            }
            DONE
        }
        Ok(false) => Err(Status::BadSize),
        Err(violation) => {
            core.report(violation);
            Err(Status::BadParam)
        }
    }
}

pub fn destroy_cq(card: &mut Card, input: &Input) -> Outcome {
    let (cqn, core) = (cqn(input)?, &mut card.core);
    own_cq(core, input.function(), cqn)?;
    let srq = || core.srqs.iter().find(|(_, srq)| srq.attrs.cq == cqn);
    let user = (card
        .qps
        .user_of(Used::Cq(cqn))
        .map(|qpn| (ObjectKind::Qp, qpn.0)))
    .or_else(|| srq().map(|(srqn, _)| (ObjectKind::Srq, srqn.0)));
    require_unused(core, input, (ObjectKind::Cq, cqn.0), user)?;
    let uar = cq::destroy(core, cqn)?.uar();
    core.adapter
        .doorbells
        .note_freed(uar, ObjectKind::Cq, cqn.0);
    DONE
}
