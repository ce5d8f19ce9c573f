//! The bad rows of one batch, gathered as it goes down the line.

use std::collections::BTreeMap;

use crate::base::batch::RowError;

/// Why some rows of a batch cannot be scored. A row keeps the first reason that it is given.
#[derive(Debug, Default)]
pub struct Faults(BTreeMap<usize, String>);

impl Faults {
    /// Marks a row as bad.
    pub fn add(&mut self, row: usize, reason: impl FnOnce() -> String) {
        self.0.entry(row).or_insert_with(reason);
    }

    /// Takes over `other`, with `context` before each of its reasons.
    pub fn absorb(&mut self, other: Self, context: &str) {
        for (row, reason) in other.0 {
            self.add(row, || format!("{context}: {reason}"));
        }
    }

    /// Why a row is bad, if it is.
    pub fn reason(&self, row: usize) -> Option<&str> {
        self.0.get(&row).map(String::as_str)
    }

    /// Whether a row is bad.
    pub fn has(&self, row: usize) -> bool {
        self.0.contains_key(&row)
    }

    /// The bad rows, in order.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &str)> {
        self.0.iter().map(|(row, reason)| (*row, reason.as_str()))
    }

    /// How many rows are bad.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether every row is good.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Extend<RowError> for Faults {
    fn extend<T: IntoIterator<Item = RowError>>(&mut self, errors: T) {
        for error in errors {
            self.add(error.row, || error.reason);
        }
    }
}
