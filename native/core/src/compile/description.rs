//! What runs where, and why, for the user.

use std::collections::BTreeMap;
use std::iter::repeat_n;

use serde::Serialize;

use super::net::Node;
use super::partition::{Runner, Turn, work};
use super::{Plan, onnx};
use crate::base::names::{counted, listed};

/// One stage of a call.
#[derive(Clone, Debug, Serialize)]
pub struct StageDescription {
    /// What runs it.
    pub engine: Runner,
    /// How many ops of each kind it runs, after folding and fusion.
    pub ops: BTreeMap<String, usize>,
    /// The ways in which it does less work, as the manual names them, each with how often.
    pub rules: BTreeMap<&'static str, usize>,
    /// Its estimated share of the call's multiplications, from 0 to 1.
    pub share: f64,
    /// The ops that keep it on TensorFlow. Its other ops do too little to be worth moving.
    pub cuts: Vec<Cut>,
}

/// The nodes of one op that are not translated, for one reason.
#[derive(Clone, Debug, Serialize)]
pub struct Cut {
    /// Their op.
    pub op: String,
    /// The name of the first.
    pub node: String,
    /// How many there are.
    pub count: usize,
    /// Why.
    pub reason: &'static str,
}

impl Plan {
    /// The stages, in the order that they run.
    pub fn describe(&self) -> Vec<StageDescription> {
        let total = self.work(self.stages.0.keys()).max(1.0);
        let describe = |(turn, nodes): (Turn, Vec<usize>)| {
            let (mut ops, mut cuts) = (BTreeMap::new(), Vec::<Cut>::new());
            for position in &nodes {
                let node = &self.fused.nodes[*position];
                let op = node.shown_op().to_owned();
                *ops.entry(op.clone()).or_default() += 1;
                let Some(&reason) = self.declined.get(position) else { continue };
                match cuts.iter_mut().find(|cut| cut.op == op && cut.reason == reason) {
                    Some(cut) => cut.count += 1,
                    None => {
                        cuts.push(Cut { op, node: node.shown_name().to_owned(), count: 1, reason })
                    }
                }
            }
            let mut rules = BTreeMap::new();
            if turn.runner == Runner::OnnxRuntime {
                let own = nodes.iter().flat_map(|position| rules_of(&self.fused.nodes[*position]));
                own.chain(repeat_n("Winograd", onnx::winograd_layers(&self.fused, &nodes)))
                    .for_each(|rule| *rules.entry(rule).or_default() += 1);
            }
            StageDescription {
                engine: turn.runner,
                ops,
                rules,
                share: self.work(&nodes) / total,
                cuts,
            }
        };
        self.stages.members().into_iter().map(describe).collect()
    }

    /// The stages as text, a line each, with the ops that keep one on TensorFlow.
    pub fn explain(&self) -> String {
        let stage = |(number, stage): (usize, StageDescription)| {
            let ops = counted(stage.ops);
            let cut = |Cut { op, node, count, reason }: &Cut| {
                let more =
                    if *count > 1 { format!(" and {} more", count - 1) } else { String::new() };
                format!("\n   {op} '{node}'{more}: {reason}")
            };
            let (share, cuts) =
                (stage.share * 100.0, stage.cuts.iter().map(cut).collect::<String>());
            let engine = match stage.engine {
                Runner::TensorFlow => "TensorFlow",
                Runner::Kernels => "tfscore's own ops",
                Runner::OnnxRuntime => "ONNX Runtime",
            };
            let rules = listed(stage.rules.iter().map(|(rule, count)| format!("{rule} ({count})")));
            let rules =
                if stage.rules.is_empty() { String::new() } else { format!("\n   Rules: {rules}") };
            format!("{number}. {engine}, {share:.0}% of the multiplications: {ops}{rules}{cuts}")
        };
        (1..).zip(self.describe()).map(stage).collect::<Vec<_>>().join("\n")
    }

    /// The reason, if every stage is TensorFlow's.
    pub fn why_nothing_moves(&self) -> Option<String> {
        if self.stages.translated().next().is_some() {
            return None;
        }
        let mut ops: Vec<String> =
            self.declined.keys().map(|at| self.fused.nodes[*at].shown_op().to_owned()).collect();
        ops.sort_unstable();
        ops.dedup();
        Some(match ops.is_empty() {
            true => "it computes nothing from its inputs".to_owned(),
            false => format!(
                "too little arithmetic lies between the ops that only TensorFlow runs: {}",
                listed(ops)
            ),
        })
    }

    fn work<'a>(&self, nodes: impl IntoIterator<Item = &'a usize>) -> f64 {
        nodes.into_iter().map(|position| work(&self.fused, &self.fused.nodes[*position])).sum()
    }
}

fn rules_of(node: &Node) -> impl Iterator<Item = &'static str> {
    let own = match node.op.as_str() {
        "_Attention" => Some("attention"),
        "_Embeddings" => Some("embeddings"),
        "_Linear" => Some("dense layers"),
        "_LSTM" | "_GRU" => Some("recurrent layers"),
        "_Token" => Some("one token"),
        _ => None,
    };
    own.into_iter()
        .chain(node.needed().filter(|_| node.op != "_KeysNeeded").map(|_| "skipped tokens"))
}
