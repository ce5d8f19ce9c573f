//! How the rows of a term make up the tensors of an input.

use serde::{Deserialize, Serialize};

use super::term::Term;
use crate::base::tensor::{Port, Shape};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Form {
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

/// One tensor of a sparse or ragged batch.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Part {
    Indices,
    Values,
    DenseShape,
    RowSplits(usize),
}

/// The shape that an input declares for one row; a complex number is a last axis of two.
pub fn row_shape(port: &Port, batched: bool) -> Shape {
    let sizes = port.shape.as_ref()?.iter().copied().skip(batched.into());
    Some(sizes.chain(port.dtype.is_complex().then_some(Some(2))).collect())
}
