//! Finding a column or a nested field, and reading it as lists.

use std::fmt;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::dense::{Dense, Shapes};
use crate::base::faults::Faults;
use crate::base::names::unknown;
use crate::base::schema::{check_supported, describe};
use crate::base::spec::quoted;
use crate::{Result, usage};

/// A column, then the struct fields that lead into it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ColumnPath(Vec<String>);

impl ColumnPath {
    /// A column whose own name has dots wins over a nested field.
    pub fn resolve(schema: &Schema, parts: &[String]) -> Result<Self> {
        let whole = [parts.join(".")];
        let parts =
            if fields_named(schema.fields(), &whole[0]).is_empty() { parts } else { &whole };
        let mut field = find_field(schema.fields(), &parts[0], "column")?;
        check_supported(field)?;
        let mut path = vec![field.name().clone()];
        for part in &parts[1..] {
            let DataType::Struct(fields) = field.data_type() else {
                let found = describe(field.data_type());
                return Err(usage!("'{}' is {found}, so it has no field '{part}'.", field.name()));
            };
            field = find_field(fields, part, &format!("field of '{}':", field.name()))?;
            path.push(field.name().clone());
        }
        Ok(Self(path))
    }

    pub fn column(&self) -> &str {
        &self.0[0]
    }

    pub fn leaf(&self) -> &str {
        &self.0[self.0.len() - 1]
    }

    pub fn data_type(&self, schema: &SchemaRef) -> Result<DataType> {
        Ok(self.read(&RecordBatch::new_empty(schema.clone()))?.data_type().clone())
    }

    /// As a spec must spell it.
    pub fn quoted(&self) -> String {
        self.0.iter().map(|part| quoted(part)).collect::<Vec<_>>().join(".")
    }

    /// Its values, which are null wherever a struct around them is.
    pub fn read(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let mut array = batch.column(batch.schema_ref().index_of(self.column())?).clone();
        for part in &self.0[1..] {
            let child = array.as_struct_opt().and_then(|parent| parent.column_by_name(part));
            let child = child.ok_or_else(|| usage!("The field '{self}' is missing."))?;
            array = if array.null_count() == 0 || child.data_type().is_null() {
                child.clone()
            } else {
                let nulls = NullBuffer::union(array.nulls(), child.nulls());
                make_array(child.to_data().into_builder().nulls(nulls).build()?)
            };
        }
        Ok(array)
    }
}

impl fmt::Display for ColumnPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

/// The fields of that name; as in Spark, case does not matter where no name matches exactly.
pub fn fields_named<'a>(fields: &'a Fields, name: &str) -> Vec<&'a Field> {
    let named = |is_it: &dyn Fn(&str) -> bool| -> Vec<&Field> {
        fields.iter().filter(|field| is_it(field.name())).map(AsRef::as_ref).collect()
    };
    let (exact, lower) = (named(&|other| other == name), name.to_lowercase());
    if exact.is_empty() { named(&|other| other.to_lowercase() == lower) } else { exact }
}

/// The one field of that name.
pub fn find_field<'a>(fields: &'a Fields, name: &str, kind: &str) -> Result<&'a Field> {
    let found = fields_named(fields, name);
    match found[..] {
        [field] => Ok(field),
        [] => Err(unknown(kind, name, fields.iter().map(|field| field.name()))),
        _ => Err(usage!("{} columns are named '{name}'; rename all but one.", found.len())),
    }
}

/// Rows as nested lists of any lengths.
pub struct Lists {
    /// For each level, where each item's children start, and then their end. A scalar has none.
    pub levels: Vec<Vec<usize>>,
    pub values: ArrayRef,
    pub null: Vec<bool>,
}

impl Lists {
    /// Reads a column of scalars or lists; a null inside a list is a fault of its row.
    pub fn read(column: &ArrayRef, faults: &mut Faults) -> Self {
        let mut lists =
            Self { levels: Vec::new(), values: column.clone(), null: null_rows(column.as_ref()) };
        while let Some(list) = lists.values.as_list_opt::<i32>() {
            let offsets = list.value_offsets();
            let (first, last) = (offsets[0] as usize, offsets[list.len()] as usize);
            lists.levels.push(offsets.iter().map(|offset| *offset as usize - first).collect());
            lists.values = list.values().slice(first, last - first);
            lists.refuse_inner_nulls(faults);
        }
        lists
    }

    fn refuse_inner_nulls(&self, faults: &mut Faults) {
        let Some(nulls) = self.values.logical_nulls().filter(|nulls| nulls.null_count() > 0) else {
            return;
        };
        for (row, span) in self.spans().windows(2).enumerate() {
            if !self.null[row] && (span[0]..span[1]).any(|item| nulls.is_null(item)) {
                faults.add(row, || "an array holds a null; replace or remove it".to_owned());
            }
        }
    }

    /// Where each row's values start, and then their end.
    pub fn spans(&self) -> Vec<usize> {
        let Some((outer, inner)) = self.levels.split_first() else {
            return (0..=self.null.len()).collect();
        };
        outer.iter().map(|start| inner.iter().fold(*start, |item, level| level[item])).collect()
    }

    /// A row whose inner lists differ in length is a fault.
    pub fn into_dense(self, faults: &mut Faults) -> Dense {
        if let [starts] = &self.levels[..] {
            let shapes = Shapes::flat(starts.windows(2).map(|span| span[1] - span[0]).collect());
            return Dense::new(self.values, starts.clone(), shapes, self.null);
        }
        let mut shapes = Shapes::with_capacity(self.null.len());
        let mut shape = Vec::new();
        for row in 0..self.null.len() {
            shape.clear();
            let mut items = row..row + 1;
            for level in &self.levels {
                let bounds = &level[items.start..=items.end];
                let size = bounds.get(1).map_or(0, |end| end - bounds[0]);
                if !self.null[row] && bounds.windows(2).any(|pair| pair[1] - pair[0] != size) {
                    faults.add(row, || "its inner arrays differ in length".to_owned());
                }
                shape.push(size);
                items = level[items.start]..level[items.end];
            }
            shapes.push(&shape);
        }
        let spans = self.spans();
        Dense::new(self.values, spans, shapes, self.null)
    }
}

/// Whether each row is null.
pub fn null_rows(column: &dyn Array) -> Vec<bool> {
    match column.logical_nulls() {
        Some(nulls) => nulls.iter().map(|valid| !valid).collect(),
        None => vec![false; column.len()],
    }
}
