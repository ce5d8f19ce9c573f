//! `spark.tfscore.serving.*`.

use std::time::Duration;

use super::address::{Address, host_and_port};
use crate::base::settings::Runtime;
use crate::base::storage::{LocalFiles, Storage, read_all};
use crate::{Error, Result, usage};

pub(super) const CONCURRENCY: &str = "spark.tfscore.serving.concurrency";
pub(super) const TIMEOUT: &str = "spark.tfscore.serving.timeout";
pub(super) const RETRIES: &str = "spark.tfscore.serving.retries";
pub(super) const MESSAGE_BYTES: &str = "spark.tfscore.serving.maxMessageBytes";
pub(super) const TOKEN: &str = "spark.tfscore.serving.token";
pub(super) const TOKEN_HOST: &str = "spark.tfscore.serving.tokenHost";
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
    token: Option<String>,
    /// The servers that get the token. One with no port stands for all of its host's.
    token_hosts: Vec<(String, Option<u16>)>,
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
        let token = token.filter(|text| !text.is_empty());
        let token_hosts = token_hosts(runtime)?;
        if token.is_some() && token_hosts.is_empty() {
            return Err(usage!(
                "{TOKEN} is set, but not the server that it is for. Set {TOKEN_HOST} to that \
                 server's HOST or HOST:PORT; no other is sent the token."
            ));
        }
        Ok(Self {
            concurrency: concurrency.unwrap_or(16),
            timeout: timeout.unwrap_or(Duration::from_secs(60)),
            retries: retries.unwrap_or(15),
            message_bytes: runtime.size(MESSAGE_BYTES, 64 << 20)?.min(i32::MAX as u64) as usize,
            token: token.map(str::to_owned),
            token_hosts,
        })
    }

    /// The token, if it is for this server. Hosts are compared as written, and never looked up.
    pub(super) fn token_for(&self, server: &Address) -> Option<&str> {
        let is_server = |(host, port): &(String, Option<u16>)| {
            *host == server.host && port.is_none_or(|port| port == server.port)
        };
        self.token.as_deref().filter(|_| self.token_hosts.iter().any(is_server))
    }
}

/// A wrong value is not shown, since it may be the token itself.
fn token_hosts(runtime: &Runtime) -> Result<Vec<(String, Option<u16>)>> {
    let listed = runtime.settings.get(TOKEN_HOST).map_or("", String::as_str);
    let parse = |text| match host_and_port(text) {
        Some((host, port)) => Ok((host.to_lowercase(), port)),
        None => Err(usage!(
            "{TOKEN_HOST} takes HOST or HOST:PORT, or several with commas between them, with no \
             grpc:// and no model's name."
        )),
    };
    listed.split(',').map(str::trim).filter(|text| !text.is_empty()).map(parse).collect()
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
    fn a_token_is_for_the_listed_hosts_and_ports_alone() {
        let settings = [(TOKEN, "hunter2"), (TOKEN_HOST, "Models.example, b:9, [::1]:9")];
        let settings = settings.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let settings = Settings::new(&Runtime { settings, ..Runtime::default() }).unwrap();
        let gets_it = |server: &str| {
            settings.token_for(&Address::parse(&format!("grpcs://{server}/m")).unwrap()).is_some()
        };
        assert_eq!(
            ["models.example", "MODELS.example:1", "b:9", "[::1]:9"].map(gets_it),
            [true; 4]
        );
        let others = ["models.example.org", "a.models.example", "b", "b:90", "[::1]:8"];
        assert_eq!(others.map(gets_it), [false; 5]);
    }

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
