//! The files, such as vocabularies, whose paths a graph holds.

use prost::Message;

use super::pin::{Format, ModelRef};
use crate::codec::proto::attr_value::Value;
use crate::codec::proto::{AssetFileDef, MetaGraphDef};
use crate::graph::purity::is_placeholder;
use crate::graph::{attribute, split};
use crate::{Result, usage};

/// The tensors that hold the path of an asset, each with the asset's file name.
pub(super) fn named_by(meta: &MetaGraphDef, format: Format) -> Vec<(String, String)> {
    let collected =
        meta.collection_def.get("saved_model_assets").and_then(|at| at.any_list.as_ref());
    let collected = collected.into_iter().flat_map(|list| &list.value).filter_map(|any| {
        any.asset_file_def.clone().or_else(|| AssetFileDef::decode(any.value.as_slice()).ok())
    });
    let declared = meta.asset_file_def.iter().cloned().chain(collected);
    let mut assets: Vec<_> =
        declared.filter_map(|asset| Some((asset.tensor_info?.name, asset.filename))).collect();
    if format == Format::Checkpoint {
        let paths = meta.collection("asset_filepaths").unwrap_or_default();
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

/// Refuses a SavedModel that lacks an asset for which its graph has no other path.
pub(super) fn check_present(model: &ModelRef, meta: &MetaGraphDef) -> Result<()> {
    for (tensor, name) in named_by(meta, model.format) {
        let mut nodes = meta.graph_def.iter().flat_map(|def| &def.node);
        let must_be_fed = nodes.any(|at| at.name == split(&tensor).0 && is_placeholder(&at.op));
        if must_be_fed && !model.names().any(|file| file.strip_prefix("assets/") == Some(&name)) {
            return Err(usage!(
                "{} lacks its file assets/{name}. Copy the model's whole folder, or export it again.",
                model.shown()
            ));
        }
    }
    Ok(())
}
