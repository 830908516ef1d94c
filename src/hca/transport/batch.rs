//! RDMA writes of one length that follow each other, as one packet object.
//!
//! A batch is a run like any other: it has a range of PSNs, and can be cut anywhere. What its
//! writes share is addressed, routed and checked once. Anything unusual ends it, and is left to
//! the next step.

use super::execute::{Refusal, aim_write, require};
use super::requester::{MAX_OUTSTANDING, Outstanding};
use crate::dma::Access;
use crate::hca::abi::{ControlSegment, DataSegment, QpContext, QpState, WqeOpcode};
use crate::hca::hook::Kind;
use crate::hca::qp::Qp;
use crate::hca::resources::Resources;
use crate::hca::tpt::{Accessor, Range, Reach, Right};
use crate::ib::{Layout, Psn, Reth, Transport};
use crate::packet::{Packet, Payload};

/// Control, remote address and one data segment.
const SEGMENTS: u8 = 3;

impl Qp {
    /// Adds the writes that are posted behind the one in `packet`, if that is whole.
    #[inline(never)]
    pub(super) fn batch_writes(&mut self, res: &mut Resources, packet: &mut Packet) {
        let (first, requester) = (packet.headers.reth, &self.requester);
        if self.transport() != Transport::Rc
            || self.state() != QpState::Rts
            || requester.cursor < requester.outstanding.len()
            || requester.free_psn - requester.unacked_psn > Psn::WINDOW / 2
            || packet.headers.bth.solicited
            || !(packet.headers.bth.first && packet.headers.bth.last)
            || first.len == 0
            || res.hooks.wants(Kind::Wqe)
        {
            return;
        }
        let (Some(sq), Some(oldest)) = (&self.sq, requester.outstanding.front()) else {
            return;
        };
        // A WQE that has overrun the queue is reported as it starts.
        let free_slots = (sq.size()).saturating_sub(requester.head.wrapping_sub(oldest.index));
        let most = (free_slots / sq.slots(16 * u32::from(SEGMENTS)))
            .min(self.run_bytes(res) / first.len - 1);
        let most = (most as usize).min(MAX_OUTSTANDING - requester.outstanding.len());

        let (who, mut reach, payload) = (self.accessor(), Reach::default(), &mut packet.payload);
        payload.writes.push(first);
        for _ in 0..most {
            if (self.add_write(res, (&who, &mut reach), first.len, payload)).is_none() {
                break;
            }
        }
        self.requester.send_psn = self.requester.free_psn;
        self.requester.cursor = self.requester.outstanding.len();
        if payload.writes.len() == 1 {
            payload.writes.clear();
        }
    }

    /// Starts the WQE at the head, if it is a plain write of `len` bytes.
    #[inline(always)]
    fn add_write(
        &mut self,
        res: &mut Resources,
        (who, reach): (&Accessor, &mut Reach),
        len: u32,
        payload: &mut Payload,
    ) -> Option<()> {
        use ControlSegment as C;
        let (sq, wqe) = (self.sq.as_mut()?, &mut res.wqe);
        let control = wqe.load_send(&res.memory, sq, self.requester.head).ok()??;
        if (control.get(C::OPCODE), control.get(C::SIZE)) != (WqeOpcode::Write, SEGMENTS)
            || control.get(C::FENCE)
            || control.get(C::SOLICITED)
        {
            return None;
        }
        let reth = super::wqe::reth(wqe).ok()?;
        let data: DataSegment = wqe.take().ok()?;
        if data.get(DataSegment::INLINE) || data.get(DataSegment::BYTE_COUNT) != len {
            return None;
        }
        let source = Range {
            key: data.get(DataSegment::LKEY),
            address: data.get(DataSegment::ADDRESS),
            len: len.into(),
        };
        let (access, list) = ((who, Right::LocalRead), payload.borrowed());
        let before = list.len();
        let is_added = match res.tpt.locate(&res.memory, access, &source, reach) {
            Some(dma) => list.push(dma, len as usize, Access::Read).is_ok(),
            None => res
                .tpt
                .translate(&res.memory, access, &source, list)
                .is_ok(),
        };
        if !is_added {
            list.truncate(before);
            return None;
        }
        payload.writes.push(Reth { len, ..reth });
        let index = self.consume(&control);
        self.requester.push(Outstanding {
            index,
            first_psn: self.requester.free_psn,
            packets: self.mtu().packets(len),
            len,
            opcode: WqeOpcode::Write,
            signalled: control.get(C::SIGNALLED),
            awaits_data: false,
        });
        Some(())
    }

    /// Executes a batch, less the `seen` packets at its start that have come before.
    #[inline(never)]
    pub(super) fn execute_batch(
        &mut self,
        res: &mut Resources,
        packet: &Packet,
        seen: u32,
    ) -> Result<(), Refusal> {
        let (len, packets) = (packet.headers.reth.len, packet.packets_each());
        require(self.responder.message.is_none() && seen.is_multiple_of(packets))?;
        require(
            self.context.get(QpContext::REMOTE_WRITE) && len <= 1 << res.limits.log_max_message,
        )?;
        let (who, mut reach) = (self.accessor(), Reach::default());
        let (mut source, done) = (packet.payload.reader(), (seen / packets) as usize);
        source.skip(done * len as usize);
        for reth in &packet.payload.writes[done..] {
            let access = (&who, Right::RemoteWrite);
            let dma = (res.tpt).locate(&res.memory, access, &reth.into(), &mut reach);
            let space = res.memory.space(who.owner);
            if dma.is_none_or(|dma| source.copy_piece(space, dma, len as usize).is_none()) {
                aim_write(res, &who, reth, 0, len)?;
                res.target.fill(&mut source);
            }
            self.responder.expected_psn = self.responder.expected_psn + packets;
            self.responder.msn = self.responder.msn.wrapping_add(1);
        }
        Ok(())
    }
}
