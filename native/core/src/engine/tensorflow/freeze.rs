//! Freezes a call: reads it as a net, and has TensorFlow compute all of it that no input bears on.

use std::collections::{HashMap, HashSet};

use super::tables::read_tables;
use crate::base::shape::known_elements;
use crate::base::tensor::DType;
use crate::codec::proto::attr_value::Value;
use crate::compile::net::{Id, Net, Node, without_weights};
use crate::compile::passes::fold;
use crate::engine::tensorflow::TensorFlow;
use crate::engine::{CallContext, Threads};
use crate::graph::Graph;
use crate::graph::assumed::Assumed;
use crate::graph::purity::is_variable;
use crate::{Error, Result};

/// A constant condition decides a branch, which makes more constants, but never for long.
const MOST_ROUNDS: usize = 4;

/// The frozen net of a call. Embedding tables past `most_table_bytes` in all stay variables,
/// and lookup tables past as much again stay with TensorFlow.
pub fn freeze(
    tensorflow: &TensorFlow,
    feeds: &[&str],
    fetches: &[&str],
    assumed: &[Assumed],
    most_table_bytes: usize,
) -> Result<Net> {
    let (flat, library) =
        (tensorflow.specialised_graph(feeds, fetches, assumed)?, tensorflow.library);
    let types = library.infer(&without_weights(&flat.def));
    let types = types
        .map_err(|failure| Error::Model(format!("its shapes cannot be inferred: {failure}")))?;
    let mut net = Net::read(flat, &types)?;
    read_variables(tensorflow, &mut net, most_table_bytes)?;
    fold::simplify(&mut net);
    read_tables(tensorflow, &mut net, most_table_bytes);
    let mut stateless = HashMap::new();
    for _ in 0..MOST_ROUNDS {
        let wanted = fold::computable(&net, |op| {
            *stateless.entry(op.to_owned()).or_insert_with(|| !library.is_stateful(op))
        });
        if wanted.is_empty() {
            break;
        }
        let constants = tensorflow
            .prepare_part(net.fragment(&wanted, &[], |_| false))?
            .call(&[], &CallContext::detached(Threads::Caller))?;
        wanted
            .into_iter()
            .zip(constants)
            .for_each(|(value, constant)| net.set_constant(value, constant));
        fold::simplify(&mut net);
    }
    // Folding may have taken the randomness out, as with a dropout that is switched off.
    let is_random = || {
        Graph::new(net.fragment(&net.fetches, &net.checks, |_| false).def)
            .whole()
            .effect()
            .is_some()
    };
    match tensorflow.outline().walk(feeds, fetches).effect().filter(|_| is_random()) {
        Some(effect) => Err(Error::Model(format!("it {effect}"))),
        None => Ok(net),
    }
}

/// Makes constants of the variables of numbers, which share TensorFlow's memory.
fn read_variables(tensorflow: &TensorFlow, net: &mut Net, most_table_bytes: usize) -> Result<()> {
    let nodes: Vec<&Node> = net.live().into_iter().map(|position| &net.nodes[position]).collect();
    let gathers = nodes.iter().filter(|node| node.op.starts_with("ResourceGather"));
    let tables: HashSet<Id> = gathers.map(|gather| gather.inputs[0]).collect();
    let variables = nodes.iter().filter(|node| is_variable(&node.op));
    let mut variables: Vec<_> = variables.filter_map(|node| Some((bytes(node)?, *node))).collect();
    variables.sort_by_key(|(bytes, _)| *bytes);
    let mut copied = 0_usize;
    variables.retain(|(bytes, node)| {
        let is_table = tables.contains(&node.outputs[0]);
        copied = copied.saturating_add(if is_table { *bytes } else { 0 });
        !is_table || copied <= most_table_bytes
    });
    let named = variables.iter().map(|(_, node)| (node.name.as_str(), node.outputs[0]));
    let (names, values): (Vec<&str>, Vec<Id>) = named.unzip();
    let constants = tensorflow.variable_values(&names)?;
    values
        .into_iter()
        .zip(constants)
        .for_each(|(value, constant)| net.set_constant(value, constant));
    Ok(())
}

/// The size of a variable, if it holds numbers.
fn bytes(variable: &Node) -> Option<usize> {
    match (variable.attribute("dtype")?, variable.attribute("shape")?) {
        (Value::Type(code), Value::Shape(shape)) => {
            let count = known_elements(&shape.declared().unwrap_or_default());
            Some(count.saturating_mul(DType::from_code(*code)?.width()?))
        }
        _ => None,
    }
}
