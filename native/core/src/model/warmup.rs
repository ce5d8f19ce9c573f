//! Replays the warm-up requests that a model brings for TensorFlow Serving.

use std::collections::BTreeMap;

use arrow::array::BinaryArray;
use prost::Message;

use super::description::Description;
use super::find::WARMUP;
use crate::base::settings::Limits;
use crate::base::storage::{LocalFiles, Storage, join, read_all};
use crate::base::tensor::{DType, Elements, Tensor};
use crate::codec::proto::prediction_log::LogType;
use crate::codec::proto::{self, ExampleRequest, ModelSpec, PredictionLog};
use crate::codec::tfrecord;
use crate::engine::{Backend, CallContext, Threads};
use crate::graph::full_name;
use crate::graph::signature::DEFAULT;
use crate::{Error, Result, usage};

/// As many as Serving replays.
const MOST_REQUESTS: usize = 1000;

/// Runs the requests for the chosen signature. Scores do not depend on them, so a failure only warns.
pub(super) fn run(backend: &dyn Backend, description: &Description, root: &str, limits: &Limits) {
    let pinned = description.model_ref();
    if pinned.names().any(|name| name == WARMUP) {
        match replay(backend, description, &join(root, WARMUP), limits) {
            Ok(count) => log::info!("Warmed up {} with {count} requests", pinned.shown()),
            Err(error) => log::warn!("The warm-up of {} stopped: {error}", pinned.shown()),
        }
    }
}

/// Returns the number of requests that were run.
pub(super) fn replay(
    backend: &dyn Backend,
    description: &Description,
    path: &str,
    limits: &Limits,
) -> Result<usize> {
    let Ok(signature) = description.signature() else { return Ok(0) };
    let outputs = signature.outputs.values().flat_map(crate::graph::signature::tensors);
    let (fetches, mut count): (Vec<&str>, _) = (outputs.collect(), 0);
    for call in calls(&LocalFiles, description, path, limits)? {
        let (fed, values): (Vec<&str>, Vec<Tensor>) = call.into_iter().unzip();
        // A request that changed the model's state would change the scores.
        if description.reach(&fed, &fetches).effect.is_none() {
            backend
                .prepare(&fed, &fetches)?
                .call(&values, &CallContext::detached(Threads::Caller))?;
            count += 1;
        }
    }
    Ok(count)
}

/// The values of the tensors `feeds` in each request that has them all.
pub(super) fn examples(
    storage: &dyn Storage,
    description: &Description,
    feeds: &[&str],
    limits: &Limits,
) -> Vec<Vec<Tensor>> {
    let Some(path) = description.model.files.iter().find(|file| file.ends_with(WARMUP)) else {
        return Vec::new();
    };
    let values = |call: Vec<(&str, Tensor)>| {
        let value = |feed: &&str| Some(call.iter().find(|at| full_name(at.0) == *feed)?.1.clone());
        feeds.iter().map(value).collect()
    };
    calls(storage, description, path, limits).into_iter().flatten().filter_map(values).collect()
}

/// The requests for the chosen signature, each as the tensors that it feeds.
fn calls<'a>(
    storage: &dyn Storage,
    description: &'a Description,
    path: &str,
    limits: &Limits,
) -> Result<Vec<Vec<(&'a str, Tensor)>>> {
    let signature = description.signature()?;
    let length = storage.status(path).map_err(Error::io(path))?.map_or(0, |file| file.length);
    limits.record_bytes.check(length, || format!("the size of {WARMUP}"))?;
    let file = read_all(storage, path)?;
    let (mut records, mut calls) = (tfrecord::payloads(&file), Vec::new());
    while calls.len() < MOST_REQUESTS
        && let Some(record) = records.next()
    {
        let log = record.and_then(|record| PredictionLog::decode(record).ok());
        let log = log.ok_or_else(|| usage!("{WARMUP} is not a TFRecord file of PredictionLogs"))?;
        let Some(Request { spec, inputs }) = request(log, limits)? else { continue };
        let key = Some(spec.signature_name.as_str()).filter(|key| !key.is_empty());
        if description.model.signature.as_deref() != Some(key.unwrap_or(DEFAULT)) {
            continue;
        }
        let feeds = inputs.into_iter().map(|(key, value)| match signature.inputs.get(&key) {
            Some(input) => Ok((input.name.as_str(), value)),
            None => Err(crate::base::names::unknown("input", &key, signature.inputs.keys())),
        });
        calls.push(feeds.collect::<Result<_>>()?);
    }
    Ok(calls)
}

struct Request {
    spec: ModelSpec,
    inputs: BTreeMap<String, Tensor>,
}

/// The request of a Predict, Classify or Regress log.
fn request(log: PredictionLog, limits: &Limits) -> Result<Option<Request>> {
    Ok(match log.log_type {
        Some(LogType::PredictLog(log)) => {
            let request = log.request.unwrap_or_default();
            let decode = |(key, value)| Ok((key, proto::tensor::decode(&value, limits)?));
            let inputs = request.inputs.into_iter().map(decode).collect::<Result<_>>()?;
            Some(Request { spec: request.model_spec.unwrap_or_default(), inputs })
        }
        Some(LogType::ClassifyLog(log) | LogType::RegressLog(log)) => {
            let ExampleRequest { model_spec, input } = log.request.unwrap_or_default();
            let list = input.and_then(|at| at.example_list.or(at.example_list_with_context));
            let list = list.unwrap_or_default();
            // Two serialized messages, one after the other, read as their union.
            let examples =
                list.examples.iter().map(|example| [&list.context[..], example].concat());
            let elements = Elements::Strings(BinaryArray::from_iter_values(examples));
            let tensor =
                Tensor { dtype: DType::String, shape: vec![list.examples.len()], elements };
            let inputs = [("inputs".to_owned(), tensor)].into();
            Some(Request { spec: model_spec.unwrap_or_default(), inputs })
        }
        _ => None,
    })
}
