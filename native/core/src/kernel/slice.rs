//! Ops that take some of the elements of a tensor of any type.

use super::Outcome;
use super::elements::{self, Run, assemble, integers, plain, strided, strides};
use super::layout::mismatch;
use crate::base::tensor::Tensor;

/// What each item of a strided slice is, a bit an item.
pub struct Masks {
    pub begin: i64,
    pub end: i64,
    pub ellipsis: i64,
    pub new_axis: i64,
    pub shrink: i64,
}

impl Masks {
    pub(super) fn slice(&self, x: &Tensor, [begin, end, steps]: [&Tensor; 3]) -> Outcome {
        if let Some(other) = [begin, end].iter().find(|other| other.shape != steps.shape) {
            return Err(mismatch(&other.shape, &steps.shape));
        }
        let (begin, end, steps) = (integers(begin)?, integers(end)?, integers(steps)?);
        let has = |mask: i64, item: usize| item < 63 && mask >> item & 1 == 1;
        let is_named = |item: &usize| !has(self.ellipsis | self.new_axis, *item);
        let too_many = "a slice names more axes than the tensor has";
        let skipped = x.shape.len().checked_sub((0..steps.len()).filter(is_named).count());
        let mut axes = x.shape.iter().copied().zip(strides(&x.shape));
        let (mut start, mut taken) = (0, Vec::new());
        for (item, &step) in steps.iter().enumerate() {
            if has(self.ellipsis, item) {
                taken.extend(axes.by_ref().take(skipped.ok_or(too_many)?));
                continue;
            }
            if has(self.new_axis, item) {
                taken.push((1, 0));
                continue;
            }
            let (size, stride) = axes.next().ok_or(too_many)?;
            let size = size as i64;
            let from_front = |at: i64| if at < 0 { at + size } else { at };
            if step == 0 || (step < 0 && has(self.shrink, item)) {
                return Err(format!("a slice has the step {step}"));
            }
            if has(self.shrink, item) {
                start += index(from_front(begin[item]), size as usize)? as isize * stride;
                continue;
            }
            let (low, high) = if step > 0 { (0, size) } else { (-1, size - 1) };
            let (first, last) = if step > 0 { (low, high) } else { (high, low) };
            let bound = |at: i64| from_front(at).clamp(low, high);
            let first = if has(self.begin, item) { first } else { bound(begin[item]) };
            let last = if has(self.end, item) { last } else { bound(end[item]) };
            let span = ((last - first) * step.signum()).max(0) as u64;
            let length = span.div_ceil(step.unsigned_abs()) as usize;
            start += first as isize * stride;
            taken.push((length, if length > 1 { step as isize * stride } else { 0 }));
        }
        let (shape, steps): (Vec<_>, Vec<_>) = taken.into_iter().chain(axes).unzip();
        strided(x, &shape, start, &steps)
    }
}

/// A position among `size` things.
pub fn index(at: i64, size: usize) -> Outcome<usize> {
    let index = usize::try_from(at).ok().filter(|index| *index < size);
    index.ok_or_else(|| format!("the index {at} is not in [0, {size})"))
}

/// Cuts an axis into `count` equal parts.
pub fn split(x: &Tensor, axis: i64, count: usize) -> Outcome<Vec<Tensor>> {
    let (axis, mut shape) = (elements::axis(axis, x.shape.len())?, x.shape.clone());
    if count == 0 || !shape[axis].is_multiple_of(count) {
        return Err(format!("an axis of size {} has no {count} equal parts", shape[axis]));
    }
    shape[axis] /= count;
    let steps = strides(&x.shape);
    let part =
        |part: usize| strided(x, &shape, (part * shape[axis]) as isize * steps[axis], &steps);
    (0..count).map(part).collect()
}

pub fn gather(x: &Tensor, indices: &Tensor, axis: i64) -> Outcome {
    let axis = elements::axis(axis, x.shape.len())?;
    let (before, size, after) = (&x.shape[..axis], x.shape[axis], &x.shape[axis + 1..]);
    let picks =
        integers(indices)?.iter().map(|at| index(*at, size)).collect::<Outcome<Vec<_>>>()?;
    let length: usize = after.iter().product();
    let block = |block: usize| {
        picks.iter().map(move |at| Run { part: 0, start: (block * size + at) * length, length })
    };
    let shape = [before, &indices.shape, after].concat();
    assemble(&[x], shape, (0..before.iter().product()).flat_map(block))
}

/// A row with the index of each element that is true.
pub fn true_indices(flags: &Tensor) -> Outcome {
    let positions = plain::<u8>(flags)?.iter().enumerate().filter(|(_, flag)| **flag != 0);
    let (positions, steps) = (Vec::from_iter(positions.map(|(at, _)| at)), strides(&flags.shape));
    let index = |at: usize| {
        steps.iter().zip(&flags.shape).map(move |(step, size)| (at / *step as usize % size) as i64)
    };
    let shape = vec![positions.len(), flags.shape.len()];
    Ok(Tensor::of(shape, positions.into_iter().flat_map(index).collect()))
}
