//! Mergeable sufficient statistics of `[X y]` for squared loss.
//!
//! Cross-products square the condition number, so moments that outlive their rows also carry a [`Conditioning`].

mod centered_sums;
mod conditioning;
mod correlations;
mod factor;
mod null_space;
mod verification;

pub(crate) use centered_sums::CenteredSums;
pub use conditioning::Conditioning;
pub use null_space::NullSpace;

use super::Splits;
use crate::design::Dataset;
use crate::error::ensure;
use crate::kernels::{IndexSet, Matrix, dot};
use crate::linalg::{build_matrix, matmul_nt};
use crate::{Result, Runtime};
use correlations::compute_cholesky_factor;
use factor::Part;

/// The total weight, means and centered cross-products of some rows of `[X y]`.
#[derive(Debug)]
pub struct Moments {
    sums: CenteredSums,
    conditioning: Conditioning,
}

impl Moments {
    /// Moments that were computed elsewhere. The last `target_count` columns are y, and the means are
    /// `shift + shifted_mean`. Only the lower triangle of `cross_products` is read.
    pub fn new(
        row_count: usize,
        target_count: usize,
        total_weight: f64,
        shift: Vec<f64>,
        shifted_mean: Vec<f64>,
        cross_products: Matrix,
    ) -> Result<Self> {
        let sums = CenteredSums {
            row_count,
            target_count,
            total_weight,
            shift,
            shifted_mean,
            cross_products,
            epsilons: Vec::new(),
        };
        sums.validate()?;
        Ok(Self::from_unverified(sums))
    }

    fn from_unverified(sums: CenteredSums) -> Self {
        Self {
            sums,
            conditioning: Conditioning::Unverified,
        }
    }

    /// Restores the stored accuracy of moments. [`Conditioning::Unverified`] ones are checked, since they may be well
    /// conditioned.
    pub fn with_accuracy(
        mut self,
        epsilons: Vec<f64>,
        conditioning: Conditioning,
        runtime: &Runtime,
    ) -> Result<Self> {
        let (feature_count, column_count) = (self.feature_count(), self.sums.column_count());
        ensure!(
            [0, feature_count].contains(&epsilons.len())
                && epsilons.iter().all(|value| (0.0..1.0).contains(value)),
            "expected {feature_count} epsilons in [0, 1), one per feature"
        );
        if let Some(factor) = conditioning.rows() {
            ensure!(
                factor.column_count() == column_count,
                "the factor must have {column_count} columns, like the cross-products; got {}",
                factor.column_count()
            );
        }
        conditioning
            .null_space()
            .map_or(Ok(()), |null_space| null_space.validate(column_count))?;
        self.conditioning = if conditioning.is_unverified() {
            verification::verify_cross_products(&self.sums, runtime)?
        } else {
            conditioning
        };
        self.sums.epsilons = epsilons;
        Ok(self)
    }

    /// The unverified moments of all rows, for use while those rows are in memory.
    pub fn from_dataset(data: &Dataset, runtime: &Runtime) -> Result<Self> {
        Ok(Self::from_row_sets(data, &[IndexSet::all(data.shape().row_count)], runtime)?.remove(0))
    }

    /// The unverified moments of each of `row_sets`.
    pub(crate) fn from_row_sets(
        data: &Dataset,
        row_sets: &[IndexSet],
        runtime: &Runtime,
    ) -> Result<Vec<Self>> {
        ensure_memory(
            Self::compute_byte_count(data) * (row_sets.len() + 1) as f64,
            runtime,
        )?;
        Ok(CenteredSums::from_row_sets(data, row_sets, runtime)?
            .into_iter()
            .map(Self::from_unverified)
            .collect())
    }

