//! A message with a field too few or too many is refused.

use serde_json::{Value, json};

use super::Message;
use crate::task::Counters;

fn describe_files() -> Value {
    let runtime = json!({
        "settings": {}, "executorCores": 1, "taskCpus": 1, "overheadBytes": null,
        "hasFallback": false, "localDir": "/tmp", "archiveDirs": [], "pythons": [], "gpus": [],
        "shippedModel": null, "compiledModel": null, "shippedTokenizer": null, "opLibraries": [],
    });
    let file = json!({"path": "file:/a", "length": 1, "isDirectory": false});
    let fields = json!({
        "files": [file], "format": "text", "options": {}, "schema": null, "isInferred": false,
    });
    json!({"request": {"runtime": runtime, "request": {"describeFiles": fields}}})
}

fn assert_strict<T: serde::de::DeserializeOwned>(whole: &Value, pointer: &str) {
    let changed = |change: &dyn Fn(&mut serde_json::Map<String, Value>)| {
        let mut message = whole.clone();
        change(message.pointer_mut(pointer).unwrap().as_object_mut().unwrap());
        serde_json::from_value::<T>(message).err().map(|error| error.to_string())
    };
    assert_eq!(changed(&|_| ()), None);
    for name in whole.pointer(pointer).unwrap().as_object().unwrap().keys() {
        let error = changed(&|fields| drop(fields.remove(name)));
        assert_eq!(error, Some(format!("missing field `{name}`")));
    }
    assert!(changed(&|fields| drop(fields.insert("extra".into(), json!(1)))).is_some());
}

#[test]
fn every_field_of_a_request_is_required() {
    let request = "/request/request/describeFiles";
    for pointer in ["/request", "/request/runtime", request, &format!("{request}/files/0")] {
        assert_strict::<Message>(&describe_files(), pointer);
    }
    assert_strict::<Counters>(&json!(Counters::default()), "");
}
