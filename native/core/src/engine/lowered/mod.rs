//! A model in int8 or bfloat16, with its float32 self behind it.
//!
//! Three things keep its results close. `choice` leaves in floats the layers that would move them
//! most, `extremes` finds the rows that must run in floats whole, and `watch` compares a sample.

mod call;
mod choice;
mod closeness;
mod extremes;
mod rows;
#[cfg(test)]
mod tests;
mod watch;

use std::sync::Arc;

use self::call::{LoweredCall, Program};
use super::onnx::host_target;
use super::staged::{Hardware, Staged};
use super::tensorflow::return_freed_memory;
use super::{Backend, CallContext, Callable, Explanation, Names, Planned, partly_read};
use crate::base::settings::Runtime;
use crate::base::tensor::Tensor;
use crate::compile::{Plan, Precision};
use crate::{Error, Result};

/// The engines of a model, under a lower precision on a processor.
#[derive(Clone)]
pub(crate) struct LoweredBackend {
    /// The model, for messages.
    pub name: String,
    pub floats: Arc<dyn Backend>,
    pub precision: Precision,
    pub runtime: Arc<Runtime>,
}

impl LoweredBackend {
    /// The program for inputs like these. [`Error::Model`] says why there is none.
    fn program(
        &self,
        names: &Names,
        floats: &dyn Callable,
        inputs: &[Tensor],
        context: &CallContext,
    ) -> Result<Program> {
        let Planned { plan, assumed, tensorflow } = self.floats.plan(names, inputs, true)?;
        let (target, name, precision) = (host_target(&self.runtime), &self.name, self.precision);
        let in_library = precision.in_library();
        let hardware = Hardware::Cpu(&self.runtime);
        let stages = |program| Staged::open(program, tensorflow.as_deref(), hardware, context);
        let open = |plan: Plan| {
            Ok(partly_read::of_program(stages(plan.program(target, in_library)?)?, &names.wanted))
        };
        let (callable, layers) = match plan.lowering(target, precision) {
            Some(all) => {
                let count = all.layers.len();
                let trial = choice::Trial::new(&plan, &assumed, floats, context)?;
                let (callable, chosen) = trial.choose(all, &open)?;
                (callable, format!("{chosen} of the {count} layers that gain from it"))
            }
            None if in_library == precision => {
                (open(plan.clone().with_raw_data())?, "its products".to_owned())
            }
            None => return Err(Error::Model("no layer of it gains on this processor".to_owned())),
        };
        log::info!("{name} runs on ONNX Runtime: it uses {precision} for {layers}");
        let raw_data = Arc::new(stages(plan.program_of_raw_data(target)?)?);
        Ok(Program {
            callable,
            raw_data,
            are_probabilities: plan.are_probabilities(),
            assumed,
            tensorflow,
        })
    }
}

impl Backend for LoweredBackend {
    fn prepare_named(&self, names: &Names) -> Result<Arc<dyn Callable>> {
        let (backend, names) = (self.clone(), names.clone());
        let floats = self.floats.prepare_named(&names)?;
        let build = move |floats: &dyn Callable, inputs: &[Tensor], context: &CallContext| {
            let built = backend.program(&names, floats, inputs, context);
            return_freed_memory();
            built
        };
        Ok(Arc::new(LoweredCall::new(&self.name, self.precision, floats, Box::new(build))))
    }

    fn explain(&self, feeds: &[&str], fetches: &[&str]) -> Result<Explanation> {
        let Explanation { text, engine } = self.floats.explain(feeds, fetches)?;
        let precision = self.precision;
        Ok(engine.because(format!(
            "{text}\nUnder precision={precision}, the layers that gain from it use it from the \
             first row, on ONNX Runtime."
        )))
    }

    fn plan(&self, names: &Names, inputs: &[Tensor], must_pay: bool) -> Result<Planned> {
        self.floats.plan(names, inputs, must_pay)
    }
}
