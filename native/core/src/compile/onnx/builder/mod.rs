//! Writes one stage as an ONNX graph. The functions in `ops` say what to write for each node.

mod blocked;
mod emit;
mod half;
mod lowered;
mod model;

use std::collections::{BTreeMap, HashMap};

use self::half::Halves;
pub use self::half::OVERFLOW;
pub use emit::Draft;
use emit::Maker;
pub use lowered::Lowered;
pub use model::{LARGEST_INLINE, OnnxGraph};

use crate::base::tensor::{DType, Elements, Tensor};
use crate::codec::proto::onnx::NodeProto;
use crate::compile::net::{Distinct, Id, Net, Node};
use crate::compile::{Lowering, Precision, Target};

/// The result of translating. An error says why the node stays in TensorFlow.
pub type Covered<T = ()> = Result<T, &'static str>;

pub const NOT_CONSTANT: &str = "an input that must be constant is computed";
pub const UNKNOWN_SIZE: &str = "a size that it needs is not known before the run";
pub const ATTRIBUTES: &str = "its attributes are not covered";
pub const TYPES: &str = "its element type is not covered";

/// A tensor of the ONNX graph.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Wire(usize);

impl Wire {
    /// An optional input that is left out.
    pub const NONE: Self = Self(0);
}

/// The forms in which the graph holds a value.
#[derive(Clone, Copy, Default)]
struct Forms {
    /// As TensorFlow lays it out.
    plain: Option<Wire>,
    blocked: Option<Wire>,
    /// Whether it was computed in the blocked form.
    is_blocked: bool,
}

pub struct Builder<'a> {
    pub net: &'a Net,
    pub target: Target,
    pub precision: Precision,
    /// Whether the graph is thrown away, because we only ask whether a node is covered.
    pub is_trial: bool,
    /// The node that is being translated.
    pub scope: Option<&'a Node>,
    pub lowering: Option<&'a Lowering>,
    /// In a trial, the layers that the lowering's instructions would speed up.
    pub faster_layers: Vec<Id>,
    /// The size of the transformed weights of its convolutions so far.
    pub winograd_bytes: usize,
    forms: BTreeMap<Id, Forms>,
    nodes: Vec<NodeProto>,
    constants: Vec<(Wire, Tensor)>,
    distinct: Distinct<Wire>,
    inputs: Vec<(Id, Wire)>,
    /// Each with what it means for the user if it is not met.
    requirements: Vec<(Wire, String)>,
    /// The element type of each wire.
    types: Vec<DType>,
    makers: HashMap<Wire, Maker>,
    halves: Halves,
}

impl<'a> Builder<'a> {
    pub fn new(net: &'a Net, target: Target, precision: Precision) -> Self {
        let (nodes, constants, inputs, requirements) = Default::default();
        let (is_trial, scope, forms) = (false, None, BTreeMap::new());
        Self {
            net,
            target,
            precision,
            is_trial,
            scope,
            lowering: None,
            faster_layers: Vec::new(),
            winograd_bytes: 0,
            forms,
            nodes,
            constants,
            distinct: Distinct::default(),
            inputs,
            requirements,
            types: vec![DType::String],
            makers: HashMap::new(),
            halves: Halves::default(),
        }
    }

    fn wire(&mut self, dtype: DType) -> Wire {
        self.types.push(dtype);
        Wire(self.types.len() - 1)
    }

    fn type_of(&self, wire: Wire) -> DType {
        self.types[wire.0]
    }

    fn constant_of(&self, wire: Wire) -> Option<&Tensor> {
        let place = self.constants.binary_search_by_key(&wire.0, |(own, _)| own.0).ok()?;
        Some(&self.constants[place].1)
    }

    pub fn is_for_cuda(&self) -> bool {
        self.target == Target::Cuda
    }

