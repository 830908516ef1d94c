//! As mlx5e has it: tables for the VLAN, the MAC and the traffic type, and then a TIR that hashes.

use hcasim::testing::mlx5::*;

use super::{BURST, Burst, RECEIVER, greeting, time};

use {DestinationType as D, OuterHeaders as H};

/// Its place in a frame.
const TTL: usize = 22;

/// The MAC table has so many `entries`. With two `ways`, frames take turns between two entries of the last table.
pub fn link(frame: &[u8], entries: u32, ways: u8) -> Burst {
    let [left, right] = Host::ethernet();
    let (mut sender, mut receiver) = (Raw::new(&left), Raw::empty(&right, |_, _| {}));
    receiver.send(&greeting());
    steer(&right, &receiver, entries, ways);

    let segment = EthSegment::default()
        .with(EthSegment::L3_CSUM, true)
        .with(EthSegment::L4_CSUM, true);
    let wqes = Vec::from_iter((0..ways).map(|way| {
        let mut frame = frame.to_vec();
        frame[TTL] = way;
        let place = 2048 * u64::from(way);
        sender.region.write(place, &frame);
        let data = sender.region.sge(place, frame.len().try_into().unwrap());
        Wqe::frame(WqeOpcode::Send, segment, &[]).and(&data)
    }));
    Box::new(move || {
        for wqe in wqes.iter().cycle().take(BURST) {
            receiver.queues.receive(&[receiver.region.sge(0, 2048)]);
            sender.queues.queue(wqe.clone());
        }
        let spent = time(&left.rig, || sender.queues.ring());
        assert_eq!(sender.queues.send_cq.outcomes(), [OK; BURST]);
        let is_good = |cqe: &&Cqe| cqe.get(Cqe::L4_OK) && cqe.get(Cqe::RSS_HASH_RESULT) != 0;
        assert_eq!(
            receiver
                .queues
                .receive_cq
                .poll()
                .iter()
                .filter(is_good)
                .count(),
            BURST
        );
        spent
    })
}

fn steer(host: &Host, raw: &Raw, entries: u32, ways: u8) {
    let mut context = (Tirc::default().with(Tirc::DISP_TYPE, 1))
        .with(
            Tirc::INDIRECT_TABLE,
            host.make(Input::rqt(&[raw.rqn])).unwrap(),
        )
        .with(Tirc::TRANSPORT_DOMAIN, raw.domain)
        .with(Tirc::RX_HASH_FN, HashFunction::Toeplitz)
        .with(Tirc::RX_HASH_SYMMETRIC, true);
    let fields = HashFields::default().with(HashFields::L4_PROT_TYPE, true);
    context.put(
        Tirc::RX_HASH_FIELD_SELECTOR_OUTER,
        &fields.with(HashFields::SELECTED_FIELDS, 15),
    );
    context.put(Tirc::RX_HASH_TOEPLITZ_KEY, &pattern(1, 40)[..]);
    let tir = host.make(Input::new(Opcode::CreateTir).with(NicBox::CTX, &context));

    let (vlans, none) = (FlowTable::root(host, TableType::NicRx, 0), Match::default());
    let [macs, types] = [1, 2].map(|level| FlowTable::new(host, TableType::NicRx, 0, level));
    vlans.add(
        host,
        &none.with(H::CVLAN_TAG, true),
        FlowEntry::new(0).to(D::Table, macs.id),
    );
    let group = host
        .make(macs.group(0..=entries, &Match::dmac(Mac::BROADCAST)))
        .unwrap();
    for index in 0..entries {
        let mac = u64::from(RECEIVER) + u64::from(entries - 1 - index);
        let entry = FlowEntry::new(index)
            .on(Match::dmac(mac.into()))
            .to(D::Table, types.id);
        host.give(macs.entry(group, &entry)).unwrap();
    }
    let mask =
        (none.with(H::IP_VERSION, !0).with(H::IP_PROTOCOL, !0)).with(H::TTL_HOPLIMIT, ways - 1);
    let udp = none.with(H::IP_VERSION, 4).with(H::IP_PROTOCOL, 17);
    let group = host.make(types.group(0..=1, &mask)).unwrap();
    for way in 0..ways {
        let entry = FlowEntry::new(way.into()).on(udp.with(H::TTL_HOPLIMIT, way));
        host.give(types.entry(group, &entry.to(D::Tir, tir.unwrap())))
            .unwrap();
    }
}
