//! Measures a sequence before its layers, so that a mask that takes its sizes need not wait for them.

use std::collections::BTreeSet;

use super::ADDS;
use super::attention::{product, scaled};
use super::products::leading_axes;
use crate::codec::proto::attr_value::Value;
use crate::compile::net::{Id, Net, Node};

/// An axis of a value.
pub type Axis = (Id, usize);

/// Follows sizes back through the nodes that `may_change`.
pub struct Tracer<'a> {
    pub may_change: &'a dyn Fn(usize) -> bool,
    /// The pairs of values that were taken to be equally long on an axis, as `x + f(x)` and `x` are.
    pub guesses: BTreeSet<([Id; 2], usize)>,
}

/// Makes `_Sizes` nodes of `Shape` nodes: each of its `axes` is that of the input at the same place.
pub fn measure_early(net: &mut Net, tracer: &mut Tracer) {
    let may_change = tracer.may_change;
    for position in net.live().into_iter().filter(|at| may_change(*at)) {
        let node = &net.nodes[position];
        let Some(&x) = node.inputs.first().filter(|_| node.op == "Shape") else { continue };
        let shape = net.shape(x).unwrap_or_default();
        let open = (0..shape.len()).filter(|axis| shape[*axis].is_none());
        let (values, axes): (Vec<Id>, Vec<usize>) =
            open.map(|at| tracer.origin(net, (x, at))).unzip();
        if !values.contains(&x) && !values.is_empty() {
            let mut sizes = node.fused("_Sizes", &values);
            sizes.set_ints("axes", axes.into_iter().map(|axis| axis as i64).collect());
            sizes.set_ints(
                "known",
                shape.iter().map(|size| size.map_or(-1, |n| n as i64)).collect(),
            );
            net.patch(position, sizes.into());
        }
    }
}

/// Whether a reshape splits each token into heads, or joins them.
pub fn regroups_heads(net: &Net, reshape: &Node) -> bool {
    let width =
        |value: Id| -> Option<usize> { net.shape(value)?.get(2..)?.iter().copied().product() };
    let [x, result] = [reshape.inputs[0], reshape.outputs[0]];
    matches!([net.rank(x), net.rank(result)], [Some(3), Some(4)] | [Some(4), Some(3)])
        && width(x).is_some()
        && width(x) == width(result)
}

impl Tracer<'_> {
    /// Adds a `_SameSize` check for each guess.
    pub fn check_guesses(self, net: &mut Net) {
        for (pair, axis) in self.guesses {
            let name = net.producer(pair[0]).map(|node| node.name.clone()).unwrap_or_default();
            let mut check =
                Node { name, op: "_SameSize".into(), inputs: pair.into(), ..Node::default() };
            check.set("axis", Value::I(axis as i64));
            net.checks.push(net.nodes.len());
            net.nodes.push(check);
        }
    }

    /// The earliest axis that is as long as this one.
    pub fn origin(&mut self, net: &Net, mut axis: Axis) -> Axis {
        while let Some(earlier) = self.before(net, axis) {
            axis = earlier;
        }
        axis
    }

    fn before(&mut self, net: &Net, (value, axis): Axis) -> Option<Axis> {
        let node = &net.nodes[net.position(value).filter(|at| (self.may_change)(*at))?];
        if let Some((operands, labels)) = product(net, node) {
            let own = |(x, own): &(Id, [u8; 4])| {
                Some((*x, own.iter().position(|at| *at == labels[axis])?))
            };
            let origins: Vec<Axis> =
                operands.iter().filter_map(own).map(|at| self.origin(net, at)).collect();
            return origins.first().copied().filter(|first| origins.last() == Some(first));
        }
        match node.op.as_str() {
            "_Linear" if axis < leading_axes(net, node)? => Some((node.inputs[0], axis)),
            "_LayerNorm" | "_ScaleShift" => Some((node.inputs[0], axis)),
            "_Attention" if node.ints("order")[axis] == 1 => Some((node.inputs[0], 1)),
            // Windows are cut by reshapes too, and those name a size that their input has not.
            "Reshape"
                if axis == 1
                    && regroups_heads(net, node)
                    && [None, net.shape(node.inputs[0])?[1]].contains(&net.shape(value)?[1]) =>
            {
                self.guesses.insert(([value, node.inputs[0]], axis));
                Some((node.inputs[0], axis))
            }
            "Transpose" => {
                Some((node.inputs[0], net.axes(node.inputs[1], net.rank(value)?)?[axis]))
            }
            _ if node.is(&ADDS) => {
                let is_behind = |x: Id, other: Id| {
                    let behind = net.needed(net.position(other), |value| net.position(value));
                    behind.iter().any(|at| net.nodes[*at].inputs.contains(&x))
                };
                let is_alike = |x: Id| net.shape(x) == net.shape(value);
                let (x, _) =
                    node.either_way().find(|(x, other)| is_alike(*x) && is_behind(*x, *other))?;
                self.guesses.insert(([value, x], axis));
                Some((x, axis))
            }
            _ => scaled(net, node)
                .filter(|(x, _)| net.rank(*x) == net.rank(value))
                .map(|(x, _)| (x, axis)),
        }
    }
}
