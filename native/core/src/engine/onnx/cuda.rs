//! A session of ONNX Runtime's GPU build, whose inputs and outputs stay on the card.

use std::ffi::c_void;
use std::path::Path;
use std::{ptr, slice};

use ort_sys::{self as sys, OrtApi, OrtMemoryInfo, OrtSessionOptions, OrtValue};

use super::library::{Library, Owned, check};
use super::rewrites;
use super::session::{self, Session, c_string, pointers};
use super::value::{self, Foreign};
use crate::base::tensor::Tensor;
use crate::compile::Precision;
use crate::compile::onnx::OnnxGraph;
use crate::engine::dynamic;
use crate::{Error, Result};

const PROVIDER_OPTIONS: [(&str, &str); 3] = [
    ("cudnn_conv_algo_search", "HEURISTIC"),
    // Flash, memory-efficient and plain attention. cuDNN's would compile a kernel for each length.
    ("sdpa_kernel", "19"),
    // Its sums are then in float32.
    ("enable_skip_layer_norm_strict_mode", "1"),
];
/// Rewrites for a processor's layout, which would undo the channels-last one of our graphs.
const LEFT_OUT: [&str; 3] =
    ["TransposeOptimizer", "ConvActivationFusion", "ConvAddActivationFusion"];

impl Library {
    /// Loads the GPU build and its provider. CUDA's libraries must be in the process, or on its path.
    pub fn open_for_cuda(path: &Path) -> Result<Self, String> {
        dynamic::set_variable("ORT_DISABLE_TELEMETRY", "1".as_ref());
        let library = Self::open(path)?;
        // SAFETY: the environment is live.
        unsafe {
            check(library.api, (library.api.DisableTelemetryEvents)(library.environment.raw))?
        };
        add_provider(library.api, &session::options(library.api, 1, &[], false)?, &[])?;
        Ok(library)
    }
}

/// Only one thread may run it: several gain nothing, and have been reported to corrupt results.
pub struct CudaSession {
    session: Session,
    /// Says that a tensor is on this session's card.
    card: Owned<OrtMemoryInfo>,
    requirements: usize,
}

/// An output on the card, and the value that keeps it there.
pub type Output = (Foreign, Owned<OrtValue>);

impl CudaSession {
    /// Copies the weights to the GPU of CUDA's `number`.
    pub fn open(
        library: &'static Library,
        number: usize,
        graph: &OnnxGraph,
        precision: Precision,
    ) -> Result<Self> {
        let (api, id) = (library.api, number.to_string());
        // In float32, the fused kernels of depthwise convolutions are half as fast.
        let fuses = if precision == Precision::Float16 { "1" } else { "0" };
        // That layout also puts arithmetic on sizes on the card, where each use of one must wait.
        let is_channels_last = if graph.convolves && !graph.is_imported { "1" } else { "0" };
        let open = || {
            let own = if graph.is_imported { &[][..] } else { &LEFT_OUT };
            let options =
                session::options(api, 1, &[rewrites::left_out(graph), own].concat(), false)?;
            let own = [
                ("device_id", id.as_str()),
                ("fuse_conv_bias", fuses),
                ("prefer_nhwc", is_channels_last),
            ];
            add_provider(api, &options, &[PROVIDER_OPTIONS, own].concat())?;
            let session = Session::open(library, &graph.model, &graph.weights, &options)?;
            let (kind, usage) =
                (sys::OrtAllocatorType::OrtArenaAllocator, sys::OrtMemType::OrtMemTypeDefault);
            // SAFETY: the function makes an object of the type that its partner releases.
            let card = unsafe {
                Owned::new(api, api.ReleaseMemoryInfo, |out| {
                    (api.CreateMemoryInfo)(c"Cuda".as_ptr(), kind, number as i32, usage, out)
                })?
            };
            Ok(Self { session, card, requirements: graph.causes.len() })
        };
        open().map_err(|reason| failure(reason, Error::Model))
    }

