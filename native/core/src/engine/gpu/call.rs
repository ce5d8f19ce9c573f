//! A call of a model on a GPU, with what checks it and what takes the rows that it declines.
//!
//! ```text
//! float16 ─ overflow ─> float32 ─ any other single row ─> the model as a CPU runs it
//! ```

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use once_cell::sync::OnceCell;

use super::card::Card;
use super::choice;
use super::lane::FIRST_CALL_ROWS;
use crate::base::settings::Runtime;
use crate::base::sync::lock;
use crate::base::tensor::{Tensor, first_axis};
use crate::base::widening::Widening;
use crate::compile::Precision;
use crate::compile::onnx::OVERFLOW;
use crate::engine::distance::Distance;
use crate::engine::staged::{Hardware, Staged};
use crate::engine::tensorflow::return_freed_memory;
use crate::engine::{
    Answer, Backend, CallContext, Callable, Capacity, ForGpu, Names, Pending, Remote, Sharing,
    Status,
};
use crate::graph::assumed::Assumed;
use crate::{Error, Result};

/// Past this share of the results' own size, products of ten bits have broken the model.
const MOST_DISTANCE: f64 = 0.05;
/// The rows of each call that are compared with the reference, until there is a verdict.
const TRIED_ROWS: usize = 4;
/// So many calls without the card are worth a warning.
const MANY_DECLINED: usize = 100;

/// A model's call on a card. Clones share everything.
#[derive(Clone)]
pub(crate) struct GpuCall(Arc<Shared>);

struct Shared {
    model: GpuModel,
    names: Names,
    /// The program in the model's precision, made for the first call. `None` if there is none.
    program: OnceCell<Option<Program>>,
    in_floats: OnceCell<Option<Program>>,
    reference: OnceCell<Arc<dyn Callable>>,
    trial: Mutex<Trial>,
    /// The calls that the reference has served in the program's place.
    declined: AtomicUsize,
}

/// What the calls of one model on one card have in common.
#[derive(Clone)]
pub(crate) struct GpuModel {
    /// The model, for messages.
    pub name: String,
    /// The model without the card.
    pub backend: Arc<dyn Backend>,
    pub card: &'static Card,
    pub precision: Precision,
    pub runtime: Arc<Runtime>,
}

struct Program {
    stages: Staged,
    assumed: Vec<Assumed>,
    /// Whether it widens pixels itself.
    takes_bytes: bool,
}

#[derive(Default)]
struct Trial {
    distance: Distance,
    /// Why the program has passed, or why it has not.
    verdict: Option<Result<String, String>>,
}

struct Sent {
    call: GpuCall,
    inputs: Vec<Tensor>,
    sharing: Sharing,
    /// `None` if no program takes such inputs.
    pending: Option<Box<dyn Pending>>,
}

impl GpuCall {
    pub fn new(model: GpuModel, names: Names) -> Self {
        let (program, in_floats, reference, trial, declined) = Default::default();
        Self(Arc::new(Shared { model, names, program, in_floats, reference, trial, declined }))
    }
}

impl Shared {
    fn build(
        &self,
        precision: Precision,
        inputs: &[Tensor],
        context: &CallContext,
    ) -> Result<Option<Program>> {
        let GpuModel { name, backend, card, runtime, .. } = &self.model;
        let open = |ForGpu { program, assumed, tensorflow, takes_bytes }| {
            let hardware = Hardware::Gpu(card, precision);
            let stages = Staged::open(program, tensorflow.as_deref(), hardware, context)?;
            Ok(Program { stages, assumed, takes_bytes })
        };
        let written = backend.for_gpu(&self.names, &self.floats(inputs), precision);
        let built = written.and_then(|written| written.map(open).transpose());
        return_freed_memory();
        match built {
            Err(Error::Model(reason)) if self.reference()?.status().is_on_gpu => {
                log::info!("{name} stays on TensorFlow: {reason}");
                Ok(None)
            }
            Err(Error::Model(reason)) => {
                let reason = format!(
                    "only TensorFlow can run {name}, since {reason}. Install `tensorflow[and-cuda]` \
                     for it, or set spark.tfscore.device=cpu."
                );
                choice::pass_over(runtime, &reason).map(|()| None)
            }
            other => other,
        }
    }

    /// Sends a call to the program in `cell`, which is built if need be.
    fn send(
        &self,
        (cell, precision): (&OnceCell<Option<Program>>, Precision),
        inputs: &[Tensor],
        context: &CallContext,
    ) -> Result<Option<Box<dyn Pending>>> {
        let program = cell.get_or_try_init(|| self.build(precision, inputs, context))?.as_ref();
        let holds = |program: &&Program| Assumed::all_hold(&program.assumed, inputs);
        Ok(program.filter(holds).map(|program| match program.takes_bytes {
            true => program.stages.start(inputs, context),
            false => program.stages.start(&self.floats(inputs), context),
        }))
    }

    fn floats(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        let widened = |(index, input): (usize, &Tensor)| {
            let widening = self.names.widenings.get(index).and_then(Option::as_ref);
            widening.map_or_else(|| input.clone(), |widening| Widening::apply(widening, input))
        };
        inputs.iter().enumerate().map(widened).collect()
    }

    fn reference(&self) -> Result<&Arc<dyn Callable>> {
        let [feeds, fetches] = self.names.both();
        self.reference.get_or_try_init(|| self.model.backend.prepare(&feeds, &fetches))
    }

