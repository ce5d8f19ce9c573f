//! Whether the layer that is being translated runs in fewer bits.

use super::{Builder, Wire};
use crate::base::tensor::DType;
use crate::kernel::fused::rounded::Dot;

/// How a layer runs in fewer bits.
pub struct Lowered {
    pub dot: Dot,
    /// If it has one, the layer is also computed in floats.
    pub switch: Option<Wire>,
}

impl Builder<'_> {
    /// A trial only notes the layers that `are_faster`, and the plan then names those that it wants.
    pub fn lowered(&mut self, is_faster: impl FnOnce(&Self, Dot) -> bool) -> Option<Lowered> {
        let (lowering, layer) = (self.lowering?, self.scope?.outputs[0]);
        if self.is_trial && is_faster(self, lowering.dot) && !self.faster_layers.contains(&layer) {
            self.faster_layers.push(layer);
        }
        let place = lowering.layers.iter().position(|own| *own == layer)?;
        let switch = lowering.switches.map(|switches| {
            let switches = self.plain(switches);
            let flag = self.op_with("Gather", switches, &[place as i64]);
            self.cast(flag, DType::Bool)
        });
        Some(Lowered { dot: lowering.dot, switch })
    }
}
