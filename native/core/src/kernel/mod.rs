//! Our own ops, for what ONNX Runtime lacks: strings, lookup tables, hashes and encodings.
//!
//! Each gives TensorFlow's result exactly, also on empty tensors. The integer and layout ops that
//! lie between them in a model are here too, so that its preprocessing is one [`Routine`].
//!
//! Those of [`fused`] are of another kind, and run inside ONNX Runtime's graphs.

mod arithmetic;
mod elements;
mod encoding;
pub mod fused;
mod hash;
mod layout;
mod routine;
mod slice;
mod strings;
mod table;

use std::sync::Arc;

pub use arithmetic::{Arithmetic, Comparison};
pub use hash::Hash;
pub use layout::concat;
pub use routine::{Routine, Step};
pub use slice::{Masks, gather};
pub use table::Table;

use crate::base::tensor::{DType, Shape, Tensor};

/// An error is the cause for which the op refuses its inputs.
type Outcome<T = Tensor> = Result<T, String>;

/// An op with its attributes. Its inputs are those of TensorFlow's op, in that order.
pub enum Op {
    Arithmetic(Arithmetic),
    /// Only the condition is an input. It holds what the model says if that is false.
    Assert(String),
    /// With the digits after the point, for floats.
    AsString(usize),
    Bincount {
        is_binary: bool,
    },
    BroadcastTo,
    Bucketize(Vec<f32>),
    Cast(DType),
    Compare(Comparison),
    Concat,
    /// A hashed cross of dense columns, as a sparse tensor.
    Cross {
        buckets: u64,
        key: u64,
    },
    EnsureShape(Shape),
    ExpandDims,
    Fill,
    /// A tensor of its input's shape and type, full of one number.
    FillLike(i64),
    Gather,
    HashBucket {
        hash: Hash,
        buckets: u64,
    },
    IsNan,
    Join(Vec<u8>),
    /// The keys and the default are its inputs.
    Lookup(Arc<Table>),
    Not,
    OneHot,
    Pack(i64),
    Reduce {
        by: Arithmetic,
        keeps_axes: bool,
    },
    Reshape,
    /// If `by_rows`, a condition of rank 1 chooses whole rows.
    Select {
        by_rows: bool,
    },
    Shape(DType),
    Size(DType),
    SparseToDense {
        checks_order: bool,
    },
    Split(usize),
    Squeeze(Vec<i64>),
    StridedSlice(Masks),
    Tile,
    Unpack {
        axis: i64,
        count: usize,
    },
    Where,
}

impl Op {
    fn run(&self, inputs: &[&Tensor]) -> Outcome<Vec<Tensor>> {
        let only = match (self, inputs) {
            (Self::Arithmetic(op), [x, y]) => op.apply(x, y),
            (Self::Assert(message), [condition]) => {
                return arithmetic::assert(condition, message).map(|()| Vec::new());
            }
            (Self::AsString(digits), [x]) => strings::format(x, *digits),
            (Self::Bincount { is_binary }, [x, size, weights]) => {
                encoding::bincount(x, size, weights, *is_binary)
            }
            (Self::BroadcastTo, [x, sizes]) | (Self::Fill, [sizes, x]) => {
                layout::broadcast_to(x, elements::sizes(sizes)?)
            }
            (Self::Bucketize(boundaries), [x]) => encoding::bucketize(x, boundaries),
            (Self::Cast(to), [x]) => arithmetic::cast(x, *to),
            (Self::Compare(op), [x, y]) => op.apply(x, y),
            (Self::Concat, [parts @ .., axis]) => layout::concat(parts, elements::scalar(axis)?),
            (Self::Cross { buckets, key }, columns) => return hash::cross(columns, *buckets, *key),
            (Self::EnsureShape(declared), [x]) => layout::ensure_shape(x, declared),
            (Self::ExpandDims, [x, axis]) => layout::expand_dims(x, elements::scalar(axis)?),
            (Self::FillLike(value), [x]) => {
                let values = std::iter::repeat_n(*value, elements::count(x));
                elements::from_integers(x.dtype, x.shape.clone(), values)
            }
            (Self::Gather, [x, indices, axis]) => {
                slice::gather(x, indices, elements::scalar(axis)?)
            }
            (Self::HashBucket { hash, buckets }, [x]) => hash.buckets(x, *buckets),
            (Self::IsNan, [x]) => Comparison::NotEqual.apply(x, x),
            (Self::Join(separator), parts) => strings::join(parts, separator),
            (Self::Lookup(table), [keys, default]) => table.find(keys, default),
            (Self::Not, [x]) => arithmetic::not(x),
            (Self::OneHot, [x, depth, on, off]) => encoding::one_hot(x, depth, on, off),
            (Self::Pack(axis), parts) => layout::pack(parts, *axis),
            (Self::Reduce { by, keeps_axes }, [x, axes]) => by.reduce(x, axes, *keeps_axes),
            (Self::Reshape, [x, sizes]) => layout::reshape(x, &elements::integers(sizes)?),
            (Self::Select { by_rows }, [condition, yes, no]) => {
                layout::select(condition, yes, no, *by_rows)
            }
            (Self::Shape(dtype), [x]) => {
                let sizes = x.shape.iter().map(|size| *size as i64);
                elements::from_integers(*dtype, vec![x.shape.len()], sizes)
            }
            (Self::Size(dtype), [x]) => {
                elements::from_integers(*dtype, Vec::new(), [elements::count(x) as i64])
            }
            (Self::SparseToDense { checks_order }, [indices, sizes, values, default]) => {
                encoding::densify(indices, elements::sizes(sizes)?, values, default, *checks_order)
            }
            (Self::Split(count), [axis, x]) => {
                return slice::split(x, elements::scalar(axis)?, *count);
            }
            (Self::Squeeze(axes), [x]) => layout::squeeze(x, axes),
            (Self::StridedSlice(masks), [x, begin, end, steps]) => {
                masks.slice(x, [begin, end, steps])
            }
            (Self::Tile, [x, repeats]) => layout::tile(x, &elements::sizes(repeats)?),
            (Self::Unpack { axis, count }, [x]) => {
                let parts = slice::split(x, *axis, *count)?;
                return parts.iter().map(|part| layout::squeeze(part, &[*axis])).collect();
            }
            (Self::Where, [x]) => slice::true_indices(x),
            _ => Err(format!("the op does not take {} inputs", inputs.len())),
        };
        Ok(vec![only?])
    }
}
