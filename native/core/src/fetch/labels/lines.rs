//! Class names a line each: bare, or as a spreadsheet saves them, with or without their numbers.
//!
//! Names hold commas and quotes too, so a mark is syntax only if it encloses a name, or if every
//! line has it.

use super::file::by_number;
use super::printed::opens_with_text;

const DELIMITERS: [char; 3] = [',', ';', '\t'];
const AFTER_NUMBER: [&str; 5] = [",", ";", "\t", ": ", "|"];

/// The error ends a sentence about the file.
pub fn names(text: &str) -> Result<Vec<String>, String> {
    let mut lines: Vec<&str> = text.lines().map(str::trim).collect();
    // Empty columns, or the items of a list without its brackets, whose last needs no comma.
    let all_but_last = &lines[..lines.len().saturating_sub(1)];
    if all_but_last.iter().all(|line| line.ends_with(DELIMITERS)) {
        lines.iter_mut().for_each(|line| *line = line.trim_end_matches(DELIMITERS).trim_end());
    }
    if let Some(items) = lines.iter().map(|line| line.strip_prefix("- ")).collect() {
        lines = items;
    }
    if let Some(blank) = lines.iter().position(|line| ["", "\"\""].contains(line)) {
        return Err(format!("is blank at line {}, which may or may not be a class", blank + 1));
    }
    // In "stars: 0" and "stars: 1", the number is part of the name.
    let are_named = |all: &[(usize, &str)]| all.iter().any(|(_, cell)| *cell != all[0].1);
    if let Some((separator, numbered)) = numbered(&lines).filter(|(_, all)| are_named(all)) {
        let read = |((number, cell), line): ((_, &str), _)| {
            let has_columns = separator != ": " && cell.contains(separator);
            match unquoted(cell) {
                None if has_columns => Err(several_columns(line)),
                _ => Ok((number, name(cell, line)?)),
            }
        };
        return by_number(numbered.into_iter().zip(1..).map(read).collect::<Result<_, _>>()?);
    }
    let is_bare = |line: &&str| numbered(&[line]).is_none();
    let is_mostly_numbered = 2 * lines.iter().copied().filter(is_bare).count() < lines.len();
    if let Some(bare) = lines.iter().position(is_bare).filter(|_| is_mostly_numbered) {
        return Err(format!("has a header, or a name without a number, at line {}", bare + 1));
    }
    // Within a name, a comma has a space after it, or is part of a number.
    let has_columns = |line: &&str, mark: char| {
        let mut after = line.split(mark).skip(1).filter_map(|cell| cell.chars().next());
        unquoted(line).is_none() && after.any(char::is_alphabetic)
    };
    let is_table = |mark| lines.iter().all(|line| has_columns(line, mark));
    if lines.len() > 1 && DELIMITERS.into_iter().any(is_table) {
        return Err(several_columns(1));
    }
    lines.into_iter().zip(1..).map(|(cell, line)| name(cell, line)).collect()
}

/// The separator and each line's number and name, if every line has a number at the same end.
fn numbered<'a>(lines: &[&'a str]) -> Option<(&'static str, Vec<(usize, &'a str)>)> {
    let pair = |number: &str, cell: &'a str| {
        // Neither part of 1,000 is a class's number.
        let is_thousands = [number, cell].iter().any(|part| part.starts_with("00"))
            && cell.bytes().all(|byte| byte.is_ascii_digit());
        Some((number.trim().trim_matches('"').parse().ok().filter(|_| !is_thousands)?, cell.trim()))
    };
    AFTER_NUMBER.into_iter().find_map(|separator| {
        let first = |line: &&'a str| line.split_once(separator).and_then(|at| pair(at.0, at.1));
        let last = |line: &&'a str| line.rsplit_once(separator).and_then(|at| pair(at.1, at.0));
        let all: Option<Vec<_>> = lines.iter().map(first).collect();
        Some((separator, all.or_else(|| lines.iter().map(last).collect())?))
    })
}

fn name(cell: &str, line: usize) -> Result<String, String> {
    if let Some(name) = unquoted(cell) {
        return Ok(name);
    }
    let borders_quote = |mark: &char| {
        let beside = |quote| [format!("{quote}{mark}"), format!("{mark}{quote}")];
        ['"', '\''].into_iter().any(|quote| {
            let [closing, opening] = beside(quote);
            cell.starts_with(quote) && cell[1..].contains(&closing)
                || cell.ends_with(quote) && cell[..cell.len() - 1].contains(&opening)
        })
    };
    if cell.contains('\t') || DELIMITERS.iter().any(borders_quote) {
        return Err(several_columns(line));
    }
    if cell.len() > 1 && cell.starts_with('"') && !cell[1..].contains('"') {
        return Err(format!("does not close its quote at line {line}"));
    }
    let is_enclosed = |quote: &char| cell.starts_with(*quote) && cell.ends_with(*quote);
    if ['"', '\''].iter().any(is_enclosed) && cell.contains(char::is_alphanumeric) {
        return Err(format!("has quotes inside quotes at line {line}"));
    }
    if opens_with_text(cell) {
        return Err(format!("has part of a list or a dict at line {line}"));
    }
    Ok(cell.to_owned())
}

/// What the quotes around `cell` enclose. As in CSV, a doubled quote stands for itself.
fn unquoted(cell: &str) -> Option<String> {
    ["\"", "'"].into_iter().find_map(|quote| {
        let (inner, doubled) = (cell.strip_prefix(quote)?.strip_suffix(quote)?, quote.repeat(2));
        let is_one_cell = !inner.trim().is_empty() && !inner.replace(&doubled, "").contains(quote);
        is_one_cell.then(|| inner.trim().replace(&doubled, quote))
    })
}

fn several_columns(line: usize) -> String {
    format!("has several columns at line {line}")
}
