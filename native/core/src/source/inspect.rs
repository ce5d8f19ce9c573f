//! `tfscore inspect` for files of records.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::{Value, json};

use super::compression::{Codec, HEAD_BYTES};
use super::spec::{Format, RecordType, SourceSpec};
use super::tfrecord::{Observation, Sample};
use super::window::read_start;
use super::{describe, detect_format, spread};
use crate::Result;
use crate::base::schema;
use crate::base::settings::Limits;
use crate::base::storage::{Entry, Storage};

const FILES_EXAMINED: usize = 8;

/// What `files` hold, as text for people and as JSON.
pub fn inspect(storage: &dyn Storage, files: &[Entry], limits: &Limits) -> Result<(String, Value)> {
    let format = detect_format(storage, files)?;
    let bytes: u64 = files.iter().map(|file| file.length).sum();
    let mut summary = json!({"format": format, "files": files.len(), "bytes": bytes});
    if format == "tfrecord" {
        add_records(&mut summary, storage, files, limits)?;
    } else if ["parquet", "text", "binary"].contains(&format.as_str()) {
        let described = describe(storage, files, &format, &BTreeMap::new(), None, limits)?;
        let columns = described.schema.fields().iter();
        summary["columns"] = columns
            .map(|field| json!({"name": field.name(), "type": schema::describe(field.data_type())}))
            .collect();
    }
    Ok((render(&summary), summary))
}

fn add_records(
    summary: &mut Value,
    storage: &dyn Storage,
    files: &[Entry],
    limits: &Limits,
) -> Result<()> {
    let mut codecs = Vec::new();
    for file in spread(files, FILES_EXAMINED) {
        codecs.push(read_start(storage, file, HEAD_BYTES)?.1.map_or("none", Codec::name));
    }
    codecs.sort_unstable();
    codecs.dedup();
    let (record_type, sample) = identify(storage, files, limits)?;
    let has_read_all = sample.whole_files == files.iter().filter(|file| file.length > 0).count();
    summary["compression"] = json!(codecs);
    summary["recordType"] = json!(record_type);
    summary[if has_read_all { "records" } else { "sampledRecords" }] = json!(sample.records);
    if let Some(damage) = &sample.damage {
        summary["damage"] = json!(damage.to_string());
    }
    let column = |(name, seen): (&String, &Observation)| {
        json!({
            "name": name,
            "type": schema::describe(&seen.data_type()),
            "minLength": seen.lengths.map(|(least, _)| least),
            "maxLength": seen.lengths.map(|(_, most)| most),
            "records": seen.records,
        })
    };
    summary["columns"] = match record_type {
        RecordType::ByteArray => json!([{"name": super::tfrecord::BYTES_COLUMN, "type": "binary"}]),
        _ => sample.features.iter().map(column).collect(),
    };
    Ok(())
}

/// The first record type under which most of a sample decodes, and that sample.
fn identify(
    storage: &dyn Storage,
    files: &[Entry],
    limits: &Limits,
) -> Result<(RecordType, Sample)> {
    let mut sample = Sample::default();
    for record_type in [None, Some(RecordType::PredictionLog), Some(RecordType::PredictRequest)] {
        let spec = SourceSpec { record_type, ..SourceSpec::new(Format::TfRecord) };
        sample = Sample::take(storage, files, &spec, limits)?;
        if 2 * sample.decoded >= sample.records {
            let has_lists = sample.features.values().any(|seen| seen.depth == 2);
            let example = if has_lists { RecordType::SequenceExample } else { RecordType::Example };
            return Ok((record_type.unwrap_or(example), sample));
        }
    }
    Ok((RecordType::ByteArray, sample))
}

fn render(summary: &Value) -> String {
    let mut text = String::new();
    let labels = [
        ("format", "Format"),
        ("recordType", "Record type"),
        ("compression", "Compression"),
        ("files", "Files"),
        ("bytes", "Bytes"),
        ("records", "Records"),
        ("sampledRecords", "Sampled records"),
        ("damage", "Damage"),
    ];
    for (key, label) in labels.into_iter().filter(|(key, _)| !summary[key].is_null()) {
        let _ = writeln!(text, "{:17}{}", format!("{label}:"), cell(&summary[key]));
    }
    let Some(columns) = summary["columns"].as_array() else {
        return text + "Spark's reader finds the columns of this format when a job starts.\n";
    };
    let row = |column: &Value| {
        let (least, most) = (cell(&column["minLength"]), cell(&column["maxLength"]));
        let length = if least == most { most } else { format!("{least} to {most}") };
        [cell(&column["name"]), cell(&column["type"]), length, cell(&column["records"])]
    };
    let is_sampled = columns.iter().any(|column| column.get("records").is_some());
    let (length, records) = if is_sampled { ("Length", "In records") } else { ("", "") };
    let header = ["Column", "Type", length, records].map(String::from);
    let rows: Vec<[String; 4]> = [header].into_iter().chain(columns.iter().map(row)).collect();
    let width = |at: usize| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0);
    let widths = [0, 1, 2, 3].map(width);
    text.push('\n');
    for row in &rows {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        let _ = writeln!(text, "{}", cells.collect::<String>().trim_end());
    }
    text
}

/// Control characters in a file's names do not reach the terminal.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.replace(char::is_control, "\u{fffd}"),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::*;
    use super::*;

    fn inspected(content: Vec<u8>) -> (String, Value) {
        let storage = Memory::new([content]);
        inspect(&storage, &storage.entries(), &Limits::default()).unwrap()
    }

    #[test]
    fn examples_show_their_features_with_types_and_lengths() {
        let records = [
            example(&[("ids", ints(&[1, 2])), ("x", floats(&[1.0]))]),
            example(&[("ids", ints(&[]))]),
        ];
        let (text, summary) = inspected(gzip(&frame(records)));
        assert!(text.contains("Compression:     gzip\n") && text.contains("Records:         2\n"));
        assert!(
            text.ends_with("ids     array<bigint>  0 to 2  2\nx       float          1       1\n")
        );
        assert_eq!(summary["recordType"], "Example");
    }

    #[test]
    fn other_messages_are_recognised() {
        let record_type = |record: Vec<u8>| inspected(frame([record])).1["recordType"].clone();
        let request = field(2, &[field(1, b"x"), field(2, b"\x08\x03\x38\x07")].concat());
        assert_eq!(
            record_type(sequence_example(&[], &[("s", vec![ints(&[1])])])),
            "SequenceExample"
        );
        assert_eq!(record_type(field(6, &field(1, &request))), "PredictionLog");
        assert_eq!(record_type(request), "PredictRequest");
        assert_eq!(record_type(b"\xff\xd8 a JPEG".to_vec()), "ByteArray");
    }
}
