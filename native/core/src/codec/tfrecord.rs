//! TFRecord framing: a length, its checksum, a payload, and its checksum.

use super::checksum::masked_crc;

/// The length and its checksum.
pub const HEADER_BYTES: usize = 12;
/// All of a record but its payload.
pub const FRAMING_BYTES: usize = HEADER_BYTES + 4;

/// What precedes a payload of `length` bytes.
#[inline]
pub fn header(length: u64) -> [u8; HEADER_BYTES] {
    let mut header = [0; HEADER_BYTES];
    header[..8].copy_from_slice(&length.to_le_bytes());
    header[8..].copy_from_slice(&masked_crc(&length.to_le_bytes()).to_le_bytes());
    header
}

/// Appends a record, whose payload is whatever `write` appends.
#[inline]
pub fn append<E>(
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER_BYTES]);
    write(out)?;
    let (blank, payload) = out[start..].split_at_mut(HEADER_BYTES);
    blank.copy_from_slice(&header(payload.len() as u64));
    let checksum = masked_crc(payload);
    out.extend_from_slice(&checksum.to_le_bytes());
    Ok(())
}

/// The record that holds `payload`.
pub fn frame(payload: &[u8]) -> Vec<u8> {
    let mut record = Vec::with_capacity(payload.len() + FRAMING_BYTES);
    let Ok(()) = append(&mut record, |out| {
        out.extend_from_slice(payload);
        Ok::<_, std::convert::Infallible>(())
    });
    record
}

/// The payload length in the header that `bytes` start with, if its checksum is right.
#[inline]
pub fn declared_length(bytes: &[u8]) -> Option<u64> {
    let (length, rest) = bytes.split_first_chunk::<8>()?;
    let is_valid = masked_crc(length).to_le_bytes() == *rest.first_chunk::<4>()?;
    is_valid.then(|| u64::from_le_bytes(*length))
}

/// Whether `bytes` start as a record does.
pub fn starts_with_header(bytes: &[u8]) -> bool {
    declared_length(bytes).is_some()
}

/// The first of the first `count` places in `bytes` that holds the header of a record that a file
/// of `length` has room for.
pub fn find_header(bytes: &[u8], count: usize, length: u64) -> Option<usize> {
    bytes.windows(HEADER_BYTES).take(count).position(|header| {
        let fits = header.first_chunk().is_some_and(|size| u64::from_le_bytes(*size) < length);
        fits && starts_with_header(header)
    })
}

/// The payload of exactly one whole record, unchecked.
#[inline]
pub fn payload(record: &[u8]) -> &[u8] {
    &record[HEADER_BYTES..record.len() - (FRAMING_BYTES - HEADER_BYTES)]
}

/// Whether the payload of exactly one whole record has the checksum that follows it.
#[inline]
pub fn is_intact(record: &[u8]) -> bool {
    record.last_chunk() == Some(&masked_crc(payload(record)).to_le_bytes())
}

/// The payload of each record in `bytes`. One that is cut or damaged is `None`, and the last.
pub fn payloads(mut bytes: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    std::iter::from_fn(move || {
        let all = Some(std::mem::take(&mut bytes)).filter(|all| !all.is_empty())?;
        Some(first_record(all).map(|record| {
            bytes = &all[record.len()..];
            payload(record)
        }))
    })
}

fn first_record(bytes: &[u8]) -> Option<&[u8]> {
    let size = usize::try_from(declared_length(bytes)?).ok()?.checked_add(FRAMING_BYTES)?;
    bytes.get(..size).filter(|record| is_intact(record))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `tf.io.TFRecordWriter` writes for an empty record and then `abc`.
    const FILE: &[u8] = b"\0\0\0\0\0\0\0\0\x29\x03\x98\x07\xd8\xea\x82\xa2\
        \x03\0\0\0\0\0\0\0\xb0\x99\x49\x0e\x61\x62\x63\x6e\x57\xf1\x21";

    #[test]
    fn records_are_framed_as_tensorflow_frames_them() {
        assert_eq!([frame(b""), frame(b"abc")].concat(), FILE);
        assert_eq!(Vec::from_iter(payloads(FILE)), [Some(&b""[..]), Some(b"abc")]);
    }

    #[test]
    fn reading_stops_at_a_cut_or_a_changed_byte() {
        for at in 0..FILE.len() {
            let mut changed = FILE.to_vec();
            changed[at] ^= 1;
            let expected = if at < FRAMING_BYTES { &[None][..] } else { &[Some(&b""[..]), None] };
            assert_eq!(Vec::from_iter(payloads(&changed)), expected);
            if at != 0 && at != FRAMING_BYTES {
                assert_eq!(Vec::from_iter(payloads(&FILE[..at])), expected);
            }
        }
    }
}
