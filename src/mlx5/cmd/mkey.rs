//! Commands for mkeys, and the one that ends a page fault.

use super::mailbox::Output;
use super::{DONE, Input, Outcome};
use crate::ib::Qpn;
use crate::layout::Layout;
use crate::mlx5::ifc::{
    AccessMode, CreateMkeyIn, DevxMkeyIn, KERNEL_UID, Mkc, MkeyNumber, PageFaultInfo,
    PageFaultResumeIn, QueryMkeyOut, SpecialContextsOut, Status,
};
use crate::mlx5::mkey::{Mkey, READABLE, WRITABLE};
use crate::mlx5::objects::Objects;
use crate::mlx5::{Card, Core};
use crate::pci::Function;
use crate::rdma::{ObjectKind, Side};

use CreateMkeyIn as I;

pub fn create(core: &mut Core, input: &Input) -> Outcome {
    let (command, objects) = (
        input.record::<I>()?,
        &core.adapter.vhcas[input.function()].objects,
    );
    let context: Mkc = command.part(I::MEMORY_KEY_MKEY_ENTRY);
    objects
        .users
        .require(input.uid(), ObjectKind::Pd, context.get(Mkc::PD))?;
    objects.pds.require(context.get(Mkc::PD))?;
    let (mode, is_device_memory) = (
        context.get(Mkc::ACCESS_MODE_1_0),
        context.get(Mkc::ACCESS_MODE_4_2) != 0,
    );
    let mkey = match mode {
        _ if is_device_memory && (input.uid(), input.function()) != (KERNEL_UID, Function::PF) => {
            Err(Status::BadParam)
        }
        _ if is_device_memory
            && !core
                .adapter
                .memic
                .holds(context.get(Mkc::START_ADDR), context.get(Mkc::LEN)) =>
        {
            Err(Status::BadParam)
        }
        AccessMode::Indirect | AccessMode::Even => listed(input, context, 0, objects),
        AccessMode::Pages if command.get(I::MKEY_UMEM_VALID) => over_umem(input, context, objects),
        // The rest have physical addresses.
        _ if input.uid() != KERNEL_UID => Err(Status::BadParam),
        _ if command.get(I::PG_ACCESS) => listed(input, context, 0, objects),
        _ => listed(input, context, READABLE | WRITABLE, objects),
    }?;
    let keys = &mut core.memory.keys;
    let index = core
        .adapter
        .numbers
        .mkeys
        .pick(|index| keys.get(index).is_some())?;
    keys.insert(index, mkey);
    Ok(Output::of(
        &MkeyNumber::default().with(MkeyNumber::MKEY_INDEX, index),
    ))
}

/// With the translations of the command, each of which gets `rights`.
fn listed(input: &Input, context: Mkc, rights: u64, objects: &Objects) -> Result<Mkey, Status> {
    let octwords = input
        .record::<I>()?
        .get(I::TRANSLATIONS_OCTWORD_ACTUAL_SIZE);
    let list = input.list(I::KLM_PAS_MTT, 2 * octwords as usize)?;
    Mkey::new(
        input.function(),
        context,
        &Vec::from_iter(list.map(|word| word | rights)),
        None,
        &objects.quota,
    )
}

fn over_umem(input: &Input, mut context: Mkc, objects: &Objects) -> Result<Mkey, Status> {
    let command: DevxMkeyIn = input.record()?;
    let pages = objects.user_pages(
        (input.uid(), command.get(DevxMkeyIn::MKEY_UMEM_ID)),
        (
            command.get(DevxMkeyIn::MKEY_UMEM_OFFSET),
            context.get(Mkc::LEN),
        ),
        [Mkc::LW, Mkc::RW, Mkc::A]
            .into_iter()
            .any(|right| context.get(right)),
    )?;
    let (shift, list) = (pages.page_shift(), pages.entries().to_vec());
    context.set(Mkc::LOG_PAGE_SIZE, shift);
    context.set(
        Mkc::TRANSLATIONS_OCTWORD_SIZE,
        list.len()
            .div_ceil(2)
            .try_into()
            .or(Err(Status::BadParam))?,
    );
    // An address is translated by its place in its page.
    if context.get(Mkc::LENGTH64)
        || context.get(Mkc::LOG_PAGE_SIZE) != shift
        || context.get(Mkc::START_ADDR) % (1 << shift) != pages.start
    {
        return Err(Status::BadParam);
    }
    Mkey::new(
        input.function(),
        context,
        &list,
        Some(pages),
        &objects.quota,
    )
}

fn named<'a>(core: &'a Core, input: &Input) -> Result<(u32, &'a Mkey), Status> {
    let index = input.record::<MkeyNumber>()?.get(MkeyNumber::MKEY_INDEX);
    let mkey = (core.memory.keys.get(index)).filter(|mkey| mkey.owner() == input.function());
    Ok((index, mkey.ok_or(Status::BadResource)?))
}

/// The driver follows an indirect mkey's pieces to the region that a page fault is in.
pub fn query(core: &Core, input: &Input) -> Outcome {
    let (_, mkey) = named(core, input)?;
    let pieces = mkey.pieces().iter().take(input.room() / size_of::<u64>());
    let pieces = Vec::from_iter(pieces.map(|word| word.to_be_bytes()));
    Ok(Output::default()
        .with(QueryMkeyOut::MEMORY_KEY_MKEY_ENTRY, mkey.context())
        .with(QueryMkeyOut::BSF0_KLM0_PAS_MTT0_1, &pieces[..]))
}

pub fn destroy(core: &mut Core, input: &Input) -> Outcome {
    let (index, _) = named(core, input)?;
    core.memory.keys.remove(index);
    DONE
}

pub fn query_special() -> Outcome {
    Ok(Output::of(
        &SpecialContextsOut::default().with(SpecialContextsOut::NULL_MKEY, Mkc::NULL_KEY),
    ))
}

/// The QP may have been reset or destroyed while the driver looked for the page.
pub fn resume_after_fault(card: &mut Card, input: &Input) -> Outcome {
    let info: PageFaultInfo = input.nested(PageFaultResumeIn::PAGE_FAULT_INFO)?;
    let side = match info.get(PageFaultInfo::PAGE_FAULT_TYPE).0 & 1 {
        0 => Side::Responder,
        _ => Side::Requester,
    };
    if let Some(qp) = card.qps.get_mut(Qpn(info.get(PageFaultInfo::FAULT_TOKEN)))
        && qp.endpoint.owner == input.function()
    {
        qp.resume(&mut card.core, side, info.get(PageFaultInfo::ERROR));
    }
    DONE
}
