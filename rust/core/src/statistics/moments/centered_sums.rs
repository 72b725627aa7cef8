//! Means and centered cross-products of `[X y]`: computing them in one pass, and merging them.
//!
//! Centering after the pass loses precision unless each shift lies within a few standard deviations of the mean. The
//! result shows whether it did; in the rare case that it did not, the pass is repeated with the means as shifts.
//!
//! The sums of disjoint rows merge exactly (Chan, Golub and LeVeque, 1979): with `d` the difference of the means and `w`
//! the weights, `C = C_a + C_b + d d' w_a w_b / (w_a + w_b)`. Nothing is ever subtracted from a sum of squares.
//!
//! The shift of a constant column is its value, so a column is constant exactly if its diagonal entry is 0. Only a
//! constant that was summed elsewhere, and so is inexact, lies in `shifted_mean`.

use crate::design::{ColumnKind, Dataset, DesignMatrix, Submatrix};
use crate::error::ensure;
use crate::kernels::{IndexSet, Matrix, MatrixRef, Order, axpy, axpy_many};
use crate::linalg::map_in_place;
use crate::runtime::ROWS_STAGE;
use crate::statistics::column_statistics::{MAX_SHIFT_COUNT, needs_shift};
use crate::{Error, Result, Runtime};

#[derive(Debug)]
pub(crate) struct CenteredSums {
    pub row_count: usize,
    pub target_count: usize,
    pub total_weight: f64,
    pub shift: Vec<f64>,
    pub shifted_mean: Vec<f64>,
    /// The entries above the diagonal are unspecified.
    pub cross_products: Matrix,
    /// The weighted root mean square of each feature's input epsilon; empty for zeros.
    pub epsilons: Vec<f64>,
}

impl CenteredSums {
    /// The sums of each of `row_sets`.
    pub(super) fn from_row_sets(
        data: &Dataset,
        row_sets: &[IndexSet],
        runtime: &Runtime,
    ) -> Result<Vec<Self>> {
        let x = data.x.design();
        x.prepare(Order::RowMajor, runtime)?;
        runtime.begin_stage(ROWS_STAGE, row_sets.iter().map(|rows| rows.len()).sum());
        let shared_shift = guess_shift(data, IndexSet::all(data.shape().row_count), runtime)?;
        let grams =
            x.compute_augmented_grams_in_one_pass(&data.y, row_sets, &shared_shift, data.weights, runtime)?;
        let mut grams = grams.into_iter().flatten();
        runtime.map(
            row_sets.iter().map(|&rows| (rows, grams.next())),
            |(rows, gram)| {
                let shift = if gram.is_some() {
                    shared_shift.clone()
                } else {
                    guess_shift(data, rows, runtime)?
                };
                Self::from_rows(data, rows, shift, gram, runtime)
            },
        )
    }

    /// `known_gram` is the augmented Gram matrix of `rows` for the initial `shift`, if it has been computed.
    fn from_rows(
        data: &Dataset,
        rows: IndexSet,
        mut shift: Vec<f64>,
        mut known_gram: Option<Matrix>,
        runtime: &Runtime,
    ) -> Result<Self> {
        let (x, size) = (data.x.design(), shift.len());
        for shift_count in 0..=MAX_SHIFT_COUNT {
            let mut gram = match known_gram.take() {
                Some(gram) => gram,
                None => x.compute_augmented_gram(&data.y, rows, &shift, data.weights, runtime)?,
            };
            let (sums, total_weight) = (gram[size][..size].to_vec(), gram[size][size]);
            ensure!(total_weight.is_finite(), "the sum of sample_weight overflows");
            if let Some(column) = (0..size).find(|&j| !gram[j][j].is_finite()) {
                return Err(data.diagnose_non_finite_column(column, runtime));
            }
            let shifted_mean: Vec<f64> = sums
                .iter()
                .map(|sum| {
                    if total_weight > 0.0 {
                        sum / total_weight
                    } else {
                        0.0
                    }
                })
                .collect();
            gram.truncate(size, size);
            let mut is_accurate = true;
            for j in 0..size {
                axpy(&mut gram[j][..=j], -shifted_mean[j], &sums);
                gram[j][j] = gram[j][j].max(0.0);
                let variance = gram[j][j] / total_weight;
                if shift_count < MAX_SHIFT_COUNT
                    && needs_shift(shifted_mean[j], variance, data.get_column_kind(j))
                {
                    shift[j] += shifted_mean[j];
                    is_accurate = false;
                }
            }
            if is_accurate {
                return Ok(Self {
                    row_count: rows.len(),
                    target_count: data.y.column_count(),
                    total_weight,
                    shift,
                    shifted_mean,
                    cross_products: gram,
                    epsilons: data.epsilons.clone(),
                });
            }
        }
        unreachable!("the last pass updates no shift")
    }

