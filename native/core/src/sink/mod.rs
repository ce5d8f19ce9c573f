//! Arrow batches to part files. To add a format, write its module and list it in [`FORMATS`].

mod avro;
mod codec;
mod csv;
mod csv_append;
mod gdmix;
mod json;
mod options;
mod parquet;
mod part_name;
mod prediction_log;
mod scalars;
mod stream;
mod text;
mod tfrecord;

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use self::codec::Codec;
pub use self::json::json_rows;
use self::options::FormatOptions;
use crate::base::batch::RowError;
use crate::base::names::unknown;
use crate::base::schema::{cannot_hold, check_supported};
use crate::{Error, Result, usage};

/// The choices of `output_format`; the first is the default.
const FORMATS: &[Format] =
    &[json::FORMAT, text::FORMAT, csv::FORMAT, avro::FORMAT, parquet::FORMAT, tfrecord::FORMAT];

/// The choices of `layout`. Each stands in for the format of its `name`.
const LAYOUTS: &[(&str, Format)] = &[("gdmix", gdmix::FORMAT)];

/// A way to write rows.
struct Format {
    name: &'static str,
    /// The keys of its `output_options`, or of a layout's `layout_options`.
    options: &'static [&'static str],
    codecs: &'static [Codec],
    extension: fn(Option<Codec>) -> String,
    /// Adds the columns that the format needs to the spec's `keep`.
    prepare: fn(&mut SinkSpec, &Columns) -> Result<()>,
    /// Refuses what cannot be written, and starts a file. The driver calls it too, as a check.
    open: fn(&SinkSpec, SchemaRef, Output) -> Result<Box<dyn Sink>>,
}

type Output = Box<dyn Write + Send>;

/// The options for writing files, as the user gave them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
pub struct SinkOptions {
    pub output_format: Option<String>,
    pub output_options: BTreeMap<String, String>,
    pub compression: Option<String>,
    pub layout: Option<String>,
    pub layout_options: BTreeMap<String, String>,
    pub part_name: Option<String>,
}

/// The columns of a job.
pub struct Columns<'a> {
    /// All that could be kept.
    pub source: &'a Schema,
    /// Those that the user keeps.
    pub keep: &'a [String],
    /// The model's outputs, and then the reasons of bad rows if there are any.
    pub fetched: &'a Fields,
    /// Whether bad rows are kept, with their reasons.
    pub has_reasons: bool,
    /// Each input's key, with the column that is fed to it.
    pub inputs: &'a [(String, String)],
}

/// How a job writes its parts; checked on the driver and sent to every task.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SinkSpec {
    format: String,
    layout: Option<String>,
    options: FormatOptions,
    codec: Option<Codec>,
    keep: Vec<String>,
    /// The names of all the columns. CSV writes them in this order.
    columns: Vec<String>,
    inputs: Vec<(String, String)>,
    extension: String,
    template: String,
    footer: Vec<(String, String)>,
}

impl SinkSpec {
    /// Adds keys and values to each part's metadata, in the formats that have any.
    pub fn with_footer(self, footer: Vec<(String, String)>) -> Self {
        Self { footer, ..self }
    }

    /// The source's columns that the sink is given: the user's, and those that the format needs.
    pub fn keep(&self) -> &[String] {
        &self.keep
    }

    /// Takes the order of columns from the CSV file at `path`, whose text begins with `start`.
    /// Refuses one that could not be read together with the job's parts.
    pub fn follow_csv(&mut self, path: &str, start: &str) -> Result<()> {
        self.columns = csv_append::order(self, path, start)?;
        Ok(())
    }

    /// What ends a part's default name, with its dot; empty for plain text.
    pub fn extension(&self) -> &str {
        &self.extension
    }

    /// The whole name of part `index` of `count`.
    pub fn part_name(&self, index: usize, count: usize) -> String {
        part_name::fill(&self.template, index, count)
    }
}

/// One part file that is being written.
pub trait Sink: Send {
    /// The rows that the format cannot hold, in order. None of them may be given to `write`.
    fn check(&self, _rows: &RecordBatch) -> Vec<RowError> {
        Vec::new()
    }

    /// Appends rows. It keeps no reference to their buffers.
    fn write(&mut self, rows: &RecordBatch) -> Result<()>;

