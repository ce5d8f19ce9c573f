//! What a sentence-transformers folder does with the model's vectors for each token.

use serde_json::Value;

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
    let flags = pooling.as_object().into_iter().flatten().filter(|(_, is_on)| **is_on == true);
    let modes: Vec<&str> = match &pooling["pooling_mode"] {
        Value::String(mode) => vec![mode],
        Value::Array(modes) => modes.iter().filter_map(Value::as_str).collect(),
        _ => flags.filter_map(|(key, _)| key.strip_prefix("pooling_mode_")).collect(),
    };
    let pooled = match modes[..] {
        _ if has_prompt && pooling["include_prompt"] == false => return None,
        [] if pooling.is_null() && !modules.is_null() => return None,
        [] | ["mean" | "mean_tokens"] => format!("mean_pool({output})"),
        ["cls" | "cls_token"] => format!("at({output}, 0)"),
        ["lasttoken"] => format!("at({output}, -1)"),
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
