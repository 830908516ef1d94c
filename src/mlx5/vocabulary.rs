//! The records that an mlx5 card shows to hooks, whose field names users type in rules and filters.

use zerocopy::FromBytes;

use super::cmd::{Role, role};
use super::flow;
#[allow(clippy::wildcard_imports, reason = "it names nearly every record")]
use super::ifc::*;
use crate::hook::heads::{CompletionHead, WqeHead};
use crate::hook::{Event, Kind, ObjectKind, Part, Subject, Vocabulary, mads};
use crate::ib::mad::Mad;
use crate::layout::{Value, layout};
use crate::rdma::{DataSegment, RemoteAddressSegment};

use Opcode as O;

pub static VOCABULARY: Vocabulary = Vocabulary {
    family: "mlx5",
    commands: &Opcode::NAMES,
    statuses: &Status::NAMES,
    card_parts,
    // The vendor's syndrome lies over a good completion's timestamp.
    error_fields: [
        &[
            ("opcode", CqeOpcode::ReceiveError.0 as u64),
            ("vendor_syndrome", 0),
        ],
        &[
            ("opcode", CqeOpcode::SendError.0 as u64),
            ("vendor_syndrome", 0),
        ],
    ],
    op_modifier: "op_mod",
    qp_fields: &["number"],
    qp_events: &[
        "PATH_MIG",
        "COMM_EST",
        "SQ_DRAINED",
        "WQ_CATAS_ERROR",
        "PATH_MIG_FAILED",
        "WQ_INVAL_REQ_ERROR",
        "WQ_ACCESS_ERROR",
        "SRQ_LAST_WQE",
        "PAGE_FAULT",
        "DCT_DRAINED",
    ],
    own_events: &[
        Event::PageRequest,
        Event::PageReturn,
        Event::HealthSyndrome,
        Event::HealthStall,
        Event::HealthOk,
        Event::PageFault,
        Event::PageFaultError,
        Event::SpoilBlock,
    ],
    object_of,
    port_of: |_| None,
    frees,
    keeps_what_is_used: true,
    job_fields: &["attribute", "register_id", "mkc_free", "table_type"],
    reserved_lkey_field: "rlky",
    outlives_a_timeout: true,
};

layout! {
    /// The first 16 bytes of the input, and how the command fared.
    CommandHead[24] {
        COMMAND: Opcode = at(0);
        /// The user context that it is for. The kernel's own is 0.
        UID: u16 = at(2);
        OP_MOD: u16 = at(6);
        /// The object that the command names, or in a reply the one that it has made.
        NUMBER: u32 = wide(9, 3);
        SLOT: u8 = at(16);
        TOKEN: u8 = at(17);
        STATUS: Status = at(18);
        SYNDROME: u32 = at(20);
        FUNCTION: u8 = at(19);
    }

    EventHead[3] {
        EVENT: EventType = at(0);
        EQN: u8 = at(1);
        FUNCTION: u8 = at(2);
    }
}

/// CREATE_QP, QUERY_QP and the transitions all have the context in one place.
const QPC: [Part; 3] = [
    Part::at::<Qpc>("qpc", QpBox::QPC),
    Part::at::<Ads>("path", QpBox::QPC + Qpc::PRIMARY_ADDRESS_PATH),
    Part::at::<Ads>("alt_path", QpBox::QPC + Qpc::SECONDARY_ADDRESS_PATH),
];
const CQC: Part = Part::at::<Cqc>("cqc", CqBox::CQ_CONTEXT);
const MKC: Part = Part::at::<Mkc>("mkc", CreateMkeyIn::MEMORY_KEY_MKEY_ENTRY);
const WQ: Part = Part::at::<Wq>("wq", CreateRmpIn::CTX + Rmpc::WQ);
const XRC_SRQC: Part = Part::at::<XrcSrqc>("xrc_srqc", XrcSrqBox::XRC_SRQ_CONTEXT_ENTRY);
const XRQC: [Part; 2] = [
    Part::at::<Xrqc>("xrqc", XrqBox::XRQ_CONTEXT),
    Part::at::<Wq>("wq", XrqBox::XRQ_CONTEXT + Xrqc::WQ),
];
const DCTC: Part = Part::at::<Dctc>("dctc", DctBox::DCT_CONTEXT_ENTRY);
const HCA_CAP: Part = Part::at::<HcaCap>("cmd_hca_cap", HcaCapBox::CAPABILITY);

const HCA_VPORT: Part =
    Part::at::<HcaVportContext>("hca_vport_context", HcaVportBox::HCA_VPORT_CONTEXT);
