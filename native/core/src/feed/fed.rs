//! A batch after its feeds were computed, from which the tensors of each call are cut.

use std::ops::Range;
use std::rc::Rc;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::buffer::MutableBuffer;

use super::dense::Dense;
use super::entries::Entries;
use super::evaluate::Context;
use super::term::Term;
use super::{Feed, Form, Part, cast, constant, row_shape};
use crate::Result;
use crate::faults::Faults;
use crate::runtime::Limits;
use crate::tensor::{DType, Elements, Layout, Port, Tensor};

/// Every feed's value for every row of a batch.
pub struct Fed<'a> {
    inputs: Vec<(&'a Port, Input)>,
    /// Whether each row is null in some dense input, and so is not scored.
    pub null: Vec<bool>,
    /// The size of the dense values, which may be far more than the batch's.
    pub bytes: usize,
}

enum Input {
    Constant(Tensor),
    Dense {
        rows: Dense,
        elements: Elements,
        batched: bool,
    },
    /// `elements` is there unless the part is made of indices.
    Entries {
        entries: Rc<Entries>,
        elements: Option<Elements>,
        part: Option<Part>,
    },
}

impl<'a> Fed<'a> {
    /// Computes `feeds`, adding the rows that do not fit to `faults`.
    pub fn new(
        feeds: &'a [Feed],
        batch: &RecordBatch,
        limits: &Limits,
        faults: &mut Faults,
    ) -> Result<Self> {
        let mut fed = Self { inputs: Vec::new(), null: vec![false; batch.num_rows()], bytes: 0 };
        let mut shared = Vec::new();
        // The values of a flattened input go first, since their type is the term's.
        let (first, then): (Vec<_>, Vec<_>) = feeds.iter().partition(|feed| {
            !matches!(feed.form, Form::Entries { part: Some(part), .. } if part != Part::Values)
        });
        for feed in first.into_iter().chain(then) {
            let mut found = Faults::default();
            let input = compute(feed, batch, limits, &mut shared, &mut found)?;
            if !found.is_empty() {
                faults.absorb(found, &format!("feeding {} to '{}'", feed.spec, feed.port.key));
            }
            if let Input::Dense { rows, .. } = &input {
                fed.null.iter_mut().zip(&rows.null).for_each(|(any, null)| *any |= null);
                fed.bytes += rows.values.len() * feed.port.dtype.width().unwrap_or(4);
            }
            fed.inputs.push((&feed.port, input));
        }
        Ok(fed)
    }

    /// Splits `rows` into groups that can share a call, each in order.
    pub fn group_by_shape(&self, mut rows: Vec<usize>) -> Vec<Vec<usize>> {
        let varying: Vec<&Input> =
            self.inputs.iter().map(|i| &i.1).filter(|i| i.varies()).collect();
        if varying.is_empty() {
            return vec![rows];
        }
        let key = |row: usize| varying.iter().map(move |input| input.shape_of(row));
        rows.sort_by(|a, b| key(*a).cmp(key(*b)));
        rows.chunk_by(|a, b| key(*a).eq(key(*b))).map(<[usize]>::to_vec).collect()
    }

    /// The graph tensors for a call of `rows`, which are good and of one shape.
    pub fn tensors(&self, rows: &[usize]) -> Vec<(&'a str, Tensor)> {
        let mut tensors = Vec::new();
        for (port, input) in &self.inputs {
            let made = match input {
                Input::Constant(tensor) => vec![tensor.clone()],
                Input::Dense { rows: dense, elements, batched } => {
                    let batch = batched.then_some(rows.len());
                    let shape = batch.iter().chain(dense.shapes.of(rows[0])).copied().collect();
                    let spans = rows.iter().map(|row| dense.span(*row));
                    vec![gather(elements, spans, port.dtype, shape)]
                }
                Input::Entries { entries, elements, part } => {
                    entry_tensors(port, entries, elements.as_ref(), *part, rows)
                }
            };
            tensors.extend(port.layout.tensors().into_iter().zip(made));
        }
        tensors
    }
}

impl Input {
    fn varies(&self) -> bool {
        match self {
            Self::Constant(_) => false,
            Self::Dense { rows, .. } => !rows.shapes.is_uniform(),
            Self::Entries { entries, .. } => {
                entries.sizes.as_ref().is_some_and(|sizes| sizes.iter().any(|n| *n != sizes[0]))
            }
        }
    }

    fn shape_of(&self, row: usize) -> &[usize] {
        match self {
            Self::Constant(_) => &[],
            Self::Dense { rows, .. } => rows.shapes.of(row),
            Self::Entries { entries, .. } => entries.sizes.as_ref().map_or(&[], |s| &s[row..=row]),
        }
    }
}

