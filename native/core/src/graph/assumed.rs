//! What a translation must assume of the inputs that an export leaves open.

use super::purity::Effect;
use super::{FlatGraph, Graph, constant_node, set_attribute, split, tensor_type};
use crate::base::tensor::{DType, Elements, Tensor};
use crate::codec::proto::attr_value::Value;
use crate::codec::proto::{TensorShapeProto, tensor};

/// The ranks that an input may have, the likeliest first.
const RANKS: [usize; 6] = [2, 1, 3, 4, 5, 0];

/// What a frozen net takes for granted of one feed.
#[derive(Clone, Debug, PartialEq)]
pub enum Assumed {
    Nothing,
    Rank(usize),
    /// A scalar that switches a part of the graph off, as `keep_prob` or `is_training` does.
    Value(Tensor),
}

impl Assumed {
    /// Whether each holds for the input at its place.
    pub fn all_hold(all: &[Self], inputs: &[Tensor]) -> bool {
        all.iter().zip(inputs).all(|(one, input)| one.holds(input))
    }

    pub fn holds(&self, input: &Tensor) -> bool {
        match self {
            Self::Nothing => true,
            Self::Rank(rank) => input.shape.len() == *rank,
            Self::Value(value) => input == value,
        }
    }
}

/// The assumptions that can be made of each feed, in the order to try them.
pub fn choices(graph: &Graph, feeds: &[&str], fetches: &[&str]) -> Vec<Vec<Assumed>> {
    let walk = graph.walk(feeds, fetches);
    let is_random = walk.effect().is_some();
    let has_branches = walk.nodes.iter().any(|node| node.op == "Switch" || node.op.ends_with("If"));
    // A dropout takes the shape of its mask from the data, which tells the data from its rate.
    let draws = walk.nodes.iter().filter(|node| Effect::of(node).is_some());
    let shaping: Vec<_> = draws.map(|node| graph.walk(feeds, &[&node.name]).feeds).collect();
    let is_data = |at: usize| !shaping.is_empty() && shaping.iter().all(|all| all.contains(&at));
    let of_feed = |(at, name): (usize, &&str)| {
        let port = tensor_type::port(graph, &|_| None, name).ok().flatten();
        let Some(port) = port else { return vec![Assumed::Nothing] };
        let flag = |on: u8| Tensor {
            dtype: DType::Bool,
            shape: Vec::new(),
            elements: Elements::Plain(vec![on].into()),
        };
        let switches = match port.dtype {
            _ if port.shape.as_ref().is_some_and(|sizes| !sizes.is_empty()) => Vec::new(),
            DType::Float32 if is_random && !is_data(at) => {
                [1.0_f32, 0.0].map(|value| Tensor::of(Vec::new(), vec![value])).into()
            }
            DType::Bool if is_random || has_branches => vec![flag(0)],
            _ => Vec::new(),
        };
        let others = match port.shape {
            None => RANKS.map(Assumed::Rank).into(),
            Some(_) => vec![Assumed::Nothing],
        };
        switches.into_iter().map(Assumed::Value).chain(others).collect()
    };
    feeds.iter().enumerate().map(of_feed).collect()
}

impl FlatGraph {
    /// Writes an assumption for each feed into the graph.
    pub fn assume(&mut self, assumed: &[Assumed]) {
        for (feed, assumed) in self.feeds.iter().zip(assumed) {
            let (op, nodes) = (split(feed).0, &mut self.def.node);
            let rank = match assumed {
                Assumed::Nothing => continue,
                Assumed::Rank(rank) => *rank,
                Assumed::Value(value) => {
                    let name = format!("{op}>assumed");
                    let inputs = nodes.iter_mut().flat_map(|node| &mut node.input);
                    inputs.filter(|input| *input == feed).for_each(|at| *at = format!("{name}:0"));
                    nodes.insert(0, constant_node(name, tensor::encode(value)));
                    0
                }
            };
            for node in nodes.iter_mut().filter(|node| node.name == op) {
                let shape = TensorShapeProto::declaring(&Some(vec![None; rank]));
                set_attribute(node, "shape", Value::Shape(shape));
                node.attr.remove("_output_shapes");
            }
        }
    }
}
