//! Conjugate gradients on the dual system of wide sparse X, at one alpha. With `Z` the centered, weighted columns at a
//! penalty of 1,
//!
//! ```text
//! (Z Z' + alpha I) b = y,        w = Z' b.
//! ```
//!
//! The vectors have one entry for each row of X, and `w` has the minimum norm under any preconditioner. The one used here
//! is the kernel matrix of the largest columns, such as the frequent words of text, plus the diagonal of that of the others.
//!
//! The gradient of the objective is `Z'` times the residual, so on columns of unit norm no entry exceeds the residual's
//! norm. Where no `b` brings that norm within the tolerance, as for equal rows with different targets at an alpha of 0,
//! the caller solves the primal system.

use super::convergence::ConvergenceRateMonitor;
use super::kernel_matrix::visit_sparse_entries;
use super::problem::{RidgeProblem, TargetAlphaPair};
use crate::cost_model::ridge::{
    MAX_DUAL_CG_ITERATION_COUNT, MIN_PRECONDITIONED_SQUARE_RATIO, compute_max_preconditioned_column_count,
    prefers_sparse_dual_cg,
};
use crate::design::{ColumnView, DesignMatrix, MAX_NORMAL_OPERATOR_VECTOR_COUNT, Submatrix};
use crate::kernels::{IndexSet, Matrix, Order, axpy, dot};
use crate::linalg::{
    CgState, CholeskyFactor, compute_scaled_max_norm, map_in_place, zip_in_place, zip2_in_place,
};
use crate::tolerances::ridge::{COEF_TOLERANCE, KKT_TOLERANCE};
use crate::{Method, Result, Solution, Status};

/// The solutions, or `None` if the method does not apply, or would exceed the `iteration_budget`.
pub(super) fn try_solve(
    problem: &RidgeProblem,
    pairs: &[TargetAlphaPair],
    iteration_budget: Option<usize>,
) -> Result<Option<Vec<Solution>>> {
    let Some(&TargetAlphaPair { alpha, .. }) = pairs.first() else {
        return Ok(None);
    };
    let applies =
        problem.is_wide() && !problem.l2.contains(&0.0) && pairs.iter().all(|pair| pair.alpha == alpha);
    let is_preferred =
        iteration_budget.is_some() && prefers_sparse_dual_cg(problem.set.row_count, problem.column_count());
    if !applies
        || !problem
            .runtime
            .methods()
            .select(Method::RidgeSparseDualCg, is_preferred)
    {
        return Ok(None);
    }
    let max_iteration_count = iteration_budget
        .unwrap_or(usize::MAX)
        .min(MAX_DUAL_CG_ITERATION_COUNT);
    let operator = DualOperator::new(problem, alpha)?;
    let Some(preconditioner) = Preconditioner::new(&operator)? else {
        return Ok(None);
    };
    problem.runtime.methods().record(Method::RidgeSparseDualCg);
    let mut solutions = Vec::new();
    for block in pairs.chunks(MAX_NORMAL_OPERATOR_VECTOR_COUNT) {
        let start = |pair: &TargetAlphaPair| Iterate::new(&operator, *pair, max_iteration_count);
        let mut iterates = block.iter().map(start).collect::<Result<Vec<_>>>()?;
        if !iterate_to_tolerance(&operator, &preconditioner, &mut iterates)? {
            return Ok(None);
        }
        let (coefs, products) =
            operator.multiply(iterates.iter().map(|iterate| &iterate.state.solution[..]))?;
        for (i, iterate) in iterates.iter().enumerate() {
            let Some(solution) = iterate.build_solution(&operator, &coefs[i], &products[i]) else {
                return Ok(None);
            };
            solutions.push(solution);
        }
    }
    Ok(Some(solutions))
}

