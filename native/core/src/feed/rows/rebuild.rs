//! Building new dense rows from the values of old ones and a few extra values.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, make_array, new_null_array};
use arrow::compute::{cast, concat, take};
use arrow::datatypes::{DataType, Int64Type};

use super::dense::{Dense, Shapes};
use crate::base::settings::{Limit, Limits};
use crate::{Result, usage};

pub struct Rebuild {
    /// The old values, then the extra ones.
    values: ArrayRef,
    extra: Range<usize>,
    picks: Vec<u32>,
    spans: Vec<usize>,
    shapes: Shapes,
    limit: Limit,
}

impl Rebuild {
    /// The values take a wider type if theirs cannot hold `extra` exactly.
    pub fn new(values: &ArrayRef, extra: &ArrayRef, limits: &Limits) -> Result<Self> {
        let narrowed = || {
            let narrowed = cast(extra, values.data_type()).ok()?;
            (cast(&narrowed, extra.data_type()).ok()? == extra.clone()).then_some(narrowed)
        };
        let all = if extra.is_empty() {
            values.clone()
        } else if let Some(narrowed) = narrowed() {
            concat(&[values, &narrowed])?
        } else {
            let common = match values.data_type() {
                DataType::Null => extra.data_type(),
                DataType::Utf8 => &DataType::Binary,
                other if other.is_integer() && extra.data_type().is_integer() => &DataType::Int64,
                _ => &DataType::Float64,
            };
            if *values.data_type() == DataType::Int64 && *common == DataType::Float64 {
                let mut longs = values.as_primitive::<Int64Type>().iter().flatten();
                if let Some(long) = longs.find(|long| *long as f64 as i128 != i128::from(*long)) {
                    return Err(usage!(
                        "Beside a fraction, {long} would be rounded; use an integer."
                    ));
                }
            }
            concat(&[&cast(values, common)?, &cast(extra, common)?])?
        };
        Ok(Self {
            extra: values.len()..all.len(),
            values: all,
            picks: Vec::new(),
            spans: vec![0],
            shapes: Shapes::with_capacity(0),
            limit: limits.tensor_bytes,
        })
    }

    /// The extra value is 0, false or the empty string.
    pub fn with_zero(values: &ArrayRef, limits: &Limits) -> Result<Self> {
        let zeroed = new_null_array(values.data_type(), 1).to_data().into_builder().nulls(None);
        Self::new(values, &make_array(zeroed.build()?), limits)
    }

    pub fn copy(&mut self, old: Range<usize>) {
        self.picks.extend(old.start as u32..old.end as u32);
    }

    pub fn repeat_extra(&mut self, times: usize) -> Result<()> {
        let count = self.picks.len().saturating_add(times.saturating_mul(self.extra.len()));
        let bytes = count.saturating_mul(self.values.data_type().primitive_width().unwrap_or(4));
        self.limit.check(bytes as u64, || "The size in bytes of a filled input".to_owned())?;
        let extra = self.extra.start as u32..self.extra.end as u32;
        if extra.len() == 1 {
            self.picks.resize(count, extra.start);
        } else {
            self.picks.extend(extra.cycle().take(count - self.picks.len()));
        }
        Ok(())
    }

    pub fn end_row(&mut self, shape: &[usize]) {
        self.spans.push(self.picks.len());
        self.shapes.push(shape);
    }

    pub fn finish(self, null: Vec<bool>) -> Result<Dense> {
        let values = take(&self.values, &UInt32Array::from(self.picks), None)?;
        Ok(Dense::new(values, self.spans, self.shapes, null))
    }
}
