//! Arrow columns to the tensors of a call.
//!
//! [`Feed::new`] reads and checks a spec on the driver. In a task, [`Fed::new`] computes every feed
//! for a whole batch, and [`Fed::tensors`] then cuts out the rows of each call.

mod advice;
mod cast;
mod check;
mod column;
mod concat;
mod constant;
mod decode_base64;
mod dense;
mod entries;
mod evaluate;
mod fed;
mod image;
pub mod literal;
mod measure;
mod nulls;
mod numbers;
mod padding;
mod rebuild;
mod slices;
mod sparse;
mod steps;
mod term;
mod text;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

pub use self::advice::guess;
use self::check::Kind;
pub use self::column::{fields_named, find_field};
pub use self::fed::{Fed, tensor_names};
pub use self::nulls::null_columns;
pub use self::slices::slices;
use self::term::{Scope, Step, Term};
use self::text::{Text, TokenPart};
use crate::base::settings::Limits;
use crate::base::spec::{self, Expr, wrong_arguments};
use crate::base::tensor::{DType, Layout, Port, Shape, show_shape};
use crate::model::Tokenizer;
use crate::{Error, Result, usage};

/// The names of token ids, their mask and their types in Hugging Face, KerasHub and TensorFlow Hub.
const TOKEN_INPUTS: [[&str; 3]; 3] = [
    ["input_ids", "attention_mask", "token_type_ids"],
    ["token_ids", "padding_mask", "segment_ids"],
    ["input_word_ids", "input_mask", "input_type_ids"],
];

/// What feeds need of the process that computes them.
pub struct Tools<'a> {
    /// The limits in force.
    pub limits: Limits,
    /// The model's, if a feed tokenizes.
    pub tokenizer: Option<&'a Tokenizer>,
}

impl Tools<'_> {
    fn tokenizer(&self) -> Result<&Tokenizer> {
        self.tokenizer.ok_or_else(|| Error::Failed("No tokenizer is loaded.".to_owned()))
    }
}

/// An input of the model, and how its tensors are made.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Feed {
    /// The input.
    pub port: Port,
    /// The spec, as it was written.
    pub spec: String,
    form: Form,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
enum Form {
    Constant(String),
    /// With `batched`, rows are stacked along the first axis; without, one row is the whole tensor.
    Dense {
        term: Term,
        batched: bool,
    },
    /// A sparse or ragged input, or one part of it, from rows that nest `depth` deep.
    Entries {
        term: Term,
        depth: usize,
        part: Option<Part>,
    },
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
enum Part {
    Indices,
    Values,
    DenseShape,
    RowSplits(usize),
}

impl Feed {
    /// Reads `spec`, and refuses it if no row of `schema` could fit `port`.
    pub fn new(
        port: Port,
        spec: &str,
        schema: &SchemaRef,
        preprocessor: Option<&str>,
        limits: &Limits,
    ) -> Result<Self> {
        let expr = match fields_named(schema.fields(), spec)[..] {
            [] => spec::parse(spec, limits),
            _ => Ok(Expr::Name(vec![spec.to_owned()])),
        };
        match expr.and_then(|expr| form(&port, &expr, schema, preprocessor, limits)) {
            Ok(form) => Ok(Self { port, spec: spec.to_owned(), form }),
            Err(Error::Usage(reason)) => Err(usage!(
                "Cannot feed {spec} to the input '{}' ({} {}). {reason}",
                port.key,
                port.dtype,
                show_shape(&port.shape)
            )),
            Err(other) => Err(other),
        }
    }

    /// The feed for `port`, if its name makes it the mask or the types of this feed's tokens.
    pub fn companion(&self, port: &Port) -> Option<Self> {
        let Form::Dense { term, batched } = &self.form else { return None };
        let prefix = TOKEN_INPUTS.iter().find_map(|names| self.port.key.strip_suffix(names[0]))?;
        let name = port.key.strip_prefix(prefix)?;
        let is_named = |column: usize| TOKEN_INPUTS.iter().any(|names| names[column] == name);
        let (function, part) = match port.layout {
            Layout::Dense(_) if port.dtype == DType::String => return None,
            Layout::Dense(_) if is_named(1) => ("mask", TokenPart::Mask),
            Layout::Dense(_) if is_named(2) => ("token_types", TokenPart::Types),
            _ => return None,
        };
        let form = Form::Dense { term: term.with_part(part)?, batched: *batched };
        Some(Self { port: port.clone(), spec: format!("{function}({})", self.spec), form })
    }

