//! Seeded garbage for an Ethernet port. The card must not panic or hang, and others must still talk.

use fastrand::Rng;

use super::*;
use crate::tests::hostile::mutate;
use crate::tests::offload::{frame as datagram, tcp, udp};

fn request(rng: &mut Rng, qp: &Qp) -> Wr {
    let data = pattern(1, rng.u32(..300));
    let l4 = if rng.bool() {
        tcp(1, 0x18, &data)
    } else {
        udp(&data)
    };
    let mut frame = ip_frame(&datagram(rng.bool(), 1, l4, false));
    for _ in 0..rng.usize(..8).saturating_sub(4) {
        frame = tagged(&frame, 5);
    }
    mutate(rng, &mut frame[12..42]);
    let cut = rng.usize(..frame.len().min(120));
    let mut wr = match rng.u8(..8) {
        0 => Wr::send(qp.stage(&frame[..cut])),
        1..4 => Wr::new(WqeOpcode::Lso)
            .and(&[&[0, rng.u8(..), 0, cut.try_into().unwrap()], &frame[..cut]].concat()[..])
            .and(&qp.stage(&frame[cut..])),
        _ => Wr::send(qp.stage(&frame)),
    };
    rng.fill(&mut wr.control.0[4..7]);
    rng.fill(&mut wr.control.0[8..]);
    wr
}

fn command(rng: &mut Rng, qp: &Qp) {
    let flow = [
        spec(flow_spec::ETH, &to_mac(B).0),
        spec(flow_spec::IPV4, &[0; 24]),
        spec(flow_spec::TCP, &[0; 24]),
    ];
    let mut rss = qp.context.with(QpContext::RSS, true);
    rng.fill(&mut rss.0[RssContext::OFFSET..][..12]);
    let (opcode, modifier, op_modifier, mut mailbox) = match rng.u8(..6) {
        0 => (
            Opcode::SetPort,
            rng.u32(..16) << 8 | rng.u32(..4),
            1,
            vec![rng.u8(..); 64],
        ),
        1 => (
            Opcode::WriteMcg,
            rng.u32(..4) << 16 | rng.u32(..4),
            1,
            vec![0; 64],
        ),
        2 => (Opcode::Rst2InitQp, 7, 0, [&[0; 8], &rss.0[..]].concat()),
        3 => (
            Opcode(rng.choice([0x3b, 0x47, 0x48, 0x49, 0x61]).unwrap()),
            rng.choice([qp.qpn, 0, 1, 0x1103]).unwrap(),
            0,
            vec![0; 64],
        ),
        _ => {
            let rule = rule(
                rng.u8(..8),
                0,
                rng.choice([qp.qpn, 7]).unwrap(),
                &flow[..rng.usize(..4)],
            );
            (
                Opcode::FlowAttach,
                (rule.len() / 4).try_into().unwrap(),
                0,
                rule,
            )
        }
    };
    mutate(rng, &mut mailbox);
    _ = qp
        .host
        .command(opcode, qp.host.inbox(&mailbox[..]), modifier, op_modifier);
}

#[test]
fn a_hostile_guest_leaves_the_switch_to_the_others() {
    let mut delivered = 0;
    for seed in 0..80 {
        let mut rng = Rng::with_seed(seed);
        let (rig, [hostile, victim, honest]) = Rig::ethernet(if seed % 4 == 0 {
            unchanged
        } else {
            device_managed
        });
        let [mut receiver, mut spare] = [(); 2].map(|()| Qp::listener(&victim, &unchanged));
        for (mac, qpn) in [(B, receiver.qpn), (GROUP, spare.qpn)] {
            match seed % 4 {
                0 => victim.listen(mac, &[qpn]),
                _ => drop(
                    attach(
                        &victim,
                        &rule(0, 0, qpn, &[spec(flow_spec::ETH, &to_mac(mac).0)]),
                    )
                    .unwrap(),
                ),
            }
        }
        let mut qp = Qp::listener(&hostile, &unchanged);
        for _ in 0..60 {
            match rng.u8(..3) {
                0 => command(&mut rng, &qp),
                _ => qp.post(request(&mut rng, &qp)),
            }
            rig.run();
            _ = qp.modify(Opcode::SqErr2RtsQp, &qp.context, 0);
        }
        Qp::raw(&honest, &unchanged).send_frame(&frame_to(GROUP));
        assert_eq!(
            (spare.frames(), victim.violations()),
            (vec![frame_to(GROUP)], vec![]),
            "seed {seed}"
        );
        delivered += receiver.frames().len();
    }
    assert!(
        delivered > 500,
        "only {delivered} frames got far enough to test the receiver"
    );
}
