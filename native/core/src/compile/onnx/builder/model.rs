//! The finished graph as a `ModelProto`.

use std::collections::{BTreeMap, HashSet};

use prost::Message;

use super::{Builder, Wire};
use crate::base::tensor::{DType, Tensor};
use crate::codec::proto::onnx::{
    GraphProto, ModelProto, OperatorSetIdProto, TensorProto, ValueInfoProto,
};
use crate::compile::Precision;
use crate::compile::net::Id;
use crate::compile::onnx::widths::Widths;
use crate::{Error, Result};

/// The version of the standard ops. Each other domain has only one.
const OPSET: i64 = 18;
const IR_VERSION: i64 = 8;
/// A larger constant is handed over by reference. Shape inference can read only the smaller ones.
pub const LARGEST_INLINE: usize = 1024;

/// A stage that ONNX Runtime can open.
pub struct OnnxGraph {
    /// The serialized model. Its outputs are those asked for, then the requirements.
    pub model: Vec<u8>,
    /// Its external constants.
    pub weights: Vec<(String, Tensor)>,
    /// For each requirement, why a call that breaks it is declined.
    pub causes: Vec<String>,
    /// Whether an input may have no items along an axis other than its first.
    pub takes_empty_lists: bool,
    /// Whether it has convolutions, which a GPU must plan anew for each shape.
    pub convolves: bool,
    pub widths: Widths,
    /// Whether a user brought it, so that it has had none of our fusions and needs the library's.
    pub is_imported: bool,
    /// Whether the library may multiply in bfloat16, as it can on Arm.
    pub allows_bfloat16: bool,
}

impl Builder<'_> {
    /// The graph, and the value that each of its inputs is.
    pub fn finish(self, outputs: &[Id]) -> Result<(OnnxGraph, Vec<Id>)> {
        self.encode(outputs).ok_or_else(|| Error::Model("a type has no translation".into()))
    }

    fn encode(mut self, outputs: &[Id]) -> Option<(OnnxGraph, Vec<Id>)> {
        let result = |id: &Id| {
            let wire = self.plain(*id);
            (self.widened(wire), self.dtype(*id))
        };
        let mut results: Vec<_> = outputs.iter().map(result).collect();
        self.require_no_overflow();
        results.extend(self.requirements.iter().map(|(wire, _)| (*wire, DType::Bool)));
        // An output needs a name of its own, so an input, a constant or another output is copied.
        let mut free: HashSet<String> =
            self.nodes.iter().flat_map(|at| at.output.clone()).collect();
        let copy = |(wire, dtype)| {
            let wire = if free.remove(&name(wire)) { wire } else { self.op("Identity", &[wire]) };
            ValueInfoProto::tensor(&name(wire), dtype, &None)
        };
        let output: Vec<_> = results.into_iter().map(copy).collect::<Option<_>>()?;
        let input =
            self.inputs.iter().map(|(id, wire)| self.declare(*id, *wire)).collect::<Option<_>>()?;
        self.prune(&output);
        let mut value_info = self.known_shapes();
        value_info.retain(|info| output.iter().all(|port| port.name != info.name));

        let (mut initializer, mut weights) = (Vec::new(), Vec::new());
        for (wire, value) in self.constants {
            if value.bytes() <= LARGEST_INLINE {
                initializer.push(TensorProto::inline(&name(wire), &value)?);
            } else {
                initializer.push(TensorProto::external(&name(wire), &value)?);
                weights.push((name(wire), value));
            }
        }
        let mut versions: BTreeMap<_, _> =
            self.nodes.iter().map(|node| (node.domain.clone(), 1)).collect();
        versions.insert(String::new(), OPSET);
        let opsets =
            versions.into_iter().map(|(domain, version)| OperatorSetIdProto { domain, version });
        let convolves = self.nodes.iter().any(|node| node.op_type.starts_with("Conv"));
        let (node, name) = (self.nodes, "tfscore".to_owned());
        let model = ModelProto {
            ir_version: IR_VERSION,
            producer_name: name.clone(),
            graph: Some(GraphProto {
                node,
                name,
                initializer,
                input,
                output,
                value_info,
                ..GraphProto::default()
            }),
            opset_import: opsets.collect(),
            functions: Vec::new(),
        };
        let inputs = self.inputs.into_iter().map(|(value, _)| value).collect();
        let causes = self.requirements.into_iter().map(|(_, cause)| cause).collect();
        let model = model.encode_to_vec();
        Some((
            OnnxGraph {
                model,
                weights,
                causes,
                takes_empty_lists: false,
                convolves,
                widths: Widths::default(),
                is_imported: false,
                allows_bfloat16: self.precision == Precision::Bfloat16,
            },
            inputs,
        ))
    }

    /// Drops what no output needs, such as a computed shape that a constant has replaced.
    fn prune(&mut self, outputs: &[ValueInfoProto]) {
        let mut needed: HashSet<String> = outputs.iter().map(|port| port.name.clone()).collect();
        self.nodes.reverse();
        self.nodes.retain(|node| {
            let is_needed = node.output.iter().any(|output| needed.contains(output));
            needed.extend(node.input.iter().filter(|_| is_needed).cloned());
            is_needed
        });
        self.nodes.reverse();
        self.constants.retain(|(wire, _)| needed.contains(&name(*wire)));
    }

    fn declare(&self, value: Id, wire: Wire) -> Option<ValueInfoProto> {
        let shape =
            self.net.constant(value).map(|table| table.shape.iter().copied().map(Some).collect());
        let shape = shape.or_else(|| self.net.values[value].shape.clone());
        let dtype = if self.is_half(wire) { DType::Float16 } else { self.dtype(value) };
        ValueInfoProto::tensor(&name(wire), dtype, &shape)
    }

    /// TensorFlow knows more of the shapes than ONNX Runtime can infer, and its fusions need them.
    fn known_shapes(&self) -> Vec<ValueInfoProto> {
        let mut computed: HashSet<&String> = self.nodes.iter().flat_map(|at| &at.output).collect();
        let plain = self.forms.iter().filter_map(|(value, forms)| Some((*value, forms.plain?)));
        let first = plain.filter(|(_, wire)| computed.remove(&name(*wire)));
        first.filter_map(|(value, wire)| self.declare(value, wire)).collect()
    }
}

pub(super) fn name(wire: Wire) -> String {
    if wire == Wire::NONE { String::new() } else { format!("t{}", wire.0) }
}
