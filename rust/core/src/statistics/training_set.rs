//! One training set as the solvers see it: centered, with weights that sum to one.
//!
//! Column `j` of `[X y]` represents `x_j - shift[j] - shifted_mean[j]`. The shift is zero wherever that loses no precision,
//! so that dense data is read in place and sparse data stays sparse. Without an intercept both terms are zero.

use std::sync::{Arc, OnceLock};

use super::column_statistics::{ColumnStatistics, compute_dataset_statistics, needs_shift};
use super::moments::CenteredSums;
use super::{Moments, Split};
use crate::design::{ColumnKind, Dataset, DenseMatrix, DesignMatrix, Submatrix};
use crate::error::ensure;
use crate::kernels::{IndexSet, Matrix};
use crate::linalg::{build_matrix, zip_in_place};
use crate::{Error, Fit, PenaltyFactors, PenaltySpec, Result, Runtime, Solution};

/// The rows of a training set: a dataset, and the weights that select them from it.
#[derive(Clone)]
pub(crate) struct RowSource<'a> {
    pub data: Arc<Dataset<'a>>,
    /// `None` for all rows.
    split: Option<Arc<Split>>,
    /// Overrides the weights of `data`. For a split it is computed on first use.
    weights: OnceLock<Vec<f64>>,
    /// For synthetic rows, which mix the true ones, the typical relative scale of the rows of their factor.
    pub synthetic_row_scale: Option<f64>,
}

impl<'a> RowSource<'a> {
    pub fn new(data: &Arc<Dataset<'a>>, split: Option<&Arc<Split>>) -> Self {
        Self {
            data: data.clone(),
            split: split.cloned(),
            weights: OnceLock::new(),
            synthetic_row_scale: None,
        }
    }

    /// Rows that were synthesized from moments, with equal weights that sum to `total_weight`.
    fn from_synthetic(data: Dataset<'a>, total_weight: f64, row_scale: f64) -> Self {
        let row_count = data.shape().row_count;
        let weights = vec![total_weight / row_count as f64; row_count].into();
        Self {
            data: Arc::new(data),
            split: None,
            weights,
            synthetic_row_scale: Some(row_scale),
        }
    }

    /// Whether the rows were synthesized from moments.
    pub fn is_synthetic(&self) -> bool {
        self.synthetic_row_scale.is_some()
    }

    /// The unnormalized weight of every row of the dataset, which is zero outside the training set. `None` means ones.
    pub fn weights(&self) -> Option<&[f64]> {
        let Some(split) = &self.split else {
            return self.weights.get().map(Vec::as_slice).or(self.data.weights);
        };
        let compute_weights =
            || split.compute_training_weights(self.data.shape().row_count, self.data.weights);
        Some(self.weights.get_or_init(compute_weights))
    }
}

/// A subset of the rows with positive weight.
#[derive(Default, Clone)]
pub(crate) struct WeightedRows {
    pub indices: Vec<u32>,
    /// The square roots of their normalized weights.
    pub sqrt_weights: Vec<f64>,
}

impl WeightedRows {
    pub fn index_set(&self) -> IndexSet<'_> {
        IndexSet::from_sorted(&self.indices)
    }
}

/// A training set. Per-column vectors cover `[X y]`, so target `t` is column `feature_count + t`.
pub(crate) struct TrainingSet<'a> {
    pub feature_count: usize,
    pub target_count: usize,
    /// An upper bound on the number of rows with positive weight. It is exact after [`Self::from_rows`].
    pub row_count: usize,
    pub total_weight: f64,
    pub fit_intercept: bool,
    /// About the means, with or without an intercept.
    pub standard_deviations: Vec<f64>,
    pub shift: Vec<f64>,
    pub shifted_mean: Vec<f64>,
    /// The diagonal of the Gram matrix. A column with 0 has no effect on the predictions.
    pub mean_squares: Vec<f64>,
    /// For each target, its weighted mean product with each feature.
    pub xy: Matrix,
    /// The weighted mean products of the columns of X, in both triangles; those of y may follow. `None` after [`Self::from_rows`].
    pub gram: Option<Matrix>,
    /// The rows, or synthetic ones for ill-conditioned moments. `None` for moments that are well
    /// conditioned or unverified and were given without rows.
    pub source: Option<RowSource<'a>>,
}

impl<'a> TrainingSet<'a> {
    /// The fraction of a column's norm that a QR factorization cannot distinguish from zero: about 40 rounding errors.
    pub const MIN_RANK_TOLERANCE: f64 = 1e-14;

