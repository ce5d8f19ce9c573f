//! Adding ONNX nodes.

use super::model::name;
use super::{Builder, Wire};
use crate::base::tensor::DType;
use crate::codec::proto::onnx::{AttributeProto, NodeProto, dtype_of, type_code};
use crate::compile::Precision;
use crate::kernel::fused::{Kernel, Op};

/// A node that is being given its attributes.
#[must_use]
pub struct Draft<'b, 'a> {
    builder: &'b mut Builder<'a>,
    node: NodeProto,
    inputs: Vec<Wire>,
}

/// The node that computes a wire.
pub struct Maker {
    position: usize,
    inputs: Vec<Wire>,
}

impl<'a> Builder<'a> {
    /// Starts a node. An op outside the standard has its domain in front: `com.microsoft.Gelu`.
    pub fn node(&mut self, op: &str, inputs: &[Wire]) -> Draft<'_, 'a> {
        let inputs = self.in_precision_of(op.rsplit('.').next().unwrap_or(op), inputs);
        self.draft(op, inputs)
    }

    /// The same, with the inputs in the precision that they have.
    pub(super) fn draft(&mut self, op: &str, inputs: Vec<Wire>) -> Draft<'_, 'a> {
        let (domain, op) = op.rsplit_once('.').unwrap_or(("", op));
        let node = NodeProto {
            name: format!("{}#{}", self.scope.map_or("", |node| &node.name), self.nodes.len()),
            input: inputs.iter().copied().map(name).collect(),
            op_type: op.to_owned(),
            domain: domain.to_owned(),
            ..NodeProto::default()
        };
        Draft { builder: self, node, inputs }
    }

    /// Starts a node that one of our own kernels runs.
    pub fn kernel(&mut self, op: Op, inputs: &[Wire]) -> Draft<'_, 'a> {
        let kernel = serde_json::json!(Kernel { op, lanes: self.target.lanes() });
        self.node("tfscore.Kernel", inputs).text("kernel", &kernel.to_string())
    }

    /// Adds a node with one output and no attributes.
    pub fn op(&mut self, op: &str, inputs: &[Wire]) -> Wire {
        self.node(op, inputs).out()
    }

    /// Adds an op whose second input is a constant list, as that of `Reshape` or `Squeeze` is.
    pub fn op_with(&mut self, op: &str, x: Wire, list: &[i64]) -> Wire {
        let list = self.longs(list);
        self.op(op, &[x, list])
    }

    pub fn cast(&mut self, x: Wire, to: DType) -> Wire {
        let x = self.widened(x);
        // Pixels are exact in float16, and are then scaled in half the memory.
        let are_pixels = (self.type_of(x), to) == (DType::UInt8, DType::Float32);
        let is_half = are_pixels && self.precision == Precision::Float16;
        self.converted(x, if is_half { DType::Float16 } else { to })
    }

    /// A cast to the very type, whatever the precision.
    pub(super) fn converted(&mut self, x: Wire, to: DType) -> Wire {
        self.draft("Cast", vec![x]).int("to", type_code(to).unwrap_or(0).into()).out()
    }

    /// The node that computes `x` and its inputs, if it is an `op`.
    fn made_by(&self, x: Wire, op: &str) -> Option<(&NodeProto, &[Wire])> {
        let Maker { position, inputs } = self.makers.get(&x)?;
        Some((&self.nodes[*position], &inputs[..])).filter(|(node, _)| node.op_type == op)
    }

    /// The product and the bias of `x`, if it is such a sum, for an op that can add the bias itself.
    pub fn unbiased(&self, x: Wire) -> Option<[Wire; 2]> {
        let &[product, bias] = self.made_by(x, "Add")?.1 else { return None };
        let columns = self.constant_of(self.made_by(product, "MatMul")?.1[1])?.shape.last()?;
        (self.constant_of(bias)?.shape == [*columns]).then_some([product, bias])
    }

    pub fn concat(&mut self, parts: &[Wire], axis: i64) -> Wire {
        self.node("Concat", parts).int("axis", axis).out()
    }

    /// `x`, through an op that fails the call if an axis is shorter than `least` says. A requirement
    /// comes too late for a kernel that would divide by a size of 0, and end the process.
    pub fn at_least(&mut self, x: Wire, least: &[i64]) -> Wire {
        let sizes = self.op("Shape", &[x]);
        let sizes = self.op_with("Max", sizes, least);
        self.op("Reshape", &[x, sizes])
    }

