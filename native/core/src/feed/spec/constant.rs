//! The tensor of a `constant(...)`.

use serde_json::Value;

use super::fit::check_array;
use crate::base::faults::Faults;
use crate::base::settings::Limits;
use crate::base::shape;
use crate::base::tensor::{DType, Port, Tensor};
use crate::codec::proto;
use crate::feed::form::row_shape;
use crate::feed::rows::{cast, literal};
use crate::{Result, fetch, usage};

/// Reads a JSON literal, or a `TensorProto` in JSON or text form, as a value of `port`.
pub fn tensor(text: &str, port: &Port, limits: &Limits) -> Result<Tensor> {
    let quoted = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
    let value = quoted.map(|text| Value::from(text.replace("''", "'"))).or(text.parse().ok());
    let (values, found) = match value {
        Some(value) if !value.is_object() || literal::is_base64(&value) => {
            let row = literal::row(&value, port.dtype != DType::String)?;
            (row.values, row.shapes.of(0).to_vec())
        }
        _ => {
            let tensor = proto::tensor::parse(text, limits)?;
            if tensor.dtype != port.dtype {
                return Err(usage!("The TensorProto is {}.", tensor.dtype));
            }
            (fetch::values_of(&tensor)?, fetch::plain_shape(&tensor))
        }
    };
    check_array(&values, port.dtype)?;
    let mut shape = match row_shape(port, false) {
        Some(declared) => shape::fit(&found, &declared)
            .ok_or_else(|| usage!("The constant has the shape {}.", shape::show(&found)))?,
        None => found,
    };
    if port.dtype.is_complex() && shape.pop() != Some(2) {
        return Err(usage!("A complex number is a pair [real, imaginary]."));
    }
    let mut faults = Faults::default();
    let elements = cast::to_elements(&values, port.dtype, &[0], &[false], &mut faults)?;
    match faults.reason(0) {
        Some(reason) => Err(usage!("{reason}.")),
        None => Ok(Tensor { dtype: port.dtype, shape, elements }),
    }
}
