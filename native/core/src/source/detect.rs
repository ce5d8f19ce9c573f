//! Tells the format of files, where they make it plain.

use super::compression::HEAD_BYTES;
use super::spread;
use super::text::UTF8_BOM;
use super::window::{announce_heads, read_start};
use crate::base::names::redact;
use crate::base::storage::{Entry, Storage};
use crate::codec::image_format::Format;
use crate::codec::tfrecord::starts_with_header;
use crate::{Error, Result, usage};

const FILES_EXAMINED: usize = 8;
const CURE: &str =
    "Set input_format (--input-format) to tfrecord, text, parquet, json, csv or binary.";
const NARROW: &str =
    "Narrow the input to files of one format, with a glob or the input option pathGlobFilter.";
/// The extensions, or whole names, of what often lies beside data and holds no rows.
const STRAYS: [&str; 14] = [
    "readme", "license", "md", "rst", "pdf", "html", "py", "ipynb", "yaml", "yml", "pkl", "pickle",
    "xlsx", "db",
];
const COMPRESSED: [&str; 8] = ["gz", "gzip", "deflate", "zlib", "bz2", "zst", "lz4", "snappy"];
/// Formats that we do not read, by their first bytes.
const FOREIGN: [(&str, &[u8]); 7] = [
    ("Avro", b"Obj\x01"),
    ("ORC", b"ORC"),
    ("Arrow", b"ARROW1"),
    ("a Hadoop SequenceFile", b"SEQ\x06"),
    ("a NumPy array", b"\x93NUMPY"),
    ("a zip archive", b"PK\x03\x04"),
    ("a gzip archive", b"\x1f\x8b\x08"),
];

/// The format of `files`: by content for the binary formats, then by name, then JSON by content.
pub fn detect_format(storage: &dyn Storage, files: &[Entry]) -> Result<String> {
    if are_mostly_images(files) {
        return Ok("binary".to_owned());
    }
    let mut examined = spread(files, FILES_EXAMINED);
    let stray = files.iter().find(|file| file.length > 0 && is_stray(&file.path));
    examined.extend(stray.filter(|stray| examined.iter().all(|file| file.path != stray.path)));
    announce_heads(storage, &examined, HEAD_BYTES)?;
    let (mut known, mut unknown): (Option<(&str, &Entry)>, _) = (None, None);
    let mut stray = None;
    for file in examined {
        let head = match read_start(storage, file, HEAD_BYTES) {
            // Spark's own readers know more codecs than we do.
            Err(Error::Usage(_)) if matches!(by_name(&file.path), Some("json" | "csv")) => {
                Vec::new()
            }
            read => read?.0,
        };
        match (format_of(&file.path, &head), known) {
            (Some(format), Some((other, first))) if format != other => {
                let (first, second) = (redact(&first.path), redact(&file.path));
                return Err(usage!(
                    "The input mixes formats: {first} is {other}, and {second} is {format}. \
                     {NARROW} {CURE}"
                ));
            }
            (Some(format), _) => known = Some((format, file)),
            (None, _) if !head.is_empty() => {
                unknown = unknown.or(Some(file));
                stray = stray.or(is_stray(&file.path).then_some(file));
            }
            (None, _) => {}
        }
    }
    match (known, unknown) {
        (Some((format, _)), _) => match stray.filter(|_| !["text", "binary"].contains(&format)) {
            Some(file) => Err(is_not(&file.path, format)),
            None => Ok(format.to_owned()),
        },
        (None, Some(file)) => {
            Err(usage!("Cannot tell the format of {}. {CURE}", redact(&file.path)))
        }
        // Every file is empty, and any format reads no rows from it.
        (None, None) => {
            Ok(files.iter().find_map(|file| by_name(&file.path)).unwrap_or("tfrecord").to_owned())
        }
    }
}

/// Refuses a file that shows itself to be of another format, which would otherwise pass for damage.
pub fn refuse_other_format(path: &str, head: &[u8], expected: &str) -> Result<()> {
    let foreign = FOREIGN.iter().find(|(_, magic)| head.starts_with(magic)).map(|(name, _)| *name);
    match format_of(path, head).filter(|found| *found != expected).or(foreign) {
        Some(found) => Err(usage!("{} is {found}, not {expected}. {NARROW}", redact(path))),
        None if is_stray(path) => Err(is_not(path, expected)),
        None => Ok(()),
    }
}

/// Refuses a file with no footer, unless its start or its name is that of Parquet, or it is blank.
pub fn refuse_unless_parquet(path: &str, head: &[u8]) -> Result<()> {
    refuse_other_format(path, head, "parquet")?;
    let is_plausible = head.iter().zip(b"PAR1").all(|(own, magic)| own == magic || *own == 0)
        || by_name(path) == Some("parquet");
    if is_plausible { Ok(()) } else { Err(is_not(path, "parquet")) }
}

