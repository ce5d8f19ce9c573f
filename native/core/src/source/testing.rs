//! Files in memory, Examples as prost writes them, and a whole read as JSON.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Array, AsArray};
use arrow::datatypes::*;
use arrow::util::display::array_value_to_string;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use prost::Message;
use serde_json::{Value, json};

use super::{Described, Split};
use crate::checksum::masked_crc;
use crate::runtime::Limits;
use crate::storage::{Entry, Storage};
use crate::{Error, Result, schema};

pub struct Memory {
    files: BTreeMap<String, Vec<u8>>,
    pub bytes_read: AtomicUsize,
}

impl Memory {
    pub fn new(contents: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        let contents = contents.into_iter().map(|content| content.as_ref().to_vec());
        let files = (0..).map(|index| format!("part-{index:03}")).zip(contents).collect();
        Self { files, bytes_read: AtomicUsize::new(0) }
    }

    pub fn named(files: &[(&str, &[u8])]) -> Self {
        let files = files.iter().map(|(name, content)| (name.to_string(), content.to_vec()));
        Self { files: files.collect(), bytes_read: AtomicUsize::new(0) }
    }

    pub fn entries(&self) -> Vec<Entry> {
        self.files.keys().flat_map(|path| self.status(path).unwrap()).collect()
    }
}

impl Storage for Memory {
    fn status(&self, path: &str) -> io::Result<Option<Entry>> {
        let entry = |length| Entry { path: path.to_owned(), length, is_directory: false };
        Ok(self.files.get(path).map(|content| entry(content.len() as u64)))
    }

    fn list(&self, _: &str) -> io::Result<Vec<Entry>> {
        Ok(self.entries())
    }

    /// Reads come up short, as a real file system's may.
    fn read_at(&self, path: &str, position: u64, into: &mut [u8]) -> io::Result<usize> {
        let rest = self.files[path].get(position as usize..).unwrap_or_default();
        let count = rest.len().min(into.len()).min(3001);
        into[..count].copy_from_slice(&rest[..count]);
        self.bytes_read.fetch_add(count, Ordering::Relaxed);
        Ok(count)
    }
}

pub fn options(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

pub fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

pub fn header(length: u64) -> Vec<u8> {
    let length = length.to_le_bytes();
    [&length[..], &masked_crc(&length).to_le_bytes()].concat()
}

pub fn frame(records: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    let framed = |r: &[u8]| [&header(r.len() as u64), r, &masked_crc(r).to_le_bytes()].concat();
    records.into_iter().flat_map(|record| framed(record.as_ref())).collect()
}

/// A length-delimited protobuf field.
pub fn field(number: u32, bytes: &[u8]) -> Vec<u8> {
    let mut encoded = Vec::new();
    prost::encoding::bytes::encode(number, &bytes.to_vec(), &mut encoded);
    encoded
}

#[derive(Clone, Message, PartialEq)]
pub struct BytesList {
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub value: Vec<Vec<u8>>,
}

#[derive(Clone, Message, PartialEq)]
pub struct FloatList {
    #[prost(float, repeated, tag = "1")]
    pub value: Vec<f32>,
}

#[derive(Clone, Message, PartialEq)]
pub struct Int64List {
    #[prost(int64, repeated, tag = "1")]
    pub value: Vec<i64>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Kind {
    #[prost(message, tag = "1")]
    Bytes(BytesList),
    #[prost(message, tag = "2")]
    Floats(FloatList),
    #[prost(message, tag = "3")]
    Ints(Int64List),
}

#[derive(Clone, Message, PartialEq)]
pub struct Feature {
    #[prost(oneof = "Kind", tags = "1, 2, 3")]
    pub kind: Option<Kind>,
}

#[derive(Clone, Message, PartialEq)]
pub struct Features {
    #[prost(btree_map = "string, message", tag = "1")]
    pub feature: BTreeMap<String, Feature>,
}

#[derive(Clone, Message, PartialEq)]
pub struct Example {
    #[prost(message, optional, tag = "1")]
    pub features: Option<Features>,
}

pub fn ints(values: &[i64]) -> Feature {
    Feature { kind: Some(Kind::Ints(Int64List { value: values.to_vec() })) }
}

pub fn floats(values: &[f32]) -> Feature {
    Feature { kind: Some(Kind::Floats(FloatList { value: values.to_vec() })) }
}

pub fn bytes(values: &[&[u8]]) -> Feature {
    let value = values.iter().map(|value| value.to_vec()).collect();
    Feature { kind: Some(Kind::Bytes(BytesList { value })) }
}

pub fn example(features: &[(&str, Feature)]) -> Vec<u8> {
    let feature = features.iter().map(|(key, value)| (key.to_string(), value.clone())).collect();
    Example { features: Some(Features { feature }) }.encode_to_vec()
}

pub fn sequence_example(context: &[(&str, Feature)], lists: &[(&str, Vec<Feature>)]) -> Vec<u8> {
    let entry = |(key, steps): &(&str, Vec<Feature>)| {
        let steps: Vec<u8> =
            steps.iter().flat_map(|step| field(1, &step.encode_to_vec())).collect();
        field(1, &[field(1, key.as_bytes()), field(2, &steps)].concat())
    };
    [example(context), field(2, &lists.iter().flat_map(entry).collect::<Vec<u8>>())].concat()
}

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
        super::describe(&*self.storage, &files, self.format, &self.options, schema, &self.limits)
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
                super::open(storage, &spec, splits, columns, self.tolerant, self.limits)?;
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