    /// Adds the rows of each test set of `partition`, or else all rows, to the matching entry of `totals`. The results
    /// are verified, so they determine a fit without the rows.
    pub fn accumulate(
        data: &Dataset,
        partition: Option<&Splits>,
        totals: &[Option<&Self>],
        runtime: &Runtime,
    ) -> Result<Vec<Self>> {
        let row_count = data.shape().row_count;
        partition.map_or(Ok(()), |partition| partition.check_row_count(row_count))?;
        let row_sets = partition.map_or_else(|| vec![IndexSet::all(row_count)], Splits::test_sets);
        ensure!(
            row_sets.len() == totals.len(),
            "expected {} totals, one per set of rows; got {}",
            row_sets.len(),
            totals.len()
        );
        let batches = Self::from_row_sets(data, &row_sets, runtime)?;
        runtime.map(
            batches.into_iter().zip(row_sets).zip(totals),
            |((batch, rows), total)| {
                let new_part = Part {
                    rows: Some((data, rows)),
                    ..batch.as_part()
                };
                let parts: Vec<Part> = total.map(Self::as_part).into_iter().chain([new_part]).collect();
                let mut sums = CenteredSums::merge(parts.iter().map(|part| part.sums))?;
                let conditioning = verification::verify_or_defer(&mut sums, &parts, runtime)?;
                Ok(Self { sums, conditioning })
            },
        )
    }

