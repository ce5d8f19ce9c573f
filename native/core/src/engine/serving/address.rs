//! `grpc://host:port/model`.

use std::fmt;
use std::net::Ipv6Addr;

use serde::{Deserialize, Serialize};

use crate::{Result, usage};

/// The port for gRPC that `tensorflow_model_server` takes by default.
const GRPC_PORT: u16 = 8500;
/// The one that its Docker image opens for REST.
pub(super) const REST_PORT: u16 = 8501;

/// Where a served model is.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Address {
    pub(super) is_tls: bool,
    /// A name or an IP address, without brackets.
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) model: String,
}

/// Whether `uri` names a server rather than files, rightly or not.
pub fn is_address(uri: &str) -> bool {
    let scheme = uri.split_once("://").map(|(scheme, _)| scheme.to_lowercase());
    matches!(scheme.as_deref(), Some("grpc" | "grpcs" | "http" | "https"))
}

impl Address {
    /// Reads a URI that [`is_address`]. No message repeats a part that may hold a secret.
    pub(crate) fn parse(uri: &str) -> Result<Self> {
        let (scheme, rest) = uri.split_once("://").unwrap_or_default();
        let scheme = scheme.to_lowercase();
        if rest.contains(['@', '?', '#']) {
            return Err(usage!(
                "A served model's address is grpc://HOST:PORT/NAME, with no user and no query. \
                 Choose a version with the option version, and give a token as {}.",
                super::settings::TOKEN
            ));
        }
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let malformed = || usage!("'{uri}' is not of the form grpc://HOST:PORT/NAME.");
        let (host, port) = host_and_port(authority).ok_or_else(malformed)?;
        let (host, is_tls, path) =
            (host.to_lowercase(), scheme.ends_with('s'), path.trim_matches('/'));
        let rest_name = path.strip_prefix("v1/models/");
        if scheme.starts_with("http") || rest_name.is_some() {
            let name = rest_name.unwrap_or(path).split(['/', ':']).find(|name| !name.is_empty());
            let own_port = port.filter(|port| scheme.starts_with("grpc") && *port != REST_PORT);
            let (port, model) = (own_port.unwrap_or(GRPC_PORT), name.unwrap_or("NAME").to_owned());
            return Err(usage!(
                "{uri} is an address for REST. tfscore calls TensorFlow Serving over gRPC, on the \
                 port of its flag --port: load grpc://HOST:PORT/NAME (grpcs:// for TLS), such as {}.",
                Self { is_tls, host, port, model }
            ));
        }
        if path.is_empty() {
            return Err(usage!("{uri} names no model; add the server's --model_name: /NAME."));
        }
        let port = port.unwrap_or(if is_tls { 443 } else { GRPC_PORT });
        Ok(Self { is_tls, host, port, model: path.to_owned() })
    }

    /// Whether calls go over TLS.
    pub(crate) fn is_tls(&self) -> bool {
        self.is_tls
    }

    /// `host:port`.
    pub(super) fn authority(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

pub(super) fn host_and_port(authority: &str) -> Option<(&str, Option<u16>)> {
    let (host, port) = match authority.strip_prefix('[') {
        Some(rest) => rest.split_once(']').filter(|(host, _)| host.parse::<Ipv6Addr>().is_ok())?,
        None => {
            let (host, port) = authority.split_at(authority.find(':').unwrap_or(authority.len()));
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
            (!host.is_empty() && host.chars().all(is_plain)).then_some((host, port))?
        }
    };
    match port {
        "" => Some((host, None)),
        _ => Some((host, Some(port.strip_prefix(':')?.parse().ok()?))),
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_tls { "grpcs" } else { "grpc" };
        write!(f, "{scheme}://{}/{}", self.authority(), self.model)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(uri: &str) -> String {
        Address::parse(uri).map_or_else(|error| error.to_string(), |address| address.to_string())
    }

    #[test]
    fn an_address_gets_its_usual_port_and_one_spelling() {
        assert_eq!(read("GRPC://Serving/churn/"), "grpc://serving:8500/churn");
        assert_eq!(read("grpcs://serving/churn"), "grpcs://serving:443/churn");
        assert_eq!(read("grpc://[::1]:9/a"), "grpc://[::1]:9/a");
    }

    #[test]
    fn a_rest_address_is_answered_with_the_one_for_grpc() {
        for path in ["v1/models/churn:predict", "v1/models/churn/versions/2", "churn"] {
            assert!(read(&format!("http://h:8501/{path}")).ends_with("grpc://h:8500/churn."));
        }
        assert!(read("grpc://h:9/v1/models/churn").ends_with("grpc://h:9/churn."));
    }

    #[test]
    fn a_malformed_address_is_refused_without_its_secrets() {
        for uri in
            ["grpc://:1/a", "grpc://h:x/a", "grpc://h:70000/a", "grpc://[h]/a", "grpc://a b/c"]
        {
            assert!(read(uri).contains("is not of the form"), "{uri}");
        }
        assert!(read("grpc://h:1").contains("names no model"));
        for uri in ["grpc://me:hunter2@h/a", "grpc://hunter2@h/a", "https://h/a?hunter2"] {
            assert!(read(uri).contains("no user") && !read(uri).contains("hunter2"));
        }
    }
}
