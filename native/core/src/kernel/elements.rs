//! Reading, making and copying the elements of tensors, whatever their type.

use std::borrow::Cow;

use arrow::array::{BinaryArray, BinaryBuilder};
use arrow::buffer::Buffer;
use arrow::datatypes::ArrowNativeType;

use super::Outcome;
use crate::base::shape::show;
use crate::base::tensor::{DType, Elements, Tensor};

/// A row can decide the size of a result, and a failed allocation would end the process.
const MOST_ELEMENTS: usize = 1 << 28;
/// Offsets into strings have 32 bits.
const MOST_STRING_BYTES: usize = i32::MAX as usize;

pub fn count(x: &Tensor) -> usize {
    x.shape.iter().product()
}

/// The number of elements of a result, if it is small enough to be made.
pub fn room(shape: &[usize]) -> Outcome<usize> {
    let count = shape.iter().try_fold(1_usize, |count, size| count.checked_mul(*size));
    let count = count.filter(|count| *count <= MOST_ELEMENTS);
    count.ok_or_else(|| format!("a result of shape {} is too large", show(shape)))
}

/// An axis that may be counted from the back.
pub fn axis(axis: i64, rank: usize) -> Outcome<usize> {
    let from_front = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok();
    from_front.filter(|at| *at < rank).ok_or_else(|| format!("rank {rank} has no axis {axis}"))
}

pub fn wrong_type(dtype: DType) -> String {
    format!("the op does not take {dtype}")
}

/// Numbers as `T`, which must be as wide as they are.
pub fn plain<T: ArrowNativeType>(x: &Tensor) -> Outcome<&[T]> {
    match &x.elements {
        Elements::Plain(buffer) if x.dtype.width() == Some(size_of::<T>()) => {
            Ok(if buffer.is_empty() { &[] } else { buffer.typed_data() })
        }
        _ => Err(wrong_type(x.dtype)),
    }
}

pub fn strings(x: &Tensor) -> Outcome<&BinaryArray> {
    match &x.elements {
        Elements::Strings(strings) => Ok(strings),
        Elements::Plain(_) => Err(wrong_type(x.dtype)),
    }
}

/// Each string of a tensor, in place.
pub fn texts(x: &Tensor) -> Outcome<impl Iterator<Item = &[u8]>> {
    let strings = strings(x)?;
    Ok((0..count(x)).map(|at| strings.value(at)))
}

/// Integers or bools as int64.
pub fn integers(x: &Tensor) -> Outcome<Cow<'_, [i64]>> {
    fn widened<T: ArrowNativeType + Into<i64>>(x: &Tensor) -> Outcome<Cow<'_, [i64]>> {
        Ok(plain::<T>(x)?.iter().map(|value| (*value).into()).collect())
    }
    match x.dtype {
        DType::Int64 => plain(x).map(Cow::Borrowed),
        DType::Int32 => widened::<i32>(x),
        DType::Int16 => widened::<i16>(x),
        DType::Int8 => widened::<i8>(x),
        DType::UInt32 => widened::<u32>(x),
        DType::UInt16 => widened::<u16>(x),
        DType::UInt8 | DType::Bool => widened::<u8>(x),
        other => Err(wrong_type(other)),
    }
}

/// Floats as float64. Subnormals count as zero, as they do in TensorFlow's threads.
pub fn reals(x: &Tensor) -> Outcome<Vec<f64>> {
    match x.dtype {
        DType::Float32 => Ok(plain::<f32>(x)?.iter().map(|at| flushed(*at).into()).collect()),
        DType::Float64 => Ok(plain::<f64>(x)?.iter().map(|at| flushed(*at)).collect()),
        other => Err(wrong_type(other)),
    }
}

/// Zero in place of a subnormal.
pub fn flushed<T: num_traits::Float>(value: T) -> T {
    if value.abs() < T::min_positive_value() { T::zero().copysign(value) } else { value }
}

/// The only element of an integer tensor.
pub fn scalar(x: &Tensor) -> Outcome<i64> {
    match integers(x)?[..] {
        [only] => Ok(only),
        _ => Err(format!("a tensor of shape {} stands for one number", show(&x.shape))),
    }
}

/// A number of things.
pub fn size(value: i64) -> Outcome<usize> {
    usize::try_from(value).map_err(|_| format!("a size is {value}"))
}

pub fn sizes(x: &Tensor) -> Outcome<Vec<usize>> {
    integers(x)?.iter().copied().map(size).collect()
}

/// A tensor of `dtype`, whose elements are as wide as `T`.
pub fn from_plain<T: ArrowNativeType>(
    dtype: DType,
    shape: Vec<usize>,
    values: impl IntoIterator<Item = T>,
) -> Tensor {
    Tensor { dtype, shape, elements: Elements::Plain(Buffer::from_vec(Vec::from_iter(values))) }
}

pub fn from_flags(shape: Vec<usize>, flags: impl Iterator<Item = bool>) -> Tensor {
    from_plain(DType::Bool, shape, flags.map(u8::from))
}

