//! Encoding events, and choosing the EQ for each.

mod knock;

use std::collections::BTreeMap;

pub use knock::{Listener, before_event, expect_listener, on_eq_emptied, on_guids_read, wake};

use super::ifc::{Eqe, EventType, FaultSubtype, FaultType, PortChange, ServiceType};
use super::vocabulary::EventHead;
use super::{Core, Endpoint, PORT, eswitch};
use crate::hook::Part;
use crate::ib::attributes::PortInfo;
use crate::layout::Layout;
use crate::pci::Function;
use crate::port::Settings;
use crate::rdma::{AsyncEvent, Cq, CqFailure, Entry, EqEntry, EqId, PageFault, QpEvent, Srq, eq};

/// What CREATE_EQ said of an EQ.
#[derive(Clone, Copy)]
pub struct Subscription {
    /// A bit for each type of event. Completions go where their CQ says.
    pub types: u64,
    pub uar: u32,
}

#[derive(Default)]
pub struct Routes(BTreeMap<u8, Subscription>);

impl Routes {
    pub fn add(&mut self, eqn: u8, subscription: Subscription) {
        self.0.insert(eqn, subscription);
    }

    pub fn remove(&mut self, eqn: u8) {
        self.0.remove(&eqn);
    }

    pub fn uar_of(&self, eqn: u8) -> Option<u32> {
        Some(self.0.get(&eqn)?.uar)
    }

    pub fn eqns(&self) -> Vec<u8> {
        self.0.keys().copied().collect()
    }

    pub fn has_eq_on(&self, uar: u32) -> bool {
        self.0.values().any(|own| own.uar == uar)
    }

    /// The first EQ that asks for it.
    pub fn eq_for(&self, event: EventType) -> Option<u8> {
        let wants = |own: &Subscription| own.types.unbounded_shr(event.0.into()) & 1 != 0;
        (self.0.iter().find(|(_, own)| wants(own))).map(|(&eqn, _)| eqn)
    }
}

pub fn eq_id(function: Function, eqn: u8) -> EqId {
    EqId { function, eqn }
}

impl Entry for Eqe {
    const OWNER: u8 = 1;

    fn as_part(&self) -> Part {
        Part::at::<Self>("eqe", 0).showing(match self.get(Self::TYPE) {
            EventType::Command => &["VECTOR"],
            EventType::PageRequest => &["FUNC_ID", "NUM_PAGES"],
            EventType::VportChange => &["VPORT_NUM"],
            EventType::CqError => &["CQN", "SYNDROME"],
            EventType::PortChange => &["SUB_TYPE", "PORT"],
            EventType::PageFault if self.get(Self::FAULT) == FaultSubtype::Wqe => {
                &["FAULT", "FAULT_TYPE", "NUMBER", "WQE_INDEX"]
            }
            EventType::PageFault => &[
                "FAULT",
                "FAULT_TYPE",
                "NUMBER",
                "R_KEY",
                "RDMA_VA",
                "RDMA_OP_LEN",
            ],
            _ => &["NUMBER"],
        })
    }
}

impl EqEntry for Eqe {
    fn head(&self, eq: EqId) -> impl Layout {
        EventHead::default()
            .with(EventHead::EVENT, self.get(Self::TYPE))
            .with(EventHead::EQN, eq.eqn)
            .with(EventHead::FUNCTION, eq.function.0)
    }
}

fn about(event: EventType, number: u32) -> Eqe {
    (Eqe::default().with(Eqe::TYPE, event)).with(Eqe::NUMBER, number)
}

fn port_event(change: PortChange) -> Eqe {
    Eqe::default()
        .with(Eqe::TYPE, EventType::PortChange)
        .with(Eqe::SUB_TYPE, change)
        .with(Eqe::PORT, PORT)
}

/// An event about an object that does not exist goes to the PF.
pub fn raise(core: &mut Core, event: AsyncEvent) {
    let srq_owner = |srqn| core.srqs.get(srqn).map(Srq::owner);
    let (owner, eqe) = match event {
        AsyncEvent::Completion(id, cqn) => {
            return eq::post(core, id, about(EventType::Completion, cqn.0));
        }
        AsyncEvent::Qp(qpn, event) => (None, about(type_of(event), qpn.0)),
        AsyncEvent::SrqFatal(srqn) => (srq_owner(srqn), about(EventType::SrqFatal, srqn.0)),
        AsyncEvent::SrqLimit(srqn) => (srq_owner(srqn), about(EventType::SrqLimit, srqn.0)),
        AsyncEvent::CqError(cqn, failure) => {
            let syndrome = match failure {
                CqFailure::Overrun => Eqe::CQ_OVERRUN,
                CqFailure::Access => Eqe::CQ_ACCESS_VIOLATION,
            };
            let eqe = about(EventType::CqError, cqn.0).with(Eqe::CQN, cqn.0);
            (
                core.cqs.get(cqn).map(Cq::owner),
                eqe.with(Eqe::SYNDROME, syndrome),
            )
        }
        AsyncEvent::PortState { .. } => return eswitch::report_links(core),
    };
    route(core, owner.unwrap_or(Function::PF), eqe);
}

