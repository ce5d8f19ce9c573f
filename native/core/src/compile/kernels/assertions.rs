//! Assertions, without the ops that only word their messages.

use crate::base::tensor::Elements;
use crate::codec::proto::attr_value::Value;
use crate::compile::net::{Id, Net};
use crate::compile::onnx;

/// The attribute that marks an assertion, and holds the fixed part of its message.
pub const MESSAGE: &str = "_message";

/// Leaves each assertion only its condition. Keras lists the unknown keys of a lookup in every
/// call, with ops that only TensorFlow has, in case there are any.
pub fn drop_messages(net: &mut Net) {
    let readers = net.readers();
    for position in net.checks.clone() {
        let node = &net.nodes[position];
        if node.is(&["Assert", "If", "StatelessIf"])
            && !node.outputs.iter().any(|output| readers.any(*output))
            && onnx::covers(net, &readers, node).is_ok()
        {
            let words: Vec<&str> = node.inputs.iter().filter_map(|id| words(net, *id)).collect();
            let (message, node) = (words.join(" "), &mut net.nodes[position]);
            node.set(MESSAGE, Value::S(message.into()));
            node.inputs.truncate(1);
        }
    }
}

fn words(net: &Net, value: Id) -> Option<&str> {
    match net.constant(value).map(|constant| &constant.elements) {
        Some(Elements::Strings(strings)) => str::from_utf8(strings.iter().next()??).ok(),
        _ => net.made_by(value, &["StringFormat"])?.text("template"),
    }
}
