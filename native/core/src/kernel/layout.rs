//! Ops that reshape, repeat, join or choose elements of any type.

use std::borrow::Cow;

use super::Outcome;
use super::elements::{self, Run, assemble, count, plain, strided, strides};
use crate::base::shape::show;
use crate::base::tensor::{Shape, Tensor, show_shape};

/// The same elements, which are not copied.
pub fn shaped(x: &Tensor, shape: Vec<usize>) -> Tensor {
    Tensor { dtype: x.dtype, shape, elements: x.elements.clone() }
}

pub fn mismatch(a: &[usize], b: &[usize]) -> String {
    format!("the shapes {} and {} do not fit together", show(a), show(b))
}

pub fn reshape(x: &Tensor, sizes: &[i64]) -> Outcome {
    let size = |size: &i64| if *size == -1 { Ok(1) } else { elements::size(*size) };
    let mut shape = sizes.iter().map(size).collect::<Outcome<Vec<_>>>()?;
    let product = |sizes: &[usize], skips_zeros: bool| {
        let factors = sizes.iter().filter(|size| !skips_zeros || **size > 0);
        factors.fold(1_usize, |product, size| product.saturating_mul(*size))
    };
    let open: Vec<usize> = (0..sizes.len()).filter(|axis| sizes[*axis] == -1).collect();
    if let [axis] = open[..] {
        // Where the target has an empty axis, the other axes decide the open size.
        shape[axis] = product(&x.shape, shape.contains(&0)) / product(&shape, true);
    }
    if open.len() > 1 || product(&shape, false) != count(x) {
        return Err(format!("the shape {} cannot become {sizes:?}", show(&x.shape)));
    }
    Ok(shaped(x, shape))
}

pub fn expand_dims(x: &Tensor, axis: i64) -> Outcome {
    let mut shape = x.shape.clone();
    shape.insert(elements::axis(axis, x.shape.len() + 1)?, 1);
    Ok(shaped(x, shape))
}

/// Drops the `axes`, or if none is named, all of size 1.
pub fn squeeze(x: &Tensor, axes: &[i64]) -> Outcome {
    let named = axes.iter().map(|axis| elements::axis(*axis, x.shape.len()));
    let named = named.collect::<Outcome<Vec<_>>>()?;
    if let Some(axis) = named.iter().find(|axis| x.shape[**axis] != 1) {
        return Err(format!("axis {axis} of the shape {} is not of size 1", show(&x.shape)));
    }
    let is_kept = |at: &usize| x.shape[*at] != 1 || !(named.is_empty() || named.contains(at));
    Ok(shaped(x, (0..x.shape.len()).filter(is_kept).map(|axis| x.shape[axis]).collect()))
}

pub fn ensure_shape(x: &Tensor, declared: &Shape) -> Outcome {
    let fits = |declared: &Vec<Option<usize>>| {
        let mut sizes = declared.iter().zip(&x.shape);
        declared.len() == x.shape.len() && sizes.all(|(a, b)| a.is_none_or(|a| a == *b))
    };
    if declared.as_ref().is_none_or(fits) {
        return Ok(x.clone());
    }
    Err(format!("a tensor is {}, and not {}", show(&x.shape), show_shape(declared)))
}

pub fn concat(parts: &[&Tensor], axis: i64) -> Outcome {
    let first = &parts.first().ok_or("the op has no input")?.shape;
    let axis = elements::axis(axis, first.len())?;
    let fits = |shape: &[usize]| {
        shape.len() == first.len()
            && (0..shape.len()).all(|at| at == axis || shape[at] == first[at])
    };
    if let Some(other) = parts.iter().find(|part| !fits(&part.shape)) {
        return Err(mismatch(first, &other.shape));
    }
    let mut shape = first.clone();
    shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
    let lengths: Vec<usize> = parts.iter().map(|at| at.shape[axis..].iter().product()).collect();
    let row = |row: usize| {
        let lengths = lengths.iter().copied().enumerate();
        lengths.map(move |(part, length)| Run { part, start: row * length, length })
    };
    assemble(parts, shape, (0..first[..axis].iter().product()).flat_map(row))
}

