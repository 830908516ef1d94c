//! Send WQEs, and the completions of all work.

pub mod cqe;
pub mod frames;
pub mod tags;

use super::ifc::{
    AddressVector, ControlSegment, EthSegment, GlobalAddress, PsvSegment, ServiceType, WqeOpcode,
    XrcSegment,
};
use super::mkey::umr::Umr;
use super::{Core, Endpoint, Mlx5};
use crate::hook::Subject;
use crate::ib::{AtomicOp, Gid, Key, Operation, Qpn, Reth, Srqn, Syndrome, Trailer};
use crate::layout::Layout;
use crate::rdma::{
    Address, DcPeer, Destination, Link, Loopback, Lso, Offloads, Op, RemoteAddressSegment,
    Segments, SendHead, SendWork, Wqe,
};

use {ControlSegment as C, WqeOpcode as O};

/// Work that stays inside the card.
pub enum Local<'a> {
    Nop,
    Umr(Umr<'a>),
    SetPsv(u32),
    Tags(tags::ListWork),
}

impl Local<'_> {
    pub fn run(&self, core: &mut Core, qp: &mut Endpoint) -> Result<(), Syndrome> {
        match self {
            Self::Nop => Ok(()),
            Self::Umr(umr) => umr.run(core, &qp.accessor(), qp.card.service() == ServiceType::Umr),
            // The UMR before it has given the signature key the same seed and tags.
            Self::SetPsv(number) if core.adapter.vhcas[qp.owner].objects.psvs.has(*number) => {
                Ok(())
            }
            Self::SetPsv(_) => Err(Syndrome::LocalQpOperation),
            Self::Tags(work) => work.run(core, qp),
        }
    }
}

#[inline(always)]
pub fn head(control: &[u8; 16]) -> SendHead {
    let control = ControlSegment(*control);
    SendHead {
        size: 16 * u32::from(control.get(C::DS)),
        opcode: control.get(C::OPCODE).0,
        signalled: control.get(C::SIGNALLED),
        solicited: control.get(C::SOLICITED),
        // A UMR always waits for the WQEs before it, and they for it, so the small fence needs no more.
        fence: control.get(C::FENCE) > 1,
    }
}

#[inline(always)]
pub fn decode<'a>(qp: &Endpoint, wqe: &Wqe<'a>) -> Result<SendWork<'a, Mlx5>, Syndrome> {
    use ServiceType as S;
    let (control, mut segments) = (ControlSegment(*wqe.control), wqe.segments);
    let (opcode, service) = (control.get(C::OPCODE), qp.card.service());
    let (immediate, is_reliable) = (
        control.get(C::IMMEDIATE),
        matches!(service, S::Rc | S::Xrc | S::Dci),
    );
    let (mut xrc_srq, link) = (Srqn(0), qp.card.link());
    if service == S::Xrc && !matches!(opcode, O::Nop) {
        xrc_srq = Srqn(segments.take::<XrcSegment>()?.get(XrcSegment::XRC_SRQN));
    } else if service == S::Dci && !matches!(opcode, O::Nop) {
        dc_peer(link, &mut segments)?;
    }
    let op = match (opcode, service) {
        _ if wqe.head.size == 0 => return Err(Syndrome::LocalQpOperation),
        (O::Nop, _) => {
            segments = Segments::default();
            Op::Local(Local::Nop)
        }
        (O::Umr, S::Sq) if !frames::takes_umrs(qp) => return Err(Syndrome::LocalQpOperation),
        (O::Umr, S::Rc | S::Uc | S::Xrc | S::Umr | S::Sq) => Op::Local(Local::Umr(Umr::decode(
            Key(immediate),
            std::mem::take(&mut segments),
        )?)),
        (_, S::Sq) => return frames::decode(qp, opcode, segments),
        (O::SetPsv, S::Rc) => {
            let segment: PsvSegment = std::mem::take(&mut segments).take()?;
            Op::Local(Local::SetPsv(segment.get(PsvSegment::PSV_NUM)))
        }
        (O::TagMatching, S::Rc) => Op::Local(Local::Tags(tags::ListWork::decode(std::mem::take(
            &mut segments,
        ))?)),
        (_, S::Ud) if qp.card.has_offloads() => Op::Datagram(
            destination(link, &mut segments)?,
            offloads(opcode, &mut segments)?,
        ),
        (O::Send | O::SendWithImmediate, S::Ud | S::Qp0 | S::Qp1) => {
            Op::Datagram(destination(link, &mut segments)?, Offloads::default())
        }
        (_, S::Ud | S::Qp0 | S::Qp1 | S::Umr) => return Err(Syndrome::LocalQpOperation),
        (O::Send | O::SendWithImmediate, _) => Op::Connected(Operation::Send, Reth::default()),
        (O::SendWithInvalidate, _) if is_reliable => {
            Op::Connected(Operation::Send, Reth::default())
        }
        (O::Write | O::WriteWithImmediate, _) => {
            Op::Connected(Operation::Write, segments.take_reth()?)
        }
        (O::Read, _) if is_reliable => Op::Connected(Operation::ReadRequest, segments.take_reth()?),
        (O::CompareSwap | O::FetchAdd | O::MaskedCompareSwap | O::MaskedFetchAdd, _)
            if is_reliable =>
        {
            let reth = segments.take_reth()?;
            Op::Connected(Operation::Atomic(atomic(&control, &mut segments)?), reth)
        }
        _ => return Err(Syndrome::LocalQpOperation),
    };
    let trailer = match opcode {
        O::SendWithImmediate | O::WriteWithImmediate => Trailer::Immediate(immediate),
        O::SendWithInvalidate => Trailer::Invalidate(immediate),
        _ => Trailer::None,
    };
    SendWork::new(&qp.attrs, op, trailer, xrc_srq, segments.into_data())
}

