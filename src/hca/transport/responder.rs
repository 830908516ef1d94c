//! The receiving half of a connected QP: keeping requests in sequence, and
//! answering them (9.7.4, 9.7.5, 9.8.2).

use std::collections::VecDeque;
use std::time::Duration;

use super::execute::{Message, Refusal};
use super::receive::Receive;
use super::{SENT, Step};
use crate::hca::abi::{EventType, QpContext, QpState, Syndrome};
use crate::hca::counters::Diagnostic;
use crate::hca::qp::Qp;
use crate::hca::resources::Resources;
use crate::hca::tpt::{Accessor, Range, Right};
use crate::ib::{AckSyndrome, Aeth, Layout, Operation, Psn, Reth};
use crate::packet::Packet;

#[derive(Clone, Copy)]
pub(super) enum Answer {
    /// What is left of a read, and the PD that it is checked against.
    Read {
        rest: Reth,
        pd: u32,
        first: bool,
    },
    Atomic {
        original: u64,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Response {
    pub psn: Psn,
    pub answer: Answer,
    /// A replay takes none of the responder's read resources.
    pub is_replay: bool,
}

#[derive(Default)]
pub(in crate::hca) struct Responder {
    pub(super) expected_psn: Psn,
    pub(super) msn: u32,
    pub(super) message: Option<Message>,
    /// Taken from its queue, and not completed yet.
    pub(super) receive: Option<Receive>,
    pub(super) responses: VecDeque<Response>,
    /// The latest results of atomics, which must not run twice.
    pub(super) atomics: VecDeque<(Psn, u64)>,
    /// Goes out after `responses`. A later one replaces it, which coalesces ACKs.
    pub(super) ack: Option<(Psn, AckSyndrome)>,
    /// A gap gets one NAK, and silence until the expected PSN comes.
    nak_sent: bool,
    established: bool,
    /// In error: how long until the next look for receives to flush.
    pub(super) poll_interval: Duration,
    /// Whether responses go before the QP's own requests in its next turn.
    pub(super) goes_first: bool,
}

impl Responder {
    pub fn start(&mut self, psn: Psn) {
        self.expected_psn = psn;
    }

    /// Whether it has something to send.
    #[inline(always)]
    pub(super) fn owes(&self) -> bool {
        self.ack.is_some() || !self.responses.is_empty()
    }

    pub fn describe(&self, context: &mut QpContext) {
        context.set(QpContext::NEXT_RECEIVE_PSN, self.expected_psn);
        context.set(QpContext::MSN, self.msn);
    }
}

impl Qp {
    #[inline(always)]
    pub(super) fn on_request(&mut self, res: &mut Resources, packet: &Packet) {
        if self.state() == QpState::Rtr && !std::mem::replace(&mut self.responder.established, true)
        {
            res.raise(EventType::CommunicationEstablished, self.qpn);
        }
        if !self.transport().is_reliable() {
            return self.on_unreliable_request(res, packet);
        }
        self.on_reliable_request(res, packet);
        if !self.responder.responses.is_empty() {
            self.wake(res);
        } else if self.responder.ack.is_some() && !std::mem::replace(&mut self.in_acks, true) {
            res.schedule.acks.push_back(self.qpn);
        }
    }

    /// UC drops the whole of a message that has a gap or a fault, and keeps its receive for the next.
    #[inline(never)]
    fn on_unreliable_request(&mut self, res: &mut Resources, packet: &Packet) {
        let bth = &packet.headers.bth;
        if bth.first || bth.psn != self.responder.expected_psn {
            self.responder.message = None;
            self.responder.expected_psn = bth.psn;
        }
        match self.execute(res, packet, 0) {
            Ok(()) => {}
            Err(Refusal::Receive(syndrome)) if syndrome != Syndrome::LocalAccess => {
                self.fail_receive(res, syndrome)
            }
            Err(_) => self.responder.message = None,
        }
    }

    #[inline(always)]
    fn on_reliable_request(&mut self, res: &mut Resources, packet: &Packet) {
        let (psn, expected) = (packet.headers.bth.psn, self.responder.expected_psn);
        let seen = if psn.precedes(expected) {
            expected - psn
        } else {
            0
        };
        if seen >= packet.count() {
            return self.on_duplicate(res, packet);
        }
        if psn + seen != expected {
            res.counters.count(Diagnostic::ResponderOutOfSequence);
            if !std::mem::replace(&mut self.responder.nak_sent, true) {
                self.responder.ack = Some((expected, AckSyndrome::PsnSequenceError));
            }
            return;
        }
        let result = self.execute(res, packet, seen);
        let expected = self.responder.expected_psn;
        self.responder.nak_sent = result.is_err();
        self.responder.ack = match (result, packet.headers.bth.operation) {
            (Ok(()), Operation::Send | Operation::Write) => {
                Some((expected.previous(), AckSyndrome::Ack))
            }
            (Ok(()), _) => None,
            (Err(refusal), _) => Some((expected, self.refuse(res, refusal))),
        };
    }

    #[inline(never)]
    fn on_duplicate(&mut self, res: &mut Resources, packet: &Packet) {
        res.counters.count(Diagnostic::ResponderDuplicate);
        let (psn, expected) = (packet.headers.bth.psn, self.responder.expected_psn);
        let answer = match packet.headers.bth.operation {
            Operation::ReadRequest
                if self.mtu().packets(packet.headers.reth.len) > expected - psn =>
            {
                return;
            }
            Operation::ReadRequest => match self.check_read(res, packet) {
                Ok(answer) => answer,
                Err(refusal) => {
                    self.responder.ack = Some((psn, self.refuse(res, refusal)));
                    return;
                }
            },
            Operation::Atomic(_) => match self
                .responder
                .atomics
                .iter()
                .rfind(|&&(saved, _)| saved == psn)
            {
                Some(&(_, original)) => Answer::Atomic { original },
                None => return,
            },
            _ => {
                self.responder
                    .ack
                    .get_or_insert((expected.previous(), AckSyndrome::Ack));
                return;
            }
        };
        // The requester has gone back to here, and will ask again for all that follows.
        let mtu = self.mtu();
        self.responder
            .responses
            .retain(|response| match response.answer {
                Answer::Read { rest, .. } => {
                    (response.psn + (mtu.packets(rest.len) - 1)).precedes(psn)
                }
                Answer::Atomic { .. } => response.psn.precedes(psn),
            });
        if self.responder.responses.len() < 2 * self.read_resources() {
            self.responder.responses.push_back(Response {
                psn,
                answer,
                is_replay: true,
            });
        }
    }

    pub(super) fn read_resources(&self) -> usize {
        1 << self.context.get(QpContext::LOG_RESPONDER_READS)
    }

    /// Does the responder's own part of an error (9.9.3), and returns the requester's.
    #[cold]
    fn refuse(&mut self, res: &mut Resources, refusal: Refusal) -> AckSyndrome {
        match refusal {
            Refusal::NotReady => {
                res.counters.count(Diagnostic::ResponderRnr);
                AckSyndrome::RnrNak(self.context.get(QpContext::MIN_RNR_TIMER))
            }
            Refusal::InvalidRequest => {
                res.counters.count(Diagnostic::ResponderInvalidRequest);
                self.fail(res, EventType::InvalidRequest);
                AckSyndrome::InvalidRequest
            }
            Refusal::Access => {
                res.counters.count(Diagnostic::ResponderAccess);
                self.fail(res, EventType::AccessError);
                AckSyndrome::RemoteAccessError
            }
            Refusal::Broken => AckSyndrome::RemoteOperationalError,
            Refusal::Receive(syndrome) => {
                self.fail_receive(res, syndrome);
                match syndrome {
                    Syndrome::LocalLength => AckSyndrome::InvalidRequest,
                    Syndrome::LocalAccess | Syndrome::MemoryManagement => {
                        AckSyndrome::RemoteAccessError
                    }
                    _ => AckSyndrome::RemoteOperationalError,
                }
            }
        }
    }

    /// Sends the next of what the responder owes. That goes on in error, so
    /// that a NAK follows the answers to the good requests before it.
    #[inline(never)]
    pub(super) fn respond(&mut self, res: &mut Resources, packet: &mut Packet) -> Step {
        let Some(response) = self.responder.responses.pop_front() else {
            return self.send_ack(res, packet);
        };
        let aeth = Aeth {
            syndrome: AckSyndrome::Ack,
            msn: self.responder.msn,
        };
        packet.payload.reset(res.memory.space(self.owner));
        let (rest, pd, first) = match response.answer {
            Answer::Read { rest, pd, first } => (rest, pd, first),
            Answer::Atomic { original } => {
                self.address(
                    res,
                    Operation::AtomicAcknowledge(aeth, original),
                    response.psn,
                    packet,
                );
                return SENT;
            }
        };
        let len = rest.len.min(self.run_bytes(res));
        let range = Range {
            key: rest.rkey,
            address: rest.address,
            len: len.into(),
        };
        let who = Accessor {
            pd,
            ..self.accessor()
        };
        if len > 0
            && let Err(denied) = res.tpt.translate(
                &res.memory,
                (&who, Right::RemoteRead),
                &range,
                packet.payload.borrowed(),
            )
        {
            let refusal = denied.report(&mut res.signals, Refusal::Access);
            self.responder.responses.clear();
            self.responder.ack = Some((response.psn, self.refuse(res, refusal)));
            return self.send_ack(res, packet);
        }
        self.address(res, Operation::ReadResponse(aeth), response.psn, packet);
        (packet.headers.bth.first, packet.headers.bth.last) = (first, len == rest.len);
        if len < rest.len {
            let rest = Reth {
                address: rest.address.wrapping_add(len.into()),
                len: rest.len - len,
                ..rest
            };
            let answer = Answer::Read {
                rest,
                pd,
                first: false,
            };
            self.responder.responses.push_front(Response {
                psn: response.psn + packet.count(),
                answer,
                ..response
            });
        }
        SENT
    }

    #[inline]
    pub(super) fn send_ack(&mut self, res: &Resources, packet: &mut Packet) -> Step {
        let is_next = self.responder.responses.is_empty();
        let Some((psn, syndrome)) = self.responder.ack.take_if(|_| is_next) else {
            return Step::Idle;
        };
        packet.payload.clear();
        self.address(
            res,
            Operation::Acknowledge(Aeth {
                syndrome,
                msn: self.responder.msn,
            }),
            psn,
            packet,
        );
        SENT
    }
}
