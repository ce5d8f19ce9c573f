//! One call under a lower precision: which of its rows run in floats, and which are compared.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use once_cell::sync::OnceCell;

use super::super::tensorflow::TensorFlow;
use super::super::{CallContext, Callable, Sharing, Status};
use super::extremes;
use super::watch::Watch;
use crate::base::rounding::Rounding;
use crate::base::sync::lock;
use crate::base::tensor::Tensor;
use crate::compile::Precision;
use crate::graph::assumed::Assumed;
use crate::kernel::{concat, gather};
use crate::{Error, Result, usage};

/// The status is that of most of about so many of the latest rows.
const RECENT_ROWS: usize = 256;

/// What runs in the lower precision.
pub struct Program {
    /// It gives the raw data after so many `fetches`.
    pub callable: Arc<dyn Callable>,
    pub fetches: usize,
    pub assumed: Vec<Assumed>,
    /// The model whose weights it took, which a call may change.
    pub tensorflow: Option<Arc<TensorFlow>>,
}

/// Is given the model in floats, and the first inputs. [`Error::Model`] says why there is no program.
pub type Build = dyn Fn(&dyn Callable, &[Tensor], &CallContext) -> Result<Program> + Send + Sync;

pub struct LoweredCall {
    name: String,
    precision: Precision,
    floats: Arc<dyn Callable>,
    build: Box<Build>,
    program: OnceCell<Option<Program>>,
    watch: Mutex<Watch>,
    /// By how many the latest rows in floats outnumber the others.
    lead_of_floats: Mutex<isize>,
}

impl LoweredCall {
    pub fn new(
        name: &str,
        precision: Precision,
        floats: Arc<dyn Callable>,
        build: Box<Build>,
    ) -> Self {
        let (program, watch, lead_of_floats) =
            (OnceCell::new(), Mutex::new(Watch::new()), Mutex::new(0));
        Self { name: name.to_owned(), precision, floats, build, program, watch, lead_of_floats }
    }

    /// The program, if there is one that takes these inputs.
    fn program(&self, inputs: &[Tensor], context: &CallContext) -> Result<Option<&Program>> {
        let build = || match (self.build)(&*self.floats, inputs, context) {
            Err(Error::Model(reason)) => {
                log::info!(
                    "{} runs in float32, and not in {}: {reason}",
                    self.name,
                    self.precision
                );
                Ok(None)
            }
            built => built.map(Some),
        };
        Ok(self.program.get_or_try_init(build)?.as_ref().filter(|program| {
            program.assumed.iter().zip(inputs).all(|(one, input)| one.holds(input))
                && !program.tensorflow.as_ref().is_some_and(|model| model.has_changed_state())
        }))
    }

    fn count(&self, rows: usize, in_floats: usize) {
        let (mut lead, most) = (lock(&self.lead_of_floats), RECENT_ROWS as isize);
        *lead = (*lead + 2 * in_floats as isize - rows as isize).clamp(-most, most);
    }

    /// Only single rows go to floats this way. Their neighbours would otherwise get other results
    /// than they do without them.
    fn decline(
        &self,
        cause: String,
        inputs: &[Tensor],
        context: &CallContext,
    ) -> Result<Vec<Tensor>> {
        if context.is_divisible {
            return Err(Error::Rejected(cause));
        }
        log::debug!("A row runs in float32: {cause}");
        self.count(1, 1);
        self.floats.call(inputs, context)
    }