const SQC: Part = Part::at::<Sqc>("sqc", NicBox::CTX);
const RQC: Part = Part::at::<Rqc>("rqc", NicBox::CTX);
const QUEUE: Part = Part::at::<Wq>("wq", NicBox::CTX + Sqc::WQ);
const TIRC: Part = Part::at::<Tirc>("tirc", NicBox::CTX);
const TISC: Part = Part::at::<Tisc>("tisc", NicBox::CTX);
const RQTC: Part = Part::at::<Rqtc>("rqtc", NicBox::CTX);
const TABLE: Part =
    Part::at::<FlowTableContext>("flow_table_context", CreateFlowTableIn::FLOW_TABLE_CONTEXT);
const ENTRY: [Part; 3] = [
    Part::at::<FlowEntryIn>("entry", 0),
    Part::at::<FlowContext>("flow_context", SetFteIn::FLOW_CONTEXT),
    Part::at::<OuterHeaders>("outer", SetFteIn::FLOW_CONTEXT + FlowContext::MATCH_VALUE),
];
const GROUP: [Part; 2] = [
    Part::at::<CreateFlowGroupIn>("group", 0),
    Part::at::<OuterHeaders>("outer", CreateFlowGroupIn::MATCH_CRITERIA),
];
const WQE: &[Part] = &[
    Part::head::<WqeHead>(),
    Part::at::<ControlSegment>("control", 0),
    Part::at::<RemoteAddressSegment>("remote", 0),
    Part::at::<AddressVector>("av", 0),
    Part::at::<GlobalAddress>("global", 0),
    Part::at::<EthSegment>("eth", 0),
    Part::at::<UmrSegment>("umr", 0),
    Part::at::<Mkc>("mkc", 0),
    Part::at::<TagSegment>("tm", 0),
    Part::at::<DataSegment>("sge", 0),
];

