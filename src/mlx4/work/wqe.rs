//! Decoding a send WQE into the work that it asks for.

use super::LocalWork;
use crate::dma::DmaSpace;
use crate::hook::Subject;
use crate::ib::{AtomicOp, Gid, Key, Operation, Qpn, Reth, Srqn, Syndrome, Trailer};
use crate::layout::Layout;
use crate::mlx4::abi::{
    ControlSegment, DatagramSegment, InitHca, LocalInvalidateSegment, LsoSegment, WqeOpcode,
};
use crate::mlx4::eth::vport;
use crate::mlx4::memory::Tpt;
use crate::mlx4::{Core, Endpoint, Mlx4};
use crate::rdma::{
    Address, Destination, Link, Loopback, Lso, Offloads, Op, RemoteAddressSegment, Ring, Segments,
    SendWork, Service, Violation, Wqe,
};

/// In the address vector of a kernel QP.
const NO_VLAN: u16 = 0xffff;

/// The driver writes a WQE's owner bit last.
#[inline(always)]
pub fn is_posted(
    sq: &Ring<Tpt>,
    index: u32,
    space: &DmaSpace,
    address: u64,
) -> Result<bool, Violation> {
    Ok((space.acquire_be32(address)? >> 31 != 0) == sq.lap(index))
}

#[inline(always)]
pub fn decode<'a>(
    core: &Core,
    qp: &Endpoint,
    wqe: &Wqe<'a>,
) -> Result<SendWork<'a, Mlx4>, Syndrome> {
    use {Service as S, WqeOpcode as O};
    let (control, mut rest) = (ControlSegment(*wqe.control), wqe.segments);
    let (opcode, reliable) = (WqeOpcode(wqe.head.opcode), qp.is_reliable());
    let op = match (opcode, qp.attrs.service) {
        _ if wqe.head.size == 0 => return Err(Syndrome::LocalQpOperation),
        (O::Nop, _) => Op::Local(LocalWork::Nop),
        (O::Send | O::SendWithImmediate, S::Management) => Op::Prebuilt(Offloads::default()),
        (O::Send | O::SendWithImmediate | O::Lso, S::Ud) => {
            let to = destination(core, qp, &control, &rest.take()?);
            Op::Datagram(to, offloads(&control, &mut rest)?)
        }
        (O::Send | O::Lso, S::Raw) => Op::Prebuilt(offloads(&control, &mut rest)?),
        (_, S::Ud | S::Management | S::Raw) => return Err(Syndrome::LocalQpOperation),
        (O::Send | O::SendWithImmediate, _) => Op::Connected(Operation::Send, Reth::default()),
        (O::SendWithInvalidate, _) if reliable => Op::Connected(Operation::Send, Reth::default()),
        (O::Write | O::WriteWithImmediate, _) => Op::Connected(Operation::Write, rest.take_reth()?),
        (O::Read, _) if reliable => Op::Connected(Operation::ReadRequest, rest.take_reth()?),
        (O::CompareSwap | O::FetchAdd | O::MaskedCompareSwap | O::MaskedFetchAdd, _)
            if reliable =>
        {
            let reth = rest.take_reth()?;
            Op::Connected(Operation::Atomic(atomic(opcode, &mut rest)?), reth)
        }
        (O::BindWindow, _) => Op::Local(LocalWork::Bind(rest.take()?)),
        (O::FastRegister, _) => Op::Local(LocalWork::FastRegister(rest.take()?)),
        (O::LocalInvalidate, _) => {
            let segment: LocalInvalidateSegment = rest.take()?;
            Op::Local(LocalWork::Invalidate(Key(
                segment.get(LocalInvalidateSegment::KEY)
            )))
        }
        _ => return Err(Syndrome::LocalQpOperation),
    };
    let trailer = match opcode {
        O::SendWithImmediate | O::WriteWithImmediate => {
            Trailer::Immediate(control.get(ControlSegment::IMMEDIATE))
        }
        O::SendWithInvalidate => Trailer::Invalidate(control.get(ControlSegment::IMMEDIATE)),
        _ => Trailer::None,
    };
    let xrc_srq = Srqn(control.get(ControlSegment::XRC_SRQN));
    SendWork::new(&qp.attrs, op, trailer, xrc_srq, rest.into_data())
}

