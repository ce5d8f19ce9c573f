//! A batch after its feeds were computed, from which the tensors of each call are cut.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int64Array, RecordBatch};
use arrow::buffer::{Buffer, MutableBuffer};

use super::binding::Feed;
use super::compute::context::{Context, Texts, Tools};
use super::compute::steps;
use super::form::{Form, Part, row_shape};
use super::rows::cast;
use super::rows::dense::Dense;
use super::rows::entries::Entries;
use super::spec::constant;
use super::term::{Term, TokenPart};
use crate::Result;
use crate::base::faults::Faults;
use crate::base::tensor::{DType, Elements, Layout, Port, Tensor};
use crate::base::widening::Widening;

/// Every feed's value for every row of a batch.
pub struct Fed {
    pub(super) inputs: Vec<(Port, Input)>,
    /// Whether each row is null in some dense input, and so is not scored.
    pub null: Vec<bool>,
    /// The size of the dense values, which may be far more than the batch's.
    pub bytes: usize,
    /// The tokens of each row; empty unless an input takes any number of them.
    pub tokens: Vec<usize>,
    /// The rows whose text was cut at the longest length.
    pub truncated: Vec<usize>,
    can_pad: bool,
}

pub(super) enum Input {
    Constant(Tensor),
    Dense {
        rows: Dense,
        elements: Elements,
        batched: bool,
        /// The bytes of a padding element, where the rows are tokens of any length.
        filler: Option<Buffer>,
    },
    /// `elements` is there unless the part is made of indices.
    Entries {
        entries: Arc<Entries>,
        elements: Option<Elements>,
        part: Option<Part>,
    },
}

/// The graph tensors that `feeds` fill.
pub fn tensor_names(feeds: &[Feed]) -> Vec<&str> {
    in_order_of_call(feeds).flat_map(|feed| feed.port.layout.tensors()).collect()
}

/// Has the feeds of pixels give their bytes. Returns how each of [`tensor_names`] is then widened.
pub fn send_bytes(feeds: &mut [Feed]) -> Vec<Option<Widening>> {
    let mut widenings = BTreeMap::new();
    for feed in feeds.iter_mut() {
        if let Some((bytes, widening)) = feed.as_bytes() {
            *feed = bytes;
            widenings.insert(feed.port.layout.tensors()[0].to_owned(), widening);
        }
    }
    tensor_names(feeds).into_iter().map(|name| widenings.get(name).cloned()).collect()
}

/// The values of a flattened input go before its other parts, since their type is the term's.
fn in_order_of_call(feeds: &[Feed]) -> impl Iterator<Item = &Feed> {
    let (first, then): (Vec<_>, Vec<_>) = feeds.iter().partition(
        |feed| !matches!(feed.form, Form::Entries { part: Some(part), .. } if part != Part::Values),
    );
    first.into_iter().chain(then)
}

impl Fed {
    /// Computes `feeds`, adding the rows that do not fit to `faults`.
    pub fn new(
        feeds: &[Feed],
        batch: &RecordBatch,
        tools: &Tools,
        faults: &mut Faults,
    ) -> Result<Self> {
        let mut fed = Self {
            inputs: Vec::new(),
            null: vec![false; batch.num_rows()],
            bytes: 0,
            tokens: Vec::new(),
            truncated: Vec::new(),
            can_pad: false,
        };
        let (mut shared, texts, mut open_ended) = (Vec::new(), Texts::default(), Vec::new());
        for feed in in_order_of_call(feeds) {
            let mut found = Faults::default();
            let context = Context::new(batch, tools, &texts, feed.port.dtype);
            let input = compute(feed, context, &mut shared, &mut found)?;
            if !found.is_empty() {
                faults.absorb(found, &feed.context());
            }
            if let Input::Dense { rows, .. } = &input {
                fed.null.iter_mut().zip(&rows.null).for_each(|(any, null)| *any |= null);
                fed.bytes += rows.values.len() * feed.port.dtype.width().unwrap_or(4);
            }
            if let (Input::Dense { rows, filler: Some(_), .. }, Some(Term::Tokens(text, part))) =
                (&input, feed.term())
            {
                fed.tokens.resize(rows.rows(), 0);
                let all = fed.tokens.iter_mut().enumerate();
                all.for_each(|(row, tokens)| *tokens = rows.span(row).len().max(*tokens));
                open_ended.push((text, *part));
            }
            fed.inputs.push((feed.port.clone(), input));
        }
        fed.truncated = texts.truncated();
        fed.can_pad = open_ended.iter().any(|(_, part)| *part == TokenPart::Mask)
            && open_ended.iter().all(|(text, _)| *text == open_ended[0].0);
        Ok(fed)
    }

    /// Whether a call could be padded: its tokens are of one text, and a mask goes with them.
    pub fn can_pad(&self) -> bool {
        self.can_pad
    }

