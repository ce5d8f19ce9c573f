//! A model on TensorFlow Serving, called over gRPC.
//!
//! Tasks encode and decode on their own threads. One thread of the process moves the bytes.

mod address;
mod blame;
mod call;
mod connection;
mod fault;
mod gate;
mod headers;
mod predict;
mod replicas;
mod server;
mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

pub use self::address::{Address, is_address};
use self::call::Call;
use self::predict::Predict;
pub(crate) use self::server::SERVER_MEMORY;
use self::server::{Method, Server};
pub(crate) use self::settings::{Settings, read_roots};
use super::{Backend, CallContext, Callable, Engine, Explanation, Names, Threads};
use crate::base::settings::Limits;
use crate::codec::proto::{
    GetModelMetadataRequest, GetModelMetadataResponse, Int64Value, ModelSpec, SignatureDef,
    SignatureDefMap,
};
use crate::{Error, Result, usage};

const SIGNATURES: &str = "signature_def";

/// Which version of a model is meant.
#[derive(Clone, Copy)]
pub(crate) enum Version<'a> {
    Newest,
    Number(u64),
    Label(&'a str),
}

/// What a server says of one version.
pub(crate) struct Metadata {
    pub version: u64,
    pub signatures: BTreeMap<String, SignatureDef>,
}

/// A way to one model's server. It connects at the first call.
#[derive(Clone)]
pub(crate) struct Client {
    address: Address,
    server: Arc<Server>,
}

impl Client {
    /// `roots` are the certificates to trust in place of the system's, as PEM.
    pub fn new(address: &Address, roots: Option<&str>, settings: Settings) -> Self {
        Self { address: address.clone(), server: Server::shared(address, roots, settings) }
    }

    /// Asks for the signatures of a version, and for its number.
    pub fn metadata(&self, wanted: Version) -> Result<Metadata> {
        let (spec, subject) = self.spec(wanted)?;
        let request = GetModelMetadataRequest {
            model_spec: Some(spec),
            metadata_field: vec![SIGNATURES.to_owned()],
        };
        let (server, named) = (Arc::clone(&self.server), subject.clone());
        let body = Bytes::from(request.encode_to_vec());
        let call =
            Call::start(async move { server.insist(Method::Metadata, &named, body, false).await });
        let reply = call.wait(&CallContext::detached(Threads::Caller))?;
        let bad = |what: &str| Error::Model(format!("The metadata of {subject} {what}."));
        let mut reply =
            GetModelMetadataResponse::decode(reply.body).map_err(|_| bad("cannot be read"))?;
        let version = reply.model_spec.and_then(|spec| u64::try_from(spec.version?.value).ok());
        let version = version.ok_or_else(|| bad("names no version, so none can be pinned"))?;
        if matches!(wanted, Version::Number(number) if number != version) {
            return Err(bad(&format!("is that of version {version}")));
        }
        let packed = reply.metadata.remove(SIGNATURES).ok_or_else(|| bad("has no signatures"))?;
        let signatures = SignatureDefMap::decode(&packed.value[..]);
        let signatures = signatures.map_err(|_| bad("has signatures that cannot be read"))?;
        Ok(Metadata { version, signatures: signatures.signature_def })
    }

    /// How a request names the version, and how a message does.
    fn spec(&self, version: Version) -> Result<(ModelSpec, String)> {
        let mut spec = ModelSpec { name: self.address.model.clone(), ..ModelSpec::default() };
        let subject = match version {
            Version::Newest => format!("the model {}", self.address),
            Version::Number(number) => {
                let value = number.try_into().map_err(|_| usage!("version {number} is too large."));
                spec.version = Some(Int64Value { value: value? });
                format!("version {number} of {}", self.address)
            }
            Version::Label(label) => {
                label.clone_into(&mut spec.version_label);
                format!("the version labelled '{label}' of {}", self.address)
            }
        };
        Ok((spec, subject))
    }
}

/// One signature of one version on a server.
pub(crate) struct ServingBackend {
    pub client: Client,
    pub version: u64,
    /// Its key and its definition, if one was chosen.
    pub signature: Option<(String, SignatureDef)>,
    pub limits: Limits,
}

impl Backend for ServingBackend {
    fn prepare_named(&self, names: &Names) -> Result<Arc<dyn Callable>> {
        let [feeds, fetches] = &names.both();
        let (spec, subject) = self.client.spec(Version::Number(self.version))?;
        let (key, signature) =
            self.signature.as_ref().ok_or_else(|| usage!("Choose a signature of {subject}."))?;
        let spec = ModelSpec { signature_name: key.clone(), ..spec };
        let server = Arc::clone(&self.client.server);
        Ok(Arc::new(Predict::new(server, spec, subject, signature, feeds, fetches, self.limits)?))
    }

    /// It asks the server, so that the answer shows that this process can reach it.
    fn explain(&self, _: &[&str], _: &[&str]) -> Result<Explanation> {
        self.client.metadata(Version::Number(self.version))?;
        Ok(Engine::Serving.because(format!(
            "TensorFlow Serving runs version {} of {}. An executor keeps up to {} calls in flight.",
            self.version,
            self.client.address,
            self.client.server.settings().concurrency
        )))
    }
}
