//! Scoring one batch: its good rows go through the model in calls, and come back in their order.
//!
//! The `driver` has the `cutter` form each call under the budget that `tuning` gives, makes it
//! through the `caller`, and has the `probes` check that no result depends on another row.

mod caller;
pub mod counters;
mod cutter;
mod driver;
mod evidence;
mod host;
mod output;
mod prepared;
mod probes;
mod results;
mod tuning;

#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat;

use self::caller::Caller;
use self::counters::{Counters, timed};
use self::driver::{Driver, Queue};
pub use self::host::{Channel, Host};
use self::prepared::Prepared;
use self::results::Results;
use crate::Result;
use crate::base::batch::bytes_of;
use crate::base::faults::Faults;
use crate::base::settings::{Limits, Runtime};
use crate::engine::Names;
use crate::feed::{self, Fed, Tools};
use crate::model::{self, Model, Tokenizer};
use crate::plan::Scoring;

pub struct Scorer {
    scoring: Scoring,
    runtime: Runtime,
    limits: Limits,
    host: Arc<dyn Host>,
    tolerant: bool,
    /// Loaded for the first good row, so that an empty partition costs nothing.
    prepared: Option<Prepared>,
    /// Keeps the model in the cache.
    model: Option<Arc<Model>>,
    tokenizer: Option<Arc<Tokenizer>>,
}

/// A batch whose scoring has begun. If a server or a GPU scores it, its calls are in flight.
pub struct Started(Progress);

enum Progress {
    Whole(Box<Slice>),
    /// Its feeds cannot all be held at once, so none is computed yet.
    Slices(Vec<Range<usize>>),
}

/// Rows whose feeds are computed.
struct Slice {
    fed: Fed,
    /// The calls of its good rows, if it has any.
    queue: Option<Queue>,
}

/// The fetched columns of a batch; a null or a bad row is null in each.
#[derive(Default)]
pub struct Scored {
    pub columns: Vec<ArrayRef>,
    /// Whether each row had a null input.
    pub null: Vec<bool>,
    /// The rows whose text was cut at the longest length.
    pub truncated: Vec<usize>,
    /// The size of the tensors that the batch took and gave.
    pub bytes: usize,
}

impl Scorer {
    pub fn new(
        scoring: Scoring,
        runtime: Runtime,
        host: Arc<dyn Host>,
        tolerant: bool,
    ) -> Result<Self> {
        let limits = runtime.limits()?;
        let (prepared, model, tokenizer) = Default::default();
        Ok(Self { scoring, runtime, limits, host, tolerant, prepared, model, tokenizer })
    }

    /// Whether the calls of a batch go on between [`Self::start`] and [`Self::finish`].
    pub fn is_remote(&self) -> bool {
        self.prepared.as_ref().is_some_and(|prepared| prepared.callable.remote().is_some())
    }

    /// The most rows of the next call, or of the calls that are in flight together.
    pub fn call_rows(&self) -> usize {
        self.prepared.as_ref().map_or(self.scoring.batch_size.unwrap_or(1), Prepared::rows_wanted)
    }

    /// The model's tokenizer if a feed needs it, loaded the first time.
    pub fn tokenizer(&mut self) -> Result<Option<Arc<Tokenizer>>> {
        if self.tokenizer.is_none() && self.scoring.tokenizes() {
            let acquired =
                Tokenizer::acquire(&*self.host, self.scoring.model.tokenizer()?, &self.runtime)?;
            self.tokenizer = Some(acquired);
        }
        Ok(self.tokenizer.clone())
    }

    /// Does what needs no waiting for the model. Another batch may start before this one finishes.
    pub fn start(
        &mut self,
        batch: &RecordBatch,
        faults: &mut Faults,
        counters: &mut Counters,
    ) -> Result<Started> {
        self.tokenizer()?;
        let slices = feed::slices(&self.scoring.feeds, batch, &self.tools())?;
        Ok(Started(match slices.len() {
            1 => Progress::Whole(Box::new(self.start_slice(batch, faults, counters)?)),
            _ => Progress::Slices(slices),
        }))
    }

