//! Batches for the JVM. They are copied to its heap, so it never holds an address of ours.

use jni::JNIEnv;
use jni::objects::JByteArray;
use jni::sys::{jbyte, jsize};

use crate::boundary::Failure;

/// The JVM cannot make an array of quite 2 GiB.
const MOST_BYTES: usize = jsize::MAX as usize - 1024;

/// Puts `message` at the start of `reused`, or of a new array if it does not fit; null for none.
pub fn copy<'a>(
    env: &mut JNIEnv<'a>,
    message: Option<&[u8]>,
    reused: JByteArray<'a>,
) -> Result<JByteArray<'a>, Failure> {
    let Some(message) = message else { return Ok(JByteArray::default()) };
    let length = message.len();
    if length > MOST_BYTES {
        let message = format!(
            "A batch of results takes {length} bytes, past Arrow's limit of 2 GiB; lower \
             spark.tfscore.limit.batchBytes, or make the rows smaller."
        );
        return Err(Failure::Ours { kind: "limit", message });
    }
    let array = if env.get_array_length(&reused)? as usize >= length {
        reused
    } else {
        env.new_byte_array((length + length / 2).min(MOST_BYTES) as jsize)?
    };
    // SAFETY: `u8` and `i8` have the same size and alignment, and any bits are valid in both.
    let signed = unsafe { std::slice::from_raw_parts(message.as_ptr().cast::<jbyte>(), length) };
    env.set_byte_array_region(&array, 0, signed)?;
    Ok(array)
}
