//! One ridge problem: a training set, its included columns, and products with them.
//!
//! A column is included unless it is constant or excluded. Column indices `k` and vectors over columns, here and in the
//! solvers, refer to those columns only; feature indices `j` refer to all of X.

use std::ops::Deref;

use crate::cost_model::ridge::MAX_SPECTRUM_SIZE;
use crate::design::Submatrix;
use crate::error::ensure;
use crate::kernels::{IndexSet, Matrix, MatrixMut, MatrixRef, Order, axpy, dot, sum};
use crate::linalg::{build_matrix, compute_scaled_max_norm, map_in_place, zip_in_place, zip2_in_place};
use crate::statistics::{ModelBatch, TrainingSet, compute_negative_gradients};
use crate::tolerances::ridge::{MIN_CURVATURE_BOUND, PRODUCT_ROUNDING};
use crate::{Error, PenaltyFactors, Result, Runtime, Solution, Status};

/// The target and the alpha of one requested solution.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TargetAlphaPair {
    pub target: usize,
    pub alpha: f64,
}

/// A matrix of the training set, or a selection from it.
pub(super) enum CowMatrix<'a> {
    Borrowed(&'a Matrix),
    Owned(Matrix),
}

impl Deref for CowMatrix<'_> {
    type Target = Matrix;

    #[inline]
    fn deref(&self) -> &Matrix {
        match self {
            Self::Borrowed(matrix) => matrix,
            Self::Owned(matrix) => matrix,
        }
    }
}

pub(super) struct RidgeProblem<'a> {
    pub set: &'a TrainingSet<'a>,
    pub runtime: &'a Runtime<'a>,
    /// The feature index of each column.
    pub columns: Vec<u32>,
    pub l2: Vec<f64>,
    /// The weighted root mean squares of the centered columns.
    pub norms: Vec<f64>,
    pub inverse_norms: Vec<f64>,
    pub shifted_means: Vec<f64>,
    /// `X'(v y)`, one row for each target.
    pub xy: CowMatrix<'a>,
    /// For each target, its centered mean square, and its largest gradient entry at `w = 0` on columns of unit norm.
    /// Tolerances are relative to these.
    pub target_mean_squares: Vec<f64>,
    pub gradient_norms: Vec<f64>,
}

impl<'a> RidgeProblem<'a> {
    pub fn new(set: &'a TrainingSet<'a>, penalty: &PenaltyFactors, runtime: &'a Runtime<'a>) -> Result<Self> {
        let is_included = |j: usize| set.mean_squares[j] > 0.0 && !penalty.excludes(j);
        let columns: Vec<u32> = (0..set.feature_count as u32)
            .filter(|&j| is_included(j as usize))
            .collect();
        let select = |values: &[f64]| columns.iter().map(|&j| values[j as usize]).collect::<Vec<_>>();
        let mut norms = select(&set.mean_squares);
        map_in_place(&mut norms, f64::sqrt);
        let mut inverse_norms = norms.clone();
        map_in_place(&mut inverse_norms, f64::recip);
        let xy = if columns.len() == set.feature_count {
            CowMatrix::Borrowed(&set.xy)
        } else {
            CowMatrix::Owned(build_matrix(set.target_count, columns.len(), |t, k| {
                set.xy[t][columns[k] as usize]
            })?)
        };
        Ok(Self {
            set,
            runtime,
            l2: select(&penalty.l2),
            shifted_means: select(&set.shifted_mean),
            target_mean_squares: set.mean_squares[set.feature_count..].to_vec(),
            gradient_norms: (0..set.target_count)
                .map(|t| compute_scaled_max_norm(&xy[t], &inverse_norms))
                .collect(),
            columns,
            norms,
            inverse_norms,
            xy,
        })
    }

