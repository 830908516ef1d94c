//! Encoding a completion.

use crate::hook::Part;
use crate::ib::{Cqn, Syndrome, Trailer};
use crate::layout::{Field, Layout};
use crate::mlx4::abi::{CqContext, Cqe, InitHca, QpPath, cqe_opcode};
use crate::mlx4::{Core, Endpoint, vocabulary};
use crate::packet::Payload;
use crate::packet::ip::{Ip, TCP};
use crate::rdma::{
    Arrival, Completion, CqEntry, Entry, Outcome, Received, Service, vendor_syndrome,
};

impl Entry for Cqe {
    const OWNER: u8 = 0x80;

    fn as_part(&self) -> Part {
        vocabulary::cqe(self)
    }
}

impl CqEntry for Cqe {
    const VENDOR_SYNDROME_FIELD: Field<Self, u8> = Self::VENDOR_SYNDROME;

    fn is_send(&self) -> bool {
        self.get(Self::IS_SEND)
    }

    fn syndrome(&self) -> Option<Syndrome> {
        (self.get(Self::OPCODE) == cqe_opcode::ERROR).then(|| self.get(Self::SYNDROME))
    }

    fn flushed(self) -> Self {
        failed(self, Syndrome::Flush)
    }
}

fn failed(cqe: Cqe, syndrome: Syndrome) -> Cqe {
    cqe.with(Cqe::OPCODE, cqe_opcode::ERROR)
        .with(Cqe::SYNDROME, syndrome)
        .with(Cqe::VENDOR_SYNDROME, vendor_syndrome(syndrome))
}

#[inline(always)]
pub fn encode(core: &Core, qp: &Endpoint, cqn: Cqn, completion: &Completion) -> Cqe {
    let send = Cqe::default().with(Cqe::IS_SEND, true);
    let mut cqe = match completion.outcome {
        Outcome::Sent { opcode, len } => send.with(Cqe::OPCODE, opcode).with(Cqe::BYTE_COUNT, len),
        Outcome::SendFailed { syndrome, .. } => failed(send, syndrome),
        Outcome::Received(ref received) => for_receive(success(core, qp, received), qp, completion),
        Outcome::ReceiveFailed(syndrome) => {
            for_receive(failed(Cqe::default(), syndrome), qp, completion)
        }
    };
    cqe.set(Cqe::WQE_INDEX, completion.index);
    cqe.set(Cqe::QPN, qp.qpn.0);
    if (core.cqs.get(cqn)).is_some_and(|cq| cq.card.get(CqContext::TIMESTAMPS)) {
        let clock = core.clock();
        cqe.set(Cqe::TIMESTAMP_HIGH, clock >> 16);
        cqe.set(Cqe::TIMESTAMP_LOW, clock);
    }
    cqe
}

/// What every receive's CQE gets, good or bad.
#[inline(always)]
fn for_receive(mut cqe: Cqe, qp: &Endpoint, completion: &Completion) -> Cqe {
    if let (Some(srqn), Service::Xrc) = (completion.srq, qp.attrs.service) {
        cqe.set(Cqe::SOURCE_QPN, srqn.0);
    }
    match qp.card.path().get(QpPath::HIDE_VLAN) {
        true => cqe.with(Cqe::TAGGED, false).with(Cqe::VLAN, 0),
        false => cqe,
    }
}

#[inline(always)]
fn success(
    core: &Core,
    qp: &Endpoint,
    &Received {
        packet,
        len,
        ref arrival,
    }: &Received,
) -> Cqe {
    let headers = &packet.headers;
    let with = |(opcode, immediate)| {
        Cqe::default()
            .with(Cqe::OPCODE, opcode)
            .with(Cqe::IMMEDIATE, immediate)
            .with(Cqe::BYTE_COUNT, len)
    };
    match *arrival {
        Arrival::Message { is_write, trailer } => with(match trailer {
            Trailer::Immediate(data) if is_write => (cqe_opcode::WRITE_WITH_IMMEDIATE, data),
            Trailer::Immediate(data) => (cqe_opcode::SEND_WITH_IMMEDIATE, data),
            Trailer::Invalidate(key) => (cqe_opcode::SEND_WITH_INVALIDATE, key),
            Trailer::None => (cqe_opcode::SEND, qp.attrs.path.pkey_index.into()),
        })
        .with(Cqe::SOURCE_QPN, qp.attrs.remote_qpn.0)
        .with_source(headers),
        Arrival::Datagram {
            immediate,
            pkey_index,
            path_bits,
        } => {
            let mut cqe = with(match immediate {
                Some(data) => (cqe_opcode::SEND_WITH_IMMEDIATE, data),
                None => (cqe_opcode::SEND, pkey_index.into()),
            })
            .with(Cqe::GRH, headers.grh.is_some())
            .with(Cqe::PATH_BITS, path_bits)
            .with(Cqe::SOURCE_QPN, headers.deth.src_qp)
            .with_source(headers);
            // On Ethernet, the source's MAC is where the checksums' status would be.
            if core.adapter.setup.get(InitHca::IPOIB_CHECKSUM)
                && headers.eth.is_none()
                && let Some(ip) = Ip::in_datagram(&packet.payload)
            {
                verify_checksums(&packet.payload, &ip, &mut cqe);
            }
            cqe
        }
        Arrival::Frame(raw, _) => {
            let vlan = headers.eth.and_then(|eth| eth.vlan);
            let mut cqe = with((cqe_opcode::SEND, raw.marks.hash))
                .with(Cqe::TAGGED, vlan.is_some())
                .with(Cqe::VLAN, vlan.unwrap_or(0));
            if let Some(ip) = &raw.frame.ip {
                verify_checksums(&packet.payload, ip, &mut cqe);
            }
            cqe
        }
    }
}

/// Tells the driver which checksums it need not check (`mlx4_ib_ipoib_csum_ok`, `mlx4_en_process_rx_cq`).
fn verify_checksums(payload: &Payload, ip: &Ip, cqe: &mut Cqe) {
    let ip_ok = !ip.is_v4 || ip.header_sum() == [0; 2];
    cqe.set(if ip.is_v4 { Cqe::IPV4 } else { Cqe::IPV6 }, true);
    cqe.set(Cqe::IP_OK, ip_ok);
    if let Some(protocol) = ip.protocol {
        let sum = ip.l4_sum(payload, protocol);
        cqe.set(if protocol == TCP { Cqe::TCP } else { Cqe::UDP }, true);
        cqe.set(Cqe::L4_OK, ip_ok && sum == [0; 2]);
        cqe.set(Cqe::CHECKSUM, !u16::from_be_bytes(sum));
    }
}
