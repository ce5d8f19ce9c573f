//! A server as the tasks of a process share it: the bound on their calls, and their retries.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::address::{Address, REST_PORT};
use super::call::Reply;
use super::connection::Connections;
use super::fault::{Fault, Kind};
use super::gate::Gate;
use super::settings::{
    CA_FILE, CONCURRENCY, MESSAGE_BYTES, RETRIES, Settings, TIMEOUT, TOKEN, TOKEN_HOST,
};
use crate::base::sync::lock;
use crate::{Error, Result, usage};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Someone waits for `load`, and a wrong address is likelier than a server in mid-restart.
const MOST_RETRIES_OF_METADATA: u32 = 5;
/// A version that is missing for a few seconds is not coming back by itself.
const MOST_RETRIES_OF_MISSING: u32 = 6;
const LONGEST_WAIT_FOR_METADATA: Duration = Duration::from_secs(10);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// The name of a limit that may be gone a moment later.
pub(crate) const SERVER_MEMORY: &str = "the memory of the server";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    Metadata,
    /// `is_divisible` if its caller will cut a call that is rejected or too large.
    Predict {
        is_divisible: bool,
    },
}

impl Method {
    fn path(self) -> &'static str {
        match self {
            Self::Metadata => "/tensorflow.serving.PredictionService/GetModelMetadata",
            Self::Predict { .. } => "/tensorflow.serving.PredictionService/Predict",
        }
    }
}

pub(super) struct Server {
    connections: Connections,
    gate: Gate,
    warned: Mutex<Option<Instant>>,
}

