//! A hostile guest works its ConnectX-5, with a victim at the other end of its cable or on another VF.

mod features;
mod firmware;
mod nic;
mod objects;
mod program;
mod victim;
mod work;
mod world;

use super::Reached;
use super::card::Reader;
use super::input::Input as Choices;
use crate::testing::mlx5::*;
use objects::Objects;
use victim::{Peer, Victim};
use world::{World, activate};

/// The size of each region.
const MEMORY: u32 = 20_000;
const DC_KEY: u64 = 0xdc;
/// Each takes some of the victim's RAM.
const MOST_CONNECTIONS: usize = 16;

/// The guest, at one step.
struct Attacker<'a> {
    input: Choices<'a>,
    host: &'a Host,
    region: &'a Region,
    own: &'a mut Objects,
    reached: &'a mut Reached,
}

pub fn mlx5(data: &[u8]) -> Reached {
    play(data, false)
}

/// The same over RoCE, with frames and flow tables too. The attacker may be a VF beside the victim's.
pub fn mlx5_ethernet(data: &[u8]) -> Reached {
    play(data, true)
}

fn play(data: &[u8], is_ethernet: bool) -> Reached {
    let (mut setup, steps) = Choices::steps(data);
    let world = World::new(is_ethernet, is_ethernet && setup.one_in(2));
    let (rig, host, mut victim) = (
        &world.rig,
        world.attacker(),
        Victim::new(|ram| world.victim(ram)),
    );
    victim.act(|own| activate([&host, own]));
    let mut neighbour = is_ethernet.then(|| victim.act(|own| Raw::new(own).listening()));
    if setup.one_in(16) {
        host.card(|card| card.add_hook(Reader));
    }
    let has_programs = setup.one_in(3);
    let region = host.register(MEMORY.into());
    let mut slots = [(); 3].map(|()| (Objects::new(&host, &region), None::<Peer>));
    let (mut reached, mut connections) = (Reached::new(), 0);
    for mut input in steps {
        let action = input.below(if is_ethernet { 90 } else { 51 });
        // An SQ takes the place of a QP, so only one set of objects has any.
        let (own, peer) = &mut slots[usize::from(input.below(if action < 51 { 3 } else { 1 }))];
        let pauses = input.one_in(4);
        let mut attacker = Attacker {
            input,
            host: &host,
            region: &region,
            own,
            reached: &mut reached,
        };
        let input = &mut attacker.input;
        match (action, peer) {
            (51.., _) => neighbour.iter_mut().for_each(|raw| attacker.use_nic(raw)),
            (_, peer @ None) | (28..32 | 39, peer) if connections < MOST_CONNECTIONS => {
                connections += 1;
                peer.iter_mut().for_each(|old| old.tally(attacker.reached));
                let peer = peer.insert(victim.peer(input));
                if has_programs && action % 2 == 1 {
                    attacker.become_program();
                }
                attacker.connect(peer);
                victim.act(|_| peer.qp.connect(host.lid(), attacker.own.qpn));
            }
            (0..8 | 40..48, Some(peer)) => {
                let target = victim.aim(input);
                if !input.one_in(8) {
                    peer.expect(input);
                }
                attacker.post_request(peer, target);
            }
            (8..11 | 48..51, Some(peer)) => {
                let key = input.pick(&attacker.own.keys);
                let target = region.sge(0, 0).with(Sge::LKEY, key);
                peer.post(input, target, (host.lid(), attacker.own));
                attacker.post_receive();
            }
            (11..15, _) => attacker.post_umr(),
            (15 | 16, _) => attacker.change_qp(),
            (17..20, _) => attacker.change_queue(),
            (20 | 21, _) => attacker.change_key(),
            (22, _) => attacker.change_memory(),
            (23, _) => attacker.ring(),
            (24, _) => attacker.use_port(),
            (25, _) => attacker.use_firmware(),
            (26, _) => attacker.use_bus(),
            (32 | 33, _) => features::post_signature(&mut attacker),
            (34, _) => features::edit_tags(&mut attacker),
            (35, _) => features::use_paging(&mut attacker),
            (36, _) => features::change_target(&mut attacker),
            (37, _) => features::use_device_memory(&mut attacker),
            (38, _) if has_programs => attacker.change_program(),
            _ => rig.skip(Duration::from_micros(
                input.pick(&[100, 2000, 70_000, 1_100_000]),
            )),
        }
        // Otherwise the next step finds work still in the queues.
        if !pauses {
            rig.fabric().advance(rig.now());
        }
        attacker.poll();
        host.interrupts();
        reached.extend(host.violations());
    }
    for (own, peer) in &mut slots {
        own.assert_no_secret(&host);
        peer.iter_mut().for_each(|peer| peer.tally(&mut reached));
    }
    super::victim::assert_no_secret(&region.read(0, MEMORY));
    if neighbour.is_some_and(|mut raw| raw.queues.receive_cq.outcomes().contains(&OK)) {
        reached.insert("frames-out");
    }
    host.card(|card| card.release_function(host.function));
    rig.run();
    host.violations();
    victim.assert_serves_a_new_guest(world.attacker());
    reached
}