/// Returns whether all `iterates` have converged.
fn iterate_to_tolerance(
    operator: &DualOperator,
    preconditioner: &Preconditioner,
    iterates: &mut [Iterate],
) -> Result<bool> {
    let runtime = operator.problem.runtime;
    let mut active: Vec<&mut Iterate> = iterates.iter_mut().collect();
    loop {
        let mut is_too_slow = false;
        active.retain_mut(|iterate| {
            let norm = dot(&iterate.state.residual, &iterate.state.residual).sqrt();
            let has_converged = norm <= iterate.tolerance;
            is_too_slow |= !has_converged
                && iterate
                    .monitor
                    .will_exceed_iteration_limit(norm, iterate.tolerance);
            !has_converged
        });
        if is_too_slow || active.is_empty() {
            return Ok(!is_too_slow);
        }
        runtime.map(&mut active, |iterate| {
            let mut preconditioned =
                preconditioner.apply_inverse(&iterate.state.residual, operator.problem)?;
            operator.center(&mut preconditioned);
            iterate.state.update_direction_from(&preconditioned);
            Ok(())
        })?;
        let (_, products) = operator.multiply(active.iter().map(|iterate| iterate.state.direction()))?;
        for (i, Iterate { state, .. }) in active.iter_mut().enumerate() {
            let step_size = state.compute_step_size(dot(state.direction(), &products[i]));
            state.take_step(step_size, &products[i], runtime)?;
        }
    }
}

/// The iteration for one target.
struct Iterate {
    pair: TargetAlphaPair,
    right_side: Vec<f64>,
    state: CgState,
    /// The residual norm at which the iteration has converged.
    tolerance: f64,
    monitor: ConvergenceRateMonitor,
}

impl Iterate {
    fn new(operator: &DualOperator, pair: TargetAlphaPair, max_iteration_count: usize) -> Result<Self> {
        let (problem, set) = (operator.problem, operator.problem.set);
        let mut right_side = vec![0.0; operator.sqrt_weights.len()];
        let shift = set.shift[set.feature_count + pair.target];
        set.require_rows()?
            .data
            .y
            .copy_column(pair.target, shift, &mut right_side);
        zip_in_place(&mut right_side, &operator.sqrt_weights, |y, sqrt_weight| {
            y * sqrt_weight
        });
        operator.center(&mut right_side);
        Ok(Self {
            pair,
            state: CgState::with_external_preconditioner(right_side.clone()),
            right_side,
            tolerance: KKT_TOLERANCE * problem.gradient_norms[pair.target],
            monitor: ConvergenceRateMonitor::new(max_iteration_count),
        })
    }

    /// The solution with these `coefs` over all features, unless rounding has made it inaccurate. `product` is that of
    /// the system's matrix with `b`.
    fn build_solution(&self, operator: &DualOperator, coefs: &[f64], product: &[f64]) -> Option<Solution> {
        let (problem, b) = (operator.problem, &self.state.solution);
        let w: Vec<f64> = problem.feature_set().iter().map(|j| coefs[j]).collect();
        let residual_square: f64 = self
            .right_side
            .iter()
            .zip(product)
            .map(|(y, fit)| (y - fit).powi(2))
            .sum();
        // `b` keeps any component of y that is orthogonal to the columns, and a small alpha amplifies its rounding error.
        let coef_error = f64::EPSILON * dot(b, b).sqrt() * operator.max_column_square;
        // The tolerance of the recurrence is half the documented one.
        let is_accurate = residual_square.sqrt() <= 2.0 * self.tolerance
            && coef_error <= COEF_TOLERANCE * compute_scaled_max_norm(&w, &problem.norms);
        // The duality gap is half the squared residual.
        let (gap, iteration_count) = (residual_square / 2.0, self.monitor.iteration_count());
        is_accurate.then(|| problem.build_solution(self.pair, &w, Status::Exact, gap, iteration_count))
    }
}

/// `Z Z' + alpha I`, on vectors over all rows of the dataset that are orthogonal to the intercept.
struct DualOperator<'a> {
    problem: &'a RidgeProblem<'a>,
    alpha: f64,
    sqrt_weights: Vec<f64>,
    /// The shift of the features. Empty if all its entries are 0.
    shift: &'a [f64],
    /// Over all features. It is 0 for a feature outside the problem.
    inverse_l2: Vec<f64>,
    /// The squared norm of each column of `Z`, and the largest.
    column_squares: Vec<f64>,
    max_column_square: f64,
}

impl<'a> DualOperator<'a> {
    fn new(problem: &'a RidgeProblem<'a>, alpha: f64) -> Result<Self> {
        let (mut sqrt_weights, mut inverse_l2) =
            (problem.set.compute_normalized_weights()?, problem.l2.clone());
        map_in_place(&mut sqrt_weights, f64::sqrt);
        map_in_place(&mut inverse_l2, f64::recip);
        let mut column_squares = inverse_l2.clone();
        zip_in_place(&mut column_squares, &problem.norms, |inverse, norm| {
            norm * inverse * norm
        });
        let shift = &problem.set.shift[..problem.set.feature_count];
        Ok(Self {
            shift: if shift.iter().any(|&entry| entry != 0.0) {
                shift
            } else {
                &[]
            },
            problem,
            alpha,
            sqrt_weights,
            inverse_l2: problem.scatter_to_features(&inverse_l2),
            max_column_square: column_squares.iter().copied().fold(0.0, f64::max),
            column_squares,
        })
    }

