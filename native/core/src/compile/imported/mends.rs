//! Respells the ops that the bundled ONNX Runtime gets wrong, or that would end the process.
//!
//! `engine/imported/tests.rs` has a case for each. Drop a mend once the library passes it.

use std::collections::HashSet;

use super::facts::Facts;
use super::forests::{ending, labels};
use crate::base::tensor::{DType, Tensor};
use crate::codec::proto::onnx::{AttributeProto, GraphProto, NodeProto, TensorProto};
use crate::kernel::fused::forest::Ending;

/// The first opset that has `Where` and `Sign`.
const LEAST_OPSET: i64 = 9;

/// Mends `graph` and those inside it. `outer` is what is known around it.
pub fn apply(graph: &mut GraphProto, outer: &Facts, opset: i64) {
    let facts = outer.clone().with(graph);
    let declared = graph.output.iter().chain(&graph.value_info);
    let doubles = declared.filter(|value| value.dtype() == Some(DType::Float64));
    let doubles: HashSet<String> = doubles.map(|value| value.name.clone()).collect();
    for mut node in std::mem::take(&mut graph.node) {
        let inner = node.attribute.iter_mut().flat_map(|at| at.g.iter_mut().chain(&mut at.graphs));
        inner.for_each(|graph| apply(graph, &facts, opset));
        let mut new = Spelling { scope: node.output.join(">"), nodes: Vec::new() };
        match new.respell(&node, &facts, opset, &doubles) {
            Some(results) => {
                let copies = results.iter().zip(&node.output).filter(|(_, to)| !to.is_empty());
                new.nodes
                    .extend(copies.map(|(from, to)| NodeProto::of("Identity", &[from], &[to])));
                graph.node.extend(new.nodes);
            }
            None => graph.node.push(node),
        }
    }
}

/// The nodes that take the place of one.
struct Spelling {
    scope: String,
    nodes: Vec<NodeProto>,
}

impl Spelling {
    /// The values that stand for the node's outputs, if it needs mending.
    fn respell(
        &mut self,
        node: &NodeProto,
        facts: &Facts,
        opset: i64,
        doubles: &HashSet<String>,
    ) -> Option<Vec<String>> {
        let (op, x) = (node.op_type.as_str(), node.input.first()?);
        let result = facts.of(node.output.first()?);
        // Sizes are small, and the library's fusions look for the ops that compute them.
        let of_data = result.dtype.filter(|_| result.is_data && opset >= LEAST_OPSET);
        let other = |place: usize| node.input.get(place).filter(|name| !name.is_empty());
        let only = match (op, of_data) {
            // It compares the low halves of two int64 as signed numbers. `Greater` and `Less` do not.
            ("Max" | "Min", Some(DType::Int64)) => {
                node.input[1..].iter().fold(x.clone(), |best, next| self.extreme(op, &best, next))
            }
            ("Clip", Some(DType::Int64)) => {
                let raised = other(1).map_or(x.clone(), |least| self.extreme("Max", x, least));
                other(2).map_or(raised.clone(), |most| self.extreme("Min", &raised, most))
            }
            ("Sign", Some(DType::Int64)) => self.through_doubles(node, x),
            ("ReduceMax" | "ReduceMin", Some(DType::Int64)) => self.reduction(node, x),
            // It takes that remainder in doubles.
            ("Mod", Some(DType::Int64)) if node.get("fmod").is_some_and(|flag| flag.i() != 0) => {
                let (divisor, plain) = (other(1)?, NodeProto::of("Div", &["", ""], &[]));
                let quotient = self.division(&plain, [x, divisor], DType::Int64);
                let whole = self.op("Mul", &[&quotient, divisor]);
                self.op("Sub", &[x, &whole])
            }
            ("Div" | "Mod", Some(dtype @ (DType::Int32 | DType::Int64))) => {
                self.division(node, [x, other(1)?], dtype)
            }
            // scikit-learn divides by the largest size, and the library by the largest value.
            ("Normalizer", Some(_)) if ["", "MAX"].contains(&node.text("norm")) => {
                let floats = self.cast(x, DType::Float32);
                let [sizes, signs] = ["Abs", "Sign"].map(|op| self.op(op, &[&floats]));
                let scaled = self.again(node, &[&sizes]);
                self.op("Mul", &[&scaled, &signs])
            }
            // Those give float32, though an export of float64 declares that.
            (_, Some(DType::Float32))
                if op.ends_with("Regressor") && doubles.contains(&node.output[0]) =>
            {
                let floats = self.again(node, &[x]);
                self.cast(&floats, DType::Float64)
            }
            ("TreeEnsembleClassifier", _) => return self.two_classes(node),
            _ => return None,
        };
        Some(vec![only])
    }

