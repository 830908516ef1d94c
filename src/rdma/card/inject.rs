//! Things that happen to a card because a user or a hook says so.

use super::{Card, Core, Fault, ports};
use crate::hook::{Event, Injection};
use crate::ib::attributes::PortInfo;
use crate::ib::mad::Mad;
use crate::ib::{Cqn, Lid, Lrh, PKey, QpState, Qpn, Srqn};
use crate::layout::Layout;
use crate::packet::Packet;
use crate::pci::Function;
use crate::rdma::queues::srq;
use crate::rdma::{AsyncEvent, CqFailure, Firmware, ObjectKind, QpEvent, Side, cq};

impl Event {
    /// The kind of object that the event is about, if it needs one.
    pub fn object(self) -> Option<ObjectKind> {
        match self {
            Self::CqError => Some(ObjectKind::Cq),
            Self::SrqError | Self::SrqLimit => Some(ObjectKind::Srq),
            Self::PageFault | Self::PageFaultError => Some(ObjectKind::Qp),
            _ => self.of_qp().map(|_| ObjectKind::Qp),
        }
    }

    fn of_qp(self) -> Option<QpEvent> {
        Some(match self {
            Self::QpFatal => QpEvent::Fatal,
            Self::QpAccessError => QpEvent::AccessError,
            Self::QpInvalidRequest => QpEvent::InvalidRequest,
            Self::CommunicationEstablished => QpEvent::CommunicationEstablished,
            Self::SqDrained => QpEvent::SqDrained,
            Self::PathMigrated => QpEvent::PathMigrated,
            Self::PathMigrationFailed => QpEvent::PathMigrationFailed,
            Self::LastWqeReached => QpEvent::LastWqeReached,
            _ => return None,
        })
    }
}

/// Runs the injections that hooks have asked for.
#[inline]
pub fn run_pending<A: Firmware>(card: &mut Card<A>) {
    for injection in std::mem::take(&mut card.core.board.hooks.injections) {
        run(card, &injection);
    }
}

pub fn run<A: Firmware>(card: &mut Card<A>, injection: &Injection) {
    let &Injection {
        event,
        number,
        port,
        value,
        ..
    } = injection;
    let (is_gone, core) = (!card.has_bars(), &mut card.core);
    match event {
        Event::FallOffBus => card.halt(Fault::OffBus),
        Event::LoseBars if card.fault != Some(Fault::OffBus) => card.halt(Fault::DeadBars),
        Event::ReturnToBus if is_gone => card.reset_function(Function::PF),
        _ if card.fault.is_some() || !core.ports.node.has_port(port) => {}
        Event::ReturnToBus => {}
        Event::CatastrophicError => {
            let word = value.and_then(|value| u32::try_from(value).ok());
            card.halt(Fault::Catastrophic(word.unwrap_or(0).max(1)));
        }
        Event::PortDown | Event::PortUp => ports::cut(core, port, event == Event::PortDown),
        Event::LidChange
        | Event::GidChange
        | Event::PkeyChange
        | Event::SmChange
        | Event::ClientReregister => {
            change_settings(core, event, port, value);
        }
        Event::CqError => cq::fail(core, Cqn(number), CqFailure::Overrun),
        Event::SrqError => srq::fail(core, Srqn(number)),
        Event::SrqLimit => A::raise(core, AsyncEvent::SrqLimit(Srqn(number))),
        Event::Interrupt => (core.board.interrupts).signal(Function::PF, number.to_le_bytes()[0]),
        Event::PageFault => {
            (card.qps.get(Qpn(number)).into_iter()).for_each(|qp| qp.force_fault(core))
        }
        Event::PageFaultError => {
            if let Some(qp) = card.qps.get_mut(Qpn(number)) {
                qp.resume(core, Side::Requester, true);
                qp.resume(core, Side::Responder, true);
            }
        }
        _ if A::VOCABULARY.own_events.contains(&event) => A::inject(core, event, value),
        Event::Mad => deliver_mad(card, injection),
        _ => {
            let special = u8::try_from(number).ok().filter(|&number| number < 2);
            let special = special.and_then(|number| core.adapter.special_qp(number, port));
            let qpn = special.unwrap_or(Qpn(number));
            (event.of_qp().into_iter()).for_each(|event| raise_on_qp(card, qpn, event));
        }
    }
}

fn raise_on_qp<A: Firmware>(card: &mut Card<A>, qpn: Qpn, event: QpEvent) {
    let is_error = matches!(
        event,
        QpEvent::Fatal | QpEvent::AccessError | QpEvent::InvalidRequest
    );
    match card.qps.get_mut(qpn) {
        Some(qp) if is_error && qp.endpoint.state() != QpState::Error => {
            qp.fail(&mut card.core, &mut card.scratch, event)
        }
        Some(qp) => qp.endpoint.raise(&mut card.core, event),
        None => A::raise(&mut card.core, AsyncEvent::Qp(qpn, event)),
    }
}

/// Events come from comparing settings, so the old ones are made to differ in any case.
fn change_settings<A: Firmware>(core: &mut Core<A>, event: Event, number: u8, value: Option<u64>) {
    let port = &mut core.ports.node[number];
    let mut old = port.settings();
    let short = value.and_then(|value| u16::try_from(value).ok());
    match event {
        Event::LidChange | Event::SmChange => {
            let field = if event == Event::LidChange {
                PortInfo::LID
            } else {
                PortInfo::MASTER_SM_LID
            };
            let lid = short.map_or(port.info.get(field), Lid);
            port.info.set(field, lid);
            old.info.set(field, Lid(!lid.0));
        }
        Event::GidChange => {
            let index = port.guids.iter().position(|&guid| guid == 0).unwrap_or(0);
            port.guids[index] = value.unwrap_or(port.guids[index]);
            old.guids[index] = !port.guids[index];
        }
        Event::PkeyChange => {
            let free = port.pkeys.iter().position(|pkey| pkey.partition() == 0);
            let index = free.unwrap_or(0);
            port.pkeys[index] = short.map_or(port.pkeys[index], PKey);
            old.pkeys[index] = PKey(!port.pkeys[index].0);
        }
        _ => {}
    }
    A::report_settings(core, number, &old, event == Event::ClientReregister);
}

fn deliver_mad<A: Firmware>(card: &mut Card<A>, injection: &Injection) {
    let mut mad = Mad::default();
    (mad.0.iter_mut().zip(&injection.mad)).for_each(|(to, &from)| *to = from);
    let port = &card.core.ports.node[injection.port];
    let slid = injection.value.and_then(|value| u16::try_from(value).ok());
    let lrh = Lrh {
        dlid: port.lid(0),
        slid: slid.map_or(port.info.get(PortInfo::MASTER_SM_LID), Lid),
        ..Lrh::default()
    };
    let pkey = PKey(port.pkey(0).0 | PKey::FULL);
    let packet = Packet::management(lrh, (!mad.is_smp()).into(), pkey, &mad);
    card.deliver(injection.port, &packet);
}
