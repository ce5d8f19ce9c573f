//! One call under a lower precision: which of its rows run in floats, and which are compared.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use once_cell::sync::OnceCell;

use super::super::tensorflow::TensorFlow;
use super::super::{CallContext, Callable, Sharing, Status};
use super::extremes;
use super::rows::{joined, other_than, take};
use super::watch::Watch;
use crate::base::rounding::Rounding;
use crate::base::sync::lock;
use crate::base::tensor::{Tensor, first_axis};
use crate::compile::Precision;
use crate::graph::assumed::Assumed;
use crate::{Error, Result};

/// After a call with an extreme row in so many, the next looks for them before it runs.
const ROWS_AN_EXTREME: usize = 8;

/// What runs in the lower precision.
pub struct Program {
    /// It gives the fetches, and then the raw data.
    pub callable: Arc<dyn Callable>,
    /// It gives only the raw data.
    pub raw_data: Arc<dyn Callable>,
    /// For each fetch, whether a sigmoid or a softmax makes it.
    pub are_probabilities: Vec<bool>,
    pub assumed: Vec<Assumed>,
    /// The model whose weights it took, which a call may change.
    pub tensorflow: Option<Arc<TensorFlow>>,
}

/// Is given the model in floats, and the first inputs. [`Error::Model`] says why there is no program.
pub type Build = dyn Fn(&dyn Callable, &[Tensor], &CallContext) -> Result<Program> + Send + Sync;

/// What all tasks have in common.
struct Shared {
    name: String,
    precision: Precision,
    floats: Arc<dyn Callable>,
    build: Box<Build>,
    program: OnceCell<Option<Program>>,
    /// The most rows that one task has compared.
    compared: AtomicUsize,
    /// Whether a task has failed. Its retry must not slip through.
    has_failed: AtomicBool,
}

/// One task's calls.
pub struct LoweredCall {
    shared: Arc<Shared>,
    watch: Mutex<Watch>,
    rows_in_floats: AtomicUsize,
    expects_extremes: AtomicBool,
}

impl LoweredCall {
    pub fn new(
        name: &str,
        precision: Precision,
        floats: Arc<dyn Callable>,
        build: Box<Build>,
    ) -> Self {
        let (name, (program, compared, has_failed)) = (name.to_owned(), Default::default());
        Self::of(Arc::new(Shared { name, precision, floats, build, program, compared, has_failed }))
    }

    fn of(shared: Arc<Shared>) -> Self {
        let watch = Mutex::new(Watch::new(
            shared.compared.load(Relaxed) == 0,
            shared.has_failed.load(Relaxed),
        ));
        Self { shared, watch, rows_in_floats: 0.into(), expects_extremes: false.into() }
    }

    /// The program, if there is one that takes these inputs.
    fn program(&self, inputs: &[Tensor], context: &CallContext) -> Result<Option<&Program>> {
        let Shared { name, precision, floats, build, program, .. } = &*self.shared;
        let build = || match build(&**floats, inputs, context) {
            Err(Error::Model(reason)) => {
                log::info!("{name} runs in float32, and not in {precision}: {reason}");
                Ok(None)
            }
            built => built.map(Some),
        };
        Ok(program.get_or_try_init(build)?.as_ref().filter(|program| {
            Assumed::all_hold(&program.assumed, inputs)
                && !program.tensorflow.as_ref().is_some_and(|model| model.has_changed_state())
        }))
    }

    /// The results in float32 of some `rows`. A call that cannot be cut runs whole.
    fn in_floats(
        &self,
        inputs: &[Tensor],
        rows: &[usize],
        context: &CallContext,
    ) -> Result<Vec<Tensor>> {
        match context.sharing {
            Sharing::None => take(&self.shared.floats.call(inputs, context)?, rows),
            _ => self.shared.floats.call(&take(inputs, rows)?, context),
        }
    }

    fn all_in_floats(&self, inputs: &[Tensor], context: &CallContext) -> Result<Vec<Tensor>> {
        let rows = if context.is_divisible { first_axis(inputs) } else { None };
        self.rows_in_floats.fetch_add(rows.unwrap_or(1), Relaxed);
        self.shared.floats.call(inputs, context)
    }

    /// Only single rows go to floats this way. Their neighbours would otherwise get other results
    /// than they do without them.
    fn decline(
        &self,
        cause: &str,
        inputs: &[Tensor],
        context: &CallContext,
    ) -> Result<Vec<Tensor>> {
        // The cause is mostly a NaN, whose row is extreme.
        self.expects_extremes.store(true, Relaxed);
        if context.is_divisible {
            return Err(Error::Rejected(cause.to_owned()));
        }
        log::debug!("A row runs in float32: {cause}");
        self.all_in_floats(inputs, context)
    }

