//! The lines that cross a node's control port. The other end is `guest/lib/agent`.

use std::fmt;

/// From a guest to the host.
#[derive(Debug, PartialEq, Eq)]
pub enum Report {
    Booted,
    /// The node is all that the options demand, and waits for [`Order::Start`].
    Ready,
    /// The driver or the port did not come up.
    Failed(String),
    /// The node is unusable through no fault of the driver.
    Broken(String),
    Exited(u8),
    /// The process with this id waits in `hcasim-barrier`.
    Barrier(u32),
    /// The node waits for [`Order::Reset`].
    Reboot,
}

impl Report {
    pub fn parse(line: &str) -> Option<Self> {
        let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
        Some(match verb {
            "booted" => Self::Booted,
            "ready" => Self::Ready,
            "failed" => Self::Failed(rest.to_owned()),
            "broken" => Self::Broken(rest.to_owned()),
            "exit" => Self::Exited(rest.parse().ok()?),
            "barrier" => Self::Barrier(rest.parse().ok()?),
            "reboot" => Self::Reboot,
            _ => return None,
        })
    }
}

/// From the host to a guest.
#[derive(Debug, PartialEq, Eq)]
pub enum Order {
    /// Answers [`Report::Booted`] with the number of earlier boots.
    Boot(u64),
    Start,
    BarrierPassed(u32),
    BarrierFailed(u32, String),
    /// Asks for the drain mark on both output streams, behind all that has been written to them.
    Drain,
    Reset,
    /// Asks what the job has left behind. The answer comes on the console, behind all that the kernel has said.
    Survey,
    /// Asks for the stacks of blocked tasks on the console, and then a survey.
    Stacks,
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boot(count) => write!(f, "boot {count}"),
            Self::Start => write!(f, "start"),
            Self::BarrierPassed(caller) => write!(f, "barrier {caller} passed"),
            Self::BarrierFailed(caller, reason) => write!(f, "barrier {caller} {reason}"),
            Self::Drain => write!(f, "drain"),
            Self::Reset => write!(f, "reset"),
            Self::Survey => write!(f, "survey"),
            Self::Stacks => write!(f, "stacks"),
        }
    }
}
