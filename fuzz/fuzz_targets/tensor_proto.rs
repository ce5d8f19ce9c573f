//! A `TensorProto` in any form is refused, or is a tensor that survives being written again.
#![no_main]

use tfscore_core::base::settings::Limits;
use tfscore_core::codec::proto::tensor::{decode, decode_bytes, encode, parse};
use tfscore_fuzz::limits;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let from_text = str::from_utf8(input).ok().and_then(|text| parse(text, &limits()).ok());
    for tensor in [decode_bytes(input, &limits()).ok(), from_text].into_iter().flatten() {
        assert_eq!(decode(&encode(&tensor), &Limits::default()).ok(), Some(tensor));
    }
});
