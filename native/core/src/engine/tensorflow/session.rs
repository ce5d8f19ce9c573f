//! A graph with its session, and calls into it.

use std::collections::HashSet;
use std::ffi::{CStr, CString, c_int};
use std::ptr;
use std::sync::Arc;

use tensorflow_sys_runtime::{
    self as sys, TF_Buffer, TF_Graph, TF_Operation, TF_Output, TF_Session,
};

use super::status::checked;
use super::tensor::Handle;
use super::{Failure, Library};
use crate::base::tensor::Tensor;
use crate::engine::Threads;
use crate::engine::fed_fetches::FedFetches;

/// A graph whose nodes never change, and the session that holds its variables and tables.
pub(crate) struct Session {
    library: &'static Library,
    graph: *mut TF_Graph,
    /// Null only while it is being made.
    session: *mut TF_Session,
}

// SAFETY: graphs and sessions are bound to no thread.
unsafe impl Send for Session {}
// SAFETY: TensorFlow allows concurrent runs of a session, and locks a graph to look into it.
unsafe impl Sync for Session {}

impl Session {
    /// Opens a serialized `GraphDef` under a serialized `ConfigProto`.
    pub fn new(
        library: &'static Library,
        graph_def: Vec<u8>,
        config: &[u8],
    ) -> Result<Arc<Self>, Failure> {
        // SAFETY: the library is loaded. From here on, `drop` deletes the graph.
        let graph = unsafe { sys::TF_NewGraph() };
        let mut this = Self { library, graph, session: ptr::null_mut() };
        // SAFETY: the graph, the status, the options and the bytes are live during the call.
        checked(library, |status| unsafe {
            let options = sys::TF_NewImportGraphDefOptions();
            sys::TF_GraphImportGraphDef(graph, &view(&graph_def), options, status);
            sys::TF_DeleteImportGraphDefOptions(options);
        })?;
        drop(graph_def);
        // SAFETY: the library is loaded.
        let options = unsafe { sys::TF_NewSessionOptions() };
        // SAFETY: the options, the status and the bytes are live during the call.
        let configured = checked(library, |status| unsafe {
            sys::TF_SetConfig(options, config.as_ptr().cast(), config.len(), status);
        });
        let session = configured.and_then(|()| {
            // SAFETY: the graph, the options and the status are live.
            checked(library, |status| unsafe { sys::TF_NewSession(graph, options, status) })
        });
        // SAFETY: a session keeps a copy of its options.
        unsafe { sys::TF_DeleteSessionOptions(options) };
        this.session = session?;
        Ok(Arc::new(this))
    }

    /// Adds a serialized `GraphDef`, with `prefix` before each name. The nodes `shared` are in both
    /// graphs, and the new nodes use the old one's.
    pub fn extend(
        &self,
        graph_def: &[u8],
        prefix: &str,
        shared: &HashSet<String>,
    ) -> Result<(), Failure> {
        let text = |name: &str| CString::new(name).map_err(|e| Failure::new(e.to_string()));
        let prefix = text(prefix)?;
        let mapped = shared.iter().map(|name| Ok((text(name)?, self.output((name, 0))?)));
        let mapped = mapped.collect::<Result<Vec<_>, Failure>>()?;
        // SAFETY: the graph, the status, the options, the names and the bytes are live during the
        // call. The graph locks itself, and the session takes the new nodes at its next run.
        checked(self.library, |status| unsafe {
            let options = sys::TF_NewImportGraphDefOptions();
            sys::TF_ImportGraphDefOptionsSetPrefix(options, prefix.as_ptr());
            for (name, output) in &mapped {
                sys::TF_ImportGraphDefOptionsAddInputMapping(options, name.as_ptr(), 0, *output);
            }
            sys::TF_GraphImportGraphDef(self.graph, &view(graph_def), options, status);
            sys::TF_DeleteImportGraphDefOptions(options);
        })
    }

    /// The full names of its devices.
    pub fn devices(&self) -> Result<Vec<String>, Failure> {
        // SAFETY: the session and the status are live.
        let list = checked(self.library, |status| unsafe {
            sys::TF_SessionListDevices(self.session, status)
        })?;
        // SAFETY: the list is ours to delete. Each index is in range, so each name is a C string,
        // which is copied before that.
        checked(self.library, |status| unsafe {
            let name = |index| CStr::from_ptr(sys::TF_DeviceListName(list, index, status));
            let indices = 0..sys::TF_DeviceListCount(list);
            let names = indices.map(|index| name(index).to_string_lossy().into_owned()).collect();
            sys::TF_DeleteDeviceList(list);
            names
        })
    }

    /// Resolves tensors, each an op and the index of its output, and ops to run for their effect.
    pub fn call(
        self: &Arc<Self>,
        feeds: &[(&str, usize)],
        fetches: &[(&str, usize)],
        targets: &[&str],
    ) -> Result<Call, Failure> {
        let mut repeated = (1..feeds.len()).filter(|at| feeds[..*at].contains(&feeds[*at]));
        if let Some((op, index)) = repeated.next().map(|at| feeds[at]) {
            return Err(Failure::new(format!("the tensor {op}:{index} is fed twice")));
        }
        let (fed, computed) = FedFetches::among(feeds, fetches);
        Ok(Call {
            session: Arc::clone(self),
            feeds: feeds.iter().map(|feed| self.output(*feed)).collect::<Result<_, _>>()?,
            computed: computed
                .into_iter()
                .map(|fetch| self.output(*fetch))
                .collect::<Result<_, _>>()?,
            fed,
            targets: targets.iter().map(|op| self.operation(op)).collect::<Result<_, _>>()?,
        })
    }

