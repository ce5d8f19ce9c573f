//! Why TensorFlow has no GPU.
//!
//! It returns no error for that, and its log names no missing library. So its own steps are
//! retraced here, in its order: the build, NVIDIA's driver, then the CUDA libraries.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::{fs, ptr, slice};

use prost::Message;
use serde::Serialize;
use tensorflow_sys_runtime as sys;

use super::Library;
use super::library::function;
use super::status::checked;
use crate::base::names::listed;

/// TensorFlow opens each of these, and uses no GPU unless it has them all.
const LIBRARIES: [&str; 7] =
    ["libcudart", "libcublas", "libcublasLt", "libcufft", "libcusolver", "libcusparse", "libcudnn"];
const INSTALL: &str = "Install `tensorflow[and-cuda]` with pip, and no tensorflow-cpu, on this \
                       machine or on the one where you run `tfscore bundle`.";

/// Why a GPU cannot be used.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Problem {
    /// A clause.
    pub cause: String,
    /// A sentence.
    pub cure: String,
}

/// Call it after a session has failed to get its GPU.
pub(super) fn diagnose(library: &Library) -> Problem {
    let problem = |cause: String, cure: &str| Problem { cause, cure: cure.to_owned() };
    let name = format!("TensorFlow {}", library.version);
    if !is_built_for_gpus(library) {
        return problem(format!("this {name} is a build for CPUs only"), INSTALL);
    }
    if let Err(cause) = start_driver() {
        return problem(cause, "Check that nvidia-smi works here, and CUDA_VISIBLE_DEVICES.");
    }
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let missing: Vec<_> =
        LIBRARIES.into_iter().filter(|stem| !maps.contains(&format!("/{stem}.so"))).collect();
    if missing.is_empty() {
        let cure = "Its warnings, on that process's standard error, say why.";
        return problem(format!("{name} passed over the GPU"), cure);
    }
    problem(format!("{name} did not load the CUDA libraries {}", listed(missing)), INSTALL)
}

/// The part that we read of TensorFlow's message.
#[derive(Message)]
struct KernelList {
    #[prost(message, repeated, tag = "1")]
    kernel: Vec<KernelDef>,
}

#[derive(Message)]
struct KernelDef {
    #[prost(string, tag = "2")]
    device_type: String,
}

fn is_built_for_gpus(library: &Library) -> bool {
    // SAFETY: the name is a C string. The buffer, null on failure, holds `length` bytes, and is
    // ours to delete once they are decoded.
    let found = checked(library, |status| unsafe {
        let buffer = sys::TF_GetRegisteredKernelsForOp(c"MatMul".as_ptr(), status);
        let kernels = buffer.as_ref().filter(|list| list.length > 0).and_then(|list| {
            KernelList::decode(slice::from_raw_parts(list.data.cast::<u8>(), list.length)).ok()
        });
        sys::TF_DeleteBuffer(buffer);
        kernels
    });
    let kernels = found.ok().flatten().unwrap_or_default().kernel;
    kernels.iter().any(|kernel| kernel.device_type == "GPU")
}

fn start_driver() -> Result<(), String> {
    type Init = unsafe extern "C" fn(c_uint) -> c_int;
    type ErrorName = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;
    let unloadable = |reason| format!("NVIDIA's driver cannot be loaded ({reason})");
    // SAFETY: the name is a C string. The handle is never closed, so its symbols stay valid.
    let handle = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY) };
    if handle.is_null() {
        // SAFETY: after a failed `dlopen`, `dlerror` gives this thread a C string.
        let reason = unsafe { CStr::from_ptr(libc::dlerror()) };
        return Err(unloadable(reason.to_string_lossy().into_owned()));
    }
    // SAFETY: the types are the signatures in cuda.h. `cuInit` may be called any number of times,
    // and `cuGetErrorName` gives a static C string or null.
    unsafe {
        let code = function::<Init>(handle, c"cuInit").map_err(unloadable)?(0);
        if code == 0 {
            return Ok(());
        }
        let mut name = ptr::null();
        function::<ErrorName>(handle, c"cuGetErrorName").map_err(unloadable)?(code, &mut name);
        let name = if name.is_null() { c"unknown" } else { CStr::from_ptr(name) };
        Err(format!("NVIDIA's driver does not start (error {code}, {})", name.to_string_lossy()))
    }
}
