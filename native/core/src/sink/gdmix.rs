//! GDMix's score files: an Avro record of a fixed layout.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, Int64Array, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde_json::json;

use super::avro::{self, AvroSink};
use super::{Columns, Format, Output, Sink, SinkSpec, source_column, unchecked};
use crate::base::batch::RowError;
use crate::base::names::listed;
use crate::base::schema::describe;
use crate::codec::cells::{Cells, Values};
use crate::{Result, usage};

pub(super) const FORMAT: Format = Format {
    options: &[UID, SCORE, RESPONSE, WEIGHT, OFFSET, OWN_SCORE],
    prepare,
    open,
    ..avro::FORMAT
};

// Each is an option, and the name that the option replaces.
const UID: &str = "uid";
const SCORE: &str = "predictionScore";
const RESPONSE: &str = "response";
const WEIGHT: &str = "weight";
const OFFSET: &str = "offset";
const OWN_SCORE: &str = "predictionScorePerCoordinate";

fn name<'a>(spec: &'a SinkSpec, role: &'a str) -> &'a str {
    spec.options.get(role).unwrap_or(role)
}

fn prepare(spec: &mut SinkSpec, columns: &Columns) -> Result<()> {
    let mut needed = Vec::new();
    for role in [UID, RESPONSE, WEIGHT, OFFSET] {
        match source_column(columns.source, name(spec, role)) {
            Ok(field) if needed.contains(field.name()) => {}
            Ok(field) => needed.push(field.name().clone()),
            // Unlabelled data still has a response field, so its name may match no column.
            Err(_) if role == RESPONSE || role != UID && spec.options.get(role).is_none() => {}
            Err(error) => {
                return Err(usage!(
                    "The gdmix layout finds no {role}; name its column in layout_options. {error}"
                ));
            }
        }
    }
    if let Some(extra) = spec.keep.iter().find(|name| !needed.contains(name)) {
        return Err(usage!("The gdmix layout has no field for '{extra}'; leave keep out."));
    }
    spec.keep = needed;
    match &columns.fetched[..] {
        _ if columns.has_reasons => Err(usage!(
            "The gdmix layout has no place for a row without a score; use on_error=fail or skip."
        )),
        [_] => Ok(()),
        fetched => Err(usage!(
            "The gdmix layout takes one score a row, but the fetched columns are {}; fetch one.",
            listed(fetched.iter().map(|field| field.name()))
        )),
    }
}

fn open(spec: &SinkSpec, schema: SchemaRef, out: Output) -> Result<Box<dyn Sink>> {
    let find = |role| spec.keep.iter().position(|kept| kept == name(spec, role));
    let roles = Roles {
        uid: find(UID).ok_or_else(|| usage!("The gdmix layout needs a uid column."))?,
        output: spec.keep.len(),
        response: find(RESPONSE),
        weight: find(WEIGHT),
        offset: find(OFFSET),
    };
    for (index, field) in schema.fields().iter().enumerate() {
        check_type(field, index == roles.uid)?;
    }
    let has_own_score = !name(spec, OWN_SCORE).is_empty();
    let (mut avro_fields, mut fields) = (Vec::new(), Vec::<Field>::new());
    for role in [UID, SCORE, RESPONSE, WEIGHT, OWN_SCORE] {
        let name = name(spec, role);
        let (avro_field, data_type) = match role {
            WEIGHT if roles.weight.is_none() => continue,
            OWN_SCORE if !has_own_score => continue,
            UID => (json!({"name": name, "type": "long"}), DataType::Int64),
            RESPONSE => (
                json!({"name": name, "type": ["null", "float"], "default": null}),
                DataType::Float32,
            ),
            _ => (json!({"name": name, "type": "float"}), DataType::Float32),
        };
        avro::check_name(name)?;
        if fields.iter().any(|field| field.name() == name) {
            return Err(usage!("layout_options give two fields the name '{name}'; rename one."));
        }
        avro_fields.push(avro_field);
        fields.push(Field::new(name, data_type, role == RESPONSE));
    }
    let avro_schema = json!({"type": "record", "name": "validation_result", "fields": avro_fields});
    let written = Arc::new(Schema::new(fields));
    let avro = AvroSink::new(&avro_schema, written.fields().clone(), spec, out)?;
    Ok(Box::new(GdmixSink { roles, has_own_score, written, avro }))
}

fn check_type(column: &Field, is_uid: bool) -> Result<()> {
    let mut element = column.data_type();
    while let DataType::List(item) = element {
        element = item.data_type();
    }
    if element.is_integer() || !is_uid && (element.is_numeric() || *element == DataType::Boolean) {
        return Ok(());
    }
    Err(usage!(
        "The gdmix layout needs {} in column '{}', which has the type {}; cast it first.",
        if is_uid { "an integer" } else { "a number" },
        column.name(),
        describe(column.data_type())
    ))
}

/// The index of the column that plays each part.
struct Roles {
    uid: usize,
    output: usize,
    response: Option<usize>,
    weight: Option<usize>,
    offset: Option<usize>,
}

