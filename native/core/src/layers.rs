//! Holds the order of the crate's modules: each uses only those on earlier lines.

use std::fs;
use std::path::Path;

const LAYERS: [&[&str]; 12] = [
    &["base"],
    &["codec"],
    &["graph"],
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

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

/// The modules that the files under `path` name by their path from the crate's root.
fn used_under(path: &Path) -> Vec<(String, String)> {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .flat_map(|at| used_under(&at.unwrap().path()))
            .collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let first_word =
        |path: &str| path.trim().split(|c: char| !c.is_alphanumeric()).next().map(str::to_owned);
    let paths = code.join("\n").split("crate::").skip(1).map(str::to_owned).collect::<Vec<_>>();
    let words = paths.iter().flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split(';').next().unwrap().split(',').filter_map(first_word).collect(),
        None => Vec::from_iter(first_word(rest)),
    });
    words.map(|word| (path.display().to_string(), word)).collect()
}

#[test]
fn each_module_uses_only_earlier_layers() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for folder in
        fs::read_dir(source).unwrap().map(|at| at.unwrap().path()).filter(|at| at.is_dir())
    {
        let module = folder.file_name().unwrap().to_str().unwrap();
        let layer = layer_of(module).unwrap_or_else(|| panic!("{module} is in no layer"));
        for (file, used) in used_under(&folder).into_iter().filter(|(_, used)| used != module) {
            assert!(layer_of(&used).is_none_or(|other| other < layer), "{file} uses {used}");
        }
    }
}
