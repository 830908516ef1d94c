//! What the firmware keeps for each PCI function. To its driver, each is a whole card.

use std::ops::{Index, IndexMut};

use super::cmd::{CommandQueue, Life};
use super::counters::CounterSets;
use super::events::{Listener, Routes, eq_id};
use super::health::Health;
use super::ifc::Status;
use super::objects::Objects;
use super::{Capabilities, Card, Core, Mlx5, eswitch};
use crate::ib::mad::SmpData;
use crate::ib::{Cqn, Srqn};
use crate::pci::Function;
use crate::rdma::{Cq, Srq, cq};

/// Sets of functions are the bits of a `u64`.
pub const MAX_VFS: u8 = 63;

/// One `T` for the PF, and one for each VF that the card offers.
pub struct PerFunction<T>(Vec<T>);

impl<T> Default for PerFunction<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> PerFunction<T> {
    pub fn new(vfs: u8, make: impl FnMut(Function) -> T) -> Self {
        Self((0..=vfs).map(Function).map(make).collect())
    }

    /// For a number that a guest has given.
    pub fn find(&self, number: u16) -> Option<Function> {
        let function = Function(u8::try_from(number).ok()?);
        self.get(function).and(Some(function))
    }

    #[inline(always)]
    pub fn get(&self, function: Function) -> Option<&T> {
        self.0.get(usize::from(function.0))
    }

    #[inline(always)]
    pub fn vfs(&self) -> u8 {
        u8::try_from(self.0.len().saturating_sub(1)).unwrap_or(MAX_VFS)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Function, &T)> {
        (0..=MAX_VFS).map(Function).zip(&self.0)
    }
}

impl<T> Index<Function> for PerFunction<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, function: Function) -> &T {
        &self.0[usize::from(function.0)]
    }
}

impl<T> IndexMut<Function> for PerFunction<T> {
    #[inline(always)]
    fn index_mut(&mut self, function: Function) -> &mut T {
        &mut self.0[usize::from(function.0)]
    }
}

pub struct Vhca {
    pub queue: CommandQueue,
    pub life: Life,
    pub health: Health,
    pub objects: Objects,
    pub counters: CounterSets,
    pub routes: Routes,
    pub listener: Listener,
    /// What a VF calls itself. The node's description is the PF's.
    pub description: Option<SmpData>,
}

impl Vhca {
    pub fn new(capabilities: &Capabilities, function: Function) -> Self {
        Self {
            queue: CommandQueue::default(),
            life: Life::new(capabilities),
            health: Health::default(),
            objects: Objects::new(&capabilities.limits, function),
            counters: CounterSets::default(),
            routes: Routes::default(),
            listener: Listener::default(),
            description: None,
        }
    }
}

/// All functions' CQs and SRQs share their numbers. Another's looks as if it did not exist.
pub fn own_cq(core: &mut Core, function: Function, cqn: Cqn) -> Result<&mut Cq<Mlx5>, Status> {
    let cq = core.cqs.get_mut(cqn).filter(|cq| cq.owner() == function);
    cq.ok_or(Status::BadResource)
}

pub fn own_srq(core: &mut Core, function: Function, srqn: Srqn) -> Result<&mut Srq<Mlx5>, Status> {
    let srq = core
        .srqs
        .get_mut(srqn)
        .filter(|srq| srq.owner() == function);
    srq.ok_or(Status::BadResource)
}

/// The function starts afresh, and is then as `prepare` makes it. The PF takes every VF with it.
pub fn restart(card: &mut Card, function: Function, prepare: impl FnOnce(&mut Vhca)) {
    match function {
        Function::PF => card.restart(card.core.adapter.fresh()),
        vf => card.stop_vf(vf, true),
    }
    prepare(&mut card.core.adapter.vhcas[function]);
}

/// No driver is told of a VF's reset, so the firmware frees what it had.
pub fn free_all(card: &mut Card, vf: Function) {
    let Card {
        core,
        qps,
        steering,
        ..
    } = card;
    let own = qps.iter().filter(|qp| qp.endpoint.owner == vf);
    for qpn in Vec::from_iter(own.map(|qp| qp.endpoint.qpn)) {
        qps.remove(core, qpn);
        steering.groups.detach_everywhere(qpn);
    }
    let own = core.srqs.iter().filter(|(_, srq)| srq.owner() == vf);
    for srqn in Vec::from_iter(own.map(|(srqn, _)| srqn)) {
        _ = core.srqs.remove(srqn);
    }
    let own = core.cqs.iter().filter(|(_, cq)| cq.owner() == vf);
    for cqn in Vec::from_iter(own.map(|(cqn, _)| cqn)) {
        _ = cq::destroy(core, cqn);
    }
    for eqn in core.adapter.vhcas[vf].routes.eqns() {
        _ = core.eqs.remove(eq_id(vf, eqn));
    }
    core.memory.keys.remove_all(vf);
    steering.reset(vf);
    core.adapter.vhcas[vf] = Vhca::new(&core.adapter.capabilities, vf);
    eswitch::forget_driver(core, vf);
}
