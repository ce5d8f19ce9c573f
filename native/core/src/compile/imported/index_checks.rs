//! A GPU gives zeros for an index that is out of range, where a CPU refuses the call.

use crate::base::tensor::{DType, Tensor};
use crate::codec::proto::onnx::{
    AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto,
};

/// Earlier ones compare only floats.
const LEAST_OPSET: i64 = 9;

/// Adds an output for each lookup in a table, which is all true if its indices are in range.
/// Gives what it means if one is not.
pub fn add(model: &ModelProto, graph: &mut GraphProto) -> Vec<String> {
    let lookup = |node: &NodeProto| {
        let ("Gather", [table, indices]) = (node.op_type.as_str(), &node.input[..]) else {
            return None;
        };
        let table = graph.initializer.iter().find(|constant| constant.name == *table)?;
        let axis = usize::try_from(node.get("axis").map_or(0, AttributeProto::i)).ok()?;
        Some((indices.clone(), *table.dims.get(axis)?, node.name.clone()))
    };
    let is_possible = model.opset("").is_some_and(|version| version >= LEAST_OPSET);
    let lookups = Vec::from_iter(graph.node.iter().filter(|_| is_possible).filter_map(lookup));
    let check = |(number, (indices, size, node)): (usize, (String, i64, String))| {
        let [long, low, high, above, below, inside] =
            ["long", "low", "high", "above", "below", "inside"]
                .map(|at| format!("tfscore>{at}{number}"));
        for (name, bound) in [(&low, -1 - size), (&high, size)] {
            graph.initializer.extend(TensorProto::inline(name, &Tensor::of(vec![], vec![bound])));
        }
        graph.node.extend([
            NodeProto::cast(DType::Int64, &[&indices], &[&long]),
            NodeProto::of("Greater", &[&long, &low], &[&above]),
            NodeProto::of("Less", &[&long, &high], &[&below]),
            NodeProto::of("And", &[&above, &below], &[&inside]),
        ]);
        graph.output.extend(ValueInfoProto::tensor(&inside, DType::Bool, &None));
        format!("an index is out of range at Gather '{node}'")
    };
    lookups.into_iter().enumerate().map(check).collect()
}