    /// A training set without a Gram matrix, from one pass over the rows.
    pub fn from_rows(source: RowSource<'a>, fit_intercept: bool, runtime: &Runtime) -> Result<Self> {
        let (data, weights) = (&source.data, source.weights());
        let (row_count, feature_count) = (data.shape().row_count, data.shape().column_count);
        let total_weight = weights.map_or(row_count as f64, |weights| weights.iter().sum());
        check_total_weight(total_weight, Some(&source))?;
        let positive_count = weights.map_or(row_count, |weights| {
            weights.iter().filter(|&&weight| weight > 0.0).count()
        });
        let normalized_weights = (0..row_count)
            .map(|i| weights.map_or(1.0, |weights| weights[i]) / total_weight)
            .collect();
        let (statistics, mut xy) = compute_dataset_statistics(data, normalized_weights, runtime)?;
        if let Some(column) = statistics
            .variance
            .iter()
            .position(|variance| !variance.is_finite())
        {
            return Err(data.diagnose_non_finite_column(column, runtime));
        }
        if !fit_intercept {
            for (t, products) in xy.rows_mut().enumerate() {
                let y_mean = statistics.compute_mean(feature_count + t);
                for (j, product) in products.iter_mut().enumerate() {
                    *product += y_mean * statistics.compute_mean(j);
                }
            }
        }
        Self::new(
            statistics,
            xy,
            (positive_count, total_weight),
            fit_intercept,
            Some(source),
        )
    }

    /// Adds the Gram matrix of X to a training set from [`Self::from_rows`].
    pub fn with_feature_gram(mut self, runtime: &Runtime) -> Result<Self> {
        let columns: Vec<u32> = (0..self.feature_count as u32).collect();
        let mut gram = self.select_gram(&columns, runtime)?;
        for (j, row) in gram.rows_mut().enumerate() {
            // The products of a constant column are rounding errors.
            let is_constant = self.mean_squares[j] == 0.0;
            zip_in_place(
                row,
                &self.mean_squares[..self.feature_count],
                |entry, mean_square| {
                    if is_constant || mean_square == 0.0 {
                        0.0
                    } else {
                        entry
                    }
                },
            );
            row[j] = self.mean_squares[j];
        }
        self.gram = Some(gram);
        Ok(self)
    }

    /// A training set with a Gram matrix. Without a `source`, rows are synthesized if the moments need them.
    pub fn from_moments(
        moments: Moments,
        fit_intercept: bool,
        mut source: Option<RowSource<'a>>,
        runtime: &Runtime,
    ) -> Result<Self> {
        let total_weight = moments.total_weight();
        check_total_weight(total_weight, source.as_ref())?;
        if source.is_none() {
            source = moments.synthesize_rows(fit_intercept, runtime)?.map(|data| {
                RowSource::from_synthetic(
                    data,
                    total_weight,
                    moments.conditioning().compute_typical_row_scale(),
                )
            });
        }
        let feature_count = moments.feature_count();
        let CenteredSums {
            row_count,
            shift,
            shifted_mean,
            cross_products: mut gram,
            ..
        } = moments.into_sums();
        let size = shift.len();
        let variance = (0..size).map(|j| gram[j][j] / total_weight).collect();
        let statistics = ColumnStatistics {
            shift,
            shifted_mean,
            variance,
        };
        // Without an intercept, the centering is undone.
        let means: Vec<f64> = (0..size)
            .map(|j| {
                if fit_intercept {
                    0.0
                } else {
                    statistics.compute_mean(j)
                }
            })
            .collect();
        let normalizer = total_weight.recip();
        for j in 0..size {
            let row_mean = means[j];
            zip_in_place(&mut gram[j][..=j], &means, |sum, mean| {
                sum * normalizer + row_mean * mean
            });
        }
        gram.symmetrize_from_lower();
        let xy = Matrix::from_view(gram.view().block(feature_count..size, 0..feature_count))?;
        let set = Self::new(statistics, xy, (row_count, total_weight), fit_intercept, source)?;
        for j in 0..size {
            gram[j][j] = set.mean_squares[j];
        }
        Ok(Self {
            gram: Some(gram),
            ..set
        })
    }

    fn new(
        statistics: ColumnStatistics,
        xy: Matrix,
        (row_count, total_weight): (usize, f64),
        fit_intercept: bool,
        source: Option<RowSource<'a>>,
    ) -> Result<Self> {
        let ColumnStatistics {
            mut shift,
            mut shifted_mean,
            variance: mut mean_squares,
        } = statistics;
        let (target_count, feature_count) = (xy.row_count(), xy.column_count());
        let standard_deviations = mean_squares.iter().map(|variance| variance.sqrt()).collect();
        // Without rows a shift costs nothing, so the stricter sparse criterion applies.
        let get_kind = |j: usize| {
            source.as_ref().map_or(ColumnKind::Sparse, |source| {
                source.data.x.design().get_column_kind(j)
            })
        };
        for j in 0..mean_squares.len() {
            let (mean, variance) = (shift[j] + shifted_mean[j], mean_squares[j]);
            if !fit_intercept {
                (shift[j], shifted_mean[j]) = (0.0, 0.0);
                mean_squares[j] = variance + mean * mean;
            } else if j < feature_count && (variance == 0.0 || !needs_shift(mean, variance, get_kind(j))) {
                (shift[j], shifted_mean[j]) = (0.0, mean);
            }
            if !mean_squares[j].is_finite() {
                return Err(Error::overflow(j, feature_count));
            }
        }
        Ok(Self {
            feature_count,
            target_count,
            row_count,
            total_weight,
            fit_intercept,
            standard_deviations,
            shift,
            shifted_mean,
            mean_squares,
            xy,
            gram: None,
            source,
        })
    }

