//! Whether calls of tokenized text may be padded to their longest row.
//!
//! They are only once a trial has shown that the model's mask hides the padding. Otherwise only rows
//! of the very same length share a call.

use super::alone::call_alone;
use super::compare::dependent_output;
use crate::base::tensor::Layout;
use crate::fetch::Fetch;
use crate::score::caller::Caller;
use crate::score::evidence::Padding;
use crate::score::output::{Output, Trim};
use crate::{Error, Result};

/// The most padding of the trial.
const TRIAL_PADDING: usize = 32;

/// Decides whether calls of `rows` are padded, by a trial if none has been made.
pub fn choose_padding(caller: &mut Caller, rows: &[usize]) -> Result<()> {
    let scoring = caller.scoring;
    if !scoring.deterministic || scoring.batch_size == Some(1) || !caller.fed.can_pad() {
        return Ok(());
    }
    let known = caller.learned().evidence.padding.clone();
    let padding = if known.is_some() { known } else { try_padding(caller, rows)? };
    caller.token_axes = match &padding {
        Some(Padding::Masked(axes)) => Some(axes.clone()),
        _ => None,
    };
    if padding.is_some() {
        caller.learned().evidence.padding = padding;
    }
    Ok(())
}

/// Runs a short row with and without padding. Shows nothing if no row would be padded, or if the
/// model rejects that one.
fn try_padding(caller: &mut Caller, rows: &[usize]) -> Result<Option<Padding>> {
    let (mut rows, fed, scoring) = (rows.to_vec(), caller.fed, caller.scoring);
    rows.sort_by_key(|row| fed.tokens[*row]);
    let longest = rows.last().map_or(0, |row| fed.tokens[*row]);
    rows.retain(|row| (1..longest).contains(&fed.tokens[*row]));
    let Some(&row) = rows.get(rows.len() / 4) else { return Ok(None) };
    let (length, copies) = (fed.tokens[row], scoring.fixed_batch.unwrap_or(2));
    let width = longest.min(length + TRIAL_PADDING);
    let alone = match call_alone(caller, row) {
        Err(Error::Rejected(_)) => return Ok(None),
        other => other?,
    };
    let inputs = fed.padded_tensors(&vec![row; copies], width);
    let mut padded = match caller.run_made_up(&inputs, copies) {
        Err(Error::Rejected(_) | Error::Usage(_)) => return Ok(Some(Padding::ChangesResults)),
        other => other?,
    };
    let mut axes = Vec::new();
    for ((fetch, alone), padded) in scoring.fetches.iter().zip(&alone).zip(&mut padded) {
        let own = token_axes(fetch, [alone, padded], [length, width]);
        let lengths = vec![length; copies];
        padded.trim = (!own.is_empty()).then(|| Trim { axes: own.clone(), lengths });
        axes.push(own);
    }
    // This row's results are compared as those of any padded call.
    caller.token_axes = Some(axes.clone());
    let Some(key) = dependent_output(caller, row, (&padded, 0), (&alone, 0))? else {
        return Ok(Some(Padding::Masked(axes)));
    };
    log::warn!(
        "The output '{key}' changes with padding in spite of the mask, so only texts of equal \
         length share a call, which may be slower."
    );
    Ok(Some(Padding::ChangesResults))
}

/// The axes of a row that had each of two `lengths` in its turn. One size could be chance.
fn token_axes(fetch: &Fetch, outputs: [&Output; 2], lengths: [usize; 2]) -> Vec<usize> {
    if !matches!(fetch.port.layout, Layout::Dense(_)) {
        return Vec::new();
    }
    let [short, long] = outputs.map(|output| output.tensors[0].shape.iter().skip(1));
    let axes = short.zip(long).enumerate();
    axes.filter(|(_, (short, long))| [**short, **long] == lengths).map(|(axis, _)| axis).collect()
}
