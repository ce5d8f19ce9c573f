//! ONNX Runtime 1.26 takes the votes of a forest of two classes for a margin. It gives `[-p, p]`, and
//! the second class unless `p` is 0. So both results are made again from `p`.

use super::forests::{ending, labels};
use crate::base::tensor::Tensor;
use crate::codec::proto::onnx::attribute_proto::AttributeType;
use crate::codec::proto::onnx::{AttributeProto, NodeProto, TensorProto};
use crate::kernel::fused::forest::Ending;

/// Mends the forests among `nodes` and inside them. That needs the standard ops.
pub fn mend(nodes: &mut Vec<NodeProto>) {
    for mut node in std::mem::take(nodes) {
        let inner = node.attribute.iter_mut().flat_map(|at| at.g.iter_mut().chain(&mut at.graphs));
        inner.for_each(|graph| mend(&mut graph.node));
        let after = corrected(&mut node);
        nodes.push(node);
        nodes.extend(after.into_iter().flatten());
    }
}

/// Renames the node's outputs, and gives the nodes that make the right ones of them.
fn corrected(node: &mut NodeProto) -> Option<Vec<NodeProto>> {
    let ("TreeEnsembleClassifier", [label, scores]) = (node.op_type.as_str(), &node.output[..])
    else {
        return None;
    };
    let name = |own: &str| format!("tfscore>{label}>{scores}>{own}");
    let [unused, margins, second, one, share, rest, best, classes] =
        ["unused", "margins", "second", "one", "share", "rest", "best", "classes"].map(name);
    let [label, scores] =
        [label, scores].map(|at| if at.is_empty() { name("none") } else { at.clone() });
    let labels = labels(node, &classes);
    (ending(node, labels.dims[0])? == Ending::Share).then_some(())?;
    let constant = |tensor: TensorProto| {
        let (node, r#type) =
            (NodeProto::of("Constant", &[], &[&tensor.name]), AttributeType::Tensor as i32);
        let value =
            AttributeProto { name: "value".into(), r#type, t: Some(tensor), ..Default::default() };
        NodeProto { attribute: vec![value], ..node }
    };
    let along_rows = |node| NodeProto { attribute: vec![AttributeProto::int("axis", 1)], ..node };
    let mut highest = along_rows(NodeProto::of("ArgMax", &[&scores], &[&best]));
    highest.attribute.push(AttributeProto::int("keepdims", 0));
    let after = vec![
        constant(labels),
        constant(TensorProto::inline(&second, &Tensor::of(vec![1], vec![1_i64]))?),
        constant(TensorProto::inline(&one, &Tensor::of(vec![], vec![1.0_f32]))?),
        along_rows(NodeProto::of("Gather", &[&margins, &second], &[&share])),
        NodeProto::of("Sub", &[&one, &share], &[&rest]),
        along_rows(NodeProto::of("Concat", &[&rest, &share], &[&scores])),
        highest,
        NodeProto::of("Gather", &[&classes, &best], &[&label]),
    ];
    node.output = vec![unused, margins];
    Some(after)
}
