//! What is known of a model without TensorFlow and without its weights.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::find::ZOO_NAMES;
use super::hub::EMBEDDING;
use super::onnx;
use super::pin::{Format, ModelRef};
use crate::base::names::{listed, redact};
use crate::base::storage::{Storage, join, read_all};
use crate::base::tensor::Port;
use crate::codec::proto::{MetaGraphDef, OpDef, SignatureDef, TensorInfo};
use crate::compile::axes;
use crate::compile::net::Net;
use crate::graph::mixing::Mixing;
use crate::graph::purity::{Effect, is_placeholder};
use crate::graph::{FlatGraph, flatten};
use crate::graph::{Graph, Walk, drop_compilation, drop_constants};
use crate::graph::{signature, tensor_type, uses};
use crate::{Result, usage};

/// One meta graph of a model, less the values of its large constants.
pub struct Description {
    pub(super) model: ModelRef,
    /// The versions that were there to choose from.
    pub(super) versions: Vec<u64>,
    pub(super) graph: Graph,
    pub(super) signatures: BTreeMap<String, SignatureDef>,
    /// What stands in for a signature where there is none.
    made_up: Option<SignatureDef>,
    ops: BTreeMap<String, OpDef>,
    pub(super) access: &'static dyn TensorAccess,
}

/// Which tensors of a model a call may name, and which it must feed.
pub(super) trait TensorAccess: Send + Sync {
    /// The graph that runs, if the description has it.
    fn graph<'a>(&self, model: &'a Description) -> Option<&'a Graph>;
    fn tensor(&self, model: &Description, name: &str) -> Result<Option<Port>>;
    fn reach(&self, model: &Description, fed: &[&str], fetched: &[&str]) -> Reach;
    fn check_carried(&self, _: &Description, _fed: &[&Port], _fetched: &[&Port]) -> Result<()> {
        Ok(())
    }
}

/// A call may feed and fetch any tensor, and needs only what its fetches depend on.
struct WholeGraph;

impl TensorAccess for WholeGraph {
    fn graph<'a>(&self, model: &'a Description) -> Option<&'a Graph> {
        Some(&model.graph)
    }

    fn tensor(&self, model: &Description, name: &str) -> Result<Option<Port>> {
        tensor_type::port(&model.graph, &|op| model.ops.get(op), name)
    }

    fn reach(&self, model: &Description, fed: &[&str], fetched: &[&str]) -> Reach {
        Reach::of(&model.graph.walk(fed, fetched), fed)
    }
}

/// A call may name only inputs and outputs, and needs only what its fetches depend on.
struct EndsOnly;

impl TensorAccess for EndsOnly {
    fn graph<'a>(&self, _: &'a Description) -> Option<&'a Graph> {
        None
    }

    fn tensor(&self, _: &Description, _: &str) -> Result<Option<Port>> {
        Ok(None)
    }

    fn reach(&self, model: &Description, fed: &[&str], fetched: &[&str]) -> Reach {
        let walk = model.graph.walk(fed, fetched);
        Reach {
            effect: onnx::findings(&walk.nodes).random.map(Effect::Random),
            ..Reach::of(&walk, fed)
        }
    }
}

/// What some fetches depend on.
#[derive(Clone, Debug, PartialEq)]
pub struct Reach {
    /// The feeds that they need, as they were named.
    pub used_feeds: Vec<String>,
    /// The placeholders that they need, that have no default and are not fed, as `op:0`.
    pub unfed_placeholders: Vec<String>,
    /// What makes them random, or changes state on the way.
    pub effect: Option<Effect>,
}

#[derive(Deserialize)]
struct ZooNames {
    input_names: Vec<String>,
    output_names: Vec<String>,
}

