//! The proximal Newton step without a Hessian matrix: truncated conjugate gradients on one face of the penalty at a time
//! (Moré and Toraldo, 1991; Lin, Weng and Keerthi, 2008).
//!
//! The *face* holds the coefficients that are free or violate their KKT condition, each in the interval where its penalty
//! is smooth. Conjugate gradients minimize the quadratic model on it without the limits of the intervals, and the step is
//! then projected onto them, and minimized again over the rest if that spoils it. Without an L1 term or bounds, this is Newton-CG.

use std::sync::{Arc, Mutex};

use super::objective::GlmObjective;
use super::preconditioner::Preconditioner;
use super::rows::{ColumnMoments, HessianOperator, QuantizedRows};
use super::secants::subtract;
use super::softmax::{is_smooth, list_smooth_columns};
use super::source::Source;
use super::step::StepRequest;
use crate::cost_model::large_glm::{CgPlan, plan_newton_cg};
use crate::kernels::{Matrix, axpy, dot};
use crate::linalg::{CgState, CholeskyFactor, compute_scaled_max_norm, map_in_place, zip2_in_place};
use crate::penalty::ScalarPenalty;
use crate::runtime::lock;
use crate::tolerances::glm::{MIN_RELATIVE_CURVATURE, SUFFICIENT_DECREASE};
use crate::{Method, Result, Runtime};

/// What the steps of one path share.
pub(super) struct CgContext {
    plan: CgPlan,
    /// The copy of X that products may read.
    pub quantized_rows: Option<Arc<QuantizedRows>>,
    history: Mutex<History>,
}

#[derive(Clone, Default)]
struct History {
    /// The last column moments that were computed from curvatures, and the products since then.
    moments: Option<ColumnMoments>,
    products_since_moments: usize,
    /// The violation before the last step at the current alpha, and the steps there that have failed to halve it.
    last_violation: Option<f64>,
    slow_step_count: usize,
    blocks: Option<Arc<[CholeskyFactor]>>,
    /// The products that new blocks would have saved since the last ones.
    avoidable_product_count: usize,
    /// The products and the steps at the current alpha.
    product_count: usize,
    step_count: usize,
    /// Whether a step has ended at its limit of products, or the steps are too many.
    needs_matrix: bool,
}

impl History {
    /// Records the `violation` before a step. Returns whether so many steps have been slow that approximations are suspected:
    /// the rounding of a 16-bit copy of X, or an old diagonal.
    fn start_step(&mut self, violation: f64) -> bool {
        const MAX_SLOW_STEP_COUNT: usize = 4;
        let last_violation = self.last_violation.replace(violation);
        self.slow_step_count += usize::from(last_violation.is_some_and(|last| violation > 0.5 * last));
        self.slow_step_count > MAX_SLOW_STEP_COUNT
    }

    /// Counts the products of `model`. `is_bounded` says that the penalty keeps all coefficients finite.
    fn finish_step(&mut self, model: &Model, is_bounded: bool) {
        /// With exact blocks, a step would still take this many products.
        const UNAVOIDABLE_PRODUCT_COUNT: usize = 4;
        /// The steps at one alpha that leave enough of the default `max_iter` for Hessian matrices. They take over sooner if
        /// projections fail, or if there may be separation, which only an exact step can confirm.
        const MAX_STEP_COUNT: usize = 35;
        const MAX_SUSPECT_STEP_COUNT: usize = 12;
        self.product_count += model.product_count;
        self.products_since_moments += model.product_count;
        self.avoidable_product_count += model.product_count.saturating_sub(UNAVOIDABLE_PRODUCT_COUNT);
        self.step_count += 1;
        let max_step_count = if is_bounded && !model.has_backtracked {
            MAX_STEP_COUNT
        } else {
            MAX_SUSPECT_STEP_COUNT
        };
        self.needs_matrix =
            model.product_count >= model.max_product_count || self.step_count >= max_step_count;
    }
}

impl CgContext {
    /// `None` if the `alphas` of `objective` need Hessian matrices, or are faster with them.
    pub fn select(
        source: &Source,
        objective: &GlmObjective,
        alphas: &[f64],
        runtime: &Runtime,
    ) -> Option<Self> {
        let is_ridge_term =
            |term: &ScalarPenalty| term.lower == term.upper || (term.l1 == 0.0 && term.l2 > 0.0);
        let is_ridge = alphas[alphas.len() - 1] > 0.0 && objective.unit_terms.iter().all(is_ridge_term);
        let plan = plan_newton_cg(
            source.shape,
            objective.columns.len(),
            alphas.len(),
            source.set_weights.len(),
            is_ridge,
        );
        let is_applicable = !source.shape.is_external && objective.len() > 0 && !objective.has_groups();
        (is_applicable && runtime.methods().select(Method::GlmNewtonCg, plan.is_preferred)).then(|| Self {
            plan,
            quantized_rows: None,
            history: Mutex::default(),
        })
    }

