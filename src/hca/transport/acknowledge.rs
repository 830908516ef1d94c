//! What a reliable requester does with responses, and with their absence (9.7.5 to 9.7.6).

use crate::hca::abi::{MigrationState, QpContext, QpPath, QpState, Syndrome, WqeOpcode};
use crate::hca::counters::Diagnostic;
use crate::hca::qp::Qp;
use crate::hca::resources::Resources;
use crate::ib::{AckSyndrome, Aeth, Layout, Operation, Psn, rnr_delay, timeout};
use crate::packet::Packet;

const INFINITE_RNR_RETRY: u8 = 7;

impl Qp {
    #[inline(never)]
    pub(super) fn on_response(&mut self, res: &mut Resources, packet: &Packet) {
        let bth = &packet.headers.bth;
        let (unacked, free) = (self.requester.unacked_psn, self.requester.free_psn);
        // A run may start with packets that have already come.
        let seen = if bth.psn.precedes(unacked) {
            unacked - bth.psn
        } else {
            0
        };
        let psn = bth.psn + seen;
        let is_expected = seen < packet.count() && psn - unacked < free - unacked;
        if !is_expected || !matches!(self.state(), QpState::Rts | QpState::SqDraining) {
            return;
        }
        // Every response acknowledges what came before it.
        let is_ack = matches!(
            bth.operation,
            Operation::Acknowledge(Aeth {
                syndrome: AckSyndrome::Ack,
                ..
            })
        );
        if !self.acknowledge(res, psn + u32::from(is_ack)) {
            // It passes over a read or atomic, whose response was lost: an implied NAK.
            if !self.requester.recovering {
                self.on_sequence_error(res);
            }
            return;
        }
        let result = match bth.operation {
            Operation::Acknowledge(aeth) => self.on_syndrome(res, aeth.syndrome),
            Operation::AtomicAcknowledge(_, original) => self.place_atomic(res, original),
            _ => self.place_read(res, packet, seen),
        };
        if let Err(syndrome) = result {
            self.fail_send(res, syndrome);
        }
    }

    /// Acknowledges the PSNs before `end`. Returns false if a read or atomic is in the way.
    #[inline]
    fn acknowledge(&mut self, res: &mut Resources, end: Psn) -> bool {
        let before = self.requester.unacked_psn;
        while self.requester.unacked_psn != end
            && (self.requester.outstanding.front()).is_some_and(|entry| !entry.awaits_data)
        {
            self.acknowledge_oldest(res, end - self.requester.unacked_psn);
        }
        if self.requester.unacked_psn != before {
            self.note_progress(res);
        }
        self.requester.unacked_psn == end
    }

    fn progress(&mut self, res: &mut Resources, packets: u32) {
        self.acknowledge_oldest(res, packets);
        self.note_progress(res);
    }

    /// Acknowledges up to `packets` more of the oldest WQE.
    #[inline(always)]
    fn acknowledge_oldest(&mut self, res: &mut Resources, packets: u32) {
        let requester = &mut self.requester;
        let Some(entry) = requester.outstanding.front() else {
            return;
        };
        let left = entry.first_psn + entry.packets - requester.unacked_psn;
        requester.unacked_psn = requester.unacked_psn + packets.min(left);
        if packets >= left {
            self.retire(res);
        }
    }

    fn note_progress(&mut self, res: &mut Resources) {
        let requester = &mut self.requester;
        (requester.retries, requester.rnr_retries) = (0, 0);
        requester.recovering = false;
        if requester.send_psn.precedes(requester.unacked_psn) {
            requester.send_psn = requester.unacked_psn;
        }
        match &self.requester {
            requester if requester.in_rnr_wait => {}
            requester if requester.unacked_psn == requester.send_psn => self.timer.stop(),
            _ => self.start_ack_timer(res),
        }
        self.wake(res);
    }

