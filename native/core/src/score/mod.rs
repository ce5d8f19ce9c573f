//! Scoring one batch: its good rows go through the model in calls, and come back in their order.

mod calls;
pub mod counters;
mod evidence;
mod host;
mod in_flight;
mod independence;
mod lengths;
mod longer;
mod prepared;
mod rank;
mod repeats;
mod results;
mod sizer;
mod tokens;
mod tuner;

#[cfg(test)]
mod tests;

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat;

use self::calls::Calls;
use self::counters::{Counters, timed};
pub use self::host::{Channel, Host};
use self::in_flight::InFlight;
use self::prepared::{Learned, Prepared};
use self::repeats::Recorded;
use self::results::Results;
use self::sizer::Sizer;
use crate::Result;
use crate::base::batch::bytes_of;
use crate::base::faults::Faults;
use crate::base::settings::{Limits, Runtime};
use crate::base::sync::lock;
use crate::engine::Remote;
use crate::feed::{self, Fed, Tools};
use crate::model::{self, Model, Tokenizer};
use crate::plan::Scoring;
use crate::score::tuner::Tuner;

pub struct Scorer {
    scoring: Scoring,
    runtime: Runtime,
    limits: Limits,
    host: Arc<dyn Host>,
    tolerant: bool,
    /// Loaded for the first good row, so that an empty partition costs nothing.
    loaded: Option<Loaded>,
    tokenizer: Option<Arc<Tokenizer>>,
    seen: Seen,
}

struct Loaded {
    prepared: Arc<Prepared>,
    learned: Arc<Mutex<Learned>>,
    /// The task's first call, if the model may be random.
    first_call: OnceCell<Recorded>,
    /// Keeps the model in the cache.
    _model: Option<Arc<Model>>,
}

impl Loaded {
    fn remote(&self) -> Option<&dyn Remote> {
        self.prepared.callable.remote()
    }
}

/// A batch whose scoring has begun. If a server scores it, its calls are in flight.
pub struct Started(Progress);

enum Progress {
    Whole(Box<Slice>),
    /// Its feeds cannot all be held at once, so none is computed yet.
    Slices(Vec<Range<usize>>),
}

/// Rows whose feeds are computed.
struct Slice {
    fed: Fed,
    good: Vec<usize>,
    in_flight: Option<InFlight>,
}

/// What has happened in this task.
#[derive(Clone, Copy, Default)]
struct Seen {
    shared_call: bool,
    warning: bool,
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
        let (loaded, tokenizer, seen) = Default::default();
        Ok(Self { scoring, runtime, limits, host, tolerant, loaded, tokenizer, seen })
    }

    /// Whether the calls of a batch go on between [`Self::start`] and [`Self::finish`].
    pub fn is_remote(&self) -> bool {
        self.loaded.as_ref().is_some_and(|loaded| loaded.remote().is_some())
    }

    /// The most rows of the next call, or of the calls that are in flight together.
    pub fn call_rows(&self) -> usize {
        match &self.loaded {
            Some(loaded) => match loaded.remote() {
                Some(remote) => loaded.rows_in_flight(remote),
                None => lock(&loaded.learned).tuner.rows_wanted(),
            },
            None => self.scoring.batch_size.unwrap_or(1),
        }
    }

    /// Does what needs no waiting for the model. Another batch may start before this one finishes.
    pub fn start(
        &mut self,
        batch: &RecordBatch,
        faults: &mut Faults,
        counters: &mut Counters,
    ) -> Result<Started> {
        if self.tokenizer.is_none() && self.scoring.tokenizes() {
            let acquired =
                Tokenizer::acquire(&*self.host, self.scoring.model.tokenizer()?, &self.runtime)?;
            self.tokenizer = Some(acquired);
        }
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
            self.check_outputs(output_bytes)?;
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

    fn check_outputs(&self, bytes: usize) -> Result<()> {
        let what = || "The size in bytes of the outputs of one batch".to_owned();
        self.limits.tensor_bytes.check(bytes as u64, what)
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
        if self.scoring.fetches.is_empty() {
            good.clear();
        }
        if !good.is_empty() && self.loaded.is_none() {
            self.loaded = Some(self.load()?);
        }
        let mut in_flight = None;
        if let Some(loaded) = self.loaded.as_ref().filter(|_| !good.is_empty())
            && let Some(remote) = loaded.remote()
        {
            in_flight = Some(Calls::new(self, loaded, &fed, faults, counters).send(remote, &good)?);
        }
        Ok(Slice { fed, good, in_flight })
    }

    fn finish_slice(
        &mut self,
        slice: Slice,
        faults: &mut Faults,
        counters: &mut Counters,
    ) -> Result<Scored> {
        let Slice { fed, good, in_flight } = slice;
        let mut results = Results::new(self.scoring.fetches.len());
        if let Some(loaded) = self.loaded.as_ref().filter(|_| !good.is_empty()) {
            let calls = Calls::new(self, loaded, &fed, faults, counters);
            (results, self.seen) = match loaded.remote().zip(in_flight) {
                Some((remote, in_flight)) => calls.receive(remote, good, in_flight)?,
                None => calls.run(good)?,
            };
        }
        let bytes = fed.bytes + results.bytes;
        let finish = || results.in_order(&self.scoring.fetches, fed.null.len(), faults);
        let columns = timed(&mut counters.encode_nanos, finish)?;
        Ok(Scored { columns, null: fed.null, truncated: fed.truncated, bytes })
    }

    fn load(&self) -> Result<Loaded> {
        let Scoring { model, feeds, fetches, .. } = &self.scoring;
        let fetched: Vec<_> =
            fetches.iter().flat_map(|fetch| fetch.port.layout.tensors()).collect();
        let fed = feed::tensor_names(feeds);
        let model = model::acquire_for(&*self.host, model, [&fed, &fetched], &self.runtime)?;
        let prepared = Arc::new(Prepared::new(model.prepare(&fed, &fetched)?));
        Ok(Loaded { _model: Some(model), ..self.use_of(prepared) })
    }

    fn use_of(&self, prepared: Arc<Prepared>) -> Loaded {
        let Scoring { feeds, fetches, batch_size, .. } = &self.scoring;
        let specs: Vec<_> = feeds.iter().map(|feed| &feed.spec).collect();
        let batched: Vec<_> = fetches.iter().map(|fetch| fetch.batched).collect();
        let tuner = Tuner::new(*batch_size, self.runtime.executor_cores > 1);
        let timeout = prepared.callable.remote().map_or(Duration::MAX, Remote::timeout);
        let key = format!("{specs:?} {batched:?} {batch_size:?}");
        let learned = prepared.learned(key, tuner, Sizer::new(*batch_size, timeout));
        Loaded { prepared, learned, first_call: OnceCell::new(), _model: None }
    }
}
