//! The lengths of a batch's rows, which decide what may share a call.
//!
//! A model may pad every row of a call to the longest, so a call is bounded by its rows times that.

use crate::feed::Fed;
use crate::graph::mixing::Mixing;

/// What a call may hold once padded, in bytes of strings and items of lists. A model that embeds
/// each token makes a hundred times as much of it.
const MOST_PADDED: usize = 1 << 20;
/// The same for its rows times the square of that length, in a model with attention.
const MOST_SQUARED: usize = 1 << 28;
/// So much padding costs less than another call.
const FREE_PADDING: usize = 2048;
/// A row of so many times the mean stands out, even where the graph shows no padding.
const OUTLIER: usize = 8;

pub struct Lengths {
    /// Empty if every row has one size.
    of_rows: Vec<usize>,
    pads: bool,
    attends: bool,
    is_uneven: bool,
}

impl Lengths {
    pub fn new(fed: &Fed, &Mixing { pads, attends, .. }: &Mixing) -> Self {
        let of_rows = fed.lengths();
        let mean = of_rows.iter().sum::<usize>() / of_rows.len().max(1);
        let is_uneven = of_rows.iter().any(|length| *length > OUTLIER * (mean + 1));
        Self { pads: pads && !of_rows.is_empty(), attends, of_rows, is_uneven }
    }

    pub fn of(&self, row: usize) -> usize {
        self.of_rows.get(row).copied().unwrap_or(0)
    }

    /// The shortest and the longest length among `rows`.
    pub fn range(&self, rows: &[usize]) -> (usize, usize) {
        let lengths = || rows.iter().filter_map(|row| self.of_rows.get(*row)).copied();
        if self.of_rows.is_empty() {
            (0, 0)
        } else {
            (lengths().min().unwrap_or(0), lengths().max().unwrap_or(0))
        }
    }

    /// The work that the lengths of `rows` add to a call.
    pub fn work(&self, rows: &[usize]) -> usize {
        if self.pads { rows.iter().map(|row| self.of(*row)).sum() } else { 0 }
    }

    /// Puts rows of like length together, where that may save padding.
    pub fn order(&self, rows: &mut [usize]) {
        if self.pads || self.is_uneven {
            rows.sort_by_key(|row| self.of(*row));
        }
    }

    /// How many of the first `rows`, which are in that order, one call may take; at least one.
    pub fn fitting(&self, rows: &[usize]) -> usize {
        if !self.pads && !self.is_uneven {
            return rows.len();
        }
        let mut total = 0;
        let overflows = |(row, count): (&usize, usize)| {
            total += self.of(*row);
            let padded = count * self.of(*row);
            let is_too_square = self.attends && padded.saturating_mul(self.of(*row)) > MOST_SQUARED;
            padded > 2 * total + FREE_PADDING
                || self.pads && (padded > MOST_PADDED || is_too_square)
        };
        rows.iter().zip(1..).position(overflows).unwrap_or(rows.len()).max(1)
    }
}
