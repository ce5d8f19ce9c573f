//! The columns that partition folders such as `day=1` give to every row of their files.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array, new_null_array};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, SchemaRef};
use serde::Deserialize;

use crate::base::batch::{Batch, Origins};
use crate::plan::Plan;
use crate::source::Split;
use crate::{Error, Result};

/// A split, as a task is given it.
#[derive(Deserialize)]
pub struct TaskSplit {
    #[serde(flatten)]
    pub split: Split,
    /// Its value of each of the plan's `folders`. A date is in days, a timestamp in microseconds.
    #[serde(default)]
    folders: Vec<Option<String>>,
}

pub struct Folders {
    /// Every column of the plan.
    schema: SchemaRef,
    /// Where each of these columns stands in `schema`, and its value for each split.
    columns: Vec<(usize, ArrayRef)>,
    split_of_file: HashMap<String, u32>,
}

impl Folders {
    /// `None` if the plan reads no such column.
    pub fn new(plan: &Plan, splits: &[TaskSplit]) -> Result<Option<Self>> {
        if plan.folders.is_empty() {
            return Ok(None);
        }
        let schema = plan.columns()?;
        let column = |(index, name): (usize, &String)| -> Result<_> {
            let missing = || Error::Failed(format!("The JVM sent a split without its '{name}'."));
            let texts = splits.iter().map(|at| at.folders.get(index).cloned().ok_or_else(missing));
            let place = schema.index_of(name)?;
            Ok((place, parse(texts.collect::<Result<_>>()?, schema.field(place).data_type())?))
        };
        let columns = plan.folders.iter().enumerate().map(column).collect::<Result<_>>()?;
        let split_of_file = splits.iter().map(|at| at.split.path.clone()).zip(0..).collect();
        Ok(Some(Self { schema, columns, split_of_file }))
    }

    /// Adds these columns to a batch that has the plan's others.
    pub fn complete(&self, batch: &mut Batch) -> Result<()> {
        let runs: Vec<(usize, &str)> = match &batch.origins {
            Origins::Files { files, .. } => files.iter().map(|run| (run.0, &*run.1)).collect(),
            Origins::Parsed(runs) => runs.iter().map(|run| (run.first, &*run.file)).collect(),
            Origins::Partition { .. } | Origins::Instances { .. } => Vec::new(),
        };
        let ends = runs.iter().skip(1).map(|run| run.0).chain([batch.columns.num_rows()]);
        let mut splits = Vec::new();
        for ((_, file), end) in runs.iter().zip(ends) {
            let unknown = || Error::Failed("A task read a file that is not its own.".to_owned());
            splits.resize(end, *self.split_of_file.get(*file).ok_or_else(unknown)?);
        }
        let (splits, mut arrays) = (UInt32Array::from(splits), batch.columns.columns().to_vec());
        for (place, values) in &self.columns {
            arrays.insert(*place, take(values, &splits, None)?);
        }
        batch.columns = RecordBatch::try_new(self.schema.clone(), arrays)?;
        Ok(())
    }
}

fn parse(texts: Vec<Option<String>>, to: &DataType) -> Result<ArrayRef> {
    let stored = match to {
        DataType::Null => return Ok(new_null_array(to, texts.len())),
        DataType::Date32 => &DataType::Int32,
        DataType::Timestamp(..) => &DataType::Int64,
        other => other,
    };
    let (texts, strict): (ArrayRef, _) =
        (Arc::new(StringArray::from(texts)), CastOptions { safe: false, ..Default::default() });
    Ok(cast_with_options(&cast_with_options(&texts, stored, &strict)?, to, &strict)?)
}
