//! The posted receives of one QP or SRQ. They have no doorbell register: the
//! driver only counts them in a record in its memory.

use super::segments::SrqNextSegment;
use super::wqe::{DataList, WqeBuffer};
use crate::layout::Layout;
use crate::pci::Function;
use crate::rdma::{Keys, Memory, ObjectKind, Ring, Violation};

/// How a queue cuts each WQE's buffer into strides, so that one WQE takes many frames.
#[derive(Clone, Copy)]
pub struct Striding {
    pub log_stride_bytes: u8,
    pub strides: u32,
    /// Left free ahead of each frame.
    pub padding: u32,
    /// WQEs are taken in the order of their links, and not of the ring.
    pub is_linked: bool,
}

pub struct ReceiveQueue<K: Keys> {
    ring: Ring<K>,
    record: u64,
    /// The record, as last read.
    posted: u16,
    taken: u16,
    /// The bytes of a WQE before its scatter list.
    header: u8,
    /// The QP or SRQ that has the queue, for violations.
    kind: ObjectKind,
    number: u32,
    /// The next slot of a linked list.
    head: u32,
}

impl<K: Keys> ReceiveQueue<K> {
    pub fn new(ring: Ring<K>, record: u64, header: u8, kind: ObjectKind, number: u32) -> Self {
        Self {
            ring,
            record,
            posted: 0,
            taken: 0,
            header,
            kind,
            number,
            head: 0,
        }
    }

    pub fn owner(&self) -> Function {
        self.ring.owner()
    }

    /// How many receives have ever been taken.
    pub fn taken(&self) -> u16 {
        self.taken
    }

    /// Reads the record, and returns how many receives wait.
    pub fn available(&mut self, memory: &Memory<K>) -> Result<u16, Violation> {
        let count = (memory.spaces.of(self.owner()).acquire_be32(self.record)? & 0xffff) as u16;
        let (posted, size) = (count.wrapping_sub(self.taken), self.ring.size());
        if u32::from(posted) > size {
            return Err(Violation::ReceiveQueueOverrun {
                kind: self.kind,
                number: self.number,
                posted,
                size,
            });
        }
        self.posted = count;
        Ok(posted)
    }

    /// Takes the next receive, and returns its running number.
    #[inline]
    pub fn take(&mut self, memory: &Memory<K>) -> Result<Option<u32>, Violation> {
        if self.posted == self.taken && self.available(memory)? == 0 {
            return Ok(None);
        }
        let number = self.taken;
        self.taken = number.wrapping_add(1);
        Ok(Some(number.into()))
    }

    /// The same for WQEs that start with a link. Returns the slot.
    pub fn take_slot(
        &mut self,
        memory: &Memory<K>,
        is_linked: bool,
    ) -> Result<Option<u32>, Violation> {
        if self.take(memory)?.is_none() {
            return Ok(None);
        }
        // The link is read now, since the driver reuses the slot once it completes.
        let (slot, mut link) = (self.head, SrqNextSegment::default());
        self.ring.read(memory, slot, &mut link.0)?;
        let next = match is_linked {
            true => link.get(SrqNextSegment::NEXT),
            false => slot + 1,
        };
        self.head = next & (self.ring.size() - 1);
        Ok(Some(slot))
    }

    /// Copies in the scatter list of WQE `index`.
    #[inline]
    pub fn load<'a>(
        &mut self,
        memory: &Memory<K>,
        index: u32,
        buffer: &'a mut WqeBuffer,
    ) -> Result<DataList<'a>, Violation> {
        buffer.load_receive(memory, &mut self.ring, index, self.header.into())
    }
}
