//! Carrying out a request that is in sequence.

use super::responder::{Answer, Response};
use crate::hca::abi::{Cqe, QpContext, QpPath, Syndrome, cqe_opcode};
use crate::hca::qp::Qp;
use crate::hca::resources::Resources;
use crate::hca::tpt::{Accessor, Range, Right};
use crate::ib::{AtomicOp, Layout, Operation, Reth, Trailer, Transport};
use crate::packet::Packet;

/// Why a request was not carried out.
#[derive(Clone, Copy)]
pub(super) enum Refusal {
    /// No receive is posted.
    NotReady,
    InvalidRequest,
    Access,
    /// The receive in hand completes with this.
    Receive(Syndrome),
    /// The receive queue itself has failed.
    Broken,
}

/// A send or write whose last packet has not come.
#[derive(Clone, Copy)]
pub(super) struct Message {
    /// A write's target.
    reth: Option<Reth>,
    done: u32,
}

/// Some consecutive packets of a run.
struct Part {
    skip: u32,
    len: u32,
    first: bool,
    last: bool,
}

#[inline(always)]
pub(super) fn require(condition: bool) -> Result<(), Refusal> {
    if condition {
        Ok(())
    } else {
        Err(Refusal::InvalidRequest)
    }
}

impl Qp {
    /// Executes a run, less the `seen` packets at its start that have come before.
    #[inline(always)]
    pub(super) fn execute(
        &mut self,
        res: &mut Resources,
        packet: &Packet,
        seen: u32,
    ) -> Result<(), Refusal> {
        let (bth, mtu) = (&packet.headers.bth, self.mtu());
        require(packet.is_cut_for(mtu))?;
        if packet.is_batch() {
            return self.execute_batch(res, packet, seen);
        }
        if !matches!(bth.operation, Operation::Send | Operation::Write) {
            return self.execute_fetch(res, packet);
        }
        let skip = seen * mtu.bytes();
        let mut part = Part {
            skip,
            len: packet.payload.len() - skip,
            first: bth.first && seen == 0,
            last: bth.last,
        };
        if packet.headers.trailer != Trailer::None && matches!(bth.operation, Operation::Write) {
            part = self.accept_all_but_last(res, packet, part)?;
        }
        self.accept(res, packet, &part)
    }

    /// Only the last packet of a write needs a receive, so only it can be refused for want of one.
    /// Returns that packet.
    #[inline(never)]
    fn accept_all_but_last(
        &mut self,
        res: &mut Resources,
        packet: &Packet,
        part: Part,
    ) -> Result<Part, Refusal> {
        let tail = (packet.count() - 1) * self.mtu().bytes();
        if tail <= part.skip {
            return Ok(part);
        }
        let head = Part {
            len: tail - part.skip,
            last: false,
            ..part
        };
        self.accept(res, packet, &head)?;
        Ok(Part {
            skip: tail,
            len: packet.payload.len() - tail,
            first: false,
            last: true,
        })
    }

    /// A read or an atomic, whose answer is queued.
    #[inline(never)]
    fn execute_fetch(&mut self, res: &mut Resources, packet: &Packet) -> Result<(), Refusal> {
        let (bth, mtu) = (&packet.headers.bth, self.mtu());
        let (answer, packets) = match bth.operation {
            Operation::ReadRequest => {
                self.check_read_resources()?;
                (
                    self.check_read(res, packet)?,
                    mtu.packets(packet.headers.reth.len),
                )
            }
            Operation::Atomic(op) => {
                self.check_read_resources()?;
                (self.execute_atomic(res, packet, op)?, 1)
            }
            _ => return Err(Refusal::InvalidRequest),
        };
        let responder = &mut self.responder;
        responder.responses.push_back(Response {
            psn: bth.psn,
            answer,
            is_replay: false,
        });
        responder.expected_psn = bth.psn + packets;
        responder.msn = responder.msn.wrapping_add(1);
        Ok(())
    }

    /// An XRC request acts in the PD of the SRQ that it names, which must be in the QP's XRC domain.
    #[inline(always)]
    fn remote_accessor(&self, res: &Resources, packet: &Packet) -> Result<Accessor, Refusal> {
        if self.transport() != Transport::Xrc {
            return Ok(self.accessor());
        }
        let pd = res.xrc_pd(
            self.owner,
            packet.headers.xrc_srq,
            self.context.get(QpContext::XRCD),
        );
        Ok(Accessor {
            pd: pd.ok_or(Refusal::InvalidRequest)?,
            ..self.accessor()
        })
    }

    fn check_read_resources(&self) -> Result<(), Refusal> {
        let in_use = self
            .responder
            .responses
            .iter()
            .filter(|response| !response.is_replay)
            .count();
        require(
            self.transport().is_reliable()
                && self.responder.message.is_none()
                && in_use < self.read_resources(),
        )
    }

    pub(super) fn check_read(&self, res: &Resources, packet: &Packet) -> Result<Answer, Refusal> {
        let reth = packet.headers.reth;
        require(
            self.context.get(QpContext::REMOTE_READ) && reth.len <= 1 << res.limits.log_max_message,
        )?;
        let who = self.remote_accessor(res, packet)?;
        check_whole(res, &who, Right::RemoteRead, &reth)?;
        Ok(Answer::Read {
            rest: reth,
            pd: who.pd,
            first: true,
        })
    }