    /// Checks sums that were computed elsewhere.
    pub(super) fn validate(&self) -> Result<()> {
        let Self {
            target_count,
            total_weight,
            shift,
            shifted_mean,
            cross_products,
            ..
        } = self;
        let (size, shape) = (
            shift.len(),
            (cross_products.row_count(), cross_products.column_count()),
        );
        ensure!(
            (1..size).contains(target_count),
            "moments need at least one feature and one target; got {size} columns, of which {target_count} are targets"
        );
        ensure!(
            shifted_mean.len() == size && shape == (size, size),
            "expected {size} means and cross-products of shape ({size}, {size}); got {} and {shape:?}",
            shifted_mean.len()
        );
        let lower_triangle = (0..size).flat_map(|j| &cross_products[j][..=j]);
        let mut values = lower_triangle
            .chain(shift)
            .chain(shifted_mean)
            .chain([total_weight]);
        ensure!(
            values.all(|value| value.is_finite()),
            "the moments contain NaN or infinity"
        );
        ensure!(
            *total_weight >= 0.0,
            "the total weight is negative: {total_weight}"
        );
        for j in 0..size {
            ensure!(
                cross_products[j][j] >= 0.0,
                "the sum of squares of column {j} is negative: {}",
                cross_products[j][j]
            );
        }
        Ok(())
    }

    /// The number of columns of `[X y]`.
    pub fn column_count(&self) -> usize {
        self.shift.len()
    }

    pub fn feature_count(&self) -> usize {
        self.column_count() - self.target_count
    }

    pub fn compute_variance(&self, column: usize) -> f64 {
        self.cross_products[column][column] / self.total_weight
    }

    /// The sums whose column `j` is column `sources[j]` of these, or all zeros. The targets must stay last.
    pub(super) fn reindex(&self, sources: &[Option<usize>]) -> Result<Self> {
        let select = |values: &[f64], sources: &[Option<usize>]| -> Vec<f64> {
            sources
                .iter()
                .map(|source| source.map_or(0.0, |j| values[j]))
                .collect()
        };
        let mut cross_products = Matrix::zeros(sources.len(), sources.len())?;
        for (position, row) in cross_products.rows_mut().enumerate() {
            if let Some(i) = sources[position] {
                for (product, source) in row[..=position].iter_mut().zip(sources) {
                    *product = source.map_or(0.0, |j| self.cross_products[i.max(j)][i.min(j)]);
                }
            }
        }
        let epsilon_count = if self.epsilons.is_empty() {
            0
        } else {
            sources.len() - self.target_count
        };
        Ok(Self {
            shift: select(&self.shift, sources),
            shifted_mean: select(&self.shifted_mean, sources),
            cross_products,
            epsilons: select(&self.epsilons, &sources[..epsilon_count]),
            ..*self
        })
    }

    /// The sums of the same rows with each weight multiplied by `factor`.
    pub(super) fn scale(&self, factor: f64) -> Result<Self> {
        let mut scaled = Self::merge([self].into_iter())?;
        scaled.total_weight *= factor;
        for (j, row) in scaled.cross_products.rows_mut().enumerate() {
            map_in_place(&mut row[..=j], |product| product * factor);
        }
        // The diagonal bounds the other entries.
        ensure!(
            scaled.total_weight.is_finite()
                && (0..self.column_count()).all(|j| scaled.cross_products[j][j].is_finite()),
            "the moments overflow when they are scaled by {factor:e}"
        );
        Ok(scaled)
    }

