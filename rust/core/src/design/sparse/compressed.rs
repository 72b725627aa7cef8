//! A validated CSR or CSC matrix: access to its major vectors, canonicalization and transposition.

use std::borrow::Cow;
use std::ops::Range;

use super::raw_arrays::{MALFORMED_PREFIX, RawSparseArrays};
use crate::error::ensure;
use crate::kernels::{
    IndexSet, SEGMENT_PADDING, SparseEntries, SparseVector, allocate_zeroed, allocate_zeroed_in_parallel,
    for_each_entry_unrolled, split_range, sum_segments, vectorize,
};
use crate::{Result, Runtime};

/// Entries in one task, or between two interrupt checks.
const ENTRIES_PER_TASK: usize = 1 << 15;

/// Invariant: every index is below `minor_count`. The indices of each major vector are strictly increasing, except
/// after [`Self::from_unsorted`].
#[derive(Debug)]
pub(in crate::design) struct CompressedSparseMatrix<'a> {
    indptr: Vec<usize>,
    indices: Cow<'a, [u32]>,
    values: Cow<'a, [f64]>,
    minor_count: usize,
}

impl<'a> CompressedSparseMatrix<'a> {
    /// Validates `raw`. If its indices are unsorted or duplicated, the result is a canonical copy.
    pub fn new(raw: &RawSparseArrays<'a>, runtime: &Runtime) -> Result<Self> {
        let (matrix, is_canonical) =
            Self::read_and_check(raw, 0..raw.major_count(), Self::is_canonical, runtime)?;
        if is_canonical {
            Ok(matrix)
        } else {
            matrix.canonicalize(runtime)
        }
    }

    /// Validates a range of major vectors and keeps their entries in any order, which suffices for inner products.
    pub fn from_unsorted(raw: &RawSparseArrays<'a>, major: Range<usize>, runtime: &Runtime) -> Result<Self> {
        Ok(Self::read_and_check(raw, major, |_, _| true, runtime)?.0)
    }

    /// The validated matrix, and whether `predicate` holds for every chunk. It sees each chunk while that is in cache.
    fn read_and_check(
        raw: &RawSparseArrays<'a>,
        major: Range<usize>,
        predicate: impl Fn(&Self, Range<usize>) -> bool + Sync,
        runtime: &Runtime,
    ) -> Result<(Self, bool)> {
        let (indptr, entries) = raw.read_indptr(major)?;
        let minor_count = raw.minor_count();
        let indices = raw.read_indices(entries.clone(), runtime)?;
        let matrix = Self {
            indptr,
            indices,
            values: raw.read_values(entries, runtime)?,
            minor_count,
        };
        let results = runtime.map(
            matrix.split_into_tasks(IndexSet::all(matrix.major_count())),
            |task| {
                let indices = &matrix.indices[matrix.indptr[task.start]..matrix.indptr[task.end]];
                let max_index = vectorize(
                    #[inline(always)]
                    || indices.iter().fold(0, |max, &index| index.max(max)),
                );
                ensure!(
                    indices.is_empty() || (max_index as usize) < raw.index_limit(),
                    "{MALFORMED_PREFIX}: indices must be >= 0 and < {minor_count}"
                );
                Ok(predicate(&matrix, task))
            },
        )?;
        Ok((matrix, !results.contains(&false)))
    }

    pub fn major_count(&self) -> usize {
        self.indptr.len() - 1
    }

    #[inline(always)]
    pub fn minor_count(&self) -> usize {
        self.minor_count
    }

    pub fn stored_value_count(&self) -> usize {
        self.indptr[self.major_count()]
    }

