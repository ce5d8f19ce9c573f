//! Any record, read as any message into any type, gives valid columns and spares its neighbours.
#![no_main]

use serde_json::{Value, json};
use tfscore_core::Error;
use tfscore_core::codec::tfrecord::frame;
use tfscore_fuzz::read;

const TYPES: [&str; 8] =
    ["long", "integer", "boolean", "float", "double", "decimal(9,2)", "string", "binary"];

fn schema(choice: u8) -> Value {
    let array = |inner, _| json!({"type": "array", "elementType": inner});
    let column = |(depth, name)| {
        let data_type = (0..depth).fold(json!(TYPES[usize::from(choice) % TYPES.len()]), array);
        json!({"name": name, "type": data_type})
    };
    let fields: Value = ["", "a", "b"].into_iter().enumerate().map(column).collect();
    json!({"fields": fields})
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, record @ ..] = input else { return };
    let file = [frame(record), frame(b""), frame(record)].concat();

    let batches = read(&file, None, Some(&schema(*choice)), 1).expect("only rows may fail");
    let rows = batches
        .iter()
        .flat_map(|batch| (0..batch.columns.num_rows()).map(|row| batch.columns.slice(row, 1)));
    let rows: Vec<_> = rows.collect();
    assert!(rows.len() == 3 && rows[1].columns().iter().all(|column| column.null_count() == 1));
    assert_eq!(rows[0], rows[2]);

    for record_type in [None, Some("Example"), Some("PredictRequest"), Some("PredictionLog")] {
        if let Err(Error::Arrow(bug)) = read(&file, record_type, None, 1) {
            panic!("{bug}");
        }
    }
});
