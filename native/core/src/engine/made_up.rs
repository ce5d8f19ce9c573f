//! Rows that a net may take, made up from its shapes and its tables.

use std::array::from_fn;
use std::collections::{BTreeSet, HashSet};

use arrow::array::BinaryArray;
use arrow::buffer::Buffer;
use half::{bf16, f16};

use crate::base::tensor::{DType, Elements, Tensor};
use crate::compile::net::{Id, Net};
use crate::graph::assumed::Assumed;

const ROWS: usize = 2;
/// Varied calls have so many rows, if those have at most so many elements.
const SMALL_ROWS: (usize, usize) = (16, 4096);
/// So many guesses at the sizes are tried for them.
const VARIED_GUESSES: usize = 16;
/// Ops that hand ids and pixels on as they are.
#[rustfmt::skip]
const KEEP_VALUES: [&str; 9] = [
    "Identity", "Cast", "Reshape", "ExpandDims", "Squeeze", "StridedSlice", "Unpack", "EnsureShape",
    "ResizeBilinear",
];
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
    /// Pictures, signed floats, any keys and ids that the tables have, and other integers that are all 1.
    Varied,
    Ones,
    Zeros,
}

/// For each guess at the unknown sizes, calls with several kinds of values.
pub fn calls<'a>(
    net: &'a Net,
    assumed: &'a [Assumed],
) -> impl Iterator<Item = Vec<Vec<Tensor>>> + 'a {
    guesses(net, assumed, [ROWS, 0], &[Values::Usual, Values::Signed, Values::Ones, Values::Zeros])
}

/// Calls whose rows differ as real ones may, the likeliest first. They are the same on every machine.
pub fn varied_calls<'a>(
    net: &'a Net,
    assumed: &'a [Assumed],
) -> impl Iterator<Item = Vec<Tensor>> + 'a {
    let is_small = |feed: &Id| {
        let sizes = net.shape(*feed).unwrap_or_default().iter().skip(1);
        sizes.map(|size| size.unwrap_or(USUAL_SIZES[2])).product::<usize>() <= SMALL_ROWS.1
    };
    let rows = if net.feeds.iter().all(is_small) { SMALL_ROWS.0 } else { ROWS };
    // A tiny picture would soon be one pixel.
    let has_pictures = net.feeds.iter().any(|feed| net.rank(*feed) == Some(4));
    let least = if has_pictures { USUAL_SIZES[1] } else { 0 };
    guesses(net, assumed, [rows, least], &[Values::Varied, Values::Usual])
        .take(VARIED_GUESSES)
        .flatten()
}

/// Each call has an input for each of `assumed`. Sizes under `least` are tried last.
fn guesses<'a>(
    net: &'a Net,
    assumed: &'a [Assumed],
    [rows, least]: [usize; 2],
    kinds: &'a [Values],
) -> impl Iterator<Item = Vec<Vec<Tensor>>> + 'a {
    let feeds = &net.feeds[..assumed.len()];
    let known = Vec::from_iter(feeds.iter().map(|feed| Feed::of(net, *feed)));
    let (mut tried, mut random) = (HashSet::new(), fastrand::Rng::with_seed(0));
    let is_sequence = |feed: &Id| {
        let shape = net.shape(*feed).unwrap_or_default();
        let is_float = net.values[*feed].dtype.is_some_and(|dtype| dtype.is_float());
        shape.iter().skip(1).any(Option::is_none) && (shape.len() > 2 || !is_float)
    };
    let longest = if feeds.iter().any(is_sequence) { LONGEST_SEQUENCE } else { usize::MAX };
    let mut sizes = sizes(net, longest);
    sizes.sort_by_key(|size| *size < least);
    // The first axis is the rows, unless the model takes one row a call.
    let guesses = sizes.clone().into_iter().map(move |size| (rows, size));
    let guesses = guesses.chain(sizes.into_iter().map(|size| (size, size)));
    guesses.filter_map(move |(first, other)| {
        let shape = |feed: &Id| {
            let sizes = net.shape(*feed).unwrap_or_default().iter().enumerate();
            sizes
                .map(|(axis, size)| size.unwrap_or(if axis == 0 { first } else { other }))
                .collect()
        };
        let shapes: Vec<Vec<usize>> = feeds.iter().map(shape).collect();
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
                    known[at],
                    &mut random,
                ),
            };
            (0..shapes.len()).map(input).collect()
        };
        Some(kinds.iter().copied().filter_map(&mut call).collect())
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

