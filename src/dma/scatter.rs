//! Lists of checked ranges of guest RAM, and the one copy between two of them.

use std::ptr;
use std::sync::atomic::{Ordering, fence};

use super::{Access, DmaFault, DmaSpace};

/// Host memory that stays valid for as long as its list or slice does.
#[derive(Clone, Copy, Debug)]
struct Span {
    host: usize,
    len: usize,
}

impl Span {
    fn of(bytes: &[u8]) -> Self {
        Self {
            host: bytes.as_ptr().expose_provenance(),
            len: bytes.len(),
        }
    }

    fn skip(&mut self, len: usize) {
        self.host += len;
        self.len -= len;
    }
}

/// Ranges of one guest's RAM, in order. A list that is reused does not allocate.
#[derive(Clone, Debug, Default)]
pub(crate) struct ScatterList {
    /// Keeps `spans` mapped.
    space: DmaSpace,
    spans: Vec<Span>,
    len: usize,
}

impl ScatterList {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.spans.clear();
        self.len = 0;
    }

    /// Empties the list and points it at `space`.
    #[inline(always)]
    pub fn reset(&mut self, space: &DmaSpace) {
        self.clear();
        if !self.space.is_same(space) {
            self.space = space.clone();
        }
    }

    /// Drops the first `len` bytes, or all.
    pub fn drop_first(&mut self, mut len: usize) {
        self.len = self.len.saturating_sub(len);
        self.spans.retain_mut(|span| {
            let skipped = len.min(span.len);
            span.skip(skipped);
            len -= skipped;
            span.len > 0
        });
    }

    /// Appends a range, joining it to the last one where they touch.
    #[inline(always)]
    pub fn push(&mut self, address: u64, len: usize, access: Access) -> Result<(), DmaFault> {
        let (spans, total) = (&mut self.spans, &mut self.len);
        match self.space.in_main(address, len) {
            Some(_) if len == 0 => {}
            Some(host) => append(spans, total, Span { host, len }),
            None => self
                .space
                .pieces(address, len, access, move |host, _, len| {
                    append(spans, total, Span { host, len })
                })?,
        }
        Ok(())
    }

    /// Appends a range as one more piece, or not at all.
    #[inline(always)]
    pub fn push_piece(&mut self, address: u64, len: usize, access: Access) -> Option<()> {
        let host = self
            .space
            .in_one_piece(address, len, access)
            .filter(|_| len > 0)?;
        self.spans.push(Span { host, len });
        self.len += len;
        Some(())
    }

    #[inline(always)]
    pub fn pieces(&self) -> usize {
        self.spans.len()
    }

    /// Copies piece number `piece` to `address` in `space`, if that too is one piece.
    #[inline(always)]
    pub fn copy_piece(&self, piece: usize, space: &DmaSpace, address: u64) -> Option<()> {
        let from = self.spans.get(piece)?;
        let to = space.in_one_piece(address, from.len, Access::Write)?;
        // SAFETY: `self` and `space` keep both sides mapped, and no span is empty.
        unsafe { copy_last(from.host, to, from.len) };
        Some(())
    }

    /// Fills `bytes` from `skip` bytes into `prefix` followed by this list, as far as they go.
    pub fn read(&self, prefix: &[u8], skip: usize, bytes: &mut [u8]) {
        let to = Span {
            host: bytes.as_mut_ptr().expose_provenance(),
            len: bytes.len(),
        };
        // SAFETY: `self.space` keeps the spans mapped, and `bytes` is ours to write.
        unsafe { copy(&[to], to.len, prefix, self, skip) }
    }

    /// Fills this list from `skip` bytes into `prefix` followed by `source`, as far as they go.
    #[inline(always)]
    pub fn fill(&self, prefix: &[u8], source: &ScatterList, skip: usize) {
        match (&self.spans[..], &source.spans[..], prefix.len() + skip) {
            // SAFETY: each list keeps its spans mapped, guest RAM is writable, and no span is empty.
            ([to], [from], 0) => unsafe { copy_last(from.host, to.host, from.len.min(to.len)) },
            // SAFETY: likewise.
            _ => unsafe { copy(&self.spans, self.len, prefix, source, skip) },
        }
    }

    /// Writes `bytes` to the start of this list, as far as they go.
    pub fn write(&self, bytes: &[u8]) {
        let len = self.len.min(bytes.len());
        // SAFETY: as in `fill`. With `len` capped, `self` is never read as a source.
        unsafe { copy(&self.spans, len, bytes, self, 0) }
    }
}

