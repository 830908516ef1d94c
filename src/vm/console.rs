//! A guest's serial console: its recent history, and the kernel's splats in it.

use std::collections::VecDeque;

const LOG_LIMIT: usize = 4 << 20;
/// Some splats have no last line to know them by.
const LONGEST_SPLAT: usize = 300;

const SPLAT_OPENINGS: [&str; 12] = [
    "WARNING:",
    "BUG:",
    "kernel BUG at",
    "watchdog: BUG:",
    "Oops:",
    "general protection fault",
    "UBSAN:",
    "Kernel panic",
    // SLUB's checks, and those reports of lockdep that have no WARNING.
    "BUG ",
    "[ BUG:",
    "INFO: trying to register non-static key",
    "turning off the locking correctness validator",
];
const OOPS_OPENINGS: [&str; 6] = [
    "BUG: kernel NULL pointer",
    "BUG: unable to handle",
    "kernel BUG at",
    "Oops:",
    "general protection fault",
    "Kernel panic",
];
const SURVEY: &str = "hcasim: survey: ";
/// A WARNING's message, such as that of DMA API debugging, comes between this and its opening.
const PREAMBLE: &str = "------------[ cut here ]";
/// A KASAN report ends with a row of this many `=`. Those in lockdep's are shorter.
const KASAN_RULE: usize = 66;

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    Ordinary,
    SplatOpening,
    SplatBody,
    /// The last words of a kernel that has stopped for good.
    EndOfPanic,
}

#[derive(Default)]
pub struct Console {
    log: VecDeque<u8>,
    splat_lines_left: usize,
    /// The opening of the first splat that the kernel can go on after.
    pub splat: Option<String>,
    /// The same for the first oops or panic, with the function that it happened in.
    pub oops: Option<String>,
    lacks_place: bool,
    /// The answer to the last [`Order::Survey`](super::protocol::Order::Survey).
    pub survey: Option<String>,
}

impl Console {
    pub fn push(&mut self, line: &str) -> Line {
        self.keep(line.as_bytes());
        self.keep(b"\n");
        let message = kernel_message(line).unwrap_or_default();
        if let Some(survey) = message.strip_prefix(SURVEY) {
            self.survey = Some(survey.to_owned());
        }
        let kind = self.classify(message);
        self.sum_up(message, &kind);
        kind
    }

    /// Adds to the log what the kernel did not write.
    pub fn keep(&mut self, bytes: &[u8]) {
        self.log.extend(bytes);
        self.log.drain(..self.log.len().saturating_sub(LOG_LIMIT));
    }

    fn sum_up(&mut self, message: &str, kind: &Line) {
        if *kind == Line::SplatOpening {
            let is_fatal = OOPS_OPENINGS.iter().any(|own| message.starts_with(own));
            let first = if is_fatal {
                &mut self.oops
            } else {
                &mut self.splat
            };
            self.lacks_place |= is_fatal && first.is_none();
            first.get_or_insert_with(|| message.to_owned());
        } else if let (Some(oops), Some(place)) =
            (&mut self.oops, message.strip_prefix("RIP: 0010:"))
            && std::mem::take(&mut self.lacks_place)
        {
            *oops += &format!(", in {place}");
        }
    }

    fn classify(&mut self, message: &str) -> Line {
        if message.starts_with("---[ end Kernel panic") {
            Line::EndOfPanic
        } else if SPLAT_OPENINGS
            .iter()
            .any(|opening| message.starts_with(opening))
        {
            self.splat_lines_left = LONGEST_SPLAT;
            Line::SplatOpening
        } else if message.starts_with(PREAMBLE) {
            self.splat_lines_left = LONGEST_SPLAT;
            Line::SplatBody
        } else if self.splat_lines_left > 0 {
            let is_last = message.starts_with("---[ end trace")
                || message.len() == KASAN_RULE && message.bytes().all(|byte| byte == b'=');
            self.splat_lines_left = if is_last {
                0
            } else {
                self.splat_lines_left - 1
            };
            Line::SplatBody
        } else {
            Line::Ordinary
        }
    }

