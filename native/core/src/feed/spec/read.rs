//! Reads the functions of a spec as a term.

use arrow::datatypes::SchemaRef;
use serde_json::Value;

use super::axes;
use crate::base::batch::{FILE_COLUMN, OFFSET_COLUMN, RECORD_COLUMN};
use crate::base::names::unknown;
use crate::base::spec::{self, Expr, wrong_arguments};
use crate::base::tensor::{DType, Shape};
use crate::feed::image::preprocess::{self, Preprocessing};
use crate::feed::image::{Decoding, Edit, Image, order};
use crate::feed::rows::column::ColumnPath;
use crate::feed::term::{Joining, Step, Term, Text, TokenPart};
use crate::{Result, usage};

/// The functions that must be outermost, since they decide how a call is made.
const OUTERMOST: [&str; 6] =
    ["constant", "dense_shape", "indices", "row_splits", "unbatched", "values"];
#[rustfmt::skip]
const PER_ROW: [&str; 24] = [
    "bgr", "cast", "center_crop", "channels_first", "chunks", "coalesce", "concat", "decode_base64",
    "decode_image", "decode_raw", "example", "mask", "normalize", "pad", "preprocess", "resample",
    "reshape", "resize", "sparse", "stack", "tensor_proto", "token_types", "tokenize", "truncate",
];

/// What a spec is read against.
pub struct Scope<'a> {
    pub schema: &'a SchemaRef,
    /// The shape that the input declares for one row.
    pub row_shape: &'a Shape,
    pub dtype: DType,
    /// The text of the model's `preprocessor_config.json`.
    pub preprocessor: Option<&'a str>,
}

