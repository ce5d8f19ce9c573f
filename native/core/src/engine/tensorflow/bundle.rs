//! The files that `tfscore bundle` packs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::locate::{self, FRAMEWORK, PACKAGE};
use crate::base::settings::Runtime;
use crate::{Error, Result};

/// How the GPU wheel's RUNPATH names a package of CUDA libraries.
const CUDA_FOLDER: &str = "$ORIGIN/../nvidia/";
/// No RUNPATH names this one, but XLA looks there for `ptxas` and `libdevice`.
const CUDA_COMPILER: &str = "cuda_nvcc";

/// Each file on this machine, by its name in the archive. TensorFlow is not loaded.
pub fn files(runtime: &Runtime) -> Result<BTreeMap<String, PathBuf>> {
    let library = locate::find(runtime)?.path;
    let framework = library.with_file_name(FRAMEWORK);
    let mut files = BTreeMap::new();
    if let Some(nvidia) = library.ancestors().nth(2).map(|packages| packages.join("nvidia"))
        && nvidia.is_dir()
        && framework.is_file()
    {
        add_cuda(&mut files, &framework, &nvidia).map_err(Error::io(&nvidia.to_string_lossy()))?;
    }
    // The libraries find CUDA by a path from their own folder, so the wheel's layout is kept.
    let folder = if files.is_empty() { String::new() } else { format!("{PACKAGE}/") };
    for path in [library, framework].into_iter().filter(|path| path.is_file()) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        files.insert(format!("{folder}{name}"), path.clone());
    }
    Ok(files)
}

/// Only the packages that TensorFlow names: beside a CPU build, `nvidia` is another framework's.
fn add_cuda(
    files: &mut BTreeMap<String, PathBuf>,
    framework: &Path,
    nvidia: &Path,
) -> io::Result<()> {
    let content = fs::read(framework)?;
    let named = memchr::memmem::find_iter(&content, CUDA_FOLDER).filter_map(|at| {
        let mut words = content[at + CUDA_FOLDER.len()..].split(|byte| b"/:\0".contains(byte));
        str::from_utf8(words.next()?).ok().filter(|name| !name.is_empty())
    });
    let mut packages: BTreeSet<_> = named.collect();
    if !packages.is_empty() {
        packages.insert(CUDA_COMPILER);
    }
    packages.iter().try_for_each(|name| add(files, format!("nvidia/{name}"), nvidia.join(name)))
}

/// Adds a file or a folder, less what only Python or a linker would read.
fn add(files: &mut BTreeMap<String, PathBuf>, name: String, path: PathBuf) -> io::Result<()> {
    if ["/include", "/__pycache__", ".py", ".a"].iter().any(|end| name.ends_with(end)) {
        return Ok(());
    }
    if path.is_dir() {
        for child in fs::read_dir(path)? {
            let child = child?;
            add(files, format!("{name}/{}", child.file_name().to_string_lossy()), child.path())?;
        }
    } else if path.is_file() {
        files.insert(name, path);
    }
    Ok(())
}
