//! Makes a task's thread behave as TensorFlow's own do: a deep stack, and subnormals as zero.

use std::cell::Cell;

use corosensei::stack::DefaultStack;

use crate::engine::subnormals;
use crate::{Error, Result};

/// Address space only: a page is committed when it is first touched.
const STACK_BYTES: usize = 256 << 20;

thread_local!(static STACK: Cell<Option<DefaultStack>> = const { Cell::new(None) });

/// Runs `work`, which calls into TensorFlow, does no arithmetic on floats, and never calls the JVM.
pub(super) fn as_tensorflows<T>(work: impl FnOnce() -> T) -> Result<T> {
    let stack = STACK.take().map_or_else(|| DefaultStack::new(STACK_BYTES), Ok);
    let mut stack = stack.map_err(Error::io("a stack for TensorFlow"))?;
    let result = corosensei::on_stack(&mut stack, || subnormals::as_zero(work));
    STACK.set(Some(stack));
    Ok(result)
}
