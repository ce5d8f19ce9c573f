//! The one place where errors and panics become Java exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use jni::JNIEnv;
use jni::objects::{GlobalRef, JString, JThrowable};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tfscore_core::Error;
use tfscore_core::base::names::redact;

/// What an entry point throws.
pub enum Failure {
    /// A new `TfScoreException`.
    Ours { kind: &'static str, message: String },
    /// What the JVM threw at us.
    Theirs(GlobalRef),
}

impl Failure {
    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self::Ours { kind: "internal", message: format!("internal error in tfscore: {cause}") }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Usage(_) => "usage",
            Error::Row { .. } => "row",
            Error::Damaged { .. } => "damaged",
            Error::Limit { .. } => "limit",
            Error::Model(_)
            | Error::Rejected(_)
            | Error::Unavailable(_)
            | Error::OutOfMemory(_) => "model",
            Error::Failed(_) => "failed",
            Error::Io { .. } => "io",
            Error::Cancelled => "cancelled",
            Error::Arrow(_) => "internal",
        };
        Self::Ours { kind, message: redact(&error.to_string()).into_owned() }
    }
}

impl From<jni::errors::Error> for Failure {
    fn from(error: jni::errors::Error) -> Self {
        Self::internal(error)
    }
}

/// Runs `body`. If it fails or panics, throws, and returns a value that the JVM ignores.
pub fn guard<'a, T: Default>(
    env: &mut JNIEnv<'a>,
    body: impl FnOnce(&mut JNIEnv<'a>) -> Result<T, Failure>,
) -> T {
    let failure = match catch_unwind(AssertUnwindSafe(|| body(env))) {
        Ok(Ok(value)) => return value,
        Ok(Err(failure)) => failure,
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            Failure::internal(text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic"))
        }
    };
    // A failure to throw leaves its own exception pending, such as an OutOfMemoryError.
    if !env.exception_check().unwrap_or(true) {
        throw(env, failure).ok();
    }
    T::default()
}

fn throw(env: &mut JNIEnv, failure: Failure) -> jni::errors::Result<()> {
    let throwable = match failure {
        Failure::Theirs(thrown) => env.new_local_ref(&thrown)?,
        Failure::Ours { kind, message } => {
            let (kind, message) = (env.new_string(kind)?, env.new_string(message)?);
            let signature = "(Ljava/lang/String;Ljava/lang/String;)V";
            let arguments = [(&kind).into(), (&message).into()];
            env.new_object("io/tfscore/TfScoreException", signature, &arguments)?
        }
    };
    env.throw(JThrowable::from(throwable))
}

pub fn from_json<T: DeserializeOwned>(env: &mut JNIEnv, text: &JString) -> Result<T, Failure> {
    let text: String = env.get_string(text)?.into();
    serde_json::from_str(&text).map_err(Failure::internal)
}

pub fn to_json<'a>(env: &mut JNIEnv<'a>, value: &impl Serialize) -> Result<JString<'a>, Failure> {
    Ok(env.new_string(serde_json::to_string(value).map_err(Failure::internal)?)?)
}
