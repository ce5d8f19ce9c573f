//! Replays the warm-up requests that a model brings for TensorFlow Serving.

use std::collections::BTreeMap;
use std::fs;

use arrow::array::BinaryArray;
use prost::Message;

use super::find::WARMUP;
use super::loaded::Model;
use super::pin::join;
use super::signature::DEFAULT;
use crate::proto::prediction_log::LogType;
use crate::proto::{self, ExampleRequest, ModelSpec, PredictionLog};
use crate::runtime::Limits;
use crate::tensor::{DType, Elements, Tensor};
use crate::tf::Threads;
use crate::{Error, Result, usage};

/// As many as Serving replays.
const MOST_REQUESTS: usize = 1000;

/// Runs the requests for the chosen signature. Scores do not depend on them, so a failure only warns.
pub(super) fn run(model: &Model, root: &str, limits: &Limits) {
    let pinned = model.description().model_ref();
    if pinned.names().any(|name| name == WARMUP) {
        match replay(model, &join(root, WARMUP), limits) {
            Ok(count) => log::info!("Warmed up {} with {count} requests", pinned.shown()),
            Err(error) => log::warn!("The warm-up of {} stopped: {error}", pinned.shown()),
        }
    }
}

/// Returns the number of requests that were run.
pub(super) fn replay(model: &Model, path: &str, limits: &Limits) -> Result<usize> {
    let description = model.description();
    let Ok(signature) = description.signature() else { return Ok(0) };
    let outputs = signature.outputs.values().flat_map(super::signature::tensors);
    let fetches: Vec<&str> = outputs.collect();
    let length = fs::metadata(path).map_err(Error::io(path))?.len();
    limits.record_bytes.check(length, || format!("the size of {WARMUP}"))?;
    let file = fs::read(path).map_err(Error::io(path))?;
    let (mut rest, mut count) = (file.as_slice(), 0);
    while !rest.is_empty() && count < MOST_REQUESTS {
        let log = next_record(&mut rest).and_then(|record| PredictionLog::decode(record).ok());
        let log = log.ok_or_else(|| usage!("{WARMUP} is not a TFRecord file of PredictionLogs"))?;
        let Some(Request { spec, inputs }) = request(log, limits)? else { continue };
        let key = Some(spec.signature_name.as_str()).filter(|key| !key.is_empty());
        if description.model.signature.as_deref() != Some(key.unwrap_or(DEFAULT)) {
            continue;
        }
        let feeds = inputs.iter().map(|(key, value)| match signature.inputs.get(key) {
            Some(input) => Ok((input.name.as_str(), value)),
            None => Err(crate::names::unknown("input", key, signature.inputs.keys())),
        });
        let feeds = feeds.collect::<Result<Vec<_>>>()?;
        let fed: Vec<&str> = feeds.iter().map(|(name, _)| *name).collect();
        // A request that changed the model's state would change the scores.
        if description.reach(&fed, &fetches).impure.is_none() {
            model.run_rows(&feeds, &fetches, Threads::Caller, false)?;
            count += 1;
        }
    }
    Ok(count)
}

/// The payload of the next record. Its checksums are passed over, as no score depends on it.
fn next_record<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u64::from_le_bytes(*rest.split_off(..12)?.first_chunk()?);
    let payload = rest.split_off(..usize::try_from(length).ok()?)?;
    rest.split_off(..4).and(Some(payload))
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