    pub fn take_log(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.log).into()
    }
}

/// What follows the time stamp and the caller's id, if the kernel wrote `line`.
fn kernel_message(line: &str) -> Option<&str> {
    // The kernel may cut into a line that a process is writing.
    let (_, stamped) = line.split_once('[')?;
    Some(stamped.split_once("] ")?.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splats_are_told_from_lines_that_only_sound_alarming() {
        for (line, want) in [
            (
                "[    4.1] WARNING: CPU: 0 PID: 9 at mlx4/cq.c:1 f+0x1/0x2",
                Line::SplatOpening,
            ),
            (
                "[    4.1][   T12] BUG: KASAN: slab-use-after-free in f",
                Line::SplatOpening,
            ),
            ("[    4.1] kernel BUG at mm/slub.c:1!", Line::SplatOpening),
            (
                "[    4.1] Oops: general protection fault: 0000 [#1]",
                Line::SplatOpening,
            ),
            (
                "[    4.1] ---[ end Kernel panic - not syncing: x ]---",
                Line::EndOfPanic,
            ),
            (
                "[    0.1] RETBleed: WARNING: Spectre v2 mitigation leaves",
                Line::Ordinary,
            ),
            (
                "[    0.1] [Firmware Bug]: TSC doesn't count",
                Line::Ordinary,
            ),
            ("WARNING: from a program", Line::Ordinary),
        ] {
            assert_eq!(Console::default().push(line), want, "{line}");
        }
    }

    #[test]
    fn every_checker_opens_a_splat() {
        for message in [
            "WARNING: possible circular locking dependency detected",
            "[ BUG: Invalid wait context ]",
            "INFO: trying to register non-static key.",
            "BUG: sleeping function called from invalid context at mm/slab.h:1",
            "BUG kmalloc-64 (Not tainted): Poison overwritten",
            "UBSAN: shift-out-of-bounds in log2.h:57:13",
        ] {
            let line = format!("[    4.1] {message}");
            assert_eq!(Console::default().push(&line), Line::SplatOpening, "{line}");
        }
    }

    #[test]
    fn a_warning_includes_the_message_before_it() {
        let mut console = Console::default();
        console.push("[ 1.0] ------------[ cut here ]------------");
        let message = "[ 1.0] DMA-API: device driver tries to free DMA memory it has not allocated";
        assert_eq!(console.push(message), Line::SplatBody);
    }

    #[test]
    fn a_splat_runs_to_its_end_marker() {
        let mut console = Console::default();
        console.push("[ 1.0] WARNING: CPU: 0");
        assert_eq!(console.push("[ 1.0] Call Trace:"), Line::SplatBody);
        assert_eq!(
            console.push("[ 1.0] ---[ end trace 0000 ]---"),
            Line::SplatBody
        );
        assert_eq!(console.push("[ 1.1] life goes on"), Line::Ordinary);
    }

    #[test]
    fn the_first_warning_and_the_first_oops_are_remembered() {
        let mut console = Console::default();
        for message in [
            "WARNING: CPU: 0 PID: 9 at cq.c:1",
            "RIP: 0010:warned+0x1/0x2",
            "BUG: KASAN: slab-use-after-free in f",
            "BUG: kernel NULL pointer dereference",
            "Oops: 0000 [#1]",
            "RIP: 0010:died+0x1/0x2",
            "RIP: 0010:died+0x1/0x2",
        ] {
            console.push(&format!("[ 1.0] {message}"));
        }
        assert_eq!(console.splat.unwrap(), "WARNING: CPU: 0 PID: 9 at cq.c:1");
        let oops = "BUG: kernel NULL pointer dereference, in died+0x1/0x2";
        assert_eq!(console.oops.unwrap(), oops);
    }

    #[test]
    fn the_log_keeps_the_newest_lines() {
        let mut console = Console::default();
        console.push(&"x".repeat(LOG_LIMIT));
        console.push("last");
        let log = console.take_log();
        assert_eq!(log.len(), LOG_LIMIT);
        assert!(log.ends_with(b"x\nlast\n"));
    }
}
