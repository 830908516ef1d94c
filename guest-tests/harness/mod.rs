//! Starting hcasim and driving its guests, for the guest tests and the benchmark.
//!
//! Whatever goes wrong panics, with the output that explains it.

mod capture;
mod cluster;
mod session;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{array, fs, thread};

pub use capture::{assert_well_formed, tshark};
pub use cluster::{Cluster, Job};
pub use session::Session;

/// The path of a file in `fixtures/`.
#[allow(unused_macros, reason = "the benchmarks need no fixture")]
macro_rules! fixture {
    ($name:literal) => {
        concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/", $name)
    };
}
pub(crate) use fixture;

/// Prints something once the server, `$!`, listens through the RDMA connection manager.
pub const CM_LISTENER: &str = "rdma resource show cm_id state listen pid $!";

/// For tests of what only this way in has, when `HCASIM_ATTACH` gives the others another.
pub const VHOST_USER: &[&str] = &["--attach", "vhost-user"];

/// A launcher under which node 0's QEMU gets `more` arguments, in a shell's notation.
pub fn qemu_with(dir: &Path, attach: &str, more: &str) -> Vec<String> {
    let script = format!("case $* in *node0*) set -- \"$@\" {more}; esac");
    qemu_after(dir, attach, &script)
}

/// A launcher under which a script may change each QEMU's arguments.
pub fn qemu_after(dir: &Path, attach: &str, script: &str) -> Vec<String> {
    let qemu = Session::start(&["prepare", "--attach", attach])
        .finish()
        .expect_status(0)
        .stdout;
    let wrapper = dir.join("qemu");
    let script = format!("#!/bin/sh\n{script}\nexec \"$QEMU\" \"$@\"");
    fs::write(&wrapper, script).unwrap();
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
    vec![
        "env".into(),
        format!("HCASIM_QEMU={}", wrapper.display()),
        format!("HCASIM_ATTACH={attach}"),
        format!("QEMU={}", qemu.trim_end()),
    ]
}

/// Calls `boot` with each index at the same time. A guest boots on one core, so two take little
/// longer than one.
pub fn at_once<T: Send, const N: usize>(boot: impl Fn(usize) -> T + Sync) -> [T; N] {
    let boot = &boot;
    thread::scope(|scope| {
        array::from_fn(|index| scope.spawn(move || boot(index))).map(|boot| boot.join().unwrap())
    })
}

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(600);

/// Polls until `check` has an answer; `None` means that it hung.
fn poll<T>(mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Some(answer) = check() {
            return Some(answer);
        }
        thread::sleep(Duration::from_millis(20));
    }
    None
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn expect_status(self, want: i32) -> Self {
        assert_eq!(
            self.status,
            Some(want),
            "\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// `messages` are hcasim's. Kernel splats are the only lines of a console that it repeats.
#[track_caller]
pub fn assert_no_splat(messages: &str) {
    assert!(
        !messages.contains(": [ "),
        "a kernel complained:\n{messages}"
    );
}