    /// The entries of major vector `k`.
    #[inline(always)]
    pub fn get_entries(&self, k: usize) -> SparseEntries<'_> {
        let entries = self.indptr[k]..self.indptr[k + 1];
        (&self.indices[entries.clone()], &self.values[entries])
    }

    #[inline(always)]
    pub fn get_vector(&self, k: usize) -> SparseVector<'_> {
        // SAFETY: `read_and_check` checks the indices, and `canonicalize` and `transpose` preserve the invariant.
        unsafe { SparseVector::new(self.get_entries(k), self.minor_count) }
    }

    #[inline(always)]
    pub fn iter_entries(&self, k: usize) -> impl Iterator<Item = (usize, f64)> {
        let (indices, values) = self.get_entries(k);
        indices
            .iter()
            .zip(values)
            .map(|(&index, &value)| (index as usize, value))
    }

    /// The value at `index` in major vector `k`, by binary search.
    pub fn find_value(&self, k: usize, index: usize) -> f64 {
        let (indices, values) = self.get_entries(k);
        // Indices are strictly increasing, so `index` cannot lie after position `index`.
        let candidates = &indices[..indices.len().min(index + 1)];
        candidates
            .binary_search(&(index as u32))
            .map_or(0.0, |position| values[position])
    }

    /// The entries of major vector `k` whose indices lie in `bounds`.
    #[inline(always)]
    pub fn find_entries(&self, k: usize, bounds: &Range<usize>) -> SparseEntries<'_> {
        let (indices, values) = self.get_entries(k);
        let count_below = |bound: usize| indices.partition_point(|&index| (index as usize) < bound);
        let start = if bounds.start == 0 {
            0
        } else {
            count_below(bounds.start)
        };
        let end = if bounds.end == self.minor_count {
            indices.len()
        } else {
            count_below(bounds.end)
        };
        (&indices[start..end], &values[start..end])
    }

    /// Writes the inner product of each of the `major` vectors with `vector` to `out`.
    #[inline(always)]
    pub fn multiply_vector(&self, major: IndexSet, vector: &[f64], out: &mut [f64]) {
        const BATCH_SIZE: usize = 128;
        let mut terms = Vec::new();
        for (out, positions) in out
            .chunks_mut(BATCH_SIZE)
            .zip(split_range(0..major.len(), BATCH_SIZE))
        {
            match major.slice(positions) {
                IndexSet::Range(start, end)
                    if self.indptr[end] - self.indptr[start] <= SEGMENT_PADDING * BATCH_SIZE =>
                {
                    self.multiply_short_vectors(&self.indptr[start..=end], vector, &mut terms, out);
                }
                batch => {
                    for (product, k) in out.iter_mut().zip(batch.iter()) {
                        *product = self.get_vector(k).dot(vector);
                    }
                }
            }
        }
    }

    /// A mispredicted loop exit costs more than a short vector does, so one loop computes the `terms` of all of them.
    #[inline(always)]
    fn multiply_short_vectors(
        &self,
        indptr: &[usize],
        vector: &[f64],
        terms: &mut Vec<f64>,
        out: &mut [f64],
    ) {
        let entries = indptr[0]..indptr[out.len()];
        terms.resize(terms.len().max(entries.len() + SEGMENT_PADDING), 0.0);
        let mut remaining_terms = terms.iter_mut();
        for_each_entry_unrolled(
            (&self.indices[entries.clone()], &self.values[entries]),
            #[inline(always)]
            |_, index, value| {
                if let Some(term) = remaining_terms.next() {
                    *term = value * vector[index];
                }
            },
        );
        sum_segments(out, terms, indptr);
    }

    /// Splits the positions of `major` into ranges with about equally many entries.
    pub fn split_into_tasks(&self, major: IndexSet) -> Vec<Range<usize>> {
        /// The fixed cost of a major vector, in entries.
        const VECTOR_OVERHEAD_ENTRY_COUNT: usize = 4;
        /// Consecutive vectors that are counted at once, where that barely affects the balance.
        const COARSE_STEP: usize = 64;
        let step = match major {
            IndexSet::Range(start, end) if self.indptr[end] - self.indptr[start] < ENTRIES_PER_TASK => {
                COARSE_STEP
            }
            IndexSet::Range(..) if major.len() > COARSE_STEP * COARSE_STEP => COARSE_STEP,
            _ => 1,
        };
        let mut tasks = Vec::new();
        let (mut task_start, mut task_cost) = (0, 0);
        for positions in split_range(0..major.len(), step) {
            let first = major.get(positions.start);
            task_cost += self.indptr[first + positions.len()] - self.indptr[first]
                + VECTOR_OVERHEAD_ENTRY_COUNT * positions.len();
            if task_cost >= ENTRIES_PER_TASK || positions.end == major.len() {
                tasks.push(task_start..positions.end);
                (task_start, task_cost) = (positions.end, 0);
            }
        }
        tasks
    }

    /// Whether the indices of each of the `major` vectors are strictly increasing.
    fn is_canonical(&self, major: Range<usize>) -> bool {
        let first = self.indptr[major.start];
        let indices = &self.indices[first..self.indptr[major.end]];
        let Some(next_indices) = indices.get(1..) else {
            return true;
        };
        // A descent is an index that does not exceed the previous one. Comparing the count of all descents with the count
        // at vector boundaries avoids a short loop for each vector.
        let descent_count = vectorize(
            #[inline(always)]
            || {
                indices
                    .iter()
                    .zip(next_indices)
                    .fold(0_u32, |count, (index, next)| count + u32::from(next <= index))
            },
        );
        let is_boundary_descent = |&&[start, end]: &&[usize; 2]| {
            first < start && start < end && indices[start - first] <= indices[start - first - 1]
        };
        descent_count as usize
            == self.indptr[major.start..=major.end]
                .array_windows()
                .filter(is_boundary_descent)
                .count()
    }

    /// A copy with sorted indices and summed duplicates. Text vectorizers and column selection leave them unsorted.
    fn canonicalize(&self, runtime: &Runtime) -> Result<Self> {
        let mut indices = allocate_zeroed::<u32>(self.stored_value_count())?;
        let mut values = allocate_zeroed::<f64>(self.stored_value_count())?;
        let mut indptr = allocate_zeroed(self.indptr.len())?;
        let tasks = self.split_into_tasks(IndexSet::all(self.major_count()));
        let (mut free_indices, mut free_values, mut free_lengths) =
            (&mut indices[..], &mut values[..], &mut indptr[1..]);
        let outputs = tasks.iter().map_while(|task| {
            let entries = ..self.indptr[task.end] - self.indptr[task.start];
            let lengths = free_lengths.split_off_mut(..task.len())?;
            Some((
                task.clone(),
                free_indices.split_off_mut(entries)?,
                free_values.split_off_mut(entries)?,
                lengths,
            ))
        });
        runtime.map(outputs, |(task, indices, values, lengths)| {
            let (mut end, mut scratch) = (0, Vec::new());
            for (k, length) in task.zip(lengths) {
                *length = self.canonicalize_vector(k, &mut indices[end..], &mut values[end..], &mut scratch);
                end += *length;
            }
            Ok(())
        })?;
        for k in 0..self.major_count() {
            indptr[k + 1] += indptr[k];
        }
        // Closes the gaps that duplicates left between the tasks.
        for task in tasks
            .iter()
            .filter(|task| indptr[task.start] != self.indptr[task.start])
        {
            let start = self.indptr[task.start];
            let source = start..start + indptr[task.end] - indptr[task.start];
            indices.copy_within(source.clone(), indptr[task.start]);
            values.copy_within(source, indptr[task.start]);
        }
        Ok(Self {
            indptr,
            indices: indices.into(),
            values: values.into(),
            minor_count: self.minor_count,
        })
    }

    /// Writes the canonical form of major vector `k`, and returns its length.
    fn canonicalize_vector(
        &self,
        k: usize,
        out_indices: &mut [u32],
        out_values: &mut [f64],
        keys: &mut Vec<u64>,
    ) -> usize {
        let (indices, values) = self.get_entries(k);
        // A key has the index in its high half and the position in its low half, so duplicates are summed in their
        // original order.
        keys.clear();
        keys.extend(
            indices
                .iter()
                .zip(0..)
                .map(|(&index, position)| u64::from(index) << 32 | position),
        );
        keys.sort_unstable();
        let mut len = 0;
        for duplicates in keys.chunk_by(|a, b| a >> 32 == b >> 32) {
            out_indices[len] = (duplicates[0] >> 32) as u32;
            out_values[len] = duplicates.iter().map(|&key| values[key as u32 as usize]).sum();
            len += 1;
        }
        len
    }

    /// The transpose of the selected `major` vectors, by a counting sort. Its indices are their positions in `major`.
    pub fn transpose(&self, major: IndexSet, runtime: &Runtime) -> Result<CompressedSparseMatrix<'static>> {
        let tasks = self.split_into_tasks(major);
        let mut indptr = allocate_zeroed::<usize>(self.minor_count + 1)?;
        for task in &tasks {
            runtime.check_interrupt()?;
            for k in major.slice(task.clone()).iter() {
                self.get_entries(k)
                    .0
                    .iter()
                    .for_each(|&index| indptr[index as usize + 1] += 1);
            }
        }
        for index in 0..self.minor_count {
            indptr[index + 1] += indptr[index];
        }
        let entry_count = indptr[self.minor_count];
        let mut indices = allocate_zeroed_in_parallel::<u32>(entry_count, runtime)?;
        let mut values = allocate_zeroed_in_parallel::<f64>(entry_count, runtime)?;
        // Each thread fills its own range of the output, so the result does not depend on the thread count.
        let entries_per_thread = entry_count.div_ceil(runtime.thread_count().min(tasks.len()).max(1));
        let (mut free_indices, mut free_values, mut start) = (&mut indices[..], &mut values[..], 0);
        let outputs = split_range(0..entry_count, entries_per_thread).map_while(|entries| {
            let end = if entries.end == entry_count {
                self.minor_count
            } else {
                indptr.partition_point(|&first| first < entries.end)
            };
            let minor = std::mem::replace(&mut start, end)..end;
            let entries = ..indptr[minor.end] - indptr[minor.start];
            Some((
                minor,
                free_indices.split_off_mut(entries)?,
                free_values.split_off_mut(entries)?,
            ))
        });
        runtime.map(outputs, |(minor, indices, values)| {
            let write_positions = indptr[minor.clone()]
                .iter()
                .map(|first| first - indptr[minor.start])
                .collect();
            self.scatter_transposed(major, minor, write_positions, (indices, values), runtime)
        })?;
        Ok(CompressedSparseMatrix {
            indptr,
            indices: indices.into(),
            values: values.into(),
            minor_count: major.len(),
        })
    }

    /// Writes each entry of the `major` vectors whose index lies in `minor` to the next write position of that index.
    fn scatter_transposed(
        &self,
        major: IndexSet,
        minor: Range<usize>,
        mut write_positions: Vec<usize>,
        (out_indices, out_values): (&mut [u32], &mut [f64]),
        runtime: &Runtime,
    ) -> Result<()> {
        /// Each long vector would write all over the output, so the output is filled in blocks that stay in cache.
        const BLOCK_ENTRY_COUNT: usize = 1 << 15;
        /// But each vector should contribute a few cache lines to each block.
        const MIN_BLOCK_ENTRIES_PER_VECTOR: usize = 32;
        let block_count =
            (out_indices.len() / BLOCK_ENTRY_COUNT.max(MIN_BLOCK_ENTRIES_PER_VECTOR * major.len())).max(1);
        let find_first_entry =
            |k: usize| self.indptr[k + 1] - self.find_entries(k, &(minor.start..self.minor_count)).0.len();
        let mut read_positions: Vec<usize> = major.iter().map(find_first_entry).collect();
        let (indices, values) = (&self.indices[..], &self.values[..]);
        let mut work_since_check = 0;
        for block in split_range(minor.clone(), minor.len().div_ceil(block_count)) {
            for (position, (read_position, k)) in read_positions.iter_mut().zip(major.iter()).enumerate() {
                let remaining = *read_position..self.indptr[k + 1];
                let entries = indices[remaining.clone()].iter().zip(&values[remaining.clone()]);
                for (&index, &value) in entries.take_while(|&(&index, _)| (index as usize) < block.end) {
                    let write_position = &mut write_positions[index as usize - minor.start];
                    out_indices[*write_position] = position as u32;
                    out_values[*write_position] = value;
                    *write_position += 1;
                    *read_position += 1;
                }
                work_since_check += *read_position - remaining.start + 1;
                if work_since_check > ENTRIES_PER_TASK {
                    runtime.check_interrupt()?;
                    work_since_check = 0;
                }
            }
        }
        Ok(())
    }
}
