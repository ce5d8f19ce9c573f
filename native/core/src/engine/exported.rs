//! An exported model: TensorFlow, and for each call a translation that may take its place.

use std::sync::Arc;
use std::time::Duration;

use super::by_inputs::ByInputs;
use super::onnx::host_target;
use super::staged::{Hardware, Staged};
use super::tensorflow::{TensorFlow, freeze, return_freed_memory};
use super::verified::{Contenders, Goal, Verified};
use super::{
    Backend, CallContext, Callable, Engine, EngineChoice, Explanation, Names, Planned, partly_read,
};
use crate::base::memory;
use crate::base::settings::Runtime;
use crate::base::tensor::Tensor;
use crate::compile::folder::Folder;
use crate::compile::{Plan, Precision};
use crate::graph::assumed::{self, Assumed};
use crate::graph::purity::Effect;
use crate::{Error, Result};

/// A smaller model stays loaded beside its translation, so that a bad row needs no files.
const RELEASED_ABOVE_BYTES: u64 = 16 << 20;
/// TensorFlow hands out only copies of a variable that it has gathered from. Embedding tables past
/// this total stay with it, so that they are not held twice.
const MOST_TABLE_BYTES: usize = 128 << 20;
/// What a translation takes: so much to start, for each op, and for each megabyte.
const TRANSLATION_SECONDS: [f64; 3] = [0.1, 2e-4, 8e-3];

/// The engines of a model that TensorFlow has loaded.
#[derive(Clone)]
pub(crate) struct ExportedBackend {
    pub tensorflow: Arc<TensorFlow>,
    /// What the driver has compiled of it, if that takes any inputs.
    pub compiled: Option<Arc<Folder>>,
    pub runtime: Arc<Runtime>,
    pub engine: EngineChoice,
    /// The size of the model's files.
    pub bytes: u64,
}

/// One call of the model, on either engine.
struct Call {
    backend: ExportedBackend,
    names: Names,
    assumed: Vec<Assumed>,
}

impl ExportedBackend {
    fn call(&self, names: Names, assumed: &[Assumed]) -> Call {
        Call { backend: self.clone(), names, assumed: assumed.to_vec() }
    }

    /// The call for inputs of the likeliest ranks, when none is at hand.
    fn likeliest_call(&self, feeds: &[&str], fetches: &[&str]) -> Call {
        let choices = assumed::choices(self.tensorflow.outline(), feeds, fetches);
        let firsts: Vec<_> = choices.into_iter().map(|mut all| all.remove(0)).collect();
        self.call(Names::new(feeds, fetches), &firsts)
    }
}

impl Call {
    fn compiled(&self) -> Option<&Folder> {
        let [feeds, fetches] = self.names.both();
        self.backend.compiled.as_deref().filter(|at| at.manifest().covers(&feeds, &fetches))
    }

    /// Why it is sure to stay on TensorFlow.
    fn obstacle(&self) -> Option<String> {
        let has_gpu = self.backend.tensorflow.config.has_gpu();
        has_gpu.then(|| "the task has a GPU".to_owned()).or_else(|| self.changes_state())
    }

    fn changes_state(&self) -> Option<String> {
        let (tensorflow, [feeds, fetches]) = (&self.backend.tensorflow, self.names.both());
        let effect = tensorflow.outline().walk(&feeds, &fetches).effect();
        effect.filter(Effect::changes_state).map(|effect| format!("it {effect}"))
    }

    fn plan(&self, must_pay: bool) -> Result<Plan> {
        if let Some(obstacle) = self.changes_state() {
            return Err(Error::Model(obstacle));
        }
        let tensorflow = &self.backend.tensorflow;
        let mut net = match self.compiled() {
            Some(folder) => {
                let public = self.names.public();
                let [feeds, fetches] = public.both();
                folder.net(0, &feeds, &fetches)?
            }
            None => {
                let [feeds, fetches] = self.names.both();
                freeze(tensorflow, &feeds, &fetches, &self.assumed, MOST_TABLE_BYTES)?
            }
        };
        net.want(&self.names.wanted);
        Ok(Plan::new(net, must_pay))
    }

    /// A plan that moves something, and whose weights fit the executor's memory.
    fn affordable_plan(&self) -> Result<Plan> {
        if let Some(obstacle) = self.obstacle() {
            return Err(Error::Model(obstacle));
        }
        // Translating must not be what gets a container killed, unless the user asks for it.
        let (runtime, is_asked_for) =
            (&self.backend.runtime, !matches!(self.goal(), Goal::Faster(_)));
        let overhead = runtime.overhead_bytes.filter(|_| !is_asked_for).unwrap_or(u64::MAX);
        let limit =
            runtime.size(memory::MOST_BYTES_SETTING, memory::most_translated_bytes(overhead))?;
        let plan = self.plan(true)?;
        let bytes = plan.weight_bytes();
        match plan.why_nothing_moves() {
            Some(reason) => Err(Error::Model(reason)),
            None if bytes > limit => Err(Error::Model(format!(
                "its weights take {bytes} bytes, and {} is {limit}; raise that, or \
                 spark.executor.memoryOverhead",
                memory::MOST_BYTES_SETTING
            ))),
            None => Ok(plan),
        }
    }

