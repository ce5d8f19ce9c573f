//! From a part of a net to a `GraphDef` that TensorFlow can run.

use std::collections::{BTreeSet, HashMap};

use super::{Id, Net, Node};
use crate::base::tensor::Tensor;
use crate::codec::proto::attr_value::Value;
use crate::codec::proto::{GraphDef, NodeDef, TensorShapeProto, tensor};
use crate::graph::{constant_node, new_node, purity};

/// A larger constant is read from its variable, and not written out.
const LARGEST_WRITTEN: usize = 64 << 10;

pub struct Fragment {
    pub def: GraphDef,
    /// The values to feed, each with the name of its placeholder.
    pub feeds: Vec<(Id, String)>,
    pub fetches: Vec<String>,
    pub checks: Vec<String>,
}

impl Net {
    /// The graph that computes `outputs`, and runs `checks`, from the values that are `given`.
    pub fn fragment(
        &self,
        outputs: &[Id],
        checks: &[usize],
        given: impl Fn(Id) -> bool,
    ) -> Fragment {
        let mut edges = BTreeSet::new();
        let mut source = |value: Id| {
            let producer = self.values[value].producer;
            let producer = producer.filter(|_| !given(value) && self.written(value).is_none());
            if producer.is_none() {
                edges.insert(value);
            }
            producer
        };
        let roots: Vec<usize> = outputs.iter().filter_map(|output| source(*output)).collect();
        let nodes = self.needed(roots.into_iter().chain(checks.iter().copied()), source);

        let (mut defs, mut feeds, mut names) = (Vec::new(), Vec::new(), HashMap::new());
        for position in &nodes {
            let node = &self.nodes[*position];
            let outputs = node.outputs.iter().enumerate();
            names.extend(outputs.map(|(index, id)| (*id, format!("{}:{index}", node.name))));
        }
        for value in edges {
            let name = format!("tfscore_value_{value}");
            names.insert(value, format!("{name}:0"));
            defs.push(match self.written(value) {
                Some(constant) => constant_node(name, tensor::encode(constant)),
                None => {
                    feeds.push((value, format!("{name}:0")));
                    self.placeholder(name, value)
                }
            });
        }
        defs.extend(nodes.iter().map(|position| self.node_def(&self.nodes[*position], &names)));
        let fetches = outputs.iter().map(|output| names[output].clone()).collect();
        let checks = checks.iter().map(|position| self.nodes[*position].name.clone()).collect();
        let (library, versions) = (self.library.clone(), self.versions.clone());
        Fragment {
            def: GraphDef { node: defs, library, versions, version: 0 },
            feeds,
            fetches,
            checks,
        }
    }

    /// The constant that stands for a value in a fragment.
    fn written(&self, value: Id) -> Option<&Tensor> {
        // A constant in a branch exists only when the branch is taken, so its node must run.
        let constant = self.constant(value).filter(|_| !self.values[value].is_inner)?;
        let op = self.values[value].producer.map_or("", |position| &self.nodes[position].op);
        let is_large_read = op == "ReadVariableOp" && constant.bytes() > LARGEST_WRITTEN;
        (!purity::is_variable(op) && !is_large_read).then_some(constant)
    }

    fn placeholder(&self, name: String, value: Id) -> NodeDef {
        let dtype = Value::Type(self.values[value].dtype.map_or(0, |dtype| dtype as i32));
        let shape = Value::Shape(TensorShapeProto::declaring(&self.values[value].shape));
        new_node(name, "Placeholder", &[], [("dtype", dtype), ("shape", shape)])
    }

    fn node_def(&self, node: &Node, names: &HashMap<Id, String>) -> NodeDef {
        let after = node.after.iter().map(|position| format!("^{}", self.nodes[*position].name));
        let input = node.inputs.iter().map(|input| names[input].clone()).chain(after).collect();
        let (name, op, attr) = (node.name.clone(), node.op.clone(), node.attr.clone());
        match node.outputs.first().and_then(|output| self.constant(*output)) {
            Some(constant) if op == "Const" => {
                NodeDef { input, ..constant_node(name, tensor::encode(constant)) }
            }
            _ => NodeDef { name, op, input, attr, device: String::new() },
        }
    }
}
