//! `concat` and `stack`: several columns as one row.

use std::sync::Arc;

use arrow::array::{Array, BinaryArray, UInt32Array};
use arrow::compute::{concat, take};
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::cast;
use super::check::Kind;
use super::dense::{Dense, Shapes};
use super::evaluate::Context;
use super::term::{Step, Term};
use crate::base::faults::Faults;
use crate::base::shape;
use crate::base::tensor::{DType, Shape, Tensor, show_shape};
use crate::{Result, fetch, usage};

/// How the parts of a row are put together.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Joining {
    /// One after the other, as a flat row.
    Flat,
    /// The same, where each part is one item of the input's first axis, so all must be alike.
    Items,
    /// Side by side, along a new last axis.
    Stack,
    /// Texts, as one text.
    Text,
}

impl Joining {
    /// The shape that the input declares for one part.
    pub fn part_shape(self, declared: &Shape) -> Shape {
        match self {
            Self::Flat | Self::Items => None,
            Self::Stack => Some(declared.as_deref()?.split_last()?.1.to_vec()),
            Self::Text => Some(Vec::new()),
        }
    }
}

/// Refuses to spread arrays over the axes of an input where their order would be a guess.
pub fn settle_axes(term: &mut Term, declared: &Shape, schema: &SchemaRef) -> Result<()> {
    let axes: Vec<_> = declared.iter().flatten().copied().filter(|size| *size != Some(1)).collect();
    let [first, .., last] = axes[..] else { return Ok(()) };
    let (parts, joining) = match term {
        Term::Apply(Step::Reshape(_) | Step::ChannelsFirst, _) => return Ok(()),
        Term::Apply(_, inner) => return settle_axes(inner, declared, schema),
        Term::Joined(parts, joining) if parts.len() > 1 => (parts, joining),
        _ => return Ok(()),
    };
    let (count, shown) = (parts.len(), show_shape(declared));
    let sizes: Vec<_> = declared.iter().flatten().map(size_in_spec).collect();
    let is_array = |part: &&Term| Kind::of(part, schema, &None).is_ok_and(|kind| kind.rank() > 0);
    match (*joining, parts.iter().filter(is_array).count()) {
        (Joining::Flat, arrays @ 1..)
            if arrays < count || first != Some(count) || first == last =>
        {
            Err(usage!(
                "concat puts its arrays one after the other, which would mix up the axes of \
                 {shown}. For one series a column, as [steps, columns], write stack in place of \
                 concat. If the values are already in the input's order, say so with \
                 reshape(concat(...), {}).",
                sizes.join(", ").replacen("SIZE", "-1", 1)
            ))
        }
        (Joining::Flat, 1..) => {
            *joining = Joining::Items;
            Ok(())
        }
        (Joining::Stack, 1..) if last.is_some_and(|last| last != count) => Err(usage!(
            "stack gives [steps, {count}], but the input takes {shown} a row. Give it one array \
             for each item of the last axis, or give concat one for each of the first."
        )),
        _ => Ok(()),
    }
}

fn size_in_spec(size: &Option<usize>) -> String {
    size.map_or("SIZE".to_owned(), |size| size.to_string())
}

pub fn evaluate(
    terms: &[Term],
    joining: Joining,
    context: &Context,
    faults: &mut Faults,
) -> Result<Dense> {
    if joining == Joining::Text {
        return join_texts(terms, context, faults);
    }
    let (mut parts, null) = typed_parts(terms, joining, context, faults)?;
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
        let mut part = inner.dense(term, &mut found)?;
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

fn join_texts(terms: &[Term], context: &Context, faults: &mut Faults) -> Result<Dense> {
    let rows = context.batch.num_rows();
    let (mut parts, mut null) = (Vec::new(), vec![false; rows]);
    for term in terms {
        let (texts, own) = context.strings(term, faults)?;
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
