//! Tells a bad row from an input that has no batch axis, where the model declares no rank.

use crate::base::tensor::Tensor;
use crate::feed::{Feed, tensor_names};
use crate::score::caller::Caller;
use crate::score::evidence::SingleRow;
use crate::{Error, Result, usage};

/// Fails the job if the model takes a rejected `row` once it has no batch axis. Otherwise gives
/// a hint to add to the row's reason, which is empty if the batch axis is known to be right.
pub fn check_batch_axis(caller: &mut Caller, row: usize) -> Result<String> {
    let feeds = &caller.scoring.feeds;
    let is_open = |feed: &&Feed| feed.port.shape.is_none() && feed.stacks_rows();
    let open: Vec<&Feed> = feeds.iter().filter(is_open).collect();
    if open.is_empty() || caller.scoring.fixed_batch > Some(1) || has_taken_a_batch(caller) {
        return Ok(String::new());
    }
    let (names, batched) = (tensor_names(feeds), caller.fed.tensors(&[row]));
    // It may be a fetch that rejected the row.
    if takes(caller, &batched)? {
        return Ok(String::new());
    }
    for suspects in open.chunks(1).chain((open.len() > 1).then_some(&open[..])) {
        let mut inputs = batched.clone();
        for (input, name) in inputs.iter_mut().zip(&names) {
            if suspects.iter().any(|feed| feed.port.layout.tensors() == [*name]) {
                input.shape.remove(0);
            }
        }
        if takes(caller, &inputs)? {
            return Err(usage!(
                "The model declares no rank for '{}', and takes a row there only without a \
                     batch axis. Feed {} to run one row a call.",
                suspects[0].port.key,
                unbatched(suspects)
            ));
        }
    }
    Ok(format!("; if the model takes no batch axis, feed {}", unbatched(&open)))
}

fn has_taken_a_batch(caller: &Caller) -> bool {
    let evidence = &caller.learned().evidence;
    evidence.single_row != SingleRow::Untried || evidence.checked.is_some()
}

fn takes(caller: &mut Caller, inputs: &[Tensor]) -> Result<bool> {
    // No row is blamed for these, so a server's rejection need not be confirmed.
    match caller.run(inputs, true) {
        Err(Error::Cancelled) => Err(Error::Cancelled),
        outcome => Ok(outcome.is_ok()),
    }
}

fn unbatched(feeds: &[&Feed]) -> String {
    let cure = |feed: &&Feed| format!("{}=unbatched({})", feed.port.key, feed.spec);
    feeds.iter().map(cure).collect::<Vec<_>>().join(" and ")
}
