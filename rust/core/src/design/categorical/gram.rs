//! The Gram matrix of a selection of columns, from three kinds of blocks.
//!
//! The *dense* columns are the numeric ones, followed by y and a column of ones if the matrix is augmented. Their products
//! with each other are a [`PanelGram`], and those with a group of indicators are weighted histograms over its bins. The
//! products of two groups are their weighted contingency table. Partial results hold only these blocks, so they are
//! small if one column has most of the levels.

use super::interleaved::BinVectors;
use super::products::MIN_TASK_ROW_COUNT;
use super::selection::{IndicatorGroup, Selection};
use crate::design::panel_gram::PanelGram;
use crate::design::{DenseMatrix, DesignMatrix, Submatrix};
use crate::kernels::{IndexSet, Matrix, MatrixRef, Order, scatter_add, split_range};
use crate::linalg::reduce_chunks;
use crate::{Result, Runtime};

/// Rows `first_row..` of the lower triangle of `Z' diag(weights) Z`.
///
/// `Z` is the `feature_count` columns of `selection`. If `y` is given with its shift, `selection` must hold all columns
/// in order, and `Z` continues with the shifted `y` and a column of ones.
pub(super) struct MixedGram<'a> {
    pub numeric: &'a DenseMatrix<'a>,
    pub selection: &'a Selection<'a>,
    pub feature_count: usize,
    pub y: Option<(&'a dyn DesignMatrix, &'a [f64])>,
    pub first_row: usize,
    pub weights: Option<&'a [f64]>,
}

/// The sums over some rows.
struct Blocks {
    dense_gram: Matrix,
    /// One for each numeric column and target, and then one of the weights.
    histograms: BinVectors,
    /// For each group, a single row: its bins by those of all earlier groups, in row-major order.
    tables: Vec<Matrix>,
}

impl Blocks {
    fn add(&mut self, other: &Self) {
        self.dense_gram.add(&other.dense_gram);
        self.histograms.add(&other.histograms);
        for (table, other) in self.tables.iter_mut().zip(&other.tables) {
            table.add(other);
        }
    }
}

