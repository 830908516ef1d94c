//! The bound on host memory that a guest can make the card use.
//!
//! The card keeps every context and page list itself, and its limits on their numbers multiply to
//! far more than a host has. A real card runs out of firmware pages in the same way.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::mlx5::ifc::Status;
use crate::pci::Function;

/// Enough for 100,000 QPs, or for the pages of 60 GiB of regions.
const PF_BYTES: usize = 128 << 20;
const VF_BYTES: usize = PF_BYTES / 8;

/// One function's, so that none can starve another.
#[derive(Clone)]
pub struct Quota {
    bytes: usize,
    used: Arc<AtomicUsize>,
}

/// Part of a [`Quota`], which gets it back when this is dropped.
pub struct Share {
    quota: Quota,
    bytes: usize,
}

impl Quota {
    pub fn of(function: Function) -> Self {
        Self {
            bytes: if function == Function::PF {
                PF_BYTES
            } else {
                VF_BYTES
            },
            used: Arc::default(),
        }
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    pub fn take(&self, bytes: usize) -> Result<Share, Status> {
        let mut share = Share {
            quota: self.clone(),
            bytes: 0,
        };
        share.grow(bytes).map(|()| share)
    }
}

impl Share {
    pub fn grow(&mut self, bytes: usize) -> Result<(), Status> {
        let used = &self.quota.used;
        if bytes > self.quota.bytes - used.load(Ordering::Relaxed) {
            return Err(Status::NoResources);
        }
        used.fetch_add(bytes, Ordering::Relaxed);
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.quota.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
