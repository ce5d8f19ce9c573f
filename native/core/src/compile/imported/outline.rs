//! What planning needs to know of an ONNX model: its inputs and outputs, and what lies between them.

use serde::{Deserialize, Serialize};

use super::facts::Facts;
use super::{Imported, walk};
use crate::base::tensor::{Layout, Port};
use crate::codec::proto::onnx::tensor_shape_proto::{Dimension, dimension};
use crate::codec::proto::onnx::{GraphProto, NodeProto, ValueInfoProto};
use crate::graph::mixing::Mixing;

/// What the kinds of some nodes show.
#[derive(Default, Deserialize, Serialize)]
pub struct Findings {
    pub mixing: Mixing,
    /// A node that draws random numbers.
    pub random: Option<String>,
}

impl Findings {
    pub(super) fn of<'a>(nodes: impl Iterator<Item = &'a NodeProto>, facts: &Facts) -> Self {
        let mut all = Self::default();
        for node in nodes.flat_map(walk::with_inner) {
            let (op, shown) =
                (node.op_type.as_str(), || format!("{} '{}'", node.op_type, node.name));
            let may_drop = op == "Dropout" && node.input.get(2).is_some_and(|at| !at.is_empty());
            if op.starts_with("Random") || ["Bernoulli", "Multinomial"].contains(&op) || may_drop {
                all.random.get_or_insert_with(shown);
            }
            // Those have one scale for all the rows of a call.
            let is_training = node.get("training_mode").is_some_and(|mode| mode.i() != 0);
            if op.starts_with("DynamicQuantize") || is_training || facts.combines_rows(node) {
                all.mixing.combined_by.get_or_insert_with(shown);
            }
            all.mixing.pads |= ["Tokenizer", "StringSplit"].contains(&op);
            all.mixing.attends |= op == "Softmax" || op.ends_with("Attention");
        }
        all
    }
}

impl Imported {
    /// The inputs that an output needs, and what lies on the way to it.
    pub fn behind(&self, output: &Port) -> (Vec<&Port>, Findings) {
        let needed = walk::needed(&self.graph, [output.key.as_str()].into_iter());
        let is_needed = |node: &&NodeProto| node.output.iter().any(|at| needed.contains(&**at));
        let functions = self.model.functions.iter().flat_map(|function| &function.node);
        let findings =
            Findings::of(self.graph.node.iter().filter(is_needed).chain(functions), &self.facts);
        (self.inputs.iter().filter(|input| needed.contains(&*input.key)).collect(), findings)
    }
}

/// A value's name in the form `op:0`, which the rest of tfscore expects.
pub fn tensor_name(value: &str) -> String {
    format!("{}:0", value.replace([':', '^'], ">"))
}

/// The graph's inputs, and those of its outputs that a column can hold.
pub fn ports(graph: &GraphProto) -> Result<[Vec<Port>; 2], String> {
    let is_fed = |input: &&ValueInfoProto| graph.initializer.iter().all(|at| at.name != input.name);
    let input = |input: &ValueInfoProto| {
        port(input).ok_or_else(|| {
            format!(
                "takes '{}' as a map, a sequence or a type that no column can hold. Export it with \
                 tensors as inputs; for scikit-learn, leave out DictVectorizer",
                input.name
            )
        })
    };
    let inputs = graph.input.iter().filter(is_fed).map(input).collect::<Result<Vec<_>, _>>()?;
    let mut outputs = Vec::from_iter(graph.output.iter().filter_map(port));
    if outputs.is_empty() {
        return Err(
            "has no output that a column can hold. Export it with tensors as outputs".into()
        );
    }
    // Exporters declare the rows of their example, or 1. Each call shows whether they follow the rows.
    let first_axis = |port: &Port| port.shape.as_ref()?.first().copied();
    if !inputs.iter().any(|input| matches!(first_axis(input), Some(Some(_)))) {
        let firsts = outputs.iter_mut().filter_map(|output| output.shape.as_mut()?.first_mut());
        firsts.for_each(|size| *size = None);
    }
    Ok([inputs, outputs])
}

fn port(value: &ValueInfoProto) -> Option<Port> {
    let tensor = value.r#type.as_ref()?.tensor_type.as_ref()?;
    let size = |axis: &Dimension| match axis.value {
        Some(dimension::Value::DimValue(size @ 1..)) => Some(size as usize),
        _ => None,
    };
    Some(Port {
        key: value.name.clone(),
        dtype: value.dtype()?,
        shape: tensor.shape.as_ref().map(|shape| shape.dim.iter().map(size).collect()),
        layout: Layout::Dense(tensor_name(&value.name)),
    })
}

pub fn forget_shape(value: &mut ValueInfoProto) {
    let tensor = value.r#type.as_mut().and_then(|of| of.tensor_type.as_mut());
    tensor.into_iter().for_each(|tensor| tensor.shape = None);
}
