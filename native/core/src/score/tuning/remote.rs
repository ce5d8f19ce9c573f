//! Choosing the batch size of calls to a server, which overlap and so cannot race each other.
//!
//! The size grows while calls are quick, and then while that makes a row clearly cheaper. Each step
//! is tried with one call of real rows, so a server that refuses it has been sent little in vain.

use std::time::Duration;

const FIRST_ROWS: usize = 8;
const MOST_ROWS: usize = 8192;
/// Below the 4 MiB at which gRPC, and so many a proxy, refuses a message by default.
const MOST_BYTES: usize = 3 << 20;
/// A shorter call is mostly its round trip.
const QUICK: Duration = Duration::from_millis(50);
/// Longer calls gain nothing, and hold up the server's other clients.
const LONGEST: Duration = Duration::from_secs(8);
/// A size is judged by the mean time of so many calls.
const SAMPLES: u32 = 8;
/// A doubling must bring the time of a row down to this share.
const GAIN: f64 = 0.85;
/// A step that was tried and has not passed is tried again after so many calls, then twice as many.
const RETRY_CALLS: usize = 256;

#[derive(Debug)]
pub struct RemoteTuner {
    /// The size of most calls. One of it has been answered, unless it is the first or was stated.
    rows: usize,
    is_stated: bool,
    /// A larger size to try.
    step: Option<usize>,
    calls_until_step: usize,
    retry_calls: usize,
    /// What refusals have shown.
    most_rows: usize,
    most_bytes: usize,
    row_bytes: usize,
    longest: Duration,
    /// The calls of the present size since it was last judged, and their time.
    samples: (u32, Duration),
    /// The seconds a row at the last size that was doubled.
    cost_to_beat: f64,
}

impl RemoteTuner {
    /// `stated_rows` is the batch size, if it is not to be chosen. No call may take `timeout`.
    pub fn new(stated_rows: Option<usize>, timeout: Duration) -> Self {
        Self {
            rows: stated_rows.unwrap_or(FIRST_ROWS),
            is_stated: stated_rows.is_some(),
            step: None,
            calls_until_step: 0,
            retry_calls: RETRY_CALLS,
            most_rows: stated_rows.unwrap_or(MOST_ROWS),
            most_bytes: if stated_rows.is_some() { usize::MAX } else { MOST_BYTES },
            row_bytes: 1,
            longest: LONGEST.min(timeout / 4),
            samples: Default::default(),
            cost_to_beat: f64::INFINITY,
        }
    }

    /// Keeps to the limits that the server has shown to `other`.
    pub fn within_limits_of(self, other: &Self) -> Self {
        Self { most_rows: other.most_rows, most_bytes: other.most_bytes, ..self }
    }

    fn bounded(&self, rows: usize) -> usize {
        rows.min(self.most_rows).min(self.most_bytes / self.row_bytes).max(1)
    }

    /// The most rows of the next call.
    pub fn choice(&self) -> usize {
        self.bounded(self.step.filter(|_| self.calls_until_step == 0).unwrap_or(self.rows))
    }

    /// The rows of the next `calls`.
    pub fn rows_wanted(&self, calls: usize) -> usize {
        self.choice().saturating_add(self.bounded(self.rows).saturating_mul(calls - 1))
    }

    /// Notes that a call of so many rows is being sent.
    pub fn note_sent(&mut self, rows: usize) {
        self.calls_until_step = self.calls_until_step.saturating_sub(1);
        if rows > self.rows {
            self.calls_until_step = self.retry_calls;
            self.retry_calls = self.retry_calls.saturating_mul(2);
        }
    }

    /// Takes a call that was answered: its rows, its larger message, and its time.
    pub fn record(&mut self, rows: usize, bytes: usize, time: Duration) {
        // A small call is mostly its fixed fields, and says little of the present size.
        if 2 * rows <= self.bounded(self.rows) {
            return;
        }
        self.row_bytes = bytes.div_ceil(rows).max(1);
        if self.is_stated {
            return;
        }
        let is_new = rows > self.rows || self.rows == FIRST_ROWS;
        if rows > self.rows {
            self.resize(rows);
        }
        let quick = QUICK.min(self.longest / 4);
        self.samples = (self.samples.0 + 1, self.samples.1 + time);
        if self.samples.0 < SAMPLES && !(is_new && time < quick) {
            return;
        }
        let (count, total) = std::mem::take(&mut self.samples);
        let (mean, size) = (total / count, self.bounded(self.rows));
        let cost = mean.as_secs_f64() / size as f64;
        if mean > self.longest {
            self.resize(size.div_ceil(2));
        } else if mean < quick {
            self.step = Some(4 * size);
        } else if cost < GAIN * self.cost_to_beat && mean < self.longest / 3 {
            (self.step, self.cost_to_beat) = (Some(2 * size), cost);
        }
    }

