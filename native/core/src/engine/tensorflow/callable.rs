//! A call into a session, as the seam sees it.

use super::status::Failure;
use super::{Call, thread};
use crate::base::rounding::Rounding;
use crate::base::tensor::Tensor;
use crate::engine::{CallContext, Callable, Engine, Status, Threads};
use crate::graph::Walk;
use crate::{Error, Result};

pub(super) struct SessionCallable {
    call: Call,
    /// What a failure of the model starts with.
    subject: String,
    /// Why a table is empty. A checkpoint may have tables that the fetches never use.
    table_failure: Option<String>,
    /// On the caller's thread, each turn of a loop may nest in the last, past any stack.
    has_loop: bool,
    /// The nodes that read a file, whose path a row may give.
    file_readers: Vec<String>,
    is_on_gpu: bool,
}

impl SessionCallable {
    pub fn new(
        call: Call,
        walk: &Walk,
        subject: String,
        table_failure: Option<String>,
        is_on_gpu: bool,
    ) -> Self {
        let is_loop =
            |op: &str| op.ends_with("While") || op.ends_with("NextIteration") || op == "For";
        let readers = walk.all_nodes().filter(|node| node.op == "ReadFile");
        Self {
            call,
            subject,
            table_failure,
            has_loop: walk.all_nodes().any(|node| is_loop(&node.op)),
            file_readers: readers.map(|node| node.name.clone()).collect(),
            is_on_gpu,
        }
    }

    fn explain(&self, failure: &Failure) -> Error {
        if failure.may_be_a_row() || self.file_readers.iter().any(|at| failure.is_missing_file(at))
        {
            return Error::Rejected(failure.to_string());
        }
        if failure.code == tensorflow_sys_runtime::TF_Code::TF_RESOURCE_EXHAUSTED {
            return Error::OutOfMemory(format!("{}: {failure}", self.subject));
        }
        let says = |text| failure.message.contains(text);
        let cure = if says("Could not find variable") || says("uninitialized value") {
            " The model uses variables that were not saved with it. Export a Keras 3 model with \
             model.export(folder), not tf.saved_model.save; for any other, check that its \
             variables folder is whole."
                .to_owned()
        } else if let (true, Some(cause)) = (says("not initialized"), &self.table_failure) {
            format!(" Put its vocabulary files beside the model: {cause}")
        } else {
            String::new()
        };
        Error::Model(format!("{}: {failure}{cure}", self.subject))
    }
}

impl Callable for SessionCallable {
    fn call(&self, inputs: &[Tensor], context: &CallContext) -> Result<Vec<Tensor>> {
        let threads = if self.has_loop { Threads::Pool } else { context.threads };
        thread::as_tensorflows(|| self.call.run(inputs, threads))?.map_err(|e| self.explain(&e))
    }

    fn status(&self) -> Status {
        let rounding = if self.is_on_gpu { Rounding::Gpu } else { Rounding::Cpu };
        Status { is_on_gpu: self.is_on_gpu, rounding, ..Status::of(Engine::TensorFlow) }
    }
}
