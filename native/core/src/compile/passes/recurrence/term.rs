//! What one turn of a loop computes, as algebra.
//!
//! Products with constants, their sums and their slices collapse into one [`Linear`], so the many
//! ways to spell a recurrent cell come to the same terms.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use crate::base::settings::Limits;
use crate::base::tensor::Tensor;
use crate::codec::proto::attr_value::Value;
use crate::codec::proto::{FunctionDef, FunctionDefLibrary, NodeDef, tensor};
use crate::graph::{attribute, function_name, is_control, split};

/// No cell is deeper.
const DEEPEST: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    /// The loop variable at this position, as the turn starts.
    Carried(usize),
    Integers(Vec<i64>),
    Weights(Rc<Matrix>),
    /// One value, in whatever shape it is needed.
    Filled(f32),
    Linear(Rc<Linear>),
    /// The first output of any other op.
    Op(String, Rc<[Term]>),
    Unknown,
}

/// Floats in rows; a vector is one row.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    pub is_vector: bool,
    pub width: usize,
    pub values: Vec<f32>,
}

/// The sum of some terms, each times its matrix, and a bias.
#[derive(Clone, Debug, PartialEq)]
pub struct Linear {
    pub products: Vec<(Term, Matrix)>,
    pub bias: Vec<f32>,
}

impl Matrix {
    pub fn height(&self) -> usize {
        self.values.len() / self.width
    }

    fn columns(&self, range: &Range<usize>) -> Self {
        let values = self.values.chunks(self.width).flat_map(|row| &row[range.clone()]).copied();
        Self { width: range.len(), values: values.collect(), ..*self }
    }
}

impl Term {
    pub fn constant(value: &Tensor) -> Self {
        let matrix = |is_vector, width, values: &[f32]| {
            Self::Weights(Rc::new(Matrix { is_vector, width, values: values.to_vec() }))
        };
        match (value.floats(), &value.shape[..]) {
            (Some([only]), []) => Self::Filled(*only),
            (Some(values @ [_, ..]), [width]) => matrix(true, *width, values),
            (Some(values @ [_, ..]), [_, width]) => matrix(false, *width, values),
            _ => value.integers().map_or(Self::Unknown, Self::Integers),
        }
    }

    /// Its inputs, if it is one of `ops`.
    pub fn inputs(&self, ops: &[&str]) -> Option<&[Self]> {
        let Self::Op(op, inputs) = self else { return None };
        ops.contains(&op.as_str()).then_some(inputs)
    }

    /// The two inputs of a commutative op, in both orders.
    pub fn either_way(&self, ops: &[&str]) -> impl Iterator<Item = (&Self, &Self)> + use<'_> {
        let pair = self.inputs(ops).and_then(|inputs| <&[Self; 2]>::try_from(inputs).ok());
        pair.into_iter().flat_map(|[a, b]| [(a, b), (b, a)])
    }

    pub fn is_all(&self, value: f32) -> bool {
        match self {
            Self::Weights(matrix) => matrix.values.iter().all(|each| *each == value),
            other => *other == Self::Filled(value),
        }
    }

    fn width(&self) -> Option<usize> {
        match self {
            Self::Weights(matrix) => Some(matrix.width),
            Self::Linear(linear) => Some(linear.bias.len()),
            _ => None,
        }
    }

    fn is_vector(&self) -> bool {
        matches!(self, Self::Weights(matrix) if matrix.is_vector)
    }

    fn columns(&self, range: Range<usize>) -> Option<Self> {
        self.width().filter(|width| !range.is_empty() && range.end <= *width)?;
        Some(match self {
            Self::Weights(matrix) => Self::Weights(Rc::new(matrix.columns(&range))),
            Self::Linear(linear) => {
                let cut = |(term, matrix): &(Self, Matrix)| (term.clone(), matrix.columns(&range));
                let products = linear.products.iter().map(cut).collect();
                Self::Linear(Rc::new(Linear { products, bias: linear.bias[range].to_vec() }))
            }
            _ => return None,
        })
    }

    /// One of the `rows` of a constant matrix.
    fn row(&self, row: usize, rows: usize, is_vector: bool) -> Option<Self> {
        let Self::Weights(matrix) = self else { return None };
        let values = matrix.values.chunks(matrix.width).nth(row)?.to_vec();
        let row = Matrix { is_vector, width: matrix.width, values };
        (!matrix.is_vector && matrix.height() == rows).then(|| Self::Weights(Rc::new(row)))
    }

    fn plus(&self, other: &Self) -> Option<Self> {
        let Self::Linear(linear) = self else { return None };
        let (products, bias) = match other {
            Self::Linear(other) => (other.products.as_slice(), &other.bias),
            Self::Weights(bias) => (&[][..], &bias.values),
            _ => return None,
        };
        (bias.len() == linear.bias.len() && other.width() == self.width()).then(|| {
            let bias = linear.bias.iter().zip(bias).map(|(a, b)| a + b).collect();
            Self::Linear(Rc::new(Linear { products: [&linear.products, products].concat(), bias }))
        })
    }
}

/// The terms that the function `name` returns for `arguments`.
pub fn call(library: &FunctionDefLibrary, name: &str, arguments: &[Term]) -> Option<Vec<Term>> {
    call_within(library, name, arguments, DEEPEST)
}

