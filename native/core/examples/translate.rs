//! Runs translations with nothing that checks them or falls back, for tests and for profiling.
//!
//! `translate PYTHON` answers each line of JSON on its input with one on its output. Tensors are
//! `TensorProto`s in base 64.

use std::error::Error;
use std::time::Instant;
use std::{env, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde::Deserialize;
use serde_json::{Value, json};
use tfscore_core::base::settings::{Limits, Runtime};
use tfscore_core::base::storage::LocalFiles;
use tfscore_core::base::tensor::Tensor;
use tfscore_core::codec::proto::tensor;
use tfscore_core::compile::Target;
use tfscore_core::engine::onnx::host_target;
use tfscore_core::engine::{CallContext, Threads, Translation};
use tfscore_core::model::{self, LoadOptions};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    model: String,
    feeds: Vec<String>,
    fetches: Vec<String>,
    calls: Vec<Vec<String>>,
    must_pay: Option<bool>,
    is_blocked: Option<bool>,
    /// How many more times to run the first call, to time it.
    #[serde(default)]
    repeats: usize,
}

fn main() -> Result<()> {
    let runtime = Runtime { pythons: env::args().skip(1).collect(), ..Runtime::default() };
    for line in io::stdin().lines() {
        let answer = answer(&serde_json::from_str(&line?)?, &runtime);
        println!("{}", answer.unwrap_or_else(|error| json!({"error": error.to_string()})));
        model::release_idle();
    }
    Ok(())
}

fn answer(request: &Request, runtime: &Runtime) -> Result<Value> {
    let description = model::describe(&LocalFiles, &request.model, &LoadOptions::default())?;
    let model = model::acquire(&LocalFiles, description.model_ref(), runtime)?;
    let [feeds, fetches] = [&request.feeds, &request.fetches]
        .map(|names| names.iter().map(String::as_str).collect::<Vec<_>>());
    let is_blocked = request.is_blocked.unwrap_or(true);
    let target = if is_blocked { host_target(runtime) } else { Target::PORTABLE };
    let (context, start) = (CallContext::detached(Threads::Caller), Instant::now());
    let Translation { stages, callable } =
        model.backend.translate(&feeds, &fetches, target, request.must_pay.unwrap_or(true))?;
    let callable = callable.map_err(|error| format!("{error}; {}", json!(stages)))?;
    let translation = start.elapsed().as_secs_f64();

    let calls = request.calls.iter().map(|call| call.iter().map(|text| decode(text)).collect());
    let calls: Vec<Vec<Tensor>> = calls.collect::<Result<_>>()?;
    let results = calls.iter().map(|inputs| match callable.call(inputs, &context) {
        Ok(outputs) => outputs.iter().map(encode).collect(),
        Err(reason) => json!(reason.to_string()),
    });
    let results: Vec<Value> = results.collect();
    let time = |_| -> Result<f64> {
        let start = Instant::now();
        callable.call(calls.first().ok_or("there is no call to time")?, &context)?;
        Ok(start.elapsed().as_secs_f64())
    };
    let seconds = (0..request.repeats).map(time).collect::<Result<Vec<_>>>()?;
    Ok(
        json!({"stages": stages, "results": results, "translation": translation, "seconds": seconds}),
    )
}

fn decode(text: &str) -> Result<Tensor> {
    Ok(tensor::decode_bytes(&BASE64_STANDARD.decode(text)?, &Limits::default())?)
}

fn encode(value: &Tensor) -> Value {
    json!(BASE64_STANDARD.encode(tensor::encode(value).encode_to_vec()))
}
