//! Whole files, such as photos: a row each, with their bytes as they are.

use std::io::Read;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};

use super::layout::{Layout, Log};
use super::rows::{Decoder, SPLITS_AHEAD};
use super::whole::WholeRecord;
use super::{Reading, Source, SourceSpec, Split};
use crate::base::batch::Batch;
use crate::base::storage::FileReader;
use crate::{Error, Result};

pub const COLUMN: &str = "content";
const FORMAT: &str = "The binary format";

pub fn fields(spec: &SourceSpec, given: Option<Fields>) -> Result<Fields> {
    let fields = given.unwrap_or_else(|| vec![Field::new(COLUMN, DataType::Binary, true)].into());
    WholeRecord::lone(FORMAT, &Layout::stored_among(&fields, spec))?;
    Ok(fields)
}

pub struct WholeFiles {
    reading: Reading,
    /// How many of the files that are left have been announced.
    announced: usize,
    layout: Layout,
    stored: WholeRecord,
    raw: WholeRecord,
    content: Vec<u8>,
    /// A failure that waits for the rows before it to be taken.
    failure: Option<Error>,
}

impl WholeFiles {
    pub fn new(reading: Reading, layout: Layout) -> Result<Self> {
        let stored = WholeRecord::lone(FORMAT, &layout.stored_fields())?;
        let raw = WholeRecord::new(&layout.record_fields())?;
        Ok(Self { reading, announced: 0, layout, stored, raw, content: Vec::new(), failure: None })
    }

    fn next_file(&mut self) -> Result<Option<Split>> {
        let Reading { storage, splits, limits, .. } = &mut self.reading;
        for file in splits.iter().take(SPLITS_AHEAD).skip(self.announced) {
            if file.length <= limits.record_bytes.value {
                storage.will_read(&file.path, 0..file.length).map_err(Error::io(&file.path))?;
            }
            self.announced += 1;
        }
        self.announced = self.announced.saturating_sub(1);
        Ok(splits.pop_front())
    }

    fn add(&mut self, file: &Split, log: &mut Log) -> Result<()> {
        let limit = self.reading.limits.record_bytes;
        let added = match limit.check(file.length, || "The size of the file".to_owned()) {
            Ok(()) => {
                self.content.resize(file.length as usize, 0);
                let mut reader = FileReader::new(&*self.reading.storage, &file.path, 0);
                reader.read_exact(&mut self.content).map_err(Error::io(&file.path))?;
                self.stored.append(&self.content).1.and(self.raw.append(&self.content).1)
            }
            Err(too_large) => {
                self.stored.append_nulls();
                self.raw.append_nulls();
                Err(too_large.to_string())
            }
        };
        log.add(&Arc::from(file.path.as_str()), [0]);
        if let Err(reason) = added {
            log.fail_last(reason);
        }
        Ok(())
    }

    fn gather(&mut self, log: &mut Log, max_rows: usize, max_bytes: usize) -> Result<()> {
        let mut bytes = 0;
        while let Some(file) = self.next_file()? {
            self.add(&file, log)?;
            bytes += file.length as usize + self.layout.bytes_per_row(&file.path);
            if log.rows() >= max_rows || bytes >= max_bytes {
                break;
            }
        }
        Ok(())
    }
}

impl Source for WholeFiles {
    fn next_batch(&mut self, max_rows: usize, max_bytes: usize) -> Result<Option<Batch>> {
        let mut log = Log::default();
        if self.failure.is_none() {
            self.failure = self.gather(&mut log, max_rows, max_bytes).err();
        }
        if log.rows() == 0 {
            return self.failure.take().map_or(Ok(None), Err);
        }
        self.layout.batch(log, self.stored.finish()?, self.raw.finish()?).map(Some)
    }
}
