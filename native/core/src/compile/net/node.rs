//! One op of a net.

use std::collections::BTreeMap;

use super::Id;
use crate::codec::proto::AttrValue;
use crate::codec::proto::attr_value::{ListValue, Value};
pub use crate::kernel::fused::Activation;

/// A TensorFlow op, or one that a fusion made, whose name then starts with `_`.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub op: String,
    pub inputs: Vec<Id>,
    pub outputs: Vec<Id>,
    /// The positions of its control inputs.
    pub awaited: Vec<usize>,
    /// Those of them that lie inside a branch or a loop. Only these still order anything.
    pub after: Vec<usize>,
    pub attr: BTreeMap<String, AttrValue>,
    pub epilogue: Epilogue,
}

/// What was fused into a node: `activation(result * scale + shift + residual)`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Epilogue {
    /// A factor for each item of the last axis.
    pub scale: Option<Vec<f32>>,
    /// A term for each item of the last axis.
    pub shift: Option<Vec<f32>>,
    /// Whether the node's last input is added.
    pub has_residual: bool,
    pub activation: Option<Activation>,
}

impl Node {
    /// A node of another op, with the name and the first output of this one.
    pub fn fused(&self, op: &str, inputs: &[Id]) -> Self {
        let (name, outputs) = (self.name.clone(), vec![self.outputs[0]]);
        Self { name, op: op.to_owned(), inputs: inputs.to_vec(), outputs, ..Self::default() }
    }

    /// This node as another of TensorFlow's ops, on the same element type `T`.
    pub fn respelled(&self, op: &str, inputs: &[Id]) -> Self {
        let attr = self.attr.get_key_value("T").map(|(name, value)| (name.clone(), value.clone()));
        Self {
            attr: attr.into_iter().collect(),
            awaited: self.awaited.clone(),
            ..self.fused(op, inputs)
        }
    }

    /// Its op as users know it.
    pub fn shown_op(&self) -> &str {
        self.op.trim_start_matches('_')
    }

    /// Its name in the function that it came from.
    pub fn shown_name(&self) -> &str {
        self.name.rsplit('>').next().unwrap_or_default()
    }

    /// As in `Conv2D 'block1/conv'`.
    pub fn shown(&self) -> String {
        format!("{} '{}'", self.shown_op(), self.shown_name())
    }

    pub fn is(&self, ops: &[&str]) -> bool {
        ops.contains(&self.op.as_str())
    }

    /// The two inputs of a commutative op, in both orders.
    pub fn either_way(&self) -> impl Iterator<Item = (Id, Id)> + use<> {
        let pair = <[Id; 2]>::try_from(self.inputs.as_slice()).ok();
        pair.into_iter().flat_map(|[a, b]| [(a, b), (b, a)])
    }

    /// The activation that it is, if the node before it can apply that.
    pub fn activation(&self) -> Option<Activation> {
        Some(match self.op.as_str() {
            "Relu" => Activation::Relu,
            "Relu6" => Activation::Relu6,
            "LeakyRelu" => Activation::LeakyRelu(self.float("alpha").unwrap_or(0.2)),
            "Tanh" => Activation::Tanh,
            "_HardSigmoid" => Activation::HardSigmoid,
            "_HardSwish" => Activation::HardSwish,
            "Sigmoid" => Activation::Sigmoid,
            "_Swish" => Activation::Swish(self.float("alpha").unwrap_or(1.0)),
            "_Gelu" => Activation::Gelu,
            "_TanhGelu" => Activation::TanhGelu,
            _ => return None,
        })
    }

    /// The flags of the tokens that it computes, if it leaves some out.
    pub fn needed(&self) -> Option<Id> {
        self.inputs.last().copied().filter(|_| self.has("skips"))
    }

    /// Its inputs without those flags.
    pub fn operands(&self) -> &[Id] {
        &self.inputs[..self.inputs.len() - usize::from(self.has("skips"))]
    }

    /// Whether its channels are the last axis, as they are by default.
    pub fn is_channels_last(&self) -> bool {
        self.text("data_format").is_none_or(|format| format.ends_with('C'))
    }

    /// An export may leave out an attribute that has its default value.
    pub fn attribute(&self, name: &str) -> Option<&Value> {
        self.attr.get(name)?.value.as_ref()
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        if let Value::B(value) = self.attribute(name)? { Some(*value) } else { None }
    }

    /// A flag that is off by default.
    pub fn has(&self, name: &str) -> bool {
        self.flag(name) == Some(true)
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        if let Value::I(value) = self.attribute(name)? { Some(*value) } else { None }
    }

    pub fn float(&self, name: &str) -> Option<f32> {
        if let Value::F(value) = self.attribute(name)? { Some(*value) } else { None }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        if let Value::S(value) = self.attribute(name)? { str::from_utf8(value).ok() } else { None }
    }

    pub fn ints(&self, name: &str) -> &[i64] {
        if let Some(Value::List(list)) = self.attribute(name) { &list.i } else { &[] }
    }

    pub fn floats(&self, name: &str) -> &[f32] {
        if let Some(Value::List(list)) = self.attribute(name) { &list.f } else { &[] }
    }

    pub fn set_floats(&mut self, name: &str, f: Vec<f32>) {
        self.set(name, Value::List(Box::new(ListValue { f, ..ListValue::default() })));
    }

    pub fn set(&mut self, name: &str, value: Value) {
        self.attr.insert(name.to_owned(), AttrValue { value: Some(value) });
    }

    pub fn set_ints(&mut self, name: &str, i: Vec<i64>) {
        self.set(name, Value::List(Box::new(ListValue { i, ..ListValue::default() })));
    }
}

impl Epilogue {
    pub fn add(&mut self, terms: &[f32]) {
        let shift = self.shift.get_or_insert_with(|| vec![0.0; terms.len()]);
        shift.iter_mut().zip(terms).for_each(|(shift, term)| *shift += term);
    }

    pub fn multiply(&mut self, factors: &[f32]) {
        self.scale.get_or_insert_with(|| vec![1.0; factors.len()]);
        for vector in self.scale.iter_mut().chain(&mut self.shift) {
            vector.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
        }
    }
}
