//! The projection of a vector `c` on a polyhedral cone `{d : a_i' d >= 0}`, whose constraints arrive in batches.
//!
//! It is the dual active-set method of Goldfarb and Idnani (1983) on an [`UpdatableQr`], so it loses the digits of the
//! condition number of the normals, not of its square. The iterate `d = c + sum_i lambda_i a_i` is the projection on the
//! cone of the active constraints, with `lambda >= 0`. Each insertion shortens it, so no active set recurs.

use crate::kernels::{axpy, dot, norm};
use crate::linalg::UpdatableQr;
use crate::tolerances::NEGLIGIBLE_FRACTION;
use crate::{Result, Runtime};

/// `normal' d >= 0`, or `normal' d = 0`.
pub(super) struct ConeConstraint {
    /// Of unit length.
    normal: Vec<f64>,
    is_equality: bool,
}

impl ConeConstraint {
    /// `normal` must not be zero.
    pub fn new(normal: &[f64], is_equality: bool) -> Self {
        let length = norm(normal.iter().copied());
        Self {
            normal: normal.iter().map(|entry| entry / length).collect(),
            is_equality,
        }
    }

    fn compute_violation(&self, point: &[f64]) -> f64 {
        let product = dot(&self.normal, point);
        if self.is_equality { product.abs() } else { -product }
    }
}

pub(super) struct ConeProjection<'a> {
    /// The sign that each entry of the point must have, or 0.
    signs: &'a [f64],
    /// The factor by which cancellation has amplified the rounding error of each entry of the normals.
    error_factors: &'a [f64],
    target_norm: f64,
    point: Vec<f64>,
    /// Of the active normals.
    qr: UpdatableQr,
    /// One for each active constraint. That of an equality is infinite, so that it never leaves.
    multipliers: Vec<f64>,
}

impl<'a> ConeProjection<'a> {
    pub fn new(target: Vec<f64>, signs: &'a [f64], error_factors: &'a [f64]) -> Self {
        Self {
            signs,
            error_factors,
            target_norm: norm(target.iter().copied()),
            point: target,
            qr: UpdatableQr::default(),
            multipliers: Vec::new(),
        }
    }

    /// The projection under the constraints so far; `None` if it is zero to rounding.
    pub fn point(&self) -> Option<&[f64]> {
        (norm(self.point.iter().copied()) > NEGLIGIBLE_FRACTION * self.target_norm).then_some(&self.point)
    }

    /// Moves the point until it violates neither the signs nor `constraints` by more than rounding. Returns whether it has moved.
    pub fn enforce_constraints(&mut self, constraints: &[ConeConstraint], runtime: &Runtime) -> Result<bool> {
        /// Ranking the constraints costs about as much as one insertion, and a ranking stays useful for several.
        const INSERTIONS_PER_RANKING: usize = 8;
        /// Only rounding could make the average dimension take more.
        const MAX_RANKINGS_PER_DIMENSION: usize = 16;
        let mut has_moved = false;
        for _ in 0..MAX_RANKINGS_PER_DIMENSION * self.point.len() {
            let sign_constraint = self.find_violated_sign();
            let mut violations: Vec<_> = constraints
                .iter()
                .chain(&sign_constraint)
                .map(|constraint| (constraint.compute_violation(&self.point), constraint))
                .filter(|pair| pair.0 > 0.0)
                .collect();
            violations.sort_by(|a, b| b.0.total_cmp(&a.0));
            let mut insertion_count = 0;
            for (_, constraint) in violations {
                if insertion_count == INSERTIONS_PER_RANKING || self.point().is_none() {
                    break;
                }
                insertion_count += usize::from(self.insert_if_violated(constraint, runtime)?);
            }
            if insertion_count == 0 {
                break;
            }
            // The steps leave errors along the active normals, which matter once the point is far shorter than they were.
            self.point = self.qr.project(std::mem::take(&mut self.point)).residual;
            has_moved = true;
        }
        Ok(has_moved)
    }

    /// The constraint of the entry whose sign is most violated.
    fn find_violated_sign(&self) -> Option<ConeConstraint> {
        let products = self
            .point
            .iter()
            .zip(self.signs)
            .map(|(entry, sign)| entry * sign);
        let (index, _) = products
            .enumerate()
            .filter(|pair| pair.1 < 0.0)
            .min_by(|a, b| a.1.total_cmp(&b.1))?;
        let mut normal = vec![0.0; self.point.len()];
        normal[index] = self.signs[index];
        Some(ConeConstraint::new(&normal, false))
    }

    /// Makes `constraint` active unless its violation is rounding, and drops those whose multipliers reach zero on the way.
    fn insert_if_violated(&mut self, constraint: &ConeConstraint, runtime: &Runtime) -> Result<bool> {
        let terms = self.point.iter().zip(self.error_factors);
        let rounding = NEGLIGIBLE_FRACTION * norm(terms.map(|(entry, factor)| entry * factor));
        if constraint.compute_violation(&self.point) <= rounding {
            return Ok(false);
        }
        let sign = -dot(&constraint.normal, &self.point).signum();
        let normal: Vec<f64> = constraint.normal.iter().map(|entry| sign * entry).collect();
        let (initial_count, mut multiplier) = (self.multipliers.len(), 0.0);
        loop {
            runtime.check_interrupt()?;
            let projection = self.qr.project(normal.clone());
            let combination = self.qr.solve_least_squares(&projection);
            let violation = -dot(&projection.residual, &self.point);
            // A normal that depends on the active ones inherits their rounding errors.
            let cancellation = 1.0 + combination.iter().map(|entry| entry.abs()).sum::<f64>();
            if self.multipliers.len() == initial_count && violation <= cancellation * rounding {
                return Ok(false);
            }
            let full_length = violation / projection.residual_norm / projection.residual_norm;
            let blocking = (0..combination.len())
                .filter(|&k| combination[k] > 0.0)
                .map(|k| (self.multipliers[k].max(0.0) / combination[k], k))
                .filter(|pair| pair.0 < full_length)
                .min_by(|a, b| a.0.total_cmp(&b.0));
            let length = blocking.map_or(full_length, |pair| pair.0);
            axpy(&mut self.point, length, &projection.residual);
            axpy(&mut self.multipliers, -length, &combination);
            multiplier += if constraint.is_equality {
                f64::INFINITY
            } else {
                length
            };
            let Some((_, index)) = blocking else {
                self.multipliers.push(multiplier);
                self.qr.push(projection);
                return Ok(true);
            };
            self.multipliers.remove(index);
            self.qr.remove(index);
        }
    }
}
