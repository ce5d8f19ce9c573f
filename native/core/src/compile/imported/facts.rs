//! What an ONNX graph shows of each value without being run. Where it shows nothing, nothing is assumed.

use std::collections::HashMap;

use super::CLASSICAL;
use crate::base::tensor::DType;
use crate::codec::proto::onnx::{AttributeProto, GraphProto, NodeProto, TensorProto, dtype_of};

#[rustfmt::skip]
const COMPARISONS: [&str; 8] = [
    "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN", "IsInf", "RegexFullMatch",
];
#[rustfmt::skip]
const GIVE_FLOATS: [&str; 8] = [
    "Scaler", "Normalizer", "OneHotEncoder", "TfIdfVectorizer", "FeatureVectorizer",
    "TreeEnsembleRegressor", "LinearRegressor", "SVMRegressor",
];
/// The starts of the standard ops whose first result may not have the type of their first input.
#[rustfmt::skip]
const CHANGE_TYPE: [&str; 20] = [
    "Bernoulli", "BitCast", "ConcatFromSequence", "Constant", "ConvInteger", "Dequantize",
    "DynamicQuantize", "EyeLike", "If", "Image", "Loop", "MatMulInteger", "Multinomial",
    "NonMaxSuppression", "Optional", "QLinear", "Quantize", "Random", "Scan", "Sequence",
];
/// With those that reduce, the ops that leave a first axis of rows where it is.
#[rustfmt::skip]
const KEEP_ROWS: [&str; 44] = [
    "Abs", "Add", "And", "AveragePool", "BatchNormalization", "Cast", "Ceil", "Clip", "Conv",
    "ConvTranspose", "Div", "Dropout", "Elu", "Erf", "Exp", "Flatten", "Floor", "Gelu", "Gemm",
    "GlobalAveragePool", "HardSigmoid", "HardSwish", "Identity", "Imputer", "LayerNormalization",
    "LeakyRelu", "Log", "MatMul", "Max", "MaxPool", "Min", "Mul", "Neg", "Not", "Or", "Pow", "Relu",
    "Resize", "Scaler", "Sigmoid", "Sqrt", "Sub", "Tanh", "Where",
];

#[derive(Clone, Default)]
pub struct Fact {
    pub dtype: Option<DType>,
    /// Whether it follows from an input's values, and not only from sizes and constants.
    pub is_data: bool,
    has_rows_first: bool,
    /// Its elements, if it is a short constant of int64.
    integers: Option<Vec<i64>>,
}

#[derive(Clone, Default)]
pub struct Facts(HashMap<String, Fact>);

impl Facts {
    /// Those of the values in `graph`, which lies inside the graph that `self` is of.
    pub fn with(mut self, graph: &GraphProto) -> Self {
        let has_rows_first = self.0.is_empty();
        for input in &graph.input {
            let fact = Fact { dtype: input.dtype(), is_data: true, has_rows_first, integers: None };
            self.0.insert(input.name.clone(), fact);
        }
        self.0.extend(graph.initializer.iter().map(|at| (at.name.clone(), constant(at))));
        let declared = graph.value_info.iter().chain(&graph.output);
        let declared: HashMap<_, _> = declared.map(|at| (&at.name, at.dtype())).collect();
        for node in &graph.node {
            let first = self.first_result(node);
            for (place, name) in node.output.iter().enumerate().filter(|at| !at.1.is_empty()) {
                let mut fact = first.clone();
                if place > 0 && node.op_type != "Split" {
                    let has_indices = ["TopK", "Unique", "MaxPool"].contains(&&*node.op_type);
                    fact.dtype = has_indices.then_some(DType::Int64);
                }
                fact.dtype = fact.dtype.or(declared.get(name).copied().flatten());
                self.0.insert(name.clone(), fact);
            }
        }
        self
    }

    pub fn of(&self, value: &str) -> Fact {
        self.0.get(value).cloned().unwrap_or_default()
    }

    fn input(&self, node: &NodeProto, place: usize) -> Fact {
        node.input.get(place).map(|name| self.of(name)).unwrap_or_default()
    }

