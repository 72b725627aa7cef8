//! One point of a least-squares path. It is stored by column, so it stays valid when the working set changes.

use crate::Solution;
use crate::cost_model::path::MAX_UNDECIDED_COLUMN_COUNT;
use crate::kernels::MatrixRef;
use crate::path::point::PathPoint;
use crate::penalty::{ColumnPenalties, INFINITE_ALPHA, compute_norms_over_tasks};
use crate::quadratic::{ColumnSet, SolveReport, Termination};
use crate::tolerances::KKT_CHECK_ROUNDING_COUNT;

pub(super) type GaussianPoint = PathPoint<GaussianSolution>;

#[derive(Clone, Default)]
pub(super) struct GaussianSolution {
    /// One for each task, all on the same columns. It is empty until the point has coefficients.
    pub tasks: Vec<Solution>,
    /// Whether sweeps left the point unfinished after they had cost as much as a Gram matrix.
    pub were_sweeps_slow: bool,
}

impl GaussianPoint {
    /// The projection of the initial coefficients, which have one row for each task, or else of zero.
    pub fn from_start(start: Option<MatrixRef>, task_count: usize, penalties: ColumnPenalties) -> Self {
        let tasks = 0..task_count;
        let compute_initial_value = |task: usize, column: u32| {
            penalties
                .get_term(column as usize)
                .project(start.map_or(0.0, |start| start.row(task)[column as usize]))
        };
        let is_nonzero = |&column: &u32| {
            tasks
                .clone()
                .any(|task| compute_initial_value(task, column) != 0.0)
        };
        let support: Vec<u32> = match start {
            Some(start) => (0..start.column_count() as u32).filter(is_nonzero).collect(),
            None => penalties
                .factors
                .find_columns_with_zero_infeasible()
                .map(|column| column as u32)
                .filter(is_nonzero)
                .collect(),
        };
        let build_solution = |task: usize| Solution {
            values: support
                .iter()
                .map(|&column| compute_initial_value(task, column))
                .collect(),
            columns: support.clone(),
            ..Solution::default()
        };
        let mut point = Self::new(INFINITE_ALPHA, false);
        point.solution.tasks = tasks.clone().map(build_solution).collect();
        point
    }

    pub fn has_coefficients(&self) -> bool {
        !self.solution.tasks.is_empty()
    }

    pub fn support(&self) -> &[u32] {
        self.solution
            .tasks
            .first()
            .map_or(&[], |solution| &solution.columns)
    }

    /// The task-major coefficients on `columns`, which must contain the support.
    pub fn gather_coefficients(&self, columns: &ColumnSet) -> Vec<f64> {
        let mut coef = vec![0.0; columns.len() * self.solution.tasks.len()];
        for (task, solution) in self.solution.tasks.iter().enumerate() {
            for (&column, &value) in solution.columns.iter().zip(&solution.values) {
                let index = columns
                    .find_index(column)
                    .expect("the support of a point in use is never evicted");
                coef[task * columns.len() + index] = value;
            }
        }
        coef
    }

    /// Takes the result of a solve on `columns`. `order` lists their indices by ascending column.
    pub fn store_report(
        &mut self,
        report: &SolveReport,
        columns: &ColumnSet,
        order: &[usize],
        max_iterations: usize,
    ) {
        let task_count = report.squared_residuals.len();
        let norms = compute_norms_over_tasks(MatrixRef::new(&report.coef, task_count));
        let support: Vec<usize> = order
            .iter()
            .copied()
            .filter(|&index| norms[index] != 0.0)
            .collect();
        let earlier_iteration_count = self
            .solution
            .tasks
            .first()
            .map_or(0, |solution| solution.iteration_count);
        let build_solution = |(task, &loss): (usize, &f64)| Solution {
            columns: support.iter().map(|&index| columns.columns()[index]).collect(),
            values: support
                .iter()
                .map(|&index| report.coef[task * columns.len() + index])
                .collect(),
            gap: report.duality_gap,
            loss,
            iteration_count: (earlier_iteration_count + report.iteration_count).min(max_iterations),
            status: report.termination.status(),
        };
        self.solution.tasks = report
            .squared_residuals
            .iter()
            .enumerate()
            .map(build_solution)
            .collect();
        self.is_unfinished = matches!(report.termination, Termination::SweepBudgetExhausted { .. });
        self.solution.were_sweeps_slow =
            report.termination == Termination::SweepBudgetExhausted { is_slow: true };
        // While the working set is small, columns that rounding leaves undecided join it, since only a solve can tell whether
        // they matter.
        let sign = if columns.len() < MAX_UNDECIDED_COLUMN_COUNT {
            -1.0
        } else {
            1.0
        };
        self.kkt_tolerance = sign * KKT_CHECK_ROUNDING_COUNT * report.gradient_rounding;
        self.gradient_rounding = report.gradient_rounding;
    }

    /// Removes the solution of one task, drops the zeros that its groups may hold, and adds the `extra_entries`.
    pub fn take_solution(&mut self, task: usize, extra_entries: &[(u32, f64)]) -> Solution {
        let mut solution = std::mem::take(&mut self.solution.tasks[task]);
        if !extra_entries.is_empty() || solution.values.contains(&0.0) {
            let nonzeros = solution
                .columns
                .into_iter()
                .zip(solution.values)
                .filter(|entry| entry.1 != 0.0);
            let mut entries: Vec<(u32, f64)> = nonzeros.chain(extra_entries.iter().copied()).collect();
            entries.sort_by_key(|entry| entry.0);
            (solution.columns, solution.values) = entries.into_iter().unzip();
        }
        solution
    }
}
