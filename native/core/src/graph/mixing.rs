//! What a graph's structure shows of how the rows of a call affect each other.
//!
//! It follows the batch axis only through ops that plainly keep it first, so a finding is sure and
//! silence proves nothing. Running rows alone catches the rest.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::FlatGraph;
use super::{attribute, integers, is_control, split};
use crate::codec::proto::attr_value::Value;
use crate::codec::proto::{DataType, NodeDef};

#[rustfmt::skip]
const ELEMENTWISE: [&str; 71] = [
    "Abs", "Add", "AddN", "AddV2", "AsString", "BiasAdd", "Bucketize", "Cast", "Ceil",
    "CheckNumerics", "ClipByValue", "Cos", "Div", "DivNoNan", "Elu", "EnsureShape", "Equal", "Erf",
    "Erfc", "Exp", "Expm1", "Floor", "FloorDiv", "FloorMod", "Greater", "GreaterEqual", "Identity",
    "IsFinite", "IsInf", "IsNan", "LeakyRelu", "Less", "LessEqual", "Log", "Log1p", "LogicalAnd",
    "LogicalNot", "LogicalOr", "Maximum", "Minimum", "Mul", "MulNoNan", "Neg", "NotEqual", "Pow",
    "RealDiv", "Reciprocal", "Relu", "Relu6", "Round", "Rsqrt", "Select", "SelectV2", "Selu",
    "Sigmoid", "Sign", "Sin", "Softplus", "Softsign", "Sqrt", "Square", "SquaredDifference",
    "StaticRegexReplace", "StopGradient", "StringLength", "StringLower", "StringStrip",
    "StringToHashBucketFast", "StringToNumber", "Sub", "Tanh",
];
/// These work on each item of their first input's first axis.
#[rustfmt::skip]
const BY_ITEM: [&str; 14] = [
    "AvgPool", "AvgPool3D", "BatchMatMul", "BatchMatMulV2", "Conv2D",
    "Conv3D", "DecodeRaw", "DepthwiseConv2dNative", "LRN", "MaxPool", "MaxPool3D", "OneHot",
    "ResizeBilinear", "ResizeNearestNeighbor",
];
/// These combine values along the axes that their second input names.
#[rustfmt::skip]
const ALONG_AXES: [&str; 13] = [
    "All", "Any", "ArgMax", "ArgMin", "Cumprod", "Cumsum", "CumulativeLogsumexp", "EuclideanNorm",
    "Max", "Mean", "Min", "Prod", "Sum",
];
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

#[derive(Clone, Copy, PartialEq)]
enum Flow<'a> {
    /// It follows from no row.
    Fixed,
    /// Its first axis runs over the rows.
    Rows,
    /// It follows from rows in some other way.
    Unknown,
    /// It holds values that this node combined.
    Combined(&'a NodeDef),
}

impl Mixing {
    /// `batched` tells for each feed whether its first axis is the rows.
    pub fn of(flat: &FlatGraph, batched: &[bool]) -> Self {
        let nodes = flat.def.node.iter().map(|node| (node.name.as_str(), node)).collect();
        let start = |is_batched: &bool| if *is_batched { Flow::Rows } else { Flow::Unknown };
        let flows = flat.feeds.iter().map(|feed| split(feed).0).zip(batched.iter().map(start));
        let mut tracer = Tracer { nodes, flows: flows.collect() };
        for node in &flat.def.node {
            let flow = tracer.trace(node);
            tracer.flows.entry(&node.name).or_insert(flow);
        }
        let combined_by = flat.fetches.iter().find_map(|fetch| match tracer.flow(fetch) {
            Flow::Combined(node) => {
                Some(format!("{} ({})", node.name.rsplit('>').next()?, node.op))
            }
            _ => None,
        });
        let functions = flat.def.library.iter().flat_map(|library| &library.function);
        let all = flat.def.node.iter().chain(functions.flat_map(|at| &at.node_def));
        Self { combined_by, ..Self::among(all) }
    }