    pub fn prefers_quantized_rows(&self) -> bool {
        self.plan.is_quantized
    }

    pub fn start_alpha(&self) {
        let mut history = lock(&self.history);
        (history.product_count, history.step_count) = (0, 0);
        (history.last_violation, history.slow_step_count) = (None, 0);
    }

    /// Whether Hessian matrices should take over.
    pub fn prefers_matrices(&self) -> bool {
        let history = lock(&self.history);
        self.plan.has_fallback && (history.needs_matrix || history.product_count >= self.plan.product_budget)
    }
}

/// The curvatures of the rows at one iterate.
pub(super) struct CgSystem {
    pub curvatures: Matrix,
    pub context: Arc<CgContext>,
}

impl CgSystem {
    /// A coefficient vector that lowers the model, by more the nearer the start is to the optimum.
    pub fn solve(
        &self,
        objective: &GlmObjective,
        request: &StepRequest,
        runtime: &Runtime,
    ) -> Result<Vec<f64>> {
        /// Each further face corrects a poor projection onto the last.
        const MAX_FACE_COUNT: usize = 8;
        let (source, plan, mut coef) = (request.source, self.context.plan, request.start.to_vec());
        // A gradient that meets the target may still belong to a diverging coefficient, which only a step reveals.
        let is_bounded = request
            .terms
            .iter()
            .all(|term| term.is_penalized() || term.lower == term.upper);
        let target = if is_bounded { request.target } else { 0.0 };
        let Some(partition) = source
            .evaluator
            .as_partition()
            .filter(|_| request.violation > target)
        else {
            return Ok(coef);
        };
        runtime.methods().record(Method::GlmNewtonCg);
        // The lock is not held during the solve, in which this thread may run other tasks.
        let mut history = lock(&self.context.history).clone();
        let is_slow = history.start_step(request.violation);
        let quantized_rows = self
            .context
            .quantized_rows
            .as_deref()
            .filter(|_| is_bounded && !is_slow);
        let operator = HessianOperator::new(
            partition,
            &objective.columns,
            &source.shift,
            &self.curvatures,
            quantized_rows,
        );
        if is_slow || history.products_since_moments >= plan.diagonal_interval {
            history.moments = Some(operator.compute_column_moments(runtime)?);
            history.products_since_moments = 0;
        }
        let min_curvature = MIN_RELATIVE_CURVATURE * objective.set.scales.curvature;
        let mut preconditioner = Preconditioner::new(
            history
                .moments
                .clone()
                .unwrap_or_else(|| get_null_moments(objective)),
            operator.predictor_curvatures.clone(),
            request.terms,
            source.has_intercept,
            min_curvature,
        );
        let has_l1 = request.terms.iter().any(|term| term.l1 > 0.0);
        let has_one_face = request
            .terms
            .iter()
            .all(|term| term.lower == term.upper || is_smooth(*term));
        preconditioner.blocks = history.blocks.take();
        if let Some(blocks) = plan
            .blocks
            .filter(|blocks| has_one_face && history.avoidable_product_count >= blocks.product_count)
        {
            preconditioner.update_blocks(&operator, blocks.row_count, runtime)?;
            history.avoidable_product_count = 0;
        }
        let relative_violation = (request.violation / objective.null_gradient_norm).min(1.0);
        let mut model = Model {
            operator,
            preconditioner,
            terms: request.terms,
            smooth_columns: list_smooth_columns(request.terms, objective.predictor_count),
            inverse_scales: objective
                .column_scales
                .iter()
                .map(|&scale| if scale > 0.0 { scale.recip() } else { 0.0 })
                .collect(),
            forcing_term: select_forcing_term(relative_violation, target / request.violation),
            damping: if has_l1 {
                select_damping(relative_violation)
            } else {
                0.0
            },
            target: 0.5 * target,
            product_count: 0,
            max_product_count: plan.max_step_product_count,
            has_backtracked: false,
            runtime,
        };
        let mut negative_gradient = request.negative_gradient.to_vec();
        if request.center != request.start {
            axpy(
                &mut negative_gradient,
                -1.0,
                &model.multiply(&subtract(request.start, request.center))?,
            );
        }
        for _ in 0..MAX_FACE_COUNT {
            if !model.descend_on_face(&mut coef, &mut negative_gradient)? {
                break;
            }
        }
        history.finish_step(&model, is_bounded);
        history.blocks = model.preconditioner.blocks;
        *lock(&self.context.history) = history;
        Ok(coef)
    }
}