    fn operation(&self, name: &str) -> Result<*const TF_Operation, Failure> {
        let absent = || Failure::new(format!("the graph has no op '{name}'"));
        let name = CString::new(name).map_err(|_| absent())?;
        // SAFETY: the graph is live, and `name` is a C string.
        let operation = unsafe { sys::TF_GraphOperationByName(self.graph, name.as_ptr()) };
        if operation.is_null() { Err(absent()) } else { Ok(operation) }
    }

    fn output(&self, (op, index): (&str, usize)) -> Result<TF_Output, Failure> {
        let oper = self.operation(op)?.cast_mut();
        // SAFETY: an operation lives as long as its graph.
        let count = unsafe { sys::TF_OperationNumOutputs(oper) };
        match c_int::try_from(index) {
            Ok(index) if index < count => Ok(TF_Output { oper, index }),
            _ => Err(Failure::new(format!("there is no {op}:{index}; the op has {count} outputs"))),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.session.is_null() {
            // SAFETY: every call holds the session, so none is running; it is not used again.
            let deleted = checked(self.library, |status| unsafe {
                sys::TF_CloseSession(self.session, status);
                sys::TF_DeleteSession(self.session, status);
            });
            if let Err(failure) = deleted {
                log::warn!("A TensorFlow session could not be closed: {failure}");
            }
        }
        // SAFETY: the graph is ours, and is not used again.
        unsafe { sys::TF_DeleteGraph(self.graph) }
    }
}

/// Feeds and fetches whose names are resolved, to be run any number of times.
pub(crate) struct Call {
    session: Arc<Session>,
    feeds: Vec<TF_Output>,
    /// The fetches that are not also fed.
    computed: Vec<TF_Output>,
    fed: FedFetches,
    targets: Vec<*const TF_Operation>,
}

// SAFETY: the pointers are to operations, which never change and which `session` keeps alive.
unsafe impl Send for Call {}
// SAFETY: as for `Send`.
unsafe impl Sync for Call {}

impl Call {
    /// Runs it on a value for each feed, in their order.
    pub fn run(&self, values: &[Tensor], threads: Threads) -> Result<Vec<Tensor>, Failure> {
        let library = self.session.library;
        let mut computed = self.compute(values, threads)?.into_iter();
        let fetch = |fed: Option<Tensor>| match fed {
            Some(value) => Ok(value),
            None => match computed.next().flatten() {
                Some(output) => output.into_tensor(library),
                None => Err(Failure::new("the model left an output out".to_owned())),
            },
        };
        self.fed.values(values).into_iter().map(fetch).collect()
    }

    /// Runs a call that has no feeds. If `shared`, its numbers are not copied.
    ///
    /// # Safety
    /// If `shared`, nothing will write to the memory of its outputs.
    pub unsafe fn read(&self, shared: bool) -> Result<Vec<Tensor>, Failure> {
        if !shared {
            return self.run(&[], Threads::Pool);
        }
        let outputs = self.compute(&[], Threads::Pool)?.into_iter().flatten();
        // SAFETY: the caller vouches for the memory.
        outputs.map(|output| unsafe { output.into_shared(self.session.library) }).collect()
    }

    /// The inputs are gone when this returns, so an output that reuses one is its sole owner.
    fn compute(&self, values: &[Tensor], threads: Threads) -> Result<Vec<Option<Handle>>, Failure> {
        let Session { library, session, .. } = *self.session;
        if values.len() != self.feeds.len() {
            return Err(Failure::new(format!("a call needs {} inputs", self.feeds.len())));
        }
        if self.computed.is_empty() && self.targets.is_empty() {
            return Ok(Vec::new());
        }
        let inputs = values.iter().map(|tensor| Handle::copy_of(library, tensor));
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        let mut outputs = vec![ptr::null_mut(); self.computed.len()];
        let options = threads.run_options().map(view);
        // SAFETY: each array is as long as its count says, a `Handle` is a tensor pointer, and the
        // operations are of this session's graph. TensorFlow deletes no input.
        let ran = checked(library, |status| unsafe {
            sys::TF_SessionRun(
                session,
                options.as_ref().map_or(ptr::null(), ptr::from_ref),
                self.feeds.as_ptr(),
                inputs.as_ptr().cast(),
                inputs.len() as c_int,
                self.computed.as_ptr(),
                outputs.as_mut_ptr(),
                outputs.len() as c_int,
                self.targets.as_ptr(),
                self.targets.len() as c_int,
                ptr::null_mut(),
                status,
            );
        });
        // SAFETY: each output is null or a new tensor for the caller to delete, also on failure.
        let outputs = outputs.into_iter().map(|output| unsafe { Handle::own(output) }).collect();
        ran.map(|()| outputs)
    }
}

/// Lends `bytes` to a call.
pub(super) fn view(bytes: &[u8]) -> TF_Buffer {
    TF_Buffer { data: bytes.as_ptr().cast(), length: bytes.len(), data_deallocator: None }
}
