//! Setting the card and the fabric up to behave in a chosen way.

mod scenario;

pub use scenario::{Scenario, ScenarioError};