    /// Ends the file and flushes it.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// Checks a job's options and columns, and refuses all that cannot be written.
pub fn plan(options: &SinkOptions, columns: &Columns) -> Result<SinkSpec> {
    let name = options.output_format.as_deref().map(str::to_lowercase);
    let layout = options.layout.as_deref().map(str::to_lowercase);
    let format = find_format(name.as_deref(), layout.as_deref())?;
    let codec = Codec::choose(options.compression.as_deref(), format.name, format.codecs)?;
    let extension = (format.extension)(codec);
    let mut spec = SinkSpec {
        format: format.name.to_owned(),
        options: own_options(options, format)?,
        layout,
        codec,
        keep: columns.keep.to_vec(),
        columns: Vec::new(),
        inputs: columns.inputs.to_vec(),
        template: part_name::template(options.part_name.as_deref(), &extension)?,
        extension,
        footer: Vec::new(),
    };
    (format.prepare)(&mut spec, columns)?;
    let schema = written_schema(&spec.keep, columns)?;
    spec.columns = schema.fields().iter().map(|field| field.name().clone()).collect();
    (format.open)(&spec, schema, Box::new(io::sink()))?;
    Ok(spec)
}

/// Starts a part file of `schema`: the spec's `keep` columns, then the fetched ones.
pub fn open(
    spec: &SinkSpec,
    schema: SchemaRef,
    out: Box<dyn Write + Send>,
) -> Result<Box<dyn Sink>> {
    (find_format(Some(&spec.format), spec.layout.as_deref())?.open)(spec, schema, out)
}

fn find_format(name: Option<&str>, layout: Option<&str>) -> Result<&'static Format> {
    let Some(layout) = layout else {
        let name = name.unwrap_or(FORMATS[0].name);
        let found = FORMATS.iter().find(|format| format.name == name);
        return found.ok_or_else(|| unknown("output_format", name, FORMATS.iter().map(|f| f.name)));
    };
    match (LAYOUTS.iter().find(|(known, _)| *known == layout), name) {
        (None, _) => Err(unknown("layout", layout, LAYOUTS.iter().map(|(known, _)| known))),
        (Some((_, format)), Some(name)) if name != format.name => Err(usage!(
            "The {layout} layout is written as {}, not {name}; leave output_format out.",
            format.name
        )),
        (Some((_, format)), _) => Ok(format),
    }
}

fn own_options(options: &SinkOptions, format: &Format) -> Result<FormatOptions> {
    let SinkOptions { output_options, layout_options, .. } = options;
    match &options.layout {
        None if layout_options.is_empty() => FormatOptions::read(
            output_options,
            &format!("{} output option", format.name),
            format.options,
        ),
        None => Err(usage!("layout_options were given without a layout; add layout=gdmix.")),
        Some(layout) if output_options.is_empty() => {
            FormatOptions::read(layout_options, &format!("{layout} layout option"), format.options)
        }
        Some(layout) => {
            Err(usage!("The {layout} layout takes layout_options, not output_options."))
        }
    }
}

fn written_schema(keep: &[String], columns: &Columns) -> Result<SchemaRef> {
    let kept = keep.iter().map(|name| source_column(columns.source, name).cloned());
    let fields: Fields =
        kept.chain(columns.fetched.iter().cloned().map(Ok)).collect::<Result<_>>()?;
    if fields.is_empty() {
        return Err(usage!("There is no column to write; keep or fetch at least one."));
    }
    let mut names = HashSet::new();
    for field in &fields {
        check_supported(field)?;
        if !names.insert(field.name()) {
            return Err(usage!(
                "Column '{}' would be written twice; keep it once, or fetch under another name.",
                field.name()
            ));
        }
    }
    Ok(Arc::new(Schema::new(fields)))
}

fn source_column<'a>(source: &'a Schema, name: &str) -> Result<&'a FieldRef> {
    let names = || source.fields().iter().map(|field| field.name());
    source
        .fields()
        .find(name)
        .map(|(_, field)| field)
        .ok_or_else(|| unknown("column", name, names()))
}

fn needs_nothing(_: &mut SinkSpec, _: &Columns) -> Result<()> {
    Ok(())
}

/// Whether `test` holds for a type or for any type inside it.
fn contains_type(data_type: &DataType, test: fn(&DataType) -> bool) -> bool {
    test(data_type)
        || match data_type {
            DataType::List(item) | DataType::Map(item, _) => contains_type(item.data_type(), test),
            DataType::Struct(fields) => fields.iter().any(|f| contains_type(f.data_type(), test)),
            _ => false,
        }
}

fn write_failed(source: io::Error) -> Error {
    Error::io("Cannot write the part file")(source)
}

/// The error for a row that was written although [`Sink::check`] refuses it.
fn unchecked(reason: String) -> Error {
    Error::Failed(format!("A row cannot be written: {reason}"))
}

#[cfg(test)]
mod tests;
