//! An ONNX model, open and ready to run.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;
use std::{env, process, ptr};

use ort_sys::{self as sys, OrtAllocator, OrtApi, OrtSession, OrtSessionOptions, OrtStatusPtr};

use super::buffers::Buffers;
use super::library::{Library, Owned, check};
use super::rewrites;
use super::value::{self, View};
use crate::base::settings::Runtime;
use crate::base::tensor::Tensor;
use crate::engine::subnormals;
use crate::{Error, Result};

/// For development: a folder that gets each session's optimised graph, and a profile of its runs.
const DUMP_VARIABLE: &str = "TFSCORE_ONNX_DUMP";
/// The profile is written after this many runs, or when the session closes.
const PROFILED_RUNS: usize = 30;

const SETTINGS: [(&CStr, &CStr); 3] = [
    // The other cores belong to other tasks.
    (c"session.intra_op.allow_spinning", c"0"),
    // This reaches the session's own threads. The caller's is ours to set.
    (c"session.set_denormal_as_zero", c"1"),
    // Ours, in `buffers`.
    (c"session.use_env_allocators", c"1"),
];

thread_local! {
    static NANOS: Cell<u64> = const { Cell::new(0) };
}

/// How long this thread has spent in runs of any session.
pub fn nanos_on_this_thread() -> u64 {
    NANOS.get()
}

/// A model in ONNX Runtime. Any number of threads may run it at once.
pub struct Session {
    pub(super) library: &'static Library,
    pub(super) session: Owned<OrtSession>,
    buffers: Buffers,
    pub(super) inputs: Vec<CString>,
    pub(super) outputs: Vec<CString>,
    /// The runs so far, if they are profiled.
    profiled: Option<AtomicUsize>,
}

impl Session {
    /// Opens and optimises a serialized `ModelProto`.
    ///
    /// `initializers` are the elements of its external constants, by name. ONNX Runtime copies and
    /// repacks them, and keeps no reference: drop them afterwards, and one copy remains. A run
    /// uses the caller's thread, and `intra_op_threads - 1` more that all callers share.
    pub fn new(
        runtime: &Runtime,
        model: &[u8],
        initializers: &[(String, Tensor)],
        intra_op_threads: usize,
    ) -> Result<Self> {
        Self::with((&rewrites::LEFT_OUT, false), runtime, model, initializers, intra_op_threads)
    }

    /// Opens it with all of the library's rewrites but those `left_out`, and perhaps its bfloat16.
    pub(super) fn with(
        (left_out, allows_bfloat16): (&[&str], bool),
        runtime: &Runtime,
        model: &[u8],
        initializers: &[(String, Tensor)],
        intra_op_threads: usize,
    ) -> Result<Self> {
        let library = Library::get(runtime)?;
        options(library.api, intra_op_threads, left_out, allows_bfloat16)
            .and_then(|options| Self::open(library, model, initializers, &options))
            .map_err(|reason| Error::Model(format!("ONNX Runtime cannot open the graph: {reason}")))
    }

