//! The `output_options` of a format, or the `layout_options` of a layout.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::names::unknown;
use crate::{Result, usage};

/// Known options, each under the spelling that its format declares.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct FormatOptions(BTreeMap<String, String>);

impl FormatOptions {
    /// Matches keys without regard to case, as Spark does, and refuses the unknown ones.
    pub fn read(given: &BTreeMap<String, String>, kind: &str, known: &[&str]) -> Result<Self> {
        let mut options = BTreeMap::new();
        for (key, value) in given {
            let found = known.iter().find(|name| name.eq_ignore_ascii_case(key));
            let name = found.ok_or_else(|| unknown(kind, key, known))?;
            if options.insert((*name).to_owned(), value.clone()).is_some() {
                return Err(usage!("The {kind} '{name}' is given twice; give it once."));
            }
        }
        Ok(Self(options))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn flag(&self, key: &str, default: bool) -> Result<bool> {
        let Some(text) = self.get(key) else { return Ok(default) };
        let flag = text.to_lowercase().parse();
        flag.map_err(|_| usage!("The output option {key} is '{text}'; expected true or false."))
    }
}
