//! JSON Lines, text and CSV.

use arrow::array::{
    BinaryArray, BooleanArray, Date32Array, Float32Array, Float64Array, Int8Array, Int32Builder,
    MapBuilder, NullArray, RecordBatch, StringArray, StringBuilder,
};

use super::support::*;
use crate::sink::json_rows;

fn strings(values: &[Option<&str>]) -> RecordBatch {
    batch([("s", array(StringArray::from(values.to_vec())))])
}

fn mixed() -> RecordBatch {
    let scores = Float32Array::from(vec![Some(0.1), None, Some(f32::NEG_INFINITY)]);
    batch([
        ("ok", array(BooleanArray::from(vec![Some(true), None]))),
        ("p", array(Float64Array::from(vec![f64::NAN, 1e-7]))),
        ("raw", array(BinaryArray::from(vec![&b"\xff\x00"[..], b""]))),
        ("day", array(Date32Array::from(vec![0, 11_016]))),
        ("scores", array(lists(scores, &[Some(0), Some(3)]))),
    ])
}

#[test]
fn json_spells_bytes_nulls_and_special_floats_as_spark_reads_them() {
    let expected = concat!(
        r#"{"ok":true,"p":"NaN","raw":{"b64":"/wA="},"day":"1970-01-01","scores":[]}"#,
        "\n",
        r#"{"ok":null,"p":1e-7,"raw":{"b64":""},"day":"2000-02-29","scores":[0.1,null,"-Infinity"]}"#,
        "\n",
    );
    assert_eq!(written_text(&format("json", &[]), &mixed()), expected);
    assert_eq!(json_rows(&mixed()).unwrap(), expected.as_bytes());
}

#[test]
fn json_writes_maps_and_structs_as_objects() {
    let mut map = MapBuilder::new(None, Int32Builder::new(), StringBuilder::new());
    map.keys().append_slice(&[1, 2]);
    map.values().extend([Some("a"), None]);
    map.append(true).unwrap();
    let rows = batch([
        ("m", array(map.finish())),
        ("v", vectors(0).slice(1, 1)),
        ("\"", array(NullArray::new(1))),
    ]);
    let expected = r#"{"m":{"1":"a","2":null},"v":{"type":0,"size":3,"indices":[0],"values":[5.0]},"\"":null}"#;
    assert_eq!(written_text(&format("json", &[]), &rows).trim_end(), expected);
}

#[test]
fn any_string_is_one_json_line_that_serde_reads_back() {
    let alphabet: Vec<char> = "a\"\\\n\r\t\0\x1f\x7f é€—\u{85}\u{2028}\u{2029}😀".chars().collect();
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..300 {
        let text: String = (0..8).map(|_| *random.choice(&alphabet).unwrap()).collect();
        let line = String::from_utf8(json_rows(&strings(&[Some(&text)])).unwrap()).unwrap();
        assert_eq!(line.matches(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']).count(), 1);
        assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap()["s"], text);
    }
}

#[test]
fn text_writes_as_json_only_what_would_be_ambiguous() {
    let options = format("text", &[]);
    assert_eq!(
        written_text(&options, &mixed()),
        "true NaN {\"b64\":\"/wA=\"} 1970-01-01 []\n\
         null 1e-7 {\"b64\":\"\"} 2000-02-29 [0.1,null,\"-Infinity\"]\n"
    );
    let rows = strings(&[Some("é"), Some(""), Some("a b"), Some("a\nb"), Some("null"), None]);
    assert_eq!(written_text(&options, &rows), "é\n\"\"\n\"a b\"\n\"a\\nb\"\n\"null\"\nnull\n");
}

#[test]
fn csv_quotes_nested_values_and_leaves_nulls_empty() {
    assert_eq!(
        written_text(&format("csv", &[]), &mixed()),
        "ok,p,raw,day,scores\n\
         true,NaN,/wA=,1970-01-01,[]\n\
         ,1e-7,\"\",2000-02-29,\"[0.1,null,\"\"-Infinity\"\"]\"\n"
    );
}

#[test]
fn csv_keeps_awkward_text_in_one_value_and_writes_no_blank_line() {
    let rows = strings(&[Some("\"a\",b"), Some("a\r\nb"), Some(" a"), Some("NULL"), None]);
    assert_eq!(
        written_text(&format("csv", &[("header", "false")]), &rows),
        "\"\"\"a\"\",b\"\n\"a\r\nb\"\n\" a\"\nNULL\n\"\"\n"
    );
    assert_eq!(
        written_text(&format("csv", &[("nullvalue", "NULL")]), &rows.slice(3, 2)),
        "s\n\"NULL\"\nNULL\n"
    );
}

#[test]
fn csv_for_spreadsheets_disarms_text_and_leaves_numbers_alone() {
    let rows = batch([
        ("@s", array(StringArray::from(vec!["=1+1", "\t-A2", "a-b"]))),
        ("n", array(Int8Array::from(vec![-1, 2, 3]))),
    ]);
    let options = format("csv", &[("bom", "TRUE"), ("sep", ";")]);
    assert_eq!(
        written_text(&options, &rows),
        "\u{feff}\"'@s\";n\n\"'=1+1\";-1\n\"'\t-A2\";2\na-b;3\n"
    );
}

#[test]
fn csv_follows_a_header_that_is_quoted_escaped_or_in_another_case() {
    let column = |value| array(Int8Array::from(vec![value]));
    let rows = batch([("a,\"\n", column(1)), ("=b", column(2)), ("C", column(3))]);
    for header in ["c,\"'=b\",\"a,\"\"\n\"\r\n7,8,9\n", "\"C\",=b,\"a,\"\"\n\""] {
        let mut spec = plan(&format("csv", &[]), &rows).unwrap();
        spec.follow_csv("old.csv", header).unwrap();
        assert_eq!(file_of(&spec, &rows), b"C,\"'=b\",\"a,\"\"\n\"\n3,2,1\n");
    }
}