    pub(super) fn open(
        library: &'static Library,
        model: &[u8],
        initializers: &[(String, Tensor)],
        options: &Owned<OrtSessionOptions>,
    ) -> Result<Self, String> {
        let api = library.api;
        let names = initializers.iter().map(|(name, _)| c_string(name.as_str()));
        let names = names.collect::<Result<Vec<_>, _>>()?;
        let views = initializers.iter().map(|(_, tensor)| View::of(library, tensor));
        let views = views.collect::<Result<Vec<_>, _>>()?;
        let dump = env::var_os(DUMP_VARIABLE).map(|folder| dump_to(api, options, folder.into()));
        let profiled = dump.transpose()?.map(|()| AtomicUsize::new(0));
        // SAFETY: there are as many names as views, and all outlive the calls. The library copies
        // a constant whose memory it does not own. Each function has its partner's type.
        unsafe {
            check(api, (api.AddCustomOpDomain)(options.raw, library.own_ops.raw))?;
            if !views.is_empty() {
                let (names, values) = (pointers(&names), View::pointers(&views));
                let add = api.AddExternalInitializers;
                check(api, add(options.raw, names.as_ptr(), values.as_ptr(), values.len()))?;
            }
            let create = |out: &mut _| {
                let (create, environment) = (api.CreateSessionFromArray, library.environment.raw);
                let bytes = model.as_ptr().cast();
                subnormals::as_zero(|| create(environment, bytes, model.len(), options.raw, out))
            };
            let session = library.opening(|| Owned::new(api, api.ReleaseSession, create))?;
            let inputs = ports(api, &session, api.SessionGetInputCount, api.SessionGetInputName)?;
            let outputs =
                ports(api, &session, api.SessionGetOutputCount, api.SessionGetOutputName)?;
            Ok(Self { library, session, buffers: Buffers::default(), inputs, outputs, profiled })
        }
    }

    /// Takes the graph's inputs, and gives its outputs, in the order that it declares them.
    ///
    /// A call that ONNX Runtime refuses gives [`Error::Rejected`], and the session stays usable.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let fault = |reason: String| Error::Model(format!("ONNX Runtime cannot run: {reason}"));
        if inputs.len() != self.inputs.len() {
            return Err(fault(format!("{} inputs for {}", inputs.len(), self.inputs.len())));
        }
        let views = inputs.iter().map(|tensor| View::of(self.library, tensor));
        let views = views.collect::<Result<Vec<_>, _>>().map_err(fault)?;
        let (api, values) = (self.library.api, View::pointers(&views));
        let (feeds, fetches) = (pointers(&self.inputs), pointers(&self.outputs));
        let mut results = vec![ptr::null_mut(); fetches.len()];
        let start = Instant::now();
        // SAFETY: each array has the length given, and the session may be run by many threads.
        // Afterwards each result is null, or a finished value that is ours.
        unsafe {
            let run = || {
                (api.Run)(
                    self.session.raw,
                    ptr::null(),
                    feeds.as_ptr(),
                    values.as_ptr(),
                    values.len(),
                    fetches.as_ptr(),
                    fetches.len(),
                    results.as_mut_ptr(),
                )
            };
            let status = self.buffers.lend(|| subnormals::as_zero(run));
            NANOS.set(NANOS.get() + start.elapsed().as_nanos() as u64);
            let results: Vec<_> =
                results.into_iter().map(|raw| Owned::adopt(raw, api.ReleaseValue)).collect();
            check(api, status).map_err(|reason| match reason.contains("bad_alloc") {
                true => Error::OutOfMemory(format!("ONNX Runtime cannot run: {reason}")),
                false => Error::Rejected(reason),
            })?;
            self.count_profiled_run().map_err(fault)?;
            let tensors = results.into_iter().map(|result| value::into_tensor(api, result, inputs));
            tensors.collect::<Result<_, _>>().map_err(fault)
        }
    }

    pub(super) fn count_profiled_run(&self) -> Result<(), String> {
        let runs = self.profiled.as_ref().map(|runs| runs.fetch_add(1, Ordering::Relaxed) + 1);
        if runs == Some(PROFILED_RUNS) {
            let (api, session) = (self.library.api, self.session.raw);
            // SAFETY: the function stores the file's name, from the allocator that it is given.
            unsafe { text(api, |heap, out| (api.SessionEndProfiling)(session, heap, out))? };
        }
        Ok(())
    }
}

