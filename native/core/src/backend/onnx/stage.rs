//! A stage that ONNX Runtime runs.

use once_cell::sync::OnceCell;

use super::builder::Builder;
use super::runtime::Session;
use super::{finite, ops};
use crate::backend::{CallContext, Callable, Engine, Status};
use crate::base::settings::Runtime;
use crate::base::tensor::{DType, Tensor};
use crate::graph::net::{Id, Net, Node, Value};
use crate::{Error, Result};

pub struct OnnxStage {
    session: Session,
    /// How many of the session's outputs are results. The rest are requirements.
    results: usize,
}

impl OnnxStage {
    /// The stage that runs `nodes` for `outputs`, and the values that it must be given.
    pub fn new(
        mut b: Builder,
        nodes: &[usize],
        outputs: &[Id],
        runtime: &Runtime,
    ) -> Result<(Self, Vec<Id>)> {
        let net = b.net;
        let nodes: Vec<&Node> = nodes.iter().map(|position| &net.nodes[*position]).collect();
        for node in &nodes {
            let failed = |reason| Error::Model(format!("{} '{}': {reason}", node.op, node.name));
            ops::translate(&mut b, node).map_err(failed)?;
        }
        finite::require(&mut b, &nodes);
        Self::open(b, outputs, runtime)
    }

    fn open(b: Builder, outputs: &[Id], runtime: &Runtime) -> Result<(Self, Vec<Id>)> {
        let built =
            b.finish(outputs).ok_or_else(|| Error::Model("a type has no translation".into()))?;
        let session =
            Session::new(runtime, &built.model, &built.weights, runtime.intra_op_threads())?;
        Ok((Self { session, results: outputs.len() }, built.inputs))
    }

    /// How many channels make a block on this processor: what ONNX Runtime pads four of them to.
    pub fn block(runtime: &Runtime) -> usize {
        static BLOCK: OnceCell<usize> = OnceCell::new();
        let measure = || -> Result<usize> {
            let value = |shape| Value {
                dtype: Some(DType::Float32),
                shape,
                constant: None,
                producer: None,
                is_inner: false,
            };
            let values = vec![value(Some([1, 1, 1, 4].map(Some).into())), value(None)];
            let net = Net { values, ..Net::default() };
            let mut b = Builder::new(&net, 1);
            let blocked = b.blocked(0);
            b.set(1, blocked);
            let pixel = Tensor::of(vec![1, 1, 1, 4], vec![0.0; 4]);
            Ok(Self::open(b, &[1], runtime)?.0.session.run(&[pixel])?[0].shape[1])
        };
        // Where there are no blocks, the op is missing or pads nothing.
        BLOCK.get_or_try_init(measure).map_or(1, |block| if *block > 4 { *block } else { 1 })
    }
}

impl Callable for OnnxStage {
    fn call(&self, inputs: &[Tensor], _: &CallContext) -> Result<Vec<Tensor>> {
        // The engines differ on what pools, reductions and reshapes make of nothing.
        if inputs.iter().any(|input| input.shape.contains(&0)) {
            return Err(Error::Failed("a tensor is empty".to_owned()));
        }
        let mut outputs = self.session.run(inputs)?;
        let holds = |condition: &Tensor| condition.flags().is_some_and(|all| !all.contains(&0));
        if !outputs[self.results..].iter().all(holds) {
            let reason = "a check failed, or a number or an index is out of range";
            return Err(Error::Failed(reason.to_owned()));
        }
        outputs.truncate(self.results);
        Ok(outputs)
    }

    fn status(&self) -> Status {
        Status::of(Engine::OnnxRuntime)
    }
}
