//! The templates that name part files.

use super::codec::Codec;
use crate::{Result, usage};

/// The template of a part's whole name.
///
/// The user's gets no extension, save the codec's: Hadoop would read the file as plain without it.
pub fn template(given: Option<&str>, extension: &str) -> Result<String> {
    let Some(given) = given else { return Ok(format!("part-{{index}}{extension}")) };
    let name = fill(given, 0, 0);
    let (wanted, found) = (codec_suffix(extension), codec_suffix(given));
    let problem = if !given.contains("{index}") {
        "has no {index}, so every part would get the same name"
    } else if name.contains(['{', '}']) {
        "has a field other than {index} and {count}"
    } else if name.contains(['/', '\\', ':']) || name.contains(char::is_control) {
        "is not a plain file name: it holds a slash, a colon or a control character"
    } else if name.starts_with(['_', '.']) || name.ends_with(".crc") || name.ends_with("_COPYING_")
    {
        "gives files that Spark takes as hidden and does not read"
    } else if !found.is_empty() && found != wanted {
        "ends as a compressed file does, but that is not how the parts are compressed"
    } else {
        return Ok(format!("{given}{}", if found.is_empty() { wanted } else { "" }));
    };
    Err(usage!("part_name '{given}' {problem}. An example: scores-{{index}}-of-{{count}}"))
}

pub fn fill(template: &str, index: usize, count: usize) -> String {
    template.replace("{index}", &format!("{index:05}")).replace("{count}", &format!("{count:05}"))
}

fn codec_suffix(name: &str) -> &'static str {
    let mut suffixes = Codec::STREAMS.iter().map(|codec| Codec::suffix(Some(*codec)));
    suffixes.find(|suffix| name.ends_with(suffix)).unwrap_or_default()
}
