//! A triangular factor `R` of the centered rows `Z` of `[X y]`, accurate in the directions that `Z' Z` loses.
//!
//! With columns scaled to unit norm, pivoted Cholesky of `Z' Z` selects a well-conditioned basis `Z1 = Q1 R11`. Each
//! other column is regressed on that basis, `Z2 = Z1 B + E`, with `B` refined against the rows, and the residuals `E`
//! are factored by Householder QR:
//!
//! ```text
//! R = [ R11  R11 B ]        R22' R22 = E' E
//!     [  0    R22  ]
//! ```
//!
//! This is a QR factorization of `Z` whose passes over the rows cost time in proportion to the number of nearly
//! dependent columns, so sparse rows stay sparse. Merging is the same computation, on the stacked factors of the parts.

use std::ops::Range;

use super::correlations::{Basis, Correlations, compute_cholesky_factor};
use super::{CenteredSums, Conditioning, NullSpace};
use crate::design::{Dataset, DesignMatrix, Submatrix};
use crate::kernels::{IndexSet, Matrix, MatrixMut, MatrixRef, Order, axpy, dot, split_range, sum};
use crate::linalg::{
    CholeskyFactor, build_matrix, copy_transposed, matmul, matmul_nt, matmul_symmetric, update_qr_with_rows,
    zip_in_place,
};
use crate::random::hash_to_uniform;
use crate::{Result, Runtime};

/// The minimum squared pivot of a basis column. The rounding of the cross-products, relative to it, is about 1e-12.
const MIN_BASIS_PIVOT: f64 = 1e-4;
/// The residual norm of an exactly dependent column, relative to the norm of its coefficients: ten roundings.
const MAX_NULL_RESIDUAL_RATIO: f64 = 10.0 * f64::EPSILON;
/// Each refinement of `B` gains at least six digits, even where long sparse sums have accumulated rounding errors.
const MAX_REFINEMENT_COUNT: usize = 3;
/// The minimum number of rows that one task multiplies.
const MIN_BLOCK_ROW_COUNT: usize = 4096;
/// The maximum number of triangular factors of residuals that are computed in parallel.
const MAX_QR_TASK_COUNT: usize = 16;

/// One of the disjoint row sets whose union is factored.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    pub sums: &'a CenteredSums,
    pub conditioning: &'a Conditioning,
    /// The rows themselves, while they are in memory.
    pub rows: Option<(&'a Dataset<'a>, IndexSet<'a>)>,
}

impl Part<'_> {
    /// Whether accurate rows of the part exist or can be computed.
    pub fn is_factorable(&self) -> bool {
        self.rows.is_some() || !self.conditioning.is_unverified()
    }

    /// For each row of `coefficients`, the products of that combination of the centered columns with all columns, and its
    /// sum of squares, from the cross-products. That is accurate because the coefficients are first reduced to
    /// well-conditioned columns.
    pub fn multiply_cross_products(
        &self,
        coefficients: &Matrix,
        runtime: &Runtime,
    ) -> Result<(Matrix, Vec<f64>)> {
        let (count, size) = (coefficients.row_count(), self.sums.column_count());
        let coefficients = coefficients.view().block(0..count, 0..size);
        let reduced = match self.conditioning.null_space() {
            Some(null_space) => null_space.reduce_to_basis(coefficients, runtime)?,
            None => Matrix::from_view(coefficients)?,
        };
        let mut products = Matrix::zeros(count, size + 1)?;
        let out = products.view_mut().block(0..count, 0..size);
        out.copy_from(matmul_symmetric(reduced.view(), self.sums.cross_products.view(), runtime)?.view());
        let squares = (0..count)
            .map(|k| dot(&reduced[k], &products[k][..size]))
            .collect();
        Ok((products, squares))
    }
}

/// The largest sum of squares of the combination of columns with these `coefficients` that is only rounding error.
fn compute_rounding_threshold(correlations: &Correlations, coefficients: &[f64]) -> f64 {
    let terms = correlations.columns.iter().zip(&correlations.norms);
    MAX_NULL_RESIDUAL_RATIO.powi(2)
        * terms
            .map(|(&j, norm)| (coefficients[j] * norm).powi(2))
            .sum::<f64>()
}

/// The result of [`compute_factor`].
pub(super) struct Factorization {
    pub factor: Matrix,
    /// `R11'`.
    pub basis_triangle: CholeskyFactor,
    /// The dependent columns and their null vectors, if all residuals `E` are rounding errors.
    pub exact_dependencies: Option<(Vec<usize>, Matrix)>,
    /// For each column, what to add to its mean so that the residuals `E` sum to zero.
    pub mean_corrections: Vec<f64>,
}

