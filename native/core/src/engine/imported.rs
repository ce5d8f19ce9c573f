//! An ONNX model, which ONNX Runtime runs from its first row.

use std::sync::Arc;

use bytes::Bytes;

use super::onnx::host_target;
use super::staged::{Final, Hardware, Staged};
use super::tensorflow::return_freed_memory;
use super::{Backend, CallContext, Callable, Engine, Explanation, ForGpu, Names, Threads};
use crate::base::names::counted;
use crate::base::settings::Runtime;
use crate::base::tensor::Tensor;
use crate::compile::folder::Folder;
use crate::compile::imported::{Imported, Range};
use crate::compile::{Plan, Precision, Program, Target};
use crate::{Error, Result};

/// The files of a model. They are read for each program, so that no copy of the weights is kept.
pub(crate) trait OnnxFiles: Send + Sync {
    fn parse(&self) -> Result<Imported>;
    fn read(&self, range: &Range) -> Result<Bytes>;
    /// Fails unless they are still those that were pinned.
    fn verify(&self) -> Result<()>;
}

/// A net that makes one more output of the model's own tensors.
pub(crate) struct Sequel {
    pub net: Folder,
    /// Each of its inputs, and the model's input or output that it takes.
    pub links: [(String, String); 2],
}

pub(crate) struct ImportedBackend {
    /// The model, for messages.
    pub name: String,
    pub files: Box<dyn OnnxFiles>,
    pub sequel: Option<Sequel>,
    pub runtime: Arc<Runtime>,
}

impl ImportedBackend {
    fn program(&self, model: Imported, names: &Names, target: Target) -> Result<Program> {
        let [feeds, fetches] = names.both();
        let own = |fetches: &[&str]| {
            let program = model.program([&feeds, fetches], target, &|range| self.files.read(range));
            self.files.verify().and(program)
        };
        let sequel =
            self.sequel.as_ref().map(|sequel| (sequel, &*sequel.net.manifest().outputs[0]));
        let Some((sequel, last)) = sequel.filter(|(_, last)| fetches.contains(last)) else {
            return own(&fetches);
        };
        let [(tokens, of_model), (mask, fed)] = &sequel.links;
        let mut first = own(&Vec::from_iter(
            fetches.iter().map(|at| if *at == last { of_model } else { *at }),
        ))?;
        let plan = Plan::new(sequel.net.net(0, &[tokens, mask], &[last])?, false);
        let plan = if target == Target::Cuda { plan.for_cuda(&[]) } else { plan };
        let places = || (0..fetches.len()).filter(|place| fetches[*place] == last);
        let mask = feeds.iter().position(|feed| feed == fed).map(|place| first.feeds[place].0);
        let given = Vec::from_iter(places().take(1).map(|place| first.fetches[place]).chain(mask));
        let result = first.append(plan.program(target, Precision::Float32)?, &given)[0];
        places().for_each(|place| first.fetches[place] = result);
        Ok(first)
    }

    fn parse(&self) -> Result<Imported> {
        self.files.parse().or_else(|error| self.files.verify().and(Err(error)))
    }
}

impl Backend for ImportedBackend {
    fn prepare_named(&self, names: &Names) -> Result<Arc<dyn Callable>> {
        let program = self.program(self.parse()?, names, host_target(&self.runtime))?;
        return_freed_memory();
        let context = CallContext::detached(Threads::Caller);
        let opened = Staged::open(program, None, Hardware::Cpu(&self.runtime), &context);
        return_freed_memory();
        match opened {
            Err(Error::Model(reason)) => Err(Error::Model(format!(
                "{}: {}. If the file is whole, export it again with standard ops, and an \
                 opset of at most 25.",
                self.name,
                reason.trim_end_matches('.')
            ))),
            opened => Ok(Arc::new(Final(Arc::new(opened?)))),
        }
    }

    fn explain(&self, _: &[&str], _: &[&str]) -> Result<Explanation> {
        let ops = counted(self.parse()?.ops(Target::PORTABLE));
        Ok(Engine::OnnxRuntime.because(format!("ONNX Runtime runs the file's own graph: {ops}")))
    }

    fn for_gpu(&self, names: &Names, _: &[Tensor], _: Precision) -> Result<Option<ForGpu>> {
        let model = self.parse()?;
        if let Some(reason) = model.why_not_for_cuda() {
            log::info!("{} stays on the CPU: {reason}", self.name);
            return Ok(None);
        }
        let program = self.program(model, names, Target::Cuda)?;
        Ok(Some(ForGpu { program, assumed: Vec::new(), tensorflow: None, takes_bytes: false }))
    }
}

#[cfg(test)]
mod tests;
