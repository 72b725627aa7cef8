//! Coefficient vectors that carry their columns, so that they stay valid when a working set changes.

/// The coefficients of each predictor in turn on the ascending `columns`, followed by the intercepts.
#[derive(Debug, Clone, Default)]
pub(super) struct Coefficients {
    pub columns: Vec<u32>,
    pub values: Vec<f64>,
}

impl Coefficients {
    pub fn from_intercepts(intercepts: Vec<f64>) -> Self {
        Self {
            columns: Vec::new(),
            values: intercepts,
        }
    }

    /// The columns of `values` on which some predictor is not zero.
    pub fn from_nonzeros(columns: &[u32], values: &[f64]) -> Self {
        let predictor_count = values.len() / (columns.len() + 1);
        let is_nonzero = |&j: &usize| (0..predictor_count).any(|l| values[l * columns.len() + j] != 0.0);
        let support: Vec<u32> = (0..columns.len())
            .filter(is_nonzero)
            .map(|j| columns[j])
            .collect();
        Self {
            values: reindex(values, columns, &support),
            columns: support,
        }
    }

    pub fn predictor_count(&self) -> usize {
        self.values.len() / (self.columns.len() + 1)
    }

    pub fn get_predictor(&self, index: usize) -> &[f64] {
        &self.values[index * self.columns.len()..][..self.columns.len()]
    }

    pub fn intercepts(&self) -> &[f64] {
        &self.values[self.values.len() - self.predictor_count()..]
    }

    /// The coefficient vector on other `columns`.
    pub fn select(&self, columns: &[u32]) -> Vec<f64> {
        reindex(&self.values, &self.columns, columns)
    }
}

/// Converts a coefficient vector or a gradient between two ascending lists of columns. A new column gets zeros.
pub(super) fn reindex(values: &[f64], from: &[u32], to: &[u32]) -> Vec<f64> {
    if from == to {
        return values.to_vec();
    }
    let predictor_count = values.len() / (from.len() + 1);
    let mut result = vec![0.0; predictor_count * to.len()];
    let mut sources = from.iter().enumerate().peekable();
    for (target, column) in to.iter().enumerate() {
        while sources.next_if(|source| source.1 < column).is_some() {}
        if let Some((source, _)) = sources.next_if(|source| source.1 == column) {
            for l in 0..predictor_count {
                result[l * to.len() + target] = values[l * from.len() + source];
            }
        }
    }
    result.extend_from_slice(&values[predictor_count * from.len()..]);
    result
}

/// The ascending union of some `columns`.
pub(super) fn collect_sorted_columns(columns: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let mut columns: Vec<u32> = columns.into_iter().collect();
    columns.sort_unstable();
    columns.dedup();
    columns
}
