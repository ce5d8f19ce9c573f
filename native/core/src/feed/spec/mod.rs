//! Reading a spec on the driver, and refusing one that no row could fit.

pub mod advice;
mod axes;
pub mod constant;
mod fit;
mod kind;
mod read;

use arrow::datatypes::SchemaRef;

use self::kind::Kind;
use self::read::Scope;
use super::form::{Form, Part, row_shape};
use super::rows::column::fields_named;
use super::term::Term;
use crate::base::settings::Limits;
use crate::base::spec::{Expr, quoted, wrong_arguments};
use crate::base::tensor::{Layout, Port, Shape};
use crate::{Error, Result, usage};

/// How `expr` makes the tensors of `port`.
pub fn form(
    port: &Port,
    expr: &Expr,
    schema: &SchemaRef,
    preprocessor: Option<&str>,
    limits: &Limits,
) -> Result<Form> {
    let undecoded = |term: &Term| advice::for_undecoded(port, term, schema, preprocessor.is_some());
    let read = |expr: &Expr, row_shape: &Shape| -> Result<(Term, Kind)> {
        let term = Scope { schema, row_shape, dtype: port.dtype, preprocessor }.term(expr)?;
        refuse_quoted_columns(&term, schema)?;
        let kind =
            Kind::of(&term, schema, row_shape).map_err(|error| advised(error, undecoded(&term)))?;
        Ok((term, kind))
    };
    let (function, arguments) = match expr {
        Expr::Call(function, arguments) => (function.as_str(), arguments.as_slice()),
        Expr::Constant(_) => ("constant", &[][..]),
        _ => ("", &[][..]),
    };
    let part = part(function, arguments)?;
    let is_dense = matches!(port.layout, Layout::Dense(_));
    if !is_dense && (part.is_some() || ["constant", "unbatched"].contains(&function)) {
        return Err(usage!("{function}(...) is for a dense input; feed this one a list column."));
    }
    if let Expr::Constant(text) = expr {
        constant::tensor(text, port, limits)?;
        return Ok(Form::Constant(text.clone()));
    }
    if part.is_some() || !is_dense {
        let (term, kind) = match part {
            Some(_) => read(&arguments[0], &None)?,
            None => read(expr, &row_shape(port, true))?,
        };
        let advise = |error| advised(error, undecoded(&term));
        let depth = kind.check_entries(port, part).map_err(advise)?;
        return Ok(Form::Entries { term, depth, part });
    }
    let (expr, batched) = match (function, arguments) {
        ("unbatched", [inner]) => (inner, false),
        ("unbatched", _) => return Err(wrong_arguments("unbatched(column)")),
        _ => (expr, !fills_whole(port, read(expr, &row_shape(port, false)).ok())),
    };
    let declared = row_shape(port, batched);
    let (mut term, kind) = read(expr, &declared)?;
    axes::settle_joined(&mut term, &declared, schema)?;
    if let Err(error) = kind.check_dense(port.dtype, &declared) {
        let joined = advice::joined(port, schema).filter(|_| kind.is_number());
        let joined = joined.map(|spec| format!("For several columns, feed {spec}."));
        return Err(advised(error, undecoded(&term).or(joined)));
    }
    Ok(Form::Dense { term, batched })
}

/// Quotes around a name would give every row the same text, with no sign of the mistake.
fn refuse_quoted_columns(term: &Term, schema: &SchemaRef) -> Result<()> {
    for part in term.all() {
        if let Term::Literal(text) = part
            && !fields_named(schema.fields(), text).is_empty()
        {
            return Err(usage!(
                "In quotes, '{text}' is the same text in every row. For the column of that name, \
                 write {}; for the text, join it from two parts with concat.",
                quoted(text)
            ));
        }
    }
    Ok(())
}

fn advised(error: Error, advice: Option<String>) -> Error {
    match (error, advice) {
        (Error::Usage(reason), Some(advice)) => usage!("{reason} {}", advice.trim_end()),
        (error, _) => error,
    }
}

fn part(function: &str, arguments: &[Expr]) -> Result<Option<Part>> {
    let level = |level: &Expr| match level {
        Expr::Literal(level) => level.as_u64(),
        _ => None,
    };
    Ok(Some(match (function, arguments) {
        ("indices", [_]) => Part::Indices,
        ("values", [_]) => Part::Values,
        ("dense_shape", [_]) => Part::DenseShape,
        ("row_splits", [_]) => Part::RowSplits(0),
        ("row_splits", [_, stated]) => match level(stated) {
            Some(level) => Part::RowSplits(level as usize),
            None => return Err(wrong_arguments("row_splits(column, 1): a level, from 0")),
        },
        ("indices" | "values" | "dense_shape" | "row_splits", _) => {
            return Err(wrong_arguments(&format!("{function}(column)")));
        }
        _ => return Ok(None),
    }))
}

/// Whether an input has no batch axis for such rows: it has rank 0, or a fixed shape that one row
/// fills. A first size of 1 is read as a batch of one, which comes to the same.
fn fills_whole(port: &Port, row: Option<(Term, Kind)>) -> bool {
    let Some(sizes) = &port.shape else { return false };
    if sizes.is_empty() {
        return true;
    }
    let whole = row_shape(port, false).unwrap_or_default();
    let is_fixed = sizes.iter().all(Option::is_some) && sizes[0] != Some(1);
    is_fixed && row.is_some_and(|(_, kind)| kind.fills(&whole))
}
