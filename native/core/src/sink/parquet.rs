//! Parquet files, through the `parquet` crate.

use std::io;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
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
use crate::base::schema::{SPARK_SCHEMA_KEY, is_vector, list_of, to_spark};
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

/// Under this key Spark looks for a version from 3.1 on, which says that dates are proleptic
/// Gregorian. Without one it goes by the reader's rebase mode, and may shift or refuse old dates.
const CALENDAR: (&str, &str) = ("org.apache.spark.version", "3.5.0");

fn open(spec: &SinkSpec, schema: SchemaRef, out: Output) -> Result<Box<dyn Sink>> {
    let fields = schema.fields().iter();
    let fields = fields.map(|f| f.as_ref().clone().with_data_type(without_void(f.data_type())));
    let schema = Arc::new(Schema::new(fields.collect::<Fields>()));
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
    let writer = ArrowWriter::try_new_with_options(out, schema.clone(), options).map_err(failed)?;
    Ok(Box::new(ParquetSink { writer, schema }))
}

/// Not every Spark reads a column of no type, so its nulls are stored as strings.
fn without_void(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Null => DataType::Utf8,
        DataType::List(item) if contains_type(data_type, DataType::is_null) => {
            list_of(without_void(item.data_type()))
        }
        other => other.clone(),
    }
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
    let calendar = KeyValue::new(CALENDAR.0.into(), CALENDAR.1.to_owned());
    let own = spec.footer.iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
    let footer = [calendar].into_iter().chain(has_vector.then(spark_schema)).chain(own);
    let mut builder = WriterProperties::builder()
        .set_max_row_group_bytes(Some(row_group_bytes))
        .set_key_value_metadata(Some(footer.collect()))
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

struct ParquetSink {
    writer: ArrowWriter<Output>,
    schema: SchemaRef,
}

impl Sink for ParquetSink {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let columns = rows.columns().iter().zip(self.schema.fields());
        let columns = columns.map(|(column, field)| cast(column, field.data_type()));
        let rows = RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_, _>>()?)?;
        self.writer.write(&rows).map_err(failed)
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.writer.finish().map_err(failed)?;
        self.writer.sync().map_err(write_failed)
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
