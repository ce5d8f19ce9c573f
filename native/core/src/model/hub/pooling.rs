//! From token vectors to a sentence's embedding, as its modules say.

use super::modules::{EMBEDDING, Mode, Modules, Step};
use super::writer::{Wire, Writer};
use crate::Result;
use crate::base::tensor::{DType, Tensor};

/// Adds the embedding to the outputs, if the modules make one.
pub fn write(net: &Writer, modules: &Modules, tokens: Wire, mask: Wire) -> Result<()> {
    if !modules.pools() {
        return Ok(());
    }
    let mask = net.expand(net.cast(mask, DType::Float32), 2);
    let mut x =
        net.join(&Vec::from_iter(modules.modes.iter().map(|at| pool(net, *at, tokens, mask))));
    for step in &modules.steps {
        x = match step {
            Step::Dense { weights, has_bias, activation } => {
                let layer = if *has_bias { Writer::dense } else { Writer::project };
                net.activate(layer(net, x, weights, "linear", None)?, *activation)
            }
            Step::LayerNorm(weights) => net.norm(x, weights, "norm", 1e-5)?,
            Step::Normalize => {
                let length =
                    net.each("Sqrt", &[net.reduce("Sum", net.each("Square", &[x]), 1, true)]);
                divide(net, x, length, 1e-12)
            }
            Step::Truncate(most) => {
                let size = net.channels(x).map_or(*most, |size| size.min(*most));
                net.gather(x, net.constant(Tensor::of(vec![size], (0..size as i32).collect())), 1)
            }
        };
    }
    net.output(EMBEDDING, x);
    Ok(())
}

/// Each is a product with a weight for each token, so that the tokens of no weight are not computed.
fn pool(net: &Writer, mode: Mode, tokens: Wire, mask: Wire) -> Wire {
    let sum = |x: Wire| net.reduce("Sum", x, 1, false);
    let mean = |weights: Wire| divide(net, sum(net.mul(tokens, weights)), sum(weights), 1e-9);
    let at_end = |is_last: bool| {
        mean(net.mul(mask, net.compare("Equal", net.running_sum(mask, is_last), net.float(1.0))))
    };
    match mode {
        Mode::First => at_end(false),
        Mode::Last => at_end(true),
        Mode::Mean => mean(mask),
        Mode::WeightedMean => mean(net.mul(mask, net.running_sum(mask, false))),
        Mode::SumOverRoot => net.mul(mean(mask), net.each("Sqrt", &[sum(mask)])),
        Mode::Max => {
            let lowered = net.mul(net.each("Sub", &[mask, net.float(1.0)]), net.float(1e9));
            net.reduce("Max", net.add(net.mul(tokens, mask), lowered), 1, false)
        }
    }
}

fn divide(net: &Writer, x: Wire, by: Wire, least: f32) -> Wire {
    net.each("RealDiv", &[x, net.each("Maximum", &[by, net.float(least)])])
}