    /// The results of so many `rows`: those in floats of the `extreme` ones, and what `others` gives for the rest.
    fn apart(
        &self,
        inputs: &[Tensor],
        (rows, extreme): (usize, &[usize]),
        others: impl FnOnce(&[usize]) -> Result<Vec<Tensor>>,
        context: &CallContext,
    ) -> Result<Vec<Tensor>> {
        let results = match other_than(extreme, rows) {
            rest if rest.is_empty() => self.shared.floats.call(inputs, context)?,
            rest => joined(
                (&rest, &others(&rest)?),
                (extreme, &self.in_floats(inputs, extreme, context)?),
            )?,
        };
        self.rows_in_floats.fetch_add(extreme.len(), Relaxed);
        self.expects_extremes.store(extreme.len() * ROWS_AN_EXTREME >= rows, Relaxed);
        Ok(results)
    }

    /// Runs the program on all rows, and scores again those that turn out to be extreme.
    fn lowered(
        &self,
        program: &Program,
        inputs: &[Tensor],
        context: &CallContext,
    ) -> Result<Vec<Tensor>> {
        let mut outputs = match program.callable.call(inputs, context) {
            Err(Error::Failed(cause)) => return self.decline(&cause, inputs, context),
            outputs => outputs?,
        };
        let mut extremes = extremes::find(&outputs.split_off(program.are_probabilities.len()));
        let has_rows =
            |rows: &usize| outputs.iter().all(|output| output.shape.first() == Some(rows));
        let is_batch = context.is_divisible || context.sharing != Sharing::None;
        let rows = first_axis(inputs).filter(|rows| is_batch && has_rows(rows));
        let extreme = rows.and_then(|rows| extremes.remove(&rows)).unwrap_or_default();
        if !extremes.is_empty() {
            return self.decline("one of its numbers is extreme", inputs, context);
        }
        self.compare(program, [inputs, &outputs], rows.map(|rows| (rows, &extreme[..])), context)?;
        match rows.filter(|_| !extreme.is_empty()) {
            Some(rows) => {
                self.apart(inputs, (rows, &extreme), |rest| take(&outputs, rest), context)
            }
            None => Ok(outputs),
        }
    }

    /// Compares some of a call's `rows` that are not extreme, if that is due. With `None`, the call is one.
    fn compare(
        &self,
        program: &Program,
        [inputs, outputs]: [&[Tensor]; 2],
        rows: Option<(usize, &[usize])>,
        context: &CallContext,
    ) -> Result<()> {
        let due =
            lock(&self.watch).rows_due(rows.map_or(1, |(rows, extreme)| rows - extreme.len()));
        if due == 0 {
            return Ok(());
        }
        let (Shared { name, precision, floats, .. }, start) = (&*self.shared, Instant::now());
        let compared = match rows {
            None => vec![[floats.call(inputs, context)?, outputs.to_vec()]],
            Some((rows, extreme)) => {
                let sample = fastrand::choose_multiple(other_than(extreme, rows), due);
                let expected = self.in_floats(inputs, &sample, context)?;
                let one = |(at, row)| Ok([take(&expected, &[at])?, take(outputs, &[row])?]);
                sample.into_iter().enumerate().map(one).collect::<Result<_>>()?
            }
        };
        let mut watch = lock(&self.watch);
        watch.add(compared, &program.are_probabilities, start.elapsed()).map_err(|evidence| {
            self.shared.has_failed.store(true, Relaxed);
            Error::Model(format!("{name} does not survive precision={precision}: {evidence}. Leave precision at float32."))
        })?;
        let (rows, percent) = (watch.compared(), watch.distance().unwrap_or(0.0) * 100.0);
        if rows.checked_ilog10() > self.shared.compared.fetch_max(rows, Relaxed).checked_ilog10() {
            log::info!(
                "In {precision}, {name} lies {percent:.1}% from its float32 results, over {rows} rows"
            );
        }
        Ok(())
    }
}

impl Callable for LoweredCall {
    fn call(&self, inputs: &[Tensor], context: &CallContext) -> Result<Vec<Tensor>> {
        let Some(program) = self.program(inputs, context)? else {
            return self.all_in_floats(inputs, context);
        };
        if self.expects_extremes.swap(false, Relaxed)
            && let Some(rows) = first_axis(inputs).filter(|_| context.sharing != Sharing::None)
            && let Ok(raw_data) = program.raw_data.call(inputs, context)
            && let Some(extreme) = extremes::find(&raw_data).remove(&rows)
        {
            let others = |rest: &[usize]| self.lowered(program, &take(inputs, rest)?, context);
            return self.apart(inputs, (rows, &extreme), others, context);
        }
        self.lowered(program, inputs, context)
    }

    fn status(&self) -> Status {
        let Shared { precision, floats, program, .. } = &*self.shared;
        let Some(Some(program)) = program.get() else { return floats.status() };
        let (precision, distance) = (*precision, lock(&self.watch).distance());
        Status { precision, distance, rounding: Rounding::FewBits, ..program.callable.status() }
    }

    fn for_task(&self) -> Option<Arc<dyn Callable>> {
        Some(Arc::new(Self::of(Arc::clone(&self.shared))))
    }

    fn take_rows_in_floats(&self) -> usize {
        self.rows_in_floats.swap(0, Relaxed)
    }
}
