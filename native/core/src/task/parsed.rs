//! Rows that Spark's JSON and CSV readers parsed from a task's splits.
//!
//! They are pushed with two more columns: the index of a row's split, and why it is malformed.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Int32Type, Schema, SchemaRef};

use crate::base::batch::{Batch, Origins, ParsedRun, RowError};
use crate::source::Split;
use crate::{Error, Result};

pub struct Parsed {
    /// The columns that are pushed.
    pub schema: SchemaRef,
    splits: Vec<Split>,
    /// How many rows each split has given.
    rows_seen: Vec<u64>,
}

impl Parsed {
    pub fn new(columns: &Schema, splits: Vec<Split>) -> Self {
        let more = [("split", DataType::Int32), ("reason", DataType::Utf8)];
        let more = more.map(|(name, data_type)| Arc::new(Field::new(name, data_type, true)));
        let fields: Fields = columns.fields().iter().cloned().chain(more).collect();
        Self { schema: Arc::new(Schema::new(fields)), rows_seen: vec![0; splits.len()], splits }
    }

    pub fn batch(&mut self, pushed: &RecordBatch) -> Result<Batch> {
        let width = pushed.num_columns() - 2;
        let (mut runs, mut first) = (Vec::new(), 0);
        for run in pushed.column(width).as_primitive::<Int32Type>().values().chunk_by(i32::eq) {
            let index = run[0] as usize;
            let unknown = || Error::Failed(format!("The JVM sent rows of no split: {index}."));
            let split = self.splits.get(index).ok_or_else(unknown)?;
            let (file, start) = (split.path.clone(), split.start);
            runs.push(ParsedRun { first, file, start, rows_before: self.rows_seen[index] });
            self.rows_seen[index] += run.len() as u64;
            first += run.len();
        }
        let reasons = pushed.column(width + 1).as_string::<i32>().iter().enumerate();
        let errors = reasons.filter_map(|(row, why)| Some(RowError { row, reason: why?.into() }));
        Ok(Batch {
            columns: pushed.project(&Vec::from_iter(0..width))?,
            origins: Origins::Parsed(runs),
            errors: errors.collect(),
            lost_bytes: 0,
        })
    }
}
