//! The columns whose nulls keep rows from being scored.

use arrow::array::RecordBatch;

use super::binding::Feed;
use super::form::Form;
use super::rows::column::ColumnPath;
use super::rows::lists::null_rows;
use super::term::{Step, Term};
use crate::Result;
use crate::base::faults::Faults;

/// Each such column of a batch, with how many rows that are not bad are null in it.
pub fn null_columns(
    feeds: &[Feed],
    batch: &RecordBatch,
    faults: &Faults,
) -> Result<Vec<(String, u64)>> {
    let mut paths = Vec::new();
    for feed in feeds {
        if let Form::Dense { term, .. } = &feed.form {
            add_needed(term, &mut paths);
        }
    }
    let mut counts = Vec::new();
    for path in paths {
        let column = path.read(batch)?;
        if column.logical_null_count() > 0 {
            let null = null_rows(&column).into_iter().enumerate();
            let count = null.filter(|(row, is_null)| *is_null && !faults.has(*row)).count();
            counts.extend((count > 0).then(|| (path.to_string(), count as u64)));
        }
    }
    Ok(counts)
}

fn add_needed<'a>(term: &'a Term, paths: &mut Vec<&'a ColumnPath>) {
    match term {
        Term::Column(path) if !paths.contains(&path) => paths.push(path),
        Term::Apply(Step::Coalesce(_), _) => {}
        _ => term.parts().into_iter().for_each(|part| add_needed(part, paths)),
    }
}
