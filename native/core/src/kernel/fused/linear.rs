//! A dense layer, with its bias and its activation.
//!
//! Its inputs are `[..., depth]`, a packed matrix, a bias for each of its columns, and perhaps the
//! tokens that are needed. With a [`Dot`], the matrix is that of [`super::rounded::for_linear`].

use std::cell::Cell;

use super::math::{Activation, activate};
use super::product::{Destination, Matrix, panel_width};
use super::rounded::{Dot, Instructions, RoundedRows, Weights, with_dot};
use super::tokens::Tokens;
use super::{Call, OTHER_SHAPES, Operand, Outcome, Output, put, room};

pub struct Linear<'a> {
    x: &'a Operand<'a>,
    matrix: Matrix<'a>,
    /// The same with its scales, and the factors of the inputs.
    rounded: Option<(Dot, Weights<'a>, &'a [f32])>,
    bias: &'a [f32],
    depth: usize,
    columns: usize,
    activation: Option<Activation>,
    tokens: Tokens,
}

impl<'a> Linear<'a> {
    pub fn new(
        [depth, columns]: [usize; 2],
        activation: Option<Activation>,
        dot: Option<Dot>,
        inputs: &'a [Operand<'a>],
    ) -> Outcome<Self> {
        let [x, weights, bias, needed @ ..] = inputs else { return Err(OTHER_SHAPES.into()) };
        if x.shape.last() != Some(&depth) {
            return Err(format!("{:?} cannot be multiplied by {depth} rows", x.shape));
        }
        let (mut values, bias, mut rounded) = (weights.floats, bias.floats, None);
        if let Some(dot) = dot {
            let [padded, block] = Weights::blocks(dot, depth);
            let weights = Weights::take(&mut values, dot, [padded, block, bias.len()]);
            rounded = Some((dot, weights.ok_or(OTHER_SHAPES)?, values));
        }
        let matrix = rounded.map_or(Matrix { values, depth }, |(_, weights, _)| weights.words);
        let tokens = Tokens::new(x, needed.first());
        Ok(Self { x, matrix, rounded, bias, depth, columns, activation, tokens })
    }

    /// Has `multiply` write the sums of each panel, and applies the activation.
    #[inline(always)]
    fn by_panels<const L: usize>(
        &self,
        tokens: &[usize],
        output: Output,
        sums: &mut [f32],
        multiply: impl Fn((usize, Matrix), Destination),
    ) {
        let floor = match self.activation {
            None => Some(f32::NEG_INFINITY),
            Some(Activation::Relu) => Some(0.0),
            Some(_) => None,
        };
        for (first, panel) in self.matrix.panels::<L>() {
            let width = panel.columns();
            let floor = floor.filter(|_| first + width <= self.columns);
            let into = match floor {
                Some(floor) => Destination {
                    floats: &output[first..],
                    stride: self.columns,
                    rows: Some(tokens),
                    floor,
                },
                None => Destination::of(Cell::from_mut(&mut *sums).as_slice_of_cells(), width),
            };
            multiply((first, panel), into);
            if floor.is_none() {
                activate::<L>(self.activation, &mut sums[..tokens.len() * width]);
                for (token, sums) in tokens.iter().zip(sums.chunks(width)) {
                    let results = &sums[..width.min(self.columns - first)];
                    put::<L>(output, token * self.columns + first, results);
                }
            }
        }
    }
}

impl Call for Linear<'_> {
    fn shapes(&self) -> Vec<Vec<usize>> {
        vec![[&self.x.shape[..self.x.shape.len() - 1], &[self.columns]].concat()]
    }

    fn parts(&self) -> usize {
        self.tokens.parts()
    }

    #[inline(always)]
    fn run<const L: usize>(&self, part: usize, outputs: &[Output], scratch: &mut Vec<f32>) {
        let (tokens, depth) = (self.tokens.start(part, outputs[0]), self.depth);
        let rows =
            Vec::from_iter(tokens.iter().map(|token| &self.x.floats[token * depth..][..depth]));
        if rows.is_empty() {
            return;
        }
        let stride = self.rounded.map_or(0, |(_, weights, _)| RoundedRows::stride(weights));
        let [sums, words] = room(scratch, [panel_width(L), stride].map(|width| rows.len() * width));
        let Some((dot, weights, factors)) = self.rounded else {
            return self.by_panels::<L>(
                tokens,
                outputs[0],
                sums,
                #[inline(always)]
                |(first, panel), into| {
                    panel.multiply_into::<L>(&rows, Some(&self.bias[first..]), into)
                },
            );
        };
        with_dot!(dot, L, R => {
            let rows = RoundedRows::new::<R, L>(&rows, (weights, factors), words);
            self.by_panels::<L>(
                tokens,
                outputs[0],
                sums,
                #[inline(always)]
                |panel, into| rows.multiply::<R, L>(panel, weights, self.bias, into),
            );
        });
    }
}