    /// The problem on the columns at the ascending `indices`, with the same tolerances.
    pub fn select_columns(&self, indices: &[usize]) -> Result<Self> {
        let select = |values: &[f64]| indices.iter().map(|&k| values[k]).collect();
        Ok(Self {
            set: self.set,
            runtime: self.runtime,
            columns: indices.iter().map(|&k| self.columns[k]).collect(),
            l2: select(&self.l2),
            norms: select(&self.norms),
            inverse_norms: select(&self.inverse_norms),
            shifted_means: select(&self.shifted_means),
            xy: CowMatrix::Owned(build_matrix(self.xy.row_count(), indices.len(), |t, k| {
                self.xy[t][indices[k]]
            })?),
            target_mean_squares: self.target_mean_squares.clone(),
            gradient_norms: self.gradient_norms.clone(),
        })
    }

    pub fn column_count(&self) -> usize {
        self.columns.len()
    }

    /// The feature indices of the columns.
    pub fn feature_set(&self) -> IndexSet<'_> {
        IndexSet::from_sorted(&self.columns)
    }

    /// Whether a direct solver factors the kernel matrix instead of the Gram matrix.
    pub fn is_wide(&self) -> bool {
        self.set.gram.is_none() && self.column_count() > self.set.row_count
    }

    /// The order of the matrix that a direct solver factors.
    pub fn system_size(&self) -> usize {
        if self.is_wide() {
            self.set.row_count
        } else {
            self.column_count()
        }
    }

    /// Fails if the matrix is too large for a tridiagonal reduction. The error names `operation` and gives `advice`.
    pub fn ensure_decomposable(&self, operation: &'static str, advice: &'static str) -> Result<()> {
        /// The matrix, its factor, the reflectors, the basis and their copies.
        const MATRIX_COUNT: f64 = 8.0;
        let size = self.system_size();
        ensure!(
            size <= MAX_SPECTRUM_SIZE,
            "{operation} would decompose a {size} x {size} matrix, which is too large \
             (the limit is {MAX_SPECTRUM_SIZE}); {advice}"
        );
        self.runtime.ensure_memory(
            MATRIX_COUNT * (size * size * size_of::<f64>()) as f64,
            operation,
            advice,
        )
    }

    pub fn can_decompose(&self) -> bool {
        self.ensure_decomposable("", "").is_ok()
    }

    /// A vector over all features, with `values` at the columns and zeros elsewhere.
    pub fn scatter_to_features(&self, values: &[f64]) -> Vec<f64> {
        let mut scattered = vec![0.0; self.set.feature_count];
        for (&j, &value) in self.columns.iter().zip(values) {
            scattered[j as usize] = value;
        }
        scattered
    }

    /// The factor that gives column `k` a penalty of 1. It is 1 for an unpenalized column.
    pub fn column_scale(&self, k: usize) -> f64 {
        if self.l2[k] > 0.0 {
            self.l2[k].sqrt().recip()
        } else {
            1.0
        }
    }

    /// The norm of column `k` after [`Self::column_scale`].
    pub fn scaled_norm(&self, k: usize) -> f64 {
        self.norms[k] * self.column_scale(k)
    }

    /// The magnitude of the mean that centering subtracts from column `k`.
    pub fn mean_magnitude(&self, k: usize) -> f64 {
        (self.set.shift[self.columns[k] as usize] + self.shifted_means[k]).abs()
    }

    /// The centered root mean square of a target.
    pub fn target_norm(&self, target: usize) -> f64 {
        self.target_mean_squares[target].sqrt()
    }

    /// Fails if the trace of a Gram or kernel `matrix` overflows. The error names the largest column.
    pub fn check_overflow(&self, matrix: &Matrix) -> Result<()> {
        if (0..matrix.row_count())
            .map(|i| matrix[i][i])
            .sum::<f64>()
            .is_finite()
        {
            return Ok(());
        }
        let largest =
            (0..self.column_count()).max_by(|&a, &b| self.scaled_norm(a).total_cmp(&self.scaled_norm(b)));
        Err(Error::overflow(
            largest.map_or(0, |k| self.columns[k] as usize),
            self.set.feature_count,
        ))
    }

    /// The lower bound on the curvature that the penalty gives on columns of unit norm, capped at 1. The error of the
    /// coefficients is at most the gradient over it, so an iteration matches a factorization if it multiplies its
    /// gradient tolerance by this. `None` if that tolerance would be below rounding.
    pub fn compute_curvature_bound(&self, alpha: f64) -> Option<f64> {
        let relative_penalties = self
            .l2
            .iter()
            .zip(&self.norms)
            .map(|(l2, norm)| alpha * l2 / (norm * norm));
        Some(relative_penalties.fold(1.0, f64::min)).filter(|&bound| bound >= MIN_CURVATURE_BOUND)
    }

    /// An upper bound on the suboptimality of a point with this `gradient`, from the curvature of the penalty alone.
    /// It is infinite if an unpenalized column has a gradient.
    pub fn compute_gap_bound(&self, alpha: f64, gradient: impl Iterator<Item = f64>) -> f64 {
        let term = |(entry, l2): (f64, &f64)| {
            if entry == 0.0 {
                0.0
            } else {
                entry / (alpha * l2) * entry / 2.0
            }
        };
        gradient.zip(&self.l2).map(term).sum()
    }

    /// Writes the centered columns at `indices` in `order`, scaled to a penalty of 1, with row `i` times `sqrt_weights[i]`.
    pub fn copy_scaled_columns(
        &self,
        (rows, sqrt_weights): (IndexSet, &[f64]),
        indices: &[usize],
        order: Order,
        mut output: MatrixMut,
    ) -> Result<()> {
        let features: Vec<u32> = indices.iter().map(|&k| self.columns[k]).collect();
        let x = self.set.require_rows()?.data.x.design();
        let submatrix = self.set.submatrix(rows, IndexSet::from_sorted(&features));
        x.copy_submatrix(submatrix, &[], order, output.reborrow(), self.runtime)?;
        let (means, scales): (Vec<f64>, Vec<f64>) = indices
            .iter()
            .map(|&k| (self.shifted_means[k], self.column_scale(k)))
            .unzip();
        if order == Order::ColumnMajor {
            for (k, (mean, scale)) in means.iter().zip(&scales).enumerate() {
                zip_in_place(output.row(k), sqrt_weights, |x, sqrt_weight| {
                    (x - mean) * scale * sqrt_weight
                });
            }
        } else {
            for (i, sqrt_weight) in sqrt_weights.iter().enumerate() {
                zip2_in_place(output.row(i), &means, &scales, |x, mean, scale| {
                    (x - mean) * scale * sqrt_weight
                });
            }
        }
        Ok(())
    }

    /// Writes each centered target to one row of `output`.
    pub fn copy_targets(&self, rows: IndexSet, mut output: MatrixMut) -> Result<()> {
        let set = self.set;
        let submatrix = Submatrix {
            rows,
            columns: IndexSet::all(set.target_count),
            shift: &set.shift[set.feature_count..],
        };
        set.require_rows()?
            .data
            .y
            .pack(submatrix, &[], Order::ColumnMajor, output.reborrow());
        for (t, mean) in set.shifted_mean[set.feature_count..].iter().enumerate() {
            map_in_place(output.row(t), |y| y - mean);
        }
        Ok(())
    }

    /// The centered X on `rows`, times `coefs`. If no mean exceeds `max_mean_ratio` standard deviations, X is read in
    /// place and the means are subtracted afterward, which multiplies the rounding error by that ratio.
    pub fn multiply(&self, rows: IndexSet, coefs: &[f64], max_mean_ratio: f64) -> Result<Vec<f64>> {
        let x = self.set.require_rows()?.data.x.design();
        let mut submatrix = self.set.submatrix(rows, self.feature_set());
        let mut mean = dot(&self.shifted_means, coefs);
        if (0..self.column_count()).all(|k| self.mean_magnitude(k) <= max_mean_ratio * self.norms[k]) {
            mean += coefs
                .iter()
                .enumerate()
                .map(|(k, coef)| submatrix.get_shift(k) * coef)
                .sum::<f64>();
            submatrix.shift = &[];
        }
        let product = x.multiply(submatrix, MatrixRef::new(coefs, 1), self.runtime)?;
        Ok(product[0].iter().map(|value| value - mean).collect())
    }

    /// Each row of `vectors` times the centered X on `rows`.
    pub fn multiply_transposed(&self, rows: IndexSet, vectors: MatrixRef) -> Result<Matrix> {
        let x = self.set.require_rows()?.data.x.design();
        let mut products = x.multiply_transposed(
            self.set.submatrix(rows, self.feature_set()),
            vectors,
            self.runtime,
        )?;
        for (i, product) in products.rows_mut().enumerate() {
            axpy(product, -sum(vectors.row(i)), &self.shifted_means);
        }
        Ok(products)
    }

    /// The models with one row of `coefs` for each of `pairs`.
    pub fn build_models(&self, pairs: &[TargetAlphaPair], coefs: MatrixRef) -> Result<ModelBatch<'a>> {
        Ok(ModelBatch {
            set: self.set,
            columns: self.columns.clone(),
            coefs: Matrix::from_view(coefs)?,
            targets: pairs.iter().map(|pair| pair.target).collect(),
            packed: None,
        })
    }

    /// The negative gradient of the loss for each of `models`, from the rows.
    pub fn compute_negative_gradients(&self, models: ModelBatch) -> Result<Matrix> {
        let by_feature = compute_negative_gradients(&[models], self.runtime)?.0;
        build_matrix(by_feature.row_count(), self.column_count(), |i, k| {
            by_feature[i][self.columns[k] as usize]
        })
    }

    /// The largest KKT violation beyond rounding of any row of `coefs`, on columns of unit norm and relative to the
    /// gradient at zero. `negative_gradients` are those of the loss.
    pub fn compute_kkt_violation(
        &self,
        pairs: &[TargetAlphaPair],
        coefs: &Matrix,
        mut negative_gradients: Matrix,
    ) -> f64 {
        let compute_violation = |(i, gradient): (usize, &mut [f64])| {
            let (TargetAlphaPair { target, alpha }, w) = (pairs[i], &coefs[i]);
            zip2_in_place(gradient, w, &self.l2, |entry, w, l2| entry - alpha * w * l2);
            let magnitude: f64 = w.iter().zip(&self.norms).map(|(w, norm)| w.abs() * norm).sum();
            let rounding_error = PRODUCT_ROUNDING * (self.target_norm(target) + magnitude);
            let excess = compute_scaled_max_norm(gradient, &self.inverse_norms) - rounding_error;
            if excess > 0.0 {
                excess / self.gradient_norms[target]
            } else {
                0.0
            }
        };
        negative_gradients
            .rows_mut()
            .enumerate()
            .map(compute_violation)
            .fold(0.0, f64::max)
    }

    /// `alpha w' D w`.
    pub fn compute_penalty(&self, alpha: f64, w: &[f64]) -> f64 {
        w.iter().zip(&self.l2).map(|(w, l2)| alpha * w * l2 * w).sum()
    }

    /// The solution with the coefficients `w`. Its loss is correct only if they are optimal.
    pub fn build_solution(
        &self,
        pair: TargetAlphaPair,
        w: &[f64],
        status: Status,
        gap: f64,
        iteration_count: usize,
    ) -> Solution {
        let explained = dot(w, &self.xy[pair.target]) + self.compute_penalty(pair.alpha, w);
        let loss = (self.target_mean_squares[pair.target] - explained).max(0.0);
        let (mut columns, mut values) = (self.columns.clone(), w.to_vec());
        if w.contains(&0.0) {
            (columns, values) = columns
                .into_iter()
                .zip(values)
                .filter(|&(_, value)| value != 0.0)
                .unzip();
        }
        Solution {
            columns,
            values,
            gap,
            loss,
            iteration_count,
            status,
        }
    }
}