/// Factors `total`, the merge of `parts`. Each part must have its rows or verified moments.
pub(super) fn compute_factor(
    total: &CenteredSums,
    parts: &[Part],
    runtime: &Runtime,
) -> Result<Factorization> {
    let correlations = Correlations::new(total);
    let Basis { mut rows, pivots } = correlations.select_basis(MIN_BASIS_PIVOT, runtime)?;
    let rank = pivots.len();
    let triangle = CholeskyFactor(copy_transposed(
        build_matrix(rank, rank, |i, j| rows[i][pivots[j]])?.view(),
    )?);
    let mut is_dependent = vec![true; correlations.columns.len()];
    for &pivot in &pivots {
        is_dependent[pivot] = false;
    }
    let dependent: Vec<usize> = (0..is_dependent.len()).filter(|&j| is_dependent[j]).collect();
    let mut mean_corrections = vec![0.0; total.column_count()];
    if dependent.is_empty() {
        let factor = correlations.restore_units(&rows, rank)?;
        return Ok(Factorization {
            factor,
            basis_triangle: triangle,
            exact_dependencies: Some((Vec::new(), Matrix::default())),
            mean_corrections,
        });
    }

    let mut stack = RowStack::new(total, parts)?;
    let mut regression = Regression::new(&correlations, &pivots, &dependent, &triangle)?;
    regression.add_projections(
        build_matrix(dependent.len(), rank, |k, i| rows[i][dependent[k]])?,
        runtime,
    )?;
    let non_null = regression.refine(&stack, runtime)?;
    let residual_factor = stack.factor_residuals(&regression.select_coefficients(&non_null)?, runtime)?;

    for (k, &j) in dependent.iter().enumerate() {
        (0..rank).for_each(|i| rows[i][j] = regression.projections[k][i]);
        mean_corrections[correlations.columns[j]] = -regression.get_intercept(k) * correlations.norms[j];
    }
    for (position, &k) in non_null.iter().enumerate() {
        (0..=position).for_each(|i| rows[rank + i][dependent[k]] = residual_factor[i][position]);
    }
    let factor = correlations.restore_units(&rows, rank + non_null.len())?;
    let exact_dependencies = if non_null.is_empty() {
        let vectors = regression
            .coefficients
            .view()
            .block(0..dependent.len(), 0..total.column_count());
        let columns = dependent.iter().map(|&j| correlations.columns[j]).collect();
        Some((columns, Matrix::from_view(vectors)?))
    } else {
        None
    };
    Ok(Factorization {
        factor,
        basis_triangle: triangle,
        exact_dependencies,
        mean_corrections,
    })
}

/// Whether the rows of `parts` satisfy the dependencies of `null_space`, which hold about the means of `reference`.
/// `total` is the merge of all of them. One pseudorandom combination of the null vectors is tested.
pub(super) fn satisfies_dependencies(
    (reference, null_space): (&CenteredSums, &NullSpace),
    parts: &[Part],
    total: &CenteredSums,
    runtime: &Runtime,
) -> Result<bool> {
    let correlations = Correlations::new(total);
    let mut combination = Matrix::zeros(1, total.column_count() + 1)?;
    let mut rounding_threshold = 0.0;
    for k in 0..null_space.dependent_columns.len() {
        let vector = &null_space.vectors[k];
        let multiple = 2.0 + hash_to_uniform(k);
        axpy(&mut combination[0][..vector.len()], multiple, vector);
        rounding_threshold += multiple * multiple * compute_rounding_threshold(&correlations, vector);
    }
    let (_, squares) = RowStack::new(reference, parts)?.compute_residual_products(&combination, runtime)?;
    Ok(squares[0] <= rounding_threshold)
}

/// The centered, weighted rows of `parts`, or their stored equivalents, about the mean of their merge `total`.
pub(super) fn stack_rows(total: &CenteredSums, parts: &[Part], runtime: &Runtime) -> Result<Matrix> {
    let (mut stack, column_count) = (RowStack::new(total, parts)?, total.column_count());
    stack.factor_cross_products(runtime)?;
    let mut rows = Matrix::zeros(stack.blocks.iter().map(RowBlock::row_count).sum(), column_count)?;
    let mut start = 0;
    for block in &stack.blocks {
        let end = start + block.row_count();
        block.copy_to(rows.view_mut().block(start..end, 0..column_count), runtime)?;
        start = end;
    }
    Ok(rows)
}

