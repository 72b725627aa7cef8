//! Exact ridge, lasso and elastic-net regression.
//!
//! With sample weights `v` that sum to one, residual `r = y - Xw - b` and an unpenalized intercept `b`, the
//! crate minimizes, at each of a list of regularization strengths `alpha`,
//!
//! ```text
//! 1/2 sum_i v_i r_i^2 + alpha sum_j (l1_j |w_j| + 1/2 l2_j w_j^2)    subject to lower_j <= w_j <= upper_j
//! ```
//!
//! Borrow the data as a [`Dataset`], make the first pass over it with [`Problem::new`], and then run any number
//! of fits on it. Work runs inside [`Limits::run`], which provides threads and cancellation.
//!
//! ```
//! use riata_core::{Dataset, DenseMatrix, Limits, FeatureMatrix, FitRequest, PenaltyFactors, Problem, Splits, StridedArray, Workload};
//!
//! let x = [1.0, 1.0, -1.0, 1.0, 1.0, -1.0, -1.0, -1.0];
//! let y = [3.5, -2.5, 2.5, -3.5];
//! let x = FeatureMatrix::Dense(DenseMatrix::new(StridedArray::row_major(&x, 2))?);
//! let data = Dataset::new(x, DenseMatrix::new(StridedArray::row_major(&y, 1))?, None)?;
//! let lasso = PenaltyFactors::uniform(2, 1.0, 0.0).into();
//! let fit = Limits::default().run(0.0, &|_| true, |runtime| {
//!     let problem = Problem::new(data, Splits::new(4), true, Workload::default(), runtime)?;
//!     problem.fit(&FitRequest::new(&lasso, &[1.0]), runtime)
//! })?;
//! // Least squares gives 3 and 0.5; on these orthonormal columns the lasso moves each toward zero by 1.
//! assert_eq!(fit.solutions[0].columns, [0]);
//! assert!((fit.solutions[0].values[0] - 2.0).abs() < 1e-12);
//! # Ok::<(), riata_core::Error>(())
//! ```

mod cost_model;
mod cross_validation;
mod design;
mod error;
mod fit;
mod glm;
mod kernels;
mod linalg;
mod memory;
mod methods;
mod path;
mod penalty;
mod problem;
mod quadratic;
mod random;
mod relax;
mod ridge;
mod runtime;
mod statistics;
mod task_trace;
mod tolerances;

pub use cost_model::Workload;
pub use design::{
    CategoricalColumn, Dataset, DenseMatrix, FeatureMatrix, FrameColumn, IndexArray, MixedMatrix,
    RawSparseArrays, SparseMatrix, count_codes, predict_dense, predict_mixed, predict_sparse,
};
pub use error::{Error, NonFiniteKind, Result};
pub use fit::{Fit, FitRequest, HeldOut, Solution, Status, Validate};
pub use glm::{Codec, Evaluation, Evaluator, FamilySpec, GlmFit, GlmProblem, Partition, Request, Separation};
pub use kernels::{Element, ElementType, Matrix, MatrixRef, StridedArray, get_simd_name};
pub use memory::{Reservation, ReserveAllocator};
pub use methods::{Method, MethodSet, Methods};
pub use penalty::{PenaltyFactors, PenaltySpec};
pub use problem::Problem;
pub use ridge::{LeastSquares, LeaveOneOut, LeaveOneOutRequest, SingularValues};
pub use runtime::{Limits, Progress, ProgressCallback, Runtime};
pub use statistics::{Conditioning, Moments, NullSpace, Splits};
pub use task_trace::TaskEvent;
