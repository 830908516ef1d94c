//! What is the ConnectX-5's own. `transport` has what it shares with every card.

mod commands;
mod dc;
mod device_memory;
mod devx;
mod ethernet;
mod garbage;
mod keys;
mod lab;
mod pages;
mod paging;
mod port;
mod queues;
mod signature;
mod tags;
mod wqes;

use crate::hca::{Event, Injection};
use crate::testing::mlx5::*;
use crate::testing::verbs::Wr;

fn unprobed() -> Host {
    Host::new(&Rig::star(1, &profile()), 0)
}

fn inject(host: &Host, event: Event, value: Option<u64>) {
    let mut injection = Injection::new(event);
    injection.value = value;
    host.card(|card| card.inject(&injection));
}

/// Connected QPs on two cards.
fn connected(hosts: [&Host; 2], service: ServiceType, edit: impl Fn(usize, &mut Qpc)) -> [Qp; 2] {
    let [mut a, mut b] =
        [0, 1].map(|side| Qp::new(hosts[side], service, |context| edit(side, context)));
    a.connect(b.host.lid(), b.qpn);
    b.connect(a.host.lid(), a.qpn);
    [a, b]
}

/// Two connected RC QPs, as programs have them.
fn rc_pair() -> [Qp; 2] {
    let (_, [left, right]) = Host::pair();
    connected([&left.host, &right.host], ServiceType::Rc, |_, _| {})
}

fn umr_qp(host: &Host) -> Qp {
    let qp = Qp::new(host, ServiceType::Umr, |context| {
        context.set(Qpc::RQ_TYPE, ReceiveType::None)
    });
    qp.start();
    qp
}

fn read(from: Sge, to: Sge) -> Wqe {
    (&Wr::read(from, to)).into()
}

fn write(from: Sge, to: Sge) -> Wqe {
    (&Wr::write(from, to)).into()
}

fn send(from: Sge) -> Wqe {
    (&Wr::send(from)).into()
}
