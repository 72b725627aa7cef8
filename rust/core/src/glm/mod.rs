//! Penalized generalized linear models. With the predictors `eta = X w + b + offset`, they minimize
//!
//! ```text
//! sum_i v_i loss(y_i, eta_i) + alpha sum_j (l1_j |w_j| + 1/2 l2_j w_j^2)    subject to lower_j <= w_j <= upper_j
//! ```
//!
//! by the proximal Newton method (Yuan, Ho and Lin, 2012). From the top down:
//!
//! - [`problem`] validates a request, and fits the null models;
//! - [`path_objective`] gives the [path driver](crate::path) working sets, solutions and gradients;
//! - [`warm_start`] finds starting points on smaller problems, and [`local_problem`] solves on a copy of a working set;
//! - [`newton`] shares passes and Hessians among the alphas and folds;
//! - [`iteration`] is the method at one alpha, and [`newton_system`] its step, from a Hessian matrix
//!   ([`matrix_system`]) or from Hessian-vector products ([`newton_cg`]);
//! - [`extrapolation`], [`secants`] and [`interpolation`] correct a step by the gradients of other iterates;
//! - [`dependence`] and [`separation`] handle an optimum that is not unique or not finite, the latter by a projection on a
//!   [`cone`];
//! - [`source`] and [`request`] are the protocol through which they read rows, wherever those are;
//! - [`rows`] answers a request in memory, with the loss of a [`family`].

mod codec;
mod coefficients;
mod cone;
mod dependence;
mod extrapolation;
mod family;
mod fit;
mod interpolation;
mod iteration;
mod local_problem;
mod matrix_system;
mod newton;
mod newton_cg;
mod newton_system;
mod objective;
mod packed_columns;
mod path_objective;
mod preconditioner;
mod problem;
mod request;
mod row_space;
mod rows;
mod secants;
mod separation;
mod softmax;
mod source;
mod step;
mod termination;
mod training_set;
mod warm_start;

#[cfg(test)]
mod tests;

pub use codec::Codec;
pub use family::FamilySpec;
pub use fit::GlmFit;
pub use problem::GlmProblem;
pub use request::{Evaluation, Request};
pub use rows::{Evaluator, Partition};
pub use separation::Separation;
