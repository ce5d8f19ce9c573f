//! Kernels that run inside ONNX Runtime's graphs, since they do less arithmetic than its own, or
//! pass over memory less often.
//!
//! Each is written once, over vectors of `L` floats.
#![allow(clippy::needless_range_loop, reason = "the loops take columns of small matrices")]

pub mod attention;
pub mod convolution;
pub mod embeddings;
pub mod forest;
mod linear;
mod math;
mod norm;
pub mod product;
pub mod recurrent;
pub mod rounded;
mod tokens;
mod vectors;

use std::cell::{Cell, RefCell};

pub use math::Activation;
use serde::{Deserialize, Serialize};

pub use vectors::has_vectors;
use vectors::{as_vectors, one_at_a_time, with_vectors};

use super::Outcome;

const OTHER_SHAPES: &str = "its inputs have other shapes";

thread_local! {
    static SCRATCH: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) };
}

/// An op, with its settings. Its file lists its inputs.
#[derive(Debug, Deserialize, Serialize)]
pub enum Op {
    Attention(attention::Settings),
    Convolution(convolution::Settings, convolution::Method),
    Embeddings(Vec<embeddings::Field>),
    Forest(forest::Settings),
    KeysRead(attention::Masking),
    LayerNorm {
        epsilon: f32,
    },
    Linear {
        depth: usize,
        columns: usize,
        activation: Option<Activation>,
        dot: Option<rounded::Dot>,
    },
    Recurrent(recurrent::Settings),
    RoundedConvolution(convolution::Settings, convolution::Window, rounded::Dot),
}

/// An op, and the vectors that its weights are laid out for.
#[derive(Debug, Deserialize, Serialize)]
pub struct Kernel {
    pub op: Op,
    /// 16 for AVX-512, 8 for AVX2, and 4 for what every processor has.
    pub lanes: usize,
}

/// An input, which is not empty. Its elements are in the field of their type.
#[derive(Default)]
pub struct Operand<'a> {
    pub shape: Vec<usize>,
    pub floats: &'a [f32],
    pub doubles: &'a [f64],
    pub ints: &'a [i32],
    pub longs: &'a [i64],
}

/// The floats of an output. The parts of a call write all of them, and each its own.
pub type Output<'a> = &'a [Cell<f32>];

/// A call whose inputs have been checked.
pub struct Work<'a> {
    /// Those of its outputs.
    pub shapes: Vec<Vec<usize>>,
    /// Several threads may each run some.
    pub parts: usize,
    pub run: Box<Run<'a>>,
}

type Run<'a> = dyn Fn(usize, &[Output]) + Sync + 'a;

trait Call: Sync {
    fn shapes(&self) -> Vec<Vec<usize>>;
    fn parts(&self) -> usize;
    fn run<const L: usize>(&self, part: usize, outputs: &[Output], scratch: &mut Vec<f32>);
}

impl Kernel {
    pub fn work<'a>(&'a self, inputs: &'a [Operand<'a>]) -> Outcome<Work<'a>> {
        Ok(match &self.op {
            Op::Attention(settings) => self.of(attention::Attention::new(settings, inputs)?),
            Op::Convolution(settings, method) => {
                self.of(convolution::Tiled::new(settings, *method, inputs)?)
            }
            Op::Embeddings(fields) => self.of(embeddings::Embeddings::new(fields, inputs)?),
            Op::Forest(settings) => self.of(forest::Forest::new(settings, inputs)?),
            Op::KeysRead(masking) => self.of(attention::KeysRead::new(*masking, inputs)?),
            Op::LayerNorm { epsilon } => self.of(norm::LayerNorm::new(*epsilon, inputs)?),
            Op::Linear { depth, columns, activation, dot } => {
                self.of(linear::Linear::new([*depth, *columns], *activation, *dot, inputs)?)
            }
            Op::Recurrent(settings) => self.of(recurrent::Recurrent::new(settings, inputs)?),
            Op::RoundedConvolution(settings, window, dot) => {
                self.of(convolution::Rounded::new(settings, *window, *dot, inputs)?)
            }
        })
    }

    fn of<'a>(&'a self, call: impl Call + 'a) -> Work<'a> {
        let (shapes, parts) = (call.shapes(), call.parts());
        let each = move |part: usize, outputs: &[Output]| {
            SCRATCH.with_borrow_mut(|scratch| match self.lanes {
                16 => run::<16>(&call, part, outputs, scratch),
                8 => run::<8>(&call, part, outputs, scratch),
                _ => run::<4>(&call, part, outputs, scratch),
            });
        };
        Work { shapes, parts, run: Box::new(each) }
    }
}

fn run<const L: usize>(call: &impl Call, part: usize, outputs: &[Output], scratch: &mut Vec<f32>) {
    with_vectors::<L>(
        #[inline(always)]
        || call.run::<L>(part, outputs, scratch),
    );
}

/// Slices of these lengths, each at the start of a cache line. They hold what was left in them.
fn room<const N: usize>(scratch: &mut Vec<f32>, lengths: [usize; N]) -> [&mut [f32]; N] {
    let all: usize = lengths.iter().map(|length| length.next_multiple_of(16)).sum();
    scratch.resize(scratch.len().max(all + 16), 0.0);
    let start = scratch.as_ptr().align_offset(64).min(16);
    let mut rest = &mut scratch[start..];
    lengths.map(|length| {
        let (own, others) = std::mem::take(&mut rest).split_at_mut(length.next_multiple_of(16));
        rest = others;
        &mut own[..length]
    })
}

/// Writes `values` from `start` on.
#[inline(always)]
fn put<const L: usize>(output: Output, start: usize, values: &[f32]) {
    let (into, (vectors, rest)) = (&output[start..][..values.len()], values.as_chunks::<L>());
    for (into, vector) in as_vectors::<L>(into).iter().zip(vectors) {
        one_at_a_time();
        into.set(*vector);
    }
    into[vectors.len() * L..].iter().zip(rest).for_each(|(into, value)| into.set(*value));
}

fn clear(output: Output) {
    output.iter().for_each(|cell| cell.set(0.0));
}
