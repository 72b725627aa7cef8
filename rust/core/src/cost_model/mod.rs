//! The performance thresholds that choose between solver methods. Those of a single kernel are defined with that kernel.

pub(crate) mod glm;
pub(crate) mod large_glm;
pub(crate) mod path;
mod plan;
pub(crate) mod quadratic;
pub(crate) mod ridge;
mod units;

pub use plan::Workload;
pub(crate) use plan::{Route, RoutePlanner};
