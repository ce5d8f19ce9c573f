//! Gives TensorFlow a model's files on the local disk.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::pin::ModelRef;
use crate::base::settings::Runtime;
use crate::base::storage::{LocalFiles, Storage, copy_file, is_inside, join};
use crate::{Error, Result, usage};

/// A folder of this machine that holds a model's files.
pub(super) struct LocalCopy {
    pub root: String,
    /// Whether it is the user's own folder, rather than one that goes with the Spark session.
    pub is_original: bool,
    /// Those of a staged copy and of a link, which are removed when dropped.
    _folders: Vec<TempDir>,
}

impl LocalCopy {
    /// Its folder, if that goes with the Spark session.
    pub fn session_folder(&self) -> Option<PathBuf> {
        (!self.is_original).then(|| self.root.clone().into())
    }

    /// The copy that Spark shipped, a local model itself, or a new copy of a remote one.
    pub fn of(storage: &dyn Storage, model: &ModelRef, runtime: &Runtime) -> Result<Self> {
        let at = |root: &Path, is_original, staged: Option<TempDir>| {
            let mut root = std::path::absolute(root).map_err(Error::io(&model.root))?;
            let mut folders = Vec::from_iter(staged);
            // TensorFlow reads a checkpoint's path as a pattern.
            if root.to_string_lossy().contains(['*', '?', '[', '\\']) {
                let folder = private_folder(&runtime.local_dir).map_err(Error::io(&model.root))?;
                let link = folder.path().join("model");
                symlink(std::mem::replace(&mut root, link), &root)
                    .map_err(Error::io(&model.root))?;
                folders.push(folder);
            }
            Ok(Self { root: root.to_string_lossy().into_owned(), is_original, _folders: folders })
        };
        match &runtime.shipped_model {
            Some(shipped) => at(shipped, false, None),
            None if LocalFiles::has(&model.root) => {
                at(LocalFiles::path_of(&model.root), true, None)
            }
            None => {
                let staged = stage(storage, model, &runtime.local_dir)?;
                at(&staged.path().join("model"), false, Some(staged))
            }
        }
    }
}

fn private_folder(parent: &Path) -> std::io::Result<TempDir> {
    fs::create_dir_all(parent)?;
    let mut builder = tempfile::Builder::new();
    builder.prefix("tfscore-model-").permissions(Permissions::from_mode(0o700)).tempdir_in(parent)
}

/// Copies the model into a private folder, where it is named `model` only once it is whole.
fn stage(storage: &dyn Storage, model: &ModelRef, local_dir: &Path) -> Result<TempDir> {
    model.check_present(storage, &model.root)?;
    let place = format!("staging {} in {}", model.path, local_dir.display());
    let staged = private_folder(local_dir).map_err(Error::io(&place))?;
    let partial = staged.path().join("partial");
    for name in model.names() {
        if !is_inside(name) {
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
