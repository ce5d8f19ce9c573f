//! Rules that the JVM needs too, and asks for so that each is written once.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::{memory, names};
use crate::engine::serving;
use crate::plan::options::Method;
use crate::task::Counters;

/// A question that needs no process and no file. Scala's `Lookup` has a method for each.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
#[allow(missing_docs, reason = "Scala's methods have the documentation")]
pub enum Lookup {
    OptionsOf { call: Method },
    ZeroCounters {},
    Redact { text: String },
    HasPassword { uri: String },
    IsServed { uri: String },
    PeakMemory { bytes: u64, is_compiled: bool },
    UnknownName { kind: String, name: String, choices: Vec<String> },
}

impl Lookup {
    /// The reply.
    pub fn answer(self) -> Value {
        match self {
            Self::OptionsOf { call } => json!(call.options()),
            Self::ZeroCounters {} => json!(Counters::default()),
            Self::Redact { text } => json!(names::redact(&text)),
            Self::HasPassword { uri } => json!(names::has_password(&uri)),
            Self::IsServed { uri } => json!(serving::is_address(&uri)),
            Self::PeakMemory { bytes, is_compiled: true } => {
                json!(memory::compiled_peak_bytes(bytes))
            }
            Self::PeakMemory { bytes, .. } => json!(memory::peak_bytes(bytes)),
            Self::UnknownName { kind, name, choices } => {
                json!(names::unknown(&kind, &name, choices).to_string())
            }
        }
    }
}
