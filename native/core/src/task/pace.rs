//! How many rows a task takes at a time.

use std::time::Duration;

pub const MOST_ROWS: usize = 8192;

/// What the rows hold.
#[derive(Clone, Copy)]
pub enum Rows {
    Plain,
    Texts,
    /// Texts that are divided into windows.
    Documents,
}

/// What the size of a batch is held to.
struct Bounds {
    /// Few, so that `show()` scores little and huge rows are noticed before many are held.
    first_rows: usize,
    growth: usize,
    bytes: usize,
    time: Duration,
}

/// A batch of these bytes is still in cache when the next step reads it.
const IN_CACHE: Bounds =
    Bounds { first_rows: 8, growth: 4, bytes: 2 << 20, time: Duration::from_secs(1) };
/// A batch of text is the window within which rows of like length find each other.
const FOR_SORTING: Bounds =
    Bounds { first_rows: 32, growth: 16, bytes: usize::MAX, time: Duration::from_secs(10) };
/// One document may be more work than a whole batch of other rows.
const FOR_DOCUMENTS: Bounds = Bounds { first_rows: 1, ..FOR_SORTING };

pub struct Pace {
    bounds: Bounds,
    /// What the cache and the clock suggest.
    rows: usize,
    /// What the limit on bytes allows.
    allowed: usize,
    pub batch_bytes: usize,
}

impl Pace {
    pub fn new(batch_bytes: usize, rows: Rows) -> Self {
        let bounds = match rows {
            Rows::Plain => IN_CACHE,
            Rows::Texts => FOR_SORTING,
            Rows::Documents => FOR_DOCUMENTS,
        };
        Self { rows: bounds.first_rows, allowed: bounds.first_rows, bounds, batch_bytes }
    }

    /// A whole number of calls of `call_rows`, as far as the limit on bytes allows.
    pub fn rows_wanted(&self, call_rows: usize) -> usize {
        ((self.rows / call_rows).max(1) * call_rows).min(self.allowed).min(i32::MAX as usize)
    }

    /// Learns from a batch of `rows`, at least one, that took so many bytes and so long.
    pub fn observe(&mut self, rows: usize, bytes: usize, time: Duration) {
        let row_bytes = bytes.div_ceil(rows).max(1);
        let Bounds { first_rows, growth, bytes: most_bytes, time: longest } = self.bounds;
        let in_time = longest.as_nanos() * rows as u128 / time.as_nanos().max(1);
        let in_time = in_time.min(MOST_ROWS as u128) as usize;
        self.rows = (self.rows * growth).min(most_bytes / row_bytes).min(in_time).max(first_rows);
        self.allowed = (self.batch_bytes / row_bytes).max(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_rows_come_in_growing_batches_of_whole_calls() {
        let mut pace = Pace::new(32 << 20, Rows::Plain);
        let mut sizes = Vec::new();
        for _ in 0..7 {
            let rows = pace.rows_wanted(10);
            pace.observe(rows, rows * 100, Duration::ZERO);
            sizes.push(rows);
        }
        assert_eq!(sizes, [8, 30, 120, 510, 2040, 8190, 8190]);
    }

    #[test]
    fn the_limit_on_bytes_wins_over_the_batch_size() {
        let mut pace = Pace::new(1000, Rows::Plain);
        pace.observe(2, 600, Duration::ZERO);
        assert_eq!(pace.rows_wanted(64), 3);
    }
}
