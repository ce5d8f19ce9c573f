//! A model in this process: TensorFlow, and for each call a translation that may take its place.

use std::sync::Arc;
use std::time::Duration;

use super::onnx::host_target;
use super::staged::Staged;
use super::tensorflow::{TensorFlow, freeze, return_freed_memory};
use super::verified::{Contenders, Goal, Verified};
use super::{Backend, CallContext, Callable, EngineChoice, Threads, Translation};
use crate::base::memory;
use crate::base::settings::Runtime;
use crate::compile::{Plan, Precision, Target};
use crate::{Error, Result};

/// A smaller model stays loaded beside its translation, so that a bad row needs no files.
const RELEASED_ABOVE_BYTES: u64 = 16 << 20;
const MOST_BYTES_SETTING: &str = "spark.tfscore.optimize.maxBytes";
/// What a translation takes: so much to start, for each op, and for each megabyte.
const TRANSLATION_SECONDS: [f64; 3] = [0.1, 2e-4, 8e-3];

/// The engines of a model whose files are on this machine.
#[derive(Clone)]
pub(crate) struct LocalBackend {
    pub tensorflow: Arc<TensorFlow>,
    pub runtime: Arc<Runtime>,
    pub engine: EngineChoice,
    pub precision: Precision,
    /// The size of the model's files.
    pub bytes: u64,
}

impl LocalBackend {
    /// Why a call is sure to stay on TensorFlow.
    fn obstacle(&self, feeds: &[&str], fetches: &[&str]) -> Option<String> {
        if self.tensorflow.config.has_gpu() {
            return Some("the task has a GPU".to_owned());
        }
        let effect = self.tensorflow.outline().walk(feeds, fetches).effect()?;
        Some(format!("it {effect}"))
    }

    fn plan(&self, feeds: &[&str], fetches: &[&str], must_pay: bool) -> Result<Plan> {
        if let Some(obstacle) = self.obstacle(feeds, fetches) {
            return Err(Error::Model(obstacle));
        }
        Ok(Plan::new(freeze(&self.tensorflow, feeds, fetches)?, must_pay))
    }

    fn open(&self, plan: Plan, target: Target, context: &CallContext) -> Result<Arc<dyn Callable>> {
        let program = plan.program(target, self.precision)?;
        Ok(Arc::new(Staged::open(program, Some(&self.tensorflow), &self.runtime, context)?))
    }

    /// A plan that moves something, and whose weights fit the executor's memory.
    fn affordable_plan(&self, feeds: &[&str], fetches: &[&str]) -> Result<Plan> {
        // Translating must not be what gets a container killed, unless the user asks for it.
        let is_asked_for = !matches!(self.goal(feeds, fetches), Goal::Faster(_));
        let overhead = self.runtime.overhead_bytes.filter(|_| !is_asked_for).unwrap_or(u64::MAX);
        let limit =
            self.runtime.size(MOST_BYTES_SETTING, memory::most_translated_bytes(overhead))?;
        let plan = self.plan(feeds, fetches, true)?;
        let bytes = plan.weight_bytes();
        match plan.why_nothing_moves() {
            Some(reason) => Err(Error::Model(reason)),
            None if bytes > limit => Err(Error::Model(format!(
                "its weights take {bytes} bytes, and {MOST_BYTES_SETTING} is {limit}; raise that, \
                 or spark.executor.memoryOverhead"
            ))),
            None => Ok(plan),
        }
    }

    /// The translation waits until the model has worked for twice as long as that will take.
    fn goal(&self, feeds: &[&str], fetches: &[&str]) -> Goal {
        match (self.precision, self.engine) {
            (Precision::Int8, _) => Goal::Near,
            (_, EngineChoice::OnnxRuntime) => Goal::Equal,
            _ => {
                let ops = self.tensorflow.outline().walk(feeds, fetches).all_nodes().count();
                let [start, an_op, a_megabyte] = TRANSLATION_SECONDS;
                let seconds = start + an_op * ops as f64 + a_megabyte * (self.bytes >> 20) as f64;
                Goal::Faster(Duration::from_secs_f64(2.0 * seconds))
            }
        }
    }
}

impl Backend for LocalBackend {
    fn explain(&self, feeds: &[&str], fetches: &[&str]) -> Result<String> {
        if self.engine == EngineChoice::TensorFlow {
            return self.tensorflow.explain(feeds, fetches);
        }
        let plan = match self.affordable_plan(feeds, fetches) {
            Err(Error::Model(reason)) => {
                return Ok(format!("TensorFlow runs the whole graph: {reason}."));
            }
            plan => plan?,
        };
        let condition = match self.goal(feeds, fetches) {
            Goal::Faster(wait) => format!(
                "after {:.1} s of scoring, if they give TensorFlow's results and are faster",
                wait.as_secs_f64()
            ),
            Goal::Equal => "if they give TensorFlow's results".to_owned(),
            Goal::Near => "with int8 products".to_owned(),
        };
        Ok(format!("An executor runs these stages, {condition}:\n{}", plan.explain()))
    }

    fn prepare(&self, feeds: &[&str], fetches: &[&str]) -> Result<Arc<dyn Callable>> {
        let (name, goal) = (self.tensorflow.name(), self.goal(feeds, fetches));
        if self.engine == EngineChoice::TensorFlow {
            return self.tensorflow.prepare(feeds, fetches);
        }
        let obstacle = self.obstacle(feeds, fetches);
        if let (Some(reason), Goal::Faster(_)) = (&obstacle, goal) {
            log::info!("{name} stays on TensorFlow: {reason}");
            return self.tensorflow.prepare(feeds, fetches);
        }
        let [feeds, fetches] =
            [feeds, fetches].map(|names| names.iter().map(|name| (*name).to_owned()).collect());
        let engines = Engines { backend: self.clone(), feeds, fetches };
        Ok(Arc::new(Verified::new(name.to_owned(), Box::new(engines), goal)?))
    }

    fn translate(
        &self,
        feeds: &[&str],
        fetches: &[&str],
        target: Target,
        must_pay: bool,
    ) -> Result<Translation> {
        let plan = self.plan(feeds, fetches, must_pay)?;
        let (stages, context) = (plan.describe(), CallContext::detached(Threads::Caller));
        Ok(Translation { stages, callable: self.open(plan, target, &context) })
    }
}

/// One call on either engine.
struct Engines {
    backend: LocalBackend,
    feeds: Vec<String>,
    fetches: Vec<String>,
}

impl Engines {
    fn names(&self) -> [Vec<&str>; 2] {
        [&self.feeds, &self.fetches].map(|names| names.iter().map(String::as_str).collect())
    }
}

impl Contenders for Engines {
    fn reference(&self) -> Result<Arc<dyn Callable>> {
        let [feeds, fetches] = self.names();
        self.backend.tensorflow.prepare(&feeds, &fetches)
    }

    fn candidate(&self, context: &CallContext) -> Result<Arc<dyn Callable>> {
        let [feeds, fetches] = self.names();
        let built = self.backend.open(
            self.backend.affordable_plan(&feeds, &fetches)?,
            host_target(&self.backend.runtime),
            context,
        );
        return_freed_memory();
        built
    }

    fn is_stale(&self) -> bool {
        self.backend.tensorflow.has_changed_state()
    }

    fn release_reference(&self) {
        if self.backend.bytes > RELEASED_ABOVE_BYTES {
            self.backend.tensorflow.release();
        }
        return_freed_memory();
    }
}
