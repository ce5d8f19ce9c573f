//! What an op does besides computing its outputs, told from its name.

/// Whether it draws random numbers. A stateless op's depend on its inputs alone.
pub(super) fn is_random(op: &str) -> bool {
    const PARTS: [&str; 5] =
        ["Random", "TruncatedNormal", "Multinomial", "CandidateSampler", "Rng"];
    !op.starts_with("Stateless")
        && (PARTS.iter().any(|part| op.contains(part))
            || op.starts_with("SampleDistortedBoundingBox")
            || op.starts_with("StatefulUniform")
            || op.starts_with("StatefulStandardNormal"))
}

/// Whether running it again, or not at all, can change a result.
pub(super) fn is_impure(op: &str) -> bool {
    #[rustfmt::skip]
    const STARTS: [&str; 32] = [
        "Assign", "Apply", "SparseApply", "ResourceApply", "ResourceSparseApply", "ResourceScatter",
        "ResourceStridedSliceAssign", "StridedSliceAssign", "CountUpTo", "ResourceCountUpTo",
        "Destroy", "LookupTableInsert", "LookupTableRemove", "LookupTableImport", "InitializeTable",
        "Queue", "Reader", "IteratorGetNext", "MakeIterator", "Accumulator", "Barrier", "Stage",
        "Unstage", "Save", "Restore", "MergeV2Checkpoints", "WriteFile", "Timestamp", "PyFunc",
        "EagerPyFunc", "BoostedTreesUpdate", "BoostedTreesDeserialize",
    ];
    // `ScatterNd` alone builds a new tensor; the others write to a variable.
    let scatters =
        op.starts_with("Scatter") && op != "ScatterNd" && op != "ScatterNdNonAliasingAdd";
    is_random(op) || scatters || STARTS.iter().any(|start| op.starts_with(start))
}

/// Whether an op that TensorFlow calls stateful is known to leave no trace once a call ends, and to
/// read no state but variables and tables that cannot change.
pub(super) fn only_reads(op: &str) -> bool {
    #[rustfmt::skip]
    const OPS: [&str; 28] = [
        "VarHandleOp", "Variable", "VariableV2", "ReadVariableOp", "ResourceGather",
        "ResourceGatherNd", "VariableShape", "HashTable", "HashTableV2", "LookupTableFind",
        "LookupTableFindV2", "LookupTableSize", "LookupTableSizeV2", "StatefulPartitionedCall", "If",
        "Case", "While", "Assert", "CheckNumerics", "CheckNumericsV2", "Print", "PrintV2",
        "ReadFile", "StackV2", "StackPushV2", "StackPopV2", "StackCloseV2", "LookupTableExportV2",
    ];
    OPS.contains(&op) || op.starts_with("TensorArray")
}

/// Whether it holds a variable.
pub(super) fn is_variable(op: &str) -> bool {
    matches!(op, "VarHandleOp" | "Variable" | "VariableV2")
}

/// Whether it must be fed.
pub(super) fn is_placeholder(op: &str) -> bool {
    matches!(op, "Placeholder" | "PlaceholderV2")
}
