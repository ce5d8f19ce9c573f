//! Doubles and decimals in an Example, which has only 32-bit floats and 64-bit integers.

use crate::codec::wire::Problem;

/// Past this a double is whole whatever it measures, and too coarse to be an id.
const LARGEST_EXACT_DOUBLE: f64 = (1_u64 << 53) as f64;

const OVERFLOWS_FLOAT: Problem =
    "holds a double too large for a float, which is all that an Example has";
const OVERFLOWS_INTEGER: Problem = "holds a decimal too large for an Example's 64-bit integers; \
                                    cast it to string, or choose another output format";
const ROUNDS_WHOLE: Problem = "holds a whole number that an Example's 32-bit float would change; \
                               cast it to bigint or string to keep it exact, or to float to round it";

/// How a column's doubles and decimals are written.
#[derive(Clone, Copy, PartialEq)]
pub enum Numbers {
    /// All are rounded to floats, for a model to parse.
    Floats,
    /// Decimals with no fraction digits are integers. The others are rounded to floats.
    Scores,
    /// As [`Self::Scores`], but no whole number may be rounded, since it may be an id.
    Ids,
}

impl Numbers {
    /// Whether decimals of this scale are written as integers.
    pub(super) fn are_integers(self, scale: i8) -> bool {
        self != Self::Floats && scale == 0
    }

    pub(super) fn check_doubles(self, doubles: &[f64]) -> Result<(), Problem> {
        let overflows = |double: &f64| double.is_finite() && (*double as f32).is_infinite();
        let is_changed_id = |double: &f64| {
            double.abs() <= LARGEST_EXACT_DOUBLE
                && *double as i64 as f64 == *double
                && f64::from(*double as f32) != *double
        };
        match self {
            _ if doubles.iter().any(overflows) => Err(OVERFLOWS_FLOAT),
            Self::Ids if doubles.iter().any(is_changed_id) => Err(ROUNDS_WHOLE),
            _ => Ok(()),
        }
    }

    pub(super) fn check_decimals(self, unscaled: &[i128], scale: i8) -> Result<(), Problem> {
        if self.are_integers(scale) {
            let fits = unscaled.iter().all(|int| i64::try_from(*int).is_ok());
            return if fits { Ok(()) } else { Err(OVERFLOWS_INTEGER) };
        }
        let unit = 10_i128.pow(scale.max(0) as u32);
        let is_changed_id = |unscaled: &i128| {
            let whole = unscaled / unit;
            whole * unit == *unscaled && whole as f32 as i128 != whole
        };
        match self {
            Self::Ids if unscaled.iter().any(is_changed_id) => Err(ROUNDS_WHOLE),
            _ => Ok(()),
        }
    }
}
