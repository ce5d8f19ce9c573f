//! Growing Arrow columns, from which a half-written row can be taken back.

mod open_row;
mod values;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int8Array, ListArray, StructArray, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Fields};

pub use self::open_row::OpenRow;
pub use self::values::Values;
use crate::base::schema::{check_supported, describe, element, is_vector, vector_fields};
use crate::{Error, Result, usage};

/// Why a row does not fit its column. Rare, and so free to allocate.
#[derive(Debug)]
pub enum Misfit {
    /// No type would hold it; the words follow the column's name.
    Unreadable(&'static str),
    /// The row has `found`, which the type `cure` would hold.
    Value { found: String, cure: &'static str },
    /// The row has `found`, which needs arrays nested `depth` deep.
    Depth { found: String, depth: usize },
}

/// One column: values, inside zero or more levels of lists.
pub struct Column {
    pub values: Values,
    /// The offsets of each level, the outermost first.
    levels: Vec<Vec<i32>>,
    null_rows: Vec<usize>,
    name: String,
    data_type: DataType,
    value_type: DataType,
}

impl Column {
    fn new(field: &Field) -> Result<Self> {
        check_supported(field)?;
        let data_type = field.data_type().clone();
        let (mut value_type, mut depth) = (&data_type, 0);
        while let DataType::List(item) = value_type {
            (value_type, depth) = (item.data_type(), depth + 1);
        }
        if is_vector(&data_type) {
            (value_type, depth) = (&DataType::Float64, 1);
        }
        let values = Values::new(value_type).ok_or_else(|| {
            usage!(
                "Column '{}' is {}, which a record cannot hold; it holds numbers, booleans, \
                 strings and binary, arrays of those, and vectors.",
                field.name(),
                describe(&data_type)
            )
        })?;
        let (name, value_type) = (field.name().clone(), value_type.clone());
        let levels = vec![vec![0]; depth];
        Ok(Self { values, levels, null_rows: Vec::new(), name, data_type, value_type })
    }

    /// How many levels of lists there are around the values.
    #[inline]
    pub fn depth(&self) -> usize {
        self.levels.len()
    }

    /// How many items there are at `level`: rows at 0, and values at the depth.
    #[inline]
    fn count(&self, level: usize) -> usize {
        self.levels.get(level).map_or_else(|| self.values.len(), |offsets| offsets.len() - 1)
    }

    /// Ends a list at `level` with all that was added inside it.
    #[inline]
    pub fn close(&mut self, level: usize) {
        let end = self.count(level + 1) as i32;
        self.levels[level].push(end);
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.null_rows.push(self.count(0));
        if self.levels.is_empty() { self.values.push_filler() } else { self.close(0) }
    }

    fn truncate(&mut self, rows: usize) {
        self.null_rows.pop_if(|row| *row == rows);
        let mut count = rows;
        for offsets in &mut self.levels {
            offsets.truncate(count + 1);
            count = offsets[count] as usize;
        }
        self.values.truncate(count);
    }

    #[inline]
    fn bytes(&self) -> usize {
        self.values.bytes() + self.levels.iter().map(|level| size_of_val(&level[..])).sum::<usize>()
    }

    fn explain(&self, noun: &str, misfit: Misfit) -> String {
        let (found, cure, depth) = match misfit {
            Misfit::Unreadable(cause) => return format!("{noun} '{}' {cause}", self.name),
            Misfit::Value { found, cure } => (found, cure.to_owned(), self.depth()),
            Misfit::Depth { found, depth } => (found, describe(&self.value_type), depth),
        };
        format!(
            "{noun} '{}' has {found}, but is read as {}; give a schema in which it is {}{cure}{}",
            self.name,
            describe(&self.data_type),
            "array<".repeat(depth),
            ">".repeat(depth)
        )
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        // Past this, an offset has wrapped around.
        if self.values.extent().max(self.bytes() / size_of::<i32>()) > i32::MAX as usize {
            let name = &self.name;
            return Err(Error::Failed(format!(
                "Column '{name}' is too large for one batch (2 GiB)"
            )));
        }
        let rows = self.count(0);
        let nulls = (!self.null_rows.is_empty()).then(|| {
            let mut null_rows = self.null_rows.drain(..).peekable();
            (0..rows).map(|row| null_rows.next_if_eq(&row).is_none()).collect::<NullBuffer>()
        });
        let nulls_at = |level: usize| if level == 0 { nulls.clone() } else { None };
        let mut array = self.values.finish(&self.value_type, nulls_at(self.levels.len()))?;
        for (level, offsets) in self.levels.iter_mut().enumerate().rev() {
            let item = element(array.data_type().clone());
            array =
                Arc::new(ListArray::try_new(item, take_offsets(offsets), array, nulls_at(level))?);
        }
        if is_vector(&self.data_type) {
            let fields = vector_fields();
            let absent = |index: usize| new_null_array(fields[index].data_type(), rows);
            let parts = vec![Arc::new(Int8Array::from_value(1, rows)), absent(1), absent(2), array];
            array = Arc::new(StructArray::try_new(fields, parts, nulls)?);
        }
        Ok(array)
    }
}

/// Takes a batch's items, and leaves room for a batch like it, so that none grows by copying.
fn take<T>(items: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(items, Vec::with_capacity(items.len() + items.len() / 8 + 16))
}

fn take_offsets(offsets: &mut Vec<i32>) -> OffsetBuffer<i32> {
    let taken = take(offsets);
    offsets.push(0);
    OffsetBuffer::new(taken.into())
}

/// Columns that grow a row at a time, together.
pub struct Columns {
    columns: Vec<Column>,
    rows: usize,
    bytes: usize,
}

impl Columns {
    pub fn new(fields: &Fields) -> Result<Self> {
        let columns = fields.iter().map(|field| Column::new(field)).collect::<Result<_>>()?;
        Ok(Self { columns, rows: 0, bytes: 0 })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter()
    }

    /// Adds a row by calling `fill` on each column. If one fails, the row is all nulls, and the
    /// reason calls that column a `noun`.
    #[inline]
    pub fn append(
        &mut self,
        noun: &str,
        mut fill: impl FnMut(usize, &mut Column) -> Result<(), Misfit>,
    ) -> Result<(), String> {
        let mut bytes = 0;
        for (index, column) in self.columns.iter_mut().enumerate() {
            if let Err(misfit) = fill(index, column) {
                let reason = column.explain(noun, misfit);
                self.columns[..=index].iter_mut().for_each(|column| column.truncate(self.rows));
                self.append_nulls();
                return Err(reason);
            }
            bytes += column.bytes();
        }
        (self.rows, self.bytes) = (self.rows + 1, bytes);
        Ok(())
    }

    /// Adds a row whose columns `fill` sets in any order; the rest are null. If it gives `None`,
    /// nothing is added.
    #[inline]
    pub fn try_append(&mut self, fill: impl FnOnce(&mut OpenRow) -> Option<()>) -> Option<()> {
        let mut row = OpenRow::new(&mut self.columns, self.rows);
        if fill(&mut row).is_none() {
            self.columns.iter_mut().for_each(|column| column.truncate(self.rows));
            return None;
        }
        self.bytes += row.close();
        self.rows += 1;
        Some(())
    }

    pub fn append_nulls(&mut self) {
        self.columns.iter_mut().for_each(Column::push_null);
        self.rows += 1;
        self.bytes = self.columns.iter().map(Column::bytes).sum();
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn finish(&mut self) -> Result<Vec<ArrayRef>> {
        (self.rows, self.bytes) = (0, 0);
        self.columns.iter_mut().map(Column::finish).collect()
    }
}
