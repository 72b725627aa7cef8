//! A data frame with categorical columns, which represents its one-hot encoding without storing it.
//!
//! A categorical column holds integer *codes*, and a lookup table maps each code to a *level* or to none. Each level is
//! an *indicator* column of X. Products with indicators are table lookups and weighted histograms, and their Gram blocks
//! are contingency tables, so the cost for each row does not depend on the number of levels.

mod column;
mod gram;
mod interleaved;
mod matrix;
mod products;
mod selection;

pub use column::{CategoricalColumn, count_codes};
pub use matrix::{FrameColumn, MixedMatrix};