    /// The same, if it has no elements.
    pub fn nonempty(&mut self, x: Wire) -> Wire {
        self.at_least(x, &[1])
    }

    /// `Max` or `Min`. For int64, ONNX Runtime's own compare the low 32 bits as if they had a sign.
    pub fn extreme(&mut self, op: &str, [x, y]: [Wire; 2], dtype: DType) -> Wire {
        if dtype != DType::Int64 {
            return self.op(op, &[x, y]);
        }
        let is_first = self.op(if op == "Max" { "Greater" } else { "Less" }, &[x, y]);
        self.op("Where", &[is_first, x, y])
    }

    pub fn transpose(&mut self, x: Wire, order: &[i64]) -> Wire {
        // For a processor, ONNX Runtime joins them itself.
        if self.is_for_cuda()
            && let Some((earlier, &[x])) = self.made_by(x, "Transpose")
        {
            let first = &earlier.attribute[0].ints;
            let both: Vec<i64> = order.iter().map(|axis| first[*axis as usize]).collect();
            return self.transpose(x, &both);
        }
        if order.is_sorted() { x } else { self.node("Transpose", &[x]).ints("perm", order).out() }
    }

    /// Moves the last axis of a tensor of `rank` to second place, where ONNX has the channels.
    pub fn channels_first(&mut self, x: Wire, rank: usize) -> Wire {
        let last = rank as i64 - 1;
        self.transpose(x, &[0, last].into_iter().chain(1..last).collect::<Vec<_>>())
    }

    /// Undoes [`Builder::channels_first`].
    pub fn channels_last(&mut self, x: Wire, rank: usize) -> Wire {
        self.transpose(x, &[0].into_iter().chain(2..rank as i64).chain([1]).collect::<Vec<_>>())
    }
}

impl Draft<'_, '_> {
    fn with(mut self, attribute: AttributeProto) -> Self {
        self.node.attribute.push(attribute);
        self
    }

    pub fn int(self, name: &str, value: i64) -> Self {
        self.with(AttributeProto::int(name, value))
    }

    pub fn ints(self, name: &str, values: &[i64]) -> Self {
        self.with(AttributeProto::ints(name, values.to_vec()))
    }

    pub fn float(self, name: &str, value: f32) -> Self {
        self.with(AttributeProto::float(name, value))
    }

    pub fn floats(self, name: &str, values: &[f32]) -> Self {
        self.with(AttributeProto::floats(name, values.to_vec()))
    }

    pub fn text(self, name: &str, value: &str) -> Self {
        self.with(AttributeProto::text(name, value))
    }

    pub fn texts(self, name: &str, values: &[&str]) -> Self {
        self.with(AttributeProto::texts(name, values))
    }

    /// Adds the node with one output.
    pub fn out(self) -> Wire {
        self.outs(1)[0]
    }

    /// Adds the node with `count` outputs.
    pub fn outs(mut self, count: usize) -> Vec<Wire> {
        let types: Vec<DType> = (0..count).map(|index| self.type_of_output(index)).collect();
        let outputs: Vec<Wire> = types.into_iter().map(|dtype| self.builder.wire(dtype)).collect();
        self.node.output = outputs.iter().copied().map(name).collect();
        let Self { builder, node, inputs } = self;
        builder.track_range(&node.op_type, &inputs, &outputs);
        builder.makers.insert(outputs[0], Maker { position: builder.nodes.len(), inputs });
        builder.nodes.push(node);
        outputs
    }

    fn type_of_output(&self, index: usize) -> DType {
        match (self.node.op_type.as_str(), index) {
            ("Cast", _) => {
                self.node.attribute[0].i.and_then(|to| dtype_of(to as i32)).unwrap_or(DType::String)
            }
            ("Shape" | "Size" | "ArgMax" | "ArgMin", _) | ("TopK", 1) => DType::Int64,
            ("Kernel", _) => DType::Float32,
            ("Equal" | "IsNaN" | "IsInf", _) => DType::Bool,
            (op, _) if op.starts_with("Less") || op.starts_with("Greater") => DType::Bool,
            (op, _) => self.builder.type_of(self.inputs[usize::from(op == "Where")]),
        }
    }
}