    /// Projects out the intercept, if there is one.
    fn center(&self, vector: &mut [f64]) {
        if self.problem.set.fit_intercept {
            axpy(vector, -dot(vector, &self.sqrt_weights), &self.sqrt_weights);
        }
    }

    /// For each of `vectors`, its coefficients over all features, and its product with the matrix.
    fn multiply<'v>(
        &self,
        vectors: impl ExactSizeIterator<Item = &'v [f64]> + Clone,
    ) -> Result<(Matrix, Matrix)> {
        let (set, runtime) = (self.problem.set, self.problem.runtime);
        let mut weighted = Matrix::zeros(vectors.len(), self.sqrt_weights.len())?;
        for (weighted, vector) in weighted.rows_mut().zip(vectors.clone()) {
            zip2_in_place(weighted, vector, &self.sqrt_weights, |_, value, sqrt_weight| {
                value * sqrt_weight
            });
        }
        let x = set.require_rows()?.data.x.design();
        let submatrix = Submatrix {
            rows: IndexSet::all(self.sqrt_weights.len()),
            columns: IndexSet::all(set.feature_count),
            shift: self.shift,
        };
        let mut coefs = x.multiply_transposed(submatrix, weighted.view(), runtime)?;
        for coefs in coefs.rows_mut() {
            zip_in_place(coefs, &self.inverse_l2, |product, inverse| product * inverse);
        }
        let mut products = x.multiply(submatrix, coefs.view(), runtime)?;
        for (product, vector) in products.rows_mut().zip(vectors) {
            zip_in_place(product, &self.sqrt_weights, |value, sqrt_weight| {
                value * sqrt_weight
            });
            axpy(product, self.alpha, vector);
            self.center(product);
        }
        Ok((coefs, products))
    }

    /// Calls `visit(k, row, value)` for the stored entries of `columns` of `Z`, without their centering and weights.
    fn visit_entries(
        &self,
        columns: impl IntoIterator<Item = usize>,
        mut visit: impl FnMut(usize, usize, f64),
    ) -> Result<()> {
        let problem = self.problem;
        visit_sparse_entries(problem, columns, |k, row, value| {
            visit(
                k,
                row,
                (value - problem.set.shift[problem.columns[k] as usize]) * problem.column_scale(k),
            );
            Ok(())
        })
    }

    /// The columns for the preconditioner, by descending norm. Each squared norm is at least
    /// `MIN_PRECONDITIONED_SQUARE_RATIO` times the mean eigenvalue of the system without those columns.
    fn select_large_columns(&self) -> Result<Vec<usize>> {
        let (squares, row_count) = (&self.column_squares, self.problem.set.row_count);
        let max_count =
            compute_max_preconditioned_column_count(self.problem.set.require_rows()?.data.shape(), row_count);
        let mut columns: Vec<usize> = (0..squares.len()).collect();
        let compare = |a: &usize, b: &usize| squares[*b].total_cmp(&squares[*a]).then(a.cmp(b));
        columns.select_nth_unstable_by(max_count, compare);
        let mut trace: f64 = columns.drain(max_count..).map(|k| squares[k]).sum();
        columns.sort_unstable_by(compare);
        let is_small = |k: usize, trace: f64| {
            squares[k] < MIN_PRECONDITIONED_SQUARE_RATIO * (trace / row_count as f64 + self.alpha)
        };
        while let Some(k) = columns.pop_if(|k| is_small(*k, trace)) {
            trace += squares[k];
        }
        Ok(columns)
    }
}

/// `D + U U'`, where `U` holds the large columns and an infinite multiple of the intercept. With `V = inv(sqrt(D)) U`,
/// its inverse is `inv(sqrt(D)) (I - V inv(I + V' V) V') inv(sqrt(D))` by the Woodbury identity.
struct Preconditioner {
    inverse_sqrt_diagonal: Vec<f64>,
    /// The entries of each row of `V`, by ascending column. Rounding them only changes the preconditioner.
    rows: Vec<Vec<(u32, f32)>>,
    /// Of `I + V' V`.
    factor: CholeskyFactor,
}

