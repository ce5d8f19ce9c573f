//! `concat`: several columns as one flat row.

use arrow::array::{Array, UInt32Array};
use arrow::compute::{concat, take};

use super::cast;
use super::dense::{Dense, Shapes};
use super::evaluate::Context;
use super::term::Term;
use crate::base::faults::Faults;
use crate::base::tensor::{DType, Tensor};
use crate::{Result, fetch};

/// Each part takes the input's type first, under the rules of a plain feed.
pub fn evaluate(terms: &[Term], context: &Context, faults: &mut Faults) -> Result<Dense> {
    let dtype = if context.normalized { DType::Float64 } else { context.dtype.plain() };
    let inner = Context { dtype, row_shape: &None, for_sparse: false, ..*context };
    let mut null = vec![false; context.batch.num_rows()];
    let mut parts = Vec::with_capacity(terms.len());
    for term in terms {
        let (mut found, name) = (Faults::default(), term.column_name());
        let mut part = inner.dense(term, &mut found)?;
        let elements = cast::to_elements(&part.values, dtype, &part.spans, &part.null, &mut found)?;
        let shape = vec![part.values.len()];
        part.values = fetch::values_of(&Tensor { dtype, shape, elements })?;
        faults.absorb(found, &format!("in '{name}'"));
        null.iter_mut().zip(&part.null).for_each(|(any, null)| *any |= null);
        parts.push(part);
    }
    let all = concat(&parts.iter().map(|part| part.values.as_ref()).collect::<Vec<_>>())?;
    let (mut picks, mut spans) = (Vec::with_capacity(all.len()), vec![0]);
    for row in 0..null.len() {
        let mut start = 0;
        for part in &parts {
            picks.extend(part.span(row).map(|at| (start + at) as u32));
            start += part.values.len();
        }
        spans.push(picks.len());
    }
    let shapes = Shapes::flat(spans.windows(2).map(|span| span[1] - span[0]).collect());
    Ok(Dense::new(take(&all, &UInt32Array::from(picks), None)?, spans, shapes, null))
}
