//! The variance fractions `t_j` of the rows, and the rows for which they matter.
//!
//! The fractions of a column add up to about 1 over all rows, which bounds the number of influential rows. A column that
//! is zero without a row gets the coefficient 0 whatever its penalty, so its fraction of 1 counts as 0.

use crate::cost_model::ridge::is_precise_rescaling_cheap;
use crate::design::ColumnView;
use crate::kernels::{IndexSet, Matrix, MatrixRef, Order, dot, split_range, sum, vectorize};
use crate::linalg::map_in_place;
use crate::ridge::kernel_matrix::{get_sparse_entries, partition_by_density, visit_sparse_entries};
use crate::ridge::problem::RidgeProblem;
use crate::statistics::compute_column_statistics;
use crate::tolerances::ridge::{
    COARSE_RESCALING_TOLERANCE, GRAM_ROUNDING, MIN_INFLUENTIAL_FRACTION, PRECISE_RESCALING_TOLERANCE,
    RESCALING_ROUNDING_MARGIN,
};
use crate::{PenaltySpec, Result};

/// The maximum number of columns in a [`ColumnPanel`].
const PANEL_COLUMN_COUNT: usize = 384;

/// How the removal of each influential row changes the scales.
pub(in crate::ridge) struct ScaleChanges<'a> {
    pub(super) problem: &'a RidgeProblem<'a>,
    /// The relative error at which the iteration for a row stops.
    pub(super) tolerance: f64,
    /// The influential rows whose fractions are accurate, ascending.
    pub(super) rows: Vec<InfluentialRow>,
    /// The indices of the other influential rows, which hold nearly all of the weight or of a variance.
    pub(super) dominant_rows: Vec<u32>,
    /// The columns whose scale every row changes.
    pub(super) panels: Vec<ColumnPanel>,
    /// The columns whose scale only the rows of their stored entries change.
    pub(super) sparse_columns: Vec<usize>,
}

pub(super) struct InfluentialRow {
    pub index: u32,
    /// Normalized.
    pub weight: f64,
    /// The means of `t_j` and of `t_j^2` over the penalized columns.
    pub mean_fraction: f64,
    pub mean_square_fraction: f64,
    /// Its entries in [`ScaleChanges::sparse_columns`].
    pub sparse_entries: Vec<SparseEntry>,
}

pub(super) struct SparseEntry {
    pub column: usize,
    pub value: f64,
    pub fraction: f64,
}

impl<'a> ScaleChanges<'a> {
    /// `None` if no row is influential.
    pub fn new(
        problem: &'a RidgeProblem<'a>,
        spec: &PenaltySpec,
        alpha_count: usize,
    ) -> Result<Option<Self>> {
        let penalized_count = problem.l2.iter().filter(|&&l2| l2 > 0.0).count();
        if !spec.standardize || penalized_count == 0 {
            return Ok(None);
        }
        let scales = ColumnScales::new(problem)?;
        let summaries = scales.summarize_rows()?;
        let is_influential = |&i: &usize| summaries[i].max_fraction > MIN_INFLUENTIAL_FRACTION;
        let influential: Vec<usize> = (0..summaries.len()).filter(is_influential).collect();
        if influential.is_empty() {
            return Ok(None);
        }
        let shape = problem.set.require_rows()?.data.shape();
        let sizes = (problem.system_size(), problem.column_count());
        let tolerance = if is_precise_rescaling_cheap(shape, sizes, influential.len(), alpha_count) {
            PRECISE_RESCALING_TOLERANCE
        } else {
            COARSE_RESCALING_TOLERANCE
        };
        let (sparse_columns, panels) = scales.partition_columns(tolerance)?;
        let mut changes = Self {
            problem,
            tolerance,
            rows: Vec::new(),
            dominant_rows: Vec::new(),
            panels,
            sparse_columns,
        };
        for i in influential {
            let summary = summaries[i];
            if summary.max_fraction > compute_max_accurate_fraction(tolerance) {
                changes.dominant_rows.push(i as u32);
                continue;
            }
            changes.rows.push(InfluentialRow {
                index: i as u32,
                weight: scales.weights[i],
                mean_fraction: summary.fraction_sum / penalized_count as f64,
                mean_square_fraction: summary.square_sum / penalized_count as f64,
                sparse_entries: Vec::new(),
            });
        }
        changes.collect_sparse_entries(&scales)?;
        Ok(Some(changes))
    }

