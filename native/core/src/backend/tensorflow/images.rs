//! TensorFlow's own image ops, so that pixels are those that a model saw in training.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow::array::BinaryArray;
use once_cell::sync::Lazy;
use serde::{Deserialize, Serialize};

use super::{Call, Config, Failure, Library, setup, thread};
use crate::backend::Threads;
use crate::base::settings::Runtime;
use crate::base::sync::lock;
use crate::base::tensor::{DType, Elements, Tensor};
use crate::codec::proto::attr_value::Value;
use crate::codec::proto::{GraphDef, VersionDef};
use crate::graph::{new_node, set_attribute};
use crate::{Error, Result};

/// That of TensorFlow 2.15, the oldest that is supported.
const GRAPH_VERSION: i32 = 1645;

/// A method of `tf.image.resize`.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[allow(missing_docs)]
pub enum Method {
    Bilinear,
    Nearest,
    Bicubic,
    Area,
    Lanczos3,
    Lanczos5,
    Gaussian,
    MitchellCubic,
}

impl Method {
    /// Every method.
    #[rustfmt::skip]
    pub const ALL: [Self; 8] = [
        Self::Bilinear, Self::Nearest, Self::Bicubic, Self::Area,
        Self::Lanczos3, Self::Lanczos5, Self::Gaussian, Self::MitchellCubic,
    ];

    /// As TensorFlow spells it.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Decodes the first frame of an image to `uint8`, with `channels`, or its own if that is 0.
///
/// A broken image is [`Error::Rejected`].
pub fn decode(runtime: &Runtime, encoded: BinaryArray, channels: usize) -> Result<Tensor> {
    let elements = Elements::Strings(encoded);
    let contents = Tensor { dtype: DType::String, shape: Vec::new(), elements };
    Op::Decode(channels).run(runtime, &[contents])
}

/// `tf.image.resize` of one `[height, width, channels]` image.
pub fn resize(
    runtime: &Runtime,
    mut image: Tensor,
    size: [usize; 2],
    method: Method,
) -> Result<Tensor> {
    let scale = [0, 1].map(|axis| size[axis] as f32 / image.shape[axis] as f32);
    let op = Op::Resize(method, image.dtype);
    image.shape.insert(0, 1);
    let inputs = [
        image,
        Tensor::of(vec![2], size.map(|size| size as i32).to_vec()),
        Tensor::of(vec![2], scale.to_vec()),
        Tensor::of(vec![2], vec![0_f32; 2]),
    ];
    Ok(op.run(runtime, &inputs[..op.inputs().len()])?.row(0))
}

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum Op {
    Decode(usize),
    Resize(Method, DType),
}

impl Op {
    fn run(self, runtime: &Runtime, inputs: &[Tensor]) -> Result<Tensor> {
        let call = self.call(runtime)?;
        match thread::as_tensorflows(|| call.run(inputs, Threads::Caller))? {
            Ok(mut outputs) => Ok(outputs.remove(0)),
            Err(failure) if failure.may_be_a_row() => {
                let message = failure.to_string();
                Err(Error::Rejected(message.split(" [[").next().unwrap_or_default().to_owned()))
            }
            Err(failure) => Err(failed(failure)),
        }
    }

    /// Each op has a session of one node, which lasts as long as the process.
    fn call(self, runtime: &Runtime) -> Result<Arc<Call>> {
        static CALLS: Lazy<Mutex<HashMap<Op, Arc<Call>>>> = Lazy::new(Mutex::default);
        let mut calls = lock(&CALLS);
        if let Some(call) = calls.get(&self) {
            return Ok(Arc::clone(call));
        }
        let on_cpu = Config::with_gpus(runtime, Vec::new());
        let session = setup::open(Library::get(runtime)?, self.graph(), &on_cpu).map_err(failed)?;
        let feeds: Vec<_> = self.inputs().into_iter().map(|(name, _)| (name, 0)).collect();
        let call = session.call(&feeds, &[("pixels", 0)], &[]).map_err(failed)?;
        Ok(Arc::clone(calls.entry(self).or_insert(Arc::new(call))))
    }

    fn inputs(self) -> Vec<(&'static str, DType)> {
        use Method::{Area, Bicubic, Bilinear, Nearest};
        let Self::Resize(method, dtype) = self else { return vec![("contents", DType::String)] };
        let mut inputs = vec![("images", dtype), ("size", DType::Int32)];
        if ![Bilinear, Nearest, Bicubic, Area].contains(&method) {
            inputs.extend([("scale", DType::Float32), ("translation", DType::Float32)]);
        }
        inputs
    }

    fn graph(self) -> GraphDef {
        let (name, inputs) = ("pixels".to_owned(), self.inputs());
        let names: Vec<_> = inputs.iter().map(|(name, _)| *name).collect();
        let of_type = |dtype: DType| Value::Type(dtype as i32);
        let op = match self {
            Self::Decode(channels) => {
                let channels = ("channels", Value::I(channels as i64));
                let one_frame = ("expand_animations", Value::B(false));
                new_node(name, "DecodeImage", &names, [channels, one_frame])
            }
            Self::Resize(method, dtype) => {
                let centered = ("half_pixel_centers", Value::B(true));
                let (op, option) = match method {
                    Method::Bilinear => ("ResizeBilinear", centered),
                    Method::Nearest => ("ResizeNearestNeighbor", centered),
                    Method::Bicubic => ("ResizeBicubic", centered),
                    Method::Area => ("ResizeArea", ("align_corners", Value::B(false))),
                    _ => ("ScaleAndTranslate", ("antialias", Value::B(false))),
                };
                let mut node = new_node(name, op, &names, [("T", of_type(dtype)), option]);
                if op == "ScaleAndTranslate" {
                    let kernel = Value::S(method.name().into_bytes());
                    set_attribute(&mut node, "kernel_type", kernel);
                }
                node
            }
        };
        let placeholder = |(name, dtype): (&str, DType)| {
            new_node(name.to_owned(), "Placeholder", &[], [("dtype", of_type(dtype))])
        };
        let node = inputs.iter().copied().map(placeholder).chain([op]).collect();
        let versions = Some(VersionDef { producer: GRAPH_VERSION, ..Default::default() });
        GraphDef { node, versions, ..GraphDef::default() }
    }
}

fn failed(failure: Failure) -> Error {
    Error::Model(format!("TensorFlow cannot process images: {failure}"))
}
