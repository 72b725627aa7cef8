//! Exact elimination of a few columns from a sparse problem that conjugate gradients solve.
//!
//! Two timestamps give `G` a condition number near 1e14. No diagonal preconditioner changes that, and a small gradient
//! then does not bound the objective. So such columns are kept out of the iteration (Frisch and Waugh, 1933).
//!
//! In the inner product of `G + alpha D`, they are replaced by a basis that is orthonormal, and orthogonal to the iterated
//! columns. Gram-Schmidt on the rows gives the first property, and one iterative solve for each basis vector the second.
//! The two steps alternate until both hold, because normalizing a vector that has shrunk magnifies its error. The
//! residual of each target is orthogonalized in the same way, which solves the problem. Nothing is squared, so the
//! rounding errors are those of a QR factorization.

use std::collections::VecDeque;

use super::primal::Primal;
use super::problem::{CowMatrix, RidgeProblem, TargetAlphaPair};
use crate::cost_model::ridge::{
    CHEAP_ELIMINATED_COLUMN_COUNT, MAX_COLLINEARITY_TEST_COLUMN_COUNT, MIN_ELIMINATED_COLUMN_DENSITY,
    compute_max_eliminated_column_count,
};
use crate::design::{Dataset, DesignMatrix, MAX_NORMAL_OPERATOR_VECTOR_COUNT};
use crate::kernels::{IndexSet, MatrixRef, axpy, dot};
use crate::linalg::{
    CholeskyFactor, build_identity, build_matrix, compute_scaled_max_norm, map_in_place, zip_in_place,
    zip2_in_place,
};
use crate::tolerances::ridge::{
    CORRELATION_SHIFT, INNER_TOLERANCE_FRACTION, KKT_TOLERANCE, MAX_COLUMN_NORM_RATIO,
    MAX_VARIANCE_INFLATION, MIN_CERTIFYING_PENALTY, MIN_RETAINED_NORM, NEGLIGIBLE_PENALTY, PRODUCT_ROUNDING,
    SPURIOUS_COEF_FRACTION,
};
use crate::{Result, Solution, Status};

/// Solves the problem on the iterated columns, or returns `None` if a factorization should be used instead.
pub(super) type IterativeSolver<'s> =
    &'s dyn Fn(&RidgeProblem, &[TargetAlphaPair]) -> Result<Option<Vec<Solution>>>;

/// The solutions by `solve_iteratively`, after the elimination of any columns that it could not resolve.
pub(super) fn solve(
    problem: &RidgeProblem,
    pairs: &[TargetAlphaPair],
    solve_iteratively: IterativeSolver,
) -> Result<Option<Vec<Solution>>> {
    let min_alpha = pairs.iter().map(|pair| pair.alpha).fold(f64::INFINITY, f64::min);
    let eliminated = select_eliminated_columns(problem, min_alpha)?;
    if eliminated.is_empty() {
        return solve_iteratively(problem, pairs);
    }
    let needs_elimination = |pair: &TargetAlphaPair| {
        eliminated
            .iter()
            .any(|&k| compute_relative_penalty(problem, k, pair.alpha) < NEGLIGIBLE_PENALTY)
    };
    let (mut indices, other_indices): (Vec<usize>, Vec<usize>) =
        (0..pairs.len()).partition(|&k| needs_elimination(&pairs[k]));
    let mut solutions = vec![Solution::default(); pairs.len()];
    let mut solve_subset = |indices: &[usize], solver: &mut dyn FnMut(&[TargetAlphaPair]) -> Result<_>| {
        let subset_solutions: Option<Vec<Solution>> =
            solver(&indices.iter().map(|&k| pairs[k]).collect::<Vec<_>>())?;
        Ok(subset_solutions.map(|subset_solutions| {
            indices
                .iter()
                .zip(subset_solutions)
                .for_each(|(&k, solution)| solutions[k] = solution);
        }))
    };
    if !other_indices.is_empty()
        && solve_subset(&other_indices, &mut |pairs| solve_iteratively(problem, pairs))?.is_none()
    {
        return Ok(None);
    }
    indices.sort_by(|&a, &b| pairs[a].alpha.total_cmp(&pairs[b].alpha));
    for same_alpha in indices.chunk_by(|&a, &b| pairs[a].alpha == pairs[b].alpha) {
        let mut elimination = Elimination::new(problem, &eliminated, pairs[same_alpha[0]].alpha)?;
        for block in same_alpha.chunks(MAX_NORMAL_OPERATOR_VECTOR_COUNT) {
            if solve_subset(block, &mut |pairs| elimination.solve(pairs, solve_iteratively))?.is_none() {
                return Ok(None);
            }
        }
    }
    Ok(Some(solutions))
}

