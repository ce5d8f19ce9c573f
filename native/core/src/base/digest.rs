//! Short names for content.

use sha2::{Digest, Sha256};

/// A fingerprint of `content`.
pub fn digest(content: &[u8]) -> String {
    short_hex(&Sha256::digest(content))
}

/// The first half of a SHA-256 `hash`, as text.
pub fn short_hex(hash: &[u8]) -> String {
    hash[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}
