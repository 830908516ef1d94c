//! What SQs and RQs do to frames.

use super::*;
use crate::hca::Dump;

use {EthSegment as E, WqeOpcode as W};

#[test]
fn a_frame_arrives_whole_and_a_short_one_padded() {
    let [mut sender, mut receiver] = link();
    let long = ethernet_frame(B, A.into(), 0x88b5, &pattern(2, 1500));
    let wqe = Wqe::frame(W::Send, E::default(), &long[..18]).and(&sender.stage(&long[18..]));
    assert_eq!(sender.queues.perform(wqe), OK);
    sender.send(&long[..17]);
    assert_eq!(
        receiver.frames(),
        [long.clone(), [&long[..17], &[0; 43]].concat()]
    );
    sender.send(&[&long[..], &[0; 5]].concat());
    assert_eq!(
        sender.queues.host.card(|card| card.dump(Dump::Counters))[0]["xmit_discards"],
        1
    );
}

#[test]
fn a_multi_packet_wqe_has_a_frame_in_each_segment_and_one_completion() {
    let [mut sender, mut receiver] = link();
    let frames = [60, 1000, 61]
        .map(|len| ethernet_frame(B, A.into(), 0x88b5, &pattern(len.into(), len - 14)));
    let first = sender.stage(&frames[..2].concat());
    let second = first
        .with(Sge::ADDRESS, first.get(Sge::ADDRESS) + 60)
        .with(Sge::BYTE_COUNT, 1000);
    let inline = [&(1u32 << 31 | 61).to_be_bytes(), &frames[2][..], &[0; 15]].concat();
    let wqe = Wqe::frame(W::MultiPacket, E::default(), &[])
        .and(&[first.with(Sge::BYTE_COUNT, 60), second]);
    assert_eq!(sender.queues.perform(wqe.and(&inline[..])), OK);
    assert_eq!(receiver.frames(), frames);
}

#[test]
fn checksums_are_inserted_and_each_cqe_has_the_sum_of_its_ip_packet() {
    let [mut sender, mut receiver] = link();
    for (v4, len) in [(true, 1), (false, 1), (true, 1001), (false, 1001)] {
        for l4 in [tcp(1, 0x10, &pattern(3, len)), udp(&pattern(3, len))] {
            let [bare, summed] =
                [false, true].map(|summed| ip_frame(&datagram(v4, 1, l4.clone(), summed)));
            let segment = E::default().with(E::L3_CSUM, true).with(E::L4_CSUM, true);
            let wqe = Wqe::frame(W::Send, segment, &[]).and(&sender.stage(&bare));
            assert_eq!(sender.queues.perform(wqe), OK);
            let mut broken = summed.clone();
            *broken.last_mut().unwrap() ^= 1;
            sender.send(&broken);
            let got = receiver.completed_frames();
            assert_eq!(got.len(), 2);
            for ((cqe, got), (want, is_good)) in got.iter().zip([(&summed, true), (&broken, false)])
            {
                assert_eq!(got[..want.len()], want[..]);
                assert_eq!((cqe.get(Cqe::L3_OK), cqe.get(Cqe::L4_OK)), (true, is_good));
                assert_eq!(
                    (!cqe.get(Cqe::CHECK_SUM)).to_be_bytes(),
                    crate::testing::ip::checksum(&[&want[14..]])
                );
            }
        }
    }
}

