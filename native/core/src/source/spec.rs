//! A format and its options, checked.

use std::collections::BTreeMap;

use arrow::datatypes::Fields;
use serde::{Deserialize, Serialize};

use super::Split;
use super::layout::PROVIDED;
use crate::base::batch::RECORD_COLUMN;
use crate::base::names::unknown;
use crate::{Result, usage};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    TfRecord,
    Text,
    Parquet,
    Binary,
}

/// The message that each record of a TFRecord file holds.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(super) enum RecordType {
    Example,
    SequenceExample,
    ByteArray,
    PredictRequest,
    PredictionLog,
}

const FORMATS: [(&str, Format); 4] = [
    ("tfrecord", Format::TfRecord),
    ("text", Format::Text),
    ("parquet", Format::Parquet),
    ("binary", Format::Binary),
];

const RECORD_TYPES: [(&str, RecordType); 5] = [
    ("Example", RecordType::Example),
    ("SequenceExample", RecordType::SequenceExample),
    ("ByteArray", RecordType::ByteArray),
    ("PredictRequest", RecordType::PredictRequest),
    ("PredictionLog", RecordType::PredictionLog),
];

/// How to read a job's files.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceSpec {
    pub(super) format: Format,
    /// `None` takes both Examples and SequenceExamples.
    pub(super) record_type: Option<RecordType>,
    /// Whether a file may be read by ranges.
    pub(super) split: bool,
    /// Whether the first axis of a request's tensors is its rows.
    pub(super) batched: bool,
    pub(super) sample_files: usize,
    pub(super) sample_records: usize,
    /// Stored columns that bear the name of one that we provide, and so hide it.
    pub(super) hiding: Vec<String>,
    /// Whether the user chose the columns, by giving a schema.
    pub(super) has_schema: bool,
    /// Whether a stored column that is not read would be lost against the user's wish.
    pub(super) needs_all: bool,
}

impl SourceSpec {
    pub(super) fn new(format: Format) -> Self {
        Self {
            format,
            record_type: None,
            split: format != Format::Binary,
            batched: true,
            sample_files: 32,
            sample_records: 20_000,
            hiding: Vec::new(),
            has_schema: false,
            needs_all: false,
        }
    }

    pub(super) fn parse(format: &str, options: &BTreeMap<String, String>) -> Result<Self> {
        let name = if format.eq_ignore_ascii_case("tfrecords") { "tfrecord" } else { format };
        let mut spec = Self::new(choose("input format", name, &FORMATS)?);
        let known: &[&str] = match spec.format {
            Format::TfRecord => &[
                "recordType",
                "split",
                "batched",
                "sampleFiles",
                "sampleRecords",
                "codec",
                "compression",
            ],
            Format::Text | Format::Parquet => &["split"],
            Format::Binary => &[],
        };
        for (key, value) in options {
            let Some(key) = known.iter().find(|known| known.eq_ignore_ascii_case(key)) else {
                return Err(unknown(&format!("{name} input option"), key, known));
            };
            match *key {
                "recordType" => spec.record_type = Some(choose(key, value, &RECORD_TYPES)?),
                "split" => spec.split = flag(key, value)?,
                "batched" => spec.batched = flag(key, value)?,
                "sampleFiles" => spec.sample_files = count(key, value)?,
                "sampleRecords" => spec.sample_records = count(key, value)?,
                // Jobs share one set of options for reading and writing; content tells the codec.
                _ => {}
            }
        }
        Ok(spec)
    }

    /// The column that a lone string input takes by default.
    pub fn raw_column(&self) -> Option<&str> {
        use RecordType::{PredictRequest, PredictionLog};
        match self.format {
            // A model takes a request's inputs, never the request.
            _ if matches!(self.record_type, Some(PredictRequest | PredictionLog)) => None,
            _ if self.record_type == Some(RecordType::ByteArray) => {
                Some(super::tfrecord::BYTES_COLUMN)
            }
            Format::TfRecord => Some(RECORD_COLUMN),
            Format::Text => Some(super::text::COLUMN),
            Format::Binary => Some(super::binary::COLUMN),
            Format::Parquet => None,
        }
    }

    /// Whether the schema, unless given, comes from a sample of the records.
    pub fn is_sampled(&self) -> bool {
        self.format == Format::TfRecord && self.record_type != Some(RecordType::ByteArray)
    }

    /// Says that the schema which was given came from a sample, and so may lack columns.
    pub fn set_inferred(&mut self) {
        self.has_schema = false;
    }

    /// Says whether the job keeps or feeds every column.
    pub fn take_all(&mut self, takes_all: bool) {
        self.needs_all = takes_all && !self.has_schema;
    }

    /// Lets files that were written with `_file` or `_offset` kept be read back as written.
    pub(super) fn prefer_stored(&mut self, stored: &Fields) {
        let provided = PROVIDED.into_iter();
        self.hiding = provided.filter(|name| stored.find(name).is_some()).map(Into::into).collect();
    }

    /// Where files may not be split, the first range stands for the file and the others for nothing.
    pub(super) fn range_to_read(&self, split: Split) -> Option<Split> {
        let end = if self.split { split.end.min(split.length) } else { split.length };
        let has_bytes = split.start < split.end.min(split.length);
        // An empty file is a row too, where files are rows.
        let has_rows = has_bytes || self.format == Format::Binary;
        (has_rows && (self.split || split.start == 0)).then_some(Split { end, ..split })
    }
}

fn choose<T: Copy>(kind: &str, name: &str, choices: &[(&str, T)]) -> Result<T> {
    let found = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(name));
    found.map(|(_, value)| *value).ok_or_else(|| unknown(kind, name, choices.iter().map(|c| c.0)))
}

pub(super) fn flag(key: &str, value: &str) -> Result<bool> {
    let parsed = value.trim().to_lowercase().parse();
    parsed.map_err(|_| usage!("The option {key} is '{value}'; expected true or false."))
}

fn count(key: &str, value: &str) -> Result<usize> {
    let parsed = value.trim().parse().ok().filter(|count| *count > 0);
    parsed.ok_or_else(|| usage!("The option {key} is '{value}'; expected a positive number."))
}

#[cfg(test)]
mod tests {
    use super::super::testing::options;
    use super::*;

    #[test]
    fn keys_and_values_ignore_case() {
        let given = options(&[("RECORDTYPE", "bytearray"), ("Split", "False")]);
        let spec = SourceSpec::parse("TFRecords", &given).unwrap();
        assert_eq!((spec.record_type, spec.split), (Some(RecordType::ByteArray), false));
    }

    #[test]
    fn a_wrong_key_or_value_is_refused_with_the_choices() {
        let refusal = |format, key, value| {
            SourceSpec::parse(format, &options(&[(key, value)])).unwrap_err().to_string()
        };
        assert!(refusal("tfrecord", "recordTyp", "Example").contains("Did you mean 'recordType'"));
        assert!(refusal("tfrecord", "recordType", "Sequence").contains("SequenceExample"));
        assert!(refusal("tfrecord", "sampleFiles", "0").contains("positive"));
        assert!(refusal("text", "split", "no").contains("true or false"));
        assert!(refusal("text", "recordType", "Example").contains("The choices are: split."));
    }
}