/// The regression of each dependent column on the basis and an intercept.
struct Regression<'a> {
    correlations: &'a Correlations<'a>,
    pivots: &'a [usize],
    triangle: &'a CholeskyFactor,
    /// For each dependent column, the combination of the columns of `[X y 1]` that gives its residuals.
    coefficients: Matrix,
    /// For each dependent column, its column of `R11 B`.
    projections: Matrix,
}

impl<'a> Regression<'a> {
    /// Starts at `B = 0`.
    fn new(
        correlations: &'a Correlations,
        pivots: &'a [usize],
        dependent: &[usize],
        triangle: &'a CholeskyFactor,
    ) -> Result<Self> {
        let mut coefficients = Matrix::zeros(dependent.len(), correlations.sums.column_count() + 1)?;
        for (k, &j) in dependent.iter().enumerate() {
            coefficients[k][correlations.columns[j]] = correlations.norms[j].recip();
        }
        let projections = Matrix::zeros(dependent.len(), pivots.len())?;
        Ok(Self {
            correlations,
            pivots,
            triangle,
            coefficients,
            projections,
        })
    }

    fn get_intercept(&self, k: usize) -> f64 {
        self.coefficients[k][self.coefficients.column_count() - 1]
    }

    /// Removes from each residual its `projections` on the orthonormal basis `Q1`.
    fn add_projections(&mut self, mut projections: Matrix, runtime: &Runtime) -> Result<()> {
        self.projections.add(&projections);
        self.triangle.solve_lower_transposed(&mut projections, runtime)?;
        let Correlations { columns, norms, .. } = self.correlations;
        for (k, coefficients) in self.coefficients.rows_mut().enumerate() {
            for (&pivot, step) in self.pivots.iter().zip(&projections[k]) {
                coefficients[columns[pivot]] -= step / norms[pivot];
            }
        }
        Ok(())
    }

    /// Makes the residuals orthogonal to the basis. Returns the indices of those that exceed rounding error.
    fn refine(&mut self, stack: &RowStack, runtime: &Runtime) -> Result<Vec<usize>> {
        /// A projection up to this multiple of the null residual can be subtracted from a norm without cancellation.
        const MAX_PROJECTION_RATIO: f64 = 1e3;
        let Correlations { sums, columns, norms } = self.correlations;
        let (count, ones_column) = (self.coefficients.row_count(), sums.column_count());
        let mut non_null = Vec::new();
        for _ in 0..MAX_REFINEMENT_COUNT {
            let (products, squares) = stack.compute_residual_products(&self.coefficients, runtime)?;
            let scale_product =
                |k: usize, i: usize| products[k][columns[self.pivots[i]]] / norms[self.pivots[i]];
            let mut projections = build_matrix(count, self.pivots.len(), scale_product)?;
            self.triangle.solve_lower(&mut projections, runtime)?;
            let mut has_converged = true;
            non_null.clear();
            for (k, coefficients) in self.coefficients.rows_mut().enumerate() {
                let mean = products[k][ones_column] / sums.total_weight;
                coefficients[ones_column] -= mean;
                let rounding_threshold = compute_rounding_threshold(self.correlations, coefficients);
                let removed = dot(&projections[k], &projections[k]) + mean * products[k][ones_column];
                has_converged &=
                    removed <= (squares[k] / 2.0).max(MAX_PROJECTION_RATIO.powi(2) * rounding_threshold);
                if squares[k] - removed > rounding_threshold {
                    non_null.push(k);
                }
            }
            self.add_projections(projections, runtime)?;
            if has_converged {
                break;
            }
        }
        Ok(non_null)
    }

    fn select_coefficients(&self, indices: &[usize]) -> Result<Matrix> {
        build_matrix(indices.len(), self.coefficients.column_count(), |k, j| {
            self.coefficients[indices[k]][j]
        })
    }
}

/// Rows of `[X y 1]`, centered at the total mean and scaled by the square roots of their weights, whose
/// cross-products are those of the union of some parts.
struct RowStack<'a> {
    blocks: Vec<RowBlock<'a>>,
    /// The parts without stored rows, whose centered rows are not among `blocks`.
    unfactored_parts: Vec<Part<'a>>,
}

enum RowBlock<'a> {
    /// Rows of data. `constants` is added to each after `shift` has been subtracted, and ends with a 1.
    Data {
        data: &'a Dataset<'a>,
        rows: IndexSet<'a>,
        shift: &'a [f64],
        constants: Vec<f64>,
    },
    /// A part's stored factor, which is zero in the column of ones.
    Factor(MatrixRef<'a>),
    /// A part's Cholesky factor, likewise; or one row for the mean of each part.
    Computed(Matrix),
}

