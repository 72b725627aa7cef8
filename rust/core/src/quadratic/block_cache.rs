//! The Hessian blocks of groups of several columns. Each is decomposed once, when its group first becomes non-zero.

use super::hessian::Hessian;
use crate::cost_model::quadratic::MIN_STRUCTURED_BLOCK_SIZE;
use crate::kernels::{dot, norm};
use crate::linalg::{map_in_place, zip_in_place};
use crate::penalty::{BlockHessian, ColumnGroups, Member};
use crate::random::hash_to_uniform;
use crate::tolerances::DOCUMENTED_ACCURACY;
use crate::{Method, Result, Runtime};

/// Blocks are stored by the id of their group, so they stay valid when the columns of the subproblem change.
#[derive(Default)]
pub(super) struct BlockCache {
    blocks: Vec<Option<Box<BlockHessian>>>,
}

impl BlockCache {
    /// The block of `group`, for its scaled coefficients. `column_norms` are the square roots of the diagonal of `hessian`.
    #[inline]
    pub fn get_or_compute(
        &mut self,
        groups: &ColumnGroups,
        group: usize,
        hessian: Hessian,
        column_norms: &[f64],
        runtime: &Runtime,
    ) -> Result<&BlockHessian> {
        let id = groups.get_id(group) as usize;
        if id >= self.blocks.len() {
            self.blocks.resize_with(id + 1, || None);
        }
        Ok(match &mut self.blocks[id] {
            Some(block) => block,
            empty => empty.insert(Box::new(decompose_block(
                groups.get_members(group),
                hessian,
                column_norms,
                runtime,
            )?)),
        })
    }
}

fn decompose_block(
    members: &[Member],
    hessian: Hessian,
    column_norms: &[f64],
    runtime: &Runtime,
) -> Result<BlockHessian> {
    let (size, indices): (_, Vec<usize>) =
        (members.len(), members.iter().map(|member| member.index).collect());
    let scales: Vec<f64> = members.iter().map(|member| member.scale).collect();
    let norms: Vec<f64> = indices.iter().map(|&index| column_norms[index]).collect();
    if runtime
        .methods()
        .select(Method::OneHotBlocks, size >= MIN_STRUCTURED_BLOCK_SIZE)
        && let Some(mut rank_one) =
            find_rank_one_term(&norms, |x| hessian.multiply_block(&indices, x, runtime))?
    {
        runtime.methods().record(Method::OneHotBlocks);
        zip_in_place(&mut rank_one, &scales, |u, scale| u / scale);
        let diagonal = (0..size)
            .map(|k| (norms[k] / scales[k]).powi(2) + rank_one[k].powi(2))
            .collect();
        return Ok(BlockHessian::from_diagonal_minus_rank_one(diagonal, rank_one));
    }
    runtime.ensure_memory(
        (4 * size * size * size_of::<f64>()) as f64,
        "the eigendecomposition of a group's Gram matrix",
        "use smaller feature_groups",
    )?;
    let mut block = hessian.compute_block(&indices, runtime)?;
    for (row, row_scale) in block.rows_mut().zip(&scales) {
        zip_in_place(row, &scales, |entry, scale| entry / row_scale / scale);
    }
    BlockHessian::from_matrix(block.view(), runtime)
}

/// A vector `u` such that the off-diagonal entries of a matrix are `-u_i u_j`, if there is one. That holds for centered
/// columns with disjoint supports. Two columns of the matrix determine `u`, and a product with a random vector verifies it.
fn find_rank_one_term(
    norms: &[f64],
    multiply: impl Fn(&[f64]) -> Result<Vec<f64>>,
) -> Result<Option<Vec<f64>>> {
    let mut order: Vec<usize> = (0..norms.len()).collect();
    order.sort_by(|&i, &j| norms[j].total_cmp(&norms[i]));
    let [a, b, c, ..] = order[..] else {
        return Ok(None);
    };
    let compute_column =
        |j: usize| multiply(&(0..norms.len()).map(|i| f64::from(i == j)).collect::<Vec<_>>());
    let (mut u, other_column) = (compute_column(a)?, compute_column(b)?);
    let u_a = (-u[b] * (u[c] / other_column[c])).sqrt();
    if u_a > 0.0 && u_a.is_finite() {
        map_in_place(&mut u, |entry| entry / -u_a);
        u[a] = u_a;
    } else {
        u.fill(0.0);
    }
    let x: Vec<f64> = norms
        .iter()
        .enumerate()
        .map(|(k, norm)| hash_to_uniform(k) / norm)
        .collect();
    let (product, inner_product) = (multiply(&x)?, dot(&u, &x));
    let errors = (0..norms.len())
        .map(|k| (product[k] - norms[k].powi(2) * x[k] + u[k] * (inner_product - u[k] * x[k])) / norms[k]);
    Ok((norm(errors) <= DOCUMENTED_ACCURACY * (norms.len() as f64).sqrt()).then_some(u))
}
