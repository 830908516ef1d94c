//! The posted receives of one QP or SRQ. They have no doorbell register: the
//! driver only counts them in a record in its memory.

use super::Violation;
use super::memory::Memory;
use super::ring::Ring;

pub(super) struct ReceiveQueue {
    pub ring: Ring,
    record: u64,
    /// The record, as last read.
    posted: u16,
    pub taken: u16,
    /// The kind and number of the owner, for violations.
    name: (&'static str, u32),
}

impl ReceiveQueue {
    pub fn new(ring: Ring, record: u64, name: (&'static str, u32)) -> Self {
        Self {
            ring,
            record,
            posted: 0,
            taken: 0,
            name,
        }
    }

    /// Reads the record, and returns how many receives wait.
    pub fn available(&mut self, memory: &Memory) -> Result<u16, Violation> {
        let count = (memory.space(self.ring.owner()).acquire_be32(self.record)? & 0xffff) as u16;
        let (posted, size) = (count.wrapping_sub(self.taken), self.ring.size());
        if u32::from(posted) > size {
            let (kind, number) = self.name;
            return Err(Violation::ReceiveQueueOverrun {
                kind,
                number,
                posted,
                size,
            });
        }
        self.posted = count;
        Ok(posted)
    }

    /// Takes the next receive, and returns its running number.
    #[inline]
    pub fn take(&mut self, memory: &Memory) -> Result<Option<u32>, Violation> {
        if self.posted == self.taken && self.available(memory)? == 0 {
            return Ok(None);
        }
        let number = self.taken;
        self.taken = number.wrapping_add(1);
        Ok(Some(number.into()))
    }
}
