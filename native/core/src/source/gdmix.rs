//! GDMix's metadata file as a schema.

use arrow::datatypes::{DataType, Field, Fields};
use serde::Deserialize;
use serde_json::Value;

use super::spec::{Format, SourceSpec};
use super::tfrecord::Sample;
use crate::base::schema::list_of;
use crate::base::settings::Limits;
use crate::base::storage::{Entry, Storage};
use crate::{Error, Result, usage};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TensorInfo {
    name: String,
    dtype: ValueType,
    shape: Vec<i64>,
    #[serde(default)]
    is_sparse: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum ValueType {
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
}

/// One feature of the records.
struct Declared {
    name: String,
    value_type: DataType,
    depth: usize,
}

pub fn is_metadata(schema: &Value) -> bool {
    schema.get("features").is_some() || schema.get("labels").is_some()
}

/// The columns that `metadata` declares.
///
/// The same metadata also describes records grouped by entity, which hold a list wherever it
/// declares one value. Those are SequenceExamples, and take their depths from a sample.
pub fn fields(
    storage: &dyn Storage,
    files: &[Entry],
    spec: &SourceSpec,
    metadata: &Value,
    limits: &Limits,
) -> Result<Fields> {
    let declared = parse(metadata)?;
    let mut sample = Sample::default();
    if spec.format == Format::TfRecord && spec.is_sampled() {
        let brief = SourceSpec { sample_files: 2, sample_records: 200, ..spec.clone() };
        sample = match Sample::take(storage, files, &brief, limits) {
            Err(Error::Damaged { .. }) => sample,
            taken => taken?,
        };
    }
    let is_grouped = sample.features.values().any(|seen| seen.depth == 2);
    let field = |Declared { name, value_type, depth }| {
        let seen = sample.features.get(&name).filter(|_| is_grouped).map_or(0, |seen| seen.depth);
        Field::new(name, (0..seen.max(depth)).fold(value_type, |inner, _| list_of(inner)), true)
    };
    Ok(declared.into_iter().map(field).collect())
}

fn parse(metadata: &Value) -> Result<Vec<Declared>> {
    let mut all: Vec<Declared> = Vec::new();
    for group in ["features", "labels"] {
        let tensors = match &metadata[group] {
            Value::Null => continue,
            Value::Array(tensors) => tensors,
            other => {
                return Err(usage!("The GDMix metadata's {group} are {other}; expected a list."));
            }
        };
        for (index, tensor) in tensors.iter().enumerate() {
            let info = TensorInfo::deserialize(tensor).map_err(|cause| {
                usage!(
                    "The GDMix metadata is malformed at {group}[{index}], {tensor}: {cause}. Each \
                     entry has a name (a string), a dtype, a shape (a list of sizes) and isSparse."
                )
            })?;
            for feature in features_of(info) {
                if all.iter().any(|earlier| earlier.name == feature.name) {
                    return Err(usage!("The GDMix metadata declares '{}' twice.", feature.name));
                }
                all.push(feature);
            }
        }
    }
    Ok(all)
}

fn features_of(TensorInfo { name, dtype, shape, is_sparse }: TensorInfo) -> Vec<Declared> {
    let value_type = match dtype {
        // Records store both as int64, and files declare `int` for ids that need all 64 bits.
        ValueType::Int | ValueType::Long => DataType::Int64,
        ValueType::Float => DataType::Float32,
        ValueType::Double => DataType::Float64,
        ValueType::Bytes => DataType::Binary,
        ValueType::String => DataType::Utf8,
    };
    if !is_sparse {
        return vec![Declared { name, value_type, depth: usize::from(!shape.is_empty()) }];
    }
    vec![
        Declared { name: format!("{name}_indices"), value_type: DataType::Int64, depth: 1 },
        Declared { name: format!("{name}_values"), value_type, depth: 1 },
    ]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::testing::*;

    fn job(records: Vec<u8>, features: serde_json::Value) -> Job {
        let label = json!({"name": "response", "dtype": "int", "shape": [], "isSparse": false});
        let mut job = Job::new("tfrecord", [records]);
        job.schema = Some(json!({"features": features, "labels": [label]}));
        job
    }

    #[test]
    fn a_sparse_feature_is_two_arrays() {
        let features = json!([
            {"name": "global", "dtype": "float", "shape": [9], "isSparse": true},
            {"name": "tags", "dtype": "bytes", "shape": [-1], "isSparse": false, "parserKey": "t"},
        ]);
        assert_eq!(
            job(vec![], features).columns(),
            "global_indices:array<bigint>,global_values:array<float>,tags:array<binary>,\
             response:bigint"
        );
    }

    #[test]
    fn records_grouped_by_entity_gain_a_level() {
        let steps =
            [("m_indices", vec![ints(&[1]), ints(&[2])]), ("m_values", vec![floats(&[1.0]); 2])];
        let record = sequence_example(&[("response", ints(&[0, 1]))], &steps);
        let features = json!([{"name": "m", "dtype": "float", "shape": [9], "isSparse": true}]);
        assert_eq!(
            job(frame([record]), features).columns(),
            "m_indices:array<array<bigint>>,m_values:array<array<float>>,response:array<bigint>"
        );
    }

    #[test]
    fn malformed_metadata_is_refused_with_the_entry_and_the_cause() {
        let refusal = |name, dtype, shape| {
            job(vec![], json!([{"name": name, "dtype": dtype, "shape": shape}])).failure()
        };
        assert!(refusal(json!(9), "int", json!([])).contains("features[0], {\"name\":9"));
        assert!(refusal(json!("a"), "text", json!([])).contains("expected one of `int`, `long`"));
        assert!(refusal(json!("a"), "int", json!(7)).contains("`7`, expected a sequence"));
        assert!(refusal(json!("response"), "int", json!([])).contains("'response' twice"));
    }
}