impl Server {
    /// The one that all models at this host and port use under these settings.
    pub fn shared(address: &Address, roots: Option<&str>, settings: Settings) -> Arc<Self> {
        static IN_USE: Mutex<Vec<Weak<Server>>> = Mutex::new(Vec::new());
        let address = Address { model: String::new(), ..address.clone() };
        let mut in_use = lock(&IN_USE);
        in_use.retain(|server| server.strong_count() > 0);
        let known = in_use.iter().filter_map(Weak::upgrade).find(|server| {
            let own = &server.connections;
            own.address == address && own.roots.as_deref() == roots && own.settings == settings
        });
        known.unwrap_or_else(|| {
            let (gate, roots) = (Gate::new(settings.concurrency), roots.map(str::to_owned));
            let connections =
                Connections { address, roots, settings, replicas: Default::default() };
            let server = Arc::new(Self { connections, gate, warned: Mutex::default() });
            in_use.push(Arc::downgrade(&server));
            server
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.connections.settings
    }

    /// Tries until there is an answer, or no hope of one. `subject` is the model and its version,
    /// for messages. With `is_alone`, no other call of this process is in flight meanwhile.
    pub async fn insist(
        &self,
        method: Method,
        subject: &str,
        body: Bytes,
        mut is_alone: bool,
    ) -> Result<Reply> {
        let (found, limit) = (body.len() as u64, self.settings().message_bytes as u64);
        if found > limit {
            let kind = Kind::TooLarge { what: "bytes", found, limit, setting: MESSAGE_BYTES };
            return Err(self.error(method, subject, Fault { kind, cause: String::new() }, 0));
        }
        let timeout = match method {
            Method::Metadata => self.settings().timeout.min(LONGEST_WAIT_FOR_METADATA),
            Method::Predict { .. } => self.settings().timeout,
        };
        let (mut retries, mut detours, start) = (0, 0, Instant::now());
        let mut turn =
            if is_alone { self.gate.enter_again(true).await } else { self.gate.enter().await };
        loop {
            let (sent, mut address) = (Instant::now(), None);
            let attempt = async {
                let (picked, channel) = self.connections.pick().await?;
                address = Some(picked);
                self.connections.call(channel, method.path(), body.clone(), timeout).await
            };
            // On the heap only now, since thousands of calls may wait in line.
            let mut fault = match Box::pin(attempt).await {
                Ok(reply) => {
                    self.gate.raise();
                    let bytes = reply.len().max(body.len());
                    return Ok(Reply { body: reply, bytes, time: sent.elapsed() });
                }
                Err(fault) => fault,
            };
            if matches!(fault.kind, Kind::Busy | Kind::Unreachable | Kind::OutOfMemory) {
                self.gate.lower(sent);
            }
            drop(turn);
            if let (Kind::Unreachable | Kind::Missing, Some(address)) = (fault.kind, address) {
                let mut replicas = self.connections.replicas.lock().await;
                if replicas.fail(address) && detours < replicas.count() {
                    drop(replicas);
                    (detours, turn) = (detours + 1, self.gate.enter_again(is_alone).await);
                    continue;
                }
            }
            match (fault.kind, method) {
                (Kind::Collided, _) => is_alone = true,
                // Fewer calls at once have not been enough.
                (Kind::OutOfMemory, Method::Predict { is_divisible: true }) if retries > 1 => {
                    let (what, setting) = ("bytes", SERVER_MEMORY);
                    fault.kind = Kind::TooLarge { what, found, limit: found / 2, setting };
                }
                (Kind::TooLargeForProxy, _) => {
                    let (what, setting) = ("bytes", "the proxy's limit on a request's body");
                    fault.kind = Kind::TooLarge { what, found, limit: found - 1, setting };
                }
                _ => {}
            }
            let most_retries = self.most_retries(method, fault.kind);
            if retries >= most_retries {
                return Err(self.error(method, subject, fault, retries));
            }
            if method != Method::Metadata {
                self.warn(subject, &fault);
            }
            tokio::time::sleep(pause(retries)).await;
            (retries, turn) = (retries + 1, self.gate.enter_again(is_alone).await);
            // If the server hangs, calls wait for each other's time-outs, and few retries are made.
            let patience = (timeout + LONGEST_PAUSE).saturating_mul(most_retries);
            if start.elapsed().min(self.gate.silence()) > patience {
                return Err(self.error(method, subject, fault, retries - 1));
            }
        }
    }

    fn most_retries(&self, method: Method, kind: Kind) -> u32 {
        let stated = self.settings().retries;
        match (kind, method) {
            (Kind::Busy | Kind::Unreachable, Method::Metadata) => {
                stated.min(MOST_RETRIES_OF_METADATA)
            }
            (_, Method::Metadata) => 0,
            (Kind::Busy | Kind::Unreachable | Kind::Collided | Kind::OutOfMemory, _) => stated,
            (Kind::Missing, _) => stated.min(MOST_RETRIES_OF_MISSING),
            _ => 0,
        }
    }

    fn warn(&self, subject: &str, fault: &Fault) {
        let mut warned = lock(&self.warned);
        if warned.is_none_or(|warned| warned.elapsed() > WARNING_INTERVAL) {
            *warned = Some(Instant::now());
            log::warn!("A call of {subject} failed, and is tried again: {}", fault.cause);
        }
    }

    fn error(&self, method: Method, subject: &str, fault: Fault, retries: u32) -> Error {
        let (Fault { kind, cause }, is_metadata) = (fault, method == Method::Metadata);
        let attempts = format!("{} attempt{}", retries + 1, if retries > 0 { "s" } else { "" });
        match kind {
            Kind::Rejected if !is_metadata => Error::Rejected(cause),
            Kind::TooLarge { what, found, limit, setting } => {
                let what = format!("In a call of {subject}, the number of {what}");
                Error::Limit { what, found, limit, setting }
            }
            Kind::Missing if is_metadata => usage!(
                "The server does not have {subject} ({cause}). Check the model's name, and which \
                 versions and labels the server has loaded."
            ),
            Kind::Missing => Error::Unavailable(format!(
                "The server no longer has {subject}, which this job is pinned to ({cause}). Keep a \
                 version loaded while jobs use it, with model_version_policy; or load the model \
                 again, and start anew."
            )),
            Kind::Unreachable if is_metadata => {
                let Address { is_tls, port, .. } = self.connections.address;
                let rest = if port == REST_PORT { ", as this one is by custom" } else { "" };
                let other =
                    if is_tls { "grpc:// if it has no TLS" } else { "grpcs:// if it has TLS" };
                Error::Unavailable(format!(
                    "Cannot reach {subject} in {attempts}: {cause}. Check that the server runs, and \
                     that the port is its --port, for gRPC, and not that for REST{rest}. Use {other}."
                ))
            }
            Kind::Busy | Kind::Unreachable | Kind::OutOfMemory => Error::Unavailable(format!(
                "A call of {subject} failed in {attempts}: {cause}. If the server is overloaded, \
                 lower {CONCURRENCY}; to wait longer for it, raise {RETRIES}. If one call takes \
                 too long, lower batch_size or raise {TIMEOUT}."
            )),
            Kind::Collided => Error::Unavailable(format!(
                "The server batches calls of {subject} whose rows differ in shape ({cause}). Feed \
                 rows of one shape, or turn off the server's batching."
            )),
            Kind::Denied if self.connections.token().is_none() => Error::Unavailable(format!(
                "The server refuses access to {subject} ({cause}), and was sent no token. Set \
                 {TOKEN} to its token, and {TOKEN_HOST} to {}.",
                self.connections.address.authority()
            )),
            Kind::Denied => Error::Unavailable(format!(
                "The server refuses access to {subject} ({cause}). Set {TOKEN} to a valid token."
            )),
            Kind::Untrusted if cause.contains("CaUsedAsEndEntity") => Error::Unavailable(format!(
                "The server of {subject} shows an issuer's certificate as its own. Make it again, \
                 adding `-addext basicConstraints=critical,CA:FALSE` to `openssl req -x509`."
            )),
            Kind::Untrusted => Error::Unavailable(format!(
                "The certificate of the server of {subject} cannot be verified: {cause}. Use a \
                 name that it holds, and set {CA_FILE} to the certificate of its issuer."
            )),
            Kind::Misconfigured => usage!("Cannot call {subject}: {cause}."),
            Kind::Fatal if cause.contains("must have at least one dimension") => {
                Error::Model(format!(
                    "The server batches calls of {subject}, and so takes no scalar input ({cause}). \
                     Give each input a batch axis, or turn off the server's batching."
                ))
            }
            Kind::Fatal | Kind::Rejected | Kind::TooLargeForProxy => {
                Error::Model(format!("The server failed a call of {subject}: {cause}"))
            }
        }
    }
}

/// Doubles with each retry. Chance keeps the executors from all coming back at once.
pub(super) fn pause(retries: u32) -> Duration {
    let full = FIRST_PAUSE.saturating_mul(1 << retries.min(16)).min(LONGEST_PAUSE);
    full.mul_f64(0.5 + fastrand::f64() / 2.0)
}
