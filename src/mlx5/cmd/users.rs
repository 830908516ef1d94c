//! DEVX: commands for user contexts and umems, and the checks on every command that has a `uid`.
//!
//! The kernel passes on what a program has written, and looks at little more than the opcode.

use std::sync::Arc;

use super::checker::require_unused;
use super::mailbox::Output;
use super::role::{Role, number_in, number_named, role};
use super::{DONE, Input, Outcome};
use crate::layout::Layout;
use crate::mlx5::ifc::{
    CreatePsvOut, CreateUctxIn, CreateUmemIn, KERNEL_UID, Opcode, Qpc, RAW_TX, ReceiveType,
    SHARED_UID, ServiceType, Status, Uctx, UctxNumber, Umem, UmemNumber,
};
use crate::mlx5::objects::{UserMemory, Users};
use crate::mlx5::{Card, Core};
use crate::rdma::ObjectKind;

use {ObjectKind as K, Opcode as O};

fn is_open_to(uid: u16, opcode: Opcode) -> bool {
    match (uid, role(opcode)) {
        (KERNEL_UID, _) => true,
        _ if opcode == O::SetFlowTableRoot => false,
        (SHARED_UID, role) => matches!(role, Some((_, K::Eq | K::CounterSet))),
        (_, Some((_, kind))) => !matches!(kind, K::Eq | K::DeviceMemory | K::UserContext),
        (_, None) => matches!(
            opcode,
            O::QueryHcaCap
                | O::QueryHcaVportContext
                | O::QueryAdapter
                | O::QueryIssi
                | O::QueryNicVportContext
                | O::QueryRoceAddress
                | O::QueryVportState
                | O::QueryVportCounter
                | O::QueryVnicEnv
                | O::QueryLag
                | O::Nop
        ),
    }
}

/// Runs a command if its `uid` may send it, and keeps the books of whose each object is.
pub fn run_for_user(
    card: &mut Card,
    input: &Input,
    run: fn(&mut Card, &Input) -> Outcome,
) -> Outcome {
    let (uid, opcode, objects) = (
        input.uid(),
        input.opcode(),
        &mut card.core.adapter.vhcas[input.function()].objects,
    );
    if !matches!(uid, KERNEL_UID | SHARED_UID) {
        objects.users.contexts().require(uid.into())?;
    }
    if !is_open_to(uid, opcode) {
        return Err(Status::BadOp);
    }
    // Every queue that a program makes itself needs a umem first.
    if matches!(
        opcode,
        O::CreateUmem
            | O::CreateMkey
            | O::CreatePsv
            | O::CreateDct
            | O::CreateFlowTable
            | O::AllocFlowCounter
    ) {
        objects.users.note_own_command(uid);
    }
    match role(opcode) {
        // These are their table's.
        Some((_, K::FlowGroup | K::FlowEntry)) => {
            (objects.users).require_own(uid, K::FlowTable, number_named(input, K::FlowTable)?)?;
            run(card, input)
        }
        Some((Role::Makes, kind)) if uid != KERNEL_UID => {
            let share = objects.quota.take(Users::BYTES_EACH)?;
            let output = run(card, input)?;
            let number = match (kind, output.0.first_chunk()) {
                (K::Psv, Some(&reply)) => CreatePsvOut(reply).get(CreatePsvOut::PSV0_INDEX),
                _ => number_in(&output.0, kind),
            };
            card.core.adapter.vhcas[input.function()]
                .objects
                .users
                .note_made(uid, kind, number, share);
            Ok(output)
        }
        Some((role @ (Role::Names | Role::Frees), kind)) => {
            let number = number_named(input, kind)?;
            objects.users.require_own(uid, kind, number)?;
            let output = run(card, input)?;
            if role == Role::Frees {
                card.core.adapter.vhcas[input.function()]
                    .objects
                    .users
                    .note_freed(kind, number);
            }
            Ok(output)
        }
        _ => run(card, input),
    }
}

