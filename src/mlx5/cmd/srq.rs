//! Commands for shared receive queues: plain ones, which the card calls RMPs, those of XRC, and XRQs,
//! which match tags.

use std::ops::RangeInclusive;

use super::checker::require_unused;
use super::mailbox::Output;
use super::{DONE, Input, Outcome};
use crate::ib::{Cqn, Pd, Srqn, Xrcd};
use crate::layout::Layout;
use crate::mlx5::buffer::{Placement, QueueBuffer};
use crate::mlx5::ifc::{
    ArmRqIn, ArmXrcSrqIn, CreateRmpIn, KERNEL_UID, ModifyRmpIn, Opcode, QueryRmpOut, RmpNumber,
    Rmpc, Status, TagTopology, Wq, WqType, XrcSrqBox, XrcSrqc, XrqBox, Xrqc,
};
use crate::mlx5::objects::Share;
use crate::mlx5::vhca::{own_cq, own_srq};
use crate::mlx5::{Card, Core, Mlx5};
use crate::rdma::{ObjectKind, Srq, SrqAttrs, TagList, Used};

/// From a link and one entry, to a link and 32 rounded up.
const LOG_STRIDES: RangeInclusive<u8> = 5..=10;

/// What the SRQ was created with.
pub enum SrqContext {
    Plain(Wq),
    Xrc(XrcSrqc),
    /// The share is for its tags.
    Xrq(Box<(Xrqc, Wq, Share)>),
}

impl SrqContext {
    #[inline]
    pub fn user_index(&self) -> u32 {
        match self {
            Self::Plain(_) => 0,
            Self::Xrc(context) => context.get(XrcSrqc::USER_INDEX),
            Self::Xrq(own) => own.0.get(Xrqc::USER_INDEX),
        }
    }

    pub fn is_xrc(&self) -> bool {
        matches!(self, Self::Xrc(_))
    }

    /// Each kind has its own commands.
    fn takes(&self, opcode: Opcode) -> bool {
        use Opcode as O;
        match self {
            Self::Plain(_) => matches!(opcode, O::ModifyRmp | O::QueryRmp | O::DestroyRmp),
            Self::Xrc(_) => matches!(opcode, O::ArmXrcSrq | O::QueryXrcSrq | O::DestroyXrcSrq),
            Self::Xrq(_) => matches!(opcode, O::ArmRq | O::QueryXrq | O::DestroyXrq),
        }
    }
}

struct Queue {
    place: Placement,
    log_size: u8,
    log_stride: u8,
    attrs: SrqAttrs,
}

impl Queue {
    /// From a `wq` that lies at `offset` in the input.
    fn of(context: &Wq, offset: usize) -> Result<Self, Status> {
        Ok(Self {
            place: Placement::of_wq(context, offset)?,
            log_size: context.get(Wq::LOG_WQ_SZ),
            log_stride: context.get(Wq::LOG_WQ_STRIDE),
            attrs: SrqAttrs {
                pd: Pd(context.get(Wq::PD)),
                // No context can name this domain, so no XRC request reaches the queue.
                xrcd: Xrcd(u32::MAX),
                cq: Cqn(0),
                limit: context.get(Wq::LWM),
                is_cyclic: match context.get(Wq::WQ_TYPE) {
                    kind @ (WqType::Linked | WqType::Cyclic) => kind == WqType::Cyclic,
                    _ => return Err(Status::BadParam),
                },
            },
        })
    }
}

fn create(
    core: &mut Core,
    input: &Input,
    queue: &Queue,
    context: SrqContext,
    tags: Option<TagList>,
) -> Outcome {
    let Mlx5 {
        vhcas,
        numbers,
        capabilities,
        ..
    } = &mut core.adapter;
    let objects = &vhcas[input.function()].objects;
    if queue.log_size > capabilities.limits.log_max_srq_sz
        || !LOG_STRIDES.contains(&queue.log_stride)
    {
        return Err(Status::BadParam);
    }
    objects
        .users
        .require(input.uid(), ObjectKind::Pd, queue.attrs.pd.0)?;
    objects.pds.require(queue.attrs.pd.0)?;
    let (ring, record) = QueueBuffer::one_ring(
        input,
        &queue.place,
        (queue.log_size, queue.log_stride),
        objects,
    )?;
    let srqn = Srqn(
        numbers
            .srqs
            .pick(|srqn| core.srqs.get(Srqn(srqn)).is_some())?,
    );
    let mut srq = Srq::new(srqn, queue.attrs, ring, record, context);
    srq.tags = tags.map(Box::new);
    core.srqs.insert(srqn, srq);
    Ok(Output::of(
        &RmpNumber::default().with(RmpNumber::RMPN, srqn.0),
    ))
}

