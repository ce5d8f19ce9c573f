//! A whole read, with its rows as JSON.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::*;
use arrow::util::display::array_value_to_string;
use serde_json::{Value, json};

use super::Memory;
use crate::base::schema;
use crate::base::settings::Limits;
use crate::source::{self, Described, Split};
use crate::{Error, Result};

/// Describes some files and reads them, each split as a task of its own.
pub struct Job {
    pub storage: Arc<Memory>,
    pub schema: Option<Value>,
    pub limits: Limits,
    pub max_rows: usize,
    pub max_bytes: usize,
    format: &'static str,
    options: BTreeMap<String, String>,
    split_bytes: Option<u64>,
    tolerant: bool,
}

/// All that a [`Job`] read, up to its first failure.
#[derive(Debug, Default)]
pub struct Read {
    pub rows: Vec<Value>,
    pub offsets: Vec<u64>,
    pub errors: Vec<(usize, String)>,
    pub lost_bytes: u64,
    pub batch_sizes: Vec<usize>,
}

impl Read {
    pub fn column(&self, name: &str) -> Vec<Value> {
        self.rows.iter().map(|row| row.get(name).unwrap().clone()).collect()
    }
}

impl Job {
    pub fn new(format: &'static str, contents: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        Self {
            storage: Arc::new(Memory::new(contents)),
            schema: None,
            limits: Limits::default(),
            max_rows: 64,
            max_bytes: 1 << 20,
            format,
            options: BTreeMap::new(),
            split_bytes: None,
            tolerant: false,
        }
    }

    pub fn option(mut self, key: &str, value: &str) -> Self {
        self.options.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Gives a schema as `name:type`, separated by spaces, with the type names of Spark's JSON.
    pub fn given(self, columns: &str) -> Self {
        fn spark_type(name: &str) -> Value {
            match name.strip_prefix("array<").and_then(|rest| rest.strip_suffix('>')) {
                Some(inner) => json!({"type": "array", "elementType": spark_type(inner)}),
                None if name == "vector" => schema::to_spark(&schema::vector_fields()),
                None => json!(name),
            }
        }
        let fields = columns.split_whitespace().map(|column| column.split_once(':').unwrap());
        let fields = fields.map(|(name, kind)| json!({"name": name, "type": spark_type(kind)}));
        Self { schema: Some(json!({"fields": fields.collect::<Value>()})), ..self }
    }

    pub fn split_every(self, bytes: u64) -> Self {
        Self { split_bytes: Some(bytes), ..self }
    }

    pub fn tolerant(self) -> Self {
        Self { tolerant: true, ..self }
    }

    pub fn describe(&self) -> Result<Described> {
        let (files, schema) = (self.storage.entries(), self.schema.as_ref());
        source::describe(&*self.storage, &files, self.format, &self.options, schema, &self.limits)
    }

    /// The schema as `name:type,...`.
    pub fn columns(&self) -> String {
        let column = |f: &FieldRef| format!("{}:{}", f.name(), schema::describe(f.data_type()));
        self.describe().unwrap().schema.fields().iter().map(column).collect::<Vec<_>>().join(",")
    }

    pub fn read(&self) -> Result<Read> {
        let (read, failure) = self.read_until_failure();
        failure.map_or(Ok(read), Err)
    }

    pub fn failure(&self) -> String {
        self.read().unwrap_err().to_string()
    }

    pub fn read_until_failure(&self) -> (Read, Option<Error>) {
        let mut read = Read::default();
        let failure = self.read_into(&mut read).err();
        (read, failure)
    }

    fn tasks(&self) -> Vec<Vec<Split>> {
        let files = self.storage.entries();
        let Some(size) = self.split_bytes else {
            return vec![files.iter().map(Split::whole).collect()];
        };
        let starts =
            files.iter().flat_map(|f| (0..f.length).step_by(size as usize).map(move |s| (f, s)));
        starts
            .map(|(file, start)| vec![Split { start, end: start + size, ..Split::whole(file) }])
            .collect()
    }

    fn read_into(&self, read: &mut Read) -> Result<()> {
        let Described { spec, schema, .. } = self.describe()?;
        for splits in self.tasks() {
            let (storage, columns) = (self.storage.clone(), schema.clone());
            let mut source =
                source::open(storage, &spec, splits, columns, self.tolerant, self.limits)?;
            while let Some(batch) = source.next_batch(self.max_rows, self.max_bytes)? {
                let (before, rows) = (read.rows.len(), batch.columns.num_rows());
                read.errors.extend(batch.errors.into_iter().map(|e| (before + e.row, e.reason)));
                read.offsets.extend((0..rows).map(|row| batch.origins.of(row).1));
                read.lost_bytes += batch.lost_bytes;
                read.batch_sizes.push(rows);
                let columns = arrow::array::StructArray::from(batch.columns);
                columns.to_data().validate_full()?;
                read.rows.extend((0..rows).map(|row| to_json(&columns, row)));
            }
        }
        Ok(())
    }
}

/// Binary is a list of bytes, a timestamp its microseconds, and a decimal or a map is text.
fn to_json(array: &dyn Array, row: usize) -> Value {
    match array.data_type() {
        DataType::Null => Value::Null,
        _ if array.is_null(row) => Value::Null,
        DataType::Boolean => json!(array.as_boolean().value(row)),
        DataType::Int8 => json!(array.as_primitive::<Int8Type>().value(row)),
        DataType::Int16 => json!(array.as_primitive::<Int16Type>().value(row)),
        DataType::Int32 => json!(array.as_primitive::<Int32Type>().value(row)),
        DataType::Int64 => json!(array.as_primitive::<Int64Type>().value(row)),
        DataType::Float32 => json!(array.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => json!(array.as_primitive::<Float64Type>().value(row)),
        DataType::Timestamp(..) => {
            json!(array.as_primitive::<TimestampMicrosecondType>().value(row))
        }
        DataType::Binary => json!(array.as_binary::<i32>().value(row)),
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            (0..items.len()).map(|item| to_json(&items, item)).collect()
        }
        DataType::Struct(fields) => {
            let children = fields.iter().zip(array.as_struct().columns());
            children.map(|(field, child)| (field.name().clone(), to_json(child, row))).collect()
        }
        _ => json!(array_value_to_string(array, row).unwrap()),
    }
}
