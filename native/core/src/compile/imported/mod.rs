//! An ONNX file that a user brings. It is no frozen net: its own graph is the program, with few changes.

mod external;
mod facts;
mod forests;
mod index_checks;
mod mends;
mod outline;
mod walk;
mod zip_map;

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

pub use self::external::Range;
use self::facts::Facts;
pub use self::outline::{Findings, tensor_name};
use super::onnx::{OnnxGraph, Widths};
use super::{Code, Program, Stage, Target};
use crate::Result;
use crate::base::tensor::{DType, Port};
use crate::codec::proto::onnx::{AttributeProto, GraphProto, ModelProto, NodeProto};

/// In earlier versions of the format, a constant must be an input too.
const OLDEST_FORMAT: i64 = 4;
/// Later versions of the format add only types, which ONNX Runtime refuses by name if it lacks them.
const NEWEST_FORMAT: i64 = 10;
const CLASSICAL: &str = "ai.onnx.ml";

/// A parsed file, without its external data.
pub struct Imported {
    /// Its graph is taken out.
    model: ModelProto,
    graph: GraphProto,
    facts: Facts,
    pub inputs: Vec<Port>,
    /// Those that a column can hold.
    pub outputs: Vec<Port>,
    /// The labels of its `ZipMap`, in the order of that output's values.
    pub classes: Vec<String>,
}

impl Imported {
    /// The error follows the file's name, and says what is wrong and what to do.
    pub fn parse(file: Bytes) -> Result<Self, String> {
        let damaged = |cause: &str| {
            format!("is damaged, or is not an ONNX model: {cause}. Download or copy it again")
        };
        let mut model = ModelProto::decode(file).map_err(|error| damaged(&error.to_string()))?;
        let mut graph = model.graph.take().ok_or_else(|| damaged("it has no graph"))?;
        // These follow the graph in a file, so one that is cut there lacks them.
        if model.opset_import.is_empty() {
            return Err(damaged("it names no opset"));
        }
        model.ir_version = model.ir_version.clamp(OLDEST_FORMAT, NEWEST_FORMAT);
        // What we add needs standard ops, which a file of only trees may not name, or name in their
        // first version.
        if graph.node.iter().all(|node| !node.domain.is_empty() || node.op_type == "Identity") {
            model.opset_import.retain(|opset| !opset.domain.is_empty() || opset.version >= 7);
            model.import("", 13);
        }
        let classes = zip_map::remove(&mut graph);
        let [inputs, outputs] = outline::ports(&graph)?;
        let facts = Facts::default().with(&graph);
        Ok(Self { model, graph, facts, inputs, outputs, classes })
    }

    /// Why a GPU has nothing to gain for it, if so.
    pub fn why_not_for_cuda(&self) -> Option<&'static str> {
        if self.inputs.iter().chain(&self.outputs).any(|port| port.dtype == DType::String) {
            return Some("it takes or gives strings");
        }
        let is_classical = self.graph.node.iter().any(|node| node.domain == CLASSICAL);
        is_classical.then_some("ONNX Runtime runs trees and other classical models on a CPU")
    }

    /// How many nodes of each op it runs on `target`.
    pub fn ops(mut self, target: Target) -> BTreeMap<String, usize> {
        forests::replace(&mut self.model, &mut self.graph, &self.facts, target);
        let mut counts = BTreeMap::new();
        for node in self.graph.node {
            let op = if node.domain == "tfscore" { "Forest".to_owned() } else { node.op_type };
            *counts.entry(op).or_default() += 1;
        }
        counts
    }

    /// One stage that computes `fetches`. Those and the `feeds` are as [`tensor_name`] gives them.
    pub(crate) fn program(
        self,
        [feeds, fetches]: [&[&str]; 2],
        target: Target,
        read: &dyn Fn(&Range) -> Result<Bytes>,
    ) -> Result<Program> {
        let Self { mut model, mut graph, facts, inputs, .. } = self;
        let place =
            |among: &[&str], name: &str| among.iter().position(|at| *at == tensor_name(name));
        graph.output.retain(|output| place(fetches, &output.name).is_some());
        walk::prune(&mut graph);
        graph.input.retain(|input| place(feeds, &input.name).is_some());
        // Exporters often declare the sizes of their example, and the library would rely on them.
        graph.output.iter_mut().for_each(outline::forget_shape);
        let outputs = Vec::from_iter(graph.output.iter().map(|output| tensor_name(&output.name)));
        let slot = |fetch: &&str| Some(feeds.len() + outputs.iter().position(|at| at == fetch)?);
        let fetches = fetches.iter().map(slot).collect::<Option<_>>();
        let fetches = fetches.ok_or_else(|| crate::usage!("A fetch is no output of the model."))?;

        let findings = Findings::of(graph.node.iter(), &facts);
        let widths = Widths::guessed(&inputs, findings.mixing.attends);
        graph.node.iter_mut().for_each(give_locale);
        mends::apply(&mut graph, &Facts::default(), model.opset("").unwrap_or(0));
        forests::replace(&mut model, &mut graph, &facts, target);
        let causes =
            if target == Target::Cuda { index_checks::add(&model, &mut graph) } else { Vec::new() };
        let convolves = graph.node.iter().any(|node| node.op_type.starts_with("Conv"));
        let inputs = graph.input.iter().filter_map(|input| place(feeds, &input.name)).collect();
        let weights = external::load(&mut model, &mut graph, read)?;
        let model = ModelProto { graph: Some(graph), ..model }.encode_to_vec();
        let graph = OnnxGraph {
            model,
            weights,
            causes,
            takes_empty_lists: true,
            convolves,
            widths,
            is_imported: true,
            allows_bfloat16: false,
        };
        let slots = feeds.len() + outputs.len();
        Ok(Program {
            feeds: (0..feeds.len()).map(|slot| (slot, None)).collect(),
            slots: vec![None; slots],
            stages: vec![Stage {
                code: Code::Onnx(graph),
                inputs,
                outputs: (feeds.len()..slots).collect(),
            }],
            fetches,
        })
    }
}

/// The op that lowers a text's case would ask for an American locale, which few containers have.
fn give_locale(node: &mut NodeProto) {
    if node.op_type == "StringNormalizer" && node.get("locale").is_none() {
        node.attribute.push(AttributeProto::text("locale", "C.UTF-8"));
    }
}