    /// Unless bad rows are tolerated, it stops at the first that it adds to `faults`.
    pub fn finish(
        &mut self,
        started: Started,
        batch: &RecordBatch,
        faults: &mut Faults,
        counters: &mut Counters,
    ) -> Result<Scored> {
        let slices = match started.0 {
            Progress::Whole(slice) => return self.finish_slice(*slice, faults, counters),
            Progress::Slices(slices) => slices,
        };
        let (mut all, mut pieces, mut output_bytes) = (Scored::default(), Vec::new(), 0);
        for Range { start, end } in slices {
            let mut own = Faults::default();
            (start..end).for_each(|row| {
                faults.reason(row).into_iter().for_each(|why| own.add(row - start, || why.into()));
            });
            let slice = self.start_slice(&batch.slice(start, end - start), &mut own, counters)?;
            let scored = self.finish_slice(slice, &mut own, counters)?;
            own.iter().for_each(|(row, why)| faults.add(start + row, || why.to_owned()));
            if !self.tolerant && !own.is_empty() {
                return Ok(Scored::default());
            }
            output_bytes += scored.columns.iter().map(bytes_of).sum::<Result<usize>>()?;
            results::check_bytes(output_bytes, &self.limits)?;
            all.null.extend(scored.null);
            all.truncated.extend(scored.truncated.iter().map(|row| start + row));
            all.bytes += scored.bytes;
            pieces.push(scored.columns);
        }
        for fetch in 0..self.scoring.fetches.len() {
            let arrays: Vec<_> = pieces.iter().map(|columns| columns[fetch].as_ref()).collect();
            all.columns.push(concat(&arrays)?);
        }
        Ok(all)
    }

    /// The columns behind the null rows of a batch, each with its count.
    pub fn null_columns(&self, batch: &RecordBatch, faults: &Faults) -> Result<Vec<(String, u64)>> {
        feed::null_columns(&self.scoring.feeds, batch, faults)
    }

    fn tools(&self) -> Tools<'_> {
        Tools { limits: self.limits, tokenizer: self.tokenizer.as_deref() }
    }

    /// Starts on rows whose feeds can all be held at once.
    fn start_slice(
        &mut self,
        batch: &RecordBatch,
        faults: &mut Faults,
        counters: &mut Counters,
    ) -> Result<Slice> {
        let (feeds, tools) = (&self.scoring.feeds, self.tools());
        let fed = timed(&mut counters.decode_nanos, || Fed::new(feeds, batch, &tools, faults))?;
        let mut good: Vec<usize> = (0..batch.num_rows()).filter(|row| !fed.null[*row]).collect();
        if !faults.is_empty() {
            good.retain(|row| self.tolerant && !faults.has(*row));
        }
        if good.is_empty() || self.scoring.fetches.is_empty() {
            return Ok(Slice { fed, queue: None });
        }
        if self.prepared.is_none() && self.load()? {
            return self.start_slice(batch, faults, counters);
        }
        let queue = self.driver(&fed, faults, counters).map(|driver| driver.start(good));
        Ok(Slice { queue: queue.transpose()?, fed })
    }

    fn finish_slice(
        &mut self,
        slice: Slice,
        faults: &mut Faults,
        counters: &mut Counters,
    ) -> Result<Scored> {
        let Slice { fed, queue } = slice;
        let results = match self.driver(&fed, faults, counters).zip(queue) {
            Some((driver, queue)) => driver.finish(queue)?,
            None => Results::new(self.scoring.fetches.len()),
        };
        let bytes = fed.bytes + results.bytes;
        let finish = || results.in_order(&self.scoring.fetches, fed.null.len(), faults);
        let columns = timed(&mut counters.encode_nanos, finish)?;
        Ok(Scored { columns, null: fed.null, truncated: fed.truncated, bytes })
    }

    /// There is none until the model is loaded.
    fn driver<'a>(
        &'a self,
        fed: &'a Fed,
        faults: &'a mut Faults,
        counters: &'a mut Counters,
    ) -> Option<Driver<'a>> {
        let caller = Caller::new(&self.scoring, self.prepared.as_ref()?, fed, counters);
        Some(Driver::new(caller, faults, self.tolerant, &self.limits))
    }

    /// Returns whether that has changed the feeds, as a GPU does: its pixels cross as bytes.
    fn load(&mut self) -> Result<bool> {
        let wanted = self.scoring.wanted();
        let Scoring { model, feeds, fetches, .. } = &mut self.scoring;
        let fetched: Vec<_> =
            fetches.iter().flat_map(|fetch| fetch.port.layout.tensors()).collect();
        let fed = feed::tensor_names(feeds);
        let model = model::acquire_for(&*self.host, model, [&fed, &fetched], &self.runtime)?;
        let mut names = Names::new(&fed, &fetched);
        if model.card().is_some() {
            names.widenings = feed::send_bytes(feeds);
        } else if wanted.iter().any(Option::is_some) {
            names.wanted = wanted;
        }
        let has_changed = names.widenings.iter().any(Option::is_some);
        let callable = model.prepare_named(names)?;
        self.prepared =
            Some(Prepared::new(callable, &self.scoring, &self.runtime, Arc::clone(&self.host)));
        self.model = Some(model);
        Ok(has_changed)
    }
}
