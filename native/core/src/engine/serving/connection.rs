//! One attempt at a call: finding an address, connecting to it, and waiting for its answer.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tonic::client::Grpc;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};
use tower::ServiceExt;

use super::address::Address;
use super::call::Encoded;
use super::fault::{Fault, Kind};
use super::headers;
use super::replicas::Replicas;
use super::settings::{CA_FILE, Settings, TOKEN};

const CONNECTING: Duration = Duration::from_secs(5);
/// Notices a peer that went away in silence. Serving closes a connection that pings it often.
const KEEP_ALIVE: Duration = Duration::from_secs(60);

/// The connections to all the addresses of one name.
pub(super) struct Connections {
    /// It names no model.
    pub address: Address,
    pub roots: Option<String>,
    pub settings: Settings,
    pub replicas: Mutex<Replicas>,
}

impl Connections {
    /// The token that this server is sent, if any.
    pub fn token(&self) -> Option<&str> {
        self.settings.token_for(&self.address)
    }

    /// The address whose turn it is, and the connection to it.
    pub async fn pick(&self) -> Result<(SocketAddr, Channel), Fault> {
        let Address { host, port, .. } = &self.address;
        let mut cause = format!("{host} has no address");
        let mut replicas = self.replicas.lock().await;
        if replicas.is_stale() {
            let found = timeout(CONNECTING, tokio::net::lookup_host((host.as_str(), *port))).await;
            let found = found.unwrap_or_else(|late| Err(late.into()));
            let found = found.inspect_err(|error| cause = format!("{cause}: {error}"));
            replicas.update(found.into_iter().flatten().collect());
        }
        let replica = replicas.pick().ok_or(Fault { kind: Kind::Unreachable, cause })?;
        let channel = match &replica.channel {
            Some(channel) => channel,
            None => replica.channel.insert(self.endpoint(replica.address)?.connect_lazy()),
        };
        Ok((replica.address, channel.clone()))
    }

    /// It judges the address and not the name, since any name may be pointed at any machine.
    fn endpoint(&self, to: SocketAddr) -> Result<Endpoint, Fault> {
        let Self { address, roots, .. } = self;
        let unusable = |cause| Fault { kind: Kind::Misconfigured, cause };
        if self.token().is_some() && !address.is_tls && !to.ip().to_canonical().is_loopback() {
            return Err(unusable(format!(
                "grpc:// would send {TOKEN} unencrypted. Use grpcs://, or unset the token"
            )));
        }
        let scheme = if address.is_tls { "https" } else { "http" };
        let origin = format!("{scheme}://{}", address.authority()).parse();
        let (Ok(endpoint), Ok(origin)) =
            (Endpoint::from_shared(format!("{scheme}://{to}")), origin)
        else {
            return Err(unusable(format!("its address {to} cannot be used")));
        };
        let endpoint = endpoint
            .origin(origin)
            .connect_timeout(CONNECTING)
            .tcp_keepalive(Some(KEEP_ALIVE))
            .initial_stream_window_size(8 << 20)
            .initial_connection_window_size(32 << 20);
        if !address.is_tls {
            return Ok(endpoint);
        }
        let tls = ClientTlsConfig::new().domain_name(&address.host);
        let tls = match roots {
            Some(roots) => tls.ca_certificate(Certificate::from_pem(roots)),
            None => tls.with_native_roots(),
        };
        endpoint.tls_config(tls).map_err(|error| {
            let reason = std::error::Error::source(&error).unwrap_or(&error);
            unusable(format!("TLS cannot be set up ({reason}). Set {CA_FILE} to a PEM file"))
        })
    }

    pub async fn call(
        &self,
        channel: Channel,
        path: &'static str,
        body: Bytes,
        patience: Duration,
    ) -> Result<Bytes, Fault> {
        let (message_bytes, token) = (self.settings.message_bytes, self.token());
        let mut request = Request::new(body);
        // The server then drops a call that nobody waits for.
        request.set_timeout(patience);
        let header = |token| AsciiMetadataValue::try_from(format!("Bearer {token}")).ok();
        if let Some(mut value) = token.and_then(header) {
            value.set_sensitive(true);
            request.metadata_mut().insert("authorization", value);
        }
        let channel = channel.map_response(headers::mend);
        let mut client = Grpc::new(channel).max_decoding_message_size(message_bytes);
        let exchange = async {
            client.ready().await.map_err(|error| Status::from_error(error.into()))?;
            let path = path.parse().map_err(|_| Status::internal("a bad path"))?;
            client.unary(request, path, Encoded).await
        };
        let started = std::time::Instant::now();
        match timeout(patience, exchange).await {
            Ok(Ok(reply)) => Ok(reply.into_inner()),
            Ok(Err(status)) if started.elapsed() < patience => Err(Fault::of(&status, token)),
            _ => Err(Fault {
                kind: Kind::Unreachable,
                cause: format!("no answer within {patience:?}"),
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::settings::TOKEN_HOST;
    use super::*;
    use crate::base::settings::Runtime;

    /// Making an endpoint opens no socket.
    #[test]
    fn a_token_goes_unencrypted_only_to_loopback() {
        let settings = [(TOKEN, "hunter2"), (TOKEN_HOST, "localhost")];
        let settings = settings.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let settings = Settings::new(&Runtime { settings, ..Runtime::default() }).unwrap();
        let address = Address::parse("grpc://localhost/m").unwrap();
        let server = Connections { address, roots: None, settings, replicas: Mutex::default() };
        let refusal = |to: &str| server.endpoint(to.parse().unwrap()).err().map(|at| at.cause);
        assert_eq!([refusal("127.0.0.1:1"), refusal("[::1]:1")], [None, None]);
        let cause = refusal("192.0.2.1:1").unwrap();
        assert!(cause.contains("Use grpcs://") && !cause.contains("hunter2"));
    }
}
