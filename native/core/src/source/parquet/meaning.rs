//! Columns whose values mean more than their Parquet type says, as a writer's schema tells.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::datatypes::{DataType, Field};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, parquet_to_arrow_schema};
use parquet::basic::LogicalType;
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::Type;
use serde_json::Value;

use crate::base::schema::{SPARK_SCHEMA_KEY, check_supported, from_spark};

/// Its integers count periods of a length that only the extension's own metadata gives. Other
/// extension types are read as they are stored, which is how Spark reads them.
const PERIODS: &str = "pandas.period";

pub fn footer_value<'a>(file: &'a FileMetaData, key: &str) -> Option<&'a str> {
    let pair = file.key_value_metadata()?.iter().find(|pair| pair.key == key)?;
    Some(pair.value.as_deref().unwrap_or_default())
}

/// For each top-level column, what it is if reading its stored values would misread it.
pub fn misread_types(file: &FileMetaData) -> Vec<Option<String>> {
    // Like other readers, this passes over a writer's schema that it cannot parse.
    let arrow = footer_value(file, ARROW_SCHEMA_META_KEY).and_then(|_| {
        let parse = || parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata());
        catch_unwind(AssertUnwindSafe(parse)).ok()?.ok()
    });
    let spark = footer_value(file, SPARK_SCHEMA_KEY)
        .and_then(|text| from_spark(&serde_json::from_str(text).ok()?).ok());
    let misread = |root: &Type| {
        let in_arrow = || of_arrow(arrow.as_ref()?.field_with_name(root.name()).ok()?);
        let in_spark = || check_supported(spark.as_ref()?.field_with_name(root.name()).ok()?).err();
        (has_variant(root).then(|| "a variant".to_owned()).or_else(in_arrow))
            .or_else(|| in_spark().map(|_| "an interval, or another of Spark's own types".into()))
    };
    file.schema().get_fields().iter().map(|root| misread(root)).collect()
}

fn has_variant(stored: &Type) -> bool {
    matches!(stored.get_basic_info().logical_type_ref(), Some(LogicalType::Variant(_)))
        || (stored.is_group() && stored.get_fields().iter().any(|field| has_variant(field)))
}

fn of_arrow(field: &Field) -> Option<String> {
    use DataType::*;
    if let Some(name) = field.extension_type_name() {
        let details = field.extension_type_metadata().unwrap_or_default();
        let details: Value = serde_json::from_str(details).unwrap_or_default();
        let axes = details["permutation"].as_array();
        if !axes.is_none_or(|axes| axes.iter().map(Value::as_u64).is_sorted()) {
            return Some(format!("the Arrow extension type {name}, with permuted axes"));
        }
        if name == PERIODS {
            return Some(format!("the Arrow extension type {name}"));
        }
    }
    match field.data_type() {
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => of_arrow(item),
        ListView(item) | LargeListView(item) => of_arrow(item),
        Struct(fields) => fields.iter().find_map(|field| of_arrow(field)),
        // Parquet has no name for these, and stores bare integers.
        Duration(_) | Time32(_) => Some(format!("Arrow's {}", field.data_type())),
        _ => None,
    }
}
