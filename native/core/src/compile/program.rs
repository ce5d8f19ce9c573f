//! A compiled call as plain data, and what it was compiled for.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::net::Fragment;
use super::onnx::OnnxGraph;
use crate::base::tensor::{Shape, Tensor};
use crate::kernel::Routine;

/// The hardware that a program is laid out for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Target {
    /// A processor.
    Cpu(Vectors),
    /// One of NVIDIA's GPUs.
    Cuda,
}

/// The vector instructions of a processor, as far as the layout of images and weights depends on them.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Vectors {
    /// ONNX Runtime has no blocked layout for it, as on aarch64.
    Other,
    /// Eight floats wide.
    Avx2,
    /// Sixteen floats wide.
    Avx512,
}

impl Target {
    /// Needs nothing of the processor.
    pub const PORTABLE: Self = Self::Cpu(Vectors::Other);

    /// How many channels of an image make a block; 1 if there is no blocked layout.
    pub(crate) fn block(self) -> usize {
        match self {
            Self::Cpu(Vectors::Other) | Self::Cuda => 1,
            Self::Cpu(Vectors::Avx2) => 8,
            Self::Cpu(Vectors::Avx512) => 16,
        }
    }

    /// The floats in a vector of our own kernels.
    pub(crate) fn lanes(self) -> usize {
        self.block().max(4)
    }
}

/// The option `precision`.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// The model's own types.
    Float32,
    /// Products, convolutions and what lies between them in 16-bit floats.
    Float16,
    /// Dense layers in 16-bit floats with the range of float32.
    Bfloat16,
    /// Dense layers and convolutions in 8-bit integers.
    Int8,
}

impl Precision {
    /// What runs on a GPU, or else on a processor. Neither gains from the other's lower precisions.
    pub(crate) fn in_effect(self, is_on_gpu: bool) -> Self {
        match (self, is_on_gpu) {
            (Self::Float16, true) | (Self::Bfloat16 | Self::Int8, false) => self,
            _ => Self::Float32,
        }
    }

    /// What is left to ONNX Runtime's kernels on a processor. It has bfloat16 for Arm, and we have not.
    pub(crate) fn in_library(self) -> Self {
        #[cfg(target_arch = "aarch64")]
        if self == Self::Bfloat16 && std::arch::is_aarch64_feature_detected!("bf16") {
            return self;
        }
        Self::Float32
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Stages that hand tensors on through numbered slots.
pub(crate) struct Program {
    /// The slot of each feed, and the shape that the stages were made for.
    pub feeds: Vec<(usize, Shape)>,
    /// What each slot holds as a call starts.
    pub slots: Vec<Option<Tensor>>,
    pub stages: Vec<Stage<Code>>,
    pub fetches: Vec<usize>,
}

impl Program {
    /// Adds the stages of `next`, whose feeds are in the slots `given`. Returns those of its fetches.
    pub fn append(&mut self, next: Self, given: &[usize]) -> Vec<usize> {
        let start = self.slots.len();
        let moved = |slots: Vec<usize>| {
            let fed = |slot: usize| next.feeds.iter().zip(given).find(|(feed, _)| feed.0 == slot);
            slots.into_iter().map(|slot| fed(slot).map_or(start + slot, |(_, own)| *own)).collect()
        };
        self.slots.extend(next.slots);
        for Stage { code, inputs, outputs } in next.stages {
            self.stages.push(Stage { code, inputs: moved(inputs), outputs: moved(outputs) });
        }
        moved(next.fetches)
    }
}

/// Something to run, and the slots that it reads and writes.
pub(crate) struct Stage<T> {
    pub code: T,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

/// A stage's graph and weights, in the form that its engine takes.
pub(crate) enum Code {
    Kernels(Routine),
    Onnx(OnnxGraph),
    TensorFlow(Fragment),
}
