//! Puts a batch together: the stored columns, those that we provide, and where each row came from.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions, StringBuilder};
use arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};

use super::SourceSpec;
use crate::Result;
use crate::base::batch::{Batch, FILE_COLUMN, OFFSET_COLUMN, Origins, RECORD_COLUMN, RowError};
use crate::base::names::redact;

/// The columns that any source can add. A star leaves them out.
pub const PROVIDED: [&str; 3] = [FILE_COLUMN, OFFSET_COLUMN, RECORD_COLUMN];

#[derive(Clone, Copy, PartialEq)]
enum Role {
    File,
    Offset,
    Record,
    Stored,
}

/// The columns that were asked for, and where each comes from.
pub struct Layout {
    schema: SchemaRef,
    roles: Vec<Role>,
}

impl Layout {
    pub fn new(schema: SchemaRef, spec: &SourceSpec) -> Self {
        let role = |field: &FieldRef| match field.name().as_str() {
            _ if spec.hiding.contains(field.name()) => Role::Stored,
            FILE_COLUMN => Role::File,
            OFFSET_COLUMN => Role::Offset,
            RECORD_COLUMN => Role::Record,
            _ => Role::Stored,
        };
        Self { roles: schema.fields().iter().map(role).collect(), schema }
    }

    /// Those of `fields` that are read from the files' own columns.
    pub fn stored_among(fields: &Fields, spec: &SourceSpec) -> Fields {
        Self::new(Arc::new(Schema::new(fields.clone())), spec).stored_fields()
    }

    pub fn stored_fields(&self) -> Fields {
        self.fields(Role::Stored)
    }

    pub fn record_fields(&self) -> Fields {
        self.fields(Role::Record)
    }

    fn fields(&self, wanted: Role) -> Fields {
        let fields = self.schema.fields().iter().zip(&self.roles);
        fields.filter(|(_, role)| **role == wanted).map(|(field, _)| field.clone()).collect()
    }

    /// Puts a batch together from the arrays of the stored fields and of the record fields.
    pub fn batch(&self, log: Log, stored: Vec<ArrayRef>, records: Vec<ArrayRef>) -> Result<Batch> {
        let (mut stored, mut records) = (stored.into_iter(), records.into_iter());
        let arrays = self.roles.iter().filter_map(|role| match role {
            Role::File => Some(log.file_column()),
            Role::Offset => Some(log.offset_column()),
            Role::Record => records.next(),
            Role::Stored => stored.next(),
        });
        let options = RecordBatchOptions::new().with_row_count(Some(log.rows()));
        let columns =
            RecordBatch::try_new_with_options(self.schema.clone(), arrays.collect(), &options)?;
        let Log { files, offsets, errors, lost_bytes } = log;
        Ok(Batch { columns, origins: Origins::Files { files, offsets }, errors, lost_bytes })
    }

    /// What a row of `path` takes outside the stored and the record fields.
    pub fn bytes_per_row(&self, path: &str) -> usize {
        size_of::<u64>() + if self.roles.contains(&Role::File) { path.len() } else { 0 }
    }
}

/// Where the rows of a growing batch came from, and which are bad.
#[derive(Default)]
pub struct Log {
    files: Vec<(usize, Arc<str>)>,
    offsets: Vec<u64>,
    errors: Vec<RowError>,
    lost_bytes: u64,
}

impl Log {
    pub fn rows(&self) -> usize {
        self.offsets.len()
    }

    #[inline]
    pub fn add(&mut self, file: &Arc<str>, offsets: impl IntoIterator<Item = u64>) {
        if !self.files.last().is_some_and(|(_, last)| Arc::ptr_eq(last, file)) {
            self.files.push((self.rows(), file.clone()));
        }
        self.offsets.extend(offsets);
    }

    /// Adds the row that stands for a damaged stretch.
    pub fn add_lost(&mut self, file: &Arc<str>, offset: u64, bytes: u64, cause: &str) {
        self.add(file, [offset]);
        self.fail_last(format!("The file is damaged: {cause}; {bytes} bytes were lost"));
        self.lost_bytes += bytes;
    }

    pub fn last_offset(&self) -> Option<u64> {
        self.offsets.last().copied()
    }

    pub fn fail_last(&mut self, reason: String) {
        self.errors.push(RowError { row: self.rows() - 1, reason });
    }

    fn file_column(&self) -> ArrayRef {
        let mut paths = StringBuilder::new();
        let ends = self.files.iter().skip(1).map(|(first, _)| *first).chain([self.rows()]);
        for ((first, path), end) in self.files.iter().zip(ends) {
            paths.append_value_n(redact(path), end - first);
        }
        Arc::new(paths.finish())
    }

    fn offset_column(&self) -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(self.offsets.iter().map(|offset| *offset as i64)))
    }
}
