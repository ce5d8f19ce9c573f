//! What an error in a result is measured against.

use super::super::distance::Sums;
use crate::base::rounding;
use crate::base::tensor::Tensor;

/// However alike its values are, a result keeps this share of its size.
const LEAST_SPREAD: f64 = 0.1;
/// Probabilities nearer to 0 or 1 have lost the digits of their logits.
const LEAST_PROBABILITY: f64 = 1e-6;

/// The square of a vector's size without its mean. All logits may share an offset that means nothing.
pub fn spread(values: &[f64]) -> f64 {
    let finite = || values.iter().filter(|value| value.is_finite());
    let (squares, count) = (finite().map(|value| value * value).sum::<f64>(), finite().count());
    if count < 3 {
        return squares;
    }
    (squares - finite().sum::<f64>().powi(2) / count as f64).max(LEAST_SPREAD.powi(2) * squares)
}

pub fn are_probabilities(values: &[f64]) -> bool {
    values.iter().all(|value| (0.0..=1.0).contains(value))
}

/// The error of an output for made-up rows, as a share of its spread.
///
/// Such rows may leave a model sure, or with no opinion, and its probabilities would then hide the
/// error. So they count as logits, whose size is at least 1.
pub fn on_made_up_rows(expected: &Tensor, found: &Tensor) -> f64 {
    let (Some(mut own), Some(mut other), true) =
        (rounding::floats(expected), rounding::floats(found), expected.shape == found.shape)
    else {
        return Sums::of(expected, found).share();
    };
    let mut least = 0.0;
    if are_probabilities(&own) && are_probabilities(&other) {
        least = own.len() as f64;
        for value in own.iter_mut().chain(&mut other) {
            let near = value.clamp(LEAST_PROBABILITY, 1.0 - LEAST_PROBABILITY);
            *value = (near / (1.0 - near)).ln();
        }
    }
    let errors =
        own.iter().zip(&other).filter(|(a, _)| a.is_finite()).map(|(a, b)| (a - b).powi(2)).sum();
    let width = expected.shape.get(1..).and_then(<[_]>::last).map_or(1, |last| *last).max(1);
    let total = own.chunks(width).map(spread).sum::<f64>().max(least);
    Sums { errors, total, are_labels: false }.share()
}
