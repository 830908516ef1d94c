//! Objects by number. Memory follows use, not the size that the driver asked for.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::abi::Status;

pub(super) struct Table<T> {
    objects: FxHashMap<u32, T>,
    size: u32,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            objects: FxHashMap::default(),
            size: 0,
        }
    }
}

impl<T> Table<T> {
    pub fn new(log_size: u8) -> Self {
        Self {
            size: 1 << log_size,
            ..Self::default()
        }
    }

    /// QPNs and keys have bits above their index.
    #[inline]
    pub fn index(&self, number: u32) -> u32 {
        number & self.size.wrapping_sub(1)
    }

    #[inline]
    pub fn get(&self, index: u32) -> Option<&T> {
        self.objects.get(&index)
    }

    #[inline]
    pub fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.objects.get_mut(&index)
    }

    pub fn sorted(&self) -> Vec<(u32, &T)> {
        let mut objects: Vec<_> = self
            .objects
            .iter()
            .map(|(&index, object)| (index, object))
            .collect();
        objects.sort_unstable_by_key(|&(index, _)| index);
        objects
    }

    /// The object that a command names.
    pub fn named(&mut self, index: u32) -> Result<&mut T, Status> {
        self.check_index(index)?;
        self.get_mut(index).ok_or(Status::BadResState)
    }

    pub fn check_index(&self, index: u32) -> Result<(), Status> {
        if index < self.size {
            Ok(())
        } else {
            Err(Status::BadIndex)
        }
    }

    pub fn check_vacant(&self, index: u32) -> Result<(), Status> {
        self.check_index(index)?;
        if self.get(index).is_none() {
            Ok(())
        } else {
            Err(Status::BadResState)
        }
    }

    pub fn insert(&mut self, index: u32, object: T) {
        self.objects.insert(index, object);
    }

    pub fn remove(&mut self, index: u32) -> Result<T, Status> {
        self.check_index(index)?;
        self.objects.remove(&index).ok_or(Status::BadResState)
    }
}

/// What the checker asks of a table, whatever it holds.
pub(super) trait Numbers {
    fn len(&self) -> usize;
    fn size(&self) -> u32;
    /// The lowest index in use, of those in `range`.
    fn first_in(&self, range: Range<u32>) -> Option<u32>;
}

impl<T> Numbers for Table<T> {
    fn len(&self) -> usize {
        self.objects.len()
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn first_in(&self, mut range: Range<u32>) -> Option<u32> {
        match range.len() < self.objects.len() {
            true => range.find(|index| self.objects.contains_key(index)),
            false => self
                .objects
                .keys()
                .copied()
                .filter(|index| range.contains(index))
                .min(),
        }
    }
}