/// Integers converted to `dtype`. Those that are too wide for it wrap around.
pub fn from_integers(
    dtype: DType,
    shape: Vec<usize>,
    values: impl IntoIterator<Item = i64>,
) -> Outcome {
    let values = values.into_iter();
    Ok(match dtype {
        DType::Int64 => from_plain(dtype, shape, values),
        DType::Int32 | DType::UInt32 => from_plain(dtype, shape, values.map(|at| at as u32)),
        DType::Int16 | DType::UInt16 => from_plain(dtype, shape, values.map(|at| at as u16)),
        DType::Int8 | DType::UInt8 => from_plain(dtype, shape, values.map(|at| at as u8)),
        DType::Bool => from_flags(shape, values.map(|at| at != 0)),
        DType::Float32 => from_plain(dtype, shape, values.map(|at| at as f32)),
        DType::Float64 => from_plain(dtype, shape, values.map(|at| at as f64)),
        other => return Err(wrong_type(other)),
    })
}

/// The elements of a string tensor, written one after another into one buffer.
#[derive(Default)]
pub struct Texts(BinaryBuilder);

impl Texts {
    pub fn push(&mut self, text: &[u8]) -> Outcome<()> {
        if self.0.values_slice().len() + text.len() > MOST_STRING_BYTES {
            return Err("the strings of a result take more than 2 GiB".to_owned());
        }
        self.0.append_value(text);
        Ok(())
    }

    pub fn finish(mut self, shape: Vec<usize>) -> Tensor {
        Tensor { dtype: DType::String, shape, elements: Elements::Strings(self.0.finish()) }
    }
}

/// Elements that follow each other in one of several tensors.
pub struct Run {
    pub part: usize,
    pub start: usize,
    pub length: usize,
}

impl Run {
    pub fn one(part: usize, start: usize) -> Self {
        Self { part, start, length: 1 }
    }
}

/// A tensor of `shape`, which `runs` fill from `parts` of one type.
pub fn assemble(parts: &[&Tensor], shape: Vec<usize>, runs: impl Iterator<Item = Run>) -> Outcome {
    fn copy<T: ArrowNativeType>(
        parts: &[&Tensor],
        shape: Vec<usize>,
        runs: impl Iterator<Item = Run>,
    ) -> Outcome {
        let sources = parts.iter().map(|part| plain(part)).collect::<Outcome<Vec<&[T]>>>()?;
        let mut values = Vec::with_capacity(room(&shape)?);
        runs.for_each(|Run { part, start, length }| match length {
            1 => values.push(sources[part][start]),
            _ => values.extend_from_slice(&sources[part][start..start + length]),
        });
        Ok(from_plain(parts[0].dtype, shape, values))
    }
    let dtype = parts.first().ok_or("the op has no input")?.dtype;
    match dtype.width() {
        Some(1) => copy::<u8>(parts, shape, runs),
        Some(2) => copy::<u16>(parts, shape, runs),
        Some(4) => copy::<u32>(parts, shape, runs),
        Some(8) => copy::<u64>(parts, shape, runs),
        Some(_) => Err(wrong_type(dtype)),
        None => {
            room(&shape)?;
            let sources = parts.iter().map(|part| strings(part)).collect::<Outcome<Vec<_>>>()?;
            let mut texts = Texts::default();
            for Run { part, start, length } in runs {
                (start..start + length).try_for_each(|at| texts.push(sources[part].value(at)))?;
            }
            Ok(texts.finish(shape))
        }
    }
}

/// How far apart the neighbours along each axis lie.
pub fn strides(shape: &[usize]) -> Vec<isize> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().product::<usize>() as isize).collect()
}

/// The positions that a walk over `shape` visits, if a step along each axis moves by `strides`.
pub fn walk(shape: &[usize], start: isize, strides: &[isize]) -> impl Iterator<Item = usize> {
    let (mut index, mut position) = (vec![0; shape.len()], start);
    (0..shape.iter().product()).map(move |_: usize| {
        let visited = position as usize;
        for axis in (0..shape.len()).rev() {
            (index[axis], position) = (index[axis] + 1, position + strides[axis]);
            if index[axis] < shape[axis] {
                break;
            }
            (index[axis], position) = (0, position - strides[axis] * shape[axis] as isize);
        }
        visited
    })
}

/// The elements of `x` that a [`walk`] visits.
pub fn strided(x: &Tensor, shape: &[usize], start: isize, strides: &[isize]) -> Outcome {
    let count = room(shape)?;
    let (mut outer, mut length) = (shape.len(), 1);
    while count > 0 && outer > 0 && (shape[outer - 1] == 1 || strides[outer - 1] == length as isize)
    {
        (outer, length) = (outer - 1, length * shape[outer - 1]);
    }
    let runs = walk(&shape[..outer], start, strides).map(|start| Run { part: 0, start, length });
    assemble(&[x], shape.to_vec(), runs)
}
