//! Minimization of a convex quadratic plus a [`Penalty`](crate::penalty::Penalty), on a fixed set of columns:
//!
//! ```text
//! minimize  1/2 (w - w0)' H (w - w0) - g0' (w - w0) + alpha P(w)
//! ```
//!
//! The entry point is [`solve_quadratic`]. Its input is a [`QuadraticModel`], which supplies the negative gradient `g`,
//! and a [`Hessian`]. For squared loss the quadratic is the loss itself; a proximal Newton method passes its gradient
//! and Hessian in a [`GramModel`]. A result claims optimality only through a certificate from [`optimality`].

mod anderson;
mod batched;
mod block_cache;
mod cholesky;
mod column_set;
mod coordinate_descent;
mod dual_newton;
mod factored_model;
mod gram_model;
mod group_newton;
mod hessian;
mod iterate;
mod minimizer;
mod model;
mod newton;
mod optimality;
mod qr_fallback;
mod quantized_model;
mod refinement;
mod residual_model;
mod sensitivity;
mod solve;
mod squared_loss;
mod stagnation;
mod termination;
mod unpenalized;
mod warm_start;

#[cfg(test)]
mod tests;

pub(crate) use batched::{AlphaBatch, BATCH_SIZE, solve_alpha_batch};
pub(crate) use cholesky::{FactorColumn, UpdatableCholesky};
pub(crate) use column_set::ColumnSet;
pub(crate) use factored_model::FactoredModel;
pub(crate) use gram_model::GramModel;
pub(crate) use hessian::Hessian;
pub(crate) use iterate::Iterate;
pub(crate) use model::{ExpansionPoint, QuadraticModel};
pub(crate) use quantized_model::QuantizedModel;
pub(crate) use residual_model::ResidualModel;
pub(crate) use sensitivity::has_dominant_rows;
pub(crate) use solve::{Subproblem, Workspace, solve_quadratic};
pub(crate) use squared_loss::SquaredLoss;
pub(crate) use termination::{Accuracy, SolveReport, StoppingCriteria, Termination};
