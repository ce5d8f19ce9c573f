//! The budget of each call, from the time that earlier calls took and from what an engine refused.
//!
//! A batch size holds only for rows like those that it was found on. So batches of much longer or
//! shorter rows get a tuner of their own, and within a batch a limit on work holds back long rows.

mod local;
mod race;
mod remote;

use std::time::Duration;

use self::local::LocalTuner;
use self::race::{Choice, Timing};
use self::remote::RemoteTuner;
use super::cutter::Size;
use crate::Error;
use crate::engine::Threads;
use crate::engine::serving::SERVER_MEMORY;

/// A tuner serves rows with up to so many times more or less work than its first.
const SIMILAR: usize = 4;
/// A local tuner counts so much work of tokenized text as a row, so that calls take equally long.
const TEXT_ROW_WORK: usize = 32;

/// What a job's calls are tuned for.
#[derive(Clone, Copy)]
pub struct Setup {
    /// The batch size, if it is not to be chosen.
    pub stated_rows: Option<usize>,
    /// Whether the executor has a pool of threads to try.
    pub has_pool: bool,
    /// How long a call may take, if it goes to a server.
    pub timeout: Option<Duration>,
}

/// Which tuner sizes the calls of a batch.
#[derive(Clone, Copy)]
pub struct Scale {
    index: usize,
    counts_tokens: bool,
}

/// How to make one call.
#[derive(Clone, Copy)]
pub struct Terms {
    pub budget: Size,
    pub threads: Threads,
    /// What the tuner asked for, unless it was not asked.
    choice: Option<Choice>,
}

enum Tuner {
    Local(LocalTuner),
    Remote(RemoteTuner),
}

pub struct Tuning {
    setup: Setup,
    /// Each with the typical work of the rows that it started on; 0 until it has started.
    tuners: Vec<(usize, Tuner)>,
    latest: usize,
    /// Half the work of the smallest call for which the engine had no memory.
    most_work: usize,
}

impl Tuning {
    pub fn new(setup: Setup) -> Self {
        let mut tuning = Self { setup, tuners: Vec::new(), latest: 0, most_work: usize::MAX };
        tuning.tuners.push((0, tuning.new_tuner()));
        tuning
    }

    fn new_tuner(&self) -> Tuner {
        let Setup { stated_rows, has_pool, timeout } = self.setup;
        let Some(timeout) = timeout else {
            return Tuner::Local(LocalTuner::new(stated_rows, has_pool));
        };
        let new = RemoteTuner::new(stated_rows, timeout);
        Tuner::Remote(match self.tuners.get(self.latest) {
            Some((_, Tuner::Remote(known))) => new.within_limits_of(known),
            _ => new,
        })
    }

    /// Forgets all that was learnt of another engine.
    pub fn restart(&mut self) {
        self.most_work = usize::MAX;
        (0..self.tuners.len()).for_each(|index| self.tuners[index].1 = self.new_tuner());
    }

    /// The tuner for a batch whose typical row has so much work.
    pub fn scale(&mut self, row_work: usize, is_tokenized: bool) -> Scale {
        let is_stated = self.setup.stated_rows.is_some();
        let counts_tokens = is_tokenized && !is_stated && self.setup.timeout.is_none();
        if self.tuners[0].0 == 0 {
            self.tuners[0].0 = row_work;
        }
        let serves = |own: usize| own.max(row_work) / SIMILAR <= own.min(row_work);
        let known = self.tuners.iter().position(|at| is_stated || counts_tokens || serves(at.0));
        self.latest = known.unwrap_or_else(|| {
            self.tuners.push((row_work, self.new_tuner()));
            self.tuners.len() - 1
        });
        Scale { index: self.latest, counts_tokens }
    }

    /// The most rows of the next call, or of the next `calls` to a server.
    pub fn rows_wanted(&self, calls: usize) -> usize {
        match &self.tuners[self.latest].1 {
            Tuner::Local(tuner) => tuner.rows_wanted(),
            Tuner::Remote(tuner) => tuner.rows_wanted(calls),
        }
    }

    /// The terms of the next call, when so much is `left` to cut.
    pub fn terms(&self, scale: Scale, left: Size) -> Terms {
        let (row_work, tuner) = &self.tuners[scale.index];
        let choice = match tuner {
            Tuner::Local(tuner) if scale.counts_tokens => tuner.choice(left.work / TEXT_ROW_WORK),
            Tuner::Local(tuner) => tuner.choice(left.rows),
            Tuner::Remote(tuner) => Choice::of(tuner.choice()),
        };
        let (rows, work) = match self.setup.stated_rows {
            Some(_) => (choice.rows, usize::MAX),
            None if scale.counts_tokens => (usize::MAX, choice.rows * TEXT_ROW_WORK),
            // Twice the most that a typical row may have, so that usual calls fill their rows.
            None => (choice.rows, row_work.saturating_mul(2 * SIMILAR * choice.rows)),
        };
        let budget = Size { rows, work: work.min(self.most_work) };
        Terms { budget, threads: choice.threads, choice: Some(choice) }
    }

    /// The terms of a call of at most so many `rows`, in which the tuner has no say.
    pub fn fixed_terms(&self, rows: usize) -> Terms {
        let budget = Size { rows, work: self.most_work };
        Terms { budget, threads: Threads::Caller, choice: None }
    }

    /// Notes that a call of so many `rows` was cut.
    pub fn note_cut(&mut self, scale: Scale, terms: Terms, rows: usize) {
        if let (Tuner::Remote(tuner), Some(_)) = (&mut self.tuners[scale.index].1, terms.choice) {
            tuner.note_sent(rows);
        }
    }

    /// Takes the time of a call in this process.
    pub fn record_local(&mut self, scale: Scale, terms: Terms, call: Size, time: Duration) {
        if let (Tuner::Local(tuner), Some(choice)) = (&mut self.tuners[scale.index].1, terms.choice)
        {
            let rows = match scale.counts_tokens {
                // Rows are whole, so a call that is over half full counts as a full one.
                true if 2 * call.work > choice.rows * TEXT_ROW_WORK => choice.rows,
                true => call.work.div_ceil(TEXT_ROW_WORK),
                false => call.rows,
            };
            tuner.record(choice, Timing { rows, work: call.work, time });
        }
    }

    /// Takes a server's answer to so many `rows`: the larger of its two messages, and its time.
    pub fn record_remote(&mut self, scale: Scale, rows: usize, bytes: usize, time: Duration) {
        if let Tuner::Remote(tuner) = &mut self.tuners[scale.index].1 {
            tuner.record(rows, bytes, time);
        }
    }

    /// If `error` says that a `call` of several rows was too large, lowers the budget, and gives
    /// the most rows of each call to make in its place.
    pub fn lower(&mut self, scale: Scale, call: Size, error: &Error) -> Option<usize> {
        match (error, &mut self.tuners[scale.index].1) {
            (Error::OutOfMemory(_), _) => {
                self.most_work = self.most_work.min(call.work.div_ceil(2));
                Some(call.rows.div_ceil(2))
            }
            (Error::Limit { setting: SERVER_MEMORY, .. }, Tuner::Remote(tuner)) => {
                Some(tuner.refuse_for_now(call.rows))
            }
            (Error::Limit { found, limit, .. }, Tuner::Remote(tuner)) => {
                Some(tuner.refuse(call.rows, *found, *limit))
            }
            _ => None,
        }
    }

    /// One row has run out of memory by itself, so the size of its calls was not the cause.
    pub fn forget_memory_limit(&mut self) {
        self.most_work = usize::MAX;
    }
}
