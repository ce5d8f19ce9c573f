//! Binding beside the columns that partition folders such as `day=1` give.

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema};

use super::bind::{Binder, Scoring};
use super::options::Options;
use crate::Result;
use crate::base::schema::is_from_folders;
use crate::feed::fields_named;

/// Binds to the files' own columns if that can be done, so that a folder's name never changes what
/// a model that runs without it is fed.
pub fn bind(binder: &Binder, options: &Options, warnings: &mut Vec<String>) -> Result<Scoring> {
    let (folders, stored): (Vec<_>, Vec<_>) =
        binder.schema.fields().iter().cloned().partition(|field| is_from_folders(field));
    if folders.is_empty() {
        return binder.bind(options, warnings);
    }
    let (folders, stored) = (Fields::from(folders), Arc::new(Schema::new(stored)));
    let mut found = Vec::new();
    let Ok(scoring) = Binder { schema: &stored, ..*binder }.bind(options, &mut found) else {
        return binder.bind(options, warnings);
    };
    warnings.append(&mut found);
    let stated = options.pairs("feed")?;
    for key in binder.model.inputs().unwrap_or_default().into_iter().map(|port| port.key) {
        if !fields_named(&folders, &key).is_empty() && stated.iter().all(|feed| feed.0 != key) {
            warnings.push(format!(
                "The input '{key}' is not fed from the partition folders of that name, since the \
                 model runs without them. To use them, add the feed {key}={key}."
            ));
        }
    }
    Ok(scoring)
}