    /// Refuses a longest length that leaves no room for text.
    pub fn check_lengths(&self, tokenizer: &Tokenizer) -> Result<()> {
        for text in self.texts() {
            let second = text.second.as_ref().map(|_| "");
            let tokens = tokenizer.encode("", second, text.length(tokenizer));
            tokens.map_err(|reason| usage!("Cannot feed {}: {reason}.", self.spec))?;
        }
        Ok(())
    }

    /// Whether it needs the model's tokenizer.
    pub fn tokenizes(&self) -> bool {
        self.texts().next().is_some()
    }

    /// Whether it asks for every column, whichever those are.
    pub fn has_star(&self) -> bool {
        self.terms().any(|term| matches!(term, Term::Example { has_star: true, .. }))
    }

    /// The settings that its `preprocess` obeys, as JSON that does not depend on the file's layout.
    pub fn preprocessor(&self) -> Option<&str> {
        self.terms().find_map(|term| match term {
            Term::Image(image) => image.preprocessor.as_deref(),
            _ => None,
        })
    }

    /// Whether it decodes or changes images.
    pub fn has_images(&self) -> bool {
        self.terms().any(|term| matches!(term, Term::Image(_)))
    }

    /// Whether it may fill up its rows to a fixed length.
    pub fn pads(&self) -> bool {
        self.texts().any(|text| text.declared.is_some())
            || self.terms().any(|term| matches!(term, Term::Apply(Step::Pad { .. }, _)))
    }

    fn texts(&self) -> impl Iterator<Item = &Text> {
        self.terms()
            .filter_map(|at| if let Term::Tokens(text, _) = at { Some(&**text) } else { None })
    }

    fn terms(&self) -> impl Iterator<Item = &Term> {
        self.term().into_iter().flat_map(Term::all)
    }

    fn term(&self) -> Option<&Term> {
        match &self.form {
            Form::Constant(_) => None,
            Form::Dense { term, .. } | Form::Entries { term, .. } => Some(term),
        }
    }

    /// The columns that it reads, each with whether a list of any length would do.
    pub fn columns(&self) -> Vec<(&str, bool)> {
        let as_list = match &self.form {
            Form::Dense { batched, .. } => {
                row_shape(&self.port, *batched).is_some_and(|sizes| sizes.contains(&None))
            }
            _ => true,
        };
        let mut columns = Vec::new();
        if let Some(term) = self.term() {
            term.each_column(as_list, &mut |path, as_list| columns.push((path.column(), as_list)));
        }
        columns
    }

    /// Whether it is the same for every row.
    pub fn is_constant(&self) -> bool {
        self.term().is_none()
    }

    /// Whether one row is the whole tensor, so that a call holds one row.
    pub fn is_unbatched(&self) -> bool {
        matches!(self.form, Form::Dense { batched: false, .. })
    }

    /// Whether it makes one dense tensor, whose first axis is the rows.
    pub fn stacks_rows(&self) -> bool {
        matches!(self.form, Form::Dense { batched: true, .. })
    }

    /// The size of its batch axis, if that is fixed.
    pub fn fixed_batch(&self) -> Option<usize> {
        match self.form {
            Form::Dense { batched: true, .. } | Form::Entries { part: None, .. } => {
                *self.port.shape.as_ref()?.first()?
            }
            Form::Entries { part: Some(Part::RowSplits(0)), .. } => {
                (*self.port.shape.as_ref()?.first()?)?.checked_sub(1)
            }
            _ => None,
        }
    }
}

/// Refuses a job whose rows would all get the same result, since its feeds hold only quoted texts.
pub fn refuse_only_literals(feeds: &[Feed]) -> Result<()> {
    let has_literal = |feed: &&Feed| feed.terms().any(|term| matches!(term, Term::Literal(_)));
    match feeds.iter().find(has_literal) {
        Some(feed) if feeds.iter().all(|feed| feed.columns().is_empty()) => Err(usage!(
            "No feed reads a column: in {}, quotes make a text. For a column whose name has \
             spaces, put backticks around it.",
            feed.spec
        )),
        _ => Ok(()),
    }
}

/// The shape that an input declares for one row; a complex number is a last axis of two.
fn row_shape(port: &Port, batched: bool) -> Shape {
    let sizes = port.shape.as_ref()?.iter().copied().skip(batched.into());
    Some(sizes.chain(port.dtype.is_complex().then_some(Some(2))).collect())
}

fn form(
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
    concat::settle_axes(&mut term, &declared, schema)?;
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
                spec::quoted(text)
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