impl Roles {
    /// Why a row cannot be written, if it cannot.
    fn problem(&self, schema: &Schema, columns: &[Cells], row: usize) -> Option<String> {
        let problem = |(column, is_required): (Option<usize>, bool)| {
            let problem = match lone_value(&columns[column?], row) {
                Err(count) => format!("has {count} values, but the gdmix layout takes one"),
                Ok(None) if is_required => "is null, which the gdmix layout cannot hold".to_owned(),
                Ok(_) => return None,
            };
            Some(format!("column '{}' {problem}", schema.field(column?).name()))
        };
        let required = |column| (column, true);
        let (uid, output) = (required(Some(self.uid)), required(Some(self.output)));
        let parts =
            [uid, output, (self.response, false), required(self.offset), required(self.weight)];
        parts.into_iter().find_map(problem)
    }
}

/// The value of each row of a checked column; any value where it has none.
fn each<T: Default>(cells: &Cells, rows: usize, read: impl Fn(Cell) -> T) -> Vec<T> {
    if !matches!(cells.values, Values::List(..)) {
        return (0..rows).map(|row| read((&cells.values, row))).collect();
    }
    (0..rows)
        .map(|row| lone_value(cells, row).ok().flatten().map(&read).unwrap_or_default())
        .collect()
}

/// Whether every row holds one value, as can be seen at a glance.
fn is_plain(cells: &Cells) -> bool {
    !cells.has_nulls() && !matches!(cells.values, Values::List(..))
}

type Cell<'a> = (&'a Values<'a>, usize);

/// Looks through arrays of one element; an empty one counts as null. A longer one gives its length.
fn lone_value<'a>(cells: &'a Cells<'a>, index: usize) -> Result<Option<Cell<'a>>, usize> {
    match &cells.values {
        _ if cells.is_null(index) => Ok(None),
        Values::List(offsets, items) => match offsets.of(index).len() {
            0 => Ok(None),
            1 => lone_value(items, offsets.of(index).start),
            count => Err(count),
        },
        values => Ok(Some((values, index))),
    }
}

#[inline]
fn integer((values, index): Cell) -> i64 {
    match values {
        Values::Bool(v) => v.value(index).into(),
        Values::Int8(v) => v[index].into(),
        Values::Int16(v) => v[index].into(),
        Values::Int32(v) => v[index].into(),
        Values::Int64(v) => v[index],
        _ => unreachable!("check_type lets only numbers through"),
    }
}

#[inline]
fn number((values, index): Cell) -> f64 {
    match values {
        Values::Float32(v) => v[index].into(),
        Values::Float64(v) => v[index],
        Values::Decimal { unscaled, scale } => {
            unscaled[index] as f64 / 10_f64.powi((*scale).into())
        }
        _ => integer((values, index)) as f64,
    }
}

struct GdmixSink {
    roles: Roles,
    has_own_score: bool,
    written: SchemaRef,
    avro: AvroSink,
}

impl Sink for GdmixSink {
    fn check(&self, rows: &RecordBatch) -> Vec<RowError> {
        // A fault of the whole batch is left for `write` to report.
        let Ok(columns) = Cells::of_batch(rows) else { return Vec::new() };
        let problem = |row| {
            let reason = self.roles.problem(rows.schema_ref(), &columns, row)?;
            Some(RowError { row, reason })
        };
        let doubtful = if columns.iter().all(is_plain) { 0 } else { rows.num_rows() };
        (0..doubtful).filter_map(problem).collect()
    }

    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        if let Some(error) = self.check(rows).pop() {
            return Err(unchecked(error.reason));
        }
        let (columns, count, roles) = (Cells::of_batch(rows)?, rows.num_rows(), &self.roles);
        let numbers = |column: usize| each(&columns[column], count, number);
        let floats = |numbers: &[f64], nulls| -> ArrayRef {
            Arc::new(Float32Array::new(
                numbers.iter().map(|number| *number as f32).collect(),
                nulls,
            ))
        };
        let own = numbers(roles.output);
        let mut total = roles.offset.map_or_else(|| vec![0.0; count], numbers);
        total.iter_mut().zip(&own).for_each(|(offset, own)| *offset += own);
        let response = match roles.response {
            None => new_null_array(&DataType::Float32, count),
            Some(at) => {
                let is_given = |row| matches!(lone_value(&columns[at], row), Ok(Some(_)));
                let nulls = (!is_plain(&columns[at])).then(|| (0..count).map(is_given).collect());
                floats(&numbers(at), nulls)
            }
        };
        let uid = Arc::new(Int64Array::from(each(&columns[roles.uid], count, integer)));
        let mut written: Vec<ArrayRef> = vec![uid, floats(&total, None), response];
        written.extend(roles.weight.map(|at| floats(&numbers(at), None)));
        written.extend(self.has_own_score.then(|| floats(&own, None)));
        self.avro.write(&RecordBatch::try_new(self.written.clone(), written)?)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Box::new(self.avro).finish()
    }
}
