//! Checking that a row's result does not depend on the other rows of its call.
//!
//! An output's first size can equal the batch by chance, so a few rows are also run alone.

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};

use crate::fetch::{Fetch, values_of};
use crate::tensor::{Layout, Tensor};
use crate::{Result, shape, usage};

/// Far above any rounding, even in bfloat16; relative to the largest value of the call.
const TOLERANCE: f64 = 0.05;
const NOISE: f64 = 1e-4;

/// Refuses an output whose `row` in the call `together` is not the first row of the call `alone`.
pub fn check(fetch: &Fetch, together: &Tensor, row: usize, alone: &Tensor) -> Result<()> {
    if !fetch.batched || !matches!(fetch.port.layout, Layout::Dense(_)) {
        return Ok(());
    }
    // Under a fixed batch size, `alone` was filled with copies of its row, which must fare alike.
    let copies = alone.shape[0].saturating_sub(1);
    let unlike = (1..=copies).filter(|copy| alone.row(*copy) != alone.row(0)).count();
    let (among_others, alone) = (together.row(row), alone.row(0));
    let evidence = if among_others.shape != alone.shape {
        let [among, alone] = [&among_others, &alone].map(|tensor| shape::show(&tensor.shape));
        format!("has the shape {among} among other rows, but {alone} alone")
    } else if together.dtype.is_float() {
        let finite = floats(together)?.into_iter().filter(|value| value.is_finite());
        let allowed =
            finite.fold(0.0, |largest, value| value.abs().max(largest)) * TOLERANCE + NOISE;
        let mut pairs = floats(&among_others)?.into_iter().zip(floats(&alone)?);
        let Some((among, alone)) = pairs.find(|(a, b)| (a - b).abs() > allowed) else {
            return Ok(());
        };
        format!("is {} among other rows, but {} alone", among as f32, alone as f32)
    } else if 2 * unlike > copies {
        "differs between copies of that row".to_owned()
    } else {
        return Ok(());
    };
    let key = &fetch.port.key;
    Err(usage!(
        "The output '{key}' depends on the rest of its batch: one row's result {evidence}. To run \
         one row a call, pass batch_size=1, or fetch unbatched({key}) if its first axis is not \
         the batch."
    ))
}

fn floats(tensor: &Tensor) -> Result<Vec<f64>> {
    let values = cast(&values_of(tensor)?, &DataType::Float64)?;
    Ok(values.as_primitive::<Float64Type>().values().to_vec())
}
