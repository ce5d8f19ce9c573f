//! GDMix's score files: an Avro record of a fixed layout.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde_json::json;

use super::avro::{self, AvroSink};
use super::cells::{Cells, Values};
use super::{Columns, Format, Output, Sink, SinkSpec, source_column, unchecked};
use crate::batch::{ERROR_COLUMN, RowError};
use crate::names::listed;
use crate::schema::describe;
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
        [.., last] if last.name() == ERROR_COLUMN => Err(usage!(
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
    let avro = AvroSink::new(&avro_schema, written.fields().clone(), spec.codec, out)?;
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

struct Score {
    uid: i64,
    total: f32,
    response: Option<f32>,
    weight: f32,
    own: f32,
}

impl Roles {
    fn score(&self, schema: &Schema, columns: &[Cells], row: usize) -> Result<Score, String> {
        let name = |column: usize| schema.field(column).name();
        let optional = |column: usize| {
            lone_value(&columns[column], row).map_err(|count| {
                format!(
                    "column '{}' has {count} values, but the gdmix layout takes one",
                    name(column)
                )
            })
        };
        let required = |column: usize| {
            optional(column)?.ok_or_else(|| {
                format!("column '{}' is null, which the gdmix layout cannot hold", name(column))
            })
        };
        let number_or = |column: Option<usize>, default| {
            column.map_or(Ok(default), |column| required(column).map(number))
        };
        let uid = integer(required(self.uid)?);
        let own = number(required(self.output)?);
        let response = self.response.map(optional).transpose()?.flatten();
        Ok(Score {
            uid,
            total: (own + number_or(self.offset, 0.0)?) as f32,
            response: response.map(|cell| number(cell) as f32),
            weight: number_or(self.weight, 1.0)? as f32,
            own: own as f32,
        })
    }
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
            let reason = self.roles.score(rows.schema_ref(), &columns, row).err()?;
            Some(RowError { row, reason })
        };
        (0..rows.num_rows()).filter_map(problem).collect()
    }

    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let columns = Cells::of_batch(rows)?;
        let mut scores = Vec::with_capacity(rows.num_rows());
        for row in 0..rows.num_rows() {
            scores.push(self.roles.score(rows.schema_ref(), &columns, row).map_err(unchecked)?);
        }
        let floats = |pick: fn(&Score) -> f32| -> ArrayRef {
            Arc::new(Float32Array::from_iter_values(scores.iter().map(pick)))
        };
        let mut written: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_iter_values(scores.iter().map(|score| score.uid))),
            floats(|score| score.total),
            Arc::new(scores.iter().map(|score| score.response).collect::<Float32Array>()),
        ];
        written.extend(self.roles.weight.map(|_| floats(|score| score.weight)));
        written.extend(self.has_own_score.then(|| floats(|score| score.own)));
        self.avro.write(&RecordBatch::try_new(self.written.clone(), written)?)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Box::new(self.avro).finish()
    }
}
