use std::array::from_fn;
use std::cell::Cell;

use fastrand::Rng;
use half::bf16;

use super::super::convolution::{Prelude, Settings, Window};
use super::super::{Activation, Kernel, Op, Operand};
use super::*;

/// Each kind that can run here, with its lanes. Arm's is spelled out on other processors.
fn kinds() -> impl Iterator<Item = (Dot, usize)> {
    let all = [(Dot::Vnni, 16), (Dot::Pairs, 16), (Dot::Pairs, 8), (Dot::Signed, 4)];
    all.into_iter()
        .filter(|(dot, lanes)| dot.is_here(*lanes) || *lanes == 4 && cfg!(target_arch = "x86_64"))
}

fn run(op: Op, lanes: usize, inputs: &[(&[usize], &[f32])]) -> Vec<f32> {
    let inputs = inputs.iter().map(|(shape, floats)| Operand {
        shape: shape.to_vec(),
        floats,
        ..Operand::default()
    });
    let (kernel, inputs) = (Kernel { op, lanes }, Vec::from_iter(inputs));
    let work = kernel.work(&inputs).unwrap();
    let found = vec![Cell::new(f32::NAN); work.shapes[0].iter().product()];
    (0..work.parts).for_each(|part| (work.run)(part, &[&found]));
    found.into_iter().map(Cell::into_inner).collect()
}

fn linear((dot, lanes): (Dot, usize), x: &[f32], weights: &[f32], bias: &[f32]) -> Vec<f32> {
    let (columns, depth) = (bias.len(), weights.len() / bias.len());
    let mut bias = bias.to_vec();
    bias.resize(columns.next_multiple_of(16), 0.0);
    let op = Op::Linear { depth, columns, activation: None, dot: Some(dot) };
    let weights = for_linear(dot, lanes, weights, columns);
    run(op, lanes, &[(&[x.len() / depth, depth], x), (&[], &weights), (&[], &bias)])
}

fn product(x: &[f32], weights: &[f32], bias: &[f32]) -> Vec<f64> {
    let (columns, depth) = (bias.len(), weights.len() / bias.len());
    let sum = |at: usize| {
        let terms = (0..depth).map(|k| {
            f64::from(x[at / columns * depth + k]) * f64::from(weights[k * columns + at % columns])
        });
        terms.sum::<f64>() + f64::from(bias[at % columns])
    };
    (0..x.len() / depth * columns).map(sum).collect()
}

fn distance(expected: &[f64], found: &[f32]) -> f64 {
    assert_eq!(expected.len(), found.len());
    let errors: f64 = expected.iter().zip(found).map(|(a, b)| (a - f64::from(*b)).powi(2)).sum();
    (errors / expected.iter().map(|a| a * a).sum::<f64>()).sqrt()
}

fn draw(random: &mut Rng, count: usize, lowest: f32) -> Vec<f32> {
    (0..count).map(|_| lowest + random.f32()).collect()
}

/// Weights that rounding leaves alone: all rows are as large, each column reaches 127, and
/// neighbours differ in sign.
fn whole_weights(random: &mut Rng, depth: usize, columns: usize) -> Vec<f32> {
    let sizes =
        Vec::from_iter((0..columns).map(|at| if at % 2 == 0 { 127 } else { random.i32(0..127) }));
    let signs = Vec::from_iter((0..depth * columns).map(|_| if random.bool() { 1 } else { -1 }));
    let weight = |row: usize, column: usize| {
        sizes[(row + column) % columns] * signs[row / 2 * columns + column] * [1, -1][row % 2]
    };
    (0..depth * columns).map(|at| weight(at / columns, at % columns) as f32).collect()
}

/// Integers that span 254 in each eight of them.
fn whole_values(random: &mut Rng, count: usize) -> Vec<f32> {
    let lowest = -random.i32(0..=254);
    (0..count).map(|at| (lowest + [0, 254, random.i32(0..=254)][(at % 8).min(2)]) as f32).collect()
}

