//! The floor of a benchmark: a model called in a loop on two threads, with nothing else to do.
//!
//! `bare_session MODEL CALLS OPTIMIZE PYTHON`, where `CALLS/<rows>/<input>` is a `TensorProto`.

use std::error::Error;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::json;
use tfscore_core::model::{self, LoadOptions, Model, Threads};
use tfscore_core::proto;
use tfscore_core::runtime::{Limits, Runtime};
use tfscore_core::storage::LocalFiles;
use tfscore_core::tensor::{Port, Tensor};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const CORES: usize = 2;

struct Call<'a> {
    rows: usize,
    feeds: Vec<(&'a str, Tensor)>,
    fetches: Vec<&'a str>,
}

fn main() -> Result<()> {
    let [_, path, calls, optimize, python] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: bare_session MODEL CALLS OPTIMIZE PYTHON".into());
    };
    let options = LoadOptions { optimize: Some(optimize.parse()?), ..Default::default() };
    let runtime =
        Runtime { executor_cores: CORES, pythons: vec![python.clone()], ..Default::default() };
    let description = model::describe(&LocalFiles, path, &options)?;
    let model = model::acquire(&LocalFiles, description.model_ref(), &runtime)?;
    let (inputs, outputs) = (description.inputs()?, description.outputs()?);

    let mut trials = Vec::new();
    for folder in fs::read_dir(calls)? {
        let call = read_call(&folder?.path(), &inputs, &outputs)?;
        while !model.is_settled() {
            rate(&model, &call, Duration::ZERO)?;
        }
        trials.push((rate(&model, &call, Duration::from_millis(400))?, call));
    }
    let (_, best) = trials.iter().max_by(|a, b| a.0.total_cmp(&b.0)).ok_or("there are no calls")?;
    let rates = (0..3).map(|_| rate(&model, best, Duration::from_millis(800)));
    println!(
        "{}",
        json!({"batch": best.rows, "rowsPerSecond": rates.collect::<Result<Vec<_>>>()?})
    );
    Ok(())
}

fn read_call<'a>(folder: &Path, inputs: &'a [Port], outputs: &'a [Port]) -> Result<Call<'a>> {
    let feed = |port: &'a Port| {
        let tensor =
            proto::tensor::decode_bytes(&fs::read(folder.join(&port.key))?, &Limits::default())?;
        Ok((port.layout.tensors()[0], tensor))
    };
    Ok(Call {
        rows: folder.file_name().unwrap_or_default().to_string_lossy().parse()?,
        feeds: inputs.iter().map(feed).collect::<Result<_>>()?,
        fetches: outputs.iter().flat_map(|port| port.layout.tensors()).collect(),
    })
}

/// Rows a second over all threads. A thread's first call fills its caches, and is not timed.
fn rate(model: &Model, call: &Call, time: Duration) -> Result<f64> {
    let feeds: Vec<_> = call.feeds.iter().map(|(name, tensor)| (*name, tensor)).collect();
    let run = || -> Result<f64> {
        model.run(&feeds, &call.fetches, Threads::Caller)?;
        let (start, mut rows) = (Instant::now(), 0);
        while rows == 0 || start.elapsed() < time {
            model.run(&feeds, &call.fetches, Threads::Caller)?;
            rows += call.rows;
        }
        Ok(rows as f64 / start.elapsed().as_secs_f64())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..CORES).map(|_| scope.spawn(run)).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| "a thread panicked")?).sum()
    })
}