    /// Compares some of the `rows` of a call that took `time`, if that is due. With `None`, the call is one.
    fn compare(
        &self,
        [inputs, outputs]: [&[Tensor]; 2],
        rows: Option<&[usize]>,
        time: Duration,
        context: &CallContext,
    ) -> Result<()> {
        let due = lock(&self.watch).rows_due(rows.map_or(1, <[_]>::len), time);
        if due == 0 {
            return Ok(());
        }
        let start = Instant::now();
        let compared = match rows {
            None => vec![[inputs.to_vec(), self.floats.call(inputs, context)?, outputs.to_vec()]],
            Some(rows) => {
                let first = fastrand::usize(..rows.len());
                let sample = Vec::from_iter(
                    (0..due).map(|at| rows[(first + at * rows.len() / due) % rows.len()]),
                );
                let expected = self.floats.call(&take(inputs, &sample)?, context)?;
                let one = |(at, row): (usize, &usize)| {
                    Ok([take(inputs, &[*row])?, take(&expected, &[at])?, take(outputs, &[*row])?])
                };
                sample.iter().enumerate().map(one).collect::<Result<_>>()?
            }
        };
        let (name, precision, mut watch) = (&self.name, self.precision, lock(&self.watch));
        let digits = watch.compared().checked_ilog10();
        watch.add(compared, start.elapsed()).map_err(|evidence| {
            usage!("{name} does not survive precision={precision}: {evidence}. Leave precision at float32.")
        })?;
        if let Some(distance) =
            watch.distance().filter(|_| watch.compared().checked_ilog10() > digits)
        {
            let (percent, rows) = (distance * 100.0, watch.compared());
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
            self.count(RECENT_ROWS, RECENT_ROWS);
            return self.floats.call(inputs, context);
        };
        let start = Instant::now();
        let mut outputs = match program.callable.call(inputs, context) {
            Err(Error::Failed(cause)) => return self.decline(cause, inputs, context),
            outputs => outputs?,
        };
        let (mut extremes, time) =
            (extremes::find(&outputs.split_off(program.fetches)), start.elapsed());
        let rows = inputs.iter().find_map(|input| input.shape.first().copied()).filter(|rows| {
            context.sharing != Sharing::None
                && outputs.iter().all(|output| output.shape.first() == Some(rows))
        });
        let extreme = rows.and_then(|rows| extremes.remove(&rows)).unwrap_or_default();
        if !extremes.is_empty() {
            return self.decline(
                "one of its numbers dwarfs the others".to_owned(),
                inputs,
                context,
            );
        }
        self.count(rows.unwrap_or(1), extreme.len());
        let mut others = rows.map(|rows| Vec::from_iter(0..rows));
        if let Some(others) = others.as_mut().filter(|_| !extreme.is_empty()) {
            outputs = replaced(
                &outputs,
                &extreme,
                &self.floats.call(&take(inputs, &extreme)?, context)?,
            )?;
            others.retain(|row| extreme.binary_search(row).is_err());
        }
        self.compare([inputs, &outputs], others.as_deref(), time, context).map(|()| outputs)
    }

    fn status(&self) -> Status {
        let Some(Some(program)) = self.program.get() else { return self.floats.status() };
        let status = Status { rounding: Rounding::FewBits, ..program.callable.status() };
        match *lock(&self.lead_of_floats) > 0 {
            true => status,
            false => Status {
                precision: self.precision,
                distance: lock(&self.watch).distance(),
                ..status
            },
        }
    }
}

/// Some `rows` of each tensor. A scalar is for all rows.
fn take(tensors: &[Tensor], rows: &[usize]) -> Result<Vec<Tensor>> {
    let places = Tensor::of(vec![rows.len()], rows.iter().map(|row| *row as i64).collect());
    let own = |tensor: &Tensor| match tensor.shape.is_empty() {
        true => Ok(tensor.clone()),
        false => gather(tensor, &places, 0).map_err(Error::Rejected),
    };
    tensors.iter().map(own).collect()
}

/// The `outputs` with `others` in the place of some `rows`. If their shapes differ, the call is halved.
fn replaced(outputs: &[Tensor], rows: &[usize], others: &[Tensor]) -> Result<Vec<Tensor>> {
    let count = outputs.first().map_or(0, |output| output.shape[0]);
    if rows.len() == count {
        return Ok(others.to_vec());
    }
    let mut order = Vec::from_iter(0..count);
    rows.iter().zip(count..).for_each(|(row, other)| order[*row] = other);
    let both = outputs.iter().zip(others).map(|(own, other)| concat(&[own, other], 0));
    take(&both.collect::<Result<Vec<_>, _>>().map_err(Error::Rejected)?, &order)
}