    fn first_result(&self, node: &NodeProto) -> Fact {
        let op = node.op_type.as_str();
        let value = node.get("value").and_then(|value| value.t.as_ref());
        let dtype = match op {
            "Constant" if node.get("value").is_some() => {
                return value.map(constant).unwrap_or_default();
            }
            "Constant" => {
                let integers = node.get("value_ints").map(|at| at.ints.clone());
                let integers = integers.or(node.get("value_int").map(|at| vec![at.i()]));
                return Fact {
                    dtype: integers.as_ref().map(|_| DType::Int64),
                    integers,
                    ..Fact::default()
                };
            }
            "Shape" | "Size" => return Fact { dtype: Some(DType::Int64), ..Fact::default() },
            "ConstantOfShape" => value.and_then(|value| dtype_of(value.data_type)),
            "ArgMax" | "ArgMin" | "NonZero" => Some(DType::Int64),
            "Cast" => node.get("to").and_then(|to| dtype_of(to.i() as i32)),
            "Where" | "CastLike" => self.input(node, 1).dtype,
            "OneHot" => self.input(node, 2).dtype,
            _ if COMPARISONS.contains(&op) => Some(DType::Bool),
            _ if GIVE_FLOATS.contains(&op) => Some(DType::Float32),
            "Imputer" | "ArrayFeatureExtractor" | "Binarizer" => self.input(node, 0).dtype,
            _ if !node.domain.is_empty() || CHANGE_TYPE.iter().any(|at| op.starts_with(at)) => None,
            _ => self.input(node, 0).dtype,
        };
        let inputs = Vec::from_iter(node.input.iter().map(|input| self.of(input)));
        let has_graph = node.attribute.iter().any(|attribute| attribute.g.is_some());
        let is_data = has_graph || inputs.iter().any(|input| input.is_data);
        let keeps_rows = KEEP_ROWS.contains(&op)
            || COMPARISONS.contains(&op)
            || node.domain == CLASSICAL
            || self.axes(node).is_some_and(|axes| !axes.is_empty() && !axes.contains(&0));
        let has_rows_first = keeps_rows && inputs.iter().take(1).any(|input| input.has_rows_first);
        Fact { dtype, is_data, has_rows_first, integers: None }
    }

    /// The axes along which an op combines values, where those are known. An empty list means all.
    fn axes(&self, node: &NodeProto) -> Option<Vec<i64>> {
        let axis = |default| Some(vec![node.get("axis").map_or(default, AttributeProto::i)]);
        match node.op_type.as_str() {
            "ArgMax" | "ArgMin" => axis(0),
            "Softmax" | "LogSoftmax" | "LpNormalization" | "TopK" => axis(-1),
            "CumSum" => self.input(node, 1).integers,
            op if !op.starts_with("Reduce") => None,
            _ if node.get("noop_with_empty_axes").is_some_and(|flag| flag.i() != 0) => {
                self.input(node, 1).integers.filter(|axes| !axes.is_empty())
            }
            _ if node.input.get(1).is_some_and(|axes| !axes.is_empty()) => {
                self.input(node, 1).integers
            }
            _ => Some(node.ints("axes").to_vec()),
        }
    }

    /// Whether the node works across the rows of a call.
    pub fn combines_rows(&self, node: &NodeProto) -> bool {
        let Fact { is_data, has_rows_first, .. } = self.input(node, 0);
        is_data
            && self
                .axes(node)
                .is_some_and(|axes| axes.is_empty() || has_rows_first && axes.contains(&0))
    }
}

fn constant(tensor: &TensorProto) -> Fact {
    let dtype = dtype_of(tensor.data_type);
    let is_short = dtype == Some(DType::Int64) && matches!(tensor.dims[..], [] | [0..=8]);
    let raw = tensor.raw_data().as_chunks().0.iter().map(|bytes| i64::from_le_bytes(*bytes));
    let integers = (is_short && tensor.external_data.is_empty())
        .then(|| tensor.int64_data.iter().copied().chain(raw).collect());
    Fact { dtype, integers, ..Fact::default() }
}
