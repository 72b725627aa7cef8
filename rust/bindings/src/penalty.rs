//! The penalty and bounds as Python declares them.

#![allow(clippy::needless_pass_by_value)]

use numpy::{PyArray1, PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;
use riata_core::PenaltyFactors;

use crate::results::Vector;
use crate::translate_error;

/// The L1 and L2 weights and the bounds of the coefficients, and the way that the weights scale with each training set.
#[pyclass(frozen, module = "riata._riata")]
pub struct PenaltySpec {
    factors: Py<PyArray1<f64>>,
    l1_ratio: f64,
    lower: Option<Py<PyArray1<f64>>>,
    upper: Option<Py<PyArray1<f64>>>,
    standardize: bool,
    summed_loss: bool,
    is_multi_task: bool,
    group_labels: Option<Py<PyArray1<u32>>>,
}

#[pymethods]
impl PenaltySpec {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "they are the fields")]
    fn new(
        factors: Py<PyArray1<f64>>,
        l1_ratio: f64,
        lower: Option<Py<PyArray1<f64>>>,
        upper: Option<Py<PyArray1<f64>>>,
        standardize: bool,
        summed_loss: bool,
        is_multi_task: bool,
        group_labels: Option<Py<PyArray1<u32>>>,
    ) -> Self {
        Self {
            factors,
            l1_ratio,
            lower,
            upper,
            standardize,
            summed_loss,
            is_multi_task,
            group_labels,
        }
    }

    fn evaluate<'py>(
        &self,
        weight: f64,
        standard_deviations: PyReadonlyArray1<'py, f64>,
    ) -> PyResult<(Vector<'py>, Vector<'py>)> {
        let py = standard_deviations.py();
        let PenaltyFactors { l1, l2, .. } = self
            .to_core(py)?
            .evaluate(weight, standard_deviations.as_slice()?)
            .map_err(translate_error)?;
        Ok((PyArray1::from_vec(py, l1), PyArray1::from_vec(py, l2)))
    }
}

impl PenaltySpec {
    /// The core's form. It takes four vectors over the features, so it exists only during a call.
    pub fn to_core(&self, py: Python) -> PyResult<riata_core::PenaltySpec> {
        let factors = self.factors.bind(py).try_readonly()?;
        let factors = factors.as_slice()?;
        let mut unscaled = PenaltyFactors::uniform(factors.len(), self.l1_ratio, 1.0 - self.l1_ratio);
        for (j, factor) in factors.iter().enumerate() {
            unscaled.l1[j] *= factor;
            unscaled.l2[j] *= factor;
        }
        for (bounds, given) in [
            (&mut unscaled.lower, &self.lower),
            (&mut unscaled.upper, &self.upper),
        ] {
            if let Some(given) = given {
                *bounds = given.bind(py).to_vec()?;
            }
        }
        Ok(riata_core::PenaltySpec {
            unscaled,
            standardize: self.standardize,
            summed_loss: self.summed_loss,
            is_multi_task: self.is_multi_task,
            group_labels: self
                .group_labels
                .as_ref()
                .map(|labels| labels.bind(py).to_vec())
                .transpose()?,
        })
    }
}