impl Scope<'_> {
    pub fn term(&self, expr: &Expr) -> Result<Term> {
        let (function, arguments) = match expr {
            Expr::Name(parts) => return ColumnPath::resolve(self.schema, parts).map(Term::Column),
            Expr::Call(function, arguments) => (function.as_str(), arguments.as_slice()),
            Expr::Literal(Value::String(text)) => return Ok(Term::Literal(text.clone())),
            _ => {
                return Err(usage!(
                    "Expected a column. For a fixed value, write constant(value); for a column \
                     whose name has spaces or looks like a value, put backticks around it."
                ));
            }
        };
        let term = self.call(function, arguments)?;
        axes::check_channels(&term)?;
        Ok(term)
    }

    /// A term that gives one string a row, whatever the input takes.
    fn text(&self, expr: &Expr) -> Result<Term> {
        Scope { row_shape: &Some(Vec::new()), dtype: DType::String, ..*self }.term(expr)
    }

    fn call(&self, function: &str, arguments: &[Expr]) -> Result<Term> {
        match function {
            "example" => self.example(arguments),
            "sparse" => self.sparse(arguments),
            "concat" if self.takes_one_text(arguments) => self.joined(Joining::Text, arguments),
            "concat" => self.joined(Joining::Flat, arguments),
            "stack" => self.joined(Joining::Stack, arguments),
            "cast" if arguments.len() == 1 => Ok(self.term(&arguments[0])?.cast()),
            "cast" => Err(wrong_arguments("cast(column): the type is the input's")),
            "decode_raw" => self.raw(arguments),
            "decode_base64" if arguments.len() == 1 => {
                Ok(Term::Base64(Box::new(self.text(&arguments[0])?)))
            }
            "decode_base64" => Err(wrong_arguments("decode_base64(column)")),
            "decode_image" => self.decoded(arguments),
            "preprocess" => self.preprocessed(arguments),
            "resize" | "resample" | "center_crop" | "bgr" => {
                order::check_input(self.row_shape, false)?;
                let edit = Edit::parse(function, &arguments[1..], self.row_shape)?;
                Ok(self.term(&arguments[0])?.edited(edit))
            }
            "channels_first" if arguments.len() == 1 => {
                order::check_input(self.row_shape, true)?;
                let of_image = Scope { row_shape: &order::channels_last(self.row_shape), ..*self };
                Ok(Term::Apply(Step::ChannelsFirst, Box::new(of_image.term(&arguments[0])?)))
            }
            "channels_first" => Err(wrong_arguments("channels_first(x)")),
            "tokenize" => self.tokens(arguments),
            "chunks" => self.chunks(arguments),
            "mask" => self.beside(TokenPart::Mask, "mask(column, 128)", arguments),
            "token_types" => self.beside(TokenPart::Types, "token_types(column, 128)", arguments),
            _ => {
                let step = self.step(function, &arguments[1..])?;
                let mut inner = self.term(&arguments[0])?;
                if inner.chunked().next().is_some() {
                    check_around_chunks(&step)?;
                }
                if let (Step::Truncate(_), Term::Tokens(text, _)) = (&step, &mut inner) {
                    text.is_truncated = true;
                }
                Ok(Term::Apply(step, Box::new(inner)))
            }
        }
    }

    /// Whether `concat` is to give one text, and not a list. An input of unknown rank could take
    /// either; there a literal part marks a text.
    fn takes_one_text(&self, parts: &[Expr]) -> bool {
        let has_literal = || parts.iter().any(|part| matches!(part, Expr::Literal(_)));
        let is_one = |sizes: &Vec<_>| sizes.iter().all(|size| *size == Some(1));
        self.dtype == DType::String && self.row_shape.as_ref().map_or_else(has_literal, is_one)
    }

    fn joined(&self, joining: Joining, arguments: &[Expr]) -> Result<Term> {
        let of_part = Scope { row_shape: &joining.part_shape(self.row_shape), ..*self };
        let parts = arguments.iter().map(|part| of_part.term(part)).collect::<Result<_>>()?;
        Ok(Term::Joined(parts, joining))
    }

    fn step(&self, function: &str, arguments: &[Expr]) -> Result<Step> {
        Ok(match (function, arguments) {
            ("reshape", sizes) => Step::Reshape(spec::sizes(sizes)?),
            ("normalize", arguments) => normalize(arguments)?,
            ("coalesce", [Expr::Literal(value)]) => Step::Coalesce(value.clone()),
            ("coalesce", _) => return Err(wrong_arguments("coalesce(column, 0): a literal")),
            ("pad", [Expr::Literal(value), length @ ..]) if !value.is_array() => Step::Pad {
                value: value.clone(),
                length: self.length("pad(column, 0, 128)", length)?,
            },
            ("pad", _) => return Err(wrong_arguments("pad(column, value, length)")),
            ("truncate", length) => Step::Truncate(self.length("truncate(column, 128)", length)?),
            ("tensor_proto", []) => Step::TensorProto,
            ("tensor_proto", _) => return Err(wrong_arguments("tensor_proto(column)")),
            _ if OUTERMOST.contains(&function) => {
                return Err(usage!("{function}(...) must be the outermost function of a feed."));
            }
            _ => return Err(unknown("feed function", function, PER_ROW.iter().chain(&OUTERMOST))),
        })
    }

    /// A stated length, or else the first size that the input declares for a row.
    fn length(&self, form: &str, stated: &[Expr]) -> Result<usize> {
        match stated {
            [] => {
                self.row_shape.as_ref().and_then(|sizes| *sizes.first()?).ok_or_else(|| {
                    usage!("The input declares no length, so state one, as in {form}.")
                })
            }
            [length] => length.as_count().ok_or_else(|| wrong_arguments(form)),
            _ => Err(wrong_arguments(form)),
        }
    }

    fn raw(&self, arguments: &[Expr]) -> Result<Term> {
        let is_number =
            |at: &DType| at.plain() == *at && ![DType::String, DType::Bool].contains(at);
        let types = || DType::ALL.into_iter().filter(is_number);
        let dtype = match arguments {
            [_] if is_number(&self.dtype) => self.dtype,
            [_, Expr::Literal(Value::String(name))] => {
                let found = types().find(|dtype| dtype.to_string() == *name);
                found.ok_or_else(|| unknown("type", name, types().map(|at| at.to_string())))?
            }
            _ => return Err(wrong_arguments("decode_raw(column, 'float32')")),
        };
        Ok(Term::Raw(Box::new(self.text(&arguments[0])?), dtype))
    }

    fn decoded(&self, arguments: &[Expr]) -> Result<Term> {
        order::check_input(self.row_shape, false)?;
        let decoding = Decoding::parse(&arguments[1..], self.row_shape, self.dtype)?;
        Ok(Term::Image(Box::new(self.text(&arguments[0])?), Box::new(Image::new(Some(decoding)))))
    }

    fn preprocessed(&self, arguments: &[Expr]) -> Result<Term> {
        let source = self.text(&arguments[0])?;
        let Preprocessing { image, scaling: [mean, std], puts_channels_first } =
            preprocess::read(&arguments[1..], self.preprocessor, self.row_shape)?;
        let pixels = Term::Image(Box::new(source), Box::new(image));
        let scaled = Term::Apply(Step::Normalize { mean, std }, Box::new(pixels));
        Ok(if puts_channels_first {
            Term::Apply(Step::ChannelsFirst, Box::new(scaled))
        } else {
            scaled
        })
    }

    fn tokens(&self, arguments: &[Expr]) -> Result<Term> {
        let (texts, stated) = match arguments {
            [texts @ .., last] if last.as_count().is_some() => (texts, last.as_count()),
            _ => (arguments, None),
        };
        let is_stray = |at: &Expr| matches!(at, Expr::Literal(value) if !value.is_string());
        if !(1..=2).contains(&texts.len()) || texts.iter().any(is_stray) {
            return Err(wrong_arguments(
                "tokenize(column) or tokenize(a, b), and then the longest length if need be",
            ));
        }
        Ok(Term::Tokens(Box::new(self.to_tokenize(texts, stated)?), TokenPart::Ids))
    }

    fn chunks(&self, arguments: &[Expr]) -> Result<Term> {
        let (source, length, overlap) = match arguments {
            [Expr::Name(_) | Expr::Call(..), length, Expr::Literal(overlap)] => {
                (&arguments[..1], length.as_count(), overlap.as_u64())
            }
            _ => (arguments, None, None),
        };
        let (Some(_), Some(overlap)) = (length, overlap) else {
            return Err(wrong_arguments(
                "chunks(column, 256, 32): a text, the tokens of a window, and how many of them \
                 neighbours share",
            ));
        };
        let text = Text { overlap: Some(overlap as usize), ..self.to_tokenize(source, length)? };
        let is_added = |term: &Term| matches!(term, Term::Joined(..) | Term::Literal(_));
        if text.after_prefix().1.all().into_iter().any(is_added) {
            return Err(usage!(
                "chunks divides one column, and repeats only a quoted text before it, as in \
                 concat('passage: ', column). Join anything else into one column with Spark first."
            ));
        }
        Ok(Term::Tokens(Box::new(text), TokenPart::Ids))
    }

    /// One text or a pair, with the longest length if that is stated.
    fn to_tokenize(&self, texts: &[Expr], stated: Option<usize>) -> Result<Text> {
        let declared = if let Some(&[length]) = self.row_shape.as_deref() { length } else { None };
        if let Some(length) = declared.filter(|length| stated > Some(*length)) {
            return Err(usage!("The input takes at most {length} tokens."));
        }
        let (first, second) = (self.text(&texts[0])?, texts.get(1).map(|text| self.text(text)));
        let written = texts.iter().map(Expr::to_string).collect::<Vec<_>>().join(", ");
        let second = second.transpose()?;
        Ok(Text { first, second, written, stated, declared, is_truncated: false, overlap: None })
    }

    /// The mask or the token types of a list, with zeros up to a stated or a declared length.
    fn beside(&self, part: TokenPart, form: &str, arguments: &[Expr]) -> Result<Term> {
        let (list, stated) = (self.term(&arguments[0])?, &arguments[1..]);
        let fill = Step::Fill((part == TokenPart::Mask).into());
        let term = list.with_part(part).unwrap_or(Term::Apply(fill, Box::new(list)));
        let length = match self.length(form, stated) {
            // Tokens are filled up as their ids are.
            _ if stated.is_empty() && matches!(term, Term::Tokens(..)) => return Ok(term),
            Err(_) if stated.is_empty() => return Ok(term),
            length => length?,
        };
        Ok(Term::Apply(Step::Pad { value: 0.into(), length }, Box::new(term)))
    }

    fn sparse(&self, arguments: &[Expr]) -> Result<Term> {
        const FORM: &str = "sparse(indices, values, 1000)";
        let [indices, values, size @ ..] = arguments else { return Err(wrong_arguments(FORM)) };
        let size = match size {
            // A hashed feature space may be larger than any list.
            [Expr::Literal(size)] => size.as_i64().filter(|size| *size > 0).map(|n| n as usize),
            other => Some(self.length(FORM, other)?),
        };
        Ok(Term::Sparse {
            indices: Box::new(self.term(indices)?),
            values: Box::new(self.term(values)?),
            size: size.ok_or_else(|| wrong_arguments(FORM))?,
        })
    }

    fn example(&self, arguments: &[Expr]) -> Result<Term> {
        let mut columns: Vec<ColumnPath> = Vec::new();
        for argument in arguments {
            match argument {
                Expr::Name(parts) => columns.push(ColumnPath::resolve(self.schema, parts)?),
                Expr::Star => {
                    for name in self.schema.fields().iter().map(|field| field.name()) {
                        if ![FILE_COLUMN, OFFSET_COLUMN, RECORD_COLUMN].contains(&name.as_str()) {
                            columns.push(ColumnPath::resolve(
                                self.schema,
                                std::slice::from_ref(name),
                            )?);
                        }
                    }
                }
                _ => return Err(wrong_arguments("example(a, b) or example(*): columns")),
            }
        }
        for (index, column) in columns.iter().enumerate() {
            if columns[..index].iter().any(|other| other.leaf() == column.leaf()) {
                return Err(usage!("The feature '{}' is given twice.", column.leaf()));
            }
        }
        let has_star = arguments.iter().any(|argument| matches!(argument, Expr::Star));
        Ok(Term::Example { columns, has_star })
    }
}

