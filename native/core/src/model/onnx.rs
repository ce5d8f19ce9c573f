//! An ONNX model's files, and a graph of its ends that lets it be described as any model is.

use std::fs;
use std::io::Read;

use bytes::Bytes;

use super::hub::{EMBEDDING, MASK, Modules, Network, TOKEN_VECTORS};
use super::pin::ModelRef;
use crate::base::names::redact;
use crate::base::storage::{FileReader, LocalFiles, Storage, is_inside, join, parent};
use crate::base::tensor::{DType, Port};
use crate::codec::proto::attr_value::Value;
use crate::codec::proto::{GraphDef, MetaGraphDef, NodeDef, SignatureDef};
use crate::compile::imported::{Findings, Imported, Range, tensor_name};
use crate::graph::{attribute, new_node, signature, split};
use crate::{Error, Result, usage};

const FINDINGS: &str = "_findings";

/// The path of the `.onnx` file in the copy under `root`.
pub(super) fn main_file(model: &ModelRef, root: &str) -> String {
    join(root, model.names().next().unwrap_or_default())
}

pub(super) fn parse(model: &ModelRef, file: Bytes) -> Result<Imported> {
    Imported::parse(file).map_err(|reason| usage!("{} {reason}.", redact(&model.files[0])))
}

/// The path of a range's file, which must be whole and lie in the folder of the model at `main`.
fn locate(storage: &dyn Storage, main: &str, range: &Range) -> Result<(String, u64)> {
    let refused = |reason: &str| {
        usage!(
            "The external data '{}' of {} {reason}. Keep a model's whole data in its own folder.",
            range.file,
            redact(main)
        )
    };
    let path = join(parent(main), range.file.trim_start_matches("./"));
    if !is_inside(&range.file) || is_linked_out(main, &path) {
        return Err(refused("lies outside its folder"));
    }
    let file = storage.status(&path).map_err(Error::io(&path))?.filter(|at| !at.is_directory);
    let rest = file.ok_or_else(|| refused("is missing"))?.length.checked_sub(range.start);
    let length =
        rest.and_then(|rest| Some(range.length.unwrap_or(rest)).filter(|own| *own <= rest));
    Ok((path, length.ok_or_else(|| refused("is cut short"))?))
}

/// In the Hub's cache, the model and its data are both links into one other folder.
fn is_linked_out(main: &str, data: &str) -> bool {
    let real = |path: &str| fs::canonicalize(LocalFiles::path_of(path)).ok();
    let Some(data) = LocalFiles::has(main).then(|| real(data)).flatten() else { return false };
    let is_beside = real(main).is_some_and(|main| main.parent() == data.parent());
    !is_beside && !real(parent(main)).is_some_and(|folder| data.starts_with(folder))
}

pub(super) fn read_range(main: &str, range: &Range) -> Result<Bytes> {
    let (path, length) = locate(&LocalFiles, main, range)?;
    let mut bytes = vec![0; length as usize];
    FileReader::new(&LocalFiles, &path, range.start)
        .read_exact(&mut bytes)
        .map_err(Error::io(&path))?;
    Ok(bytes.into())
}

/// The modules of a sentence-transformers folder as a net, and the output that it starts from.
pub(super) fn sequel<'a>(
    storage: &dyn Storage,
    root: &str,
    model: &'a Imported,
) -> Result<Option<(Network, &'a Port)>> {
    let output = |key: &str| model.outputs.iter().find(|port| port.key == key);
    let size = |port: &Port| port.shape.as_ref().and_then(|sizes| *sizes.last()?);
    if let Some(own) = output(EMBEDDING) {
        return Modules::check_exported(storage, root, size(own)).map(|()| None);
    }
    let has_mask = model.inputs.iter().any(|port| port.key == MASK && port.dtype == DType::Int64);
    let tokens = output(TOKEN_VECTORS).or(output("token_embeddings"));
    let Some(tokens) = tokens.filter(|at| at.dtype == DType::Float32 && has_mask) else {
        return Ok(None);
    };
    let modules = Modules::read(storage, root)?;
    modules.pools().then(|| Ok((Network::after_tokens(modules, size(tokens))?, tokens))).transpose()
}

/// Describes the copy under `root`, and gives `model` its other files and its classes.
///
/// The graph has a placeholder for each input, and for each output a node that reads those it needs.
pub(super) fn outline(
    storage: &dyn Storage,
    model: &mut ModelRef,
    root: &str,
    file: Bytes,
) -> Result<MetaGraphDef> {
    let (mut parsed, main) = (parse(model, file)?, main_file(model, root));
    for range in parsed.external_files() {
        model.add_file(storage, root, &locate(storage, &main, &range)?.0)?;
    }
    model.classes.clone_from(&parsed.classes);
    let name = |key: &str| split(&tensor_name(key)).0.to_owned();
    let infos = |all: &[Port]| all.iter().map(|at| (at.key.clone(), signature::info(at))).collect();
    let mut ends = SignatureDef {
        inputs: infos(&parsed.inputs),
        outputs: infos(&parsed.outputs),
        ..Default::default()
    };
    let mut node = Vec::from_iter(
        parsed.inputs.iter().map(|at| new_node(name(&at.key), "Placeholder", &[], [])),
    );
    for output in parsed.outputs.iter().filter(|output| !ends.inputs.contains_key(&output.key)) {
        let (inputs, findings) = parsed.behind(output);
        let findings = Value::S(serde_json::json!(findings).to_string().into());
        let input = inputs.iter().map(|input| name(&input.key)).collect();
        node.push(NodeDef {
            input,
            ..new_node(name(&output.key), "Onnx", &[], [(FINDINGS, findings)])
        });
    }
    if let Some((sequel, tokens)) = sequel(storage, root, &parsed)? {
        sequel.files.iter().try_for_each(|path| model.add_file(storage, root, path))?;
        ends.outputs.extend(sequel.meta.signature_def.into_values().flat_map(|own| own.outputs));
        node.push(new_node(EMBEDDING.into(), "Onnx", &[&name(&tokens.key), MASK], []));
    }
    Ok(MetaGraphDef {
        graph_def: Some(GraphDef { node, ..GraphDef::default() }),
        signature_def: [(signature::DEFAULT.to_owned(), ends)].into(),
        ..MetaGraphDef::default()
    })
}

/// What is known of the ops behind some nodes of an [`outline`].
pub(super) fn findings(nodes: &[&NodeDef]) -> Findings {
    let mut all = Findings::default();
    for node in nodes {
        let Some(Value::S(json)) = attribute(node, FINDINGS) else { continue };
        let Findings { mixing, random } = serde_json::from_slice(json).unwrap_or_default();
        all.random = all.random.or(random);
        all.mixing.combined_by = all.mixing.combined_by.or(mixing.combined_by);
        all.mixing.pads |= mixing.pads;
        all.mixing.attends |= mixing.attends;
    }
    all
}
