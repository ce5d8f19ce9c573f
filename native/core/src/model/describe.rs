//! Reads a model's description, and remembers the recent ones.

use std::sync::{Arc, Mutex};

use super::description::Description;
use super::find::{Search, find};
use super::pin::{Format, LoadOptions, ModelRef};
use super::{assets, read};
use crate::Result;
use crate::base::storage::{Storage, join};
use crate::base::sync::lock;
use crate::codec::proto::MetaGraphDef;
use crate::graph::signature;

const MOST_REMEMBERED: usize = 8;
static RECENT: Mutex<Vec<Arc<Description>>> = Mutex::new(Vec::new());

/// Finds the model at `path`, makes every choice that `options` leave open, and pins it.
pub fn describe(
    storage: &dyn Storage,
    path: &str,
    options: &LoadOptions,
) -> Result<Arc<Description>> {
    let (model, versions) = match find(storage, path, options)? {
        Search::Found { model, versions } => (*model, versions),
        Search::Absent(error) => return Err(error),
    };
    let pinned = pin(storage, model).map_err(|error| options.origin.in_users_terms(path, error));
    let (model, mut graphs) = pinned?;
    let meta = graphs.swap_remove(read::choose(&model, &graphs, model.wanted_tags(options))?);
    let signature =
        signature::choose(&meta, options.signature.as_deref().or(model.signature.as_deref()))?;
    assets::check_present(&model, &meta)?;
    let model = ModelRef { tags: read::tags(&meta), signature, ..model };
    let mut description = Description::new(storage, &model.root.clone(), model, meta)?;
    description.versions = versions;
    Ok(remember(description))
}

/// Reads the graphs of a model that was found, and gives it its fingerprint.
pub(super) fn pin(
    storage: &dyn Storage,
    mut model: ModelRef,
) -> Result<(ModelRef, Vec<MetaGraphDef>)> {
    let file = read::graph_file(storage, &model, &model.root)?;
    let root = model.root.clone();
    let graphs = read::meta_graphs(storage, &mut model, &root, file.clone())?;
    if model.format == Format::Checkpoint {
        // A checkpoint has no place for assets, so they are looked for beside it.
        for (_, name) in graphs.iter().flat_map(|meta| assets::named_by(meta, Format::Checkpoint)) {
            let path = join(&model.root, &name);
            model.add_file(storage, &root, &path)?;
        }
    }
    model.fingerprint = model.fingerprint_at(storage, &model.root, Some(&file))?;
    if model.origin.fingerprint.is_empty() {
        model.origin.fingerprint.clone_from(&model.fingerprint);
    }
    Ok((model, graphs))
}

/// The description of a pinned model, from memory if this process has lately had it.
pub fn recall(storage: &dyn Storage, model: &ModelRef) -> Result<Arc<Description>> {
    described_at(storage, model, &model.root)
}

/// The same, from a copy of its files under `root`.
pub(super) fn described_at(
    storage: &dyn Storage,
    model: &ModelRef,
    root: &str,
) -> Result<Arc<Description>> {
    let known = lock(&RECENT).iter().find(|description| description.model == *model).cloned();
    Ok(match (known, &model.served) {
        (Some(description), _) => description,
        (None, Some(served)) => remember(served.describe(model)?),
        (None, None) => {
            let meta = read::pinned(storage, model, root)?;
            remember(Description::new(storage, root, model.clone(), meta)?)
        }
    })
}

fn remember(description: Description) -> Arc<Description> {
    let (description, mut recent) = (Arc::new(description), lock(&RECENT));
    recent.retain(|other| other.model != description.model);
    recent.insert(0, Arc::clone(&description));
    recent.truncate(MOST_REMEMBERED);
    description
}