impl Description {
    /// Describes `meta`, which was read from the copy under `root`.
    pub(super) fn new(
        storage: &dyn Storage,
        root: &str,
        model: ModelRef,
        mut meta: MetaGraphDef,
    ) -> Result<Self> {
        let signatures = signature::callable(&meta);
        let ops = meta.meta_info_def.and_then(|info| info.stripped_op_list).unwrap_or_default().op;
        let ops: BTreeMap<_, _> = ops.into_iter().map(|op| (op.name.clone(), op)).collect();
        let mut def = meta.graph_def.take().unwrap_or_default();
        drop_constants(&mut def);
        let graph = Graph::new(def);
        let made_up = if model.format == Format::AnalyticsZoo {
            let path = join(root, ZOO_NAMES);
            let names: ZooNames = serde_json::from_slice(&read_all(storage, &path)?)
                .map_err(|e| usage!("{} cannot be read: {e}.", redact(&path)))?;
            Some(signature::of_tensors(
                &graph,
                &|op| ops.get(op),
                &names.input_names,
                &names.output_names,
            )?)
        } else {
            signatures
                .is_empty()
                .then(|| signature::of_ends(&graph, &|op| ops.get(op)))
                .transpose()?
        };
        let versions = model.version.into_iter().collect();
        let access: &dyn TensorAccess = match model.format {
            Format::Hub | Format::Onnx => &EndsOnly,
            _ => &WholeGraph,
        };
        Ok(Self { model, versions, graph, signatures, made_up, ops, access })
    }

    /// What pins the model.
    pub fn model_ref(&self) -> &ModelRef {
        &self.model
    }

    /// The inputs of the chosen signature, sorted by key.
    pub fn inputs(&self) -> Result<Vec<Port>> {
        self.ports(&self.signature()?.inputs)
    }

    /// The outputs of the chosen signature, sorted by key.
    pub fn outputs(&self) -> Result<Vec<Port>> {
        self.ports(&self.signature()?.outputs)
    }

    /// Those that a job fetches if it names none.
    pub fn default_outputs(&self) -> Result<Vec<Port>> {
        let mut outputs = self.outputs()?;
        let is_embedding = |port: &Port| port.key == EMBEDDING;
        // A SavedModel's outputs are its own, whatever they are called.
        if matches!(self.model.format, Format::Hub | Format::Onnx)
            && outputs.iter().any(is_embedding)
        {
            outputs.retain(is_embedding);
        }
        Ok(outputs)
    }

    fn ports(&self, infos: &BTreeMap<String, TensorInfo>) -> Result<Vec<Port>> {
        infos.iter().map(|(key, info)| signature::port(&self.graph, key, info)).collect()
    }

    pub(super) fn signature(&self) -> Result<&SignatureDef> {
        match (
            self.model.signature.as_ref().and_then(|key| self.signatures.get(key)),
            &self.made_up,
        ) {
            (Some(chosen), _) => Ok(chosen),
            (_, Some(made_up)) if !made_up.outputs.is_empty() => Ok(made_up),
            (_, Some(_)) => Err(usage!(
                "{} has no signature, and no output that follows from a placeholder. Name graph \
                 tensors in feed and fetch, or export it again with `signatures=`.",
                self.model.shown()
            )),
            (None, None) => Err(usage!(
                "{} has several signatures, and none is {}. Set signature to one of: {}.",
                self.model.shown(),
                signature::DEFAULT,
                listed(self.signatures.keys())
            )),
        }
    }

    /// The graph tensor `op` or `op:1`, or `None` if the graph has no such op.
    pub fn graph_tensor(&self, name: &str) -> Result<Option<Port>> {
        self.access.tensor(self, name)
    }

    /// Refuses feeds and fetches that cannot be carried to what runs the model.
    pub(crate) fn check_carried(&self, fed: &[&Port], fetched: &[&Port]) -> Result<()> {
        self.access.check_carried(self, fed, fetched)
    }

    /// Walks back from the tensors `fetched`, into functions too, stopping at the tensors `fed`.
    pub fn reach(&self, fed: &[&str], fetched: &[&str]) -> Reach {
        self.access.reach(self, fed, fetched)
    }

