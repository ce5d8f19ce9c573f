//! What runs a model. The layers below this one know only [`Backend`] and [`Callable`].

#[cfg(test)]
pub mod fake;
mod local;
pub mod onnx;
mod staged;
mod subnormals;
pub mod tensorflow;
mod verified;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::local::LocalBackend;
use crate::base::tensor::Tensor;
use crate::{Error, Result};

/// A model that is ready to be called.
pub trait Backend: Send + Sync {
    /// How to compute the tensors `fetches` from the tensors `feeds`, each named `op:index`.
    fn prepare(&self, feeds: &[&str], fetches: &[&str]) -> Result<Arc<dyn Callable>>;

    /// What would run such a call, and why, for the user.
    fn explain(&self, feeds: &[&str], fetches: &[&str]) -> Result<String>;

    /// Which parts of that call ONNX Runtime would run, or why it can run none.
    fn plan(&self, _: &[&str], _: &[&str], _: onnx::Options) -> Result<onnx::Plan> {
        Err(Error::Model("its graph is not at hand".to_owned()))
    }
}

/// One list of feeds and one of fetches. Any number of threads may call it at once.
pub trait Callable: Send + Sync {
    /// The fetches for a value of each feed, both by position.
    ///
    /// [`Error::Rejected`] is the model's own verdict that some row is at fault. An engine that
    /// only stands in for the model gives any other error, and the model then decides.
    fn call(&self, inputs: &[Tensor], context: &CallContext) -> Result<Vec<Tensor>>;

    /// How calls are served at the moment.
    fn status(&self) -> Status;

    /// How many calls a task should have under way at once.
    fn calls_in_flight(&self) -> usize {
        1
    }
}

/// What a call knows of the task that makes it.
#[derive(Clone, Copy)]
pub struct CallContext<'a> {
    /// Where its ops should run.
    pub threads: Threads,
    /// Whether Spark has killed the task. Ask only on the calling thread.
    pub is_cancelled: &'a dyn Fn() -> Result<bool>,
    /// Whether the call holds several rows, which its caller halves if it is rejected.
    pub is_divisible: bool,
}

impl CallContext<'_> {
    /// For a call that no task waits on.
    pub fn detached(threads: Threads) -> CallContext<'static> {
        CallContext { threads, is_cancelled: &|| Ok(false), is_divisible: false }
    }

    /// Fails if the task has been killed.
    pub fn check_cancelled(&self) -> Result<()> {
        if (self.is_cancelled)()? { Err(Error::Cancelled) } else { Ok(()) }
    }
}

/// Where the ops of one call run.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Threads {
    /// One after another, on the calling thread.
    Caller,
    /// Side by side, on a pool that the executor's tasks share.
    Pool,
}

/// How a callable serves its calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Status {
    /// What does the bulk of the work.
    pub engine: Engine,
    /// Whether calls also run on a second engine, so that their time is not typical.
    pub is_on_trial: bool,
    /// Under a lower precision, the measured relative distance from the model's own results.
    pub distance: Option<f64>,
}

impl Status {
    /// One engine serves every call.
    pub fn of(engine: Engine) -> Self {
        Self { engine, is_on_trial: false, distance: None }
    }
}

/// What computes a graph.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Engine {
    TensorFlow,
    OnnxRuntime,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TensorFlow => "TensorFlow",
            Self::OnnxRuntime => "ONNX Runtime",
        })
    }
}

/// The option `engine`.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineChoice {
    /// ONNX Runtime where it agrees with TensorFlow and is faster.
    Auto,
    /// The graph as it was exported.
    TensorFlow,
    /// ONNX Runtime where it agrees with TensorFlow; some part must go there.
    OnnxRuntime,
}

/// The option `precision`.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// The model's own types.
    Float32,
    /// Matrix products in 8-bit integers.
    Int8,
}
