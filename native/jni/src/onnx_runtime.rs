//! Has the JVM unpack ONNX Runtime from the jar, when a model first needs it.

use std::path::PathBuf;
use std::sync::OnceLock;

use jni::objects::JString;
use jni::{JNIEnv, JavaVM};
use tfscore_core::base::settings::Runtime;

static VM: OnceLock<JavaVM> = OnceLock::new();

/// Tells `runtime` how to get the library, on any thread that is in an entry point.
pub fn offer(env: &mut JNIEnv, runtime: &mut Runtime) -> jni::errors::Result<()> {
    if VM.get().is_none() {
        VM.set(env.get_java_vm()?).ok();
    }
    runtime.onnx_runtime = unpack;
    Ok(())
}

fn unpack() -> Result<PathBuf, String> {
    let mut env = VM.get().ok_or("there is no JVM")?.get_env().map_err(|e| e.to_string())?;
    // Found in the caller's class loader: the jar that loaded us may have gone with its session.
    let class = "io/tfscore/internal/bridge/NativeLibrary";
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
