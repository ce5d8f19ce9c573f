//! How long the rows of a fed batch are, and whether they differ.

use std::ops::Range;

use super::fed::{Fed, Input};
use crate::base::tensor::{DType, Elements, Port};

impl Fed {
    /// For each row, the bytes of its strings, its tokens, and the items of its sparse and ragged
    /// inputs. It is empty if there are no such inputs.
    pub fn lengths(&self) -> Vec<usize> {
        let mut lengths = Vec::new();
        for input in self.inputs_with_length() {
            lengths.resize(self.null.len(), 0);
            lengths.iter_mut().enumerate().for_each(|(row, length)| *length += input.length(row));
        }
        lengths
    }

    /// Each input whose rows differ in length, but for the `known` ones: its position, and the
    /// places among `rows` of its shortest and its longest.
    pub fn extremes(&self, rows: &[usize], known: &[usize]) -> Vec<(usize, [usize; 2])> {
        let inputs = self.inputs_with_length().enumerate().filter(|(at, _)| !known.contains(at));
        let ends = |(position, input): (usize, &Input)| {
            let first = input.length(*rows.first()?);
            rows.iter().find(|row| input.length(**row) != first)?;
            let length = |place: &usize| input.length(rows[*place]);
            let (shortest, longest) =
                ((0..rows.len()).min_by_key(length)?, (0..rows.len()).max_by_key(length)?);
            Some((position, [shortest, longest]))
        };
        inputs.filter_map(ends).collect()
    }

    /// How many values a row gives its dense inputs.
    pub fn numbers(&self, row: usize) -> usize {
        let dense = self.inputs.iter().filter(|(_, input)| matches!(input, Input::Dense { .. }));
        dense.filter_map(|(_, input)| input.values(row)).map(|(_, span)| span.len()).sum()
    }

    /// The length of a row's longest dense sequence: token ids, or steps of several values, whose
    /// number the input leaves open.
    pub fn steps(&self, row: usize) -> usize {
        let steps = |(port, input): &(Port, Input)| {
            let Input::Dense { rows, batched: true, .. } = input else { return None };
            let shape = rows.shapes.of(row);
            let is_open = port.shape.as_ref().is_none_or(|sizes| sizes.get(1) == Some(&None));
            let is_sequence = shape.len() > 1 || matches!(port.dtype, DType::Int32 | DType::Int64);
            shape.first().copied().filter(|_| is_open && is_sequence)
        };
        self.inputs.iter().filter_map(steps).max().unwrap_or(0)
    }

    /// Whether two rows give the model different values.
    pub fn differ(&self, one: usize, other: usize) -> bool {
        self.inputs.iter().any(|(port, input)| {
            let width = port.dtype.plain().width().unwrap_or(1);
            let bytes = |row| match input.values(row)? {
                (Elements::Plain(all), span) => Some(&all[span.start * width..span.end * width]),
                (Elements::Strings(all), span) => Some(&all.value_data()[string_bytes(all, &span)]),
            };
            bytes(one) != bytes(other)
        })
    }

    fn inputs_with_length(&self) -> impl Iterator<Item = &Input> {
        self.inputs.iter().map(|(_, input)| input).filter(|input| match input {
            Input::Constant(_) => false,
            Input::Dense { elements, filler, .. } => {
                filler.is_some() || matches!(elements, Elements::Strings(_))
            }
            Input::Entries { elements, .. } => elements.is_some(),
        })
    }
}

fn string_bytes(strings: &arrow::array::BinaryArray, span: &Range<usize>) -> Range<usize> {
    let offsets = strings.value_offsets();
    offsets[span.start] as usize..offsets[span.end] as usize
}

impl Input {
    /// All its elements, and those of a row.
    fn values(&self, row: usize) -> Option<(&Elements, Range<usize>)> {
        match self {
            Self::Constant(_) => None,
            Self::Dense { rows, elements, .. } => Some((elements, rows.span(row))),
            Self::Entries { entries, elements, .. } => {
                Some((elements.as_ref()?, entries.items(row, entries.depth())))
            }
        }
    }

    fn length(&self, row: usize) -> usize {
        match (self.values(row), self) {
            (Some((Elements::Strings(all), span)), Self::Dense { .. }) => {
                string_bytes(all, &span).len()
            }
            (Some((Elements::Strings(all), span)), _) => {
                span.len() + string_bytes(all, &span).len()
            }
            (values, _) => values.map_or(0, |(_, span)| span.len()),
        }
    }
}
