//! Avro container files.
//!
//! `arrow-avro` encodes the rows. Its own container would rewrite the schema, renaming fields and
//! dropping defaults, and would end a block at every batch, however small.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow_avro::errors::AvroError;
use arrow_avro::schema::SCHEMA_METADATA_KEY;
use arrow_avro::writer::format::AvroBinaryFormat;
use arrow_avro::writer::{Encoder, WriterBuilder};
use serde_json::{Value, json};

use super::codec::Codec;
use super::{Format, Output, Sink, SinkSpec, cannot_hold, needs_nothing, write_failed};
use crate::codec::wire;
use crate::{Error, Result, usage};

pub(super) const FORMAT: Format = Format {
    name: "avro",
    options: &["recordName", "recordNamespace"],
    codecs: &[Codec::Deflate, Codec::Snappy, Codec::Zstd],
    extension: |_| ".avro".to_owned(),
    prepare: needs_nothing,
    open,
};

/// A block ends at the first batch that takes it past this size.
const BLOCK_BYTES: usize = 128 << 10;

fn open(spec: &SinkSpec, schema: SchemaRef, out: Output) -> Result<Box<dyn Sink>> {
    let name = spec.options.get("recordName").unwrap_or("topLevelRecord");
    check_name(name)?;
    let mut avro_schema = record(name, schema.fields(), None)?;
    if let Some(namespace) = spec.options.get("recordNamespace") {
        namespace.split('.').try_for_each(check_name)?;
        avro_schema["namespace"] = json!(namespace);
    }
    Ok(Box::new(AvroSink::new(&avro_schema, schema.fields().clone(), spec, out)?))
}

pub(super) fn check_name(name: &str) -> Result<()> {
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_word && name.starts_with(|c: char| !c.is_ascii_digit()) {
        return Ok(());
    }
    Err(usage!(
        "'{name}' cannot be a name in Avro, which allows ASCII letters, digits and _, and no digit \
         first. Rename it; an output is renamed in fetch, as score=dense/Softmax:0."
    ))
}

/// Records inside are named by their position, to be unique. `column` is the one they belong to.
fn record(name: &str, fields: &Fields, column: Option<&Field>) -> Result<Value> {
    let mut names = HashSet::new();
    let field = |(index, field): (usize, &Field)| {
        check_name(field.name())?;
        let column = column.unwrap_or(field);
        if !names.insert(field.name().clone()) {
            return Err(cannot_hold("Avro", column, "give its fields different names"));
        }
        let avro_type = nullable(field.data_type(), &format!("{name}_{index}"), column)?;
        Ok(json!({"name": field.name(), "type": avro_type, "default": null}))
    };
    let fields = fields.iter().map(AsRef::as_ref).enumerate().map(field);
    Ok(json!({"type": "record", "name": name, "fields": fields.collect::<Result<Vec<_>>>()?}))
}

