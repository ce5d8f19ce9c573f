//! Tells whether two results for one row differ by the engine's rounding, or by more.

use super::repeats::call;
use crate::base::rounding::{self, Change};
use crate::base::tensor::Tensor;
use crate::fetch::Fetch;
use crate::score::caller::Caller;
use crate::score::output::Output;
use crate::{Error, Result};

/// The rows that give an output's usual size.
const SAMPLED_ROWS: usize = 15;
/// Padding may move a result so many times as far as a mere change of the call's size did.
const PADDING_OVER_SIZE: f64 = 2.0;

/// The outputs of a call, and the place of one row in them.
pub type Placed<'a> = (&'a [Output], usize);

/// How far two results for one row lie apart.
#[derive(Clone, Copy, Default)]
pub struct Gap<'a> {
    /// The largest difference of floats, as a multiple of what is allowed; infinite for shapes.
    floats: f64,
    /// Whether an integer, a boolean or a string differs.
    has_flipped_label: bool,
    /// The output that differs most, if any does by more than is allowed.
    pub key: Option<&'a str>,
}

/// The gap between two results for one row, against the rounding that a `change` explains.
pub fn gap<'a>(caller: &Caller<'a>, found: Placed, expected: Placed, change: Change) -> Gap<'a> {
    let (rounding, mut gap) = (caller.prepared.callable.status().rounding, Gap::default());
    let outputs = caller.scoring.fetches.iter().zip(found.0.iter().zip(expected.0));
    for (fetch, (output, other)) in outputs.filter(|(fetch, _)| fetch.batched) {
        let (own, wanted) = (output.row(fetch, found.1), other.row(fetch, expected.1));
        // A row near zero rounds as the usual row does.
        let scale = magnitude(&wanted).max(usual_magnitude(fetch, output));
        let mut floats = if own.len() == wanted.len() { 0.0 } else { f64::INFINITY };
        for (own, wanted) in own.iter().zip(&wanted) {
            if own.dtype.plain().is_float() || own.shape != wanted.shape {
                let allowed = rounding.allowed(change, own.dtype);
                floats = floats.max(rounding::difference(wanted, own, scale) / allowed);
            } else if own != wanted {
                (gap.has_flipped_label, gap.key) = (true, Some(fetch.port.key.as_str()));
            }
        }
        if floats > gap.floats.max(1.0) {
            gap.key = Some(&fetch.port.key);
        }
        gap.floats = gap.floats.max(floats);
    }
    gap
}

/// The output in which a `row` depends on the rest of the call where it was `found`, if any.
///
/// Copies of the row in a call of that size go through the same kernels. If they give the same
/// result, only the size mattered, and that is rounding as far as the engine's own goes.
pub fn dependent_output<'a>(
    caller: &mut Caller<'a>,
    row: usize,
    found: Placed,
    expected: Placed,
) -> Result<Option<&'a str>> {
    let is_padded = caller.scoring.mixing.pads || caller.token_axes.is_some();
    let first_look = if is_padded { Change::Padding } else { Change::Size };
    let Some(key) = gap(caller, found, expected, first_look).key else { return Ok(None) };
    let worst = gap(caller, found, expected, Change::Kernels);
    let may_flip = caller.prepared.callable.status().rounding.may_flip_labels();
    if worst.floats > 1.0 || worst.has_flipped_label && !may_flip {
        return Ok(Some(key));
    }
    let rows = found.0.first().map_or(1, |output| output.column.len());
    caller.learned().evidence.rows_spent += rows;
    let copies = match call(caller, &vec![row; rows]) {
        Err(Error::Rejected(_)) => return Ok(Some(key)),
        copies => copies?,
    };
    let (copy, other_copy) = ((&copies[..], found.1), (&copies[..], (found.1 + 1) % rows));
    // The copies are not padded, so their sums come in another order.
    let (change, allowed) = match is_padded {
        true => (first_look, PADDING_OVER_SIZE * gap(caller, copy, expected, first_look).floats),
        false => (Change::Neighbours, 1.0),
    };
    let rest = gap(caller, found, copy, change);
    let is_rounding = rest.floats <= allowed.max(1.0)
        && !rest.has_flipped_label
        && gap(caller, copy, other_copy, Change::Place).key.is_none()
        && (!worst.has_flipped_label || caller.learned().evidence.excuse_flipped_label());
    Ok((!is_rounding).then_some(key))
}

fn magnitude(parts: &[Tensor]) -> f64 {
    parts.iter().map(rounding::magnitude).fold(0.0, f64::max)
}

/// The median over the rows, so that one huge row hides no other.
fn usual_magnitude(fetch: &Fetch, output: &Output) -> f64 {
    let rows = output.column.len();
    let sampled = (0..rows).step_by(rows.div_ceil(SAMPLED_ROWS));
    let mut sizes: Vec<_> = sampled.map(|row| magnitude(&output.row(fetch, row))).collect();
    sizes.sort_by(f64::total_cmp);
    sizes[sizes.len() / 2]
}
