//! Recognises a product of the last axis with a constant matrix, such as a dense layer's.

use crate::codec::proto::attr_value::Value;
use crate::compile::net::{Id, Net, Node, Size};

/// The ops that multiply matrices.
pub const PRODUCTS: [&str; 4] = ["MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"];

/// Makes `_Linear` nodes, whose inputs are `[..., K]` and a constant `[K, N]`, or `[N, K]` if the
/// flag `transposed` is set. With the flag `flattens`, the first is an image of K elements.
pub fn fuse(net: &mut Net) {
    for position in net.live() {
        let node = &net.nodes[position];
        let fused = if node.is(&PRODUCTS) { linear(net, node) } else { tensordot(net, node) };
        if let Some(fused) = fused {
            net.replace(position, fused);
        }
    }
    for position in net.live() {
        if let Some(fused) = flattening(net, &net.nodes[position]) {
            net.replace(position, fused);
        }
    }
}

fn linear(net: &Net, node: &Node) -> Option<Node> {
    let &[x, weights] = node.inputs.as_slice() else { return None };
    net.floats(weights)?;
    if net.rank(weights)? != 2 || node.has("transpose_a") || node.has("adj_x") {
        return None;
    }
    let mut fused = node.fused("_Linear", &[x, weights]);
    fused.set("transposed", Value::B(node.has("transpose_b") || node.has("adj_y")));
    Some(fused)
}

/// A product with an image that was flattened.
fn flattening(net: &Net, node: &Node) -> Option<Node> {
    let flat = *node.inputs.first().filter(|_| node.op == "_Linear")?;
    let &[image, target] = net.made_by(flat, &["Reshape"])?.inputs.as_slice() else { return None };
    let sizes: Vec<usize> = net.shape(image)?.get(1..)?.iter().copied().collect::<Option<_>>()?;
    let rows = net.constant(node.inputs[1])?.shape[usize::from(node.has("transposed"))];
    let mut fused = Node { inputs: vec![image, node.inputs[1]], ..node.clone() };
    fused.set("flattens", Value::B(true));
    let wanted = [*net.sizes_of(image)?.first()?, Size::Known(rows as i64)];
    let is_whole = sizes.len() > 1 && sizes.iter().product::<usize>() == rows;
    (is_whole && is_shape(net, target, &wanted)?).then_some(fused)
}

/// A product between a reshape that merges the leading axes and one that restores them.
fn tensordot(net: &Net, node: &Node) -> Option<Node> {
    let &[flat, target] = node.inputs.as_slice() else { return None };
    let product = net.made_by(flat, &["_Linear"]).filter(|_| node.op == "Reshape")?;
    let x = net.made_by(product.inputs[0], &["Reshape"])?.inputs[0];
    let weights = &net.constant(product.inputs[1])?.shape;
    let across = usize::from(product.has("transposed"));
    let mut wanted = net.sizes_of(x)?;
    let last = std::mem::replace(wanted.last_mut()?, Size::Known(weights[1 - across] as i64));
    if last != Size::Known(weights[across] as i64) || !is_shape(net, target, &wanted)? {
        return None;
    }
    Some(Node { attr: product.attr.clone(), ..node.fused("_Linear", &[x, product.inputs[1]]) })
}

/// Whether a reshape to `target` gives the sizes `wanted`, which hold the right number of elements.
fn is_shape(net: &Net, target: Id, wanted: &[Size]) -> Option<bool> {
    let target = net.elements(target)?;
    // A size that is taken from another tensor may be wrong, and TensorFlow then refuses the call.
    let is_right = |(found, wanted): (&Size, &Size)| found == wanted || *found == Size::Known(-1);
    Some(target.len() == wanted.len() && target.iter().zip(wanted).all(is_right))
}