    /// Runs a call without the card.
    fn call_reference(&self, inputs: &[Tensor], context: &CallContext) -> Result<Answer> {
        let outputs = self.reference()?.call(&self.floats(inputs), context)?;
        let has_program = matches!(self.program.get(), Some(Some(_)));
        if has_program && self.declined.fetch_add(1, Ordering::Relaxed) + 1 == MANY_DECLINED {
            log::warn!(
                "The GPU has left {MANY_DECLINED} calls of {} to a slower engine. At the log level \
                 debug, it says why.",
                self.model.name
            );
        }
        Ok(outputs.into())
    }
}

impl GpuCall {
    /// Until there is a verdict, compares results with the reference's. Fails if they lie too far apart.
    fn check(&self, inputs: &[Tensor], found: &[Tensor], context: &CallContext) -> Result<()> {
        let call = &self.0;
        let rows = first_axis(inputs).unwrap_or(1);
        let is_due = || lock(&call.trial).verdict.is_none();
        if rows > 1 && context.sharing != Sharing::None {
            // In a model that mixes rows, what shared the run would show. So rows are compared alone.
            for row in (0..rows.min(TRIED_ROWS)).take_while(|_| is_due()) {
                let alone = |input: &Tensor| match input.shape.is_empty() {
                    true => input.clone(),
                    false => Tensor { shape: [&[1], &input.shape[1..]].concat(), ..input.row(row) },
                };
                let context =
                    CallContext { sharing: Sharing::None, is_divisible: false, ..*context };
                match self.call(&Vec::from_iter(inputs.iter().map(alone)), &context) {
                    Ok(_) | Err(Error::Rejected(_)) => {}
                    Err(other) => return Err(other),
                }
            }
        } else if is_due() {
            let expected = call.reference()?.call(&call.floats(inputs), context)?;
            let (distance, mut trial) = (Distance::between(&expected, found), lock(&call.trial));
            if trial.verdict.is_none() {
                trial.verdict = trial.distance.add(&distance, MOST_DISTANCE);
                if let Some(Ok(evidence)) = &trial.verdict {
                    log::info!("{} runs on ONNX Runtime, on a GPU: {evidence}", call.model.name);
                }
            }
        }
        let Some(Err(evidence)) = lock(&call.trial).verdict.clone() else { return Ok(()) };
        let cure = match call.model.precision {
            Precision::Float16 => "precision=float16: {}. Leave precision at float32",
            _ => "a GPU's rounding: {}. Set spark.tfscore.device=cpu",
        };
        Err(Error::Model(format!(
            "{} does not survive {}.",
            call.model.name,
            cure.replace("{}", &evidence)
        )))
    }
}

impl Pending for Sent {
    fn wait(self: Box<Self>, context: &CallContext) -> Result<Answer> {
        let Sent { call: owner, inputs, sharing, pending } = *self;
        let call = &owner.0;
        let context = &CallContext { sharing, ..*context };
        let Some(pending) = pending else {
            return call.call_reference(&inputs, context);
        };
        let outcome = match pending.wait(context) {
            Ok(answer) => return owner.check(&inputs, &answer.outputs, context).map(|()| answer),
            Err(Error::Failed(cause)) if cause == OVERFLOW => {
                let again = call.send((&call.in_floats, Precision::Float32), &inputs, context)?;
                again.map_or(Err(Error::Failed(cause)), |pending| pending.wait(context))
            }
            other => other,
        };
        match outcome {
            // Halving finds the row on the card, long before a CPU could score them all.
            Err(Error::Failed(cause)) if context.is_divisible => Err(Error::Rejected(cause)),
            Err(Error::Failed(cause)) => {
                log::debug!("The GPU declines a row: {cause}");
                call.call_reference(&inputs, context)
            }
            other => other,
        }
    }
}

impl Callable for GpuCall {
    fn call(&self, inputs: &[Tensor], context: &CallContext) -> Result<Vec<Tensor>> {
        Ok(self.send(inputs, context).wait(context)?.outputs)
    }

    fn status(&self) -> Status {
        match (self.0.program.get(), self.0.reference.get()) {
            (Some(None), Some(reference)) => reference.status(),
            _ => {
                let distance = lock(&self.0.trial).distance.relative();
                let precision = self.0.model.precision;
                let distance = distance.filter(|_| precision != Precision::Float32);
                Status { distance, ..Status::on_gpu(precision) }
            }
        }
    }

    fn remote(&self) -> Option<&dyn Remote> {
        // With no program, calls run on their tasks' threads and are tuned as any such calls are.
        (!matches!(self.0.program.get(), Some(None))).then_some(self)
    }
}

impl Remote for GpuCall {
    fn send(&self, inputs: &[Tensor], context: &CallContext) -> Box<dyn Pending> {
        match self.0.send((&self.0.program, self.0.model.precision), inputs, context) {
            Ok(pending) => {
                let (call, sharing) = (self.clone(), context.sharing);
                Box::new(Sent { call, inputs: inputs.to_vec(), sharing, pending })
            }
            Err(error) => Box::new(Err(error)),
        }
    }

    fn capacity(&self) -> Capacity {
        let program = self.0.program.get().and_then(Option::as_ref);
        let known = program.and_then(|program| program.stages.capacity());
        known.unwrap_or(Capacity::Gpu { call_rows: FIRST_CALL_ROWS })
    }
}
