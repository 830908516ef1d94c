//! Carrying a guest's output to the host's, in bounded memory.

use std::io::{self, BufRead, BufReader, Read, Write};

use memchr::memmem;

/// A longer line of a command's output is broken, so that it can share the stream with others.
const LONGEST_OUTPUT_LINE: usize = 1 << 20;
const LONGEST_MESSAGE: u64 = 4096;

/// The lines of `source`, up to its end or first error. A very long one comes in pieces.
pub fn lines(source: impl Read) -> impl Iterator<Item = String> {
    lines_up_to(source, LONGEST_MESSAGE)
}

pub fn lines_up_to(source: impl Read, longest: u64) -> impl Iterator<Item = String> {
    let mut source = BufReader::new(source);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        let length = source
            .by_ref()
            .take(longest)
            .read_until(b'\n', &mut line)
            .ok()?;
        (length > 0).then(|| String::from_utf8_lossy(line.trim_ascii_end()).into_owned())
    })
}

/// A mark that no command prints by chance. Its first byte is rare in text, and occurs only once.
pub fn new_drain_mark() -> String {
    format!("\x1e{:032x}", fastrand::u128(..))
}

/// One output stream of one node. With a prefix it writes whole lines; with none, bytes as they come.
pub struct Relay<W> {
    sink: W,
    prefix: String,
    line: Vec<u8>,
}

impl<W: Write> Relay<W> {
    pub fn new(sink: W, prefix: String) -> Self {
        Self {
            sink,
            prefix,
            line: Vec::new(),
        }
    }

    /// Copies `source` to its end. Takes out each `mark`, and calls `drained` in its place.
    pub fn copy(
        mut self,
        mut source: impl Read,
        mark: &[u8],
        drained: impl Fn(),
    ) -> io::Result<()> {
        let mut chunk = vec![0; 1 << 16];
        let mut pending = Vec::new();
        // A socket whose QEMU was killed may end in an error rather than in end-of-file.
        while let Ok(length @ 1..) = source.read(&mut chunk) {
            pending.extend_from_slice(&chunk[..length]);
            while let Some(start) = memmem::find(&pending, mark) {
                self.write(&pending[..start], true)?;
                pending.drain(..start + mark.len());
                drained();
            }
            let held = (1..mark.len())
                .rfind(|&n| pending.ends_with(&mark[..n]))
                .unwrap_or(0);
            let certain = pending.len() - held;
            self.write(&pending[..certain], false)?;
            pending.drain(..certain);
        }
        self.write(&pending, true)
    }

    fn write(&mut self, bytes: &[u8], is_last: bool) -> io::Result<()> {
        if self.prefix.is_empty() {
            self.sink.write_all(bytes)?;
        } else {
            let mut batch = Vec::new();
            for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
                self.line.extend_from_slice(piece);
                if piece.ends_with(b"\n") || self.line.len() > LONGEST_OUTPUT_LINE {
                    self.end_line(&mut batch);
                }
            }
            if is_last && !self.line.is_empty() {
                self.end_line(&mut batch);
            }
            // One call holds the lock of a standard stream throughout, so lines do not mix.
            self.sink.write_all(&batch)?;
        }
        self.sink.flush()
    }

    fn end_line(&mut self, batch: &mut Vec<u8>) {
        batch.extend_from_slice(self.prefix.as_bytes());
        batch.append(&mut self.line);
        if !batch.ends_with(b"\n") {
            batch.push(b'\n');
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Returns the output and the number of marks, for input that arrives in two reads.
    fn relay(prefix: &str, input: &[u8], split: usize) -> (Vec<u8>, u32) {
        let (mut output, marks) = (Vec::new(), Cell::new(0));
        let source = input[..split].chain(&input[split..]);
        let relay = Relay::new(&mut output, prefix.to_owned());
        relay
            .copy(source, b"<mark>", || marks.update(|n| n + 1))
            .unwrap();
        (output, marks.get())
    }

    #[test]
    fn output_does_not_depend_on_how_reads_divide_it() {
        let input = b"one\n\n<ma\xff\ntwo<mark>three<m";
        for split in 0..=input.len() {
            assert_eq!(
                relay("", input, split),
                (b"one\n\n<ma\xff\ntwothree<m".to_vec(), 1)
            );
            let prefixed = b"> one\n> \n> <ma\xff\n> two\n> three<m\n";
            assert_eq!(relay("> ", input, split), (prefixed.to_vec(), 1));
        }
    }

    #[test]
    fn an_endless_line_is_broken_and_not_lost() {
        let input = vec![b'x'; 3 * LONGEST_OUTPUT_LINE];
        let (output, _) = relay("> ", &input, 0);
        assert_eq!(memchr::memchr_iter(b'\n', &output).count(), 3);
        assert_eq!(memchr::memchr_iter(b'x', &output).count(), input.len());
    }

    #[test]
    fn messages_are_bounded() {
        let lengths = lines(io::repeat(b'x').take(LONGEST_MESSAGE + 1)).map(|line| line.len());
        assert_eq!(Vec::from_iter(lengths), [4096, 1]);
    }
}
