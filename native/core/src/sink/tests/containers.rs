//! Avro, GDMix's layout and Parquet, read back by the Arrow readers.

use arrow::array::{
    AsArray, Float32Array, Float64Array, Int32Array, Int64Array, NullArray, RecordBatch,
    StringArray,
};
use arrow::compute::concat_batches;
use arrow::datatypes::{Fields, Float32Type, Int64Type, Schema};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::support::*;
use crate::Result;
use crate::sink::{self, Columns, SinkOptions, SinkSpec};

fn read_avro(file: &[u8]) -> RecordBatch {
    let reader = arrow_avro::reader::ReaderBuilder::new().build(file).unwrap();
    let schema = reader.schema();
    concat_batches(&schema, &reader.collect::<Result<Vec<_>, _>>().unwrap()).unwrap()
}

fn scores(count: i32) -> RecordBatch {
    batch([
        ("id", array(Int64Array::from_iter_values((0..count).map(i64::from)))),
        ("score", array(Float32Array::from_iter_values((0..count).map(|id| id as f32 / 7.0)))),
    ])
}

#[test]
fn avro_of_none_or_many_blocks_reads_back_in_every_codec() {
    for codec in ["none", "deflate", "snappy", "zstd"] {
        let options = SinkOptions { compression: Some(codec.into()), ..format("avro", &[]) };
        for rows in [scores(0), scores(40_000)] {
            assert_eq!(read_avro(&written(&options, &rows)).columns(), rows.columns());
        }
    }
}

#[test]
fn avro_holds_sliced_nested_and_void_columns() {
    let rows = batch([("a", vectors(1)), ("b", vectors(2)), ("c", array(NullArray::new(2)))]);
    let read = read_avro(&written(&format("avro", &[("recordNamespace", "com.acme")]), &rows));
    let expected = concat!(
        r#"{"a":{"type":0,"size":3,"indices":[1],"values":[5.0]},"#,
        r#""b":{"type":0,"size":3,"indices":[2],"values":[5.0]},"c":null}"#,
    );
    assert_eq!(sink::json_rows(&read.slice(1, 1)).unwrap().trim_ascii_end(), expected.as_bytes());
}

#[test]
fn parquet_bounds_its_row_groups_and_builds_no_dictionary_of_floats() {
    let rows = scores(20_000);
    let file = written(&format("parquet", &[("rowGroupBytes", "50000")]), &rows);
    let builder = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(file)).unwrap();
    let groups = builder.metadata().row_groups();
    assert!(groups.len() > 1);
    assert!(groups.iter().all(|group| group.column(1).dictionary_page_offset().is_none()));
    let read: Vec<_> = builder.build().unwrap().map(Result::unwrap).collect();
    assert_eq!(concat_batches(&rows.schema(), &read).unwrap(), rows);
}

/// Plans a job whose source has all of `rows` but the last column, which is fetched.
fn plan_gdmix(rows: &RecordBatch, names: &[(&str, &str)]) -> Result<SinkSpec> {
    let (output, source) = rows.schema_ref().fields().split_last().unwrap();
    let (source, fetched) = (Schema::new(source.to_vec()), Fields::from(vec![output.clone()]));
    let layout_options = pairs(names);
    let options =
        SinkOptions { layout: Some("gdmix".into()), layout_options, ..Default::default() };
    sink::plan(
        &options,
        &Columns { source: &source, keep: &[], fetched: &fetched, has_reasons: false, inputs: &[] },
    )
}

fn floats(rows: &RecordBatch, name: &str) -> Vec<Option<f32>> {
    rows[name].as_primitive::<Float32Type>().iter().collect()
}

#[test]
fn gdmix_adds_the_offset_and_writes_the_schema_that_gdmix_does() {
    let rows = batch([
        ("uid", array(Int64Array::from(vec![i64::MAX, 2]))),
        ("response", array(Int32Array::from(vec![Some(1), None]))),
        ("weight", array(Float32Array::from(vec![2.0, 3.0]))),
        ("offset", array(Float64Array::from(vec![0.5, -1.0]))),
        ("y", array(lists(Float32Array::from(vec![0.25, 4.0]), &[Some(1), Some(1)]))),
    ]);
    let spec = plan_gdmix(&rows, &[]).unwrap();
    assert_eq!(spec.keep(), ["uid", "response", "weight", "offset"]);
    assert_eq!(spec.part_name(0, 1), "part-00000.avro");
    let file = file_of(&spec, &rows);
    let schema = concat!(
        r#"{"type":"record","name":"validation_result","fields":[{"name":"uid","type":"long"},"#,
        r#"{"name":"predictionScore","type":"float"},"#,
        r#"{"name":"response","type":["null","float"],"default":null},"#,
        r#"{"name":"weight","type":"float"},"#,
        r#"{"name":"predictionScorePerCoordinate","type":"float"}]}"#,
    );
    assert!(String::from_utf8_lossy(&file).contains(schema));
    let read = read_avro(&file);
    assert_eq!(read["uid"].as_primitive::<Int64Type>().values(), &[i64::MAX, 2]);
    assert_eq!(floats(&read, "predictionScore"), [Some(0.75), Some(3.0)]);
    assert_eq!(floats(&read, "response"), [Some(1.0), None]);
    assert_eq!(floats(&read, "weight"), [Some(2.0), Some(3.0)]);
    assert_eq!(floats(&read, "predictionScorePerCoordinate"), [Some(0.25), Some(4.0)]);
}

#[test]
fn gdmix_fields_can_be_renamed_and_the_last_left_out() {
    let names = [("uid", "id"), ("predictionScore", "p"), ("predictionScorePerCoordinate", "")];
    let read = read_avro(&file_of(&plan_gdmix(&scores(8), &names).unwrap(), &scores(8)));
    let names: Vec<_> = read.schema_ref().fields().iter().map(|field| field.name()).collect();
    assert_eq!(names, ["id", "p", "response"]);
    assert_eq!((floats(&read, "p")[7], floats(&read, "response")[7]), (Some(1.0), None));
}

#[test]
fn gdmix_blames_rows_without_a_uid_or_without_one_score() {
    let outputs = Float32Array::from(vec![1.0; 4]);
    let rows = batch([
        ("uid", array(Int64Array::from(vec![None, Some(1), Some(2), Some(3)]))),
        ("y", array(lists(outputs, &[Some(1), Some(1), None, Some(2)]))),
    ]);
    let sink = open(&plan_gdmix(&rows, &[]).unwrap(), &rows, std::io::sink());
    let errors: Vec<_> = sink.check(&rows).into_iter().map(|e| (e.row, e.reason)).collect();
    let expected = [
        (0, "column 'uid' is null, which the gdmix layout cannot hold"),
        (2, "column 'y' is null, which the gdmix layout cannot hold"),
        (3, "column 'y' has 2 values, but the gdmix layout takes one"),
    ];
    assert_eq!(errors, expected.map(|(row, reason)| (row, reason.to_owned())));
}

#[test]
fn gdmix_refuses_a_missing_or_textual_uid_and_a_misspelt_offset() {
    let textual = batch([
        ("uid", array(StringArray::from(vec!["a"]))),
        ("y", array(Float32Array::from(vec![1.0]))),
    ]);
    for (rows, names, expected) in [
        (scores(1), &[][..], "finds no uid"),
        (textual, &[], "needs an integer in column 'uid'"),
        (scores(1), &[("uid", "id"), ("offset", "ofset")], "finds no offset"),
        (scores(1), &[("uid", "id"), ("predictionScore", "id")], "two fields the name 'id'"),
    ] {
        let message = plan_gdmix(&rows, names).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
