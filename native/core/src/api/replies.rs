//! The replies that have several fields. Scala's `bridge` reads each into a class.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use crate::base::schema;
use crate::base::settings::Limits;
use crate::model::ModelRef;
use crate::plan::Plan;
use crate::plan::options::OnError;
use crate::source::SourceSpec;

#[derive(Serialize)]
pub struct LoadedModel<'a> {
    pub model: &'a ModelRef,
    pub table: String,
    pub summary: Value,
}

#[derive(Serialize)]
pub struct Inspection {
    text: String,
    json: Value,
}

impl From<(String, Value)> for Inspection {
    fn from((text, json): (String, Value)) -> Self {
        Self { text, json }
    }
}

#[derive(Serialize)]
pub struct DescribedFiles {
    pub source: SourceSpec,
    pub schema: Value,
}

/// A plan, and what the JVM needs to know of it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanSummary<'a> {
    spec: &'a Plan,
    inputs: &'a [usize],
    takes_all: bool,
    outputs: Value,
    on_error: OnError,
    max_errors: i64,
    deterministic: bool,
    batch_bytes: u64,
    extension: String,
    digests: BTreeMap<&'static str, String>,
}

impl<'a> PlanSummary<'a> {
    pub fn new(plan: &'a Plan, limits: &Limits) -> Self {
        Self {
            spec: plan,
            inputs: &plan.inputs,
            takes_all: plan.takes_all,
            outputs: schema::to_spark(&plan.outputs(false)),
            on_error: plan.tolerance.on_error,
            max_errors: plan.tolerance.max_errors,
            deterministic: plan.scoring.as_ref().is_none_or(|scoring| scoring.deterministic),
            batch_bytes: limits.batch_bytes.value,
            extension: plan.sink.iter().map(|sink| sink.extension()).collect(),
            digests: plan.digests(),
        }
    }
}

#[derive(Serialize)]
pub struct Planned<'a> {
    pub plan: PlanSummary<'a>,
    pub bindings: Vec<String>,
    pub warnings: &'a [String],
}

pub struct Predictions {
    pub rows: Vec<Value>,
    pub schema: Value,
}

/// Serialising would copy every row.
impl From<Predictions> for Value {
    fn from(Predictions { rows, schema }: Predictions) -> Self {
        [("rows", rows.into()), ("schema", schema)].into_iter().collect()
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TensorFlowInfo {
    pub library: Value,
    pub cpu_features: Vec<&'static str>,
}
