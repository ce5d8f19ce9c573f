//! The feeds and fetches that `tfscore inspect` suggests, from the look of a signature.

use super::hub::{EMBEDDING, TOKEN_VECTORS};
use crate::base::shape::is_channels_first;
use crate::base::tensor::{DType, Layout, Port};

/// The flags of a command, and what the user must still decide.
#[derive(Default)]
pub(super) struct Suggestion {
    pub flags: Vec<(&'static str, String)>,
    pub notes: Vec<String>,
}

/// What the files beside a model allow.
pub(super) struct Companions {
    pub has_tokenizer: bool,
    pub has_preprocessor: bool,
    /// The fetch of an embedding, unless the folder makes one that our functions cannot.
    pub embedding: Option<String>,
    /// How many classes have names.
    pub labels: Option<usize>,
}

pub(super) fn suggest(inputs: &[Port], outputs: &[Port], beside: &Companions) -> Suggestion {
    let mut all = Suggestion::default();
    let is_text = beside.has_tokenizer && inputs.iter().any(|port| port.key == "input_ids");
    let (mut by_name, mut keep) = (Vec::new(), "ID");
    for port @ Port { key, .. } in inputs {
        let spec = match (key.as_str(), image_feed(port)) {
            ("input_ids", _) if is_text => "tokenize(TEXT)".to_owned(),
            ("attention_mask" | "token_type_ids", _) if is_text => continue,
            _ if beside.has_preprocessor && takes_pixels(port) && inputs.len() == 1 => {
                keep = "_file";
                all.notes.push("INPUT is a folder of images.".into());
                "preprocess(content)".to_owned()
            }
            ("pixel_values", _) if beside.has_preprocessor && takes_pixels(port) => {
                all.notes.push("IMAGE is a binary column of encoded images.".into());
                "preprocess(IMAGE)".to_owned()
            }
            (_, Some(spec)) if inputs.len() == 1 => {
                keep = "_file";
                let in_order = |spec: String| match is_channels_first(dense_shape(port)) {
                    true => format!("channels_first({spec})"),
                    false => spec,
                };
                let scaled = in_order(format!("normalize({spec}, MEAN, STD)"));
                all.notes.push(format!(
                    "INPUT is a folder of images, whose pixels run from 0 to 255. If the model was \
                     trained on others, scale them: {scaled}."
                ));
                in_order(spec)
            }
            _ if inputs.len() == 1 && is_features(port) => {
                all.notes.push(
                    "COLUMNS are the features in the model's order, or one array of them.".into(),
                );
                "concat(COLUMNS)".to_owned()
            }
            _ => {
                by_name.push(key);
                continue;
            }
        };
        all.flags.push(("feed", format!("{key}={spec}")));
    }
    if let Some(key) = by_name.first() {
        all.notes.push(format!(
            "An input takes the column of its name; for another, add --feed {key}=COLUMN."
        ));
    }
    let outputs = if outputs.iter().any(|port| port.key == EMBEDDING) { &[] } else { outputs };
    let fetches = outputs.iter().filter_map(|port| fetch(port, is_text, beside));
    all.flags.extend(fetches.map(|fetch| ("fetch", fetch)));
    if is_text && beside.embedding.is_none() && outputs.iter().any(|at| at.key == TOKEN_VECTORS) {
        all.notes.push(format!(
            "No fetch makes this folder's embedding of {TOKEN_VECTORS}. Export the model with the \
             steps of its modules.json inside."
        ));
    }
    all.flags.push(("keep", keep.to_owned()));
    all
}

fn dense_shape(port: &Port) -> &[Option<usize>] {
    let is_dense = matches!(port.layout, Layout::Dense(_));
    port.shape.as_deref().filter(|_| is_dense).unwrap_or_default()
}

fn is_features(port: &Port) -> bool {
    port.dtype.is_float() && matches!(dense_shape(port), [_, Some(2..)])
}

/// Models of sound have a `preprocessor_config.json` too, but inputs of fewer axes.
fn takes_pixels(port: &Port) -> bool {
    let is_named = port.shape.is_none() && port.key == "pixel_values";
    port.dtype.is_float() && (dense_shape(port).len() == 4 || is_named)
}

fn image_feed(port: &Port) -> Option<String> {
    let ([_, height, width, Some(1 | 3 | 4)] | [_, Some(1 | 3 | 4), height, width]) =
        dense_shape(port)
    else {
        return None;
    };
    let spec = match height.and(*width) {
        _ if !port.dtype.is_float() && port.dtype != DType::UInt8 => return None,
        None => "decode_image(content)",
        Some(_) if port.dtype.is_float() => "resize(decode_image(content))",
        Some(_) => "cast(resize(decode_image(content)))",
    };
    Some(spec.to_owned())
}

/// Without any, the default outputs are fetched as they are.
fn fetch(port: &Port, is_text: bool, beside: &Companions) -> Option<String> {
    match (port.key.as_str(), dense_shape(port)) {
        (TOKEN_VECTORS, [_, _, _]) if is_text => {
            Some(format!("embedding={}", beside.embedding.as_ref()?))
        }
        ("logits", [_, Some(classes @ 2..)]) if beside.labels == Some(*classes) => {
            Some("label=label(argmax(logits))".to_owned())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A size of 0 stands for an unknown one.
    fn port(key: &str, dtype: DType, sizes: &[usize]) -> Port {
        let shape = Some(sizes.iter().map(|size| Some(*size).filter(|size| *size > 0)).collect());
        Port { key: key.to_owned(), dtype, shape, layout: Layout::Dense(format!("{key}:0")) }
    }

    fn flags(inputs: &[Port], outputs: &[Port], has_tokenizer: bool) -> Vec<String> {
        let all = suggest(
            inputs,
            outputs,
            &Companions {
                has_tokenizer,
                has_preprocessor: false,
                embedding: None,
                labels: Some(2),
            },
        );
        all.flags.iter().map(|(flag, value)| format!("{flag} {value}")).collect()
    }

    #[test]
    fn a_lone_input_gets_the_feed_of_its_shape() {
        let of = |dtype, sizes: &[usize]| flags(&[port("x", dtype, sizes)], &[], false);
        let image = ["feed x=resize(decode_image(content))", "keep _file"];
        assert_eq!(of(DType::Float32, &[0, 224, 224, 3]), image);
        assert_eq!(of(DType::UInt8, &[1, 0, 0, 3]), ["feed x=decode_image(content)", "keep _file"]);
        let planes = ["feed x=channels_first(resize(decode_image(content)))", "keep _file"];
        assert_eq!(of(DType::Float32, &[0, 3, 224, 224]), planes);
        assert_eq!(of(DType::Float32, &[0, 12]), ["feed x=concat(COLUMNS)", "keep ID"]);
        assert_eq!(of(DType::String, &[0]), ["keep ID"]);
    }

    #[test]
    fn text_is_tokenized_only_where_there_is_a_tokenizer() {
        let inputs = ["attention_mask", "input_ids"].map(|key| port(key, DType::Int32, &[0, 0]));
        let logits = [port("logits", DType::Float32, &[0, 2])];
        let (label, keep) = ("fetch label=label(argmax(logits))", "keep ID");
        assert_eq!(flags(&inputs, &logits, true), ["feed input_ids=tokenize(TEXT)", label, keep]);
        assert_eq!(flags(&inputs, &logits, false), [label, keep]);
    }
}
