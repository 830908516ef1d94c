//! The transport over Ethernet.

use super::*;

use ServiceType as S;

fn with_gid(index: u8) -> impl Fn(usize, &mut Qpc) {
    move |_, context| {
        let path: Ads = context.part(Qpc::PRIMARY_ADDRESS_PATH);
        let path = path
            .with(Ads::SRC_ADDR_INDEX, index)
            .with(Ads::UDP_SPORT, 0xc123)
            .with(Ads::ETH_PRIO, 5);
        context.put(Qpc::PRIMARY_ADDRESS_PATH, &path);
    }
}

#[test]
fn the_source_gid_gives_the_version_and_the_vlan() {
    let hosts = Host::ethernet::<2>();
    for host in &hosts {
        let entry = host
            .station()
            .address(2)
            .with(RoceAddress::VLAN_VALID, true);
        host.give(Input::roce_address(2, &entry.with(RoceAddress::VLAN_ID, 7)))
            .unwrap();
    }
    let v2 = Protocol::RoceV2 {
        source_port: 0xc123,
    };
    for (index, protocol, vlan) in [
        (0, v2, None),
        (1, Protocol::RoceV1, None),
        (2, v2, Some(0xa007)),
    ] {
        let [mut a, _b] = connected(hosts.each_ref(), S::Rc, with_gid(index));
        let [near, far] = hosts.each_ref().map(|host| host.register(10_000));
        near.write(0, &pattern(1, 5000));
        a.queue(write(near.sge(0, 5000), far.sge(0, 0)));
        a.ring();
        let packets = a.host.rig.take_packets(0);
        let (smac, dmac) = (hosts[0].station().mac, hosts[1].station().mac);
        assert_eq!(
            packets[0].headers.eth,
            Some(Eth {
                dmac,
                smac,
                vlan,
                protocol
            })
        );
        a.host.rig.give_packets(1, &packets);
        a.host.rig.run();
        assert_eq!(a.send_cq.outcomes(), [OK]);
        assert_eq!(a.perform(read(far.sge(0, 0), near.sge(5000, 5000))), OK);
        assert_eq!(near.read(5000, 5000), pattern(1, 5000));
    }
}

#[test]
fn a_datagram_has_its_ip_header_in_the_grh_and_a_stranger_gets_only_a_frame() {
    let [left, right] = Host::ethernet();
    let [mut a, mut b] = [&left, &right].map(|host| Qp::new(host, S::Ud, unchanged));
    let (mut raw, inbox) = (Raw::new(&right).listening(), right.register(100));
    [&a, &b].into_iter().for_each(Qp::start);
    b.receive(&[inbox.sge(0, 100)]);
    let datagram = Wqe::new(WqeOpcode::Send)
        .to(right.lid(), b.qpn, QKEY, None)
        .and(&left.register(8).sge(0, 8));
    assert_eq!(a.perform(datagram.clone()), OK);
    let cqe = b.receive_cq.poll()[0];
    assert_eq!(
        (
            cqe.get(Cqe::GRH),
            cqe.get(Cqe::ROCE_L3_TYPE),
            cqe.get(Cqe::BYTE_CNT)
        ),
        (true, 2, 48)
    );
    assert_eq!(inbox.read(32, 8), [10, 0, 0x81, 0, 10, 0, 0x82, 0]);
    assert_eq!(raw.frames().len(), 0);

    right
        .give(Input::roce_address(0, &RoceAddress::default()))
        .unwrap();
    b.receive(&[inbox.sge(0, 100)]);
    assert_eq!(a.perform(datagram), OK);
    assert_eq!(b.receive_cq.outcomes(), []);
    assert_eq!(raw.frames()[0][36..38], ROCE_PORT.to_be_bytes());
}

#[test]
fn dc_works_between_cards_and_within_one() {
    let [left, right] = Host::ethernet();
    let mut initiator = Qp::new(&left, S::Dci, |context| {
        context.set(Qpc::RQ_TYPE, ReceiveType::Shared)
    });
    initiator.start();
    let near = left.register(3000);
    near.write(0, &pattern(1, 3000));
    for host in [&right, &left] {
        let context = Srq::plain(host).dctc(Cq::new(host, 4, unchanged).cqn, 9);
        let dctn =
            host.make(Input::new(Opcode::CreateDct).with(DctBox::DCT_CONTEXT_ENTRY, &context));
        let far = host.register(3000);
        assert_eq!(
            initiator.perform(write(near.sge(0, 3000), far.sge(0, 0)).via(
                host.lid(),
                dctn.unwrap(),
                9
            )),
            OK
        );
        assert_eq!(far.read(0, 3000), pattern(1, 3000));
    }
}
