//! Spark's types and Arrow's. Schemas cross JNI as Spark's JSON, and are mapped here alone.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use serde_json::{Value, json};

use crate::base::tensor::DType;
use crate::{Result, usage};

/// The key in a Parquet footer of the types that Spark has and Parquet has no name for.
pub const SPARK_SCHEMA_KEY: &str = "org.apache.spark.sql.parquet.row.metadata";

/// The field of a list's elements, in every list that we build.
pub fn element(data_type: DataType) -> FieldRef {
    Arc::new(Field::new("element", data_type, true))
}

/// A list of `data_type`.
pub fn list_of(data_type: DataType) -> DataType {
    DataType::List(element(data_type))
}

/// The fields that Spark stores an ML or MLlib vector in; `type` is 0 for sparse, 1 for dense.
pub fn vector_fields() -> Fields {
    Fields::from(vec![
        Field::new("type", DataType::Int8, true),
        Field::new("size", DataType::Int32, true),
        Field::new("indices", list_of(DataType::Int32), true),
        Field::new("values", list_of(DataType::Float64), true),
    ])
}

/// Whether a column holds Spark vectors.
pub fn is_vector(data_type: &DataType) -> bool {
    let DataType::Struct(fields) = data_type else { return false };
    let same = |(ours, theirs): (&FieldRef, &FieldRef)| {
        ours.name() == theirs.name() && describe(ours.data_type()) == describe(theirs.data_type())
    };
    fields.len() == 4 && vector_fields().iter().zip(fields.iter()).all(same)
}

/// The type of a column that holds the elements of a tensor exactly. Spark has no unsigned types.
pub fn column_type(dtype: DType) -> DataType {
    match dtype.plain() {
        DType::Bool => DataType::Boolean,
        DType::String => DataType::Utf8,
        DType::Int8 => DataType::Int8,
        DType::UInt8 | DType::Int16 => DataType::Int16,
        DType::UInt16 | DType::Int32 => DataType::Int32,
        DType::UInt32 | DType::Int64 => DataType::Int64,
        DType::UInt64 => DataType::Decimal128(20, 0),
        DType::Float64 => DataType::Float64,
        _ => DataType::Float32,
    }
}

/// Reads the JSON of a Spark `StructType`. Every field is taken as nullable.
///
/// A column of a type that Arrow cannot carry keeps its name, so that it is refused only if used.
pub fn from_spark(schema: &Value) -> Result<SchemaRef> {
    let columns = spark_fields(schema)?.iter().map(|field| {
        let marks =
            [PROVIDED, FOLDERS].into_iter().filter(|key| field["metadata"].get(key).is_some());
        let marks = marks.map(|key| (key.to_owned(), String::new()));
        let column =
            spark_field(field).map(|column| column.with_metadata(HashMap::from_iter(marks)));
        column.unwrap_or_else(|_| {
            let unsupported = HashMap::from([(UNSUPPORTED.to_owned(), field["type"].to_string())]);
            let name = field["name"].as_str().unwrap_or_default();
            Field::new(name, DataType::Null, true).with_metadata(unsupported)
        })
    });
    Ok(Arc::new(Schema::new(columns.collect::<Fields>())))
}

const UNSUPPORTED: &str = "tfscore.unsupported";
const PROVIDED: &str = "tfscore.provided";
const FOLDERS: &str = "tfscore.folders";

/// Whether this column's values are in the names of partition folders.
pub fn is_from_folders(column: &Field) -> bool {
    column.metadata().contains_key(FOLDERS)
}

/// Whether the JVM adds this column to the input's own, so that a star leaves it out.
pub fn is_provided(column: &Field) -> bool {
    column.metadata().contains_key(PROVIDED)
}

/// Refuses a column that [`from_spark`] could not map.
pub fn check_supported(column: &Field) -> Result<()> {
    match column.metadata().get(UNSUPPORTED) {
        None => Ok(()),
        Some(spark_type) => Err(usage!(
            "Column '{}' has the type {spark_type}, which tfscore cannot read; cast it first.",
            column.name()
        )),
    }
}

fn spark_fields(struct_type: &Value) -> Result<&Vec<Value>> {
    struct_type["fields"].as_array().ok_or_else(|| usage!("Not a Spark schema: {struct_type}"))
}

fn spark_field(field: &Value) -> Result<Field> {
    Ok(Field::new(field["name"].as_str().unwrap_or_default(), spark_type(&field["type"])?, true))
}

