//! A column downcast once, so that encoders can read it row by row.

use std::ops::Range;

use arrow::array::{Array, AsArray, BinaryArray, RecordBatch, StringArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Fields, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType,
};

use crate::{Result, usage};

pub struct Cells<'a> {
    /// Present only if some cell is null.
    nulls: Option<NullBuffer>,
    pub values: Values<'a>,
}

// A plain tag is quicker to match than one packed into a `Vec`'s capacity.
#[repr(u8)]
pub enum Values<'a> {
    Void,
    Bool(&'a BooleanBuffer),
    Int8(&'a [i8]),
    Int16(&'a [i16]),
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    Float32(&'a [f32]),
    Float64(&'a [f64]),
    Decimal { unscaled: &'a [i128], scale: i8 },
    String(&'a StringArray),
    Binary(&'a BinaryArray),
    Date(&'a [i32]),
    Timestamp { micros: &'a [i64], utc: bool },
    List(Offsets<'a>, Box<Cells<'a>>),
    Struct(&'a Fields, Vec<Cells<'a>>),
    Map(Offsets<'a>, Box<[Cells<'a>; 2]>),
}

/// Where each list or map starts among its elements.
pub struct Offsets<'a>(&'a [i32]);

impl Offsets<'_> {
    #[inline]
    pub fn of(&self, row: usize) -> Range<usize> {
        self.0[row] as usize..self.0[row + 1] as usize
    }
}

impl<'a> Cells<'a> {
    pub fn of_batch(rows: &'a RecordBatch) -> Result<Vec<Self>> {
        rows.columns().iter().map(|column| Self::new(column)).collect()
    }

    pub fn new(array: &'a dyn Array) -> Result<Self> {
        let values = match array.data_type() {
            DataType::Null => Values::Void,
            DataType::Boolean => Values::Bool(array.as_boolean().values()),
            DataType::Int8 => Values::Int8(array.as_primitive::<Int8Type>().values()),
            DataType::Int16 => Values::Int16(array.as_primitive::<Int16Type>().values()),
            DataType::Int32 => Values::Int32(array.as_primitive::<Int32Type>().values()),
            DataType::Int64 => Values::Int64(array.as_primitive::<Int64Type>().values()),
            DataType::Float32 => Values::Float32(array.as_primitive::<Float32Type>().values()),
            DataType::Float64 => Values::Float64(array.as_primitive::<Float64Type>().values()),
            DataType::Decimal128(_, scale) => {
                let unscaled = array.as_primitive::<Decimal128Type>().values();
                Values::Decimal { unscaled, scale: *scale }
            }
            DataType::Utf8 => Values::String(array.as_string()),
            DataType::Binary => Values::Binary(array.as_binary()),
            DataType::Date32 => Values::Date(array.as_primitive::<Date32Type>().values()),
            DataType::Timestamp(TimeUnit::Microsecond, zone) => {
                let micros = array.as_primitive::<TimestampMicrosecondType>().values();
                Values::Timestamp { micros, utc: zone.is_some() }
            }
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Values::List(Offsets(list.value_offsets()), Box::new(Self::new(list.values())?))
            }
            DataType::Struct(fields) => {
                let columns = array.as_struct().columns().iter().map(|column| Self::new(column));
                Values::Struct(fields, columns.collect::<Result<_>>()?)
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let entries = [Self::new(map.keys())?, Self::new(map.values())?];
                Values::Map(Offsets(map.value_offsets()), Box::new(entries))
            }
            other => return Err(usage!("tfscore cannot write the Arrow type {other}.")),
        };
        Ok(Self { nulls: array.logical_nulls().filter(|nulls| nulls.null_count() > 0), values })
    }

    #[inline]
    pub fn is_null(&self, index: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(index))
    }

    #[inline]
    pub fn has_null_in(&self, mut range: Range<usize>) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| range.any(|index| nulls.is_null(index)))
    }

    pub fn has_nulls(&self) -> bool {
        self.nulls.is_some()
    }
}
