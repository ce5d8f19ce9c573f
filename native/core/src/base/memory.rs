//! What a model takes of an executor's memory outside the Java heap.

/// The JVM's own memory beside its heap, and the libraries of TensorFlow and ONNX Runtime.
const FIXED_BYTES: u64 = 700 << 20;
/// While a model is translated.
const PEAK_COPIES: u64 = 3;
/// Weights below this share of the overhead will not be what gets a container killed.
const SLIGHT_SHARE: u64 = 16;

/// What a compiled model takes beside twice its weights. A third is for the larger weights of
/// Winograd's convolutions.
const COMPILED_FIXED_BYTES: u64 = 225 << 20;
/// A driver compiles no larger model unasked, however much memory it may have.
const MOST_COMPILED_BYTES: u64 = 1 << 30;

/// Overrides the limits on what is translated and compiled unasked.
pub const MOST_BYTES_SETTING: &str = "spark.tfscore.optimize.maxBytes";

/// The most that an executor needs for a compiled model of this size, with no TensorFlow.
pub fn compiled_peak_bytes(model_bytes: u64) -> u64 {
    COMPILED_FIXED_BYTES + 2 * model_bytes
}

/// What an executor needs for a model of this size in TensorFlow alone.
pub fn tensorflow_bytes(model_bytes: u64) -> u64 {
    FIXED_BYTES + model_bytes
}

/// The largest model that a driver compiles unasked, with so much `room` outside its heap.
pub fn most_compiled_bytes(room: Option<u64>) -> u64 {
    (room.unwrap_or(u64::MAX).saturating_sub(FIXED_BYTES) / PEAK_COPIES).min(MOST_COMPILED_BYTES)
}

/// The most that an executor needs to translate a model of this size beside TensorFlow.
pub fn peak_bytes(model_bytes: u64) -> u64 {
    FIXED_BYTES + PEAK_COPIES * model_bytes
}

/// The most weights that can be translated within an overhead.
pub fn most_translated_bytes(overhead_bytes: u64) -> u64 {
    (overhead_bytes.saturating_sub(FIXED_BYTES) / PEAK_COPIES).max(overhead_bytes / SLIGHT_SHARE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_translated_within_the_advised_overhead_and_no_less() {
        let advised = peak_bytes(200 << 20);
        assert_eq!(most_translated_bytes(advised), 200 << 20);
        assert!(most_translated_bytes(advised - 1) < 200 << 20);
    }

    #[test]
    fn a_small_model_is_translated_within_sparks_least_overhead() {
        assert_eq!(most_translated_bytes(384 << 20), 24 << 20);
    }
}