    /// The same, but through a function only to those of its inputs that the fetches need.
    pub fn reach_through_functions(&self, fed: &[&str], fetched: &[&str]) -> Option<Reach> {
        let FlatGraph { def, feeds, fetches, .. } = self.flatten(fed, fetched)?;
        let [feeds, fetches] =
            [&feeds, &fetches].map(|all| all.iter().map(String::as_str).collect::<Vec<_>>());
        let graph = Graph::new(def);
        let walk = graph.walk(&feeds, &fetches);
        Some(Reach::of(&walk, fed))
    }

    /// What may make the tensors `fetched` differ between calls, as in "is random in a (Op)".
    pub(crate) fn effects(&self, fed: &[&str], fetched: &[&str]) -> Option<String> {
        let walk = self.graph.walk(fed, fetched);
        let effect = self.reach(fed, fetched).effect?;
        // The state may be only a seed, and then the op that draws from it tells the user more.
        let drawing = walk.all_nodes().find_map(Effect::of_drawing);
        Some(match drawing.filter(|_| effect.changes_state()) {
            Some(drawing) => format!("{drawing}, and {effect}"),
            None => effect.to_string(),
        })
    }

    /// Whether the tensor `fed` meets such an op on its way to the tensors `fetched`.
    pub(crate) fn leads_to(
        &self,
        fed: &str,
        fetched: &[&str],
        is_wanted: fn(&str) -> bool,
    ) -> bool {
        let is_anywhere = self.graph.walk(&[fed], fetched).all_nodes().any(|at| is_wanted(&at.op));
        is_anywhere && self.flatten(&[fed], fetched).is_none_or(|at| uses::leads_to(at, is_wanted))
    }

    /// Whether the graph shows that the tensor `fed` must be a scalar.
    pub(crate) fn needs_scalar(&self, fed: &str, fetched: &[&str]) -> bool {
        self.flatten(&[fed], fetched).is_some_and(|flat| uses::needs_scalar(&flat))
    }

    /// How rows meet on the way to the tensors `fetched`. Each of `fed` has a batch axis or not.
    pub(crate) fn mixing(&self, fed: &[(&str, bool)], fetched: &[&str]) -> Mixing {
        let (fed, batched): (Vec<_>, Vec<_>) = fed.iter().copied().unzip();
        match self.model.format {
            Format::Hub => return Mixing { attends: true, ..Mixing::default() },
            Format::Onnx => return onnx::findings(&self.graph.walk(&fed, fetched).nodes).mixing,
            _ => {}
        }
        let mut def = self.graph.def.clone();
        drop_compilation(&mut def);
        let ops = |op: &str| self.ops.get(op);
        let Ok(mut flat) = flatten(&Graph::new(def), &ops, &fed, fetched) else {
            return Mixing::among(self.graph.walk(&fed, fetched).all_nodes());
        };
        let functions = flat.def.library.iter().flat_map(|library| &library.function);
        let kinds =
            Mixing::among(flat.def.node.iter().chain(functions.flat_map(|at| &at.node_def)));
        flat.open_conditionals(&ops);
        let net = Net::outline(flat, &ops).ok();
        Mixing { combined_by: net.and_then(|net| axes::combined_by(&net, &batched)), ..kinds }
    }

    /// `None` if the call changes state, or if the graph does not say what its tensors are.
    fn flatten(&self, fed: &[&str], fetched: &[&str]) -> Option<FlatGraph> {
        flatten(self.access.graph(self)?, &|op| self.ops.get(op), fed, fetched).ok()
    }
}

impl Reach {
    fn of(walk: &Walk, fed: &[&str]) -> Self {
        let unfed = walk.nodes.iter().filter(|node| is_placeholder(&node.op));
        Self {
            used_feeds: walk.feeds.iter().map(|feed| fed[*feed].to_owned()).collect(),
            unfed_placeholders: unfed.map(|node| format!("{}:0", node.name)).collect(),
            effect: walk.effect(),
        }
    }
}
