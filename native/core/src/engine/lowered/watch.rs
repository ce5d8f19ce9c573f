//! Compares a sample of the rows with float32 for as long as a model runs, and says when to stop it.
//!
//! A far row now and then is a near tie. So each one adds to a *doubt* that close rows wear down, and
//! while there is any, every call is compared.

use std::time::Duration;

use super::super::distance::Sums;
use super::closeness::{are_probabilities, spread};
use crate::base::rounding;
use crate::base::tensor::Tensor;

/// A row is far if it is off by this share of its own size, and of the usual row's.
const FAR: f64 = 0.25;
/// The least size of results between 0 and 1. A tiny probability may double, and stay tiny.
const SIZE_OF_PROBABILITIES: f64 = 0.1;
/// What a row takes off the doubt. With a larger share of far rows, it grows.
const TOLERATED_SHARE: f64 = 0.125;
const MOST_DOUBT: f64 = 6.0;
/// So the first rows are compared, and three far ones among them are enough.
const FIRST_DOUBT: f64 = 3.5;
/// The share of the model's time that goes to comparing.
const SHARE_OF_TIME: f64 = 0.01;
/// The seconds that it may take besides, at the start and after a failure. A retry must not slip through.
const CREDITS: [f64; 2] = [0.1, 30.0];
const MOST_ROWS: usize = 32;
/// Without doubt, one row in so many of a call is compared.
const ROWS_A_SAMPLE: usize = 16;

pub struct Watch {
    doubt: f64,
    /// The seconds that may be spent on comparing.
    credit: f64,
    /// For each output, the errors and the spreads of the rows that were compared.
    sums: Vec<Sums>,
    compared: u64,
    scored: u64,
    /// The count of rows that were scored when there last was no doubt.
    trusted: u64,
    /// The inputs of the latest far rows. Copies of one prove no more than it does.
    far: Vec<Vec<Tensor>>,
}

/// A row's inputs, its results in float32, and those that it got.
pub type Compared = [Vec<Tensor>; 3];

impl Watch {
    pub fn new() -> Self {
        let (sums, compared, scored, trusted, far) = Default::default();
        Self { doubt: FIRST_DOUBT, credit: CREDITS[0], sums, compared, scored, trusted, far }
    }

    /// Counts a call of so many `rows`, and gives how many of them to compare.
    pub fn rows_due(&mut self, rows: usize, time: Duration) -> usize {
        self.scored += rows as u64;
        self.credit += SHARE_OF_TIME * time.as_secs_f64();
        match (self.doubt > 0.0, self.credit > 0.0) {
            (true, _) => rows.min(MOST_ROWS),
            (false, true) => rows.div_ceil(ROWS_A_SAMPLE).min(MOST_ROWS),
            (false, false) => 0,
        }
    }

    /// An error says how the results have stopped being close.
    pub fn add(&mut self, rows: Vec<Compared>, time: Duration) -> Result<(), String> {
        self.credit -= if self.doubt > 0.0 { 0.0 } else { time.as_secs_f64() };
        for [inputs, expected, found] in rows {
            if !self.is_far(&expected, &found) {
                self.doubt = (self.doubt - TOLERATED_SHARE).max(0.0);
            } else if !self.far.contains(&inputs) {
                self.doubt += 1.0 - TOLERATED_SHARE;
                self.far.insert(0, inputs);
                self.far.truncate(MOST_ROWS);
            }
            if self.doubt > MOST_DOUBT {
                let (scored, trusted) = (self.scored, self.trusted);
                *self = Self { credit: CREDITS[1], ..Self::new() };
                return Err(format!(
                    "too many of its results lie over {:.0}% from those in float32. This executor has \
                     scored {scored} rows with it, and samples of the first {trusted} were close. Any \
                     rows that were already handed on hold such results",
                    FAR * 100.0
                ));
            }
        }
        if self.doubt == 0.0 {
            self.trusted = self.scored;
            self.far.clear();
        }
        Ok(())
    }

    fn is_far(&mut self, expected: &[Tensor], found: &[Tensor]) -> bool {
        self.compared += 1;
        self.sums.resize(expected.len(), Sums::default());
        let mut is_far = false;
        for ((expected, found), sums) in expected.iter().zip(found).zip(&mut self.sums) {
            // Labels count one by one, so that two of a top five may change places.
            let flat =
                |own: &Tensor| Tensor { shape: vec![own.shape.iter().product()], ..own.clone() };
            let Sums { errors, total, are_labels } = Sums::of(&flat(expected), &flat(found));
            let values = rounding::floats(expected);
            let own = values.as_deref().map_or(total, spread);
            *sums = Sums { errors: sums.errors + errors, total: sums.total + own, are_labels };
            let limit = values.map_or(total / 2.0, |values| {
                let least = if are_probabilities(&values) { SIZE_OF_PROBABILITIES } else { 0.0 };
                FAR.powi(2) * own.max(sums.total / self.compared as f64).max(least.powi(2))
            });
            is_far |= errors > limit || errors.is_nan();
        }
        is_far
    }

    pub fn distance(&self) -> Option<f64> {
        self.sums.iter().map(Sums::share).reduce(f64::max)
    }

    pub fn compared(&self) -> u64 {
        self.compared
    }
}
