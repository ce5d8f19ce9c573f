//! The open tasks. A handle is a number, never a pointer, so a stale one is only an error.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use once_cell::sync::Lazy;
use tfscore_core::task::Task;

use crate::boundary::Failure;
use crate::host::JavaHost;

struct Open {
    task: Mutex<Task>,
    host: Arc<JavaHost>,
}

static OPEN: Lazy<Mutex<HashMap<i64, Arc<Open>>>> = Lazy::new(Mutex::default);
static NEXT: AtomicI64 = AtomicI64::new(1);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn insert(task: Task, host: Arc<JavaHost>) -> i64 {
    let handle = NEXT.fetch_add(1, Ordering::Relaxed);
    lock(&OPEN).insert(handle, Arc::new(Open { task: Mutex::new(task), host }));
    handle
}

pub fn with<T>(
    handle: i64,
    work: impl FnOnce(&mut Task) -> tfscore_core::Result<T>,
) -> Result<T, Failure> {
    let open = lock(&OPEN).get(&handle).cloned().ok_or(tfscore_core::Error::Cancelled)?;
    let result = work(&mut lock(&open.task));
    open.host.explain(result)
}

/// A task that is running is freed when its call returns.
pub fn remove(handle: i64) {
    let open = lock(&OPEN).remove(&handle);
    if let Some(open) = open {
        open.host.close();
    }
}
