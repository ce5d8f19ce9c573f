//! Adding CSV parts to a folder that has some. Its readers go by position, under one header.

use super::SinkSpec;
use super::csv::{FORMULA_MARK, has_header, separator};
use crate::base::names::{listed, redact};
use crate::{Result, usage};

/// The job's columns, in the order of the file at `path`, whose text begins with `start`.
pub fn order(spec: &SinkSpec, path: &str, start: &str) -> Result<Vec<String>> {
    let (ours, theirs) = (&spec.columns, first_row(start, separator(&spec.options)?.into()));
    let named: Vec<&String> = theirs.iter().filter_map(|cell| column_named(ours, cell)).collect();
    let names_all = ours.len() == theirs.len() && ours.iter().all(|name| named.contains(&name));
    let (found, cure) = match (has_header(&spec.options)?, names_all) {
        (true, true) => return Ok(named.into_iter().cloned().collect()),
        (false, false) if ours.len() == theirs.len() => return Ok(ours.clone()),
        (false, true) => ("has a header".to_owned(), "Leave out the output option header=false"),
        (false, false) => (
            format!("has {} columns", theirs.len()),
            "Change keep, fetch or the output option sep to match",
        ),
        // Its first line may be data, which is not shown.
        (true, false) if named.is_empty() => (
            "starts with none of the job's columns".to_owned(),
            "Give the output options header and sep that it was written with",
        ),
        (true, false) => {
            (format!("has the columns {}", listed(&theirs)), "Change keep or fetch to match")
        }
    };
    Err(usage!(
        "{} {found}, and this job writes {}. The folder's readers would take values for those of \
         other columns, or lose rows. {cure}, or choose another folder.",
        redact(path),
        listed(ours)
    ))
}

/// As in Spark, case matters only where it has to.
fn column_named<'a>(columns: &'a [String], cell: &str) -> Option<&'a String> {
    let plain = cell.strip_prefix(FORMULA_MARK).unwrap_or(cell).to_lowercase();
    let exact = columns.iter().find(|name| *name == cell);
    exact.or_else(|| columns.iter().find(|name| name.to_lowercase() == plain))
}

fn first_row(text: &str, separator: char) -> Vec<String> {
    let (mut cells, mut cell, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut chars = text.chars().peekable();
    while let Some(next) = chars.next() {
        match next {
            '"' if is_quoted && chars.next_if_eq(&'"').is_some() => cell.push('"'),
            '"' if is_quoted || cell.is_empty() => is_quoted = !is_quoted,
            '\n' | '\r' if !is_quoted => break,
            _ if next == separator && !is_quoted => cells.push(std::mem::take(&mut cell)),
            _ => cell.push(next),
        }
    }
    cells.push(cell);
    cells
}