    /// For each row of the dataset, its fraction of the total weight.
    pub fn compute_normalized_weights(&self) -> Result<Vec<f64>> {
        let source = self.require_rows()?;
        Ok(match source.weights() {
            Some(weights) => weights.iter().map(|weight| weight / self.total_weight).collect(),
            None => vec![self.total_weight.recip(); source.data.shape().row_count],
        })
    }

    /// The rows with positive weight that satisfy `predicate`.
    pub fn select_weighted_rows(&self, predicate: impl Fn(u32) -> bool) -> Result<WeightedRows> {
        let weights = self.compute_normalized_weights()?;
        let indices: Vec<u32> = (0..weights.len() as u32)
            .filter(|&i| weights[i as usize] > 0.0 && predicate(i))
            .collect();
        let sqrt_weights = indices.iter().map(|&i| weights[i as usize].sqrt()).collect();
        Ok(WeightedRows {
            indices,
            sqrt_weights,
        })
    }

    /// An upper bound on the rank of the centered features.
    pub fn max_rank(&self) -> usize {
        self.row_count.saturating_sub(usize::from(self.fit_intercept))
    }

    /// The fraction of a column's norm below which a residual counts as dependence: the larger of
    /// [`Self::compute_f64_rank_tolerance`] and [`Self::compute_input_rank_tolerance`].
    pub fn compute_rank_tolerance(&self, column: usize) -> f64 {
        self.compute_f64_rank_tolerance(column)
            .max(self.compute_input_rank_tolerance(column))
    }

    /// [`Self::MIN_RANK_TOLERANCE`] for one `f64` column. Its values were rounded before they were centered, but its own mean
    /// must never make it dependent.
    pub fn compute_f64_rank_tolerance(&self, column: usize) -> f64 {
        /// A mean of this many standard deviations doubles the error.
        const DOUBLING_RELATIVE_MEAN: f64 = 32.0;
        const MAX_GROWTH: f64 = 1e6;
        Self::MIN_RANK_TOLERANCE
            * (1.0 + (self.compute_relative_mean(column) / DOUBLING_RELATIVE_MEAN).min(MAX_GROWTH))
    }

    /// The rounding error of a column that was given in a narrower type than `f64`, relative to its norm; else 0.
    pub fn compute_input_rank_tolerance(&self, column: usize) -> f64 {
        /// Roundings allowed in the computation that produced the values, such as a division by a row sum.
        const ROUNDING_COUNT: f64 = 16.0;
        /// Keeps a column whose variation is a few units in the last place, such as large integers.
        const MAX_TOLERANCE: f64 = 1e-2;
        let epsilon = self.get_input_epsilon(column);
        if epsilon == 0.0 {
            return 0.0;
        }
        // Without an intercept the mean is part of the norm, and the last term is about 1.
        let varying_fraction = self.standard_deviations[column] / self.mean_squares[column].sqrt();
        let growth =
            ROUNDING_COUNT * varying_fraction + self.compute_relative_mean(column) + (1.0 - varying_fraction);
        (epsilon * growth).min(MAX_TOLERANCE)
    }

    /// The machine epsilon of the type in which a column was given, if that is narrower than `f64`; else 0.
    pub fn get_input_epsilon(&self, column: usize) -> f64 {
        self.source
            .as_ref()
            .and_then(|source| source.data.epsilons.get(column))
            .copied()
            .unwrap_or(0.0)
    }

    /// The magnitude of the mean that centering removed from a column, over the norm that remains.
    fn compute_relative_mean(&self, column: usize) -> f64 {
        (self.shift[column] + self.shifted_mean[column]).abs() / self.mean_squares[column].sqrt()
    }

    /// `sum_j |w_j| ||x_j||`, to which the rounding error of a prediction is proportional.
    pub fn sum_term_magnitudes(&self, solution: &Solution) -> f64 {
        let terms = solution.columns.iter().zip(&solution.values);
        terms
            .map(|(&j, w)| w.abs() * self.mean_squares[j as usize].sqrt())
            .sum()
    }

    /// The validated penalty, scaled for this training set.
    pub fn evaluate_penalty(&self, spec: &PenaltySpec) -> Result<PenaltyFactors> {
        spec.evaluate(self.total_weight, &self.standard_deviations[..self.feature_count])
    }