#[test]
fn a_large_send_becomes_tcp_segments_or_udp_datagrams() {
    let ([mut sender, mut receiver], data) = (link(), pattern(5, 2500));
    for (v4, is_tcp) in [(true, true), (false, true), (true, false), (false, false)] {
        let frame = |number: u8, flags, data: &[u8], summed| {
            let l4 = if is_tcp {
                tcp(100 + 1000 * u32::from(number), flags, data)
            } else {
                udp(data)
            };
            ip_frame(&datagram(v4, 1 + number, l4, summed))
        };
        let header = frame(0, 0x19, &data, false);
        let wqe = Wqe::frame(
            W::Lso,
            E::default().with(E::MSS, 1000),
            &header[..header.len() - data.len()],
        );
        assert_eq!(sender.queues.perform(wqe.and(&sender.stage(&data))), OK);
        let flags = (0..).zip([0x10, 0x10, 0x19]);
        let want = flags
            .zip(data.chunks(1000))
            .map(|((number, flags), data)| frame(number, flags, data, true));
        assert_eq!(receiver.frames(), Vec::from_iter(want));
    }
}

#[test]
fn only_an_outer_c_tag_is_stripped_and_only_on_request() {
    for (keeps, kind) in [(false, 0x8100), (true, 0x8100), (false, 0x88a8)] {
        let [left, right] = Host::ethernet();
        let mut receiver =
            Raw::empty(&right, |context, _| context.set(Rqc::VSD, keeps)).listening();
        receiver.queues.receive(&[receiver.slot(0)]);
        let frame = tagged(&frame_to(B), kind, 0xa005);
        Raw::new(&left).send(&frame);
        let ((cqe, got), is_stripped) = (
            receiver.completed_frames().remove(0),
            !keeps && kind == 0x8100,
        );
        assert_eq!(got, if is_stripped { frame_to(B) } else { frame });
        assert_eq!(
            cqe.get(Cqe::VLAN_STRIPPED).then(|| cqe.get(Cqe::VLAN_INFO)),
            is_stripped.then_some(0xa005)
        );
    }
}

#[test]
fn a_striding_queue_packs_frames_and_fills_what_is_too_little() {
    for kind in [WqType::CyclicStriding, WqType::LinkedStriding] {
        let [left, right] = Host::ethernet();
        // 8 strides of 512 bytes.
        let shape = |_: &mut Rqc, wq: &mut Wq| {
            *wq = wq
                .with(Wq::WQ_TYPE, kind)
                .with(Wq::LOG_WQE_NUM_OF_STRIDES, 10)
                .with(Wq::LOG_WQE_STRIDE_SIZE, 3);
        };
        let (mut sender, mut receiver) = (Raw::new(&left), Raw::empty(&right, shape).listening());
        for slot in 0..2 {
            let link = SrqNextSegment::default().with(SrqNextSegment::NEXT, slot + 1);
            receiver
                .queues
                .receive(&[DataSegment(link.0), receiver.slot(slot)]);
        }
        let frames = [1100, 513, 60, 1500]
            .map(|len| ethernet_frame(B, A.into(), 0x88b5, &pattern(len.into(), len - 14)));
        frames.iter().for_each(|frame| sender.send(frame));
        let cqes = receiver.queues.receive_cq.poll();
        let fields = [
            Cqe::WQE_ID,
            Cqe::WQE_COUNTER,
            Cqe::STRIDES,
            Cqe::FRAME_BYTES,
        ];
        let places = Vec::from_iter(cqes.iter().map(|cqe| fields.map(|field| cqe.get(field))));
        assert_eq!(
            places,
            [
                [0, 0, 3, 1100],
                [0, 3, 2, 513],
                [0, 5, 1, 60],
                [0, 6, 2, 0],
                [1, 0, 3, 1500]
            ]
        );
        assert_eq!(cqes.iter().position(|cqe| cqe.get(Cqe::FILLER)), Some(3));
        for ([slot, stride, _, len], frame) in
            places.into_iter().filter(|place| place[3] > 0).zip(frames)
        {
            assert_eq!(
                receiver
                    .region
                    .read((slot * Raw::SLOT + stride * 512).into(), len),
                frame
            );
        }
    }
}

