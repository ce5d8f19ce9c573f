//! TensorFlow's own inference of types and shapes, which it does as it imports a graph.

use std::ffi::{CString, c_int};

use prost::Message;
use tensorflow_sys_runtime::{self as sys, TF_Graph, TF_Output};

use super::session::view;
use super::status::checked;
use super::{Failure, Library};
use crate::base::tensor::{DType, Shape};
use crate::codec::proto::GraphDef;
use crate::compile::net::Types;

impl Library {
    /// The type and the shape of each output in `def`.
    pub fn infer(&self, def: &GraphDef) -> Result<Types, Failure> {
        let bytes = def.encode_to_vec();
        // SAFETY: the library is loaded. The graph is live until the last line, and the options,
        // the status and the bytes are live during the import.
        unsafe {
            let graph = sys::TF_NewGraph();
            let imported = checked(self, |status| {
                let options = sys::TF_NewImportGraphDefOptions();
                sys::TF_GraphImportGraphDef(graph, &view(&bytes), options, status);
                sys::TF_DeleteImportGraphDefOptions(options);
            });
            let outputs = |name: &String| Ok((name.clone(), self.outputs(graph, name)?));
            let types =
                imported.and_then(|()| def.node.iter().map(|at| outputs(&at.name)).collect());
            sys::TF_DeleteGraph(graph);
            types
        }
    }

    /// # Safety
    /// `graph` is live.
    unsafe fn outputs(
        &self,
        graph: *mut TF_Graph,
        name: &str,
    ) -> Result<Vec<(Option<DType>, Shape)>, Failure> {
        let absent = || Failure::new(format!("the graph has no op '{name}'"));
        let name = CString::new(name).map_err(|_| absent())?;
        // SAFETY: an operation lives as long as its graph, each index is below its count of
        // outputs, and there is room for as many sizes as the rank says.
        unsafe {
            let oper = sys::TF_GraphOperationByName(graph, name.as_ptr());
            if oper.is_null() {
                return Err(absent());
            }
            let describe = |index: c_int| {
                let output = TF_Output { oper, index };
                let dtype = DType::from_code((self.direct.output_type)(output));
                let rank =
                    checked(self, |status| sys::TF_GraphGetTensorNumDims(graph, output, status))?;
                let Ok(length) = usize::try_from(rank) else { return Ok((dtype, None)) };
                let mut sizes = vec![0; length];
                checked(self, |status| {
                    sys::TF_GraphGetTensorShape(graph, output, sizes.as_mut_ptr(), rank, status)
                })?;
                Ok((dtype, Some(sizes.into_iter().map(|size| size.try_into().ok()).collect())))
            };
            (0..sys::TF_OperationNumOutputs(oper)).map(describe).collect()
        }
    }
}
