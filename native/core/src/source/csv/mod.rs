//! The options under which Spark reads CSV files as people saved them, or the reason why it can't.

mod checks;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use self::table::{Dialect, Table};
use super::compression::Codec;
use super::spec::flag;
use super::spread;
use super::text::{UTF8_BOM, utf16_is_big_endian};
use super::window::{announce_heads, read_exact, read_start};
use crate::names::redact;
use crate::storage::{Entry, Storage};
use crate::{Result, usage};

const FILES_EXAMINED: usize = 8;
const SAMPLE_BYTES: usize = 256 << 10;
const TAIL_BYTES: u64 = 4096;
/// A few files up to this size are searched whole for line ends inside cells.
const SMALL_FILE_BYTES: usize = 16 << 20;
const SEPARATORS: [&str; 4] = [",", ";", "\t", "|"];
/// Hadoop decompresses these, and we cannot look into them.
const OPAQUE_EXTENSIONS: [&str; 5] = [".bz2", ".zst", ".zstd", ".lz4", ".snappy"];

/// For the JVM: the positions of the columns that must not be inferred as numbers, as JSON.
const TEXT_COLUMNS: &str = "tfscore.textcolumns";
/// From the JVM, if the user gave a schema.
const HAS_SCHEMA: &str = "tfscore.hasschema";

/// Options by their lower-case names.
struct Options(BTreeMap<String, String>);

impl Options {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.get(&key.to_lowercase()).map(|value| flag(key, value)).transpose()
    }

    fn char(&self, key: &str) -> Option<char> {
        self.get(key).map(|value| value.chars().next().unwrap_or('\0'))
    }

    fn or_set(&mut self, key: &str, value: impl ToString) {
        self.0.entry(key.to_owned()).or_insert_with(|| value.to_string());
    }
}

/// The start of a file, as text.
struct Head<'a> {
    file: &'a Entry,
    text: String,
    is_whole: bool,
    encoding: &'static str,
    /// The last line of a plain file that is longer than `text`.
    last_line: Option<String>,
}

impl Head<'_> {
    fn table(&self, dialect: Dialect) -> Table {
        Table::parse(&self.text, self.is_whole, dialect)
    }
}

