//! One categorical column: its codes, read in place, and the rows of each level.

use std::ops::Range;

use crate::design::chunks::{find_overlapping_chunks, number_chunk_rows};
use crate::error::ensure;
use crate::kernels::{IndexSet, SparseVector, StridedArray, allocate_zeroed, split_range, vectorize};
use crate::{Result, Runtime};

/// The rows that a loop over a whole column decodes at once.
const BLOCK_ROW_COUNT: usize = 4096;

/// A column of codes. A row without a level is decoded as `level_count`.
#[derive(Debug, Clone)]
pub struct CategoricalColumn<'a> {
    chunks: Vec<StridedArray<'a>>,
    tables: Vec<LevelTable<'a>>,
    level_count: usize,
    row_count: usize,
}

/// The level of each code of one chunk, or -1 for none.
#[derive(Debug, Clone, Copy)]
struct LevelTable<'a> {
    levels: &'a [i32],
    /// Whether every code is decoded as itself.
    is_identity: bool,
}

impl<'a> LevelTable<'a> {
    fn new(levels: &'a [i32], level_count: usize) -> Result<Self> {
        ensure!(
            levels
                .iter()
                .all(|&level| level == -1 || (level as usize) < level_count),
            "the entries of a level table must be -1 or below the level count, {level_count}"
        );
        let mut decoded = levels
            .iter()
            .map(|&level| (level as usize).min(level_count))
            .enumerate();
        Ok(Self {
            levels,
            is_identity: decoded.all(|(code, level)| code == level),
        })
    }
}

impl<'a> CategoricalColumn<'a> {
    /// A column whose rows have the level `table[code]`, or none if that is -1. Each of `chunks` has its own of `tables`.
    /// The code -1 selects the last entry.
    pub fn new(mut chunks: Vec<StridedArray<'a>>, tables: &[&'a [i32]], level_count: usize) -> Result<Self> {
        ensure!(
            tables.len() == chunks.len(),
            "expected {} level tables, one per chunk; got {}",
            chunks.len(),
            tables.len()
        );
        ensure!(
            i32::try_from(level_count).is_ok(),
            "a column can have at most {} levels; got {level_count}",
            i32::MAX
        );
        let row_count = number_chunk_rows(&mut chunks)?;
        let mut level_tables: Vec<LevelTable> = Vec::new();
        for (chunk, &levels) in chunks.iter().zip(tables) {
            check_codes(chunk, levels.len())?;
            level_tables.push(match level_tables.last() {
                Some(&previous) if std::ptr::eq(previous.levels, levels) => previous,
                _ => LevelTable::new(levels, level_count)?,
            });
        }
        Ok(Self {
            chunks,
            tables: level_tables,
            level_count,
            row_count,
        })
    }

    pub(super) fn row_count(&self) -> usize {
        self.row_count
    }

    pub(super) fn level_count(&self) -> usize {
        self.level_count
    }

    pub(super) fn byte_count(&self) -> usize {
        self.chunks
            .iter()
            .map(|chunk| chunk.shape().0 * chunk.element_size())
            .sum()
    }

    /// Writes the level of each of `rows` to `levels`.
    pub(super) fn decode(&self, rows: IndexSet, levels: &mut [u32]) {
        for (k, positions) in find_overlapping_chunks(&self.chunks, rows) {
            let (table, levels) = (self.tables[k], &mut levels[positions.clone()]);
            self.chunks[k].read_codes(rows.slice(positions), table.levels.len() as u32 - 1, levels);
            if !table.is_identity {
                for level in levels {
                    *level = (table.levels[*level as usize] as u32).min(self.level_count as u32);
                }
            }
        }
    }

    /// Calls `visit(rows, levels)` on consecutive blocks of all rows.
    pub(super) fn for_each_block(&self, mut visit: impl FnMut(Range<usize>, &[u32])) {
        let mut buffer = vec![0; BLOCK_ROW_COUNT.min(self.row_count)];
        for rows in split_range(0..self.row_count, BLOCK_ROW_COUNT) {
            let levels = &mut buffer[..rows.len()];
            self.decode(rows.clone().into(), levels);
            visit(rows, levels);
        }
    }
}

