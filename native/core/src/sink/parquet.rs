//! Parquet files, through the `parquet` crate.

use std::io;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::codec::Codec;
use super::{
    Format, Output, Sink, SinkSpec, cannot_hold, contains_type, needs_nothing, write_failed,
};
use crate::schema::{is_vector, to_spark};
use crate::{Error, Result, usage};

pub(super) const FORMAT: Format = Format {
    name: "parquet",
    options: &["rowGroupBytes"],
    codecs: &[Codec::Snappy, Codec::Gzip, Codec::Zstd, Codec::Lz4],
    extension: |codec| format!("{}.parquet", Codec::suffix(codec)),
    prepare: needs_nothing,
    open,
};

/// A row group waits in memory until it is complete.
const ROW_GROUP_BYTES: usize = 64 << 20;

/// Where Spark looks for the types that Parquet has no name for.
const SPARK_SCHEMA_KEY: &str = "org.apache.spark.sql.parquet.row.metadata";

fn open(spec: &SinkSpec, schema: SchemaRef, out: Output) -> Result<Box<dyn Sink>> {
    let is_valueless = |data_type: &DataType| match data_type {
        DataType::Struct(fields) => fields.is_empty(),
        other => other.is_null(),
    };
    if let Some(field) = schema.fields().iter().find(|f| contains_type(f.data_type(), is_valueless))
    {
        return Err(cannot_hold("Parquet", field, "cast it to a type that has values"));
    }
    let options = ArrowWriterOptions::new()
        .with_properties(properties(spec, &schema)?)
        .with_skip_arrow_metadata(true);
    Ok(Box::new(ParquetSink(
        ArrowWriter::try_new_with_options(out, schema, options).map_err(failed)?,
    )))
}

fn properties(spec: &SinkSpec, schema: &Schema) -> Result<WriterProperties> {
    let row_group_bytes = match spec.options.get("rowGroupBytes") {
        None => ROW_GROUP_BYTES,
        Some(text) => text.parse().ok().filter(|bytes| *bytes > 0).ok_or_else(|| {
            usage!("The output option rowGroupBytes is '{text}'; expected a positive number.")
        })?,
    };
    let has_vector = schema.fields().iter().any(|f| contains_type(f.data_type(), is_vector));
    let spark_schema =
        || KeyValue::new(SPARK_SCHEMA_KEY.into(), to_spark(schema.fields()).to_string());
    let mut builder = WriterProperties::builder()
        .set_max_row_group_bytes(Some(row_group_bytes))
        .set_key_value_metadata(has_vector.then(|| vec![spark_schema()]))
        .set_compression(match spec.codec {
            None => Compression::UNCOMPRESSED,
            Some(Codec::Snappy) => Compression::SNAPPY,
            Some(Codec::Gzip | Codec::Deflate) => Compression::GZIP(Default::default()),
            Some(Codec::Zstd) => Compression::ZSTD(Default::default()),
            Some(Codec::Lz4) => Compression::LZ4_RAW,
        });
    for leaf in ArrowSchemaConverter::new().convert(schema).map_err(failed)?.columns() {
        // Scores hardly ever repeat, and no reader filters on the range of an array's elements.
        if matches!(leaf.physical_type(), Type::FLOAT | Type::DOUBLE) {
            builder = builder.set_column_dictionary_enabled(leaf.path().clone(), false);
        }
        if leaf.max_rep_level() > 0 {
            builder =
                builder.set_column_statistics_enabled(leaf.path().clone(), EnabledStatistics::None);
        }
    }
    Ok(builder.build())
}

struct ParquetSink(ArrowWriter<Output>);

impl Sink for ParquetSink {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        self.0.write(rows).map_err(failed)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.0.finish().map_err(failed)?;
        self.0.sync().map_err(write_failed)
    }
}

fn failed(error: ParquetError) -> Error {
    let cause = match error {
        ParquetError::External(cause) => match cause.downcast::<io::Error>() {
            Ok(cause) => return write_failed(*cause),
            Err(cause) => cause.to_string(),
        },
        other => other.to_string(),
    };
    Error::Failed(format!("Cannot encode the rows as Parquet: {cause}"))
}
