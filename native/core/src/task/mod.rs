//! One Spark task's run of the line, a batch at a time, on the task's own thread.

mod chunked;
mod folders;
mod gathered;
mod host;
mod ipc;
mod output;
mod pace;
mod parsed;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use serde::Deserialize;

use self::chunked::Chunked;
use self::folders::{Folders, TaskSplit};
use self::host::Metered;
use self::output::Output;
use self::pace::{Pace, Rows};
use self::parsed::Parsed;
use crate::base::batch::{Batch, Origins, bytes_of};
use crate::base::faults::Faults;
use crate::base::settings::Runtime;
use crate::plan::Plan;
pub use crate::score::counters::Counters;
use crate::score::counters::NullColumn;
use crate::score::counters::timed;
pub use crate::score::{Channel, Host};
use crate::score::{Scorer, Started};
use crate::source::{self, Source};
use crate::{Error, Result};

/// What a task is to do.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TaskSpec {
    /// The job.
    pub plan: Plan,
    /// The executor.
    pub runtime: Runtime,
    /// Spark's name for this attempt, for the log.
    pub task_id: String,
    /// The index of the partition.
    pub partition: usize,
    /// The task's files, if it has any. Where the plan has no source, the JVM parses them.
    #[serde(deserialize_with = "Option::deserialize")]
    pub splits: Option<Vec<TaskSplit>>,
}

/// A running task.
pub struct Task {
    host: Arc<Metered>,
    partition: usize,
    columns: SchemaRef,
    source: Option<Box<dyn Source>>,
    parsed: Option<Parsed>,
    folders: Option<Folders>,
    scorer: Option<Scorer>,
    /// Stands before the scorer, in a job with `chunks`.
    chunked: Option<Chunked>,
    output: Output,
    encoder: ipc::Encoder,
    pace: Pace,
    counters: Counters,
    /// The batch whose calls are in flight, while the task writes the last and reads the next.
    waiting: Option<Begun>,
}

/// A batch between [`Task::begin`] and [`Task::complete`].
struct Begun {
    batch: Batch,
    faults: Faults,
    started: Option<Started>,
    time: Duration,
}

impl Task {
    /// Opens the source and the sink. The model is loaded when a row needs it.
    pub fn open(spec: TaskSpec, host: Arc<dyn Host>) -> Result<Self> {
        crate::engine::tensorflow::keep_freed_buffers();
        let TaskSpec { plan, runtime, partition, splits, .. } = spec;
        let (columns, limits) = (plan.stored_columns()?, runtime.limits()?);
        let folders = Folders::new(&plan, splits.as_deref().unwrap_or_default())?;
        let splits = splits.map(|all| all.into_iter().map(|at| at.split).collect::<Vec<_>>());
        let tolerant = plan.tolerance.is_tolerant();
        let metered = Metered::new(host.clone());
        let open = |spec, splits| {
            source::open(metered.clone(), spec, splits, columns.clone(), tolerant, limits)
        };
        let (source, parsed) = match (&plan.source, splits) {
            (Some(spec), Some(splits)) => (Some(open(spec, splits)?), None),
            (_, splits) => (None, splits.map(|splits| Parsed::new(&columns, splits))),
        };
        let output = Output::new(&plan, &*plan.columns()?, &metered)?;
        let rows = match &plan.scoring {
            Some(scoring) if scoring.has_chunks() => Rows::Documents,
            Some(scoring) if scoring.tokenizes() => Rows::Texts,
            _ => Rows::Plain,
        };
        let chunked = plan.scoring.as_ref().map(|scoring| Chunked::new(scoring, limits, tolerant));
        let scorer = plan.scoring.map(|scoring| Scorer::new(scoring, runtime, host, tolerant));
        Ok(Self {
            host: metered,
            partition,
            columns,
            source,
            parsed,
            folders,
            scorer: scorer.transpose()?,
            chunked: chunked.transpose()?.flatten(),
            encoder: ipc::Encoder::new(&output.schema)?,
            output,
            pace: Pace::new(limits.batch_bytes.value as usize, rows),
            counters: Counters::default(),
            waiting: None,
        })
    }

    /// How many rows the next batch should have.
    pub fn rows_wanted(&self) -> usize {
        self.pace.rows_wanted(self.scorer_of_rows().map_or(1, Scorer::call_rows))
    }

    /// The scorer, unless what it takes is windows.
    fn scorer_of_rows(&self) -> Option<&Scorer> {
        self.scorer.as_ref().filter(|_| self.chunked.is_none())
    }

    /// Takes an IPC message. Unless the task writes a file, returns one with as many rows.
    ///
    /// With `may_lag`, what it returns may be for the message before, or nothing yet. The results
    /// of the last one then come from [`Self::pull`].
    pub fn push(&mut self, message: &[u8], may_lag: bool) -> Result<Option<&[u8]>> {
        let schema = self.parsed.as_ref().map_or(&self.columns, |parsed| &parsed.schema);
        let rows = timed(&mut self.counters.decode_nanos, || ipc::decode(message, schema))?;
        let batch = match &mut self.parsed {
            Some(parsed) => parsed.batch(&rows)?,
            None => self.batch_of(rows),
        };
        let is_file = self.output.is_file();
        let rows =
            if may_lag || is_file { self.advance(batch)? } else { Some(self.process(batch)?) };
        rows.filter(|_| !is_file).map(|rows| self.encode(&rows)).transpose()
    }

    /// Takes instances that have the plan's columns, and returns their results.
    pub fn push_instances(&mut self, columns: RecordBatch) -> Result<RecordBatch> {
        let origins = Origins::Instances { first_row: self.counters.input_rows };
        self.process(Batch { columns, origins, errors: Vec::new(), lost_bytes: 0 })
    }

