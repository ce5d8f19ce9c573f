//! What a sentence-transformers folder does with the model's vectors for each token.

use serde_json::Value;

use super::hub::{Mode, pooling_modes};

/// The folder of the pooling module that `modules.json` names, or else the usual one.
pub(super) fn pooling_folder(modules: &Value) -> &str {
    let named = each(modules).find(|module| kind(module) == "Pooling");
    let path = named.and_then(|module| module["path"].as_str());
    path.filter(|path| !path.is_empty() && !path.contains(['/', '.'])).unwrap_or("1_Pooling")
}

/// The fetch that makes the folder's embedding of `output`, unless our functions cannot.
pub(super) fn embedding(
    output: &str,
    modules: &Value,
    pooling: &Value,
    has_prompt: bool,
) -> Option<String> {
    let pooled = match pooling_modes(pooling)?[..] {
        _ if has_prompt && pooling["include_prompt"] == false => return None,
        _ if pooling.is_null() && !modules.is_null() => return None,
        [Mode::Mean] => format!("mean_pool({output})"),
        [Mode::First] => format!("at({output}, 0)"),
        [Mode::Last] => format!("at({output}, -1)"),
        _ => return None,
    };
    match each(modules).map(kind).collect::<Vec<_>>()[..] {
        ["Transformer", "Pooling"] => Some(pooled),
        [] | ["Transformer", "Pooling", "Normalize"] => Some(format!("l2_normalize({pooled})")),
        _ => None,
    }
}

fn each(modules: &Value) -> impl Iterator<Item = &Value> {
    modules.as_array().into_iter().flatten()
}

fn kind(module: &Value) -> &str {
    module["type"].as_str().and_then(|class| class.rsplit('.').next()).unwrap_or_default()
}
