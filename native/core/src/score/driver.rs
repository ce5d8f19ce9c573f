//! Submits the calls of a batch and waits for them, in order.
//!
//! All calls to a server or a GPU are in flight together. A local call runs when it is waited for, and the
//! next is cut only then, so that its budget follows from the last one's time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::caller::Caller;
use super::cutter::{Cutter, Group, Size};
use super::evidence::SingleRow;
use super::output::Output;
use super::probes;
use super::results::{self, Results};
use super::tuning::{Scale, Terms};
use crate::base::batch::bytes_of;
use crate::base::faults::Faults;
use crate::base::settings::Limits;
use crate::base::tensor::Tensor;
use crate::engine::{Answer, Pending, Status};
use crate::{Error, Result};

/// The calls of a batch that are still to be made or waited for. Dropping it cancels them.
pub struct Queue {
    rows: Vec<usize>,
    cutter: Cutter,
    scale: Scale,
    /// The rows that are not yet cut, each group with the most rows of its calls if that is fixed.
    groups: VecDeque<(Group, Option<usize>)>,
    calls: VecDeque<Call>,
    /// The length up to which rows ran apart when the groups were formed, and how many did.
    apart_up_to: Option<usize>,
    apart_rows: usize,
    token_axes: Option<Vec<Vec<usize>>>,
}

/// A call that was submitted.
struct Call {
    rows: Vec<usize>,
    work: usize,
    terms: Terms,
    /// That of the callable when the call was cut.
    status: Status,
    /// If it was sent: its rows with any copies that fill it, and the answer to come.
    sent: Option<(Vec<usize>, Box<dyn Pending>)>,
}

pub struct Driver<'a> {
    caller: Caller<'a>,
    faults: &'a mut Faults,
    /// Whether it goes on after a bad row.
    tolerant: bool,
    limits: &'a Limits,
    results: Results,
}

impl<'a> Driver<'a> {
    pub fn new(
        caller: Caller<'a>,
        faults: &'a mut Faults,
        tolerant: bool,
        limits: &'a Limits,
    ) -> Self {
        let results = Results::new(caller.scoring.fetches.len());
        Self { caller, faults, tolerant, limits, results }
    }

    /// Submits as many calls of `rows` as may be under way at once.
    pub fn start(mut self, rows: Vec<usize>) -> Result<Queue> {
        self.queue(rows)
    }

    /// Waits for every call. If some task finds meanwhile that rows affect each other, it starts again.
    pub fn finish(mut self, mut queue: Queue) -> Result<Results> {
        self.caller.token_axes = queue.token_axes.take();
        loop {
            if self.apart_up_to() != queue.apart_up_to {
                let mut rows = std::mem::take(&mut queue.rows);
                drop(queue);
                rows.retain(|row| !self.faults.has(*row));
                self.results = Results::new(self.caller.scoring.fetches.len());
                queue = self.queue(rows)?;
            }
            match queue.calls.pop_front().filter(|_| !self.has_stopped()) {
                Some(call) => self.complete(&mut queue, call)?,
                None => return Ok(self.conclude(queue.apart_rows)),
            }
            self.submit_due(&mut queue);
        }
    }

    fn queue(&mut self, rows: Vec<usize>) -> Result<Queue> {
        let (fed, apart_up_to) = (self.caller.fed, self.apart_up_to());
        if apart_up_to != Some(usize::MAX) {
            probes::choose_padding(&mut self.caller, &rows)?;
        }
        let cutter = Cutter::new(fed, self.caller.scoring);
        let (mut together, mut groups) = (rows.clone(), VecDeque::new());
        let mut apart_rows = 0;
        if let Some(longest) = apart_up_to {
            let apart: Vec<_> =
                together.extract_if(.., |row| cutter.length(*row) <= longest).collect();
            apart_rows = apart.len();
            groups.extend((apart_rows > 0).then(|| (cutter.group(fed, apart), Some(1))));
        }
        let token_axes = self.caller.token_axes.clone();
        let shared = cutter.groups(fed, together, token_axes.is_some());
        groups.extend(shared.into_iter().map(|group| (group, None)));

        let row_work = cutter.typical_work(fed, &rows);
        let scale = self.caller.learned().tuning.scale(row_work, !fed.tokens.is_empty());
        if self.caller.is_served() {
            self.caller.learned().evidence.allow_checks_for(rows.len());
        }
        let calls = VecDeque::new();
        let mut queue =
            Queue { rows, cutter, scale, groups, calls, apart_up_to, apart_rows, token_axes };
        self.submit_due(&mut queue);
        Ok(queue)
    }

