//! `concat` and `stack`: several columns as one row.

use std::sync::Arc;

use arrow::array::{Array, BinaryArray, UInt32Array};
use arrow::compute::{concat, take};

use super::context::Context;
use crate::base::faults::Faults;
use crate::base::shape;
use crate::base::tensor::{DType, Tensor};
use crate::feed::rows::cast;
use crate::feed::rows::dense::{Dense, Shapes};
use crate::feed::term::{Joining, Term};
use crate::{Result, fetch};

/// Joins the arrays of `terms`, each of which `dense` computes.
pub fn join(
    terms: &[Term],
    joining: Joining,
    dense: impl Fn(&Context, &Term, &mut Faults) -> Result<Dense>,
    context: &Context,
    faults: &mut Faults,
) -> Result<Dense> {
    let (mut parts, null) = typed_parts(terms, joining, dense, context, faults)?;
    if joining != Joining::Flat {
        refuse_unlike(terms, &parts, &null, faults);
    }
    let all = concat(&parts.iter().map(|part| part.values.as_ref()).collect::<Vec<_>>())?;
    let mut starts = vec![0];
    parts.iter().for_each(|part| starts.push(starts[starts.len() - 1] + part.values.len()));
    let (mut picks, mut spans) = (Vec::with_capacity(all.len()), vec![0]);
    let mut shapes = Shapes::with_capacity(null.len());
    for (row, is_null) in null.iter().enumerate() {
        let each = || parts.iter().zip(&starts);
        if joining != Joining::Stack {
            for (part, start) in each() {
                picks.extend(part.span(row).map(|at| (start + at) as u32));
            }
            shapes.push(&[picks.len() - spans[row]]);
        } else if *is_null || faults.has(row) {
            shapes.push(&[0, parts.len()]);
        } else {
            for step in 0..parts[0].span(row).len() {
                picks.extend(each().map(|(part, start)| (start + part.spans[row] + step) as u32));
            }
            shapes.push(&[parts[0].shapes.of(row), &[parts.len()]].concat());
        }
        spans.push(picks.len());
    }
    let filled = parts[0].filled.take().filter(|_| joining == Joining::Stack);
    let values = take(&all, &UInt32Array::from(picks), None)?;
    Ok(Dense { filled, ..Dense::new(values, spans, shapes, null) })
}

/// Each part in the input's type, under the rules of a plain feed; and whether any is null.
fn typed_parts(
    terms: &[Term],
    joining: Joining,
    dense: impl Fn(&Context, &Term, &mut Faults) -> Result<Dense>,
    context: &Context,
    faults: &mut Faults,
) -> Result<(Vec<Dense>, Vec<bool>)> {
    let dtype = if context.normalized { DType::Float64 } else { context.dtype.plain() };
    let row_shape = &joining.part_shape(context.row_shape);
    let inner = Context { dtype, row_shape, for_sparse: false, ..*context };
    let mut null = vec![false; context.batch.num_rows()];
    let mut parts = Vec::with_capacity(terms.len());
    for term in terms {
        let (mut found, name) = (Faults::default(), term.column_name());
        let mut part = dense(&inner, term, &mut found)?;
        let elements = cast::to_elements(&part.values, dtype, &part.spans, &part.null, &mut found)?;
        let shape = vec![part.values.len()];
        part.values = fetch::values_of(&Tensor { dtype, shape, elements })?;
        faults.absorb(found, &format!("in '{name}'"));
        null.iter_mut().zip(&part.null).for_each(|(any, null)| *any |= null);
        parts.push(part);
    }
    Ok((parts, null))
}

fn refuse_unlike(terms: &[Term], parts: &[Dense], null: &[bool], faults: &mut Faults) {
    for row in (0..null.len()).filter(|row| !null[*row]) {
        let shape = |at: usize| parts[at].shapes.of(row);
        if let Some(other) = (1..parts.len()).find(|at| shape(*at) != shape(0)) {
            let [first, other] = [0, other]
                .map(|at| format!("'{}' has {}", terms[at].column_name(), shape::show(shape(at))));
            faults.add(row, || {
                format!("the arrays differ in shape: {first} and {other}; see pad and truncate")
            });
        }
    }
}

/// Joins texts, which come with whether each row is null.
pub fn join_texts(all: Vec<(BinaryArray, Vec<bool>)>, context: &Context) -> Result<Dense> {
    let rows = context.batch.num_rows();
    let (mut parts, mut null) = (Vec::new(), vec![false; rows]);
    for (texts, own) in all {
        null.iter_mut().zip(own).for_each(|(any, null)| *any |= null);
        parts.push(texts);
    }
    let pieces = |row: usize| parts.iter().map(move |texts| texts.value(row));
    let bytes: usize = (0..rows).flat_map(pieces).map(<[u8]>::len).sum();
    let what = || "The size in bytes of a batch of joined texts".to_owned();
    context.tools.limits.tensor_bytes.check(bytes as u64, what)?;
    let joined = (0..rows).map(|row| pieces(row).collect::<Vec<_>>().concat());
    Ok(Dense::of_scalars(Arc::new(BinaryArray::from_iter_values(joined)), null))
}
