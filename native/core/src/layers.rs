//! Holds the order of the crate's modules, and keeps circles out of the files within some.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Each uses only those on earlier lines.
const LAYERS: [&[&str]; 13] = [
    &["base"],
    &["codec"],
    &["graph"],
    &["kernel"],
    &["compile"],
    &["engine"],
    &["model"],
    &["fetch", "source", "sink"],
    &["feed"],
    &["plan"],
    &["score"],
    &["task"],
    &["api"],
];

/// In these, the files and subfolders use each other in no circle. Since `mod.rs` declares them all,
/// none may use an item of it, even one that it only passes on.
const WITHOUT_CIRCLES: [&str; 3] = ["feed", "model", "score"];

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|at| at.unwrap().path())
}

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() { entries(&path).flat_map(files_under).collect() } else { vec![path] }
}

fn name_of(path: &Path) -> String {
    path.file_stem().unwrap().to_str().unwrap().to_owned()
}

/// The names that come straight after `prefix` in the paths of some code.
fn named_after(prefix: &str, text: &str) -> Vec<String> {
    let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let first_word = |path: &str| {
        path.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next().map(str::to_owned)
    };
    let words = |rest: &str| match rest.strip_prefix('{') {
        Some(group) => group.split(';').next().unwrap().split(',').filter_map(first_word).collect(),
        None => Vec::from_iter(first_word(rest)),
    };
    code.join("\n").split(prefix).skip(1).flat_map(words).filter(|word| !word.is_empty()).collect()
}

/// For each file or subfolder of a module, the others that it uses outside its tests.
fn uses_within(module: &str) -> BTreeMap<String, BTreeSet<String>> {
    let folder = source().join(module);
    let units: BTreeSet<_> = entries(&folder).map(|at| name_of(&at)).collect();
    let mut uses = BTreeMap::from([("mod".to_owned(), units.clone())]);
    for file in files_under(folder.clone()).iter().filter(|file| name_of(file) != "tests") {
        let parts: Vec<_> = file.strip_prefix(&folder).unwrap().iter().collect();
        let depth = parts.len() - usize::from(name_of(file) == "mod");
        let text = fs::read_to_string(file).unwrap();
        let code = text.split("\nmod tests {").next().unwrap();
        if depth > 0 {
            let prefixes = [format!("crate::{module}::"), "super::".repeat(depth)];
            let names = prefixes.iter().flat_map(|prefix| named_after(prefix, code));
            let used = names.map(|name| if units.contains(&name) { name } else { "mod".into() });
            uses.entry(name_of(Path::new(parts[0]))).or_default().extend(used);
        }
    }
    uses.iter_mut().for_each(|(unit, used)| used.retain(|other| other != unit));
    uses
}

/// What is left once every unit that is in no circle, and between no two, has been taken away.
fn circles(mut uses: BTreeMap<String, BTreeSet<String>>) -> Vec<String> {
    loop {
        let before = uses.clone();
        uses.retain(|unit, used| {
            used.iter().any(|other| before.contains_key(other))
                && before.values().any(|theirs| theirs.contains(unit))
        });
        if uses.len() == before.len() {
            return uses.into_keys().collect();
        }
    }
}

#[test]
fn each_module_uses_only_earlier_layers() {
    for folder in entries(&source()).filter(|at| at.is_dir()) {
        let module = name_of(&folder);
        let layer = layer_of(&module).unwrap_or_else(|| panic!("{module} is in no layer"));
        for file in files_under(folder) {
            let named = named_after("crate::", &fs::read_to_string(&file).unwrap());
            for used in named.into_iter().filter(|used| *used != module) {
                assert!(layer_of(&used).is_none_or(|other| other < layer), "{file:?} uses {used}");
            }
        }
    }
}

#[test]
fn the_files_of_a_module_use_each_other_in_no_circle() {
    for module in WITHOUT_CIRCLES {
        let circles = circles(uses_within(module));
        assert!(circles.is_empty(), "in {module}, these use each other: {circles:?}");
    }
}

#[test]
fn one_use_in_the_wrong_direction_makes_a_circle() {
    let mut uses = uses_within("feed");
    uses.get_mut("rows").unwrap().insert("image".to_owned());
    assert_eq!(circles(uses), ["image", "rows"]);
}