pub fn raise_on_qp(core: &mut Core, qp: &Endpoint, event: QpEvent) {
    let queue_type = match qp.card.service() {
        ServiceType::Rq => 1,
        ServiceType::Sq => 2,
        _ => 0,
    };
    let eqe = about(type_of(event), qp.qpn.0);
    route(core, qp.owner, eqe.with(Eqe::QUEUE_TYPE, queue_type));
}

pub fn report_port(core: &mut Core, function: Function, change: PortChange) {
    route(core, function, port_event(change));
}

/// Tells the PF that a vport has other addresses now.
pub fn report_vport(core: &mut Core, vport: Function) {
    let eqe = Eqe::default().with(Eqe::TYPE, EventType::VportChange);
    route(core, Function::PF, eqe.with(Eqe::VPORT_NUM, vport.0.into()));
}

fn type_of(event: QpEvent) -> EventType {
    match event {
        QpEvent::PathMigrated => EventType::PathMigrated,
        QpEvent::PathMigrationFailed => EventType::PathMigrationFailed,
        QpEvent::CommunicationEstablished => EventType::CommunicationEstablished,
        QpEvent::SqDrained => EventType::SqDrained,
        QpEvent::LastWqeReached => EventType::LastWqeReached,
        QpEvent::Fatal => EventType::QpFatal,
        QpEvent::InvalidRequest => EventType::InvalidRequest,
        QpEvent::AccessError => EventType::AccessError,
    }
}

/// No bytes count as committed, so the driver maps all that is left of the work.
pub fn report_page_fault(core: &mut Core, qp: &Endpoint, fault: &PageFault) {
    let qpn = qp.qpn;
    let in_wqe = |kind, number, index| {
        about(EventType::PageFault, number)
            .with(Eqe::FAULT, FaultSubtype::Wqe)
            .with(Eqe::FAULT_TYPE, kind)
            .with(Eqe::WQE_INDEX, index)
            .with(Eqe::TOKEN, qpn.0)
    };
    let eqe = match *fault {
        PageFault::Gather { index } => in_wqe(FaultType::Gather, qpn.0, index),
        PageFault::Scatter { index } => in_wqe(FaultType::Scatter, qpn.0, index),
        PageFault::Receive { srq: None, index } => in_wqe(FaultType::Receive, qpn.0, index),
        PageFault::Receive {
            srq: Some(srqn),
            index,
        } => in_wqe(FaultType::Srq, srqn.0, index),
        PageFault::Remote { reth, is_write } => about(EventType::PageFault, qpn.0)
            .with(Eqe::FAULT, FaultSubtype::Rdma)
            .with(
                Eqe::FAULT_TYPE,
                if is_write {
                    FaultType::RemoteWrite
                } else {
                    FaultType::RemoteRead
                },
            )
            .with(Eqe::R_KEY, reth.rkey)
            .with(Eqe::RDMA_VA, reth.address)
            .with(Eqe::RDMA_OP_LEN, reth.len),
    };
    route(core, qp.owner, eqe);
}

pub fn report_drained(core: &mut Core, target: &Endpoint) {
    route(
        core,
        target.owner,
        about(EventType::DctDrained, target.qpn.0),
    );
}

/// Asks for pages, or with a negative `count` offers some. Returns whether any EQ takes such events.
pub fn request_pages(core: &mut Core, count: i32) -> bool {
    let eqe = Eqe::default().with(Eqe::TYPE, EventType::PageRequest);
    route(
        core,
        Function::PF,
        eqe.with(Eqe::NUM_PAGES, count.cast_unsigned()),
    );
    (core.adapter.vhcas[Function::PF]
        .routes
        .eq_for(EventType::PageRequest))
    .is_some()
}

fn route(core: &mut Core, function: Function, eqe: Eqe) {
    if let Some(eqn) = core.adapter.vhcas[function]
        .routes
        .eq_for(eqe.get(Eqe::TYPE))
    {
        eq::post(core, eq_id(function, eqn), eqe);
    }
}

/// The driver does not look into the SM's Sets, so it learns of them only from these events. There is
/// none for a new SM, but one for a new LID makes the kernel ask for the SM's too (`ib_sa_event`).
pub fn report_settings(core: &mut Core, old: &Settings, reregister: bool) {
    use PortInfo as P;
    let new = core.ports.node[PORT].settings();
    let addresses = |info: &P| {
        (
            info.get(P::LID),
            info.get(P::MASTER_SM_LID),
            info.get(P::MASTER_SM_SL),
        )
    };
    let has_new_prefix = old.info.get(P::GID_PREFIX) != new.info.get(P::GID_PREFIX);
    for (has_changed, change) in [
        (
            addresses(&old.info) != addresses(&new.info),
            PortChange::Lid,
        ),
        (old.pkeys != new.pkeys, PortChange::Pkey),
        (old.guids != new.guids || has_new_prefix, PortChange::Guid),
        (reregister, PortChange::ClientReregister),
    ] {
        for function in (0..=core.adapter.vhcas.vfs()).map(Function) {
            if has_changed {
                report_port(core, function, change);
            }
        }
    }
}
