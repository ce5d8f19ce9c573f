//! Any file, split in any way, gives the rows and the losses of one reader, or is refused.
#![no_main]

use tfscore_core::Error;
use tfscore_core::codec::tfrecord::{frame, header};
use tfscore_fuzz::read;

/// Chance never finds a checksum, so the input is a script that mixes valid framing with junk.
fn build(mut script: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    while let [action, size, rest @ ..] = script {
        let (bytes, rest) = rest.split_at(usize::from(*size).min(rest.len()));
        match action % 5 {
            0 | 1 => file.extend(frame(bytes)),
            2 => file.extend(bytes),
            3 => file.extend(header(bytes.len() as u64 * u64::from(action / 5))),
            _ => {
                let nested = file.split_off(file.len().saturating_sub(usize::from(*size)));
                file.extend(frame(&nested));
            }
        }
        script = rest;
    }
    file
}

/// The offset of every row, whether it stands for damage, and the bytes lost.
fn outcome(file: &[u8], shards: usize) -> Option<(Vec<(u64, bool)>, u64)> {
    let batches = match read(file, Some("ByteArray"), None, shards) {
        Err(Error::Arrow(bug)) => panic!("{bug}"),
        other => other.ok()?,
    };
    let rows = batches.iter().flat_map(|batch| {
        let is_bad = |row| batch.errors.iter().any(|error| error.row == row);
        (0..batch.columns.num_rows()).map(move |row| (batch.origins.of(row).1, is_bad(row)))
    });
    Some((rows.collect(), batches.iter().map(|batch| batch.lost_bytes).sum()))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [shards, script @ ..] = input else { return };
    for file in [script, &build(script)] {
        if let (Some(whole), Some(split)) =
            (outcome(file, 1), outcome(file, 2 + usize::from(shards % 16)))
        {
            assert_eq!(whole, split);
        }
    }
});
