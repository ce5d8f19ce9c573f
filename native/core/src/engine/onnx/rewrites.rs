//! Which of its own graph rewrites ONNX Runtime may apply.
//!
//! Some are wrong: one folds a pad of zeros into a max pool, whose own padding never wins. So only
//! these run, which our graphs gain from and `tests/engine` exercises: `ConstantFolding`,
//! `CommonSubexpressionElimination`, `TransposeOptimizer`, `MatMulAddFusion`, `MatMulScaleFusion`,
//! `MatmulTransposeFusion`, `GemmActivationFusion`, `ConvActivationFusion`,
//! `ConvAddActivationFusion` and `BiasGeluFusion`.

use crate::compile::onnx::OnnxGraph;

/// The library takes only a list of what to leave out. At its most verbose, its log names the rest.
#[rustfmt::skip]
pub(super) const LEFT_OUT: [&str; 37] = [
    "AttentionFusion", "BiasDropoutFusion", "BiasSkipLayerNormFusion", "BiasSoftmaxFusion",
    "Avx2WeightS8ToU8Transformer", "ConstantSharing", "DoubleQDQPairsRemover",
    "DynamicQuantizeMatMulFusion", "EmbedLayerNormFusion", "FastGeluFusion",
    "FreeDimensionOverrideTransformer", "FuseFp16InitializerToFp32NodeTransformer",
    "GatherSliceToSplitFusion", "GatherToSliceFusion", "GeluFusionL1", "GeluFusionL2",
    "GroupQueryAttentionFusion", "LayerNormFusionL1", "LayerNormFusionL2",
    "Level1_RuleBasedTransformer", "Level2_RuleBasedTransformer", "MatMulActivationFusion",
    "MatMulIntegerToFloatFusion", "MatMulNBitsFusion", "NchwcTransformer", "NhwcTransformer",
    "QDQFinalCleanupTransformer", "QDQPropagationTransformer", "QDQS8ToU8Transformer",
    "QDQSelectorActionTransformer", "QuickGeluFusion", "ReshapeFusion", "SimplifiedLayerNormFusion",
    "SkipLayerNormFusion", "SliceConcatToSpaceToDepthFusion", "WeightBiasQuantization",
    "WhereDummyDq",
];

/// A graph that a user brings gets what the library would give it, less the one known to be wrong.
pub(super) fn left_out(graph: &OnnxGraph) -> &'static [&'static str] {
    if graph.is_imported { &["Pad_Fusion"] } else { &LEFT_OUT }
}

#[cfg(test)]
mod tests {
    use super::super::library::Library;
    use crate::base::settings::Runtime;

    #[test]
    fn the_list_is_for_the_bundled_version() {
        let version = &Library::get(&Runtime::default()).unwrap().version;
        assert_eq!(version, "1.26.0", "Add this version's new rewrites to LEFT_OUT, or test them.");
    }
}