    fn on_syndrome(&mut self, res: &mut Resources, syndrome: AckSyndrome) -> Result<(), Syndrome> {
        match syndrome {
            AckSyndrome::Ack => {}
            AckSyndrome::RnrNak(_) if self.requester.in_rnr_wait => {}
            AckSyndrome::RnrNak(delay) => {
                res.counters.count(Diagnostic::RequesterRnr);
                match self.context.get(QpContext::RNR_RETRY) {
                    INFINITE_RNR_RETRY => {}
                    limit if self.requester.rnr_retries < limit => self.requester.rnr_retries += 1,
                    _ => return Err(Syndrome::RnrRetryExceeded),
                }
                self.rewind(res);
                // The responder is there, so losses before this answer are forgiven.
                (self.requester.retries, self.requester.in_rnr_wait) = (0, true);
                self.sleep(res, rnr_delay(delay));
            }
            AckSyndrome::PsnSequenceError => self.on_sequence_error(res),
            AckSyndrome::InvalidRequest => return Err(Syndrome::RemoteInvalidRequest),
            AckSyndrome::RemoteAccessError => return Err(Syndrome::RemoteAccess),
            AckSyndrome::RemoteOperationalError => return Err(Syndrome::RemoteOperation),
        }
        Ok(())
    }

    fn place_atomic(&mut self, res: &mut Resources, original: u64) -> Result<(), Syndrome> {
        let entry = self
            .requester
            .outstanding
            .front()
            .filter(|entry| entry.awaits_data && entry.opcode != WqeOpcode::Read);
        self.reload(res, &entry.copied().ok_or(Syndrome::BadResponse)?)?;
        res.scatter(&self.accessor(), 0, 8)?;
        res.target.write(&original.to_le_bytes());
        self.progress(res, 1);
        Ok(())
    }

    #[inline]
    fn place_read(
        &mut self,
        res: &mut Resources,
        packet: &Packet,
        seen: u32,
    ) -> Result<(), Syndrome> {
        let entry = self
            .requester
            .outstanding
            .front()
            .filter(|entry| entry.opcode == WqeOpcode::Read);
        let entry = entry
            .copied()
            .filter(|_| packet.is_cut_for(self.mtu()))
            .ok_or(Syndrome::BadResponse)?;
        let skip = seen * self.mtu().bytes();
        let offset = (self.requester.unacked_psn - entry.first_psn) * self.mtu().bytes();
        let (len, left) = (packet.payload.len() - skip, entry.len - offset);
        if len > left || (len == left) != packet.headers.bth.last {
            return Err(Syndrome::BadResponse);
        }
        self.reload(res, &entry)?;
        res.scatter(&self.accessor(), offset, len)?;
        packet.payload.deliver(skip, &res.target);
        self.progress(res, packet.count() - seen);
        Ok(())
    }

    #[inline(never)]
    pub(super) fn start_ack_timer(&mut self, res: &mut Resources) {
        match self.path().get(QpPath::ACK_TIMEOUT) {
            0 => self.timer.stop(),
            exponent => self.sleep(res, timeout(exponent)),
        }
    }

    pub(in crate::hca) fn on_timeout(&mut self, res: &mut Resources) {
        if std::mem::take(&mut self.requester.in_rnr_wait) {
            self.wake(res);
        } else if !self.requester.outstanding.is_empty() {
            res.counters.count(Diagnostic::RequesterTimeout);
            self.retry(res);
        }
    }

    fn on_sequence_error(&mut self, res: &mut Resources) {
        res.counters.count(Diagnostic::RequesterOutOfSequence);
        if !self.requester.in_rnr_wait {
            self.retry(res);
        }
    }

    fn retry(&mut self, res: &mut Resources) {
        if self.requester.retries < self.context.get(QpContext::RETRY_COUNT) {
            self.requester.retries += 1;
        } else if self.context.get(QpContext::MIGRATION) == MigrationState::Armed {
            self.migrate(res);
            self.requester.retries = 0;
        } else {
            return self.fail_send(res, Syndrome::RetryExceeded);
        }
        self.rewind(res);
    }

    /// Go-back-N: sends again from the oldest PSN that is not acknowledged.
    fn rewind(&mut self, res: &mut Resources) {
        let requester = &mut self.requester;
        (requester.send_psn, requester.cursor, requester.recovering) =
            (requester.unacked_psn, 0, true);
        self.timer.stop();
        self.wake(res);
    }
}
