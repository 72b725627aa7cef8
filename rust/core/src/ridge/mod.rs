//! Ridge regression and least squares on one training set:
//!
//! ```text
//! (G + alpha D) w = X'(v y),
//! ```
//!
//! with `G` the centered Gram matrix under the normalized weights `v`, and `D = diag(l2)`. Where the solution is not
//! unique, it is the one with the least `w' D w`.
//!
//! Start at [`solve`], which chooses among the solvers. Each module imports only those in its own row or below.
//!
//! | Modules | Purpose |
//! |---|---|
//! | [`leave_one_out`], [`test_errors`], [`spectrum`], [`reduced`] | Results besides the coefficients |
//! | [`solve`], [`grid`], [`singular_values`] | The choice between factorization and iteration; many targets at many alphas; `singular_` |
//! | [`direct`], [`sparse_cg`], [`sparse_dual_cg`], [`dense_cg`], [`elimination`] | The solvers |
//! | [`direct_solution`], [`damped`], [`convergence`] | Refinement, ambiguous rank, stopping rules |
//! | [`primal`], [`dual`] | The two implementations of [`formulation`] |
//! | [`shifted_system`], [`rank_revealing`], [`tall_skinny_qr`], [`kernel_matrix`] | Matrices and factorizations |
//! | [`problem`] | The non-constant, non-excluded columns, and products with them |

mod convergence;
mod damped;
mod dense_cg;
mod direct;
mod direct_solution;
mod dual;
mod elimination;
mod formulation;
mod grid;
mod kernel_matrix;
mod leave_one_out;
mod primal;
mod problem;
mod rank_revealing;
mod reduced;
mod shifted_system;
mod singular_values;
mod solve;
mod sparse_cg;
mod sparse_dual_cg;
mod spectrum;
mod tall_skinny_qr;
mod test_errors;

#[cfg(test)]
mod tests;

pub(crate) use leave_one_out::solve_leave_one_out;
pub use leave_one_out::{LeaveOneOut, LeaveOneOutRequest};
pub(crate) use problem::TargetAlphaPair;
pub(crate) use reduced::compute_reduced_least_squares;
pub(crate) use shifted_system::estimate_solution_error;
pub use singular_values::SingularValues;
pub use solve::LeastSquares;
pub(crate) use solve::{build_pairs, estimate_workspace_bytes, solve_least_squares, solve_ridge};
pub(crate) use spectrum::{compute_spectrum, estimate_eigenvalue_range};
pub(crate) use test_errors::compute_test_errors;