impl<'a> RowStack<'a> {
    fn new(total: &CenteredSums, parts: &[Part<'a>]) -> Result<Self> {
        let size = total.column_count();
        let (mut blocks, mut means, mut mean_count) = (Vec::new(), Matrix::zeros(parts.len(), size + 1)?, 0);
        let mut unfactored_parts = Vec::new();
        for &part in parts {
            let Part {
                sums,
                conditioning,
                rows,
            } = part;
            if let Some((data, rows)) = rows {
                let constants = (0..size).map(|j| (sums.shift[j] - total.shift[j]) - total.shifted_mean[j]);
                let constants: Vec<f64> = constants.chain([1.0]).collect();
                blocks.extend(
                    split_range(0..rows.len(), MIN_BLOCK_ROW_COUNT.max(size)).map(|range| RowBlock::Data {
                        data,
                        rows: rows.slice(range),
                        shift: &sums.shift,
                        constants: constants.clone(),
                    }),
                );
                continue;
            }
            match conditioning.rows() {
                Some(factor) => blocks.push(RowBlock::Factor(factor.view())),
                None => unfactored_parts.push(part),
            }
            let differences: Vec<f64> = (0..size)
                .map(|j| total.compute_mean_difference(sums, j))
                .chain([1.0])
                .collect();
            axpy(&mut means[mean_count], sums.total_weight.sqrt(), &differences);
            mean_count += 1;
        }
        means.truncate(mean_count, size + 1);
        blocks.push(RowBlock::Computed(means));
        Ok(Self {
            blocks,
            unfactored_parts,
        })
    }

    /// Replaces each of the unfactored parts by a block.
    fn factor_cross_products(&mut self, runtime: &Runtime) -> Result<()> {
        for Part {
            sums, conditioning, ..
        } in self.unfactored_parts.drain(..)
        {
            let factor = compute_cholesky_factor(sums, conditioning.null_space(), runtime)?;
            self.blocks.push(RowBlock::Computed(factor));
        }
        Ok(())
    }

    /// For each row of `coefficients`, the products of its residuals with all columns, and their sum of squares.
    fn compute_residual_products(
        &self,
        coefficients: &Matrix,
        runtime: &Runtime,
    ) -> Result<(Matrix, Vec<f64>)> {
        let process_block = |index: usize| {
            let Some(block) = self.blocks.get(index) else {
                return self.unfactored_parts[index - self.blocks.len()]
                    .multiply_cross_products(coefficients, runtime);
            };
            let residuals = block.multiply(coefficients, runtime)?;
            let squares: Vec<f64> = (0..residuals.row_count())
                .map(|k| dot(&residuals[k], &residuals[k]))
                .collect();
            Ok((
                block.multiply_transposed(residuals, coefficients.column_count(), runtime)?,
                squares,
            ))
        };
        runtime.reduce(
            0..self.blocks.len() + self.unfactored_parts.len(),
            &process_block,
            &|total, part| {
                total.0.add(&part.0);
                axpy(&mut total.1, 1.0, &part.1);
            },
        )
    }

    /// The upper triangle of a QR factorization of the residuals of `coefficients`.
    fn factor_residuals(&mut self, coefficients: &Matrix, runtime: &Runtime) -> Result<Matrix> {
        let count = coefficients.row_count();
        let mut total = Matrix::zeros(count, count)?;
        if count == 0 {
            return Ok(total);
        }
        self.factor_cross_products(runtime)?;
        // Each task gets several blocks if their triangles would otherwise take as much memory as their rows.
        let min_block_count = (4 * count).div_ceil(MIN_BLOCK_ROW_COUNT);
        let tasks = self
            .blocks
            .chunks(self.blocks.len().div_ceil(MAX_QR_TASK_COUNT).max(min_block_count));
        let triangles = runtime.map(tasks, |blocks| {
            let mut triangle = Matrix::zeros(count, count)?;
            for block in blocks {
                update_qr_with_rows(
                    &mut triangle,
                    block.multiply(coefficients, runtime)?.view_mut(),
                    runtime,
                )?;
            }
            Ok(triangle)
        })?;
        for triangle in triangles {
            update_qr_with_rows(&mut total, copy_transposed(triangle.view())?.view_mut(), runtime)?;
        }
        Ok(total)
    }
}

impl RowBlock<'_> {
    fn row_count(&self) -> usize {
        match self {
            Self::Factor(factor) => factor.row_count(),
            Self::Computed(rows) => rows.row_count(),
            Self::Data { rows, .. } => rows.len(),
        }
    }

