//! A stage that ONNX Runtime runs.

use once_cell::sync::OnceCell;

use super::{Session, rewrites};
use crate::base::settings::Runtime;
use crate::base::tensor::Tensor;
use crate::compile::onnx::{OnnxGraph, block_probe};
use crate::compile::{Target, Vectors};
use crate::engine::{CallContext, Callable, Engine, Status};
use crate::kernel::fused::has_vectors;
use crate::{Error, Result};

pub(crate) struct OnnxStage {
    session: Session,
    requirements: Requirements,
}

/// What a call of a graph must meet, or be declined.
pub(crate) struct Requirements {
    /// The graph's last outputs are conditions. These say what it means to break each.
    causes: Vec<String>,
    takes_empty_lists: bool,
}

impl Requirements {
    pub fn of(graph: &OnnxGraph) -> Self {
        Self { causes: graph.causes.clone(), takes_empty_lists: graph.takes_empty_lists }
    }

    /// The engines differ on what pools, reductions and reshapes make of nothing.
    pub fn check_inputs(&self, inputs: &[Tensor]) -> Result<()> {
        let checked_axes = if self.takes_empty_lists { 1 } else { usize::MAX };
        if inputs.iter().any(|input| input.shape.iter().take(checked_axes).any(|size| *size == 0)) {
            return Err(Error::Failed("a tensor is empty".to_owned()));
        }
        Ok(())
    }

    pub fn check_conditions(&self, conditions: &[Tensor]) -> Result<()> {
        let is_broken = |condition: &Tensor| condition.flags().is_none_or(|all| all.contains(&0));
        let broken = conditions.iter().position(is_broken);
        broken.map_or(Ok(()), |broken| Err(Error::Failed(self.causes[broken].clone())))
    }
}

impl OnnxStage {
    pub fn open(graph: OnnxGraph, runtime: &Runtime) -> Result<Self> {
        let (left_out, threads) = (rewrites::left_out(&graph), runtime.intra_op_threads());
        let session = Session::with(
            (left_out, graph.allows_bfloat16),
            runtime,
            &graph.model,
            &graph.weights,
            threads,
        )?;
        Ok(Self { session, requirements: Requirements::of(&graph) })
    }
}

/// This processor, as ONNX Runtime sees it.
pub fn host_target(runtime: &Runtime) -> Target {
    static BLOCK: OnceCell<usize> = OnceCell::new();
    let measure = || -> Result<usize> {
        let pixel = Tensor::of(vec![1, 1, 1, 4], vec![0.0; 4]);
        Ok(OnnxStage::open(block_probe()?, runtime)?.session.run(&[pixel])?[0].shape[1])
    };
    // Where there are no blocks, the op is missing or pads nothing.
    let block = BLOCK.get_or_try_init(measure).ok();
    let mut blocked = [Vectors::Avx2, Vectors::Avx512].map(Target::Cpu).into_iter();
    let block = block.filter(|block| has_vectors(**block));
    blocked.find(|target| block == Some(&target.block())).unwrap_or(Target::PORTABLE)
}

impl Callable for OnnxStage {
    fn call(&self, inputs: &[Tensor], _: &CallContext) -> Result<Vec<Tensor>> {
        self.requirements.check_inputs(inputs)?;
        let mut outputs = self.session.run(inputs)?;
        let conditions = outputs.split_off(outputs.len() - self.requirements.causes.len());
        self.requirements.check_conditions(&conditions).map(|()| outputs)
    }

    fn status(&self) -> Status {
        Status::of(Engine::OnnxRuntime)
    }
}
