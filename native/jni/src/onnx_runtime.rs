//! Has the JVM unpack ONNX Runtime from the jar, when a model first needs it.

use std::path::PathBuf;
use std::sync::OnceLock;

use jni::objects::{GlobalRef, JString};
use jni::{JNIEnv, JavaVM};
use tfscore_core::base::settings::Runtime;

/// `NativeLibrary` of our own class loader, which a thread of ours could not find by its name.
static LOADER: OnceLock<(JavaVM, GlobalRef)> = OnceLock::new();

/// Tells `runtime` how to get the library, on any thread. Call it in an entry point.
pub fn offer(env: &mut JNIEnv, runtime: &mut Runtime) -> jni::errors::Result<()> {
    if LOADER.get().is_none() {
        let class = env.find_class("io/tfscore/internal/bridge/NativeLibrary")?;
        LOADER.set((env.get_java_vm()?, env.new_global_ref(class)?)).ok();
    }
    runtime.onnx_runtime = unpack;
    Ok(())
}

fn unpack() -> Result<PathBuf, String> {
    let (vm, class) = LOADER.get().ok_or("there is no JVM")?;
    let mut env = vm.attach_current_thread().map_err(|e| e.to_string())?;
    let text = "()Ljava/lang/String;";
    let outcome = env.with_local_frame(8, |env| -> jni::errors::Result<_> {
        let path = env.call_static_method(class, "loadOnnxRuntime", text, &[]);
        let thrown = env.exception_occurred()?;
        env.exception_clear()?;
        let failed = !thrown.is_null();
        let answer = if failed { env.call_method(thrown, "toString", text, &[]) } else { path };
        let answer: String = env.get_string(&JString::from(answer?.l()?))?.into();
        Ok(if failed { Err(answer) } else { Ok(PathBuf::from(answer)) })
    });
    outcome.map_err(|e| e.to_string())?
}
