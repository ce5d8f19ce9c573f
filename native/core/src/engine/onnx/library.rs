//! Loads ONNX Runtime, once and for good, and owns what it hands out.
//!
//! The build renames the library inside and out, and we open it by path and keep its symbols
//! local. So neither we nor another user of ONNX Runtime in this process gets the other's copy.

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::Mutex;

use once_cell::sync::OnceCell;
use ort_sys::{self as sys, OrtApi, OrtApiBase, OrtStatusPtr};

use super::{buffers, own_ops};
use crate::base::settings::Runtime;
use crate::base::sync::lock;
use crate::engine::dynamic::{self, function};
use crate::{Error, Result};

/// The loaded library.
pub struct Library {
    /// As in `1.26.0`.
    pub version: String,
    pub api: &'static OrtApi,
    pub environment: Owned<sys::OrtEnv>,
    /// Says that a tensor of ours is in the processor's memory.
    pub memory: Owned<sys::OrtMemoryInfo>,
    pub own_ops: Owned<sys::OrtCustomOpDomain>,
    /// Whether a session has opened. The first adds our domain to a map that has no lock.
    has_opened: Mutex<bool>,
}

impl Library {
    /// The library, loaded by the first call that succeeds.
    pub fn get(runtime: &Runtime) -> Result<&'static Self> {
        static LIBRARY: OnceCell<Library> = OnceCell::new();
        LIBRARY.get_or_try_init(|| {
            let open = |path: PathBuf| {
                let library = Self::open(&path)?;
                // SAFETY: the environment is live, and of this API.
                unsafe { buffers::register(library.api, library.environment.raw)? };
                Ok(library)
            };
            (runtime.onnx_runtime)().and_then(open).map_err(|reason| {
                Error::Model(format!(
                    "ONNX Runtime cannot be loaded: {reason}. To score without it, load the model \
                     with engine='tensorflow'."
                ))
            })
        })
    }

    pub(super) fn open(path: &Path) -> Result<Self, String> {
        let handle = dynamic::open(path, libc::RTLD_NOW)?;
        // SAFETY: that is the function's type. The library is never closed, so its tables stay valid.
        let (api, version) = unsafe {
            let base =
                function::<extern "C" fn() -> *const OrtApiBase>(handle, c"OrtGetApiBase")?();
            let api = ((*base).GetApi)(sys::ORT_API_VERSION).as_ref().ok_or("it is too old")?;
            (api, CStr::from_ptr(((*base).GetVersionString)()).to_string_lossy().into_owned())
        };
        // SAFETY: each function makes an object of the type that its partner releases.
        unsafe {
            // Failures come back as statuses. Its log would repeat each one on standard error.
            let silent = sys::OrtLoggingLevel::ORT_LOGGING_LEVEL_FATAL;
            let environment = Owned::new(api, api.ReleaseEnv, |out| {
                (api.CreateEnv)(silent, c"tfscore".as_ptr(), out)
            })?;
            let memory = Owned::new(api, api.ReleaseMemoryInfo, |out| {
                let allocator = sys::OrtAllocatorType::OrtDeviceAllocator;
                (api.CreateCpuMemoryInfo)(allocator, sys::OrtMemType::OrtMemTypeDefault, out)
            })?;
            let (own_ops, has_opened) = (own_ops::domain(api)?, Mutex::default());
            Ok(Self { version, api, environment, memory, own_ops, has_opened })
        }
    }

    /// Runs `open`, which makes a session. The first does so alone, and later ones side by side.
    pub(super) fn opening<T>(&self, open: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
        let mut has_opened = lock(&self.has_opened);
        if *has_opened {
            drop(has_opened);
            return open();
        }
        open().inspect(|_| *has_opened = true)
    }
}

/// The message of a call that failed.
///
/// # Safety
/// `status` is what a function of `api` has just returned.
pub(super) unsafe fn check(api: &OrtApi, status: OrtStatusPtr) -> Result<(), String> {
    if status.0.is_null() {
        return Ok(());
    }
    // SAFETY: the status is live and ours, and its message is copied before it is released.
    unsafe {
        let message = CStr::from_ptr((api.GetErrorMessage)(status.0)).to_string_lossy();
        let line = message.split_whitespace().collect::<Vec<_>>().join(" ");
        (api.ReleaseStatus)(status.0);
        Err(line)
    }
}

/// The one owner of an object of the library.
pub struct Owned<T> {
    pub raw: *mut T,
    release: unsafe extern "system" fn(*mut T),
}

// SAFETY: no object of the library is bound to a thread.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: only unsafe code can use the pointer. What it shares between threads is the environment,
// the memory's description, sessions and finished values, which the library allows.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `make` returns a status of `api`. Unless that is a failure, it has stored a new object
    /// that `release` frees.
    pub unsafe fn new(
        api: &OrtApi,
        release: unsafe extern "system" fn(*mut T),
        make: impl FnOnce(&mut *mut T) -> OrtStatusPtr,
    ) -> Result<Self, String> {
        let mut raw = ptr::null_mut();
        // SAFETY: the caller vouches for the status and the object.
        unsafe { check(api, make(&mut raw)).map(|()| Self::adopt(raw, release)) }
    }

    /// # Safety
    /// `raw` is null, or a live object that `release` frees and that nothing else will.
    pub unsafe fn adopt(raw: *mut T, release: unsafe extern "system" fn(*mut T)) -> Self {
        Self { raw, release }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: we own the object, and the library's release functions accept null.
        unsafe { (self.release)(self.raw) }
    }
}
