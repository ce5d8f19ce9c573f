//! Refuses, on the driver, rows whose types cannot fit an input.

use arrow::array::Array;

use super::kind::{Kind, Values};
use crate::base::shape;
use crate::base::tensor::{DType, Layout, Port, Shape, show_shape};
use crate::feed::form::Part;
use crate::feed::image::order;
use crate::{Result, usage};

impl Kind {
    /// Whether a row has the whole of a fixed shape, as far as its type shows.
    pub fn fills(&self, whole: &[Option<usize>]) -> bool {
        match &self.shape {
            Some(sizes) if sizes.contains(&None) => sizes.len() == whole.len(),
            Some(sizes) => shape::known_elements(sizes) == shape::known_elements(whole),
            None => true,
        }
    }

    pub fn check_dense(&self, dtype: DType, declared: &Shape) -> Result<()> {
        check_values(self.values, dtype)?;
        let (Some(row), Some(wanted)) = (&self.shape, declared) else { return Ok(()) };
        let can_fit = match row.iter().copied().collect::<Option<Vec<usize>>>() {
            Some(known) => shape::fit(&known, wanted).is_some(),
            None if row.len() == 1 => wanted.iter().filter(|size| size.is_none()).count() <= 1,
            None => wanted.iter().filter(|size| **size != Some(1)).count() <= row.len(),
        };
        if can_fit {
            return Ok(());
        }
        if self.is_sparse && dtype == DType::Int64 && wanted[..] == [Some(2)] {
            return Err(usage!(
                "It looks like the indices of a sparse input that TF2 exported as three. Feed \
                 those with indices(...), values(...) and dense_shape(...)."
            ));
        }
        if row.len() == 3
            && row[2].is_some()
            && order::channels_last(declared).as_ref() == Some(row)
        {
            return Err(usage!("A row has its channels last. Move them with channels_first(...)."));
        }
        let found = match row.len() {
            0 => "one value".to_owned(),
            _ => format!("the shape {}", show_shape(&self.shape)),
        };
        Err(usage!(
            "A row has {found}, but the input takes {} a row. Feed an array of that shape, state \
             one with reshape(column, ...), or give a row the whole input with unbatched(column).",
            show_shape(declared)
        ))
    }

    /// How deeply the rows nest, if they can make `part` of `port`, or all of it.
    pub fn check_entries(&self, port: &Port, part: Option<Part>) -> Result<usize> {
        let declared_rank = port.shape.as_ref().map(Vec::len);
        let declared_depth = declared_rank.filter(|_| part.is_none()).map(|r| r.saturating_sub(1));
        let depth = self.shape.as_ref().map(Vec::len).or(declared_depth).unwrap_or(1).max(1);
        let is_ragged = matches!(port.layout, Layout::Ragged { .. });
        if self.is_sparse && (is_ragged || matches!(part, Some(Part::RowSplits(_)))) {
            return Err(usage!(
                "A ragged input takes a list column, not a sparse row or a vector."
            ));
        }
        match part {
            _ if port.dtype.is_complex() => return Err(usage!("Complex inputs must be dense.")),
            None | Some(Part::Values) => check_values(self.values, port.dtype)?,
            Some(_) if matches!(port.dtype, DType::Int32 | DType::Int64) => {}
            Some(_) => return Err(usage!("That part is made of int64 or int32 values.")),
        }
        let needed = match (part, &port.layout) {
            (Some(Part::RowSplits(level)), _) => Some(depth.max(level.saturating_add(1))),
            (Some(Part::Values), _) => declared_rank.map(|rank| depth.max(rank)),
            (None, Layout::Ragged { row_splits, .. }) => declared_depth.or(Some(row_splits.len())),
            _ => declared_depth,
        };
        match needed.filter(|needed| *needed != depth) {
            Some(needed) => Err(usage!("It takes lists nested {needed} deep, not {depth}.")),
            None => Ok(depth),
        }
    }
}

/// Refuses strings for a numeric input, and numbers for a string input.
pub fn check_array(values: &dyn Array, dtype: DType) -> Result<()> {
    check_values(Kind::of_type(values.data_type()).map_or(Values::Any, |kind| kind.values), dtype)
}

fn check_values(values: Values, dtype: DType) -> Result<()> {
    match (values, dtype == DType::String) {
        (Values::Strings, false) => {
            Err(usage!("It holds strings or bytes, which never become numbers."))
        }
        (Values::Numbers, true) => Err(usage!(
            "It holds numbers; make the column a string in Spark, or use example(...) if the input takes \
             serialized tf.Examples."
        )),
        _ => Ok(()),
    }
}
