//! Rows that a net may take, made up from its shapes and its tables.

use std::collections::{BTreeSet, HashSet};

use arrow::array::BinaryArray;
use arrow::buffer::Buffer;
use half::{bf16, f16};

use crate::base::tensor::{DType, Elements, Tensor};
use crate::compile::net::{Id, Net};
use crate::graph::assumed::Assumed;

const ROWS: usize = 2;
/// What is tried for an unknown size, before the sizes that the net's constants suggest.
const USUAL_SIZES: [usize; 5] = [8, 64, 224, 1, 3];
const MOST_SIZES: usize = 64;
/// A longer axis is tried only for vectors of floats: attention on so many tokens takes gigabytes.
const LONGEST_SEQUENCE: usize = 512;
const MOST_ELEMENTS: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Values {
    /// Floats up to 1, bytes of any value, and small ids.
    Usual,
    /// The same, with floats of either sign, and integers that are all 1, as a mask's may be.
    Signed,
    Ones,
    Zeros,
}

/// For each guess at the unknown sizes, calls with several kinds of values.
pub fn calls<'a>(
    net: &'a Net,
    assumed: &'a [Assumed],
) -> impl Iterator<Item = Vec<Vec<Tensor>>> + 'a {
    let keys: Vec<Option<&Tensor>> = net.feeds.iter().map(|feed| keys_for(net, *feed)).collect();
    let (mut tried, mut random) = (HashSet::new(), fastrand::Rng::with_seed(0));
    let is_sequence = |feed: &Id| {
        let shape = net.shape(*feed).unwrap_or_default();
        let is_float = net.values[*feed].dtype.is_some_and(|dtype| dtype.is_float());
        shape.iter().skip(1).any(Option::is_none) && (shape.len() > 2 || !is_float)
    };
    let longest = if net.feeds.iter().any(is_sequence) { LONGEST_SEQUENCE } else { usize::MAX };
    let sizes = sizes(net, longest);
    // The first axis is the rows, unless the model takes one row a call.
    let guesses = sizes.clone().into_iter().map(|size| (ROWS, size));
    let guesses = guesses.chain(sizes.into_iter().map(|size| (size, size)));
    guesses.filter_map(move |(first, other)| {
        let shape = |feed: &Id| {
            let sizes = net.shape(*feed).unwrap_or_default().iter().enumerate();
            sizes
                .map(|(axis, size)| size.unwrap_or(if axis == 0 { first } else { other }))
                .collect()
        };
        let shapes: Vec<Vec<usize>> = net.feeds.iter().map(shape).collect();
        let count = |shape: &Vec<usize>| shape.iter().copied().fold(1, usize::saturating_mul);
        let is_first = tried.is_empty();
        if !is_first && shapes.iter().any(|at| count(at) > MOST_ELEMENTS)
            || !tried.insert(shapes.clone())
        {
            return None;
        }
        let mut call = |values: Values| -> Option<Vec<Tensor>> {
            let input = |at: usize| match &assumed[at] {
                Assumed::Value(value) => Some(value.clone()),
                _ => tensor(
                    net.values[net.feeds[at]].dtype?,
                    &shapes[at],
                    values,
                    keys[at],
                    &mut random,
                ),
            };
            (0..shapes.len()).map(input).collect()
        };
        Some(
            [Values::Usual, Values::Signed, Values::Ones, Values::Zeros]
                .into_iter()
                .filter_map(&mut call)
                .collect(),
        )
    })
}

/// The sizes of the constants, and what the shapes among them come to, as that of a reshape does.
fn sizes(net: &Net, longest: usize) -> Vec<usize> {
    let mut found = BTreeSet::new();
    let read = net.live().into_iter().flat_map(|position| &net.nodes[position].inputs);
    for constant in read.filter_map(|input| net.constant(*input)) {
        found.extend(&constant.shape);
        if let Some(all) = constant.integers().filter(|all| all.len() <= 5) {
            let all = all.into_iter().filter_map(|size| usize::try_from(size).ok());
            found.extend(all.clone().chain([all.fold(1, usize::saturating_mul)]));
        }
    }
    USUAL_SIZES
        .into_iter()
        .chain(found.into_iter().filter(|size| (1..=longest).contains(size)))
        .take(MOST_SIZES)
        .collect()
}

/// The keys of the first table in which the net looks `feed` up.
fn keys_for(net: &Net, feed: Id) -> Option<&Tensor> {
    let mut reached = HashSet::from([feed]);
    for node in net.live().into_iter().map(|position| &net.nodes[position]) {
        if node.inputs.iter().any(|input| reached.contains(input)) {
            if let Some(table) = net.tables.get(&node.inputs[0]) {
                return Some(&table.keys).filter(|keys| keys.shape != [0]);
            }
            reached.extend(&node.outputs);
        }
    }
    None
}

fn tensor(
    dtype: DType,
    shape: &[usize],
    values: Values,
    keys: Option<&Tensor>,
    random: &mut fastrand::Rng,
) -> Option<Tensor> {
    let (count, keys) = (shape.iter().product::<usize>(), keys.filter(|_| values == Values::Usual));
    let known = keys.and_then(Tensor::integers);
    let mut number = || match (values, &known) {
        (Values::Zeros, _) => 0.0,
        (_, Some(known)) => known[random.usize(..known.len())] as f64,
        (Values::Usual, _) if dtype.is_float() => random.f64(),
        (Values::Signed, _) if dtype.is_float() => 4.0 * random.f64() - 2.0,
        (Values::Usual | Values::Signed, _) if dtype == DType::UInt8 => random.u8(..).into(),
        (Values::Usual, _) => random.u8(..2).into(),
        _ => 1.0,
    };
    let numbers: Vec<f64> = (0..count).map(|_| number()).collect();
    let elements = match (dtype, keys.map(|keys| &keys.elements)) {
        (DType::String, Some(Elements::Strings(keys))) => {
            let all: Vec<_> = keys.iter().flatten().collect();
            let picked = (0..count).map(|_| all[random.usize(..all.len())]);
            Elements::Strings(BinaryArray::from_iter_values(picked))
        }
        (DType::String, _) => {
            Elements::Strings(BinaryArray::from_iter_values(numbers.iter().map(f64::to_string)))
        }
        _ => Elements::Plain(converted(&numbers, dtype)?),
    };
    Some(Tensor { dtype, shape: shape.to_vec(), elements })
}

fn converted(numbers: &[f64], dtype: DType) -> Option<Buffer> {
    let width = dtype.width().filter(|_| !dtype.is_complex())?;
    let bits = |number: &f64| match dtype {
        DType::Float64 => number.to_bits(),
        DType::Float32 => (*number as f32).to_bits().into(),
        DType::Float16 => f16::from_f64(*number).to_bits().into(),
        DType::BFloat16 => bf16::from_f64(*number).to_bits().into(),
        DType::Bool => (*number != 0.0).into(),
        _ => *number as i64 as u64,
    };
    let bytes =
        numbers.iter().flat_map(|number| bits(number).to_le_bytes().into_iter().take(width));
    Some(Buffer::from_slice_ref(bytes.collect::<Vec<u8>>()))
}
