//! The checksum of TFRecord framing.

/// CRC-32C, in hardware where the CPU has it, rotated and offset as TFRecord files store it.
#[inline]
pub fn masked_crc(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes).rotate_right(15).wrapping_add(0xa282_ead8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_record_has_the_checksums_that_tensorflow_writes() {
        assert_eq!(masked_crc(&0u64.to_le_bytes()).to_le_bytes(), [0x29, 0x03, 0x98, 0x07]);
        assert_eq!(masked_crc(b"").to_le_bytes(), [0xd8, 0xea, 0x82, 0xa2]);
    }
}