    /// The length up to which rows run apart.
    fn apart_up_to(&self) -> Option<usize> {
        let known = self.caller.scoring.runs_rows_apart().then_some(usize::MAX);
        known.or_else(|| self.caller.learned().evidence.apart_up_to())
    }

    fn has_stopped(&self) -> bool {
        !self.tolerant && !self.faults.is_empty()
    }

    fn submit_due(&mut self, queue: &mut Queue) {
        while (queue.calls.is_empty() || self.caller.remote().is_some())
            && let Some((group, most_rows)) = queue.groups.front_mut()
        {
            let call = self.submit(&queue.cutter, queue.scale, group, *most_rows);
            queue.calls.push_back(call);
            if group.left.rows == 0 {
                queue.groups.pop_front();
            }
        }
    }

    /// Cuts the next call of `group`, and sends it if it is for a server or a GPU.
    fn submit(
        &mut self,
        cutter: &Cutter,
        scale: Scale,
        group: &mut Group,
        most_rows: Option<usize>,
    ) -> Call {
        let Caller { scoring, prepared, fed, .. } = self.caller;
        let (status, remote) = (prepared.callable.status(), self.caller.remote());
        let mut learned = prepared.learned();
        learned.follow(status.engine);
        let single_row = learned.evidence.single_row;
        let mut terms = match most_rows.or_else(|| prepared.gpu_rows()) {
            Some(rows) => learned.tuning.fixed_terms(rows),
            None => learned.tuning.terms(scale, group.left),
        };
        // A call of one is the cheapest to repeat. Where no row may run twice, it is the only way
        // to see that the outputs have a batch axis.
        if remote.is_none() && scoring.effects.is_some() && single_row == SingleRow::Untried {
            terms.budget.rows = 1;
        }
        // Under the lock, so that only one task tries a larger size on a server.
        let (rows, work) = cutter.cut(fed, group, terms.budget);
        learned.tuning.note_cut(scale, terms, rows.len());
        drop(learned);

        let sent = remote.and_then(|remote| {
            let filled = match (&rows[..], single_row) {
                // It waits until the first such call has shown how the model takes one row.
                ([_], SingleRow::Untried) => return None,
                ([row], SingleRow::NeedsCopy) => vec![*row; 2],
                _ => self.caller.filled(&rows).into_owned(),
            };
            let pending = self.caller.send(remote, &filled);
            Some((filled, pending))
        });
        Call { rows, work, terms, status, sent }
    }

    /// Waits for a call and takes its results. One that was too large goes back to be cut again.
    fn complete(&mut self, queue: &mut Queue, call: Call) -> Result<()> {
        let (Call { rows, work, terms, status, sent }, start) = (call, Instant::now());
        let (size, scale) = (Size { rows: rows.len(), work }, queue.scale);
        (self.caller.threads, self.caller.probing) = (terms.threads, Duration::ZERO);
        let outcome = match sent {
            Some((filled, pending)) => self.receive(scale, &rows, &filled, pending),
            None => self.call(&rows),
        };
        let error = outcome.as_ref().err().filter(|_| self.may_shrink(&rows));
        let most_rows = error.and_then(|why| self.caller.learned().tuning.lower(scale, size, why));
        if most_rows.is_some() {
            queue.groups.push_front((queue.cutter.group(self.caller.fed, rows), most_rows));
            return Ok(());
        }
        // Rows that share a call are repeated only if they fail the check against running alone.
        if let ([row], Ok(_)) = (&rows[..], &outcome) {
            probes::check_served_repeats(&mut self.caller, *row)?;
        }
        self.keep_or_bisect(&queue.cutter, &rows, outcome, status)?;

        let time = start.elapsed().saturating_sub(self.caller.probing);
        let is_typical = !status.is_on_trial && self.caller.prepared.callable.status() == status;
        let mut learned = self.caller.learned();
        learned.evidence.add_work(time);
        if is_typical {
            learned.tuning.record_local(scale, terms, size, time);
        }
        Ok(())
    }

