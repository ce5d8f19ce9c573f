//! What runs a model. The layers below this one know only [`Backend`] and [`Callable`].

mod by_inputs;
mod compiled;
mod distance;
mod dynamic;
mod exported;
#[cfg(test)]
pub mod fake;
mod fed_fetches;
pub mod gpu;
mod imported;
mod kernels;
mod lowered;
mod made_up;
pub mod onnx;
mod partly_read;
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
pub(crate) use self::imported::{ImportedBackend, OnnxFiles, Sequel};
pub(crate) use self::lowered::LoweredBackend;
pub(crate) use self::precompile::Precompiler;
pub use self::staged::Hardware;
use self::staged::Staged;
use self::tensorflow::TensorFlow;
use crate::base::rounding::Rounding;
use crate::base::tensor::Tensor;
use crate::base::wanted::Wanted;
use crate::base::widening::Widening;
use crate::compile::folder::public_name;
use crate::compile::{Plan, Precision, Program, StageDescription, Target};
use crate::graph::assumed::Assumed;
use crate::{Error, Result};

/// A model that is ready to be called.
pub trait Backend: Send + Sync {
    /// How to compute the tensors `fetches` from the tensors `feeds`, each named `op:index`.
    fn prepare(&self, feeds: &[&str], fetches: &[&str]) -> Result<Arc<dyn Callable>> {
        self.prepare_named(&Names::new(feeds, fetches))
    }

    /// The same. An engine may leave out the tokens that are not wanted.
    fn prepare_named(&self, names: &Names) -> Result<Arc<dyn Callable>>;

    /// What would run such a call, and why, for the user.
    fn explain(&self, feeds: &[&str], fetches: &[&str]) -> Result<Explanation>;

    /// The stages of such a call, for inputs like these. If `must_pay`, few ops between those of
    /// TensorFlow stay with it.
    fn plan(&self, _: &Names, _inputs: &[Tensor], _must_pay: bool) -> Result<Planned> {
        Err(Error::Model("its graph is not at hand".to_owned()))
    }

    /// Such a call as a GPU runs it; `None` if it has nothing for one to do.
    fn for_gpu(
        &self,
        names: &Names,
        inputs: &[Tensor],
        precision: Precision,
    ) -> Result<Option<ForGpu>> {
        let Planned { plan, assumed, tensorflow } = self.plan(names, inputs, true)?;
        let takes_bytes = plan.is_one_graph();
        let plan = plan.for_cuda(if takes_bytes { &names.widenings } else { &[] });
        let program = plan.program(Target::Cuda, precision)?;
        Ok(Some(ForGpu { program, assumed, tensorflow, takes_bytes }))
    }
}

/// A program for a GPU, and what it takes to run it.
pub struct ForGpu {
    program: Program,
    assumed: Vec<Assumed>,
    tensorflow: Option<Arc<TensorFlow>>,
    /// Whether it widens pixels itself.
    takes_bytes: bool,
}

/// A call's stages, and what it takes to run them.
pub struct Planned {
    plan: Plan,
    /// What they take for granted of each feed.
    assumed: Vec<Assumed>,
    /// For those that are not translated.
    tensorflow: Option<Arc<TensorFlow>>,
}

impl Planned {
    /// The translation, with nothing that checks it or takes what it declines.
    pub fn translate(
        self,
        target: Target,
        precision: Precision,
        hardware: Hardware,
    ) -> Translation {
        let (plan, precision) = match target {
            Target::Cuda => (self.plan.for_cuda(&[]), precision),
            _ => (self.plan.lowered(self.plan.lowering(target, precision)), precision.in_library()),
        };
        let (stages, context) = (plan.describe(), CallContext::detached(Threads::Caller));
        let open = |program| Staged::open(program, self.tensorflow.as_deref(), hardware, &context);
        let staged = plan.program(target, precision).and_then(open);
        Translation { stages, callable: staged.map(|staged| Arc::new(staged) as _) }
    }
}

/// The tensors that a call feeds and fetches.
#[derive(Clone, Default, PartialEq)]
pub struct Names {
    feeds: Vec<String>,
    fetches: Vec<String>,
    /// For each feed that is given as bytes, how those become its floats. Only a GPU takes any.
    pub(crate) widenings: Vec<Option<Widening>>,
    /// For each fetch of which only some tokens are read, those. A GPU is told of none.
    pub(crate) wanted: Vec<Option<Wanted>>,
}

impl Names {
    /// Each is `op:index`.
    pub fn new(feeds: &[&str], fetches: &[&str]) -> Self {
        let owned = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect();
        Self { feeds: owned(feeds), fetches: owned(fetches), ..Self::default() }
    }

    pub(crate) fn both(&self) -> [Vec<&str>; 2] {
        [&self.feeds, &self.fetches].map(|names| names.iter().map(String::as_str).collect())
    }

    /// As a compiled folder calls them.
    fn public(&self) -> Self {
        let public = |names: &[String]| names.iter().map(|name| public_name(name)).collect();
        Self { feeds: public(&self.feeds), fetches: public(&self.fetches), ..self.clone() }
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

    /// What one task calls in its place, if it keeps something for each task.
    fn for_task(&self) -> Option<Arc<dyn Callable>> {
        None
    }

    /// How many rows have run in float32 in spite of the status, since this was last asked.
    fn take_rows_in_floats(&self) -> usize {
        0
    }

    /// How to make calls without waiting for them, if a server or a GPU does the work.
    fn remote(&self) -> Option<&dyn Remote> {
        None
    }
}

/// A callable whose calls overlap. One that is too large for a server fails with [`Error::Limit`].
pub trait Remote {
    /// Queues a call.
    fn send(&self, inputs: &[Tensor], context: &CallContext) -> Box<dyn Pending>;

    /// How much to send it.
    fn capacity(&self) -> Capacity;
}

/// How much a [`Remote`] takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Capacity {
    /// Its best size of call is found by timing.
    Server {
        /// How many calls this process may have under way at once. The others wait their turn.
        calls_in_flight: usize,
        /// How long one call may take.
        timeout: Duration,
    },
    /// It joins the calls of several tasks.
    Gpu {
        /// The rows that it wants in each, if they are like the last.
        call_rows: usize,
    },
}

/// A call that was sent. Dropping it cancels it.
pub trait Pending: Send {
    /// Its outcome, as [`Callable::call`] would give it.
    fn wait(self: Box<Self>, context: &CallContext) -> Result<Answer>;
}

/// One that has its outcome already.
impl Pending for Result<Vec<Tensor>> {
    fn wait(self: Box<Self>, _: &CallContext) -> Result<Answer> {
        (*self).map(Answer::from)
    }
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

/// With no cost, which only a server's tuner asks for.
impl From<Vec<Tensor>> for Answer {
    fn from(outputs: Vec<Tensor>) -> Self {
        Self { outputs, bytes: 0, time: Duration::ZERO }
    }
}

/// What a GPU may run in one batch with the rows of a call.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Sharing {
    /// Nothing: the first axis of some tensor may not be the rows.
    None,
    /// Copies of them, which fill the batch up to a size that it has run before.
    Copies,
    /// Those, and the rows of other tasks.
    Tasks,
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
    /// What its rows may run beside.
    pub sharing: Sharing,
}

impl CallContext<'_> {
    /// For a call that no task waits on.
    pub fn detached(threads: Threads) -> CallContext<'static> {
        CallContext {
            threads,
            is_cancelled: &|| Ok(false),
            is_divisible: false,
            sharing: Sharing::None,
        }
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
    /// What its products are computed in.
    pub precision: Precision,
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
            precision: Precision::Float32,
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
