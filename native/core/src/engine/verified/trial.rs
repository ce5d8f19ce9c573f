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