    fn resize(&mut self, rows: usize) {
        (self.rows, self.step, self.samples) = (rows, None, Default::default());
        (self.calls_until_step, self.retry_calls) = (0, RETRY_CALLS);
    }

    /// Takes the refusal of a call of several `rows` whose size was `found`, past `limit`. Returns
    /// the rows of each piece to send in its place.
    pub fn refuse(&mut self, rows: usize, found: u64, limit: u64) -> usize {
        let limit = limit as usize;
        // The next step is within the limit, so it need not wait.
        self.calls_until_step = 0;
        if found == rows as u64 {
            self.most_rows = self.most_rows.min(limit);
            return limit.clamp(1, rows - 1);
        }
        // Rows vary, so a call is aimed below the limit.
        self.most_bytes = self.most_bytes.min(limit - limit / 4);
        self.row_bytes = (found as usize).div_ceil(rows).max(1);
        self.bounded(rows.div_ceil(2))
    }

    /// Takes a refusal that may not last, so the size can grow again. Returns the rows of each piece.
    pub fn refuse_for_now(&mut self, rows: usize) -> usize {
        if rows <= self.rows && !self.is_stated {
            self.resize(rows.div_ceil(2));
            self.cost_to_beat = f64::INFINITY;
        }
        self.rows.min(rows.div_ceil(2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends 5,000 calls; gives the last size, and the share of rows that were refused.
    fn settle(most: usize, row_bytes: usize, millis: impl Fn(f64) -> f64) -> (usize, f64) {
        let (mut tuner, mut scored, mut refused) = (RemoteTuner::new(None, Duration::MAX), 0, 0);
        for _ in 0..5000 {
            let rows = tuner.choice();
            tuner.note_sent(rows);
            if rows > most {
                refused += rows;
                tuner.refuse(rows, rows as u64, most as u64);
                continue;
            }
            scored += rows;
            tuner.record(
                rows,
                rows * row_bytes,
                Duration::from_secs_f64(millis(rows as f64) / 1e3),
            );
        }
        (tuner.choice(), refused as f64 / scored as f64)
    }

    #[test]
    fn calls_grow_until_their_fixed_cost_is_small_or_their_messages_large() {
        assert_eq!(settle(usize::MAX, 4, |rows| 10.0 + rows / 1e3).0, MOST_ROWS);
        assert_eq!(settle(usize::MAX, 4, |rows| 200.0 + rows).0, 1024);
        assert_eq!(settle(usize::MAX, 4, |rows| 5.0 + 60.0 * rows).0, 16);
        assert_eq!(settle(usize::MAX, 1 << 20, |_| 10.0).0, 3);
    }

    #[test]
    fn calls_that_take_too_long_shrink() {
        assert_eq!(settle(usize::MAX, 4, |rows| 3000.0 * rows).0, 2);
    }

    #[test]
    fn one_refusal_shows_the_largest_batch() {
        let (rows, refused) = settle(100, 4, |_| 10.0);
        assert!(rows == 100 && refused < 0.001, "{rows} {refused}");
    }

    #[test]
    fn the_size_recovers_from_a_passing_lack_of_memory() {
        let mut tuner = RemoteTuner::new(None, Duration::MAX);
        while tuner.choice() > 1 {
            tuner.refuse_for_now(tuner.choice());
        }
        for _ in 0..50 {
            let rows = tuner.choice();
            tuner.note_sent(rows);
            tuner.record(rows, rows, Duration::from_millis(1));
        }
        assert_eq!(tuner.choice(), MOST_ROWS);
    }

    #[test]
    fn a_step_that_never_passes_is_tried_ever_more_rarely() {
        let (mut tuner, mut steps) = (RemoteTuner::new(None, Duration::MAX), 0);
        for _ in 0..4000 {
            let rows = tuner.choice();
            tuner.note_sent(rows);
            if rows > FIRST_ROWS {
                steps += 1;
            } else {
                tuner.record(rows, rows, Duration::from_millis(1));
            }
        }
        assert_eq!(steps, 5);
    }
}
