//! `predict_instances`: rows as JSON, scored in this process.

use std::sync::Arc;

use arrow::array::{NullArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::Value;

use super::replies::Predictions;
use crate::base::names::listed;
use crate::base::schema;
use crate::base::settings::Runtime;
use crate::base::tensor::{DType, Port};
use crate::feed::literal;
use crate::model::Description;
use crate::plan::options::{OnError, Options};
use crate::plan::{End, Job, Plan};
use crate::task::{Host, Task, TaskSpec};
use crate::{Error, Result, sink, usage};

const PACKED: &str = "tfscore.doubles";

pub fn predict(
    model: &Description,
    mut instances: Vec<Value>,
    options: &Options,
    runtime: Runtime,
    host: Arc<dyn Host>,
) -> Result<Predictions> {
    if instances.is_empty() {
        return Ok(Predictions { rows: Vec::new(), schema: schema::to_spark(&Default::default()) });
    }
    instances.iter_mut().try_for_each(unpack)?;
    let (rows, unreadable) = to_batch(&instances, &model.inputs().unwrap_or_default())?;
    let job =
        Job { model: Some(model), schema: rows.schema(), source: None, end: End::Value, options };
    let plan = Plan::new(job, &*host, &runtime.limits()?)?;
    if let Some((_, error)) = unreadable.into_iter().find(|(at, _)| plan.inputs.contains(at)) {
        return Err(error);
    }
    plan.warnings.iter().for_each(|warning| log::warn!("{warning}"));
    let (rows, skips) = (rows.project(&plan.inputs)?, plan.tolerance.on_error == OnError::Skip);
    let schema = schema::to_spark(&plan.outputs(true));
    let error_column = plan.error_column.clone();
    let spec = TaskSpec { plan, runtime, task_id: String::new(), partition: 0, splits: None };
    let mut task = Task::open(spec, host)?;
    let mut results: Vec<Value> = Vec::with_capacity(instances.len());
    while results.len() < instances.len() {
        let count = task.rows_wanted().min(instances.len() - results.len());
        let lines = sink::json_rows(&task.push_instances(rows.slice(results.len(), count))?)?;
        for line in serde_json::Deserializer::from_slice(&lines).into_iter() {
            results.push(line.map_err(|error| Error::Failed(format!("Bad result: {error}")))?);
        }
    }
    if skips {
        results.retain_mut(|row| {
            let reason = row.as_object_mut().and_then(|row| row.shift_remove(&error_column));
            reason.is_none_or(|reason| reason.is_null())
        });
    }
    Ok(Predictions { rows: results, schema })
}

/// Spells out the arrays of floats that Python sends as little-endian doubles, with their shape.
fn unpack(value: &mut Value) -> Result<()> {
    let Some(packed) = value.get(PACKED).and_then(Value::as_str) else {
        return match value {
            Value::Array(items) => items.iter_mut().try_for_each(unpack),
            Value::Object(fields) => fields.values_mut().try_for_each(unpack),
            _ => Ok(()),
        };
    };
    let bytes = BASE64_STANDARD.decode(packed).unwrap_or_default();
    let shape = Vec::<usize>::deserialize(&value["shape"]).unwrap_or_default();
    if bytes.is_empty()
        || shape.iter().try_fold(8, |n, size| size.checked_mul(n)) != Some(bytes.len())
    {
        return Err(usage!("An instance has the key '{PACKED}', which is reserved; rename it."));
    }
    *value = nested(bytes.as_chunks().0, &shape);
    Ok(())
}

fn nested(doubles: &[[u8; 8]], shape: &[usize]) -> Value {
    match shape {
        [] => literal::of_float(f64::from_le_bytes(doubles[0])),
        [size, inner @ ..] => {
            doubles.chunks(doubles.len() / size).map(|at| nested(at, inner)).collect()
        }
    }
}

/// Also gives the columns that cannot be read, which are nulls, and matter only if they are fed.
fn to_batch(instances: &[Value], inputs: &[Port]) -> Result<(RecordBatch, Vec<(usize, Error)>)> {
    let is_record = |value: &Value| {
        value.is_object() && !literal::is_base64(value) && !literal::is_non_finite(value)
    };
    let mut columns: Vec<(&str, Vec<&Value>)> = Vec::new();
    if instances.iter().all(is_record) {
        for key in instances.iter().filter_map(Value::as_object).flat_map(|row| row.keys()) {
            if !columns.iter().any(|(name, _)| name == key) {
                columns.push((key, instances.iter().map(|row| &row[key]).collect()));
            }
        }
    } else if let ([input], false) = (inputs, instances.iter().any(is_record)) {
        columns.push((&input.key, instances.iter().collect()));
    } else {
        return Err(usage!(
            "Give every instance as a dict of the inputs ({}); bare values are for a model that \
             has one input.",
            listed(inputs.iter().map(|input| &input.key))
        ));
    }
    let (mut fields, mut arrays, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
    for (name, values) in columns {
        let numeric = inputs.iter().any(|input| input.key == name && input.dtype != DType::String);
        let array = literal::column(&values, numeric).unwrap_or_else(|error| {
            let reads_up_to = |last: &usize| literal::column(&values[..=*last], numeric).is_ok();
            let first = Vec::from_iter(0..values.len()).partition_point(reads_up_to);
            let error = usage!("Cannot read '{name}' of instance {first}. {error}");
            unreadable.push((arrays.len(), error));
            Arc::new(NullArray::new(values.len()))
        });
        fields.push(Field::new(name, array.data_type().clone(), true));
        arrays.push(array);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(instances.len()));
    Ok((
        RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?,
        unreadable,
    ))
}