#[test]
fn a_dense_layer_of_whole_numbers_gives_their_integer_sums() {
    let mut random = Rng::with_seed(0);
    for kind in kinds() {
        for [rows, depth, columns] in [[1, 32, 16], [7, 43, 35], [100, 64, 112], [13, 600, 70]] {
            let x = Vec::from_iter((0..rows).flat_map(|_| whole_values(&mut random, depth)));
            let (weights, bias) =
                (whole_weights(&mut random, depth, columns), whole_values(&mut random, columns));
            for (at, found) in linear(kind, &x, &weights, &bias).into_iter().enumerate() {
                let terms = (0..depth).map(|k| {
                    x[at / columns * depth + k] as i32 * weights[k * columns + at % columns] as i32
                });
                let sum = terms.sum::<i32>() + bias[at % columns] as i32;
                assert_eq!(found.round() as i32, sum, "{kind:?}, {depth} by {columns}");
            }
        }
    }
}

#[test]
fn a_dense_layer_stays_near_and_rounds_each_row_on_its_own() {
    let mut random = Rng::with_seed(1);
    for kind in kinds() {
        // Weights of one sign fill the sums of pairs.
        for lowest in [-0.5, 3.0] {
            let (weights, bias) = (draw(&mut random, 300 * 40, lowest), [0.0; 40]);
            let sizes = [1e-20, 0.0, 1.0, -7.0, 1e15];
            let rows = sizes.map(|size| {
                Vec::from_iter(draw(&mut random, 300, lowest).iter().map(|x| x * size))
            });
            let together = linear(kind, &rows.concat(), &weights, &bias);
            for ((row, found), size) in rows.iter().zip(together.chunks(40)).zip(sizes) {
                assert_eq!(found, linear(kind, row, &weights, &bias));
                match size {
                    0.0 => assert_eq!(found, bias),
                    _ => {
                        assert!(distance(&product(row, &weights, &bias), found) < 0.012, "{kind:?}")
                    }
                }
            }
        }
    }
}

#[test]
fn a_few_huge_weights_or_values_do_not_blur_the_others() {
    let mut random = Rng::with_seed(2);
    let (mut weights, mut x) = (draw(&mut random, 64 * 64, -0.5), draw(&mut random, 8 * 64, -0.5));
    weights[..64].iter_mut().for_each(|weight| *weight *= 30.0);
    weights[64..128].fill(0.0);
    x.chunks_mut(64).for_each(|row| (row[0], row[1]) = (0.0, 1e9));
    for kind in kinds() {
        let found = linear(kind, &x, &weights, &[0.0; 64]);
        assert!(distance(&product(&x, &weights, &[0.0; 64]), &found) < 0.03, "{kind:?}");
    }
}

#[test]
fn bfloat16_gives_the_sums_of_the_rounded_operands() {
    let mut random = Rng::with_seed(3);
    let rounded = |all: &[f32]| Vec::from_iter(all.iter().map(|x| bf16::from_f32(*x).to_f32()));
    for [rows, depth, columns] in [[1, 32, 16], [7, 43, 35], [20, 600, 112]] {
        let [x, weights, bias] =
            [rows * depth, depth * columns, columns].map(|count| draw(&mut random, count, -0.5));
        if Dot::Bfloat16.is_here(16) {
            let found = linear((Dot::Bfloat16, 16), &x, &weights, &bias);
            assert!(distance(&product(&rounded(&x), &rounded(&weights), &bias), &found) < 1e-6);
        }
    }
}

struct Case {
    window: Window,
    pads: [usize; 4],
    /// Rows, channels, height and width.
    from: [usize; 4],
    outputs: usize,
}

