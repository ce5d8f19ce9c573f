//! The floor of a benchmark: a model called in a loop on two threads, with nothing else to do.
//!
//! `bare_session MODEL CALLS ENGINE PYTHON`, where `CALLS/<rows>/<input>` is a `TensorProto`.

use std::error::Error;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::json;
use tfscore_core::base::settings::{Limits, Runtime};
use tfscore_core::base::storage::LocalFiles;
use tfscore_core::base::tensor::{Port, Tensor};
use tfscore_core::codec::proto;
use tfscore_core::engine::{CallContext, Callable, Threads};
use tfscore_core::model::{self, LoadOptions};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const CORES: usize = 2;

struct Call {
    rows: usize,
    inputs: Vec<Tensor>,
}

fn main() -> Result<()> {
    let [_, path, calls, engine, python] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: bare_session MODEL CALLS ENGINE PYTHON".into());
    };
    let options =
        LoadOptions { engine: serde_json::from_value(json!(engine))?, ..Default::default() };
    let runtime =
        Runtime { executor_cores: CORES, pythons: vec![python.clone()], ..Default::default() };
    let description = model::describe(&LocalFiles, path, &options)?;
    let model = model::acquire(&LocalFiles, description.model_ref(), &runtime)?;
    let (inputs, outputs) = (description.inputs()?, description.outputs()?);
    let [feeds, fetches] = [&inputs, &outputs]
        .map(|ports| ports.iter().flat_map(|port| port.layout.tensors()).collect::<Vec<_>>());
    let prepared = model.prepare(&feeds, &fetches)?;
    let model = &*prepared;

    let mut trials = Vec::new();
    for folder in fs::read_dir(calls)? {
        let call = read_call(&folder?.path(), &inputs)?;
        rate(model, &call, Duration::ZERO)?;
        while model.status().is_on_trial {
            rate(model, &call, Duration::ZERO)?;
        }
        trials.push((rate(model, &call, Duration::from_millis(400))?, call));
    }
    let (_, best) = trials.iter().max_by(|a, b| a.0.total_cmp(&b.0)).ok_or("there are no calls")?;
    let rates = (0..3).map(|_| rate(model, best, Duration::from_millis(800)));
    println!(
        "{}",
        json!({"batch": best.rows, "rowsPerSecond": rates.collect::<Result<Vec<_>>>()?})
    );
    Ok(())
}

fn read_call(folder: &Path, inputs: &[Port]) -> Result<Call> {
    let read = |port: &Port| {
        Ok(proto::tensor::decode_bytes(&fs::read(folder.join(&port.key))?, &Limits::default())?)
    };
    Ok(Call {
        rows: folder.file_name().unwrap_or_default().to_string_lossy().parse()?,
        inputs: inputs.iter().map(read).collect::<Result<_>>()?,
    })
}

/// Rows a second over all threads. A thread's first call fills its caches, and is not timed.
fn rate(model: &dyn Callable, call: &Call, time: Duration) -> Result<f64> {
    let run = || -> Result<f64> {
        model.call(&call.inputs, &CallContext::detached(Threads::Caller))?;
        let (start, mut rows) = (Instant::now(), 0);
        while rows == 0 || start.elapsed() < time {
            model.call(&call.inputs, &CallContext::detached(Threads::Caller))?;
            rows += call.rows;
        }
        Ok(rows as f64 / start.elapsed().as_secs_f64())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..CORES).map(|_| scope.spawn(run)).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| "a thread panicked")?).sum()
    })
}
