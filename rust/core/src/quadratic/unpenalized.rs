//! The columns without penalty or bounds. The duality gap is finite only if their gradient is zero, which sweeps approach
//! but never reach, so they are solved as one block.

use super::cholesky::{FactorColumn, UpdatableCholesky};
use super::hessian::Hessian;
use super::iterate::Iterate;
use super::model::QuadraticModel;
use crate::penalty::Penalty;
use crate::tolerances::MAX_EXACT_SUPPORT_SIZE;
use crate::{Result, Runtime};

pub(super) struct UnpenalizedBlock {
    /// The independent ones among those columns, in the order of `cholesky`.
    indices: Vec<usize>,
    cholesky: UpdatableCholesky,
}

impl UnpenalizedBlock {
    pub fn new<M: QuadraticModel, P: Penalty>(
        iterate: &Iterate<M, P>,
        hessian: Hessian,
        runtime: &Runtime,
    ) -> Result<Self> {
        let indices: Vec<usize> = (0..iterate.group_count())
            .filter(|&group| !iterate.terms[group].is_penalized() && !iterate.terms[group].has_bounds())
            .flat_map(|group| iterate.penalty.iterate_members(group))
            .map(|member| member.index)
            .take(MAX_EXACT_SUPPORT_SIZE)
            .collect();
        let columns: Vec<FactorColumn> = (0..indices.len())
            .map(|index| FactorColumn { index, l2: 0.0 })
            .collect();
        let cholesky = UpdatableCholesky::factorize(
            hessian.compute_block(&indices, runtime)?.view(),
            &columns,
            runtime,
        )?;
        Ok(Self {
            indices: cholesky
                .columns()
                .iter()
                .map(|column| indices[column.index])
                .collect(),
            cholesky,
        })
    }

    pub fn compute_min_relative_pivot(&self) -> f64 {
        self.cholesky.compute_min_relative_pivot()
    }

    pub fn minimize<M: QuadraticModel, P: Penalty>(&self, iterate: &mut Iterate<M, P>) {
        for task in 0..iterate.task_count() {
            let mut step: Vec<f64> = self
                .indices
                .iter()
                .map(|&index| iterate.model.compute_negative_gradient(task, index))
                .collect();
            self.cholesky.solve(&mut step);
            for (&index, change) in self.indices.iter().zip(step) {
                iterate.set_coefficient(
                    task,
                    index,
                    iterate.coef[task * iterate.column_count() + index] + change,
                );
            }
        }
    }
}