#[inline(always)]
fn append(spans: &mut Vec<Span>, total: &mut usize, span: Span) {
    *total += span.len;
    match spans.last_mut() {
        Some(last) if last.host + last.len == span.host => last.len += span.len,
        _ => spans.push(span),
    }
}

/// Copies up to `len` bytes into `targets`. The two sides may overlap.
///
/// # Safety
/// `targets` must be writable, and hold at least `len` bytes.
#[inline(never)]
unsafe fn copy(targets: &[Span], len: usize, prefix: &[u8], source: &ScatterList, mut skip: usize) {
    let mut left = len.min((prefix.len() + source.len).saturating_sub(skip));
    let mut sources = source.spans.iter();
    let mut from = Span::of(prefix);
    for &(mut to) in targets {
        while to.len > 0 && left > 0 {
            while skip >= from.len {
                skip -= from.len;
                let Some(&next) = sources.next() else { return };
                from = next;
            }
            from.skip(std::mem::take(&mut skip));
            let len = to.len.min(from.len).min(left);
            left -= len;
            // SAFETY: `len` is at least 1 and within both spans.
            unsafe {
                match left {
                    0 => copy_last(from.host, to.host, len),
                    _ => copy_bytes(from.host, to.host, len),
                }
            }
            from.skip(len);
            to.skip(len);
        }
    }
}

/// # Safety
/// `len` bytes must be readable at `from`, and writable at `to`.
#[inline(always)]
unsafe fn copy_bytes(from: usize, to: usize, len: usize) {
    let from = ptr::with_exposed_provenance::<u8>(from);
    // SAFETY: the caller's promise.
    unsafe { ptr::copy(from, ptr::with_exposed_provenance_mut(to), len) }
}

/// Writes the last byte last: programs poll it, and memmove promises no order.
///
/// # Safety
/// As for [`copy_bytes`], and `len` must not be 0.
#[inline(always)]
unsafe fn copy_last(from: usize, to: usize, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        let last = ptr::with_exposed_provenance::<u8>(from + len - 1).read_volatile();
        copy_bytes(from, to, len - 1);
        fence(Ordering::Release);
        ptr::with_exposed_provenance_mut::<u8>(to + len - 1).write_volatile(last);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(space: &DmaSpace, ranges: &[(u64, usize)]) -> ScatterList {
        let mut list = ScatterList::default();
        list.reset(space);
        for &(address, len) in ranges {
            list.push(address, len, Access::Write).unwrap();
        }
        list
    }

    #[test]
    fn touching_ranges_become_one_span() {
        let space = DmaSpace::anonymous(0x4000).unwrap();
        let list = list(&space, &[(0, 0x1000), (0x1000, 0x1000), (0x3000, 1)]);
        assert_eq!((list.spans.len(), list.len()), (2, 0x2001));
    }

    #[test]
    fn a_copy_matches_a_flat_one_for_any_cuts() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let space = DmaSpace::anonymous(0x1000).unwrap();
            let mut ram: Vec<u8> = (0..0x1000).map(|_| rng.u8(..)).collect();
            space.write(0, &ram).unwrap();
            let mut cuts = |base: usize| -> Vec<(usize, usize)> {
                (0..rng.usize(..6))
                    .map(|i| (base + i * 64 + rng.usize(..8), rng.usize(..50)))
                    .collect()
            };
            let (from, to) = (cuts(0), cuts(0x800));
            let prefix = vec![0xaa; rng.usize(..20)];
            let skip = rng.usize(..60);

            let flat = from.iter().flat_map(|&(at, len)| &ram[at..at + len]);
            let flat: Vec<u8> = prefix.iter().chain(flat).skip(skip).copied().collect();
            for (at, byte) in to.iter().flat_map(|&(at, len)| at..at + len).zip(flat) {
                ram[at] = byte;
            }

            let list = |cuts: &[(usize, usize)]| {
                list(
                    &space,
                    &cuts
                        .iter()
                        .map(|&(at, len)| (at as u64, len))
                        .collect::<Vec<_>>(),
                )
            };
            list(&to).fill(&prefix, &list(&from), skip);
            assert_eq!(space.read_obj::<[u8; 0x1000]>(0).unwrap()[..], ram);
        }
    }

    #[test]
    fn source_and_target_may_overlap() {
        let space = DmaSpace::anonymous(0x1000).unwrap();
        space.write(0, &[1, 2, 3, 4]).unwrap();
        list(&space, &[(1, 4)]).fill(&[], &list(&space, &[(0, 4)]), 0);
        assert_eq!(space.read_obj(0), Ok([1u8, 1, 2, 3, 4]));
    }
}