    fn execute_atomic(
        &mut self,
        res: &mut Resources,
        packet: &Packet,
        op: AtomicOp,
    ) -> Result<Answer, Refusal> {
        let Reth { address, rkey, .. } = packet.headers.reth;
        require(self.context.get(QpContext::REMOTE_ATOMIC) && address.is_multiple_of(8))?;
        let who = self.remote_accessor(res, packet)?;
        let mut original = 0;
        let result = res.tpt.pages(
            &res.memory,
            (&who, Right::Atomic),
            &Range {
                key: rkey,
                address,
                len: 8,
            },
            |dma, _| {
                original = res
                    .memory
                    .space(who.owner)
                    .update_le64(dma, |old| op.apply(old))?;
                Ok(())
            },
        );
        result.map_err(|denied| denied.report(&mut res.signals, Refusal::Access))?;
        while self.responder.atomics.len() >= self.read_resources() {
            self.responder.atomics.pop_front();
        }
        self.responder
            .atomics
            .push_back((packet.headers.bth.psn, original));
        Ok(Answer::Atomic { original })
    }

    /// Places part of a send or a write, and completes the message if it is the last.
    #[inline(always)]
    fn accept(&mut self, res: &mut Resources, packet: &Packet, part: &Part) -> Result<(), Refusal> {
        let headers = &packet.headers;
        let is_write = matches!(headers.bth.operation, Operation::Write);
        let message = match self.responder.message {
            None if part.first => Message {
                reth: is_write.then_some(headers.reth),
                done: 0,
            },
            Some(message) if !part.first && message.reth.is_some() == is_write => message,
            _ => return Err(Refusal::InvalidRequest),
        };
        let done = message.done + part.len;
        require(done <= 1 << res.limits.log_max_message)?;
        let who = self.remote_accessor(res, packet)?;
        let completes = part.last && (!is_write || headers.trailer != Trailer::None);
        match message.reth {
            Some(reth) => {
                require(
                    self.context.get(QpContext::REMOTE_WRITE)
                        && done <= reth.len
                        && part.last == (done == reth.len),
                )?;
                if completes {
                    self.hold_receive(res, headers.xrc_srq)?;
                }
                let aimed = aim_write(res, &who, &reth, message.done, part.len);
                aimed.map_err(|refusal| {
                    if completes {
                        Refusal::Receive(Syndrome::LocalAccess)
                    } else {
                        refusal
                    }
                })?;
            }
            None => {
                self.hold_receive(res, headers.xrc_srq)?;
                self.aim_receive(res, message.done, part.len)?;
            }
        }
        packet.payload.deliver(part.skip, &res.target);
        if completes {
            self.complete_message(res, packet, &who, done)?;
        }
        let packets = self.mtu().packets(part.len);
        let responder = &mut self.responder;
        responder.expected_psn = responder.expected_psn + packets;
        responder.message = (!part.last).then_some(Message { done, ..message });
        responder.msn = responder.msn.wrapping_add(part.last.into());
        Ok(())
    }

    #[inline(never)]
    fn complete_message(
        &mut self,
        res: &mut Resources,
        packet: &Packet,
        who: &Accessor,
        len: u32,
    ) -> Result<(), Refusal> {
        let headers = &packet.headers;
        let (opcode, immediate) = match (headers.bth.operation, headers.trailer) {
            (Operation::Write, Trailer::Immediate(data)) => {
                (cqe_opcode::WRITE_WITH_IMMEDIATE, data)
            }
            (_, Trailer::Immediate(data)) => (cqe_opcode::SEND_WITH_IMMEDIATE, data),
            (_, Trailer::Invalidate(key)) => {
                res.tpt
                    .invalidate(who, key, true)
                    .or(Err(Refusal::Receive(Syndrome::MemoryManagement)))?;
                (cqe_opcode::SEND_WITH_INVALIDATE, key)
            }
            (_, Trailer::None) => (cqe_opcode::SEND, self.path().get(QpPath::PKEY_INDEX).into()),
        };
        let cqe = Cqe::default()
            .with(Cqe::OPCODE, opcode)
            .with(Cqe::IMMEDIATE, immediate)
            .with(Cqe::BYTE_COUNT, len)
            .with(Cqe::SOURCE_QPN, self.context.get(QpContext::REMOTE_QPN))
            .with_source(headers);
        self.complete_receive(res, cqe, headers.bth.solicited);
        Ok(())
    }
}

/// An empty transfer needs no key (9.3.3.2).
#[inline(never)]
fn check_whole(res: &Resources, who: &Accessor, right: Right, reth: &Reth) -> Result<(), Refusal> {
    if reth.len == 0 || res.tpt.check(who, right, &reth.into()).is_ok() {
        Ok(())
    } else {
        Err(Refusal::Access)
    }
}

/// Points `res.target` at part of a write. Nothing is written unless all of it is allowed.
#[inline(always)]
pub(super) fn aim_write(
    res: &mut Resources,
    who: &Accessor,
    reth: &Reth,
    offset: u32,
    len: u32,
) -> Result<(), Refusal> {
    res.target.reset(res.memory.space(who.owner));
    if offset == 0 && len < reth.len {
        check_whole(res, who, Right::RemoteWrite, reth)?;
    }
    if len == 0 {
        return Ok(());
    }
    let range = Range {
        key: reth.rkey,
        address: reth.address.wrapping_add(offset.into()),
        len: len.into(),
    };
    let result = res.tpt.translate(
        &res.memory,
        (who, Right::RemoteWrite),
        &range,
        &mut res.target,
    );
    result.map_err(|denied| denied.report(&mut res.signals, Refusal::Access))
}
