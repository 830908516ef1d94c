//! What each command does to which kind of object.

use crate::mlx5::ifc::Opcode;
use crate::rdma::ObjectKind;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The object's number is in its output. The others have it in their input.
    Makes,
    Names,
    Frees,
}

pub fn role(opcode: Opcode) -> Option<(Role, ObjectKind)> {
    use {ObjectKind as K, Opcode as O, Role::*};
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