    /// A value as TensorFlow lays it out. One that the stage does not compute becomes its input.
    pub fn plain(&mut self, value: Id) -> Wire {
        let forms = self.forms.get(&value).copied().unwrap_or_default();
        let wire = match (forms.plain, forms.blocked, self.net.constant(value)) {
            (Some(plain), ..) => plain,
            (_, Some(blocked), _) => self.unblock(value, blocked),
            (_, _, Some(constant)) => self.constant(constant.clone()),
            _ => self.input(value),
        };
        self.forms.entry(value).or_default().plain = Some(wire);
        wire
    }

    /// A constant that each call lends to the stage, so that ONNX Runtime makes no copy of it.
    pub fn lent(&mut self, constant: Id) -> Wire {
        let known = self.inputs.iter().find(|(value, _)| *value == constant).map(|(_, wire)| *wire);
        known.unwrap_or_else(|| self.input(constant))
    }

    fn input(&mut self, value: Id) -> Wire {
        let wire = self.wire(self.dtype(value));
        self.inputs.push((value, wire));
        wire
    }

    /// The first `N` inputs of a node, each as [`Builder::plain`] gives it.
    pub fn inputs<const N: usize>(&mut self, node: &Node) -> [Wire; N] {
        std::array::from_fn(|index| self.plain(node.inputs[index]))
    }

    /// The flags of the tokens that a node computes, if it leaves some out.
    pub fn needed(&mut self, node: &Node) -> Option<Wire> {
        node.needed().map(|flags| self.plain(flags))
    }

    /// An integer value as int64, which ONNX wants for sizes and axes.
    pub fn long(&mut self, value: Id) -> Wire {
        if let (Some(constant), Some(all)) = (self.net.constant(value), self.net.integers(value)) {
            return self.constant(Tensor::of(constant.shape.clone(), all));
        }
        let wire = self.plain(value);
        if self.dtype(value) == DType::Int64 { wire } else { self.cast(wire, DType::Int64) }
    }

    pub fn set(&mut self, value: Id, wire: Wire) {
        self.forms.insert(value, Forms { plain: Some(wire), ..Forms::default() });
    }

    /// Makes `wire` the node's first output.
    pub fn give(&mut self, node: &Node, wire: Wire) -> Covered {
        self.set(node.outputs[0], wire);
        Ok(())
    }

    /// Makes a new op on `inputs` the node's first output.
    pub fn give_op(&mut self, node: &Node, op: &str, inputs: &[Wire]) -> Covered {
        let result = self.op(op, inputs);
        self.give(node, result)
    }

    /// Makes a `wire` of another type the node's first output, in that output's own type.
    pub fn give_cast(&mut self, node: &Node, wire: Wire) -> Covered {
        let result = self.cast(wire, self.dtype(node.outputs[0]));
        self.give(node, result)
    }

    pub fn has(&self, value: Id) -> bool {
        self.forms.contains_key(&value)
    }

    /// The values, constants apart, that the stage must be given so far.
    pub fn given(&self) -> Vec<Id> {
        let values = self.inputs.iter().map(|(value, _)| *value);
        values.filter(|value| self.net.constant(*value).is_none()).collect()
    }

    /// Declines a call unless every element of the bool tensor `condition` is true.
    pub fn require(&mut self, condition: Wire) {
        let cause = match self.scope.map_or("", |node| &node.op) {
            "Assert" | "If" | "StatelessIf" | "EnsureShape" => "the model's own check fails",
            "CheckNumerics" | "CheckNumericsV2" => "the model refuses a NaN or an infinity",
            op if op.contains("Gather") => "an index is out of range",
            "Slice" | "StridedSlice" => "a slice is out of range",
            "Tile" | "Fill" | "BroadcastTo" | "OneHot" | "Pad" | "PadV2" | "MirrorPad"
            | "Range" => "a count is negative, or does not fit the tensor",
            "_LSTM" | "_GRU" => "a sequence, its mask and its number of steps differ in length",
            op if op.starts_with("Resize") => "an image is resized to nothing",
            _ => "a value or a size is out of the translation's range",
        };
        self.require_because(condition, cause);
    }