/// What is in a command's input. MAD_IFC's also depends on the MAD.
fn input(opcode: Opcode, op_mod: u16) -> Vec<Part> {
    macro_rules! own {
        ($record:ty $(, $more:expr)*) => { vec![Part::at::<$record>("in", 0) $(, $more)*] };
    }
    match opcode {
        O::SetHcaCap if op_mod >> 1 == cap_type::GENERAL => vec![HCA_CAP],
        O::TeardownHca => own!(TeardownHcaIn),
        O::ManagePages => own!(ManagePagesIn),
        O::AccessReg => own!(AccessRegisterIn),
        O::AttachToMcg | O::DetachFromMcg => own!(McgIn),
        O::DeallocQCounter => own!(CounterSetNumber),
        O::QueryQCounter => own!(QueryQCounterIn),
        O::DeallocPd => own!(PdNumber),
        O::DeallocUar => own!(UarNumber),
        O::DeallocXrcd => own!(XrcdNumber),
        O::CreateMkey => own!(CreateMkeyIn, MKC),
        O::QueryMkey | O::DestroyMkey => own!(MkeyNumber),
        O::CreateEq => vec![Part::at::<Eqc>("eqc", CreateEqIn::EQ_CONTEXT_ENTRY)],
        O::DestroyEq => own!(EqNumber),
        O::CreateCq => vec![CQC],
        O::ModifyCq => own!(ModifyCqIn, CQC),
        O::QueryCq | O::DestroyCq => own!(CqNumber),
        O::CreateRmp => vec![WQ],
        O::ModifyRmp => own!(ModifyRmpIn, WQ),
        O::QueryRmp | O::DestroyRmp => own!(RmpNumber),
        O::CreateXrcSrq => vec![XRC_SRQC],
        O::ArmXrcSrq => own!(ArmXrcSrqIn),
        O::QueryXrcSrq | O::DestroyXrcSrq => own!(XrcSrqNumber),
        O::CreateXrq => XRQC.to_vec(),
        O::ArmRq => own!(ArmRqIn),
        O::QueryXrq | O::DestroyXrq => own!(XrqNumber),
        O::CreateDct => vec![DCTC],
        O::DrainDct | O::QueryDct | O::DestroyDct => own!(DctNumber),
        O::PageFaultResume => vec![Part::at::<PageFaultInfo>(
            "in",
            PageFaultResumeIn::PAGE_FAULT_INFO,
        )],
        O::AllocMemic => own!(AllocMemicIn),
        O::DeallocMemic => own!(DeallocMemicIn),
        O::CreatePsv => own!(CreatePsvIn),
        O::DestroyPsv => own!(PsvNumber),
        O::DestroyUctx => own!(UctxNumber),
        O::CreateUmem => vec![Part::at::<Umem>("umem", CreateUmemIn::UMEM)],
        O::DestroyUmem => own!(UmemNumber),
        O::CreateQp => QPC.to_vec(),
        O::Rst2InitQp
        | O::Init2InitQp
        | O::Init2RtrQp
        | O::Rtr2RtsQp
        | O::Rts2RtsQp
        | O::SqdRtsQp
        | O::SqErr2RtsQp => {
            own!(ModifyQpIn, QPC[0], QPC[1], QPC[2])
        }
        O::ToErrQp | O::ToRstQp | O::QueryQp | O::DestroyQp => own!(QpNumber),
        O::EnableHca | O::DisableHca => own!(FunctionIn),
        O::QueryVportState | O::QueryVportCounter | O::QueryEswVportContext => own!(VportIn),
        O::ModifyVportState => own!(VportStateIn),
        O::QueryNicVportContext => own!(QueryNicVportIn),
        O::ModifyNicVportContext => own!(
            VportIn,
            Part::at::<NicVportContext>("nic_vport_context", ModifyNicVportIn::NIC_VPORT_CONTEXT),
            Part::at::<NicVportSelect>("field_select", ModifyNicVportIn::FIELD_SELECT)
        ),
        O::ModifyEswVportContext => own!(
            VportIn,
            Part::at::<EswVportContext>("esw_vport_context", EswVportBox::ESW_VPORT_CONTEXT)
        ),
        O::ModifyHcaVportContext => own!(VportIn, HCA_VPORT),
        O::SetRoceAddress => own!(
            RoceAddressIn,
            Part::at::<RoceAddress>("roce_address", RoceAddressIn::ROCE_ADDRESS)
        ),
        O::SetL2TableEntry | O::DeleteL2TableEntry => own!(L2EntryIn),
        O::CreateSq => vec![SQC, QUEUE],
        O::ModifySq => own!(ModifySqIn, SQC),
        O::QuerySq | O::DestroySq => own!(SqNumber),
        O::CreateRq => vec![RQC, QUEUE],
        O::ModifyRq => own!(ModifyRqIn, RQC),
        O::QueryRq | O::DestroyRq => own!(RqNumber),
        O::DeallocTransportDomain => own!(TransportDomainNumber),
        O::CreateTis => vec![TISC],
        O::ModifyTis => own!(ModifyTisIn, TISC),
        O::QueryTis | O::DestroyTis => own!(TisNumber),
        O::CreateTir => vec![TIRC],
        O::ModifyTir => own!(ModifyTirIn, TIRC),
        O::QueryTir | O::DestroyTir => own!(TirNumber),
        O::CreateRqt => vec![RQTC],
        O::ModifyRqt => own!(ModifyRqtIn, RQTC),
        O::DestroyRqt => own!(RqtNumber),
        O::CreateFlowTable => own!(CreateFlowTableIn, TABLE),
        O::ModifyFlowTable => own!(FlowTableIn, TABLE),
        O::SetFlowTableRoot | O::DestroyFlowTable => own!(FlowTableIn),
        O::CreateFlowGroup => own!(FlowTableIn, GROUP[0], GROUP[1]),
        O::DestroyFlowGroup => own!(FlowTableIn, Part::at::<DestroyFlowGroupIn>("group", 0)),
        O::SetFlowTableEntry => own!(FlowTableIn, ENTRY[0], ENTRY[1], ENTRY[2]),
        O::DeleteFlowTableEntry => own!(FlowTableIn, ENTRY[0]),
        O::QueryFlowCounter => own!(QueryFlowCounterIn),
        O::DeallocFlowCounter => own!(FlowCounterNumber),
        O::AllocModifyHeaderContext => own!(AllocModifyHeaderIn),
        O::DeallocModifyHeaderContext => own!(ModifyHeaderNumber),
        _ => Vec::new(),
    }
}

