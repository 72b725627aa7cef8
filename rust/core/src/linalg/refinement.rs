//! Iterative refinement: `x += solve(b - A x)`, with an accurate residual and an approximate solver (Wilkinson, 1963).
//!
//! The error shrinks geometrically until it reaches the rounding error of the residual, so refinement stops at the first
//! correction that fails to reduce it.

use crate::Result;

/// Calls `correct`, which applies one correction and returns the new error, until the error is within `tolerance` or is
/// not below `max_contraction` times the previous one. Returns the last error.
pub(crate) fn refine_iteratively(
    initial_error: f64,
    tolerance: f64,
    max_contraction: f64,
    mut correct: impl FnMut() -> Result<f64>,
) -> Result<f64> {
    let (mut error, mut is_converging) = (initial_error, true);
    while is_converging && error > tolerance {
        let new_error = correct()?;
        is_converging = new_error < max_contraction * error;
        error = new_error;
    }
    Ok(error)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refine(initial_error: f64, errors: &[f64]) -> f64 {
        let mut errors = errors.iter().copied();
        refine_iteratively(initial_error, 1e-9, 0.25, || Ok(errors.next().unwrap())).unwrap()
    }

    #[test]
    fn stops_at_the_tolerance() {
        assert_eq!(refine(f64::INFINITY, &[1e-3, 1e-6, 1e-10, 1e-13]), 1e-10);
        assert_eq!(refine(1e-10, &[]), 1e-10);
    }

    #[test]
    fn stops_at_stagnation() {
        assert_eq!(refine(1.0, &[1e-3, 5e-4, 1e-10]), 5e-4);
        assert_eq!(refine(f64::INFINITY, &[f64::INFINITY]), f64::INFINITY);
        assert!(refine(1.0, &[f64::NAN]).is_nan());
    }
}