    fn collect_sparse_entries(&mut self, scales: &ColumnScales) -> Result<()> {
        let max_fraction = compute_max_accurate_fraction(self.tolerance);
        let mut positions = vec![None; scales.weights.len()];
        for (position, row) in self.rows.iter().enumerate() {
            positions[row.index as usize] = Some(position);
        }
        visit_sparse_entries(
            self.problem,
            self.sparse_columns.iter().copied(),
            |column, i, value| {
                if let Some(position) = positions[i] {
                    let fraction = scales.compute_fraction(column, scales.weights[i], value);
                    self.rows[position].sparse_entries.push(SparseEntry {
                        column,
                        value,
                        fraction: if fraction > max_fraction { 0.0 } else { fraction },
                    });
                }
                Ok(())
            },
        )
    }

    /// Writes the fractions of `row`, whose `values` in `panel` are given.
    pub(super) fn compute_fractions(
        &self,
        panel: &ColumnPanel,
        row: &InfluentialRow,
        values: &[f64],
        fractions: &mut [f64],
    ) {
        let max_fraction = compute_max_accurate_fraction(self.tolerance);
        panel.compute_fractions(row.weight, values, fractions);
        // The row is not dominant, so a fraction above `max_fraction` belongs to a column that is zero without it.
        map_in_place(fractions, |t| if t > max_fraction { 0.0 } else { t });
    }
}

/// The largest `t` for which `1 - t` is accurate enough for `tolerance`.
fn compute_max_accurate_fraction(tolerance: f64) -> f64 {
    1.0 - GRAM_ROUNDING / (RESCALING_ROUNDING_MARGIN * tolerance)
}

/// `t`, for a value whose standardized form is `z`.
#[inline(always)]
fn compute_variance_fraction(weight: f64, z: f64) -> f64 {
    weight / (1.0 - weight) * z * z
}

/// Columns that are read together as dense values, with their entries of [`ColumnScales`].
pub(super) struct ColumnPanel {
    pub columns: Vec<usize>,
    features: Vec<u32>,
    shifts: Vec<f64>,
    shifted_means: Vec<f64>,
    inverse_deviations: Vec<f64>,
    /// The positions of constant columns, which are included if there is no intercept. Their scale is 1 with or without a
    /// row, so their `t` is `v`.
    constant_positions: Vec<usize>,
}

impl ColumnPanel {
    /// Writes its values on `rows`, minus the shift of the training set, to `values`.
    pub fn copy_values(&self, problem: &RidgeProblem, rows: IndexSet, values: &mut Matrix) -> Result<()> {
        values.reshape(rows.len(), self.features.len())?;
        problem.set.require_rows()?.data.x.design().copy_submatrix(
            problem.set.submatrix(rows, IndexSet::from_sorted(&self.features)),
            &[],
            Order::RowMajor,
            values.view_mut(),
            problem.runtime,
        )
    }

    fn compute_fractions(&self, weight: f64, values: &[f64], fractions: &mut [f64]) {
        vectorize(
            #[inline(always)]
            || {
                let statistics = self
                    .shifts
                    .iter()
                    .zip(&self.shifted_means)
                    .zip(&self.inverse_deviations);
                for ((fraction, value), ((shift, mean), inverse)) in
                    fractions.iter_mut().zip(values).zip(statistics)
                {
                    *fraction = compute_variance_fraction(weight, (value - shift - mean) * inverse);
                }
            },
        );
        self.constant_positions
            .iter()
            .for_each(|&k| fractions[k] = weight);
    }
}

/// The fractions of one row.
#[derive(Clone, Copy, Default)]
struct RowSummary {
    /// At least the row's weight.
    max_fraction: f64,
    fraction_sum: f64,
    square_sum: f64,
}

