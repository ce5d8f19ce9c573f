//! The first rows of a CSV file, parsed just far enough to see how it was saved.

use std::collections::HashMap;

/// How a file is written.
#[derive(Clone, Copy)]
pub struct Dialect<'a> {
    pub separator: &'a str,
    pub quote: char,
    pub escape: char,
    pub comment: Option<char>,
}

pub struct Row {
    /// The line on which it starts, from 1.
    pub line: usize,
    pub cells: Vec<String>,
}

impl Row {
    pub fn is_empty(&self) -> bool {
        self.cells.iter().all(|cell| cell.trim().is_empty())
    }
}

/// Rows without the blank lines and comments, which Spark skips too.
#[derive(Default)]
pub struct Table {
    pub rows: Vec<Row>,
    pub has_line_end_in_cell: bool,
    /// Whether the text ends inside quotes.
    pub has_open_quote: bool,
    /// Quotes that neither open nor close a cell, a sign of the wrong dialect.
    pub stray_quotes: usize,
}

impl Table {
    /// Unless `is_whole`, the text may stop inside its last row, which is then dropped.
    pub fn parse(text: &str, is_whole: bool, dialect: Dialect) -> Self {
        let (mut table, mut rest, mut line) = (Self::default(), text, 1);
        while !rest.is_empty() {
            let start = rest;
            let first_line = &rest[..rest.find(['\n', '\r']).unwrap_or(rest.len())];
            let is_comment = dialect.comment.is_some_and(|comment| rest.starts_with(comment));
            if is_comment || first_line.trim().is_empty() {
                rest = &rest[first_line.len()..];
            } else {
                let mut cells = vec![table.cell(&mut rest, dialect)];
                while let Some(after) = rest.strip_prefix(dialect.separator) {
                    rest = after;
                    cells.push(table.cell(&mut rest, dialect));
                }
                if is_whole || !rest.is_empty() {
                    table.rows.push(Row { line, cells });
                }
            }
            line += 1 + start[..start.len() - rest.len()].matches('\n').count();
            rest = rest.strip_prefix("\r\n").or(rest.get(1..)).unwrap_or_default();
        }
        table
    }

    /// Takes a cell from `rest`, up to a separator or a line end.
    fn cell(&mut self, rest: &mut &str, dialect: Dialect) -> String {
        let Dialect { separator, quote, escape, .. } = dialect;
        let is_end = |rest: &str| {
            rest.is_empty() || rest.starts_with(separator) || rest.starts_with(['\n', '\r'])
        };
        let (mut cell, mut chars) = (String::new(), rest.chars());
        let mut is_quoted = rest.starts_with(quote) && chars.next().is_some();
        while is_quoted || !is_end(chars.as_str()) {
            let Some(next) = chars.next() else { break };
            if is_quoted && next == escape && chars.as_str().starts_with([quote, escape]) {
                cell.extend(chars.next());
            } else if is_quoted && next == quote {
                is_quoted = false;
                self.stray_quotes += usize::from(!is_end(chars.as_str()));
            } else {
                self.has_line_end_in_cell |= matches!(next, '\n' | '\r');
                cell.push(next);
            }
        }
        self.has_open_quote = is_quoted;
        *rest = chars.as_str();
        cell
    }

    /// The number of cells that most rows have, and how many rows have it.
    pub fn usual_width(&self) -> (usize, usize) {
        let mut counts: HashMap<usize, usize> = HashMap::new();
        self.rows.iter().for_each(|row| *counts.entry(row.cells.len()).or_default() += 1);
        let first = self.rows.first().map(|row| row.cells.len());
        let rank = |(width, rows): &(usize, usize)| (*rows, Some(*width) == first, *width);
        counts.into_iter().max_by_key(rank).unwrap_or_default()
    }
}
