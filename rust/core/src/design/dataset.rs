//! The validated inputs of a fit: X, y and the sample weights.

use super::design_matrix::check_finite;
use super::{ColumnKind, DenseMatrix, DesignMatrix, MixedMatrix, Shape, SparseMatrix, Submatrix};
use crate::error::ensure;
use crate::kernels::{IndexSet, MatrixMut, Order, sum, vectorize};
use crate::{Error, Result, Runtime};

/// A borrowed feature matrix of any storage type.
pub enum FeatureMatrix<'a> {
    /// An array or a data frame.
    Dense(DenseMatrix<'a>),
    /// A CSR or CSC matrix.
    Sparse(SparseMatrix<'a>),
    /// A data frame with categorical columns.
    Mixed(MixedMatrix<'a>),
}

impl FeatureMatrix<'_> {
    /// Writes the ascending `columns` to `out` in row-major order. Fails if any column of the matrix is not finite.
    pub fn copy_columns(&self, columns: &[u32], out: &mut [f64], runtime: &Runtime) -> Result<()> {
        let (x, shape) = (self.design(), self.design().shape());
        ensure!(
            columns.is_sorted_by(|a, b| a < b)
                && columns
                    .last()
                    .is_none_or(|&last| (last as usize) < shape.column_count),
            "columns must be ascending indices below {}",
            shape.column_count
        );
        ensure!(
            out.len() == shape.row_count * columns.len(),
            "out must have one value for each row and column"
        );
        check_finite(x, "X", runtime)?;
        if out.is_empty() {
            return Ok(());
        }
        let submatrix = Submatrix {
            rows: IndexSet::all(shape.row_count),
            columns: IndexSet::from_sorted(columns),
            shift: &[],
        };
        x.copy_submatrix(
            submatrix,
            &[],
            Order::RowMajor,
            MatrixMut::new(out, shape.row_count),
            runtime,
        )
    }

    /// The matrix if it is dense, for the optional methods that work on its panels or on a quantized copy of it.
    pub(crate) fn as_dense(&self) -> Option<&DenseMatrix<'_>> {
        if let Self::Dense(dense) = self {
            Some(dense)
        } else {
            None
        }
    }

    pub(crate) fn design(&self) -> &dyn DesignMatrix {
        match self {
            Self::Dense(dense) => dense,
            Self::Sparse(sparse) => sparse,
            Self::Mixed(mixed) => mixed,
        }
    }
}

/// Features, targets and sample weights for the same rows.
pub struct Dataset<'a> {
    pub(crate) x: FeatureMatrix<'a>,
    feature_count: usize,
    pub(crate) y: DenseMatrix<'a>,
    pub(crate) weights: Option<&'a [f64]>,
    /// The relative rounding error of each feature's input values. Empty if all are `f64` or integers.
    pub(crate) epsilons: Vec<f64>,
}

impl<'a> Dataset<'a> {
    /// Checks the shapes and the weights. The values of X and y are checked by the first pass over them.
    pub fn new(x: FeatureMatrix<'a>, y: DenseMatrix<'a>, weights: Option<&'a [f64]>) -> Result<Self> {
        let Shape {
            row_count,
            column_count,
            ..
        } = x.design().shape();
        ensure!(
            column_count > 0 && y.column_count() > 0,
            "X and y must each have at least one column; got {column_count} and {}",
            y.column_count()
        );
        ensure!(
            y.row_count() == row_count,
            "X has {row_count} rows, but y has {}",
            y.row_count()
        );
        if let Some(weights) = weights {
            ensure!(
                weights.len() == row_count,
                "X has {row_count} rows, but sample_weight has {}",
                weights.len()
            );
            check_weights(weights)?;
        }
        Ok(Self {
            x,
            feature_count: column_count,
            y,
            weights,
            epsilons: Vec::new(),
        })
    }

    /// Declares the machine epsilon of each feature's original type, with 0 for `f64` and integers. Columns that
    /// differ only by that rounding count as dependent.
    pub fn with_epsilons(mut self, mut epsilons: Vec<f64>) -> Result<Self> {
        let feature_count = self.shape().column_count;
        ensure!(
            [0, feature_count].contains(&epsilons.len()),
            "expected {feature_count} epsilons, one per feature; got {}",
            epsilons.len()
        );
        if let Some(weights) = self.weights.filter(|_| !epsilons.is_empty()) {
            // The rounding errors of a few heavily weighted rows do not affect the directions that only the other rows span.
            let scale = compute_typical_weight_ratio(weights).sqrt();
            for epsilon in &mut epsilons {
                *epsilon *= scale;
            }
        }
        self.epsilons = epsilons;
        Ok(self)
    }

    pub(crate) fn shape(&self) -> Shape {
        self.x.design().shape()
    }

    /// The kind of a column of `[X y]`.
    pub(crate) fn get_column_kind(&self, column: usize) -> ColumnKind {
        if column < self.feature_count {
            self.x.design().get_column_kind(column)
        } else {
            ColumnKind::Dense
        }
    }

    /// The error to report when the sum of squares of `column` of `[X y]` is not finite.
    pub(crate) fn diagnose_non_finite_column(&self, column: usize, runtime: &Runtime) -> Error {
        let result =
            check_finite(self.x.design(), "X", runtime).and_then(|()| check_finite(&self.y, "y", runtime));
        result
            .err()
            .unwrap_or_else(|| Error::overflow(column, self.shape().column_count))
    }
}

fn check_weights(weights: &[f64]) -> Result<()> {
    let is_valid = |weight: &f64| (0.0..=f64::MAX).contains(weight);
    let are_all_valid = vectorize(
        #[inline(always)]
        || weights.iter().fold(true, |all, weight| all & is_valid(weight)),
    );
    if !are_all_valid && let Some(row) = weights.iter().position(|weight| !is_valid(weight)) {
        let description = match weights[row] {
            weight if weight < 0.0 => "a negative value",
            weight if weight.is_nan() => "NaN",
            _ => "infinity",
        };
        return Err(Error::Invalid(format!(
            "sample_weight contains {description} at row {row}"
        )));
    }
    Ok(())
}

/// The geometric mean of the positive `weights` over their arithmetic mean, to within 6%.
fn compute_typical_weight_ratio(weights: &[f64]) -> f64 {
    // The bits of a positive float are linear in its logarithm, to within 0.09 of a binary digit.
    let count = weights.iter().filter(|&&weight| weight > 0.0).count().max(1);
    let bit_sum: u128 = weights
        .iter()
        .map(|weight| u128::from(weight.abs().to_bits()))
        .sum();
    (f64::from_bits((bit_sum / count as u128) as u64) / sum(weights) * count as f64).min(1.0)
}
