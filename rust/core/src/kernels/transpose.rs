//! Out-of-place matrix transposition by 4 x 4 tiles.

use super::{MatrixMut, MatrixRef, split_range};

pub(super) const TILE_SIZE: usize = 4;
pub(super) type Tile = [[f64; TILE_SIZE]; TILE_SIZE];

/// A loop that transposes tiles in registers. Its method must be `#[inline(always)]`.
pub(super) trait TileKernel: Sized {
    fn run(self, transpose_tile: impl Fn(Tile) -> Tile);

    /// Runs the loop with the shuffles of the instruction set in use.
    fn dispatch(self) {
        // The compiler does not generate these shuffles, and `pulp` has no portable ones that preserve the lane order.
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = match super::dispatch::get_arch() {
            pulp::Arch::V4(simd) => Some(*simd),
            pulp::Arch::V3(simd) => Some(simd),
            _ => None,
        } {
            return simd.vectorize(
                #[inline(always)]
                move || {
                    self.run(
                        #[inline(always)]
                        |tile| transpose_tile_avx(simd, tile),
                    );
                },
            );
        }
        self.run(|tile| std::array::from_fn(|k| tile.map(|row| row[k])));
    }
}

/// `out = source'`.
pub(crate) fn transpose(out: MatrixMut, source: MatrixRef) {
    struct Kernel<'a>(MatrixRef<'a>, MatrixMut<'a>);
    impl TileKernel for Kernel<'_> {
        #[inline(always)]
        fn run(self, transpose_tile: impl Fn(Tile) -> Tile) {
            transpose_by_tiles(self.0, self.1, transpose_tile);
        }
    }
    assert_eq!(
        (source.row_count, source.column_count),
        (out.column_count, out.row_count)
    );
    Kernel(source, out).dispatch();
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn transpose_tile_avx(pulp::x86::V3 { avx, .. }: pulp::x86::V3, tile: Tile) -> Tile {
    let [a, b, c, d] = pulp::cast(tile);
    let even = [avx._mm256_unpacklo_pd(a, b), avx._mm256_unpacklo_pd(c, d)];
    let odd = [avx._mm256_unpackhi_pd(a, b), avx._mm256_unpackhi_pd(c, d)];
    pulp::cast([
        avx._mm256_permute2f128_pd::<0x20>(even[0], even[1]),
        avx._mm256_permute2f128_pd::<0x20>(odd[0], odd[1]),
        avx._mm256_permute2f128_pd::<0x31>(even[0], even[1]),
        avx._mm256_permute2f128_pd::<0x31>(odd[0], odd[1]),
    ])
}

#[inline(always)]
fn transpose_by_tiles(source: MatrixRef, mut out: MatrixMut, transpose_tile: impl Fn(Tile) -> Tile) {
    /// Source rows that are read together, so that whole cache lines are written.
    const PANEL_ROW_COUNT: usize = 4 * TILE_SIZE;
    let tiled_row_count = source.row_count / TILE_SIZE * TILE_SIZE;
    let tiled_column_count = source.column_count / TILE_SIZE * TILE_SIZE;
    let out_stride = out.stride;
    for panel in split_range(0..tiled_row_count, PANEL_ROW_COUNT) {
        for j in (0..tiled_column_count).step_by(TILE_SIZE) {
            for i in panel.clone().step_by(TILE_SIZE) {
                let input = &source.data[i * source.stride + j..][..3 * source.stride + TILE_SIZE];
                let mut tile = [[0.0; TILE_SIZE]; TILE_SIZE];
                for k in 0..TILE_SIZE {
                    tile[k] = input[k * source.stride..][..TILE_SIZE].as_chunks().0[0];
                }
                let tile = transpose_tile(tile);
                let output = &mut out.data[j * out_stride + i..][..3 * out_stride + TILE_SIZE];
                for k in 0..TILE_SIZE {
                    output[k * out_stride..][..TILE_SIZE].as_chunks_mut().0[0] = tile[k];
                }
            }
        }
    }
    for i in 0..source.row_count {
        let first_column = if i < tiled_row_count {
            tiled_column_count
        } else {
            0
        };
        for j in first_column..source.column_count {
            out.row(j)[i] = source.row(i)[j];
        }
    }
}
