//! Every way in which a call can fail. A message names the place, the cause and the cure.

use std::io;

use arrow::error::ArrowError;

use crate::base::names::redact;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The call was wrong: an option, a name or a type that cannot work.
    #[error("{0}")]
    Usage(String),
    /// One row cannot be scored or written.
    #[error("{place}: {reason}")]
    Row {
        /// The file and offset, or the partition and row number.
        place: String,
        /// What is wrong with the row.
        reason: String,
    },
    /// A file is cut or corrupt.
    #[error("{} is damaged at offset {offset}: {cause}", redact(file))]
    Damaged {
        /// The file's URI.
        file: String,
        /// Where the bad record starts, in decompressed bytes.
        offset: u64,
        /// What was found there.
        cause: String,
    },
    /// Something is larger than a setting allows.
    #[error("{what} is {found}, past the limit of {limit}; if that is intended, raise {setting}")]
    Limit {
        /// What was measured, and where.
        what: String,
        /// Its size.
        found: u64,
        /// The limit in force.
        limit: u64,
        /// The Spark setting that holds the limit.
        setting: &'static str,
    },
    /// The model or TensorFlow cannot be loaded or run, whatever the rows are.
    #[error("{0}")]
    Model(String),
    /// The model refused the values of one call; some of its rows may be to blame.
    #[error("the model rejected the input: {0}")]
    Rejected(String),
    /// An engine lacks the memory for one call. A smaller one may pass.
    #[error("{0}; give the executor more memory, or shorten the longest rows")]
    OutOfMemory(String),
    /// A model's server cannot be reached, or will not serve it, whatever the call is.
    #[error("{0}")]
    Unavailable(String),
    /// The job cannot go on, for a reason that is not one row's.
    #[error("{0}")]
    Failed(String),
    /// Reading or writing failed.
    #[error("{}: {source}", redact(place))]
    Io {
        /// The file.
        place: String,
        /// The failure.
        source: io::Error,
    },
    /// Spark killed the task.
    #[error("the task was cancelled")]
    Cancelled,
    /// Arrow refused an array that we built.
    #[error("internal error in tfscore: {0}")]
    Arrow(#[from] ArrowError),
}

impl Error {
    /// Names the file of an I/O failure, for use with `map_err`.
    pub fn io(place: &str) -> impl FnOnce(io::Error) -> Self + '_ {
        move |source| Self::Io { place: place.to_owned(), source }
    }
}

/// Builds an [`Error::Usage`] as `format!` builds a string.
#[macro_export]
macro_rules! usage {
    ($($arguments:tt)*) => { $crate::Error::Usage(format!($($arguments)*)) };
}
