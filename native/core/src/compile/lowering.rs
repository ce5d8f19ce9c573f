//! Which layers of a plan run in fewer bits, and which of its values are the data as it came.

use std::collections::{BTreeSet, HashSet};

use super::net::{Id, Net, Node, Value};
use super::passes::epilogue::{is_product, reads_a_table};
use super::{Plan, Precision, Program, Runner, Target, onnx};
use crate::Result;
use crate::base::tensor::DType;
use crate::kernel::fused::rounded::Dot;

/// Besides products and convolutions, the ops whose results are no longer the data as it came.
const LAYERS: [&str; 7] =
    ["_Linear", "_LayerNorm", "_Attention", "_LSTM", "_GRU", "Einsum", "DepthwiseConv2dNative"];
const JOINS: [&str; 3] = ["ConcatV2", "Pack", "_Embeddings"];
const RESHAPES: [&str; 4] = ["Identity", "Reshape", "Squeeze", "ExpandDims"];
/// A dense layer on fewer numbers of raw data stays in floats. Each of them is a feature with a scale
/// of its own, and the layer is cheap.
const FEWEST_RAW_INPUTS: usize = 256;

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
        let narrow = RawData::of(&self.fused).narrow_layers;
        let layers = Vec::from_iter(layers.filter(|layer| !narrow.contains(layer)));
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

    /// The plan that also fetches the raw data, after the others.
    pub(crate) fn with_raw_data(mut self) -> Self {
        self.fused.fetches.extend(RawData::of(&self.fused).values);
        self
    }

    /// The program that computes only the raw data.
    pub(crate) fn program_of_raw_data(&self, target: Target) -> Result<Program> {
        let mut plan = self.clone();
        plan.fused.fetches = RawData::of(&self.fused).values.into_iter().collect();
        plan.fused.checks.clear();
        let live = BTreeSet::from_iter(plan.fused.live());
        plan.stages.0.retain(|position, _| live.contains(position));
        plan.laid_out(target, Precision::Float32)
    }

    /// For each fetch, whether a sigmoid or a softmax makes it.
    pub(crate) fn are_probabilities(&self) -> Vec<bool> {
        let net = &self.unfused;
        let picks =
            |node: &&Node| node.is(&RESHAPES) || node.is(&["StridedSlice", "Max", "TopKV2"]);
        let is_squashed = |fetch: &Id| {
            let before = |node: &&Node| {
                Some(*node).filter(picks).and_then(|node| net.producer(node.inputs[0]))
            };
            std::iter::successors(net.producer(*fetch), before)
                .any(|node| node.is(&["Sigmoid", "Softmax"]))
        };
        net.fetches.iter().map(is_squashed).collect()
    }

    /// The net as TensorFlow knows it.
    pub(crate) fn net(&self) -> &Net {
        &self.unfused
    }
}

/// The numbers that reach a first layer with no weights before them.
#[derive(Default)]
struct RawData {
    /// Each has the rows on its first axis.
    values: BTreeSet<Id>,
    /// The results of the dense layers that read only a few.
    narrow_layers: HashSet<Id>,
}

impl RawData {
    fn of(net: &Net) -> Self {
        // What is no longer raw, and of that what still holds some raw data.
        let (mut found, mut past, mut mixed) =
            (Self::default(), HashSet::<Id>::new(), HashSet::<Id>::new());
        for node in net.live().into_iter().map(|position| &net.nodes[position]) {
            let floats = || {
                node.inputs.iter().filter(|id| net.is_float(**id) && net.constant(**id).is_none())
            };
            let is_learnt = looks_up(net, node) || floats().any(|input| past.contains(input));
            let moves_rows = node.op == "Transpose"
                && net.integers(node.inputs[1]).is_none_or(|order| order.first() != Some(&0));
            let read = match node.op.as_str() {
                "_Attention" | "_LSTM" | "_GRU" => &[],
                _ if is_layer(node) || moves_rows => &node.inputs[..1],
                _ if node.is(&JOINS) && is_learnt => &node.inputs[..],
                _ => &[],
            };
            let raw =
                Vec::from_iter(floats().filter(|id| read.contains(id) && !past.contains(*id)));
            if !raw.is_empty() || floats().any(|input| mixed.contains(input)) {
                let depth = || net.shape(node.inputs[1])?[usize::from(node.has("transposed"))];
                if node.op == "_Linear" && depth() < Some(FEWEST_RAW_INPUTS) {
                    found.narrow_layers.extend(&node.outputs);
                } else if node.is(&JOINS) || node.is(&RESHAPES) {
                    mixed.extend(&node.outputs);
                }
            }
            found.values.extend(raw.into_iter().filter(|id| net.can_cross(**id)));
            if is_learnt || is_layer(node) || moves_rows {
                past.extend(&node.outputs);
            }
        }
        found
    }
}

fn is_layer(node: &Node) -> bool {
    node.is(&LAYERS) || is_product(node)
}

fn looks_up(net: &Net, node: &Node) -> bool {
    node.is(&["_Embeddings", "ResourceGather"]) || reads_a_table(net, node)
}