/// The penalty of column `k` over its diagonal entry of `G`.
fn compute_relative_penalty(problem: &RidgeProblem, k: usize, alpha: f64) -> f64 {
    alpha * problem.l2[k] * problem.inverse_norms[k] * problem.inverse_norms[k]
}

/// The indices of the columns to eliminate, by descending norm on the scale of the penalty, unpenalized ones first.
fn select_eliminated_columns(problem: &RidgeProblem, alpha: f64) -> Result<Vec<usize>> {
    let data = &problem.set.require_rows()?.data;
    let penalty = |k: usize| compute_relative_penalty(problem, k, alpha);
    let candidates: Vec<usize> = (0..problem.column_count())
        .filter(|&k| penalty(k) < NEGLIGIBLE_PENALTY)
        .collect();
    let shape = data.shape();
    if candidates.is_empty() || !shape.access_costs.has_implicit_zeros {
        return Ok(Vec::new());
    }
    let max_count = compute_max_eliminated_column_count(shape);
    let scaled_norm = |k: usize| problem.scaled_norm(k);
    let sort_by_norm = |columns: &mut Vec<usize>| {
        let key = |k: usize| {
            if problem.l2[k] > 0.0 {
                scaled_norm(k)
            } else {
                f64::INFINITY
            }
        };
        columns.sort_by(|&a, &b| key(b).total_cmp(&key(a)).then(a.cmp(&b)));
        columns.dedup();
    };

    // Two indicator columns are equal or differ by a whole row, so only numeric columns can be nearly collinear.
    let entry_counts = data.x.design().count_varying_entries(problem.runtime)?;
    let entry_count = |k: usize| entry_counts[problem.columns[k] as usize];
    let mut numeric: Vec<usize> = candidates
        .iter()
        .copied()
        .filter(|&k| entry_count(k) > 0)
        .collect();
    numeric.sort_by_key(|&k| std::cmp::Reverse(entry_count(k)));
    numeric.truncate(MAX_COLLINEARITY_TEST_COLUMN_COUNT);
    numeric.sort_unstable();
    let mut selected = find_collinear_columns(problem, &numeric)?;
    sort_by_norm(&mut selected);

    let mut norms: Vec<f64> = (0..problem.column_count()).map(scaled_norm).collect();
    let median_norm = *norms
        .select_nth_unstable_by(problem.column_count() / 2, f64::total_cmp)
        .1;
    let is_unpenalized = |k: usize| problem.l2[k] == 0.0;
    let has_extreme_norm = |k: usize| (scaled_norm(k) / median_norm).ln().abs() > MAX_COLUMN_NORM_RATIO.ln();
    let is_dense =
        |k: usize| f64::from(entry_count(k)) >= MIN_ELIMINATED_COLUMN_DENSITY * shape.row_count as f64;
    let rules: [(&dyn Fn(usize) -> bool, usize); 3] = [
        (&has_extreme_norm, max_count),
        (&is_unpenalized, max_count),
        (&is_dense, CHEAP_ELIMINATED_COLUMN_COUNT),
    ];
    for (applies, limit) in rules {
        let mut extended = selected.clone();
        extended.extend(
            candidates
                .iter()
                .filter(|&&k| penalty(k) < MIN_CERTIFYING_PENALTY && applies(k)),
        );
        sort_by_norm(&mut extended);
        if extended.len() <= limit {
            selected = extended;
        }
    }
    Ok(selected)
}

