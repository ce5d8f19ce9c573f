//! Signatures: the declared ones, and those made up for a graph that has none.

use std::collections::{BTreeMap, HashMap};

use super::purity::{changes_state, is_placeholder};
use super::tensor_type::{self, OpDefs};
use super::{Graph, attribute, full_name, split};
use crate::base::names::unknown;
use crate::base::tensor::{DType, Layout, Port};
use crate::codec::proto::attr_value::Value;
use crate::codec::proto::type_spec_proto::TypeSpecClass;
use crate::codec::proto::{
    MetaGraphDef, NodeDef, SignatureDef, TensorInfo, TensorShapeProto, dtype_name, tensor_info,
};
use crate::{Result, usage};

pub const DEFAULT: &str = "serving_default";
const HUB_DEFAULT: &str = "default";
pub const INIT_OP: &str = "__saved_model_init_op";

/// Takes the signatures that can be called.
pub fn callable(meta: &MetaGraphDef) -> BTreeMap<String, SignatureDef> {
    let mut signatures = meta.signature_def.clone();
    signatures.retain(|key, _| !key.starts_with("__saved_model_"));
    signatures
}

/// The signature to use; `None` if none was named and none is evident.
pub fn choose(meta: &MetaGraphDef, wanted: Option<&str>) -> Result<Option<String>> {
    let signatures = callable(meta);
    match wanted {
        Some(key) if signatures.contains_key(key) => Ok(Some(key.to_owned())),
        Some(key) => Err(unknown("signature", key, signatures.keys())),
        None if signatures.len() == 1 => Ok(signatures.into_keys().next()),
        None => Ok([DEFAULT, HUB_DEFAULT]
            .into_iter()
            .find(|key| signatures.contains_key(*key))
            .map(str::to_owned)),
    }
}

/// An input or an output of a signature.
pub fn port(graph: &Graph, key: &str, info: &TensorInfo) -> Result<Port> {
    let dtype = |info: &TensorInfo| {
        DType::from_code(info.dtype).ok_or_else(|| {
            usage!("'{key}' has the type {}, which no column can hold.", dtype_name(info.dtype))
        })
    };
    let mut shape = info.tensor_shape.as_ref().and_then(TensorShapeProto::declared);
    let (dtype, layout) = if let Some(composite) = &info.composite_tensor {
        let spec = composite.type_spec.clone().unwrap_or_default();
        let state = spec.type_state.as_ref().and_then(|state| state.tuple_value.as_ref());
        shape =
            state.and_then(|state| state.values.first()?.tensor_shape_value.as_ref()?.declared());
        let name = |part: &TensorInfo| full_name(&part.name);
        match (spec.type_spec_class(), composite.components.as_slice()) {
            (TypeSpecClass::SparseTensorSpec, [indices, values, dense_shape]) => {
                (dtype(values)?, sparse(&indices.name, &values.name, &dense_shape.name))
            }
            (TypeSpecClass::RaggedTensorSpec, [values, splits @ ..]) if !splits.is_empty() => {
                let (row_splits, splits_dtype) =
                    (splits.iter().map(name).collect(), dtype(&splits[0])?);
                (dtype(values)?, Layout::Ragged { values: name(values), row_splits, splits_dtype })
            }
            _ => {
                return Err(usage!(
                    "'{key}' is a composite tensor ({}) that no column can hold; export its parts.",
                    spec.type_spec_class_name
                ));
            }
        }
    } else if let Some(coo) = &info.coo_sparse {
        let tensor_info::CooSparse {
            indices_tensor_name,
            values_tensor_name,
            dense_shape_tensor_name,
        } = coo;
        (dtype(info)?, sparse(indices_tensor_name, values_tensor_name, dense_shape_tensor_name))
    } else {
        let (op, index) = split(&info.name);
        let node = graph.node(op).ok_or_else(|| {
            usage!("The signature's '{key}' is the tensor '{}', which the graph lacks.", info.name)
        })?;
        // A signature that was written by hand may state no type, or not the placeholder's.
        let misstated = node.op == "Placeholder"
            && matches!(attribute(node, "dtype"), Some(Value::Type(code)) if *code != info.dtype);
        if (info.dtype == 0 || misstated)
            && let Some(port) = tensor_type::port(graph, &|_| None, &info.name)?
        {
            return Ok(Port { key: key.to_owned(), ..port });
        }
        if info.tensor_shape.is_none() {
            shape = tensor_type::shape(graph, node, index);
        }
        (dtype(info)?, Layout::Dense(full_name(&info.name)))
    };
    Ok(Port { key: key.to_owned(), dtype, shape, layout })
}

