//! A compiled model: ONNX Runtime from the first row, and TensorFlow, if this machine has it, only
//! for the calls that the program declines.

use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::by_inputs::ByInputs;
use super::onnx::host_target;
use super::staged::{Final, Hardware, Staged};
use super::tensorflow::{
    Config, Export, Library, Rewrites, Setup, TensorFlow, return_freed_memory,
};
use super::verified::compare;
use super::{
    Backend, CallContext, Callable, Engine, EngineChoice, Explanation, Names, Planned, Status,
    Threads, partly_read,
};
use crate::base::names::listed;
use crate::base::settings::Runtime;
use crate::base::shape::show;
use crate::base::tensor::Tensor;
use crate::codec::proto::MetaGraphDef;
use crate::compile::folder::{Folder, Sample, StoredNet};
use crate::compile::{Plan, Precision};
use crate::graph::Graph;
use crate::graph::assumed::Assumed;
use crate::{Error, Result, usage};

/// The engines of a compiled folder.
#[derive(Clone)]
pub(crate) struct CompiledBackend {
    pub folder: Arc<Folder>,
    pub runtime: Arc<Runtime>,
    pub config: Config,
    pub engine: EngineChoice,
}

/// One call of one of the folder's nets.
#[derive(Clone)]
struct Call {
    backend: CompiledBackend,
    net: usize,
    names: Names,
}

impl CompiledBackend {
    fn call(&self, net: usize, names: &Names) -> Call {
        Call { backend: self.clone(), net, names: names.clone() }
    }

    fn stays_on_tensorflow(&self) -> bool {
        self.engine == EngineChoice::TensorFlow
            || self.engine == EngineChoice::Auto && self.config.has_gpu()
    }

    /// Fails unless every net opens, and gives its sample's results.
    pub fn check(&self) -> Result<()> {
        let manifest = self.folder.manifest();
        let (feeds, fetches) = (manifest.inputs.clone(), manifest.outputs.clone());
        let names = Names { feeds, fetches, ..Names::default() };
        (0..self.folder.nets.len()).try_for_each(|net| self.call(net, &names).checked().map(drop))
    }

    /// The folder's names for a call's tensors, if it has them all.
    fn own(&self, names: &Names) -> Result<Names> {
        let (manifest, [feeds, fetches]) = (self.folder.manifest(), names.both());
        if !manifest.covers(&feeds, &fetches) {
            return Err(usage!(
                "{} is compiled, so only its own inputs and outputs can be fed and fetched. To \
                 fetch another tensor, name it in fetch when you compile the original.",
                manifest.shown
            ));
        }
        Ok(names.public())
    }

    fn net_for(&self, names: &Names, inputs: &[Tensor]) -> Result<usize> {
        let [feeds, _] = names.both();
        self.folder.net_for(&feeds, inputs).ok_or_else(|| {
            let described = |net: &StoredNet| {
                let inputs = self.folder.manifest().inputs.iter();
                let parts = inputs.filter_map(|name| match net.assumed(name) {
                    Assumed::Nothing => None,
                    Assumed::Rank(rank) => Some(format!("'{name}' of rank {rank}")),
                    Assumed::Value(value) => Some(match value.floats() {
                        Some([number]) => format!("'{name}' as constant({number:?})"),
                        _ => format!("'{name}' as constant(false)"),
                    }),
                });
                parts.collect::<Vec<_>>().join(" with ")
            };
            usage!(
                "{} was compiled for {}, and these inputs, of the shapes {}, are otherwise. Feed \
                 it those, or score with the original model and TensorFlow.",
                self.folder.manifest().shown,
                self.folder.nets.iter().map(described).collect::<Vec<_>>().join(", or "),
                listed(inputs.iter().map(|input| show(&input.shape)))
            )
        })
    }
}

impl Call {
    fn plan(&self) -> Result<Plan> {
        let [feeds, fetches] = self.names.both();
        let mut net = self.backend.folder.net(self.net, &feeds, &fetches)?;
        net.want(&self.names.wanted);
        Ok(Plan::new(net, false))
    }

    fn program(&self, context: &CallContext) -> Result<Arc<dyn Callable>> {
        let runtime = &self.backend.runtime;
        let program = self.plan()?.program(host_target(runtime), Precision::Float32)?;
        return_freed_memory();
        let opened = Staged::open(program, None, Hardware::Cpu(runtime), context);
        return_freed_memory();
        Ok(partly_read::of_program(opened?, &self.names.wanted))
    }

    /// The program, once it has given TensorFlow's results for the sample.
    fn checked(&self) -> Result<Arc<dyn Callable>> {
        let ([feeds, fetches], context) =
            (self.names.both(), CallContext::detached(Threads::Caller));
        let folder = &self.backend.folder;
        // The sample was not scored with defaults, so it needs a program that takes those inputs.
        let unfed = folder.manifest().inputs.iter().filter(|name| !self.names.feeds.contains(name));
        let mut whole = self.clone();
        whole.names.feeds.extend(unfed.filter(|at| folder.nets[self.net].has_default(at)).cloned());
        if whole.names != self.names {
            drop(whole.checked()?);
            return self.program(&context);
        }
        let Sample { inputs, mut outputs } = folder.sample(self.net, &feeds, &fetches)?;
        partly_read::clear_others(&self.names.wanted, &mut outputs, &inputs);
        let program = self.program(&context)?;
        let found = program.call(&inputs, &context).map_err(|error| error.to_string());
        found.and_then(|found| compare(&outputs, &found)).map_err(Error::Model)?;
        Ok(program)
    }