/// Those of the ascending `columns` whose variance inflation factor among them is large.
fn find_collinear_columns(problem: &RidgeProblem, columns: &[usize]) -> Result<Vec<usize>> {
    let count = columns.len();
    if count < 2 {
        return Ok(Vec::new());
    }
    let subproblem = problem.select_columns(columns)?;
    let (primal, inverse_norms) = (Primal::new(&subproblem)?, &subproblem.inverse_norms);
    let correlations = build_matrix(count, count, |i, j| {
        if i == j {
            1.0 + CORRELATION_SHIFT
        } else {
            primal.gram().row(i)[j] * inverse_norms[i] * inverse_norms[j]
        }
    })?;
    let Some(factor) = CholeskyFactor::factorize(correlations, problem.runtime)? else {
        return Ok(columns.to_vec());
    };
    let mut inverse = build_identity(count)?;
    factor.solve_lower(&mut inverse, problem.runtime)?;
    let is_collinear = |&i: &usize| dot(&inverse[i], &inverse[i]) > MAX_VARIANCE_INFLATION;
    Ok((0..count).filter(is_collinear).map(|i| columns[i]).collect())
}

/// A linear combination of the columns, minus a target if it is a residual.
struct Combination {
    /// One for each feature.
    coefs: Vec<f64>,
    /// The centered values, times the square roots of the normalized row weights.
    values: Vec<f64>,
    /// Whether the values were found to be rounding error, and set to zero.
    is_dependent: bool,
}

/// An inner product of combinations: `data_weight` times that of the values, plus a weighted one of the coefficients.
struct InnerProduct {
    data_weight: f64,
    coef_weights: Vec<f64>,
}

impl InnerProduct {
    fn evaluate(&self, a: &Combination, b: &Combination) -> f64 {
        let mut weighted = a.coefs.clone();
        zip_in_place(&mut weighted, &self.coef_weights, |coef, weight| coef * weight);
        self.data_weight * dot(&a.values, &b.values) + dot(&weighted, &b.coefs)
    }

    /// Makes `vector` orthogonal to an orthonormal `basis`. The second pass removes the rounding error of the first.
    fn orthogonalize(&self, vector: &mut Combination, basis: &[Combination]) {
        for basis_vector in basis.iter().chain(basis) {
            let projection = self.evaluate(basis_vector, vector);
            axpy(&mut vector.coefs, -projection, &basis_vector.coefs);
            axpy(&mut vector.values, -projection, &basis_vector.values);
        }
    }
}

/// The basis of the eliminated columns at one alpha.
struct Elimination<'a> {
    problem: &'a RidgeProblem<'a>,
    /// The problem on the other columns.
    iterated: RidgeProblem<'a>,
    alpha: f64,
    sqrt_weights: Vec<f64>,
    /// The inner product of `G + alpha D`.
    inner_product: InnerProduct,
    basis: Vec<Combination>,
    /// Combinations that change neither the fitted values nor the penalty.
    null_space: Vec<Combination>,
}

impl<'a> Elimination<'a> {
    fn new(problem: &'a RidgeProblem<'a>, eliminated: &[usize], alpha: f64) -> Result<Self> {
        let (set, data) = (problem.set, &problem.set.require_rows()?.data);
        let vector_count = eliminated.len() + MAX_NORMAL_OPERATOR_VECTOR_COUNT;
        let bytes =
            (vector_count * (data.shape().row_count + 2 * set.feature_count) * size_of::<f64>()) as f64;
        problem.runtime.ensure_memory(
            bytes,
            "the dense columns of sparse X",
            "use fewer rows or features",
        )?;
        let mut sqrt_weights = set.compute_normalized_weights()?;
        map_in_place(&mut sqrt_weights, f64::sqrt);
        let others: Vec<usize> = (0..problem.column_count())
            .filter(|k| !eliminated.contains(k))
            .collect();
        let mut elimination = Self {
            problem,
            iterated: problem.select_columns(&others)?,
            alpha,
            sqrt_weights,
            inner_product: InnerProduct {
                data_weight: 1.0,
                coef_weights: vec![0.0; set.feature_count],
            },
            basis: Vec::new(),
            null_space: Vec::new(),
        };
        let columns = problem.runtime.map(eliminated, |&k| {
            Ok(elimination.read_column(problem.columns[k] as usize, data))
        })?;
        // Dependence is found without the penalty first, which would otherwise leave rounding error in the values.
        let (independent, mut basis) = elimination.orthonormalize(columns, &elimination.inner_product)?;
        basis.extend(independent);
        elimination.basis = basis;
        zip_in_place(
            &mut elimination.inner_product.coef_weights,
            &problem.scatter_to_features(&problem.l2),
            |_, l2| alpha * l2,
        );
        Ok(elimination)
    }