impl Case {
    /// The kernel's results for a blocked `image`, and the plain sums.
    fn both(
        &self,
        (dot, lanes): (Dot, usize),
        image: &[f32],
        weights: &[f32],
    ) -> (Vec<f32>, Vec<f64>) {
        let Self { window, pads, from, outputs } = *self;
        let Window { kernel, strides, dilations } = window;
        let [height, width] = from_fn(|axis| {
            (from[2 + axis] + pads[axis] + pads[2 + axis]
                - (kernel[axis] - 1) * dilations[axis]
                - 1)
                / strides[axis]
                + 1
        });
        let to = [from[0], outputs, height, width];
        let residual = Vec::from_iter((0..to.iter().product()).map(|at: usize| (at % 5) as f32));
        let sum = |at: usize| {
            let (pixel, plane) = (at / lanes % (height * width), at / lanes / (height * width));
            let (row, output) = (plane * lanes / outputs, plane * lanes % outputs + at % lanes);
            let term = |k: usize| {
                let (tap, input) = (k / from[1], k % from[1]);
                let [y, x] =
                    [(0, pixel / width, tap / kernel[1]), (1, pixel % width, tap % kernel[1])].map(
                        |(axis, result, tap)| {
                            (result * strides[axis] + tap * dilations[axis])
                                .checked_sub(pads[axis])
                                .filter(|at| *at < from[2 + axis])
                        },
                    );
                let value = image[(((row * from[1] + input) / lanes * from[2] + y?) * from[3]
                    + x?)
                    * lanes
                    + input % lanes];
                Some(f64::from(-value) * f64::from(weights[k * outputs + output]))
            };
            (0..weights.len() / outputs).filter_map(term).sum::<f64>()
                + f64::from(residual[at])
                + 1.0
        };
        let expected = (0..residual.len()).map(sum).map(|sum| sum.max(0.0)).collect();
        let prelude = Some(Prelude { has_relu: false });
        let settings =
            Settings { pads, prelude, has_residual: true, activation: Some(Activation::Relu) };
        let words = for_convolution(dot, lanes, weights.to_vec(), [from[1], outputs]);
        let (bias, scale, shift) = (vec![1.0; outputs], vec![-1.0; from[1]], vec![0.0; from[1]]);
        let inputs: [(&[usize], &[f32]); 6] = [
            (&[], &words),
            (&[], &bias),
            (&to, &residual),
            (&[], &scale),
            (&[], &shift),
            (&from, image),
        ];
        (run(Op::RoundedConvolution(settings, window, dot), lanes, &inputs), expected)
    }
}

#[test]
fn a_convolution_of_whole_numbers_gives_their_integer_sums() {
    let mut random = Rng::with_seed(4);
    for kind in kinds().filter(|(_, lanes)| *lanes > 4) {
        for turn in 0..12 {
            let [kernel, strides, dilations] =
                [4, 4, 3].map(|end| from_fn(|_| random.usize(1..end)));
            let mut case = Case {
                window: Window { kernel, strides, dilations },
                pads: from_fn(|_| random.usize(0..4)),
                from: [1 + turn % 3, 16, random.usize(5..9), random.usize(5..9)],
                outputs: kind.1 * (1 + turn % 7),
            };
            // Several bands, and channels that are spaced out.
            match turn {
                0 => (case.from[2], case.from[3], case.window.strides) = (40, 31, [1, 1]),
                1 => (case.from[1], case.window.kernel[1]) = (256, 1),
                _ => {}
            }
            let each = case.from[1..].iter().product();
            let image =
                Vec::from_iter((0..case.from[0]).flat_map(|_| whole_values(&mut random, each)));
            let taps: usize = case.window.kernel.iter().product();
            let (found, sums) = case.both(
                kind,
                &image,
                &whole_weights(&mut random, taps * case.from[1], case.outputs),
            );
            let whole = Vec::from_iter(found.iter().map(|x| f64::from(x.round())));
            assert!(whole == sums, "{kind:?}, {:?}, {:?}", case.window, case.from);
        }
    }
}

#[test]
fn a_convolution_loses_nothing_to_its_weights_on_a_channels_mean() {
    let mut random = Rng::with_seed(5);
    let window = Window { kernel: [1, 3], strides: [1; 2], dilations: [1; 2] };
    let case = Case { window, pads: [0; 4], from: [1, 32, 4, 6], outputs: 32 };
    for kind in kinds().filter(|(_, lanes)| *lanes > 4) {
        // All rows of weights are as large, so a plain image is rounded exactly.
        let row = draw(&mut random, 32, -0.5);
        let weights = Vec::from_iter((0..3 * 32 * 32).map(|at| row[(at / 32 + at) % 32]));
        let (found, sums) = case.both(kind, &[-50.0; 32 * 24], &weights);
        let (other, more) = case.both(kind, &[50.0; 32 * 24], &weights);
        assert!(distance(&[sums, more].concat(), &[found, other].concat()) < 1e-4, "{kind:?}");
    }
}
