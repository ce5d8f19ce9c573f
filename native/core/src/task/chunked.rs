//! A job with `chunks`: the windows of a batch of documents are scored as rows, some at a time.

use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;

use super::gathered::Gathered;
use super::pace::{MOST_ROWS, Pace, Rows};
use crate::Result;
use crate::base::faults::Faults;
use crate::base::settings::Limits;
use crate::feed::{Chunks, Documents, Tools};
use crate::model::Window;
use crate::plan::{Scoring, span_fields};
use crate::score::counters::{Counters, timed};
use crate::score::{Scored, Scorer};

pub struct Chunked {
    chunks: Chunks,
    /// The type of each fetch for one window, and then that of its span.
    types: Vec<DataType>,
    /// Counts in windows of the full length, since outputs may grow with the tokens.
    pace: Pace,
    limits: Limits,
    tolerant: bool,
}

impl Chunked {
    /// There is none unless a feed has `chunks`.
    pub fn new(scoring: &Scoring, limits: Limits, tolerant: bool) -> Result<Option<Self>> {
        let fetched = scoring.fetches.iter().map(|fetch| fetch.field().data_type().clone());
        let types = fetched.chain([DataType::Struct(span_fields())]).collect();
        // Well within the limit on outputs, so that a document reaches that before the scorer does.
        let bytes = limits.batch_bytes.value.min(limits.tensor_bytes.value / 4);
        let pace = Pace::new(bytes as usize, Rows::Documents);
        Ok(Chunks::of(&scoring.feeds)?.map(|chunks| Self { chunks, types, pace, limits, tolerant }))
    }

    /// As [`Scorer::finish`], with the spans after the fetched columns.
    pub fn score(
        &mut self,
        scorer: &mut Scorer,
        batch: &RecordBatch,
        faults: &mut Faults,
        counters: &mut Counters,
    ) -> Result<Scored> {
        let tokenizer = scorer.tokenizer()?;
        let tools = Tools { limits: self.limits, tokenizer: tokenizer.as_deref() };
        let documents = self.chunks.documents(batch, &tools, faults)?;
        let mut run = Run {
            scorer,
            counters,
            documents: &documents,
            pace: &mut self.pace,
            length: self.chunks.length(),
            waiting: Waiting::default(),
            gathered: Gathered::new(&documents.null, faults, self.limits.tensor_bytes),
            tolerant: self.tolerant,
        };
        (0..batch.num_rows()).try_for_each(|row| run.add_document(row))?;
        run.score_waiting()?;
        let Run { gathered, counters, .. } = run;
        timed(&mut counters.encode_nanos, || gathered.into_scored(&self.types))
    }
}

/// The scoring of one batch.
struct Run<'a> {
    scorer: &'a mut Scorer,
    counters: &'a mut Counters,
    documents: &'a Documents<'a>,
    pace: &'a mut Pace,
    length: usize,
    waiting: Waiting,
    gathered: Gathered<'a>,
    tolerant: bool,
}

/// Windows that are tokenized and not yet scored, each with its row.
#[derive(Default)]
struct Waiting {
    windows: Vec<(usize, Window)>,
    tokens: usize,
    repeated_bytes: usize,
}

impl Run<'_> {
    fn has_stopped(&self) -> bool {
        !self.tolerant && !self.gathered.faults.is_empty()
    }

    fn add_document(&mut self, row: usize) -> Result<()> {
        let (mut windows, bytes) =
            (self.documents.windows(row), self.documents.repeated_bytes(row)?);
        while self.gathered.is_good(row) && !self.has_stopped() {
            match timed(&mut self.counters.decode_nanos, || windows.next()) {
                Some(Ok(window)) => self.add_window(row, window, bytes)?,
                Some(Err(reason)) => self.gathered.reject(row, reason),
                None => break,
            }
        }
        Ok(())
    }

    fn add_window(&mut self, row: usize, window: Window, bytes: usize) -> Result<()> {
        let Waiting { windows, tokens, repeated_bytes } = &mut self.waiting;
        *tokens += window.ids.len();
        *repeated_bytes += bytes;
        windows.push((row, window));
        let is_full = tokens.div_ceil(self.length)
            >= self.pace.rows_wanted(self.scorer.call_rows())
            || *repeated_bytes >= self.pace.batch_bytes
            || windows.len() >= MOST_ROWS;
        if is_full { self.score_waiting() } else { Ok(()) }
    }

    fn score_waiting(&mut self) -> Result<()> {
        let (Waiting { windows, tokens, .. }, start) =
            (std::mem::take(&mut self.waiting), Instant::now());
        if windows.is_empty() || self.has_stopped() {
            return Ok(());
        }
        let (batch, mut faults) = (self.documents.batch(&windows)?, Faults::default());
        let started = self.scorer.start(&batch, &mut faults, self.counters)?;
        let scored = self.scorer.finish(started, &batch, &mut faults, self.counters)?;
        self.pace.observe(tokens.div_ceil(self.length).max(1), scored.bytes, start.elapsed());
        for (place, reason) in faults.iter() {
            let (row, Window { span, .. }) = &windows[place];
            let (start, end) = (span.start, span.end);
            self.gathered
                .reject(*row, format!("in the window from character {start} to {end}: {reason}"));
        }
        if self.has_stopped() { Ok(()) } else { self.gathered.add(&windows, scored) }
    }
}
