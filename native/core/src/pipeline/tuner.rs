//! Choosing the batch size and the threads by timing real calls, so that no work is wasted.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use once_cell::sync::Lazy;

use crate::model::Threads;

const LARGEST_BATCH: usize = 8192;
/// Longer calls gain nothing, and delay a cancellation.
const LONGEST_CALL: Duration = Duration::from_millis(400);
/// How many larger sizes must fail to win before the search ends.
const PATIENCE: u32 = 3;
/// After so many calls that could not be filled, the data is what limits the size.
const MOST_PARTIAL_CALLS: u32 = 200;
const MOST_TUNERS: usize = 256;

static TUNERS: Lazy<Mutex<HashMap<String, SharedTuner>>> = Lazy::new(Mutex::default);

/// How to make a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Choice {
    pub rows: usize,
    pub threads: Threads,
}

/// The tuner that all tasks of a process share for one use of one model.
#[derive(Clone)]
pub struct SharedTuner(Arc<Mutex<Tuner>>);

impl SharedTuner {
    /// `rows` is the batch size, if it is not to be chosen.
    pub fn of(key: String, rows: Option<usize>, has_pool: bool) -> Self {
        let mut tuners = TUNERS.lock().unwrap_or_else(PoisonError::into_inner);
        if tuners.len() >= MOST_TUNERS {
            tuners.clear();
        }
        let new = || Self(Arc::new(Mutex::new(Tuner::new(rows, has_pool))));
        tuners.entry(format!("{key} {rows:?}")).or_insert_with(new).clone()
    }

    pub fn lock(&self) -> MutexGuard<'_, Tuner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug)]
enum Phase {
    /// Doubling the size. `best` is the size that won so far, with its seconds a row.
    Sizes {
        best: (usize, f64),
        losses: u32,
    },
    /// Timing the caller's thread, and then the pool against it.
    Threads {
        caller: Option<Duration>,
    },
    Done,
}

#[derive(Debug)]
pub struct Tuner {
    choice: Choice,
    phase: Phase,
    has_pool: bool,
    times: Vec<Duration>,
    partial_calls: u32,
}

impl Tuner {
    fn new(rows: Option<usize>, has_pool: bool) -> Self {
        let mut tuner = Self {
            choice: Choice { rows: 1, threads: Threads::Caller },
            phase: Phase::Sizes { best: (1, f64::INFINITY), losses: 0 },
            has_pool,
            times: Vec::new(),
            partial_calls: 0,
        };
        if let Some(rows) = rows {
            tuner.settle_size(rows);
        }
        tuner
    }

    pub fn choice(&self) -> Choice {
        self.choice
    }

    /// Takes the time of a call of `rows` that was made under `choice`.
    pub fn record(&mut self, choice: Choice, rows: usize, time: Duration) {
        if choice != self.choice || matches!(self.phase, Phase::Done) {
            return;
        }
        if rows < choice.rows {
            self.partial_calls += 1;
            if self.partial_calls > MOST_PARTIAL_CALLS {
                self.give_up();
            }
            return;
        }
        self.times.push(time);
        let (calls, total) = (self.times.len(), self.times.iter().sum::<Duration>());
        let enough = if matches!(self.phase, Phase::Sizes { .. }) { 20 } else { 100 };
        let is_slow = calls >= 3 && total > Duration::from_millis(enough * 25);
        if is_slow || calls >= 200 || calls >= 8 && total > Duration::from_millis(enough) {
            self.times.sort_unstable();
            self.advance(self.times[0], self.times[calls / 2]);
            self.times.clear();
            self.partial_calls = 0;
        }
    }

    /// Sizes are judged by their fastest call, which other busy threads disturb least. Threads are
    /// judged by the median, since how they fare among busy threads is the question.
    fn advance(&mut self, fastest: Duration, median: Duration) {
        let rows = self.choice.rows;
        match &mut self.phase {
            Phase::Sizes { best, losses } => {
                let per_row = fastest.as_secs_f64() / rows as f64;
                if per_row < best.1 * 0.98 {
                    (*best, *losses) = ((rows, per_row), 0);
                } else {
                    *losses += 1;
                }
                if *losses >= PATIENCE || rows >= LARGEST_BATCH || fastest * 2 > LONGEST_CALL {
                    let rows = best.0;
                    self.settle_size(rows);
                } else {
                    self.choice.rows *= 2;
                }
            }
            Phase::Threads { caller: caller @ None } => {
                *caller = Some(median);
                self.choice.threads = Threads::Pool;
            }
            Phase::Threads { caller: Some(caller) } => {
                let wins = median < caller.mul_f64(0.85);
                self.finish(if wins { Threads::Pool } else { Threads::Caller });
            }
            Phase::Done => {}
        }
    }

    fn give_up(&mut self) {
        match self.phase {
            // Larger calls were still winning, so let later batches make them as large as they can.
            Phase::Sizes { losses: 0, .. } => {
                self.choice.rows = (self.choice.rows * 8).min(LARGEST_BATCH)
            }
            Phase::Sizes { best, .. } => self.choice.rows = best.0,
            _ => {}
        }
        self.finish(Threads::Caller);
    }

    fn settle_size(&mut self, rows: usize) {
        self.choice.rows = rows;
        self.phase = Phase::Threads { caller: None };
        if !self.has_pool {
            self.finish(Threads::Caller);
        }
    }

    fn finish(&mut self, threads: Threads) {
        self.choice.threads = threads;
        self.phase = Phase::Done;
        let place = if threads == Threads::Pool { "the shared pool" } else { "the task's thread" };
        log::info!("Calling the model with up to {} rows, on {place}", self.choice.rows);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled(rows: Option<usize>, available: usize, micros: impl Fn(Choice) -> usize) -> Choice {
        let mut tuner = Tuner::new(rows, true);
        for _ in 0..10_000 {
            let choice = tuner.choice();
            let time = Duration::from_micros(micros(choice) as u64);
            tuner.record(choice, choice.rows.min(available), time);
        }
        assert!(matches!(tuner.phase, Phase::Done));
        tuner.choice()
    }

    #[test]
    fn it_finds_the_size_past_which_calls_fall_out_of_cache() {
        let micros = |c: Choice| 100 + c.rows * if c.rows > 64 { 30 } else { 10 };
        assert_eq!(
            settled(None, usize::MAX, micros),
            Choice { rows: 64, threads: Threads::Caller }
        );
    }

    #[test]
    fn a_stated_size_stays_and_a_faster_pool_wins() {
        let micros = |c: Choice| if c.threads == Threads::Pool { 500 } else { 1000 };
        assert_eq!(
            settled(Some(7), usize::MAX, micros),
            Choice { rows: 7, threads: Threads::Pool }
        );
    }

    #[test]
    fn it_ends_when_the_data_never_fills_a_call() {
        assert!(settled(None, 5, |c| 100 + c.rows).rows >= 5);
    }
}
