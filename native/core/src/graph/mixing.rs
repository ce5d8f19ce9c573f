//! What a graph's structure shows of how the rows of a call affect each other.

use serde::{Deserialize, Serialize};

use super::attribute;
use crate::codec::proto::NodeDef;
use crate::codec::proto::attr_value::Value;

/// These fill each row up to the longest of the call.
const PADDING: [&str; 4] =
    ["ParseSequenceExample", "ParseSequenceExampleV2", "RaggedTensorToTensor", "SparseToDense"];

/// How the rows of a call meet.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Mixing {
    /// A node that combines rows, on the way to a fetch.
    pub combined_by: Option<String>,
    /// Whether rows are padded to the longest, which costs memory and may change results.
    pub pads: bool,
    /// Whether it multiplies a matrix for each row, as attention does, at the square of its length.
    pub attends: bool,
}

impl Mixing {
    /// What the kinds of a call's nodes show. `compile::axes` finds the node that combines rows.
    pub fn among<'a>(nodes: impl Iterator<Item = &'a NodeDef>) -> Self {
        nodes.fold(Self::default(), |found, node| Self {
            pads: found.pads || pads(node),
            attends: found.attends || node.op == "Einsum" || node.op.starts_with("BatchMatMul"),
            ..found
        })
    }
}

fn pads(node: &NodeDef) -> bool {
    let has_open_length = matches!(attribute(node, "dense_shapes"), Some(Value::List(list))
        if list.shape.iter().any(|shape| shape.dim.first().is_some_and(|dim| dim.size < 0)));
    has_open_length || PADDING.contains(&node.op.as_str())
}