    /// The moments of the union of disjoint `parts`, of which there must be at least one.
    pub fn merge<'a>(parts: impl IntoIterator<Item = &'a Self>, runtime: &Runtime) -> Result<Self> {
        let parts: Vec<Part> = parts.into_iter().map(Self::as_part).collect();
        let mut total = Self::from_unverified(CenteredSums::merge(parts.iter().map(|part| part.sums))?);
        if parts.iter().any(Part::is_factorable) {
            total.conditioning = verification::verify(&mut total.sums, &parts, runtime)?;
        }
        Ok(total)
    }

    /// The moments of the same rows and targets, whose feature `j` is feature `sources[j]` of these, or else all zeros.
    /// That adds the levels that these rows lack, or selects features.
    pub fn reindex(&self, sources: &[Option<usize>], runtime: &Runtime) -> Result<Self> {
        let (feature_count, column_count) = (self.feature_count(), self.sums.column_count());
        ensure!(!sources.is_empty(), "moments need at least one feature; got none");
        let mut destinations = vec![None; feature_count];
        for (destination, source) in sources.iter().enumerate() {
            ensure!(
                source.is_none_or(|j| j < feature_count && destinations[j].replace(destination).is_none()),
                "feature indices must be distinct and below {feature_count}; got {}",
                source.unwrap_or_default()
            );
        }
        let keeps_all_features = !destinations.contains(&None);
        destinations.extend((0..self.target_count()).map(|t| Some(sources.len() + t)));
        let sources: Vec<_> = sources
            .iter()
            .copied()
            .chain((feature_count..column_count).map(Some))
            .collect();
        ensure_memory((sources.len() as f64).powi(2) * size_of::<f64>() as f64, runtime)?;

        let reindex_rows = |rows: &Matrix| {
            build_matrix(rows.row_count(), sources.len(), |i, j| {
                sources[j].map_or(0.0, |j| rows[i][j])
            })
        };
        let conditioning = self.conditioning.map(reindex_rows, |null_space| {
            Ok(if keeps_all_features {
                Conditioning::Singular(NullSpace {
                    dependent_columns: null_space
                        .dependent_columns
                        .iter()
                        .filter_map(|&j| destinations[j])
                        .collect(),
                    vectors: reindex_rows(&null_space.vectors)?,
                    ..*null_space
                })
            } else {
                Conditioning::Factored(reindex_rows(&compute_cholesky_factor(
                    &self.sums,
                    Some(null_space),
                    runtime,
                )?)?)
            })
        })?;
        let sums = self.sums.reindex(&sources)?;
        // Fewer features may be better conditioned, and their part of a factor is not triangular.
        let conditioning = match conditioning {
            Conditioning::Unverified if !keeps_all_features => {
                verification::verify_cross_products(&sums, runtime)?
            }
            Conditioning::Factored(_) if !keeps_all_features => {
                let part = Self { sums, conditioning };
                return Self::merge([&part], runtime);
            }
            _ => conditioning,
        };
        Ok(Self { sums, conditioning })
    }

    /// The moments of the same rows with each weight multiplied by `factor`.
    pub fn scale(&self, factor: f64) -> Result<Self> {
        ensure!(
            (0.0..=f64::MAX).contains(&factor),
            "moments can be scaled only by a finite, non-negative factor; got {factor}"
        );
        let sqrt_factor = factor.sqrt();
        let scale_rows = |rows: &Matrix| {
            build_matrix(rows.row_count(), rows.column_count(), |i, j| {
                rows[i][j] * sqrt_factor
            })
        };
        Ok(Self {
            sums: self.sums.scale(factor)?,
            conditioning: self.conditioning.map(scale_rows, |null_space| {
                null_space.try_clone().map(Conditioning::Singular)
            })?,
        })
    }

    /// For each row of `coefficients`, the weighted sum of squares of that combination of the centered columns of `[X y]`.
    pub(crate) fn compute_sums_of_squares(
        &self,
        coefficients: &Matrix,
        runtime: &Runtime,
    ) -> Result<Vec<f64>> {
        let Some(rows) = self.conditioning.rows() else {
            return Ok(self.as_part().multiply_cross_products(coefficients, runtime)?.1);
        };
        let mut values = matmul_nt(coefficients.view(), rows.view(), runtime)?;
        Ok(values.rows_mut().map(|values| dot(values, values)).collect())
    }

    fn as_part(&self) -> Part<'_> {
        Part {
            sums: &self.sums,
            conditioning: &self.conditioning,
            rows: None,
        }
    }

    /// The size of the moments of `data`.
    pub(crate) fn compute_byte_count(data: &Dataset) -> f64 {
        ((data.shape().column_count + data.y.column_count()) as f64).powi(2) * size_of::<f64>() as f64
    }

    /// Equally weighted rows that have these moments, to the accuracy of their factor. `None` if the fit does not need
    /// rows, or if the moments are unverified.
    pub(super) fn synthesize_rows(
        &self,
        fit_intercept: bool,
        runtime: &Runtime,
    ) -> Result<Option<Dataset<'static>>> {
        verification::synthesize_rows(&self.sums, &self.conditioning, fit_intercept, runtime)
    }

    pub(crate) fn sums(&self) -> &CenteredSums {
        &self.sums
    }

    pub(super) fn into_sums(self) -> CenteredSums {
        self.sums
    }

    /// The number of rows, including those of weight 0.
    pub fn row_count(&self) -> usize {
        self.sums.row_count
    }

    /// The number of columns of X.
    pub fn feature_count(&self) -> usize {
        self.sums.feature_count()
    }

    /// The number of columns of y.
    pub fn target_count(&self) -> usize {
        self.sums.target_count
    }

    /// The sum of the sample weights.
    pub fn total_weight(&self) -> f64 {
        self.sums.total_weight
    }

    /// The two terms of the means: the shifts, and the means of the shifted columns.
    pub fn means(&self) -> (&[f64], &[f64]) {
        (&self.sums.shift, &self.sums.shifted_mean)
    }

    /// The relative rounding error of each feature's input values; empty if all were `f64` or integers.
    pub fn epsilons(&self) -> &[f64] {
        &self.sums.epsilons
    }

    /// What is known about the accuracy of the cross-products.
    pub fn conditioning(&self) -> &Conditioning {
        &self.conditioning
    }

    /// The weighted sum of the products of the centered columns `i` and `j`.
    pub fn cross_product(&self, i: usize, j: usize) -> f64 {
        self.sums.cross_products[i.max(j)][i.min(j)]
    }
}

fn ensure_memory(byte_count: f64, runtime: &Runtime) -> Result<()> {
    runtime.ensure_memory(
        byte_count,
        "the moments of these columns",
        "their size is the square of the number of columns; for wide data, call fit on the rows",
    )
}
