//! Compares a sample of a task's rows with float32, and says when their results have stopped being close.
//!
//! A far row now and then is a near tie. So each one adds to a *doubt* that close rows wear down, and
//! until they have, every call is compared.

use std::time::{Duration, Instant};

use super::super::distance::Sums;
use super::closeness::Pair;
use crate::base::tensor::Tensor;

/// A row is far if it is off by this share of its own size, and of the usual row's.
const FAR: f64 = 0.25;
/// A tiny probability counts as so large. It is far only if its logit moves by the second.
const PROBABILITIES: (f64, f64) = (0.1, 0.5);
/// What a row takes off the doubt. With a larger share of far rows, it grows.
const TOLERATED_SHARE: f64 = 0.125;
const MOST_DOUBT: f64 = 6.0;
/// So three far rows among the first few are enough.
const FIRST_DOUBT: f64 = 3.5;
/// Rare far rows fail a task too, if there are so many, and they bring its distance to this.
const MOST_DISTANCE: (usize, f64) = (3, 0.3);
/// The share of a task's time that goes to comparing.
const SHARE_OF_TIME: f64 = 0.01;
/// What a short task may spend on it.
const FIRST_CREDIT: Duration = Duration::from_millis(10);
/// The most rows of a call that are compared, without and with a doubt.
const MOST_ROWS: [usize; 2] = [8, 32];
/// Without a doubt, one row in so many of a call is compared.
const ROWS_A_SAMPLE: usize = 16;

/// A row's results in float32, and those that it got.
pub type Compared = [Vec<Tensor>; 2];

pub struct Watch {
    start: Instant,
    /// Whether it compares every call until there is no doubt.
    is_alert: bool,
    /// Whether it takes a sample of every call, whatever that costs.
    is_thorough: bool,
    doubt: f64,
    spent: Duration,
    /// For each output, the errors and the spreads of the rows that were compared.
    sums: Vec<Sums>,
    compared: usize,
    scored: usize,
    /// The count of rows that were scored when a sample last was close.
    trusted: usize,
    /// The latest far rows. Copies of one prove no more than it does.
    far: Vec<Compared>,
}

impl Watch {
    pub fn new(is_alert: bool, is_thorough: bool) -> Self {
        let (spent, sums, compared, scored, trusted, far) = Default::default();
        let (start, doubt) = (Instant::now(), FIRST_DOUBT);
        Self { start, is_alert, is_thorough, doubt, spent, sums, compared, scored, trusted, far }
    }

    /// Counts a call of so many `rows`, and gives how many of them to compare.
    pub fn rows_due(&mut self, rows: usize) -> usize {
        self.scored += rows;
        let credit = FIRST_CREDIT + self.start.elapsed().mul_f64(SHARE_OF_TIME);
        match (self.is_alert, self.is_thorough || self.spent < credit) {
            (true, _) => rows.min(MOST_ROWS[1]),
            (false, true) => rows.div_ceil(ROWS_A_SAMPLE).min(MOST_ROWS[0]),
            (false, false) => 0,
        }
    }

    /// Takes the rows that were compared in `time`. An error says how they have stopped being close.
    pub fn add(
        &mut self,
        rows: Vec<Compared>,
        are_probabilities: &[bool],
        time: Duration,
    ) -> Result<(), String> {
        self.spent += if self.is_alert { Duration::ZERO } else { time };
        let mut are_close = true;
        for row in rows {
            if !self.is_far(&row, are_probabilities) {
                self.doubt = (self.doubt - TOLERATED_SHARE).max(0.0);
            } else if !self.far.contains(&row) {
                (self.doubt, self.is_alert, are_close) =
                    (self.doubt + 1.0 - TOLERATED_SHARE, true, false);
                self.far.insert(0, row);
                self.far.truncate(MOST_ROWS[1]);
            }
            if self.doubt > MOST_DOUBT {
                break;
            }
        }
        let is_distant =
            self.far.len() >= MOST_DISTANCE.0 && self.distance() > Some(MOST_DISTANCE.1);
        if self.doubt > MOST_DOUBT || is_distant {
            let close = match self.trusted {
                0 => String::new(),
                trusted => format!(", and samples of the first {trusted} were close"),
            };
            return Err(format!(
                "too many of its results lie over {:.0}% from those in float32. The task has scored {} \
                 rows{close}. Any rows that were already handed on hold such results",
                FAR * 100.0,
                self.scored
            ));
        }
        self.is_alert &= self.doubt > 0.0;
        if are_close && !self.is_alert {
            self.trusted = self.scored;
        }
        Ok(())
    }

    fn is_far(&mut self, [expected, found]: &Compared, are_probabilities: &[bool]) -> bool {
        self.compared += 1;
        self.sums.resize(expected.len(), Sums::default());
        let mut is_far = false;
        for (at, ((expected, found), sums)) in
            expected.iter().zip(found).zip(&mut self.sums).enumerate()
        {
            let Some(pair) = Pair::of(expected, found) else {
                // Labels count one by one, so that two of a top five may change places.
                let flat = |own: &Tensor| Tensor {
                    shape: vec![own.shape.iter().product()],
                    ..own.clone()
                };
                let own = Sums::of(&flat(expected), &flat(found));
                sums.add(Sums { are_labels: true, ..own });
                is_far |= own.errors > own.total / 2.0;
                continue;
            };
            let (errors, mut own) = (pair.errors(), pair.spread(pair.count() as usize));
            if are_probabilities[at] {
                own = own.max(PROBABILITIES.0.powi(2));
                is_far |= pair.logits().errors() > PROBABILITIES.1.powi(2) * pair.count();
            }
            sums.add(Sums { errors, total: own, ..*sums });
            is_far |= errors.is_nan()
                || errors > FAR.powi(2) * own.max(sums.total / self.compared as f64);
        }
        is_far
    }

    /// That of the worst output. Labels count only if there are no floats.
    pub fn distance(&self) -> Option<f64> {
        let are_labels = self.sums.iter().all(|sums| sums.are_labels);
        self.sums
            .iter()
            .filter(|sums| sums.are_labels == are_labels)
            .map(Sums::share)
            .reduce(f64::max)
    }

    pub fn compared(&self) -> usize {
        self.compared
    }
}
