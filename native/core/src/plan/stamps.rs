//! The fetches that say which model scored a row.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use arrow::datatypes::Field;
use serde::{Deserialize, Serialize};

use crate::model::Origin;

const URI: &str = "_model_uri";
const VERSION: &str = "_model_version";
const FINGERPRINT: &str = "_model_fingerprint";

/// A column with one value, in null and bad rows too.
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
                _ => return true,
            };
            stamps.push(Self { column: column.clone(), fact });
            false
        });
        stamps
    }

    /// What the user fetched.
    pub(super) fn spec(&self) -> &'static str {
        match self.fact {
            Fact::Uri(_) => URI,
            Fact::Version(_) => VERSION,
            Fact::Fingerprint(_) => FINGERPRINT,
        }
    }

    /// The version that it writes, if it writes one.
    pub(super) fn version(&self) -> Option<i64> {
        if let Fact::Version(version) = self.fact { version } else { None }
    }

    pub(super) fn field(&self) -> Field {
        Field::new(&self.column, self.values(0).data_type().clone(), true)
    }

    /// The column for a batch of `rows`.
    pub fn values(&self, rows: usize) -> ArrayRef {
        match &self.fact {
            Fact::Version(version) => Arc::new(Int64Array::from_iter(repeat_n(*version, rows))),
            Fact::Uri(text) | Fact::Fingerprint(text) => {
                Arc::new(StringArray::from_iter_values(repeat_n(text, rows)))
            }
        }
    }
}