pub fn create_rmp(core: &mut Core, input: &Input) -> Outcome {
    const WQ: usize = CreateRmpIn::CTX + Rmpc::WQ;
    let context: Wq = input.nested(WQ)?;
    if input
        .nested::<Rmpc>(CreateRmpIn::CTX)?
        .get(Rmpc::BASIC_CYCLIC_RCV_WQE)
    {
        return Err(Status::BadParam);
    }
    create(
        core,
        input,
        &Queue::of(&context, WQ)?,
        SrqContext::Plain(context),
        None,
    )
}

pub fn create_xrq(core: &mut Core, input: &Input) -> Outcome {
    const WQ: usize = XrqBox::XRQ_CONTEXT + Xrqc::WQ;
    const TAG_MATCHING: u8 = 1;
    let (context, wq): (Xrqc, Wq) = (input.nested(XrqBox::XRQ_CONTEXT)?, input.nested(WQ)?);
    let topology: TagTopology = context.part(Xrqc::TAG_MATCHING_TOPOLOGY_CONTEXT);
    let (log_tags, adapter) = (
        topology.get(TagTopology::LOG_MATCHING_LIST_SZ),
        &core.adapter,
    );
    if context.get(Xrqc::TOPOLOGY) != TAG_MATCHING
        || context.get(Xrqc::OFFLOAD) > adapter.capabilities.caps.rndv_offload_rc.into()
        || log_tags > adapter.capabilities.limits.log_tag_matching_list_sz
    {
        return Err(Status::BadParam);
    }
    let mut queue = Queue::of(&wq, WQ)?;
    queue.attrs.cq = Cqn(context.get(Xrqc::CQN));
    adapter.vhcas[input.function()].objects.users.require(
        input.uid(),
        ObjectKind::Cq,
        queue.attrs.cq.0,
    )?;
    let share = adapter.vhcas[input.function()]
        .objects
        .quota
        .take(TagList::BYTES_EACH << log_tags)?;
    own_cq(core, input.function(), queue.attrs.cq)?;
    let context = SrqContext::Xrq(Box::new((context, wq, share)));
    create(
        core,
        input,
        &queue,
        context,
        Some(TagList::new(1 << log_tags)),
    )
}

pub fn create_xrc(core: &mut Core, input: &Input) -> Outcome {
    use XrcSrqc as C;
    let context: C = input.nested(XrcSrqBox::XRC_SRQ_CONTEXT_ENTRY)?;
    // No header says where a program would name its umems. The kernel makes every such SRQ as its own.
    if input.uid() != KERNEL_UID || context.get(C::DBR_UMEM_VALID) {
        return Err(Status::BadParam);
    }
    let [high, low] =
        [C::DB_RECORD_ADDR_H, C::DB_RECORD_ADDR_L].map(|half| u64::from(context.get(half)));
    let queue = Queue {
        place: Placement {
            log_page_size: context.get(C::LOG_PAGE_SIZE),
            page_offset: context.get(C::PAGE_OFFSET),
            list: XrcSrqBox::PAS,
            record: high << 32 | low << 2,
            umems: None,
        },
        log_size: context.get(C::LOG_XRC_SRQ_SIZE),
        log_stride: context.get(C::LOG_RQ_STRIDE) + 4,
        attrs: SrqAttrs {
            pd: Pd(context.get(C::PD)),
            xrcd: Xrcd(context.get(C::XRCD)),
            cq: Cqn(context.get(C::CQN)),
            limit: context.get(C::LWM),
            is_cyclic: false,
        },
    };
    core.adapter.vhcas[input.function()]
        .objects
        .xrcds
        .require(queue.attrs.xrcd.0)?;
    own_cq(core, input.function(), queue.attrs.cq)?;
    create(core, input, &queue, SrqContext::Xrc(context), None)
}

