//! Callables in a chain, as when TensorFlow decodes an image and ONNX Runtime runs the network.

use std::sync::Arc;

use super::{CallContext, Callable, Engine, Status};
use crate::base::shape::show;
use crate::base::tensor::{Shape, Tensor, show_shape};
use crate::{Error, Result};

/// A callable, and the slots of the tensors that it reads and writes.
pub struct Stage {
    pub callable: Arc<dyn Callable>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

/// Stands in for a model, so it never rejects a row: the model decides any call that fails here.
pub struct Staged {
    /// The slot of each feed, and the shape that the stages were made for.
    pub feeds: Vec<(usize, Shape)>,
    /// What each slot holds as a call starts.
    pub slots: Vec<Option<Tensor>>,
    pub stages: Vec<Stage>,
    pub fetches: Vec<usize>,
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
            let results = match stage.callable.call(&read(&slots, &stage.inputs)?, context) {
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
