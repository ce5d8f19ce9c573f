//! Sparse and ragged outputs as columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, UInt64Array};
use arrow::buffer::{OffsetBuffer, ScalarBuffer};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Int64Type};

use super::functions::pair;
use super::values::{list, nest, plain_shape, values_of};
use crate::base::tensor::{DType, Elements, Tensor};
use crate::{Error, Result};

fn integers(tensor: &Tensor) -> Result<ScalarBuffer<i64>> {
    Ok(cast(&values_of(tensor)?, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone())
}

fn malformed() -> Error {
    Error::Model("The model returned a malformed sparse or ragged tensor.".to_owned())
}

/// Nested lists, one for each item of the first axis. `leaves` are the elements of `values`.
pub fn ragged(values: &Tensor, leaves: ArrayRef, row_splits: &[Tensor]) -> Result<ArrayRef> {
    row_splits.iter().rev().try_fold(nest(leaves, &plain_shape(values))?, |items, splits| {
        let splits = integers(splits)?;
        let covers = splits.first() == Some(&0) && splits.last() == Some(&(items.len() as i64));
        if !covers || !splits.is_sorted() {
            return Err(malformed());
        }
        list(items, OffsetBuffer::new(splits.iter().map(|split| *split as i32).collect()))
    })
}

/// The indices and the values of each of the `rows` of a sparse matrix.
pub fn sparse(indices: &Tensor, values: ArrayRef, rows: usize) -> Result<ArrayRef> {
    let indices = integers(indices)?;
    if indices.len() != values.len() * 2 {
        return Err(malformed());
    }
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_by_key(|entry| &indices[entry * 2..entry * 2 + 2]);
    let mut lengths = vec![0; rows];
    for entry in indices.chunks_exact(2) {
        *lengths.get_mut(entry[0] as usize).ok_or_else(malformed)? += 1;
    }
    let offsets = OffsetBuffer::from_lengths(lengths);
    let columns = Int64Array::from_iter_values(order.iter().map(|entry| indices[entry * 2 + 1]));
    let order = UInt64Array::from_iter_values(order.iter().map(|entry| *entry as u64));
    pair(list(Arc::new(columns), offsets.clone())?, list(take(&values, &order, None)?, offsets)?)
}

/// The lengths of a row's lists, level by level, and then its values.
pub fn ragged_row(values: &Tensor, row_splits: &[Tensor], row: usize) -> Vec<Tensor> {
    let (mut parts, mut items) = (Vec::new(), row..row + 1);
    for splits in row_splits.iter().filter_map(|splits| integers(splits).ok()) {
        let bounds = &splits[items.start..=items.end];
        parts.push(vector(bounds.windows(2).map(|pair| pair[1] - pair[0])));
        items = splits[items.start] as usize..splits[items.end] as usize;
    }
    parts.extend(items.map(|item| values.row(item)));
    parts
}

/// The indices of a row's entries, and then their values.
pub fn sparse_row(indices: &Tensor, values: &Tensor, row: usize) -> Vec<Tensor> {
    let indices = integers(indices).unwrap_or_default();
    let entries = indices.chunks_exact(2).zip(0..).filter(|(at, _)| at[0] == row as i64);
    let mut entries: Vec<(i64, usize)> = entries.map(|(at, entry)| (at[1], entry)).collect();
    entries.sort_unstable();
    let columns = vector(entries.iter().map(|entry| entry.0));
    [columns].into_iter().chain(entries.iter().map(|entry| values.row(entry.1))).collect()
}

fn vector(values: impl ExactSizeIterator<Item = i64>) -> Tensor {
    let shape = vec![values.len()];
    Tensor { dtype: DType::Int64, shape, elements: Elements::Plain(values.collect()) }
}

/// The first size in a sparse tensor's dense shape.
pub fn sparse_rows(dense_shape: &Tensor) -> Result<usize> {
    integers(dense_shape)?.first().map(|rows| *rows as usize).ok_or_else(malformed)
}
