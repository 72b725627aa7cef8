//! Regularization paths: fits with an L1 term or bounds at a non-increasing list of alphas, for any loss.
//!
//! [`driver`] is the loop, and [`objective`] what it needs of a loss. [`gaussian`] implements that for the squared loss,
//! and the `glm` module for the other families. A single fit is a path of one point.

mod driver;
mod gaussian;
mod kkt_check;
mod objective;
mod point;
mod screening;
mod state;

pub(crate) use driver::{PathSolver, solve_paths};
pub(crate) use gaussian::{compute_alpha_max, fit_paths, prepare_paths};
pub(crate) use objective::{Objective, PointBatch, Residuals};
pub(crate) use point::{ALPHAS_STAGE, PathPoint};
pub(crate) use screening::ScreeningRule;
pub(crate) use state::{BatchLimits, PathState};
