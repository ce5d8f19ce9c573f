//! Ops that make strings.

use std::fmt::Write;

use super::Outcome;
use super::elements::{Texts, integers, reals, strings};
use super::layout::mismatch;
use crate::base::tensor::{DType, Tensor};

/// Numbers as C's `printf` writes them, a float with `digits` after its point.
pub fn format(x: &Tensor, digits: usize) -> Outcome {
    let (mut texts, mut text) = (Texts::default(), String::new());
    match x.dtype {
        DType::String => return Ok(x.clone()),
        DType::Bool => {
            for flag in integers(x)?.iter() {
                texts.push(if *flag == 0 { b"false" } else { b"true" })?;
            }
        }
        DType::Float32 | DType::Float64 => {
            for value in reals(x)? {
                text.clear();
                write!(text, "{value:.digits$}").map_err(|error| error.to_string())?;
                // Rust writes "NaN".
                text.make_ascii_lowercase();
                texts.push(text.as_bytes())?;
            }
        }
        _ => {
            let mut buffer = itoa::Buffer::new();
            integers(x)?.iter().try_for_each(|at| texts.push(buffer.format(*at).as_bytes()))?;
        }
    }
    Ok(texts.finish(x.shape.clone()))
}

/// Joins the elements at each position. A scalar is at every position.
pub fn join(parts: &[&Tensor], separator: &[u8]) -> Outcome {
    let mut shapes = parts.iter().map(|part| &part.shape).filter(|shape| !shape.is_empty());
    let shape = shapes.next().cloned().unwrap_or_default();
    if let Some(other) = shapes.find(|other| **other != shape) {
        return Err(mismatch(&shape, other));
    }
    let (mut texts, mut text) = (Texts::default(), Vec::new());
    for at in 0..shape.iter().product() {
        text.clear();
        for (number, part) in parts.iter().enumerate() {
            text.extend_from_slice(if number == 0 { &[] } else { separator });
            text.extend_from_slice(strings(part)?.value(if part.shape.is_empty() {
                0
            } else {
                at
            }));
        }
        texts.push(&text)?;
    }
    Ok(texts.finish(shape))
}
