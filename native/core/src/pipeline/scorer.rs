//! Scoring one batch: its good rows go through the model in calls, and come back in their order.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{concat, take};

use super::counters::{Counters, timed};
use super::host::Host;
use super::independence;
use super::tuner::SharedTuner;
use crate::faults::Faults;
use crate::feed::Fed;
use crate::model::{self, Model, Threads};
use crate::plan::Scoring;
use crate::runtime::{Limits, Runtime};
use crate::tensor::Tensor;
use crate::{Error, Result};

pub struct Scorer {
    scoring: Scoring,
    runtime: Runtime,
    limits: Limits,
    host: Arc<dyn Host>,
    tolerant: bool,
    tuner: SharedTuner,
    /// Loaded for the first good row, so that an empty partition costs nothing.
    model: Option<Arc<Model>>,
    /// The largest call whose outputs were seen to follow the rows.
    proven_rows: usize,
}

/// The fetched columns of a batch; a null or a bad row is null in each.
#[derive(Default)]
pub struct Scored {
    pub columns: Vec<ArrayRef>,
    /// Whether each row had a null input.
    pub null: Vec<bool>,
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
        let feeds: Vec<_> = scoring.feeds.iter().map(|feed| (&feed.port.key, &feed.spec)).collect();
        let fetches: Vec<_> = scoring.fetches.iter().map(|fetch| &fetch.port.key).collect();
        let (fingerprint, optimize) = (&scoring.model.fingerprint, &scoring.model.optimize);
        let key = format!("{fingerprint} {optimize:?} {feeds:?} {fetches:?}");
        let tuner = SharedTuner::of(key, scoring.batch_size, runtime.executor_cores > 1);
        let limits = runtime.limits()?;
        Ok(Self { scoring, runtime, limits, host, tolerant, tuner, model: None, proven_rows: 0 })
    }

    /// The rows of the next call.
    pub fn call_rows(&self) -> usize {
        self.tuner.lock().choice().rows
    }

    /// Unless bad rows are tolerated, it stops at the first that it adds to `faults`.
    pub fn score(
        &mut self,
        batch: &RecordBatch,
        faults: &mut Faults,
        counters: &mut Counters,
    ) -> Result<Scored> {
        let feeds = &self.scoring.feeds;
        let fed =
            timed(&mut counters.decode_nanos, || Fed::new(feeds, batch, &self.limits, faults))?;
        let mut good: Vec<usize> = (0..batch.num_rows()).filter(|row| !fed.null[*row]).collect();
        if !faults.is_empty() {
            good.retain(|row| self.tolerant && !faults.has(*row));
        }
        let mut results = Results::new(self.scoring.fetches.len());
        if !good.is_empty() && !self.scoring.fetches.is_empty() {
            let model = match &self.model {
                Some(model) => model.clone(),
                None => model::acquire(&*self.host, &self.scoring.model, &self.runtime)?,
            };
            let mut calls = Calls {
                scorer: self,
                model: &model,
                fed: &fed,
                proven_rows: self.proven_rows,
                results: &mut results,
                faults,
                counters,
            };
            for group in fed.group_by_shape(good) {
                calls.run_group(&group)?;
            }
            (self.proven_rows, self.model) = (calls.proven_rows, Some(model));
        }
        let bytes = fed.bytes + results.bytes;
        let finish = || results.in_order(&self.scoring, batch.num_rows(), faults);
        Ok(Scored { columns: timed(&mut counters.encode_nanos, finish)?, null: fed.null, bytes })
    }
}

/// What the calls of a batch gave.
struct Results {
    /// The rows that were scored, in the order of the calls.
    rows: Vec<usize>,
    /// For each fetch, an array a call.
    pieces: Vec<Vec<ArrayRef>>,
    bytes: usize,
}

impl Results {
    fn new(fetches: usize) -> Self {
        Self { rows: Vec::new(), pieces: vec![Vec::new(); fetches], bytes: 0 }
    }

    fn in_order(self, scoring: &Scoring, rows: usize, faults: &Faults) -> Result<Vec<ArrayRef>> {
        let is_whole = self.rows.len() == rows && faults.is_empty() && self.rows.is_sorted();
        let places = (!is_whole).then(|| {
            let mut places = vec![None; rows];
            for (place, row) in self.rows.iter().enumerate().filter(|(_, row)| !faults.has(**row)) {
                places[*row] = Some(place as u32);
            }
            UInt32Array::from(places)
        });
        let column = |(fetch, pieces): (&crate::fetch::Fetch, &Vec<ArrayRef>)| {
            if pieces.is_empty() {
                return Ok(new_null_array(fetch.field().data_type(), rows));
            }
            let all = concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?;
            Ok(match &places {
                Some(places) => take(&all, places, None)?,
                None => all,
            })
        };
        scoring.fetches.iter().zip(&self.pieces).map(column).collect()
    }
}

