//! The entry points of `io.tfscore.internal.bridge.Native`.
#![allow(unsafe_code, reason = "JNI exports its symbols by name, and passes raw buffers")]

mod boundary;
mod handles;
mod host;
mod logging;
mod onnx_runtime;
mod reply;
mod sharing;

use std::sync::Arc;

use jni::JNIEnv;
use jni::objects::{JByteArray, JByteBuffer, JClass, JObject, JString};
use jni::sys::{jboolean, jint, jlong};
use tfscore_core::api::{self, Message};
use tfscore_core::task::{Task, TaskSpec};

use crate::boundary::{Failure, from_json, guard, to_json};
use crate::host::JavaHost;

/// Answers a request of the driver.
#[unsafe(no_mangle)]
pub extern "system" fn Java_io_tfscore_internal_bridge_Native_call<'a>(
    mut env: JNIEnv<'a>,
    _class: JClass<'a>,
    request: JString<'a>,
    host: JObject<'a>,
) -> JString<'a> {
    guard(&mut env, |env| match from_json(env, &request)? {
        Message::Lookup(lookup) => to_json(env, &lookup.answer()),
        Message::Request { mut runtime, request } => {
            logging::start(&runtime, "driver");
            onnx_runtime::offer(env, &mut runtime)?;
            let host = Arc::new(JavaHost::new(env, &host)?);
            let answer = api::answer(*request, *runtime, host.clone());
            to_json(env, &host.explain(answer)?)
        }
    })
}

/// Starts a task, and returns its handle.
#[unsafe(no_mangle)]
pub extern "system" fn Java_io_tfscore_internal_bridge_Native_open<'a>(
    mut env: JNIEnv<'a>,
    _class: JClass<'a>,
    task: JString<'a>,
    host: JObject<'a>,
) -> jlong {
    guard(&mut env, |env| {
        let mut spec: TaskSpec = from_json(env, &task)?;
        logging::start(&spec.runtime, &spec.task_id);
        onnx_runtime::offer(env, &mut spec.runtime)?;
        let host = Arc::new(JavaHost::new(env, &host)?);
        let task = host.explain(Task::open(spec, host.clone()))?;
        Ok(handles::insert(task, host))
    })
}

/// Gives a task a batch; returns its results, or null if they went to a file or lag.
#[unsafe(no_mangle)]
pub extern "system" fn Java_io_tfscore_internal_bridge_Native_push<'a>(
    mut env: JNIEnv<'a>,
    _class: JClass<'a>,
    handle: jlong,
    buffer: JByteBuffer<'a>,
    length: jint,
    may_lag: jboolean,
    reused: JByteArray<'a>,
) -> JByteArray<'a> {
    guard(&mut env, |env| {
        let address = env.get_direct_buffer_address(&buffer)?;
        let capacity = env.get_direct_buffer_capacity(&buffer)?;
        let length = usize::try_from(length).ok().filter(|length| *length <= capacity);
        let length = length.ok_or_else(|| Failure::internal("a batch overruns its buffer"))?;
        // SAFETY: the buffer has that many bytes, and the JVM leaves it alone during this call.
        let message = unsafe { std::slice::from_raw_parts(address, length) };
        handles::with(handle, |task| {
            Ok(reply::copy(env, task.push(message, may_lag != 0)?, reused))
        })?
    })
}

/// The next batch of a task's files, or null at their end.
#[unsafe(no_mangle)]
pub extern "system" fn Java_io_tfscore_internal_bridge_Native_next<'a>(
    mut env: JNIEnv<'a>,
    _class: JClass<'a>,
    handle: jlong,
    reused: JByteArray<'a>,
) -> JByteArray<'a> {
    guard(&mut env, |env| handles::with(handle, |task| Ok(reply::copy(env, task.pull()?, reused)))?)
}

/// How many rows the next batch should have.
#[unsafe(no_mangle)]
pub extern "system" fn Java_io_tfscore_internal_bridge_Native_rowsWanted<'a>(
    mut env: JNIEnv<'a>,
    _class: JClass<'a>,
    handle: jlong,
) -> jint {
    guard(&mut env, |_| handles::with(handle, |task| Ok(task.rows_wanted() as jint)))
}

/// Runs a task to its end, and returns its counters.
#[unsafe(no_mangle)]
pub extern "system" fn Java_io_tfscore_internal_bridge_Native_finish<'a>(
    mut env: JNIEnv<'a>,
    _class: JClass<'a>,
    handle: jlong,
) -> JString<'a> {
    guard(&mut env, |env| to_json(env, &handles::with(handle, Task::finish)?))
}

/// A task's counters so far.
#[unsafe(no_mangle)]
pub extern "system" fn Java_io_tfscore_internal_bridge_Native_counters<'a>(
    mut env: JNIEnv<'a>,
    _class: JClass<'a>,
    handle: jlong,
) -> JString<'a> {
    guard(&mut env, |env| to_json(env, &handles::with(handle, |task| Ok(task.counters()))?))
}

/// Frees a task. Closing twice does no harm.
#[unsafe(no_mangle)]
pub extern "system" fn Java_io_tfscore_internal_bridge_Native_close<'a>(
    mut env: JNIEnv<'a>,
    _class: JClass<'a>,
    handle: jlong,
) {
    guard(&mut env, |_| {
        handles::remove(handle);
        Ok(())
    })
}
