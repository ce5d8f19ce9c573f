//! What a feed computes for each row.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::image::{Edit, Image};
use super::rows::column::ColumnPath;
use crate::base::tensor::{DType, Shape};

/// A value for each row.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Term {
    Column(ColumnPath),
    /// The same text in every row.
    Literal(String),
    Example {
        columns: Vec<ColumnPath>,
        has_star: bool,
    },
    Sparse {
        indices: Box<Term>,
        values: Box<Term>,
        size: usize,
    },
    Joined(Vec<Term>, Joining),
    Base64(Box<Term>),
    Image(Box<Term>, Box<Image>),
    Tokens(Box<Text>, TokenPart),
    Raw(Box<Term>, DType),
    Apply(Step, Box<Term>),
}

/// A function from a row to a row.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Step {
    Reshape(Vec<Option<usize>>),
    Normalize {
        mean: Vec<f64>,
        std: Vec<f64>,
    },
    Coalesce(Value),
    Pad {
        value: Value,
        length: usize,
    },
    Truncate(usize),
    /// That value in place of each item.
    Fill(i32),
    Cast,
    TensorProto,
    ChannelsFirst,
}

/// How the parts of a row are put together.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Joining {
    /// One after the other, as a flat row.
    Flat,
    /// As a flat row in which each part is one item of the input's first axis, so all must be alike.
    Items,
    /// Side by side, along a new last axis.
    Stack,
    /// Texts, as one text.
    Text,
}

impl Joining {
    /// The shape that the input declares for one part.
    pub fn part_shape(self, declared: &Shape) -> Shape {
        match self {
            Self::Flat | Self::Items => None,
            Self::Stack => Some(declared.as_deref()?.split_last()?.1.to_vec()),
            Self::Text => Some(Vec::new()),
        }
    }
}

/// A text or a pair of them in each row.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Text {
    pub first: Term,
    pub second: Option<Term>,
    /// The two, as a spec would spell them.
    pub written: String,
    /// The longest length, if the spec states it.
    pub stated: Option<usize>,
    /// The length of the input, if that is fixed.
    pub declared: Option<usize>,
    /// Whether a `truncate` around it keeps only the first tokens.
    pub is_truncated: bool,
    /// For `chunks`, the tokens that neighbouring windows share.
    pub overlap: Option<usize>,
}

impl Text {
    /// The quoted texts that `concat` puts before the last part of the first text, and that part.
    pub fn after_prefix(&self) -> (Option<String>, &Term) {
        let Term::Joined(parts, _) = &self.first else { return (None, &self.first) };
        let Some((last, before)) = parts.split_last() else { return (None, &self.first) };
        let quoted = before.iter().map(|part| match part {
            Term::Literal(text) => Some(text.as_str()),
            _ => None,
        });
        match quoted.collect() {
            Some(prefix) => ((!before.is_empty()).then_some(prefix), last),
            None => (None, &self.first),
        }
    }
}

/// What a feed takes of each token.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum TokenPart {
    Ids,
    Mask,
    Types,
}

impl Term {
    /// Whether every value of it is a `uint8`.
    pub fn gives_bytes(&self) -> bool {
        match self {
            Self::Raw(_, dtype) => *dtype == DType::UInt8,
            Self::Image(source, image) => {
                image.keeps_bytes() && (image.decoding.is_some() || source.gives_bytes())
            }
            Self::Apply(Step::Reshape(_), inner) => inner.gives_bytes(),
            _ => false,
        }
    }

    /// The term inside `cast(...)`.
    pub fn cast(self) -> Self {
        match self {
            Self::Joined(parts, how) => {
                Self::Joined(parts.into_iter().map(Self::cast).collect(), how)
            }
            Self::Tokens(..) => self,
            Self::Apply(step @ Step::ChannelsFirst, inner) => {
                Self::Apply(step, Box::new(inner.cast()))
            }
            Self::Image(source, mut image) => {
                image.is_cast = image.decoding.is_some();
                Self::Apply(Step::Cast, Box::new(Self::Image(source, image)))
            }
            _ => Self::Apply(Step::Cast, Box::new(self)),
        }
    }

