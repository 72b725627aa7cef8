//! A borrowed column of X, with the operations of a coordinate descent step.

use crate::kernels::{
    ACCUMULATOR_COUNT, SparseVector, axpy, build_array, dot, for_each_entry, prefetch_at_offset, vectorize,
};

/// One column of X, read in place.
#[derive(Clone, Copy)]
pub(crate) enum ColumnView<'a> {
    Dense(&'a [f64]),
    Sparse(SparseVector<'a>),
}

impl ColumnView<'_> {
    /// The number of stored values, if the column is sparse.
    pub fn stored_value_count(self) -> Option<usize> {
        if let Self::Sparse(sparse) = self {
            Some(sparse.entries().0.len())
        } else {
            None
        }
    }

    #[inline(always)]
    pub fn dot(&self, vector: &[f64]) -> f64 {
        match *self {
            Self::Dense(values) => dot(values, vector),
            Self::Sparse(sparse) => sparse.dot(vector),
        }
    }

    /// Prefetches the first 16 entries of a sparse column. The hardware prefetcher covers the rest.
    #[inline(always)]
    pub fn prefetch(&self) {
        if let Self::Sparse(sparse) = self
            && let ([index, ..], [value, ..]) = sparse.entries()
        {
            for offset in [0, 15] {
                prefetch_at_offset(index, offset);
            }
            for offset in [0, 8, 15] {
                prefetch_at_offset(value, offset);
            }
        }
    }

    /// `vector += factor * weights * self`.
    #[inline(always)]
    pub fn add_to(&self, vector: &mut [f64], factor: f64, weights: Option<&[f64]>) {
        match (self, weights) {
            (Self::Dense(values), None) => axpy(vector, factor, values),
            (Self::Dense(values), Some(weights)) => vectorize(
                #[inline(always)]
                || {
                    let terms = vector.iter_mut().zip(*values).zip(weights);
                    terms.for_each(|((sum, value), weight)| *sum += factor * value * weight);
                },
            ),
            (Self::Sparse(sparse), None) => sparse.add_to(vector, factor),
            (Self::Sparse(sparse), Some(weights)) => for_each_entry(
                sparse.entries(),
                #[inline(always)]
                |_, i, value| vector[i] += factor * value * weights[i],
            ),
        }
    }

    /// [`Self::dot`] with each of `N` interleaved vectors.
    #[inline(always)]
    pub fn dot_each<const N: usize>(&self, vectors: &[[f64; N]]) -> [f64; N] {
        if N == 1 {
            return [self.dot(vectors.as_flattened()); N];
        }
        let mut sums = [[0.0; N]; ACCUMULATOR_COUNT];
        self.for_each_entry(
            #[inline(always)]
            |accumulator, i, value| {
                sums[accumulator] = build_array(|k| sums[accumulator][k] + value * vectors[i][k]);
            },
        );
        build_array(|k| (sums[0][k] + sums[1][k]) + (sums[2][k] + sums[3][k]))
    }

    /// [`Self::add_to`] for each of `N` interleaved vectors.
    #[inline(always)]
    pub fn add_to_each<const N: usize>(
        &self,
        vectors: &mut [[f64; N]],
        factors: [f64; N],
        weights: Option<&[f64]>,
    ) {
        if N == 1 {
            return self.add_to(vectors.as_flattened_mut(), factors[0], weights);
        }
        self.for_each_entry(
            #[inline(always)]
            |_, i, value| {
                let weighted_value = weights.map_or(value, |weights| value * weights[i]);
                let previous = vectors[i];
                vectors[i] = build_array(|k| previous[k] + factors[k] * weighted_value);
            },
        );
    }

    /// Calls `visit(accumulator, row, value)` for each stored value.
    #[inline(always)]
    fn for_each_entry(&self, mut visit: impl FnMut(usize, usize, f64)) {
        match *self {
            Self::Dense(values) => {
                for (i, &value) in values.iter().enumerate() {
                    visit(0, i, value);
                }
            }
            Self::Sparse(sparse) => for_each_entry(sparse.entries(), visit),
        }
    }
}