/// Set 0 counts nothing.
pub fn require_counter_set(users: &Users, uid: u16, set: u8) -> Result<(), Status> {
    match set {
        0 => Ok(()),
        _ => users.require(uid, K::CounterSet, set.into()),
    }
}

/// For a context that a program may have written. Those that the kernel writes for it name dummies of the kernel's.
pub fn check_own_qp(users: &Users, uid: u16, context: &Qpc) -> Result<(), Status> {
    use {Qpc as C, ServiceType as S};
    let service = context.get(C::ST);
    let is_privileged = matches!(service, S::Qp0 | S::Qp1 | S::Umr)
        || context.get(C::RLKY)
        || context.get(C::DETH_SQPN) != 0;
    if is_privileged && uid != KERNEL_UID {
        return Err(Status::BadParam);
    }
    let has_srq =
        context.get(C::RQ_TYPE) == ReceiveType::Shared && !matches!(service, S::Xrc | S::Dci);
    for (is_used, kind, field) in [
        (true, K::Pd, C::PD),
        (true, K::Cq, C::CQN_SND),
        (true, K::Cq, C::CQN_RCV),
        (!context.get(C::NO_SQ), K::Uar, C::UAR_PAGE),
        (has_srq, K::Srq, C::SRQN_RMPN_XRQN),
        (service == S::Xrc, K::Xrcd, C::XRCD),
    ] {
        if is_used {
            users.require(uid, kind, context.get(field))?;
        }
    }
    require_counter_set(users, uid, context.get(C::COUNTER_SET_ID))
}

pub fn create_context(core: &mut Core, input: &Input) -> Outcome {
    let objects = &mut core.adapter.vhcas[input.function()].objects;
    let rights = input
        .nested::<Uctx>(CreateUctxIn::UCTX)
        .unwrap_or_default()
        .get(Uctx::CAP);
    let uid = u16::try_from(objects.users.create(rights & RAW_TX != 0, &objects.quota)?)
        .or(Err(Status::ExceedLim))?;
    Ok(Output::of(
        &UctxNumber::default().with(UctxNumber::UID, uid),
    ))
}

pub fn destroy_context(core: &mut Core, input: &Input) -> Outcome {
    let (uid, users) = (
        input.record::<UctxNumber>()?.get(UctxNumber::UID),
        &core.adapter.vhcas[input.function()].objects.users,
    );
    users.contexts().require(uid.into())?;
    require_unused(
        core,
        input,
        (K::UserContext, uid.into()),
        users.any_object_of(uid),
    )?;
    core.adapter.vhcas[input.function()]
        .objects
        .users
        .destroy(uid);
    DONE
}

pub fn create_umem(core: &mut Core, input: &Input) -> Outcome {
    let (given, objects): (Umem, _) = (
        input.nested(CreateUmemIn::UMEM)?,
        &mut core.adapter.vhcas[input.function()].objects,
    );
    let count = usize::try_from(given.get(Umem::NUM_OF_MTT)).or(Err(Status::BadInputLength))?;
    let entries = input.list(CreateUmemIn::UMEM + Umem::MTT, count)?;
    let shape = (
        given.get(Umem::LOG_PAGE_SIZE) + 12,
        given.get(Umem::PAGE_OFFSET).into(),
    );
    let umem = Arc::new(UserMemory::new(entries, shape, &objects.quota)?);
    let number = objects.umems.insert(umem, &objects.quota)?;
    Ok(Output::of(
        &UmemNumber::default().with(UmemNumber::UMEM_ID, number),
    ))
}

/// The kernel unpins the pages only if this succeeds.
pub fn destroy_umem(core: &mut Core, input: &Input) -> Outcome {
    let (number, umems) = (
        input.record::<UmemNumber>()?.get(UmemNumber::UMEM_ID),
        &mut core.adapter.vhcas[input.function()].objects.umems,
    );
    if Arc::strong_count(umems.require(number)?) > 1 {
        return Err(Status::BadResState);
    }
    umems.free(number);
    DONE
}
