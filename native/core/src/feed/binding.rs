//! One input of the model, bound to its spec.

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::form::{Form, Part, row_shape};
use super::rows::column::fields_named;
use super::spec::form;
use super::term::{Step, Term, Text, TokenPart};
use crate::base::settings::Limits;
use crate::base::spec::{self, Expr};
use crate::base::tensor::{DType, Layout, Port, show_shape};
use crate::base::widening::Widening;
use crate::model::Tokenizer;
use crate::{Error, Result, usage};

/// The names of token ids, their mask and their types in Hugging Face, KerasHub and TensorFlow Hub.
const TOKEN_INPUTS: [[&str; 3]; 3] = [
    ["input_ids", "attention_mask", "token_type_ids"],
    ["token_ids", "padding_mask", "segment_ids"],
    ["input_word_ids", "input_mask", "input_type_ids"],
];

/// An input of the model, and how its tensors are made.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Feed {
    /// The input.
    pub port: Port,
    /// The spec, as it was written.
    pub spec: String,
    pub(super) form: Form,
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

    /// The feed of the bytes that its floats are made from, and how, if it gives such pixels.
    pub fn as_bytes(&self) -> Option<(Self, Widening)> {
        let Form::Dense { term, batched: true } = &self.form else { return None };
        let sizes = self.port.shape.as_ref().filter(|_| self.port.dtype == DType::Float32)?;
        let (term, puts_channels_first) = match term {
            Term::Apply(Step::ChannelsFirst, inner) if sizes.len() == 4 => (&**inner, true),
            other => (other, false),
        };
        let (term, mean, std) = match term {
            Term::Apply(Step::Normalize { mean, std }, inner) => {
                (&**inner, mean.clone(), std.clone())
            }
            other => (other, vec![0.0], vec![1.0]),
        };
        let widening = Widening { mean, std, puts_channels_first };
        let shape = widening.shape_of_bytes(&self.port.shape);
        let channels = *shape.as_ref()?.last()?;
        let fits = widening.mean.len() == 1 || channels == Some(widening.mean.len());
        let port = Port { dtype: DType::UInt8, shape, ..self.port.clone() };
        let form = Form::Dense { term: term.clone(), batched: true };
        (fits && term.gives_bytes())
            .then(|| (Self { port, spec: self.spec.clone(), form }, widening))
    }

    /// Refuses a longest length that leaves no room for text.
    pub fn check_lengths(&self, tokenizer: &Tokenizer) -> Result<()> {
        for text in self.texts() {
            let second = text.second.as_ref().map(|_| "");
            let fits = match text.overlap {
                Some(_) => text.windowing(tokenizer).map(drop),
                None => tokenizer.encode("", second, text.length(tokenizer)).map(drop),
            };
            fits.map_err(|reason| usage!("Cannot feed {}: {reason}.", self.spec))?;
        }
        Ok(())
    }

    /// Whether it needs the model's tokenizer.
    pub fn tokenizes(&self) -> bool {
        self.texts().next().is_some()
    }

    /// Whether it gives the windows of a text.
    pub fn has_chunks(&self) -> bool {
        self.chunked().next().is_some()
    }

    pub(super) fn chunked(&self) -> impl Iterator<Item = &Text> {
        self.term().into_iter().flat_map(Term::chunked)
    }

    /// What the reason starts with, where a row does not fit it.
    pub(super) fn context(&self) -> String {
        format!("feeding {} to '{}'", self.spec, self.port.key)
    }

    /// Whether it asks for every column, whichever those are.
    pub fn has_star(&self) -> bool {
        self.terms().any(|term| matches!(term, Term::Example { has_star: true, .. }))
    }

    /// The settings that its `preprocess` obeys, as JSON that does not depend on the file's layout.
    pub fn preprocessor(&self) -> Option<&str> {
        self.terms().find_map(|term| match term {
            Term::Image(_, image) => image.preprocessor.as_deref(),
            _ => None,
        })
    }

    /// Whether it decodes or changes images.
    pub fn has_images(&self) -> bool {
        self.terms().any(|term| matches!(term, Term::Image(..)))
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

    pub(super) fn terms(&self) -> impl Iterator<Item = &Term> {
        self.term().into_iter().flat_map(Term::all)
    }

    pub(super) fn term(&self) -> Option<&Term> {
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
