//! Binding beside the columns that partition folders such as `day=1` give.

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema};

use super::bind::{Binder, Scoring};
use super::options::Options;
use crate::Result;
use crate::base::schema::is_from_folders;
use crate::base::tensor::Port;
use crate::feed::{Feed, fields_named};

/// A feed's star leaves the folders out, unless the job needs one of them.
pub fn bind(binder: &Binder, options: &Options, warnings: &mut Vec<String>) -> Result<Scoring> {
    let (folders, stored): (Vec<_>, Vec<_>) =
        binder.schema.fields().iter().cloned().partition(|field| is_from_folders(field));
    let (folders, stated) = (Fields::from(folders), options.pairs("feed")?);
    let takes_folder = |port: &Port| {
        !fields_named(&folders, &port.key).is_empty() && stated.iter().all(|at| at.0 != port.key)
    };
    let may_have_star = !folders.is_empty() && stated.iter().any(|(_, spec)| spec.contains('*'));
    if may_have_star && !binder.model.inputs().unwrap_or_default().iter().any(takes_folder) {
        let (stored, mut found) = (Arc::new(Schema::new(stored)), Vec::new());
        if let Ok(scoring) = (Binder { schema: &stored, ..*binder }).bind(options, &mut found)
            && scoring.feeds.iter().any(Feed::has_star)
        {
            warnings.append(&mut found);
            return Ok(scoring);
        }
    }
    binder.bind(options, warnings)
}