/// Commands for all kinds have the number in the same place.
fn srqn(input: &Input) -> Result<Srqn, Status> {
    Ok(Srqn(input.record::<RmpNumber>()?.get(RmpNumber::RMPN)))
}

fn named<'a>(core: &'a mut Core, input: &Input) -> Result<&'a mut Srq<Mlx5>, Status> {
    let srq = own_srq(core, input.function(), srqn(input)?).ok();
    srq.filter(|srq| srq.card.takes(input.opcode()))
        .ok_or(Status::BadResource)
}

pub fn modify_rmp(core: &mut Core, input: &Input) -> Outcome {
    let (command, srq) = (input.record::<ModifyRmpIn>()?, named(core, input)?);
    if command.get(ModifyRmpIn::BITMASK) & 1 != 0 {
        srq.attrs.limit = command.part::<Wq>(ModifyRmpIn::CTX + Rmpc::WQ).get(Wq::LWM);
    }
    DONE
}

pub fn arm_xrc(core: &mut Core, input: &Input) -> Outcome {
    named(core, input)?.attrs.limit = input.record::<ArmXrcSrqIn>()?.get(ArmXrcSrqIn::LWM);
    DONE
}

pub fn arm_xrq(core: &mut Core, input: &Input) -> Outcome {
    named(core, input)?.attrs.limit = input.record::<ArmRqIn>()?.get(ArmRqIn::LWM);
    DONE
}

pub fn query_xrq(core: &mut Core, input: &Input) -> Outcome {
    use TagTopology as T;
    let srq = named(core, input)?;
    let (SrqContext::Xrq(own), Some(tags)) = (&srq.card, &srq.tags) else {
        return Err(Status::BadResource);
    };
    let mut context = own.0.with(Xrqc::STATE, srq.has_failed().into());
    let topology = (context.part::<T>(Xrqc::TAG_MATCHING_TOPOLOGY_CONTEXT))
        .with(T::APPEND_NEXT_INDEX, tags.next_index())
        .with(T::HW_PHASE_CNT, tags.unexpected())
        .with(T::SW_PHASE_CNT, tags.handled());
    context.put(Xrqc::TAG_MATCHING_TOPOLOGY_CONTEXT, &topology);
    Ok(Output::default().with(XrqBox::XRQ_CONTEXT, &context).with(
        XrqBox::XRQ_CONTEXT + Xrqc::WQ,
        &own.1.with(Wq::LWM, srq.attrs.limit),
    ))
}

pub fn query_rmp(core: &mut Core, input: &Input) -> Outcome {
    let srq = own_srq(core, input.function(), srqn(input)?)?;
    let SrqContext::Plain(context) = srq.card else {
        return Err(Status::BadResource);
    };
    let state = if srq.has_failed() {
        Rmpc::ERROR
    } else {
        Rmpc::READY
    };
    Ok(Output::default()
        .with(
            QueryRmpOut::RMP_CONTEXT,
            &Rmpc::default().with(Rmpc::STATE, state),
        )
        .with(
            QueryRmpOut::RMP_CONTEXT + Rmpc::WQ,
            &context.with(Wq::LWM, srq.attrs.limit),
        ))
}

pub fn query_xrc(core: &mut Core, input: &Input) -> Outcome {
    let srq = own_srq(core, input.function(), srqn(input)?)?;
    let SrqContext::Xrc(context) = srq.card else {
        return Err(Status::BadResource);
    };
    let context = context
        .with(XrcSrqc::LWM, srq.attrs.limit)
        .with(XrcSrqc::STATE, XrcSrqc::ERROR * u8::from(srq.has_failed()));
    Ok(Output::default().with(XrcSrqBox::XRC_SRQ_CONTEXT_ENTRY, &context))
}

pub fn destroy(card: &mut Card, input: &Input) -> Outcome {
    let (srqn, core) = (srqn(input)?, &mut card.core);
    named(core, input)?;
    let user = card
        .qps
        .user_of(Used::Srq(srqn))
        .map(|qpn| (ObjectKind::Qp, qpn.0));
    require_unused(core, input, (ObjectKind::Srq, srqn.0), user)?;
    core.srqs.remove(srqn)?;
    DONE
}
