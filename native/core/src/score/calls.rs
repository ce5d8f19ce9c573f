//! The calls of one batch: cutting them, timing them, and halving those that the model rejects.

use std::borrow::Cow;
use std::sync::MutexGuard;
use std::time::{Duration, Instant};

use super::in_flight::Ahead;
use super::lengths::Lengths;
use super::prepared::Learned;
use super::results::{Output, Results};
use super::tokens::{self, TOKENS_A_ROW};
use super::{Loaded, Scorer, Seen};
use crate::base::batch::bytes_of;
use crate::base::faults::Faults;
use crate::base::sync::lock;
use crate::base::tensor::Tensor;
use crate::engine::{Answer, CallContext, Threads};
use crate::feed::Fed;
use crate::fetch::{Fetch, Padding};
use crate::plan::Scoring;
use crate::score::counters::{Counters, timed};
use crate::score::evidence::Lone;
use crate::score::tuner::Timing;
use crate::{Error, Result};

pub(super) struct Calls<'a> {
    scorer: &'a Scorer,
    pub loaded: &'a Loaded,
    pub scoring: &'a Scoring,
    pub fed: &'a Fed,
    pub lengths: Lengths,
    /// If calls are padded, the axes of each fetch's rows that run over the tokens.
    pub token_axes: Option<Vec<Vec<usize>>>,
    faults: &'a mut Faults,
    pub counters: &'a mut Counters,
    results: Results,
    pub seen: Seen,
    pub threads: Threads,
    /// The part of the current call's time that went into checks.
    pub checking: Duration,
    /// The next call, if it has been sent already.
    pub ahead: Option<Ahead>,
}

impl<'a> Calls<'a> {
    pub fn new(
        scorer: &'a Scorer,
        loaded: &'a Loaded,
        fed: &'a Fed,
        faults: &'a mut Faults,
        counters: &'a mut Counters,
    ) -> Self {
        let Scorer { scoring, seen, .. } = scorer;
        Self {
            scorer,
            loaded,
            scoring,
            fed,
            lengths: Lengths::new(fed, &scoring.mixing),
            token_axes: None,
            faults,
            counters,
            results: Results::new(scoring.fetches.len()),
            seen: *seen,
            threads: Threads::Caller,
            checking: Duration::ZERO,
            ahead: None,
        }
    }