    /// What the kinds of a call's nodes show, where their order is not known.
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

fn is_float(node: &NodeDef, name: &str) -> bool {
    use DataType::{DtBfloat16, DtDouble, DtFloat, DtHalf};
    let floats = [DtFloat, DtDouble, DtHalf, DtBfloat16].map(|dtype| Value::Type(dtype as i32));
    attribute(node, name).is_some_and(|dtype| floats.contains(dtype))
}

struct Tracer<'a> {
    nodes: HashMap<&'a str, &'a NodeDef>,
    flows: HashMap<&'a str, Flow<'a>>,
}

impl<'a> Tracer<'a> {
    fn flow(&self, tensor: &str) -> Flow<'a> {
        let (op, index) = split(tensor);
        match (self.flows.get(op), self.nodes.get(op)) {
            (Some(Flow::Rows), Some(node)) if index < sparse_outputs(node) => Flow::Unknown,
            (flow, _) => flow.copied().unwrap_or(Flow::Unknown),
        }
    }

    fn shape(&self, tensor: &str) -> Option<Vec<Option<usize>>> {
        let (op, index) = split(tensor);
        super::tensor_type::recorded_shape(self.nodes.get(op)?, index)
    }

    fn constant(&self, node: &NodeDef, position: usize) -> Option<Vec<i64>> {
        integers(self.nodes.get(split(node.input.get(position)?).0)?)
    }

    /// Whether the axes that `node` takes at `position` include the first of its first input.
    fn names_first_axis(&self, node: &NodeDef, position: usize) -> Option<bool> {
        // A reduction of a whole tensor of unknown rank counts its axes.
        if self.nodes.get(split(node.input.get(position)?).0)?.op == "Range" {
            let range = self.nodes[split(&node.input[position]).0];
            return Some(self.constant(range, 0)? == [0]);
        }
        let rank = self.shape(&node.input[0]).map(|sizes| sizes.len() as i64);
        Some(self.constant(node, position)?.iter().any(|axis| *axis == 0 || Some(-axis) == rank))
    }

    /// Whether the axes that `node` takes at `position` leave out the first of its input `of`.
    fn spares_first_axis(&self, node: &NodeDef, position: usize, of: usize) -> Option<bool> {
        let rank = self.shape(&node.input[of])?.len() as i64;
        Some(self.constant(node, position)?.iter().all(|axis| *axis != 0 && *axis != -rank))
    }

    fn trace(&self, node: &'a NodeDef) -> Flow<'a> {
        let inputs = node.input.iter().filter(|input| !is_control(input));
        let flows: Vec<Flow> = inputs.map(|input| self.flow(input)).collect();
        let carries = |(position, flow): &(usize, &Flow)| self.carries(node, *position, flow);
        if let Some((_, combined)) = flows.iter().enumerate().find(carries) {
            return *combined;
        }
        if flows.iter().all(|flow| *flow == Flow::Fixed) {
            return Flow::Fixed;
        }
        match self.combines(node, &flows) {
            Some(true) => Flow::Combined(node),
            Some(false) => Flow::Rows,
            None => Flow::Unknown,
        }
    }

    /// Whether combined values at an input reach the output. Combined integers mostly give the
    /// longest length or the rows' offsets, so as a size or an index they go no further.
    fn carries(&self, node: &NodeDef, position: usize, flow: &Flow) -> bool {
        let Flow::Combined(origin) = flow else { return false };
        let source = self.nodes[split(&node.input[position]).0];
        let op = node.op.as_str();
        let gives_floats = is_float(source, if source.op == "Cast" { "DstT" } else { "T" });
        match op {
            "Shape" | "ShapeN" | "Size" | "Rank" | "ZerosLike" | "OnesLike" => false,
            "Reshape" | "Squeeze" | "ExpandDims" => position == 0,
            "If" | "StatelessIf" if position == 0 => true,
            "Switch" if position == 1 => true,
            "If" | "StatelessIf" | "Switch" if is_float(origin, "T") => true,
            _ => gives_floats || ELEMENTWISE.contains(&op),
        }
    }

    /// Whether a node combines rows or keeps them along its first axis; `None` if neither is sure.
    fn combines(&self, node: &NodeDef, flows: &[Flow]) -> Option<bool> {
        let op = node.op.as_str();
        let keeps = |sure: bool| sure.then_some(false);
        let is_rows = |position: usize| flows.get(position) == Some(&Flow::Rows);
        let rank = |tensor: &str| self.shape(tensor).map(|sizes| sizes.len());
        let flag = |name| attribute(node, name) == Some(&Value::B(true));
        let number = |name| if let Some(Value::I(n)) = attribute(node, name) { *n } else { 0 };
        if self.shape(&node.name).is_some_and(|sizes| sizes.first().is_some_and(Option::is_some))
            && !ALONG_AXES.contains(&op)
        {
            return None;
        }
        match op {
            _ if ELEMENTWISE.contains(&op) => keeps(
                (0..flows.len()).any(|at| is_rows(at) && rank(&node.input[at]) >= rank(&node.name)),
            ),
            "GatherV2" | "ResourceGather" if flows[0] == Flow::Fixed => {
                keeps(is_rows(1) && self.constant(node, 2).is_none_or(|axis| axis == [0]))
            }
            "LookupTableFindV2" => keeps(is_rows(1)),
            "RaggedTensorToTensor" | "SparseToDense" => Some(false),
            "MatMul" if is_rows(0) && is_rows(1) => Some(true),
            "Split" => keeps(is_rows(1) && self.spares_first_axis(node, 0, 1)?),
            _ if !is_rows(0) => None,
            "MatMul" => keeps(!flag("transpose_a")),
            _ if BY_ITEM.contains(&op) => Some(false),
            _ if ALONG_AXES.contains(&op) => self.names_first_axis(node, 1),
            "Softmax" | "LogSoftmax" | "TopKV2" => Some(rank(&node.input[0]) == Some(1)),
            "FusedBatchNorm" | "FusedBatchNormV2" | "FusedBatchNormV3" => {
                Some(attribute(node, "is_training") != Some(&Value::B(false)))
            }
            "ParseExample" | "ParseExampleV2" | "Pad" | "PadV2" | "Squeeze" => Some(false),
            "ExpandDims" => keeps(self.constant(node, 1)? != [0]),
            "ConcatV2" => keeps(!self.names_first_axis(node, flows.len() - 1)?),
            "Pack" => keeps(number("axis") != 0),
            "Unpack" => keeps(number("axis").rem_euclid(rank(&node.input[0])?.max(1) as i64) != 0),
            "SplitV" | "GatherV2" => keeps(self.spares_first_axis(node, 2, 0)?),
            "ReverseV2" => keeps(self.spares_first_axis(node, 1, 0)?),
            "Tile" => keeps(self.constant(node, 1)?.first() == Some(&1)),
            "Slice" => keeps(self.constant(node, 2)?.first() == Some(&-1)),
            "Einsum" => {
                let Some(Value::S(equation)) = attribute(node, "equation") else { return None };
                let result = equation.iter().position(|byte| *byte == b'>')? + 1;
                keeps(equation.first() == equation.get(result))
            }
            "Transpose" => keeps(self.constant(node, 1)?.first() == Some(&0)),
            "Reshape" => keeps(match self.constant(node, 1) {
                Some(sizes) => sizes.first() == Some(&-1),
                None => rank(&node.name).is_some_and(|rank| rank > 0),
            }),
            "StridedSlice" => {
                let whole = number("begin_mask") & number("end_mask") | number("ellipsis_mask");
                keeps(whole & 1 == 1)
            }
            _ => None,
        }
    }
}

/// How many outputs of a parser come before its dense ones.
fn sparse_outputs(node: &NodeDef) -> usize {
    match attribute(node, "sparse_types") {
        Some(Value::List(list)) => 3 * list.r#type.len(),
        _ => 0,
    }
}
