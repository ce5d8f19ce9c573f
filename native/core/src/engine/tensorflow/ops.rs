//! The ops that TensorFlow knows, and libraries that add more.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use prost::Message;
use sha2::{Digest, Sha256};
use tensorflow_sys_runtime as sys;

use super::Library;
use super::status::checked;
use crate::base::names::listed;
use crate::codec::proto::OpDef;
use crate::{Error, Result};

impl Library {
    /// The definition of `op`, if it is registered.
    pub fn op(&self, op: &str) -> Option<OpDef> {
        OpDef::decode(tensorflow::Graph::new().get_op_def(op).ok()?.as_slice()).ok()
    }

    /// Whether `op` keeps or reads something between calls, such as a variable or a table.
    pub fn is_stateful(&self, op: &str) -> bool {
        !matches!(op, "Const" | "Placeholder") && self.op(op).is_some_and(|at| at.is_stateful)
    }

    /// Whether any device can run `op`. TensorFlow keeps the definitions of ops that it has dropped.
    pub fn has_kernel(&self, op: &str) -> bool {
        let Ok(name) = CString::new(op) else { return false };
        // SAFETY: `name` is a C string, and the buffer, null on failure, is ours to delete.
        let found = checked(self, |status| unsafe {
            let kernels = sys::TF_GetRegisteredKernelsForOp(name.as_ptr(), status);
            let has_any = kernels.as_ref().is_some_and(|list| list.length > 0);
            sys::TF_DeleteBuffer(kernels);
            has_any
        });
        found.unwrap_or(true)
    }

    /// Registers the ops of a library for good. Another copy of it is passed over, since
    /// TensorFlow can register an op only once.
    pub fn load_ops(&self, path: &Path) -> Result<()> {
        static LOADED: Mutex<BTreeSet<Vec<u8>>> = Mutex::new(BTreeSet::new());
        let failed = |reason: String| {
            Error::Model(format!(
                "The op library {} cannot be loaded: {reason}. It must be built for TensorFlow {}.",
                path.display(),
                self.version
            ))
        };
        let path = path.canonicalize().map_err(|e| failed(e.to_string()))?;
        let digest = Sha256::digest(fs::read(&path).map_err(|e| failed(e.to_string()))?).to_vec();
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if loaded.contains(&digest) {
            return Ok(());
        }
        let name = CString::new(path.as_os_str().as_bytes()).map_err(|e| failed(e.to_string()))?;
        // SAFETY: `name` is a C string. Deleting the handle frees it, and unloads nothing.
        checked(self, |status| unsafe {
            sys::TF_DeleteLibraryHandle(sys::TF_LoadLibrary(name.as_ptr(), status));
        })
        .map_err(|failure| failed(failure.to_string()))?;
        loaded.insert(digest);
        Ok(())
    }

    /// Fails unless all of `ops` are registered, after loading what tensorflow-text has of them.
    pub fn require_ops(&self, mut ops: Vec<&str>) -> Result<()> {
        ops.retain(|op| self.op(op).is_none());
        if ops.is_empty() {
            return Ok(());
        }
        let mut trouble = String::new();
        for library in self.text_libraries() {
            let content = fs::read(&library).unwrap_or_default();
            if ops.iter().any(|op| memchr::memmem::find(&content, op.as_bytes()).is_some()) {
                if let Err(error) = self.load_ops(&library) {
                    trouble = format!(" {error}");
                }
                ops.retain(|op| self.op(op).is_none());
            }
            if ops.is_empty() {
                return Ok(());
            }
        }
        Err(Error::Model(format!(
            "The model uses ops that TensorFlow {} does not have: {}. Name their library in \
             op_libraries, install tensorflow-text beside TensorFlow if they are its ops, or use \
             a TensorFlow as new as the one that exported the model.{trouble}",
            self.version,
            listed(ops)
        )))
    }

    /// The op libraries of a tensorflow-text that is installed beside this TensorFlow.
    fn text_libraries(&self) -> BTreeSet<PathBuf> {
        let packages = self.location.path.ancestors().nth(2);
        let folder =
            packages.and_then(|at| fs::read_dir(at.join("tensorflow_text/python/ops")).ok());
        let files = folder.into_iter().flatten().flatten().map(|file| file.path());
        files.filter(|file| file.extension().is_some_and(|extension| extension == "so")).collect()
    }
}