impl MixedGram<'_> {
    pub fn compute(&self, rows: IndexSet, runtime: &Runtime) -> Result<Matrix> {
        /// The updates that amortize zeroing and merging one entry of a chunk's own blocks.
        const MIN_UPDATES_PER_ENTRY: f64 = 16.0;
        let Selection {
            groups, bin_count, ..
        } = self.selection;
        let dense_count = self.count_histograms();
        let entry_count =
            groups.iter().map(count_table_entries).sum::<usize>() + (bin_count + dense_count) * dense_count;
        let update_count = rows.len() as f64 * ((groups.len() + dense_count) as f64).powi(2) / 2.0;
        let updates_per_entry = update_count / entry_count as f64;
        // A second chunk is worth far more overhead than later ones, which may only improve the load balance.
        let max_chunk_count = (updates_per_entry / MIN_UPDATES_PER_ENTRY).max(updates_per_entry.min(2.0));
        let blocks = reduce_chunks(
            rows.len(),
            (max_chunk_count as usize).min(rows.len() / MIN_TASK_ROW_COUNT),
            runtime,
            |chunk| self.compute_blocks(rows.slice(chunk), runtime),
            Blocks::add,
        )?;
        self.assemble(blocks, runtime)
    }

    fn count_histograms(&self) -> usize {
        self.selection.numeric_positions.len() + self.y.map_or(0, |(_, shift)| shift.len()) + 1
    }

    /// The number of numeric columns whose rows of the result are not requested.
    fn count_skipped_numeric_columns(&self) -> usize {
        self.selection
            .numeric_positions
            .partition_point(|&position| position < self.first_row)
    }

    fn compute_blocks(&self, rows: IndexSet, runtime: &Runtime) -> Result<Blocks> {
        /// Enough rows to amortize loading each contingency table into L1 cache.
        const TABLE_BLOCK_ROW_COUNT: usize = 2048;
        const PANEL_ROW_COUNT: usize = 256;
        let (selection, histogram_count) = (self.selection, self.count_histograms());
        let mut blocks = Blocks {
            dense_gram: self.compute_dense_gram(rows, runtime)?,
            histograms: BinVectors::zeros(histogram_count, selection.bin_count)?,
            tables: (selection.groups.iter())
                .map(|group| Matrix::zeros(1, count_table_entries(group)))
                .collect::<Result<_>>()?,
        };
        let (mut bins, mut panel) = (Vec::new(), Matrix::default());
        let mut weights = Vec::new();
        for positions in split_range(0..rows.len(), TABLE_BLOCK_ROW_COUNT) {
            runtime.check_interrupt()?;
            let rows = rows.slice(positions);
            let bin_lists = selection.find_bins(rows, &mut bins);
            self.load_weights(rows, &mut weights);
            for block in split_range(0..rows.len(), PANEL_ROW_COUNT) {
                self.pack_weighted_panel(
                    rows.slice(block.clone()),
                    &weights[block.clone()],
                    &mut panel,
                    runtime,
                )?;
                let bin_lists: Vec<_> = bin_lists.iter().map(|bins| &bins[block.clone()]).collect();
                blocks.histograms.scatter_add(&bin_lists, panel.view());
            }
            for (k, (group, table)) in selection.groups.iter().zip(&mut blocks.tables).enumerate() {
                let (first_bin, own_bins) = (group.bins().start, bin_lists[k]);
                let get_offset = move |i: usize| (own_bins[i] as usize - first_bin) * first_bin;
                scatter_add::<1>(
                    table[0].as_chunks_mut().0,
                    MatrixRef::new(&weights, 1),
                    &bin_lists[..k],
                    get_offset,
                );
            }
        }
        Ok(blocks)
    }

    fn compute_dense_gram(&self, rows: IndexSet, runtime: &Runtime) -> Result<Matrix> {
        let submatrix = self.selection.get_numeric_submatrix(rows);
        let (column_count, skipped_count) = (submatrix.columns.len(), self.count_skipped_numeric_columns());
        if let Some((y, y_shift)) = self.y {
            let shift: Vec<f64> = (0..column_count)
                .map(|k| submatrix.get_shift(k))
                .chain(y_shift.iter().copied())
                .collect();
            PanelGram::new_augmented(self.numeric, y, rows, &shift, self.weights).compute(0, runtime)
        } else if skipped_count < column_count {
            PanelGram::new(self.numeric, submatrix, self.weights).compute(skipped_count, runtime)
        } else {
            Ok(Matrix::default())
        }
    }

    fn load_weights(&self, rows: IndexSet, weights: &mut Vec<f64>) {
        weights.clear();
        match (self.weights, rows) {
            (None, _) => weights.resize(rows.len(), 1.0),
            (Some(all), IndexSet::Range(start, end)) => weights.extend_from_slice(&all[start..end]),
            (Some(all), IndexSet::List(indices)) => weights.extend(indices.iter().map(|&i| all[i as usize])),
        }
    }

    /// Sets the rows of `panel` to the weighted numeric columns, the weighted targets and the weights.
    fn pack_weighted_panel(
        &self,
        rows: IndexSet,
        weights: &[f64],
        panel: &mut Matrix,
        runtime: &Runtime,
    ) -> Result<()> {
        let (numeric_count, dense_count) = (
            self.selection.numeric_positions.len(),
            self.count_histograms() - 1,
        );
        panel.reshape(dense_count + 1, rows.len())?;
        panel[dense_count].copy_from_slice(weights);
        let out = panel.view_mut().block(0..numeric_count, 0..rows.len());
        self.numeric.pack(
            self.selection.get_numeric_submatrix(rows),
            weights,
            Order::ColumnMajor,
            out,
        );
        if let Some((y, shift)) = self.y {
            let submatrix = Submatrix {
                rows,
                columns: IndexSet::all(shift.len()),
                shift,
            };
            let out = panel.view_mut().block(numeric_count..dense_count, 0..rows.len());
            y.copy_submatrix(submatrix, weights, Order::ColumnMajor, out, runtime)?;
        }
        Ok(())
    }

    /// Applies the shifts of the indicators, and writes each product to its position.
    fn assemble(&self, blocks: Blocks, runtime: &Runtime) -> Result<Matrix> {
        let Selection {
            numeric_positions,
            groups,
            ..
        } = self.selection;
        let size = self.feature_count + self.y.map_or(0, |(_, shift)| shift.len() + 1);
        let mut gram = Matrix::zeros(size - self.first_row, size)?;
        let mut write = |position: usize, other_positions: &[usize], products: &[f64]| {
            for (&other, &product) in other_positions.iter().zip(products) {
                if let Some(row) = position.max(other).checked_sub(self.first_row) {
                    gram[row][position.min(other)] = product;
                }
            }
        };
        let dense_positions: Vec<usize> = numeric_positions
            .iter()
            .copied()
            .chain(self.feature_count..size)
            .collect();
        for (row, k) in (self.count_skipped_numeric_columns()..dense_positions.len()).enumerate() {
            write(
                dense_positions[k],
                &dense_positions[..=k],
                &blocks.dense_gram[row],
            );
        }
        let mut histograms = blocks.histograms.into_matrix()?;
        for (k, (group, mut table)) in groups.iter().zip(blocks.tables).enumerate() {
            runtime.check_interrupt()?;
            let (bins, positions) = (group.bins(), &group.positions[..]);
            let bin_weights = &histograms[histograms.row_count() - 1][bins.clone()];
            if group.is_shifted() {
                let mut products = vec![0.0; bins.len()];
                for (bin, &position) in positions.iter().enumerate() {
                    products.fill(0.0);
                    products[bin] = 1.0;
                    group.apply_shift(&mut products);
                    products
                        .iter_mut()
                        .zip(bin_weights)
                        .for_each(|(product, weight)| *product *= weight);
                    group.apply_shift_transposed(&mut products, 1);
                    write(position, &positions[..=bin], &products);
                }
            } else {
                for (bin, &position) in positions.iter().enumerate() {
                    write(position, &[position], &bin_weights[bin..]);
                }
            }
            for (&position, histogram) in dense_positions.iter().zip(histograms.rows_mut()) {
                group.apply_shift_transposed(&mut histogram[bins.clone()], 1);
                write(position, positions, &histogram[bins.clone()]);
            }
            shift_table_columns(group, &mut table[0]);
            for (&position, sums) in positions.iter().zip(table[0].chunks_mut(bins.start.max(1))) {
                for other in &groups[..k] {
                    other.apply_shift_transposed(&mut sums[other.bins()], 1);
                    write(position, &other.positions, &sums[other.bins()]);
                }
            }
        }
        Ok(gram)
    }
}

/// The size of the contingency table of `group` with all earlier groups.
fn count_table_entries(group: &IndicatorGroup) -> usize {
    group.bins().len() * group.bins().start
}

/// Applies the transposed shift of `group` to each column of its contingency `table`.
fn shift_table_columns(group: &IndicatorGroup, table: &mut [f64]) {
    if !group.is_shifted() {
        return;
    }
    let column_count = group.bins().start;
    for j in 0..column_count {
        let mut sums: Vec<f64> = table[j..].iter().step_by(column_count).copied().collect();
        group.apply_shift_transposed(&mut sums, 1);
        table[j..]
            .iter_mut()
            .step_by(column_count)
            .zip(sums)
            .for_each(|(entry, sum)| *entry = sum);
    }
}