    fn in_tensorflow(&self) -> Result<Arc<dyn Callable>> {
        let mut config = self.backend.config.clone();
        config.rewrites = Rewrites::for_stored(self.outline());
        let library = Library::get(&self.backend.runtime)?;
        let [feeds, fetches] = self.names.both();
        let model = TensorFlow::open(library, config, Box::new(self.clone()))?;
        Ok(partly_read::of_model(model.prepare(&feeds, &fetches)?, &self.names.wanted))
    }

    fn on_onnx_runtime(&self) -> Result<Arc<dyn Callable>> {
        if !self.backend.folder.is_compiled() {
            let context = CallContext::detached(Threads::Caller);
            return Ok(Arc::new(Final(self.program(&context)?)));
        }
        let name = &self.backend.folder.manifest().shown;
        match self.checked() {
            Ok(program) => {
                log::info!(
                    "{name} runs on ONNX Runtime: it is compiled, and gave its sample's results"
                );
                Ok(Arc::new(Trusted { program, call: self.clone(), tensorflow: OnceCell::new() }))
            }
            Err(Error::Model(reason)) => {
                let instead = self.in_tensorflow().map_err(|missing| {
                    Error::Model(format!(
                        "The compiled model {name} cannot run on ONNX Runtime here: {reason}. \
                         TensorFlow could run it instead. {missing}"
                    ))
                })?;
                log::warn!("{name} stays on TensorFlow: {reason}");
                Ok(instead)
            }
            Err(other) => Err(other),
        }
    }

    fn open(self) -> Result<Arc<dyn Callable>> {
        if self.backend.stays_on_tensorflow() {
            self.in_tensorflow()
        } else {
            self.on_onnx_runtime()
        }
    }
}

impl Export for Call {
    fn name(&self) -> &str {
        &self.backend.folder.manifest().shown
    }

    fn outline(&self) -> &Graph {
        &self.backend.folder.nets[self.net].graph
    }

    fn read(&self) -> Result<(MetaGraphDef, Setup)> {
        let meta = self.backend.folder.meta_graph(self.net)?;
        let setup = Setup::new(&meta, None, std::iter::empty());
        Ok((meta, setup))
    }

    /// Reading compares each file with its checksum.
    fn verify(&self) -> Result<()> {
        Ok(())
    }
}

/// A program that has passed its sample.
struct Trusted {
    program: Arc<dyn Callable>,
    call: Call,
    /// `None` once it is known that this machine has none.
    tensorflow: OnceCell<Option<Arc<dyn Callable>>>,
}

impl Callable for Trusted {
    fn call(&self, inputs: &[Tensor], context: &CallContext) -> Result<Vec<Tensor>> {
        let cause = match self.program.call(inputs, context) {
            Err(Error::Failed(cause)) => cause,
            result => return result,
        };
        let open = || match Library::get(&self.call.backend.runtime) {
            Ok(_) => self.call.in_tensorflow().map(Some),
            Err(_) => Ok(None),
        };
        match self.tensorflow.get_or_try_init(open)? {
            Some(tensorflow) => tensorflow.call(inputs, context),
            None => Err(Error::Rejected(format!(
                "{cause}. A compiled model leaves such a row to TensorFlow, which this machine \
                 does not have; mend the row, or install TensorFlow"
            ))),
        }
    }

    fn status(&self) -> Status {
        self.program.status()
    }
}

impl Backend for CompiledBackend {
    fn explain(&self, feeds: &[&str], fetches: &[&str]) -> Result<Explanation> {
        if self.stays_on_tensorflow() {
            return Ok(
                Engine::TensorFlow.because("TensorFlow runs the whole graph, as it was compiled.")
            );
        }
        let stages = self.call(0, &Names::new(feeds, fetches).public()).plan()?.explain();
        Ok(Engine::OnnxRuntime.because(format!(
            "An executor runs these stages from the first row, with no TensorFlow:\n{stages}"
        )))
    }

    fn prepare_named(&self, names: &Names) -> Result<Arc<dyn Callable>> {
        let names = self.own(names)?;
        if !self.folder.has_assumptions() {
            return self.call(0, &names).open();
        }
        let (backend, same) = (self.clone(), (self.clone(), names.clone()));
        let kind_of = move |inputs: &[Tensor]| same.0.net_for(&same.1, inputs);
        Ok(Arc::new(ByInputs::new(kind_of, move |net| backend.call(*net, &names).open())))
    }

    fn plan(&self, names: &Names, inputs: &[Tensor], _: bool) -> Result<Planned> {
        let names = self.own(names)?;
        let net = if self.folder.has_assumptions() { self.net_for(&names, inputs)? } else { 0 };
        let assumed = names.feeds.iter().map(|feed| self.folder.nets[net].assumed(feed)).collect();
        Ok(Planned { plan: self.call(net, &names).plan()?, assumed, tensorflow: None })
    }
}
