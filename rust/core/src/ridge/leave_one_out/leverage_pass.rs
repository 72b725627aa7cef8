//! Leave-one-out residuals of tall data, `(y_i - x_i' w) / (1 - h_i)`, by panels of rows.
//!
//! One matrix product gives a panel's fitted values and its projections onto the directions of a [`LeverageOperator`].
//! Sparse rows skip the projections if an [`InverseTable`] is faster and accurate.

use std::ops::Range;

use super::inverse_table::InverseTable;
use crate::cost_model::ridge::prefers_inverse_table;
use crate::kernels::{
    IndexSet, Matrix, MatrixRef, Order, OutputPart, PrefetchQueue, axpy, gemm, gemm_nn, is_finite,
    split_range, transpose, vectorize,
};
use crate::linalg::{copy_transposed, map_in_place};
use crate::ridge::direct_solution::DirectSolution;
use crate::ridge::formulation::{LeverageFormula, LeverageOperator};
use crate::ridge::problem::RidgeProblem;
use crate::tolerances::ridge::{LEVERAGE_TOLERANCE, MAX_LEVERAGE_CANCELLATION, MIN_ONE_MINUS_LEVERAGE};
use crate::{Method, Result};

pub(super) struct LeveragePass<'a> {
    problem: &'a RidgeProblem<'a>,
    /// The matrix that each panel is multiplied by. Its columns are the directions, followed by the coefficient vectors.
    /// A last row, for centering, is minus the shifted means times the others.
    multiplier: Matrix,
    /// The row and column ranges of its blocks, without their leading zero columns. At one alpha it is triangular.
    blocks: Vec<(Range<usize>, Range<usize>)>,
    formula: LeverageFormula,
    inverse_table: Option<InverseTable>,
    direction_count: usize,
    alpha_count: usize,
    /// The least `1 - h` that is accurate, given the subtraction and the error of `h`.
    min_one_minus_leverage: f64,
}

/// The buffers of one parallel task.
#[derive(Default)]
pub(super) struct Workspace {
    x: Matrix,
    y: Matrix,
    entries: Vec<(usize, f64)>,
    products: Matrix,
    leverages: Matrix,
    prefetch: PrefetchQueue,
}

impl<'a> LeveragePass<'a> {
    pub fn new(problem: &'a RidgeProblem<'a>, solution: &DirectSolution, alphas: &[f64]) -> Result<Self> {
        /// A strip of a block with this many rows stays in the L1 cache.
        const MAX_BLOCK_ROW_COUNT: usize = 200;
        let LeverageOperator { directions, formula } = solution
            .formulation
            .build_leverage_operator(&solution.solver, alphas)?;
        let (column_count, direction_count) = (problem.column_count(), directions.row_count());
        let width = direction_count + solution.coefs.row_count();
        let mut multiplier = Matrix::zeros(column_count + 1, width)?;
        transpose(
            multiplier.view_mut().block(0..column_count, 0..direction_count),
            directions.view(),
        );
        transpose(
            multiplier
                .view_mut()
                .block(0..column_count, direction_count..width),
            solution.coefs.view(),
        );
        let count_leading_zeros = |k: usize| multiplier[k].iter().take_while(|&&entry| entry == 0.0).count();
        let block_row_count = column_count.div_ceil(column_count.div_ceil(MAX_BLOCK_ROW_COUNT).max(1));
        let blocks = split_range(0..column_count, block_row_count)
            .map(|rows| {
                (
                    rows.clone(),
                    rows.map(count_leading_zeros).fold(width, usize::min)..width,
                )
            })
            .collect();
        for (k, mean) in problem.shifted_means.iter().enumerate() {
            let (row, centering) = multiplier.row_pair_mut(k, column_count);
            axpy(centering, -mean, row);
        }
        let projections = multiplier.view().block(0..column_count + 1, 0..direction_count);
        let inverse_table = build_inverse_table(problem, projections, &formula, alphas.len())?;
        Ok(Self {
            problem,
            multiplier,
            blocks,
            formula,
            inverse_table,
            direction_count,
            alpha_count: alphas.len(),
            min_one_minus_leverage: (solution.initial_error / LEVERAGE_TOLERANCE)
                .clamp(MIN_ONE_MINUS_LEVERAGE, 0.5),
        })
    }

