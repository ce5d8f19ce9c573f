//! CSV, quoted as in RFC 4180. Nested values are written as JSON.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::codec::Codec;
use super::options::FormatOptions;
use super::stream::Stream;
use super::{Format, Output, Sink, SinkSpec, json, needs_nothing, scalars};
use crate::codec::cells::{Cells, Values};
use crate::{Result, usage};

pub(super) const FORMAT: Format = Format {
    name: "csv",
    options: &["header", "sep", "nullValue", "escapeFormulas", "bom"],
    codecs: Codec::STREAMS,
    extension: |codec| format!(".csv{}", Codec::suffix(codec)),
    prepare: needs_nothing,
    open,
};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Before a cell, it makes a spreadsheet show the rest as text.
pub(super) const FORMULA_MARK: char = '\'';
/// Spreadsheets for East Asian languages take the full-width signs too.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub(super) fn has_header(options: &FormatOptions) -> Result<bool> {
    options.flag("header", true)
}

pub(super) fn separator(options: &FormatOptions) -> Result<u8> {
    match options.get("sep").unwrap_or(",") {
        "," => Ok(b','),
        ";" => Ok(b';'),
        "|" => Ok(b'|'),
        "\t" | "\\t" => Ok(b'\t'),
        other => Err(usage!("The output option sep is '{other}'; expected , ; | or \\t.")),
    }
}

fn open(spec: &SinkSpec, schema: SchemaRef, out: Output) -> Result<Box<dyn Sink>> {
    json::check(&schema)?;
    let dialect = Dialect::new(&spec.options, schema.fields().len())?;
    let mut stream = Stream::new(out, spec.codec)?;
    let out = stream.next_row()?;
    if spec.options.flag("bom", false)? {
        out.extend_from_slice(BYTE_ORDER_MARK);
    }
    if has_header(&spec.options)? {
        for (index, name) in spec.columns.iter().enumerate() {
            if index > 0 {
                out.push(dialect.separator);
            }
            dialect.write_text(out, name.as_bytes());
        }
        out.push(b'\n');
    }
    let order = spec.columns.iter().map(|name| schema.index_of(name)).collect::<Result<_, _>>()?;
    Ok(Box::new(CsvSink { dialect, order, stream, scratch: Vec::new() }))
}

struct CsvSink {
    dialect: Dialect,
    /// For each cell of a line, the index of its column.
    order: Vec<usize>,
    stream: Stream,
    /// A value before it is quoted.
    scratch: Vec<u8>,
}

impl Sink for CsvSink {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let rows = rows.project(&self.order)?;
        let columns = Cells::of_batch(&rows)?;
        for row in 0..rows.num_rows() {
            let out = self.stream.next_row()?;
            for (index, column) in columns.iter().enumerate() {
                if index > 0 {
                    out.push(self.dialect.separator);
                }
                self.dialect.write_cell(out, column, row, &mut self.scratch);
            }
            out.push(b'\n');
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.stream.finish()
    }
}

struct Dialect {
    separator: u8,
    null: Vec<u8>,
    escapes_formulas: bool,
}

impl Dialect {
    fn new(options: &FormatOptions, columns: usize) -> Result<Self> {
        let separator = separator(options)?;
        let null = match options.get("nullValue").unwrap_or_default() {
            null if null.contains([char::from(separator), '"', '\n', '\r']) => {
                return Err(usage!(
                    "The output option nullValue holds the separator, a quote or a line end; \
                     choose a plain word such as NULL."
                ));
            }
            // Readers drop a blank line, and the row with it.
            "" if columns == 1 => "\"\"",
            null => null,
        };
        let escapes_formulas = options.flag("escapeFormulas", true)?;
        Ok(Self { separator, null: null.into(), escapes_formulas })
    }

    fn write_cell(&self, out: &mut Vec<u8>, column: &Cells, row: usize, scratch: &mut Vec<u8>) {
        scratch.clear();
        match &column.values {
            _ if column.is_null(row) => out.extend_from_slice(&self.null),
            Values::String(strings) => self.write_text(out, strings.value(row).as_bytes()),
            Values::Binary(_) => {
                scalars::write(scratch, &column.values, row);
                self.write_text(out, scratch);
            }
            Values::List(..) | Values::Struct(..) | Values::Map(..) => {
                json::write_value(scratch, column, row);
                self.write_text(out, scratch);
            }
            values => scalars::write(out, values, row),
        }
    }

    fn write_text(&self, out: &mut Vec<u8>, text: &[u8]) {
        let is_formula = self.escapes_formulas && is_formula(text);
        if !is_formula && !self.needs_quotes(text) {
            return out.extend_from_slice(text);
        }
        out.push(b'"');
        out.extend(is_formula.then_some(FORMULA_MARK as u8));
        let mut start = 0;
        for quote in memchr::memchr_iter(b'"', text) {
            out.extend_from_slice(&text[start..=quote]);
            start = quote;
        }
        out.extend_from_slice(&text[start..]);
        out.push(b'"');
    }

    /// Any separator is quoted, not only ours: a spreadsheet splits at the one of its locale.
    fn needs_quotes(&self, text: &[u8]) -> bool {
        matches!(text, [] | [b' ', ..] | [.., b' '])
            || text.iter().any(|byte| matches!(byte, ..0x20 | b'"' | b',' | b';' | b'|'))
            || text.starts_with(BYTE_ORDER_MARK)
            || text == self.null
    }
}

/// Whether a spreadsheet would run this text. It runs neither a lone sign nor a signed number.
fn is_formula(text: &[u8]) -> bool {
    // Most text is cleared by its first byte.
    if text.first().is_none_or(u8::is_ascii_alphanumeric) {
        return false;
    }
    let Ok(text) = str::from_utf8(text) else { return false };
    let text = text.trim_matches(|c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}');
    text.strip_prefix(FORMULA_STARTS).is_some_and(|rest| !rest.is_empty())
        && !text.strip_prefix(['+', '-']).is_some_and(is_number)
}

/// Digits with the points and commas of any locale, and then an exponent or a percent sign.
fn is_number(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let rest = text.trim_start_matches(|c| is_digit(c) || c == '.' || c == ',');
    let exponent = rest.strip_prefix(['e', 'E']).map(str::parse::<i32>);
    text[..text.len() - rest.len()].contains(is_digit)
        && (matches!(rest, "" | "%") || matches!(exponent, Some(Ok(_))))
}
