//! Nodes: the names of their tensors, their attributes, and new ones.

use std::collections::BTreeMap;

use crate::codec::proto::attr_value::Value;
use crate::codec::proto::{AttrValue, FunctionDef, GraphDef, NodeDef, TensorProto};

/// Constants up to this size are axes and shapes, which tell how a graph is built.
const SMALL_CONSTANT_BYTES: usize = 256;

/// The op and the output index of an input or a tensor: `op`, `op:1`, `^op`, or as functions spell
/// it, `op:output:1`.
pub fn split(name: &str) -> (&str, usize) {
    let name = name.trim_start_matches('^');
    match (name.split_once(':'), name.rsplit_once(':').map(|(_, index)| index.parse())) {
        (Some((op, _)), Some(Ok(index))) => (op, index),
        _ => (name, 0),
    }
}

/// A tensor's name as `op:index`.
pub fn full_name(name: &str) -> String {
    let (op, index) = split(name);
    format!("{op}:{index}")
}

pub fn is_control(input: &str) -> bool {
    input.starts_with('^')
}

pub fn attribute<'a>(node: &'a NodeDef, name: &str) -> Option<&'a Value> {
    node.attr.get(name)?.value.as_ref()
}

pub fn set_attribute(node: &mut NodeDef, name: &str, value: Value) {
    node.attr.insert(name.to_owned(), AttrValue { value: Some(value) });
}

pub fn function_name(function: &FunctionDef) -> &str {
    function.signature.as_ref().map_or("", |signature| &signature.name)
}

/// Every node, those of functions too.
pub fn all_nodes(def: &mut GraphDef) -> impl Iterator<Item = &mut NodeDef> {
    let functions = def.library.iter_mut().flat_map(|library| &mut library.function);
    def.node.iter_mut().chain(functions.flat_map(|function| &mut function.node_def))
}

/// Drops the values of large constants, and keeps their types and shapes.
pub fn drop_constants(def: &mut GraphDef) {
    for value in all_nodes(def).flat_map(|node| node.attr.values_mut()) {
        if let Some(Value::Tensor(tensor)) = &mut value.value {
            if prost::Message::encoded_len(&**tensor) <= SMALL_CONSTANT_BYTES {
                // A copy, or it would keep the whole file alive.
                tensor.tensor_content = tensor.tensor_content.to_vec().into();
                continue;
            }
            let (dtype, tensor_shape) = (tensor.dtype, tensor.tensor_shape.take());
            **tensor = TensorProto { dtype, tensor_shape, ..TensorProto::default() };
        }
    }
}

pub fn new_node<const N: usize>(
    name: String,
    op: &str,
    inputs: &[&str],
    attributes: [(&str, Value); N],
) -> NodeDef {
    let input = inputs.iter().map(|input| (*input).to_owned()).collect();
    let mut node = NodeDef { name, op: op.to_owned(), input, ..NodeDef::default() };
    attributes.into_iter().for_each(|(name, value)| set_attribute(&mut node, name, value));
    node
}

pub fn constant_node(name: String, value: TensorProto) -> NodeDef {
    let dtype = Value::Type(value.dtype);
    new_node(name, "Const", &[], [("dtype", dtype), ("value", Value::Tensor(Box::new(value)))])
}

/// Whether the attributes of a call or a function ask XLA to compile it.
pub fn is_compiled(attributes: &BTreeMap<String, AttrValue>) -> bool {
    attributes.get("_XlaMustCompile").is_some_and(|must| must.value == Some(Value::B(true)))
}

/// Makes ordinary functions of those that ask XLA to compile them.
pub fn drop_compilation(def: &mut GraphDef) {
    all_nodes(def).for_each(|node| drop(node.attr.remove("_XlaMustCompile")));
    for function in def.library.iter_mut().flat_map(|library| &mut library.function) {
        function.attr.remove("_XlaMustCompile");
    }
}