#[inline(always)]
fn destination(
    core: &Core,
    qp: &Endpoint,
    control: &ControlSegment,
    av: &DatagramSegment,
) -> Destination {
    use DatagramSegment as A;
    let is_ethernet = core.ports.link(qp.port()) == Link::Eth;
    // `create_iboe_ah` sets neither flag, and user space leaves junk where it has no tag.
    let is_tagged = match av.get(A::GRH) {
        true => av.get(A::TAGGED),
        false => av.get(A::VLAN) != NO_VLAN,
    };
    Destination {
        address: Address {
            dlid: av.get(A::DLID),
            sl: av.get(A::SL),
            path_bits: av.get(A::PATH_BITS),
            has_grh: av.get(A::GRH),
            gid_index: vport::source_gid(&qp.card.path(), av.get(A::GID_INDEX), is_ethernet),
            hop_limit: av.get(A::HOP_LIMIT),
            tclass_flow_label: av.get(A::TCLASS_FLOW_LABEL),
            dgid: Gid {
                prefix: av.get(A::DGID_PREFIX),
                guid: av.get(A::DGID_GUID),
            },
            dmac: av.get(A::DMAC),
            udp_port: 0,
        },
        qpn: Qpn(av.get(A::DEST_QP)),
        qkey: av.get(A::QKEY),
        port: (core.adapter.setup.get(InitHca::UD_AV_PORT_CHECK)).then(|| av.get(A::PORT)),
        loopback: Loopback::forced_if(
            av.get(A::FORCE_LOOPBACK) || control.get(ControlSegment::FORCE_LOOPBACK),
        ),
        vlan: is_tagged.then(|| av.get(A::VLAN)),
    }
}

#[inline(always)]
fn offloads<'a>(
    control: &ControlSegment,
    rest: &mut Segments<'a>,
) -> Result<Offloads<'a>, Syndrome> {
    let is_large = control.get(ControlSegment::OPCODE) == WqeOpcode::Lso;
    Ok(Offloads {
        lso: is_large.then(|| lso(rest)).transpose()?,
        ip_checksum: control.get(ControlSegment::IP_CHECKSUM),
        l4_checksum: control.get(ControlSegment::L4_CHECKSUM),
    })
}

#[inline(always)]
fn lso<'a>(rest: &mut Segments<'a>) -> Result<Lso<'a>, Syndrome> {
    let segment: LsoSegment = rest.take()?;
    let header = rest.take_padded(segment.get(LsoSegment::HEADER_SIZE).into())?;
    match segment.get(LsoSegment::MSS).into() {
        0 => Err(Syndrome::LocalQpOperation),
        mss => Ok(Lso { mss, header }),
    }
}

#[inline(always)]
fn atomic(opcode: WqeOpcode, rest: &mut Segments) -> Result<AtomicOp, Syndrome> {
    match opcode {
        WqeOpcode::FetchAdd => rest.take_fetch_add(false),
        WqeOpcode::MaskedFetchAdd => rest.take_fetch_add(true),
        _ => rest.take_compare_swap(opcode == WqeOpcode::MaskedCompareSwap),
    }
}

/// Adds the segments that come before the data to what hooks see.
pub fn show(subject: &mut Subject, wqe: &Wqe, work: Option<&SendWork<Mlx4>>) {
    subject.push("control", &ControlSegment(*wqe.control));
    match work.map(|work| &work.op) {
        Some(Op::Connected(operation, reth)) if *operation != Operation::Send => {
            let remote = RemoteAddressSegment::default()
                .with(RemoteAddressSegment::ADDRESS, reth.address)
                .with(RemoteAddressSegment::RKEY, reth.rkey);
            subject.push("remote", &remote);
        }
        Some(Op::Datagram(..)) => {
            let address: DatagramSegment = { wqe.segments }.take().unwrap_or_default();
            subject.push("datagram", &address);
        }
        Some(Op::Local(LocalWork::Bind(segment))) => subject.push("bind", segment),
        Some(Op::Local(LocalWork::FastRegister(segment))) => subject.push("fast_register", segment),
        _ => {}
    }
}
