//! Runs a program: its stages in a chain, each on its own engine.

use std::sync::Arc;

use super::onnx::OnnxStage;
use super::tensorflow::TensorFlow;
use super::{CallContext, Callable, Engine, Status};
use crate::base::settings::Runtime;
use crate::base::shape::show;
use crate::base::tensor::{Shape, Tensor, show_shape};
use crate::compile::{Code, Program, Stage};
use crate::{Error, Result};

/// An open [`Program`]. It stands in for a model, so it declines a call and never rejects a row.
pub struct Staged {
    feeds: Vec<(usize, Shape)>,
    slots: Vec<Option<Tensor>>,
    stages: Vec<Stage<Arc<dyn Callable>>>,
    fetches: Vec<usize>,
}

impl Staged {
    /// `tensorflow` has the model's variables and tables, for the stages that are not translated.
    pub fn open(
        program: Program,
        tensorflow: Option<&TensorFlow>,
        runtime: &Runtime,
        context: &CallContext,
    ) -> Result<Self> {
        let open = |Stage { code, inputs, outputs }| {
            context.check_cancelled()?;
            let code: Arc<dyn Callable> = match (code, tensorflow) {
                (Code::Onnx(graph), _) => Arc::new(OnnxStage::open(graph, runtime)?),
                (Code::Kernels(routine), _) => Arc::new(routine),
                (Code::TensorFlow(part), Some(tensorflow)) => tensorflow.prepare_part(part)?,
                (Code::TensorFlow(_), None) => {
                    return Err(Error::Model("a part of it needs TensorFlow".to_owned()));
                }
            };
            Ok(Stage { code, inputs, outputs })
        };
        let Program { feeds, slots, stages, fetches } = program;
        let stages = stages.into_iter().map(open).collect::<Result<_>>()?;
        Ok(Self { feeds, slots, stages, fetches })
    }
}

impl Callable for Staged {
    fn call(&self, inputs: &[Tensor], context: &CallContext) -> Result<Vec<Tensor>> {
        let mut slots = self.slots.clone();
        for ((slot, declared), input) in self.feeds.iter().zip(inputs) {
            if !fits(&input.shape, declared) {
                let (found, declared) = (show(&input.shape), show_shape(declared));
                return Err(Error::Failed(format!("an input is {found}, and not {declared}")));
            }
            slots[*slot] = Some(input.clone());
        }
        for (index, stage) in self.stages.iter().enumerate() {
            if index > 0 {
                context.check_cancelled()?;
            }
            let results = match stage.code.call(&read(&slots, &stage.inputs)?, context) {
                Err(Error::Rejected(reason)) => Err(Error::Failed(reason)),
                other => other,
            };
            stage.outputs.iter().zip(results?).for_each(|(slot, value)| slots[*slot] = Some(value));
        }
        read(&slots, &self.fetches)
    }

    fn status(&self) -> Status {
        Status::of(Engine::OnnxRuntime)
    }
}

fn read(slots: &[Option<Tensor>], wanted: &[usize]) -> Result<Vec<Tensor>> {
    let tensors: Option<_> = wanted.iter().map(|slot| slots[*slot].clone()).collect();
    tensors.ok_or_else(|| Error::Failed("a stage lacks an input".to_owned()))
}

fn fits(shape: &[usize], declared: &Shape) -> bool {
    declared.as_ref().is_none_or(|declared| {
        let mut sizes = declared.iter().zip(shape);
        declared.len() == shape.len()
            && sizes.all(|(wanted, size)| wanted.is_none_or(|n| n == *size))
    })
}
