//! The evidence from calls that ran both ways, and the verdict on it.

use std::time::Duration;

use crate::Error;
use crate::base::rounding;
use crate::base::tensor::{DType, Tensor};

/// Another engine rounds every layer differently, not only the last. Sound translations of deep
/// networks were up to 6.5 times as far from TensorFlow as one float32 computation may be, and
/// Winograd's convolutions can double that.
const LAYERS_OF_ROUNDING: f64 = 20.0;
const FEWEST_CALLS: usize = 4;
/// Cheap calls are compared for longer, and so is a candidate that is not clearly ahead.
const MOST_CALLS: usize = 32;
const ENOUGH_TIME: Duration = Duration::from_millis(100);
const CLEAR_LEAD: f64 = 1.15;
const CLEAR_LOSS: f64 = 0.6;
const MOST_FAILURES: usize = 3;
const MOST_FAILED_ROWS: usize = 256;
/// A lower precision has broken the model if it changes the labels of more than this share of rows.
const MOST_CHANGED: f64 = 0.3;
/// Floats that lie so far off need no more values to show it.
const BROKEN_AT_ONCE: f64 = 0.9;
/// So many values make a distance that one unlucky row does not decide.
const ENOUGH_VALUES: usize = 64;

/// Why the candidate has won, or why it has lost.
pub type Verdict = Result<String, String>;

/// Fails on a difference beyond rounding. Otherwise, tells whether every output had a value.
pub fn compare(expected: &[Tensor], found: &[Tensor]) -> Result<bool, String> {
    for (index, (expected, found)) in expected.iter().zip(found).enumerate() {
        let layers = if expected.dtype == DType::Float32 { LAYERS_OF_ROUNDING } else { 1.0 };
        let multiple = rounding::difference_by_row(expected, found) / layers;
        if multiple > 1.0 {
            return Err(format!(
                "the translation's output {index} differs by {multiple:.1} times what rounding explains"
            ));
        }
    }
    Ok(expected.iter().all(|tensor| !tensor.shape.contains(&0)))
}

/// Of the reference's time and the candidate's.
pub fn is_clear_lead((reference, candidate): (Duration, Duration)) -> bool {
    reference.div_duration_f64(candidate) >= CLEAR_LEAD
}

#[derive(Default)]
pub struct Trial {
    /// The reference's time and the candidate's, of each call on which they agreed.
    times: Vec<(Duration, Duration)>,
    failures: usize,
    /// The calls with an empty output, which prove nothing.
    empty: usize,
}

impl Trial {
    /// The candidate failed a call that the reference served.
    pub fn add_failure(&mut self, error: &Error) -> Option<Verdict> {
        self.failures += 1;
        (self.failures >= MOST_FAILURES).then(|| Err(format!("the translation failed: {error}")))
    }

    pub fn add(
        &mut self,
        agreement: Result<bool, String>,
        times: (Duration, Duration),
        must_be_faster: bool,
    ) -> Option<Verdict> {
        match agreement {
            Ok(true) => self.times.push(times),
            Ok(false) => {
                self.empty += 1;
                let reason = "an output is too often empty to be compared";
                return (self.empty > MOST_CALLS * (1 + self.times.len()))
                    .then(|| Err(reason.into()));
            }
            Err(reason) => return Some(Err(reason)),
        }
        let calls = self.times.len();
        let spent: Duration = self.times.iter().skip(1).map(|times| times.0).sum();
        let speed = self.speed().filter(|_| calls >= FEWEST_CALLS)?;
        // A wrong loss is paid for in every later call, so a narrow one takes most calls to believe.
        let is_unclear = spent < ENOUGH_TIME
            || speed < CLEAR_LEAD && calls < 3 * FEWEST_CALLS
            || (CLEAR_LOSS..=1.0).contains(&speed);
        match must_be_faster {
            true if is_unclear && calls < MOST_CALLS => None,
            true if speed <= 1.0 => {
                Some(Err(format!("the translation ran at {speed:.2}x its speed")))
            }
            _ => Some(Ok(format!(
                "{calls} calls gave the model's results, at {speed:.2}x the speed"
            ))),
        }
    }

