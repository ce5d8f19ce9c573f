//! Reads the graph file of any format as meta graphs, and picks one by its tags.

use std::collections::BTreeSet;

use bytes::Bytes;
use prost::Message;

use super::hub::Network;
use super::onnx;
use super::pin::{Format, ModelRef};
use crate::base::names::{listed, redact};
use crate::base::storage::{Storage, copy_file, join};
use crate::codec::proto::text::{Unknown, from_text};
use crate::codec::proto::{GraphDef, MetaGraphDef, SavedModel};
use crate::{Error, Result, usage};

/// The graph file of the copy under `root`.
pub(super) fn graph_file(storage: &dyn Storage, model: &ModelRef, root: &str) -> Result<Bytes> {
    let path = join(root, model.names().next().unwrap_or_default());
    let length = storage.status(&path).map_err(Error::io(&path))?.map_or(0, |file| file.length);
    if i32::try_from(length).is_err() {
        return Err(usage!("{} has {length} bytes; a graph holds at most 2 GiB.", redact(&path)));
    }
    let mut bytes = Vec::with_capacity(length as usize);
    copy_file(storage, &path, &mut bytes)?;
    Ok(bytes.into())
}

/// Every meta graph in `file`, of the copy under `root`. Their constants share its memory.
///
/// `model` gains the other files that the first one names.
pub(super) fn meta_graphs(
    storage: &dyn Storage,
    model: &mut ModelRef,
    root: &str,
    file: Bytes,
) -> Result<Vec<MetaGraphDef>> {
    let path = &model.files.first().cloned().unwrap_or_default();
    let is_text = path.ends_with(".pbtxt");
    let graphs = match model.format {
        Format::SavedModel => parse("SavedModel", file, is_text).map(|m: SavedModel| m.meta_graphs),
        // Its graphs differ only in what they assume of the inputs, so the first stands for all.
        Format::Compiled => parse("SavedModel", file, false)
            .map(|all: SavedModel| all.meta_graphs.into_iter().take(1).collect()),
        Format::Checkpoint => parse("MetaGraphDef", file, is_text).map(|graph| vec![graph]),
        Format::FrozenGraph | Format::AnalyticsZoo => {
            parse("GraphDef", file, is_text).map(|graph: GraphDef| {
                vec![MetaGraphDef { graph_def: Some(graph), ..MetaGraphDef::default() }]
            })
        }
        Format::Hub => {
            let network = Network::read(storage, root)?;
            network.files.iter().try_for_each(|path| model.add_file(storage, root, path))?;
            Ok(vec![network.meta])
        }
        Format::Onnx => Ok(vec![onnx::outline(storage, model, root, file)?]),
        Format::Served => Err("a server gives no graph".to_owned()),
    };
    let has_ops = |meta: &MetaGraphDef| meta.graph_def.as_ref().is_some_and(|g| !g.node.is_empty());
    let graphs = graphs.and_then(|graphs| match graphs.iter().any(has_ops) {
        true => Ok(graphs),
        false => Err("it has no ops".to_owned()),
    });
    graphs.map_err(|reason| {
        usage!("{} is damaged, or is not the graph of a {}: {reason}.", redact(path), model.format)
    })
}

/// The binary form, or failing that the text form, which `write_graph` writes under any name.
fn parse<M: Message + Default>(name: &str, file: Bytes, is_text: bool) -> Result<M, String> {
    let text = || {
        let text = std::str::from_utf8(&file).map_err(|e| e.to_string())?;
        from_text(name, text, Unknown::Skip)
    };
    let binary = || M::decode(file.clone()).map_err(|e| e.to_string());
    if is_text {
        text().or_else(|reason| binary().or(Err(reason)))
    } else {
        binary().or_else(|reason| text().or(Err(reason)))
    }
}

/// The tags of a meta graph, sorted.
pub(super) fn tags(meta: &MetaGraphDef) -> Vec<String> {
    sorted(meta.meta_info_def.as_ref().map_or(&[], |info| &info.tags))
}

fn sorted(tags: &[String]) -> Vec<String> {
    tags.iter().cloned().collect::<BTreeSet<_>>().into_iter().collect()
}

/// The index of the meta graph with exactly the tags `wanted`; by default the only one,
/// `serve`, or the one with no tag, as Hub modules have.
pub(super) fn choose(
    model: &ModelRef,
    graphs: &[MetaGraphDef],
    wanted: Option<&[String]>,
) -> Result<usize> {
    if wanted.is_none() && graphs.len() == 1 {
        return Ok(0);
    }
    let untagged = graphs.iter().position(|meta| wanted.is_none() && tags(meta).is_empty());
    let wanted = wanted.map_or(vec!["serve".to_owned()], sorted);
    graphs.iter().position(|meta| tags(meta) == wanted).or(untagged).ok_or_else(|| {
        usage!(
            "{} has no graph tagged [{}]. Set tags to one of: {}.",
            model.shown(),
            wanted.join(","),
            listed(graphs.iter().map(|meta| format!("[{}]", tags(meta).join(","))))
        )
    })
}

/// The pinned meta graph, from a copy under `root` that is checked against the fingerprint.
pub(super) fn pinned(storage: &dyn Storage, model: &ModelRef, root: &str) -> Result<MetaGraphDef> {
    model.check_present(storage, root)?;
    let file = graph_file(storage, model, root)?;
    model.verify(storage, root, Some(&file))?;
    let mut graphs = meta_graphs(storage, &mut model.clone(), root, file)?;
    Ok(graphs.swap_remove(choose(model, &graphs, Some(&model.tags))?))
}
