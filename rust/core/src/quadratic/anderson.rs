//! Anderson acceleration of block coordinate descent (Bertrand and Massias, 2021).
//!
//! Near the optimum, a sweep is an affine map. So of all affine combinations of the last iterates, the one whose steps
//! combine to the shortest vector is nearest to the fixed point. It is accepted only if it lowers the objective.

use super::cholesky::{FactorColumn, UpdatableCholesky};
use super::iterate::Iterate;
use super::model::QuadraticModel;
use crate::cost_model::quadratic::ANDERSON_SWEEP_COUNT;
use crate::kernels::dot;
use crate::linalg::{build_matrix, zip2_in_place};
use crate::penalty::Penalty;
use crate::{Method, Result, Runtime};

/// The coefficients before each sweep since the last extrapolation.
#[derive(Default)]
pub(super) struct AndersonHistory {
    iterates: Vec<Vec<f64>>,
}

impl AndersonHistory {
    pub fn clear(&mut self) {
        self.iterates.clear();
    }

    /// Records `iterate` before a sweep, after extrapolating it if the history is full. Returns whether it moved.
    pub fn advance<M: QuadraticModel, P: Penalty>(
        &mut self,
        iterate: &mut Iterate<M, P>,
        runtime: &Runtime,
    ) -> Result<bool> {
        let mut has_moved = false;
        if self.iterates.len() == ANDERSON_SWEEP_COUNT {
            runtime.methods().record(Method::AndersonAcceleration);
            self.iterates.push(iterate.coef.clone());
            if let Some(candidate) = self.extrapolate(iterate, runtime)? {
                has_moved = iterate.try_candidate(candidate, 0.0);
            }
            self.clear();
        }
        self.iterates.push(iterate.coef.clone());
        Ok(has_moved)
    }

    /// The feasible combination, in which the groups at a breakpoint stay there; `None` if no sweep has moved.
    fn extrapolate<M: QuadraticModel, P: Penalty>(
        &self,
        iterate: &Iterate<M, P>,
        runtime: &Runtime,
    ) -> Result<Option<Vec<f64>>> {
        let Some(change) = compute_anderson_change(&self.iterates, &iterate.column_norms, runtime)? else {
            return Ok(None);
        };
        let mut candidate = iterate.coef.clone();
        for group in iterate.find_free_groups() {
            for position in iterate.iterate_positions(group) {
                candidate[position] = iterate.terms[group].project(candidate[position] + change[position]);
            }
        }
        Ok(Some(candidate))
    }
}

/// The extrapolation of `iterates` minus the last of them; `None` if they are all equal. Steps are measured after scaling
/// entry `k` by `norms[k % norms.len()]`.
pub(super) fn compute_anderson_change(
    iterates: &[Vec<f64>],
    norms: &[f64],
    runtime: &Runtime,
) -> Result<Option<Vec<f64>>> {
    let Some(last) = iterates.last().filter(|last| !last.is_empty()) else {
        return Ok(None);
    };
    let compute_step = |[from, to]: &[Vec<f64>; 2]| {
        let mut step = to.clone();
        for (step, from) in step.chunks_mut(norms.len()).zip(from.chunks(norms.len())) {
            zip2_in_place(step, from, norms, |to, from, norm| (to - from) * norm);
        }
        step
    };
    let steps: Vec<Vec<f64>> = iterates.array_windows().map(compute_step).collect();
    let gram = build_matrix(steps.len(), steps.len(), |i, j| dot(&steps[i], &steps[j]))?;
    // If the steps are dependent, the latest are kept.
    let columns: Vec<FactorColumn> = (0..steps.len())
        .rev()
        .map(|index| FactorColumn { index, l2: 0.0 })
        .collect();
    let cholesky = UpdatableCholesky::factorize(gram.view(), &columns, runtime)?;
    let mut weights = vec![1.0; cholesky.len()];
    cholesky.solve(&mut weights);
    let total: f64 = weights.iter().sum();
    if !total.is_normal() {
        return Ok(None);
    }
    // The weights are large and of either sign, so they multiply the differences from the last iterate.
    let mut change = vec![0.0; last.len()];
    for (column, weight) in cholesky.columns().iter().zip(weights) {
        let weight = weight / total;
        zip2_in_place(&mut change, &iterates[column.index + 1], last, |sum, w, last| {
            sum + weight * (w - last)
        });
    }
    Ok(Some(change))
}
