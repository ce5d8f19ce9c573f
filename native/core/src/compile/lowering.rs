//! Which layers of a plan run in fewer bits, and which of its values are the data as it came.

use std::collections::{BTreeSet, HashSet};

use super::net::{Id, Net, Node, Value};
use super::passes::products::PRODUCTS;
use super::{Plan, Precision, Runner, Target, onnx};
use crate::base::tensor::DType;
use crate::kernel::fused::rounded::Dot;

/// Besides products and convolutions, the ops whose results are no longer the data as it came.
const LAYERS: [&str; 7] =
    ["_Linear", "_LayerNorm", "_Attention", "_LSTM", "_GRU", "Einsum", "DepthwiseConv2dNative"];
const JOINS: [&str; 3] = ["ConcatV2", "Pack", "_Embeddings"];

/// The layers that run in fewer bits.
#[derive(Clone)]
pub struct Lowering {
    pub dot: Dot,
    /// The result of each.
    pub layers: Vec<Id>,
    /// A feed with a flag for each layer. The layer is then computed both ways, and its flag picks one.
    pub switches: Option<Id>,
}

impl Plan {
    /// Each layer that is faster on `target` in that precision; `None` if there is none.
    pub(crate) fn lowering(&self, target: Target, precision: Precision) -> Option<Lowering> {
        let dot = match precision {
            Precision::Int8 => Dot::for_integers(target.lanes())?,
            Precision::Bfloat16 => Dot::for_bfloat16(target.lanes())?,
            Precision::Float32 | Precision::Float16 => return None,
        };
        let stages = self.stages.members().into_iter();
        let own = stages.filter(|(turn, _)| turn.runner == Runner::OnnxRuntime);
        let layers =
            own.flat_map(|(_, nodes)| onnx::faster_layers(&self.fused, &nodes, target, dot));
        let layers = Vec::from_iter(layers);
        (!layers.is_empty()).then_some(Lowering { dot, layers, switches: None })
    }

    pub(crate) fn lowered(&self, lowering: Option<Lowering>) -> Self {
        Self { lowering, ..self.clone() }
    }

    /// The plan with the switches of `lowering` as its feed at `place`.
    pub(crate) fn switched(&self, lowering: Lowering, place: usize) -> Self {
        let (switches, count) = (self.fused.values.len(), lowering.layers.len());
        let mut plan = self.lowered(Some(Lowering { switches: Some(switches), ..lowering }));
        let (dtype, shape) = (Some(DType::Float32), Some(vec![Some(count)]));
        plan.fused.values.push(Value { dtype, shape, ..Value::default() });
        plan.fused.feeds.insert(place, switches);
        plan
    }

    /// Fetches, after the others, the numbers that reach a first layer with no weights before them.
    pub(crate) fn fetch_raw_data(&mut self) {
        let net = &mut self.fused;
        let (mut learnt, mut entering) = (HashSet::<Id>::new(), BTreeSet::new());
        for node in net.live().into_iter().map(|position| &net.nodes[position]) {
            let has_learnt =
                node.inputs.iter().any(|input| net.is_float(*input) && learnt.contains(input));
            let data = match node.op.as_str() {
                "_Attention" => &[],
                _ if is_layer(node) => &node.inputs[..1],
                _ if node.is(&JOINS) && (has_learnt || looks_up(net, node)) => &node.inputs[..],
                _ => &[],
            };
            let is_raw = |id: &&Id| {
                net.is_float(**id) && net.constant(**id).is_none() && !learnt.contains(*id)
            };
            entering.extend(data.iter().filter(is_raw));
            if has_learnt || is_layer(node) || looks_up(net, node) {
                learnt.extend(&node.outputs);
            }
        }
        entering.retain(|id| net.can_cross(*id));
        net.fetches.extend(&entering);
    }

    /// The net as TensorFlow knows it.
    pub(crate) fn net(&self) -> &Net {
        &self.unfused
    }
}

fn is_layer(node: &Node) -> bool {
    node.is(&LAYERS) || node.is(&PRODUCTS) || node.op.starts_with("Conv")
}

fn looks_up(net: &Net, node: &Node) -> bool {
    node.op == "_Embeddings"
        || node.op == "ResourceGather"
        || node.op.contains("Gather") && net.floats(node.inputs[0]).is_some()
}