    /// Its image, after one more edit.
    pub fn edited(self, edit: Edit) -> Self {
        let (source, mut image) = match self {
            Self::Image(source, image) => (source, image),
            source => (Box::new(source), Box::new(Image::new(None))),
        };
        image.edits.push(edit);
        Self::Image(source, image)
    }

    /// The mask or the types that match these token ids, if that is what they are.
    pub fn with_part(&self, part: TokenPart) -> Option<Self> {
        let (step, inner) = match self {
            Self::Tokens(text, TokenPart::Ids) => return Some(Self::Tokens(text.clone(), part)),
            Self::Apply(step, inner) => (step, inner.with_part(part)?),
            _ => return None,
        };
        let step = match step {
            Step::Pad { length, .. } => Step::Pad { value: 0.into(), length: *length },
            Step::Coalesce(Value::Array(ids)) => {
                Step::Coalesce(vec![i32::from(part == TokenPart::Mask); ids.len()].into())
            }
            Step::Truncate(_) | Step::Reshape(_) | Step::Cast => step.clone(),
            _ => return None,
        };
        Some(Self::Apply(step, Box::new(inner)))
    }

    /// The terms that it is computed from.
    pub fn parts(&self) -> Vec<&Self> {
        match self {
            Self::Column(_) | Self::Literal(_) | Self::Example { .. } => Vec::new(),
            Self::Sparse { indices, values, .. } => vec![indices, values],
            Self::Joined(parts, _) => parts.iter().collect(),
            Self::Tokens(text, _) => [&text.first].into_iter().chain(&text.second).collect(),
            Self::Base64(inner)
            | Self::Image(inner, _)
            | Self::Raw(inner, _)
            | Self::Apply(_, inner) => vec![inner],
        }
    }

    /// Itself, and every term within it.
    pub fn all(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.parts().into_iter().flat_map(Self::all)).collect()
    }

    /// The texts within it that are divided into windows.
    pub fn chunked(&self) -> impl Iterator<Item = &Text> {
        self.all().into_iter().filter_map(|term| match term {
            Self::Tokens(text, _) if text.overlap.is_some() => Some(&**text),
            _ => None,
        })
    }

    /// The first column that it reads.
    pub fn column_name(&self) -> String {
        let mut first = None;
        self.each_column(false, &mut |path, _| first = first.or(Some(path)));
        first.map(ColumnPath::to_string).unwrap_or_default()
    }

    /// Visits each column that is read, saying whether it is read as a list of any length.
    pub fn each_column<'a>(&'a self, as_list: bool, visit: &mut impl FnMut(&'a ColumnPath, bool)) {
        match self {
            Self::Column(column) => visit(column, as_list),
            Self::Example { columns, .. } => columns.iter().for_each(|column| visit(column, true)),
            Self::Sparse { indices, values, .. } => {
                indices.each_column(true, visit);
                values.each_column(true, visit);
            }
            Self::Joined(parts, Joining::Stack) => {
                parts.iter().for_each(|part| part.each_column(true, visit));
            }
            Self::Literal(_)
            | Self::Joined(..)
            | Self::Base64(_)
            | Self::Image(..)
            | Self::Tokens(..)
            | Self::Raw(..) => {
                self.parts().into_iter().for_each(|part| part.each_column(false, visit));
            }
            Self::Apply(step, inner) => match step {
                Step::Pad { .. } | Step::Truncate(_) | Step::Fill(_) => {
                    inner.each_column(true, visit)
                }
                Step::Coalesce(_) | Step::TensorProto | Step::ChannelsFirst => {
                    inner.each_column(false, visit)
                }
                Step::Reshape(_) | Step::Normalize { .. } | Step::Cast => {
                    inner.each_column(as_list, visit)
                }
            },
        }
    }
}
