use std::cell::Cell;

use fastrand::Rng;

use super::super::{Kernel, Op, has_vectors};
use super::*;

/// The place of `[row, channel, y, x]` in an image of `sizes`.
fn place(block: usize, sizes: [usize; 4], [row, channel, y, x]: [usize; 4]) -> usize {
    (((row * sizes[1] + channel) / block * sizes[2] + y) * sizes[3] + x) * block + channel % block
}

fn operand<'a>(shape: &[usize], floats: &'a [f32]) -> Operand<'a> {
    Operand { shape: shape.to_vec(), floats, ..Operand::default() }
}

#[test]
fn each_method_equals_the_plain_sums_and_a_nan_reaches_no_other_row() {
    let mut random = Rng::with_seed(0);
    for block in [4, 8, 16].into_iter().filter(|block| has_vectors(*block)) {
        for blocks in [1, 2, 3, 7] {
            let (kernel, dilations) =
                (from_fn(|_| random.usize(1..10)), from_fn(|_| random.usize(1..3)));
            let line = Line { kernel, dilations, axis: blocks / 2 % 2, taps: random.usize(3..8) };
            let pads = from_fn(|_| random.usize(0..3));
            check(&mut random, Method::Point, [block, blocks], [[1; 2], [1; 2]], [0; 4]);
            check(&mut random, Method::Line(line), [block, blocks], [kernel, dilations], pads);
            check(&mut random, Method::Square, [block, blocks], [[3; 2], [1; 2]], pads);
        }
    }
}

fn check(
    random: &mut Rng,
    method: Method,
    [block, blocks]: [usize; 2],
    [kernel, dilations]: [[usize; 2]; 2],
    pads: [usize; 4],
) {
    let (inputs, outputs, taps) = (2 * block, block * blocks, kernel[0] * kernel[1]);
    let more = [random.usize(1..9), random.usize(1..9)];
    let [height, width] = from_fn(|axis| (kernel[axis] - 1) * dilations[axis] + more[axis]);
    let part = [3, block, height, width];
    let to = [3, outputs, more[0] + pads[0] + pads[2], more[1] + pads[1] + pads[3]];
    let mut draw = |count| Vec::from_iter((0..count).map(|_| random.f32() - 0.5));
    let mut parts = [draw(part.iter().product()), draw(part.iter().product())];
    let (residual, kernels) = (draw(to.iter().product()), draw(taps * inputs * outputs));
    let (bias, scale, shift) = (draw(outputs), draw(3 * inputs), draw(inputs));
    parts[0][place(block, part, [1, 0, 0, 0])] = f32::NAN;
    let weight = |[y, x]: [usize; 2], input, output| {
        kernels[(input * outputs + output) * taps + y * kernel[1] + x]
    };
    let mut weights = vec![0.0; method.points() * method.pieces() * inputs * outputs];
    method.pack(&mut weights, [block, inputs, outputs], weight);

    let operands = [
        operand(&[], &weights),
        operand(&[], &bias),
        operand(&to, &residual),
        operand(&[], &scale),
        operand(&[], &shift),
        operand(&part, &parts[0]),
        operand(&part, &parts[1]),
    ];
    let (prelude, activation) =
        (Some(Prelude { has_relu: true }), Some(Activation::LeakyRelu(0.1)));
    let settings = Settings { pads, prelude, has_residual: true, activation };
    let own = Kernel { op: Op::Convolution(settings, method), lanes: block };
    let (work, found) = (own.work(&operands).unwrap(), vec![Cell::new(f32::NAN); residual.len()]);
    (0..work.parts).for_each(|part| (work.run)(part, &[&found]));

    for index in 0..2 * outputs * to[2] * to[3] {
        let (pixel, plane) = (index % (to[2] * to[3]), index / (to[2] * to[3]));
        let [row, output, y, x] =
            [plane / outputs * 2, plane % outputs, pixel / to[3], pixel % to[3]];
        let term = |at: usize| {
            let (input, tap) = (at / taps, [at % taps / kernel[1], at % kernel[1]]);
            let y = (y + tap[0] * dilations[0]).checked_sub(pads[0]).filter(|y| *y < height)?;
            let x = (x + tap[1] * dilations[1]).checked_sub(pads[1]).filter(|x| *x < width)?;
            let pixel = parts[input / block][place(block, part, [row, input % block, y, x])];
            let pixel = (pixel * scale[row * inputs + input] + shift[input]).max(0.0);
            Some(f64::from(pixel) * f64::from(weight(tap, input, output)))
        };
        let at = place(block, to, [row, output, y, x]);
        let sum =
            (0..taps * inputs).filter_map(term).sum::<f64>() as f32 + bias[output] + residual[at];
        assert!((found[at].get() - sum.max(sum * 0.1)).abs() < 5e-5, "{method:?} to {to:?}");
    }
}
