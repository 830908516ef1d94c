//! The pages under a queue. The kernel lists them in its command, and a program names a umem.

use std::sync::Arc;

use super::cmd::Input;
use super::ifc::{Status, Wq};
use super::mkey::Mkeys;
use super::objects::{Objects, Share, UserPages};
use crate::layout::Layout;
use crate::pci::Function;
use crate::rdma::{Buffer, Ring};

/// What the rest of a queue takes of the quota, generously.
const QUEUE_BYTES: usize = 1024;
/// What most contexts have the bits for.
const MAX_LOG_PAGE_SIZE: u8 = 31;
const RECORD_SIZE: u64 = 8;

enum Pages {
    Listed(Box<[u64]>),
    User {
        queue: UserPages,
        /// Only so that its umem stays.
        _record: UserPages,
    },
}

#[derive(Clone)]
pub struct PageList(Arc<(Pages, Share)>);

impl PageList {
    pub fn get(&self, index: u64) -> Option<u64> {
        let index = usize::try_from(index).ok()?;
        match &self.0.0 {
            Pages::Listed(addresses) => addresses.get(index).copied(),
            Pages::User { queue, .. } => queue.address(index),
        }
    }
}

/// Where a context says that its queue lies.
pub struct Placement {
    /// Less 12.
    pub log_page_size: u8,
    /// In 64ths of a page.
    pub page_offset: u8,
    /// Where the addresses of the pages start, in the command's input.
    pub list: usize,
    /// The address of the doorbell record, or its offset in its umem.
    pub record: u64,
    /// With these, the page size, the page offset and the list mean nothing.
    pub umems: Option<Umems>,
}

impl Placement {
    /// From a `wq` that lies at `offset` in the input.
    pub fn of_wq(context: &Wq, offset: usize) -> Result<Self, Status> {
        let umems = Umems {
            queue: context.get(Wq::WQ_UMEM_ID),
            offset: context.get(Wq::WQ_UMEM_OFFSET),
            record: context.get(Wq::DBR_UMEM_ID),
            is_written: false,
        };
        Ok(Self {
            log_page_size: context.get(Wq::LOG_WQ_PG_SZ),
            page_offset: context.get(Wq::PAGE_OFFSET),
            list: offset + Wq::PAS,
            record: context.get(Wq::DBR_ADDR),
            umems: umems
                .if_valid([Wq::WQ_UMEM_VALID, Wq::DBR_UMEM_VALID].map(|bit| context.get(bit)))?,
        })
    }
}

pub struct Umems {
    pub queue: u32,
    pub offset: u64,
    pub record: u32,
    /// Whether the card writes the queue.
    pub is_written: bool,
}

impl Umems {
    /// The kernel sets both of these bits in a program's command, and neither in its own.
    pub fn if_valid(self, bits: [bool; 2]) -> Result<Option<Self>, Status> {
        match bits {
            [true, true] => Ok(Some(self)),
            [false, false] => Ok(None),
            _ => Err(Status::BadParam),
        }
    }
}

/// Room for one or two rings.
pub struct QueueBuffer {
    buffer: Buffer<Mkeys>,
    start: u64,
    record: u64,
}

impl QueueBuffer {
    /// Takes as many pages as `len` bytes need.
    pub fn new(
        input: &Input,
        place: &Placement,
        len: u64,
        objects: &Objects,
    ) -> Result<Self, Status> {
        if let Some(umems) = &place.umems {
            return Self::in_umems(input, umems, (place.record, len), objects);
        }
        if place.log_page_size > MAX_LOG_PAGE_SIZE {
            return Err(Status::BadParam);
        }
        let page_shift = place.log_page_size + 12;
        let start = u64::from(place.page_offset) << (page_shift - 6);
        let count = match len {
            0 => 0,
            _ => (start + len).div_ceil(1 << page_shift),
        };
        let count = usize::try_from(count).or(Err(Status::BadInputLength))?;
        let list = input.list(place.list, count)?;
        let share = objects.quota.take(QUEUE_BYTES + 8 * count)?;
        let pages = (Pages::Listed(list.collect()), share);
        Ok(Self::of(input, pages, page_shift, start, place.record))
    }

    /// For an object that has no ring.
    pub fn empty(input: &Input, objects: &Objects, bytes: usize) -> Result<Self, Status> {
        let pages = (Pages::Listed(Box::default()), objects.quota.take(bytes)?);
        Ok(Self::of(input, pages, 12, 0, 0))
    }

    fn in_umems(
        input: &Input,
        umems: &Umems,
        (record, len): (u64, u64),
        objects: &Objects,
    ) -> Result<Self, Status> {
        let uid = input.uid();
        let queue =
            objects.user_pages((uid, umems.queue), (umems.offset, len), umems.is_written)?;
        let record = objects.user_pages((uid, umems.record), (record, RECORD_SIZE), false)?;
        let address = match (record.address(0), record.entries().len()) {
            (Some(page), 1) if record.start.is_multiple_of(4) => page.wrapping_add(record.start),
            _ => return Err(Status::BadParam),
        };
        let (page_shift, start) = (queue.page_shift(), queue.start);
        let pages = Pages::User {
            queue,
            _record: record,
        };
        let pages = (pages, objects.quota.take(QUEUE_BYTES)?);
        Ok(Self::of(input, pages, page_shift, start, address))
    }

    fn of(input: &Input, pages: (Pages, Share), page_shift: u8, start: u64, record: u64) -> Self {
        let buffer = Buffer {
            owner: input.function(),
            pages: PageList(Arc::new(pages)),
            page_shift,
        };
        Self {
            buffer,
            start,
            record,
        }
    }

    /// A buffer that has nothing but 2^`log_size` slots of 2^`log_stride` bytes. Returns its
    /// [record](Self::record) too.
    pub fn one_ring(
        input: &Input,
        place: &Placement,
        (log_size, log_stride): (u8, u8),
        objects: &Objects,
    ) -> Result<(Ring<Mkeys>, u64), Status> {
        let buffer = Self::new(input, place, 1 << (log_size + log_stride), objects)?;
        Ok((buffer.ring(0, log_size, log_stride)?, buffer.record))
    }

    #[inline(always)]
    pub fn owner(&self) -> Function {
        self.buffer.owner
    }

    /// The address of the doorbell record.
    #[inline(always)]
    pub fn record(&self) -> u64 {
        self.record
    }

    /// A ring's slots must be aligned, so that none straddles two pages.
    pub fn ring(&self, offset: u64, log_size: u8, log_stride: u8) -> Result<Ring<Mkeys>, Status> {
        let offset = self.start + offset;
        match offset.is_multiple_of(1 << log_stride) {
            true => Ok(self.buffer.ring(offset, log_size, log_stride)),
            false => Err(Status::BadParam),
        }
    }
}
