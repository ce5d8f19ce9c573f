//! The search for TensorFlow's library.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use serde_json::{Value, json};

use crate::base::settings::Runtime;
use crate::{Error, Result};

const SETTING: &str = "spark.tfscore.tensorflow.path";
/// The wheel's name for the C API, then those of the standalone archives.
const NAMES: [&str; 3] = ["libtensorflow_cc.so.2", "libtensorflow.so.2", "libtensorflow.so"];
pub(super) const FRAMEWORK: &str = "libtensorflow_framework.so.2";
/// The libraries' folder in a bundle that also holds CUDA.
pub(super) const PACKAGE: &str = "tensorflow";
/// Importing TensorFlow would cost seconds and hundreds of megabytes, so Python only looks.
/// The working folder is left out, as a script that is run from elsewhere would not see it.
const FIND_WHEEL: &str = "import sys; sys.path = [p for p in sys.path if p]
import importlib.util
spec = importlib.util.find_spec('tensorflow')
print(*(spec and spec.submodule_search_locations or []), sep='\\n')";

/// A TensorFlow library on this machine.
#[derive(Clone, Debug)]
pub(crate) struct Location {
    /// Its real path, beside which its dependencies lie.
    pub path: PathBuf,
    pub found_by: String,
}

impl Location {
    pub fn to_json(&self) -> Value {
        json!({"path": self.path.to_string_lossy(), "foundBy": self.found_by})
    }
}

/// Whether the user has asked that TensorFlow not be looked for.
pub(crate) fn is_turned_off(runtime: &Runtime) -> bool {
    runtime.settings.get(SETTING).is_some_and(|path| path.trim().eq_ignore_ascii_case("none"))
}

/// The same process, as if they had not.
pub(crate) fn turned_on(runtime: &Runtime) -> Runtime {
    let mut changed = runtime.clone();
    changed.settings.retain(|name, _| name != SETTING || !is_turned_off(runtime));
    changed
}

/// Fails if TensorFlow is turned off, even in a process that has loaded it.
pub(super) fn check_turned_on(runtime: &Runtime) -> Result<()> {
    if !is_turned_off(runtime) {
        return Ok(());
    }
    Err(Error::Model(format!(
        "This needs TensorFlow, and {SETTING} is none. Unset that, or score with a folder that \
         `tfscore compile` has written."
    )))
}

/// The library to use. One that is in the process already comes first: a second would abort it.
pub(super) fn find(runtime: &Runtime) -> Result<Location> {
    match mapped(&fs::read_to_string("/proc/self/maps").unwrap_or_default()) {
        Some(path) => Ok(Location { path, found_by: "already loaded in this process".to_owned() }),
        None => search(runtime, &system_folders()),
    }
}

fn mapped(maps: &str) -> Option<PathBuf> {
    let paths = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let is_tensorflow = |path: &&Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("libtensorflow_cc.so") || name.starts_with("libtensorflow.so")
    };
    paths.into_iter().find(is_tensorflow).map(Path::to_path_buf)
}

fn search(runtime: &Runtime, system: &[PathBuf]) -> Result<Location> {
    let mut tried = Vec::new();
    let found = |path, found_by: &str| Ok(Location { path, found_by: found_by.to_owned() });
    match runtime.settings.get(SETTING) {
        None => tried.push(format!("{SETTING}: not set")),
        Some(given) => {
            let path = Path::new(given.strip_prefix("file:").unwrap_or(given));
            if let Some(path) = real_file(path).or_else(|| in_or_below(path)) {
                return found(path, SETTING);
            }
            log::warn!("{SETTING} is {given}, which holds no TensorFlow; looking elsewhere");
            tried.push(format!("{SETTING}: no {} in {given}", NAMES[0]));
        }
    }
    if let Some(path) = runtime.archive_dirs.iter().find_map(|folder| in_or_below(folder)) {
        return found(path, "bundle");
    }
    tried.push(format!("a bundle in: {}", shown(&runtime.archive_dirs)));
    for python in &runtime.pythons {
        match in_wheel(python) {
            Ok(path) => return found(path, &format!("the wheel of {python}")),
            Err(reason) => tried.push(format!("{python}: {reason}")),
        }
    }
    if let Some(path) = system.iter().find_map(|folder| in_folder(folder)) {
        return found(path, "system path");
    }
    tried.push(format!("the system's folders: {}", shown(system)));
    Err(Error::Model(format!(
        "TensorFlow was not found on this machine. Tried:\n  {}\nRun `pip install tensorflow-cpu` \
         (for a GPU, 'tensorflow[and-cuda]'; on aarch64, tensorflow) for the Python that Spark \
         uses here, or pass the archive that `tfscore bundle` writes to --archives, or set \
         {SETTING} to a folder that holds {}. A folder that `tfscore compile` has written needs \
         none.",
        tried.join("\n  "),
        NAMES[0]
    )))
}

