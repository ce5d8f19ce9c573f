//! Conditionals of TensorFlow 2 whose condition is the same in every call.

use std::collections::HashMap;

use super::{FlatGraph, attribute, new_node, split};
use crate::base::settings::Limits;
use crate::codec::proto::attr_value::Value;
use crate::codec::proto::{NodeDef, tensor};

/// The ops that hand a condition on unchanged.
pub const COPIES: [&str; 3] = ["Identity", "PlaceholderWithDefault", "Squeeze"];

impl FlatGraph {
    /// Makes each a call of the branch that it takes, to be inlined. Returns whether there were any.
    pub fn take_certain_branches(&mut self) -> bool {
        let (mut flags, mut has_changed) = (HashMap::<String, bool>::new(), false);
        for node in &mut self.def.node {
            let given = node.input.first().and_then(|input| flags.get(split(input).0)).copied();
            let flag = match (node.op.as_str(), given) {
                ("Const", _) => flag_in(node),
                ("LogicalNot", Some(flag)) => Some(!flag),
                // As a call, an assertion's guard would have no output to keep it alive.
                (_, Some(flag)) if is_conditional(node) && !self.checks.contains(&node.name) => {
                    if let Some(call) =
                        call_of(node, if flag { "then_branch" } else { "else_branch" })
                    {
                        (*node, has_changed) = (call, true);
                    }
                    None
                }
                (op, _) => given.filter(|_| COPIES.contains(&op)),
            };
            flags.extend(flag.map(|flag| (node.name.clone(), flag)));
        }
        has_changed
    }
}

pub(super) fn is_conditional(node: &NodeDef) -> bool {
    matches!(node.op.as_str(), "If" | "StatelessIf")
}

fn flag_in(constant: &NodeDef) -> Option<bool> {
    let Value::Tensor(value) = attribute(constant, "value")? else { return None };
    value.tensor_shape.as_ref().is_none_or(|shape| shape.dim.is_empty()).then_some(())?;
    tensor::decode(value, &Limits::default()).ok()?.flag()
}

pub(super) fn call_of(conditional: &NodeDef, branch: &str) -> Option<NodeDef> {
    let [function, inputs, outputs] =
        [branch, "Tin", "Tout"].map(|name| attribute(conditional, name).cloned());
    let attributes = [("f", function?), ("Tin", inputs?), ("Tout", outputs?)];
    let given: Vec<&str> = conditional.input[1..].iter().map(String::as_str).collect();
    Some(new_node(conditional.name.clone(), "StatefulPartitionedCall", &given, attributes))
}
