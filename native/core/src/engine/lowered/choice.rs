//! Chooses the layers that run in fewer bits, by how far they move the fetches.
//!
//! It measures that on rows that are made up from a fixed seed, so that every executor chooses alike.

use std::ops::Range;
use std::sync::Arc;

use super::super::{CallContext, Callable, Sharing, made_up};
use super::closeness;
use crate::base::tensor::Tensor;
use crate::compile::{Lowering, Plan};
use crate::graph::assumed::Assumed;
use crate::{Error, Result};

/// The share of their size by which all chosen layers together may move the results.
const MOST_DISTANCE: f64 = 0.05;
/// If they do not stay within that, one layer may move them by this.
const MOST_OF_ONE: f64 = 0.02;

type Open<'a> = dyn Fn(Plan) -> Result<Arc<dyn Callable>> + 'a;

pub struct Trial<'a> {
    plan: &'a Plan,
    context: CallContext<'a>,
    /// The made-up rows and their results in floats. A model that parses its input may take none.
    sample: Option<[Vec<Tensor>; 2]>,
}

impl<'a> Trial<'a> {
    pub fn new(
        plan: &'a Plan,
        assumed: &[Assumed],
        floats: &dyn Callable,
        context: &CallContext<'a>,
    ) -> Result<Self> {
        let context = CallContext { is_divisible: false, sharing: Sharing::None, ..*context };
        for inputs in made_up::varied_calls(plan.net(), assumed) {
            context.check_cancelled()?;
            let has_values = |output: &Tensor| !output.shape.contains(&0);
            if let Some(outputs) =
                floats.call(&inputs, &context).ok().filter(|all| all.iter().all(has_values))
            {
                return Ok(Self { plan, context, sample: Some([inputs, outputs]) });
            }
        }
        Ok(Self { plan, context, sample: None })
    }

    /// The program with as many of `all` layers as may be, and their count. It also fetches the raw data.
    pub fn choose(&self, all: Lowering, open: &Open) -> Result<(Arc<dyn Callable>, usize)> {
        let finished = |lowering| open(self.plan.lowered(Some(lowering)).with_raw_data());
        let (whole, count) = (finished(all.clone())?, all.layers.len());
        let Some([inputs, _]) = &self.sample else { return Ok((whole, count)) };
        let distance = self.distance(&*whole, inputs)?;
        log::debug!("All {count} layers move the results of made-up rows by {distance:.4}");
        if distance <= MOST_DISTANCE {
            return Ok((whole, count));
        }
        drop(whole);
        let switched = open(self.plan.switched(all.clone(), inputs.len()))?;
        let chosen = within(count, distance, |layers| {
            let flags = (0..count).map(|layer| f32::from(layers.contains(&layer))).collect();
            self.distance(&*switched, &[&inputs[..], &[Tensor::of(vec![count], flags)]].concat())
        })?;
        drop(switched);
        log::debug!("These layers are chosen: {chosen:?}");
        if chosen.is_empty() {
            return Err(Error::Model(
                "each layer that gains would move its results too far".into(),
            ));
        }
        let layers = Vec::from_iter(chosen.iter().map(|layer| all.layers[*layer]));
        Ok((finished(Lowering { layers, ..all })?, chosen.len()))
    }

    /// That of the worst output. Labels count only if there are no floats, since a few say little.
    fn distance(&self, program: &dyn Callable, inputs: &[Tensor]) -> Result<f64> {
        self.context.check_cancelled()?;
        let found = match program.call(inputs, &self.context) {
            // These rows were made up, and real ones may not be declined.
            Err(Error::Failed(_)) => return Ok(0.0),
            found => found?,
        };
        let expected = self.sample.as_ref().map_or(&[][..], |[_, outputs]| outputs);
        let has_floats = expected.iter().any(|output| output.dtype.is_float());
        let all = expected.iter().zip(&found).zip(self.plan.are_probabilities());
        let counted = all.filter(|((own, _), _)| own.dtype.is_float() == has_floats);
        Ok(counted
            .map(|((own, found), flag)| closeness::on_made_up_rows(own, found, flag))
            .fold(0.0, f64::max))
    }
}

/// The layers that stay within both limits, of `count` whose distances come to `whole`.
///
/// Errors add up by their squares. The run of layers with the largest for each of them is halved and
/// measured, until it is one layer, which is left out. So a few bad layers take few measurements.
pub fn within(
    count: usize,
    whole: f64,
    measure: impl Fn(&Range<usize>) -> Result<f64>,
) -> Result<Vec<usize>> {
    let mut runs = vec![(0..count, whole.powi(2))];
    loop {
        let is_too_far = runs.iter().map(|(_, square)| square).sum::<f64>() > MOST_DISTANCE.powi(2);
        let suspects = (0..runs.len()).filter(|at| is_too_far || runs[*at].1 > MOST_OF_ONE.powi(2));
        let each = |at: &usize| runs[*at].1 / runs[*at].0.len() as f64;
        let Some(worst) = suspects.max_by(|a, b| each(a).total_cmp(&each(b))) else { break };
        let (Range { start, end }, _) = runs.remove(worst);
        if end - start == 1 {
            continue;
        }
        let middle = start.midpoint(end);
        for half in [start..middle, middle..end] {
            let square = measure(&half)?.powi(2);
            runs.push((half, square));
        }
    }
    let mut layers = Vec::from_iter(runs.into_iter().flat_map(|(layers, _)| layers));
    layers.sort_unstable();
    Ok(layers)
}
