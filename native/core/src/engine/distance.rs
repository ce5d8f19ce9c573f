//! How far results in a lower precision lie from the model's own.

use crate::base::rounding;
use crate::base::tensor::Tensor;

/// A verdict takes at least so many calls, and at most so many if they have few values.
const CALLS: [usize; 2] = [4, 32];
/// A lower precision has broken the model if it changes the labels of more than this share of rows.
const MOST_CHANGED: f64 = 0.3;
/// Floats that lie so far off need no more values to show it.
const BROKEN_AT_ONCE: f64 = 0.9;
/// So many values make a distance that one unlucky row does not decide.
const ENOUGH_VALUES: usize = 64;

/// The evidence so far, output by output.
#[derive(Default)]
pub struct Distance {
    sums: Vec<Sums>,
    values: usize,
    calls: usize,
}

/// For floats, the sums of the squares of the errors and of the model's values. For labels, the
/// rows that changed and all rows.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub errors: f64,
    pub total: f64,
    pub are_labels: bool,
}

impl Sums {
    pub fn of(expected: &Tensor, found: &Tensor) -> Self {
        let rows = expected.shape.first().copied().unwrap_or(0);
        let (errors, total) = match (rounding::floats(expected), rounding::floats(found)) {
            _ if expected.shape != found.shape => (1.0, 1.0),
            (Some(left), Some(right)) => {
                let pairs = left.into_iter().zip(right).filter(|(a, _)| a.is_finite());
                pairs.fold((0.0, 0.0), |sums, (a, b)| (sums.0 + (a - b).powi(2), sums.1 + a * a))
            }
            _ => {
                let changed = (0..rows).filter(|row| expected.row(*row) != found.row(*row));
                (changed.count() as f64, rows as f64)
            }
        };
        Self { errors, total, are_labels: !expected.dtype.is_float() }
    }

    pub fn add(&mut self, more: Self) {
        *self = Self { errors: self.errors + more.errors, total: self.total + more.total, ..more };
    }

    /// The error as a share of the output's size, by the Euclidean norm; or the share of changed rows.
    pub fn share(&self) -> f64 {
        match self.errors / self.total {
            _ if self.errors == 0.0 => 0.0,
            share if share.is_nan() => f64::INFINITY,
            share if self.are_labels => share,
            share => share.sqrt(),
        }
    }
}

impl Distance {
    pub fn between(expected: &[Tensor], found: &[Tensor]) -> Self {
        let sums = |(expected, found)| Sums::of(expected, found);
        let values = expected.iter().map(|tensor| tensor.shape.iter().product()).min().unwrap_or(0);
        Self { sums: expected.iter().zip(found).map(sums).collect(), values, calls: 1 }
    }

    /// Joins a call, and gives the verdict if there is one. Floats may lie the share `most` of their size away.
    pub fn add(&mut self, call: &Self, most: f64) -> Option<Result<String, String>> {
        self.sums.resize(call.sums.len(), Sums::default());
        for (sums, more) in self.sums.iter_mut().zip(&call.sums) {
            sums.add(*more);
        }
        (self.values, self.calls) = (self.values + call.values, self.calls + 1);
        let evidence = format!(
            "its results lie {:.1}% of their size from the float ones, over {} calls",
            self.relative()? * 100.0,
            self.calls
        );
        let has_enough = self.values >= ENOUGH_VALUES || self.calls >= CALLS[1];
        let is_broken = |sums: &Sums| match (sums.are_labels, has_enough) {
            (true, _) => has_enough && sums.share() > MOST_CHANGED,
            (false, true) => sums.share() > most,
            (false, false) => sums.share() > BROKEN_AT_ONCE,
        };
        if self.sums.iter().any(is_broken) {
            return Some(Err(evidence));
        }
        (has_enough && self.calls >= CALLS[0]).then_some(Ok(evidence))
    }

    /// The worst output's error, as a share of its size.
    pub fn relative(&self) -> Option<f64> {
        self.sums.iter().map(Sums::share).reduce(f64::max)
    }
}