/// The moments of the columns for equal curvatures, as at the null model.
fn get_null_moments(objective: &GlmObjective) -> ColumnMoments {
    let (set, columns) = (
        objective.set,
        objective.columns.iter().map(|&column| column as usize),
    );
    let (means, mean_squares) = columns
        .map(|j| (set.means[j], set.mean_squares[j] + set.means[j].powi(2)))
        .unzip();
    ColumnMoments { means, mean_squares }
}

/// The factor by which a step reduces the residual. Convergence is then superlinear (Dembo, Eisenstat and Steihaug, 1982). A
/// step that can reach the target, which takes `required_factor`, continues until it does.
fn select_forcing_term(relative_violation: f64, required_factor: f64) -> f64 {
    /// The relative violation after an exact Newton step is about this multiple of the square of that before it.
    const CONVERGENCE_CONSTANT: f64 = 3.0;
    /// The residual's norm is not the violation, so the solve stops by the target.
    const MARGIN: f64 = 0.01;
    if CONVERGENCE_CONSTANT * relative_violation <= required_factor {
        MARGIN * required_factor
    } else {
        relative_violation.sqrt().clamp(1e-3, 0.3)
    }
}

/// The multiple of the diagonal that is added to the Hessian. With an L1 term a face can hold dependent columns, on which the
/// undamped model is unbounded (Li et al., 2004).
fn select_damping(relative_violation: f64) -> f64 {
    0.1 * relative_violation
}

/// When conjugate gradients stop, besides at the model's target and its limit of products.
#[derive(Clone, Copy)]
enum CgStop {
    /// At this fraction of the first preconditioned residual. The solve replaces it by the absolute value.
    Relative(f64),
    /// At this square of the preconditioned residual.
    Absolute(f64),
}

/// The face at one coefficient vector.
struct Face<'a> {
    terms: &'a [ScalarPenalty],
    start: Vec<f64>,
    /// See [`find_face_anchor`].
    anchors: Vec<f64>,
    /// The negative gradient of the model and the penalty at `start`; zero off the face.
    residual: Vec<f64>,
}

impl<'a> Face<'a> {
    fn new(terms: &'a [ScalarPenalty], coef: &[f64], negative_gradient: &[f64]) -> Self {
        let (mut anchors, mut residual) = (Vec::with_capacity(terms.len()), negative_gradient.to_vec());
        for ((&term, &w), entry) in terms.iter().zip(coef).zip(&mut residual) {
            let anchor = find_face_anchor(term, w, *entry);
            *entry = if term.is_free(anchor) {
                *entry - term.compute_derivative(anchor)
            } else {
                0.0
            };
            anchors.push(anchor);
        }
        Self {
            terms,
            start: coef.to_vec(),
            anchors,
            residual,
        }
    }

    /// The projection of `from + step_size * direction` on the face, and the indices that the projection changed.
    fn project(&self, from: &[f64], step_size: f64, direction: &[f64]) -> (Vec<f64>, Vec<usize>) {
        let (mut end, mut blocked) = (from.to_vec(), Vec::new());
        axpy(&mut end, step_size, direction);
        for (k, (term, &anchor)) in self.terms.iter().zip(&self.anchors).enumerate() {
            let clamped = term.clamp_step(anchor, end[k]);
            if std::mem::replace(&mut end[k], clamped) != clamped {
                blocked.push(k);
            }
        }
        (end, blocked)
    }
}

/// A step from the start of a face.
struct Step {
    end: Vec<f64>,
    /// The Hessian of the loss times the step.
    product: Vec<f64>,
    /// The decrease of the model, and whether it meets the Armijo condition.
    decrease: f64,
    descends: bool,
}

