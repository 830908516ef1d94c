//! Things that happen to a card because a user or a hook says so.

use super::abi::{Eqe, EventType, QpState};
use super::{Function, Hca};
use crate::ib::attributes::PortInfo;
use crate::ib::mad::Mad;
use crate::ib::{Layout, Lid, Lrh, PKey};
use crate::packet::Packet;

/// What stops a card until it is reset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    /// With the first word of the error buffer.
    Catastrophic(u32),
    OffBus,
}

/// What an [`Injection`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The port's link falls, until `port_up` or a reset
    PortDown,
    /// The port's link may come up again
    PortUp,
    /// The port's LID changes, to the value if there is one
    LidChange,
    /// The port's GUID table changes: the value, if there is one, goes in a free entry
    GidChange,
    /// The port's P_Key table changes: the value, if there is one, goes in a free entry
    PkeyChange,
    /// The port's master SM changes, to the LID in the value if there is one
    SmChange,
    /// The SM asks clients to register again
    ClientReregister,
    /// The QP fails with a catastrophic error
    QpFatal,
    /// The QP fails with an access error
    QpAccessError,
    /// The QP fails with an invalid request
    QpInvalidRequest,
    /// Only the event: the QP's first packet has come
    CommunicationEstablished,
    /// Only the event: the QP's send queue is drained
    SqDrained,
    /// Only the event: the QP has migrated
    PathMigrated,
    /// Only the event: the QP could not migrate
    PathMigrationFailed,
    /// Only the event: the QP has taken its last receive from its SRQ
    LastWqeReached,
    /// The CQ fails, as if overrun
    CqError,
    /// The SRQ fails
    SrqError,
    /// Only the event: the SRQ has reached its limit
    SrqLimit,
    /// An interrupt with no event behind it, on the vector that the number gives
    Interrupt,
    /// A MAD arrives at the port's QP0 or QP1, from the LID in the value or else from the SM
    Mad,
    /// The firmware stops and fills its error buffer, starting with the value
    CatastrophicError,
    /// The card stops, and every read of it gives all ones
    FallOffBus,
    /// A card that fell off the bus is back, as if just plugged in
    ReturnToBus,
}

impl Event {
    /// The kind of object that the event is about, if it needs one.
    pub fn object(self) -> Option<&'static str> {
        match self {
            Self::CqError => Some("CQ"),
            Self::SrqError | Self::SrqLimit => Some("SRQ"),
            _ => self.qp_event().map(|_| "QP"),
        }
    }

    fn qp_event(self) -> Option<EventType> {
        Some(match self {
            Self::QpFatal => EventType::QpFatal,
            Self::QpAccessError => EventType::AccessError,
            Self::QpInvalidRequest => EventType::InvalidRequest,
            Self::CommunicationEstablished => EventType::CommunicationEstablished,
            Self::SqDrained => EventType::SqDrained,
            Self::PathMigrated => EventType::PathMigrated,
            Self::PathMigrationFailed => EventType::PathMigrationFailed,
            Self::LastWqeReached => EventType::LastWqeReached,
            _ => return None,
        })
    }
}

/// An event, and what it is about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Injection {
    /// What happens.
    pub event: Event,
    /// Of the QP, CQ, SRQ or vector. An object that does not exist still gets its event.
    pub number: u32,
    /// 1 unless set. A port that the card lacks gets nothing.
    pub port: u8,
    /// See each event.
    pub value: Option<u64>,
    /// For [`Event::Mad`]: up to 256 bytes, padded with zeros.
    pub mad: Vec<u8>,
}

impl Injection {
    /// About port 1, or object 0.
    pub fn new(event: Event) -> Self {
        Self {
            event,
            number: 0,
            port: 1,
            value: None,
            mad: Vec::new(),
        }
    }
}

impl Hca {
    /// Makes something happen now.
    pub fn inject(&mut self, injection: &Injection) {
        let &Injection {
            event,
            number,
            port,
            value,
            ..
        } = injection;
        match event {
            Event::ReturnToBus if self.fault == Some(Fault::OffBus) => self.reset(),
            Event::FallOffBus => self.halt(Fault::OffBus),
            _ if self.fault.is_some() || !self.res.node.has_port(port) => {}
            Event::ReturnToBus => {}
            Event::CatastrophicError => {
                let word = value.and_then(|value| u32::try_from(value).ok());
                self.halt(Fault::Catastrophic(word.unwrap_or(0).max(1)));
            }
            Event::PortDown | Event::PortUp => self.cut_link(port, event == Event::PortDown),
            Event::LidChange
            | Event::GidChange
            | Event::PkeyChange
            | Event::SmChange
            | Event::ClientReregister => {
                self.change_settings(event, port, value);
            }
            Event::CqError => self.res.fail_cq(number, Eqe::CQ_OVERRUN),
            Event::SrqError => self.res.fail_srq(number),
            Event::SrqLimit => self.res.raise(EventType::SrqLimit, number),
            Event::Interrupt => self
                .res
                .signals
                .interrupt(Function::PF, number.to_le_bytes()[0]),
            Event::Mad => self.inject_mad(injection),
            _ => self.inject_qp_event(event, number),
        }
    }

    fn halt(&mut self, fault: Fault) {
        let hcr = self.hcr;
        self.restart_firmware();
        (self.hcr, self.fault) = (hcr, Some(fault));
    }

    fn inject_qp_event(&mut self, event: Event, qpn: u32) {
        let Some(kind) = event.qp_event() else { return };
        let is_error = matches!(
            event,
            Event::QpFatal | Event::QpAccessError | Event::QpInvalidRequest
        );
        match self.qps.get_mut(qpn) {
            Some(qp) if is_error && qp.state() != QpState::Error => {
                qp.fail(&mut self.res, kind);
                qp.settle(&mut self.res);
            }
            _ => self.res.raise(kind, qpn),
        }
    }

    /// Events come from comparing settings, so the old ones are made to differ in any case.
    fn change_settings(&mut self, event: Event, number: u8, value: Option<u64>) {
        let mut old = self.settings(number);
        let port = &mut self.res.node[number];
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
                let index = port
                    .pkeys
                    .iter()
                    .position(|pkey| pkey.partition() == 0)
                    .unwrap_or(0);
                port.pkeys[index] = short.map_or(port.pkeys[index], PKey);
                old.pkeys[index] = PKey(!port.pkeys[index].0);
            }
            _ => {}
        }
        self.report_settings(number, &old, event == Event::ClientReregister);
    }

    fn inject_mad(&mut self, injection: &Injection) {
        let mut mad = Mad::default();
        mad.0
            .iter_mut()
            .zip(&injection.mad)
            .for_each(|(to, &from)| *to = from);
        let port = &self.res.node[injection.port];
        let slid = injection.value.and_then(|value| u16::try_from(value).ok());
        let lrh = Lrh {
            dlid: port.lid(0),
            slid: slid.map_or(port.info.get(PortInfo::MASTER_SM_LID), Lid),
            ..Lrh::default()
        };
        let pkey = PKey(port.pkey(0).0 | PKey::FULL);
        self.deliver(
            injection.port,
            &Packet::management(lrh, (!mad.is_smp()).into(), pkey, &mad),
        );
    }
}
