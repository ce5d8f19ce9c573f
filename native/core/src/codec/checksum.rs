//! The checksum of TFRecord framing.

/// CRC-32C, in hardware where the CPU has it, rotated and offset as TFRecord files store it.
#[inline]
pub fn masked_crc(bytes: &[u8]) -> u32 {
    crc(bytes).rotate_right(15).wrapping_add(0xa282_ead8)
}

#[inline]
#[allow(unsafe_code)]
fn crc(bytes: &[u8]) -> u32 {
    // Below this size, the library takes longer to choose and set up a method than to run it.
    #[cfg(target_arch = "x86_64")]
    if bytes.len() < 512 && is_x86_feature_detected!("sse4.2") {
        // SAFETY: this CPU has the feature that the function was compiled for.
        return unsafe { word_by_word(bytes) };
    }
    crc_fast::crc32_iscsi(bytes)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "sse4.2")]
fn word_by_word(bytes: &[u8]) -> u32 {
    use std::arch::x86_64::{_mm_crc32_u8, _mm_crc32_u64};

    let (words, rest) = bytes.as_chunks();
    let add = |crc, word: &[u8; 8]| _mm_crc32_u64(crc, u64::from_le_bytes(*word));
    let crc = words.iter().fold(u32::MAX.into(), add) as u32;
    !rest.iter().fold(crc, |crc, byte| _mm_crc32_u8(crc, *byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_record_has_the_checksums_that_tensorflow_writes() {
        assert_eq!(masked_crc(&0u64.to_le_bytes()).to_le_bytes(), [0x29, 0x03, 0x98, 0x07]);
        assert_eq!(masked_crc(b"").to_le_bytes(), [0xd8, 0xea, 0x82, 0xa2]);
    }

    #[test]
    fn every_length_has_the_checksum_that_the_library_gives() {
        let mut bytes = [0; 600];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        for start in (0..=bytes.len()).map(|length| &bytes[..length]) {
            assert_eq!(crc(start), crc_fast::crc32_iscsi(start));
        }
    }
}
