//! Finding a column or a nested field.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, make_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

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

/// The columns of an `example(...)`, each under its feature's name.
pub fn features(columns: &[ColumnPath], batch: &RecordBatch) -> Result<RecordBatch> {
    let arrays = columns.iter().map(|path| path.read(batch)).collect::<Result<Vec<_>>>()?;
    let field = |(path, array): (&ColumnPath, &ArrayRef)| {
        Field::new(path.leaf(), array.data_type().clone(), true)
    };
    let schema = Schema::new(columns.iter().zip(&arrays).map(field).collect::<Vec<_>>());
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(schema), arrays, &options)?)
}