/// The library applies all of its rewrites but those `left_out`.
pub(super) fn options(
    api: &OrtApi,
    threads: usize,
    left_out: &[&str],
    allows_bfloat16: bool,
) -> Result<Owned<OrtSessionOptions>, String> {
    // SAFETY: the options are live and ours alone, and the library copies the strings.
    unsafe {
        let options =
            Owned::new(api, api.ReleaseSessionOptions, |out| (api.CreateSessionOptions)(out))?;
        let all = sys::GraphOptimizationLevel::ORT_ENABLE_ALL;
        check(api, (api.SetSessionGraphOptimizationLevel)(options.raw, all))?;
        check(api, (api.SetIntraOpNumThreads)(options.raw, threads.clamp(1, 1024) as i32))?;
        // It would keep a plan for each set of shapes that it has ever seen.
        check(api, (api.DisableMemPattern)(options.raw))?;
        check(api, (api.DisableCpuMemArena)(options.raw))?;
        let left_out = c_string(left_out.join(";"))?;
        let left_out = (c"optimization.disable_specified_optimizers", left_out.as_c_str());
        let bfloat16 =
            allows_bfloat16.then_some((c"mlas.enable_gemm_fastmath_arm64_bfloat16", c"1"));
        for (key, value) in SETTINGS.into_iter().chain([left_out]).chain(bfloat16) {
            check(api, (api.AddSessionConfigEntry)(options.raw, key.as_ptr(), value.as_ptr()))?;
        }
        Ok(options)
    }
}

fn dump_to(
    api: &OrtApi,
    options: &Owned<OrtSessionOptions>,
    folder: PathBuf,
) -> Result<(), String> {
    static SESSIONS: AtomicUsize = AtomicUsize::new(0);
    let name = format!("{}-{}", process::id(), SESSIONS.fetch_add(1, Ordering::Relaxed));
    let path = |name: &str| c_string(folder.join(name).into_os_string().into_vec());
    let (graph, profile) = (path(&format!("{name}.onnx"))?, path(&name)?);
    // SAFETY: the options are live, and the library copies the strings.
    unsafe {
        check(api, (api.SetOptimizedModelFilePath)(options.raw, graph.as_ptr()))?;
        check(api, (api.EnableProfiling)(options.raw, profile.as_ptr()))
    }
}

type Count = unsafe extern "system" fn(*const OrtSession, *mut usize) -> OrtStatusPtr;
type Name = unsafe extern "system" fn(
    *const OrtSession,
    usize,
    *mut OrtAllocator,
    *mut *mut c_char,
) -> OrtStatusPtr;

/// The names of a session's inputs, or of its outputs.
///
/// # Safety
/// `count` and `name` are the functions of `api` for the same one of the two.
unsafe fn ports(
    api: &OrtApi,
    session: &Owned<OrtSession>,
    count: Count,
    name: Name,
) -> Result<Vec<CString>, String> {
    let mut length = 0;
    // SAFETY: the session is live, and each index is below the count.
    unsafe {
        check(api, count(session.raw, &mut length))?;
        (0..length).map(|at| text(api, |heap, out| name(session.raw, at, heap, out))).collect()
    }
}

/// # Safety
/// `ask` returns a status of `api`. Unless that is a failure, it has stored a C string from the
/// allocator that it was given.
unsafe fn text(
    api: &OrtApi,
    ask: impl FnOnce(*mut OrtAllocator, &mut *mut c_char) -> OrtStatusPtr,
) -> Result<CString, String> {
    let (mut allocator, mut raw) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the default allocator lives for good, and the string is copied before it is freed.
    unsafe {
        check(api, (api.GetAllocatorWithDefaultOptions)(&mut allocator))?;
        check(api, ask(allocator, &mut raw))?;
        let copy = CStr::from_ptr(raw).to_owned();
        check(api, (api.AllocatorFree)(allocator, raw.cast())).map(|()| copy)
    }
}

pub(super) fn c_string(text: impl Into<Vec<u8>>) -> Result<CString, String> {
    CString::new(text).map_err(|e| e.to_string())
}

pub(super) fn pointers(names: &[CString]) -> Vec<*const c_char> {
    names.iter().map(|name| name.as_ptr()).collect()
}