/// The op modifier of a masked atomic may give the size of its operands, and only eight is offered.
fn atomic(control: &ControlSegment, segments: &mut Segments) -> Result<AtomicOp, Syndrome> {
    let has_eight_bytes = matches!(control.get(C::OPMOD), 0 | C::EXTENDED_ATOMIC_8B);
    match control.get(C::OPCODE) {
        O::CompareSwap => segments.take_compare_swap(false),
        O::FetchAdd => segments.take_fetch_add(false),
        O::MaskedCompareSwap if has_eight_bytes => segments.take_compare_swap(true),
        O::MaskedFetchAdd if has_eight_bytes => segments.take_fetch_add(true),
        _ => Err(Syndrome::LocalQpOperation),
    }
}

/// Every WQE of a QP with offloads has these segments after its address vector.
#[inline(never)]
fn offloads<'a>(opcode: WqeOpcode, segments: &mut Segments<'a>) -> Result<Offloads<'a>, Syndrome> {
    use EthSegment as E;
    let _padding: [u8; 16] = segments.take()?;
    let segment: E = segments.take()?;
    let header = segments.take_padded(segment.get(E::INLINE_HDR_SZ).into())?;
    let lso = match (opcode, segment.get(E::MSS).into()) {
        (O::Lso, mss @ 1..) => Some(Lso { mss, header }),
        (O::Send | O::SendWithImmediate, _) if header.is_empty() => None,
        _ => return Err(Syndrome::LocalQpOperation),
    };
    Ok(Offloads {
        lso,
        ip_checksum: segment.get(E::L3_CSUM),
        l4_checksum: segment.get(E::L4_CSUM),
    })
}

/// Takes the address vector that starts each request of a DC initiator.
#[inline(never)]
pub fn dc_peer(link: Link, segments: &mut Segments) -> Result<DcPeer, Syndrome> {
    let key = { *segments }
        .take::<AddressVector>()?
        .get(AddressVector::DC_KEY);
    let Destination { address, qpn, .. } = destination(link, segments)?;
    Ok(DcPeer { address, qpn, key })
}

/// The port and the P_Key are the QP's.
#[inline(never)]
fn destination(link: Link, segments: &mut Segments) -> Result<Destination, Syndrome> {
    use {AddressVector as A, GlobalAddress as G};
    let vector: A = segments.take()?;
    let global = match vector.get(A::EXTENDED) {
        true => segments.take()?,
        false => G::default(),
    };
    Ok(Destination {
        address: Address {
            dlid: vector.get(A::RLID),
            sl: vector.get(if link == Link::Eth {
                A::ETH_PRIO
            } else {
                A::SL
            }),
            path_bits: vector.get(A::MLID),
            has_grh: global.get(G::GRH),
            gid_index: global.get(G::GID_INDEX),
            hop_limit: global.get(G::HOP_LIMIT),
            tclass_flow_label: u32::from(global.get(G::TCLASS)) << 20 | global.get(G::FLOW_LABEL),
            dgid: Gid {
                prefix: global.get(G::RGID_PREFIX),
                guid: global.get(G::RGID_GUID),
            },
            dmac: global.get(G::RMAC),
            udp_port: vector.get(A::UDP_SPORT),
        },
        qpn: Qpn(vector.get(A::DQP)),
        qkey: vector.get(A::QKEY),
        port: None,
        loopback: Loopback::ByAddress,
        vlan: None,
    })
}

/// Adds a WQE's leading segments to what hooks see.
pub fn show(subject: &mut Subject, wqe: &Wqe, work: Option<&SendWork<Mlx5>>) {
    subject.push("control", &ControlSegment(*wqe.control));
    match work.map(|work| &work.op) {
        Some(Op::Connected(Operation::Send, _)) => {}
        Some(Op::Connected(_, reth)) => {
            let segment = RemoteAddressSegment::default()
                .with(RemoteAddressSegment::ADDRESS, reth.address)
                .with(RemoteAddressSegment::RKEY, reth.rkey);
            subject.push("remote", &segment);
        }
        Some(Op::Datagram(..)) => {
            let mut segments = wqe.segments;
            let vector: AddressVector = segments.take().unwrap_or_default();
            subject.push("av", &vector);
            if vector.get(AddressVector::EXTENDED) {
                subject.push(
                    "global",
                    &segments.take::<GlobalAddress>().unwrap_or_default(),
                );
            }
        }
        Some(Op::Prebuilt(_) | Op::EachPrebuilt(_)) => {
            subject.push(
                "eth",
                &{ wqe.segments }.take::<EthSegment>().unwrap_or_default(),
            );
        }
        Some(Op::Local(Local::Umr(umr))) => {
            subject.push("umr", &umr.segment);
            subject.push("mkc", &umr.context);
        }
        Some(Op::Local(Local::Tags(work))) => subject.push("tm", &work.segment),
        _ => {}
    }
}
