//! What a driver must have freed, and what it must not free yet.

use super::Input;
use crate::mlx5::ifc::Status;
use crate::mlx5::nic::Nic;
use crate::mlx5::objects::Pool;
use crate::mlx5::{Card, Core};
use crate::pci::Function;
use crate::rdma::{Link, ObjectKind, Violation};

/// The objects of one kind that a driver has yet to free.
#[derive(Clone, Copy)]
struct Alive {
    kind: ObjectKind,
    count: usize,
    first: Option<u32>,
}

impl Alive {
    fn of(kind: ObjectKind, numbers: impl IntoIterator<Item = u32>) -> Self {
        let numbers = Vec::from_iter(numbers);
        Self {
            kind,
            count: numbers.len(),
            first: numbers.into_iter().min(),
        }
    }

    fn pool<T>(kind: ObjectKind, pool: &Pool<T>) -> Self {
        Self {
            kind,
            count: pool.count(),
            first: pool.first(),
        }
    }
}

/// Of one function, or of all.
fn alive(card: &Card, function: Option<Function>) -> Vec<Alive> {
    use ObjectKind as K;
    let (core, counts) = (&card.core, |owner| function.is_none_or(|own| own == owner));
    let qps = card.qps.iter().map(|qp| &qp.endpoint);
    let srqs = core.srqs.iter().filter(|(_, srq)| counts(srq.owner()));
    let cqs = core.cqs.iter().filter(|(_, cq)| counts(cq.owner()));
    let mut all = vec![
        Alive::of(K::Qp, qps.filter(|qp| counts(qp.owner)).map(|qp| qp.qpn.0)),
        Alive::of(K::Srq, srqs.map(|(srqn, _)| srqn.0)),
        Alive::of(K::Cq, cqs.map(|(cqn, _)| cqn.0)),
    ];
    for (function, _) in core.adapter.vhcas.iter().filter(|&(own, _)| counts(own)) {
        for own in alive_apart(card, function) {
            match all.iter_mut().find(|known| known.kind == own.kind) {
                Some(known) => known.count += own.count,
                None => all.push(own),
            }
        }
    }
    all
}

/// The kinds that the firmware counts for each function by itself.
fn alive_apart(card: &Card, function: Function) -> Vec<Alive> {
    use ObjectKind as K;
    let (adapter, vhca) = (&card.core.adapter, &card.core.adapter.vhcas[function]);
    let (objects, is_pf) = (&vhca.objects, function == Function::PF);
    let mut all = vec![
        Alive::of(K::Eq, vhca.routes.eqns().into_iter().map(u32::from)),
        // `census` counts them in another way.
        Alive::of(K::Mkey, None),
        Alive::pool(K::Pd, &objects.pds),
        Alive::pool(K::Xrcd, &objects.xrcds),
        Alive::pool(K::Uar, &objects.uars),
        Alive::pool(K::Psv, &objects.psvs),
        Alive::pool(K::Umem, &objects.umems),
        Alive::pool(K::UserContext, objects.users.contexts()),
        Alive {
            kind: K::DeviceMemory,
            count: adapter.memic.count() * usize::from(is_pf),
            first: adapter.memic.first().filter(|_| is_pf),
        },
        // The pages go back later, and have no numbers.
        Alive {
            kind: K::FirmwarePage,
            count: vhca.life.pages.held(),
            first: None,
        },
    ];
    if adapter.link == Link::Eth {
        let unborn = Nic::default();
        let nic = card.steering.nics.get(function).unwrap_or(&unborn);
        let groups = || (nic.flows.tables.iter()).flat_map(|(_, table)| table.groups());
        let entries = groups().flat_map(|group| group.entries());
        all.extend([
            Alive::pool(K::TransportDomain, &nic.domains),
            Alive::pool(K::Tis, &nic.tises),
            Alive::pool(K::Tir, &nic.tirs),
            Alive::pool(K::Rqt, &nic.rqts),
            Alive::pool(K::FlowTable, &nic.flows.tables),
            Alive::of(K::FlowGroup, groups().map(|group| group.id)),
            Alive::of(K::FlowEntry, entries.map(|entry| entry.index)),
            Alive::pool(K::FlowCounter, &nic.flows.counters),
            Alive::pool(K::ModifyHeader, &nic.flows.headers),
        ]);
    }
    all
}

pub fn census(card: &Card) -> Vec<(ObjectKind, usize)> {
    let row = |alive: Alive| match alive.kind {
        ObjectKind::Mkey => (alive.kind, card.core.memory.keys.in_use()),
        kind => (kind, alive.count),
    };
    alive(card, None).into_iter().map(row).collect()
}

/// At TEARDOWN_HCA.
pub fn check_all_freed(card: &mut Card, function: Function) {
    let mkeys = card.core.memory.keys.of(function).map(|(index, _)| index);
    let mkeys = Alive::of(ObjectKind::Mkey, mkeys);
    for own in alive(card, Some(function)) {
        let Alive { kind, count, first } = if own.kind == mkeys.kind { mkeys } else { own };
        if let Some(first) = first {
            card.core
                .report(Violation::AliveAtClose { kind, first, count });
        }
    }
}

/// At DISABLE_HCA.
pub fn check_pages_returned(core: &mut Core, function: Function) {
    let (kind, count) = (
        ObjectKind::FirmwarePage,
        core.adapter.vhcas[function].life.pages.held(),
    );
    if count > 0 {
        core.report(Violation::AliveAtClose {
            kind,
            first: 0,
            count,
        });
    }
}

/// Refuses to free an object that has a `user`, as a real card does.
pub fn require_unused(
    core: &mut Core,
    input: &Input,
    (kind, number): (ObjectKind, u32),
    user: Option<(ObjectKind, u32)>,
) -> Result<(), Status> {
    let Some((user_kind, user)) = user else {
        return Ok(());
    };
    // The kernel cannot know what uses what among a program's own objects. It tries until none is left.
    if !core.adapter.vhcas[input.function()]
        .objects
        .users
        .is_in_programs_hands(kind, number)
    {
        core.report(Violation::FreedWhileInUse {
            kind,
            number,
            user_kind,
            user,
        });
    }
    Err(Status::BadResState)
}