#[test]
fn a_frame_with_no_receive_is_counted_and_one_with_too_short_a_receive_fails() {
    let [left, right] = Host::ethernet();
    let (mut sender, mut receiver) = (Raw::new(&left), Raw::empty(&right, |_, _| {}).listening());
    sender.send(&frame_to(B));
    assert_eq!(
        right.card(|card| card.dump(Dump::Eth))[0]["rcv_no_buffer"],
        1
    );
    (0..2).for_each(|_| receiver.queues.receive(&[receiver.region.sge(0, 59)]));
    sender.send(&frame_to(B));
    assert_eq!(
        receiver.queues.receive_cq.outcomes(),
        [Err(Syndrome::LocalLength), FLUSHED]
    );
}

#[test]
fn a_failed_sq_flushes_and_comes_back_only_by_way_of_reset() {
    use QueueState as S;
    let [mut sender, _] = link();
    assert_eq!(
        sender.queues.perform(Wqe::new(W::Read)),
        Err(Syndrome::LocalQpOperation)
    );
    assert_eq!(sender.queues.perform(Wqe::new(W::Nop)), FLUSHED);
    let (host, sqn) = (&sender.queues.host, sender.queues.qpn);
    let state = || {
        host.query::<Sqc>(Input::naming(Opcode::QuerySq, sqn), NicBox::CTX)
            .unwrap()
            .get(Sqc::STATE)
    };
    let modify = |states| host.give(Input::queue_state(Opcode::ModifySq, sqn, states));
    assert_eq!(
        (state(), modify([S::Error, S::Ready])),
        (S::Error, Err(Status::BadResState))
    );
    modify([S::Error, S::Reset]).unwrap();
    assert_eq!(modify([S::Ready, S::Error]), Err(Status::BadResState));
    assert_eq!(host.violations(), ["illegal-qp-transition"]);
    modify([S::Reset, S::Ready]).unwrap();
    assert_eq!(state(), S::Ready);
}

#[test]
fn a_function_hears_its_own_frames_only_in_other_transport_domains() {
    let [host, far] = Host::ethernet();
    let mut raws = [Raw::new(&host), Raw::new(&host), Raw::new(&far).listening()];
    let entry = (raws[..2].iter()).fold(FlowEntry::new(0), |entry, raw| {
        entry.to(DestinationType::Tir, raw.tir)
    });
    FlowTable::root(&host, TableType::NicRx, 0).add(&host, &Match::default(), entry);
    host.give(Input::macs(&[A])).unwrap();
    let mut heard = |dmac| {
        raws[0].send(&frame_to(dmac));
        counts(&mut raws)
    };
    assert_eq!(
        [A, B, Mac::BROADCAST].map(&mut heard),
        [[0, 1, 0], [0, 0, 1], [0, 1, 1]]
    );
    let off = NicVportContext::default().with(NicVportContext::DISABLE_MC_LOCAL_LB, true);
    host.give(Input::vport(NicVportSelect::DISABLE_MC_LOCAL_LB, &off))
        .unwrap();
    assert_eq!(heard(Mac::BROADCAST), [0, 0, 1]);
}

#[test]
fn the_cables_memory_reads_alike_in_every_page() {
    const DATA: usize = AccessRegisterIn::REGISTER_DATA;
    let [host, _] = Host::ethernet();
    let head = AccessRegisterIn::default().with(AccessRegisterIn::REGISTER_ID, register::MCIA);
    for page in 0..4 {
        let asked = (MciaReg::default().with(MciaReg::I2C_DEVICE_ADDRESS, 0x50))
            .with(MciaReg::PAGE_NUMBER, page)
            .with(MciaReg::DEVICE_ADDRESS, 148)
            .with(MciaReg::SIZE, 6);
        let input = Input::of(Opcode::AccessReg, &head)
            .op_mod(1)
            .with(DATA, &asked);
        let reply: MciaReg = host.query(input, DATA).unwrap();
        assert_eq!(reply.get(MciaReg::STATUS), 0);
        assert_eq!(&reply.part::<[u8; 6]>(MciaReg::DWORDS), b"hcasim");
    }
}
