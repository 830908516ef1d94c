//! Copying a buffer whose pages lie apart, as most in a guest do.
//!
//! The CPU's prefetcher must find each page anew, which costs `memmove` a quarter of its speed.
//! Here the next page is known. Each pair is a source's host address and a target's.

use std::ptr;

/// # Safety
/// `len` bytes must be readable at `from`, and writable at `to`.
#[inline(always)]
pub(super) unsafe fn memmove([from, to]: [usize; 2], len: usize) {
    let from = ptr::with_exposed_provenance::<u8>(from);
    // SAFETY: the caller's promise.
    unsafe { ptr::copy(from, ptr::with_exposed_provenance_mut(to), len) }
}

/// `next` is where the two sides go on.
///
/// # Safety
/// As for [`memmove`].
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(super) unsafe fn copy(pair: [usize; 2], len: usize, next: [usize; 2]) {
    #[cfg(target_arch = "x86_64")]
    if len >= x86::AHEAD && pair[0].abs_diff(pair[1]) >= len && is_x86_feature_detected!("avx2") {
        // SAFETY: the caller's promise, and the checks above.
        return unsafe { x86::copy(pair, len, next) };
    }
    // SAFETY: the caller's promise.
    unsafe { memmove(pair, len) }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{__m256i, _MM_HINT_T0, _mm_prefetch};
    use std::ptr;

    /// How far the prefetches run before the copy.
    pub const AHEAD: usize = 1024;
    type Line = [__m256i; 2];
    const LINE: usize = size_of::<Line>();

    /// # Safety
    /// As for `memmove`. The sides must not overlap, and `len` must be at least [`AHEAD`].
    #[target_feature(enable = "avx2")]
    pub unsafe fn copy(pair @ [from, to]: [usize; 2], len: usize, next: [usize; 2]) {
        let line = |at: usize, hints: [usize; 2]| {
            for hint in hints {
                _mm_prefetch::<_MM_HINT_T0>(ptr::without_provenance(hint.wrapping_add(at)));
            }
            // SAFETY: the caller's promise. Each line ends within `len`.
            unsafe {
                let bytes = ptr::with_exposed_provenance::<Line>(from + at).read_unaligned();
                ptr::with_exposed_provenance_mut::<Line>(to + at).write_unaligned(bytes);
            }
        };
        let lines = len / LINE;
        let near = lines - AHEAD / LINE;
        let (within, beyond) = (
            pair.map(|it| it + AHEAD),
            next.map(|it| it.wrapping_sub(near * LINE)),
        );
        (0..near).for_each(|number| line(number * LINE, within));
        (near..lines).for_each(|number| line(number * LINE, beyond));
        if !len.is_multiple_of(LINE) {
            line(len - LINE, within);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_a_memmove_for_any_length_and_overlap() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut bytes = vec![0; 10_000];
            rng.fill(&mut bytes);
            let (len, mut want) = (rng.usize(900..3000), bytes.clone());
            let [from, to] = [(); 2].map(|()| rng.usize(..=bytes.len() - len));
            want.copy_within(from..from + len, to);
            let base = bytes.as_mut_ptr().expose_provenance();
            // SAFETY: both ranges are inside `bytes`.
            unsafe { copy([base + from, base + to], len, [0, usize::MAX]) };
            assert!(bytes == want, "{len} bytes from {from} to {to}");
        }
    }
}