    /// The leave-one-out residuals of `rows`. A row whose leverage is too close to 1 gets zeros, and is appended to
    /// `skipped_rows`.
    pub fn compute_residuals<'w>(
        &self,
        rows: Range<usize>,
        workspace: &'w mut Workspace,
        skipped_rows: &mut Vec<u32>,
    ) -> Result<MatrixRef<'w>> {
        if !self.try_look_up_leverages(rows.clone(), workspace)? {
            self.multiply_panel(rows.clone(), workspace)?;
            self.compute_leverages(workspace)?;
        }
        let (
            set,
            Workspace {
                y,
                products,
                leverages,
                ..
            },
        ) = (self.problem.set, workspace);
        let (weights, row_count) = (set.require_rows()?.weights(), rows.len());
        y.reshape(set.target_count, row_count)?;
        self.problem
            .copy_targets(IndexSet::Range(rows.start, rows.end), y.view_mut())?;
        vectorize(
            #[inline(always)]
            || {
                for (i, row) in rows.enumerate() {
                    let weight = weights.map_or(1.0, |weights| weights[row]) / set.total_weight;
                    // The fitted values are replaced by the residuals.
                    let (values, mut is_inaccurate) = (&mut products[i][self.direction_count..], false);
                    for (t, by_alpha) in values.chunks_mut(self.alpha_count).enumerate() {
                        let y = y[t][i];
                        for (value, leverage) in by_alpha.iter_mut().zip(&leverages[i]) {
                            let one_minus_leverage = 1.0 - weight * leverage;
                            *value = (y - *value) / one_minus_leverage;
                            is_inaccurate |= one_minus_leverage < self.min_one_minus_leverage;
                        }
                    }
                    if is_inaccurate {
                        skipped_rows.push(row as u32);
                        values.fill(0.0);
                    }
                }
            },
        );
        Ok(products
            .view()
            .block(0..row_count, self.direction_count..self.multiplier.column_count()))
    }

    /// Sets `workspace.leverages` and the fitted values in `workspace.products` by the inverse table. Returns whether there
    /// is one, and it is accurate on all `rows`.
    fn try_look_up_leverages(&self, rows: Range<usize>, workspace: &mut Workspace) -> Result<bool> {
        let Some(table) = &self.inverse_table else {
            return Ok(false);
        };
        let Workspace {
            x,
            entries,
            products,
            leverages,
            ..
        } = workspace;
        let (set, first_output) = (self.problem.set, self.direction_count);
        self.copy_rows(rows.clone(), x)?;
        products.reshape(rows.len(), self.multiplier.column_count())?;
        leverages.reshape(rows.len(), self.alpha_count)?;
        leverages.view_mut().fill(f64::from(set.fit_intercept));
        let weights = set.require_rows()?.weights();
        for (i, row) in rows.enumerate() {
            list_entries(&x[i], entries);
            let magnitude = table.add_quadratic_forms(entries, &mut leverages[i]);
            let weight = weights.map_or(1.0, |weights| weights[row]) / set.total_weight;
            let max_leverage = leverages[i].iter().copied().fold(0.0, f64::max);
            let margin = (1.0 - weight * max_leverage).max(self.min_one_minus_leverage);
            if !is_finite(&leverages[i]) || weight * magnitude > MAX_LEVERAGE_CANCELLATION * margin {
                return Ok(false);
            }
            self.multiply_entries(entries, first_output, &mut products[i][first_output..]);
        }
        Ok(true)
    }

    /// Sets `x` to the shifted `rows`, in row-major order.
    fn copy_rows(&self, rows: Range<usize>, x: &mut Matrix) -> Result<()> {
        let problem = self.problem;
        x.reshape(rows.len(), problem.column_count())?;
        let submatrix = problem.set.submatrix(rows.into(), problem.feature_set());
        let design = problem.set.require_rows()?.data.x.design();
        design.copy_submatrix(submatrix, &[], Order::RowMajor, x.view_mut(), problem.runtime)
    }

    /// Sets `products` to a sparse row times the columns of the multiplier from `first_output`.
    fn multiply_entries(&self, entries: &[(usize, f64)], first_output: usize, products: &mut [f64]) {
        products.fill(0.0);
        vectorize(
            #[inline(always)]
            || {
                for &(k, value) in entries {
                    let terms = products.iter_mut().zip(&self.multiplier[k][first_output..]);
                    terms.for_each(|(product, entry)| *product += value * entry);
                }
            },
        );
    }

    /// Sets `workspace.products` to the centered `rows` times the multiplier, and prefetches the next panel.
    fn multiply_panel(&self, rows: Range<usize>, workspace: &mut Workspace) -> Result<()> {
        let (
            problem,
            Workspace {
                x,
                entries,
                products,
                prefetch,
                ..
            },
        ) = (self.problem, workspace);
        products.reshape(rows.len(), self.multiplier.column_count())?;
        let design = problem.set.require_rows()?.data.x.design();
        let shape = design.shape();
        if shape.access_costs.has_implicit_zeros {
            self.copy_rows(rows, x)?;
            for (i, products) in products.rows_mut().enumerate() {
                list_entries(&x[i], entries);
                self.multiply_entries(entries, 0, products);
            }
            return Ok(());
        }
        let centering = &self.multiplier[problem.column_count()];
        products
            .rows_mut()
            .for_each(|product| product.copy_from_slice(centering));
        let submatrix = problem.set.submatrix(rows.clone().into(), problem.feature_set());
        let order = shape.access_costs.preferred_order();
        let panel = design.load_submatrix(submatrix, x, problem.runtime)?;
        let next_rows = IndexSet::Range(rows.end, shape.row_count.min(rows.end + rows.len()));
        prefetch.clear();
        design.queue_prefetch(next_rows, problem.feature_set(), prefetch);
        for (columns, outputs) in &self.blocks {
            problem.runtime.check_interrupt()?;
            let (major, minor) = order.permute_axes(0..rows.len(), columns.clone());
            let output = products.view_mut().block(0..rows.len(), outputs.clone());
            let block = self.multiplier.view().block(columns.clone(), outputs.clone());
            gemm(
                output,
                panel.block(major, minor),
                order != Order::RowMajor,
                block,
                OutputPart::Full,
                prefetch,
            );
            prefetch.clear();
        }
        Ok(())
    }

    /// Sets `workspace.leverages`, without the row weights, from the projections. Those may be overwritten.
    fn compute_leverages(
        &self,
        Workspace {
            products, leverages, ..
        }: &mut Workspace,
    ) -> Result<()> {
        let (rows, directions) = (0..products.row_count(), 0..self.direction_count);
        leverages.reshape(rows.len(), self.alpha_count)?;
        leverages
            .view_mut()
            .fill(f64::from(self.problem.set.fit_intercept));
        match &self.formula {
            LeverageFormula::WeightedSquares(weights) => {
                for product in products.rows_mut() {
                    map_in_place(&mut product[directions.clone()], |value| value * value);
                }
                let squares = products.view().block(rows, directions);
                gemm_nn(
                    leverages.view_mut(),
                    squares,
                    weights.view(),
                    OutputPart::Full,
                    &PrefetchQueue::default(),
                );
            }
            LeverageFormula::QuadraticForms(factors) => {
                let by_direction = copy_transposed(products.view().block(rows, directions))?;
                for (k, factor) in factors.iter().enumerate() {
                    let forms = factor.compute_quadratic_forms(by_direction.view());
                    leverages
                        .rows_mut()
                        .zip(forms)
                        .for_each(|(by_alpha, form)| by_alpha[k] += form);
                }
            }
        }
        Ok(())
    }
}

