//! What a call's failure means. The words that are looked for are Serving's, gRPC's and tonic's.

use std::error::Error as _;

use tonic::{Code, Status};

use super::headers::TOO_LARGE;
use super::settings::MESSAGE_BYTES;
use crate::engine::tensorflow::{is_never_a_row, one_line};

/// Faults of a request as a whole, which Serving reports under the code that it gives a bad value.
const NEVER_A_ROW: [&str; 9] = [
    "input size does not match signature",
    "tensor alias",
    "Signature input alias",
    "tensor parsing error",
    "Run() input tensors must have",
    "Batching Run() must have",
    "Inputs contains invalid name",
    "both fed and fetched",
    "fed more than once",
];

/// What to do about a failure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// The server cannot take the call now.
    Busy,
    /// No answer came from this address.
    Unreachable,
    /// This address does not have the model or the version.
    Missing,
    /// The server batched the call with one whose rows have another shape.
    Collided,
    /// The model refused the values of the call, or of one that the server batched it with.
    Rejected,
    /// The server's device has no memory for the call.
    OutOfMemory,
    /// The call passes a limit, which `setting` holds.
    TooLarge { what: &'static str, found: u64, limit: u64, setting: &'static str },
    /// The call passes a limit that the proxy does not state.
    TooLargeForProxy,
    /// The server wants a token, or another.
    Denied,
    /// The server's certificate cannot be verified.
    Untrusted,
    /// The settings allow no call to this address.
    Misconfigured,
    /// Nothing helps.
    Fatal,
}

pub(super) struct Fault {
    pub kind: Kind,
    /// In the words of whoever reported it.
    pub cause: String,
}

impl Fault {
    /// `token` is left out of the cause, since a proxy may quote the header that it refuses.
    pub fn of(status: &Status, token: Option<&str>) -> Self {
        // Only a status that was made on this side has a source.
        let root = std::iter::successors(status.source(), |error| (*error).source()).last();
        let text = root.map_or_else(|| status.message().to_owned(), ToString::to_string);
        let kind = match root {
            Some(_) if text.contains("invalid peer certificate") => Kind::Untrusted,
            Some(_) => Kind::Unreachable,
            None => kind(status.code(), &text),
        };
        let text = one_line(&token.map_or(text.clone(), |token| text.replace(token, "***")));
        let is_plain = root.is_some() || kind == Kind::Rejected;
        Self { kind, cause: if is_plain { text } else { format!("{:?}: {text}", status.code()) } }
    }
}

fn kind(code: Code, text: &str) -> Kind {
    let limits = [
        ("Task size ", "rows", "max_batch_size in the server's batching parameters"),
        ("message larger than max", "bytes", "the limit on messages of the server or its proxy"),
        ("decoded message length too large", "bytes of the reply", MESSAGE_BYTES),
    ];
    let is_about_size =
        matches!(code, Code::InvalidArgument | Code::ResourceExhausted | Code::OutOfRange);
    for (words, what, setting) in limits.into_iter().filter(|_| is_about_size) {
        let mut numbers = numbers_after(text, words);
        if let (Some(found), Some(limit)) = (numbers.next(), numbers.next())
            && found > limit
        {
            return Kind::TooLarge { what, found, limit, setting };
        }
    }
    if let Some(too_large) = larger_than_queue(text).filter(|_| code == Code::Unavailable) {
        return too_large;
    }
    let says = |words: &str| text.contains(words);
    match code {
        _ if says("from different tasks have different shapes") => Kind::Collided,
        Code::ResourceExhausted if text.starts_with(TOO_LARGE) => Kind::TooLargeForProxy,
        Code::ResourceExhausted if says("OOM when allocating") => Kind::OutOfMemory,
        Code::Unavailable | Code::ResourceExhausted | Code::DeadlineExceeded => Kind::Busy,
        Code::Cancelled | Code::Aborted => Kind::Busy,
        // The connection ended in mid-reply.
        Code::Internal if says("Unexpected EOF") || says("Missing response") => Kind::Unreachable,
        Code::Unknown if says("missing grpc-status") => Kind::Unreachable,
        Code::NotFound | Code::FailedPrecondition if says("ReadFile}}") => Kind::Rejected,
        Code::NotFound if !says("{{node") => Kind::Missing,
        Code::InvalidArgument if says("servable version label") => Kind::Missing,
        Code::InvalidArgument | Code::OutOfRange | Code::DataLoss => {
            let is_ours = is_never_a_row(text) || NEVER_A_ROW.into_iter().any(says);
            if is_ours { Kind::Fatal } else { Kind::Rejected }
        }
        Code::Unauthenticated | Code::PermissionDenied => Kind::Denied,
        _ => Kind::Fatal,
    }
}

/// A server that splits large calls says that its queue is full, even of one that can never fit.
fn larger_than_queue(text: &str) -> Option<Kind> {
    let number = |words| numbers_after(text, words).next();
    let (found, batches) = (number("task size is ")?, number("max_enqueued_batches=")?);
    let limit = batches.saturating_mul(number("max_execution_batch_size=")?);
    let (what, setting) = ("rows", "max_enqueued_batches in the server's batching parameters");
    (found > limit).then_some(Kind::TooLarge { what, found, limit, setting })
}

fn numbers_after<'t>(text: &'t str, words: &str) -> impl Iterator<Item = u64> + use<'t> {
    let after = text.split_once(words).map_or("", |(_, after)| after);
    after.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_read_from_a_refusal() {
        let sizes = |code, text| match kind(code, text) {
            Kind::TooLarge { found, limit, .. } => Some((found, limit)),
            _ => None,
        };
        let batch = "Task size 65 is larger than maximum input batch size 64 [[{{node batch_1}}]]";
        assert_eq!(sizes(Code::InvalidArgument, batch), Some((65, 64)));
        let message = "SERVER: Received message larger than max (5000 vs. 4096)";
        assert_eq!(sizes(Code::ResourceExhausted, message), Some((5000, 4096)));
        assert_eq!(sizes(Code::ResourceExhausted, "Task size unknown"), None);
        let queue = "full; task size is 512 but scheduling capacity is only 320 \
            (num_enqueued_batches=1, max_enqueued_batches=10, max_execution_batch_size=32)";
        assert_eq!(sizes(Code::Unavailable, queue), Some((512, 320)));
        assert_eq!(
            sizes(
                Code::Unavailable,
                "task size is 320 (max_enqueued_batches=10, max_execution_batch_size=32)"
            ),
            None
        );
    }

    #[test]
    fn only_a_refusal_of_values_may_be_a_rows() {
        assert_eq!(kind(Code::InvalidArgument, "indices[3] = -1 is not in [0, 9)"), Kind::Rejected);
        for text in ["tensor parsing error: x", "You must feed a value for placeholder tensor 'y'"]
        {
            assert_eq!(kind(Code::InvalidArgument, text), Kind::Fatal);
        }
        for code in [Code::Unavailable, Code::ResourceExhausted, Code::DeadlineExceeded] {
            assert_eq!(
                kind(code, "full; task size is 9 but scheduling capacity is only 1"),
                Kind::Busy
            );
        }
    }
}
