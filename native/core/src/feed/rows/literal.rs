//! JSON values as a column: the literals of a spec, and the rows of `predict_instances`.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListArray,
    NullArray,
};
use arrow::buffer::OffsetBuffer;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::dense::Dense;
use super::lists::Lists;
use crate::base::faults::Faults;
use crate::base::schema::element;
use crate::base::spec::NON_FINITE;
use crate::{Result, usage};

/// One row a value. JSON has no NaN, so among numbers, or with `numeric`, the strings `NaN`,
/// `Infinity` and `-Infinity` stand for those floats.
pub fn column(values: &[&Value], numeric: bool) -> Result<ArrayRef> {
    let present = || values.iter().copied().filter(|value| !value.is_null());
    let all = |test: fn(&Value) -> bool| present().all(test);
    let each = || values.iter().copied();
    Ok(if present().next().is_none() {
        Arc::new(NullArray::new(values.len()))
    } else if all(Value::is_array) {
        let lists = || each().map(|value| value.as_array().map_or(&[][..], Vec::as_slice));
        let items = column(&lists().flatten().collect::<Vec<_>>(), numeric)?;
        let offsets = OffsetBuffer::from_lengths(lists().map(<[Value]>::len));
        let nulls = each().map(Value::is_array).collect();
        Arc::new(ListArray::new(element(items.data_type().clone()), offsets, items, Some(nulls)))
    } else if all(Value::is_boolean) {
        Arc::new(each().map(Value::as_bool).collect::<BooleanArray>())
    } else if all(Value::is_i64) {
        Arc::new(each().map(Value::as_i64).collect::<Int64Array>())
    } else if all(|value| value.is_i64() || value.is_u64()) {
        let integers: Decimal128Array = each().map(|v| v.as_number()?.as_i128()).collect();
        Arc::new(integers.with_precision_and_scale(20, 0)?)
    } else if all(|value| float(value).is_some()) && (numeric || !all(Value::is_string)) {
        let integers = present().filter_map(|value| value.as_number()?.as_i128());
        if let Some(inexact) = integers.into_iter().find(|whole| *whole as f64 as i128 != *whole) {
            return Err(usage!("{inexact} would be rounded among floats; give only integers."));
        }
        Arc::new(each().map(float).collect::<Float64Array>())
    } else {
        Arc::new(each().map(bytes).collect::<Result<BinaryArray>>()?)
    })
}

/// A literal as one dense row.
pub fn row(value: &Value, numeric: bool) -> Result<Dense> {
    let mut faults = Faults::default();
    let row = Lists::read(&column(&[value], numeric)?, &mut faults).into_dense(&mut faults);
    match faults.reason(0).or(row.null[0].then_some("it is null")) {
        Some(reason) => Err(usage!("The value {value} cannot be used: {reason}.")),
        None => Ok(row),
    }
}

/// Whether a value is bytes, written as `{"b64": ...}`.
pub fn is_base64(value: &Value) -> bool {
    value.as_object().is_some_and(|object| object.len() == 1 && object.contains_key("b64"))
}

/// Whether a value is NaN or an infinity of the caller's language, which is never text.
pub fn is_non_finite(value: &Value) -> bool {
    value.get(NON_FINITE).is_some()
}

/// A float as JSON, which has no NaN or infinity of its own.
pub fn of_float(value: f64) -> Value {
    match value {
        _ if value.is_nan() => json!({NON_FINITE: "NaN"}),
        f64::INFINITY => json!({NON_FINITE: "Infinity"}),
        f64::NEG_INFINITY => json!({NON_FINITE: "-Infinity"}),
        _ => value.into(),
    }
}

fn float(value: &Value) -> Option<f64> {
    match value.get(NON_FINITE).unwrap_or(value).as_str() {
        Some("NaN") => Some(f64::NAN),
        Some("Infinity") => Some(f64::INFINITY),
        Some("-Infinity") => Some(f64::NEG_INFINITY),
        _ => value.as_f64(),
    }
}

fn bytes(value: &Value) -> Result<Option<Vec<u8>>> {
    match value {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.clone().into_bytes())),
        _ => match value["b64"].as_str().filter(|_| is_base64(value)) {
            Some(text) => {
                BASE64_STANDARD.decode(text).map(Some).map_err(|e| usage!("Bad base64: {e}"))
            }
            None if is_non_finite(value) => {
                Err(usage!("A NaN is among strings; give None for a missing value."))
            }
            None => Err(usage!(
                "The values are of mixed kinds or depths near {:.60}; expected all numbers, all \
                 booleans or all strings (bytes as {{\"b64\": ...}}), nested alike.",
                value.to_string()
            )),
        },
    }
}
