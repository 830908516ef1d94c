//! Doorbells that a program rings for what the kernel has just freed under it.
//!
//! When a driver is removed, `uverbs_destroy_ufile_hw` frees a program's QPs and CQs first, and takes
//! its doorbell page away afterwards. The program cannot know, so this is no violation.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use super::Violation;
use super::doorbell::{UARS, Uar};

#[derive(Default)]
struct Page {
    /// The kernel frees its own objects, and has no excuse.
    is_kernels: bool,
    /// By kind, since anything was last made on the page. One range keeps the memory bounded.
    freed: FxHashMap<&'static str, RangeInclusive<u32>>,
}

#[derive(Default)]
pub(super) struct LateDoorbells(FxHashMap<Uar, Page>);

impl LateDoorbells {
    /// A context may name a page that does not exist.
    fn page(&mut self, uar: Uar) -> Option<&mut Page> {
        (u64::from(uar.1) < UARS).then(|| self.0.entry(uar).or_default())
    }

    /// Only a QP's context says whether it is the kernel's.
    pub fn note_made(&mut self, uar: Uar, is_kernels: Option<bool>) {
        if let Some(page) = self.page(uar) {
            page.is_kernels = is_kernels.unwrap_or(page.is_kernels);
            page.freed.clear();
        }
    }

    pub fn note_freed(&mut self, uar: Uar, kind: &'static str, number: u32) {
        if let Some(page) = self.page(uar).filter(|page| !page.is_kernels) {
            let freed = page.freed.entry(kind).or_insert(number..=number);
            *freed = number.min(*freed.start())..=number.max(*freed.end());
        }
    }

    /// The number may be another's by now.
    pub fn excuses(&self, uar: Uar, violation: Violation) -> bool {
        let (Violation::DoorbellUnknownObject { kind, number }
        | Violation::DoorbellWrongUar { kind, number, .. }
        | Violation::DoorbellWrongFunction { kind, number, .. }) = violation
        else {
            return false;
        };
        let freed = self.0.get(&uar).and_then(|page| page.freed.get(kind));
        freed.is_some_and(|freed| freed.contains(&number))
    }
}
