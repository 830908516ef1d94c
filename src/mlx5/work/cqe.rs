//! Encoding completions.

use super::frames;
use super::tags::TAG_MATCHING;
use crate::hook::Part;
use crate::ib::{Eth, Headers, Protocol, Syndrome, Trailer};
use crate::layout::{Field, Layout};
use crate::mlx5::ifc::{Cqe, CqeOpcode, Qpc, ServiceType};
use crate::mlx5::{Core, Endpoint, PORT};
use crate::packet::Payload;
use crate::packet::ip::Ip;
use crate::rdma::{Arrival, Completion, CqEntry, Entry, Outcome, Received, vendor_syndrome};

/// The user index of an object whose CQEs are to carry the SRQ's number, as those of version 0 do.
const NO_USER_INDEX: u32 = 0xff_ffff;

impl Entry for Cqe {
    const OWNER: u8 = 1;

    fn as_part(&self) -> Part {
        Part::at::<Self>("cqe", 0).showing(match self.get(Self::OPCODE) {
            CqeOpcode::SendError | CqeOpcode::ReceiveError => &[
                "QPN",
                "WQE_COUNTER",
                "OPCODE",
                "SYNDROME",
                "VENDOR_SYNDROME",
            ],
            CqeOpcode::Sent => &["QPN", "WQE_COUNTER", "OPCODE", "WQE_OPCODE", "BYTE_CNT"],
            CqeOpcode::SignatureError => &[
                "QPN",
                "OPCODE",
                "MKEY",
                "SIG_SYNDROME",
                "DOMAIN",
                "ERR_OFFSET",
            ],
            _ if self.get(Self::L2_OK) => &[
                "WQE_COUNTER",
                "WQE_ID",
                "OPCODE",
                "FRAME_BYTES",
                "STRIDES",
                "FILLER",
                "FLOW_TAG",
                "RSS_HASH_RESULT",
                "CHECK_SUM",
                "L3_OK",
                "L4_OK",
                "VLAN_STRIPPED",
                "VLAN_INFO",
            ],
            _ if self.get(Self::APP) == TAG_MATCHING => &[
                "QPN",
                "WQE_COUNTER",
                "OPCODE",
                "BYTE_CNT",
                "APP_OP",
                "APP_INFO",
            ],
            _ => &[
                "QPN",
                "WQE_COUNTER",
                "OPCODE",
                "BYTE_CNT",
                "IMMEDIATE",
                "GRH",
                "SOURCE_QPN",
                "SL",
                "SLID",
            ],
        })
    }
}

impl CqEntry for Cqe {
    const VENDOR_SYNDROME_FIELD: Field<Self, u8> = Self::VENDOR_SYNDROME;

    fn is_send(&self) -> bool {
        matches!(
            self.get(Self::OPCODE),
            CqeOpcode::Sent | CqeOpcode::SendError
        )
    }

    fn syndrome(&self) -> Option<Syndrome> {
        let is_error = matches!(
            self.get(Self::OPCODE),
            CqeOpcode::SendError | CqeOpcode::ReceiveError
        );
        is_error.then(|| self.get(Self::SYNDROME))
    }

    fn flushed(self) -> Self {
        let opcode = match self.is_send() {
            true => CqeOpcode::SendError,
            false => CqeOpcode::ReceiveError,
        };
        failed(self, opcode, Syndrome::Flush)
    }
}

/// The syndromes lie where the timestamp would.
fn failed(cqe: Cqe, opcode: CqeOpcode, syndrome: Syndrome) -> Cqe {
    cqe.with(Cqe::OPCODE, opcode)
        .with(Cqe::TIMESTAMP, 0)
        .with(Cqe::SYNDROME, syndrome)
        .with(Cqe::VENDOR_SYNDROME, vendor_syndrome(syndrome))
}

#[inline(always)]
pub fn encode(core: &Core, qp: &Endpoint, completion: &Completion) -> Cqe {
    let cqe = Cqe::default()
        .with(Cqe::QPN, qp.qpn.0)
        .with(Cqe::SRQN, user_index(core, qp, completion))
        .with(Cqe::WQE_COUNTER, completion.index)
        .with(Cqe::TIMESTAMP, core.clock());
    match completion.outcome {
        Outcome::Sent { opcode, len } => cqe.with(Cqe::WQE_OPCODE, opcode).with(Cqe::BYTE_CNT, len),
        Outcome::SendFailed { opcode, syndrome } => failed(
            cqe.with(Cqe::WQE_OPCODE, opcode),
            CqeOpcode::SendError,
            syndrome,
        ),
        Outcome::Received(ref message) => received(core, qp, cqe, message),
        // A striding queue's driver finds the WQE by this.
        Outcome::ReceiveFailed(syndrome) if qp.card.service() == ServiceType::Rq => failed(
            cqe.with(Cqe::WQE_ID, completion.index),
            CqeOpcode::ReceiveError,
            syndrome,
        ),
        Outcome::ReceiveFailed(syndrome) => failed(cqe, CqeOpcode::ReceiveError, syndrome),
    }
}

