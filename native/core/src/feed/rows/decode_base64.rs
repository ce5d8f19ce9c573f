//! `decode_base64`.

use std::sync::Arc;

use arrow::array::BinaryArray;
use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::dense::Dense;
use crate::base::faults::Faults;

const ANY_PADDING: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Takes line breaks, which Spark's `base64` writes, and the URL-safe letters, which TensorFlow does.
pub fn decode(texts: &BinaryArray, null: Vec<bool>, faults: &mut Faults) -> Dense {
    let decode = |(row, is_null): (usize, &bool)| {
        let text = if *is_null { &[] } else { texts.value(row) };
        let standard = |letter: &u8| match letter {
            b'\r' | b'\n' => None,
            b'-' => Some(b'+'),
            b'_' => Some(b'/'),
            _ => Some(*letter),
        };
        let letters: Vec<u8> = text.iter().filter_map(standard).collect();
        ANY_PADDING.decode(letters).unwrap_or_else(|error| {
            let start = text[..text.len().min(16)].escape_ascii();
            faults.add(row, || format!("it is not base64 ({error}); it starts \"{start}\""));
            Vec::new()
        })
    };
    let bytes = BinaryArray::from_iter_values(null.iter().enumerate().map(decode));
    Dense::of_scalars(Arc::new(bytes), null)
}
