//! Gives TensorFlow a model's files on the local disk.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use tempfile::TempDir;

use super::pin::{ModelRef, copy_file, join};
use crate::runtime::Runtime;
use crate::storage::{LocalFiles, Storage};
use crate::{Error, Result, usage};

/// A folder of this machine that holds a model's files.
pub(super) struct LocalCopy {
    pub root: String,
    /// Whether it is the user's own folder, rather than one that goes with the Spark session.
    pub is_original: bool,
    /// Removes a staged copy when dropped.
    _staged: Option<TempDir>,
}

impl LocalCopy {
    /// The copy that Spark shipped, a local model itself, or a new copy of a remote one.
    pub fn of(storage: &dyn Storage, model: &ModelRef, runtime: &Runtime) -> Result<Self> {
        let at = |root: &Path, is_original, staged| {
            let root = std::path::absolute(root).map_err(Error::io(&model.root))?;
            Ok(Self { root: root.to_string_lossy().into_owned(), is_original, _staged: staged })
        };
        match &runtime.shipped_model {
            Some(shipped) => at(shipped, false, None),
            None if is_local(&model.root) => at(LocalFiles::path_of(&model.root), true, None),
            None => {
                let staged = stage(storage, model, &runtime.local_dir)?;
                at(&staged.path().join("model"), false, Some(staged))
            }
        }
    }
}

fn is_local(path: &str) -> bool {
    path.starts_with("file:") || !path.split('/').next().is_some_and(|first| first.ends_with(':'))
}

/// Copies the model into a private folder, where it is named `model` only once it is whole.
fn stage(storage: &dyn Storage, model: &ModelRef, local_dir: &Path) -> Result<TempDir> {
    model.check_present(storage, &model.root)?;
    let place = format!("staging {} in {}", model.path, local_dir.display());
    fs::create_dir_all(local_dir).map_err(Error::io(&place))?;
    let mut private = tempfile::Builder::new();
    private.prefix("tfscore-model-").permissions(Permissions::from_mode(0o700));
    let staged = private.tempdir_in(local_dir).map_err(Error::io(&place))?;
    let partial = staged.path().join("partial");
    for name in model.names() {
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(usage!("The file '{name}' lies outside the model {}.", model.shown()));
        }
        let copy = partial.join(name);
        fs::create_dir_all(copy.parent().unwrap_or(&partial)).map_err(Error::io(&place))?;
        let mut file = File::create(&copy).map_err(Error::io(&place))?;
        copy_file(storage, &join(&model.root, name), &mut file)?;
    }
    fs::rename(&partial, staged.path().join("model")).map_err(Error::io(&place))?;
    Ok(staged)
}
