//! Ops in a row, which hand tensors on through numbered slots.

use std::borrow::Cow;
use std::collections::HashSet;

use super::{Op, Outcome};
use crate::base::tensor::Tensor;

/// An op, and the slots that it reads and writes.
pub struct Step {
    pub op: Op,
    /// The model's node, for messages.
    pub place: String,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

/// A stage of our own ops.
pub struct Routine {
    /// The constant that each slot holds, if any.
    slots: Vec<Option<Tensor>>,
    inputs: Vec<usize>,
    /// Each with the slots that nothing reads after it.
    steps: Vec<(Step, Vec<usize>)>,
    outputs: Vec<usize>,
}

impl Routine {
    pub fn new(
        slots: Vec<Option<Tensor>>,
        inputs: Vec<usize>,
        steps: Vec<Step>,
        outputs: Vec<usize>,
    ) -> Self {
        let mut read_later: HashSet<usize> = outputs.iter().copied().collect();
        let with_last_reads = |step: Step| {
            let last = step.inputs.iter().copied().filter(|at| read_later.insert(*at)).collect();
            (step, last)
        };
        let mut steps: Vec<_> = steps.into_iter().rev().map(with_last_reads).collect();
        steps.reverse();
        Self { slots, inputs, steps, outputs }
    }

    /// Its outputs, or the cause and the place of a refusal.
    pub fn run(&self, inputs: &[Tensor]) -> Outcome<Vec<Tensor>> {
        let mut slots: Vec<_> =
            self.slots.iter().map(|at| at.as_ref().map(Cow::Borrowed)).collect();
        for (slot, input) in self.inputs.iter().zip(inputs) {
            slots[*slot] = Some(Cow::Borrowed(input));
        }
        for (step, last_reads) in &self.steps {
            let results = step.op.run(&read(&slots, &step.inputs)?);
            let results = results.map_err(|cause| format!("{cause} at {}", step.place))?;
            for (slot, result) in step.outputs.iter().zip(results) {
                slots[*slot] = Some(Cow::Owned(result));
            }
            last_reads.iter().for_each(|slot| slots[*slot] = None);
        }
        Ok(read(&slots, &self.outputs)?.into_iter().cloned().collect())
    }
}

fn read<'a>(slots: &'a [Option<Cow<Tensor>>], wanted: &[usize]) -> Outcome<Vec<&'a Tensor>> {
    let tensors: Option<_> = wanted.iter().map(|slot| slots[*slot].as_deref()).collect();
    tensors.ok_or_else(|| "an op lacks an input".to_owned())
}