fn is_not(path: &str, format: &str) -> Error {
    usage!("{} is no {format} file. {NARROW}", redact(path))
}

fn is_stray(path: &str) -> bool {
    let last = path.rsplit(['/', '.']).next().unwrap_or_default();
    STRAYS.iter().any(|stray| stray.eq_ignore_ascii_case(last))
}

/// By the names of all the files, so that no sample decides what becomes of a note among photos.
fn are_mostly_images(files: &[Entry]) -> bool {
    let named: Vec<_> = files.iter().filter_map(|file| by_name(&file.path)).collect();
    let images = named.iter().filter(|format| **format == "binary").count();
    2 * images > named.len() && 2 * images >= files.len()
}

fn format_of(path: &str, head: &[u8]) -> Option<&'static str> {
    if starts_with_header(head) {
        Some("tfrecord")
    } else if head.starts_with(b"PAR1") && head.contains(&0) {
        Some("parquet")
    } else if Format::of(head).is_some() {
        Some("binary")
    } else {
        by_name(path).or_else(|| starts_with_json_object(head).then_some("json"))
    }
}

fn by_name(path: &str) -> Option<&'static str> {
    let name = path.rsplit('/').next()?.to_lowercase();
    let (_, extensions) = name.split_once('.')?;
    match extensions.rsplit('.').find(|extension| !COMPRESSED.contains(extension))? {
        "tfrecord" | "tfrecords" | "tfrec" => Some("tfrecord"),
        "parquet" => Some("parquet"),
        "json" | "jsonl" | "ndjson" => Some("json"),
        "csv" | "tsv" => Some("csv"),
        "jpg" | "jpeg" | "png" | "gif" | "bmp" | "webp" | "tif" | "tiff" => Some("binary"),
        // No decoder reads these, but each becomes a row that says so.
        "heic" | "heif" | "avif" | "jxl" | "jp2" => Some("binary"),
        "txt" => Some("text"),
        _ => None,
    }
}

fn starts_with_json_object(head: &[u8]) -> bool {
    let text = head.strip_prefix(UTF8_BOM).unwrap_or(head).trim_ascii_start();
    let mut values =
        serde_json::Deserializer::from_slice(text).into_iter::<serde::de::IgnoredAny>();
    let is_cut_by_us = |error: serde_json::Error| error.is_eof() && head.len() == HEAD_BYTES;
    text.starts_with(b"{")
        && values.next().is_some_and(|value| value.map_or_else(is_cut_by_us, |_| true))
}

#[cfg(test)]
mod tests {
    use super::super::testing::*;
    use super::*;

    fn detect(files: &[(&str, &[u8])]) -> String {
        let storage = Memory::named(files);
        detect_format(&storage, &storage.entries()).unwrap_or_else(|error| error.to_string())
    }

    #[test]
    fn content_comes_before_the_name() {
        assert_eq!(detect(&[("a.csv", &gzip(&frame([b"x"])))]), "tfrecord");
        assert_eq!(detect(&[("a.txt", b"PAR1\x15\0")]), "parquet");
        assert_eq!(detect(&[("part-0", b""), ("part-1", b"\xef\xbb\xbf{\"x\": 1}\n")]), "json");
        assert_eq!(
            detect(&[("part-0", format!("{{\"x\": [{}", "1,".repeat(5000)).as_bytes())]),
            "json"
        );
    }

    #[test]
    fn images_go_by_content_or_by_name() {
        assert_eq!(
            detect(&[("0001", b"\xff\xd8\xff\xe0"), ("a.txt", b"RIFF\0\0\0\0WEBP")]),
            "binary"
        );
        assert_eq!(detect(&[("1", b"II*\0"), ("2", b"\0\0\0\x10ftypheic\0\0\0\0")]), "binary");
        assert_eq!(detect(&[("CUT.JPG", b"\xff")]), "binary");
        assert_eq!(detect(&[("a.csv", b"BMI,age,height,weight\n")]), "csv");
    }

    #[test]
    fn text_formats_go_by_name() {
        assert_eq!(detect(&[("A.CSV.gz", &gzip(b"a,b\n"))]), "csv");
        assert_eq!(detect(&[("a.csv.bz2", b"BZh91AY&SY")]), "csv");
        assert_eq!(detect(&[("a.txt", b"{\"x\": 1}\n")]), "text");
    }

    #[test]
    fn an_unclear_or_mixed_input_names_the_option() {
        assert!(detect(&[("part-0", b"a,b\n1,2\n")]).contains("input_format"));
        let mixed = detect(&[("a.csv", b"a\n"), ("b", &frame([b"x"]))]);
        assert!(mixed.contains("a.csv is csv") && mixed.contains("b is tfrecord"));
    }
}