    pub fn learned(&self) -> MutexGuard<'a, Learned> {
        lock(&self.loaded.learned)
    }

    /// Whether the rows of a call are padded, by the model or by us.
    pub fn pads(&self) -> bool {
        self.scoring.mixing.pads || self.token_axes.is_some()
    }

    /// The length up to which rows run apart.
    pub fn apart_up_to(&self) -> Option<usize> {
        let known = self.scoring.runs_rows_apart().then_some(usize::MAX);
        known.or_else(|| self.learned().evidence.apart_up_to())
    }

    /// Scores `rows`. If some task finds meanwhile that rows affect each other, it starts again.
    pub fn run(mut self, mut rows: Vec<usize>) -> Result<(Results, Seen)> {
        if self.apart_up_to() != Some(usize::MAX) {
            self.choose_padding(&rows)?;
        }
        let apart = loop {
            let apart = self.apart_up_to();
            let runs_apart = |row: &mut usize| Some(self.lengths.of(*row)) <= apart;
            let mut together = rows.clone();
            let alone: Vec<_> = together.extract_if(.., runs_apart).collect();
            alone.iter().try_for_each(|row| self.run_or_bisect(&[*row]))?;
            for group in self.fed.group_by_shape(together, self.token_axes.is_some()) {
                self.run_group(group, apart)?;
            }
            if self.apart_up_to() == apart {
                break alone.len();
            }
            self.start_again(&mut rows);
        };
        Ok(self.conclude(apart))
    }

    /// Forgets the results so far, and leaves in `rows` those that are not known to be bad.
    pub fn start_again(&mut self, rows: &mut Vec<usize>) {
        self.results = Results::new(self.scoring.fetches.len());
        rows.retain(|row| !self.faults.has(*row));
    }

    /// Counts the results, of which so many ran `apart`, and hands them on.
    pub fn conclude(mut self, apart: usize) -> (Results, Seen) {
        self.counters.add_scored(self.results.rows(), self.loaded.prepared.callable.status());
        let mut learned = self.learned();
        learned.evidence.rows_released += self.results.shared_rows as u64;
        if let Some(found) = learned.evidence.apart.as_ref().filter(|_| apart > 0) {
            self.counters.apart_rows += apart as u64;
            if !std::mem::replace(&mut self.seen.warning, true) {
                log::warn!("{}", found.warning);
            }
        }
        (self.results, self.seen)
    }

    /// Puts rows of like length together.
    pub fn order(&self, rows: &mut [usize]) {
        self.lengths.order(rows);
        if !self.fed.tokens.is_empty() {
            rows.sort_by_key(|row| self.fed.tokens[*row]);
        }
    }

    fn run_group(&mut self, mut rows: Vec<usize>, apart: Option<usize>) -> Result<()> {
        self.order(&mut rows);
        let tokens = &self.fed.tokens;
        let tokens_in = |rows: &[usize]| rows.iter().map(|row| tokens[*row]).sum::<usize>();
        let is_by_tokens = !tokens.is_empty() && self.scoring.batch_size.is_none();
        let mut tokens_left = if is_by_tokens { tokens_in(&rows) } else { 0 };
        let mut rows = &rows[..];
        while !rows.is_empty() && self.apart_up_to() == apart && !self.has_stopped() {
            let status = self.loaded.prepared.callable.status();
            let mut learned = self.learned();
            learned.follow(status.engine);
            let choice = learned.tuner.choice(if is_by_tokens {
                tokens_left / TOKENS_A_ROW
            } else {
                rows.len()
            });
            // A call of one is the cheapest to repeat. Where no row may run twice, it is the only
            // way to see that the outputs have a batch axis.
            let starts_alone =
                self.scoring.effects.is_some() && learned.evidence.lone == Lone::Untried;
            drop(learned);
            let most = match starts_alone {
                true => 1,
                false if is_by_tokens => self.fitting_tokens(rows, choice.rows * TOKENS_A_ROW),
                false => self.fitting_tokens(&rows[..choice.rows.min(rows.len())], usize::MAX),
            };
            let call;
            (call, rows) = rows.split_at(self.lengths.fitting(&rows[..most]));
            (self.threads, self.checking) = (choice.threads, Duration::ZERO);
            let start = Instant::now();
            self.run_or_bisect(call)?;
            let time = start.elapsed().saturating_sub(self.checking);
            let work = call.len() * (1 + self.fed.numbers(call[0])) + self.lengths.work(call);
            let mut timing = Timing { rows: call.len(), work, time };
            if is_by_tokens {
                // Rows are whole, so a call that is over half full counts as a full one.
                let own = tokens_in(call);
                let is_full = 2 * own > choice.rows * TOKENS_A_ROW;
                timing.rows = if is_full { choice.rows } else { own.div_ceil(TOKENS_A_ROW).max(1) };
                (timing.work, tokens_left) = (own + call.len(), tokens_left - own);
            }
            let is_typical =
                !status.is_on_trial && self.loaded.prepared.callable.status() == status;
            let mut learned = self.learned();
            learned.evidence.add_work(time);
            if is_typical {
                learned.tuner.record(choice, timing);
            }
        }
        Ok(())
    }

    /// How many of the first `rows` may share a call, as far as their tokens go.
    pub fn fitting_tokens(&self, rows: &[usize], budget: usize) -> usize {
        if self.fed.tokens.is_empty() || self.scoring.fixed_batch.is_some() {
            return rows.len();
        }
        tokens::fitting(rows.iter().map(|row| self.fed.tokens[*row]), budget)
    }

    pub fn has_stopped(&self) -> bool {
        !self.scorer.tolerant && !self.faults.is_empty()
    }

    /// When the model rejects a call, halves it until only the guilty rows are left.
    fn run_or_bisect(&mut self, rows: &[usize]) -> Result<()> {
        if self.has_stopped() {
            return Ok(());
        }
        let outcome = if let [row] = rows { self.call_alone(*row) } else { self.call(rows) };
        self.keep_or_bisect(rows, outcome)
    }

    /// The same, once the call of all `rows` has been made.
    pub fn keep_or_bisect(&mut self, rows: &[usize], outcome: Result<Vec<Output>>) -> Result<()> {
        match outcome {
            Ok(outputs) => {
                if rows.len() > 1 {
                    self.check(rows, &outputs)?;
                }
                for Output { tensors, column, .. } in &outputs {
                    // A call of text is bounded by its tokens, so only what is kept counts.
                    self.results.bytes += match self.scoring.tokenizes() {
                        true => bytes_of(column)?,
                        false => tensors.iter().map(Tensor::bytes).sum(),
                    };
                }
                self.results.add(rows, outputs, &self.scoring.fetches, self.faults);
                self.scorer.check_outputs(self.results.bytes)
            }
            Err(rejected @ Error::Rejected(_)) if rows.len() == 1 => {
                let hint = self.check_batch_axis(rows[0])?;
                self.faults.add(rows[0], || format!("{rejected}{hint}"));
                Ok(())
            }
            Err(Error::Rejected(_)) => self.run_halves(rows),
            Err(Error::Limit { .. }) if self.loaded.remote().is_some() && self.may_shrink(rows) => {
                self.run_halves(rows)
            }
            Err(other) => Err(other),
        }
    }

    fn run_halves(&mut self, rows: &[usize]) -> Result<()> {
        let (first, second) = rows.split_at(rows.len() / 2);
        self.run_or_bisect(first)?;
        self.run_or_bisect(second)
    }

    /// Whether fewer than `rows` would make a smaller call.
    pub fn may_shrink(&self, rows: &[usize]) -> bool {
        rows.len() > 1 && self.scoring.fixed_batch.is_none()
    }

    /// `rows`, and copies of the last if the model takes a fixed number.
    pub fn filled<'r>(&self, rows: &'r [usize]) -> Cow<'r, [usize]> {
        match self.scoring.fixed_batch {
            Some(size) if size > rows.len() => {
                [rows, &vec![rows[rows.len() - 1]; size - rows.len()]].concat().into()
            }
            _ => rows.into(),
        }
    }

    /// Calls the model with `rows`, or takes the answer if they were sent ahead.
    pub fn call(&mut self, rows: &[usize]) -> Result<Vec<Output>> {
        let (rows, loaded) = (&*self.filled(rows), self.loaded);
        let tensors = match self.ahead.take().filter(|ahead| ahead.rows == rows) {
            Some(Ahead { pending, .. }) => self.timed_call(false, |context| {
                let Answer { outputs, bytes, time } = pending.wait(context)?;
                lock(&loaded.learned).sizer.record(rows.len(), bytes, time);
                Ok(outputs)
            })?,
            None => {
                let inputs = timed(&mut self.counters.decode_nanos, || self.fed.tensors(rows));
                let outputs = self.run_model(&inputs, rows.first() != rows.last())?;
                self.check_repeats(inputs, &outputs)?;
                outputs
            }
        };
        let start = Instant::now();
        let outputs = tensors.into_iter().enumerate().map(|(at, own)| self.output(at, own, rows));
        let outputs = outputs.collect();
        self.counters.encode_nanos += start.elapsed().as_nanos() as u64;
        outputs
    }

    /// Calls the model with made-up inputs, whose results are only compared.
    pub fn call_with(&mut self, inputs: &[Tensor], rows: usize) -> Result<Vec<Output>> {
        let output = |(fetch, tensors): (&Fetch, Vec<Tensor>)| {
            Ok(Output { column: fetch.column(&tensors, rows)?, tensors, trim: None })
        };
        // No row is blamed for these, so a server's rejection need not be confirmed.
        let tensors = self.run_model(inputs, self.loaded.remote().is_some())?;
        self.scoring.fetches.iter().zip(tensors).map(output).collect()
    }

    /// The tensors of each fetch.
    pub fn run_model(&mut self, inputs: &[Tensor], is_divisible: bool) -> Result<Vec<Vec<Tensor>>> {
        let callable = &self.loaded.prepared.callable;
        self.timed_call(is_divisible, |context| callable.call(inputs, context))
    }

    fn timed_call(
        &mut self,
        is_divisible: bool,
        call: impl FnOnce(&CallContext) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Vec<Tensor>>> {
        let host = &self.scorer.host;
        let is_cancelled = || host.is_cancelled().map_err(Error::io("the task"));
        let context =
            CallContext { threads: self.threads, is_cancelled: &is_cancelled, is_divisible };
        context.check_cancelled()?;
        self.counters.batches += 1;
        let mut tensors = self.counters.time_model(|| call(&context))?.into_iter();
        let counts = self.scoring.fetches.iter().map(|fetch| fetch.port.layout.tensors().len());
        Ok(counts.map(|count| tensors.by_ref().take(count).collect()).collect())
    }

    fn output(&self, index: usize, tensors: Vec<Tensor>, rows: &[usize]) -> Result<Output> {
        let fetch = &self.scoring.fetches[index];
        let trim = self.trim(index, &tensors[0], rows)?;
        let column = match &trim {
            Some(trim) => trim.column(fetch, &tensors[0])?,
            None => {
                let padding = self.fixed_padding(fetch, &tensors[0], rows)?;
                fetch.column_of_padded(&tensors, rows.len(), padding.as_ref())?
            }
        };
        Ok(Output { tensors, column, trim })
    }

    /// The padding of `rows` that the feeds show, on the axis that a fetch pools.
    fn fixed_padding(
        &self,
        fetch: &Fetch,
        output: &Tensor,
        rows: &[usize],
    ) -> Result<Option<Padding>> {
        let width = output.shape.get(usize::from(fetch.batched));
        match self.scoring.pooled_from.get(&fetch.column).zip(width) {
            Some((inputs, width)) => self.fed.padding(inputs, rows, *width),
            None => Ok(None),
        }
    }
}