/// The table for `projections`, if X is sparse and the table is expected to be faster and fits in the workspace.
fn build_inverse_table(
    problem: &RidgeProblem,
    projections: MatrixRef,
    formula: &LeverageFormula,
    alpha_count: usize,
) -> Result<Option<InverseTable>> {
    let (shape, runtime) = (problem.set.require_rows()?.data.shape(), problem.runtime);
    let byte_count = InverseTable::compute_byte_count(problem.column_count(), alpha_count);
    let applies = shape.access_costs.has_implicit_zeros
        && projections.column_count() > 0
        && byte_count <= shape.workspace_byte_limit()
        && runtime.can_allocate(2.0 * byte_count as f64);
    let is_preferred = prefers_inverse_table(shape, projections.column_count(), alpha_count);
    if !(applies && runtime.methods().select(Method::RidgeInverseTable, is_preferred)) {
        return Ok(None);
    }
    runtime.methods().record(Method::RidgeInverseTable);
    InverseTable::new(projections, formula, alpha_count, runtime).map(Some)
}

/// Replaces `entries` by the non-zeros of `row`, followed by the 1 that selects the centering row of the multiplier.
fn list_entries(row: &[f64], entries: &mut Vec<(usize, f64)>) {
    const CHUNK_LEN: usize = 32;
    entries.clear();
    vectorize(
        #[inline(always)]
        || {
            for (index, chunk) in row.chunks(CHUNK_LEN).enumerate() {
                let mut mask = 0_u32;
                for k in 0..chunk.len() {
                    mask |= u32::from(chunk[k] != 0.0) << k;
                }
                while mask != 0 {
                    let k = mask.trailing_zeros() as usize;
                    entries.push((index * CHUNK_LEN + k, chunk[k]));
                    mask &= mask - 1;
                }
            }
        },
    );
    entries.push((row.len(), 1.0));
}
