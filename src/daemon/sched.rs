//! The engine's place in the host's scheduler.

use std::io;
use std::time::Duration;

/// The shortest that the kernel grants.
const SLICE: Duration = Duration::from_micros(100);

/// Source: Linux `include/uapi/linux/sched/types.h`, `struct sched_attr`, first version.
#[derive(Default)]
#[repr(C)]
struct SchedAttr {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    runtime: u64,
    deadline: u64,
    period: u64,
}

/// Lets the calling thread preempt a polling vCPU as it wakes, not when that vCPU's slice ends.
///
/// Needs no privilege and gives no greater share of the CPU. Kernels before 6.12 ignore it.
#[allow(unsafe_code)]
pub(super) fn ask_for_short_slice() -> io::Result<()> {
    const SIZE: usize = size_of::<SchedAttr>();
    let check = |result| {
        if result == 0 {
            Ok(())
        } else {
            Err(io::Error::last_os_error())
        }
    };
    let mut attr = SchedAttr::default();
    // SAFETY: the kernel writes at most `SIZE` bytes to `attr`, and any bytes are valid in it.
    check(unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, SIZE, 0) })?;
    attr.runtime = SLICE.subsec_nanos().into();
    // SAFETY: the kernel reads `attr.size` bytes, which it has just set to at most `SIZE`.
    check(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw mut attr, 0) })
}