    /// Column `j` of `[X -y]`.
    fn read_column(&self, j: usize, data: &Dataset) -> Combination {
        let set = self.problem.set;
        let (mut coefs, mut values) = (vec![0.0; set.feature_count], vec![0.0; self.sqrt_weights.len()]);
        let sign = if j < set.feature_count {
            coefs[j] = 1.0;
            data.x.design().copy_column(j, set.shift[j], &mut values);
            1.0
        } else {
            data.y
                .copy_column(j - set.feature_count, set.shift[j], &mut values);
            -1.0
        };
        zip_in_place(&mut values, &self.sqrt_weights, |value, sqrt_weight| {
            sign * (value - set.shifted_mean[j]) * sqrt_weight
        });
        let mut column = Combination {
            coefs,
            values,
            is_dependent: false,
        };
        self.center(&mut column);
        column
    }

    /// Removes the rounding error of the means, which cancellation between columns would magnify.
    fn center(&self, vector: &mut Combination) {
        if self.problem.set.fit_intercept {
            let mean = dot(&vector.values, &self.sqrt_weights);
            axpy(&mut vector.values, -mean, &self.sqrt_weights);
        }
    }

    /// Sets the values to zero if they are within the rounding errors of the columns that it combines.
    fn detect_dependence(&self, vector: &mut Combination) {
        let compute_square_sum = |problem: &RidgeProblem, weight: &dyn Fn(usize, usize) -> f64| {
            let term = |(k, j): (usize, usize)| (vector.coefs[j] * problem.norms[k] * weight(k, j)).powi(2);
            problem.feature_set().iter().enumerate().map(term).sum::<f64>()
        };
        let (problem, iterated) = (self.problem, &self.iterated);
        let error_square = compute_square_sum(problem, &|_, j| problem.set.compute_rank_tolerance(j));
        if vector.is_dependent || dot(&vector.values, &vector.values) > error_square {
            return;
        }
        let penalized = compute_square_sum(problem, &|k, _| f64::from(problem.l2[k] > 0.0));
        if penalized
            < compute_square_sum(iterated, &|k, _| {
                SPURIOUS_COEF_FRACTION * f64::from(iterated.l2[k] == 0.0)
            })
        {
            zip_in_place(
                &mut vector.coefs,
                &problem.scatter_to_features(&problem.l2),
                |coef, l2| {
                    if l2 > 0.0 { 0.0 } else { coef }
                },
            );
        }
        vector.values.fill(0.0);
        vector.is_dependent = true;
    }

    /// Gram-Schmidt. Returns the orthonormal vectors, and those that were left with a norm of zero.
    ///
    /// A vector that nearly cancels is deferred until the others are done. Normalizing it gives it huge coefficients,
    /// whose rounding errors would otherwise pass into every later vector.
    fn orthonormalize(
        &self,
        vectors: Vec<Combination>,
        inner_product: &InnerProduct,
    ) -> Result<(Vec<Combination>, Vec<Combination>)> {
        let (mut basis, mut null_space) = (Vec::new(), Vec::new());
        let mut queue = VecDeque::from(vectors);
        while let Some(mut vector) = queue.pop_front() {
            self.problem.runtime.check_interrupt()?;
            let initial_norm = inner_product.evaluate(&vector, &vector).sqrt();
            inner_product.orthogonalize(&mut vector, &basis);
            self.center(&mut vector);
            self.detect_dependence(&mut vector);
            let norm = inner_product.evaluate(&vector, &vector).sqrt();
            if norm > 0.0 && norm < MIN_RETAINED_NORM * initial_norm && !queue.is_empty() {
                queue.push_back(vector);
            } else if norm > 0.0 {
                map_in_place(&mut vector.coefs, |coef| coef / norm);
                map_in_place(&mut vector.values, |value| value / norm);
                basis.push(vector);
            } else {
                null_space.push(vector);
            }
        }
        Ok((basis, null_space))
    }

