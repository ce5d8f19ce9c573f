//! Lets the `Native` of another class loader call this copy of the library.
//!
//! The JVM links a library file to one loader, and a second copy would have a model cache and a
//! list of op libraries of its own. JNI looks a class up in the loader of the native method that
//! is running, so each caller still gets its own `Host` and `TfScoreException`.

use jni::objects::JClass;
use jni::{JNIEnv, NativeMethod};

use crate::boundary::guard;

/// Links every other entry point to the methods of `other`.
#[unsafe(no_mangle)]
pub extern "system" fn Java_io_tfscore_internal_bridge_Native_shareWith<'a>(
    mut env: JNIEnv<'a>,
    _class: JClass<'a>,
    other: JClass<'a>,
) {
    const TEXT: &str = "Ljava/lang/String;";
    const HOST: &str = "Lio/tfscore/internal/bridge/Host;";
    macro_rules! method {
        ($name:literal, $signature:expr, $function:ident) => {
            NativeMethod {
                name: $name.into(),
                sig: $signature.into(),
                fn_ptr: crate::$function as *mut _,
            }
        };
    }
    guard(&mut env, |env| {
        let methods = [
            method!(
                "call",
                format!("({TEXT}{HOST}){TEXT}"),
                Java_io_tfscore_internal_bridge_Native_call
            ),
            method!(
                "open",
                format!("({TEXT}{HOST})J"),
                Java_io_tfscore_internal_bridge_Native_open
            ),
            method!(
                "push",
                "(JLjava/nio/ByteBuffer;IZ[B)[B",
                Java_io_tfscore_internal_bridge_Native_push
            ),
            method!("next", "(J[B)[B", Java_io_tfscore_internal_bridge_Native_next),
            method!("rowsWanted", "(J)I", Java_io_tfscore_internal_bridge_Native_rowsWanted),
            method!("finish", format!("(J){TEXT}"), Java_io_tfscore_internal_bridge_Native_finish),
            method!(
                "counters",
                format!("(J){TEXT}"),
                Java_io_tfscore_internal_bridge_Native_counters
            ),
            method!("close", "(J)V", Java_io_tfscore_internal_bridge_Native_close),
        ];
        Ok(env.register_native_methods(&other, &methods)?)
    })
}
