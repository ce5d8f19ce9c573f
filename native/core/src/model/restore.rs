//! Opens a session on a meta graph of any format: variables restored, tables filled.

use std::path::Path;
use std::sync::Arc;

use arrow::array::BinaryArray;
use prost::Message;

use super::graph::{all_nodes, attribute, split};
use super::pin::{Format, ModelRef, join};
use super::signature::INIT_OP;
use crate::proto::attr_value::Value;
use crate::proto::{AssetFileDef, GraphDef, MetaGraphDef};
use crate::tensor::{DType, Elements, Tensor};
use crate::tf::{Config, Failure, Library, Session, Threads};

/// The ops that bring a new session to life, and the paths that they are fed.
pub(super) struct Setup {
    /// The op that restores the variables, and its tensor with the path of the checkpoint.
    restore: Option<(String, (String, Tensor))>,
    pub initializers: Vec<String>,
    /// Whether the model names its init op, as opposed to merely having tables.
    pub is_declared: bool,
    pub assets: Vec<(String, Tensor)>,
}

impl Setup {
    /// For the copy of the model under `root`.
    pub fn new(model: &ModelRef, meta: &MetaGraphDef, root: &str) -> Self {
        let restore =
            meta.saver_def.as_ref().zip(model.weights.as_ref()).map(|(saver, weights)| {
                let path = (saver.filename_tensor_name.clone(), text(&join(root, weights)));
                (saver.restore_op_name.clone(), path)
            });
        // An asset that is not among the files keeps the path that the graph has for it.
        let moved = |(tensor, name): (String, String)| {
            let places = [format!("assets/{name}"), name];
            let path = places.iter().map(|at| join(root, at)).find(|at| Path::new(at).exists())?;
            Some((tensor, text(&path)))
        };
        let assets = assets(meta, model.format).into_iter().filter_map(moved).collect();
        // tf.Transform's exports, like checkpoints, leave their tables to whoever imports them.
        let declared = init_ops(meta);
        let is_declared = declared.is_some();
        let initializers = declared.or_else(|| collection(meta, "table_initializer"));
        Self { restore, initializers: initializers.unwrap_or_default(), is_declared, assets }
    }

    pub fn restore_variables(&self, session: &Arc<Session>) -> Result<(), Failure> {
        let Some((op, path)) = &self.restore else { return Ok(()) };
        run(session, self.assets.iter().chain([path]), op)
    }

    /// Runs every initializer, and reports the first that failed.
    pub fn initialize(&self, session: &Arc<Session>) -> Result<(), Failure> {
        let results = self.initializers.iter().map(|op| run(session, self.assets.iter(), op));
        results.collect::<Vec<_>>().into_iter().collect()
    }
}

fn run<'a>(
    session: &Arc<Session>,
    feeds: impl Iterator<Item = &'a (String, Tensor)>,
    op: &str,
) -> Result<(), Failure> {
    let values: Vec<_> = feeds.map(|(name, value)| (name.as_str(), value)).collect();
    let names: Vec<_> = values.iter().map(|(name, _)| split(name)).collect();
    session.call(&names, &[], &[split(op).0])?.run(&values, Threads::Pool).map(drop)
}

fn text(value: &str) -> Tensor {
    let elements = Elements::Strings(BinaryArray::from_iter_values([value]));
    Tensor { dtype: DType::String, shape: Vec::new(), elements }
}

fn collection(meta: &MetaGraphDef, name: &str) -> Option<Vec<String>> {
    Some(meta.collection_def.get(name)?.node_list.as_ref()?.value.clone())
}

fn init_ops(meta: &MetaGraphDef) -> Option<Vec<String>> {
    let signed = meta.signature_def.get(INIT_OP).and_then(|init| init.outputs.get(INIT_OP));
    signed
        .map(|op| vec![op.name.clone()])
        .or_else(|| collection(meta, "saved_model_main_op"))
        .or_else(|| collection(meta, "legacy_init_op"))
}

/// The tensors that hold the path of an asset, each with the asset's file name.
pub(super) fn assets(meta: &MetaGraphDef, format: Format) -> Vec<(String, String)> {
    let collected =
        meta.collection_def.get("saved_model_assets").and_then(|at| at.any_list.as_ref());
    let collected = collected.into_iter().flat_map(|list| &list.value).filter_map(|any| {
        any.asset_file_def.clone().or_else(|| AssetFileDef::decode(any.value.as_slice()).ok())
    });
    let declared = meta.asset_file_def.iter().cloned().chain(collected);
    let mut assets: Vec<_> =
        declared.filter_map(|asset| Some((asset.tensor_info?.name, asset.filename))).collect();
    if format == Format::Checkpoint {
        let paths = collection(meta, "asset_filepaths").unwrap_or_default();
        assets.extend(paths.into_iter().filter_map(|tensor| {
            let nodes = &meta.graph_def.as_ref()?.node;
            let node = nodes.iter().find(|node| node.name == split(&tensor).0)?;
            let Value::Tensor(path) = attribute(node, "value")? else { return None };
            let path = String::from_utf8_lossy(path.string_val.first()?);
            Some((tensor, path.rsplit('/').next()?.to_owned()))
        }));
    }
    assets.retain(|(_, name)| !name.is_empty());
    assets.sort_by(|a, b| split(&a.0).cmp(&split(&b.0)));
    assets.dedup_by(|a, b| split(&a.0) == split(&b.0));
    assets
}

/// Frees the graph from the machines that it was exported on, and from hints that only TensorFlow's
/// importer reads, and may refuse: they go stale when a graph is frozen or cut.
pub(super) fn make_portable(def: &mut GraphDef, config: &Config) {
    for node in all_nodes(def) {
        node.device = config.device(&node.device);
        node.attr.remove("_class");
    }
    def.node.iter_mut().for_each(|node| drop(node.attr.remove("_output_shapes")));
}

/// A session on `def`, which is dropped before TensorFlow makes its own copies.
pub(super) fn open(
    library: &'static Library,
    def: GraphDef,
    config: &Config,
) -> Result<Arc<Session>, Failure> {
    let encoded = def.encode_to_vec();
    drop(def);
    Session::new(library, encoded, &config.to_proto().encode_to_vec())
}
