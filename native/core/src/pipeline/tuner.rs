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
/// The share of the holder's time that a larger size, and the pool, must stay under to win.
const SIZE_MARGIN: f64 = 0.95;
const POOL_MARGIN: f64 = 0.85;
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

/// Whose calls are being timed. Each time is in seconds a row.
///
/// A machine's speed drifts by more than sizes differ, with the JVM's compiler and with its
/// neighbours. So a challenger must beat the holder as timed both just before and just after it.
#[derive(Clone, Copy, Debug)]
enum Turn {
    Before,
    Challenger { holder: f64 },
    After { challenger: f64 },
    Done,
}

/// Challenges the best choice so far with doubling sizes, and last with the pool.
#[derive(Debug)]
pub struct Tuner {
    holder: Choice,
    challenger: Choice,
    turn: Turn,
    losses: u32,
    has_pool: bool,
    times: Vec<Duration>,
    partial_calls: u32,
}

impl Tuner {
    fn new(rows: Option<usize>, has_pool: bool) -> Self {
        let mut tuner = Self {
            holder: Choice { rows: rows.unwrap_or(1), threads: Threads::Caller },
            challenger: Choice { rows: 2, threads: Threads::Caller },
            turn: Turn::Before,
            losses: 0,
            has_pool,
            times: Vec::new(),
            partial_calls: 0,
        };
        if rows.is_some() {
            tuner.settle_size();
        }
        tuner
    }

    pub fn choice(&self) -> Choice {
        if matches!(self.turn, Turn::Challenger { .. }) { self.challenger } else { self.holder }
    }

    /// Takes the time of a call of `rows` that was made under `choice`.
    pub fn record(&mut self, choice: Choice, rows: usize, time: Duration) {
        if choice != self.choice() || matches!(self.turn, Turn::Done) {
            return;
        }
        if rows < choice.rows {
            self.partial_calls = self.partial_calls.saturating_add(1);
            // While larger calls are winning, wait for data that fills one.
            let has_peaked = self.losses > 0 || self.is_about_threads();
            if self.partial_calls > MOST_PARTIAL_CALLS && has_peaked {
                self.finish();
            }
            return;
        }
        self.times.push(time);
        let (calls, total) = (self.times.len(), self.times.iter().sum::<Duration>());
        let enough = if self.is_about_threads() { 100 } else { 20 };
        let is_slow = calls >= 3 && total > Duration::from_millis(enough * 25);
        if is_slow || calls >= 200 || calls >= 8 && total > Duration::from_millis(enough) {
            // Sizes are judged by their fastest call, which other busy threads disturb least.
            // Threads are judged by the median, since how they fare among those is the question.
            self.times.sort_unstable();
            let judged = self.times[if self.is_about_threads() { calls / 2 } else { 0 }];
            self.times.clear();
            self.partial_calls = 0;
            self.end_turn(judged.as_secs_f64() / choice.rows as f64);
        }
    }

    fn is_about_threads(&self) -> bool {
        self.challenger.threads == Threads::Pool
    }

    fn end_turn(&mut self, per_row: f64) {
        let margin = if self.is_about_threads() { POOL_MARGIN } else { SIZE_MARGIN };
        let is_too_long = per_row * self.challenger.rows as f64 > LONGEST_CALL.as_secs_f64();
        match self.turn {
            Turn::Before if is_too_long && !self.is_about_threads() => self.settle_size(),
            Turn::Before => self.turn = Turn::Challenger { holder: per_row },
            Turn::Challenger { holder } if per_row < holder * margin => {
                self.turn = Turn::After { challenger: per_row };
            }
            Turn::After { challenger } if challenger < per_row * margin => {
                (self.holder, self.losses) = (self.challenger, 0);
                self.next_challenger();
            }
            _ => {
                self.losses += 1;
                self.next_challenger();
            }
        }
    }

    fn next_challenger(&mut self) {
        if self.is_about_threads() {
            self.finish();
        } else if self.losses >= PATIENCE || self.challenger.rows >= LARGEST_BATCH {
            self.settle_size();
        } else {
            self.challenger.rows *= 2;
            self.turn = Turn::Before;
        }
    }

    fn settle_size(&mut self) {
        self.challenger = Choice { rows: self.holder.rows, threads: Threads::Pool };
        self.turn = Turn::Before;
        if !self.has_pool {
            self.finish();
        }
    }

    fn finish(&mut self) {
        self.turn = Turn::Done;
        let Choice { rows, threads } = self.holder;
        let place = if threads == Threads::Pool { "the shared pool" } else { "the task's thread" };
        log::info!("Calling the model with up to {rows} rows, on {place}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn feed(tuner: &mut Tuner, available: usize, mut micros: impl FnMut(Choice) -> usize) {
        for _ in 0..20_000 {
            let choice = tuner.choice();
            let time = Duration::from_micros(micros(choice) as u64);
            tuner.record(choice, choice.rows.min(available), time);
        }
    }

    fn settled(
        rows: Option<usize>,
        available: usize,
        micros: impl FnMut(Choice) -> usize,
    ) -> Choice {
        let mut tuner = Tuner::new(rows, true);
        feed(&mut tuner, available, micros);
        assert!(matches!(tuner.turn, Turn::Done));
        tuner.choice()
    }

    fn out_of_cache_past_64(choice: Choice) -> usize {
        100 + choice.rows * if choice.rows > 64 { 30 } else { 10 }
    }

    #[test]
    fn it_finds_the_size_past_which_calls_fall_out_of_cache() {
        assert_eq!(
            settled(None, usize::MAX, out_of_cache_past_64),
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
    fn a_machine_that_speeds_up_lets_no_equal_choice_win() {
        let mut per_row = 10_000.0;
        let micros = |c: Choice| {
            per_row = f64::max(per_row * 0.97, 1.0);
            (per_row * c.rows as f64) as usize
        };
        assert_eq!(settled(None, usize::MAX, micros), Choice { rows: 1, threads: Threads::Caller });
    }

    #[test]
    fn a_slow_model_gets_no_call_longer_than_the_limit() {
        let micros = |c: Choice| {
            assert!(c.rows <= 4);
            50_000 + c.rows * 50_000
        };
        assert_eq!(settled(None, usize::MAX, micros).rows, 4);
    }

    #[test]
    fn small_partitions_do_not_end_the_search() {
        let mut tuner = Tuner::new(None, true);
        feed(&mut tuner, 5, out_of_cache_past_64);
        assert_eq!(tuner.choice().rows, 8);
        feed(&mut tuner, usize::MAX, out_of_cache_past_64);
        assert_eq!(tuner.choice().rows, 64);
    }

    #[test]
    fn it_ends_when_a_size_past_the_peak_is_never_filled() {
        assert_eq!(settled(None, 200, out_of_cache_past_64).rows, 64);
    }
}
