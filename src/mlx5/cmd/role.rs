//! What each command does to which kind of object.

use super::Input;
use crate::layout::Layout;
use crate::mlx5::ifc::{
    DestroyFlowGroupIn, FlowCounterNumber, FlowEntryIn, FlowTableIn, Opcode, QpNumber,
    QueryFlowCounterIn, Status,
};
use crate::rdma::ObjectKind;

use {ObjectKind as K, Opcode as O};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The object's number is in its output. The others have it in their input.
    Makes,
    Names,
    Frees,
}

pub fn role(opcode: Opcode) -> Option<(Role, ObjectKind)> {
    use Role::*;
    Some(match opcode {
        O::CreateQp | O::CreateDct | O::CreateSq | O::CreateRq => (Makes, K::Qp),
        O::Rst2InitQp
        | O::Init2InitQp
        | O::Init2RtrQp
        | O::Rtr2RtsQp
        | O::Rts2RtsQp
        | O::SqErr2RtsQp
        | O::SqdRtsQp
        | O::ToErrQp
        | O::ToRstQp
        | O::QueryQp
        | O::DrainDct
        | O::QueryDct
        | O::ModifySq
        | O::QuerySq
        | O::ModifyRq
        | O::QueryRq
        | O::AttachToMcg
        | O::DetachFromMcg => (Names, K::Qp),
        O::DestroyQp | O::DestroyDct | O::DestroySq | O::DestroyRq => (Frees, K::Qp),
        O::CreateRmp | O::CreateXrcSrq | O::CreateXrq => (Makes, K::Srq),
        O::ModifyRmp | O::QueryRmp | O::ArmXrcSrq | O::QueryXrcSrq | O::ArmRq | O::QueryXrq => {
            (Names, K::Srq)
        }
        O::DestroyRmp | O::DestroyXrcSrq | O::DestroyXrq => (Frees, K::Srq),
        O::CreateCq => (Makes, K::Cq),
        O::ModifyCq | O::QueryCq => (Names, K::Cq),
        O::DestroyCq => (Frees, K::Cq),
        O::CreateEq => (Makes, K::Eq),
        O::DestroyEq => (Frees, K::Eq),
        O::CreateMkey => (Makes, K::Mkey),
        O::QueryMkey => (Names, K::Mkey),
        O::DestroyMkey => (Frees, K::Mkey),
        O::AllocPd => (Makes, K::Pd),
        O::DeallocPd => (Frees, K::Pd),
        O::AllocXrcd => (Makes, K::Xrcd),
        O::DeallocXrcd => (Frees, K::Xrcd),
        O::AllocUar => (Makes, K::Uar),
        O::DeallocUar => (Frees, K::Uar),
        O::AllocQCounter => (Makes, K::CounterSet),
        O::QueryQCounter => (Names, K::CounterSet),
        O::DeallocQCounter => (Frees, K::CounterSet),
        O::AllocMemic => (Makes, K::DeviceMemory),
        O::DeallocMemic => (Frees, K::DeviceMemory),
        O::CreatePsv => (Makes, K::Psv),
        O::DestroyPsv => (Frees, K::Psv),
        O::CreateUctx => (Makes, K::UserContext),
        O::DestroyUctx => (Frees, K::UserContext),
        O::CreateUmem => (Makes, K::Umem),
        O::DestroyUmem => (Frees, K::Umem),
        O::AllocTransportDomain => (Makes, K::TransportDomain),
        O::DeallocTransportDomain => (Frees, K::TransportDomain),
        O::CreateTis => (Makes, K::Tis),
        O::ModifyTis | O::QueryTis => (Names, K::Tis),
        O::DestroyTis => (Frees, K::Tis),
        O::CreateTir => (Makes, K::Tir),
        O::ModifyTir | O::QueryTir => (Names, K::Tir),
        O::DestroyTir => (Frees, K::Tir),
        O::CreateRqt => (Makes, K::Rqt),
        O::ModifyRqt => (Names, K::Rqt),
        O::DestroyRqt => (Frees, K::Rqt),
        O::CreateFlowTable => (Makes, K::FlowTable),
        O::ModifyFlowTable | O::SetFlowTableRoot => (Names, K::FlowTable),
        O::DestroyFlowTable => (Frees, K::FlowTable),
        O::CreateFlowGroup => (Makes, K::FlowGroup),
        O::DestroyFlowGroup => (Frees, K::FlowGroup),
        O::SetFlowTableEntry => (Names, K::FlowEntry),
        O::DeleteFlowTableEntry => (Frees, K::FlowEntry),
        O::AllocFlowCounter => (Makes, K::FlowCounter),
        O::QueryFlowCounter => (Names, K::FlowCounter),
        O::DeallocFlowCounter => (Frees, K::FlowCounter),
        O::AllocModifyHeaderContext => (Makes, K::ModifyHeader),
        O::DeallocModifyHeaderContext => (Frees, K::ModifyHeader),
        _ => return None,
    })
}

/// The number in a command's input or output.
pub(super) fn number_in(bytes: &[u8], kind: ObjectKind) -> u32 {
    let number = QpNumber(*bytes.first_chunk().unwrap_or(&[0; _])).get(QpNumber::QPN);
    match kind {
        K::Eq | K::CounterSet => number & 0xff,
        K::FlowCounter | K::ModifyHeader => {
            FlowCounterNumber(*bytes.first_chunk().unwrap_or(&[0; _]))
                .get(FlowCounterNumber::FLOW_COUNTER_ID)
        }
        _ => number,
    }
}

/// That of the object which a command names.
pub(super) fn number_named(input: &Input, kind: ObjectKind) -> Result<u32, Status> {
    Ok(match kind {
        K::FlowTable => input.record::<FlowTableIn>()?.get(FlowTableIn::TABLE_ID),
        K::FlowGroup => (input.record::<DestroyFlowGroupIn>()?).get(DestroyFlowGroupIn::GROUP_ID),
        K::FlowEntry => input.record::<FlowEntryIn>()?.get(FlowEntryIn::FLOW_INDEX),
        K::FlowCounter if input.opcode() == O::QueryFlowCounter => input
            .record::<QueryFlowCounterIn>()?
            .get(QueryFlowCounterIn::FLOW_COUNTER_ID),
        _ => number_in(input.bytes(), kind),
    })
}
