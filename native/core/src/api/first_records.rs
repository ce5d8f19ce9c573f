//! Trying the feeds on the first records of a job. A schema does not say how long a list is.

use std::sync::Arc;

use crate::base::faults::Faults;
use crate::base::settings::Limits;
use crate::base::storage::{Entry, Storage};
use crate::feed::{Fed, Tools};
use crate::plan::Plan;
use crate::source::{self, Split};
use crate::{Result, usage};

const ROWS: usize = 16;

/// Refuses a job that would stop at its first record, and that none of the next few fits either.
pub fn check(
    plan: &Plan,
    files: &[Entry],
    storage: Arc<dyn Storage>,
    limits: Limits,
) -> Result<()> {
    let file = files.iter().find(|file| file.length > 0);
    let (Some(spec), Some(scoring), Some(file)) = (&plan.source, &plan.scoring, file) else {
        return Ok(());
    };
    // An image or a text says nothing of the next.
    let decodes = scoring.feeds.iter().any(|feed| feed.has_images() || feed.tokenizes());
    let mut fed = scoring.feeds.iter().flat_map(|feed| feed.columns());
    let needs_folders = fed.any(|(name, _)| plan.folders.iter().any(|folder| folder == name));
    if plan.tolerance.is_tolerant() || decodes || needs_folders {
        return Ok(());
    }
    let whole = Split { path: file.path.clone(), start: 0, end: file.length, length: file.length };
    let mut source =
        source::open(storage, spec, vec![whole], plan.stored_columns()?, false, limits)?;
    let Some(batch) = source.next_batch(ROWS, limits.batch_bytes.value as usize)? else {
        return Ok(());
    };
    let mut faults = Faults::default();
    faults.extend(batch.errors);
    let tools = Tools { limits, tokenizer: None };
    Fed::new(&scoring.feeds, &batch.columns, &tools, &mut faults)?;
    match faults.reason(0).filter(|_| faults.len() == batch.columns.num_rows()) {
        Some(reason) => {
            let place = batch.origins.describe(0);
            Err(usage!("None of the first records fits the model. {place}: {reason}."))
        }
        None => Ok(()),
    }
}
