//! Refuses a model whose results change when the same rows run twice.
//!
//! A graph shows only that they may: dropout can have a rate of zero, and a counter can go unread.

use std::time::Instant;

use super::calls::Calls;
use crate::base::rounding::difference_by_row;
use crate::base::tensor::Tensor;
use crate::engine::Threads;
use crate::score::evidence::Lone;
use crate::{Error, Result, usage};

/// A GPU's sums come in any order, and a server's replicas may have different CPUs.
const UNORDERED_ROUNDING: f64 = 30.0;
/// How often a served model, which shows no graph, is given one row again.
const SERVED_REPEATS: usize = 12;

/// A call that can be made again.
pub(super) struct Recorded {
    inputs: Vec<Tensor>,
    threads: Threads,
    /// The tensors of each fetch.
    outputs: Vec<Vec<Tensor>>,
}

impl Calls<'_> {
    /// If the graph may be random and it is time, makes a call again.
    pub fn check_repeats(&mut self, inputs: Vec<Tensor>, outputs: &[Vec<Tensor>]) -> Result<()> {
        if self.scoring.effects.is_none() || !self.scoring.deterministic {
            return Ok(());
        }
        self.refuse_if_changed()?;
        let call = Recorded { inputs, threads: self.threads, outputs: outputs.to_vec() };
        let (first_call, mut passed) = (&self.loaded.first_call, 0);
        while self.learned().evidence.needs_repeat(passed)
            || passed == 0 && first_call.get().is_none()
        {
            self.repeat(&call)?;
            passed += 1;
        }
        // State that moves slowly shows only against a much earlier call.
        match first_call.set(call).err().and(first_call.get()) {
            Some(first) if passed > 0 => self.repeat(first),
            _ => Ok(()),
        }
    }

    /// Gives a served model a good `row` several times, unless that has been done.
    pub fn check_served_repeats(&mut self, row: usize) -> Result<()> {
        if self.loaded.remote().is_none() || !self.scoring.deterministic {
            return Ok(());
        }
        self.refuse_if_changed()?;
        if self.learned().evidence.repeats.passed >= SERVED_REPEATS {
            return Ok(());
        }
        let copies = if self.learned().evidence.lone == Lone::Doubled { 2 } else { 1 };
        let inputs = self.fed.tensors(&self.filled(&vec![row; copies]));
        let outputs = match self.run_model(&inputs, false) {
            Err(Error::Rejected(_)) => return Ok(()),
            outputs => outputs?,
        };
        let call = Recorded { inputs, threads: self.threads, outputs };
        (0..SERVED_REPEATS).try_for_each(|_| self.repeat(&call))
    }

    fn repeat(&mut self, call: &Recorded) -> Result<()> {
        let (start, callable) = (Instant::now(), &self.loaded.prepared.callable);
        let is_unordered = callable.remote().is_some() || callable.status().is_on_gpu;
        let allowed = if is_unordered { UNORDERED_ROUNDING } else { 1.0 };
        let differs = |(a, b): (&Tensor, &Tensor)| a != b && difference_by_row(a, b) > allowed;

        let threads = std::mem::replace(&mut self.threads, call.threads);
        let again = self.run_model(&call.inputs, false);
        self.threads = threads;
        let changed = match again {
            Ok(again) => {
                call.outputs.iter().zip(&again).position(|(a, b)| a.iter().zip(b).any(differs))
            }
            Err(Error::Rejected(_)) => Some(0),
            Err(other) => return Err(other),
        };
        self.checking += start.elapsed();
        {
            let repeats = &mut self.learned().evidence.repeats;
            repeats.time += start.elapsed();
            match changed {
                Some(fetch) => repeats.changed = Some(self.scoring.fetches[fetch].port.key.clone()),
                None => repeats.passed += 1,
            }
        }
        self.refuse_if_changed()
    }

    fn refuse_if_changed(&self) -> Result<()> {
        let Some(key) = self.learned().evidence.repeats.changed.clone() else { return Ok(()) };
        let effects = self.scoring.effects.as_deref().unwrap_or("is random or changes state");
        Err(usage!(
            "The output '{key}' changed when the same rows ran twice: the model {effects}. If that \
             is dropout or augmentation, export the model with training=False, as \
             tfscore.from_keras does unless the model's own code says otherwise. If it is intended, load the model with allow_random=true."
        ))
    }
}
