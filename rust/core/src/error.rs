//! The error type of the crate.

/// The result of any fallible call in this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a job was rejected or stopped.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    /// A column contains NaN or infinity, or its sum of squares overflows.
    #[error("column {column} of {input} contains {kind}")]
    NonFinite {
        /// `"X"` or `"y"`.
        input: &'static str,
        /// The column's index in that input.
        column: usize,
        /// What was found.
        kind: NonFiniteKind,
    },
    /// Invalid shapes, indices, weights or parameters. The message names the cause.
    #[error("{0}")]
    Invalid(String),
    /// The job needs more memory than is allowed or available.
    #[error("{what} would need {:.3} GB of memory, which is not available; {remedy}", bytes / 1e9)]
    Memory {
        /// The name of the allocation.
        what: &'static str,
        /// Its size in bytes.
        bytes: f64,
        /// What the caller can do about it.
        remedy: &'static str,
    },
    /// The progress callback returned `false`.
    #[error("the fit was interrupted")]
    Interrupted,
}

/// The cause of [`Error::NonFinite`].
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum NonFiniteKind {
    /// A value is NaN.
    #[error("NaN")]
    Nan,
    /// A value is infinite, and none is NaN.
    #[error("infinity")]
    Infinity,
    /// The values are finite, but the sum of their squares is not.
    #[error("overflow")]
    Overflow,
}

impl Error {
    /// The error for a `column` of `[X y]` whose sum of squares overflows.
    pub(crate) fn overflow(column: usize, feature_count: usize) -> Self {
        let (input, column) = if column < feature_count {
            ("X", column)
        } else {
            ("y", column - feature_count)
        };
        Self::NonFinite {
            input,
            column,
            kind: NonFiniteKind::Overflow,
        }
    }
}

/// Returns [`Error::Invalid`] with the formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let is_valid: bool = $condition;
        if !is_valid {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;
