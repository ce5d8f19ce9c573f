//! The questions that the JVM asks outside a task, each as JSON in and JSON out.

mod instances;
mod rehearsal;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::{self, ModelRef};
use crate::pipeline::{Counters, Host};
use crate::plan::options::{LOADING, Options};
use crate::plan::{End, Job, Plan};
use crate::runtime::{Limits, Runtime};
use crate::source::{self, SourceSpec};
use crate::storage::Entry;
use crate::{Error, Result, names, schema, tf};

type Strings = BTreeMap<String, String>;

/// A question, and the process that asks it.
#[derive(Deserialize)]
pub struct Request {
    /// The driver or the executor.
    #[serde(default)]
    pub runtime: Runtime,
    #[serde(flatten)]
    op: Op,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Op {
    Load {
        path: String,
        #[serde(default)]
        options: Options,
    },
    InspectModel {
        path: String,
        #[serde(default)]
        options: Options,
    },
    InspectRecords {
        files: Vec<Entry>,
    },
    DetectFormat {
        files: Vec<Entry>,
    },
    CsvOptions {
        files: Vec<Entry>,
        #[serde(default)]
        options: Strings,
    },
    DescribeFiles {
        files: Vec<Entry>,
        format: String,
        #[serde(default)]
        options: Strings,
        schema: Option<Value>,
    },
    Splittable {
        source: SourceSpec,
        file: Entry,
    },
    PlanTasks {
        source: SourceSpec,
        files: Vec<Entry>,
        shards: Option<usize>,
        parallelism: usize,
        max_task_bytes: u64,
    },
    Plan {
        model: Option<ModelRef>,
        schema: Value,
        source: Option<SourceSpec>,
        writes: bool,
        #[serde(default)]
        options: Options,
    },
    Rehearse {
        plan: Plan,
        files: Vec<Entry>,
    },
    Prune {
        plan: Plan,
        outputs: Vec<String>,
    },
    PartNames {
        plan: Plan,
        count: usize,
    },
    CheckTotals {
        plan: Plan,
        counters: Counters,
    },
    PredictInstances {
        model: ModelRef,
        instances: Vec<Value>,
        #[serde(default)]
        options: Options,
    },
    LocateTensorFlow,
    LoadTensorFlow,
    Preload {
        model: ModelRef,
    },
    ReleaseModels,
    CacheStats,
    Redact {
        text: String,
    },
    Unknown {
        kind: String,
        name: String,
        choices: Vec<String>,
    },
}

/// Answers a request.
pub fn answer(request: Request, host: Arc<dyn Host>) -> Result<Value> {
    let Request { runtime, op } = request;
    let (storage, limits) = (&*host, runtime.limits()?);
    let shown = |(text, data): (String, Value)| json!({"text": text, "json": data});
    Ok(match op {
        Op::Load { path, options } => {
            options.allow(&[&LOADING])?;
            let model = model::describe(storage, &path, &options.group(&LOADING)?)?;
            json!({"model": model.model_ref(), "table": model.table(), "summary": model.summary()})
        }
        Op::InspectModel { path, options } => {
            model::inspect(storage, &path, &options.group(&LOADING)?)?.map(shown).into()
        }
        Op::InspectRecords { files } => shown(source::inspect(storage, &files, &limits)?),
        Op::DetectFormat { files } => source::detect_format(storage, &files)?.into(),
        Op::CsvOptions { files, options } => json!(source::csv_options(storage, &files, &options)?),
        Op::DescribeFiles { files, format, options, schema } => {
            let found =
                source::describe(storage, &files, &format, &options, schema.as_ref(), &limits)?;
            json!({"source": found.spec, "schema": schema::to_spark(found.schema.fields())})
        }
        Op::Splittable { source, file } => source::is_splittable(storage, &source, &file)?.into(),
        Op::PlanTasks { source, files, shards, parallelism, max_task_bytes } => {
            json!(source::plan_tasks(
                storage,
                &source,
                &files,
                shards,
                parallelism,
                max_task_bytes
            )?)
        }
        Op::Plan { model, schema, source, writes, options } => {
            let model = model.map(|model| model::recall(storage, &model)).transpose()?;
            let end = if writes { End::Files } else { End::Beside };
            let schema = schema::from_spark(&schema)?;
            let job = Job { model: model.as_deref(), schema, source, end, options: &options };
            describe_plan(&Plan::new(job, &limits)?, &limits)
        }
        Op::Rehearse { plan, files } => json!(rehearsal::check(&plan, &files, host, limits)?),
        Op::Prune { mut plan, outputs } => {
            plan.prune(&outputs);
            describe_plan(&plan, &limits)
        }
        Op::PartNames { plan, count } => {
            let sinks = plan.sink.iter();
            sinks.flat_map(|sink| (0..count).map(|index| sink.part_name(index, count))).collect()
        }
        Op::CheckTotals { plan, counters } => json!(check_totals(&plan, &counters)?),
        Op::PredictInstances { model, instances, options } => {
            let model = model::recall(storage, &model)?;
            instances::predict(&model, &instances, &options, runtime, host)?
        }
        Op::LocateTensorFlow => tf::locate(&runtime)?,
        Op::LoadTensorFlow => {
            let mut facts = tf::load(&runtime)?;
            facts["cpuFeatures"] = cpu_features().into();
            facts["nativeVersion"] = env!("CARGO_PKG_VERSION").into();
            facts
        }
        Op::Preload { model } => json!(drop(model::acquire(storage, &model, &runtime)?)),
        Op::ReleaseModels => json!(model::release_idle()),
        Op::CacheStats => model::cache_stats(),
        Op::Redact { text } => names::redact(&text).into(),
        Op::Unknown { kind, name, choices } => return Err(names::unknown(&kind, &name, choices)),
    })
}

fn describe_plan(plan: &Plan, limits: &Limits) -> Value {
    json!({
        "plan": plan,
        "inputs": plan.inputs,
        "outputs": schema::to_spark(&plan.outputs(false)),
        "onError": plan.tolerance.on_error,
        "maxErrors": plan.tolerance.max_errors,
        "deterministic": plan.scoring.as_ref().is_none_or(|scoring| scoring.deterministic),
        "warnings": plan.warnings,
        "bindings": plan.bindings(),
        "batchBytes": limits.batch_bytes.value,
        "extension": plan.sink.as_ref().map(|sink| sink.extension()),
    })
}

/// What no single task can see: too many bad rows in all, or no good one.
fn check_totals(plan: &Plan, totals: &Counters) -> Result<()> {
    if let Some(excess) = plan.tolerance.excess(totals.failed_rows) {
        return Err(Error::Failed(excess));
    }
    let Counters { input_rows, null_rows, failed_rows, .. } = *totals;
    if plan.scoring.is_none() || input_rows == 0 || input_rows > null_rows + failed_rows {
        return Ok(());
    }
    Err(Error::Failed(format!(
        "None of the {input_rows} rows was scored: {null_rows} had a null or missing input, and \
         {failed_rows} failed (on_error=fail shows why). Check the feeds: {}.",
        plan.bindings().join("; ")
    )))
}

/// The vector instructions that decide TensorFlow's speed, of those that this CPU has.
fn cpu_features() -> Vec<&'static str> {
    #[cfg(target_arch = "x86_64")]
    let features = [
        ("sse4.2", is_x86_feature_detected!("sse4.2")),
        ("avx", is_x86_feature_detected!("avx")),
        ("avx2", is_x86_feature_detected!("avx2")),
        ("fma", is_x86_feature_detected!("fma")),
        ("avx512f", is_x86_feature_detected!("avx512f")),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let features = [("neon", cfg!(target_feature = "neon"))];
    features.into_iter().filter(|(_, present)| *present).map(|(name, _)| name).collect()
}
