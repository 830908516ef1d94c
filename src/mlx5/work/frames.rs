//! The WQEs of an SQ, and the completions of an RQ.

use crate::ib::Syndrome;
use crate::layout::Layout;
use crate::mlx5::eswitch::LONGEST_FRAME;
use crate::mlx5::ifc::{Cqe, CqeOpcode, EthSegment, Sqc, WqeOpcode};
use crate::mlx5::nic::WorkQueue;
use crate::mlx5::{Core, Endpoint, Mlx5};
use crate::packet::Packet;
use crate::packet::ip::{Ip, TCP};
use crate::rdma::{Loopback, Lso, Offloads, Op, RawFrame, Segments, SendWork, Strides, Wqe};
use EthSegment as E;

const TCP_ACK: u16 = 0x10;

pub fn takes_umrs(qp: &Endpoint) -> bool {
    let queue = qp.card.work_queue.as_deref();
    matches!(queue, Some(WorkQueue::Send { context, .. }) if context.get(Sqc::REG_UMR))
}

/// The Ethernet segment, and the header that starts in its last two bytes.
#[inline(always)]
fn take_segment<'a>(segments: &mut Segments<'a>) -> Result<(EthSegment, &'a [u8]), Syndrome> {
    let segment: E = segments.take()?;
    Ok((
        segment,
        segments.take_padded(segment.get(E::INLINE_HDR_SZ).into())?,
    ))
}

#[inline(always)]
pub fn decode<'a>(
    qp: &Endpoint,
    opcode: WqeOpcode,
    mut segments: Segments<'a>,
) -> Result<SendWork<'a, Mlx5>, Syndrome> {
    let Some(&WorkQueue::Send {
        domain: Some(_),
        takes_multi_packet,
        ..
    }) = qp.card.work_queue.as_deref()
    else {
        return Err(Syndrome::LocalQpOperation);
    };
    let (segment, header) = take_segment(&mut segments)?;
    let mut offloads = Offloads {
        lso: None,
        ip_checksum: segment.get(E::L3_CSUM),
        l4_checksum: segment.get(E::L4_CSUM),
    };
    match (opcode, segment.get(E::MSS).into()) {
        (WqeOpcode::Send, _) => {}
        (WqeOpcode::Lso, mss @ 1..) => offloads.lso = Some(Lso { mss, header }),
        (WqeOpcode::MultiPacket, _) if takes_multi_packet && header.is_empty() => {
            return SendWork::of_segments(offloads, segments.into_data());
        }
        _ => return Err(Syndrome::LocalQpOperation),
    }
    let (op, data) = (Op::Prebuilt(offloads), segments.into_data());
    SendWork::new(&qp.attrs, op, Default::default(), Default::default(), data)
}

/// Makes a frame, or frame `number` of a large send.
#[inline(never)]
pub fn build(
    core: &mut Core,
    qp: &Endpoint,
    wqe: &Wqe,
    work: &SendWork<Mlx5>,
    number: u32,
    packet: &mut Packet,
) -> Result<Loopback, Syndrome> {
    let (payload, (_, header)) = (&mut packet.payload, take_segment(&mut { wqe.segments })?);
    if !header.is_empty() && work.op.offloads().lso.is_none() {
        payload.append(header);
    }
    let edits = work.gather_packet(core, &qp.accessor(), number, LONGEST_FRAME.into(), payload)?;
    edits.make_frame(None, packet)?;
    Ok(Loopback::ByAddress)
}

/// `cqe` has what every receive has. A frame's flow tag takes the place of the QP's number.
#[inline(never)]
pub fn received(cqe: Cqe, raw: &RawFrame, strides: Option<Strides>) -> Cqe {
    let (frame, marks) = (raw.frame, raw.marks);
    let mut cqe = cqe
        .with(Cqe::OPCODE, CqeOpcode::Send)
        .with(Cqe::L2_OK, true)
        .with(Cqe::FLOW_TAG, marks.flow_tag);
    if let Some(strides) = strides {
        cqe.set(Cqe::WQE_ID, cqe.get(Cqe::WQE_COUNTER));
        cqe.set(Cqe::WQE_COUNTER, strides.first);
        cqe.set(Cqe::STRIDES, strides.count);
        if strides.is_filler {
            return cqe.with(Cqe::FILLER, true);
        }
    }
    if let Some(tag) = frame.eth.vlan.filter(|_| !raw.keeps_tag) {
        cqe = cqe.with(Cqe::VLAN_STRIPPED, true).with(Cqe::VLAN_INFO, tag);
    }
    let Some(ip) = &frame.ip else {
        return cqe;
    };
    let sums = ip.sums(&frame.packet.payload);
    cqe.with(Cqe::RSS_HASH_RESULT, marks.hash)
        .with(Cqe::RSS_HASH_TYPE, marks.hash_type)
        .with(Cqe::CHECK_SUM, sums.whole)
        .with(Cqe::L3_HDR_TYPE, 1 + u8::from(ip.is_v4))
        .with(Cqe::L4_HDR_TYPE, l4_type(ip))
        .with(Cqe::IP_FRAG, ip.is_fragment)
        .with(Cqe::L3_OK, sums.is_l3_ok)
        .with(Cqe::L4_OK, sums.is_l4_ok)
}

fn l4_type(ip: &Ip) -> u8 {
    match ip.protocol {
        None => 0,
        Some(TCP) if ip.tcp_flags() & TCP_ACK == 0 => 1,
        Some(TCP) => 3 + u8::from(ip.has_tcp_data()),
        Some(_) => 2,
    }
}
