//! Parquet's types as the few that Spark has, and which of them may stand for which.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, ListArray, MapArray, StructArray, new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, FieldRef, Fields, Int64Type, TimeUnit, TimestampMicrosecondType};
use arrow::error::ArrowError;

use crate::base::schema::list_of;

/// A schema crosses to the JVM as JSON, at three levels a struct, and `serde_json` takes 128.
const MOST_DEPTH: usize = 32;

/// The type of a column that holds `stored`, or `None` if Spark has none.
pub fn column_type(stored: &DataType) -> Option<DataType> {
    type_within(stored, MOST_DEPTH)
}

fn type_within(stored: &DataType, depth: usize) -> Option<DataType> {
    let column_type = |inner| type_within(inner, depth.checked_sub(1)?);
    let field = |field: &FieldRef| {
        Some(Field::new(field.name(), type_within(field.data_type(), depth.checked_sub(1)?)?, true))
    };
    Some(match stored {
        Null | Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 => stored.clone(),
        Utf8 | Binary | Date32 | Decimal128(..) => stored.clone(),
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        FixedSizeBinary(_) => Binary,
        Timestamp(_, zone) => {
            Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "+00:00".into()))
        }
        List(item) => list_of(column_type(item.data_type())?),
        Struct(fields) => Struct(fields.iter().map(field).collect::<Option<Fields>>()?),
        Map(entries, _) => {
            let (key, value) = pair(entries)?;
            let key = Field::new("key", column_type(key)?, false);
            let value = Field::new("value", column_type(value)?, true);
            Map(Arc::new(Field::new_struct("key_value", vec![key, value], false)), false)
        }
        _ => return None,
    })
}

fn pair(entries: &Field) -> Option<(&DataType, &DataType)> {
    match entries.data_type() {
        Struct(pair) if pair.len() == 2 => Some((pair[0].data_type(), pair[1].data_type())),
        _ => None,
    }
}

/// The index of the field `name`; as in Spark, case matters only where it has to.
pub fn position(fields: &Fields, name: &str) -> Option<usize> {
    let mut alike = alike(fields, name);
    let exact = fields.find(name).map(|(index, _)| index);
    exact.or_else(|| alike.next().filter(|_| alike.next().is_none()))
}

/// The indices of the fields that have this name in any case.
pub fn alike<'a>(fields: &'a Fields, name: &str) -> impl Iterator<Item = usize> + use<'a> {
    let name = name.to_lowercase();
    (0..fields.len()).filter(move |at| fields[*at].name().to_lowercase() == name)
}

/// The path of `stored`, or of the first field within it, if `fields` have no place for that.
pub fn first_lacking(fields: &Fields, stored: &Field) -> Option<String> {
    let Some(index) = position(fields, stored.name()) else { return Some(stored.name().clone()) };
    let inner = lacking_within(fields[index].data_type(), stored.data_type())?;
    Some(format!("{}.{inner}", stored.name()))
}

fn lacking_within(read: &DataType, stored: &DataType) -> Option<String> {
    match (read, stored) {
        (Struct(read), Struct(stored)) => stored.iter().find_map(|f| first_lacking(read, f)),
        (List(read), List(stored)) => lacking_within(read.data_type(), stored.data_type()),
        (Map(read, _), Map(stored, _)) => lacking_within(pair(read)?.1, pair(stored)?.1),
        _ => None,
    }
}

/// Whether the column type `wide` holds every value of the column type `narrow`. Doubles are taken
/// to hold integers, which pandas saves as doubles where some are missing; [`conform`] checks each.
pub fn holds(wide: &DataType, narrow: &DataType) -> bool {
    match (wide, narrow) {
        (_, Null) | (Binary, Utf8) | (Float64, Float32 | Int32 | Int64) => true,
        (Float32 | Float64, Int8 | Int16) => true,
        (Int16 | Int32 | Int64, Int8 | Int16 | Int32) => {
            wide.primitive_width() >= narrow.primitive_width()
        }
        (Decimal128(digits, scale), Decimal128(fewer, less)) => {
            scale >= less && *digits as i8 - scale >= *fewer as i8 - less
        }
        (List(wide), List(narrow)) => holds(wide.data_type(), narrow.data_type()),
        (Map(wide, _), Map(narrow, _)) => holds(wide.data_type(), narrow.data_type()),
        (Struct(wide), Struct(narrow)) => wide.iter().all(|field| {
            let same = position(narrow, field.name());
            same.is_none_or(|index| holds(field.data_type(), narrow[index].data_type()))
        }),
        _ => wide == narrow,
    }
}

