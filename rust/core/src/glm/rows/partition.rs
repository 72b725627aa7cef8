//! Rows in memory, with their offsets and their membership in each split.

use std::ops::Range;
use std::sync::Arc;

use crate::design::{DenseMatrix, DesignMatrix, FeatureMatrix, Submatrix};
use crate::error::ensure;
use crate::glm::request::{Quantity, Request};
use crate::kernels::{IndexSet, MatrixMut, Order, axpy};
use crate::linalg::{map_in_place, zip_in_place};
use crate::statistics::Split;
use crate::{Dataset, Result, Splits};

/// The rows of a GLM, or some of them. Their values are checked by the first pass.
pub struct Partition<'a> {
    pub(super) data: Dataset<'a>,
    /// The offsets of each row in turn, one for each predictor.
    pub(super) offsets: Option<&'a [f64]>,
    pub(super) splits: Vec<Arc<Split>>,
}

/// One side of a split.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Training,
    Test,
}

impl<'a> Partition<'a> {
    /// `data` has one target. `offsets` is row-major, with one column for each predictor.
    pub fn new(data: Dataset<'a>, offsets: Option<&'a [f64]>, splits: Splits) -> Result<Self> {
        let target_count = data.y.column_count();
        ensure!(target_count == 1, "y must have one column; got {target_count}");
        splits.check_row_count(data.y.row_count())?;
        Ok(Self {
            data,
            offsets,
            splits: splits.into_vec(),
        })
    }

    /// The number of splits.
    pub fn split_count(&self) -> usize {
        self.splits.len()
    }

    /// The same rows with the features `x`.
    pub(in crate::glm) fn replace_features<'b>(&'b self, x: FeatureMatrix<'b>) -> Result<Partition<'b>> {
        Ok(Partition {
            data: Dataset::new(x, self.data.y.clone(), self.data.weights)?,
            offsets: self.offsets,
            splits: self.splits.clone(),
        })
    }

    pub(in crate::glm) fn x(&self) -> &dyn DesignMatrix {
        self.data.x.design()
    }

    pub(in crate::glm) fn as_dense(&self) -> Option<&DenseMatrix<'_>> {
        self.data.x.as_dense()
    }

    pub(super) fn row_count(&self) -> usize {
        self.data.y.row_count()
    }

    pub(super) fn check_request(&self, request: &Request) -> Result<()> {
        let (feature_count, predictor_count) =
            (self.data.shape().column_count, request.family.predictor_count());
        ensure!(
            request.quantity == Quantity::Summary || request.shift.len() == feature_count,
            "X has {feature_count} features, but the first pass found {}",
            request.shift.len()
        );
        ensure!(
            request.split_count == self.splits.len(),
            "expected {} splits; got {}",
            request.split_count,
            self.splits.len()
        );
        if let Some(offsets) = self.offsets {
            ensure!(
                offsets.len() == self.row_count() * predictor_count,
                "offset must have {predictor_count} value(s) for each of {} rows; got {} in all",
                self.row_count(),
                offsets.len()
            );
        }
        Ok(())
    }

    pub(super) fn load_targets(&self, rows: Range<usize>, out: &mut Vec<f64>) {
        out.resize(rows.len(), 0.0);
        let submatrix = Submatrix {
            rows: rows.into(),
            columns: IndexSet::all(1),
            shift: &[],
        };
        self.data
            .y
            .pack(submatrix, &[], Order::ColumnMajor, MatrixMut::new(out, 1));
    }

    /// Adds the offsets of `rows` to `predictors`, which has one row for each predictor.
    pub(super) fn add_offsets(&self, rows: Range<usize>, predictors: &mut MatrixMut) {
        let (Some(offsets), count) = (self.offsets, predictors.row_count()) else {
            return;
        };
        let offsets = &offsets[rows.start * count..rows.end * count];
        if count == 1 {
            return axpy(predictors.row(0), 1.0, offsets);
        }
        for l in 0..count {
            let entries = predictors.row(l).iter_mut().zip(offsets.chunks_exact(count));
            entries.for_each(|(value, offsets)| *value += offsets[l]);
        }
    }

    /// Writes `scale` times the weight that each of `rows` has on one `side` of a training set, and returns the number of
    /// rows there. A repeated row counts as often as it occurs.
    pub(super) fn load_weights(
        &self,
        (set_index, side): (usize, Side),
        rows: Range<usize>,
        scale: f64,
        out: &mut [f64],
    ) -> usize {
        let split = set_index.checked_sub(1).map(|index| &self.splits[index]);
        let (listed, is_complement) = match (split, side) {
            (None, _) => (IndexSet::all(0), side == Side::Training),
            (Some(split), Side::Test) => (split.test.index_set(), false),
            (Some(split), Side::Training) => (
                split.train.as_ref().unwrap_or(&split.test).index_set(),
                split.train.is_none(),
            ),
        };
        let listed = listed.slice(listed.find_positions(rows.clone()));
        let (base, increment) = if is_complement {
            (scale, -scale)
        } else {
            (0.0, scale)
        };
        out.fill(base);
        for row in listed.iter() {
            out[row - rows.start] += increment;
        }
        if let Some(weights) = self.data.weights {
            zip_in_place(out, &weights[rows.clone()], |count, weight| count * weight);
        }
        if is_complement {
            rows.len() - listed.len()
        } else {
            listed.len()
        }
    }
}

/// Adds each of `intercepts` to its row of `predictors`.
pub(super) fn add_intercepts(intercepts: &[f64], predictors: &mut MatrixMut) {
    for (l, &intercept) in intercepts.iter().enumerate() {
        map_in_place(predictors.row(l), |value| value + intercept);
    }
}