/// Refuses a step that would not do what it says, since it sees windows and not texts.
fn check_around_chunks(step: &Step) -> Result<()> {
    match step {
        Step::Truncate(_) => {
            Err(usage!("truncate would cut every window; give chunks that length instead."))
        }
        Step::Coalesce(_) => Err(usage!(
            "A null text has no windows; write chunks(coalesce(column, ''), ...) instead."
        )),
        _ => Ok(()),
    }
}

fn normalize(arguments: &[Expr]) -> Result<Step> {
    let numbers = |argument: &Expr| match argument {
        Expr::Literal(Value::Array(list)) if !list.is_empty() => {
            list.iter().map(Value::as_f64).collect::<Option<Vec<f64>>>()
        }
        Expr::Literal(value) => value.as_f64().map(|number| vec![number]),
        _ => None,
    };
    let numbers: Option<Vec<_>> = arguments.iter().map(numbers).collect();
    let Some([mean, std]) = numbers.as_deref() else {
        return Err(wrong_arguments("normalize(column, mean, std): each a number or a list"));
    };
    let channels = mean.len().max(std.len());
    if ![1, channels].contains(&mean.len().min(std.len())) {
        return Err(usage!("normalize has {} means and {} stds.", mean.len(), std.len()));
    }
    if std.contains(&0.0) {
        return Err(usage!("normalize cannot divide by a std of 0."));
    }
    let spread = |list: &[f64]| list.iter().copied().cycle().take(channels).collect();
    Ok(Step::Normalize { mean: spread(mean), std: spread(std) })
}
