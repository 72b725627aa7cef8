//! The optional methods of the solvers, and the means to force, disable and observe each of them.
//!
//! An optional method changes the time that a fit takes, never the conditions that its result meets. Its call site
//! first tests whether it applies, then passes the cost model's preference through [`Methods::select`], and calls
//! [`Methods::record`] when it runs.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! define_methods {
    ($($(#[$documentation:meta])+ $variant:ident = $name:literal,)+) => {
        /// An optional method.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Method {
            $($(#[$documentation])+ $variant,)+
        }

        impl Method {
            /// Every method.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name by which tests and benchmarks refer to it.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }
    };
}

define_methods! {
    /// Solves ridge on large dense data by conjugate gradients, without a Gram or kernel matrix.
    RidgeDenseCg = "ridge_dense_cg",
    /// Runs those iterations on a 16-bit copy of X, inside an iterative refinement.
    RidgeQuantizedOperator = "ridge_quantized_operator",
    /// Tries conjugate gradients on sparse data that could be factored, for as long as they promise to be faster.
    RidgeSparseCgTrial = "ridge_sparse_cg_trial",
    /// Runs conjugate gradients on the dual system of wide sparse data, preconditioned by its largest columns.
    RidgeSparseDualCg = "ridge_sparse_dual_cg",
    /// Finds a minimum-norm solution by Jacobi-preconditioned solves and a projection out of the null space.
    RidgeNullSpaceProjection = "ridge_null_space_projection",
    /// Gives that projection the null vectors of complete one-hot encodings.
    RidgeOneHotDetection = "ridge_one_hot_detection",
    /// Ranks the alphas of many ridge targets by matrix products, without refining their coefficients.
    RidgeGrid = "ridge_grid",
    /// Computes the leverages of sparse rows from entries of the inverse matrix.
    RidgeInverseTable = "ridge_inverse_table",
    /// Keeps the residual in place of a Gram matrix.
    ResidualUpdates = "residual_updates",
    /// Computes the gradients of a KKT check from a 16-bit copy of dense X, within a known error.
    QuantizedScreening = "quantized_screening",
    /// Runs residual updates on that copy.
    QuantizedSweeps = "quantized_sweeps",
    /// Bounds the gradients of most points in a KKT check by those of a few.
    ReferencePoints = "reference_points",
    /// Warm-starts a path by sweeps at eight alphas at once.
    BatchedCoordinateDescent = "batched_coordinate_descent",
    /// Visits the coordinates in a new random order in each sweep.
    ShuffledSweeps = "shuffled_sweeps",
    /// Solves an elastic net through an n x n matrix.
    DualNewton = "dual_newton",
    /// Extrapolates the iterates of sweeps over groups, and of batched sweeps.
    AndersonAcceleration = "anderson_acceleration",
    /// Takes Newton steps on the norms of the groups.
    GroupNewton = "group_newton",
    /// Solves a group of indicator columns through its diagonal-minus-rank-one Hessian block, without eigenvectors.
    OneHotBlocks = "one_hot_blocks",
    /// Corrects the solution from an ill-conditioned Gram matrix with gradients from the rows.
    IterativeRefinement = "iterative_refinement",
    /// Solves again by QR factorizations. If it is disabled, a fit that needs it warns.
    QrFallback = "qr_fallback",
    /// Starts a GLM from its fit on a sample of the rows, and keeps the sample's Hessian.
    GlmRowSample = "glm_row_sample",
    /// Takes a GLM's Newton steps by conjugate gradients, without a Hessian matrix.
    GlmNewtonCg = "glm_newton_cg",
    /// Computes their Hessian-vector products from a 16-bit copy of dense X.
    GlmQuantizedOperator = "glm_quantized_operator",
    /// Corrects the Newton steps of a GLM by interpolating the gradients of nearby iterates and alphas.
    GlmGradientInterpolation = "glm_gradient_interpolation",
    /// Solves a GLM's working set on a contiguous copy of its columns.
    GlmPackedColumns = "glm_packed_columns",
    /// Takes the Newton steps of a GLM with groups by residual updates on weighted columns, without a Hessian matrix.
    GlmFactoredHessian = "glm_factored_hessian",
    /// Starts a GLM with an L2 penalty on wide data from its solution through an n x n matrix.
    GlmRowSpace = "glm_row_space",
}

/// A set of methods.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct MethodSet(u64);

impl MethodSet {
    /// The set without any method.
    pub const EMPTY: Self = Self(0);

    /// Whether `method` is in the set.
    pub fn contains(self, method: Method) -> bool {
        self.0 >> method as u32 & 1 == 1
    }

    /// The methods in the set, in the order of [`Method::ALL`].
    pub fn iter(self) -> impl Iterator<Item = Method> {
        Method::ALL
            .iter()
            .copied()
            .filter(move |&method| self.contains(method))
    }
}

impl FromIterator<Method> for MethodSet {
    fn from_iter<I: IntoIterator<Item = Method>>(methods: I) -> Self {
        Self(
            methods
                .into_iter()
                .fold(0, |bits, method| bits | 1 << method as u32),
        )
    }
}

/// The overrides and the trace of one job.
#[derive(Debug, Default)]
pub struct Methods {
    forced: AtomicU64,
    disabled: AtomicU64,
    trace: AtomicU64,
}

impl Methods {
    /// Runs the `forced` methods wherever they apply, and never the `disabled` ones. Call it before any fit.
    pub fn set_overrides(&self, forced: MethodSet, disabled: MethodSet) {
        self.forced.store(forced.0, Relaxed);
        self.disabled.store(disabled.0, Relaxed);
    }

    /// The methods that have run.
    pub fn trace(&self) -> MethodSet {
        MethodSet(self.trace.load(Relaxed))
    }

    /// Whether to run an applicable `method`, given whether the cost model prefers it.
    pub(crate) fn select(&self, method: Method, is_preferred: bool) -> bool {
        let is_in = |set: &AtomicU64| MethodSet(set.load(Relaxed)).contains(method);
        (is_preferred || is_in(&self.forced)) && !is_in(&self.disabled)
    }

    /// Adds `method` to the trace.
    pub(crate) fn record(&self, method: Method) {
        if !self.trace().contains(method) {
            self.trace.fetch_or(1 << method as u32, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overrides_replace_the_preference() {
        let (methods, method) = (Methods::default(), Method::ALL[0]);
        let set = MethodSet::from_iter([method]);
        assert!(methods.select(method, true) && !methods.select(method, false));
        methods.set_overrides(set, MethodSet::EMPTY);
        assert!(methods.select(method, false));
        methods.set_overrides(MethodSet::EMPTY, set);
        assert!(!methods.select(method, true));
    }

    #[test]
    fn the_trace_holds_each_recorded_method() {
        let methods = Methods::default();
        assert_eq!(methods.trace(), MethodSet::EMPTY);
        for &method in Method::ALL {
            methods.record(method);
        }
        assert!(methods.trace().iter().eq(Method::ALL.iter().copied()));
    }
}
