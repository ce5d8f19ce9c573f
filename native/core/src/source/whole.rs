//! Columns that hold a record or a line as it is.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Fields};

use super::column::Columns;
use super::rows::{Decoder, Yield};
use crate::base::names::listed;
use crate::base::schema::describe;
use crate::{Result, usage};

pub struct WholeRecord(Columns);

impl WholeRecord {
    pub fn new(fields: &Fields) -> Result<Self> {
        let is_bytes =
            |data_type: &DataType| matches!(data_type, DataType::Utf8 | DataType::Binary);
        match fields.iter().find(|field| !is_bytes(field.data_type())) {
            None => Columns::new(fields).map(Self),
            Some(field) => Err(usage!(
                "Column '{}' holds a whole record, so it is a string or binary, not {}.",
                field.name(),
                describe(field.data_type())
            )),
        }
    }

    /// For a format whose only stored column is the record.
    pub fn lone(format: &str, fields: &Fields) -> Result<Self> {
        if fields.len() > 1 {
            let names = listed(fields.iter().map(|field| field.name()));
            return Err(usage!("{format} has one column, but the schema has several: {names}."));
        }
        Self::new(fields)
    }
}

impl Decoder for WholeRecord {
    #[inline]
    fn append(&mut self, record: &[u8]) -> (Yield, Result<(), String>) {
        let added = self.0.append("Column", |_, column| column.values.push_bytes(record));
        (Yield::LastRow, added)
    }

    fn append_nulls(&mut self) {
        self.0.append_nulls();
    }

    fn bytes(&self) -> usize {
        self.0.bytes()
    }

    fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        self.0.finish()
    }
}
