//! Runs a program: its stages in a chain, each on its own engine.

use std::sync::Arc;

use super::gpu::Card;
use super::onnx::OnnxStage;
use super::tensorflow::TensorFlow;
use super::{Answer, CallContext, Callable, Capacity, Engine, Pending, Sharing, Status};
use crate::base::settings::Runtime;
use crate::base::shape::show;
use crate::base::tensor::{Shape, Tensor, show_shape};
use crate::compile::{Code, Precision, Program, Stage};
use crate::{Error, Result};

/// Where ONNX Runtime runs a program's stages.
#[derive(Clone, Copy)]
pub enum Hardware<'a> {
    /// On the callers' threads.
    Cpu(&'a Runtime),
    /// On a card, at the precision that the program was written for.
    Gpu(&'static Card, Precision),
}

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
        hardware: Hardware,
        context: &CallContext,
    ) -> Result<Self> {
        let open = |Stage { code, inputs, outputs }| {
            context.check_cancelled()?;
            let code: Arc<dyn Callable> = match (code, tensorflow) {
                (Code::Onnx(graph), _) => match hardware {
                    Hardware::Cpu(runtime) => Arc::new(OnnxStage::open(graph, runtime)?),
                    Hardware::Gpu(card, precision) => card.stage(graph, precision)?,
                },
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

    /// Runs every stage but the last. If that is on a GPU, it is sent there and not waited for.
    pub fn start(&self, inputs: &[Tensor], context: &CallContext) -> Box<dyn Pending> {
        let last = self.stages.last().and_then(|stage| Some((stage, stage.code.remote()?)));
        let Some((stage, remote)) = last else { return Box::new(self.call(inputs, context)) };
        let send = |slots: Vec<_>| -> Result<Box<dyn Pending>> {
            let pending = remote.send(&read(&slots, &stage.inputs)?, &self.for_stages(context));
            let (outputs, fetches) = (stage.outputs.clone(), self.fetches.clone());
            Ok(Box::new(LastStage { pending, slots, outputs, fetches }))
        };
        let sent = self.run(&self.stages[..self.stages.len() - 1], inputs, context).and_then(send);
        sent.unwrap_or_else(|error| Box::new(Err(error)))
    }

    /// That of its first stage on a GPU.
    pub fn capacity(&self) -> Option<Capacity> {
        self.stages.iter().find_map(|stage| Some(stage.code.remote()?.capacity()))
    }

    /// Between stages, nothing says which axis is the rows.
    fn for_stages<'a>(&self, context: &CallContext<'a>) -> CallContext<'a> {
        let sharing = if self.stages.len() == 1 { context.sharing } else { Sharing::None };
        CallContext { sharing, ..*context }
    }

    /// The slots after `stages`.
    fn run(
        &self,
        stages: &[Stage<Arc<dyn Callable>>],
        inputs: &[Tensor],
        context: &CallContext,
    ) -> Result<Vec<Option<Tensor>>> {
        let (mut slots, context) = (self.slots.clone(), &self.for_stages(context));
        for ((slot, declared), input) in self.feeds.iter().zip(inputs) {
            if !fits(&input.shape, declared) {
                let (found, declared) = (show(&input.shape), show_shape(declared));
                return Err(Error::Failed(format!("an input is {found}, and not {declared}")));
            }
            slots[*slot] = Some(input.clone());
        }
        for (index, stage) in stages.iter().enumerate() {
            if index > 0 {
                context.check_cancelled()?;
            }
            let results = match stage.code.call(&read(&slots, &stage.inputs)?, context) {
                Err(Error::Rejected(reason)) => Err(Error::Failed(reason)),
                other => other,
            };
            write(&mut slots, &stage.outputs, results?);
        }
        Ok(slots)
    }
}

impl Callable for Staged {
    fn call(&self, inputs: &[Tensor], context: &CallContext) -> Result<Vec<Tensor>> {
        read(&self.run(&self.stages, inputs, context)?, &self.fetches)
    }

    fn status(&self) -> Status {
        Status::of(Engine::OnnxRuntime)
    }
}

/// A program that stands in for no other engine, so what it declines is rejected.
pub struct Final(pub Arc<dyn Callable>);

impl Callable for Final {
    fn call(&self, inputs: &[Tensor], context: &CallContext) -> Result<Vec<Tensor>> {
        self.0.call(inputs, context).map_err(|error| match error {
            Error::Failed(cause) => Error::Rejected(cause),
            other => other,
        })
    }

    fn status(&self) -> Status {
        self.0.status()
    }
}

/// A call whose last stage is under way.
struct LastStage {
    pending: Box<dyn Pending>,
    slots: Vec<Option<Tensor>>,
    outputs: Vec<usize>,
    fetches: Vec<usize>,
}

impl Pending for LastStage {
    fn wait(self: Box<Self>, context: &CallContext) -> Result<Answer> {
        let Self { pending, mut slots, outputs, fetches } = *self;
        write(&mut slots, &outputs, pending.wait(context)?.outputs);
        read(&slots, &fetches).map(Answer::from)
    }
}

fn write(slots: &mut [Option<Tensor>], places: &[usize], tensors: Vec<Tensor>) {
    places.iter().zip(tensors).for_each(|(slot, tensor)| slots[*slot] = Some(tensor));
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