impl Preconditioner {
    /// `None` if some column is not stored as a sparse vector, or if the large columns are too ill conditioned.
    fn new(operator: &DualOperator) -> Result<Option<Self>> {
        let (problem, runtime) = (operator.problem, operator.problem.runtime);
        let x = problem.set.require_rows()?.data.x.design();
        x.prepare(Order::ColumnMajor, runtime)?;
        if !problem
            .feature_set()
            .iter()
            .all(|j| matches!(x.borrow_column(j), Some(ColumnView::Sparse(_))))
        {
            return Ok(None);
        }
        let large_columns = operator.select_large_columns()?;
        let inverse_sqrt_diagonal = Self::compute_inverse_sqrt_diagonal(operator, &large_columns)?;
        let mut row_scales = inverse_sqrt_diagonal.clone();
        zip_in_place(&mut row_scales, &operator.sqrt_weights, |inverse, sqrt_weight| {
            inverse * sqrt_weight
        });
        let mut rows = vec![Vec::new(); row_scales.len()];
        for (column, &k) in large_columns.iter().enumerate() {
            operator.visit_entries([k], |_, i, value| {
                rows[i].push((column as u32, (value * row_scales[i]) as f32));
            })?;
        }
        let size = large_columns.len() + usize::from(problem.set.fit_intercept);
        if problem.set.fit_intercept {
            let max_scale = row_scales.iter().copied().fold(0.0, f64::max);
            for (row, scale) in rows.iter_mut().zip(&row_scales) {
                row.push((size as u32 - 1, (scale / max_scale) as f32));
            }
        }
        let mut matrix = Matrix::zeros(size, size)?;
        (0..large_columns.len()).for_each(|k| matrix[k][k] = 1.0);
        for row in &rows {
            runtime.check_interrupt()?;
            for (position, &(k, value)) in row.iter().enumerate() {
                let sums = &mut matrix[k as usize];
                for &(other, other_value) in &row[..=position] {
                    sums[other as usize] += f64::from(value) * f64::from(other_value);
                }
            }
        }
        Ok(CholeskyFactor::factorize(matrix, runtime)?.map(|factor| Self {
            inverse_sqrt_diagonal,
            rows,
            factor,
        }))
    }

    /// The reciprocal square root of `D`, or 0 for a row of weight 0.
    fn compute_inverse_sqrt_diagonal(operator: &DualOperator, large_columns: &[usize]) -> Result<Vec<f64>> {
        /// The lower bound on the squared norm of a row in the small columns, relative to the mean. It keeps `D` positive.
        const MIN_FRACTION: f64 = 0.05;
        let problem = operator.problem;
        let mut is_large = vec![false; problem.column_count()];
        for &k in large_columns {
            is_large[k] = true;
        }
        let small_columns = (0..problem.column_count()).filter(|&k| !is_large[k]);
        let mean_square: f64 = small_columns.clone().map(|k| operator.column_squares[k]).sum();
        let mut squares = vec![0.0; operator.sqrt_weights.len()];
        operator.visit_entries(small_columns, |_, i, value| squares[i] += value * value)?;
        zip_in_place(&mut squares, &operator.sqrt_weights, |square, sqrt_weight| {
            let diagonal =
                operator.alpha + sqrt_weight * sqrt_weight * square.max(MIN_FRACTION * mean_square);
            if sqrt_weight > 0.0 {
                diagonal.sqrt().recip()
            } else {
                0.0
            }
        });
        Ok(squares)
    }

    fn apply_inverse(&self, vector: &[f64], problem: &RidgeProblem) -> Result<Vec<f64>> {
        let mut scaled = vector.to_vec();
        zip_in_place(&mut scaled, &self.inverse_sqrt_diagonal, |value, inverse| {
            value * inverse
        });
        let mut coefs = Matrix::zeros(1, self.factor.0.row_count())?;
        let sums = &mut coefs[0];
        for (row, value) in self.rows.iter().zip(&scaled) {
            for &(k, entry) in row {
                sums[k as usize] += f64::from(entry) * value;
            }
        }
        self.factor.solve(&mut coefs, problem.runtime)?;
        let coefs = &coefs[0];
        for ((row, value), inverse) in self.rows.iter().zip(&mut scaled).zip(&self.inverse_sqrt_diagonal) {
            let fit: f64 = row
                .iter()
                .map(|&(k, entry)| f64::from(entry) * coefs[k as usize])
                .sum();
            *value = (*value - fit) * inverse;
        }
        Ok(scaled)
    }
}