fn sparse(indices: &str, values: &str, dense_shape: &str) -> Layout {
    let [indices, values, dense_shape] = [indices, values, dense_shape].map(full_name);
    Layout::Sparse { indices, values, dense_shape }
}

/// The graph tensors behind an input or an output.
pub fn tensors(info: &TensorInfo) -> Vec<&str> {
    match (&info.composite_tensor, &info.coo_sparse) {
        (Some(composite), _) => composite.components.iter().flat_map(tensors).collect(),
        (_, Some(coo)) => {
            vec![&coo.indices_tensor_name, &coo.values_tensor_name, &coo.dense_shape_tensor_name]
        }
        _ => vec![&info.name],
    }
}

/// A tensor of the graph, as a signature names it.
pub fn info(port: &Port) -> TensorInfo {
    TensorInfo {
        name: port.layout.tensors().concat(),
        dtype: port.dtype as i32,
        tensor_shape: Some(TensorShapeProto::declaring(&port.shape)),
        ..TensorInfo::default()
    }
}

/// A signature of the graph tensors `inputs` and `outputs`. A key is the name less its `:0`.
pub fn of_tensors(
    graph: &Graph,
    ops: OpDefs,
    inputs: &[String],
    outputs: &[String],
) -> Result<SignatureDef> {
    let entry = |name: &String| {
        let port = tensor_type::port(graph, ops, name)?
            .ok_or_else(|| unknown("tensor", name, graph.def.node.iter().map(|node| &node.name)))?;
        Ok((name.strip_suffix(":0").unwrap_or(name).to_owned(), info(&port)))
    };
    Ok(SignatureDef {
        inputs: inputs.iter().map(entry).collect::<Result<_>>()?,
        outputs: outputs.iter().map(entry).collect::<Result<_>>()?,
        ..SignatureDef::default()
    })
}

/// A signature from the graph's ends: the last tensors that follow from a placeholder with no
/// training, saving or summary on the way, and the placeholders that they need.
pub fn of_ends(graph: &Graph, ops: OpDefs) -> Result<SignatureDef> {
    let nodes = &graph.def.node;
    let mut consumers: HashMap<&str, Vec<&NodeDef>> = HashMap::new();
    for node in nodes {
        node.input.iter().for_each(|input| consumers.entry(split(input).0).or_default().push(node));
    }
    let downstream = |is_start: &dyn Fn(&NodeDef) -> bool| {
        super::downstream(nodes, nodes.iter().filter(|node| is_start(node)))
    };
    let fed = downstream(&|node| is_placeholder(&node.op));
    let beside_the_point = downstream(&|node| {
        let called = graph.called_by(&[node]);
        let mut inner = called.iter().flat_map(|function| &function.node_def);
        changes_state(&node.op)
            || inner.any(|node| changes_state(&node.op))
            || node.op.ends_with("Summary")
            || node.name.split('/').any(|scope| scope.starts_with("gradients"))
    });
    let is_carried =
        |node: &NodeDef| matches!(tensor_type::port(graph, ops, &node.name), Ok(Some(_)));
    let counts = |node: &NodeDef| {
        let name = node.name.as_str();
        fed.contains(name)
            && !beside_the_point.contains(name)
            && !matches!(node.op.as_str(), "NoOp" | "Assert")
    };
    // A conditional leaves the value of its predicate, and of each branch taken, unused.
    let is_plumbing = |node: &NodeDef| {
        let source = node.input.first().and_then(|input| graph.node(split(input).0));
        is_placeholder(&node.op) || node.op == "Exit" || source.is_some_and(|at| at.op == "Switch")
    };
    let is_end = |node: &&NodeDef| {
        let mut next = consumers.get(node.name.as_str()).into_iter().flatten();
        counts(node)
            && !next.any(|node| counts(node) || node.op == "Assert")
            && !is_plumbing(node)
            && is_carried(node)
    };
    let outputs: Vec<&str> = nodes.iter().filter(is_end).map(|node| node.name.as_str()).collect();
    let needed = graph.walk(&[], &outputs).nodes.into_iter();
    let inputs = needed.filter(|node| is_placeholder(&node.op) && is_carried(node));
    let inputs: Vec<String> = inputs.map(|node| node.name.clone()).collect();
    of_tensors(graph, ops, &inputs, &outputs.into_iter().map(str::to_owned).collect::<Vec<_>>())
}