/// The calls of one batch.
struct Calls<'a> {
    scorer: &'a Scorer,
    model: &'a Model,
    fed: &'a Fed<'a>,
    proven_rows: usize,
    results: &'a mut Results,
    faults: &'a mut Faults,
    counters: &'a mut Counters,
}

/// The tensors of one call for one fetch, and the column made of them.
type Output = (Vec<Tensor>, ArrayRef);

impl Calls<'_> {
    fn run_group(&mut self, mut rows: &[usize]) -> Result<()> {
        while !rows.is_empty() {
            let choice = self.scorer.tuner.lock().choice();
            // A model that changes state must see no row twice, so its proof is a call of one.
            let is_proof = self.proven_rows == 0 && !self.scorer.scoring.deterministic;
            let call;
            (call, rows) = rows.split_at(if is_proof { 1 } else { choice.rows.min(rows.len()) });
            let is_typical = self.model.is_settled();
            let (start, calls_before) = (Instant::now(), self.counters.batches);
            self.run_or_bisect(call, choice.threads)?;
            if is_proof {
                self.proven_rows = usize::MAX;
            }
            if is_typical && self.counters.batches == calls_before + 1 {
                self.scorer.tuner.lock().record(choice, call.len(), start.elapsed());
            }
        }
        Ok(())
    }

    /// When the model rejects a call, halves it until only the guilty rows are left.
    fn run_or_bisect(&mut self, rows: &[usize], threads: Threads) -> Result<()> {
        if !self.scorer.tolerant && !self.faults.is_empty() {
            return Ok(());
        }
        match self.call(rows, threads) {
            Ok(outputs) => self.accept(rows, outputs, threads),
            Err(rejected @ Error::Rejected(_)) if rows.len() == 1 => {
                self.faults.add(rows[0], || rejected.to_string());
                Ok(())
            }
            Err(Error::Rejected(_)) => {
                let (first, second) = rows.split_at(rows.len() / 2);
                self.run_or_bisect(first, threads)?;
                self.run_or_bisect(second, threads)
            }
            Err(other) => Err(other),
        }
    }

    fn call(&mut self, rows: &[usize], threads: Threads) -> Result<Vec<Output>> {
        if self.scorer.host.is_cancelled().map_err(Error::io("the task"))? {
            return Err(Error::Cancelled);
        }
        let scoring = &self.scorer.scoring;
        let filled: Vec<usize>;
        let rows = match scoring.fixed_batch {
            Some(size) if size > rows.len() => {
                filled = [rows, &vec![rows[rows.len() - 1]; size - rows.len()]].concat();
                &filled
            }
            _ => rows,
        };
        let inputs = timed(&mut self.counters.decode_nanos, || self.fed.tensors(rows));
        let inputs: Vec<_> = inputs.iter().map(|(name, tensor)| (*name, tensor)).collect();
        let names: Vec<_> = scoring.fetches.iter().flat_map(|f| f.port.layout.tensors()).collect();
        self.counters.batches += 1;
        let run = || self.model.run(&inputs, &names, threads);
        let mut tensors = timed(&mut self.counters.model_nanos, run)?.into_iter();
        let outputs = scoring.fetches.iter().map(|fetch| {
            let own: Vec<_> = tensors.by_ref().take(fetch.port.layout.tensors().len()).collect();
            fetch.column(&own, rows.len()).map(|column| (own, column))
        });
        timed(&mut self.counters.encode_nanos, || outputs.collect())
    }

    fn accept(&mut self, rows: &[usize], outputs: Vec<Output>, threads: Threads) -> Result<()> {
        // A few rows may be too alike to show it, so each doubling is checked again.
        if rows.len() / 2 >= self.proven_rows.max(1) {
            self.prove(rows, &outputs, threads)?;
        }
        let fetches = self.scorer.scoring.fetches.iter().zip(&mut self.results.pieces);
        for ((fetch, pieces), (tensors, column)) in fetches.zip(outputs) {
            let column = column.slice(0, rows.len());
            if let Some((places, reason)) = fetch.undecodable(&column) {
                places
                    .into_iter()
                    .for_each(|place| self.faults.add(rows[place], || reason.clone()));
            }
            self.results.bytes += tensors.iter().map(Tensor::bytes).sum::<usize>();
            pieces.push(column);
        }
        self.results.rows.extend(rows);
        let what = || "The size in bytes of the outputs of one batch".to_owned();
        self.scorer.limits.tensor_bytes.check(self.results.bytes as u64, what)
    }

    fn prove(&mut self, rows: &[usize], together: &[Output], threads: Threads) -> Result<()> {
        for place in [0, rows.len() - 1] {
            let alone = match self.call(&rows[place..=place], threads) {
                Err(Error::Rejected(_)) => continue,
                other => other?,
            };
            let fetches = self.scorer.scoring.fetches.iter();
            for (fetch, (together, alone)) in fetches.zip(together.iter().zip(&alone)) {
                independence::check(fetch, &together.0[0], place, &alone.0[0])?;
            }
        }
        self.proven_rows = rows.len();
        Ok(())
    }
}
