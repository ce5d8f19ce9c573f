//! What runs a model. The layers below this one know only [`Backend`] and [`Callable`].

mod by_inputs;
mod compiled;
mod exported;
#[cfg(test)]
pub mod fake;
mod fed_fetches;
mod kernels;
pub mod onnx;
mod precompile;
pub mod serving;
mod staged;
mod subnormals;
pub mod tensorflow;
mod verified;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::compiled::CompiledBackend;
pub(crate) use self::exported::ExportedBackend;
pub(crate) use self::precompile::Precompiler;
use crate::base::rounding::Rounding;
use crate::base::tensor::Tensor;
use crate::compile::folder::public_name;
use crate::compile::{StageDescription, Target};
use crate::{Error, Result};

/// A model that is ready to be called.
pub trait Backend: Send + Sync {
    /// How to compute the tensors `fetches` from the tensors `feeds`, each named `op:index`.
    fn prepare(&self, feeds: &[&str], fetches: &[&str]) -> Result<Arc<dyn Callable>>;

    /// What would run such a call, and why, for the user.
    fn explain(&self, feeds: &[&str], fetches: &[&str]) -> Result<Explanation>;

    /// The translation of such a call, with nothing that checks it or takes what it declines.
    fn translate(&self, _: &[&str], _: &[&str], _: Target, _must_pay: bool) -> Result<Translation> {
        Err(Error::Model("its graph is not at hand".to_owned()))
    }
}

/// The tensors that a call feeds and fetches.
#[derive(Clone, PartialEq)]
pub(crate) struct Names {
    feeds: Vec<String>,
    fetches: Vec<String>,
}

impl Names {
    pub fn new(feeds: &[&str], fetches: &[&str]) -> Self {
        let owned = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect();
        Self { feeds: owned(feeds), fetches: owned(fetches) }
    }

    fn both(&self) -> [Vec<&str>; 2] {
        [&self.feeds, &self.fetches].map(|names| names.iter().map(String::as_str).collect())
    }

    /// As a compiled folder calls them.
    fn public(&self) -> Self {
        let public = |names: &[String]| names.iter().map(|name| public_name(name)).collect();
        Self { feeds: public(&self.feeds), fetches: public(&self.fetches) }
    }
}

/// What would run a call.
#[derive(Serialize)]
pub struct Explanation {
    /// Its stages and the reasons for them, for the user.
    pub text: String,
    /// The engine that would do the bulk of the work.
    pub engine: Engine,
}

/// A call's stages, and the callable that runs them.
pub struct Translation {
    /// What runs where.
    pub stages: Vec<StageDescription>,
    /// An error says why there is none.
    pub callable: Result<Arc<dyn Callable>>,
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

    /// How to make calls without waiting for them, if another process does the work.
    fn remote(&self) -> Option<&dyn Remote> {
        None
    }
}

/// A callable whose calls overlap. One that is too large for it fails with [`Error::Limit`].
pub trait Remote {
    /// Queues a call; `is_divisible` is as in [`CallContext`].
    fn send(&self, inputs: &[Tensor], is_divisible: bool) -> Box<dyn Pending>;

    /// How many calls this process may have under way at once. The others wait their turn.
    fn calls_in_flight(&self) -> usize;

    /// How long one call may take.
    fn timeout(&self) -> Duration;
}

/// A call that was sent. Dropping it cancels it.
pub trait Pending: Send {
    /// Its outcome, as [`Callable::call`] would give it.
    fn wait(self: Box<Self>, context: &CallContext) -> Result<Answer>;
}

/// What a remote call gave, and what it cost.
pub struct Answer {
    /// The fetches, by position.
    pub outputs: Vec<Tensor>,
    /// The size of its request or of its reply, whichever is larger.
    pub bytes: usize,
    /// Its round trip, without queueing in this process and without failed attempts.
    pub time: Duration,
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
    /// Whether the engine has a GPU for the ops that can use one.
    pub is_on_gpu: bool,
    /// How far its results for one row may lie apart.
    pub rounding: Rounding,
}

impl Status {
    /// One engine serves every call.
    pub fn of(engine: Engine) -> Self {
        Self {
            engine,
            is_on_trial: false,
            distance: None,
            is_on_gpu: false,
            rounding: Rounding::Cpu,
        }
    }
}

/// What computes a graph.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Engine {
    TensorFlow,
    OnnxRuntime,
    Serving,
}

impl Engine {
    pub(crate) fn because(self, text: impl Into<String>) -> Explanation {
        Explanation { text: text.into(), engine: self }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TensorFlow => "TensorFlow",
            Self::OnnxRuntime => "ONNX Runtime",
            Self::Serving => "TensorFlow Serving",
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