/// What the provider finds the queue by. An XRC receive belongs to its SRQ, not to the QP.
#[inline(always)]
fn user_index(core: &Core, qp: &Endpoint, completion: &Completion) -> u32 {
    let xrc_srq = completion
        .srq
        .filter(|_| qp.card.service() == ServiceType::Xrc);
    let index = match xrc_srq.and_then(|srqn| core.srqs.get(srqn)) {
        Some(srq) => srq.card.user_index(),
        None => qp.card.current().get(Qpc::USER_INDEX),
    };
    match index {
        NO_USER_INDEX => completion.srq.map_or(0, |srqn| srqn.0),
        _ => index,
    }
}

#[inline(always)]
pub(super) fn received(core: &Core, qp: &Endpoint, cqe: Cqe, message: &Received) -> Cqe {
    let headers = &message.packet.headers;
    let cqe = cqe
        .with(Cqe::BYTE_CNT, message.len)
        .with(Cqe::SLID, headers.lrh.slid)
        .with(Cqe::SL, headers.lrh.sl);
    let (cqe, (opcode, immediate)) = match message.arrival {
        Arrival::Message { is_write, trailer } => (
            cqe.with(Cqe::SOURCE_QPN, qp.attrs.remote_qpn.0),
            match trailer {
                Trailer::Immediate(data) if is_write => (CqeOpcode::WriteWithImmediate, data),
                Trailer::Immediate(data) => (CqeOpcode::SendWithImmediate, data),
                Trailer::Invalidate(key) => (CqeOpcode::SendWithInvalidate, key),
                Trailer::None => (CqeOpcode::Send, 0),
            },
        ),
        Arrival::Datagram {
            immediate,
            pkey_index,
            path_bits,
        } => (
            (match qp.card.has_offloads() {
                true => with_checksums(cqe, &message.packet.payload),
                false => cqe,
            })
            .with(Cqe::SOURCE_QPN, headers.deth.src_qp)
            .with(Cqe::GRH, headers.grh.is_some())
            .with(Cqe::ML_PATH, path_bits),
            match immediate {
                Some(data) => (CqeOpcode::SendWithImmediate, data),
                None => (
                    CqeOpcode::Send,
                    core.ports.node[PORT].pkey(pkey_index).0.into(),
                ),
            },
        ),
        Arrival::Frame(raw, strides) => return frames::received(cqe, raw, strides),
    };
    let cqe = (headers.eth.as_ref()).map_or(cqe, |eth| with_roce_header(cqe, eth, headers));
    cqe.with(Cqe::OPCODE, opcode)
        .with(Cqe::IMMEDIATE, immediate)
}

/// The CM finds its own GID by the VLAN and the kind of header (`ib_init_ah_attr_from_wc`).
#[inline(never)]
fn with_roce_header(cqe: Cqe, eth: &Eth, headers: &Headers) -> Cqe {
    let l3_type = match (eth.protocol, headers.grh.and_then(|grh| grh.dgid().ipv4())) {
        (Protocol::RoceV2 { .. }, None) => 1,
        (Protocol::RoceV2 { .. }, Some(_)) => 2,
        _ => 0,
    };
    cqe.with(Cqe::ROCE_L3_TYPE, l3_type)
        .with(Cqe::VLAN_STRIPPED, eth.vlan.is_some())
        .with(Cqe::VLAN_INFO, eth.vlan.unwrap_or(0))
}

/// Tells the driver which checksums it need not check (`handle_responder`).
#[inline(never)]
fn with_checksums(cqe: Cqe, payload: &Payload) -> Cqe {
    let Some(ip) = Ip::in_datagram(payload) else {
        return cqe;
    };
    let l4_sum = ip.protocol.map(|protocol| ip.l4_sum(payload, protocol));
    cqe.with(Cqe::L3_OK, !ip.is_v4 || ip.header_sum() == [0; 2])
        .with(Cqe::L4_OK, l4_sum == Some([0; 2]))
}
