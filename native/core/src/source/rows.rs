//! Batches from files of records: a [`Framing`] finds each record, and a [`Decoder`] reads it.

use std::sync::Arc;

use arrow::array::ArrayRef;

use super::compression::HEAD_BYTES;
use super::layout::{Layout, Log};
use super::whole::WholeRecord;
use super::window::{Window, ranges_read};
use super::{Reading, Source, Split};
use crate::base::batch::Batch;
use crate::base::names::redact;
use crate::base::settings::Limits;
use crate::base::storage::Storage;
use crate::{Error, Result, usage};

/// How many splits are announced ahead of the one being read.
pub const SPLITS_AHEAD: usize = 32;

/// What comes next in a file.
pub enum Item {
    /// A record, whose bytes are [`Framing::record`].
    Record { offset: u64 },
    /// A damaged stretch that was passed over.
    Lost { offset: u64, bytes: u64, cause: String },
}

/// Divides the bytes of one split into records.
pub trait Framing: Send {
    /// Refuses a file whose content starts with `head`, if that shows another format.
    fn check_head(_path: &str, _head: &[u8]) -> Result<()> {
        Ok(())
    }

    fn new(window: Window, split: &Split, tolerant: bool, limits: &Limits) -> Self;

    fn next(&mut self, storage: &dyn Storage) -> Result<Option<Item>>;

    /// The bytes of the record that `next` last found.
    fn record(&self) -> &[u8];
}

/// What a record gave when it was last offered to a [`Decoder`].
#[derive(Clone, Copy, PartialEq)]
pub enum Yield {
    LastRow,
    /// The same record is to be offered again.
    RowAndMore,
    NoRow,
    /// The record holds a column that the job wants and the schema lacks, which fails the job.
    MissingColumn,
}

/// Turns records into the rows of some columns.
pub trait Decoder: Send {
    /// Adds a row. With `Err`, which holds the reason, that row is all nulls. With
    /// [`Yield::MissingColumn`] no row is added, and `Err` names the column.
    fn append(&mut self, record: &[u8]) -> (Yield, Result<(), String>);

    fn append_nulls(&mut self);

    /// About how much memory the rows take.
    fn bytes(&self) -> usize;

    /// Takes the rows added so far.
    fn finish(&mut self) -> Result<Vec<ArrayRef>>;
}

/// The [`Source`] of every format that is a run of records.
pub struct Rows<F> {
    reading: Reading,
    /// How many of the splits that are left have been announced.
    announced: usize,
    layout: Layout,
    decoder: Box<dyn Decoder>,
    raw: WholeRecord,
    file: Option<(Arc<str>, F)>,
    /// What was found and has not given its last row.
    pending: Option<Item>,
    /// A failure that waits for the rows before it to be taken.
    failure: Option<Error>,
}

impl<F: Framing> Rows<F> {
    pub fn new(reading: Reading, layout: Layout, decoder: Box<dyn Decoder>) -> Result<Self> {
        let raw = WholeRecord::new(&layout.record_fields())?;
        let (file, pending, failure) = (None, None, None);
        Ok(Self { reading, announced: 0, layout, decoder, raw, file, pending, failure })
    }

    /// Moves to the next split that has something to read, if any.
    fn open_next(&mut self) -> Result<bool> {
        let Reading { storage, splits, tolerant, limits } = &mut self.reading;
        self.file = None;
        while self.file.is_none() {
            for split in splits.iter().take(SPLITS_AHEAD).skip(self.announced) {
                for range in ranges_read(split) {
                    storage.will_read(&split.path, range).map_err(Error::io(&split.path))?;
                }
                self.announced += 1;
            }
            let Some(split) = splits.pop_front() else { return Ok(false) };
            self.announced -= 1;
            let Some(mut window) = Window::open(&**storage, &split, limits)? else { continue };
            if split.start == 0 {
                let head = window.fill(&**storage, HEAD_BYTES)?;
                F::check_head(&split.path, &head[..head.len().min(HEAD_BYTES)])?;
            }
            let framing = F::new(window, &split, *tolerant, limits);
            self.file = Some((split.path.as_str().into(), framing));
        }
        Ok(true)
    }

    fn gather(&mut self, log: &mut Log, max_rows: usize, max_bytes: usize) -> Result<()> {
        let mut overhead = 0;
        while self.file.is_some() || self.open_next()? {
            let Some((path, framing)) = &mut self.file else { break };
            let bytes_per_row = self.layout.bytes_per_row(path);
            loop {
                if log.rows() >= max_rows {
                    return Ok(());
                }
                let item = match self.pending.take() {
                    None => framing.next(&*self.reading.storage)?,
                    pending => pending,
                };
                let offset = match item {
                    None => break,
                    Some(Item::Record { offset }) => offset,
                    Some(Item::Lost { offset, bytes, cause }) => {
                        self.decoder.append_nulls();
                        self.raw.append_nulls();
                        log.add_lost(path, offset, bytes, &cause);
                        continue;
                    }
                };
                let record = framing.record();
                let bytes = overhead + self.decoder.bytes() + self.raw.bytes();
                // A record past the bound may still give small rows, so it only opens a batch.
                let is_large = record.len() >= max_bytes && log.last_offset() != Some(offset);
                if log.rows() > 0 && (bytes >= max_bytes || is_large) {
                    self.pending = item;
                    return Ok(());
                }
                let (yielded, decoded) = self.decoder.append(record);
                match yielded {
                    Yield::NoRow => continue,
                    Yield::RowAndMore => self.pending = item,
                    Yield::LastRow => {}
                    Yield::MissingColumn => {
                        return Err(missing_column(
                            path,
                            offset,
                            &decoded.err().unwrap_or_default(),
                        ));
                    }
                }
                let (_, copied) = self.raw.append(record);
                log.add(path, [offset]);
                overhead += bytes_per_row;
                if let Err(reason) = decoded.and(copied) {
                    log.fail_last(reason);
                }
            }
            self.file = None;
        }
        Ok(())
    }
}

/// It is no error of the row: skipping that would lose the column all the same.
#[cold]
fn missing_column(path: &str, offset: u64, column: &str) -> Error {
    usage!(
        "The record at offset {offset} of {} has {column}, which the sampled schema lacks, so \
         keep=* or example(*) would lose it. Give a schema that has it, raise the input options \
         sampleFiles and sampleRecords until the sample meets it, or name the columns in place \
         of *.",
        redact(path)
    )
}

impl<F: Framing> Source for Rows<F> {
    fn next_batch(&mut self, max_rows: usize, max_bytes: usize) -> Result<Option<Batch>> {
        let mut log = Log::default();
        if self.failure.is_none() {
            self.failure = self.gather(&mut log, max_rows.max(1), max_bytes).err();
        }
        if log.rows() == 0 {
            return self.failure.take().map_or(Ok(None), Err);
        }
        self.layout.batch(log, self.decoder.finish()?, self.raw.finish()?).map(Some)
    }
}