    fn call(&mut self, rows: &[usize]) -> Result<Vec<Output>> {
        match rows {
            [row] => probes::call_alone(&mut self.caller, *row),
            _ => probes::call(&mut self.caller, rows),
        }
    }

    fn receive(
        &mut self,
        scale: Scale,
        rows: &[usize],
        filled: &[usize],
        pending: Box<dyn Pending>,
    ) -> Result<Vec<Output>> {
        let caller = &mut self.caller;
        let outcome =
            caller.wait(pending, rows.len() > 1).and_then(|Answer { outputs, bytes, time }| {
                caller.learned().tuning.record_remote(scale, filled.len(), bytes, time);
                caller.outputs(caller.by_fetch(outputs), filled)
            });
        match rows {
            [row] => probes::pad_if_rejected(caller, *row, outcome),
            _ => outcome,
        }
    }

    /// Whether fewer than `rows` would make a smaller call.
    fn may_shrink(&self, rows: &[usize]) -> bool {
        rows.len() > 1 && self.caller.scoring.fixed_batch.is_none()
    }

    /// Keeps the results of a call of `rows`, or halves it until only the bad rows are left.
    fn keep_or_bisect(
        &mut self,
        cutter: &Cutter,
        rows: &[usize],
        outcome: Result<Vec<Output>>,
        before: Status,
    ) -> Result<()> {
        match outcome {
            Ok(outputs) => return self.keep(cutter, rows, outputs, before),
            Err(rejected @ Error::Rejected(_)) if rows.len() == 1 => {
                let hint = probes::check_batch_axis(&mut self.caller, rows[0])?;
                self.faults.add(rows[0], || format!("{rejected}{hint}"));
                return Ok(());
            }
            Err(Error::Rejected(_)) => {}
            Err(Error::OutOfMemory(_)) if self.may_shrink(rows) => {}
            Err(Error::Limit { .. }) if self.caller.is_served() && self.may_shrink(rows) => {}
            Err(error @ Error::OutOfMemory(_)) => {
                self.caller.learned().tuning.forget_memory_limit();
                return Err(error);
            }
            Err(other) => return Err(other),
        }
        // One after the other: a server that batches calls would join them, and reject both.
        for half in <[_; 2]>::from(rows.split_at(rows.len() / 2)) {
            if !self.has_stopped() {
                let outcome = self.call(half);
                self.keep_or_bisect(cutter, half, outcome, before)?;
            }
        }
        Ok(())
    }

    fn keep(
        &mut self,
        cutter: &Cutter,
        rows: &[usize],
        outputs: Vec<Output>,
        before: Status,
    ) -> Result<()> {
        let scoring = self.caller.scoring;
        if rows.len() > 1 {
            probes::check_mixing(&mut self.caller, cutter, rows, &outputs, before)?;
        }
        for Output { tensors, column, .. } in &outputs {
            // A call of text is bounded by its tokens, so only what is kept counts.
            self.results.bytes += match scoring.tokenizes() {
                true => bytes_of(column)?,
                false => tensors.iter().map(Tensor::bytes).sum(),
            };
        }
        self.results.add(rows, outputs, &scoring.fetches, self.faults);
        results::check_bytes(self.results.bytes, self.limits)
    }

    /// Counts the results, of which so many ran apart, and hands them on.
    fn conclude(self, apart_rows: usize) -> Results {
        let Caller { prepared, counters, .. } = self.caller;
        counters.add_scored(self.results.rows(), &*prepared.callable);
        let mut learned = prepared.learned();
        learned.evidence.rows_released += self.results.shared_rows as u64;
        if let Some(found) = learned.evidence.apart.as_ref().filter(|_| apart_rows > 0) {
            counters.apart_rows += apart_rows as u64;
            if !prepared.has_warned.replace(true) {
                log::warn!("{}", found.warning);
            }
        }
        self.results
    }
}
