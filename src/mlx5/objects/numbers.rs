//! Choosing the numbers of new objects, which on this card is the firmware's job.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::quota::{Quota, Share};
use crate::mlx5::ifc::Status;

/// Hands out numbers in turn, so that a late packet or doorbell seldom meets a new owner of its number.
pub struct Numbers {
    range: Range<u32>,
    next: u32,
}

impl Numbers {
    /// The [`Quota`] runs out before this many objects exist, and a wider range would only make tables sparser.
    const LOG_MOST: u8 = 20;

    /// From `first` up to the size of a table of 2^`log_size`.
    pub fn new(first: u32, log_size: u8) -> Self {
        Self {
            range: first..first.max(1 << log_size.min(Self::LOG_MOST)),
            next: first,
        }
    }

    pub fn within(range: Range<u32>) -> Self {
        let next = range.start;
        Self { range, next }
    }

    /// QPs 0 and 1 are special on the wire.
    pub fn of_qps(log_size: u8) -> Self {
        Self::new(2, log_size)
    }

    pub fn pick(&mut self, is_taken: impl Fn(u32) -> bool) -> Result<u32, Status> {
        let mut candidates = (self.next..self.range.end).chain(self.range.start..self.next);
        let number = (candidates.find(|&number| !is_taken(number))).ok_or(Status::ExceedLim)?;
        self.next = number + 1;
        Ok(number)
    }
}

/// One function's objects of one kind. Most are nothing but a number.
pub struct Pool<T = ()> {
    numbers: Numbers,
    taken: FxHashMap<u32, (T, Share)>,
}

impl Pool {
    pub fn allocate(&mut self, quota: &Quota) -> Result<u32, Status> {
        self.insert((), quota)
    }
}

impl<T> Pool<T> {
    const BYTES_EACH: usize = 64 + 2 * size_of::<T>();

    pub fn new(numbers: Numbers) -> Self {
        Self {
            numbers,
            taken: FxHashMap::default(),
        }
    }

    pub fn insert(&mut self, object: T, quota: &Quota) -> Result<u32, Status> {
        let share = quota.take(Self::BYTES_EACH)?;
        let number = (self.numbers).pick(|number| self.taken.contains_key(&number))?;
        self.taken.insert(number, (object, share));
        Ok(number)
    }

    pub fn has(&self, number: u32) -> bool {
        self.taken.contains_key(&number)
    }

    /// For a number that a command or a context names.
    pub fn require(&self, number: u32) -> Result<&T, Status> {
        Ok(&self.taken.get(&number).ok_or(Status::BadResource)?.0)
    }

    #[inline(always)]
    pub fn get(&self, number: u32) -> Option<&T> {
        Some(&self.taken.get(&number)?.0)
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (self.taken.iter()).map(|(&number, (object, _))| (number, object))
    }

    /// The lowest number of an object that passes a test.
    pub fn find(&self, test: impl Fn(&T) -> bool) -> Option<u32> {
        let found = self.iter().filter(|(_, object)| test(object));
        found.map(|(number, _)| number).min()
    }

    pub fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        Some(&mut self.taken.get_mut(&number)?.0)
    }

    pub fn free(&mut self, number: u32) {
        self.taken.remove(&number);
        // The quota counts objects, and not the room that they have left behind.
        if self.taken.len() < self.taken.capacity() / 8 {
            self.taken.shrink_to(2 * self.taken.len());
        }
    }

    pub fn count(&self) -> usize {
        self.taken.len()
    }

    pub fn first(&self) -> Option<u32> {
        self.taken.keys().min().copied()
    }
}
