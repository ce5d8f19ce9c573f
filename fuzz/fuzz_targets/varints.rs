//! Any packed list of integers, which vector code reads, gives what `prost` reads from it.
#![no_main]

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use prost::encoding::{bytes, decode_varint};
use serde_json::json;
use tfscore_core::codec::tfrecord::frame;
use tfscore_fuzz::read;

fn field(number: u32, content: &[u8]) -> Vec<u8> {
    let mut encoded = Vec::new();
    bytes::encode(number, &content.to_vec(), &mut encoded);
    encoded
}

libfuzzer_sys::fuzz_target!(|packed: &[u8]| {
    let entry = [field(1, b"a"), field(2, &field(3, &field(1, packed)))].concat();
    let example = field(1, &field(1, &entry));
    let longs = json!({"type": "array", "elementType": "long"});
    let schema = json!({"fields": [{"name": "a", "type": longs}]});
    let batches = read(&frame(&example), None, Some(&schema), 1).expect("only rows may fail");

    let mut rest = packed;
    let next = || (!rest.is_empty()).then(|| decode_varint(&mut rest).map(|value| value as i64));
    // `prost` alone refuses a tenth byte whose upper bits overflow; protobuf drops them.
    if let Ok(expected) = std::iter::from_fn(next).collect::<Result<Vec<_>, _>>() {
        let found = batches[0].columns.column(0).as_list::<i32>().value(0);
        assert_eq!(found.as_primitive::<Int64Type>().values()[..], expected);
    }
});
