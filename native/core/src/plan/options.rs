//! The options of a call, as the user gave them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::base::batch::ERROR_COLUMN;
use crate::base::names::unknown;
use crate::{Result, usage};

/// The options of `load`.
pub const LOADING: &[&str] = &[
    "signature",
    "tags",
    "version",
    "version_label",
    "op_libraries",
    "engine",
    "precision",
    "tokenizer",
    "allow_random",
];
const SCORING: &[&str] = &["feed", "fetch", "batch_size", "on_error", "max_errors", "error_column"];
/// The JVM uses these before a plan is made.
const READING: &[&str] = &["input_format", "input_options", "schema"];
const WRITING: &[&str] = &["shards", "keep", "mode"];
const TABLES: &[&str] = &["where", "partition_by", "checkpoint"];
/// The options that a sink takes.
pub const SINK: &[&str] =
    &["output_format", "output_options", "compression", "layout", "layout_options", "part_name"];

/// A call of the public interface.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Load,
    Predict,
    Function,
    PredictInstances,
    PredictFiles,
    PredictTable,
    Write,
    TfPredict,
    Compile,
}

impl Method {
    /// The options that it takes. The JVM refuses any other.
    pub fn options(self) -> Vec<&'static str> {
        match self {
            Self::Load => LOADING.to_vec(),
            Self::Predict | Self::Function | Self::PredictInstances => SCORING.to_vec(),
            Self::PredictFiles => [SCORING, READING, WRITING, SINK].concat(),
            Self::PredictTable => {
                let of_files = ["input_options", "keep", "mode", "output_format", "output_options"];
                [SCORING, &of_files, TABLES].concat()
            }
            Self::Write => [SCORING, WRITING, SINK].concat(),
            Self::Compile => vec!["fetch"],
            Self::TfPredict => [LOADING, SCORING].concat(),
        }
    }
}

const DEFAULT_MAX_ERRORS: i64 = 1000;

/// Options by name; null means not given.
#[derive(Debug, Default, Deserialize)]
pub struct Options(Map<String, Value>);

impl Options {
    /// One option; `expected` says what a right value is.
    pub fn get<T: DeserializeOwned>(&self, name: &str, expected: &str) -> Result<Option<T>> {
        let value = self.0.get(name).unwrap_or(&Value::Null);
        Option::deserialize(value).map_err(|_| usage!("{name} is {value}; expected {expected}."))
    }

    /// The options of a group, as the struct that has their names.
    pub fn group<T: DeserializeOwned>(&self, names: &[&str]) -> Result<T> {
        let given =
            self.0.iter().filter(|(name, value)| names.contains(&&***name) && !value.is_null());
        let read = |options: Map<_, _>| T::deserialize(Value::Object(options));
        let given: Map<_, _> = given.map(|(name, value)| (name.clone(), value.clone())).collect();
        for (name, value) in &given {
            read(Map::from_iter([(name.clone(), value.clone())]))
                .map_err(|error| usage!("{name} is {value}: {error}."))?;
        }
        read(given).map_err(|error| usage!("Bad options: {error}."))
    }

    /// The `target = spec` pairs of `feed` or `fetch`.
    pub fn pairs(&self, name: &str) -> Result<Vec<(String, String)>> {
        Ok(self.get(name, "names, each with a spec that is a string")?.unwrap_or_default())
    }

    /// The name of the column that says why a row is bad.
    pub fn error_column(&self) -> Result<String> {
        match self.get::<String>("error_column", "a column's name")? {
            Some(name) if name.is_empty() => Err(usage!("error_column is empty; expected a name.")),
            name => Ok(name.unwrap_or_else(|| ERROR_COLUMN.to_owned())),
        }
    }

    /// What becomes of bad rows.
    pub fn tolerance(&self) -> Result<Tolerance> {
        let on_error = match self.get::<String>("on_error", "fail, keep or skip")?.as_deref() {
            None | Some("fail") => OnError::Fail,
            Some("keep") => OnError::Keep,
            Some("skip") => OnError::Skip,
            Some(other) => return Err(unknown("on_error", other, ["fail", "keep", "skip"])),
        };
        let expected = "a count, or -1 for no limit";
        match self.get("max_errors", expected)?.unwrap_or(DEFAULT_MAX_ERRORS) {
            max_errors @ -1.. => Ok(Tolerance { on_error, max_errors }),
            other => Err(usage!("max_errors is {other}; expected {expected}.")),
        }
    }
}

/// What becomes of a bad row.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OnError {
    /// It stops the job.
    Fail,
    /// It gets null outputs and a reason.
    Keep,
    /// It is left out.
    Skip,
}

/// How many bad rows a job takes, and how.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Tolerance {
    /// What becomes of each.
    pub on_error: OnError,
    /// How many there may be; -1 for any number.
    pub max_errors: i64,
}

impl Tolerance {
    /// Whether a job goes on after a bad row.
    pub fn is_tolerant(&self) -> bool {
        self.on_error != OnError::Fail
    }

    /// The message for too many bad rows, if `failed` is too many.
    pub fn excess(&self, failed: u64) -> Option<String> {
        u64::try_from(self.max_errors).ok().filter(|most| failed > *most).map(|most| {
            format!("{failed} rows failed, more than max_errors={most} allows; raise it, or pass -1 for no limit.")
        })
    }
}
