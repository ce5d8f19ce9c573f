//! What a feed computes for each row, read from its spec.

use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::column::ColumnPath;
use crate::batch::{FILE_COLUMN, OFFSET_COLUMN, RECORD_COLUMN};
use crate::names::unknown;
use crate::spec::{self, Expr, wrong_arguments};
use crate::tensor::Shape;
use crate::{Result, usage};

/// The functions that must be outermost, since they decide how a call is made.
const OUTERMOST: [&str; 6] =
    ["constant", "dense_shape", "indices", "row_splits", "unbatched", "values"];
const PER_ROW: [&str; 9] = [
    "coalesce",
    "example",
    "mask",
    "normalize",
    "pad",
    "reshape",
    "sparse",
    "tensor_proto",
    "truncate",
];

/// A value for each row.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Term {
    Column(ColumnPath),
    Example(Vec<ColumnPath>),
    Sparse { indices: Box<Term>, values: Box<Term>, size: usize },
    Apply(Step, Box<Term>),
}

/// A function from a row to a row.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Step {
    Reshape(Vec<Option<usize>>),
    Normalize { mean: Vec<f64>, std: Vec<f64> },
    Coalesce(Value),
    Pad { value: Value, length: usize },
    Truncate(usize),
    Mask(usize),
    TensorProto,
}

/// What a spec is read against.
pub struct Scope<'a> {
    pub schema: &'a Schema,
    /// The shape that the input declares for one row.
    pub row_shape: &'a Shape,
}

impl Scope<'_> {
    pub fn term(&self, expr: &Expr) -> Result<Term> {
        let (function, arguments) = match expr {
            Expr::Name(parts) => return ColumnPath::resolve(self.schema, parts).map(Term::Column),
            Expr::Call(function, arguments) => (function.as_str(), arguments.as_slice()),
            _ => {
                return Err(usage!(
                    "Expected a column. For a fixed value, write constant(value); for a column \
                     whose name looks like a value, put backticks around it."
                ));
            }
        };
        match function {
            "example" => self.example(arguments),
            "sparse" => self.sparse(arguments),
            _ => {
                let step = self.step(function, &arguments[1..])?;
                Ok(Term::Apply(step, Box::new(self.term(&arguments[0])?)))
            }
        }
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
            ("mask", length) => Step::Mask(self.length("mask(column, 128)", length)?),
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
        Ok(Term::Example(columns))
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

impl Term {
    /// Visits each column that is read, saying whether it is read as a list of any length.
    pub fn each_column<'a>(&'a self, as_list: bool, visit: &mut impl FnMut(&'a ColumnPath, bool)) {
        match self {
            Self::Column(column) => visit(column, as_list),
            Self::Example(columns) => columns.iter().for_each(|column| visit(column, true)),
            Self::Sparse { indices, values, .. } => {
                indices.each_column(true, visit);
                values.each_column(true, visit);
            }
            Self::Apply(step, inner) => match step {
                Step::Pad { .. } | Step::Truncate(_) | Step::Mask(_) => {
                    inner.each_column(true, visit)
                }
                Step::Coalesce(_) | Step::TensorProto => inner.each_column(false, visit),
                Step::Reshape(_) | Step::Normalize { .. } => inner.each_column(as_list, visit),
            },
        }
    }
}
