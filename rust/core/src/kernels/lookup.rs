//! Gathers from and scatters to a table, through several lists of indices.
//!
//! An entry of the table holds `N` interleaved values, one for each of up to `N` vectors, so that one lookup serves them
//! all. `N` is 1 or a multiple of [`TILE_SIZE`]. The vectors themselves are rows of a matrix, and are transposed in
//! registers.

use super::transpose::{TILE_SIZE, Tile, TileKernel};
use super::{MatrixMut, MatrixRef, build_array, vectorize};

/// The lists that share one loop over a single vector. That saves loads of the vector, and hides the latency of
/// consecutive updates of the same entry.
const LISTS_PER_LOOP: usize = 4;

/// Binds `$lists` to consecutive arrays of the `$index_lists`, each cut to `$len`, and runs `$body` on each.
macro_rules! for_each_list_array {
    ($index_lists:expr, $len:expr, |$lists:ident| $body:expr) => {
        for group in $index_lists.chunks(LISTS_PER_LOOP) {
            for_each_list_array!(@match group, $len, $lists, $body, [a] [a b] [a b c] [a b c d]);
        }
    };
    (@match $group:expr, $len:expr, $lists:ident, $body:expr, $([$($list:ident)+])+) => {
        match *$group {
            $([$($list),+] => {
                let $lists = [$(&$list[..$len]),+];
                $body;
            })+
            _ => unreachable!("a chunk has 1 to {LISTS_PER_LOOP} lists"),
        }
    };
}

/// `sums[t][i] += table[list[i]][t]` for each of `index_lists`.
pub(crate) fn gather_add<const N: usize>(mut sums: MatrixMut, table: &[[f64; N]], index_lists: &[&[u32]]) {
    let len = sums.column_count;
    let tiled_len = if N == 1 { 0 } else { len / TILE_SIZE * TILE_SIZE };
    if tiled_len > 0 {
        TiledGather {
            sums: sums.reborrow(),
            table,
            index_lists,
        }
        .dispatch();
    }
    vectorize(
        #[inline(always)]
        move || {
            let (table, len) = (table, len);
            let first = if N == 1 { 0 } else { tiled_len };
            for t in 0..sums.row_count.min(N) {
                let sums = &mut sums.row(t)[..len];
                for_each_list_array!(index_lists, len, |lists| for i in first..len {
                    let mut sum = sums[i];
                    for k in 0..lists.len() {
                        sum += table[lists[k][i] as usize][t];
                    }
                    sums[i] = sum;
                });
            }
        },
    );
}

/// `table[get_offset(i) + list[i]][t] += values[t][i]` for each of `index_lists`. Further lanes receive unspecified values.
pub(crate) fn scatter_add<const N: usize>(
    table: &mut [[f64; N]],
    values: MatrixRef,
    index_lists: &[&[u32]],
    get_offset: impl Fn(usize) -> usize + Copy,
) {
    let len = values.column_count;
    let tiled_len = if N == 1 { 0 } else { len / TILE_SIZE * TILE_SIZE };
    if tiled_len > 0 {
        TiledScatter {
            table,
            values,
            index_lists,
            get_offset,
        }
        .dispatch();
    }
    vectorize(
        #[inline(always)]
        move || {
            // Local copies, since the compiler must assume that writes to the table change the captured values.
            let (table, get_offset, len) = (table, get_offset, len);
            let first = if N == 1 { 0 } else { tiled_len };
            for t in 0..values.row_count.min(N) {
                let values = &values.row(t)[..len];
                for_each_list_array!(index_lists, len, |lists| for i in first..len {
                    let (value, offset) = (values[i], get_offset(i));
                    for k in 0..lists.len() {
                        table[offset + lists[k][i] as usize][t] += value;
                    }
                });
            }
        },
    );
}

/// [`gather_add`] on the positions that fill tiles.
struct TiledGather<'a, const N: usize> {
    sums: MatrixMut<'a>,
    table: &'a [[f64; N]],
    index_lists: &'a [&'a [u32]],
}

impl<const N: usize> TileKernel for TiledGather<'_, N> {
    #[inline(always)]
    fn run(self, transpose_tile: impl Fn(Tile) -> Tile) {
        let Self {
            mut sums,
            table,
            index_lists,
        } = self;
        for tile_index in 0..sums.column_count / TILE_SIZE {
            let mut totals = [[0.0; N]; TILE_SIZE];
            for list in index_lists {
                let indices = list.as_chunks::<TILE_SIZE>().0[tile_index];
                for k in 0..TILE_SIZE {
                    totals[k] = add_lanes(totals[k], table[indices[k] as usize]);
                }
            }
            for part in 0..N / TILE_SIZE {
                let mut tile = [[0.0; TILE_SIZE]; TILE_SIZE];
                for k in 0..TILE_SIZE {
                    tile[k] = totals[k].as_chunks().0[part];
                }
                let tile = transpose_tile(tile);
                for k in 0..TILE_SIZE {
                    if part * TILE_SIZE + k < sums.row_count {
                        let sum = &mut sums.row(part * TILE_SIZE + k).as_chunks_mut().0[tile_index];
                        *sum = add_lanes(*sum, tile[k]);
                    }
                }
            }
        }
    }
}

/// [`scatter_add`] on the positions that fill tiles.
struct TiledScatter<'a, const N: usize, F> {
    table: &'a mut [[f64; N]],
    values: MatrixRef<'a>,
    index_lists: &'a [&'a [u32]],
    get_offset: F,
}

impl<const N: usize, F: Fn(usize) -> usize> TileKernel for TiledScatter<'_, N, F> {
    #[inline(always)]
    fn run(self, transpose_tile: impl Fn(Tile) -> Tile) {
        let Self {
            table,
            values,
            index_lists,
            get_offset,
        } = self;
        let tile_count = values.column_count / TILE_SIZE;
        let mut vectors: [&[[f64; TILE_SIZE]]; N] = [&[]; N];
        for t in 0..N {
            vectors[t] = &values.row(t.min(values.row_count - 1)).as_chunks().0[..tile_count];
        }
        for tile_index in 0..tile_count {
            let mut terms = [[0.0; N]; TILE_SIZE];
            for part in 0..N / TILE_SIZE {
                let mut tile = [[0.0; TILE_SIZE]; TILE_SIZE];
                for k in 0..TILE_SIZE {
                    tile[k] = vectors[part * TILE_SIZE + k][tile_index];
                }
                let tile = transpose_tile(tile);
                for k in 0..TILE_SIZE {
                    terms[k].as_chunks_mut().0[part] = tile[k];
                }
            }
            for list in index_lists {
                let indices = list.as_chunks::<TILE_SIZE>().0[tile_index];
                for k in 0..TILE_SIZE {
                    let entry = &mut table[get_offset(tile_index * TILE_SIZE + k) + indices[k] as usize];
                    *entry = add_lanes(*entry, terms[k]);
                }
            }
        }
    }
}

#[inline(always)]
fn add_lanes<const N: usize>(a: [f64; N], b: [f64; N]) -> [f64; N] {
    build_array(|k| a[k] + b[k])
}
