//! Statistics of the rows: moments, column statistics, splits, training sets, and the residuals and gradients of models.
//!
//! A mean is stored as `shift + shifted_mean`. Kernels subtract the shift as they load a column, and the small
//! `shifted_mean` is corrected for afterwards, so a mean that is large relative to the standard deviation loses no precision.

mod centered_features;
mod column_statistics;
mod moments;
mod quantized_features;
mod residuals;
mod splits;
mod training_set;

pub(crate) use centered_features::CenteredFeatures;
pub(crate) use column_statistics::{ColumnStatistics, compute_column_statistics, needs_shift};
pub use moments::{Conditioning, Moments, NullSpace};
pub(crate) use quantized_features::QuantizedFeatures;
pub(crate) use residuals::{ModelBatch, compute_negative_gradients, compute_negative_gradients_for};
pub use splits::Splits;
pub(crate) use splits::{RowSet, Split};
pub(crate) use training_set::{RowSource, TrainingSet, WeightedRows};