    fn push(&mut self, node: NodeProto) -> String {
        let output = format!("tfscore>{}>{}", self.scope, self.nodes.len());
        self.nodes.push(NodeProto { output: vec![output.clone()], ..node });
        output
    }

    fn op(&mut self, op: &str, inputs: &[&str]) -> String {
        self.with(op, inputs, &[])
    }

    fn with(&mut self, op: &str, inputs: &[&str], attributes: &[(&str, i64)]) -> String {
        let attribute = attributes.iter().map(|(name, value)| AttributeProto::int(name, *value));
        self.push(NodeProto { attribute: attribute.collect(), ..NodeProto::of(op, inputs, &[]) })
    }

    /// A copy of `node` that starts with other inputs. It keeps its name only once.
    fn again(&mut self, node: &NodeProto, inputs: &[&str]) -> String {
        let mut copy = node.clone();
        copy.input.iter_mut().zip(inputs).for_each(|(own, new)| *own = (*new).to_owned());
        if self.nodes.iter().any(|other| other.name == node.name) {
            copy.name.clear();
        }
        self.push(copy)
    }

    fn cast(&mut self, x: &str, to: DType) -> String {
        self.push(NodeProto::cast(to, &[x], &[]))
    }

    fn constant(&mut self, t: Option<TensorProto>) -> String {
        let value = AttributeProto::tensor("value", t);
        self.push(NodeProto { attribute: vec![value], ..NodeProto::of("Constant", &[], &[]) })
    }

    fn number(&mut self, value: i64, dtype: DType) -> String {
        let long = self.constant(TensorProto::inline("", &Tensor::of(vec![], vec![value])));
        self.cast(&long, dtype)
    }

    fn extreme(&mut self, op: &str, a: &str, b: &str) -> String {
        let is_first = self.op(if op == "Max" { "Greater" } else { "Less" }, &[a, b]);
        self.op("Where", &[&is_first, a, b])
    }

    fn through_doubles(&mut self, node: &NodeProto, x: &str) -> String {
        let doubles = self.cast(x, DType::Float64);
        let result = self.again(node, &[&doubles]);
        self.cast(&result, DType::Int64)
    }

    /// A double holds either half exactly: first the best high half, then the best low half beside it.
    fn reduction(&mut self, node: &NodeProto, x: &str) -> String {
        let unit = self.number(1 << 32, DType::Int64);
        let worst =
            self.number(if node.op_type == "ReduceMax" { -1 << 33 } else { 1 << 33 }, DType::Int64);
        let mut keeping_axes = node.clone();
        keeping_axes.attribute.retain(|attribute| attribute.name != "keepdims");
        let high = self.op("Div", &[x, &unit]);
        let [best, in_place] = [node, &keeping_axes].map(|node| self.through_doubles(node, &high));
        let [best, own] = [&best, &high].map(|half| self.op("Mul", &[half, &unit]));
        let (is_best, low) = (self.op("Equal", &[&high, &in_place]), self.op("Sub", &[x, &own]));
        let low = self.op("Where", &[&is_best, &low, &worst]);
        let low = self.through_doubles(node, &low);
        self.op("Add", &[&best, &low])
    }

    /// The least integer divided by -1 traps the processor. So both signs are turned for that divisor.
    fn division(&mut self, node: &NodeProto, [a, b]: [&str; 2], dtype: DType) -> String {
        let [minus_one, one] = [-1, 1].map(|value| self.number(value, dtype));
        let is_risky = self.op("Equal", &[b, &minus_one]);
        let sign = self.op("Where", &[&is_risky, &minus_one, &one]);
        let [a, b] = [a, b].map(|operand| self.op("Mul", &[operand, &sign]));
        self.again(node, &[&a, &b])
    }

    /// It takes a forest's votes for a margin: it gives `[-p, p]`, and the second class unless `p` is 0.
    fn two_classes(&mut self, node: &NodeProto) -> Option<Vec<String>> {
        let labels = labels(node, "");
        (ending(node, labels.dims[0])? == Ending::Share).then_some(())?;
        let margins = self.again(node, &[]) + ">scores";
        self.nodes[0].output.push(margins.clone());
        let second = self.constant(TensorProto::inline("", &Tensor::of(vec![1], vec![1_i64])));
        let (one, labels) = (self.number(1, DType::Float32), self.constant(Some(labels)));
        let share = self.with("Gather", &[&margins, &second], &[("axis", 1)]);
        let rest = self.op("Sub", &[&one, &share]);
        let scores = self.with("Concat", &[&rest, &share], &[("axis", 1)]);
        let best = self.with("ArgMax", &[&scores], &[("axis", 1), ("keepdims", 0)]);
        Some(vec![self.op("Gather", &[&labels, &best]), scores])
    }
}
