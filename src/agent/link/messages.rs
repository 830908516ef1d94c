//! The messages on a node's control port, and the settings in its initramfs.

use std::ffi::OsString;
use std::path::PathBuf;

use super::wire::{Wire, wire};

/// The session in which CMD runs. `hcasim exec` has the others.
pub const JOB: u32 = 0;
/// A session's input and output each have at most so many chunks on their way. A reader that stops
/// therefore holds up its own session, and not the port.
pub const WINDOW: usize = 8;
pub const CHUNK: usize = 32 << 10;

wire! {
    /// What a node is to be.
    pub struct Settings {
        pub node: usize,
        pub nodes: usize,
        /// Both are IPv4 addresses in a /16.
        pub management_address: u32,
        pub ib_address: u32,
        /// The port that the node waits for, and puts its address on.
        pub port: u8,
        pub vfs: u8,
        /// How many of them, from the first on, no other guest has.
        pub kept_vfs: u8,
        pub load_driver: bool,
        pub waits_for_port: bool,
        pub runs_opensm: bool,
        pub kmemleak: bool,
        pub has_coverage: bool,
        pub iommu: bool,
        pub has_debugger: bool,
        pub has_host_root: bool,
        /// Each comes behind those above it. The Nth has the mount tag `shareN`.
        pub shares: Vec<Mount>,
        pub directory: PathBuf,
        pub variables: Vec<Variable>,
    }
}

wire! {
    pub struct Mount {
        pub path: PathBuf,
        pub is_read_only: bool,
    }
}

wire! {
    pub struct Variable {
        pub name: OsString,
        pub value: OsString,
    }
}

wire! {
    /// From a guest to the host.
    pub enum Report {
        /// The first of each boot.
        Booted,
        /// The node is all that its settings demand.
        Ready,
        /// The driver or the port did not come up.
        Failed { reason: String },
        /// The node is unusable through no fault of the driver.
        Broken { reason: String },
        /// A process waits in `hcasim-barrier`.
        Barrier { caller: u32 },
        /// The node waits for [`Order::Reset`].
        Reboot,
        /// A record as `/dev/kmsg` gives it.
        Kernel { record: String },
        /// What kmemleak has found.
        Leaks { lines: Vec<String> },
        /// All that the kernel has logged so far has been sent.
        Synced { taint: u64 },
        Survey { survey: Survey },
        /// One file of gcov's, with all that it has counted in this boot. The path is that of the build.
        Counts { path: PathBuf, bytes: Box<[u8]> },
        /// Answers [`Order::Allocations`], with what was seen since the last one.
        Allocations { tally: Tally },
        /// Answers [`Order::Inspect`].
        Tasks { lines: Vec<String> },
        /// These processes outlived the job, and have been sent SIGKILL.
        Killed { processes: Vec<String> },
        /// They have all ended.
        Reaped,
        Session { id: u32, news: News },
    }
}

wire! {
    /// From the host to a guest.
    pub enum Order {
        /// Answers [`Report::Booted`].
        Boot { earlier_boots: u64 },
        Barrier { caller: u32, failure: Option<String> },
        Reset,
        Sync,
        /// gcov's counts come ahead of the answer, if the settings ask for them.
        Survey,
        Allocations { watch: Watch },
        /// Asks what each task that may be part of a hang is waiting in.
        Inspect,
        Session { id: u32, request: Request },
    }
}

wire! {
    /// What a job can leave behind that would change the next one.
    #[derive(Default)]
    pub struct Survey {
        /// The card's modules, and the number of reboots, in words.
        pub drivers: String,
        /// A hash of all modules, interfaces, addresses, routes and mounts.
        pub system: u64,
        pub pinned_pages: u64,
        /// 0 unless the kernel counts them. While the driver is loaded its pools come and go, so they are 0 then too.
        pub dma_mappings: u64,
        /// Those on the card's and the RDMA core's modules that are not another module's.
        pub references: Vec<Count>,
    }
}

wire! {
    pub struct Count {
        pub name: String,
        pub count: u32,
    }
}

wire! {
    /// What to do with the allocations that modules make from now on.
    pub enum Watch {
        Nothing,
        Count,
        /// Fail the call that returns to this place, when it has been made `skip` times.
        Fail { module: String, section: String, offset: u64, skip: u64 },
    }
}

wire! {
    #[derive(Default)]
    pub struct Tally {
        /// By `MODULE:FUNCTION+0xOFFSET`, in the order of their first calls.
        pub sites: Vec<Count>,
        pub has_failed_one: bool,
        /// Why the order could not be followed.
        pub problem: Option<String>,
    }
}

wire! {
    /// To a session: a program that runs in a guest, with its input and output.
    pub enum Request {
        Start { launch: Launch },
        Input { bytes: Box<[u8]> },
        EndOfInput,
        OutputTaken,
        Resize { size: Size },
        Signal { number: i32 },
        /// Asks for the output that is still on its way. If it `is_last`, nothing may run on afterwards.
        Close { is_last: bool },
        /// Nobody listens any more.
        HangUp,
    }
}

wire! {
    /// From a session.
    pub enum News {
        Started,
        Output { is_error: bool, bytes: Box<[u8]> },
        InputTaken,
        Exited { status: u8 },
        /// Answers [`Request::Close`], behind the output and the kernel's log.
        Closed,
        /// From the host: one of hcasim's own messages.
        Remark { text: String },
        /// From the host: the session's status cannot be 0, but is at least this.
        Spoilt { status: u8 },
        /// From the host: the session is over, though its program did not end.
        Lost { reason: String, status: u8 },
    }
}

wire! {
    pub struct Launch {
        pub command: Vec<OsString>,
        /// The run's own is taken if the guest does not have this one.
        pub directory: Option<PathBuf>,
        pub input: Input,
    }
}

wire! {
    pub enum Input {
        Null,
        Pipe,
        /// It takes the output too. `kind` is `$TERM`.
        Terminal { kind: OsString, size: Size },
    }
}

wire! {
    pub struct Size {
        pub rows: u16,
        pub columns: u16,
    }
}
