//! Joining the user's terminal to a shell in a guest.

use std::env;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;

use anyhow::{Context, Result};
use nix::sys::termios::{self, SetArg, Termios};
use terminal_size::{Height, Width, terminal_size};

/// The command for a shell on a terminal of the same kind and size as the user's.
pub fn shell_command() -> Vec<OsString> {
    let (Width(columns), Height(rows)) = terminal_size().unwrap_or((Width(80), Height(24)));
    let script = format!("stty rows {rows} columns {columns}; TERM=$0 exec bash --login");
    let kind = env::var_os("TERM").unwrap_or_else(|| "vt220".into());
    vec!["sh".into(), "-c".into(), script.into(), kind]
}

/// While this lives, every key goes to the guest, Ctrl-C included.
pub struct Attached {
    original: Termios,
}

impl Attached {
    pub fn new(guest: UnixStream) -> Result<Self> {
        let original =
            termios::tcgetattr(io::stdin()).context("cannot read the terminal's mode")?;
        let mut raw = original.clone();
        termios::cfmakeraw(&mut raw);
        // hcasim's own messages still need their line ends translated.
        raw.output_flags = original.output_flags;
        termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &raw)?;
        thread::spawn(move || copy_both_ways(guest));
        Ok(Self { original })
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        // This fails only if the terminal has gone.
        let _ = termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &self.original);
    }
}

fn copy_both_ways(mut guest: UnixStream) -> io::Result<()> {
    let mut keyboard = Some(guest.try_clone()?);
    let mut chunk = [0; 4096];
    while let length @ 1.. = guest.read(&mut chunk)? {
        io::stdout().write_all(&chunk[..length])?;
        io::stdout().flush()?;
        // The guest drops what is typed before the shell has opened its terminal.
        if let Some(mut guest) = keyboard.take() {
            thread::spawn(move || io::copy(&mut io::stdin(), &mut guest));
        }
    }
    Ok(())
}
