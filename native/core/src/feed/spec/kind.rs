//! What the types alone say of a term's rows.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use serde_json::Value;

use crate::base::schema::{describe, is_vector};
use crate::base::shape;
use crate::base::spec::NON_FINITE;
use crate::base::tensor::{Shape, show_shape};
use crate::codec::example;
use crate::feed::image::{Image, is_spark_image, order};
use crate::feed::rows::column::features;
use crate::feed::rows::literal;
use crate::feed::term::{Joining, Step, Term};
use crate::{Error, Result, usage};

#[derive(Clone, Copy, PartialEq)]
pub enum Values {
    Numbers,
    Strings,
    /// Not known before the rows are read.
    Any,
}

/// What every row of a term is.
pub struct Kind {
    pub values: Values,
    pub shape: Shape,
    pub is_sparse: bool,
}

impl Kind {
    pub fn of(term: &Term, schema: &SchemaRef, declared: &Shape) -> Result<Self> {
        let no_rows = || RecordBatch::new_empty(schema.clone());
        match term {
            Term::Column(path) => {
                let data_type = path.data_type(schema)?;
                if is_spark_image(&data_type) {
                    return Err(usage!("'{path}' holds Spark's images, which must be decoded."));
                }
                Self::of_type(&data_type).ok_or_else(|| {
                    usage!(
                        "'{path}' is {}; expected numbers, booleans, strings, binary, vectors or \
                         arrays. Cast it, or name a field of a struct as column.field.",
                        describe(&data_type)
                    )
                })
            }
            Term::Example { columns, .. } => {
                let features = features(columns, &no_rows())?;
                features
                    .schema_ref()
                    .fields()
                    .iter()
                    .try_for_each(|field| example::check(field))?;
                Ok(Self::new(Values::Strings, Some(vec![])))
            }
            Term::Sparse { indices, values, size } => {
                let [indices, values] = [indices, values].map(|t| Self::of(t, schema, &None));
                let (indices, values) = (indices?, values?);
                if indices.values == Values::Strings || indices.rank().max(values.rank()) > 1 {
                    return Err(usage!("sparse takes a flat list of integers, and one of values."));
                }
                Ok(Self { values: values.values, shape: Some(vec![Some(*size)]), is_sparse: true })
            }
            Term::Literal(_) => Ok(Self::new(Values::Strings, Some(vec![]))),
            Term::Joined(_, Joining::Text) | Term::Base64(_) => {
                let name = if matches!(term, Term::Base64(_)) { "decode_base64" } else { "concat" };
                term.parts().into_iter().try_for_each(|part| expect_string(name, part, schema))?;
                Ok(Self::new(Values::Strings, Some(vec![])))
            }
            Term::Joined(parts, joining) => Self::of_joined(parts, *joining, schema, declared),
            Term::Image(source, image) => Self::of_image(source, image, schema, declared),
            Term::Tokens(..) | Term::Raw(..) => {
                let name = match term {
                    Term::Tokens(text, _) if text.overlap.is_some() => "chunks",
                    Term::Tokens(..) => "tokenize",
                    _ => "decode_raw",
                };
                term.parts().into_iter().try_for_each(|part| expect_string(name, part, schema))?;
                Ok(Self::new(Values::Numbers, Some(vec![None])))
            }
            Term::Apply(step @ Step::ChannelsFirst, inner) => {
                Self::of(inner, schema, &order::channels_last(declared))?.after(step, declared)
            }
            Term::Apply(step, inner) => Self::of(inner, schema, declared)?.after(step, declared),
        }
    }

    fn of_joined(
        parts: &[Term],
        joining: Joining,
        schema: &SchemaRef,
        declared: &Shape,
    ) -> Result<Self> {
        let function = if joining == Joining::Stack { "stack" } else { "concat" };
        let of_part = |part| Self::of(part, schema, &joining.part_shape(declared));
        let kinds = parts.iter().map(of_part).collect::<Result<Vec<_>>>()?;
        let first = |values| kinds.iter().position(|kind| kind.values == values);
        let values = match (first(Values::Strings), first(Values::Numbers)) {
            (Some(text), Some(_)) => {
                return Err(match &parts[text] {
                    Term::Literal(text) => usage!(
                        "{function} cannot join the quoted text '{text}' and numbers. Put \
                         backticks around a column's name, not quotes."
                    ),
                    part => usage!(
                        "{function} cannot join strings and numbers: '{}' holds strings.",
                        part.column_name()
                    ),
                });
            }
            (Some(_), None) => Values::Strings,
            (None, Some(_)) => Values::Numbers,
            (None, None) => Values::Any,
        };
        if joining != Joining::Stack {
            let length = kinds.iter().try_fold(0_usize, |sum, kind| {
                let known = kind.shape.as_ref().filter(|sizes| !sizes.contains(&None))?;
                Some(sum.saturating_add(shape::known_elements(known)))
            });
            return Ok(Self::new(values, Some(vec![length])));
        }
        let mut shapes =
            parts.iter().zip(&kinds).filter_map(|(at, of)| Some((at, of.shape.clone()?)));
        let Some((part, sizes)) = shapes.next() else { return Ok(Self::new(values, None)) };
        if let Some((other, _)) = shapes.find(|(_, other)| other.len() != sizes.len()) {
            return Err(usage!(
                "stack takes arrays of one shape, but '{}' and '{}' are not nested alike. Repeat a \
                 single value with Spark's array_repeat.",
                part.column_name(),
                other.column_name()
            ));
        }
        Ok(Self::new(values, Some([sizes, vec![Some(parts.len())]].concat())))
    }

