//! Leave-one-out under standardization, for the influential rows: those whose removal changes a column's scale.
//!
//! Without row `i` of normalized weight `v`, the variance of column `j`, and so its penalty, is multiplied by
//!
//! ```text
//! (1 - t_j) / (1 - v),        t_j = v z_j^2 / (1 - v),
//! ```
//!
//! where `z` is the standardized row. The denominator is a change of alpha, which an eigendecomposition of the Gram or
//! kernel matrix turns into a diagonal matrix. Each *variance fraction* `t_j` adds a term of rank one. The leverage
//! formula for that system gives the refit's residual.
//!
//! | Module | Purpose |
//! |---|---|
//! | [`gram`], [`kernel`] | The system of each row and its residuals, for tall and for wide data |
//! | [`subspace`] | The iteration that solves those systems at all alphas |
//! | [`scales`] | The variance fractions and the influential rows |

mod gram;
mod kernel;
mod scales;
mod subspace;

pub(super) use gram::RescaledRows;
pub(super) use kernel::rescale_dual_terms;
pub(super) use scales::ScaleChanges;