/// The statistics that standardize each column.
struct ColumnScales<'a> {
    problem: &'a RidgeProblem<'a>,
    /// Normalized, for each row of the dataset.
    weights: Vec<f64>,
    /// A mean is the shift of the training set, plus this shift, plus the shifted mean.
    shifts: Vec<f64>,
    shifted_means: Vec<f64>,
    /// 0 for a column whose penalty does not depend on its scale.
    inverse_deviations: Vec<f64>,
}

impl<'a> ColumnScales<'a> {
    fn new(problem: &'a RidgeProblem<'a>) -> Result<Self> {
        let (set, x) = (problem.set, problem.set.require_rows()?.data.x.design());
        let weights = set.compute_normalized_weights()?;
        let select =
            |values: &[f64]| -> Vec<f64> { problem.feature_set().iter().map(|j| values[j]).collect() };
        let (shifts, shifted_means) = if set.fit_intercept {
            (vec![0.0; problem.column_count()], problem.shifted_means.clone())
        } else {
            let all_rows = IndexSet::all(weights.len());
            let (statistics, _) =
                compute_column_statistics(x, all_rows, MatrixRef::new(&weights, 1), problem.runtime)?;
            (select(&statistics.shift), select(&statistics.shifted_mean))
        };
        let mut inverse_deviations = select(&set.standard_deviations);
        for (entry, &l2) in inverse_deviations.iter_mut().zip(&problem.l2) {
            *entry = if *entry > 0.0 && l2 > 0.0 {
                entry.recip()
            } else {
                0.0
            };
        }
        x.prepare(Order::RowMajor, problem.runtime)?;
        Ok(Self {
            problem,
            weights,
            shifts,
            shifted_means,
            inverse_deviations,
        })
    }

    fn is_constant(&self, column: usize) -> bool {
        self.inverse_deviations[column] == 0.0 && self.problem.l2[column] > 0.0
    }

    fn compute_fraction(&self, column: usize, weight: f64, value: f64) -> f64 {
        let centered = value - self.shifts[column] - self.shifted_means[column];
        compute_variance_fraction(weight, centered * self.inverse_deviations[column])
    }

    /// The sparse columns whose zeros have fractions of at most `negligible_fraction`, and panels of all others.
    fn partition_columns(&self, negligible_fraction: f64) -> Result<(Vec<usize>, Vec<ColumnPanel>)> {
        let all_columns: Vec<usize> = (0..self.problem.column_count()).collect();
        let (mut sparse, mut dense) = partition_by_density(self.problem, &all_columns)?;
        let max_weight = self.weights.iter().copied().fold(0.0, f64::max);
        dense.extend(sparse.extract_if(.., |&mut k| {
            let is_negligible = self.compute_fraction(k, max_weight, 0.0) <= negligible_fraction;
            self.is_constant(k) || !is_negligible
        }));
        dense.sort_unstable();
        let build_panel = |columns: &[usize]| {
            let select = |values: &[f64]| columns.iter().map(|&k| values[k]).collect();
            ColumnPanel {
                columns: columns.to_vec(),
                features: columns.iter().map(|&k| self.problem.columns[k]).collect(),
                shifts: select(&self.shifts),
                shifted_means: select(&self.shifted_means),
                inverse_deviations: select(&self.inverse_deviations),
                constant_positions: (0..columns.len())
                    .filter(|&k| self.is_constant(columns[k]))
                    .collect(),
            }
        };
        Ok((
            sparse,
            dense.chunks(PANEL_COLUMN_COUNT).map(build_panel).collect(),
        ))
    }