/// The quadratic model of the loss, with the penalty.
struct Model<'a> {
    operator: HessianOperator<'a>,
    preconditioner: Preconditioner<'a>,
    terms: &'a [ScalarPenalty],
    smooth_columns: Vec<usize>,
    /// The factors that turn a gradient entry into a KKT violation.
    inverse_scales: Vec<f64>,
    forcing_term: f64,
    damping: f64,
    /// The violation below which there is no need to iterate.
    target: f64,
    product_count: usize,
    max_product_count: usize,
    /// Whether some face's step had to be shortened.
    has_backtracked: bool,
    runtime: &'a Runtime<'a>,
}

impl Model<'_> {
    fn multiply(&mut self, vector: &[f64]) -> Result<Vec<f64>> {
        self.product_count += 1;
        self.operator.multiply(vector, self.runtime)
    }

    /// Takes one step from `coef`. Returns whether the projection removed enough of it to call for another, in which case
    /// `negative_gradient` has been updated too.
    fn descend_on_face(&mut self, coef: &mut [f64], negative_gradient: &mut [f64]) -> Result<bool> {
        /// A step is good enough with this fraction of the decrease that it promised before the projection.
        const SUFFICIENT_FRACTION: f64 = 0.8;
        /// While coefficients enter, the face is too uncertain for a more accurate solve.
        const ENTERING_FORCING_TERM: f64 = 0.1;
        let face = Face::new(self.terms, coef, negative_gradient);
        let is_stable = face.anchors == coef[..self.terms.len()];
        let forcing_term = self
            .forcing_term
            .max(if is_stable { 0.0 } else { ENTERING_FORCING_TERM });
        let inverse_diagonal = self
            .preconditioner
            .invert_diagonal(|k| self.terms[k].is_free(face.anchors[k]));
        let mut stop = CgStop::Relative(forcing_term);
        let direction = self.run_conjugate_gradients(face.residual.clone(), &inverse_diagonal, &mut stop)?;
        let (end, blocked) = face.project(coef, 1.0, &direction);
        if blocked.is_empty() {
            coef.copy_from_slice(&end);
            return Ok(false);
        }

        let sufficient_decrease = SUFFICIENT_FRACTION * 0.5 * dot(&face.residual, &direction);
        let mut step = self.refine_projection(
            &face,
            (end, blocked),
            inverse_diagonal.clone(),
            stop,
            sufficient_decrease,
        )?;
        if step.is_none() {
            self.has_backtracked = true;
            step = self.backtrack(&face, &direction)?;
        }
        if step.is_none() {
            let gradient_step = self.compute_gradient_step(&face.residual, &inverse_diagonal)?;
            step = self.backtrack(&face, &gradient_step)?;
        }
        let Some(step) = step else {
            return Ok(false);
        };
        coef.copy_from_slice(&step.end);
        axpy(negative_gradient, -1.0, &step.product);
        Ok(step.decrease < sufficient_decrease && self.product_count < self.max_product_count)
    }

    /// Keeps the `blocked` coefficients at the limits that they have at `end`, and minimizes over the others again, until a
    /// step is sufficient or nothing is blocked. Returns the best of these steps that descends.
    fn refine_projection(
        &mut self,
        face: &Face,
        (mut end, mut blocked): (Vec<f64>, Vec<usize>),
        mut inverse_diagonal: Vec<f64>,
        mut stop: CgStop,
        sufficient_decrease: f64,
    ) -> Result<Option<Step>> {
        const MAX_REFINEMENT_COUNT: usize = 12;
        let mut best: Option<Step> = None;
        for refinement_count in 0..=MAX_REFINEMENT_COUNT {
            let step = self.evaluate_step(face, end.clone())?;
            let mut residual = subtract(&face.residual, &step.product);
            for (k, term) in self.terms.iter().enumerate() {
                residual[k] -= term.l2 * (end[k] - face.start[k]);
            }
            let is_last = blocked.is_empty()
                || step.decrease >= sufficient_decrease
                || refinement_count == MAX_REFINEMENT_COUNT
                || self.product_count >= self.max_product_count;
            if step.descends && best.as_ref().is_none_or(|best| step.decrease > best.decrease) {
                best = Some(step);
            }
            if is_last {
                break;
            }
            for &k in &blocked {
                inverse_diagonal[k] = 0.0;
            }
            let correction = self.run_conjugate_gradients(residual, &inverse_diagonal, &mut stop)?;
            (end, blocked) = face.project(&end, 1.0, &correction);
        }
        Ok(best)
    }

    /// The step to the minimum along the diagonally scaled `residual`. Its short projections always descend, unlike those
    /// of a preconditioned one, in which centering can reverse the signs of entries.
    fn compute_gradient_step(&mut self, residual: &[f64], inverse_diagonal: &[f64]) -> Result<Vec<f64>> {
        let mut step = self
            .preconditioner
            .apply_diagonal(residual, inverse_diagonal, &self.smooth_columns);
        let curvature = dot(&step, &self.multiply(&step)?) + self.compute_l2_curvature(&step);
        let length = dot(residual, &step) / curvature;
        map_in_place(&mut step, |entry| entry * length);
        Ok(step)
    }

    fn compute_l2_curvature(&self, direction: &[f64]) -> f64 {
        let terms = self.terms.iter().zip(direction);
        terms.map(|(term, entry)| term.l2 * entry * entry).sum()
    }

    /// The longest of the projections of ever shorter multiples of `direction` that descends.
    fn backtrack(&mut self, face: &Face, direction: &[f64]) -> Result<Option<Step>> {
        const MAX_BACKTRACK_COUNT: i32 = 5;
        const STEP_RATIO: f64 = 0.25;
        for exponent in 0..=MAX_BACKTRACK_COUNT {
            let step = self.evaluate_step(
                face,
                face.project(&face.start, STEP_RATIO.powi(exponent), direction).0,
            )?;
            if step.descends {
                return Ok(Some(step));
            }
        }
        Ok(None)
    }

    fn evaluate_step(&mut self, face: &Face, end: Vec<f64>) -> Result<Step> {
        let change = subtract(&end, &face.start);
        let product = self.multiply(&change)?;
        let slope = dot(&face.residual, &change);
        let decrease = slope - 0.5 * (dot(&change, &product) + self.compute_l2_curvature(&change));
        Ok(Step {
            end,
            product,
            decrease,
            descends: slope > 0.0 && decrease >= SUFFICIENT_DECREASE * slope,
        })
    }

    /// Approximately minimizes the model, on the coefficients where `inverse_diagonal` is not zero.
    fn run_conjugate_gradients(
        &mut self,
        residual: Vec<f64>,
        inverse_diagonal: &[f64],
        stop: &mut CgStop,
    ) -> Result<Vec<f64>> {
        let (size, runtime) = (self.terms.len(), self.runtime);
        let mut violation_scales = self.inverse_scales.clone();
        violation_scales
            .iter_mut()
            .zip(inverse_diagonal)
            .filter(|pair| *pair.1 == 0.0)
            .for_each(|pair| *pair.0 = 0.0);
        let compute_addition = |(term, entry): (&ScalarPenalty, &f64)| term.l2 + self.damping * entry;
        let additions: Vec<f64> = self
            .terms
            .iter()
            .zip(&self.preconditioner.diagonal)
            .map(compute_addition)
            .collect();
        let mut state = CgState::with_external_preconditioner(residual);
        loop {
            let preconditioned = self.preconditioner.apply(
                &state.residual,
                inverse_diagonal,
                &self.smooth_columns,
                runtime,
            )?;
            state.update_direction_from(&preconditioned);
            let square = state.residual_square();
            if let CgStop::Relative(forcing_term) = *stop {
                *stop = CgStop::Absolute(forcing_term * forcing_term * square);
            }
            if square.is_nan() || matches!(*stop, CgStop::Absolute(final_square) if square <= final_square) {
                break;
            }
            let mut product = self.multiply(state.direction())?;
            zip2_in_place(
                &mut product[..size],
                &additions,
                &state.direction()[..size],
                |product, addition, entry| addition.mul_add(entry, product),
            );
            let step_size = state.compute_step_size(dot(state.direction(), &product));
            if !(step_size > 0.0 && step_size.is_finite()) {
                break;
            }
            state.take_step(step_size, &product, runtime)?;
            let violation = compute_scaled_max_norm(&state.residual[..size], &violation_scales);
            if violation < self.target || self.product_count >= self.max_product_count {
                break;
            }
        }
        Ok(state.solution)
    }
}

/// A value in the interval that a coefficient `w` has on the face: its neighbor if it is about to leave a breakpoint, and
/// otherwise `w` itself.
fn find_face_anchor(term: ScalarPenalty, w: f64, negative_gradient: f64) -> f64 {
    if term.is_free(w) || term.compute_kkt_violation(w, negative_gradient) <= 0.0 {
        w
    } else if negative_gradient - term.l2 * w > term.l1.copysign(w + 0.0) && w < term.upper {
        w.next_up()
    } else {
        w.next_down()
    }
}