    /// Splits `rows` into groups that can share a call, each in order. With `pads`, the number of
    /// tokens may differ within one.
    pub fn group_by_shape(&self, mut rows: Vec<usize>, pads: bool) -> Vec<Vec<usize>> {
        let is_padded =
            |input: &Input| pads && matches!(input, Input::Dense { filler: Some(_), .. });
        let inputs = self.inputs.iter().map(|(_, input)| input);
        let varying: Vec<&Input> = inputs.filter(|at| at.varies() && !is_padded(at)).collect();
        if varying.is_empty() {
            return vec![rows];
        }
        let key = |row: usize| varying.iter().map(move |input| input.shape_of(row));
        rows.sort_by(|a, b| key(*a).cmp(key(*b)));
        rows.chunk_by(|a, b| key(*a).eq(key(*b))).map(<[usize]>::to_vec).collect()
    }

    /// The values of [`tensor_names`] for a call of `rows`, which are good and of one group.
    pub fn tensors(&self, rows: &[usize]) -> Vec<Tensor> {
        let tokens = rows.iter().filter(|_| self.can_pad).map(|row| self.tokens[*row]);
        self.padded_tensors(rows, tokens.max().unwrap_or(0))
    }

    /// The same with `width` tokens in each row, if [`Self::can_pad`].
    pub fn padded_tensors(&self, rows: &[usize], width: usize) -> Vec<Tensor> {
        let mut tensors = Vec::new();
        for (port, input) in &self.inputs {
            let made = match input {
                Input::Constant(tensor) => vec![tensor.clone()],
                Input::Dense {
                    rows: dense,
                    elements: Elements::Plain(all),
                    filler: Some(filler),
                    ..
                } if self.can_pad => {
                    let elements =
                        fill_up(all, rows.iter().map(|row| dense.span(*row)), filler, width);
                    vec![Tensor { dtype: port.dtype, shape: vec![rows.len(), width], elements }]
                }
                Input::Dense { rows: dense, elements, batched, .. } => {
                    let batch = batched.then_some(rows.len());
                    let shape = batch.iter().chain(dense.shapes.of(rows[0])).copied().collect();
                    let spans = rows.iter().map(|row| dense.span(*row));
                    vec![gather(elements, spans, port.dtype, shape)]
                }
                Input::Entries { entries, elements, part } => {
                    entry_tensors(port, entries, elements.as_ref(), *part, rows)
                }
            };
            tensors.extend(made);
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
    context: Context,
    shared: &mut Vec<(&'a Term, Arc<Entries>)>,
    faults: &mut Faults,
) -> Result<Input> {
    let (port, dtype) = (&feed.port, feed.port.dtype);
    match &feed.form {
        Form::Constant(text) => {
            constant::tensor(text, port, &context.tools.limits).map(Input::Constant)
        }
        Form::Dense { term, batched } => {
            let row_shape = &row_shape(port, *batched);
            let context = Context { row_shape, ..context };
            let (mut rows, mut filler) = (context.dense(term, faults)?, None);
            if let Term::Tokens(_, part) = term {
                let value: ArrayRef = Arc::new(Int64Array::from(vec![part.filler(context.tools)?]));
                match row_shape.as_deref() {
                    Some(&[Some(length)]) => {
                        rows = steps::pad(rows, &value, length, &context, faults)?
                    }
                    None | Some([None]) if *batched => filler = as_element(&value, dtype)?,
                    _ => {}
                }
            }
            if let Some(declared) = row_shape {
                rows = rows.fit(declared, faults);
            } else if dtype.is_complex() {
                rows = rows.map_shapes(faults, |shape| match shape.last() {
                    Some(2) => Ok(shape.to_vec()),
                    _ => Err("a complex number is a pair [real, imaginary]".to_owned()),
                });
            }
            let elements = cast::to_elements(&rows.values, dtype, &rows.spans, &rows.null, faults)?;
            Ok(Input::Dense { rows, elements, batched: *batched, filler })
        }
        Form::Entries { term, depth, part } => {
            let has_values = part.is_none_or(|part| part == Part::Values);
            let entries = match shared.iter().find(|(other, _)| !has_values && *other == term) {
                Some((_, entries)) => entries.clone(),
                None => {
                    let rows = Context { for_sparse: true, ..context }.evaluate(term, faults)?;
                    Arc::new(Entries::new(rows, *depth, faults))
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

/// The bytes of one value, if `dtype` holds it.
fn as_element(value: &ArrayRef, dtype: DType) -> Result<Option<Buffer>> {
    let mut misfit = Faults::default();
    Ok(match cast::to_elements(value, dtype, &[0], &[false], &mut misfit)? {
        Elements::Plain(bytes) if misfit.is_empty() && !dtype.is_complex() => Some(bytes),
        _ => None,
    })
}

/// Each span of `all`, and then `filler` up to `width` elements.
fn fill_up(
    all: &[u8],
    spans: impl ExactSizeIterator<Item = Range<usize>>,
    filler: &[u8],
    width: usize,
) -> Elements {
    let size = filler.len();
    let mut filled = MutableBuffer::new(spans.len() * width * size);
    for span in spans {
        filled.extend_from_slice(&all[span.start * size..span.end * size]);
        (span.len()..width).for_each(|_| filled.extend_from_slice(filler));
    }
    Elements::Plain(filled.into())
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
