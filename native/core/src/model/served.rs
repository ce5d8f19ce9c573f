//! A model on a server: pinning its version, and binding to a signature with no graph behind it.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use prost::Message;

use super::companions;
use super::description::{Description, Reach, TensorAccess};
use super::origin::Origin;
use super::pin::{Format, LoadOptions, ModelRef, Served};
use crate::base::digest::digest;
use crate::base::settings::Runtime;
use crate::base::storage::{LocalFiles, Storage};
use crate::base::tensor::{Layout, Port};
use crate::codec::proto::{GraphDef, MetaGraphDef, NodeDef, SignatureDefMap, TensorInfo};
use crate::compile::Precision;
use crate::engine::EngineChoice;
use crate::engine::serving::{Address, Client, ServingBackend, Settings, Version, read_roots};
use crate::graph::Graph;
use crate::graph::{full_name, signature, split};
use crate::{Error, Result, usage};

/// Asks the server at `uri` which version `options` come to, and pins that.
pub fn describe_served(
    storage: &dyn Storage,
    uri: &str,
    options: &LoadOptions,
    runtime: &Runtime,
) -> Result<Description> {
    let (address, wanted) = (Address::parse(uri)?, wanted_version(options)?);
    refuse_local_options(options)?;
    let roots = if address.is_tls() { read_roots(storage, runtime)? } else { None };
    let found =
        Client::new(&address, roots.as_deref(), Settings::new(runtime)?).metadata(wanted)?;
    let mut meta = MetaGraphDef { signature_def: found.signatures, ..MetaGraphDef::default() };
    meta.signature_def = signature::callable(&meta);
    if meta.signature_def.is_empty() {
        return Err(usage!("{address} has no signature; export it again with `signatures=`."));
    }
    let signature = signature::choose(&meta, options.signature.as_deref())?;
    let signatures = SignatureDefMap { signature_def: meta.signature_def }.encode_to_vec();
    let signatures = BASE64.encode(signatures);
    // A server tells nothing of the weights, so the same version elsewhere may be another model.
    let fingerprint = digest(format!("{address} {} {signatures}", found.version).as_bytes());
    let origin = Origin {
        uri: uri.to_owned(),
        version: Some(found.version),
        fingerprint: fingerprint.clone(),
        source: None,
    };
    let mut model = ModelRef {
        path: address.to_string(),
        format: Format::Served,
        root: String::new(),
        files: Vec::new(),
        weights: None,
        bytes: 0,
        fingerprint,
        version: Some(found.version),
        signature,
        tags: Vec::new(),
        op_libraries: Vec::new(),
        engine: EngineChoice::TensorFlow,
        precision: Precision::Float32,
        allow_random: options.allow_random,
        classes: Vec::new(),
        companions: BTreeMap::new(),
        preprocessor: None,
        tokenizer: None,
        origin,
        served: None,
    };
    companions::add(storage, &mut model, &[], options.tokenizer.as_deref())?;
    let served = Served { address, roots, signatures };
    served.describe(&ModelRef { served: Some(served.clone()), ..model })
}

fn wanted_version(options: &LoadOptions) -> Result<Version<'_>> {
    match (options.version, options.version_label.as_deref()) {
        (Some(_), Some(_)) => Err(usage!("Give version or version_label, and not both.")),
        (_, Some("")) => Err(usage!("version_label is empty; expected a label such as stable.")),
        (_, Some(label)) => Ok(Version::Label(label)),
        (number, None) => Ok(number.map_or(Version::Newest, Version::Number)),
    }
}

fn refuse_local_options(options: &LoadOptions) -> Result<()> {
    let (engine, precision) = options.engine_for(Format::Served)?;
    let given = [
        ("engine", engine == EngineChoice::OnnxRuntime),
        ("precision", precision != Precision::Float32),
        ("op_libraries", !options.op_libraries.is_empty()),
        ("tags", options.tags.as_ref().is_some_and(|tags| *tags != ["serve"])),
    ];
    match given.into_iter().find(|(_, is_given)| *is_given) {
        Some((name, _)) => Err(usage!("The server decides how it runs a model; leave out {name}.")),
        None => Ok(()),
    }
}