    /// The candidate's speed over the reference's, less the calls that flatter each most. Its
    /// first calls on each thread fault its buffers in, so the first third of many is left out.
    fn speed(&self) -> Option<f64> {
        let ratio = |times: &(Duration, Duration)| times.0.div_duration_f64(times.1);
        let cold = if self.times.len() > FEWEST_CALLS { self.times.len() / 3 } else { 0 };
        let mut times = self.times[cold..].to_vec();
        times.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
        let dropped = times.len().div_ceil(8);
        let kept = times.get(dropped..times.len() - dropped).filter(|kept| !kept.is_empty())?;
        Some(ratio(&(kept.iter().map(|t| t.0).sum(), kept.iter().map(|t| t.1).sum())))
    }
}

/// How far approximate results lie from the model's own, output by output.
#[derive(Default)]
pub struct Distance {
    sums: Vec<Sums>,
    values: usize,
    calls: usize,
    failures: usize,
}

/// For floats, the sums of the squares of the errors and of the model's values. For labels, the
/// rows that changed and all rows.
#[derive(Clone, Copy, Default)]
struct Sums {
    errors: f64,
    total: f64,
    are_labels: bool,
}

impl Sums {
    /// The error as a share of the output's size, by the Euclidean norm; or the share of changed rows.
    fn share(&self) -> f64 {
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
        let sums = |(expected, found): (&Tensor, &Tensor)| {
            let rows = expected.shape.first().copied().unwrap_or(0);
            let (errors, total) = match (rounding::floats(expected), rounding::floats(found)) {
                _ if expected.shape != found.shape => (1.0, 1.0),
                (Some(left), Some(right)) => {
                    let pairs = left.into_iter().zip(right).filter(|(a, _)| a.is_finite());
                    pairs
                        .fold((0.0, 0.0), |sums, (a, b)| (sums.0 + (a - b).powi(2), sums.1 + a * a))
                }
                _ => {
                    let changed = (0..rows).filter(|row| expected.row(*row) != found.row(*row));
                    (changed.count() as f64, rows as f64)
                }
            };
            Sums { errors, total, are_labels: !expected.dtype.is_float() }
        };
        let values = expected.iter().map(|tensor| tensor.shape.iter().product()).min().unwrap_or(0);
        Self { sums: expected.iter().zip(found).map(sums).collect(), values, calls: 1, failures: 0 }
    }

    /// The candidate failed a row that the reference served. That matters only if it serves none.
    pub fn add_failure(&mut self, error: &Error) -> Option<Verdict> {
        self.failures += 1;
        (self.calls == 0 && self.failures >= MOST_FAILED_ROWS)
            .then(|| Err(format!("the translation failed: {error}")))
    }

    /// Floats may lie up to the share `most` of their size away.
    pub fn add(&mut self, call: &Self, most: f64) -> Option<Verdict> {
        self.sums.resize(call.sums.len(), Sums::default());
        for (sums, more) in self.sums.iter_mut().zip(&call.sums) {
            *sums =
                Sums { errors: sums.errors + more.errors, total: sums.total + more.total, ..*more };
        }
        (self.values, self.calls) = (self.values + call.values, self.calls + 1);
        let evidence = format!(
            "its results lie {:.1}% of their size from the float ones, over {} calls",
            self.relative()? * 100.0,
            self.calls
        );
        let has_enough = self.values >= ENOUGH_VALUES || self.calls >= MOST_CALLS;
        let is_broken = |sums: &Sums| match (sums.are_labels, has_enough) {
            (true, _) => has_enough && sums.share() > MOST_CHANGED,
            (false, true) => sums.share() > most,
            (false, false) => sums.share() > BROKEN_AT_ONCE,
        };
        if self.sums.iter().any(is_broken) {
            return Some(Err(evidence));
        }
        (has_enough && self.calls >= FEWEST_CALLS).then_some(Ok(evidence))
    }

    /// The worst output's error, as a share of its size.
    pub fn relative(&self) -> Option<f64> {
        self.sums.iter().map(Sums::share).reduce(f64::max)
    }
}