/// `array` in a type that [`holds`] its column type. Values are shared wherever they can be.
pub fn conform(array: &ArrayRef, target: &DataType) -> Result<ArrayRef, ArrowError> {
    let nulls = array.nulls().cloned();
    let cast = |array: &dyn Array, to: &DataType| {
        cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
    };
    Ok(match (array.data_type(), target) {
        (same, _) if same == target => array.clone(),
        (Null, _) => new_null_array(target, array.len()),
        (List(_), List(item)) => {
            let list = array.as_list::<i32>();
            let values = conform(list.values(), item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), values, nulls)?)
        }
        (Struct(stored), Struct(fields)) => {
            let child = |field: &FieldRef| match position(stored, field.name()) {
                Some(index) => conform(array.as_struct().column(index), field.data_type()),
                None => Ok(new_null_array(field.data_type(), array.len())),
            };
            let children = fields.iter().map(child).collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                children,
                nulls,
                array.len(),
            )?)
        }
        (Map(..), Map(entries, _)) => {
            let (map, Struct(pair)) = (array.as_map(), entries.data_type()) else {
                return cast(array, target);
            };
            let parts = pair.iter().zip(map.entries().columns());
            let parts = parts.map(|(field, part)| conform(part, field.data_type()));
            let pairs = StructArray::try_new(pair.clone(), parts.collect::<Result<_, _>>()?, None)?;
            Arc::new(MapArray::try_new(
                entries.clone(),
                map.offsets().clone(),
                pairs,
                nulls,
                false,
            )?)
        }
        (Int64, Float64) => {
            let is_inexact = |value: &i64| *value as f64 as i128 != i128::from(*value);
            if let Some(value) = array.as_primitive::<Int64Type>().iter().flatten().find(is_inexact)
            {
                return Err(ArrowError::CastError(format!("a double cannot hold {value}")));
            }
            cast(array, target)?
        }
        // Arrow's own cast would look the time zone up, and round towards zero.
        (Timestamp(unit, _), Timestamp(..)) => {
            let ticks = cast(array, &Int64)?;
            let ticks: &Int64Array = ticks.as_primitive();
            let micros = ticks.try_unary::<_, TimestampMicrosecondType, _>(|ticks| {
                let micros = match unit {
                    TimeUnit::Second => ticks.checked_mul(1_000_000),
                    TimeUnit::Millisecond => ticks.checked_mul(1000),
                    TimeUnit::Microsecond => Some(ticks),
                    TimeUnit::Nanosecond => Some(ticks.div_euclid(1000)),
                };
                micros.ok_or_else(|| ArrowError::CastError("a timestamp is out of range".into()))
            })?;
            Arc::new(micros.with_data_type(target.clone()))
        }
        _ => cast(array, target)?,
    })
}

/// `field` with each leaf for which `is_int96` says so, in order, as a UTC timestamp.
///
/// Spark writes timestamps as INT96, which as nanoseconds would wrap outside 1677 to 2262.
pub fn with_int96_as_micros(
    field: &FieldRef,
    is_int96: &mut dyn Iterator<Item = bool>,
) -> FieldRef {
    let data_type = match field.data_type() {
        List(item) => List(with_int96_as_micros(item, is_int96)),
        Map(entries, sorted) => Map(with_int96_as_micros(entries, is_int96), *sorted),
        Struct(fields) => {
            Struct(fields.iter().map(|f| with_int96_as_micros(f, is_int96)).collect())
        }
        _ if is_int96.next() == Some(true) => {
            Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))
        }
        leaf => leaf.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