    fn open(&self, plan: Plan, context: &CallContext) -> Result<Arc<dyn Callable>> {
        let ExportedBackend { tensorflow, runtime, .. } = &self.backend;
        let program = plan.program(host_target(runtime), Precision::Float32)?;
        let staged = Staged::open(program, Some(tensorflow), Hardware::Cpu(runtime), context)?;
        Ok(partly_read::of_program(staged, &self.names.wanted))
    }

    /// The translation waits until the model has worked for twice as long as that will take.
    fn goal(&self) -> Goal {
        let (backend, [feeds, fetches]) = (&self.backend, self.names.both());
        match backend.engine {
            EngineChoice::OnnxRuntime => Goal::Equal,
            _ if self.compiled().is_some() => Goal::Faster(Duration::ZERO),
            _ => {
                let ops = backend.tensorflow.outline().walk(&feeds, &fetches).all_nodes().count();
                let [start, an_op, a_megabyte] = TRANSLATION_SECONDS;
                let seconds =
                    start + an_op * ops as f64 + a_megabyte * (backend.bytes >> 20) as f64;
                Goal::Faster(Duration::from_secs_f64(2.0 * seconds))
            }
        }
    }

    fn verified(self) -> Result<Arc<dyn Callable>> {
        let (name, goal) = (self.backend.tensorflow.name().to_owned(), self.goal());
        if let (Some(reason), Goal::Faster(_)) = (self.obstacle(), goal) {
            log::info!("{name} stays on TensorFlow: {reason}");
            return self.reference();
        }
        Ok(Arc::new(Verified::new(name, Box::new(self), goal)?))
    }
}

impl Contenders for Call {
    fn reference(&self) -> Result<Arc<dyn Callable>> {
        let [feeds, fetches] = self.names.both();
        Ok(partly_read::of_model(
            self.backend.tensorflow.prepare(&feeds, &fetches)?,
            &self.names.wanted,
        ))
    }

    fn candidate(&self, context: &CallContext) -> Result<Arc<dyn Callable>> {
        let built = self.open(self.affordable_plan()?, context);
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

impl Backend for ExportedBackend {
    fn explain(&self, feeds: &[&str], fetches: &[&str]) -> Result<Explanation> {
        if self.engine == EngineChoice::TensorFlow {
            return self.tensorflow.explain(feeds, fetches);
        }
        let call = self.likeliest_call(feeds, fetches);
        let plan = match call.affordable_plan() {
            Err(Error::Model(reason)) => {
                return Ok(Engine::TensorFlow
                    .because(format!("TensorFlow runs the whole graph: {reason}.")));
            }
            plan => plan?,
        };
        let condition = match call.goal() {
            Goal::Faster(wait) => format!(
                "after {:.1} s of scoring, if they give TensorFlow's results and are faster",
                wait.as_secs_f64()
            ),
            Goal::Equal => "if they give TensorFlow's results".to_owned(),
        };
        let compiles = match plan.untranslated() {
            None => {
                "\nNo stage needs TensorFlow, so on a cluster the driver compiles it in advance."
            }
            Some(_) => "",
        };
        let text =
            format!("An executor runs these stages, {condition}:\n{}{compiles}", plan.explain());
        Ok(Engine::OnnxRuntime.because(text))
    }

    fn prepare_named(&self, names: &Names) -> Result<Arc<dyn Callable>> {
        let [feeds, fetches] = &names.both();
        if self.engine == EngineChoice::TensorFlow {
            return self.tensorflow.prepare(feeds, fetches);
        }
        let choices = assumed::choices(self.tensorflow.outline(), feeds, fetches);
        let (backend, names) = (self.clone(), names.clone());
        if choices.iter().all(|all| *all == [Assumed::Nothing]) {
            return backend.call(names, &[]).verified();
        }
        let kind_of = move |inputs: &[Tensor]| Ok(fitting(&choices, inputs));
        let open = move |assumed: &Vec<Assumed>| backend.call(names.clone(), assumed).verified();
        Ok(Arc::new(ByInputs::new(kind_of, open)))
    }

    fn plan(&self, names: &Names, inputs: &[Tensor], must_pay: bool) -> Result<Planned> {
        let [feeds, fetches] = names.both();
        let assumed =
            fitting(&assumed::choices(self.tensorflow.outline(), &feeds, &fetches), inputs);
        let plan = self.call(names.clone(), &assumed).plan(must_pay)?;
        Ok(Planned { plan, assumed, tensorflow: Some(Arc::clone(&self.tensorflow)) })
    }
}

/// For each input, the first of its `choices` that holds.
fn fitting(choices: &[Vec<Assumed>], inputs: &[Tensor]) -> Vec<Assumed> {
    let first = |(all, input): (&Vec<Assumed>, _)| {
        all.iter().find(|one| one.holds(input)).cloned().unwrap_or(Assumed::Nothing)
    };
    choices.iter().zip(inputs).map(first).collect()
}
