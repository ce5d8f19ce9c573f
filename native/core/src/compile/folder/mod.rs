//! The compiled folder: frozen nets as TensorFlow's own graphs, their weights, and sample calls.
//!
//! It holds one net for each set of [`Assumed`] inputs that the model takes; most models need one.

mod graph;
mod manifest;
mod weights;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use prost::Message;

pub use self::graph::{Ends, Frozen, Weights, public_name, record_outputs};
pub use self::manifest::{FILES, Manifest, WEIGHTS};
use self::manifest::{GRAPHS, SAMPLES};
pub use self::weights::header as safetensors_header;
use super::net::Net;
use crate::base::settings::Limits;
use crate::base::storage::LocalFiles;
use crate::base::tensor::Tensor;
use crate::codec::proto::prediction_log::LogType;
use crate::codec::proto::{
    MetaGraphDef, PredictLog, PredictRequest, PredictResponse, PredictionLog, SavedModel,
    SignatureDef, TensorProto, tensor,
};
use crate::codec::tfrecord;
use crate::graph::Graph;
use crate::graph::assumed::Assumed;
use crate::{Error, Result};

/// A few rows, and TensorFlow's results for them.
pub struct Sample {
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
}

/// Writes the files into `root`. `manifest` says what they were made from.
pub fn write(
    root: &Path,
    ends: &Ends,
    nets: Vec<(Frozen, Sample)>,
    signature: (String, SignatureDef),
    manifest: Manifest,
) -> Result<()> {
    let (mut weights, mut meta_graphs, mut samples) = (BTreeMap::new(), Vec::new(), Vec::new());
    let signature_def = BTreeMap::from([(signature.0, graph::renamed(signature.1))]);
    let [inputs, outputs] = ends.public_names();
    for (frozen, sample) in nets {
        let meta = graph::write(&frozen, ends, &mut weights);
        meta_graphs.push(MetaGraphDef { signature_def: signature_def.clone(), ..meta });
        let named = |names: &[String], all: &[Tensor]| {
            names.iter().cloned().zip(all.iter().map(tensor::encode)).collect()
        };
        let log = PredictLog {
            request: Some(PredictRequest {
                inputs: named(&inputs, &sample.inputs),
                ..Default::default()
            }),
            response: Some(PredictResponse {
                outputs: named(&outputs, &sample.outputs),
                model_spec: None,
            }),
        };
        let log = PredictionLog { log_type: Some(LogType::PredictLog(log)), log_metadata: None };
        samples.extend(tfrecord::frame(&log.encode_to_vec()));
    }
    let (graphs, place) =
        (SavedModel { saved_model_schema_version: 1, meta_graphs }, root.to_string_lossy());
    fs::write(root.join(GRAPHS), graphs.encode_to_vec()).map_err(Error::io(&place))?;
    fs::write(root.join(SAMPLES), samples).map_err(Error::io(&place))?;
    weights::write(&root.join(WEIGHTS), &weights).map_err(Error::io(&place))?;
    Manifest { inputs, outputs, ..manifest }.write(&place)
}

type ReadWeights = Box<dyn Fn() -> Result<Weights> + Send + Sync>;

/// A compiled folder on this machine, or a net that was built in its form. Its weights stay on the
/// disk until a net is asked for.
pub struct Folder {
    manifest: Arc<Manifest>,
    weights: ReadWeights,
    pub nets: Vec<StoredNet>,
    /// What removes the files once it is dropped, if they are a copy.
    _owner: Option<Box<dyn Send + Sync>>,
}

/// One net of a folder, less its weights.
pub struct StoredNet {
    pub graph: Graph,
    sample: Option<PredictLog>,
}