fn compute<'a>(
    feed: &'a Feed,
    batch: &RecordBatch,
    limits: &Limits,
    shared: &mut Vec<(&'a Term, Rc<Entries>)>,
    faults: &mut Faults,
) -> Result<Input> {
    let (port, dtype) = (&feed.port, feed.port.dtype);
    let context =
        Context { batch, limits, dtype, row_shape: &None, normalized: false, for_sparse: false };
    match &feed.form {
        Form::Constant(text) => constant::tensor(text, port, limits).map(Input::Constant),
        Form::Dense { term, batched } => {
            let row_shape = &row_shape(port, *batched);
            let mut rows = Context { row_shape, ..context }.dense(term, faults)?;
            if let Some(declared) = row_shape {
                rows = rows.fit(declared, faults);
            } else if dtype.is_complex() {
                rows = rows.map_shapes(faults, |shape| match shape.last() {
                    Some(2) => Ok(shape.to_vec()),
                    _ => Err("a complex number is a pair [real, imaginary]".to_owned()),
                });
            }
            let elements = cast::to_elements(&rows.values, dtype, &rows.spans, &rows.null, faults)?;
            Ok(Input::Dense { rows, elements, batched: *batched })
        }
        Form::Entries { term, depth, part } => {
            let has_values = part.is_none_or(|part| part == Part::Values);
            let entries = match shared.iter().find(|(other, _)| !has_values && *other == term) {
                Some((_, entries)) => entries.clone(),
                None => {
                    let rows = Context { for_sparse: true, ..context }.evaluate(term, faults)?;
                    Rc::new(Entries::new(rows, *depth, faults))
                }
            };
            shared.push((term, entries.clone()));
            let mut elements = None;
            if has_values {
                let (declared, ragged_levels) = declared_levels(port, *depth, *part);
                entries.check(&declared, ragged_levels, faults);
                let (values, null) = (&entries.lists.values, &entries.lists.null);
                elements = Some(cast::to_elements(values, dtype, &entries.spans, null, faults)?);
            }
            Ok(Input::Entries { entries, elements, part: *part })
        }
    }
}

/// The declared size of each level of a row's lists, and how many levels come before the dense
/// axes of the values.
fn declared_levels(port: &Port, depth: usize, part: Option<Part>) -> (Vec<Option<usize>>, usize) {
    let inner = port.shape.as_deref().and_then(|sizes| sizes.get(1..)).unwrap_or_default();
    let outer = depth.saturating_sub(inner.len());
    let declared = [&vec![None; outer], inner].concat();
    match &port.layout {
        Layout::Ragged { row_splits, .. } => (declared, row_splits.len()),
        _ if part.is_some() => (declared, outer),
        _ => (declared, depth),
    }
}

/// In the order of [`Layout::tensors`].
fn entry_tensors(
    port: &Port,
    entries: &Entries,
    elements: Option<&Elements>,
    part: Option<Part>,
    rows: &[usize],
) -> Vec<Tensor> {
    let (declared, ragged_levels) = declared_levels(port, entries.depth(), part);
    let make = |part: Part, dtype: DType| match part {
        Part::Indices => Some(entries.indices(rows, dtype)),
        Part::DenseShape if matches!(port.layout, Layout::Dense(_)) => {
            Some(entries.dense_shape(rows, &[], dtype))
        }
        Part::DenseShape => Some(entries.dense_shape(rows, &declared, dtype)),
        Part::RowSplits(level) => Some(entries.row_splits(rows, level, dtype)),
        Part::Values => {
            let count = rows.iter().map(|row| entries.items(*row, ragged_levels).len()).sum();
            let item = declared[ragged_levels..].iter().map(|size| size.unwrap_or(0));
            let shape = [count].into_iter().chain(item).collect();
            let spans = rows.iter().map(|row| entries.items(*row, entries.depth()));
            Some(gather(elements?, spans, dtype, shape))
        }
    };
    let values = (Part::Values, port.dtype);
    let parts = match &port.layout {
        Layout::Dense(_) => vec![(part.unwrap_or(Part::Values), port.dtype)],
        Layout::Sparse { .. } => {
            vec![(Part::Indices, DType::Int64), values, (Part::DenseShape, DType::Int64)]
        }
        Layout::Ragged { splits_dtype, .. } => {
            let splits = (0..ragged_levels).map(|level| (Part::RowSplits(level), *splits_dtype));
            [values].into_iter().chain(splits).collect()
        }
    };
    parts.into_iter().filter_map(|(part, dtype)| make(part, dtype)).collect()
}

/// A tensor of some spans of elements, with no copy if each follows the last.
fn gather(
    elements: &Elements,
    spans: impl Iterator<Item = Range<usize>>,
    dtype: DType,
    mut shape: Vec<usize>,
) -> Tensor {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for span in spans.filter(|span| !span.is_empty()) {
        match runs.last_mut() {
            Some(run) if run.end == span.start => run.end = span.end,
            _ => runs.push(span),
        }
    }
    let width = dtype.plain().width().unwrap_or(1);
    let elements = match (elements, &runs[..]) {
        (Elements::Plain(buffer), [run]) => {
            Elements::Plain(buffer.slice_with_length(run.start * width, run.len() * width))
        }
        (Elements::Plain(buffer), _) => {
            let mut copy = MutableBuffer::new(runs.iter().map(|run| run.len() * width).sum());
            for run in runs {
                copy.extend_from_slice(&buffer[run.start * width..run.end * width]);
            }
            Elements::Plain(copy.into())
        }
        (Elements::Strings(strings), [run]) => {
            Elements::Strings(strings.slice(run.start, run.len()))
        }
        (Elements::Strings(strings), _) => {
            let picked: Vec<&[u8]> =
                runs.into_iter().flatten().map(|at| strings.value(at)).collect();
            Elements::Strings(BinaryArray::from_vec(picked))
        }
    };
    if dtype.is_complex() {
        shape.pop();
    }
    Tensor { dtype, shape, elements }
}