fn output(opcode: Opcode, op_mod: u16) -> Vec<Part> {
    macro_rules! own {
        ($record:ty) => {
            vec![Part::at::<$record>("out", 0)]
        };
    }
    match opcode {
        O::QueryHcaCap if op_mod >> 1 == cap_type::GENERAL => vec![HCA_CAP],
        O::QueryAdapter => vec![Part::at::<AdapterParameters>(
            "adapter",
            QueryAdapterOut::QUERY_ADAPTER_STRUCT,
        )],
        O::QueryHcaVportContext => vec![HCA_VPORT],
        O::QueryNicVportContext => vec![Part::at::<NicVportContext>(
            "nic_vport_context",
            QueryNicVportOut::NIC_VPORT_CONTEXT,
        )],
        O::QueryVportState => own!(VportStateOut),
        O::CreateSq => own!(SqNumber),
        O::QuerySq => vec![SQC, QUEUE],
        O::CreateRq => own!(RqNumber),
        O::QueryRq => vec![RQC, QUEUE],
        O::AllocTransportDomain => own!(TransportDomainNumber),
        O::CreateTis => own!(TisNumber),
        O::CreateTir => own!(TirNumber),
        O::QueryTir => vec![TIRC],
        O::CreateRqt => own!(RqtNumber),
        O::CreateFlowTable => own!(FlowTableNumber),
        O::CreateFlowGroup => own!(FlowGroupNumber),
        O::AllocFlowCounter => own!(FlowCounterNumber),
        O::AllocModifyHeaderContext => own!(ModifyHeaderNumber),
        O::QueryPages => own!(QueryPagesOut),
        O::ManagePages => own!(ManagePagesOut),
        O::AllocQCounter => own!(CounterSetNumber),
        O::QueryQCounter => own!(QCounters),
        O::AllocPd => own!(PdNumber),
        O::AllocUar => own!(UarNumber),
        O::AllocXrcd => own!(XrcdNumber),
        O::CreateMkey => own!(MkeyNumber),
        O::CreateEq => own!(EqNumber),
        O::CreateCq => own!(CqNumber),
        O::CreateRmp => own!(RmpNumber),
        O::CreateXrcSrq => own!(XrcSrqNumber),
        O::CreateQp => own!(QpNumber),
        O::CreateXrq => own!(XrqNumber),
        O::CreateDct => own!(DctNumber),
        O::AllocMemic => own!(AllocMemicOut),
        O::CreatePsv => own!(CreatePsvOut),
        O::CreateUctx => own!(UctxNumber),
        O::CreateUmem => own!(UmemNumber),
        O::QuerySpecialContexts => own!(SpecialContextsOut),
        O::QueryXrq => XRQC.to_vec(),
        O::QueryDct => vec![DCTC],
        O::QueryMkey => vec![MKC],
        O::QueryCq => vec![CQC],
        O::QueryRmp => vec![WQ],
        O::QueryXrcSrq => vec![XRC_SRQC],
        O::QueryQp => QPC.to_vec(),
        _ => Vec::new(),
    }
}

/// Where a subject's body starts in the input or the output. That of MAD_IFC is the MAD alone.
pub(super) fn body_offset(opcode: Opcode) -> usize {
    MadIfcIn::MAD * usize::from(opcode == O::MadIfc)
}

/// Adds those records of the input or the output that are there whole. A page list is left out.
pub(super) fn with_body(subject: Subject, opcode: Opcode, op_mod: u16, bytes: &[u8]) -> Subject {
    let body = bytes.get(body_offset(opcode)..).unwrap_or_default();
    let (subject, mut parts) = match subject.kind() {
        Kind::Reply => (subject, output(opcode, op_mod)),
        _ => (
            subject.showing(&[
                "COMMAND", "UID", "OP_MOD", "NUMBER", "SLOT", "TOKEN", "FUNCTION",
            ]),
            input(opcode, op_mod),
        ),
    };
    if opcode == O::MadIfc
        && let Ok((mad, _)) = Mad::read_from_prefix(body)
    {
        parts = mads::parts(&mad).collect();
    }
    parts.retain(|part| part.len <= body.len());
    let len = parts.iter().map(|part| part.len).max().unwrap_or(0);
    subject.with_body(&body[..len], parts)
}

/// A page fault in an SRQ's receive has that SRQ's number, but it is a QP that waits.
fn object_of(subject: &Subject) -> Option<u32> {
    let is_in_wqe = subject.title() == Some("PAGE_FAULT")
        && subject.get("fault") == Some(FaultSubtype::Wqe.0.into());
    subject
        .get(if is_in_wqe { "token" } else { "number" })
        .map(u32::from_bits)
}

fn frees(opcode: u64) -> Option<ObjectKind> {
    match Opcode::from_bits(opcode) {
        // After a teardown that has failed, the firmware goes on holding its pages.
        O::ManagePages | O::TeardownHca => Some(ObjectKind::FirmwarePage),
        opcode => role(opcode).and_then(|(role, kind)| (role == Role::Frees).then_some(kind)),
    }
}

fn card_parts(kind: Kind, opcodes: &[u64]) -> Vec<Part> {
    let of_commands = |records: fn(Opcode, u16) -> Vec<Part>| {
        let all = Opcode::NAMES.iter().map(|&(_, opcode)| opcode);
        let mut parts = vec![Part::head::<CommandHead>()];
        for opcode in all
            .filter(|own| opcodes.is_empty() || opcodes.contains(own))
            .map(Opcode::from_bits)
        {
            parts.extend(records(opcode, 0));
            parts.extend(mads::possible().filter(|_| opcode == O::MadIfc));
        }
        parts
    };
    match kind {
        Kind::Command => of_commands(input),
        Kind::Reply => of_commands(output),
        Kind::Wqe => WQE.to_vec(),
        Kind::Flow => flow::show::PARTS.to_vec(),
        Kind::Completion => vec![Part::head::<CompletionHead>(), Part::at::<Cqe>("cqe", 0)],
        Kind::Event => vec![Part::head::<EventHead>(), Part::at::<Eqe>("eqe", 0)],
        _ => Vec::new(),
    }
}
