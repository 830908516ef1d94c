//! Seeded garbage from a guest. The card must not panic or hang, and its
//! neighbours must see no change outside what they opened to it.

use fastrand::Rng;

use super::driver::*;
use crate::ib::mad::{Class, Mad, Method};

/// Random bytes reach little, so most of these are small changes to something valid.
pub(super) fn mutate(rng: &mut Rng, bytes: &mut [u8]) {
    for _ in 0..rng.usize(..4) {
        let at = rng.usize(..bytes.len());
        let (end, flipped) = (
            bytes.len().min(at + rng.usize(1..9)),
            bytes[at] ^ 1 << rng.u8(..8),
        );
        match rng.u8(..3) {
            0 => bytes[at..end].fill(0xff),
            1 => rng.fill(&mut bytes[at..end]),
            _ => bytes[at] = flipped,
        }
    }
}

fn request(rng: &mut Rng, qp: &Qp, peer: &Qp) -> Wr {
    let len = rng.u32(..3000);
    let (mine, theirs) = (qp.mr.sge(0, len), peer.mr.sge(0, 0));
    let mut wr = match rng.u8(..7) {
        0 => Wr::send(mine).inline(&[1; 20]),
        1 => Wr::write(mine, theirs).immediate(1),
        2 => Wr::read(theirs, mine),
        3 => Wr::atomic(
            WqeOpcode::MaskedCompareSwap,
            theirs,
            &[1; 4],
            qp.mr.sge(0, 8),
        ),
        4 => Wr::datagram(peer.address(), mine).with(ControlSegment::L4_CHECKSUM, true),
        5 => Wr::new(WqeOpcode::Lso)
            .and(&peer.address())
            .and(&[&[1, 0, 0, 44, 8, 0, 0, 0, 0x45][..], &[0; 8], &[6; 31]].concat()[..])
            .and(&mine),
        _ => Wr::new(WqeOpcode(rng.u8(0x18..0x1c))).and(&[qp.mr.key.to_be_bytes(); 12]),
    };
    mutate(rng, &mut wr.segments);
    if rng.u8(..8) == 0 {
        mutate(rng, &mut wr.control.0);
    }
    wr
}

fn command(rng: &mut Rng, qp: &Qp) {
    let (opcode, number, mut mailbox) = match rng.u8(..5) {
        0 => (
            rng.u16(0x19..0x23),
            qp.qpn,
            [&rng.u64(..).to_be_bytes()[..], &qp.context.0].concat(),
        ),
        1 => (rng.u16(0x0d..0x10), qp.mr.index(), qp.mr.entry.0.to_vec()),
        2 => (
            rng.choice([0x16, 0x17, 0x2c]).unwrap(),
            qp.send_cq.cqn,
            CqContext::default()
                .with(CqContext::EQN, Host::EQN)
                .0
                .to_vec(),
        ),
        3 => (0x24, 1, mad(rng).0.to_vec()),
        _ => (
            rng.choice([rng.clone().u16(0x09..0x60), 0x65, 0x66, 0xff9, 0xffa])
                .unwrap(),
            rng.u32(..20),
            vec![0; 64],
        ),
    };
    mutate(rng, &mut mailbox);
    _ = qp.host.command(
        Opcode(opcode),
        qp.host.inbox(&mailbox[..]),
        number,
        rng.u8(..8) / 6,
    );
}

fn mad(rng: &mut Rng) -> Mad {
    let class = rng
        .choice([
            Class::SubnLidRouted,
            Class::SubnDirectedRoute,
            Class::Performance,
        ])
        .unwrap();
    let (attribute, modifier) = (
        rng.u16(0x10..0x1e),
        rng.u32(..) & rng.choice([0x3, 0x3_0303, 0xffff, u32::MAX]).unwrap(),
    );
    let mut mad =
        Host::directed(&[1], Method(rng.u8(1..3)), attribute, modifier).with(Mad::CLASS, class);
    mutate(rng, &mut mad.0[..36]);
    mutate(rng, &mut mad.0[64..130]);
    mad
}

#[test]
fn a_hostile_guest_harms_only_itself() {
    let mut completions = 0;
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let (rig, [hostile, victim, honest]) = Rig::up();
        let secret = Mr::new(&victim, 4096, |entry| entry.set(MptEntry::RIGHTS, 0b00011));
        secret.write(0, &pattern(seed, 4096));
        let services = [
            ServiceType::Rc,
            ServiceType::Rc,
            ServiceType::Uc,
            ServiceType::Ud,
        ];
        let mut pairs =
            services.map(|service| pair_on([&hostile, &victim], service, [&unchanged; 2]));
        let (mut a, b) = pair_on([&honest, &victim], ServiceType::Rc, [&unchanged; 2]);
        for _ in 0..100 {
            let (qp, peer) = &mut pairs[rng.usize(..4)];
            match rng.u8(..10) {
                0 => command(&mut rng, qp),
                1 => hostile.write(
                    2 * rng.u8(..2),
                    rng.u64(..) & rng.choice([0x8_083c, 0x7f_fffc, u64::MAX]).unwrap(),
                    &rng.u64(..).to_be_bytes(),
                ),
                2 => {
                    let address = if rng.bool() {
                        hostile.icm(8 * rng.u64(..2000))
                    } else {
                        rng.u64(hostile.heap()) & !0xfff0
                    };
                    hostile
                        .ram
                        .write(address, &rng.u64(..).to_be_bytes())
                        .unwrap();
                }
                3 => {
                    let mut sge = qp.mr.sge(0, 4000);
                    mutate(&mut rng, &mut sge.0);
                    qp.receive(&[sge]);
                    peer.post(Wr::send(peer.mr.sge(0, 2000)));
                }
                _ => {
                    peer.expect(1, 4000);
                    qp.post(request(&mut rng, qp, peer));
                }
            }
            rig.skip(Duration::from_millis(10));
            rig.fabric().advance(rig.now());
        }
        assert_eq!(
            a.perform(Wr::write(a.mr.sge(0, 8), b.mr.sge(0, 0))),
            OK,
            "seed {seed}"
        );
        assert_eq!(
            (secret.read(0, 4096), victim.violations()),
            (pattern(seed, 4096), vec![]),
            "seed {seed}"
        );
        completions += pairs
            .iter_mut()
            .flat_map(|(_, peer)| peer.received())
            .filter(Result::is_ok)
            .count();
    }
    assert!(
        completions > 50,
        "only {completions} messages got far enough to test the receiver"
    );
}

#[test]
fn a_switch_survives_any_mad() {
    let mut answered = 0;
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let (_, [host, _]) = Rig::up();
        for _ in 0..200 {
            let mad = mad(&mut rng);
            let dlid = if mad.get(Mad::CLASS) == Class::SubnDirectedRoute {
                Lid::PERMISSIVE
            } else {
                Rig::SWITCH_LID
            };
            answered += usize::from(host.ask(dlid, &mad).is_some());
        }
    }
    assert!(answered > 1000, "only {answered} MADs reached the agents");
}