    /// The same, with the `cause` that the user is told if it is not.
    pub fn require_because(&mut self, condition: Wire, cause: &str) {
        let place = self.scope.map(|node| format!(" at {}", node.shown())).unwrap_or_default();
        self.requirements.push((condition, format!("{cause}{place}")));
    }

    /// Requires the comparison `op` to hold.
    pub fn require_that(&mut self, left: Wire, op: &str, right: Wire) {
        let condition = self.op(op, &[left, right]);
        self.require(condition);
    }

    /// The type of a value's elements; for a variable's handle, of the variable's.
    pub fn dtype(&self, value: Id) -> DType {
        let dtype = self.net.constant(value).map(|constant| constant.dtype);
        dtype.or(self.net.values[value].dtype).unwrap_or(DType::String)
    }

    /// The shape of a value. A node is translated only if all its ranks are known.
    pub fn shape(&self, value: Id) -> &'a [Option<usize>] {
        self.net.shape(value).unwrap_or_default()
    }

    pub fn rank(&self, value: Id) -> usize {
        self.shape(value).len()
    }

    /// The size of an axis, as an int64 vector of one element.
    pub fn size(&mut self, value: Id, axis: usize) -> Wire {
        match self.shape(value)[axis] {
            Some(size) => self.longs(&[size as i64]),
            None => self.measure(value, axis),
        }
    }

    /// The same as each call finds it, whatever was declared.
    pub fn measure(&mut self, value: Id, axis: usize) -> Wire {
        let (wire, axis) = match self.forms.get(&value).and_then(|forms| forms.blocked) {
            Some(blocked) if axis > 0 => (blocked, axis + 5 - self.rank(value)),
            Some(blocked) => (blocked, 0),
            None => (self.plain(value), axis),
        };
        self.node("Shape", &[wire]).int("start", axis as i64).int("end", axis as i64 + 1).out()
    }

    /// The shape of a value, as an int64 vector.
    pub fn sizes(&mut self, value: Id) -> Wire {
        if !self.is_blocked(value) {
            let plain = self.plain(value);
            return self.op("Shape", &[plain]);
        }
        let sizes: Vec<Wire> = (0..self.rank(value)).map(|axis| self.size(value, axis)).collect();
        self.concat(&sizes, 0)
    }

    /// Equal constants are one wire, so a layer that is used many times has its weights once.
    pub fn constant(&mut self, value: Tensor) -> Wire {
        let wire = self.wire(value.dtype);
        let first = self.distinct.first(&value, wire);
        if first == wire {
            self.constants.push((wire, value));
        }
        first
    }

    /// A float32 tensor that `fill` writes over zeros. In a trial it has no elements.
    pub fn weights(&self, shape: Vec<usize>, fill: impl FnOnce(&mut [f32])) -> Tensor {
        let mut values = Vec::new();
        if !self.is_trial {
            values = vec![0.0; shape.iter().product()];
            fill(&mut values);
        }
        Tensor::of(shape, values)
    }

    pub fn float(&mut self, value: f32) -> Wire {
        self.constant(Tensor::of(Vec::new(), vec![value]))
    }

    pub fn double(&mut self, value: f64) -> Wire {
        let elements = Elements::Plain(vec![value].into());
        self.constant(Tensor { dtype: DType::Float64, shape: Vec::new(), elements })
    }

    pub fn floats(&mut self, values: &[f32]) -> Wire {
        self.constant(Tensor::of(vec![values.len()], values.to_vec()))
    }

    pub fn longs(&mut self, values: &[i64]) -> Wire {
        self.constant(Tensor::of(vec![values.len()], values.to_vec()))
    }

    /// A scalar of any covered type.
    pub fn number(&mut self, value: i32, dtype: DType) -> Wire {
        let wire = self.constant(Tensor::of(Vec::new(), vec![value]));
        self.cast(wire, dtype)
    }
}
