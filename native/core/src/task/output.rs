//! The end of the line: where scored rows go, and what becomes of the bad ones.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use serde_json::json;

use super::host::{Metered, Outlet};
use crate::base::batch::{Batch, Origins};
use crate::base::faults::Faults;
use crate::base::names::redact;
use crate::plan::options::{OnError, Tolerance};
use crate::plan::{Plan, Stamp};
use crate::score::Channel;
use crate::sink::{self, Sink};
use crate::{Error, Result};

/// The version of the lines in `_errors/`.
const ERRORS_VERSION: u32 = 1;

pub struct Output {
    pub schema: SchemaRef,
    /// The columns of a batch that are passed on.
    kept: Vec<usize>,
    /// The fetches that are passed on.
    shown: Vec<usize>,
    /// Each with its place in `schema`, in order.
    stamps: Vec<(usize, Stamp)>,
    has_reasons: bool,
    tolerance: Tolerance,
    files: Option<Files>,
}

struct Files {
    part: Box<dyn Sink>,
    errors: BufWriter<Outlet>,
}

impl Output {
    pub fn new(plan: &Plan, columns: &Schema, host: &Arc<Metered>) -> Result<Self> {
        let kept: Vec<usize> = match (&plan.sink, &plan.scoring) {
            (Some(sink), _) => {
                sink.keep().iter().map(|name| columns.index_of(name)).collect::<Result<_, _>>()?
            }
            (None, Some(_)) => Vec::new(),
            (None, None) => (0..columns.fields().len()).collect(),
        };
        let fetches = plan.scoring.iter().flat_map(|scoring| &scoring.fetches).enumerate();
        let shown = fetches.filter(|(_, fetch)| !plan.hidden.contains(&fetch.column));
        let added = plan.outputs(plan.sink.is_some());
        let fields = kept.iter().map(|index| &columns.fields()[*index]).chain(&added);
        let schema = Arc::new(Schema::new(fields.cloned().collect::<Fields>()));
        let stamps = plan.scoring.iter().flat_map(|scoring| &scoring.stamps);
        let place =
            |stamp: &Stamp| Some((kept.len() + added.find(&stamp.column)?.0, stamp.clone()));
        let stamps = stamps.filter_map(place).collect();
        let open = |spec| -> Result<Files> {
            let part = sink::open(spec, schema.clone(), Box::new(host.writer(Channel::Part)))?;
            Ok(Files { part, errors: host.writer(Channel::Errors) })
        };
        Ok(Self {
            files: plan.sink.as_ref().map(open).transpose()?,
            stamps,
            kept,
            shown: shown.map(|(index, _)| index).collect(),
            has_reasons: plan.has_reasons(plan.sink.is_some()),
            tolerance: plan.tolerance,
            schema,
        })
    }

    pub fn is_file(&self) -> bool {
        self.files.is_some()
    }

    /// Fails on a bad row that is one too many, after `failed_before` in earlier batches.
    pub fn refuse_excess(&self, batch: &Batch, faults: &Faults, failed_before: u64) -> Result<()> {
        let Some((row, reason)) = faults.iter().next() else { return Ok(()) };
        let advice = match self.tolerance.on_error {
            OnError::Fail if self.shown.is_empty() => Some(String::new()),
            OnError::Fail => {
                Some("To go on past bad rows, set on_error to keep or skip.".to_owned())
            }
            _ => self.tolerance.excess(failed_before + faults.len() as u64),
        };
        let Some(advice) = advice else { return Ok(()) };
        let reason = format!("{}. {advice}", reason.trim_end_matches('.')).trim_end().to_owned();
        Err(Error::Row { place: batch.origins.describe(row), reason })
    }

    /// Every row of a batch, with its results. With `chunks`, the last of `fetched` is the spans.
    pub fn assemble(
        &self,
        batch: &Batch,
        fetched: &[ArrayRef],
        faults: &Faults,
    ) -> Result<RecordBatch> {
        let rows = batch.columns.num_rows();
        let kept = self.kept.iter().map(|index| batch.columns.column(*index));
        let shown = self.shown.iter().map(|index| &fetched[*index]);
        let mut columns: Vec<ArrayRef> = kept.chain(shown).cloned().collect();
        for (place, stamp) in &self.stamps {
            let spans = || fetched[fetched.len() - 1].clone();
            columns.insert(*place, stamp.values(rows).unwrap_or_else(spans));
        }
        if self.has_reasons {
            columns
                .push(Arc::new((0..rows).map(|row| faults.reason(row)).collect::<StringArray>()));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }

    /// The rows that are left out: those to skip, and those that the format cannot hold, which
    /// are added to `faults`.
    pub fn left_out(&self, rows: &RecordBatch, faults: &mut Faults) -> Vec<usize> {
        let unfit = self.files.as_ref().map(|files| files.part.check(rows)).unwrap_or_default();
        let unfit_rows = unfit.iter().map(|error| error.row).collect();
        faults.extend(unfit);
        match self.tolerance.on_error {
            OnError::Keep => unfit_rows,
            _ => faults.iter().map(|(row, _)| row).collect(),
        }
    }

    /// Writes `rows` to the part file, and lists those that are `left_out` with their reasons.
    pub fn write(
        &mut self,
        batch: &Batch,
        rows: &RecordBatch,
        left_out: &[usize],
        faults: &Faults,
    ) -> Result<()> {
        let Some(files) = &mut self.files else { return Ok(()) };
        if left_out.is_empty() {
            return files.part.write(rows);
        }
        let mut stays = vec![true; rows.num_rows()];
        for &row in left_out {
            stays[row] = false;
            let (file, offset) = batch.origins.of(row);
            let line = json!({
                "version": ERRORS_VERSION,
                "file": file.map(redact),
                "offset": offset,
                "reason": match batch.origins {
                    Origins::Files { .. } => faults.reason(row).map(str::to_owned),
                    _ => faults.reason(row).map(|why| format!("{}: {why}", batch.origins.describe(row))),
                },
            });
            let mut line = line.to_string().into_bytes();
            // A DataFrame's row number finds nothing, so its kept columns name it. They go in as
            // the JSON sink's text, since a `Value` would round a decimal.
            if file.is_none()
                && !self.kept.is_empty()
                && let Ok(kept) = sink::json_rows(&batch.columns.slice(row, 1).project(&self.kept)?)
            {
                line.pop();
                line.extend([b",\"keep\":", kept.trim_ascii_end(), b"}"].concat());
            }
            line.push(b'\n');
            files.errors.write_all(&line).map_err(Error::io("the list of skipped rows"))?;
        }
        files.part.write(&filter_record_batch(rows, &BooleanArray::from(stays))?)
    }

    pub fn finish(&mut self) -> Result<()> {
        let Some(mut files) = self.files.take() else { return Ok(()) };
        files.part.finish()?;
        files.errors.flush().map_err(Error::io("the list of skipped rows"))
    }
}
