//! Recording the commands of a workload, and choosing which of them to fail.

mod case;
mod plan;
mod record;

pub use case::{Call, Case, Commands, Failure};
pub use plan::{PerCommand, Plan, Selection, Shard};
pub use record::{Recorder, Recording};
