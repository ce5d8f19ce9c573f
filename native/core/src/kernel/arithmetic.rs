//! Ops on elements whose results are exact: integer arithmetic, logic, comparisons and casts.

use super::Outcome;
use super::elements::{
    self, flushed, from_flags, from_integers, from_plain, integers, plain, reals, room, texts,
    walk, wrong_type,
};
use super::layout::{Operand, broadcast, broadcast_strides};
use crate::base::tensor::{DType, Tensor};

/// An op on two integers, which wraps around. On bools, `Min` is "and", and `Max` is "or".
#[derive(Clone, Copy, PartialEq)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    FloorDiv,
    FloorMod,
    Min,
    Max,
}

#[derive(Clone, Copy)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
}

/// The pairs of elements of two operands, of which either may be a single one.
fn pairs<'a, T: Copy>(
    operands: &[Operand],
    [x, y]: [&'a [T]; 2],
    shape: &[usize],
) -> impl Iterator<Item = (T, T)> + use<'a, T> {
    let steps = [operands[0].step, operands[1].step];
    (0..shape.iter().product()).map(move |at: usize| (x[at * steps[0]], y[at * steps[1]]))
}

impl Arithmetic {
    #[inline]
    fn of(self, x: i64, y: i64) -> i64 {
        // Rust's division rounds towards zero.
        let is_rounded_up = || x.wrapping_rem(y) != 0 && (x < 0) != (y < 0);
        match self {
            Self::Add => x.wrapping_add(y),
            Self::Sub => x.wrapping_sub(y),
            Self::Mul => x.wrapping_mul(y),
            Self::FloorDiv => x.wrapping_div(y) - i64::from(is_rounded_up()),
            Self::FloorMod => x.wrapping_rem(y) + if is_rounded_up() { y } else { 0 },
            Self::Min => x.min(y),
            Self::Max => x.max(y),
        }
    }

    pub(super) fn apply(self, x: &Tensor, y: &Tensor) -> Outcome {
        let (shape, operands) = broadcast(&[x, y])?;
        let (left, right) = (integers(&operands[0].tensor)?, integers(&operands[1].tensor)?);
        let divides = matches!(self, Self::FloorDiv | Self::FloorMod) && !shape.contains(&0);
        if divides && right.contains(&0) {
            return Err("an integer is divided by zero".to_owned());
        }
        let results = pairs(&operands, [&left, &right], &shape).map(|(x, y)| self.of(x, y));
        from_integers(x.dtype, shape, results)
    }

    pub(super) fn reduce(self, x: &Tensor, axes: &Tensor, keeps_axes: bool) -> Outcome {
        let mut kept: Vec<Option<usize>> = x.shape.iter().copied().map(Some).collect();
        for axis in integers(axes)?.iter() {
            kept[elements::axis(*axis, x.shape.len())?].take().ok_or("an axis is named twice")?;
        }
        let shape: Vec<usize> = kept.iter().map(|size| size.unwrap_or(1)).collect();
        let (least, most) = range(x.dtype)?;
        let neutral = match self {
            Self::Min => most,
            Self::Max => least,
            _ => i64::from(self == Self::Mul),
        };
        let (values, mut results) = (integers(x)?, vec![neutral; room(&shape)?]);
        if let [only] = &mut results[..] {
            *only = values.iter().fold(neutral, |result, value| self.of(result, *value));
        } else {
            let steps = broadcast_strides(&shape, &x.shape)?;
            for (at, value) in walk(&x.shape, 0, &steps).zip(values.iter()) {
                results[at] = self.of(results[at], *value);
            }
        }
        let shape = if keeps_axes { shape } else { kept.into_iter().flatten().collect() };
        from_integers(x.dtype, shape, results)
    }
}

/// The least and the greatest value of an integer type.
fn range(dtype: DType) -> Outcome<(i64, i64)> {
    let unused_bits = 64 - 8 * dtype.width().unwrap_or(0).clamp(1, 8);
    match dtype {
        DType::Bool => Ok((0, 1)),
        DType::Int8 | DType::Int16 | DType::Int32 | DType::Int64 => {
            Ok((i64::MIN >> unused_bits, i64::MAX >> unused_bits))
        }
        DType::UInt8 | DType::UInt16 | DType::UInt32 => Ok((0, (u64::MAX >> unused_bits) as i64)),
        other => Err(wrong_type(other)),
    }
}

impl Comparison {
    fn all<T: Copy + PartialOrd>(self, at: &[Operand], both: [&[T]; 2], shape: &[usize]) -> Tensor {
        let holds = |(x, y): (T, T)| match self {
            Self::Equal => x == y,
            Self::NotEqual => x != y,
            Self::Less => x < y,
            Self::LessEqual => x <= y,
            Self::Greater => x > y,
            Self::GreaterEqual => x >= y,
        };
        from_flags(shape.to_vec(), pairs(at, both, shape).map(holds))
    }

    pub(super) fn apply(self, x: &Tensor, y: &Tensor) -> Outcome {
        let (shape, operands) = broadcast(&[x, y])?;
        let (x, y) = (&*operands[0].tensor, &*operands[1].tensor);
        Ok(if x.dtype == DType::String {
            self.all(&operands, [&Vec::from_iter(texts(x)?), &Vec::from_iter(texts(y)?)], &shape)
        } else if x.dtype.is_float() {
            self.all(&operands, [&reals(x)?, &reals(y)?], &shape)
        } else {
            self.all(&operands, [&integers(x)?, &integers(y)?], &shape)
        })
    }
}

pub fn not(x: &Tensor) -> Outcome {
    Ok(from_flags(x.shape.clone(), plain::<u8>(x)?.iter().map(|flag| *flag == 0)))
}

pub fn assert(condition: &Tensor, message: &str) -> Outcome<()> {
    match message {
        _ if !plain::<u8>(condition)?.contains(&0) => Ok(()),
        "" => Err("the model's own check fails".to_owned()),
        _ => Err(format!("the model's own check fails ({message})")),
    }
}

pub fn cast(x: &Tensor, to: DType) -> Outcome {
    let shape = x.shape.clone();
    if !x.dtype.is_float() {
        return from_integers(to, shape, integers(x)?.iter().copied());
    }
    let values = reals(x)?;
    match to {
        DType::Float64 => Ok(from_plain(to, shape, values)),
        DType::Float32 => Ok(from_plain(to, shape, values.iter().map(|at| flushed(*at as f32)))),
        DType::Bool => Ok(from_flags(shape, values.iter().map(|at| *at != 0.0))),
        _ => {
            // What TensorFlow makes of any other number depends on the processor.
            let (least, most) = range(to)?;
            let (least, past) = (least as f64, most as f64 + 1.0);
            let saturates = matches!(to, DType::Int32 | DType::Int64);
            let fits = |at: f64| (saturates || at > least - 1.0) && at < past;
            match values.iter().find(|at| !fits(**at)) {
                Some(value) => Err(format!("{value} cannot be cast to {to}")),
                None => from_integers(to, shape, values.iter().map(|at| at.max(least) as i64)),
            }
        }
    }
}
