//! The records that an mlx4 card shows to hooks, whose field names users type in rules and filters.

use super::abi::{
    BindSegment, ControlSegment, CqContext, Cqe, DatagramSegment, DevCap, EqContext, Eqe, EthStats,
    EventType, FastRegisterSegment, FlowRule, Hcr, IfStat, InitHca, MacEntry, MapEntry, Mgm,
    MptEntry, Opcode, PortGuid, Ptys, QpContext, QpMailbox, QpPath, QueryAdapter, QueryFw,
    QueryPort, RqpCalc, SetPort, SetPortGeneral, SrqContext, Status, UpdateQp, cqe_opcode,
    set_port,
};
use crate::hook::heads::{CompletionHead, WqeHead};
use crate::hook::{Kind, ObjectKind, Part, Subject, Vocabulary, mads};
use crate::layout::{Layout, Value, layout};
use crate::rdma::{DataSegment, RemoteAddressSegment};

pub static VOCABULARY: Vocabulary = Vocabulary {
    family: "mlx4",
    commands: &Opcode::NAMES,
    statuses: &Status::NAMES,
    card_parts,
    // The vendor's syndrome lies over a good completion's checksum.
    error_fields: [&[("opcode", cqe_opcode::ERROR as u64), ("vendor_syndrome", 0)]; 2],
    op_modifier: "op_modifier",
    qp_fields: &["number"],
    qp_events: &[
        "PATH_MIG",
        "COMM_EST",
        "SQ_DRAINED",
        "WQ_CATAS_ERROR",
        "PATH_MIG_FAILED",
        "WQ_INVAL_REQ_ERROR",
        "WQ_ACCESS_ERROR",
        "SRQ_QP_LAST_WQE",
    ],
    own_events: &[],
    object_of: |subject| subject.get("number").map(u32::from_bits),
    port_of,
    frees,
    keeps_what_is_used: false,
    job_fields: &["attribute"],
    reserved_lkey_field: "reserved_lkey",
    outlives_a_timeout: false,
};

layout! {
    /// The HCR, and whose object it names.
    CommandHead[29] {
        COMMAND: Opcode = word(0x18, 11, 0);
        MODIFIER: u32 = at(0x08);
        /// The object that the modifier names.
        NUMBER: u32 = wide(0x09, 3);
        OP_MODIFIER: u8 = word(0x18, 15, 12);
        TOKEN: u16 = at(0x14);
        IN_PARAM: u64 = at(0x00);
        OUT_PARAM: u64 = at(0x0c);
        STATUS: Status = at(0x18);
        FUNCTION: u8 = at(28);
    }

    EventHead[3] {
        EVENT: EventType = at(0);
        EQN: u8 = at(1);
        FUNCTION: u8 = at(2);
    }

    /// A mailbox whose fields have no names here.
    Opaque[0x100] {}
}

const QP: &[Part] = &[
    Part::at::<QpMailbox>("mailbox", 0),
    Part::at::<QpContext>("qp", QpMailbox::CONTEXT),
    Part::at::<QpPath>("path", QpMailbox::CONTEXT + QpContext::PRIMARY_PATH),
    Part::at::<QpPath>("alt_path", QpMailbox::CONTEXT + QpContext::ALTERNATE_PATH),
];

const WQE: &[Part] = &[
    Part::head::<WqeHead>(),
    Part::at::<ControlSegment>("control", 0),
    Part::at::<RemoteAddressSegment>("remote", 0),
    Part::at::<DatagramSegment>("datagram", 0),
    Part::at::<BindSegment>("bind", 0),
    Part::at::<FastRegisterSegment>("fast_register", 0),
    Part::at::<DataSegment>("sge", 0),
];

fn one<L: Layout>(name: &'static str) -> Vec<Part> {
    vec![Part::at::<L>(name, 0)]
}

/// What is in a command's input mailbox. MAD_IFC's also depends on the MAD.
pub fn inbox(command: &Hcr) -> Vec<Part> {
    use Opcode as O;
    let op_modifier = command.get(Hcr::OP_MODIFIER);
    match command.get(Hcr::OPCODE) {
        O::InitHca => one::<InitHca>("hca"),
        O::MapFa | O::MapIcm | O::MapIcmAux => one::<MapEntry>("first_entry"),
        O::SetPort if op_modifier == 0 => one::<SetPort>("settings"),
        O::SetPort => match command.get(Hcr::SETTING) {
            set_port::GENERAL => one::<SetPortGeneral>("general"),
            set_port::RQP_CALC => one::<RqpCalc>("a0"),
            set_port::MAC_TABLE => one::<MacEntry>("first_mac"),
            _ => Vec::new(),
        },
        O::UpdateQp => vec![
            Part::at::<UpdateQp>("update", 0),
            Part::at::<QpPath>("path", UpdateQp::CONTEXT + QpContext::PRIMARY_PATH),
        ],
        O::AccessReg => one::<Ptys>("ptys"),
        O::Sw2HwMpt => one::<MptEntry>("mpt"),
        O::Sw2HwEq => one::<EqContext>("eq"),
        O::Sw2HwCq | O::ModifyCq => one::<CqContext>("cq"),
        O::Sw2HwSrq => one::<SrqContext>("srq"),
        O::WriteMcg => one::<Mgm>("mgm"),
        O::FlowAttach => one::<FlowRule>("flow"),
        O::MadIfc => vec![mads::HEADER],
        O::Rst2InitQp
        | O::Init2InitQp
        | O::Init2RtrQp
        | O::Rtr2RtsQp
        | O::Rts2RtsQp
        | O::SqErr2RtsQp
        | O::Rts2SqdQp
        | O::Sqd2RtsQp
        | O::Sqd2SqdQp => QP.to_vec(),
        _ => Vec::new(),
    }
}