    /// The inner products of `vector` with the iterated columns.
    fn compute_gradient(&self, vector: &Combination) -> Result<Vec<f64>> {
        let (set, iterated) = (self.problem.set, &self.iterated);
        let mut weighted = vector.values.clone();
        zip_in_place(&mut weighted, &self.sqrt_weights, |value, sqrt_weight| {
            value * sqrt_weight
        });
        // A product with all columns reads CSR in place.
        let submatrix = set.submatrix(IndexSet::all(weighted.len()), IndexSet::all(set.feature_count));
        let x = set.require_rows()?.data.x.design();
        let products = x.multiply_transposed(submatrix, MatrixRef::new(&weighted, 1), iterated.runtime)?;
        let weighted_sum = dot(&vector.values, &self.sqrt_weights);
        let entry = |j: usize| {
            products[0][j] - weighted_sum * set.shifted_mean[j]
                + self.inner_product.coef_weights[j] * vector.coefs[j]
        };
        Ok(iterated.feature_set().iter().map(entry).collect())
    }

    /// Subtracts the combination of the iterated columns that `solution` gives.
    fn subtract_solution(&self, vector: &mut Combination, solution: &Solution) -> Result<()> {
        let set = self.problem.set;
        let mut coefs = vec![0.0; set.feature_count];
        solution
            .columns
            .iter()
            .zip(&solution.values)
            .for_each(|(&j, &coef)| coefs[j as usize] = coef);
        let submatrix = set.submatrix(
            IndexSet::all(vector.values.len()),
            IndexSet::all(set.feature_count),
        );
        let fitted = set.require_rows()?.data.x.design().multiply(
            submatrix,
            MatrixRef::new(&coefs, 1),
            self.problem.runtime,
        )?;
        let mean = dot(&coefs, &set.shifted_mean[..set.feature_count]);
        zip2_in_place(
            &mut vector.values,
            &fitted[0],
            &self.sqrt_weights,
            |value, fitted, sqrt_weight| value - (fitted - mean) * sqrt_weight,
        );
        axpy(&mut vector.coefs, -1.0, &coefs);
        Ok(())
    }

    /// The solutions for `pairs`, all of which have this alpha.
    fn solve(
        &mut self,
        pairs: &[TargetAlphaPair],
        solve_iteratively: IterativeSolver,
    ) -> Result<Option<Vec<Solution>>> {
        /// A solve gains about nine digits, so a dependent column takes two, and the residuals one more.
        const MAX_SOLVE_COUNT: usize = 6;
        /// The gradient that [`KKT_TOLERANCE`] is relative to for a basis vector.
        const BASIS_GRADIENT_NORM: f64 = 0.1;
        let (problem, data) = (self.problem, &self.problem.set.require_rows()?.data);
        let mut residuals: Vec<Combination> = pairs
            .iter()
            .map(|pair| self.read_column(problem.set.feature_count + pair.target, data))
            .collect();
        let (mut iteration_count, mut remaining_solve_count) = (0, MAX_SOLVE_COUNT);
        loop {
            let vectors = std::mem::take(&mut self.basis);
            let (basis, null_space) = self.orthonormalize(vectors, &self.inner_product)?;
            self.basis = basis;
            self.null_space.extend(null_space);
            for residual in &mut residuals {
                self.inner_product.orthogonalize(residual, &self.basis);
            }
            let vectors: Vec<&Combination> = residuals.iter().chain(&self.basis).collect();
            let gradients = problem
                .runtime
                .map(vectors, |vector| self.compute_gradient(vector))?;
            let reference_norms = |index: usize| {
                pairs.get(index).map_or((1.0, BASIS_GRADIENT_NORM), |pair| {
                    (
                        problem.target_norm(pair.target),
                        problem.gradient_norms[pair.target],
                    )
                })
            };
            let is_unconverged = |&index: &usize| {
                let (norm, gradient_norm) = reference_norms(index);
                let tolerance = (KKT_TOLERANCE * gradient_norm).max(2.0 * PRODUCT_ROUNDING * norm);
                compute_scaled_max_norm(&gradients[index], &self.iterated.inverse_norms) > tolerance
            };
            let pending: Vec<usize> = (0..gradients.len()).filter(is_unconverged).collect();
            if pending.is_empty() || remaining_solve_count == 0 {
                let status = if pending.is_empty() {
                    Status::Exact
                } else {
                    Status::Unconverged
                };
                return self
                    .build_solutions(pairs, residuals, &gradients, (status, iteration_count))
                    .map(Some);
            }

            // The inner tolerance is tighter, so that the next orthogonalization preserves the required accuracy.
            let iterated = &mut self.iterated;
            iterated.xy = CowMatrix::Owned(build_matrix(pending.len(), iterated.column_count(), |t, k| {
                gradients[pending[t]][k]
            })?);
            (iterated.target_mean_squares, iterated.gradient_norms) = pending
                .iter()
                .map(|&index| reference_norms(index))
                .map(|(norm, gradient_norm)| (norm * norm, INNER_TOLERANCE_FRACTION * gradient_norm))
                .unzip();
            let inner_pairs: Vec<TargetAlphaPair> = (0..pending.len())
                .map(|target| TargetAlphaPair {
                    target,
                    alpha: self.alpha,
                })
                .collect();
            let Some(solutions) = solve_iteratively(iterated, &inner_pairs)? else {
                return Ok(None);
            };
            let mut basis = std::mem::take(&mut self.basis);
            for (&index, solution) in pending.iter().zip(&solutions) {
                let vector = if index < pairs.len() {
                    &mut residuals[index]
                } else {
                    &mut basis[index - pairs.len()]
                };
                self.subtract_solution(vector, solution)?;
            }
            self.basis = basis;
            iteration_count += solutions
                .iter()
                .map(|solution| solution.iteration_count)
                .max()
                .unwrap_or(0);
            let has_converged = solutions.iter().all(|solution| solution.status == Status::Exact);
            remaining_solve_count = if has_converged {
                remaining_solve_count - 1
            } else {
                0
            };
        }
    }