    /// A submatrix of X with this training set's shift.
    pub fn submatrix<'s>(&'s self, rows: IndexSet<'s>, columns: IndexSet<'s>) -> Submatrix<'s> {
        Submatrix {
            rows,
            columns,
            shift: &self.shift[..self.feature_count],
        }
    }

    /// The Gram matrix of the centered `columns`, in both triangles: a copy, or else computed from the rows.
    pub fn select_gram(&self, columns: &[u32], runtime: &Runtime) -> Result<Matrix> {
        let size = columns.len();
        if let Some(gram) = &self.gram {
            return build_matrix(size, size, |i, j| gram[columns[i] as usize][columns[j] as usize]);
        }
        if columns.is_empty() {
            return Ok(Matrix::default());
        }
        let mut gram = self.compute_centered_gram(columns, 0, None, runtime)?;
        gram.symmetrize_from_lower();
        Ok(gram)
    }

    /// Rows `first_row..` of the lower triangle of the Gram matrix of the centered `columns`, computed from the rows.
    ///
    /// If `packed` is given, it is read in place of X: a copy of shifted columns, and the index in it of each of `columns`.
    pub fn compute_centered_gram(
        &self,
        columns: &[u32],
        first_row: usize,
        packed: Option<(&DenseMatrix, &[u32])>,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        let source = self.require_rows()?;
        let x = source.data.x.design();
        let (matrix, indices, mut shift): (&dyn DesignMatrix, _, _) = match packed {
            Some((copy, indices)) => (copy, indices, vec![0.0; copy.column_count()]),
            None => (x, columns, self.shift[..self.feature_count].to_vec()),
        };
        // Dense columns are shifted to their means as they are packed. That is free, and keeps the rounding error low
        // enough to distinguish a singular matrix from a nearly singular one.
        let mut remaining_means: Vec<f64> = columns.iter().map(|&j| self.shifted_mean[j as usize]).collect();
        for ((&j, &index), mean) in columns.iter().zip(indices).zip(&mut remaining_means) {
            let is_dense = packed.is_some() || x.get_column_kind(j as usize) == ColumnKind::Dense;
            if is_dense && self.shift[j as usize] == 0.0 {
                shift[index as usize] += std::mem::take(mean);
            }
        }
        let rows = IndexSet::all(x.shape().row_count);
        let columns = if indices.is_sorted() {
            IndexSet::from_sorted(indices)
        } else {
            IndexSet::List(indices)
        };
        let submatrix = Submatrix {
            rows,
            columns,
            shift: &shift,
        };
        let mut gram = matrix.compute_gram(submatrix, first_row, source.weights(), runtime)?;
        let normalizer = self.total_weight.recip();
        for (row, i) in gram.rows_mut().zip(first_row..) {
            zip_in_place(&mut row[..=i], &remaining_means, |sum, mean| {
                sum * normalizer - mean * remaining_means[i]
            });
        }
        Ok(gram)
    }

    /// X, if its rows are available.
    pub fn design(&self) -> Option<&dyn DesignMatrix> {
        self.source.as_ref().map(|source| source.data.x.design())
    }

    /// The rows, if there is no Gram matrix and so the solvers must work from them.
    pub fn rows_without_gram(&self) -> Option<&RowSource<'a>> {
        self.source.as_ref().filter(|_| self.gram.is_none())
    }

    /// The rows, for a method that cannot work from moments alone.
    pub fn require_rows(&self) -> Result<&RowSource<'a>> {
        self.source.as_ref().ok_or_else(|| {
            Error::Invalid("this fit requires X and y; it cannot be computed from Moments".into())
        })
    }

    /// The fit of this training set. `solutions` are ordered by target, and then by alpha.
    pub fn build_fit(&self, solutions: Vec<Solution>, method: &'static str) -> Fit {
        let mut x_mean: Vec<f64> = (0..self.shift.len())
            .map(|j| self.shift[j] + self.shifted_mean[j])
            .collect();
        let y_mean = x_mean.split_off(self.feature_count);
        Fit {
            solutions,
            x_mean,
            y_mean,
            method,
            held_out: Vec::new(),
        }
    }
}

fn check_total_weight(total_weight: f64, source: Option<&RowSource>) -> Result<()> {
    ensure!(total_weight.is_finite(), "the sum of sample_weight overflows");
    let fold = source
        .and_then(|source| source.split.as_ref())
        .map(|split| split.index);
    let describe_rows = || {
        fold.map_or("the rows".into(), |index| {
            format!("the training rows of fold {index}")
        })
    };
    ensure!(
        total_weight >= f64::MIN_POSITIVE,
        "the total weight of {} is zero: at least one sample_weight must be positive",
        describe_rows()
    );
    Ok(())
}
