//! Seeded packets of every opcode and form, to bytes and back.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use fastrand::Rng;

use super::encoded;
use crate::ib::*;
use crate::packet::Packet;

fn operation(rng: &mut Rng, transport: Transport) -> Operation {
    let [a, b, c, d] = [(); 4].map(|()| rng.u64(..));
    let ack = Aeth {
        syndrome: AckSyndrome::Ack,
        msn: rng.u32(..1 << 24),
    };
    let syndrome = [
        AckSyndrome::Ack,
        AckSyndrome::RnrNak(rng.u8(..32)),
        AckSyndrome::PsnSequenceError,
        AckSyndrome::InvalidRequest,
        AckSyndrome::RemoteAccessError,
        AckSyndrome::RemoteOperationalError,
    ][rng.usize(..6)];
    let all = [
        Operation::Send,
        Operation::Write,
        Operation::ReadRequest,
        Operation::ReadResponse(ack),
        Operation::Acknowledge(Aeth { syndrome, ..ack }),
        Operation::AtomicAcknowledge(ack, a),
        Operation::Atomic(AtomicOp::CompareSwap {
            compare: a,
            swap: b,
        }),
        Operation::Atomic(AtomicOp::FetchAdd { add: a }),
        Operation::Atomic(AtomicOp::MaskedFetchAdd {
            add: a,
            boundaries: b,
        }),
        Operation::Atomic(AtomicOp::MaskedCompareSwap {
            compare: a,
            swap: b,
            compare_mask: c,
            swap_mask: d,
        }),
    ];
    all[rng.usize(
        ..match transport {
            Transport::Ud => 1,
            Transport::Uc => 2,
            _ => all.len(),
        },
    )]
}

/// A whole message on InfiniBand, with only the headers that its operation has.
fn message(rng: &mut Rng) -> Packet {
    use Operation as O;
    let transport = [Transport::Rc, Transport::Uc, Transport::Ud, Transport::Xrc][rng.usize(..4)];
    let operation = operation(rng, transport);
    let mut packet = Packet {
        mtu: Mtu::from_code(rng.u8(1..=5)).unwrap(),
        ..Packet::default()
    };
    let headers = &mut packet.headers;
    headers.bth = Bth {
        transport,
        operation,
        first: true,
        last: true,
        solicited: rng.bool(),
        mig_req: rng.bool(),
        pkey: PKey(rng.u16(..)),
        dest_qp: rng.u32(..1 << 24),
        psn: Psn(rng.u32(..1 << 24)),
    };
    match (transport, operation) {
        (Transport::Ud, _) => (headers.deth.qkey, headers.deth.src_qp) = (rng.u32(..), 0xab_cdef),
        (Transport::Xrc, O::Send | O::Write | O::ReadRequest | O::Atomic(_)) => {
            headers.xrc_srq = rng.u32(..1 << 24);
        }
        _ => {}
    }
    if let O::Write | O::ReadRequest | O::Atomic(_) = operation {
        let is_atomic = matches!(operation, O::Atomic(_));
        headers.reth = Reth {
            address: rng.u64(..),
            rkey: rng.u32(..),
            len: if is_atomic { 8 } else { rng.u32(..) },
        };
    }
    headers.trailer = match (operation, rng.u8(..3)) {
        (O::Send | O::Write, 0) => Trailer::Immediate(rng.u32(..)),
        (O::Send, 1) if transport.is_reliable() => Trailer::Invalidate(rng.u32(..)),
        _ => Trailer::None,
    };
    if let O::Send | O::Write | O::ReadResponse(_) = operation {
        let packets = if transport == Transport::Ud { 1 } else { 3 };
        let most = [0, 4, packets * packet.mtu.bytes()][rng.usize(..3)];
        let bytes = packet.payload.make_owned();
        bytes.resize(rng.u32(..=most) as usize, 0);
        rng.fill(bytes);
    }
    packet
}

fn roce_message(rng: &mut Rng) -> Packet {
    let source_port = rng.u16(..);
    let protocol = [Protocol::RoceV1, Protocol::RoceV2 { source_port }][rng.usize(..2)];
    let is_ipv4 = rng.bool();
    let [sgid, dgid] = [(); 2].map(|()| match is_ipv4 {
        true => Ipv4Addr::from_bits(rng.u32(..)).into(),
        false => Gid {
            prefix: rng.u64(1..),
            guid: rng.u64(..),
        },
    });
    let flow_label = if is_ipv4 { 0 } else { rng.u32(..1 << 20) };
    let mut packet = message(rng);
    packet.headers.grh = Some(Grh::new(
        sgid,
        dgid,
        rng.u32(..256) << 20 | flow_label,
        rng.u8(..),
    ));
    packet.headers.eth = Some(Eth {
        dmac: rng.u64(..).into(),
        smac: rng.u64(..).into(),
        vlan: rng.bool().then(|| rng.u16(..)),
        protocol,
    });
    packet
}