    fn batch_of(&self, columns: RecordBatch) -> Batch {
        let waiting = self.waiting.as_ref().map_or(0, |begun| begun.batch.columns.num_rows());
        let (partition, first_row) = (self.partition, self.counters.input_rows + waiting as u64);
        let origins = Origins::Partition { partition, first_row };
        Batch { columns, origins, errors: Vec::new(), lost_bytes: 0 }
    }

    /// The results that lag, or else the next rows of the task's files, as an IPC message.
    pub fn pull(&mut self) -> Result<Option<&[u8]>> {
        let rows = match self.waiting.take() {
            Some(begun) => self.complete(begun)?,
            None => {
                let Some(batch) = self.read()? else { return Ok(None) };
                self.process(batch)?
            }
        };
        self.encode(&rows).map(Some)
    }

    /// If the task writes a file, reads whatever is left and completes the file.
    pub fn finish(&mut self) -> Result<Counters> {
        while self.output.is_file()
            && let Some(batch) = self.read()?
        {
            self.advance(batch)?;
        }
        self.waiting.take().map(|begun| self.complete(begun)).transpose()?;
        timed(&mut self.counters.encode_nanos, || self.output.finish())?;
        Ok(self.counters())
    }

    /// What it has done so far.
    pub fn counters(&self) -> Counters {
        let (read_nanos, write_nanos) = (self.host.read_nanos.get(), self.host.write_nanos.get());
        Counters {
            read_nanos,
            write_nanos,
            // Sources and sinks wait for storage while they are timed.
            decode_nanos: self.counters.decode_nanos.saturating_sub(read_nanos),
            encode_nanos: self.counters.encode_nanos.saturating_sub(write_nanos),
            ..self.counters.clone()
        }
    }

    fn read(&mut self) -> Result<Option<Batch>> {
        let (rows, bytes) = (self.rows_wanted(), self.pace.batch_bytes);
        let Some(source) = &mut self.source else { return Ok(None) };
        timed(&mut self.counters.decode_nanos, || source.next_batch(rows, bytes))
    }

    fn encode(&mut self, rows: &RecordBatch) -> Result<&[u8]> {
        let encoder = &mut self.encoder;
        timed(&mut self.counters.encode_nanos, move || encoder.encode(rows))
    }

    fn process(&mut self, batch: Batch) -> Result<RecordBatch> {
        let begun = self.begin(batch)?;
        self.complete(begun)
    }

    /// The same, but if a server or a GPU scores `batch`, it is left in flight and the one before completes.
    fn advance(&mut self, batch: Batch) -> Result<Option<RecordBatch>> {
        let begun = self.begin(batch)?;
        let is_remote = self.scorer_of_rows().is_some_and(Scorer::is_remote);
        let due = if is_remote { self.waiting.replace(begun) } else { Some(begun) };
        due.map(|begun| self.complete(begun)).transpose()
    }

    fn begin(&mut self, mut batch: Batch) -> Result<Begun> {
        if self.host.host.is_cancelled().map_err(Error::io("the task"))? {
            return Err(Error::Cancelled);
        }
        self.folders.iter().try_for_each(|folders| folders.complete(&mut batch))?;
        let (start, counters) = (Instant::now(), &mut self.counters);
        let mut faults = Faults::default();
        faults.extend(batch.errors.drain(..));
        let begin = |scorer: &mut Scorer| scorer.start(&batch.columns, &mut faults, counters);
        let started =
            self.scorer.as_mut().filter(|_| self.chunked.is_none()).map(begin).transpose()?;
        Ok(Begun { batch, faults, started, time: start.elapsed() })
    }

    fn complete(&mut self, begun: Begun) -> Result<RecordBatch> {
        let Begun { batch, mut faults, started, time } = begun;
        let (start, host, counters) = (Instant::now(), &self.host.host, &mut self.counters);
        let scored = match (&mut self.scorer, started, &mut self.chunked) {
            (Some(scorer), Some(started), _) => {
                scorer.finish(started, &batch.columns, &mut faults, counters)?
            }
            (Some(scorer), _, Some(chunked)) => {
                chunked.score(scorer, &batch.columns, &mut faults, counters)?
            }
            _ => Default::default(),
        };
        self.output.refuse_excess(&batch, &faults, counters.failed_rows)?;

        let rows = self.output.assemble(&batch, &scored.columns, &faults)?;
        let left_out = self.output.left_out(&rows, &mut faults);
        self.output.refuse_excess(&batch, &faults, counters.failed_rows)?;
        timed(&mut counters.encode_nanos, || self.output.write(&batch, &rows, &left_out, &faults))?;

        let count = rows.num_rows();
        let nulls =
            scored.null.iter().enumerate().filter(|(row, null)| **null && !faults.has(*row));
        counters.input_rows += count as u64;
        counters.rows += (count - left_out.len()) as u64;
        counters.null_rows += nulls.count() as u64;
        if let Some(scorer) = self.scorer.as_ref().filter(|_| scored.null.contains(&true)) {
            for (column, rows) in scorer.null_columns(&batch.columns, &faults)? {
                *counters.null_columns.entry(NullColumn(column)).or_default() += rows;
            }
        }
        let truncated = scored.truncated.iter().filter(|row| !faults.has(**row));
        counters.truncated_rows += truncated.filter(|row| !scored.null[**row]).count() as u64;
        counters.failed_rows += faults.len() as u64;
        counters.lost_bytes += batch.lost_bytes;
        if count > 0 {
            let bytes = batch.columns.columns().iter().map(bytes_of).sum::<Result<usize>>()?;
            self.pace.observe(count, bytes + scored.bytes, time + start.elapsed());
        }
        host.progress(counters.input_rows, self.host.bytes_read.get())
            .map_err(Error::io("the task"))?;
        Ok(rows)
    }
}