fn nullable(data_type: &DataType, path: &str, column: &Field) -> Result<Value> {
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
    let avro_type = match data_type {
        DataType::Null => return Ok(json!("null")),
        DataType::Boolean => json!("boolean"),
        DataType::Int8 | DataType::Int16 | DataType::Int32 => json!("int"),
        DataType::Int64 => json!("long"),
        DataType::Float32 => json!("float"),
        DataType::Float64 => json!("double"),
        DataType::Utf8 => json!("string"),
        DataType::Binary => json!("bytes"),
        DataType::Date32 => logical("int", "date"),
        DataType::Timestamp(_, Some(_)) => logical("long", "timestamp-micros"),
        DataType::Timestamp(_, None) => logical("long", "local-timestamp-micros"),
        DataType::Decimal128(precision, scale @ 0..) => json!({
            "type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
        DataType::List(item) => {
            json!({"type": "array", "items": nullable(item.data_type(), path, column)?})
        }
        DataType::Struct(fields) => record(path, fields, Some(column))?,
        DataType::Map(entries, _) => match entries.data_type() {
            DataType::Struct(pair) if pair[0].data_type() == &DataType::Utf8 => {
                json!({"type": "map", "values": nullable(pair[1].data_type(), path, column)?})
            }
            _ => return Err(cannot_hold("Avro", column, "cast the keys of its map to string")),
        },
        _ => return Err(cannot_hold("Avro", column, "cast it first")),
    };
    Ok(json!(["null", avro_type]))
}

pub(super) struct AvroSink {
    encoder: Encoder,
    codec: Option<Codec>,
    marker: [u8; 16],
    block: Vec<u8>,
    rows_in_block: usize,
    out: Output,
}

impl AvroSink {
    /// Starts a file of `avro_schema`, whose fields have the names and the order of `fields`.
    pub(super) fn new(
        avro_schema: &Value,
        fields: Fields,
        spec: &SinkSpec,
        mut out: Output,
    ) -> Result<Self> {
        let codec = spec.codec;
        let avro_schema = avro_schema.to_string();
        let metadata = HashMap::from([(SCHEMA_METADATA_KEY.to_owned(), avro_schema.clone())]);
        let builder = WriterBuilder::new(Schema::new_with_metadata(fields, metadata));
        let encoder = builder.build_encoder::<AvroBinaryFormat>().map_err(encoding_failed)?;
        let codec_name = match codec {
            None => "null",
            Some(Codec::Zstd) => "zstandard",
            Some(codec) => codec.name(),
        };
        let random = || u128::from(RandomState::new().hash_one(0));
        let marker = (random() << 64 | random()).to_le_bytes();
        let mut header = b"Obj\x01".to_vec();
        write_count(&mut header, 2 + spec.footer.len());
        let own = spec.footer.iter().flat_map(|(key, value)| [key.as_str(), value]);
        for text in ["avro.schema", &avro_schema, "avro.codec", codec_name].into_iter().chain(own) {
            write_count(&mut header, text.len());
            header.extend_from_slice(text.as_bytes());
        }
        write_count(&mut header, 0);
        header.extend_from_slice(&marker);
        out.write_all(&header).map_err(write_failed)?;
        Ok(Self { encoder, codec, marker, block: Vec::new(), rows_in_block: 0, out })
    }

    fn end_block(&mut self) -> io::Result<()> {
        let compressed = self.codec.map(|codec| compress(codec, &self.block)).transpose()?;
        let body = compressed.as_ref().unwrap_or(&self.block);
        let mut counts = Vec::new();
        write_count(&mut counts, self.rows_in_block);
        write_count(&mut counts, body.len());
        [&counts, body, &self.marker[..]].iter().try_for_each(|part| self.out.write_all(part))?;
        self.block.clear();
        self.rows_in_block = 0;
        Ok(())
    }
}

impl Sink for AvroSink {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let rows = RecordBatch::try_new(self.encoder.schema(), rows.columns().to_vec())?;
        self.encoder.encode(&rows).map_err(encoding_failed)?;
        self.block.extend_from_slice(self.encoder.flush().bytes());
        self.rows_in_block += rows.num_rows();
        if self.block.len() >= BLOCK_BYTES {
            self.end_block().map_err(write_failed)?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        if self.rows_in_block > 0 {
            self.end_block().map_err(write_failed)?;
        }
        self.out.flush().map_err(write_failed)
    }
}

/// Avro's zigzag form of a number that is not negative.
fn write_count(out: &mut Vec<u8>, count: usize) {
    wire::varint(out, count as u64 * 2);
}

fn compress(codec: Codec, block: &[u8]) -> io::Result<Vec<u8>> {
    match codec {
        Codec::Deflate => {
            let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
            encoder.write_all(block)?;
            encoder.finish()
        }
        Codec::Snappy => {
            let mut checksum = flate2::Crc::new();
            checksum.update(block);
            let mut compressed = snap::raw::Encoder::new().compress_vec(block)?;
            compressed.extend_from_slice(&checksum.sum().to_be_bytes());
            Ok(compressed)
        }
        Codec::Zstd => zstd::bulk::compress(block, 0),
        Codec::Gzip | Codec::Lz4 => Err(io::ErrorKind::Unsupported.into()),
    }
}

fn encoding_failed(error: AvroError) -> Error {
    Error::Failed(format!("Cannot encode the rows as Avro: {error}"))
}
