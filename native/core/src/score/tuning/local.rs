//! Choosing the batch size and the threads by timing real calls, so that no work is wasted.
//!
//! Sizes grow quickly until a call is long enough to time. Then neighbouring sizes race, and last
//! the winner races against itself on the shared pool.

#[cfg(test)]
mod tests;

use super::race::{Choice, LARGEST_BATCH, Race, SHORTEST_CALL, Timing};
use crate::engine::Threads;

#[derive(Debug)]
enum Step {
    /// The model's first call prepares its graph, and says nothing of the size.
    First,
    Growing(usize),
    Sizes(Race),
    Threads(Race),
    Chosen(Choice),
}

#[derive(Debug)]
pub struct LocalTuner {
    has_pool: bool,
    step: Step,
}

impl LocalTuner {
    /// `stated_rows` is the batch size, if it is not to be chosen.
    pub fn new(stated_rows: Option<usize>, has_pool: bool) -> Self {
        let mut tuner = Self { has_pool, step: Step::First };
        tuner.step = stated_rows.map_or(Step::First, |rows| tuner.after_sizes(rows));
        tuner
    }

    /// How to make the next call, when so many rows are at hand.
    pub fn choice(&self, available: usize) -> Choice {
        match &self.step {
            Step::First => Choice::of(2),
            Step::Growing(rows) => Choice::of(*rows),
            Step::Sizes(race) | Step::Threads(race) => race.next(available),
            Step::Chosen(choice) => *choice,
        }
    }

    /// The most rows that it may ask for next.
    pub fn rows_wanted(&self) -> usize {
        match &self.step {
            Step::Sizes(race) => race.largest(),
            _ => self.choice(usize::MAX).rows,
        }
    }

    /// Takes the time of a call that was made under `choice`.
    pub fn record(&mut self, choice: Choice, call: Timing) {
        self.step = match &mut self.step {
            Step::First => Step::Growing(2),
            Step::Growing(rows) if choice.rows != *rows => return,
            Step::Growing(rows) if call.time >= SHORTEST_CALL || call.rows == LARGEST_BATCH => {
                Step::Sizes(Race::of_sizes(call))
            }
            Step::Growing(rows) if call.rows == *rows => Step::Growing(*rows * 4),
            Step::Sizes(race) => match race.record(choice, call) {
                Some(winner) => self.after_sizes(winner.rows),
                None => return,
            },
            Step::Threads(race) => match race.record(choice, call) {
                Some(winner) => chosen(winner),
                None => return,
            },
            _ => return,
        };
    }

    fn after_sizes(&self, rows: usize) -> Step {
        if self.has_pool { Step::Threads(Race::of_threads(rows)) } else { chosen(Choice::of(rows)) }
    }
}

fn chosen(choice: Choice) -> Step {
    let place =
        if choice.threads == Threads::Pool { "the shared pool" } else { "the task's thread" };
    log::info!("Calling the model with up to {} rows, on {place}", choice.rows);
    Step::Chosen(choice)
}
