//! The ways of saving a CSV file that Spark would misread without a word.

use std::collections::BTreeSet;

use super::table::{Dialect, Row, Table};
use super::{Head, Options};
use crate::names::{listed, redact};
use crate::{Result, usage};

/// Our own option, which Spark does not see.
pub const KEEP_EMPTY_ROWS: &str = "keepEmptyRows";

pub fn check(tables: &[(&Head, Table)], dialect: Dialect, options: &Options) -> Result<()> {
    let header = options.flag("header")?;
    let mut first: Option<(&Head, &Row)> = None;
    for (head, table) in tables {
        let Some(top) = table.rows.first() else { continue };
        let path = redact(&head.file.path);
        refuse_preamble(&path, top, table, dialect, header)?;
        if let Some((other, other_top)) = first {
            refuse_unlike((other, other_top), (head, top), header != Some(false))?;
        }
        first = first.or(Some((head, top)));
        if options.flag(KEEP_EMPTY_ROWS)? != Some(true) {
            refuse_empty_rows(&path, head, table, dialect)?;
        }
        if options.get("locale").is_none() {
            let body = &table.rows[usize::from(header != Some(false))..];
            refuse_decimal_commas(&path, top, body, options.get("nullvalue"))?;
        }
    }
    Ok(())
}

/// Spark takes the first line that is not blank for the header, whatever it is.
fn refuse_preamble(
    path: &str,
    top: &Row,
    table: &Table,
    dialect: Dialect,
    header: Option<bool>,
) -> Result<()> {
    let (line, text) = (top.line, top.cells.join(dialect.separator));
    let shown: String = text.chars().take(60).collect();
    let skip = format!(
        "Delete that line, or start it with # and set the input option comment=# (no row may then \
         start with #). The line is: {shown}"
    );
    if text.to_lowercase().starts_with("sep=") {
        return Err(usage!(
            "{path} starts with Excel's sep= line, which Spark cannot skip. {skip}"
        ));
    }
    let (width, _) = table.usual_width();
    let named = top.cells.iter().filter(|cell| !cell.trim().is_empty()).count();
    // A spreadsheet pads a title with separators; pandas leaves only the first name out.
    let is_padded =
        top.cells.last().is_some_and(|cell| cell.trim().is_empty()) && 2 * named <= width;
    let is_fuller = |row: &Row| row.cells.iter().filter(|c| !c.trim().is_empty()).count() > named;
    if header != Some(false) && is_padded && table.rows.iter().any(is_fuller) {
        return Err(usage!(
            "Line {line} of {path} is a title or an empty row, not a header. {skip}"
        ));
    }
    if top.cells.len() < width {
        return Err(usage!(
            "Line {line} of {path} has {} of the {width} cells that most rows have when split at \
             {:?}. If that separator is wrong, or numbers have decimal commas, set the input option \
             sep. Otherwise it is a title above the header. {skip}",
            top.cells.len(),
            dialect.separator
        ));
    }
    if header.is_none() && top.cells.iter().all(|cell| is_number(cell)) {
        return Err(usage!(
            "Line {line} of {path} holds numbers, not names. Set the input option header=false if \
             the file has no header (its columns are then _c0, _c1, ...), or else header=true."
        ));
    }
    Ok(())
}

fn refuse_unlike(a: (&Head, &Row), b: (&Head, &Row), has_header: bool) -> Result<()> {
    let (path_a, path_b) = (redact(&a.0.file.path), redact(&b.0.file.path));
    let names = |row: &Row| row.cells.iter().map(|cell| cell.to_lowercase()).collect::<Vec<_>>();
    if a.0.encoding != b.0.encoding {
        let (first, second) = (a.0.encoding, b.0.encoding);
        return Err(usage!(
            "{path_a} is {first}, but {path_b} is {second}, and one encoding reads every file. \
             Convert them, or score them apart."
        ));
    }
    if has_header && names(a.1) != names(b.1) {
        return Err(usage!(
            "The CSV files' headers differ: {path_a} has {}, but {path_b} has {}. Spark reads \
             columns by position, so score them apart; or set the input option header=false if \
             the first lines are rows.",
            listed(&a.1.cells),
            listed(&b.1.cells)
        ));
    }
    Ok(())
}

fn refuse_empty_rows(path: &str, head: &Head, table: &Table, dialect: Dialect) -> Result<()> {
    let is_filler = |row: &Row| row.cells.len() > 1 && row.is_empty();
    let last = Table::parse(head.last_line.as_deref().unwrap_or_default(), true, dialect);
    let place = match table.rows.iter().find(|row| is_filler(row)) {
        Some(row) => format!("Line {}", row.line),
        None if last.rows.iter().any(is_filler) => "The last line".to_owned(),
        None => return Ok(()),
    };
    Err(usage!(
        "{place} of {path} is an empty row: separators and no values. Delete such rows, or set the \
         input option {KEEP_EMPTY_ROWS}=true to read each as a row of nulls."
    ))
}

/// Spark drops the commas from a decimal, and so can read 1,5 as 15.
fn refuse_decimal_commas(path: &str, top: &Row, body: &[Row], null: Option<&str>) -> Result<()> {
    for (index, name) in top.cells.iter().enumerate() {
        let cells = || body.iter().filter_map(|row| row.cells.get(index)).map(|cell| cell.trim());
        let Some(sample) = cells().find(|cell| cell.contains(',')) else { continue };
        if cells().all(|cell| cell.is_empty() || Some(cell) == null || is_number(cell)) {
            return Err(usage!(
                "Column '{name}' of {path} has numbers with commas, such as {sample}. Give a \
                 schema in which such columns are decimal(38,18), or string if they are text, and \
                 set the input option locale: de-DE for decimal commas, otherwise en-US."
            ));
        }
    }
    Ok(())
}

/// The positions of columns with a cell such as 00501, which inference would make 501.
pub fn zero_padded(tables: &[(&Head, Table)], has_header: bool) -> BTreeSet<usize> {
    let rows = tables.iter().flat_map(|(_, table)| table.rows.iter().skip(has_header.into()));
    let is_padded = |cell: &str| {
        let digits = cell.trim();
        digits.len() > 1 && digits.starts_with('0') && digits.bytes().all(|b| b.is_ascii_digit())
    };
    let cells = rows.flat_map(|row| row.cells.iter().enumerate());
    cells.filter(|(_, cell)| is_padded(cell)).map(|(index, _)| index).collect()
}

fn is_number(cell: &str) -> bool {
    let plain = cell.trim().replace([',', '.'], "");
    plain.contains(|c: char| c.is_ascii_digit()) && plain.parse::<f64>().is_ok()
}