fn shown(folders: &[PathBuf]) -> String {
    crate::base::names::listed(folders.iter().map(|folder| folder.to_string_lossy()))
}

fn real_file(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok().filter(|path| path.is_file())
}

fn in_folder(folder: &Path) -> Option<PathBuf> {
    NAMES.iter().find_map(|name| real_file(&folder.join(name)))
}

fn in_or_below(folder: &Path) -> Option<PathBuf> {
    in_folder(folder).or_else(|| {
        let children = fs::read_dir(folder).ok()?.flatten();
        let folders = children.flat_map(|child| [child.path().join(PACKAGE), child.path()]);
        folders.filter_map(|folder| in_folder(&folder)).min()
    })
}

fn in_wheel(python: &str) -> Result<PathBuf, String> {
    let output = Command::new(python).args(["-c", FIND_WHEEL]).stdin(Stdio::null()).output();
    let output = output.map_err(|e| format!("cannot be run ({e})"))?;
    if !output.status.success() {
        let log = String::from_utf8_lossy(&output.stderr);
        return Err(format!("failed ({})", log.lines().last().unwrap_or("with no message")));
    }
    let folders = String::from_utf8_lossy(&output.stdout);
    let folders = || folders.lines().filter(|line| !line.is_empty());
    folders().find_map(|folder| in_folder(Path::new(folder))).ok_or_else(|| {
        folders().next_back().map_or("has no tensorflow package".to_owned(), |folder| {
            format!("{folder} holds no {} (TensorFlow 2.15 or newer does)", NAMES[0])
        })
    })
}

fn system_folders() -> Vec<PathBuf> {
    let listed = ["TENSORFLOW_DIR", "LD_LIBRARY_PATH"].into_iter().filter_map(env::var_os);
    let listed = listed.flat_map(|paths| env::split_paths(&paths).collect::<Vec<_>>());
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let fixed = ["/usr/local/lib", "/usr/lib64", "/usr/lib", &multiarch].map(PathBuf::from);
    listed.filter(|folder| folder.is_absolute()).chain(fixed).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_setting_comes_before_a_bundle_and_a_bundle_before_the_system() {
        let root = tempfile::tempdir().unwrap();
        let [set, archives, system] = ["set", "archives/tf", "system"].map(|name| {
            let folder = root.path().canonicalize().unwrap().join(name);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(NAMES[0]), "").unwrap();
            folder
        });
        let mut runtime = Runtime::default();
        let folder = |runtime: &Runtime| {
            let found = search(runtime, std::slice::from_ref(&system)).unwrap();
            found.path.parent().unwrap().to_path_buf()
        };
        assert_eq!(folder(&runtime), system);
        runtime.archive_dirs.push(root.path().join("archives"));
        assert_eq!(folder(&runtime), archives);
        runtime.settings.insert(SETTING.to_owned(), set.display().to_string());
        assert_eq!(folder(&runtime), set);
    }

    #[test]
    fn a_failed_search_lists_the_places_and_the_cure() {
        let empty = tempfile::tempdir().unwrap();
        let python = empty.path().join("python").display().to_string();
        let runtime = Runtime {
            archive_dirs: vec![empty.path().join("archives")],
            pythons: vec![python.clone()],
            ..Runtime::default()
        };
        let message = search(&runtime, &[empty.path().join("lib")]).unwrap_err().to_string();
        for part in [SETTING, "/archives", &format!("{python}: cannot be run"), "/lib", "and-cuda"]
        {
            assert!(message.contains(part), "{message}");
        }
    }

    #[test]
    fn a_library_in_the_process_map_is_recognised() {
        let maps = "7f00-7f01 rw-p 00000000 00:00 0\n\
                    7f02-7f03 r--p 00000000 08:01 7  /a b/libtensorflow_framework.so.2\n\
                    7f04-7f05 r-xp 00000000 08:01 8  /a b/libtensorflow_cc.so.2\n";
        assert_eq!(mapped(maps), Some(PathBuf::from("/a b/libtensorflow_cc.so.2")));
        assert_eq!(mapped("7f00-7f01 r-xp 00000000 08:01 9  /lib/libc.so.6"), None);
    }
}
