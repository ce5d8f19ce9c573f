//! TensorFlow's errors.

use std::ffi::CStr;
use std::fmt;

use tensorflow_sys_runtime::{self as sys, TF_Code, TF_Status};

use super::Library;

const LONGEST_MESSAGE: usize = 2000;
/// Faults of a model that TensorFlow reports under the code that it gives a bad value.
const NEVER_A_ROW: [&str; 7] = [
    "Expects arg[",
    "No OpKernel was registered",
    "Multiple OpKernel registrations",
    "Cannot assign a device",
    "only supports NHWC",
    "must feed a value for placeholder",
    "NodeDef mentions attr",
];

/// A call into TensorFlow that failed.
#[derive(Debug)]
pub(crate) struct Failure {
    pub(super) code: TF_Code,
    pub message: String,
}

impl Failure {
    /// A failure that we found ourselves, which no row is to blame for.
    pub(super) fn new(message: String) -> Self {
        Self { code: TF_Code::TF_INTERNAL, message }
    }

    /// Whether the values that were fed may be the cause, rather than the model or the machine.
    pub fn may_be_a_row(&self) -> bool {
        use TF_Code::{TF_DATA_LOSS, TF_INVALID_ARGUMENT, TF_OUT_OF_RANGE};
        matches!(self.code, TF_INVALID_ARGUMENT | TF_OUT_OF_RANGE | TF_DATA_LOSS)
            && !is_never_a_row(&self.message)
    }

    /// Whether the node `reader` was given the path of nothing, or of a folder.
    pub fn is_missing_file(&self, reader: &str) -> bool {
        matches!(self.code, TF_Code::TF_NOT_FOUND | TF_Code::TF_FAILED_PRECONDITION)
            && self.message.contains(&format!("{reader}}}}}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&one_line(&self.message))
    }
}

/// Whether TensorFlow's `message` tells of a fault of the model, whatever its code.
pub(crate) fn is_never_a_row(message: &str) -> bool {
    NEVER_A_ROW.iter().any(|fault| message.contains(fault))
}

/// One line of bounded length: a parser's message can quote the whole of a record.
pub(crate) fn one_line(message: &str) -> String {
    let line = message.split_whitespace().collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(LONGEST_MESSAGE) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line,
    }
}

/// Runs `call` with a fresh status, valid for that long, and reports what it was set to.
pub(super) fn checked<T>(
    _loaded: &Library,
    call: impl FnOnce(*mut TF_Status) -> T,
) -> Result<T, Failure> {
    // SAFETY: the library is loaded.
    let status = unsafe { sys::TF_NewStatus() };
    let value = call(status);
    // SAFETY: the status is live until the last line, and its message is copied before that.
    unsafe {
        let result = match sys::TF_GetCode(status) {
            TF_Code::TF_OK => Ok(value),
            code => {
                let message = CStr::from_ptr(sys::TF_Message(status)).to_string_lossy();
                Err(Failure { code, message: message.into_owned() })
            }
        };
        sys::TF_DeleteStatus(status);
        result
    }
}