    /// `gradients` are those of the `residuals` and then those of the basis.
    fn build_solutions(
        &mut self,
        pairs: &[TargetAlphaPair],
        mut residuals: Vec<Combination>,
        gradients: &[Vec<f64>],
        (status, iteration_count): (Status, usize),
    ) -> Result<Vec<Solution>> {
        let problem = self.problem;
        // The minimum-norm solution is orthogonal to the null space: in the metric of `D`, and where that is zero, in
        // the Euclidean one of the unpenalized columns.
        let l2 = problem.scatter_to_features(&problem.l2);
        let unpenalized = l2.iter().map(|&l2| f64::from(l2 == 0.0)).collect();
        let mut remaining = std::mem::take(&mut self.null_space);
        for coef_weights in [l2, unpenalized] {
            let inner_product = InnerProduct {
                data_weight: 0.0,
                coef_weights,
            };
            let basis;
            (basis, remaining) = self.orthonormalize(remaining, &inner_product)?;
            for residual in &mut residuals {
                inner_product.orthogonalize(residual, &basis);
            }
            self.null_space.extend(basis);
        }
        // The squared cosine between the basis and the iterated columns is at most this.
        let compute_gap_bound = |gradient: &Vec<f64>| {
            self.iterated
                .compute_gap_bound(self.alpha, gradient.iter().copied())
        };
        let coupling = 2.0
            * gradients[pairs.len()..]
                .iter()
                .map(compute_gap_bound)
                .sum::<f64>();
        let build = |((&pair, residual), gradient): ((&TargetAlphaPair, &Combination), &Vec<f64>)| {
            let objective = self.inner_product.evaluate(residual, residual) / 2.0;
            let gap = if coupling < 1.0 {
                compute_gap_bound(gradient) / (1.0 - coupling)
            } else {
                f64::INFINITY
            };
            let coefs: Vec<f64> = problem.feature_set().iter().map(|j| residual.coefs[j]).collect();
            let solution = problem.build_solution(pair, &coefs, status, gap.min(objective), iteration_count);
            Solution {
                loss: dot(&residual.values, &residual.values),
                ..solution
            }
        };
        Ok(pairs.iter().zip(&residuals).zip(gradients).map(build).collect())
    }
}
