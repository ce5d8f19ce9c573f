//! The calls of a batch to a server: all are sent at once, and their answers are taken in order.

use std::collections::VecDeque;
use std::sync::{Arc, MutexGuard};
use std::time::Instant;

use super::calls::Calls;
use super::prepared::Learned;
use super::results::Results;
use super::{Loaded, Seen};
use crate::base::sync::lock;
use crate::engine::serving::SERVER_MEMORY;
use crate::engine::{Pending, Remote};
use crate::score::counters::timed;
use crate::score::evidence::Lone;
use crate::{Error, Result};

/// The calls that a batch was cut into. Dropping it cancels them.
pub(super) struct InFlight {
    calls: VecDeque<Sent>,
    /// The length up to which rows ran apart when they were cut, and how many did.
    apart: (Option<usize>, usize),
    token_axes: Option<Vec<Vec<usize>>>,
}

struct Sent {
    rows: Vec<usize>,
    /// `None` for a lone row, until the first of them has shown how the model takes one.
    ahead: Option<Ahead>,
}

/// A call that was sent before its answer was needed.
pub(super) struct Ahead {
    /// With any copies that fill it.
    pub rows: Vec<usize>,
    pub pending: Box<dyn Pending>,
}

impl Loaded {
    /// The rows of this task's share of the calls that the executor may have in flight.
    pub(super) fn rows_in_flight(&self, remote: &dyn Remote) -> usize {
        // Besides the prepared call, only running tasks hold what it has learnt.
        let tasks = Arc::strong_count(&self.learned).saturating_sub(1).max(1);
        lock(&self.learned).sizer.rows_wanted(remote.calls_in_flight().div_ceil(tasks).max(2))
    }
}

impl Calls<'_> {
    /// Cuts `rows` into calls, and sends them without waiting.
    pub fn send(&mut self, remote: &dyn Remote, rows: &[usize]) -> Result<InFlight> {
        let apart = self.apart_up_to();
        if apart != Some(usize::MAX) {
            self.choose_padding(rows)?;
        }
        self.learned().evidence.allow_checks_for(rows.len());
        let mut together = rows.to_vec();
        let runs_apart = |row: &mut usize| Some(self.lengths.of(*row)) <= apart;
        let alone: Vec<_> = together.extract_if(.., runs_apart).collect();
        let mut calls: VecDeque<_> =
            alone.iter().map(|row| self.send_one(remote, &[*row])).collect();
        for mut group in self.fed.group_by_shape(together, self.token_axes.is_some()) {
            self.order(&mut group);
            let mut rows = &group[..];
            while !rows.is_empty() {
                let call;
                (call, rows) = rows.split_at(self.next_size(self.learned(), rows));
                calls.push_back(self.send_one(remote, call));
            }
        }
        Ok(InFlight { calls, apart: (apart, alone.len()), token_axes: self.token_axes.clone() })
    }

    /// It holds the lock throughout, so that only one task tries a larger size.
    fn next_size(&self, mut learned: MutexGuard<Learned>, rows: &[usize]) -> usize {
        let most = self.fitting_tokens(&rows[..learned.sizer.choice().min(rows.len())], usize::MAX);
        let size = self.lengths.fitting(&rows[..most]);
        learned.sizer.note_sent(size);
        size
    }

    fn send_one(&mut self, remote: &dyn Remote, rows: &[usize]) -> Sent {
        let lone = self.learned().evidence.lone;
        let filled = match (rows, lone) {
            ([_], Lone::Untried) => return Sent { rows: rows.to_vec(), ahead: None },
            ([row], Lone::Doubled) => vec![*row; 2],
            _ => self.filled(rows).into_owned(),
        };
        let (fed, is_divisible) = (self.fed, rows.len() > 1);
        let send = || remote.send(&fed.tensors(&filled), is_divisible);
        let pending = timed(&mut self.counters.decode_nanos, send);
        Sent { rows: rows.to_vec(), ahead: Some(Ahead { rows: filled, pending }) }
    }

    /// Takes the answers for `rows`. If rows turn out to affect each other, it sends them again.
    pub fn receive(
        mut self,
        remote: &dyn Remote,
        mut rows: Vec<usize>,
        mut flight: InFlight,
    ) -> Result<(Results, Seen)> {
        loop {
            let InFlight { mut calls, apart: (apart, alone), token_axes } = flight;
            self.token_axes = token_axes;
            while self.apart_up_to() == apart
                && !self.has_stopped()
                && let Some(call) = calls.pop_front()
            {
                let pieces = self.settle(remote, call)?;
                pieces.into_iter().rev().for_each(|piece| calls.push_front(piece));
            }
            if self.apart_up_to() == apart {
                return Ok(self.conclude(alone));
            }
            drop(calls);
            self.start_again(&mut rows);
            flight = self.send(remote, &rows)?;
        }
    }

    /// Takes one answer. A call that was too large gives the calls that were sent in its place.
    ///
    /// The halves of a rejected call go one after the other: a server that batches calls would
    /// join them again, and reject both.
    fn settle(&mut self, remote: &dyn Remote, call: Sent) -> Result<Vec<Sent>> {
        let (Sent { rows, ahead }, start) = (call, Instant::now());
        (self.ahead, self.checking) = (ahead, Default::default());
        let outcome = if let [row] = rows[..] { self.call_alone(row) } else { self.call(&rows) };
        self.ahead = None;
        if let Err(Error::Limit { found, limit, setting, .. }) = outcome
            && self.may_shrink(&rows)
        {
            let size = match setting {
                SERVER_MEMORY => self.learned().sizer.refuse_for_now(rows.len()),
                _ => self.learned().sizer.refuse(rows.len(), found, limit),
            };
            return Ok(rows.chunks(size).map(|piece| self.send_one(remote, piece)).collect());
        }
        // Rows that share a call are repeated only if they fail the check against running alone.
        if let ([row], Ok(_)) = (&rows[..], &outcome) {
            self.check_served_repeats(*row)?;
        }
        self.keep_or_bisect(&rows, outcome)?;
        self.learned().evidence.add_work(start.elapsed().saturating_sub(self.checking));
        Ok(Vec::new())
    }
}
