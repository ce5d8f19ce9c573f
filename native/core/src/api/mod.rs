//! The questions that the JVM asks outside a task. Scala's `bridge` is the other side.
//!
//! A missing field is an error, and so is an unknown one. An `Option` is a field that may be null.

mod first_records;
mod instances;
mod lookup;
mod replies;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

pub use self::lookup::Lookup;
use self::replies::{
    DescribedFiles, Inspection, LoadedModel, PlanSummary, Planned, TensorFlowInfo,
};
use crate::base::names::listed;
use crate::base::schema;
use crate::base::settings::Runtime;
use crate::base::storage::Entry;
use crate::engine::{gpu, onnx, serving, tensorflow};
use crate::model::{self, LoadOptions, ModelRef};
use crate::plan::options::{LOADING, Options};
use crate::plan::rewrite::{HeldLabels, join_columns};
use crate::plan::{self, End, Job, Parameters, Plan};
use crate::source::{self, SourceSpec};
use crate::task::{Counters, Host};
use crate::{Error, Result};

type Strings = BTreeMap<String, String>;

/// What the JVM sends.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Message {
    /// A question that any process would answer alike.
    Lookup(Lookup),
    /// A question about files, models or the process.
    Request {
        /// The driver or the executor that asks.
        runtime: Box<Runtime>,
        /// What it asks.
        request: Box<Request>,
    },
}

/// Scala's `Request` has a method for each.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
#[allow(missing_docs, reason = "Scala's methods have the documentation")]
pub enum Request {
    Load {
        path: String,
        options: Options,
    },
    InspectModel {
        path: String,
        options: Options,
    },
    FindUnexported {
        path: String,
        options: Options,
    },
    InspectRecords {
        files: Vec<Entry>,
    },
    DetectFormat {
        files: Vec<Entry>,
    },
    DescribeFiles {
        files: Vec<Entry>,
        format: String,
        options: Strings,
        #[serde(deserialize_with = "Option::deserialize")]
        schema: Option<Value>,
        is_inferred: bool,
    },
    PlanTasks {
        source: SourceSpec,
        files: Vec<Entry>,
        #[serde(deserialize_with = "Option::deserialize")]
        shards: Option<usize>,
        parallelism: usize,
        max_task_bytes: u64,
    },
    Plan {
        #[serde(deserialize_with = "Option::deserialize")]
        model: Option<ModelRef>,
        schema: Value,
        #[serde(deserialize_with = "Option::deserialize")]
        source: Option<SourceSpec>,
        end: End,
        options: Options,
    },
    Parameters {
        model: ModelRef,
        options: Options,
    },
    JoinColumns {
        model: ModelRef,
        options: Options,
        parameter: String,
        columns: Vec<String>,
    },
    HoldLabels {
        options: Options,
        known: BTreeMap<String, Vec<String>>,
    },
    TryFirstRecords {
        plan: Plan,
        files: Vec<Entry>,
    },
    Prune {
        plan: Plan,
        outputs: Vec<String>,
    },
    FollowCsv {
        plan: Plan,
        path: String,
        start: String,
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
        options: Options,
    },
    Explain {
        model: ModelRef,
    },
    Compile {
        model: ModelRef,
        options: Options,
        folder: PathBuf,
    },
    CompileForExecutors {
        model: ModelRef,
        folder: PathBuf,
        #[serde(deserialize_with = "Option::deserialize")]
        room: Option<u64>,
    },
    BundleFiles {},
    FindsTensorFlow {},
    LoadTensorFlow {},
    LoadOnnxRuntime {},
    CheckGpu {},
    GpuWarning {},
    Preload {
        model: ModelRef,
    },
    ReleaseModels {},
    CacheStats {},
}