    fn of_image(
        source: &Term,
        image: &Image,
        schema: &SchemaRef,
        declared: &Shape,
    ) -> Result<Self> {
        let (mut channels, is_encoded) =
            (image.decoding.and_then(|how| how.channels), image.decoding.is_some());
        match source {
            Term::Column(path) if is_encoded && is_spark_image(&path.data_type(schema)?) => {}
            source if is_encoded => {
                let name = if image.preprocessor.is_some() { "preprocess" } else { "decode_image" };
                expect_string(name, source, schema)?;
            }
            source => {
                let kind = Self::of(source, schema, declared)?;
                channels = match kind.shape.as_deref() {
                    _ if kind.values == Values::Strings => {
                        return Err(usage!("An image must be decoded before it is changed."));
                    }
                    None => None,
                    Some([_, _]) => Some(1),
                    Some([_, _, channels]) => *channels,
                    Some(_) => return Err(no_image(&kind.shape)),
                };
            }
        }
        let [height, width] = image.size().map_or([None; 2], |size| size.map(Some));
        Ok(Self::new(Values::Numbers, Some(vec![height, width, channels])))
    }

    /// Whether a row is one number.
    pub fn is_number(&self) -> bool {
        self.values == Values::Numbers && self.rank() == 0
    }

    fn new(values: Values, shape: Shape) -> Self {
        Self { values, shape, is_sparse: false }
    }

    /// How many axes a row is known to have.
    pub fn rank(&self) -> usize {
        self.shape.as_ref().map_or(0, Vec::len)
    }

    pub fn of_type(data_type: &DataType) -> Option<Self> {
        if is_vector(data_type) {
            return Some(Self {
                values: Values::Numbers,
                shape: Some(vec![None]),
                is_sparse: true,
            });
        }
        let (mut leaf, mut sizes) = (data_type, Vec::new());
        while let DataType::List(item) = leaf {
            leaf = item.data_type();
            sizes.push(None);
        }
        let values = match leaf {
            DataType::Null if sizes.is_empty() => return Some(Self::new(Values::Any, None)),
            DataType::Null => Values::Any,
            DataType::Utf8 | DataType::Binary => Values::Strings,
            _ if leaf.is_numeric() || *leaf == DataType::Boolean => Values::Numbers,
            _ => return None,
        };
        Some(Self::new(values, Some(sizes)))
    }

    fn after(self, step: &Step, declared: &Shape) -> Result<Self> {
        let with_length = |length| {
            let item = self.shape.as_ref()?.iter().copied().skip(1);
            Some([length].into_iter().chain(item).collect())
        };
        Ok(match step {
            Step::Reshape(sizes) => Self::new(self.values, Some(sizes.clone())),
            Step::Normalize { mean, .. } => {
                if self.values == Values::Strings {
                    return Err(usage!("normalize takes numbers, not strings."));
                }
                let last = declared.as_ref().and_then(|sizes| *sizes.last()?);
                if let Some(last) = last.filter(|last| mean.len() > 1 && *last != mean.len()) {
                    let count = mean.len();
                    return Err(usage!("normalize has {count} values for a last axis of {last}."));
                }
                Self::new(Values::Numbers, self.shape)
            }
            Step::Coalesce(default) => {
                let values = self.with_literal(default)?;
                if self.rank() > 0 && !default.is_array() {
                    return Err(usage!(
                        "The default for an array is a list, such as [0, 0] or []."
                    ));
                }
                Self::new(values, self.shape)
            }
            Step::Pad { value, length } => {
                Self::new(self.with_literal(value)?, with_length(Some(*length)))
            }
            Step::Truncate(_) => Self::new(self.values, with_length(None)),
            Step::Fill(_) => Self::new(Values::Numbers, Some(vec![None])),
            Step::Cast => Self::new(self.values, self.shape),
            Step::TensorProto if self.values == Values::Numbers => {
                return Err(usage!("tensor_proto takes a binary column, not numbers."));
            }
            Step::TensorProto => Self::new(Values::Any, None),
            Step::ChannelsFirst => match self.shape.as_deref() {
                None => Self::new(self.values, None),
                Some(&[height, width]) => {
                    Self::new(self.values, Some(vec![Some(1), height, width]))
                }
                Some(&[height, width, channels]) => {
                    Self::new(self.values, Some(vec![channels, height, width]))
                }
                Some(_) => return Err(no_image(&self.shape)),
            },
        })
    }

    fn with_literal(&self, value: &Value) -> Result<Values> {
        let literal = literal::row(value, self.values == Values::Numbers)?;
        let literal = Self::of_type(literal.values.data_type()).map_or(Values::Any, |k| k.values);
        match (self.values, literal) {
            (Values::Numbers, Values::Strings) => Err(usage!("{value} is not a number.")),
            (Values::Strings, Values::Numbers) => {
                let shown = value.get(NON_FINITE).and_then(Value::as_str);
                Err(usage!("{} is not a quoted string.", shown.unwrap_or(&value.to_string())))
            }
            (Values::Any, _) => Ok(literal),
            _ => Ok(self.values),
        }
    }
}

fn no_image(shape: &Shape) -> Error {
    usage!(
        "An image has the shape [height, width, channels], not {}; state it with \
         reshape(column, ...).",
        show_shape(shape)
    )
}

fn expect_string(function: &str, term: &Term, schema: &SchemaRef) -> Result<()> {
    let kind = Kind::of(term, schema, &None)?;
    if kind.values == Values::Numbers || kind.rank() > 1 {
        let name = term.column_name();
        return Err(usage!("{function} takes one string or binary value a row; '{name}' is not."));
    }
    Ok(())
}