impl Folder {
    /// `shown` names the model in messages.
    pub fn open(root: &str, shown: &str) -> Result<Self> {
        let manifest = Manifest::read(&LocalFiles, root, shown)?;
        let read = |name| manifest.read_file(&LocalFiles, root, name);
        let graphs = SavedModel::decode(bytes::Bytes::from(read(GRAPHS)?));
        let graphs = graphs.map_err(|error| manifest.damaged(GRAPHS, error))?.meta_graphs;
        let samples = read(SAMPLES)?;
        let mut samples = tfrecord::payloads(&samples);
        let stored =
            |meta: MetaGraphDef| match PredictionLog::decode(samples.next()??).ok()?.log_type? {
                LogType::PredictLog(sample) => {
                    Some(StoredNet { graph: Graph::new(meta.graph_def?), sample: Some(sample) })
                }
                _ => None,
            };
        let nets: Option<Vec<_>> = graphs.into_iter().map(stored).collect();
        let nets = nets.filter(|nets| !nets.is_empty());
        let nets = nets.ok_or_else(|| manifest.damaged(SAMPLES, "a graph has no sample"))?;
        let (manifest, root) = (Arc::new(manifest), root.to_owned());
        let same = Arc::clone(&manifest);
        let weights = Box::new(move || same.read_with(&LocalFiles, &root, WEIGHTS, weights::read));
        Ok(Self { manifest, weights, nets, _owner: None })
    }

    /// One net that TensorFlow has never run, and which so has no sample.
    pub fn built(meta: MetaGraphDef, shown: &str, weights: ReadWeights) -> Self {
        let signature = meta.signature_def.into_values().next().unwrap_or_default();
        let [inputs, outputs] = [signature.inputs, signature.outputs]
            .map(|all| all.into_values().map(|info| info.name).collect());
        let manifest = Manifest { inputs, outputs, shown: shown.to_owned(), ..Manifest::default() };
        let net = StoredNet { graph: Graph::new(meta.graph_def.unwrap_or_default()), sample: None };
        Self { manifest: Arc::new(manifest), weights, nets: vec![net], _owner: None }
    }

    /// Whether `compile` wrote it.
    pub fn is_compiled(&self) -> bool {
        self.nets[0].sample.is_some()
    }

    /// The same, holding on to the `owner` of its files.
    pub fn keeping(self, owner: impl Send + Sync + 'static) -> Self {
        Self { _owner: Some(Box::new(owner)), ..self }
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Whether it serves only inputs of certain ranks or values.
    pub fn has_assumptions(&self) -> bool {
        let inputs = &self.manifest.inputs;
        let assumes = |net: &StoredNet| inputs.iter().any(|at| net.assumed(at) != Assumed::Nothing);
        self.nets.iter().any(assumes)
    }

    /// The first net that takes such `inputs`, and can do without those that are not fed.
    pub fn net_for(&self, feeds: &[&str], inputs: &[Tensor]) -> Option<usize> {
        self.nets.iter().position(|net| {
            let is_unfed = |name: &&String| !feeds.contains(&name.as_str());
            let mut unfed = self.manifest.inputs.iter().filter(is_unfed);
            feeds.iter().zip(inputs).all(|(feed, input)| net.assumed(feed).holds(input))
                && unfed.all(|name| !graph::needs_value(&net.graph, name))
        })
    }

    /// The part of a net that one call needs, with its weights.
    pub fn net(&self, index: usize, feeds: &[&str], fetches: &[&str]) -> Result<Net> {
        graph::read(&self.nets[index].graph, feeds, fetches, (self.weights)()?)
    }

    /// A net as TensorFlow takes it.
    pub fn meta_graph(&self, index: usize) -> Result<MetaGraphDef> {
        Ok(graph::with_weights(&self.nets[index].graph, &(self.weights)()?))
    }

    /// The stored call of a net, cut down to `feeds` and `fetches`.
    pub fn sample(&self, index: usize, feeds: &[&str], fetches: &[&str]) -> Result<Sample> {
        let log = self.nets[index].sample.as_ref();
        let pick = |all: Option<&BTreeMap<String, TensorProto>>, names: &[&str]| {
            let one = |name: &&str| tensor::decode(all?.get(*name)?, &Limits::default()).ok();
            let all: Option<Vec<_>> = names.iter().map(one).collect();
            all.ok_or_else(|| self.manifest.damaged(SAMPLES, "it lacks a tensor"))
        };
        Ok(Sample {
            inputs: pick(log.and_then(|log| Some(&log.request.as_ref()?.inputs)), feeds)?,
            outputs: pick(log.and_then(|log| Some(&log.response.as_ref()?.outputs)), fetches)?,
        })
    }
}

impl StoredNet {
    /// What it takes for granted of the input `name`.
    pub fn assumed(&self, name: &str) -> Assumed {
        graph::assumed_of(&self.graph, name)
    }

    pub fn has_default(&self, name: &str) -> bool {
        graph::has_default(&self.graph, name)
    }
}