impl Served {
    /// The description of `model`, whose graph holds nothing but the names in its signatures.
    pub(super) fn describe(&self, model: &ModelRef) -> Result<Description> {
        let bytes = BASE64.decode(&self.signatures).ok();
        let map = bytes.and_then(|bytes| SignatureDefMap::decode(&bytes[..]).ok());
        let map = map.ok_or_else(damaged)?;
        let all = map.signature_def.values();
        let infos = all.flat_map(|each| each.inputs.values().chain(each.outputs.values()));
        let node = |info: &TensorInfo| NodeDef {
            name: split(&info.name).0.to_owned(),
            ..NodeDef::default()
        };
        let graph_def = Some(GraphDef { node: infos.map(node).collect(), ..GraphDef::default() });
        let meta =
            MetaGraphDef { graph_def, signature_def: map.signature_def, ..Default::default() };
        let mut description = Description::new(&LocalFiles, "", model.clone(), meta)?;
        description.access = &SignatureOnly;
        Ok(description)
    }
}

impl Description {
    /// The way to its server.
    pub(super) fn server(&self, settings: Settings, runtime: &Runtime) -> Result<ServingBackend> {
        let ModelRef { version, signature, served, .. } = &self.model;
        let served = served.as_ref().ok_or_else(damaged)?;
        Ok(ServingBackend {
            client: Client::new(&served.address, served.roots.as_deref(), settings),
            version: version.unwrap_or_default(),
            signature: signature.clone().zip(self.signature().ok().cloned()),
            limits: runtime.limits()?,
        })
    }

    /// Whether the signature's method or the input's names say that it takes serialized Examples.
    pub(crate) fn declares_examples(&self, input: &Port) -> bool {
        let method = self.signature().map_or("", |signature| &signature.method_name);
        let names = input.layout.tensors().into_iter().chain([input.key.as_str()]);
        ["/classify", "/regress"].iter().any(|ending| method.ends_with(ending))
            || names.map(str::to_lowercase).any(|name| {
                let name = split(&name).0;
                ["examples", "example_tensor", "tf_example"].iter().any(|end| name.ends_with(end))
            })
    }
}

fn damaged() -> Error {
    Error::Model("A model's reference is damaged.".to_owned())
}

/// A server shows a signature, and nothing behind it.
struct SignatureOnly;

impl TensorAccess for SignatureOnly {
    fn graph<'a>(&self, _: &'a Description) -> Option<&'a Graph> {
        None
    }

    /// Serving wants every input that has no default, whatever is fetched.
    fn reach(&self, model: &Description, fed: &[&str], _: &[&str]) -> Reach {
        let needed = model.signature().into_iter().flat_map(|signature| {
            signature.inputs.iter().filter(|(key, _)| !signature.defaults.contains_key(*key))
        });
        let needed = needed.flat_map(|(_, info)| signature::tensors(info)).map(full_name);
        Reach {
            used_feeds: fed.iter().map(|name| (*name).to_owned()).collect(),
            unfed_placeholders: needed.filter(|name| !fed.contains(&name.as_str())).collect(),
            effect: None,
        }
    }

    /// Of a served graph's tensors, only those of the signature can be named.
    fn tensor(&self, model: &Description, name: &str) -> Result<Option<Port>> {
        let names = [name.to_owned(), format!("{name}:0")].map(Layout::Dense);
        let mut ports = model.inputs()?.into_iter().chain(model.outputs()?);
        Ok(ports.find(|port| names.contains(&port.layout)))
    }

    /// Refuses feeds and fetches that a server cannot carry.
    fn check_carried(&self, model: &Description, fed: &[&Port], fetched: &[&Port]) -> Result<()> {
        let mut ports = fed.iter().chain(fetched);
        if let Some(port) = ports.find(|port| !matches!(port.layout, Layout::Dense(_))) {
            return Err(usage!(
                "'{}' is sparse or ragged, and TensorFlow Serving carries only dense tensors. \
                 Export its parts as tensors of their own, or load the model from its files.",
                port.key
            ));
        }
        let sides = [(fed, model.inputs()?, "input"), (fetched, model.outputs()?, "output")];
        for (used, declared, side) in sides {
            if let Some(port) = used.iter().find(|port| !declared.contains(port)) {
                return Err(usage!("'{}' is no {side} of the served signature.", port.key));
            }
        }
        Ok(())
    }
}