/// Answers a request.
pub fn answer(request: Request, runtime: Runtime, host: Arc<dyn Host>) -> Result<Value> {
    let (storage, limits) = (&*host, runtime.limits()?);
    Ok(match request {
        Request::Load { path, options } => {
            let options = loading(&options)?;
            let model = match serving::is_address(&path) {
                true => Arc::new(model::describe_served(storage, &path, &options, &runtime)?),
                false => model::describe(storage, &path, &options)?,
            };
            let (table, summary) = (model.table(), model.summary());
            json!(LoadedModel { model: model.model_ref(), table, summary })
        }
        Request::InspectModel { path, options } if serving::is_address(&path) => {
            let options = loading(&options)?;
            let model = model::describe_served(storage, &path, &options, &runtime)?;
            json!(Inspection::from(model::inspect_served(storage, &model, &options)))
        }
        Request::InspectModel { path, options } => {
            let explain = |model: &ModelRef| model::explain(storage, model, &runtime);
            let found = model::inspect(storage, &path, &loading(&options)?, explain)?;
            json!(found.map(Inspection::from))
        }
        Request::FindUnexported { path, options } => {
            json!(model::unexported(storage, &path, &loading(&options)?)?)
        }
        Request::InspectRecords { files } => {
            json!(Inspection::from(source::inspect(storage, &files, &limits)?))
        }
        Request::DetectFormat { files } => json!(source::detect_format(storage, &files)?),
        Request::DescribeFiles { files, format, options, schema, is_inferred } => {
            let mut found =
                source::describe(storage, &files, &format, &options, schema.as_ref(), &limits)?;
            if is_inferred {
                found.spec.set_inferred();
            }
            let schema = schema::to_spark(found.schema.fields());
            json!(DescribedFiles { source: found.spec, schema })
        }
        Request::PlanTasks { source, files, shards, parallelism, max_task_bytes } => {
            let tasks =
                source::plan_tasks(storage, &source, &files, shards, parallelism, max_task_bytes)?;
            json!(tasks)
        }
        Request::Plan { model, schema, source, end, options } => {
            let model = model.map(|model| model::recall(storage, &model)).transpose()?;
            let schema = schema::from_spark(&schema)?;
            let job = Job { model: model.as_deref(), schema, source, end, options: &options };
            let plan = Plan::new(job, storage, &limits)?;
            // A mistake in the setting is found here, and not by every task.
            gpu::wanted(&runtime)?;
            let (bindings, warnings) = (plan.bindings(), &plan.warnings);
            json!(Planned { plan: PlanSummary::new(&plan, &limits), bindings, warnings })
        }
        Request::Parameters { model, options } => {
            json!(Parameters::new(&*model::recall(storage, &model)?, &options, &limits)?)
        }
        Request::JoinColumns { model, options, parameter, columns } => {
            let model = model::recall(storage, &model)?;
            json!(join_columns(&model, &options, &parameter, &columns, &limits)?)
        }
        Request::HoldLabels { options, known } => {
            json!(HeldLabels::new(&options, &known, storage, &limits)?)
        }
        Request::TryFirstRecords { plan, files } => {
            json!(first_records::check(&plan, &files, host, limits)?)
        }
        Request::Prune { mut plan, outputs } => {
            plan.prune(&outputs);
            json!(PlanSummary::new(&plan, &limits))
        }
        Request::FollowCsv { mut plan, path, start } => {
            plan.sink.iter_mut().try_for_each(|sink| sink.follow_csv(&path, &start))?;
            json!(PlanSummary::new(&plan, &limits))
        }
        Request::PartNames { plan, count } => {
            let sinks = plan.sink.iter();
            sinks.flat_map(|sink| (0..count).map(|index| sink.part_name(index, count))).collect()
        }
        Request::CheckTotals { plan, counters } => json!(check_totals(&plan, &counters)?),
        Request::PredictInstances { model, instances, options } => {
            let model = model::recall(storage, &model)?;
            instances::predict(&model, instances, &options, runtime, host)?.into()
        }
        Request::Explain { model } => json!(model::explain(storage, &model, &runtime)?),
        Request::Compile { model, options, folder } => {
            let model = model::recall(storage, &model)?;
            let outputs = plan::fetched_outputs(&model, &options, &limits)?;
            json!(model::compile(storage, &model, outputs, &folder, &runtime)?)
        }
        Request::CompileForExecutors { model, folder, room } => {
            let model = model::recall(storage, &model)?;
            json!(model::compile_for_executors(storage, &model, &folder, room, &runtime)?)
        }
        Request::BundleFiles {} => {
            let mut files = gpu::files_to_bundle(&runtime);
            // On a GPU, a compiled model needs no TensorFlow.
            if files.is_empty() || tensorflow::is_found(&runtime) {
                files.extend(tensorflow::bundle::files(&runtime)?);
            }
            json!(files)
        }
        Request::FindsTensorFlow {} => json!(tensorflow::is_found(&runtime)),
        Request::LoadTensorFlow {} => {
            let library = tensorflow::load(&runtime)?;
            json!(TensorFlowInfo { library, cpu_features: cpu_features() })
        }
        Request::LoadOnnxRuntime {} => json!(onnx::version(&runtime)?),
        Request::CheckGpu {} => json!(gpu::check(&runtime)?),
        Request::GpuWarning {} => json!(gpu::warning(&runtime)),
        Request::Preload { model } => json!(drop(model::acquire(storage, &model, &runtime)?)),
        Request::ReleaseModels {} => json!(model::release_idle()),
        Request::CacheStats {} => model::cache_stats(),
    })
}

fn loading(options: &Options) -> Result<LoadOptions> {
    options.group(&[LOADING, &["origin"]].concat())
}

/// What no single task can see: too many bad rows in all, or no good one.
fn check_totals(plan: &Plan, totals: &Counters) -> Result<()> {
    if let Some(excess) = plan.tolerance.excess(totals.failed_rows) {
        return Err(Error::Failed(excess));
    }
    let Counters { input_rows, null_rows, failed_rows, apart_rows, .. } = *totals;
    if apart_rows > 0 {
        log::warn!(
            "A result of this model depends on the rest of its batch, so {apart_rows} rows ran in \
             calls of their own, which is slower. The executors' logs name the output."
        );
    }
    if plan.scoring.is_none() || input_rows == 0 || input_rows > null_rows + failed_rows {
        return Ok(());
    }
    // A void column says that it is all null, so null results are no sign of a wrong feed.
    let columns = plan.columns()?;
    let is_void = |name| columns.field_with_name(name).is_ok_and(|f| f.data_type().is_null());
    let feeds = plan.scoring.iter().flat_map(|scoring| &scoring.feeds);
    if failed_rows == 0 && feeds.flat_map(|feed| feed.columns()).any(|(name, _)| is_void(name)) {
        return Ok(());
    }
    let counts = totals.null_columns.iter().map(|(column, rows)| format!("{}: {rows}", column.0));
    let counts = if null_rows > 0 { format!(" ({})", listed(counts)) } else { String::new() };
    Err(Error::Failed(format!(
        "None of the {input_rows} rows was scored: {null_rows} had a null or missing input{counts}, \
         and {failed_rows} failed (on_error=fail shows why). Check the feeds: {}.",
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