    /// The outputs, and the requirements on the host. The card has finished when this returns.
    ///
    /// # Safety
    /// The inputs are on this session's card, and stay there while it runs.
    pub unsafe fn run(&self, inputs: &[Foreign]) -> Result<(Vec<Output>, Vec<Tensor>)> {
        let (session, library) = (&self.session, self.session.library);
        let (api, results) = (library.api, session.outputs.len() - self.requirements);
        // SAFETY: the caller vouches for the inputs, and the binding holds what it is given. The
        // library hands over an array of its allocator, and each value in it.
        let run = || unsafe {
            let binding = Owned::new(api, api.ReleaseIoBinding, |out| {
                (api.CreateIoBinding)(session.session.raw, out)
            })?;
            for (name, input) in session.inputs.iter().zip(inputs) {
                let value = input.view(api, &self.card)?;
                check(api, (api.BindInput)(binding.raw, name.as_ptr(), value.raw))?;
            }
            for (index, name) in session.outputs.iter().enumerate() {
                let place = if index < results { &self.card } else { &library.memory };
                check(api, (api.BindOutputToDevice)(binding.raw, name.as_ptr(), place.raw))?;
            }
            check(api, (api.RunWithBinding)(session.session.raw, ptr::null(), binding.raw))?;
            session.count_profiled_run()?;

            let (mut heap, mut array, mut count) = (ptr::null_mut(), ptr::null_mut(), 0);
            check(api, (api.GetAllocatorWithDefaultOptions)(&mut heap))?;
            check(api, (api.GetBoundOutputValues)(binding.raw, heap, &mut array, &mut count))?;
            let adopt = |raw: &*mut OrtValue| Owned::adopt(*raw, api.ReleaseValue);
            let mut values: Vec<_> =
                slice::from_raw_parts(array, count).iter().map(adopt).collect();
            check(api, (api.AllocatorFree)(heap, array.cast::<c_void>()))?;
            let conditions = values.split_off(results).into_iter();
            let conditions = conditions.map(|value| value::into_tensor(api, value, &[]));
            let outputs = values.into_iter().map(|value| Ok((Foreign::of(api, value.raw)?, value)));
            Ok((outputs.collect::<Result<_, String>>()?, conditions.collect::<Result<_, _>>()?))
        };
        run().map_err(|reason| failure(reason, Error::Failed))
    }
}

/// A lack of memory, a fault of the card or its libraries, or else `other`.
fn failure(reason: String, other: fn(String) -> Error) -> Error {
    let says = |words: &[&str]| words.iter().any(|word| reason.contains(word));
    if says(&["Failed to allocate", "out of memory", "ALLOC", "bad_alloc", "Available memory"]) {
        Error::OutOfMemory(format!("The GPU has too little memory: {reason}"))
    } else if says(&["CUDA failure", "CUDA error", "CUDNN", "CUBLAS"]) {
        Error::Model(format!(
            "ONNX Runtime failed on the GPU: {reason}. To score without it, set \
             spark.tfscore.device=cpu, or load the model with engine='tensorflow'."
        ))
    } else {
        other(reason)
    }
}

fn add_provider(
    api: &OrtApi,
    options: &Owned<OrtSessionOptions>,
    settings: &[(&str, &str)],
) -> Result<(), String> {
    let keys = settings.iter().map(|(key, _)| c_string(*key)).collect::<Result<Vec<_>, _>>()?;
    let values =
        settings.iter().map(|(_, value)| c_string(*value)).collect::<Result<Vec<_>, _>>()?;
    let (keys, values) = (pointers(&keys), pointers(&values));
    // SAFETY: there are as many keys as values, and the library copies all that it is given.
    unsafe {
        let cuda = Owned::new(api, api.ReleaseCUDAProviderOptions, |out| {
            (api.CreateCUDAProviderOptions)(out)
        })?;
        check(
            api,
            (api.UpdateCUDAProviderOptions)(cuda.raw, keys.as_ptr(), values.as_ptr(), keys.len()),
        )?;
        check(api, (api.SessionOptionsAppendExecutionProvider_CUDA_V2)(options.raw, cuda.raw))
    }
}