/// Checks that `codes` is a vector of integers that are -1 or an index into a table of `table_len` entries.
fn check_codes(codes: &StridedArray, table_len: usize) -> Result<()> {
    let (row_count, column_count) = codes.shape();
    ensure!(
        column_count == 1 && i32::try_from(table_len).is_ok(),
        "expected a vector of codes and at most {} table entries; got shape {:?} and {table_len}",
        i32::MAX,
        codes.shape()
    );
    let mut buffer = vec![0; BLOCK_ROW_COUNT.min(row_count)];
    for rows in split_range(codes.row_range(), BLOCK_ROW_COUNT) {
        let block = &mut buffer[..rows.len()];
        codes.read_codes(rows.clone().into(), u32::MAX, block);
        let max_successor = vectorize(
            #[inline(always)]
            || block.iter().fold(1, |max, code| code.wrapping_add(1).max(max)),
        );
        ensure!(
            max_successor as usize <= table_len,
            "categorical codes must be integers from -1 to {}; rows {rows:?} contain another value",
            table_len as isize - 1
        );
    }
    Ok(())
}

/// How often `codes` selects each entry of a table of `table_len` entries, as in [`CategoricalColumn::new`].
pub fn count_codes(codes: &StridedArray, table_len: usize) -> Result<Vec<i64>> {
    /// Consecutive rows use separate counters, so that equal codes do not wait for each other's store.
    const COUNTER_COUNT: usize = 4;
    check_codes(codes, table_len)?;
    let mut counters: Vec<[i64; COUNTER_COUNT]> = allocate_zeroed(table_len)?;
    let mut buffer = vec![0; BLOCK_ROW_COUNT];
    for rows in split_range(codes.row_range(), BLOCK_ROW_COUNT) {
        let block = &mut buffer[..rows.len()];
        codes.read_codes(rows.into(), table_len as u32 - 1, block);
        let (groups, remainder) = block.as_chunks::<COUNTER_COUNT>();
        for group in groups {
            (0..COUNTER_COUNT).for_each(|k| counters[group[k] as usize][k] += 1);
        }
        for &code in remainder {
            counters[code as usize][0] += 1;
        }
    }
    Ok(counters.iter().map(|counts| counts.iter().sum()).collect())
}

/// The indicators of one categorical column in CSC form, without their values.
#[derive(Debug, Clone)]
pub(super) struct RowsByLevel {
    indptr: Vec<usize>,
    /// Invariant: each is below the length of this vector, which is the row count.
    rows: Vec<u32>,
}

impl RowsByLevel {
    /// A counting sort of the rows.
    pub fn new(column: &CategoricalColumn, runtime: &Runtime) -> Result<Self> {
        // Entry `level + 1` is first the start of `level`, and advances to its end as the rows are written.
        let mut indptr: Vec<usize> = allocate_zeroed(column.level_count + 3)?;
        column.for_each_block(|_, levels| levels.iter().for_each(|&level| indptr[level as usize + 2] += 1));
        for level in 1..indptr.len() {
            indptr[level] += indptr[level - 1];
        }
        runtime.check_interrupt()?;
        let mut rows = allocate_zeroed(column.row_count)?;
        column.for_each_block(|block, levels| {
            for (row, &level) in block.zip(levels) {
                let next = &mut indptr[level as usize + 1];
                rows[*next] = row as u32;
                *next += 1;
            }
        });
        indptr.truncate(column.level_count + 1);
        Ok(Self { indptr, rows })
    }

    /// The number of rows of the most frequent level.
    pub fn find_max_row_count(&self) -> usize {
        self.indptr
            .array_windows()
            .map(|[start, end]| end - start)
            .max()
            .unwrap_or(0)
    }

    /// The indicator of `level`. `ones` has at least [`Self::find_max_row_count`] entries.
    pub fn get_indicator<'s>(&'s self, level: usize, ones: &'s [f64]) -> SparseVector<'s> {
        let rows = &self.rows[self.indptr[level]..self.indptr[level + 1]];
        // SAFETY: by the invariant of `self.rows`.
        unsafe { SparseVector::new((rows, &ones[..rows.len()]), self.rows.len()) }
    }
}
