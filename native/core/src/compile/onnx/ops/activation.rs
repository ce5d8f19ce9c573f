//! Functions of one element that keep a finite number finite, and so work in either layout.

use std::f32::consts::FRAC_PI_2;

use super::{Translate, Types};
use crate::base::tensor::DType;
use crate::compile::net::{Activation, Node};
use crate::compile::onnx::builder::{Builder, Covered, Wire};

pub(super) fn find(op: &str) -> Option<(Types, Translate)> {
    Some(match op {
        "Relu" | "Relu6" | "LeakyRelu" | "Tanh" | "Sigmoid" | "Elu" | "Selu" | "Softplus"
        | "Softsign" | "Erf" | "Floor" | "Ceil" | "Round" | "Rint" | "Sin" | "Cos" | "Atan"
        | "_HardSigmoid" | "_HardSwish" | "_Swish" | "_Gelu" | "_TanhGelu" => (Types::Float, unary),
        "Abs" | "Neg" | "Sign" | "Square" => (Types::Number, unary),
        _ => return None,
    })
}

fn unary(b: &mut Builder, node: &Node) -> Covered {
    let input = node.inputs[0];
    if b.is_blocked(input) {
        let x = b.blocked(input);
        let result = function(b, node, x);
        b.set_blocked(node.outputs[0], result);
        return Ok(());
    }
    let x = b.plain(input);
    let result = function(b, node, x);
    b.give(node, result)
}

fn function(b: &mut Builder, node: &Node, x: Wire) -> Wire {
    match node.op.as_str() {
        _ if node.activation().is_some() => activate(b, x, node.activation()),
        "Sign" if b.dtype(node.inputs[0]) == DType::Int64 => {
            let [low, high] = [-1, 1].map(|bound| b.number(bound, DType::Int64));
            let capped = b.extreme("Min", [x, high], DType::Int64);
            b.extreme("Max", [capped, low], DType::Int64)
        }
        "Atan" if b.is_for_cuda() => arc_tangent(b, x),
        "Square" => b.op("Mul", &[x, x]),
        "Rint" => b.op("Round", &[x]),
        same => b.op(same, &[x]),
    }
}

/// A GPU has no such op. Each step adds `tan(atan(x) - y)` to the guess `y`, and cubes its error.
fn arc_tangent(b: &mut Builder, x: Wire) -> Wire {
    let (size, one, quarter_turn) = (b.op("Abs", &[x]), b.float(1.0), b.float(FRAC_PI_2));
    let bound = b.op("Add", &[size, one]);
    let share = b.op("Div", &[x, bound]);
    let guess = b.op("Mul", &[share, quarter_turn]);
    (0..3).fold(guess, |y, _| {
        let (sine, cosine) = (b.op("Sin", &[y]), b.op("Cos", &[y]));
        let (x_sine, x_cosine) = (b.op("Mul", &[x, sine]), b.op("Mul", &[x, cosine]));
        let terms = [b.op("Sub", &[x_cosine, sine]), b.op("Add", &[cosine, x_sine])];
        let step = b.op("Div", &terms);
        b.op("Add", &[y, step])
    })
}

pub(super) fn activate(b: &mut Builder, x: Wire, activation: Option<Activation>) -> Wire {
    match activation {
        None => x,
        // A plain one would turn the NaN that shows an overflow into 0.
        Some(Activation::Relu) if b.is_half(x) => activate(b, x, Some(Activation::LeakyRelu(0.0))),
        Some(Activation::Relu) => b.op("Relu", &[x]),
        Some(Activation::Tanh) => b.op("Tanh", &[x]),
        Some(Activation::LeakyRelu(alpha)) => b.node("LeakyRelu", &[x]).float("alpha", alpha).out(),
        Some(Activation::Relu6) => {
            let (low, high) = (b.float(0.0), b.float(6.0));
            b.op("Clip", &[x, low, high])
        }
        // ONNX Runtime's own is off by up to 1e-7, which is much of a small probability.
        Some(Activation::Sigmoid) => {
            let (negated, one) = (b.op("Neg", &[x]), b.float(1.0));
            let power = b.op("Exp", &[negated]);
            let sum = b.op("Add", &[power, one]);
            b.op("Reciprocal", &[sum])
        }
        Some(Activation::Swish(alpha)) => {
            b.node("com.microsoft.QuickGelu", &[x]).float("alpha", alpha).out()
        }
        Some(gelu @ (Activation::Gelu | Activation::TanhGelu | Activation::RoughGelu)) => {
            match (b.unbiased(x).filter(|_| b.is_for_cuda()), gelu) {
                (Some(terms), Activation::Gelu) => b.op("com.microsoft.BiasGelu", &terms),
                (Some(terms), _) => b.op("com.microsoft.FastGelu", &terms),
                (None, Activation::Gelu) => b.op("com.microsoft.Gelu", &[x]),
                (None, _) => b.op("com.microsoft.FastGelu", &[x]),
            }
        }
        Some(Activation::HardSwish) => {
            let gate = activate(b, x, Some(Activation::HardSigmoid));
            b.op("Mul", &[x, gate])
        }
        Some(Activation::HardSigmoid) => {
            b.node("HardSigmoid", &[x]).float("alpha", 1.0 / 6.0).float("beta", 0.5).out()
        }
    }
}