pub fn pack(parts: &[&Tensor], axis: i64) -> Outcome {
    let parts = parts.iter().map(|part| expand_dims(part, axis)).collect::<Outcome<Vec<_>>>()?;
    concat(&parts.iter().collect::<Vec<_>>(), axis)
}

pub fn tile(x: &Tensor, repeats: &[usize]) -> Outcome {
    if repeats.len() != x.shape.len() {
        return Err(mismatch(&x.shape, repeats));
    }
    // Each axis has another in front of it, along which the walk stands still.
    let sizes: Vec<usize> = repeats.iter().zip(&x.shape).flat_map(|(a, b)| [*a, *b]).collect();
    let steps: Vec<isize> = strides(&x.shape).into_iter().flat_map(|step| [0, step]).collect();
    let tiled = strided(x, &sizes, 0, &steps)?;
    Ok(shaped(&tiled, sizes.chunks(2).map(|pair| pair[0].saturating_mul(pair[1])).collect()))
}

/// The strides with which a tensor of shape `from` is read as one of the larger shape `to`.
pub fn broadcast_strides(from: &[usize], to: &[usize]) -> Outcome<Vec<isize>> {
    let added = to.len().checked_sub(from.len()).ok_or_else(|| mismatch(from, to))?;
    let step = |((size, wanted), step): ((&usize, &usize), isize)| match size {
        1 => Ok(0),
        _ if size == wanted => Ok(step),
        _ => Err(mismatch(from, to)),
    };
    let steps = from.iter().zip(&to[added..]).zip(strides(from)).map(step);
    (0..added).map(|_| Ok(0)).chain(steps).collect()
}

pub fn broadcast_to(x: &Tensor, shape: Vec<usize>) -> Outcome {
    strided(x, &shape, 0, &broadcast_strides(&x.shape, &shape)?)
}

/// An input of an op on elements: one for each of the result, or one for all.
pub struct Operand<'a> {
    pub tensor: Cow<'a, Tensor>,
    /// Its element for the result's element `at` is at `at * step`.
    pub step: usize,
}

/// The shape of the result of an op on elements, and its inputs laid out for that.
pub fn broadcast<'a>(inputs: &[&'a Tensor]) -> Outcome<(Vec<usize>, Vec<Operand<'a>>)> {
    let mut shape = vec![1; inputs.iter().map(|x| x.shape.len()).max().unwrap_or(0)];
    for x in inputs {
        let sizes = shape.iter_mut().rev().zip(x.shape.iter().rev());
        sizes.filter(|(size, _)| **size == 1).for_each(|(size, other)| *size = *other);
    }
    let operand = |x: &&'a Tensor| {
        let is_single = count(x) == 1;
        let tensor = match is_single || x.shape == shape {
            true => Cow::Borrowed(*x),
            false => Cow::Owned(broadcast_to(x, shape.clone())?),
        };
        Ok(Operand { tensor, step: usize::from(!is_single) })
    };
    let operands = inputs.iter().map(operand).collect::<Outcome<_>>()?;
    Ok((shape, operands))
}

pub fn select(condition: &Tensor, yes: &Tensor, no: &Tensor, by_rows: bool) -> Outcome {
    let mut condition = condition.clone();
    if by_rows {
        // The older op broadcasts nothing else.
        if yes.shape != no.shape {
            return Err(mismatch(&yes.shape, &no.shape));
        }
        if !yes.shape.starts_with(&condition.shape) {
            return Err(mismatch(&condition.shape, &yes.shape));
        }
        condition.shape.resize(yes.shape.len(), 1);
    }
    let (shape, operands) = broadcast(&[no, yes, &condition])?;
    let (flags, count) = (plain::<u8>(&operands[2].tensor)?, shape.iter().product());
    let steps = [0, 1, 2].map(|at| operands[at].step);
    let runs = (0..count).map(|at: usize| {
        let part = usize::from(flags[at * steps[2]] != 0);
        Run::one(part, at * steps[part])
    });
    assemble(&[&operands[0].tensor, &operands[1].tensor], shape, runs)
}