    /// One summary for each row of the dataset.
    fn summarize_rows(&self) -> Result<Vec<RowSummary>> {
        const PANEL_ROW_COUNT: usize = 48;
        const VALUES_PER_TASK: usize = 1 << 19;
        let (problem, weights) = (self.problem, &self.weights);
        let (sparse_columns, panels) = self.partition_columns(MIN_INFLUENTIAL_FRACTION)?;
        let start_summary = |&weight: &f64| RowSummary {
            max_fraction: weight,
            ..RowSummary::default()
        };
        let mut summaries: Vec<RowSummary> = weights.iter().map(start_summary).collect();
        let task_row_count = (VALUES_PER_TASK / problem.column_count() + 1).next_multiple_of(PANEL_ROW_COUNT);
        let tasks = split_range(0..weights.len(), task_row_count).zip(summaries.chunks_mut(task_row_count));
        problem.runtime.map(tasks, |(task_rows, summaries)| {
            let (mut values, mut fractions) = (Matrix::default(), [0.0; PANEL_COLUMN_COUNT]);
            for rows in split_range(task_rows.clone(), PANEL_ROW_COUNT) {
                for panel in &panels {
                    problem.runtime.check_interrupt()?;
                    panel.copy_values(problem, IndexSet::Range(rows.start, rows.end), &mut values)?;
                    let fractions = &mut fractions[..panel.columns.len()];
                    for i in rows.clone().filter(|&i| weights[i] > 0.0) {
                        panel.compute_fractions(weights[i], &values[i - rows.start], fractions);
                        self.add_fractions(
                            &mut summaries[i - task_rows.start],
                            i,
                            &panel.columns,
                            fractions,
                        )?;
                    }
                }
            }
            Ok(())
        })?;
        visit_sparse_entries(problem, sparse_columns, |k, i, value| {
            if weights[i] > 0.0 {
                let fraction = self.compute_fraction(k, weights[i], value);
                self.add_fractions(&mut summaries[i], i, &[k], &mut [fraction])?;
            }
            Ok(())
        })?;
        Ok(summaries)
    }

    /// Adds the `fractions` of `row` in `columns` to its `summary`.
    #[inline(always)]
    fn add_fractions(
        &self,
        summary: &mut RowSummary,
        row: usize,
        columns: &[usize],
        fractions: &mut [f64],
    ) -> Result<()> {
        let max_accurate_fraction = compute_max_accurate_fraction(PRECISE_RESCALING_TOLERANCE);
        let mut max_fraction = find_max(fractions);
        if max_fraction > max_accurate_fraction {
            for (&k, fraction) in columns.iter().zip(&mut *fractions) {
                if *fraction > max_accurate_fraction && self.is_zero_without_row(k, row)? {
                    *fraction = 0.0;
                }
            }
            max_fraction = find_max(fractions);
        }
        summary.max_fraction = summary.max_fraction.max(max_fraction);
        summary.fraction_sum += sum(fractions);
        summary.square_sum += dot(fractions, fractions);
        Ok(())
    }

    /// Whether `column`, centered if there is an intercept, is zero on all other rows of positive weight.
    fn is_zero_without_row(&self, column: usize, row: usize) -> Result<bool> {
        let (problem, weights) = (self.problem, &self.weights);
        let (x, j) = (
            problem.set.require_rows()?.data.x.design(),
            problem.columns[column] as usize,
        );
        x.prepare(Order::ColumnMajor, problem.runtime)?;
        let is_other = |i: usize| i != row && weights[i] > 0.0;
        if let Some(ColumnView::Sparse(_)) = x.borrow_column(j)
            && get_sparse_entries(problem, column).all(|(i, value)| value == 0.0 || !is_other(i))
        {
            return Ok(true);
        }
        problem.runtime.check_interrupt()?;
        let mut values = vec![0.0; weights.len()];
        x.copy_column(j, 0.0, &mut values);
        let mut others = (0..weights.len()).filter(|&i| is_other(i)).map(|i| values[i]);
        let constant = if problem.set.fit_intercept {
            others.next().unwrap_or(0.0)
        } else {
            0.0
        };
        Ok(others.all(|value| value == constant))
    }
}

/// The largest of non-negative `values`. They are ordered like their bits, and an integer maximum can be vectorized.
#[inline(always)]
fn find_max(values: &[f64]) -> f64 {
    f64::from_bits(vectorize(
        #[inline(always)]
        || values.iter().fold(0, |max, value| value.to_bits().max(max)),
    ))
}