/// What the net shows of a feed's values.
#[derive(Clone, Copy)]
struct Feed<'a> {
    keys: Option<&'a Tensor>,
    /// The rows of the smallest embedding table that it indexes.
    ids: Option<usize>,
    /// Whether it is divided by about 255, as pixels are.
    is_rescaled: bool,
}

impl<'a> Feed<'a> {
    fn of(net: &'a Net, feed: Id) -> Self {
        let (mut reached, mut sizes, mut is_rescaled) = (HashSet::from([feed]), Vec::new(), false);
        for node in net.live().into_iter().map(|position| &net.nodes[position]) {
            let first = |at: usize| node.inputs.get(at).and_then(|id| net.floats(*id)?.first());
            match node.inputs.iter().position(|input| reached.contains(input)) {
                Some(0) if node.is(&KEEP_VALUES) => reached.extend(&node.outputs),
                Some(0) if node.op == "RealDiv" => {
                    is_rescaled |= first(1).is_some_and(|x| *x > 50.0)
                }
                Some(at) if node.op == "Mul" => {
                    is_rescaled |= first(1 - at).is_some_and(|x| *x < 0.02)
                }
                Some(1) if node.op.contains("Gather") => {
                    sizes
                        .extend(net.constant(node.inputs[0]).and_then(|table| table.shape.first()));
                }
                _ => {}
            }
        }
        let ids = sizes.into_iter().min().filter(|size| *size > 0);
        Self { keys: keys_for(net, feed), ids, is_rescaled }
    }
}

/// Values from 0 to 1: squares of all sizes, the larger the stronger. Photos are as smooth, and
/// rounding harms them three times as much as it does noise.
fn pictures(shape: &[usize], random: &mut fastrand::Rng) -> Option<Vec<f64>> {
    const SIDES: [usize; 7] = [1, 2, 4, 8, 16, 32, 64];
    const SHARE_OF_COLOUR: f64 = 0.3;
    let &[rows, height, width, channels @ 1..=4] = shape else { return None };
    let mut values = vec![0.0; rows * height * width * channels];
    for (side, picture) in SIDES.into_iter().flat_map(|side| (0..rows).map(move |row| (side, row)))
    {
        let (across, share) =
            (width.div_ceil(side), side as f64 / SIDES.iter().sum::<usize>() as f64);
        let squares: Vec<[f64; 5]> =
            (0..height.div_ceil(side) * across).map(|_| from_fn(|_| random.f64())).collect();
        let pixels =
            values.chunks_mut(channels).skip(picture * height * width).take(height * width);
        for (at, pixel) in pixels.enumerate() {
            let [grey, colours @ ..] = squares[at / width / side * across + at % width / side];
            for (value, colour) in pixel.iter_mut().zip(colours) {
                *value += share * (grey + SHARE_OF_COLOUR * (colour - grey));
            }
        }
    }
    Some(values)
}

fn tensor(
    dtype: DType,
    shape: &[usize],
    values: Values,
    Feed { keys, ids, is_rescaled }: Feed,
    random: &mut fastrand::Rng,
) -> Option<Tensor> {
    let (count, keys) = (
        shape.iter().product::<usize>(),
        keys.filter(|_| [Values::Usual, Values::Varied].contains(&values)),
    );
    let is_bytes = dtype == DType::UInt8;
    let may_be_pictures = values == Values::Varied && (dtype.is_float() || is_bytes);
    let (known, pictures) = (
        keys.and_then(Tensor::integers),
        may_be_pictures.then(|| pictures(shape, random)).flatten(),
    );
    let mut number = || match (values, &known) {
        (Values::Zeros, _) => 0.0,
        (_, Some(known)) => known[random.usize(..known.len())] as f64,
        (Values::Varied, _) if ids.is_some() => random.usize(..ids.unwrap_or(1)) as f64,
        (Values::Usual, _) if dtype.is_float() => random.f64(),
        (Values::Signed | Values::Varied, _) if dtype.is_float() => 4.0 * random.f64() - 2.0,
        (Values::Usual | Values::Signed | Values::Varied, _) if is_bytes => random.u8(..).into(),
        (Values::Usual, _) => random.u8(..2).into(),
        _ => 1.0,
    };
    let numbers: Vec<f64> = match pictures {
        Some(pixels) if is_bytes || is_rescaled => pixels.iter().map(|x| x * 255.0).collect(),
        Some(pixels) => pixels,
        None => (0..count).map(|_| number()).collect(),
    };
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