fn call_within(
    library: &FunctionDefLibrary,
    name: &str,
    arguments: &[Term],
    depth: usize,
) -> Option<Vec<Term>> {
    let function = library.function.iter().find(|function| function_name(function) == name)?;
    let signature = function.signature.as_ref()?;
    let names = signature.input_arg.iter().map(|argument| argument.name.as_str());
    let mut body =
        Body { library, function, known: names.zip(arguments.iter().cloned()).collect() };
    let result = |name: &String| Some(body.term(function.ret.get(name)?, depth));
    signature.output_arg.iter().map(|output| &output.name).map(result).collect()
}

struct Body<'a> {
    library: &'a FunctionDefLibrary,
    function: &'a FunctionDef,
    known: HashMap<&'a str, Term>,
}

impl<'a> Body<'a> {
    fn term(&mut self, tensor: &'a str, depth: usize) -> Term {
        if let Some(known) = self.known.get(tensor) {
            return known.clone();
        }
        let (name, index) = split(tensor);
        let node = self.function.node_def.iter().find(|node| node.name == name && depth > 0);
        let term = node.and_then(|node| {
            let inputs = node.input.iter().filter(|input| !is_control(input));
            let inputs: Vec<Term> = inputs.map(|input| self.term(input, depth - 1)).collect();
            if let Some(Value::Func(called)) = attribute(node, "f") {
                let results = call_within(self.library, &called.name, &inputs, depth - 1)?;
                return results
                    .get(index)
                    .filter(|_| node.op.ends_with("PartitionedCall"))
                    .cloned();
            }
            let opaque = || (index == 0).then(|| Term::Op(node.op.clone(), inputs.clone().into()));
            simplified(node, index, &inputs).or_else(opaque)
        });
        self.known.entry(tensor).or_insert(term.unwrap_or(Term::Unknown)).clone()
    }
}

/// Output `index` of `node`, if it has a simpler form than the op on its inputs.
fn simplified(node: &NodeDef, index: usize, inputs: &[Term]) -> Option<Term> {
    use Term::{Filled, Integers, Weights};
    let number = |name| if let Some(Value::I(n)) = attribute(node, name) { *n } else { 0 };
    let is_set = |name| attribute(node, name) == Some(&Value::B(true));
    let is_last = |axis: &[i64], of: &Term| axis == [-1] || axis == [i64::from(!of.is_vector())];
    match (node.op.as_str(), inputs) {
        ("Const", _) => {
            let Value::Tensor(value) = attribute(node, "value")? else { return None };
            Some(Term::constant(&tensor::decode(value, &Limits::default()).ok()?))
        }
        ("Identity" | "ReadVariableOp" | "StopGradient", [x]) => Some(x.clone()),
        ("IdentityN", all) => all.get(index).cloned(),
        ("ZerosLike", _) => Some(Filled(0.0)),
        ("OnesLike", _) => Some(Filled(1.0)),
        ("Fill", [_, Filled(value)]) => Some(Filled(*value)),
        ("Mul", [x, Filled(1.0)] | [Filled(1.0), x]) => Some(x.clone()),
        ("MatMul", [x, Weights(matrix)]) if !is_set("transpose_a") && !is_set("transpose_b") => {
            let (products, bias) = (vec![(x.clone(), (**matrix).clone())], vec![0.0; matrix.width]);
            Some(Term::Linear(Rc::new(Linear { products, bias })))
        }
        ("Add" | "AddV2" | "BiasAdd", [a, b]) => a.plus(b).or_else(|| b.plus(a)),
        ("Split", [Integers(axis), x]) => {
            let parts = usize::try_from(number("num_split")).ok()?;
            if !is_last(axis, x) {
                return x.row(index, parts, false);
            }
            let width = x.width()?.checked_div(parts)?;
            x.columns(index * width..(index + 1) * width)
        }
        ("SplitV", [x, Integers(sizes), Integers(axis)]) if is_last(axis, x) => {
            let rest = x.width()? as i64 - sizes.iter().filter(|size| **size >= 0).sum::<i64>();
            let sizes =
                sizes.iter().map(|size| usize::try_from(if *size < 0 { rest } else { *size }));
            let sizes: Vec<usize> = sizes.collect::<Result<_, _>>().ok()?;
            let start = sizes.iter().take(index).sum();
            x.columns(start..start + sizes.get(index)?)
        }
        ("Unpack", [x]) if number("axis") == 0 => x.row(index, number("num") as usize, true),
        ("Squeeze", [x]) => x.row(0, 1, true),
        ("StridedSlice", [x, Integers(begin), Integers(end), Integers(strides)]) => {
            let (last, width) = (usize::from(!x.is_vector()), x.width()? as i64);
            let is_open = |mask, axis: usize| number(mask) >> axis & 1 == 1;
            let is_plain = ["ellipsis_mask", "new_axis_mask", "shrink_axis_mask"].map(number)
                == [0; 3]
                && strides.iter().all(|stride| *stride == 1)
                && (last == 0 || is_open("begin_mask", 0) && is_open("end_mask", 0));
            let bound = |at: i64| (if at < 0 { at + width } else { at }).clamp(0, width) as usize;
            let start = if is_open("begin_mask", last) { 0 } else { *begin.get(last)? };
            let end = if is_open("end_mask", last) { width } else { *end.get(last)? };
            x.columns(bound(start)..bound(end)).filter(|_| is_plain)
        }
        _ => None,
    }
}