    /// Writes the columns of `[X y]`.
    fn copy_to(&self, mut out: MatrixMut, runtime: &Runtime) -> Result<()> {
        let (all_rows, column_count) = (0..self.row_count(), out.column_count());
        match self {
            Self::Factor(factor) => out.copy_from(*factor),
            Self::Computed(rows) => out.copy_from(rows.view().block(all_rows, 0..column_count)),
            Self::Data {
                data,
                rows,
                shift,
                constants,
            } => {
                for (matrix, submatrix, columns) in split_design(data, *rows, shift) {
                    let out = out.reborrow().block(all_rows.clone(), columns);
                    matrix.copy_submatrix(submatrix, &[], Order::RowMajor, out, runtime)?;
                }
                for (i, scale) in compute_sqrt_weights(data, *rows).into_iter().enumerate() {
                    zip_in_place(out.row(i), constants, |value, constant| {
                        (value + constant) * scale
                    });
                }
            }
        }
        Ok(())
    }

    /// `coefficients Z'`: one vector over the block's rows for each row of `coefficients`.
    fn multiply(&self, coefficients: &Matrix, runtime: &Runtime) -> Result<Matrix> {
        let select = |columns: Range<usize>| coefficients.view().block(0..coefficients.row_count(), columns);
        match self {
            Self::Factor(factor) => matmul_nt(select(0..factor.column_count()), *factor, runtime),
            Self::Computed(rows) => matmul_nt(select(0..rows.column_count()), rows.view(), runtime),
            Self::Data {
                data,
                rows,
                shift,
                constants,
            } => {
                let [x, y] = split_design(data, *rows, shift)
                    .map(|(matrix, submatrix, columns)| matrix.multiply(submatrix, select(columns), runtime));
                let (mut values, scales) = (x?, compute_sqrt_weights(data, *rows));
                values.add(&y?);
                for (k, vector) in values.rows_mut().enumerate() {
                    let constant = dot(&coefficients[k], constants);
                    zip_in_place(vector, &scales, |value, scale| (value + constant) * scale);
                }
                Ok(values)
            }
        }
    }

    /// `vectors Z`, where `Z` has `column_count` columns.
    fn multiply_transposed(
        &self,
        mut vectors: Matrix,
        column_count: usize,
        runtime: &Runtime,
    ) -> Result<Matrix> {
        let mut products = Matrix::zeros(vectors.row_count(), column_count)?;
        let mut store = |values: Matrix, first: usize| {
            let columns = first..first + values.column_count();
            products
                .view_mut()
                .block(0..values.row_count(), columns)
                .copy_from(values.view());
        };
        match self {
            Self::Factor(factor) => store(matmul(vectors.view(), *factor, runtime)?, 0),
            Self::Computed(rows) => store(matmul(vectors.view(), rows.view(), runtime)?, 0),
            Self::Data {
                data,
                rows,
                shift,
                constants,
            } => {
                let scales = compute_sqrt_weights(data, *rows);
                vectors
                    .rows_mut()
                    .for_each(|vector| zip_in_place(vector, &scales, |value, scale| value * scale));
                for (matrix, submatrix, columns) in split_design(data, *rows, shift) {
                    store(
                        matrix.multiply_transposed(submatrix, vectors.view(), runtime)?,
                        columns.start,
                    );
                }
                for (k, row) in products.rows_mut().enumerate() {
                    axpy(row, sum(&vectors[k]), constants);
                }
            }
        }
        Ok(products)
    }
}

/// X and y, each with its shifted submatrix of `rows` and its range of columns in `[X y]`.
fn split_design<'a>(
    data: &'a Dataset,
    rows: IndexSet<'a>,
    shift: &'a [f64],
) -> [(&'a dyn DesignMatrix, Submatrix<'a>, Range<usize>); 2] {
    let feature_count = data.shape().column_count;
    [
        (data.x.design(), 0..feature_count),
        (&data.y, feature_count..shift.len()),
    ]
    .map(|(matrix, columns)| {
        (
            matrix,
            Submatrix {
                rows,
                columns: IndexSet::all(columns.len()),
                shift: &shift[columns.clone()],
            },
            columns,
        )
    })
}

fn compute_sqrt_weights(data: &Dataset, rows: IndexSet) -> Vec<f64> {
    rows.iter()
        .map(|i| data.weights.map_or(1.0, |weights| weights[i].sqrt()))
        .collect()
}