fn spark_type(value: &Value) -> Result<DataType> {
    let name = value.as_str().or(value["type"].as_str()).unwrap_or_default();
    Ok(match name {
        "void" => DataType::Null,
        "boolean" => DataType::Boolean,
        "byte" => DataType::Int8,
        "short" => DataType::Int16,
        "integer" => DataType::Int32,
        "long" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "binary" => DataType::Binary,
        "date" => DataType::Date32,
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        "timestamp_ntz" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "udt" => spark_type(&value["sqlType"])?,
        "array" => list_of(spark_type(&value["elementType"])?),
        "struct" => {
            DataType::Struct(spark_fields(value)?.iter().map(spark_field).collect::<Result<_>>()?)
        }
        "map" => {
            let key = Field::new("key", spark_type(&value["keyType"])?, false);
            let value = Field::new("value", spark_type(&value["valueType"])?, true);
            DataType::Map(Arc::new(Field::new_struct("key_value", vec![key, value], false)), false)
        }
        _ if ["string", "varchar(", "char("].iter().any(|text| name.starts_with(text)) => {
            DataType::Utf8
        }
        _ => decimal(name).ok_or_else(|| usage!("tfscore cannot read the Spark type {value}"))?,
    })
}

fn decimal(name: &str) -> Option<DataType> {
    let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
    Some(DataType::Decimal128(precision.trim().parse().ok()?, scale.trim().parse().ok()?))
}

/// The JSON of the Spark `StructType` that holds `fields`.
pub fn to_spark(fields: &Fields) -> Value {
    let field = |field: &FieldRef| {
        let data_type = to_spark_type(field.data_type());
        json!({"name": field.name(), "type": data_type, "nullable": true, "metadata": {}})
    };
    json!({"type": "struct", "fields": fields.iter().map(field).collect::<Vec<_>>()})
}

fn to_spark_type(data_type: &DataType) -> Value {
    match data_type {
        DataType::Struct(fields) if is_vector(data_type) => json!({
            "type": "udt",
            "class": "org.apache.spark.ml.linalg.VectorUDT",
            "pyClass": "pyspark.ml.linalg.VectorUDT",
            "sqlType": to_spark(fields),
        }),
        DataType::Struct(fields) => to_spark(fields),
        DataType::List(item) => json!({
            "type": "array", "elementType": to_spark_type(item.data_type()), "containsNull": true,
        }),
        DataType::Map(entries, _) => {
            let [key, value] = map_types(entries).map(to_spark_type);
            json!({"type": "map", "keyType": key, "valueType": value, "valueContainsNull": true})
        }
        DataType::Int8 => json!("byte"),
        DataType::Int16 => json!("short"),
        DataType::Int32 => json!("integer"),
        DataType::Int64 => json!("long"),
        other => json!(describe(other)),
    }
}

fn map_types(entries: &Field) -> [&DataType; 2] {
    match entries.data_type() {
        DataType::Struct(pair) if pair.len() == 2 => [pair[0].data_type(), pair[1].data_type()],
        other => [other, other],
    }
}

/// A type as Spark prints it: `array<float>`.
pub fn describe(data_type: &DataType) -> String {
    let name = match data_type {
        DataType::Null => "void",
        DataType::Boolean => "boolean",
        DataType::Int8 => "tinyint",
        DataType::Int16 => "smallint",
        DataType::Int32 => "int",
        DataType::Int64 => "bigint",
        DataType::Float32 => "float",
        DataType::Float64 => "double",
        DataType::Utf8 => "string",
        DataType::Binary => "binary",
        DataType::Date32 => "date",
        DataType::Timestamp(_, Some(_)) => "timestamp",
        DataType::Timestamp(_, None) => "timestamp_ntz",
        DataType::Struct(_) if is_vector(data_type) => "vector",
        DataType::Decimal128(precision, scale) => return format!("decimal({precision},{scale})"),
        DataType::List(item) => return format!("array<{}>", describe(item.data_type())),
        DataType::Map(entries, _) => {
            return format!("map<{}>", map_types(entries).map(describe).join(","));
        }
        DataType::Struct(fields) => {
            let field = |f: &FieldRef| format!("{}:{}", f.name(), describe(f.data_type()));
            return format!("struct<{}>", fields.iter().map(field).collect::<Vec<_>>().join(","));
        }
        other => return other.to_string(),
    };
    name.to_owned()
}

/// The error for a column that `target` has no way to hold.
pub fn cannot_hold(target: &str, column: &Field, cure: &str) -> crate::Error {
    let (name, data_type) = (column.name(), describe(column.data_type()));
    usage!("Column '{name}' has the type {data_type}, which {target} cannot hold; {cure}.")
}
