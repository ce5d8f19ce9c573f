//! What an error in a result is measured against.

use super::super::distance::Sums;
use crate::base::rounding;
use crate::base::tensor::Tensor;

/// However alike its values are, a result keeps this share of its size.
const LEAST_SPREAD: f64 = 0.1;
/// Probabilities nearer to 0 or 1 have lost the digits of their logits.
const LEAST_PROBABILITY: f64 = 1e-6;

/// One output, in float32 and in the lower precision.
pub struct Pair(Vec<f64>, Vec<f64>);

impl Pair {
    /// `None` for labels, and if the shapes differ.
    pub fn of(expected: &Tensor, found: &Tensor) -> Option<Self> {
        let pair = Self(rounding::floats(expected)?, rounding::floats(found)?);
        (expected.shape == found.shape).then_some(pair)
    }

    pub fn count(&self) -> f64 {
        self.0.len() as f64
    }

    /// For probabilities. Near 0 and 1, and when all are alike, they hide an error that these show.
    pub fn logits(&self) -> Self {
        let logit = |value: &f64| {
            let near = value.clamp(LEAST_PROBABILITY, 1.0 - LEAST_PROBABILITY);
            (near / (1.0 - near)).ln()
        };
        Self(self.0.iter().map(logit).collect(), self.1.iter().map(logit).collect())
    }

    /// The sum of the squares of the errors.
    pub fn errors(&self) -> f64 {
        self.0
            .iter()
            .zip(&self.1)
            .filter(|(a, _)| a.is_finite())
            .map(|(a, b)| (a - b).powi(2))
            .sum()
    }

    /// The square of the size of the float32 results, without the mean of each so many of them. A
    /// row's logits may share an offset that means nothing.
    pub fn spread(&self, width: usize) -> f64 {
        let of_row = |row: &[f64]| {
            let finite = || row.iter().filter(|value| value.is_finite());
            let (squares, count) =
                (finite().map(|value| value * value).sum::<f64>(), finite().count());
            let offset = if count < 3 { 0.0 } else { finite().sum::<f64>().powi(2) / count as f64 };
            (squares - offset).max(LEAST_SPREAD.powi(2) * squares)
        };
        self.0.chunks(width.max(1)).map(of_row).sum()
    }
}

/// The error of an output for made-up rows, as a share of its spread. A logit counts as at least 1.
pub fn on_made_up_rows(expected: &Tensor, found: &Tensor, are_probabilities: bool) -> f64 {
    let Some(pair) = Pair::of(expected, found) else { return Sums::of(expected, found).share() };
    let (least, pair) = if are_probabilities { (pair.count(), pair.logits()) } else { (0.0, pair) };
    let width = expected.shape.get(1..).and_then(<[_]>::last).map_or(1, |last| *last);
    Sums { errors: pair.errors(), total: pair.spread(width).max(least), are_labels: false }.share()
}