    /// The sums of the union of disjoint `parts`.
    pub(super) fn merge<'a>(mut parts: impl Iterator<Item = &'a Self>) -> Result<Self> {
        let first = parts
            .next()
            .ok_or_else(|| Error::Invalid("there are no moments to merge".into()))?;
        let mut total = Self {
            shift: first.shift.clone(),
            shifted_mean: first.shifted_mean.clone(),
            cross_products: Matrix::from_view(first.cross_products.view())?,
            epsilons: first.epsilons.clone(),
            ..*first
        };
        parts.try_for_each(|part| total.merge_in_place(part))?;
        Ok(total)
    }

    fn merge_in_place(&mut self, other: &Self) -> Result<()> {
        let (counts, other_counts) = (
            (self.feature_count(), self.target_count),
            (other.feature_count(), other.target_count),
        );
        ensure!(
            counts == other_counts,
            "cannot merge moments with different columns; got (features, targets) = {counts:?} and {other_counts:?}"
        );
        self.row_count = self.row_count.saturating_add(other.row_count);
        if other.total_weight == 0.0 {
            return Ok(());
        }
        let total_weight = self.total_weight + other.total_weight;
        ensure!(total_weight.is_finite(), "the sum of sample_weight overflows");
        let (own_fraction, other_fraction) = (
            self.total_weight / total_weight,
            other.total_weight / total_weight,
        );
        let differences: Vec<f64> = (0..self.column_count())
            .map(|j| self.compute_mean_difference(other, j))
            .collect();
        let harmonic_weight = self.total_weight * other_fraction;
        for (j, difference) in differences.iter().enumerate() {
            axpy_many(
                &mut self.cross_products[j][..=j],
                [1.0, harmonic_weight * difference],
                [&other.cross_products[j], &differences],
            );
            if !self.cross_products[j][j].is_finite() {
                return Err(Error::overflow(j, self.feature_count()));
            }
            // The mean of the heavier part moves by less than a standard deviation, so its shift stays accurate.
            if other.total_weight > self.total_weight {
                self.shift[j] = other.shift[j];
                self.shifted_mean[j] = other.shifted_mean[j] - difference * own_fraction;
            } else {
                self.shifted_mean[j] += difference * other_fraction;
            }
        }
        if self.epsilons != other.epsilons {
            self.epsilons.resize(self.feature_count(), 0.0);
            for (j, epsilon) in self.epsilons.iter_mut().enumerate() {
                let other_epsilon = other.epsilons.get(j).unwrap_or(&0.0);
                *epsilon = (*epsilon * own_fraction.sqrt()).hypot(other_epsilon * other_fraction.sqrt());
            }
        }
        self.total_weight = total_weight;
        Ok(())
    }

    /// The mean of column `j` in `other` minus that in `self`. Constants that differ only by the rounding error of a sum
    /// over the rows count as equal.
    pub(super) fn compute_mean_difference(&self, other: &Self, j: usize) -> f64 {
        let difference = (other.shift[j] - self.shift[j]) + (other.shifted_mean[j] - self.shifted_mean[j]);
        let is_constant = self.cross_products[j][j] == 0.0 && other.cross_products[j][j] == 0.0;
        let magnitude = self.shifted_mean[j].abs().max(other.shifted_mean[j].abs());
        let rounding_error = self.row_count as f64 * f64::EPSILON * magnitude;
        if is_constant && difference.abs() <= rounding_error {
            0.0
        } else {
            difference
        }
    }
}

/// For each column of `[X y]`, a shift that is probably accurate enough: the median of three rows with positive weight,
/// which is robust to one outlier. Sparse columns get 0, and indicators their most frequent value.
fn guess_shift(data: &Dataset, rows: IndexSet, runtime: &Runtime) -> Result<Vec<f64>> {
    let (feature_count, len) = (data.shape().column_count, rows.len());
    let column_count = feature_count + data.y.column_count();
    let has_weight = |&position: &usize| {
        data.weights
            .is_none_or(|weights| weights[rows.get(position)] > 0.0)
    };
    let (first, last) = ((0..len).find(has_weight), (0..len).rfind(has_weight));
    let middle = (len / 2..len).find(has_weight).or(last);
    let blocks: [(&dyn DesignMatrix, _); 2] = [
        (data.x.design(), 0..feature_count),
        (&data.y, feature_count..column_count),
    ];
    let mut sample = Matrix::zeros(3, column_count)?;
    for (k, position) in [first, middle, last].into_iter().flatten().enumerate() {
        for (matrix, columns) in blocks
            .iter()
            .filter(|(matrix, _)| matrix.shape().dense_column_count > 0)
        {
            let submatrix = Submatrix {
                rows: rows.slice(position..position + 1),
                columns: IndexSet::all(columns.len()),
                shift: &[],
            };
            let out = sample.view_mut().block(k..k + 1, columns.clone());
            matrix.copy_submatrix(submatrix, &[], Order::RowMajor, out, runtime)?;
        }
    }
    let compute_median = |j: usize| {
        let [a, b, c] = [0, 1, 2].map(|k| sample[k][j]);
        a.min(b).max(a.max(b).min(c))
    };
    let frequencies = estimate_indicator_frequencies(data.x.design(), rows, runtime)?;
    let guess = |j: usize| match data.get_column_kind(j) {
        ColumnKind::Indicator => frequencies[0][j].round(),
        _ => compute_median(j),
    };
    Ok((0..column_count).map(guess).collect())
}

/// The mean of each column over evenly spaced `rows`, as a single row. It is empty if `x` has no indicators.
fn estimate_indicator_frequencies(x: &dyn DesignMatrix, rows: IndexSet, runtime: &Runtime) -> Result<Matrix> {
    /// A frequency that requires a shift, 8/9, is then estimated below one half with a probability under 1e-7.
    const SAMPLE_SIZE: usize = 32;
    let shape = x.shape();
    if shape.categorical_column_count == 0 {
        return Ok(Matrix::default());
    }
    let sample_size = SAMPLE_SIZE.min(rows.len());
    let sample: Vec<u32> = (0..sample_size)
        .map(|k| rows.get(k * rows.len() / sample_size) as u32)
        .collect();
    let submatrix = Submatrix {
        rows: IndexSet::List(&sample),
        columns: IndexSet::all(shape.column_count),
        shift: &[],
    };
    let weights = vec![(sample_size as f64).recip(); sample_size];
    x.multiply_transposed(submatrix, MatrixRef::new(&weights, 1), runtime)
}
