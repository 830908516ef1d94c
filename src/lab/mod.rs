//! Setting the card and the fabric up to behave in a chosen way.

mod capture;
mod scenario;

pub use capture::Capture;
pub use scenario::{Scenario, ScenarioError};
