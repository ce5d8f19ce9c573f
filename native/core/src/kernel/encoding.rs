//! Ops that turn numbers into buckets, and buckets into vectors.

use std::ops::AddAssign;

use arrow::datatypes::ArrowNativeType;

use super::Outcome;
use super::elements::{
    self, count, flushed, from_plain, integers, plain, reals, room, scalar, wrong_type,
};
use super::layout::mismatch;
use super::slice::index;
use crate::base::tensor::{DType, Tensor};

/// How many of the sorted `boundaries` each number has reached. A NaN is past them all.
pub fn bucketize(x: &Tensor, boundaries: &[f32]) -> Outcome {
    // TensorFlow compares an integer with a boundary as float32.
    let values = match x.dtype.is_float() {
        true => reals(x)?,
        false => integers(x)?.iter().map(|at| f64::from(*at as f32)).collect(),
    };
    let bucket = |value: f64| {
        boundaries.partition_point(|at| value >= flushed(*at).into() || value.is_nan()) as i32
    };
    Ok(Tensor::of(x.shape.clone(), values.into_iter().map(bucket).collect()))
}

/// Adds a last axis, on which each index is marked. One that is out of range marks nothing.
pub fn one_hot(indices: &Tensor, depth: &Tensor, on: &Tensor, off: &Tensor) -> Outcome {
    let (depth, values) = (elements::size(scalar(depth)?)?, integers(indices)?);
    let marked = values.iter().enumerate().filter(|(_, at)| (0..depth as i64).contains(at));
    let positions = marked.map(|(row, at)| row * depth + *at as usize);
    scatter([&indices.shape[..], &[depth]].concat(), positions, on, off)
}

/// A sparse tensor as a dense one.
pub fn densify(
    indices: &Tensor,
    shape: Vec<usize>,
    values: &Tensor,
    default: &Tensor,
    checks_order: bool,
) -> Outcome {
    let [entries, rank] = [0, 1].map(|axis| indices.shape.get(axis).copied().unwrap_or(1));
    if indices.shape.len() > 2 || rank != shape.len() {
        return Err(mismatch(&indices.shape, &shape));
    }
    if !values.shape.is_empty() && values.shape != [entries] {
        return Err(mismatch(&indices.shape, &values.shape));
    }
    room(&shape)?;
    let indices = integers(indices)?;
    let position = |entry: usize| {
        let mut axes = indices[entry * rank..].iter().zip(&shape);
        axes.try_fold(0, |position, (at, size)| Ok(position * size + index(*at, *size)?))
    };
    let positions = (0..entries).map(position).collect::<Outcome<Vec<usize>>>()?;
    if checks_order && !positions.is_sorted_by(|a, b| a < b) {
        return Err("the indices of a sparse tensor are repeated or out of order".to_owned());
    }
    scatter(shape, positions.into_iter(), values, default)
}

/// A tensor full of `default`, with `values` at `positions`. One value may stand for all.
fn scatter(
    shape: Vec<usize>,
    positions: impl Iterator<Item = usize>,
    values: &Tensor,
    default: &Tensor,
) -> Outcome {
    fn write<T: ArrowNativeType>(
        shape: Vec<usize>,
        positions: impl Iterator<Item = usize>,
        values: &Tensor,
        default: &Tensor,
    ) -> Outcome {
        let &[default] = plain::<T>(default)? else { return Err(mismatch(&default.shape, &[])) };
        let mut all = vec![default; room(&shape)?];
        positions.zip(plain(values)?.iter().cycle()).for_each(|(at, value)| all[at] = *value);
        Ok(from_plain(values.dtype, shape, all))
    }
    match values.dtype.width() {
        Some(1) => write::<u8>(shape, positions, values, default),
        Some(2) => write::<u16>(shape, positions, values, default),
        Some(4) => write::<u32>(shape, positions, values, default),
        _ => write::<u64>(shape, positions, values, default),
    }
}

/// For each row, how often each index below `size` occurs, or the sum of its `weights` if there are
/// any. If `is_binary`, only whether it occurs.
pub fn bincount(indices: &Tensor, size: &Tensor, weights: &Tensor, is_binary: bool) -> Outcome {
    let size = elements::size(scalar(size)?)?;
    let (shape, width) = match indices.shape[..] {
        [rows, width] => (vec![rows, size], width),
        [] | [_] => (vec![size], count(indices)),
        _ => return Err(format!("indices of rank {} cannot be counted", indices.shape.len())),
    };
    if count(weights) > 0 && weights.shape != indices.shape {
        return Err(mismatch(&indices.shape, &weights.shape));
    }
    let indices = integers(indices)?;
    if let Some(negative) = indices.iter().find(|at| **at < 0) {
        return Err(format!("the index {negative} is negative"));
    }
    let bins = Bins { indices: &indices, width, size, is_binary };
    match weights.dtype {
        DType::Float32 => bins.sum::<f32>(shape, weights),
        DType::Float64 => bins.sum::<f64>(shape, weights),
        DType::Int32 => bins.sum::<i32>(shape, weights),
        DType::Int64 => bins.sum::<i64>(shape, weights),
        other => Err(wrong_type(other)),
    }
}

/// Rows of `width` indices, each row with `size` bins.
struct Bins<'a> {
    indices: &'a [i64],
    width: usize,
    size: usize,
    is_binary: bool,
}

impl Bins<'_> {
    fn sum<T>(&self, shape: Vec<usize>, weights: &Tensor) -> Outcome
    where
        T: ArrowNativeType + AddAssign + From<u8>,
    {
        let (terms, mut bins) = (plain::<T>(weights)?, vec![T::from(0); room(&shape)?]);
        for (at, bin) in self.indices.iter().enumerate().filter(|at| *at.1 < self.size as i64) {
            let bin = &mut bins[at / self.width * self.size + *bin as usize];
            match self.is_binary {
                true => *bin = T::from(1),
                false => *bin += terms.get(at).copied().unwrap_or(T::from(1)),
            }
        }
        Ok(from_plain(weights.dtype, shape, bins))
    }
}
