//! `spark.tfscore.serving.*`.

use std::time::Duration;

use crate::base::settings::Runtime;
use crate::base::storage::{LocalFiles, Storage, read_all};
use crate::{Error, Result, usage};

pub(super) const CONCURRENCY: &str = "spark.tfscore.serving.concurrency";
pub(super) const TIMEOUT: &str = "spark.tfscore.serving.timeout";
pub(super) const RETRIES: &str = "spark.tfscore.serving.retries";
pub(super) const MESSAGE_BYTES: &str = "spark.tfscore.serving.maxMessageBytes";
pub(super) const TOKEN: &str = "spark.tfscore.serving.token";
pub(super) const CA_FILE: &str = "spark.tfscore.serving.caFile";

pub(super) const MOST_CONCURRENCY: u32 = 1024;
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// How a server is called. It is not `Debug`, so that nothing can print the token.
#[derive(Clone, PartialEq)]
pub(crate) struct Settings {
    /// The most calls that this process has in flight.
    pub(super) concurrency: u32,
    /// The longest wait for one attempt.
    pub(super) timeout: Duration,
    pub(super) retries: u32,
    /// The largest request or reply.
    pub(super) message_bytes: usize,
    pub(super) token: Option<String>,
}

impl Settings {
    pub fn new(runtime: &Runtime) -> Result<Self> {
        let calls = |text: &str| text.parse().ok().filter(|n| (1..=MOST_CONCURRENCY).contains(n));
        let concurrency = read(runtime, CONCURRENCY, "a number from 1 to 1024", calls)?;
        let timeout = read(runtime, TIMEOUT, "a time such as 500ms, 30s or 5min", duration)?;
        let retries = read(runtime, RETRIES, "a number, 0 or more", |text| text.parse().ok())?;
        let token = runtime.settings.get(TOKEN).map(|text| text.trim());
        let token = token.map(|text| text.strip_prefix("Bearer ").unwrap_or(text));
        if token.is_some_and(|text| !text.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(usage!(
                "{TOKEN} holds a space, or a character that a header cannot carry."
            ));
        }
        Ok(Self {
            concurrency: concurrency.unwrap_or(16),
            timeout: timeout.unwrap_or(Duration::from_secs(60)),
            retries: retries.unwrap_or(15),
            message_bytes: runtime.size(MESSAGE_BYTES, 64 << 20)?.min(i32::MAX as u64) as usize,
            token: token.filter(|text| !text.is_empty()).map(str::to_owned),
        })
    }
}

fn read<T>(
    runtime: &Runtime,
    setting: &str,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let value = |text: &String| {
        parse(text.trim()).ok_or_else(|| usage!("{setting} is '{text}'; expected {expected}."))
    };
    runtime.settings.get(setting).map(value).transpose()
}

/// A time as Spark writes it; a bare number is in seconds.
fn duration(text: &str) -> Option<Duration> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let seconds = match text[number.len()..].to_lowercase().as_str() {
        "ms" => 1e-3,
        "" | "s" => 1.0,
        "m" | "min" => 60.0,
        "h" => 3600.0,
        _ => return None,
    };
    let time = Duration::try_from_secs_f64(number.parse::<f64>().ok()? * seconds).ok()?;
    (!time.is_zero()).then(|| time.min(LONGEST_TIMEOUT))
}

/// The certificates of `caFile`, as PEM. They travel with the job, so a key beside them stays out.
pub(crate) fn read_roots(storage: &dyn Storage, runtime: &Runtime) -> Result<Option<String>> {
    const ENDS: [&str; 2] = ["-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"];
    let Some(path) = runtime.settings.get(CA_FILE).filter(|path| !path.is_empty()) else {
        return Ok(None);
    };
    let storage = if path.contains(":/") { storage } else { &LocalFiles };
    if storage.status(path).map_err(Error::io(path))?.is_none_or(|found| found.is_directory) {
        return Err(usage!("{CA_FILE} is '{path}', and the driver has no such file."));
    }
    let file = read_all(storage, path)?;
    let ([begin, end], text) = (ENDS, String::from_utf8_lossy(&file));
    let bodies = text.split(begin).skip(1).filter_map(|rest| rest.split_once(end));
    let roots: String = bodies.map(|(body, _)| format!("{begin}{body}{end}\n")).collect();
    if roots.is_empty() {
        return Err(usage!("{CA_FILE} is '{path}', which holds no certificate in PEM form."));
    }
    Ok(Some(roots))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_spark_writes_them() {
        let millis = |text| duration(text).map(|time| time.as_millis());
        assert_eq!(
            ["250ms", "2", "1.5s", "2min"].map(millis),
            [250, 2000, 1500, 120_000].map(Some)
        );
        assert_eq!(["0", "-1s", "s", "3 weeks", "nan"].map(millis), [None; 5]);
    }
}
