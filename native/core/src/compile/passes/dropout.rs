//! Removes dropout that keeps every element, so that no random op stays.

use super::ADDS;
use crate::base::tensor::{DType, Elements, Tensor};
use crate::codec::proto::attr_value::Value;
use crate::compile::net::{Id, Net, Node, Patch, Readers};

/// These draw from `[0, 1)`, in the shape that their first input gives.
const UNIFORM: [&str; 3] = ["RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"];

/// `floor(1 + uniform)`, `uniform >= 0` and `uniform < 1` are a `Fill`, whatever is drawn.
pub fn certain_mask(net: &Net, _: &Readers, node: &Node) -> Option<Patch> {
    let is =
        |value: Id, wanted: f32| net.scalar(value) == Some(wanted) && net.rank(value) == Some(0);
    let truth = || Tensor {
        dtype: DType::Bool,
        shape: Vec::new(),
        elements: Elements::Plain(vec![1_u8].into()),
    };
    let (drawn, filler) = match (node.op.as_str(), &node.inputs[..]) {
        ("Floor", &[sum]) => {
            let (drawn, _) =
                net.made_by(sum, &ADDS)?.either_way().find(|(_, keep)| is(*keep, 1.0))?;
            (drawn, Tensor::of(Vec::new(), vec![1.0_f32]))
        }
        ("GreaterEqual", &[drawn, rate]) if is(rate, 0.0) => (drawn, truth()),
        ("Less", &[drawn, keep]) if is(keep, 1.0) => (drawn, truth()),
        _ => return None,
    };
    let (shape, mut patch) = (net.made_by(drawn, &UNIFORM)?.inputs[0], Patch::default());
    let types = [("T", filler.dtype), ("index_type", net.values[shape].dtype?)];
    let mut fill = node.respelled("Fill", &[shape, patch.constant(net, filler)]);
    types.into_iter().for_each(|(name, dtype)| fill.set(name, Value::Type(dtype as i32)));
    Some(patch.with(fill))
}

/// Applying a mask that is full, and has the shape of `x`, gives `x`.
pub fn full_mask(net: &Net, _: &Readers, node: &Node) -> Option<Patch> {
    let keeps_all = |x: Id, mask: Id| {
        let mask = net.made_by(mask, &["Cast"]).map_or(mask, |cast| cast.inputs[0]);
        let &[shape, filler] = &net.made_by(mask, &["Fill"])?.inputs[..] else { return None };
        let is_full = net.scalar(filler) == Some(1.0) || net.constant(filler)?.flag()?;
        (is_full && net.made_by(shape, &["Shape"])?.inputs[0] == x).then_some(x)
    };
    let x = match (node.op.as_str(), &node.inputs[..]) {
        ("Mul", _) => node.either_way().find_map(|(x, mask)| keeps_all(x, mask))?,
        ("SelectV2", &[mask, x, other]) if net.rank(other) == Some(0) => keeps_all(x, mask)?,
        _ => return None,
    };
    Some(node.respelled("Identity", &[x]).into())
}
