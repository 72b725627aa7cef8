//! The serialization of requests and evaluations, for transfer between processes that run the same version.

use super::FamilySpec;
use super::request::{
    Evaluation, MarginConstraint, MarginSums, Model, ModelSums, Quantity, Request, SetSummary, TargetSums,
};
use crate::cost_model::glm::Storage;
use crate::error::ensure;
use crate::kernels::Matrix;
use crate::statistics::ColumnStatistics;
use crate::{Error, Result};

/// A value with a binary form: its fields in order, as little-endian 64-bit words.
pub trait Codec: Sized {
    /// Appends the value to `bytes`.
    fn encode(&self, bytes: &mut Vec<u8>);

    /// Removes one value from the front of `bytes`.
    fn decode(bytes: &mut &[u8]) -> Result<Self>;
}

const TRUNCATED_MESSAGE: &str = "the serialized value is truncated";

macro_rules! implement_for_word {
    ($type:ty, $to_word:expr, $from_word:expr) => {
        impl Codec for $type {
            fn encode(&self, bytes: &mut Vec<u8>) {
                bytes.extend(u64::to_le_bytes($to_word(*self)));
            }

            fn decode(bytes: &mut &[u8]) -> Result<Self> {
                let (word, remainder) = bytes
                    .split_first_chunk()
                    .ok_or_else(|| Error::Invalid(TRUNCATED_MESSAGE.into()))?;
                *bytes = remainder;
                Ok($from_word(u64::from_le_bytes(*word)))
            }
        }
    };
}

implement_for_word!(f64, f64::to_bits, f64::from_bits);
implement_for_word!(usize, |value| value as u64, |word| word as usize);
implement_for_word!(u32, u64::from, |word| word as u32);
implement_for_word!(bool, u64::from, |word| word != 0);
implement_for_word!(
    Quantity,
    |quantity| match quantity {
        Quantity::Summary => 0,
        Quantity::Derivatives => 1,
        Quantity::FullGradients => 2,
        Quantity::MaxChanges => 3,
        Quantity::Margins { sample_size } => 4 + sample_size as u64,
    },
    |word| match word {
        0 => Quantity::Summary,
        1 => Quantity::Derivatives,
        2 => Quantity::FullGradients,
        3 => Quantity::MaxChanges,
        _ => Quantity::Margins {
            sample_size: word as usize - 4
        },
    }
);

macro_rules! implement_for_structs {
    ($($type:ident { $($field:ident),+ })+) => {$(
        impl Codec for $type {
            fn encode(&self, bytes: &mut Vec<u8>) {
                $(self.$field.encode(bytes);)+
            }

            fn decode(bytes: &mut &[u8]) -> Result<Self> {
                Ok(Self { $($field: Codec::decode(bytes)?),+ })
            }
        }
    )+};
}

implement_for_structs! {
    Request { family, split_count, quantity, shift, weight_scale, sample_stride, columns, models }
    Model { set_index, coef, hessian_columns, is_matrix_free }
    Evaluation { storage, input_epsilon, sets, models, margins }
    Storage { stored_value_count, dense_column_count, categorical_column_count }
    SetSummary { training, test, features }
    ColumnStatistics { shift, shifted_mean, variance }
    TargetSums { row_count, weight, min_weight, loss_constant, targets, offsets }
    ModelSums { weight, loss, test_loss, curvature, negative_gradient, hessian, max_change }
    MarginSums { max_increase, gradient, max_violation, sample_size, constraints }
    MarginConstraint { priority, is_fixed, gradient }
}

impl<T: Codec> Codec for Vec<T> {
    fn encode(&self, bytes: &mut Vec<u8>) {
        self.len().encode(bytes);
        for item in self {
            item.encode(bytes);
        }
    }

    fn decode(bytes: &mut &[u8]) -> Result<Self> {
        (0..usize::decode(bytes)?).map(|_| T::decode(bytes)).collect()
    }
}

impl<T: Codec> Codec for Option<T> {
    fn encode(&self, bytes: &mut Vec<u8>) {
        self.is_some().encode(bytes);
        if let Some(value) = self {
            value.encode(bytes);
        }
    }

    fn decode(bytes: &mut &[u8]) -> Result<Self> {
        bool::decode(bytes)?.then(|| T::decode(bytes)).transpose()
    }
}

/// A symmetric matrix, as its lower triangle.
impl Codec for Matrix {
    fn encode(&self, bytes: &mut Vec<u8>) {
        self.row_count().encode(bytes);
        for value in (0..self.row_count()).flat_map(|i| &self[i][..=i]) {
            value.encode(bytes);
        }
    }

    fn decode(bytes: &mut &[u8]) -> Result<Self> {
        let size = usize::decode(bytes)?;
        ensure!(size.saturating_mul(size) <= bytes.len(), "{TRUNCATED_MESSAGE}");
        let mut matrix = Self::zeros(size, size)?;
        for (i, row) in matrix.rows_mut().enumerate() {
            for value in &mut row[..=i] {
                *value = f64::decode(bytes)?;
            }
        }
        matrix.symmetrize_from_lower();
        Ok(matrix)
    }
}

impl Codec for FamilySpec {
    fn encode(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Binomial => 0_u32.encode(bytes),
            Self::Multinomial { class_count } => {
                1_u32.encode(bytes);
                class_count.encode(bytes);
            }
            Self::Tweedie { power, has_log_link } => {
                2_u32.encode(bytes);
                power.encode(bytes);
                has_log_link.encode(bytes);
            }
        }
    }

    fn decode(bytes: &mut &[u8]) -> Result<Self> {
        match u32::decode(bytes)? {
            0 => Self::Binomial,
            1 => Self::Multinomial {
                class_count: Codec::decode(bytes)?,
            },
            _ => Self::Tweedie {
                power: Codec::decode(bytes)?,
                has_log_link: Codec::decode(bytes)?,
            },
        }
        .check()
    }
}