#[test]
fn every_opcode_survives_ethernet() {
    let (mut rng, mut opcodes) = (Rng::with_seed(1), BTreeSet::new());
    for _ in 0..4000 {
        let run = roce_message(&mut rng);
        for mut sent in run.split() {
            let mut frame = encoded(&sent);
            assert_eq!(frame.len(), sent.wire_bytes() as usize);
            opcodes.insert(frame[sent.headers.route_bytes() as usize]);
            frame.resize(frame.len().max(64), 0);
            let mut got = Packet::from_frame(&frame).unwrap();
            assert!(frame.starts_with(&encoded(&got)));
            assert!(got.is_cut_for(run.mtu) && got.count() == 1);
            // The middle of a read has no AETH.
            if let Bth {
                operation: Operation::ReadResponse(aeth),
                first: false,
                last: false,
                ..
            } = &mut sent.headers.bth
            {
                aeth.msn = 0;
            }
            got.headers.verbatim = None;
            assert_eq!(got.headers, sent.headers);
            assert_eq!(got.payload.make_owned(), sent.payload.make_owned());
        }
    }
    let reliable = |base: u8| (0..=0x14).chain([0x16, 0x17]).map(move |code| base + code);
    let want = reliable(0).chain(0x20..=0x2b).chain([0x64, 0x65]);
    let want = want.chain(reliable(0xa0)).chain([0xd3, 0xd4, 0xf3, 0xf4]);
    assert_eq!(opcodes, want.collect());
}

#[test]
fn infiniband_has_the_same_transport_bytes_and_an_lrh_that_counts_them() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..500 {
        let mut packet = roce_message(&mut rng).part(0..1);
        let frame = encoded(&packet).split_off(packet.headers.route_bytes() as usize);
        (packet.headers.eth, packet.headers.grh) =
            (None, packet.headers.grh.filter(|_| rng.bool()));
        let bytes = encoded(&packet);
        let words = u32::from(u16::from_be_bytes([bytes[4], bytes[5]]));
        assert_eq!(words * 4, packet.wire_bytes());
        let route = packet.headers.route_bytes() as usize;
        assert_eq!(bytes[route..bytes.len() - 6], frame[..frame.len() - 4]);
    }
}

#[test]
fn a_long_message_asks_for_acks_on_the_way_and_at_its_end() {
    let mut run = super::write(None, None);
    run.payload.make_owned().resize(40 * 256, 0);
    let asks = run.split().filter(|one| encoded(one)[8 + 8] == 0x80);
    assert!(asks.map(|one| one.headers.bth.psn.0).eq([0, 16, 32, 38]));
}

#[test]
fn hostile_frames_decode_to_something_that_encodes() {
    let (mut rng, mut outcomes) = (Rng::with_seed(3), BTreeSet::new());
    for _ in 0..20_000 {
        let packet = roce_message(&mut rng).part(0..1);
        let mut frame = encoded(&packet);
        let end = frame.len() - 4;
        for _ in 0..rng.usize(..4) {
            frame[rng.usize(12..end.min(100))] = rng.u8(..) >> rng.u8(..8);
        }
        // Few changes get past the ICRC, unless it is made right again.
        if let Some(eth) = packet
            .headers
            .eth
            .filter(|eth| eth.protocol == Protocol::RoceV1)
        {
            let mut covered = [&[0xff; 8], &frame[eth.header_bytes() as usize..end]].concat();
            covered[8] |= 0x0f;
            [9, 10, 11, 15, 52]
                .into_iter()
                .for_each(|at| covered[at] = 0xff);
            frame[end..].copy_from_slice(&crc32fast::hash(&covered).to_le_bytes());
        }
        if rng.u8(..4) == 0 {
            frame.truncate(rng.usize(..end.min(100)));
        }
        let got = Packet::from_frame(&frame);
        outcomes.insert(got.as_ref().map(|got| got.headers.is_plain_frame()));
        let Some(got) = got else { continue };
        let again = encoded(&got);
        assert_eq!(again.len(), got.wire_bytes() as usize);
        assert!(!got.headers.is_plain_frame() || again == frame);
    }
    assert_eq!(outcomes.len(), 3);
}
