//! Making the card and the fabric behave in a chosen way, and seeing what they do.

mod capture;
mod control;
mod field;
mod handle;
mod names;
mod output;
mod overrides;
mod reader;
mod rule;
mod scenario;
pub mod sweep;
pub mod trace;
mod violations;

pub use capture::Capture;
pub use control::Request;
pub use handle::Lab;
pub use reader::ScenarioError;
pub use rule::Rule;
pub use scenario::{Scenario, parse_profile};
