//! The fetches that are no output: which model scored a row, and where its windows lie.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use arrow::datatypes::{DataType, Field, Fields};
use serde::{Deserialize, Serialize};

use crate::base::schema::list_of;
use crate::model::Origin;
use crate::{Result, usage};

const URI: &str = "_model_uri";
const VERSION: &str = "_model_version";
const FINGERPRINT: &str = "_model_fingerprint";
const CHUNKS: &str = "_chunks";

/// The fields of an item of `_chunks`.
pub fn span_fields() -> Fields {
    ["start", "end"].map(|name| Field::new(name, DataType::Int32, true)).into_iter().collect()
}

/// A fetched column that needs no call of the model.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Stamp {
    /// The column's name.
    pub column: String,
    fact: Fact,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
enum Fact {
    Uri(String),
    Version(Option<i64>),
    Fingerprint(String),
    Chunks,
}

impl Stamp {
    /// Takes the stamps out of the `column = spec` pairs of `fetch`.
    pub(super) fn take(pairs: &mut Vec<(String, String)>, origin: &Origin) -> Vec<Self> {
        let mut stamps = Vec::new();
        pairs.retain(|(column, spec)| {
            let fact = match spec.trim() {
                URI => Fact::Uri(origin.uri.clone()),
                VERSION => Fact::Version(origin.version.and_then(|number| number.try_into().ok())),
                FINGERPRINT => Fact::Fingerprint(origin.fingerprint.clone()),
                CHUNKS => Fact::Chunks,
                _ => return true,
            };
            stamps.push(Self { column: column.clone(), fact });
            false
        });
        stamps
    }

    /// Refuses the name of a stamp, where that of an output must stand.
    pub(super) fn refuse_as_output(name: &str) -> Result<()> {
        match [URI, VERSION, FINGERPRINT, CHUNKS].contains(&name) {
            true => {
                Err(usage!("{name} takes no function; fetch it whole, and change it in Spark."))
            }
            false => Ok(()),
        }
    }

    /// What the user fetched.
    pub(super) fn spec(&self) -> &'static str {
        match self.fact {
            Fact::Uri(_) => URI,
            Fact::Version(_) => VERSION,
            Fact::Fingerprint(_) => FINGERPRINT,
            Fact::Chunks => CHUNKS,
        }
    }

    /// The version that it writes, if it writes one.
    pub(super) fn version(&self) -> Option<i64> {
        if let Fact::Version(version) = self.fact { version } else { None }
    }

    pub(super) fn is_chunks(&self) -> bool {
        matches!(self.fact, Fact::Chunks)
    }

    pub(super) fn field(&self) -> Field {
        let spans = || list_of(DataType::Struct(span_fields()));
        let data_type = self.values(0).map_or_else(spans, |values| values.data_type().clone());
        Field::new(&self.column, data_type, true)
    }

    /// The column for a batch of `rows`, null and bad ones too, if all have the same value.
    pub fn values(&self, rows: usize) -> Option<ArrayRef> {
        Some(match &self.fact {
            Fact::Chunks => return None,
            Fact::Version(version) => Arc::new(Int64Array::from_iter(repeat_n(*version, rows))),
            Fact::Uri(text) | Fact::Fingerprint(text) => {
                Arc::new(StringArray::from_iter_values(repeat_n(text, rows)))
            }
        })
    }
}
