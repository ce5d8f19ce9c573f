//! Tells whether a signature runs the saved object's `__call__`, which is what MLflow runs.

use std::collections::{BTreeMap, HashMap};

use crate::codec::proto::attr_value::Value;
use crate::codec::proto::{FunctionDef, MetaGraphDef, NodeDef, SavedObject, SavedObjectGraph};
use crate::graph::{attribute, function_name};

/// Keras 2 saves its `__call__` in inference mode under this name.
const KERAS_CALL: &str = "_default_save_signature";
/// Functions may call each other in a circle.
const DEEPEST_CALL: usize = 32;

/// Whether the saved object has a `__call__` that the graph does not show `signature` to run.
pub(super) fn may_differ<'a>(
    meta: &MetaGraphDef,
    objects: &'a SavedObjectGraph,
    signature: Option<&str>,
) -> bool {
    let Some(root) = objects.nodes.first() else { return false };
    let child = |parent: &SavedObject, name: &str| {
        let child = parent.children.iter().find(|child| child.local_name == name)?;
        objects.nodes.get(usize::try_from(child.node_id).ok()?)
    };
    let concrete = |object: &'a SavedObject| {
        object.bare_concrete_function.as_ref().map(|function| &function.concrete_function_name)
    };
    let call = child(root, "__call__").and_then(|object| object.function.as_ref());
    let Some(call) = call.filter(|call| !call.concrete_functions.is_empty()) else { return false };
    let wrapper = signature.and_then(|key| child(child(root, "signatures")?, key));
    let Some(wrapper) = wrapper.and_then(concrete) else { return true };
    let library = Library::of(meta);
    // Two instances of one class have the same ops, and differ in the variables that they capture.
    let captures = |name: &String| objects.concrete_functions.get(name);
    let runs = |trace: &String| {
        captures(trace) == captures(wrapper)
            && std::iter::successors(Some(wrapper.as_str()), |name| library.forwarded_to(name))
                .take(DEEPEST_CALL)
                .any(|name| library.are_equal(name, trace, 0))
    };
    // Traces that differ, as for each value of `training`, leave open which one MLflow runs.
    !call.concrete_functions.iter().all(runs)
        && !child(root, KERAS_CALL).and_then(concrete).is_some_and(runs)
}

struct Library<'a>(HashMap<&'a str, &'a FunctionDef>);

impl<'a> Library<'a> {
    fn of(meta: &'a MetaGraphDef) -> Self {
        let library = meta.graph_def.as_ref().and_then(|graph| graph.library.as_ref());
        let functions = library.into_iter().flat_map(|library| &library.function);
        Self(functions.map(|function| (function_name(function), function)).collect())
    }

    /// The function to which `name` passes its arguments, if it does nothing else.
    fn forwarded_to(&self, name: &str) -> Option<&'a str> {
        let function = *self.0.get(name)?;
        let is_work = |node: &&NodeDef| node.op != "Identity" && node.op != "NoOp";
        let [call] = function.node_def.iter().filter(is_work).collect::<Vec<_>>()[..] else {
            return None;
        };
        let Some(Value::Func(callee)) = attribute(call, "f") else { return None };
        (call.op.ends_with("PartitionedCall") && call.input.iter().eq(arguments(function)))
            .then_some(&callee.name)
    }

    /// Whether two functions have the same ops, as two traces of one Python function do.
    fn are_equal(&self, first: &str, second: &str, depth: usize) -> bool {
        let (Some(a), Some(b)) = (self.0.get(first), self.0.get(second)) else { return false };
        if first == second {
            return true;
        }
        let renamed: HashMap<_, _> = arguments(a).zip(arguments(b)).collect();
        let same_input = |(x, y): (&String, &String)| *renamed.get(x).unwrap_or(&x) == y;
        let same_attribute = |pair: (Option<&Value>, Option<&Value>)| match pair {
            (Some(Value::Func(x)), Some(Value::Func(y))) => {
                self.are_equal(&x.name, &y.name, depth + 1)
            }
            (x, y) => x == y,
        };
        let same_node = |(x, y): (&NodeDef, &NodeDef)| {
            let (ours, theirs) = (settings(x), settings(y));
            (&x.name, &x.op, x.input.len()) == (&y.name, &y.op, y.input.len())
                && x.input.iter().zip(&y.input).all(same_input)
                && ours.keys().eq(theirs.keys())
                && ours.into_values().zip(theirs.into_values()).all(same_attribute)
        };
        depth < DEEPEST_CALL
            && (&a.ret, a.node_def.len()) == (&b.ret, b.node_def.len())
            && a.node_def.iter().zip(&b.node_def).all(same_node)
    }
}

fn arguments(function: &FunctionDef) -> impl Iterator<Item = &String> {
    function.signature.iter().flat_map(|op| &op.input_arg).map(|argument| &argument.name)
}

/// The attributes that decide what a node computes.
fn settings(node: &NodeDef) -> BTreeMap<&str, Option<&Value>> {
    let decides = |name: &str| !name.starts_with('_') && name != "output_shapes";
    let all = node.attr.iter().map(|(name, attribute)| (name.as_str(), attribute.value.as_ref()));
    all.filter(|(name, _)| decides(name)).collect()
}
