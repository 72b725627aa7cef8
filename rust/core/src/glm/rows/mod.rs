//! Evaluations of rows that are in memory: all rows of a problem, or one partition of a stream or a cluster.

mod blocks;
mod hessian;
mod margins;
mod operator;
mod partition;
mod pass;
mod quantized_rows;
mod residuals;
mod summary;

pub(super) use operator::{ColumnMoments, HessianOperator};
pub use partition::Partition;
pub(super) use quantized_rows::QuantizedRows;
pub(super) use residuals::{compute_residuals, compute_sqrt_weights};

use super::request::{Evaluation, Quantity, Request};
use crate::{Result, Runtime};

/// A source of evaluations over all rows.
pub trait Evaluator: Sync {
    /// Makes one pass.
    fn evaluate(&self, request: &Request, runtime: &Runtime) -> Result<Evaluation>;

    /// The rows, unless each pass loads them again, as from a stream or a cluster.
    fn as_partition(&self) -> Option<&Partition<'_>> {
        None
    }
}

impl Evaluator for Partition<'_> {
    fn evaluate(&self, request: &Request, runtime: &Runtime) -> Result<Evaluation> {
        self.check_request(request)?;
        let mut evaluation = Evaluation::default();
        match request.quantity {
            Quantity::Summary => return summary::compute_summary(self, request.family, runtime),
            Quantity::Margins { sample_size } => {
                evaluation.margins = margins::evaluate_margins(self, request, sample_size, runtime)?;
            }
            _ => evaluation.models = pass::evaluate_models(self, request, runtime)?,
        }
        Ok(evaluation)
    }

    fn as_partition(&self) -> Option<&Partition<'_>> {
        Some(self)
    }
}