/// The options for Spark's CSV reader, with lower-case keys. Those that are given stand.
pub fn csv_options(
    storage: &dyn Storage,
    files: &[Entry],
    options: &BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>> {
    let canonical = |(key, value): (&String, &String)| match key.to_lowercase().as_str() {
        "delimiter" => ("sep".to_owned(), value.clone()),
        "charset" => ("encoding".to_owned(), value.clone()),
        key => (key.to_owned(), value.clone()),
    };
    let mut options = Options(options.iter().map(canonical).collect());
    let mut examined = spread(files, FILES_EXAMINED);
    examined.retain(|file| !OPAQUE_EXTENSIONS.iter().any(|end| file.path.ends_with(end)));
    announce_heads(storage, &examined, SAMPLE_BYTES)?;
    let heads = examined.iter().map(|file| read_head(storage, file, &options));
    let heads: Vec<Head> = heads.collect::<Result<_>>()?;

    let given_separator = options.get("sep").map(|sep| sep.replace("\\t", "\t"));
    if given_separator.as_deref() == Some("") {
        return Err(usage!("The CSV option sep is empty; give the character between cells."));
    }
    let dialect = choose_dialect(&heads, given_separator.as_deref(), &options);
    let tables: Vec<(&Head, Table)> = heads.iter().map(|h| (h, h.table(dialect))).collect();
    checks::check(&tables, dialect, &options)?;

    let encoding = heads.first().map_or("UTF-8", |head| head.encoding);
    if encoding != "UTF-8" {
        options.or_set("encoding", encoding);
        options.or_set("multiline", true);
    }
    if options.get("multiline").is_none() {
        options.or_set("multiline", may_break_cells(storage, files, &tables, dialect)?);
    }
    let header = tables.iter().find_map(|(_, table)| table.rows.first());
    let after_first = header.and_then(|header| header.cells.get(1..)).unwrap_or_default();
    if !after_first.is_empty() && after_first.iter().all(|cell| cell.starts_with(' ')) {
        options.or_set("ignoreleadingwhitespace", true);
    }
    options.or_set("sep", dialect.separator);
    options.or_set("escape", dialect.escape);
    options.or_set("header", true);
    options.or_set("inferschema", true);
    // Spark's check of each header refuses an unnamed column, such as pandas' index. It can be
    // left out where the columns come from the headers, and we have compared them all.
    let has_unnamed = header.is_some_and(|row| row.cells.iter().any(|cell| cell.trim().is_empty()));
    let saw_all = files.iter().filter(|file| file.length > 0).count() == heads.len();
    let has_schema = options.0.remove(HAS_SCHEMA).is_some();
    options.or_set("enforceschema", has_unnamed && saw_all && !has_schema);
    // Spark then checks every row's number of cells.
    options.or_set("columnpruning", false);
    let padded = checks::zero_padded(&tables, options.flag("header")? == Some(true));
    options.0.insert(TEXT_COLUMNS.to_owned(), serde_json::json!(padded).to_string());
    options.0.remove(&checks::KEEP_EMPTY_ROWS.to_lowercase());
    Ok(options.0)
}

/// Whether a cell may hold a line end. Spark then needs `multiLine`, under which no file splits.
fn may_break_cells(
    storage: &dyn Storage,
    files: &[Entry],
    tables: &[(&Head, Table)],
    dialect: Dialect,
) -> Result<bool> {
    if tables.iter().any(|(_, table)| table.has_line_end_in_cell) {
        return Ok(true);
    }
    if files.iter().any(|file| file.length >= SMALL_FILE_BYTES as u64) {
        // Half a row has too few cells, and so is caught, unless a row has only one.
        return Ok(tables.iter().any(|(_, table)| table.usual_width().0 == 1));
    }
    if files.iter().filter(|file| file.length > 0).count() > tables.len() {
        // Many small files keep every core busy without being split.
        return Ok(true);
    }
    for (head, _) in tables.iter().filter(|(head, _)| !head.is_whole) {
        let (bytes, _) = read_start(storage, head.file, SMALL_FILE_BYTES)?;
        let text = String::from_utf8_lossy(&bytes);
        let mut quoted = text.lines().filter(|line| line.contains(dialect.quote));
        let is_open = |line| Table::parse(line, true, dialect).has_open_quote;
        if bytes.len() == SMALL_FILE_BYTES || quoted.any(is_open) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn read_head<'a>(storage: &dyn Storage, file: &'a Entry, options: &Options) -> Result<Head<'a>> {
    let path = redact(&file.path);
    let (bytes, codec) = read_start(storage, file, SAMPLE_BYTES)?;
    let extension = codec.map_or("", |codec| if codec == Codec::Gzip { ".gz" } else { ".deflate" });
    if !file.path.ends_with(extension) {
        return Err(usage!(
            "{path} is compressed, and Spark tells that only from a name. Rename it to end in \
             {extension}."
        ));
    }
    let is_whole = bytes.len() < SAMPLE_BYTES;
    if let Some(is_big_endian) = utf16_is_big_endian(&bytes) {
        let unit = if is_big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
        let units: Vec<u16> = bytes.as_chunks().0.iter().map(|pair| unit(*pair)).collect();
        let (encoding, units) = match &units[..] {
            [0xfeff, units @ ..] => ("UTF-16", units),
            units => (if is_big_endian { "UTF-16BE" } else { "UTF-16LE" }, units),
        };
        let text = String::from_utf16_lossy(units);
        return Ok(Head { file, text, is_whole, encoding, last_line: None });
    }
    if let Err(error) = str::from_utf8(&bytes)
        && (is_whole || error.error_len().is_some())
        && options.get("encoding").is_none()
    {
        let line = 1 + memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count();
        return Err(usage!(
            "Line {line} of {path} is not UTF-8. Set the input option encoding, as in \
             encoding=ISO-8859-1, or save the file as UTF-8."
        ));
    }
    let mut last_line = None;
    if !is_whole && codec.is_none() {
        let mut tail = [0; TAIL_BYTES as usize];
        read_exact(storage, &file.path, file.length - TAIL_BYTES, &mut tail)?;
        let tail = String::from_utf8_lossy(tail.trim_ascii_end());
        last_line = tail.rsplit_once(['\n', '\r']).map(|(_, line)| line.to_owned());
    }
    let text = String::from_utf8_lossy(bytes.strip_prefix(UTF8_BOM).unwrap_or(&bytes)).into_owned();
    Ok(Head { file, text, is_whole, encoding: "UTF-8", last_line })
}

/// The separator that divides the first file's rows most evenly, and the escape that leaves the
/// fewest stray quotes: a doubled quote, as spreadsheets write, or Spark's own backslash.
fn choose_dialect<'a>(
    heads: &[Head],
    separator: Option<&'a str>,
    options: &Options,
) -> Dialect<'a> {
    let quote = options.char("quote").unwrap_or('"');
    let escape = options.char("escape").unwrap_or(quote);
    let usual = Dialect { separator: ",", quote, escape, comment: options.char("comment") };
    let first = heads.iter().find(|head| !head.text.trim().is_empty());
    let evenness = |separator: &'a str| {
        let table = first?.table(Dialect { separator, ..usual });
        let (width, rows) = table.usual_width();
        let header = table.rows.first()?.cells.len();
        let divides_rows = width > 1 && 2 * rows > table.rows.len();
        let rank = (width > 1 && header == width, divides_rows, rows, width);
        (header > 1 || divides_rows).then_some((rank, separator))
    };
    let best = || SEPARATORS.into_iter().rev().filter_map(evenness).max_by_key(|(rank, _)| *rank);
    let separator = separator.or_else(|| best().map(|(_, separator)| separator)).unwrap_or(",");
    let doubled = Dialect { separator, ..usual };
    let backslash = Dialect { escape: '\\', ..doubled };
    let strays = |dialect| heads.iter().map(|h| h.table(dialect).stray_quotes).sum::<usize>();
    let may_be_backslash = options.get("escape").is_none();
    if may_be_backslash && strays(backslash) < strays(doubled) { backslash } else { doubled }
}