pub fn outbox(command: &Hcr) -> Vec<Part> {
    use Opcode as O;
    let op_modifier = command.get(Hcr::OP_MODIFIER);
    match command.get(Hcr::OPCODE) {
        O::QueryFw => one::<QueryFw>("fw"),
        O::QueryDevCap => one::<DevCap>("dev_cap"),
        O::QueryPort => one::<QueryPort>("port"),
        O::QueryAdapter => one::<QueryAdapter>("adapter"),
        O::QueryHca => one::<InitHca>("hca"),
        O::ModStatCfg if op_modifier != 0 => one::<PortGuid>("guid"),
        O::Hw2SwMpt if op_modifier == 0 => one::<MptEntry>("mpt"),
        O::QuerySrq => one::<SrqContext>("srq"),
        O::QueryQp => QP.to_vec(),
        O::QueryIfStat => one::<IfStat>("counter"),
        O::ReadMcg => one::<Mgm>("mgm"),
        O::DumpEthStats => one::<EthStats>("statistics"),
        O::AccessReg => one::<Ptys>("ptys"),
        O::MadIfc => vec![mads::HEADER],
        O::DiagRprt
        | O::QueryMpt
        | O::QueryEq
        | O::QueryCq
        | O::QueryFunc
        | O::ConfigDev
        | O::GetOpReq => one::<Opaque>("outbox"),
        _ => Vec::new(),
    }
}

pub fn cqe(cqe: &Cqe) -> Part {
    Part::at::<Cqe>("cqe", 0).showing(match (cqe.get(Cqe::OPCODE), cqe.get(Cqe::IS_SEND)) {
        (cqe_opcode::ERROR, _) => &["QPN", "WQE_INDEX", "OPCODE", "SYNDROME", "VENDOR_SYNDROME"],
        (_, true) => &["QPN", "WQE_INDEX", "OPCODE", "BYTE_COUNT"],
        (_, false) => &[
            "QPN",
            "WQE_INDEX",
            "OPCODE",
            "BYTE_COUNT",
            "IMMEDIATE",
            "GRH",
            "SOURCE_QPN",
            "SL",
            "SLID",
            "TAGGED",
            "IP_OK",
            "L4_OK",
        ],
    })
}

pub fn eqe(eqe: &Eqe) -> Part {
    Part::at::<Eqe>("eqe", 0).showing(match (eqe.get(Eqe::TYPE), eqe.get(Eqe::SUBTYPE)) {
        (EventType::Command, _) => &["TOKEN", "STATUS", "OUT_PARAM"],
        (EventType::CommChannel, _) => &["FUNCTIONS"],
        (EventType::CqError, _) => &["NUMBER", "STATUS"],
        (EventType::PortChange, _) => &["SUBTYPE", "PORT"],
        (EventType::PortManagementChange, Eqe::PORT_INFO) => &[
            "SUBTYPE",
            "MANAGED_PORT",
            "CHANGED",
            "LID",
            "SM_LID",
            "SM_SL",
            "GID_PREFIX",
        ],
        (EventType::PortManagementChange, _) => &["SUBTYPE", "MANAGED_PORT", "CHANGED", "BLOCK"],
        _ => &["NUMBER"],
    })
}

fn card_parts(kind: Kind, opcodes: &[u64]) -> Vec<Part> {
    let mailboxes = |mailbox: fn(&Hcr) -> Vec<Part>| {
        let all = Opcode::NAMES.iter().map(|&(_, opcode)| opcode);
        let chosen = all
            .filter(|opcode| opcodes.is_empty() || opcodes.contains(opcode))
            .map(Opcode::from_bits);
        let mut parts = vec![Part::head::<CommandHead>()];
        for opcode in chosen {
            for (op_modifier, setting) in [(0, 0), (1, 0), (1, 1), (1, 2), (2, 0)] {
                let command = Hcr::default()
                    .with(Hcr::OPCODE, opcode)
                    .with(Hcr::OP_MODIFIER, op_modifier)
                    .with(Hcr::SETTING, setting);
                parts.extend(mailbox(&command));
            }
            parts.extend(mads::possible().filter(|_| opcode == Opcode::MadIfc));
        }
        parts
    };
    match kind {
        Kind::Command => mailboxes(inbox),
        Kind::Reply => mailboxes(outbox),
        Kind::Wqe => WQE.to_vec(),
        Kind::Completion => vec![Part::head::<CompletionHead>(), Part::at::<Cqe>("cqe", 0)],
        Kind::Event => vec![Part::head::<EventHead>(), Part::at::<Eqe>("eqe", 0)],
        Kind::Interrupt | Kind::Packet | Kind::Mad | Kind::Retry | Kind::Flow => Vec::new(),
    }
}

fn port_of(subject: &Subject) -> Option<u8> {
    use Opcode as O;
    match Opcode::from_bits(subject.get("command")?) {
        O::InitPort | O::ClosePort | O::SetPort | O::QueryPort | O::MadIfc => {
            subject.get("modifier").map(u8::from_bits)
        }
        _ => None,
    }
}

fn frees(opcode: u64) -> Option<ObjectKind> {
    Some(match Opcode::from_bits(opcode) {
        Opcode::ToRstQp => ObjectKind::Qp,
        Opcode::Hw2SwSrq => ObjectKind::Srq,
        Opcode::Hw2SwCq => ObjectKind::Cq,
        Opcode::Hw2SwEq => ObjectKind::Eq,
        Opcode::Hw2SwMpt => ObjectKind::Mpt,
        Opcode::UnmapIcm => ObjectKind::Icm,
        // A card that is still open refuses UNMAP_FA.
        Opcode::UnmapFa | Opcode::CloseHca => ObjectKind::FirmwareArea,
        _ => return None,
    })
}
