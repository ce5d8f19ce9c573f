//! `io.tfscore.internal.bridge.Host` as the storage and the surroundings of a task.

use std::io;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use jni::objects::{GlobalRef, JMethodID, JObject, JString, JValue};
use jni::signature::{Primitive, ReturnType};
use jni::{JNIEnv, JavaVM};
use serde::de::DeserializeOwned;
use tfscore_core::base::storage::{Entry, Storage};
use tfscore_core::task::{Channel, Host};

use crate::boundary::Failure;
use crate::handles::lock;

pub struct JavaHost {
    vm: JavaVM,
    host: GlobalRef,
    /// Looked up once, since it is asked before every call of the model.
    cancelled: JMethodID,
    /// What the JVM threw, to be thrown again as the same object.
    thrown: Mutex<Option<GlobalRef>>,
    /// Once set, the buffers of a failed task are dropped instead of being written.
    closed: AtomicBool,
}

impl JavaHost {
    pub fn new(env: &mut JNIEnv, host: &JObject) -> jni::errors::Result<Self> {
        Ok(Self {
            vm: env.get_java_vm()?,
            host: env.new_global_ref(host)?,
            cancelled: env.get_method_id("io/tfscore/internal/bridge/Host", "cancelled", "()Z")?,
            thrown: Mutex::default(),
            closed: AtomicBool::new(false),
        })
    }

    /// An exception of the JVM wins over whatever Rust made of it, even a success.
    pub fn explain<T>(&self, result: tfscore_core::Result<T>) -> Result<T, Failure> {
        match lock(&self.thrown).take() {
            Some(thrown) => Err(Failure::Theirs(thrown)),
            None => Ok(result?),
        }
    }

    pub fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }

    /// Calls into the JVM. The frame frees local references, which a long task would pile up.
    fn call<T>(&self, body: impl FnOnce(&mut JNIEnv) -> jni::errors::Result<T>) -> io::Result<T> {
        if self.closed.load(Ordering::Relaxed) {
            return Err(io::Error::other("the task is closed"));
        }
        let mut env = self.vm.get_env().map_err(io::Error::other)?;
        let result = env.with_local_frame(8, |env| {
            body(env).or_else(|error| {
                let thrown = env.exception_occurred()?;
                if !thrown.is_null() {
                    env.exception_clear()?;
                    lock(&self.thrown).get_or_insert(env.new_global_ref(thrown)?);
                }
                Err(error)
            })
        });
        result.map_err(io::Error::other)
    }

    fn ask<T: DeserializeOwned>(&self, method: &str, path: &str) -> io::Result<T> {
        let text: String = self.call(|env| {
            let path = env.new_string(path)?;
            let signature = "(Ljava/lang/String;)Ljava/lang/String;";
            let answer = env.call_method(&self.host, method, signature, &[(&path).into()])?.l()?;
            if answer.is_null() {
                return Ok("null".to_owned());
            }
            Ok(env.get_string(&JString::from(answer))?.into())
        })?;
        Ok(serde_json::from_str(&text)?)
    }
}

fn long(value: u64) -> JValue<'static, 'static> {
    JValue::Long(value.try_into().unwrap_or(i64::MAX))
}

impl Storage for JavaHost {
    fn status(&self, path: &str) -> io::Result<Option<Entry>> {
        self.ask("status", path)
    }

    fn list(&self, path: &str) -> io::Result<Vec<Entry>> {
        self.ask("list", path)
    }

    fn read_at(&self, path: &str, position: u64, into: &mut [u8]) -> io::Result<usize> {
        let length = into.len().min(i32::MAX as usize);
        if length == 0 {
            return Ok(0);
        }
        let count = self.call(|env| {
            let path = env.new_string(path)?;
            // SAFETY: `into` outlives the call, and the host does not keep the buffer.
            let buffer = unsafe { env.new_direct_byte_buffer(into.as_mut_ptr(), length) }?;
            let arguments = [(&path).into(), long(position), (&buffer).into()];
            let signature = "(Ljava/lang/String;JLjava/nio/ByteBuffer;)I";
            env.call_method(&self.host, "read", signature, &arguments)?.i()
        })?;
        Ok((count.max(0) as usize).min(length))
    }

    fn will_read(&self, path: &str, range: Range<u64>) -> io::Result<()> {
        self.call(|env| {
            let path = env.new_string(path)?;
            let arguments = [(&path).into(), long(range.start), long(range.end)];
            env.call_method(&self.host, "willRead", "(Ljava/lang/String;JJ)V", &arguments)?.v()
        })
    }
}

impl Host for JavaHost {
    fn write(&self, channel: Channel, bytes: &[u8]) -> io::Result<()> {
        self.call(|env| {
            // SAFETY: `bytes` outlives the call, and the host only reads the buffer, during it.
            let buffer =
                unsafe { env.new_direct_byte_buffer(bytes.as_ptr().cast_mut(), bytes.len()) }?;
            let arguments = [JValue::Int(channel as i32), (&buffer).into()];
            env.call_method(&self.host, "write", "(ILjava/nio/ByteBuffer;)V", &arguments)?.v()
        })
    }

    fn is_cancelled(&self) -> io::Result<bool> {
        let returns = ReturnType::Primitive(Primitive::Boolean);
        self.call(|env| {
            // SAFETY: the method is `Host.cancelled`, which takes nothing and returns a boolean.
            unsafe { env.call_method_unchecked(&self.host, self.cancelled, returns, &[]) }?.z()
        })
    }

    fn progress(&self, rows: u64, bytes_read: u64) -> io::Result<()> {
        let arguments = [long(rows), long(bytes_read)];
        self.call(|env| env.call_method(&self.host, "progress", "(JJ)V", &arguments)?.v())
    }
}
